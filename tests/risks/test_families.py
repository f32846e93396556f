"""Unpenalized fits of each family match statsmodels or scipy, and custom families are supported."""

import numpy as np
import pytest
import reference
import samples
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special

import splinehal as sh

STATSMODELS_FAMILIES = {
    "gaussian": sm.families.Gaussian(),
    "binomial": sm.families.Binomial(),
    "probit": sm.families.Binomial(sm.families.links.Probit()),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    "geometric": sm.families.NegativeBinomial(alpha=1.0),
    "negative_binomial": sm.families.NegativeBinomial(alpha=0.4),
}
KNOTS = {"a": [0.35, 0.65], "b": [0.5]}
SIEVE_PARAMS = {"method": "sieve", "order": 2, "max_degree": 1, "knots": KNOTS}


def build_sieve_matrix(X, order=2, degree=1):
    """Return the design matrix with an intercept. The defaults are those of `SIEVE_PARAMS`."""
    return reference.add_intercept(reference.build_grid_design(X, order, degree, KNOTS))


@pytest.mark.parametrize(("order", "degree"), [(0, 2), (1, 2), (2, 1), (3, 1)])
@pytest.mark.parametrize("family", STATSMODELS_FAMILIES)
def test_weighted_fit_with_offset_matches_statsmodels(family, order, degree):
    X, y = samples.make_dataset(family, 500)
    rng = np.random.default_rng(2)
    weights = rng.uniform(0.5, 2, len(y))
    offset = rng.normal(0, 0.2, len(y))
    matrix = build_sieve_matrix(X, order, degree)
    glm = sm.GLM(y, matrix, STATSMODELS_FAMILIES[family], offset, var_weights=weights)
    X["shift"] = offset
    params = SIEVE_PARAMS | {"order": order, "max_degree": degree, "offset": "shift"}
    model = samples.make_estimator(family, **params).fit(X, y, weights)
    assert_allclose(model.predict(X), glm.fit(tol=1e-13).fittedvalues, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    ("link", "statsmodels_class"), [("logit", sm.Logit), ("probit", sm.Probit)]
)
def test_binary_classifier_matches_statsmodels(link, statsmodels_class):
    X, y = samples.make_dataset("binomial", 300)
    model = sh.HALClassifier(link=link, **SIEVE_PARAMS).fit(X, np.array(["no", "yes"])[y])
    probabilities = statsmodels_class(y, build_sieve_matrix(X)).fit(disp=0).predict()
    assert_allclose(model.predict_proba(X), np.c_[1 - probabilities, probabilities], atol=1e-6)
    assert list(model.predict(X)) == list(np.where(probabilities > 0.5, "yes", "no"))


def test_multinomial_classifier_matches_statsmodels():
    X, y = samples.make_dataset("multinomial", 400)
    expected = sm.MNLogit(y, build_sieve_matrix(X)).fit(disp=0).predict()
    model = sh.HALClassifier(**SIEVE_PARAMS).fit(X, y)
    assert_allclose(model.predict_proba(X), expected, atol=1e-6)


@pytest.mark.parametrize(("link", "family"), [("logit", "binomial"), ("probit", "probit")])
def test_binomial_counts_with_trials_match_statsmodels(link, family):
    X = samples.make_uniform_features(200)
    rng = np.random.default_rng(1)
    trials = rng.integers(1, 12, 200)
    y = rng.binomial(trials, special.expit(samples.compute_true_eta(X)))
    glm = sm.GLM(np.c_[y, trials - y], build_sieve_matrix(X), STATSMODELS_FAMILIES[family])
    model = sh.HALRegressor(family="binomial", link=link, trials="n", **SIEVE_PARAMS)
    model.fit(X.assign(n=trials), y)
    assert_allclose(model.predict(X), glm.fit(tol=1e-13).fittedvalues, atol=1e-6)


def test_fractional_outcomes_match_statsmodels():
    X = samples.make_uniform_features(200)
    y = special.expit(samples.draw_outcome("gaussian", samples.compute_true_eta(X)))
    y[:2] = 0, 1
    glm = sm.GLM(y, build_sieve_matrix(X), STATSMODELS_FAMILIES["binomial"])
    model = sh.HALRegressor(family="binomial", **SIEVE_PARAMS).fit(X, y)
    assert_allclose(model.predict(X), glm.fit(tol=1e-13).fittedvalues, atol=1e-6)


def test_estimated_dispersion_matches_statsmodels_maximum_likelihood():
    X, y = samples.make_dataset("negative_binomial", 500)
    reference_model = sm.NegativeBinomial(y, build_sieve_matrix(X, order=1))
    initial_params = reference_model.fit(disp=0, maxiter=500).params
    expected = reference_model.fit(initial_params, method="newton", tol=1e-12, disp=0)
    model = sh.HALRegressor(family="negative_binomial", **SIEVE_PARAMS | {"order": 1}).fit(X, y)
    assert_allclose(model.family_parameters_["dispersion"], expected.params[-1], rtol=1e-6)
    assert_allclose(model.predict(X), expected.predict(), rtol=1e-6)


@pytest.mark.parametrize("family", ["huber", "quantile"])
def test_robust_fit_matches_scipy_minimize(family):
    X, y = samples.make_dataset(family, 300)
    basis = np.linalg.qr(build_sieve_matrix(X))[0]
    result = optimize.minimize(
        lambda coef: samples.LOSSES[family](y, basis @ coef).sum(),
        basis.T @ y,
        jac=lambda coef: samples.compute_loss_gradient(family, y, basis @ coef) @ basis,
        tol=1e-9,
    )
    model = samples.make_estimator(family, **SIEVE_PARAMS).fit(X, y)
    assert_allclose(model.predict(X), basis @ result.x, atol=1e-6)


class LogCosh(sh.Family):
    def loss(self, y, eta):
        return np.logaddexp(y - eta, eta - y) - np.log(2)

    def gradient(self, y, eta):
        return np.tanh(eta - y)

    def curvature(self, y, eta):
        return 1 - np.tanh(eta - y) ** 2


def test_custom_family_satisfies_the_kkt_conditions():
    X, y = samples.make_dataset("huber")
    model = sh.HALRegressor(family=LogCosh(), order=1, max_degree=2, knots=KNOTS, alpha=1e-3)
    predictions = model.fit(X, y).predict(X)
    matrix = reference.build_grid_design(X, 1, 2, KNOTS)
    reference.assert_kkt_conditions(matrix, predictions, np.tanh(y - predictions) / len(y), 1e-3)


def test_custom_family_supports_the_default_search_and_intervals():
    X, y = samples.make_dataset("huber", 300)
    intervals = sh.HALRegressor(family=LogCosh()).fit(X, y).confint(X)
    true_mean = samples.compute_true_eta(X)
    is_covered = (intervals["conf_low"] < true_mean) & (true_mean < intervals["conf_high"])
    assert np.std(intervals["prediction"] - true_mean) < 0.15
    assert np.mean(is_covered) > 0.8
