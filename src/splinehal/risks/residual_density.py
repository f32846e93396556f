"""A kernel density of residuals, which stands for the likelihood of a loss that has none."""

from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp

from splinehal.data.quantiles import compute_weighted_quantiles

# The kernels are centered at this many evenly spaced quantiles.
_N_KERNELS = 32
# The scale of each kernel is the mean gap between the quantiles up to this many positions away.
_N_NEIGHBORS = 2
# The lower bound on that scale, as a fraction of the mean gap and as an absolute value.
_MIN_SCALE_RATIO = 0.1
_MIN_SCALE = 1e-100


def build_kernel_loss(
    residuals: np.ndarray, weights: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Build the negative log density of `residuals`, up to a constant, from logistic kernels."""
    levels = (np.arange(_N_KERNELS) + 0.5) / _N_KERNELS
    centers = compute_weighted_quantiles(residuals, weights, levels)
    lower = (np.arange(_N_KERNELS) - _N_NEIGHBORS).clip(0)
    upper = (np.arange(_N_KERNELS) + _N_NEIGHBORS).clip(max=_N_KERNELS - 1)
    scales = (centers[upper] - centers[lower]) / (upper - lower)
    scales = scales.clip(max(_MIN_SCALE_RATIO * scales.mean(), _MIN_SCALE))

    def compute_loss(values: np.ndarray) -> np.ndarray:
        distances = np.abs(values[..., None] - centers) / scales
        log_densities = -distances - 2 * np.log1p(np.exp(-distances)) - np.log(scales)
        return -logsumexp(log_densities, axis=-1)

    return compute_loss
