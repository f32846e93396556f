"""Weighted quantiles."""

import numpy as np
from numpy.typing import ArrayLike

# Relative to the total weight. It prevents rounding error from deciding between adjacent values.
_LEVEL_TOLERANCE = 1e-10


def compute_weighted_quantiles(
    values: np.ndarray, weights: np.ndarray, levels: ArrayLike
) -> np.ndarray:
    """Return the smallest of `values` whose cumulative weight fraction reaches each of `levels`."""
    if weights.min() == weights.max():  # sort is several times as fast as argsort.
        sorted_values = np.sort(values)
    else:
        sort_order = np.argsort(values)
        sorted_values = values[sort_order]
        weights = weights[sort_order]
    cumulative_weights = np.cumsum(weights)
    thresholds = (np.asarray(levels) - _LEVEL_TOLERANCE) * cumulative_weights[-1]
    return sorted_values[np.searchsorted(cumulative_weights, thresholds)]
