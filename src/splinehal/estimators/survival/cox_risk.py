"""Cox's partial likelihood."""

from dataclasses import dataclass

import numpy as np

from splinehal.basis.design.base import Design
from splinehal.basis.terms import Terms
from splinehal.estimators.survival.events import RiskIntervals
from splinehal.estimators.survival.risk_sets import EfronLikelihood, RiskSets
from splinehal.risks.base import Curvature, RowLosses, RowScores
from splinehal.risks.curvature import (
    DiagonalCurvature,
    iter_output_blocks,
    regularize_intercept_hessian,
)
from splinehal.risks.fold_weights import FoldWeights
from splinehal.risks.likelihood import LikelihoodRisk, compute_event_loss_scale
from splinehal.risks.links import clipped_exp
from splinehal.utils.linalg import TINY

# `PeriodCurvature` is used up to this number of periods, and while the standard deviation of eta
# is below this bound, so that the composition of a risk set changes slowly.
MAX_PERIODS = 48
MAX_ETA_STD = 3.0
# The number of rows that a subsample must keep in a typical risk set.
MIN_SAMPLED_RISK_SET_SIZE = 20


@dataclass(frozen=True)
class PeriodCurvature(Curvature):
    """A slightly inflated Hessian that centers the terms by period, and not by event time.

    All folds share `expected_counts`, of shape `(n_causes, n_periods, n_rows)`.
    """

    fold_weights: FoldWeights
    expected_counts: np.ndarray
    event_rates: np.ndarray

    def compute_hessian(self, design: Design, terms: Terms, start: int = 0) -> np.ndarray:
        hessians = np.zeros((len(self.fold_weights), len(terms) - start, len(terms)))
        for block in iter_output_blocks(terms, start):
            hessians[block.hessian_index] = self._compute_cause_hessian(
                design,
                terms[block.term_indices],
                block.start,
                self.expected_counts[block.output_index],
            )
        return regularize_intercept_hessian(hessians, terms, start, self.event_rates)

    def _compute_cause_hessian(
        self, design: Design, terms: Terms, start: int, expected_counts: np.ndarray
    ) -> np.ndarray:
        row_groups, scales = self.fold_weights.row_groups
        # By period: the weighted sum of each term, and then the total weight.
        sums = np.zeros((len(row_groups), len(terms) + 1, len(expected_counts)))
        for group_sums, group_rows in zip(sums, row_groups, strict=True):
            for rows, matrix in design.iter_matrix_chunks(terms, group_rows):
                weights = expected_counts.take(rows, axis=1)
                group_sums[:-1] += matrix @ weights.T
                group_sums[-1] += weights.sum(axis=1)
        sums = np.tensordot(scales, sums, 1)
        scaled_means = sums[:, :-1] / np.sqrt(sums[:, -1:].clip(TINY))
        second_moments = DiagonalCurvature(self.fold_weights, expected_counts.sum(axis=0))
        grams = second_moments.compute_hessian(design, terms, start)
        return grams - scaled_means[:, start:] @ scaled_means.transpose(0, 2, 1)


@dataclass(frozen=True)
class CoxCurvature(Curvature):
    """The exact Hessian of each fold's partial likelihood."""

    likelihoods: list[EfronLikelihood]
    event_rates: np.ndarray

    def compute_hessian(self, design: Design, terms: Terms, start: int = 0) -> np.ndarray:
        hessians = [
            likelihood.compute_hessian(design, terms, start) for likelihood in self.likelihoods
        ]
        return regularize_intercept_hessian(np.array(hessians), terms, start, self.event_rates)


