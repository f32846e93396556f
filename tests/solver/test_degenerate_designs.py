"""An unpenalized fit stays finite if the design is rank deficient or separates the classes."""

import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose

import splinehal as sh

SIEVE_PARAMS = {"method": "sieve", "inference": False}


def test_duplicate_column_does_not_change_predictions():
    X, y = samples.make_dataset(columns="a")
    X_duplicated = X.assign(copy=X["a"])
    params = SIEVE_PARAMS | {"order": 2, "max_degree": 1, "n_knots": 4}
    expected = sh.HALRegressor(**params).fit(X, y).predict(X)
    actual = sh.HALRegressor(**params).fit(X_duplicated, y).predict(X_duplicated)
    assert_allclose(actual, expected, atol=1e-7)


def test_more_terms_than_rows_give_a_bounded_interpolant():
    X, y = samples.make_dataset(n_rows=20)
    model = sh.HALRegressor(**SIEVE_PARAMS, order=1, max_degree=2, n_knots=6).fit(X, y)
    assert_allclose(model.predict(X), y, atol=1e-6)
    assert np.abs(model.predict(samples.make_uniform_features(200, seed=5))).max() < 1e3


@pytest.mark.parametrize("params", [{"method": "sieve"}, {"method": "relaxed", "alpha": 1e-3}])
@pytest.mark.parametrize("class_edges", [[0.5], [0.3, 0.7]], ids=["two classes", "three classes"])
def test_separation_warns_and_gives_a_finite_fit_for_any_row_order(class_edges, params):
    X = samples.make_uniform_features(100, "a")
    y = np.digitize(X["a"], class_edges)

    def fit_with_warning(X, y):
        with pytest.warns(sh.SeparationWarning, match="separate"):
            return sh.HALClassifier(order=1, n_knots=3, **params).fit(X, y)

    model = fit_with_warning(X, y)
    reversed_model = fit_with_warning(X[::-1], y[::-1])
    assert np.abs(model.decision_function(X)).max() < 30
    assert model.score(X, y) > 0.9
    assert_allclose(model.predict_proba(X), reversed_model.predict_proba(X), atol=1e-6)
