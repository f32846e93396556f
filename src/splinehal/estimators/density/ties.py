"""Spreading of the tied values of a density's outcome over the interval they were rounded from.

Otherwise a spike at each tied value would increase the likelihood, even in cross-validation.
"""

from collections.abc import Callable

import numpy as np

from splinehal.data.axis_sample import is_shared_value
from splinehal.data.coarsening import ValueGroups
from splinehal.data.quantiles import compute_weighted_quantiles
from splinehal.data.tie_breaking import assign_quantile_levels, estimate_resolution

# These quantiles of a normal distribution are one standard deviation from its mean.
_ONE_SIGMA_LEVELS = (0.16, 0.84)
# A tie on a bound can spread only inward, which shifts the mean, so its width is divided by this.
_BOUND_WIDTH_DIVISOR = 4


def spread_ties(
    values: np.ndarray,
    weights: np.ndarray,
    groups: ValueGroups,
    get_sort_keys: Callable[[], np.ndarray],
    support: tuple[float, float],
) -> np.ndarray:
    """Return `values` with each tie spread uniformly over an interval within `support`.

    On a lattice, the interval is one step wide. A point mass among finer values is spread until it
    at most doubles their density, but no wider than the bandwidth of a kernel density estimate.

    The cells of an axis disclose the width of a shared value, so that width is measured between the
    means of `groups`, and not to a single observation. `get_sort_keys` returns the `sort_keys` of
    `assign_quantile_levels`, and is called only if there are ties.
    """
    if np.diff(np.sort(values)).all():
        return values
    distinct, tie_indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    masses = np.bincount(tie_indices, weights) / weights.sum()
    resolution = estimate_resolution(distinct, masses)
    coarse_values = groups.coarsen_values(distinct)
    low, high = compute_weighted_quantiles(
        coarse_values, masses + 1 / len(masses), _ONE_SIGMA_LEVELS
    )
    bandwidth = (high - low) / 2 * len(values) ** -0.2
    distances = np.where(
        is_shared_value(groups, distinct),
        _compute_neighbor_distances(coarse_values, masses),
        _compute_neighbor_distances(distinct, masses),
    )
    widths = np.fmin(np.where(distances == 0, resolution, distances), max(resolution, bandwidth))
    widths = np.where(counts > 1, widths, 0.0)
    bound_widths = np.maximum(widths / _BOUND_WIDTH_DIVISOR, widths.clip(max=resolution))
    widths = np.where(np.isin(distinct, support), bound_widths, widths)
    starts = (distinct - widths / 2).clip(*support)[tie_indices]
    ends = (distinct + widths / 2).clip(*support)[tie_indices]
    return starts + (ends - starts) * assign_quantile_levels(tie_indices, weights, get_sort_keys())


def _compute_neighbor_distances(values: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """Return the distance from each sorted value within which its neighbors have half its mass.

    The result is the smaller of the distances on the two sides, or NaN if neither has enough mass.
    """
    cumulative = np.cumsum(masses)
    last_index = len(values) - 1
    upper_indices = np.searchsorted(cumulative, cumulative + masses / 2)
    lower_indices = np.searchsorted(cumulative - masses, cumulative - 1.5 * masses, "right") - 1
    upper_distances = values[upper_indices.clip(0, last_index)] - values
    lower_distances = values - values[lower_indices.clip(0)]
    return np.fmin(
        np.where(lower_indices < 0, np.nan, lower_distances),
        np.where(upper_indices > last_index, np.nan, upper_distances),
    )
