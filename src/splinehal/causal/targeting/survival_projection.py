"""Projects estimates at several times onto the set that a survival curve can produce."""

import numpy as np
from scipy.optimize import isotonic_regression


def project_survival(means: np.ndarray, std_errors: np.ndarray) -> np.ndarray:
    """Return the nearest nonincreasing curves. The arrays have shape (n_times, n_arms)."""
    curves = [
        isotonic_regression(curve, weights=errors**-2.0, increasing=False).x
        for curve, errors in zip(means.T, std_errors.T, strict=True)
    ]
    return np.transpose(curves)


def project_restricted_means(means: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return curves whose slope, which is survival, is nonincreasing and between zero and one.

    `means` has shape (n_times, n_arms). `times` are increasing, and at least one is positive.
    """
    means = means.copy()
    is_positive = times > 0
    widths = np.diff(times[is_positive], prepend=0)
    for curve in means.T:
        slopes = np.diff(curve[is_positive], prepend=0) / widths
        slopes = isotonic_regression(slopes, weights=widths, increasing=False).x
        curve[is_positive] = np.cumsum(slopes.clip(0, 1) * widths)
    return means
