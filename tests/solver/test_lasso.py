"""A fit at a given `alpha` or `norm_bound` solves the lasso on the dense reference design."""

import numpy as np
import pytest
import reference
import samples
from numpy.testing import assert_allclose
from scipy import special
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso

import splinehal as sh
from splinehal.solver import final_fit

ALPHA_BY_ORDER = {0: 5e-3, 1: 2e-4, 2: 1e-5, 3: 5e-7}
parametrize_order = pytest.mark.parametrize("order", ALPHA_BY_ORDER)
parametrize_degree = pytest.mark.parametrize("degree", [1, 2, 3])


def make_params(X, order, degree, **overrides):
    """Return estimator parameters that fix the basis, with the knots of `samples.KNOTS`."""
    knots = samples.get_knots(X)
    return {"order": order, "max_degree": degree, "knots": knots, "inference": False} | overrides


def compute_objective(model, X, y):
    return np.mean((y - model.predict(X)) ** 2) / 2 + model.alpha_ * model.variation_norm_


@parametrize_degree
@parametrize_order
def test_objective_matches_exact_dense_solver(order, degree):
    X, y = samples.make_dataset(n_rows=100, columns="abc")
    alpha = ALPHA_BY_ORDER[order]
    model = sh.HALRegressor(**make_params(X, order, degree, alpha=alpha)).fit(X, y)
    matrix = reference.build_grid_design(X, order, degree, samples.KNOTS)
    expected = reference.compute_min_lasso_objective(matrix, y, alpha)
    assert_allclose(compute_objective(model, X, y), expected, rtol=1e-8)
    reference.assert_least_squares_kkt_conditions(model, X, y, matrix)
    assert model.converged_
    assert f"all {matrix.shape[1]:,} terms" in model.certificate_.covers


@pytest.mark.parametrize("order", [0, 1])
def test_objective_matches_scikit_learn(order):
    X, y = samples.make_dataset()
    alpha = 2e-3
    model = sh.HALRegressor(**make_params(X, order, 2, alpha=alpha)).fit(X, y)
    matrix = reference.build_grid_design(X, order, 2, samples.KNOTS)
    lasso = Lasso(alpha, tol=1e-12, max_iter=10**6).fit(matrix, y)
    expected = np.mean((y - lasso.predict(matrix)) ** 2) / 2 + alpha * np.abs(lasso.coef_).sum()
    assert_allclose(compute_objective(model, X, y), expected, rtol=1e-8)


@parametrize_degree
@parametrize_order
def test_objective_matches_dense_solver_with_all_knots(order, degree):
    X, y = samples.make_dataset(n_rows=40, columns="abc")
    alpha = ALPHA_BY_ORDER[order]
    params = make_params(X, order, degree, alpha=alpha, knots=None, n_knots="all")
    model = sh.HALRegressor(**params).fit(X, y)
    matrix = reference.build_joint_knot_design(reference.scale_to_unit_interval(X), order, degree)
    expected = reference.compute_min_lasso_objective(matrix, y, alpha)
    assert_allclose(compute_objective(model, X, y), expected, rtol=1e-8)


@parametrize_degree
@parametrize_order
def test_logistic_duality_gap_is_zero(order, degree):
    X, y = samples.make_dataset("binomial", 200, "abc")
    alpha = ALPHA_BY_ORDER[order]
    model = sh.HALClassifier(**make_params(X, order, degree, alpha=alpha)).fit(X, y)
    matrix = reference.build_grid_design(X, order, degree, samples.KNOTS)
    eta = model.decision_function(X)
    primal = np.mean(np.logaddexp(0, eta) - y * eta) + alpha * model.variation_norm_
    # Centering and rescaling the residuals makes them feasible for the dual problem.
    residuals = y - special.expit(eta)
    residuals -= residuals.mean()
    max_relative_score = np.abs(residuals @ matrix).max() / len(y) / alpha
    probabilities = y - residuals / max(max_relative_score, 1)
    dual = np.mean(special.entr(probabilities) + special.entr(1 - probabilities))
    assert_allclose(primal, dual, rtol=1e-8)


