"""Detection of a bound at which the values of a density's outcome accumulate.

A tied extreme value is not enough, since rounding ties the extremes of an unbounded variable too.
Each test below has such a variable as its null hypothesis, and uses only the counts of the
outermost values, so the result is equivariant to the unit and origin.
"""

import numpy as np
from scipy import special, stats

from splinehal.data.coarsening import MIN_GROUP_SIZE

SIGNIFICANCE_LEVEL = 0.01
# The minimum number of neighbors against which `MIN_GROUP_SIZE` ties can be significant.
_MIN_NEIGHBOR_COUNT = MIN_GROUP_SIZE**2
# Digit preference and frequency tables make counts vary more than a binomial test allows, so a
# point mass must also be this many times as frequent as each of its neighbors.
_MIN_COUNT_RATIO = 2
# Truncating the series of the exact test only raises its p-value.
_MAX_SERIES_TERMS = 1000
# The relative difference up to which two gaps are steps of an even grid.
_GRID_TOLERANCE = 1e-3


def detect_bounds(values: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """Return the minimum and the maximum of `values` where each is a bound, or else infinity.

    Parameters
    ----------
    values : ndarray of shape (n_rows,)
        Finite values, in any order.
    counts : ndarray of shape (n_rows,)
        The positive number of independent observations behind each value.

    Returns
    -------
    low, high : float
        A finite bound is a value that at least `MIN_GROUP_SIZE` observations share.
    """
    distinct, inverse_indices = np.unique(values, return_inverse=True)
    totals = np.bincount(inverse_indices, counts).round().clip(1)
    low = distinct[0] if _starts_at_bound(distinct, totals) else -np.inf
    high = distinct[-1] if _starts_at_bound(distinct[::-1], totals[::-1]) else np.inf
    return float(low), float(high)


def _starts_at_bound(distinct: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether the first value is a bound. Both arrays are ordered from that value inward."""
    if len(counts) < 2 or counts[0] < MIN_GROUP_SIZE:
        return False
    p_value = min(_test_point_mass(counts), _test_truncation(distinct, counts))
    return p_value < SIGNIFICANCE_LEVEL


def _test_point_mass(counts: np.ndarray) -> float:
    """Return the p-value of the hypothesis that the first value is not a point mass."""
    n_neighbors = np.searchsorted(np.cumsum(counts[1:]), max(counts[0], _MIN_NEIGHBOR_COUNT)) + 1
    neighbors = counts[1 : n_neighbors + 1]
    if counts[0] < _MIN_COUNT_RATIO * neighbors.max():
        return 1.0
    total = counts[0] + neighbors.sum()
    return float(stats.binom.sf(counts[0] - 1, total, 1 / (len(neighbors) + 1)))


def _test_truncation(distinct: np.ndarray, counts: np.ndarray) -> float:
    """Return the p-value of observing nothing one step beyond the first value of an even grid.

    Under the hypothesis, the four counts (0, `first`, `second`, `third`) are Poisson with a
    quadratic log mean, as in a normal or an exponential tail. Given the sufficient statistics they
    can differ only by multiples of (1, -3, 3, -1), which gives an exact test.
    """
    gaps = np.diff(distinct[:3])
    if len(gaps) < 2 or not np.isclose(gaps[0], gaps[1], rtol=_GRID_TOLERANCE, atol=0):
        return 1.0
    first, second, third = counts[:3]
    multiples = np.arange(min(first // 3, third, _MAX_SERIES_TERMS) + 1)
    tables = np.array([[0], [first], [second], [third]]) + np.outer([1, -3, 3, -1], multiples)
    log_probabilities = -special.gammaln(tables + 1).sum(axis=0)
    return float(special.softmax(log_probabilities)[0])
