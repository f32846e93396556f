"""The smoothing bias of a working model at single rows.

The covariance of a working model includes its expected squared bias under a prior that has one
smoothness for a whole curve. The actual bias is concentrated at peaks and kinks.
"""

from typing import NamedTuple

import numpy as np

from splinehal.model.working_model import Shrinkage
from splinehal.utils.linalg import TINY

# A cubic smoothing spline multiplies the frequency ω by S = 1 / (1 + ω⁴). The mean square of its
# bias is ∫ S (1 - S), and that of the plug-in estimate of the bias is ∫ S² (1 - S).
_SQUARED_BIAS_RATIO = 8 / 3


class SmoothingBias(NamedTuple):
    """The local estimates of the bias. Both arrays have shape (n_quantities,).

    Attributes
    ----------
    variance_changes : ndarray
        The estimated squared bias, less its expectation under the prior. It has mean zero under
        the prior, and vanishes where the data give no information.
    excess_biases : ndarray
        The bias that a locally wider prior would remove, to first order. It is zero unless the
        local scale exceeds one.
    """

    variance_changes: np.ndarray
    excess_biases: np.ndarray


def estimate_smoothing_bias(shrinkage: Shrinkage, parameter_gradient: np.ndarray) -> SmoothingBias:
    """Estimate the bias of each row of `parameter_gradient`, of shape (n_quantities, n_parameters).

    The plug-in bias is -gᵀ (H + Λ)⁻¹ Λ β for the gradient g and the estimates β. Its square,
    relative to its own expectation, estimates the local scale of the prior.
    """
    inverse_factor = shrinkage.inverse_factor
    gradient = parameter_gradient[:, : len(inverse_factor)]
    # Scaling keeps the products within the range of a single-precision `inverse_factor`.
    scales = np.abs(gradient).max(axis=1, initial=TINY)
    whitened = (gradient / scales[:, None]).astype(inverse_factor.dtype) @ inverse_factor
    representers = whitened @ inverse_factor.T
    bias_gradient = representers * shrinkage.penalties
    prior_variances = (bias_gradient * representers) @ shrinkage.noise_variances
    posterior_factor = (bias_gradient.astype(inverse_factor.dtype) @ inverse_factor).astype(float)
    posterior_variances = shrinkage.noise_variances.min() * np.vecdot(
        posterior_factor, posterior_factor
    )
    plug_in_variances = (prior_variances - posterior_variances).clip(0)
    # The bound keeps the change above -prior_variances, so that the squared bias stays positive.
    ratios = prior_variances / np.maximum(
        plug_in_variances, prior_variances / _SQUARED_BIAS_RATIO
    ).clip(TINY)
    plug_in_biases = -bias_gradient @ shrinkage.parameters
    excess_squares = plug_in_biases**2 - plug_in_variances
    excess_biases = np.divide(
        excess_squares, plug_in_biases, where=excess_squares > 0, out=np.zeros(len(scales))
    )
    return SmoothingBias(scales**2 * ratios * excess_squares, scales * excess_biases)