@parametrize_degree
@parametrize_order
def test_kkt_conditions_hold_with_categorical_boolean_and_missing_values(order, degree):
    X, y = samples.make_mixed_dataset(n_rows=121)
    X.loc[:19, "a"] = np.nan
    X.loc[15:30, "site"] = None
    params = make_params(X, order, degree, alpha=5 * ALPHA_BY_ORDER[order])
    model = sh.HALRegressor(**params).fit(X, y)
    missing_indicators = [X[name].isna().to_numpy(float) for name in ("a", "site")]
    atoms_by_column = [
        reference.build_atoms(X["a"], order, samples.KNOTS["a"]),
        reference.build_atoms(X["b"], order, samples.KNOTS["b"]),
        reference.build_level_indicators(X["site"]),
        [X["flag"].to_numpy(float)],
        *([indicator] for indicator in missing_indicators),
    ]
    matrix = reference.build_design(atoms_by_column, degree)
    unpenalized = reference.add_intercept(*missing_indicators)
    reference.assert_least_squares_kkt_conditions(model, X, y, matrix, unpenalized)


@parametrize_order
@pytest.mark.parametrize("family", samples.FAMILIES)
def test_kkt_conditions_hold_with_weights_and_offset(family, order):
    X, y = samples.make_dataset(family, 200)
    rng = np.random.default_rng(2)
    weights = rng.uniform(0.2, 3, len(y))
    offset = rng.normal(0, 0.3, len(y))
    alpha = ALPHA_BY_ORDER[order]
    model = samples.make_estimator(family, **make_params(X, order, 2, alpha=alpha, offset="shift"))
    table = X.assign(shift=offset)
    model.fit(table, y, weights)
    eta = samples.apply_link(family, model.predict(table))
    residuals = -samples.compute_loss_gradient(family, y, eta) * weights / weights.sum()
    matrix = reference.build_grid_design(X, order, 2, samples.KNOTS)
    reference.assert_kkt_conditions(
        matrix, eta - offset, residuals, alpha, norm=model.variation_norm_
    )


@parametrize_order
def test_kkt_conditions_hold_for_multinomial(order):
    X, y = samples.make_dataset("multinomial", 200)
    alpha = ALPHA_BY_ORDER[order]
    model = sh.HALClassifier(**make_params(X, order, 2, alpha=alpha)).fit(X, y)
    residuals = (np.eye(3)[y] - model.predict_proba(X)) / len(y)
    reference.assert_kkt_conditions(
        matrix=np.kron(np.eye(3), reference.build_grid_design(X, order, 2, samples.KNOTS)),
        eta=model.decision_function(X).T.ravel(),
        residuals=residuals.T.ravel(),
        alpha=alpha,
        unpenalized=np.kron(np.eye(3), np.ones((len(y), 1))),
        norm=model.variation_norm_,
    )


@parametrize_order
def test_kkt_conditions_hold_at_cross_validated_alpha(order):
    X, y = samples.make_dataset()
    model = sh.HALRegressor(**make_params(X, order, 2)).fit(X, y)
    matrix = reference.build_grid_design(X, order, 2, samples.KNOTS)
    reference.assert_least_squares_kkt_conditions(model, X, y, matrix)


def test_n_knots_by_degree_selects_quantile_knots():
    X, y = samples.make_dataset(n_rows=101)
    params = make_params(X, 1, 2, alpha=1e-4, knots=None, n_knots={1: 7, 2: 2})

    def build_quantile_atoms(name, n_knots):
        quantile_levels = np.arange(1, n_knots + 1) / (n_knots + 1)
        return reference.build_atoms(
            X[name], 1, reference.compute_quantiles(X[name], quantile_levels)
        )

    terms = [
        *build_quantile_atoms("a", 7),
        *build_quantile_atoms("b", 7),
        *reference.build_tensor_products(
            build_quantile_atoms("a", 2), build_quantile_atoms("b", 2)
        ),
    ]
    model = sh.HALRegressor(**params).fit(X, y)
    reference.assert_least_squares_kkt_conditions(model, X, y, np.column_stack(terms))


