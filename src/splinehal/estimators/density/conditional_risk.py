"""The likelihood of a conditional density, whose integration axis is the outcome."""

from dataclasses import dataclass

import numpy as np

from splinehal.basis.design.base import Design
from splinehal.basis.terms import Terms
from splinehal.estimators.density.risk import normalize_log_density
from splinehal.risks.base import Curvature
from splinehal.risks.curvature import DiagonalCurvature, regularize_intercept_hessian
from splinehal.risks.fold_weights import FoldWeights
from splinehal.risks.likelihood import LikelihoodRisk
from splinehal.risks.quadrature import Quadrature

# The maximum of rows times terms in one batch of conditional means.
MAX_BATCH_ELEMENTS = 2**18


@dataclass(frozen=True)
class ConditionalCurvature(Curvature):
    """The mean over rows of the conditional covariance of the terms.

    `node_probabilities` has shape `(n_nodes, n_rows)`.
    """

    fold_weights: FoldWeights
    node_probabilities: np.ndarray

    def compute_hessian(self, design: Design, terms: Terms, start: int = 0) -> np.ndarray:
        weights = self.fold_weights.row_weights
        second_moments = DiagonalCurvature(self.fold_weights, self.node_probabilities * weights)
        hessians = second_moments.compute_hessian(design, terms, start)
        row_groups, scales = self.fold_weights.row_groups
        for group_rows, group_scales in zip(row_groups, scales.T, strict=True):
            n_batches = 1 + len(group_rows) * len(terms) // MAX_BATCH_ELEMENTS
            for rows in np.array_split(group_rows, n_batches):
                node_weights = self.node_probabilities[None, :, rows] * weights[rows] ** 0.5
                means = design.compute_row_gradients(terms, node_weights, rows)[0]
                hessians -= np.multiply.outer(group_scales, means[start:] @ means.T)
        return regularize_intercept_hessian(hessians, terms, start, np.ones(1))


class ConditionalDensityRisk(LikelihoodRisk):
    """The loss log ∫ exp η(x, u) du − η(x, y), with η(x, y) interpolated from the nodes.

    If `y` was divided by a scale, its `log_scales` are added, so that the loss is that of the
    outcome in its original units.
    """

    max_prior_variance = 100.0

    def __init__(self, quadrature: Quadrature, y: np.ndarray, log_scales: np.ndarray) -> None:
        self._quadrature = quadrature
        self._y = y
        self._log_scales = log_scales
        cells = quadrature.find_cells(y)
        self._quadrature_weights = quadrature.weights[:, None]
        self._node_indices = quadrature.get_node_indices(cells)
        self._row_indices = np.arange(len(y))
        self._interpolation_weights = quadrature.compute_interpolation_weights(y, cells)

    def select_rows(self, rows: np.ndarray) -> "ConditionalDensityRisk":
        return ConditionalDensityRisk(self._quadrature, self._y[rows], self._log_scales[rows])

    def compute_loss_and_residuals(
        self, eta: np.ndarray, fold_weights: FoldWeights
    ) -> tuple[np.ndarray, np.ndarray]:
        log_normalizers, residuals = normalize_log_density(eta, self._quadrature_weights, 1)
        cell_eta = eta[:, self._node_indices, self._row_indices]
        observed_eta = (cell_eta * self._interpolation_weights).sum(axis=1)
        residuals[:, self._node_indices, self._row_indices] -= self._interpolation_weights
        residuals *= -fold_weights.weights[:, None]
        losses = log_normalizers - observed_eta + self._log_scales
        return np.vecdot(fold_weights.weights, losses), residuals

    def compute_curvature(
        self, eta: np.ndarray, fold_weights: FoldWeights, exact: bool = False
    ) -> ConditionalCurvature:
        node_probabilities = normalize_log_density(eta, self._quadrature_weights, 1)[1]
        return ConditionalCurvature(
            fold_weights, fold_weights.average_over_folds(node_probabilities)
        )
