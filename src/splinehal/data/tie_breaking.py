"""The resolution of rounded values, and the positions of tied values within their interval."""

import numpy as np

from splinehal.data.quantiles import compute_weighted_quantiles


def estimate_resolution(distinct: np.ndarray, masses: np.ndarray) -> float:
    """Return the median gap in the increasing `distinct`, weighted by the smaller adjacent mass.

    A point mass among finer values thus gives no extra weight to the gap next to it.
    """
    return float(
        compute_weighted_quantiles(np.diff(distinct), np.minimum(masses[:-1], masses[1:]), 0.5)
    )


def assign_quantile_levels(
    tie_indices: np.ndarray, weights: np.ndarray, sort_keys: np.ndarray
) -> np.ndarray:
    """Assign each row a level in [0, 1], so that the weighted levels of each tie are uniform.

    Rows are sorted by `sort_keys`, of shape (n_variables, n_rows), and then shuffled with a fixed
    seed. The levels are therefore independent of row order, and uncorrelated with `sort_keys`.
    """
    sort_order = np.lexsort([weights, *sort_keys, tie_indices])
    sort_order = sort_order[np.random.default_rng(tie_indices.max()).permutation(len(sort_order))]
    sort_order = sort_order[np.argsort(tie_indices[sort_order], kind="stable")]
    sorted_indices = tie_indices[sort_order]
    sorted_weights = weights[sort_order]
    tie_weights = np.bincount(tie_indices, weights)
    tie_offsets = np.cumsum(tie_weights) - tie_weights
    midpoints = np.cumsum(sorted_weights) - sorted_weights / 2 - tie_offsets[sorted_indices]
    levels = np.empty(len(tie_indices))
    levels[sort_order] = midpoints / tie_weights[sorted_indices]
    return levels.clip(0, 1)
