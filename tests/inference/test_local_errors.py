"""The errors from unresolved features match closed forms and a direct enumeration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import splinehal as sh
from splinehal.inference.local_errors import (
    CurveCells,
    compute_roughness_variances,
)
from splinehal.inference.local_shifts import SHIFTS, build_shift_prior, compute_shift_variances

POSITIONS = np.linspace(0, 1, 201)


def make_cells(eta):
    """Return cells of unit information, in which the fit has the variance of a mean of 20."""
    ones = np.ones(len(POSITIONS))
    return CurveCells(POSITIONS, eta, ones / 20, ones, ones, ones)


def test_roughness_of_a_parabola_matches_closed_form():
    cells = make_cells(30 * POSITIONS**2)
    # A Gaussian kernel with the variance of a box of width h has the standard deviation h / √(4π).
    kernel_variance = (20 * POSITIONS[1]) ** 2 / (4 * np.pi)
    variances = compute_roughness_variances(cells, degree=1, window_ratio=1)
    assert_allclose(variances[50:-50], 2 * (30 * kernel_variance) ** 2)
    assert_allclose(compute_roughness_variances(cells, degree=2, window_ratio=1), 0, atol=1e-12)


def test_roughness_is_confined_to_a_kink():
    variances = compute_roughness_variances(make_cells(np.abs(POSITIONS - 0.3)), 1, 1)
    assert POSITIONS[variances.argmax()] == pytest.approx(0.3)
    assert variances[POSITIONS > 0.5].max() < 1e-6 * variances.max()


def compute_shift_errors(counts, expected_counts):
    prior = build_shift_prior(len(counts))
    return np.sqrt(compute_shift_variances(counts, expected_counts, prior))


def test_shift_variances_match_enumeration_of_paths():
    counts, expected_counts = np.array([4, 16, 13]), np.array([4.0, 5.0, 6.0])
    prior = build_shift_prior(8)
    first, second, third = stats.poisson.pmf(
        counts[:, None], np.outer(expected_counts, np.exp(SHIFTS))
    )
    joint = 0
    for weight, redraw, stationary in zip(*prior, strict=True):
        transition = (1 - redraw) * np.eye(len(SHIFTS)) + redraw * stationary
        pairs = (stationary * first)[:, None] * transition * second
        joint += weight * pairs[..., None] * transition * third
    marginals = np.array([joint.sum(axis=axes) for axes in ((1, 2), (0, 2), (0, 1))])
    expected = marginals @ SHIFTS**2 / joint.sum()
    assert_allclose(compute_shift_variances(counts, expected_counts, prior), expected)


@pytest.mark.parametrize("expected_count", [1e3, 1e7])
def test_shift_error_is_the_size_of_a_missed_spike(expected_count):
    expected_counts = np.full(100, expected_count)
    errors = compute_shift_errors(
        np.where(np.arange(100) == 40, 3, 1) * expected_counts, expected_counts
    )
    assert errors[40] == pytest.approx(np.log(3), rel=0.2)
    assert errors[75:].max() < 0.01


def test_missed_spikes_make_a_weak_one_more_probable():
    expected_counts = np.full(64, 5.0)
    counts = np.where(np.arange(64) == 60, 12, expected_counts)
    isolated_error = compute_shift_errors(counts, expected_counts)[60]
    counts[:50:5] = 25
    assert compute_shift_errors(counts, expected_counts)[60] > 2 * isolated_error


def test_density_band_is_low_in_an_empty_tail():
    x = np.random.default_rng(0).normal(0.5, 0.1, 200)
    model = sh.HALDensity(support=(0, 1), order=1, n_knots=8).fit(x)
    band = model.confint([0.01, 0.99], simultaneous=True)
    assert band["conf_high"].max() < 0.1 * model.pdf([0.5]).item()
