"""Removes the shrinkage of a working model from each quantity that is estimated with it.

A penalty that was fitted to the outcome shrinks a weak effect to zero, and its standard error too.
For each quantity, the penalty is therefore lifted from the parameters whose shrinkage could bias
it. They are chosen by how far the quantity's Riesz representer leaves them unbalanced, as in the
debiased lasso, and not by their estimates. The result is again linear in the penalized estimates.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from splinehal.inference.config import InferenceConfig
from splinehal.model.working_model import Shrinkage


class DebiasedGradient(NamedTuple):
    """The debiased estimators of some quantities.

    Attributes
    ----------
    gradient : ndarray of shape (n_quantities, n_parameters)
        Their gradients in the penalized estimates.
    shift : ndarray of shape (n_quantities,)
        Their differences from the plug-in estimates.
    covariance_change : ndarray of shape (n_quantities, n_quantities)
        The change in their expected squared bias. The covariance of the working model includes the
        bias of the penalties that were lifted, and this cancels it.
    """

    gradient: np.ndarray
    shift: np.ndarray
    covariance_change: np.ndarray


def debias_gradient(
    shrinkage: Shrinkage, gradient: np.ndarray, config: InferenceConfig
) -> DebiasedGradient:
    """Debias the quantities with this `gradient`, of shape (n_quantities, n_parameters)."""
    penalties = shrinkage.penalties
    n_penalized = len(penalties)
    inverse_factor = shrinkage.inverse_factor.astype(float, copy=False)

    @cache
    def get_inverse_column(index: int) -> np.ndarray:
        # Few penalties are lifted, so the whole inverse Hessian is never formed.
        return inverse_factor @ inverse_factor[index]

    gradient_block = gradient[:, :n_penalized]
    representers = gradient_block @ inverse_factor @ inverse_factor.T
    relaxed_penalties = np.zeros((len(gradient), n_penalized))
    for index, quantity_gradient in enumerate(gradient_block):
        representers[index], relaxed_penalties[index] = _relax_penalties(
            shrinkage, get_inverse_column, quantity_gradient, representers[index], config
        )

    gradient_change = (penalties - relaxed_penalties) * representers
    original_bias = representers * np.sqrt(shrinkage.noise_variances * penalties)
    relaxed_bias = representers * np.sqrt(shrinkage.noise_variances * relaxed_penalties)
    return DebiasedGradient(
        gradient + np.pad(gradient_change, ((0, 0), (0, gradient.shape[1] - n_penalized))),
        gradient_change @ shrinkage.parameters,
        relaxed_bias @ relaxed_bias.T - original_bias @ original_bias.T,
    )


def _relax_penalties(
    shrinkage: Shrinkage,
    get_inverse_column: Callable[[int], np.ndarray],
    gradient: np.ndarray,
    representer: np.ndarray,
    config: InferenceConfig,
) -> tuple[np.ndarray, np.ndarray]:
    """Update the coefficients of one quantity's Riesz `representer`, and return its penalties too.

    The bias of the estimate per unit of a parameter is the penalty times that coefficient. Each
    step lifts the penalty with the largest bias, by a Sherman-Morrison update.
    """
    limits = shrinkage.detection_limits
    penalties = shrinkage.penalties.copy()
    updates = np.zeros((config.max_relaxed_penalties, len(gradient)))
    is_candidate = limits > 0
    noise_variance = shrinkage.noise_variances.min()
    for step in range(config.max_relaxed_penalties):
        biases = is_candidate * np.abs(penalties * representer) * limits
        index = int(biases.argmax())
        std_error = np.sqrt(noise_variance * abs(gradient @ representer))
        if not biases[index] > config.max_relative_bias * std_error:
            break
        is_candidate[index] = False
        # A finite prior variance remains, so a quantity that the data do not identify gets a wide
        # interval and not an arbitrary estimate.
        relaxed_variance = config.relaxed_snr * limits[index] ** 2
        decrease = max(penalties[index] - shrinkage.noise_variances[index] / relaxed_variance, 0.0)
        column = get_inverse_column(index) + updates[:step, index] @ updates[:step]
        complement = 1 - decrease * column[index]
        if complement > 0:  # Only rounding error violates this.
            scale = decrease / complement
            representer = representer + scale * representer[index] * column
            updates[step] = np.sqrt(scale) * column
            penalties[index] -= decrease
    return representer, penalties
