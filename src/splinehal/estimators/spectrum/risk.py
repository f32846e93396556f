"""Whittle's likelihood of a periodogram."""

import numpy as np

from splinehal.risks.curvature import DiagonalCurvature
from splinehal.risks.families import Gamma
from splinehal.risks.fold_weights import FoldWeights
from splinehal.risks.likelihood import LOG_LIKELIHOOD_SCALE
from splinehal.risks.regression import RegressionRisk


class WhittleRisk(RegressionRisk):
    """A gamma regression in which each ordinate is exponential with the spectrum as its mean."""

    has_zero_minimum = False
    has_row_residuals = False
    requires_stacking_margin = True
    loss_scale: float | None = LOG_LIKELIHOOD_SCALE

    def __init__(self, power: np.ndarray) -> None:
        super().__init__(Gamma(), power)
        self.has_fixed_dispersion = True
        self.can_separate = False

    def compute_curvature(
        self, eta: np.ndarray, fold_weights: FoldWeights, exact: bool = False
    ) -> DiagonalCurvature:
        """With `exact`, return the expected curvature, which does not depend on the ordinates."""
        if exact:
            return DiagonalCurvature(fold_weights, fold_weights.row_weights)
        return super().compute_curvature(eta, fold_weights)

    def approximate_quadratic(self, eta: np.ndarray, fold_weights: FoldWeights) -> "WhittleRisk":
        return self

    def estimate_dispersion(self, eta: np.ndarray, fold_weights: FoldWeights) -> float:
        return 1.0
