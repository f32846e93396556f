"""The likelihood of a hazard that is a known multiple of a function of time in each stratum.

The rows of its design are the time nodes of each stratum. The data enter only through the event
count and the exposure at each node, so the cost of a fit does not depend on the number of rows.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from splinehal.basis.design.base import Design
from splinehal.basis.terms import Terms
from splinehal.data.axes import Axis
from splinehal.estimators.survival.events import RiskIntervals
from splinehal.risks.base import Curvature, RowScores
from splinehal.risks.fold_weights import FoldWeights
from splinehal.risks.likelihood import (
    FoldSumCache,
    LikelihoodRisk,
    attach_zero_leverage,
    compute_event_loss_scale,
)
from splinehal.risks.links import clipped_exp
from splinehal.risks.quadrature import Quadrature

# Each cell is cut into this many steps of equal length, and again at as many event quantiles.
STEPS_PER_CELL = 12
# A cumulative sum below this fraction of the sum of its absolute terms is rounding error.
CANCELLATION_TOLERANCE = 1e-12


def _build_step_quadrature(axis: Axis, event_times: np.ndarray, steps_per_cell: int) -> Quadrature:
    """Build a midpoint rule. It needs quantiles because events can cluster at one end of a cell."""
    levels = np.linspace(0, 1, steps_per_cell * (len(axis.edges) - 1) + 1)
    uniform_edges = np.interp(levels, levels[::steps_per_cell], axis.edges)
    quantile_edges = np.quantile(event_times, levels, method="lower")
    return Quadrature(axis.add_edges(np.r_[uniform_edges, quantile_edges]), 1)


@dataclass(frozen=True)
class BaselineCurvature(Curvature):
    """The curvature given by `expected_counts`, of shape `(n_folds, n_causes, n_nodes)`."""

    expected_counts: np.ndarray

    def compute_hessian(self, design: Design, terms: Terms, start: int = 0) -> np.ndarray:
        hessians = np.zeros((len(self.expected_counts), len(terms) - start, len(terms)))
        for rows, matrix in design.iter_matrix_chunks(terms):
            weights = self.expected_counts[:, :, rows][:, terms.output_indices[start:]]
            hessians += (matrix[start:] * weights) @ matrix.T
        return hessians * (terms.output_indices[start:, None] == terms.output_indices)


class BaselineRisk(LikelihoodRisk):
    """The pooled likelihood of a piecewise-constant baseline hazard.

    `offset` has shape `(n_causes, n_rows)`, and `values` has shape `(n_variables, n_rows)`.

    Each node represents a short time step. Both the events and the exposure of a step use the
    hazard at its node: otherwise a steep slope could increase the likelihood without bound.
    """

    min_sample_fraction = 1.0

    def __init__(
        self,
        axis: Axis,
        intervals: RiskIntervals,
        offset: np.ndarray,
        strata: np.ndarray,
        values: np.ndarray,
        steps_per_cell: int = STEPS_PER_CELL,
    ) -> None:
        is_event = intervals.cause_indices >= 0
        self.n_outputs = intervals.n_causes
        self.loss_scale = compute_event_loss_scale(is_event)
        quadrature = _build_step_quadrature(axis, intervals.event_times[is_event], steps_per_cell)
        n_nodes = len(quadrature)
        n_strata = strata.max() + 1
        self._step_widths = quadrature.weights
        self._grid_shape = (self.n_outputs, n_strata, n_nodes)

        first_stratum_rows = np.unique(strata, return_index=True)[1]
        node_values = values[:, first_stratum_rows.repeat(n_nodes)]
        node_values[axis.variable] = np.tile(quadrature.scaled_nodes, n_strata)
        self.design = Design(node_values)
        # The flat grid index of the first node, of shape (n_causes, n_rows).
        first_nodes = np.add.outer(np.arange(self.n_outputs) * n_strata, strata) * n_nodes

        def build_sums(entries: np.ndarray, rows: np.ndarray, nodes: np.ndarray) -> FoldSumCache:
            entries, rows, nodes = map(np.ravel, np.broadcast_arrays(entries, rows, nodes))
            shape = (len(strata), np.prod(self._grid_shape))
            return FoldSumCache(sparse.csr_array((entries, (rows, nodes)), shape))

        event_rows = np.flatnonzero(is_event)
        event_steps = quadrature.find_cells(intervals.event_times[event_rows], "left")
        event_nodes = first_nodes[intervals.cause_indices[event_rows], event_rows] + event_steps
        self._event_counts = build_sums(np.ones(1), event_rows, event_nodes)

        # The reverse cumulative sum of these increments is the fraction of each step at risk.
        endpoints = np.array([intervals.exit, intervals.entry])
        steps = quadrature.find_cells(endpoints, "left")
        fractions = ((endpoints - quadrature.step_starts[steps]) / self._step_widths[steps]).clip(
            0, 1
        )
        increments = np.array([fractions, (1 - fractions) * (steps > 0)]) * [[1], [-1]]
        increment_nodes = np.array([steps, (steps - 1).clip(0)])[:, :, None] + first_nodes
        self._exposure_increments = build_sums(
            increments[:, :, None] * clipped_exp(offset), np.arange(len(strata)), increment_nodes
        )

    def _compute_exposure(self, fold_weights: FoldWeights) -> np.ndarray:
        increments = self._exposure_increments.get_sums(fold_weights).reshape(-1, *self._grid_shape)
        fractions = _compute_reverse_cumsum(increments)
        # Before a delayed entry the increments cancel, up to rounding error.
        fractions[fractions < CANCELLATION_TOLERANCE * _compute_reverse_cumsum(abs(increments))] = 0
        return (fractions * self._step_widths).reshape(len(fold_weights), self.n_outputs, -1)

    def compute_initial_intercepts(self, weights: np.ndarray) -> np.ndarray:
        fold_weights = FoldWeights(weights)
        event_counts = self._event_counts.get_sums(fold_weights).reshape(self.n_outputs, -1)
        exposure = self._compute_exposure(fold_weights)[0]
        return np.log(event_counts.sum(axis=1) / exposure.sum(axis=1))

    def get_design_weights(self, fold_weights: FoldWeights) -> np.ndarray:
        exposure = self._compute_exposure(fold_weights)[0].sum(axis=0)
        return exposure / exposure.sum()

    def compute_loss_and_residuals(
        self, eta: np.ndarray, fold_weights: FoldWeights
    ) -> tuple[np.ndarray, np.ndarray]:
        expected = self._compute_exposure(fold_weights) * clipped_exp(eta)
        observed = self._event_counts.get_sums(fold_weights).reshape(eta.shape)
        return (expected - observed * eta).sum(axis=(1, 2)), observed - expected

    def compute_curvature(
        self, eta: np.ndarray, fold_weights: FoldWeights, exact: bool = False
    ) -> BaselineCurvature:
        return BaselineCurvature(self._compute_exposure(fold_weights) * clipped_exp(eta))

    def build_row_scores(
        self, design: Design, terms: Terms, eta: np.ndarray, fold_weights: FoldWeights
    ) -> RowScores:
        is_term_of_cause = np.arange(self.n_outputs)[:, None, None] == terms.output_indices
        matrix = (design.build_matrix(terms).T * is_term_of_cause).reshape(*self._grid_shape, -1)
        hazard_increments = clipped_exp(eta[0]).reshape(self._grid_shape) * self._step_widths
        integrals = (matrix * hazard_increments[..., None]).cumsum(axis=2).reshape(-1, len(terms))
        matrix = matrix.reshape(integrals.shape)

        def compute_row_scores(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            observed = self._event_counts.matrix[rows] @ matrix
            expected = self._exposure_increments.matrix[rows] @ integrals
            return attach_zero_leverage((observed - expected).T * fold_weights.weights[0, rows])

        return compute_row_scores


def _compute_reverse_cumsum(values: np.ndarray) -> np.ndarray:
    return values[..., ::-1].cumsum(axis=-1)[..., ::-1]
