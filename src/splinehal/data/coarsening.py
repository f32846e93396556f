"""Summaries of a numeric column that do not disclose the value of one observation.

The sorted observations are partitioned into disjoint groups of at least `MIN_GROUP_SIZE`. Derive
everything that is stored about a column (knots, quantiles, bounds, rugs) from that one partition:
the means of two overlapping windows could be subtracted to recover a single value. The partition
does not depend on row order or sampling weights, and is equivariant to the unit and origin.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numba as nb
import numpy as np
from numpy.typing import ArrayLike

from splinehal.data.quantiles import compute_weighted_quantiles
from splinehal.utils.jit import kernel

MIN_GROUP_SIZE = 5
# The levels of a binary column, or of a scale such as 0 to 10, are stored like a category's.
MAX_SCALE_STEPS = 10
# A distance to an extreme value is disclosed only up to this factor.
DISTANCE_RATIO = math.sqrt(2)
# The distance from a grid point, in steps, up to which a value is on the grid.
_SCALE_TOLERANCE = 1e-5
# The distance, in units of the interquartile range, up to which a mean equals an observed value.
_MEAN_TOLERANCE = 1e-9
# Allows for rounding error in sums of fractional counts.
_MIN_COUNT = MIN_GROUP_SIZE - 1e-6


@dataclass(frozen=True)
class ValueGroups:
    """A partition of a column's observations. `means`, `low` and `high` are safe to store.

    Attributes
    ----------
    means : ndarray of shape (n_groups,)
        The increasing group means. A value that `MIN_GROUP_SIZE` observations share forms a
        group, as does each level of a short, evenly spaced scale. The two outermost means are
        rounded inward, since one outlier could dominate them.
    is_exact : ndarray of shape (n_groups,)
        Whether the group is one observed value.
    low, high : float
        Bounds that cover every observation. An extreme value is a bound only if it is exact.
    starts : ndarray of shape (n_groups,)
        The smallest observation in each group. It must not be stored.
    """

    means: np.ndarray
    is_exact: np.ndarray
    low: float
    high: float
    starts: np.ndarray

    def find_groups(self, values: np.ndarray) -> np.ndarray:
        """Return the index of the group of each of `values`."""
        return np.searchsorted(self.starts[1:], values, side="right")

    def coarsen_values(self, values: np.ndarray) -> np.ndarray:
        """Replace each of `values` by the mean of its group."""
        return self.means[self.find_groups(values)]

    def compute_quantiles(
        self, values: np.ndarray, weights: np.ndarray, levels: ArrayLike
    ) -> np.ndarray:
        """Return the group means that replace the weighted quantiles of `values`."""
        return self.coarsen_values(compute_weighted_quantiles(values, weights, levels))


def group_values(values: np.ndarray, counts: np.ndarray | None = None) -> ValueGroups:
    """Partition finite `values`, in any order, into groups of neighboring order statistics.

    `counts` is the number of independent observations of each value, by default one. It is
    never a sampling weight. A value with count zero, such as an imputed one, is ignored.
    """
    distinct, counts = _count_distinct(values, counts)
    if _is_short_scale(distinct):
        is_exact = np.ones(len(distinct), bool)
        return ValueGroups(distinct, is_exact, float(distinct[0]), float(distinct[-1]), distinct)
    starts, means, is_exact = _compute_group_means(distinct, counts)
    unit = _compute_distance_unit(distinct, counts, means)
    low = -_compute_upper_bound(-distinct[::-1], counts[0], -means[::-1], unit)
    high = _compute_upper_bound(distinct, counts[-1], means, unit)
    if len(means) > 3:
        for end, neighbor in ((0, 1), (-1, -2)):
            if not is_exact[end]:
                means[end] = _round_distance(means[neighbor], means[end], unit, math.floor)
    return ValueGroups(means, is_exact, low, high, distinct[starts])


def _count_distinct(values: np.ndarray, counts: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    if counts is not None and (counts != 1).any():
        distinct, inverse_indices = np.unique(values[counts > 0], return_inverse=True)
        return distinct.astype(float), np.bincount(inverse_indices, counts[counts > 0])
    # This sorts the values, which is several times as fast as the argsort above.
    distinct, multiplicities = np.unique(values, return_counts=True)
    return distinct.astype(float, copy=False), multiplicities.astype(float)


def _is_short_scale(distinct: np.ndarray) -> bool:
    """Return whether the values lie on an evenly spaced grid of at most `MAX_SCALE_STEPS` steps."""
    if not 2 < len(distinct) <= MAX_SCALE_STEPS + 1:
        return len(distinct) <= 2
    fractions = (distinct - distinct[0]) / (distinct[-1] - distinct[0])
    steps = np.arange(1, MAX_SCALE_STEPS + 1)[:, None] * fractions
    is_on_grid = (np.abs(steps - steps.round()) < _SCALE_TOLERANCE).all(axis=1)
    return bool((is_on_grid & np.diff(steps.round()).all(axis=1)).any())


@kernel(nb.boolean[::1](nb.float64[::1]))
def _mark_window_starts(counts: np.ndarray) -> np.ndarray:
    """Start a window after every `MIN_GROUP_SIZE` observations, and around each shared value."""
    is_start = np.empty(len(counts), np.bool_)
    window_count = _MIN_COUNT
    for index in range(len(counts)):
        is_start[index] = max(window_count, counts[index]) >= _MIN_COUNT
        window_count = counts[index] + (0.0 if is_start[index] else window_count)
    return is_start


def _compute_group_means(
    distinct: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the index of each group's first value, its mean, and whether it is one shared value.

    A window that is too small joins the preceding group, or the first one. It does not enter the
    mean of a shared value, which could be guessed and subtracted.
    """
    window_starts = np.flatnonzero(_mark_window_starts(counts))
    is_full = np.add.reduceat(counts, window_starts) >= _MIN_COUNT
    full_starts = window_starts[is_full] if is_full.any() else window_starts[:1]
    starts = np.r_[0, full_starts[1:]]
    is_exact = counts[full_starts] >= _MIN_COUNT
    lengths = np.diff(starts, append=len(distinct))
    first_values = distinct[full_starts]
    fractions = counts / np.repeat(np.add.reduceat(counts, starts), lengths)
    offsets = np.add.reduceat(fractions * (distinct - np.repeat(first_values, lengths)), starts)
    return starts, np.where(is_exact, first_values, first_values + offsets), is_exact


