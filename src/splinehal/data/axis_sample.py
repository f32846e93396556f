"""The observations along an axis, and the coarse summary from which its geometry is derived."""

from dataclasses import dataclass

import numpy as np

from splinehal.data.coarsening import ValueGroups


@dataclass(frozen=True)
class AxisSample:
    """The observations along an axis, with a summary that is safe to store.

    Only the likelihood may use `values`. Everything that is stored uses the other attributes.

    Attributes
    ----------
    values : ndarray of shape (n_rows,)
        The observations, with ties spread.
    coarse_values : ndarray of shape (n_rows,)
        The mean of each observation's group or, if the group is one shared value, the spread value.
    weights : ndarray of shape (n_rows,)
        The weight of each row.
    low, high : float
        Bounds that cover `values` and disclose none of the observations.
    point_mass_widths : tuple of float
        See `Axis`.
    """

    values: np.ndarray
    coarse_values: np.ndarray
    weights: np.ndarray
    low: float
    high: float
    point_mass_widths: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def from_groups(
        cls,
        groups: ValueGroups,
        observed_values: np.ndarray,
        spread_values: np.ndarray,
        weights: np.ndarray,
    ) -> "AxisSample":
        """Summarize `observed_values`, which `groups` partitions, and their `spread_values`.

        Ties are spread deterministically, so a group mean that mixed spread values with an observed
        one could be solved for it. `groups` must therefore be formed before spreading.
        """
        is_shared = is_shared_value(groups, observed_values)
        coarse_values = np.where(is_shared, spread_values, groups.coarsen_values(observed_values))
        low = float(min(groups.low, coarse_values.min()))
        high = float(max(groups.high, coarse_values.max()))
        return cls(spread_values.clip(low, high), coarse_values, weights, low, high)


def is_shared_value(groups: ValueGroups, values: np.ndarray) -> np.ndarray:
    """Return a mask of the `values` that form a single-valued group, and so may be stored."""
    indices = groups.find_groups(values)
    return groups.is_exact[indices] & (groups.means[indices] == values)
