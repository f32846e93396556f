"""The loss from which the scale of a conditional density is estimated."""

from dataclasses import dataclass

import numpy as np

from splinehal.data.quantiles import compute_weighted_quantiles
from splinehal.risks.families import Family
from splinehal.risks.links import expit, expit_derivative, softplus

# With this value, the estimate of a normal distribution's scale has 85% efficiency.
_DEGREES_OF_FREEDOM = 4


@dataclass(frozen=True)
class StudentScale(Family):
    """Half the deviance of Student's t with scale exp(eta), for positive absolute residuals.

    It is convex in eta, and its gradient is bounded, so an outlier has bounded influence. For
    residuals of any fixed shape, it estimates a constant multiple of their scale.
    """

    link = "log"

    def _compute_log_ratio(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        """Compute the log of the squared standardized residual over the degrees of freedom."""
        return 2 * (np.log(y) - eta) - np.log(_DEGREES_OF_FREEDOM)

    def loss(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        log_kernel = softplus(self._compute_log_ratio(y, eta)) - np.log1p(1 / _DEGREES_OF_FREEDOM)
        return (_DEGREES_OF_FREEDOM + 1) / 2 * log_kernel + eta - np.log(y)

    def gradient(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return 1 - (_DEGREES_OF_FREEDOM + 1) * expit(self._compute_log_ratio(y, eta))

    def curvature(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return 2 * (_DEGREES_OF_FREEDOM + 1) * expit_derivative(self._compute_log_ratio(y, eta))

    def start(self, y: np.ndarray, weights: np.ndarray) -> float:
        return float(np.log(compute_weighted_quantiles(y, weights, 0.5)))
