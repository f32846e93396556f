"""A sieve fit equals least squares on the dense basis of its definition."""

import numpy as np
import pytest
import reference
import samples
from numpy.testing import assert_allclose

import splinehal as sh


def make_sieve_regressor(**params):
    return sh.HALRegressor(method="sieve", inference=False, **params)


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("order", range(4))
def test_tensor_sieve_is_least_squares_on_truncated_powers(order, degree):
    X, y = samples.make_dataset(n_rows=400)
    model = make_sieve_regressor(order=order, max_degree=degree, knots=samples.get_knots(X))
    model.fit(X, y)
    matrix = reference.add_intercept(reference.build_grid_design(X, order, degree, samples.KNOTS))
    coef = np.linalg.lstsq(matrix, y, rcond=1e-15)[0]
    assert_allclose(model.predict(X), matrix @ coef, atol=1e-7)
    assert_allclose(model.variation_norm_, np.abs(coef[1:]).sum(), rtol=1e-5)


def test_sieve_spans_categorical_and_boolean_columns():
    X, y = samples.make_mixed_dataset(n_rows=400)
    model = make_sieve_regressor(order=1, max_degree=2, knots=samples.get_knots(X)).fit(X, y)
    numeric_atoms = [reference.build_atoms(X[name], 1, samples.KNOTS[name]) for name in "ab"]
    matrix = reference.build_design(
        [*numeric_atoms, reference.build_level_indicators(X["site"]), [1.0 * X["flag"]]], 2
    )
    assert_allclose(y - model.predict(X), reference.compute_residuals(matrix, y), atol=1e-8)


def test_lasso_with_zero_alpha_equals_the_sieve():
    X, y = samples.make_dataset()
    params = {"order": 1, "max_degree": 2, "n_knots": 2}
    expected = make_sieve_regressor(**params).fit(X, y).predict(X)
    assert_allclose(sh.HALRegressor(alpha=0, **params).fit(X, y).predict(X), expected)


@pytest.mark.parametrize("order", range(4))
def test_sparse_sieve_equals_tensor_sieve_in_one_dimension(order):
    X, y = samples.make_dataset(columns="a")
    sparse = make_sieve_regressor(order=order, n_knots=7, sieve="sparse").fit(X, y)
    tensor = make_sieve_regressor(order=order, n_knots=7, sieve="tensor").fit(X, y)
    assert_allclose(sparse.predict(X), tensor.predict(X), atol=1e-8)
    assert_allclose(sparse.variation_norm_, tensor.variation_norm_, rtol=1e-6)


@pytest.mark.parametrize("order", range(3))
def test_sparse_sieve_spans_tensor_products_with_a_fixed_sum_of_levels(order):
    X, y = samples.make_dataset(n_rows=600)
    knots_by_level = [[], [0.5], [0.25, 0.5, 0.75]]
    model = make_sieve_regressor(
        order=order, max_degree=2, sieve="sparse", knots=dict.fromkeys(X, knots_by_level[2])
    )
    a_atoms, b_atoms = (
        [reference.build_atoms(X[name], order, knots) for knots in knots_by_level] for name in X
    )
    interactions = [
        term
        for level in range(3)
        for term in reference.build_tensor_products(a_atoms[level], b_atoms[2 - level])
    ]
    matrix = reference.add_intercept(*a_atoms[2], *b_atoms[2], *interactions)
    assert_allclose(
        y - model.fit(X, y).predict(X), reference.compute_residuals(matrix, y), atol=1e-7
    )
