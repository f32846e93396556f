"""Conversion of tied event times to continuous ones that have the same product-limit estimate.

An event that is tied at time t moves into the interval that ends at t. Events at the start of
follow-up have no such interval, so the time axis gets one: the *start interval*. A fitted hazard
stores its length as the lower tail of the axis, and its events count as happening at the start.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import exprel

from splinehal.data.axes import Axis
from splinehal.data.coarsening import MIN_GROUP_SIZE, group_values
from splinehal.data.tie_breaking import assign_quantile_levels, estimate_resolution
from splinehal.estimators.survival.events import RiskIntervals
from splinehal.exceptions import InputError

# With at least this many distinct event times for each cell, only very large ties are spread.
_FINE_TIMES_PER_CELL = 3


@dataclass(frozen=True)
class EventTable:
    """The distinct event times, and the product-limit estimate at each.

    Attributes
    ----------
    times : ndarray of shape (n_times,)
        The increasing event times.
    indices : ndarray of shape (n_events,)
        The index in `times` of each event.
    row_counts : ndarray of shape (n_times,)
        The number of rows with an event at each time.
    increments : ndarray of shape (n_times,)
        Minus the log of the probability of surviving each time, given survival until then.
    """

    times: np.ndarray
    indices: np.ndarray
    row_counts: np.ndarray
    increments: np.ndarray

    @classmethod
    def from_intervals(
        cls, intervals: RiskIntervals, weights: np.ndarray, is_removed: np.ndarray | bool = True
    ) -> "EventTable":
        """Tabulate the events. Only those that `is_removed` marks leave the risk set."""
        is_event = intervals.cause_indices >= 0
        times, indices, row_counts = np.unique(
            intervals.exit[is_event], return_inverse=True, return_counts=True
        )
        entry_weights, exit_weights = (
            np.bincount(np.searchsorted(times, ends, "right"), weights, len(times) + 1)
            for ends in (intervals.entry, intervals.exit)
        )
        event_weights = np.bincount(indices, weights[is_event])
        removed_weights = np.bincount(indices, (weights * is_removed)[is_event])
        at_risk_weights = np.cumsum(entry_weights - exit_weights)[:-1].clip(event_weights)
        # If no row survives a time, half a row is assumed to, which keeps the log finite.
        fractions = np.minimum(removed_weights / at_risk_weights, row_counts / (row_counts + 0.5))
        return cls(times, indices, row_counts, -np.log1p(-fractions))

    def compute_log_slopes(self, start: float) -> np.ndarray:
        """Compute the change of the log hazard over the interval that ends at each time.

        It is the harmonic mean of the changes from the previous interval and to the next, or zero
        at an extremum, as in monotone interpolation. Only times after `start` that have at least
        `MIN_GROUP_SIZE` events are used.
        """
        slopes = np.zeros(len(self.times))
        is_used = (self.row_counts >= MIN_GROUP_SIZE) & (self.times > start) & (self.increments > 0)
        if is_used.sum() > 1:
            rates = self.increments[is_used] / np.diff(self.times[is_used], prepend=start)
            changes = np.pad(np.diff(np.log(rates)), 1, "edge")
            products = changes[:-1] * changes[1:]
            sums = changes[:-1] + changes[1:]
            slopes[is_used] = np.divide(2 * products, sums, out=0 * sums, where=products > 0)
        return slopes


def extend_zero_length_intervals(
    intervals: RiskIntervals, start: float, is_continuation: np.ndarray
) -> RiskIntervals:
    """Decrease the entry of each zero-length interval that has an event, so that it contains it.

    If there are events at `start`, the rows that are at risk then get an entry of minus infinity,
    which `set_start_interval` replaces. That excludes the second interval of a subject whose first
    ends at `start`: `is_continuation` marks the intervals that directly follow another.
    """
    times = np.unique(np.r_[start, intervals.entry, intervals.exit])
    if np.ptp(np.r_[intervals.entry, intervals.exit]) == 0:
        raise InputError(f"Every time is {times[-1]:g}, so no row was ever at risk.")
    is_instant = (intervals.entry == intervals.exit) & (intervals.cause_indices >= 0)
    entry = np.where(is_instant, intervals.entry - np.diff(times).min() / 2, intervals.entry)
    if (is_instant & (intervals.exit == start)).any():
        is_repeat = is_continuation & (intervals.exit > start)
        entry[(intervals.entry == start) & ~is_repeat] = -np.inf
    return replace(intervals, entry=entry)


def set_start_interval(
    intervals: RiskIntervals, start: float, weights: np.ndarray, counts: np.ndarray
) -> RiskIntervals:
    """Replace each infinite entry by the beginning of the start interval.

    The length of the interval does not affect the probability of its events. It is chosen so that
    the pooled hazard in it equals that of the earliest events after `start`, since a smooth spline
    could not follow a jump. It is at most as long as the rest of the axis.
    """
    if np.isfinite(intervals.entry).all():
        return intervals
    table = EventTable.from_intervals(intervals, weights)
    end = group_values(intervals.exit, counts).high
    horizon = end
    is_later = (intervals.exit > start) & (intervals.cause_indices >= 0)
    n_events = counts[is_later].sum()
    if n_events >= MIN_GROUP_SIZE:
        times = intervals.exit[is_later]
        # A bin of an optimal histogram holds about this fraction of a sample.
        level = n_events ** (-1 / 3) / 2
        groups = group_values(times, counts[is_later])
        horizon = groups.compute_quantiles(times, weights[is_later], level).item()
    is_early = (table.times > start) & (table.times <= horizon)
    rate = table.increments[is_early].sum() / (horizon - start)
    if is_early.sum() == 1:  # Convert the mean hazard of one tie to the hazard at its left end.
        rate /= exprel(table.compute_log_slopes(start)[1])
    length = table.increments[0] / max(rate, table.increments[0] / (end - start))
    return replace(intervals, entry=intervals.entry.clip(start - length))


def spread_event_ties(
    intervals: RiskIntervals,
    start: float,
    weights: np.ndarray,
    sort_keys: np.ndarray,
    has_next_interval: np.ndarray,
    n_cells: int,
) -> RiskIntervals:
    """Spread the ties that are too coarse for `n_cells` cells, and all events at `start`.

    Each tie follows a log-linear hazard whose integral is the product-limit increment. A row exits
    at its new event time, unless it `has_next_interval`. `sort_keys`, of shape
    (n_variables, n_rows), make the result independent of row order.
    """
    table = EventTable.from_intervals(intervals, weights, ~has_next_interval)
    widths = _compute_tie_widths(table, start, n_cells)
    if not widths.any():
        return intervals
    event_rows = np.flatnonzero(intervals.cause_indices >= 0)
    widths = np.minimum(widths[table.indices], (intervals.exit - intervals.entry)[event_rows])
    levels = assign_quantile_levels(table.indices, weights[event_rows], sort_keys[:, event_rows])
    increments = table.increments[table.indices].clip(np.finfo(float).eps)
    hazard_fractions = -np.log1p(levels * np.expm1(-increments)) / increments
    slopes = table.compute_log_slopes(start)[table.indices]
    time_fractions = np.divide(
        np.log1p(hazard_fractions * np.expm1(slopes)),
        slopes,
        out=hazard_fractions,
        where=slopes != 0,
    )
    event_times = intervals.exit.copy()
    event_times[event_rows] -= widths * (1 - time_fractions)
    exit_times = np.where(has_next_interval, intervals.exit, event_times)
    return replace(intervals, event_times=event_times, exit=exit_times)


def _compute_tie_widths(table: EventTable, start: float, n_cells: int) -> np.ndarray:
    """Return the maximum width to spread the events at each time over. It is inf at `start`."""
    times, row_counts = table.times, table.row_counts
    has_few_times = len(times) < _FINE_TIMES_PER_CELL * n_cells
    exceeds_cell = row_counts > len(table.indices) / n_cells
    is_later = times > start
    is_spread = is_later & (row_counts > 1) & (has_few_times | exceeds_cell)
    widths = np.where(is_later, 0, np.inf)
    if is_spread.any():
        resolution = estimate_resolution(
            np.r_[start, times[is_later]], np.r_[np.inf, row_counts[is_later]]
        )
        widths[is_spread] = np.diff(times[is_spread], prepend=start).clip(max=resolution)
    return widths


def collapse_start_interval(axis: Axis, start: float) -> Axis:
    """Replace the cells before `start` by a lower tail of the same length."""
    edges = np.r_[start, axis.edges[axis.edges > start]]
    length = float(start - axis.edges[0])
    return replace(axis, edges=edges, scaled_edges=axis.scale_values(edges), tails=(length, 0.0))


def expand_start_interval(axis: Axis) -> Axis:
    """Invert `collapse_start_interval`, with one cell for the interval."""
    if not axis.tails[0]:
        return axis
    edges = np.r_[axis.edges[0] - axis.tails[0], axis.edges]
    return Axis(axis.variable, edges, np.r_[0.0, axis.scaled_edges])
