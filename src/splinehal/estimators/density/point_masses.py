"""Point masses at the bounds of a density's support.

Ties at a bound are spread inward for the fit, so the density has a narrow peak there. The
distribution function and the quantiles assign that peak's probability to the bound itself.
"""

import numpy as np

from splinehal.data.axes import Axis


def measure_point_mass_widths(
    observed: np.ndarray, spread: np.ndarray, is_shared: np.ndarray, support: tuple[float, float]
) -> tuple[float, float]:
    """Return the largest distance by which a shared value at each bound of `support` was spread."""
    distances = np.abs(spread - observed)
    low, high = (distances[is_shared & (observed == bound)].max(initial=0) for bound in support)
    return float(low), float(high)


def skip_point_masses(axis: Axis, values: np.ndarray) -> np.ndarray:
    """Move each argument of the distribution function to the inner edge of a peak that it is in."""
    low, high = axis.support
    is_inside = (values >= low) & (values < high)
    return np.where(is_inside, np.clip(values, *axis.continuous_range), values)


def snap_to_bounds(axis: Axis, quantiles: np.ndarray) -> np.ndarray:
    """Replace each quantile that lies in the peak of a point mass by its bound."""
    inner_low, inner_high = axis.continuous_range
    return np.select([quantiles < inner_low, quantiles > inner_high], axis.support, quantiles)
