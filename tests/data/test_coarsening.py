"""Group means and bounds summarize several observations, whatever the unit or the row order."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from splinehal.data.coarsening import DISTANCE_RATIO, MIN_GROUP_SIZE, group_values

SAMPLERS = {
    "uniform": lambda rng, n: rng.uniform(size=n),
    "skewed": lambda rng, n: rng.lognormal(0, 2, n),
    "integers": lambda rng, n: np.r_[0, 99, rng.normal(50, 8, n - 2).round()],
    "zero_inflated": lambda rng, n: np.r_[np.zeros(n // 2), rng.exponential(size=n - n // 2)],
    "two_nonzero": lambda rng, n: np.r_[np.zeros(n - 2), rng.normal(size=2)],
}


@pytest.fixture(params=[(name, n) for name in SAMPLERS for n in (7, 12, 23, 400)], ids=str)
def values(request):
    name, n_rows = request.param
    return SAMPLERS[name](np.random.default_rng(n_rows), n_rows)


def get_stored_values(groups):
    return np.r_[groups.low, groups.means, groups.high]


def test_groups_have_the_minimum_size_and_bounds_cover_the_data(values):
    groups = group_values(values)
    assert np.bincount(groups.find_groups(values)).min() >= MIN_GROUP_SIZE
    assert (np.diff(groups.means) > 0).all()
    distinct, counts = np.unique(values, return_counts=True)
    assert_array_equal(groups.means[groups.is_exact], distinct[counts >= MIN_GROUP_SIZE])
    for sign, bound, index in (-1, groups.low, 0), (1, groups.high, -1):
        margin = sign * (bound - distinct[index])
        assert margin == 0 if counts[index] >= MIN_GROUP_SIZE else margin > 0
        assert margin <= (DISTANCE_RATIO - 1) * np.ptp(values)


def test_groups_are_equivariant_and_ignore_row_order(values):
    expected = get_stored_values(group_values(values))
    actual = get_stored_values(group_values(2.54 * values[::-1] - 40))
    assert_allclose((actual + 40) / 2.54, expected, atol=1e-9)


def test_counts_equal_repeated_values(values):
    counts = np.random.default_rng(0).integers(0, 7, len(values))
    actual = group_values(values, counts)
    expected = group_values(values.repeat(counts))
    assert_allclose(get_stored_values(actual), get_stored_values(expected))


def test_stored_values_do_not_identify_an_observation():
    """Another sample, with no value in common, has the same summary."""
    values = np.sort(np.random.default_rng(0).lognormal(size=100))
    perturbed = values + 1e-6 * np.tile([1, 1, 1, -1, -2], 20)
    assert_allclose(
        get_stored_values(group_values(perturbed)),
        get_stored_values(group_values(values)),
        rtol=1e-12,
    )


def test_rare_value_does_not_enter_the_mean_of_a_shared_value():
    groups = group_values(np.r_[np.zeros(9), 0.371, np.ones(9)])
    assert_array_equal(get_stored_values(groups), [0, 0, 1, 1])


def test_outlier_cannot_be_recovered_from_the_outermost_mean():
    values = np.random.default_rng(0).normal(size=99)
    first, second = (group_values(np.r_[values, outlier]) for outlier in (1e6, 1.01e6))
    assert_allclose(get_stored_values(first), get_stored_values(second))


@pytest.mark.parametrize("levels", [[3.0], [0, 1], [1, 2, 3, 4, 5], [0, 0.2, 0.5]])
def test_levels_of_a_short_scale_are_exact(levels):
    groups = group_values(np.r_[np.full(20, levels[0]), levels])
    assert_array_equal(get_stored_values(groups), [levels[0], *levels, levels[-1]])


def test_quantiles_are_group_means():
    values = np.arange(20.0) ** 2
    median = group_values(values).compute_quantiles(values, np.ones(20), 0.5)
    assert_allclose(median, values[5:10].mean())
