"""Small simulations of interval coverage and estimation bias."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import splinehal as sh

pytestmark = pytest.mark.slow

N_REPLICATES = 30


def compute_true_mean(X):
    peak = 1.5 * np.exp(-((X[:, 0] - 0.5) ** 2) / 0.01)
    return peak + np.sin(2 * np.pi * X[:, 1]) + 0.4 * X[:, 2] ** 2


def is_covered(intervals, true_means):
    return (intervals["conf_low"] <= true_means) & (true_means <= intervals["conf_high"])


def simulate_coverage(**params):
    """Return the mean pointwise coverage, and the fraction of bands that cover every point."""
    query_points = np.random.default_rng(0).uniform(0.03, 0.97, (80, 3))
    true_means = compute_true_mean(query_points)
    pointwise_indicators = []
    band_indicators = []
    for seed in range(N_REPLICATES):
        rng = np.random.default_rng([1, seed])
        X = rng.random((300, 3))
        y = compute_true_mean(X) + rng.standard_normal(len(X))
        model = sh.HALRegressor(**params).fit(X, y)
        intervals = model.confint(query_points, simultaneous=False)
        band = model.confint(query_points, simultaneous=True)
        pointwise_indicators.append(is_covered(intervals, true_means))
        band_indicators.append(is_covered(band, true_means).all())
    return np.mean(pointwise_indicators), np.mean(band_indicators)


def test_default_intervals_and_bands_have_approximately_nominal_coverage():
    pointwise_coverage, band_coverage = simulate_coverage()
    assert 0.935 <= pointwise_coverage <= 0.99
    assert band_coverage >= 0.85


def test_intervals_and_bands_undercover_without_undersmoothing():
    pointwise_coverage, band_coverage = simulate_coverage(inference="none")
    assert pointwise_coverage < 0.935
    assert band_coverage < 0.85


def test_contrast_adjusts_for_high_cardinality_confounder():
    errors = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        site = rng.integers(100, size=400)
        site_effect = rng.standard_normal(100)[site]
        treated = rng.logistic(size=400) < 2 * site_effect
        X = pd.DataFrame({"site": pd.Categorical(site), "treated": treated})
        y = 0.5 * X["treated"] + 0.5 * site_effect + rng.standard_normal(400)
        table = sh.HALRegressor().fit(X, y).contrast(X, {"treated": True}, {"treated": False})
        errors.append(table["estimate"][0] - 0.5)
    # Shrinking the coefficients of the levels would cause a bias of about 0.25.
    assert abs(np.mean(errors)) < 0.12


def test_covariate_outlier_does_not_attenuate_derivative():
    rng = np.random.default_rng(0)
    X = rng.random((1000, 1))
    y = np.sin(6 * X[:, 0]) + 0.1 * rng.standard_normal(len(X))
    X[0] = 1e6
    query_points = np.array([[0.5], [0.85], [0.93]])
    table = sh.HALRegressor().fit(X, y).derivative(query_points, 0)
    assert_allclose(table["estimate"], 6 * np.cos(6 * query_points[:, 0]), atol=1)


def test_median_estimate_has_error_comparable_to_prediction():
    rng = np.random.default_rng(0)
    X = rng.random((1500, 2))
    true_median = np.sin(6 * X[:, 0]) + 0.3 * X[:, 1]
    y = true_median + 0.5 * rng.standard_normal(len(X))
    table = sh.HALRegressor(family="quantile").fit(X, y).confint(X)
    assert np.std(table["estimate"] - true_median) < 1.8 * np.std(table["prediction"] - true_median)
