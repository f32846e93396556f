"""The likelihood of a counting process. The integration axis is time, and outputs are causes."""

import numpy as np

from splinehal.estimators.survival.events import RiskIntervals
from splinehal.risks.base import RowLosses
from splinehal.risks.curvature import DiagonalCurvature
from splinehal.risks.fold_weights import FoldWeights
from splinehal.risks.likelihood import LikelihoodRisk, compute_event_loss_scale
from splinehal.risks.quadrature import Quadrature, get_gauss_rule
from splinehal.utils.exponential import compute_fast_exp
from splinehal.utils.linalg import TINY


class HazardRisk(LikelihoodRisk):
    """The integrated hazard over each row's interval, minus the log hazard at its event.

    An interval covers some complete cells, and a partial cell at each end. A partial cell has
    separate Gauss nodes, at which eta is interpolated. `offset` has shape `(n_causes, n_rows)`.
    """

    def __init__(
        self, quadrature: Quadrature, intervals: RiskIntervals, offset: np.ndarray | None = None
    ) -> None:
        self.n_outputs = intervals.n_causes
        self.loss_scale = compute_event_loss_scale(intervals.cause_indices >= 0)
        self._quadrature = quadrature
        self._intervals = intervals
        self._offset = offset
        self._multipliers = np.exp(np.zeros((self.n_outputs, 1)) if offset is None else offset)

        entry = intervals.entry
        edges = quadrature.axis.edges
        n_rows = len(entry)
        entry_cells = quadrature.find_cells(entry)
        exit_cells = quadrature.find_cells(intervals.exit, "left")
        node_cells = np.arange(len(quadrature))[:, None] // quadrature.n_nodes_per_cell
        is_fully_covered = (edges[node_cells] >= entry) & (node_cells < exit_cells)
        self._exposure = is_fully_covered * quadrature.weights[:, None]

        # The partial cells: first those of the rows that enter inside a cell, then all exit cells.
        delayed_rows = np.flatnonzero((entry > edges[entry_cells]) & (entry_cells < exit_cells))
        partial_rows = np.r_[delayed_rows, np.arange(n_rows)]
        partial_cells = np.r_[entry_cells[delayed_rows], exit_cells]
        starts = np.maximum(entry[partial_rows], edges[partial_cells])
        widths = np.r_[edges[entry_cells[delayed_rows] + 1], intervals.exit] - starts
        gauss_nodes, gauss_weights = get_gauss_rule(quadrature.n_nodes_per_cell)
        partial_nodes = starts + gauss_nodes[:, None] * widths
        self._partial_indices = quadrature.get_node_indices(partial_cells) * n_rows + partial_rows
        self._partial_interpolation = quadrature.compute_interpolation_weights(
            partial_nodes, partial_cells
        )
        self._partial_weights = gauss_weights[:, None] * widths

        self._event_rows = np.flatnonzero(intervals.cause_indices >= 0)
        event_times = intervals.event_times[self._event_rows]
        event_cells = quadrature.find_cells(event_times, "left")
        event_causes = intervals.cause_indices[self._event_rows]
        event_nodes = event_causes * len(quadrature) + quadrature.get_node_indices(event_cells)
        self._event_indices = event_nodes * n_rows + self._event_rows
        self._event_interpolation = quadrature.compute_interpolation_weights(
            event_times, event_cells
        )

    def compute_initial_intercepts(self, weights: np.ndarray) -> np.ndarray:
        intervals = self._intervals
        event_causes = intervals.cause_indices[self._event_rows]
        event_counts = np.bincount(event_causes, weights[self._event_rows], self.n_outputs)
        exposure = self._multipliers * (intervals.exit - intervals.entry) @ weights
        return np.log(event_counts / exposure)

    def find_events(self) -> list[tuple[int, np.ndarray]]:
        return [(cause, self._intervals.cause_indices == cause) for cause in range(self.n_outputs)]

    def select_rows(self, rows: np.ndarray) -> "HazardRisk":
        offset = None if self._offset is None else self._offset[:, rows]
        risk = HazardRisk(self._quadrature, self._intervals[rows], offset)
        risk.loss_scale = self.loss_scale
        return risk

    def get_design_weights(self, fold_weights: FoldWeights) -> np.ndarray:
        exposure = fold_weights.weights[0] * (self._intervals.exit - self._intervals.entry)
        return exposure / exposure.sum()

    def _compute_expected_counts(self, eta: np.ndarray, nonnegative: bool = False) -> np.ndarray:
        """Distribute the expected event counts over the nodes so that they integrate a spline.

        In a partial cell some of the counts are negative. `nonnegative` clips and rescales them,
        at a small cost in accuracy.
        """
        n_folds = len(eta)
        eta_by_cause = eta.reshape(n_folds, self.n_outputs, -1)
        counts = compute_fast_exp(eta_by_cause.copy())
        counts *= self._exposure.ravel()

        cell_eta = eta_by_cause[:, :, self._partial_indices]
        partial_eta = np.einsum("pmn,lkpn->lkmn", self._partial_interpolation, cell_eta)
        partial_counts = compute_fast_exp(partial_eta) * self._partial_weights
        node_counts = np.einsum("pmn,lkmn->lkpn", self._partial_interpolation, partial_counts)
        if nonnegative:
            node_counts = node_counts.clip(0)
            rescaling = partial_counts.sum(axis=2) / node_counts.sum(axis=2).clip(TINY)
            node_counts *= rescaling[:, :, None]
        counts[:, :, self._partial_indices] = node_counts

        if self._multipliers.shape[1] > 1:
            counts_by_node = counts.reshape(n_folds, self.n_outputs, len(self._quadrature), -1)
            counts_by_node *= self._multipliers[:, None]
        return counts.reshape(eta.shape)

    def _interpolate_at_events(self, eta: np.ndarray) -> np.ndarray:
        cell_eta = eta.reshape(len(eta), -1)[:, self._event_indices]
        return (cell_eta * self._event_interpolation).sum(axis=1)

    def compute_log_likelihoods(self, eta: np.ndarray) -> np.ndarray:
        """Compute the log-likelihoods, of shape `(n_folds, n_rows)`."""
        log_likelihoods = -self._compute_expected_counts(eta).sum(axis=1)
        log_likelihoods[:, self._event_rows] += self._interpolate_at_events(eta)
        return log_likelihoods

    def build_row_losses(
        self, eta: np.ndarray, fold_weights: FoldWeights, rows: np.ndarray
    ) -> RowLosses:
        risk = self.select_rows(rows)
        return lambda row_eta: -risk.compute_log_likelihoods(row_eta)

    def compute_loss_and_residuals(
        self, eta: np.ndarray, fold_weights: FoldWeights
    ) -> tuple[np.ndarray, np.ndarray]:
        event_weights = fold_weights.weights[:, self._event_rows]
        residuals = self._compute_expected_counts(eta)
        residuals *= -fold_weights.weights[:, None]
        event_eta = self._interpolate_at_events(eta)
        losses = -residuals.sum(axis=(1, 2)) - np.vecdot(event_weights, event_eta)
        observed_counts = event_weights[:, None] * self._event_interpolation
        residuals.reshape(len(eta), -1)[:, self._event_indices] += observed_counts
        return losses, residuals

    def compute_curvature(
        self, eta: np.ndarray, fold_weights: FoldWeights, exact: bool = False
    ) -> DiagonalCurvature:
        counts = fold_weights.average_over_folds(
            self._compute_expected_counts(eta, nonnegative=True)
        )
        return DiagonalCurvature(fold_weights, counts * fold_weights.row_weights)
