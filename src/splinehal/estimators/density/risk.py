"""The likelihood of a log-spline density.

The rows of its design are quadrature nodes. The sample enters only through its moments in each
cell.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from splinehal.basis.design.base import Design
from splinehal.basis.terms import Terms, build_tensor_factors
from splinehal.risks.base import Curvature, RowScores
from splinehal.risks.curvature import regularize_intercept_hessian
from splinehal.risks.fold_weights import FoldWeights
from splinehal.risks.likelihood import FoldSumCache, LikelihoodRisk, attach_zero_leverage
from splinehal.risks.quadrature import Quadrature
from splinehal.utils.exponential import compute_fast_exp

# The design weight that is spread evenly over the nodes, so that it is positive in empty cells.
UNIFORM_DESIGN_WEIGHT = 0.01


def normalize_log_density(
    eta: np.ndarray, weights: np.ndarray, axis: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log of the integral of exp(eta) along `axis`, and each node's probability."""
    max_eta = eta.max(axis=axis, keepdims=True)
    probabilities = compute_fast_exp(eta - max_eta)
    probabilities *= weights
    total = probabilities.sum(axis=axis, keepdims=True)
    probabilities /= total
    return (np.log(total) + max_eta).squeeze(axis), probabilities


@dataclass(frozen=True)
class DensityCurvature(Curvature):
    """The covariance of the terms under `node_probabilities`, of shape `(n_folds, n_nodes)`."""

    node_probabilities: np.ndarray

    def compute_hessian(self, design: Design, terms: Terms, start: int = 0) -> np.ndarray:
        means = design.rmatvec(terms, self.node_probabilities[:, None])
        grams = np.array(
            [design.compute_gram(terms, start, fold) for fold in self.node_probabilities]
        )
        covariances = grams - means[:, start:, None] * means[:, None]
        return regularize_intercept_hessian(covariances, terms, start, np.ones(1))


class DensityRisk(LikelihoodRisk):
    """The loss log ∫ exp η(u) du − η(y), on the tensor product of `quadratures`.

    `values` has shape `(n_axes, n_rows)`, and is in the original units.
    """

    # A log density is very negative in its tails and gaps.
    max_prior_variance = 1e6
    min_sample_fraction = 1.0

    def __init__(self, quadratures: Sequence[Quadrature], values: np.ndarray) -> None:
        grid_indices = build_tensor_factors(
            [np.arange(len(quadrature)) for quadrature in quadratures]
        ).T
        node_values = [
            quadrature.scaled_nodes[indices]
            for quadrature, indices in zip(quadratures, grid_indices, strict=True)
        ]
        self.design = Design(np.array(node_values))
        self.quadrature_weights = functools.reduce(
            np.kron, [quadrature.weights for quadrature in quadratures]
        )
        # Its sums are the node weights that give any spline its mean over each fold's rows.
        self._interpolation = FoldSumCache(_build_interpolation_matrix(quadratures, values))

    def get_design_weights(self, fold_weights: FoldWeights) -> np.ndarray:
        empirical_weights = self._interpolation.get_sums(fold_weights)[0].clip(0)
        weights = empirical_weights + UNIFORM_DESIGN_WEIGHT / len(self.quadrature_weights)
        return weights / weights.sum()

    def compute_loss_and_residuals(
        self, eta: np.ndarray, fold_weights: FoldWeights
    ) -> tuple[np.ndarray, np.ndarray]:
        log_normalizers, node_probabilities = normalize_log_density(
            eta[:, 0], self.quadrature_weights, 1
        )
        empirical_weights = self._interpolation.get_sums(fold_weights)
        losses = log_normalizers - np.vecdot(empirical_weights, eta[:, 0])
        return losses, (empirical_weights - node_probabilities)[:, None]

    def compute_curvature(
        self, eta: np.ndarray, fold_weights: FoldWeights, exact: bool = False
    ) -> DensityCurvature:
        return DensityCurvature(normalize_log_density(eta[:, 0], self.quadrature_weights, 1)[1])

    def build_row_scores(
        self, design: Design, terms: Terms, eta: np.ndarray, fold_weights: FoldWeights
    ) -> RowScores:
        centered = design.build_matrix(terms).T.copy()
        centered -= self.compute_curvature(eta, fold_weights).node_probabilities[0] @ centered

        def compute_row_scores(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            scores = self._interpolation.matrix[rows] @ centered
            return attach_zero_leverage(scores.T * fold_weights.weights[0, rows])

        return compute_row_scores


def _build_interpolation_matrix(
    quadratures: Sequence[Quadrature], values: np.ndarray
) -> sparse.csr_array:
    """Build the `(n_rows, n_nodes)` map from a spline's values at the nodes to those at rows."""
    n_rows = values.shape[1]
    n_nodes = 1
    nodes = np.zeros((n_rows, 1), np.int32)
    weights = np.ones((n_rows, 1))
    for quadrature, column in zip(quadratures, values, strict=True):
        cells = quadrature.find_cells(column)
        axis_nodes = quadrature.get_node_indices(cells).T[:, None]
        axis_weights = quadrature.compute_interpolation_weights(column, cells).T[:, None]
        nodes = (len(quadrature) * nodes[:, :, None] + axis_nodes).reshape(n_rows, -1)
        weights = (weights[:, :, None] * axis_weights).reshape(n_rows, -1)
        n_nodes *= len(quadrature)
    row_pointers = np.arange(0, nodes.size + 1, nodes.shape[1])
    return sparse.csr_array((weights.ravel(), nodes.ravel(), row_pointers), shape=(n_rows, n_nodes))
