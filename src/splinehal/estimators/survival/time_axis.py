"""The scale, the cells and the quadrature of the time axis of a hazard."""

from dataclasses import replace

import numpy as np

from splinehal.basis.marginals import Marginal
from splinehal.data.axes import Axis, build_axis_column
from splinehal.data.axis_sample import AxisSample
from splinehal.data.coarsening import MIN_GROUP_SIZE, group_values
from splinehal.data.columns import Column
from splinehal.estimators.survival.events import RiskIntervals
from splinehal.estimators.training import TrainingData
from splinehal.risks.quadrature import Quadrature, get_gauss_rule


def build_time_column(
    name: str, intervals: RiskIntervals, start: float, weights: np.ndarray, counts: np.ndarray
) -> Column:
    """Build the scale of time. Its first linear piece extends over any start interval."""
    groups = group_values(intervals.exit, counts)
    is_after_start = intervals.exit > start
    exits = intervals.exit[is_after_start]
    sample = AxisSample.from_groups(groups, exits, exits, weights[is_after_start])
    column = build_axis_column(name, sample, (start, np.inf))
    low = min(start, float(intervals.entry.min()))
    breakpoints = column.breakpoints
    if breakpoints:
        breakpoints = ((low, 0.0), *breakpoints[1:])
    return replace(column, low=low, breakpoints=breakpoints)


def create_time_axis(
    training: TrainingData,
    column: Column,
    intervals: RiskIntervals,
    untied_intervals: RiskIntervals,
    n_cells: int,
) -> Axis:
    """Cut time at coarse quantiles of the events, or evenly if there are too few of them."""
    is_event = intervals.cause_indices >= 0
    counts = training.inputs.used_counts[is_event]
    if counts.sum() < MIN_GROUP_SIZE:
        times = np.linspace(column.low, column.high, n_cells + 1)
        return training.create_axis(column.name, times, np.ones(len(times)), n_cells)
    weights = training.weights[is_event]
    times = intervals.exit[is_event]
    untied_times = untied_intervals.event_times[is_event]
    sample = AxisSample.from_groups(group_values(times, counts), times, untied_times, weights)
    return training.create_axis(column.name, sample.coarse_values, weights, n_cells)


def build_time_quadrature(
    axis: Axis, n_nodes: int, intervals: RiskIntervals, max_refinements: int
) -> Quadrature:
    """Return a quadrature on `axis`, refined where events accumulate at the end of follow-up.

    The hazard after the last node does not enter the integral, so the likelihood is unbounded if
    most events of the last cell lie there. The refined axis depends on single observations, and
    must not be stored.
    """
    event_times = intervals.event_times[intervals.cause_indices >= 0]
    end = intervals.exit.max()
    for _ in range(max_refinements):
        cell_start = axis.edges[axis.edges < end][-1]
        last_node = cell_start + get_gauss_rule(n_nodes)[0][-1] * (end - cell_start)
        if 2 * (event_times > last_node).sum() <= (event_times > cell_start).sum():
            break
        axis = axis.add_edges(np.array([last_node]))
    return Quadrature(axis, n_nodes)


def move_mass_to_edges(marginal: Marginal, axis: Axis) -> Marginal:
    """Move the mass of a start interval to the start, so that no table shows an earlier time."""
    if not axis.tails[0]:
        return marginal
    values, indices = np.unique(marginal.values.clip(axis.scaled_edges[0]), return_inverse=True)
    return replace(marginal, values=values, mass=np.bincount(indices, marginal.mass))
