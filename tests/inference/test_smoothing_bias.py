"""The local estimate of the squared smoothing bias, for ridge regressions with known priors."""

from dataclasses import replace

import numpy as np
from numpy.testing import assert_allclose

import splinehal as sh
from splinehal.basis.design.base import Design
from splinehal.inference.linearization import LinearizedEstimate
from splinehal.inference.smoothing_bias import estimate_smoothing_bias
from splinehal.model.working_model import Shrinkage

# Orthonormal terms with unit noise, under the penalty of a cubic smoothing spline.
FREQUENCIES = np.arange(1, 61)
PENALTIES = (FREQUENCIES / 8) ** 4
GRID = np.linspace(0, 1, 101)
GRADIENT = np.sqrt(2) * np.cos(np.pi * np.outer(GRID, FREQUENCIES))
PRIOR_SQUARED_BIASES = GRADIENT**2 @ (PENALTIES / (1 + PENALTIES) ** 2)


def fit_shrinkage(observed_coef):
    ones = np.ones(len(PENALTIES))
    inverse_factor = np.diag((1 + PENALTIES) ** -0.5)
    return Shrinkage(observed_coef / (1 + PENALTIES), PENALTIES, inverse_factor, ones, ones)


def compute_squared_bias_changes(shrinkage, gradient):
    return estimate_smoothing_bias(shrinkage, gradient).variance_changes


def test_excess_bias_is_negative_at_a_peak_and_zero_far_from_it():
    shrinkage = fit_shrinkage(5 * GRADIENT[40] / PENALTIES**0.5)
    biases = estimate_smoothing_bias(shrinkage, GRADIENT).excess_biases
    plug_in_bias = -GRADIENT[40] @ (PENALTIES / (1 + PENALTIES) * shrinkage.parameters)
    assert plug_in_bias < biases[40] < 0.9 * plug_in_bias
    assert not biases[80:].any()


def test_squared_bias_is_nonnegative_and_has_its_prior_mean():
    # These points have exactly the second moments of the observed coefficients.
    draws = np.diag(np.sqrt(len(PENALTIES) * (1 + 1 / PENALTIES)))
    changes = np.array([compute_squared_bias_changes(fit_shrinkage(z), GRADIENT) for z in draws])
    relative_changes = changes / PRIOR_SQUARED_BIASES
    assert relative_changes.min() >= -1 - 1e-12
    assert_allclose(relative_changes.mean(axis=0), 0, atol=1e-9)


def test_squared_bias_is_concentrated_at_a_kink():
    changes = compute_squared_bias_changes(
        fit_shrinkage(5 * GRADIENT[40] / PENALTIES**0.5), GRADIENT
    )
    assert changes.argmax() == 40
    assert changes[40] > 0 > changes[70:].max()


def test_squared_bias_does_not_change_without_information():
    shrinkage = replace(fit_shrinkage(0 * PENALTIES), inverse_factor=np.diag(PENALTIES**-0.5))
    assert_allclose(compute_squared_bias_changes(shrinkage, GRADIENT), 0, atol=1e-9)


def test_single_precision_factor_accepts_a_large_gradient():
    shrinkage = fit_shrinkage(GRADIENT[40])
    single = replace(shrinkage, inverse_factor=shrinkage.inverse_factor.astype(np.float32))
    expected = 1e120 * compute_squared_bias_changes(shrinkage, GRADIENT)
    assert_allclose(compute_squared_bias_changes(single, 1e60 * GRADIENT), expected, rtol=1e-3)


def test_interval_widens_at_the_tip_of_a_bump():
    rng = np.random.default_rng(0)
    x = rng.random((600, 1))
    y = rng.normal(1.5 * np.exp(-((x[:, 0] - 0.5) ** 2) / 0.0032), 0.5)
    model = sh.HALRegressor(order=2, n_knots=30).fit(x, y)
    working_model = model.model_.inference.working_models[0]
    gradient = Design(GRID[None]).build_matrix(working_model.terms).T
    local, uniform = (
        LinearizedEstimate.from_gradient(working_model, GRID, gradient, local_bias=flag).std_error
        for flag in (True, False)
    )
    assert local[50] > 1.2 * uniform[50]
    assert np.median(local / uniform) < 1