def _compute_distance_unit(distinct: np.ndarray, counts: np.ndarray, means: np.ndarray) -> float:
    """Return the interquartile range of `means` or, with one group, the RMS deviation from it."""
    if len(means) > 1:
        quartile = len(means) // 4
        return float(means[-1 - quartile] - means[quartile])
    span = distinct[-1] - distinct[0]
    return float(span * np.sqrt(np.average(((distinct - means[0]) / span) ** 2, weights=counts)))


def _compute_upper_bound(
    distinct: np.ndarray, max_count: float, means: np.ndarray, unit: float
) -> float:
    """Return the maximum if its count, `max_count`, is large enough, or a coarse value above it.

    The distance is measured from a mean with `MIN_GROUP_SIZE` distinct values above it, so that
    the rounding spans more than one step of an integer column.
    """
    if max_count >= _MIN_COUNT:
        return float(distinct[-1])
    threshold = distinct[-min(MIN_GROUP_SIZE, len(distinct))] - unit * _MEAN_TOLERANCE
    n_below = np.searchsorted(means, threshold)
    anchor = means[max(n_below - 1, 0)]
    return max(_round_distance(anchor, distinct[-1], unit, math.ceil), float(distinct[-1]))


def _round_distance(
    anchor: float, value: float, unit: float, rounding: Callable[[float], int]
) -> float:
    """Round the distance of `value` from `anchor` to `unit * DISTANCE_RATIO ** (k + 1/2)`.

    These multiples are irrational, so data on a grid never fall on a rounding boundary.
    """
    distance = float(value) - float(anchor)
    if distance == 0 or unit == 0:
        return float(value)
    exponent = (math.log(abs(distance)) - math.log(unit)) / math.log(DISTANCE_RATIO) - 0.5
    return float(anchor) + distance * DISTANCE_RATIO ** (rounding(exponent) - exponent)
