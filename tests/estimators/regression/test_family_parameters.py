"""The default fit estimates family parameters and inverse-variance weights from the data."""

import numpy as np
import pytest
import reference
import samples
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import splinehal as sh


def test_negative_binomial_fit_estimates_the_dispersion():
    X, y = samples.make_dataset("negative_binomial", 1500, "a")
    model = sh.HALRegressor(family="negative_binomial", inference=False).fit(X, y)
    assert 0.28 < model.family_parameters_["dispersion"] < 0.52


def test_huber_fit_and_threshold_are_robust_to_outliers():
    X, y = samples.make_dataset(n_rows=300, columns="a")
    y[::20] += 1000
    model = sh.HALRegressor(family="huber", inference=False).fit(X, y)
    assert np.std(model.predict(X) - samples.compute_true_eta(X)) < 0.12
    assert 0.3 < model.family_parameters_["threshold"] < 0.6


@pytest.mark.parametrize("quantile_level", [0.1, 0.5, 0.9])
def test_quantile_fit_is_accurate_under_heteroscedasticity(quantile_level):
    X = samples.make_uniform_features(1000, "a")
    noise_std = 0.2 + X["a"].to_numpy()
    y = samples.compute_true_eta(X) + noise_std * np.random.default_rng(1).normal(size=1000)
    model = sh.HALRegressor(family=sh.Quantile(quantile_level), inference=False).fit(X, y)
    predictions = model.predict(X)
    true_quantiles = samples.compute_true_eta(X) + noise_std * stats.norm.ppf(quantile_level)
    assert abs(np.mean(y <= predictions) - quantile_level) < 0.03
    assert np.abs(predictions - true_quantiles).mean() < 0.15


def test_inverse_variance_approximates_weighted_least_squares_with_the_true_variance():
    X = samples.make_uniform_features(800, "a")
    noise_std = 0.1 * np.exp(3 * X["a"].to_numpy())
    y = 2 * X["a"] + noise_std * np.random.default_rng(1).normal(size=800)
    weighted = sh.HALRegressor(terms="a", inverse_variance=True).fit(X, y).coef_table()
    unweighted = sh.HALRegressor(terms="a", inverse_variance=False).fit(X, y).coef_table()
    oracle = sm.WLS(y, reference.add_intercept(X["a"]), noise_std**-2).fit()
    assert_allclose(weighted["std_error"], oracle.bse, rtol=0.2)
    assert (np.abs(weighted["estimate"] - oracle.params.to_numpy()) < oracle.bse.to_numpy()).all()
    assert (weighted["std_error"] < 0.7 * unweighted["std_error"]).all()