def test_alpha_above_every_score_gives_the_weighted_mean():
    X, y = samples.make_dataset()
    model = sh.HALRegressor(**make_params(X, 1, 2, alpha=10.0)).fit(X, y, X["b"])
    assert_allclose(model.predict(X), np.average(y, weights=X["b"]))
    assert model.variation_norm_ == 0


@parametrize_order
@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "huber", "multinomial"])
def test_active_norm_bound_matches_the_penalized_fit_at_its_alpha(family, order):
    X, y = samples.make_dataset(family, 200)
    norm_bound = 1.5 * 3**order
    params = make_params(X, order, 2)
    bounded = samples.make_estimator(family, **params, norm_bound=norm_bound).fit(X, y)
    penalized = samples.make_estimator(family, **params, alpha=bounded.alpha_).fit(X, y)
    assert_allclose([bounded.variation_norm_, penalized.variation_norm_], norm_bound, rtol=1e-6)
    assert_allclose(samples.predict_mean(bounded, X), samples.predict_mean(penalized, X), atol=1e-6)


def test_inactive_norm_bound_gives_least_squares():
    X, y = samples.make_dataset()
    matrix = reference.add_intercept(reference.build_grid_design(X, 1, 1, samples.KNOTS))
    model = sh.HALRegressor(**make_params(X, 1, 1, norm_bound=1e6)).fit(X, y)
    assert_allclose(y - model.predict(X), reference.compute_residuals(matrix, y), atol=1e-5)


def test_zero_norm_bound_gives_the_mean():
    X, y = samples.make_dataset()
    model = sh.HALRegressor(**make_params(X, 1, 1, norm_bound=0)).fit(X, y)
    assert_allclose(model.predict(X), y.mean(), atol=1e-7)


@pytest.mark.parametrize("relax_at", ["own", "lasso"])
@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "quantile"])
@pytest.mark.slow
def test_relaxed_fit_is_unpenalized_on_the_active_set_of_the_lasso(family, relax_at):
    X, y = samples.make_dataset(family, 300)
    params = make_params(X, 1, 2)
    relaxed = samples.make_estimator(family, **params, method="relaxed", relax_at=relax_at).fit(
        X, y
    )
    lasso = samples.make_estimator(family, **params, alpha=relaxed.alpha_).fit(X, y)
    matrix = reference.build_grid_design(X, 1, 2, samples.KNOTS)
    lasso_eta = samples.apply_link(family, lasso.predict(X))
    scores = samples.compute_loss_gradient(family, y, lasso_eta) @ matrix / len(y)
    is_active = np.abs(scores) > relaxed.alpha_ * (1 - 1e-5)
    active_matrix = reference.add_intercept(matrix[:, is_active])
    eta = samples.apply_link(family, relaxed.predict(X))
    assert 1 < active_matrix.shape[1] < matrix.shape[1]
    assert_allclose(reference.compute_residuals(active_matrix, eta), 0, atol=1e-7)
    assert_allclose(
        samples.compute_loss_gradient(family, y, eta) @ active_matrix / len(y), 0, atol=1e-7
    )
    coef = np.linalg.lstsq(active_matrix, eta)[0]
    assert_allclose(relaxed.variation_norm_, np.abs(coef[1:]).sum())


def test_relax_at_lasso_uses_the_cross_validated_alpha_of_the_lasso():
    X, y = samples.make_dataset()
    params = make_params(X, 1, 2)
    relaxed = sh.HALRegressor(**params, method="relaxed", relax_at="lasso").fit(X, y)
    lasso = sh.HALRegressor(**params).fit(X, y)
    assert_allclose(relaxed.alpha_, lasso.alpha_)


def test_reaching_the_scan_limit_warns(monkeypatch):
    monkeypatch.setattr(final_fit, "MAX_SCANS", 1)
    monkeypatch.setattr(final_fit, "ALPHA_STEP_RATIO", 0.0)  # Disables the warm start.
    X, y = samples.make_dataset()
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        model = sh.HALRegressor(**make_params(X, 1, 2, alpha=1e-5)).fit(X, y)
    assert not model.converged_
    assert model.certificate_.violation > final_fit.CERTIFICATE_TOLERANCE