class CoxRisk(LikelihoodRisk):
    """The stratified negative log partial likelihood, with one output for each cause."""

    def __init__(self, intervals: RiskIntervals, strata: np.ndarray) -> None:
        self.n_outputs = intervals.n_causes
        self.loss_scale = compute_event_loss_scale(intervals.cause_indices >= 0)
        self.risk_sets = RiskSets(intervals, strata)
        self._intervals = intervals
        self._strata = strata
        self._is_event = intervals.cause_indices == np.arange(self.n_outputs)[:, None]
        # Centering costs a risk set of m rows about 1 / m of its information.
        sizes = self.risk_sets.sum_over_risk_sets(np.ones(self._is_event.size))[
            self.risk_sets.event_time_indices
        ]
        information_loss = (1 / sizes.clip(1)).sum()
        self.min_sample_fraction = float(
            MIN_SAMPLED_RISK_SET_SIZE * information_loss / max(len(sizes), 1)
        )

    def find_events(self) -> list[tuple[int, np.ndarray]]:
        return list(enumerate(self._is_event))

    def select_rows(self, rows: np.ndarray) -> "CoxRisk":
        risk = CoxRisk(self._intervals[rows], self._strata[rows])
        risk.loss_scale = self.loss_scale
        return risk

    def _build_likelihoods(
        self, eta: np.ndarray, fold_weights: FoldWeights
    ) -> list[EfronLikelihood]:
        return [
            EfronLikelihood(self.risk_sets, fold_eta, weights)
            for fold_eta, weights in zip(eta, fold_weights.weights, strict=True)
        ]

    def compute_loss_and_residuals(
        self, eta: np.ndarray, fold_weights: FoldWeights
    ) -> tuple[np.ndarray, np.ndarray]:
        likelihoods = self._build_likelihoods(eta, fold_weights)
        losses = np.array([likelihood.loss for likelihood in likelihoods])
        residuals = np.array([likelihood.residuals for likelihood in likelihoods])
        return losses, residuals.reshape(eta.shape)

    def compute_validation_loss(
        self, eta: np.ndarray, train: FoldWeights, test: FoldWeights
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compute the loss that `test` adds to `train`. Risk sets within `test` are too small."""
        combined = FoldWeights(train.row_weights, train.masks | test.masks)
        validation_losses = np.zeros(len(eta))
        validation_residuals = np.zeros(eta.shape)
        for sign, fold_weights in ((1, combined), (-1, train)):
            losses, residuals = self.compute_loss_and_residuals(eta, fold_weights)
            # Convert from each fold's normalization of the weights to a common one.
            event_weights = fold_weights.weights @ self._is_event.any(axis=0)
            losses += event_weights * np.log(fold_weights.total_weights / combined.total_weights)
            scales = sign * fold_weights.total_weights / test.total_weights
            validation_losses += scales * losses
            validation_residuals += scales[:, None, None] * residuals
        return validation_losses, validation_residuals

    def compute_curvature(
        self, eta: np.ndarray, fold_weights: FoldWeights, exact: bool = False
    ) -> Curvature:
        row_weights = fold_weights.row_weights
        event_rates = self._is_event @ row_weights / row_weights.sum()
        if not exact and self.risk_sets.period_bounds.shape[1] <= MAX_PERIODS:
            mean_eta = fold_weights.average_over_folds(eta)
            is_used = fold_weights.masks.any(axis=0)
            if mean_eta[:, is_used].std(axis=1).max() < MAX_ETA_STD:
                likelihood = EfronLikelihood(self.risk_sets, mean_eta, row_weights * is_used)
                expected_counts = likelihood.compute_expected_counts_by_period()
                return PeriodCurvature(fold_weights, expected_counts, event_rates)
        return CoxCurvature(self._build_likelihoods(eta, fold_weights), event_rates)

    def build_row_losses(
        self, eta: np.ndarray, fold_weights: FoldWeights, rows: np.ndarray
    ) -> RowLosses:
        """Build the full likelihoods of `rows`, with the baseline hazard profiled at `eta`."""
        residuals = self.compute_loss_and_residuals(eta, fold_weights)[1][0][:, rows]
        is_event = self._is_event[:, rows]
        expected_counts = (is_event - residuals / fold_weights.weights[0, rows]).clip(0)
        current_eta = eta[0][:, rows]

        def compute_losses(row_eta: np.ndarray) -> np.ndarray:
            change = row_eta - current_eta
            return (expected_counts * clipped_exp(change) - is_event * change).sum(axis=1)

        return compute_losses

    def build_row_scores(
        self, design: Design, terms: Terms, eta: np.ndarray, fold_weights: FoldWeights
    ) -> RowScores:
        return self._build_likelihoods(eta, fold_weights)[0].build_row_scores(design, terms)
