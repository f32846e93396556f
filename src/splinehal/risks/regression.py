"""The risk of a regression: the weighted mean of a family's loss over the rows."""

import copy
from typing import Any

import numpy as np
from scipy.special import logsumexp

from splinehal.basis.design.base import Design
from splinehal.basis.terms import Terms
from splinehal.risks.base import Risk, RowLosses, RowScores
from splinehal.risks.curvature import DiagonalCurvature
from splinehal.risks.families import Family, Gaussian
from splinehal.risks.fold_weights import FoldWeights
from splinehal.risks.residual_density import build_kernel_loss
from splinehal.utils.linalg import TINY

# The outcome of a location family is centered if its magnitude exceeds this multiple of its range.
MAX_MAGNITUDE_TO_RANGE = 1e3
# An outcome within this distance of an integer is a count.
INTEGER_TOLERANCE = 1e-6
# The lower bound on a dispersion that divides a loss.
MIN_DISPERSION = 1e-100


class RegressionRisk(Risk):
    """The mean loss of `family`, with each row's loss multiplied by its `precision`.

    `offset` and `precision` are scalars or have shape `(n_rows,)`. A location family subtracts
    `eta_origin` from `y`, so that a large mean causes no loss of accuracy.
    """

    def __init__(
        self, family: Family, y: np.ndarray, offset: Any = 0.0, precision: Any = 1.0
    ) -> None:
        self.family = family
        self.precision = precision
        self.is_quadratic = family.is_quadratic
        self.can_separate = family.link != "identity"
        self.has_fixed_dispersion = family.is_discrete and np.allclose(
            y, np.round(y), 0, INTEGER_TOLERANCE
        )
        self._curvature_shrinkage = 0.0
        if family.is_location:
            y = y - offset
            offset = 0.0
            if np.ptp(y) < np.abs(y).max() / MAX_MAGNITUDE_TO_RANGE:
                self.eta_origin = float(y.min() / 2 + y.max() / 2)
        self.y = y - self.eta_origin
        self.offset = offset

    def compute_initial_intercepts(self, weights: np.ndarray) -> np.ndarray:
        weights = weights * self.precision
        offset = np.broadcast_to(self.offset, weights.shape)
        if self.family.link == "log":
            # The mean outcome is proportional to the mean exposure, not to its geometric mean.
            mean_offset = logsumexp(offset, b=weights / weights.sum())
        else:
            mean_offset = np.average(offset, weights=weights)
        return np.array([self.family.start(self.y, weights) - mean_offset])

    def find_events(self) -> list[tuple[int, np.ndarray]]:
        if not self.can_separate:
            return []
        if self.family.link == "log":
            return [(0, self.y > 0)]
        return [(0, self.y > 0), (0, self.y < 1)]

    def select_rows(self, rows: np.ndarray) -> "RegressionRisk":
        def take_rows(values: Any) -> Any:
            return values[rows] if np.size(values) > 1 else values

        risk = copy.copy(self)
        risk.y = take_rows(self.y)
        risk.offset = take_rows(self.offset)
        risk.precision = take_rows(self.precision)
        return risk

    def compute_sampling_leverages(self, fold_weights: FoldWeights) -> np.ndarray | None:
        """Compute the curvatures at the null fit: exposures can concentrate them in a few rows."""
        if not self.can_separate:
            return None
        weights = fold_weights.row_weights
        eta = np.full((1, 1, len(weights)), self.compute_initial_intercepts(weights)[0])
        return self.compute_curvature(eta, fold_weights).row_curvatures.clip(1e-100)

    def compute_loss_and_residuals(
        self, eta: np.ndarray, fold_weights: FoldWeights
    ) -> tuple[np.ndarray, np.ndarray]:
        eta = eta[:, 0] + self.offset
        weights = fold_weights.weights * self.precision
        losses = np.vecdot(weights, self.family.loss(self.y, eta))
        gradient = np.multiply(weights, self.family.gradient(self.y, eta), out=weights)
        return losses, np.negative(gradient, out=gradient)[:, None]

    def compute_curvature(
        self, eta: np.ndarray, fold_weights: FoldWeights, exact: bool = False
    ) -> DiagonalCurvature:
        weights = fold_weights.row_weights
        compute_curvatures = self.family.curvature if exact else self.family.working_curvature
        curvatures = fold_weights.average_over_folds(
            compute_curvatures(self.y, eta[:, 0] + self.offset)
        )
        if self._curvature_shrinkage:
            mean_curvature = np.average(curvatures, weights=weights)
            curvatures += self._curvature_shrinkage * (mean_curvature - curvatures)
        return DiagonalCurvature(fold_weights, curvatures * weights * self.precision)

    def shrink_curvature(self, shrinkage: float) -> "RegressionRisk":
        risk = copy.copy(self)
        risk._curvature_shrinkage = shrinkage if self.family.link == "identity" else 0.0
        return risk

    def approximate_quadratic(self, eta: np.ndarray, fold_weights: FoldWeights) -> "RegressionRisk":
        if self.is_quadratic or self.can_separate:
            return self
        eta = eta[0, 0] + self.offset
        mean_curvature = fold_weights.weights[0] @ self.family.working_curvature(self.y, eta)
        risk = copy.copy(self)
        risk.y = eta - self.family.gradient(self.y, eta) / mean_curvature
        risk.family = Gaussian()
        risk.is_quadratic = True
        risk.precision = self.precision * mean_curvature
        return risk

    def estimate_dispersion(self, eta: np.ndarray, fold_weights: FoldWeights) -> float:
        eta = eta[0, 0] + self.offset
        weights = fold_weights.weights[0] * self.precision
        score_variance = (weights * self.precision) @ self.family.gradient(self.y, eta) ** 2
        mean_curvature = weights @ self.family.curvature(self.y, eta)
        return float(score_variance / max(mean_curvature, TINY))

    def build_row_losses(
        self, eta: np.ndarray, fold_weights: FoldWeights, rows: np.ndarray
    ) -> RowLosses:
        risk = self.select_rows(rows)
        if self.family.is_location and not self.is_quadratic:
            # A robust loss is not a log-likelihood, so the residuals give the density.
            compute_loss = build_kernel_loss(self.y - eta[0, 0], fold_weights.weights[0])
            return lambda row_eta: compute_loss(risk.y - row_eta[:, 0])
        min_dispersion = 1.0 if self.has_fixed_dispersion else MIN_DISPERSION
        scales = risk.precision / max(self.estimate_dispersion(eta, fold_weights), min_dispersion)
        return lambda row_eta: scales * self.family.loss(risk.y, row_eta[:, 0] + risk.offset)

    def build_row_scores(
        self, design: Design, terms: Terms, eta: np.ndarray, fold_weights: FoldWeights
    ) -> RowScores:
        residuals = self.compute_loss_and_residuals(eta, fold_weights)[1][0, 0]
        curvatures = self.compute_curvature(eta, fold_weights, exact=True).row_curvatures
        factors = np.sqrt(curvatures / fold_weights.total_weights[0])

        def compute_row_scores(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            matrix = design.build_matrix(terms, rows)
            return matrix * residuals[rows], (matrix * factors[rows])[None]

        return compute_row_scores
