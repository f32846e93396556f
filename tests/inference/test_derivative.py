"""`derivative` differentiates the estimate that `confint` returns."""

import numpy as np
import pandas as pd
import pytest
import reference
import samples
import statsmodels.api as sm
from numpy.testing import assert_allclose

import splinehal as sh
from splinehal.risks.links import LINKS

MONOTONE_PARAMS = {"terms": "h(a, monotone=decreasing) + b", "inference": "none"}
PARAMS_BY_MODEL = {
    "default": {},
    "quadratic lasso": {"order": 2, "max_degree": 2, "n_knots": 5, "inference": "quarter"},
    "cubic sieve": {"method": "sieve", "order": 3, "max_degree": 1, "n_knots": 1},
    "linear sieve": {"method": "sieve", "order": 1, "max_degree": 2, "n_knots": 1},
    "monotone linear": MONOTONE_PARAMS | {"order": 1},
    "monotone cubic": MONOTONE_PARAMS | {"order": 3},
}


@pytest.mark.parametrize(
    ("family", "model_name"),
    [
        *[("gaussian", model_name) for model_name in PARAMS_BY_MODEL],
        ("probit", "default"),
        ("poisson", "default"),
        ("binomial", "default"),
        ("binomial", "quadratic lasso"),
        ("gamma", "cubic sieve"),
        ("multinomial", "default"),
        ("multinomial", "linear sieve"),
    ],
)
@pytest.mark.slow
def test_derivative_matches_finite_difference(family, model_name):
    X, y = samples.make_dataset(family, 300)
    model = samples.make_estimator(family, **PARAMS_BY_MODEL[model_name]).fit(40 * X + 7, y)
    X_query = 36 * samples.make_uniform_features(25, seed=9) + 9
    step = 1e-5
    fitted = model.model_
    forward, backward = (
        fitted.output_kind.transform_eta(samples.evaluate_working_model(model, rows))[0].T.ravel()
        for rows in (X_query.assign(a=X_query["a"] + shift) for shift in (step, -step))
    )
    for scale, link in ("response", LINKS[fitted.link]), ("link", LINKS["identity"]):
        expected = (link.inverse(forward) - link.inverse(backward)) / (2 * step)
        table = model.derivative(X_query, "a", scale=scale)
        assert_allclose(table["estimate"], expected, atol=1e-7)
        assert table["estimate"].abs().max() > 1e-3


@pytest.mark.parametrize("family", ["binomial", "poisson", "multinomial"])
def test_std_error_matches_finite_difference_functional(family):
    X, y = samples.make_dataset(family, 300)
    model = samples.make_estimator(family, **PARAMS_BY_MODEL["cubic sieve"]).fit(X, y)
    X_query = 0.8 * samples.make_uniform_features(4, seed=9) + 0.1
    step = 1e-4
    X_shifted = pd.concat([X_query.assign(a=X_query["a"] + shift) for shift in (step, -step)])
    expected = model.functional(X_shifted, lambda means: (means[:4] - means[4:]) / (2 * step))
    assert_allclose(model.derivative(X_query, "a")["std_error"], expected["std_error"], rtol=1e-4)


def test_average_derivative_matches_statsmodels_marginal_effect_plus_sampling_variance():
    X, y = samples.make_dataset("binomial", 300)
    model = sh.HALClassifier(terms="a + b", variance="model").fit(X, y)
    effects = sm.Logit(y, reference.add_intercept(X["a"], X["b"])).fit(disp=0).get_margeff()
    sampling_error = model.derivative(X, "a")["estimate"].sem()
    table = model.derivative(X, "a", average=True)
    assert_allclose(table["estimate"], effects.margeff[0], rtol=1e-6)
    assert_allclose(table["std_error"], np.hypot(effects.margeff_se[0], sampling_error), rtol=1e-5)


def test_derivative_with_respect_to_date_is_per_day():
    days = np.arange(100.0)
    X = pd.DataFrame({"day": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")})
    y = samples.draw_outcome("gaussian", 0.5 * days)
    table = sh.HALRegressor(terms="day").fit(X, y).derivative(X, "day")
    assert_allclose(table["estimate"], np.polyfit(days, y, 1)[0])


def test_derivative_raises_only_for_columns_with_explicit_order_zero():
    X, y = samples.make_dataset()
    with pytest.raises(sh.InputError, match="step function of 'a'"):
        sh.HALRegressor(order=0).fit(X, y).derivative(X, "a")
    model = sh.HALRegressor(terms="h(a, order=0) + h(b, order=1)").fit(X, y)
    with pytest.raises(sh.InputError, match="step function of 'a'"):
        model.derivative(X, "a")
    assert (model.derivative(X, "b")["std_error"] > 0).all()


@pytest.mark.parametrize(
    "params", [{}, {"search": "paper"}, {"method": "relaxed"}, {"inference": "quarter"}], ids=str
)
def test_derivative_is_available_when_search_selects_order_zero(params):
    X = samples.make_uniform_features(1000, "a").round(2)
    true_mean = np.select([X["a"] > 0.7, X["a"] > 0.3], [-1.0, 1.0], default=0.0)
    model = sh.HALRegressor(**params).fit(X, samples.draw_outcome("gaussian", true_mean))
    assert model.order_ == 0
    table = model.derivative(X, "a")
    assert np.isfinite(table[["conf_low", "conf_high"]]).all(axis=None)
    assert (table["std_error"] > 0).all()
