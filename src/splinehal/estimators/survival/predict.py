"""Survival functions of a fitted hazard that is discretized on a grid of short time steps.

Each function can also return its sensitivities: its derivatives with respect to the log hazard of
each cause at each grid point, with shape `(n_values, n_causes, n_points, n_subjects)`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from splinehal.basis.design.nodes import NodeDesign
from splinehal.basis.terms import Spline
from splinehal.data.axes import Axis
from splinehal.estimators.survival.event_ties import expand_start_interval
from splinehal.estimators.survival.events import RiskIntervals
from splinehal.estimators.survival.risk import HazardRisk
from splinehal.exceptions import Parameter
from splinehal.model.fitted_model import FittedModel
from splinehal.risks.links import clipped_exp
from splinehal.risks.quadrature import Quadrature, split_cells_at_knots
from splinehal.utils.validation import raise_for_invalid_rows

# The minimum number of cells within follow-up, and the number of cells added after it.
_MIN_CELLS = 48
_N_EXTENSION_CELLS = 8
# The number of quadrature nodes, and so of time steps, in each cell.
_N_NODES = 4
# The maximum number of elements in one array of a batch.
_MAX_BATCH_ELEMENTS = 2**21
# Lower bounds that keep divisions finite.
_MIN_TOTAL_INCREMENT = 1e-200
_MIN_SUBJECT_HAZARD = 1e-300


@dataclass(frozen=True)
class CovariateIntervals:
    """Time-varying covariates: row `i` applies to `subjects[i]` from `starts[i]` to `stops[i]`."""

    starts: np.ndarray
    stops: np.ndarray
    subjects: np.ndarray

    @classmethod
    def from_starts(cls, starts: np.ndarray, subjects: np.ndarray) -> Self:
        """Build intervals that each stop where the next interval of the same subject starts."""
        sort_order = np.lexsort([starts, subjects])
        has_next = np.diff(subjects[sort_order]) == 0
        stops = np.full(len(starts), np.inf)
        stops[sort_order[:-1][has_next]] = starts[sort_order[1:][has_next]]
        raise_for_invalid_rows(
            stops == starts,
            ("Two rows of one subject have the same ", Parameter("entry")),
            "Give each row the time from which its covariates apply.",
        )
        return cls(starts, stops, subjects)

    def select_rows(self, rows: np.ndarray) -> Self:
        return type(self)(self.starts[rows], self.stops[rows], self.subjects[rows])


class TimeGrid:
    """A grid of time steps that has each of the query `times` as a step boundary.

    The grid's points are the steps, followed by `times`. The steps of the start interval, if the
    axis has one, lie before `follow_up_start` and take effect at that time.

    Attributes
    ----------
    step_starts, step_widths, is_initial_step : ndarray of shape (n_steps,)
        `is_initial_step` marks the steps of the start interval.
    n_steps_before, has_started : ndarray of shape (n_times,)
        The number of steps before each time, and whether follow-up has started by then.
    time_before_follow_up : ndarray of shape (n_times,)
        Each time, capped at `follow_up_start`. The hazard is zero until then.
    scaled_points : ndarray of shape (n_points,)
        The points on the scale of the basis.
    extrapolation_distance : ndarray of shape (n_points,)
        The distance of each point past the end of follow-up, relative to its length.
    """

    def __init__(self, axis: Axis, spline: Spline, times: np.ndarray) -> None:
        start, end = axis.edges[[0, -1]]
        fine_axis = _extend_axis(_refine_axis(axis, spline), times.max(initial=end))
        steps = Quadrature(fine_axis.add_edges(times), _N_NODES)
        self.times = times
        self.variable = axis.variable
        self.follow_up_start = start
        self.step_starts = steps.step_starts
        self.step_widths = steps.weights
        self.is_initial_step = steps.nodes < start
        self.n_steps_before = np.where(times < start, 0, np.searchsorted(steps.nodes, times))
        self.has_started = times >= start
        self.time_before_follow_up = np.minimum(times, start)
        self.scaled_points = np.r_[steps.scaled_nodes, axis.scale_values(times)]
        self.extrapolation_distance = (np.r_[steps.nodes, times] - end).clip(0) / (end - start)

    @property
    def n_steps(self) -> int:
        return len(self.step_widths)


class DiscretizedHazard:
    """The hazard of a batch of subjects on a `TimeGrid`.

    `values` has shape `(n_variables, n_rows)`. Each row is a subject unless `intervals` is given,
    in which case the rows are sorted by subject. Cause masks have shape `(n_causes,)`. Each
    survival function returns values of shape `(n_values, n_subjects)`, and their sensitivities if
    `return_sensitivities` is true.

    Attributes
    ----------
    hazard_increments : ndarray of shape (n_causes, n_steps, n_subjects)
        The integral of the hazard over each step.
    hazards : ndarray of shape (n_causes, n_times, n_subjects)
        The hazard at each query time.
    first_row_indices : ndarray of shape (n_subjects,)
        The first row of each subject.
    """

    def __init__(
        self,
        grid: TimeGrid,
        spline: Spline,
        n_causes: int,
        values: np.ndarray,
        intervals: CovariateIntervals | None,
    ) -> None:
        self.grid = grid
        self.design = NodeDesign(values, {grid.variable: grid.scaled_points})
        n_steps = grid.n_steps
        row_hazards = clipped_exp(self.design.evaluate(spline, n_causes))
        row_hazards = row_hazards.reshape(n_causes, len(grid.scaled_points), -1)
        row_hazards[:, n_steps:] *= grid.has_started[:, None]
        if intervals is None:
            row_hazards[:, :n_steps] *= grid.step_widths[:, None]
            self.first_row_indices = np.arange(values.shape[1])
            subject_hazards = row_hazards
        else:
            row_hazards *= _compute_exposures(grid, intervals)
            self.first_row_indices = np.flatnonzero(np.diff(intervals.subjects, prepend=-1))
            subject_hazards = np.add.reduceat(row_hazards, self.first_row_indices, axis=2)
        self._has_intervals = intervals is not None
        self._row_hazards = row_hazards
        self._subject_hazards = subject_hazards
        self.hazard_increments = subject_hazards[:, :n_steps]
        self.hazards = subject_hazards[:, n_steps:]

    def distribute_to_rows(self, sensitivities: np.ndarray) -> np.ndarray:
        """Distribute each subject's `sensitivities` over its rows, in proportion to their hazards.

        The result has shape `(n_values, n_causes * n_points, n_rows)`.
        """
        if self._has_intervals:
            row_counts = np.diff([*self.first_row_indices, self.design.n_rows])
            subjects = np.repeat(np.arange(len(self.first_row_indices)), row_counts)
            totals = self._subject_hazards[..., subjects].clip(_MIN_SUBJECT_HAZARD)
            sensitivities = sensitivities[..., subjects] * (self._row_hazards / totals)
        return sensitivities.reshape(len(sensitivities), -1, self.design.n_rows)

    def compute_cumulative_mean(
        self, is_counted: np.ndarray | None, is_terminal: np.ndarray, return_sensitivities: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Compute the expected number of `is_counted` events before an `is_terminal` event.

        If `is_counted` is None, compute the expected time at risk instead.
        """
        grid = self.grid
        terminal_increments = self.hazard_increments * is_terminal[:, None, None]
        total_increments = terminal_increments.sum(axis=0).clip(_MIN_TOTAL_INCREMENT)
        start_survival = np.exp(-_cumsum_from_zero(total_increments)[:-1])
        # The survival probability averaged over each step, in which the hazard is constant.
        mean_survival = start_survival * -np.expm1(-total_increments) / total_increments
        if is_counted is None:
            cause_increments = 0.0
            increments = mean_survival * (grid.step_widths * ~grid.is_initial_step)[:, None]
        else:
            cause_increments = mean_survival * self.hazard_increments * is_counted[:, None, None]
            increments = np.sum(cause_increments, axis=0)
        cumulative = _cumsum_from_zero(increments)
        values = cumulative[grid.n_steps_before]
        if not return_sensitivities:
            return values, None

        # The part of each value that accrues after the midpoint of each step.
        remainders = values[:, None] - (cumulative[1:] - increments / 2)
        is_step_before = np.arange(grid.n_steps) < grid.n_steps_before[:, None]
        sensitivities = self._allocate_sensitivities(len(values))
        sensitivities[:, :, : grid.n_steps] = (
            cause_increments - terminal_increments * remainders[:, None]
        ) * is_step_before[:, None, :, None]
        return values, sensitivities

    def compute_survival(
        self, is_terminal: np.ndarray, return_sensitivities: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Compute the probability of no `is_terminal` event up to each time."""
        cumulative_hazard, sensitivities = self.compute_cumulative_mean(
            is_terminal, np.zeros_like(is_terminal), return_sensitivities
        )
        values = np.exp(-cumulative_hazard)
        if sensitivities is None:
            return values, None
        return values, -sensitivities * values[:, None, None]

    def compute_event_rate(
        self, is_counted: np.ndarray, is_terminal: np.ndarray, return_sensitivities: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Compute the hazard of `is_counted` events times the survival of `is_terminal` ones."""
        survival_probability, sensitivities = self.compute_survival(
            is_terminal, return_sensitivities
        )
        cause_hazards = self.hazards * is_counted[:, None, None]
        hazards = cause_hazards.sum(axis=0)
        if sensitivities is not None:
            sensitivities *= hazards[:, None, None]
            time_indices = np.arange(len(survival_probability))
            cause_rates = (cause_hazards * survival_probability).swapaxes(0, 1)
            sensitivities[time_indices, :, self.grid.n_steps + time_indices] = cause_rates
        return hazards * survival_probability, sensitivities

    def compute_quantile(
        self, q: np.ndarray, return_sensitivities: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Compute the quantiles at levels `q` of the time of the first event.

        The last step of the grid must lie after follow-up, where the hazard is constant.
        """
        grid = self.grid
        total_increments = self.hazard_increments.sum(axis=0).clip(_MIN_TOTAL_INCREMENT)
        cumulative_hazard = _cumsum_from_zero(total_increments)[:-1]
        targets = -np.log1p(-q)[:, None]
        steps = ((cumulative_hazard < targets[:, None]).sum(axis=1) - 1).clip(0)
        subjects = np.arange(total_increments.shape[1])
        inverse_hazards = grid.step_widths[steps] / total_increments[steps, subjects]
        remainders = targets - cumulative_hazard[steps, subjects]
        values = (grid.step_starts[steps] + remainders * inverse_hazards).clip(grid.follow_up_start)
        if not return_sensitivities:
            return values, None

        # The fraction of each step that precedes the quantile. The last step has no upper end.
        fractions = ((targets[:, None] - cumulative_hazard) / total_increments).clip(0)
        fractions[:, :-1] = fractions[:, :-1].clip(max=1)
        sensitivities = self._allocate_sensitivities(len(values))
        sensitivities[:, :, : grid.n_steps] = (
            -self.hazard_increments * (fractions * inverse_hazards[:, None])[:, None]
        )
        return values, sensitivities

    def _allocate_sensitivities(self, n_values: int) -> np.ndarray:
        return np.zeros((n_values, *self._subject_hazards.shape))


def iter_hazard_batches(
    grid: TimeGrid,
    spline: Spline,
    n_causes: int,
    values: np.ndarray,
    intervals: CovariateIntervals | None,
    n_copies: int = 1,
) -> Iterator[tuple[np.ndarray, DiscretizedHazard]]:
    """Yield the row indices and the discretized hazard of batches of complete subjects.

    The batch size leaves memory for `n_copies` of each array.
    """
    elements_per_row = n_copies * max(n_causes * len(grid.scaled_points), len(spline.terms))
    batch_size = max(_MAX_BATCH_ELEMENTS // elements_per_row, 1)
    subjects = np.arange(values.shape[1]) if intervals is None else intervals.subjects
    sort_order = np.argsort(subjects, kind="stable")
    subject_starts = np.flatnonzero(np.diff(subjects[sort_order], prepend=-1))
    batch_starts = subject_starts[np.flatnonzero(np.diff(subject_starts // batch_size)) + 1]
    for rows in np.split(sort_order, batch_starts):
        batch_intervals = None if intervals is None else intervals.select_rows(rows)
        yield rows, DiscretizedHazard(grid, spline, n_causes, values[:, rows], batch_intervals)


def compute_log_likelihoods(
    model: FittedModel, values: np.ndarray, risk_intervals: RiskIntervals
) -> np.ndarray:
    """Compute the log likelihood of each row. No row is at risk before the model's follow-up.

    If the model has a start interval, an event at the start is scored by its probability.
    """
    start = model.axes[0].edges[0]
    axis = _extend_axis(_refine_axis(model.axes[0], model.spline), risk_intervals.exit.max())
    quadrature = Quadrature(axis, 2 * _N_NODES)
    entry_times = np.where(risk_intervals.entry > start, risk_intervals.entry, axis.edges[0])
    exit_times = risk_intervals.exit.clip(start)
    risk_intervals = replace(
        risk_intervals, entry=entry_times, exit=exit_times, event_times=exit_times
    )

    n_rows = len(exit_times)
    n_batches = 1 + n_rows * len(quadrature) * model.n_outputs // _MAX_BATCH_ELEMENTS
    batches = []
    for rows in np.array_split(np.arange(n_rows), n_batches):
        design = NodeDesign(values[:, rows], {axis.variable: quadrature.scaled_nodes})
        eta = design.evaluate(model.spline, model.n_outputs)[None]
        batches.append(HazardRisk(quadrature, risk_intervals[rows]).compute_log_likelihoods(eta)[0])
    log_likelihoods = np.concatenate(batches)

    has_start_interval = axis.edges[0] < start
    is_initial_event = (exit_times == start) & (risk_intervals.cause_indices >= 0)
    if has_start_interval and is_initial_event.any():
        incidences = _compute_initial_incidences(model, values[:, is_initial_event])
        cause_indices = risk_intervals.cause_indices[is_initial_event]
        log_likelihoods[is_initial_event] = np.log(np.choose(cause_indices, incidences))
    return log_likelihoods


def _compute_initial_incidences(model: FittedModel, values: np.ndarray) -> np.ndarray:
    """Compute the probability of an event at the start of follow-up, as `(n_causes, n_rows)`."""
    grid = TimeGrid(model.axes[0], model.spline, model.axes[0].edges[:1])
    cause_masks = np.eye(model.n_outputs, dtype=bool)
    all_causes = np.ones(model.n_outputs, bool)
    batches = [
        np.vstack(
            [hazard.compute_cumulative_mean(mask, all_causes, False)[0] for mask in cause_masks]
        )
        for _, hazard in iter_hazard_batches(grid, model.spline, model.n_outputs, values, None)
    ]
    return np.hstack(batches)


def _refine_axis(axis: Axis, spline: Spline) -> Axis:
    """Split the cells at the knots of `spline`, and then evenly into `_MIN_CELLS` or more."""
    axis = split_cells_at_knots(expand_start_interval(axis), spline.terms)
    n_subcells = math.ceil(_MIN_CELLS / (len(axis.edges) - 1))
    return axis.add_edges(np.linspace(axis.edges[:-1], axis.edges[1:], n_subcells + 1).ravel())


def _extend_axis(axis: Axis, end_time: float) -> Axis:
    """Add cells up to `end_time`, in which the hazard keeps its value at the end of follow-up."""
    if end_time <= axis.edges[-1]:
        return axis
    new_edges = np.unique(np.linspace(axis.edges[-1], end_time, _N_EXTENSION_CELLS + 1))[1:]
    scaled_edges = np.r_[axis.scaled_edges, np.ones_like(new_edges)]
    return Axis(axis.variable, np.r_[axis.edges, new_edges], scaled_edges)


def _compute_exposures(grid: TimeGrid, intervals: CovariateIntervals) -> np.ndarray:
    """Compute each row's time in each step, then whether it applies at each query time.

    The result has shape `(n_points, n_rows)`.
    """
    step_starts = grid.step_starts[:, None]
    step_widths = grid.step_widths[:, None]
    overlap_starts = np.maximum(step_starts, intervals.starts)
    overlaps = np.minimum(step_starts + step_widths, intervals.stops) - overlap_starts
    start = grid.follow_up_start
    contains_start = (intervals.starts <= start) & (start < intervals.stops)
    overlaps[grid.is_initial_step] = step_widths[grid.is_initial_step] * contains_start
    times = grid.times[:, None]
    contains_time = (intervals.starts <= times) & (times < intervals.stops)
    return np.vstack([overlaps.clip(0), contains_time])


def _cumsum_from_zero(increments: np.ndarray) -> np.ndarray:
    return np.vstack([0 * increments[:1], increments.cumsum(axis=0)])
