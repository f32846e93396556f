"""The multinomial log loss, with one output for each class."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, softmax

from splinehal.basis.design.base import Design
from splinehal.basis.terms import Terms
from splinehal.risks.base import Curvature, Risk, RowLosses, RowScores
from splinehal.risks.curvature import DiagonalCurvature, iter_output_blocks
from splinehal.risks.fold_weights import FoldWeights
from splinehal.utils.exponential import compute_fast_exp

# The lower bound on a class frequency in the initial intercepts.
MIN_CLASS_FREQUENCY = 1e-9


@dataclass(frozen=True)
class MultinomialCurvature(Curvature):
    """The curvature diag(p) − p pᵀ, for `probabilities` of shape `(n_classes, n_rows)`."""

    fold_weights: FoldWeights
    probabilities: np.ndarray

    def compute_hessian(self, design: Design, terms: Terms, start: int = 0) -> np.ndarray:
        row_groups, scales = self.fold_weights.row_groups
        weights = self.fold_weights.row_weights
        factors = self.probabilities * np.sqrt(weights)
        n_hessian_rows = len(terms) - start

        def compute_cross_class_hessian(group_rows: np.ndarray) -> np.ndarray:
            hessian = np.zeros((n_hessian_rows, len(terms)))
            for rows in design.iter_row_chunks(terms, group_rows, n_hessian_rows):
                matrix = design.compute_row_gradients(
                    terms, factors.take(rows, axis=1)[None], rows
                )[0]
                hessian -= matrix[start:] @ matrix.T
            return hessian

        # A matrix product costs about an eighth as much per element as evaluating a term.
        cost_per_row = len(terms) * (1 + n_hessian_rows / 8)
        group_hessians = [
            design.sum_over_rows(compute_cross_class_hessian, rows, cost_per_row)
            for rows in row_groups
        ]
        hessians = np.tensordot(scales, group_hessians, 1)
        # The diagonal blocks are recomputed from p (1 - p), which avoids cancellation.
        for block in iter_output_blocks(terms, start):
            probabilities = self.probabilities[block.output_index]
            variances = probabilities * (1 - probabilities)
            class_curvature = DiagonalCurvature(self.fold_weights, variances * weights)
            hessians[block.hessian_index] = class_curvature.compute_hessian(
                design, terms[block.term_indices], block.start
            )
        return hessians

    def get_diagonal(self) -> np.ndarray:
        return self.probabilities * (1 - self.probabilities) * self.fold_weights.weights

    def multiply(self, direction: np.ndarray) -> np.ndarray:
        centered = direction - (self.probabilities * direction).sum(axis=0)
        return self.probabilities * centered * self.fold_weights.weights


class MultinomialRisk(Risk):
    """The softmax log loss, with a penalty that is symmetric in the classes.

    The first class has no unpenalized terms, since a function that is added to every class is not
    identified.
    """

    is_softmax = True
    can_separate = True
    has_fixed_dispersion = True

    def __init__(self, labels: np.ndarray, n_classes: int) -> None:
        self.n_outputs = n_classes
        self.indicators = (labels == np.arange(n_classes)[:, None]).astype(float)

    @property
    def unpenalized_outputs(self) -> np.ndarray:
        return super().unpenalized_outputs[1:]

    def compute_initial_intercepts(self, weights: np.ndarray) -> np.ndarray:
        frequencies = self.indicators @ weights / weights.sum()
        log_frequencies = np.log(np.maximum(frequencies, MIN_CLASS_FREQUENCY))
        return log_frequencies[1:] - log_frequencies[0]

    def find_events(self) -> list[tuple[int, np.ndarray]]:
        return list(enumerate(self.indicators > 0))

    def select_rows(self, rows: np.ndarray) -> "MultinomialRisk":
        return MultinomialRisk(self.indicators[:, rows].argmax(axis=0), self.n_outputs)

    def compute_loss_and_residuals(
        self, eta: np.ndarray, fold_weights: FoldWeights
    ) -> tuple[np.ndarray, np.ndarray]:
        eta = eta - eta.max(axis=1, keepdims=True)
        odds = compute_fast_exp(eta.copy())
        total_odds = odds.sum(axis=1)
        losses = np.log(total_odds) - np.einsum("lkn,kn->ln", eta, self.indicators)
        residuals = (self.indicators - odds / total_odds[:, None]) * fold_weights.weights[:, None]
        return np.vecdot(fold_weights.weights, losses), residuals

    def compute_curvature(
        self, eta: np.ndarray, fold_weights: FoldWeights, exact: bool = False
    ) -> MultinomialCurvature:
        return MultinomialCurvature(
            fold_weights, fold_weights.average_over_folds(softmax(eta, axis=1))
        )

    def build_row_losses(
        self, eta: np.ndarray, fold_weights: FoldWeights, rows: np.ndarray
    ) -> RowLosses:
        indicators = self.indicators[:, rows]
        return lambda row_eta: -(indicators * log_softmax(row_eta, axis=1)).sum(axis=1)

    def build_row_scores(
        self, design: Design, terms: Terms, eta: np.ndarray, fold_weights: FoldWeights
    ) -> RowScores:
        residuals = self.compute_loss_and_residuals(eta, fold_weights)[1][0]
        all_probabilities = softmax(eta[0], axis=0)
        is_term_of_class = terms.output_indices == np.arange(self.n_outputs)[:, None]

        def compute_row_scores(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            matrix = design.build_matrix(terms, rows)
            probabilities = all_probabilities[:, rows]
            scales = np.sqrt(probabilities * fold_weights.weights[0, rows])[:, None]
            factors = (
                (is_term_of_class[:, :, None] - probabilities[terms.output_indices])
                * matrix
                * scales
            )
            return matrix * residuals[:, rows][terms.output_indices], factors

        return compute_row_scores
