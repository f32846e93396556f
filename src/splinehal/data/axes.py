"""Scaling and discretization of an axis: a variable that a risk integrates over."""

from dataclasses import dataclass, replace

import numpy as np

from splinehal.data.axis_sample import AxisSample
from splinehal.data.columns import UNBOUNDED, Column, check_range_width
from splinehal.data.quantiles import compute_weighted_quantiles

# The fraction of the cells that is spaced uniformly, so that gaps and tails in the data get cells.
_UNIFORM_FRACTION = 0.25
# The resolution of the empirical distribution from which cell edges are interpolated.
_QUANTILES_PER_CELL = 4
# A new edge must be at least this fraction of its cell's width away from the existing edges.
_MIN_RELATIVE_EDGE_GAP = 1e-9
# The linear part of a scale covers the central 95% of the weight, and extends at least this many
# segment lengths beyond the quartiles.
_FENCE_QUANTILE_LEVELS = (0.025, 0.25, 0.75, 0.975)
_FENCE_DISTANCE = 1.5
# Beyond the fences, each segment is about this many times as long as the previous one.
_SEGMENT_GROWTH_RATIO = 3
_MAX_SEGMENTS_PER_TAIL = 8


@dataclass(frozen=True)
class Axis:
    """A partition of the range of a variable into cells.

    Attributes
    ----------
    variable : int
        The index of the variable in the schema.
    edges : ndarray of shape (n_cells + 1,)
        The cell edges in the original units.
    scaled_edges : ndarray of shape (n_cells + 1,)
        The cell edges on the scale of the basis.
    tails : tuple of float
        The length scale below the first edge and above the last one. The function is constant
        there, and `compute_log_decay` decays at this scale. Zero marks a bound of `support`.
    support : tuple of float
        The smallest and largest possible value.
    point_mass_widths : tuple of float
        The distance over which the observations that are tied at each bound were spread inward.
    """

    variable: int
    edges: np.ndarray
    scaled_edges: np.ndarray
    tails: tuple[float, float] = (0.0, 0.0)
    support: tuple[float, float] = UNBOUNDED
    point_mass_widths: tuple[float, float] = (0.0, 0.0)

    @property
    def continuous_range(self) -> tuple[float, float]:
        """The support without the intervals that represent point masses at its bounds."""
        low_width, high_width = self.point_mass_widths
        return self.support[0] + low_width, self.support[1] - high_width

    def scale_values(self, values: np.ndarray) -> np.ndarray:
        """Convert `values` from the original units to the scale of the basis."""
        return np.interp(values, self.edges, self.scaled_edges)

    def add_edges(self, values: np.ndarray) -> "Axis":
        """Return the axis with edges added at `values`, except near-duplicates of existing ones."""
        values = np.unique(values[(values > self.edges[0]) & (values < self.edges[-1])])
        next_indices = np.searchsorted(self.edges, values)
        gaps = np.minimum(self.edges[next_indices] - values, values - self.edges[next_indices - 1])
        is_distinct = gaps > _MIN_RELATIVE_EDGE_GAP * np.diff(self.edges)[next_indices - 1]
        edges = np.union1d(self.edges, values[is_distinct])
        return replace(self, edges=edges, scaled_edges=self.scale_values(edges))

    def add_scaled_edges(self, scaled_values: np.ndarray) -> "Axis":
        """Return the axis with edges added at `scaled_values`, on the scale of the basis."""
        return self.add_edges(np.interp(scaled_values, self.scaled_edges, self.edges))

    def compute_cell_widths(self, values: np.ndarray) -> np.ndarray:
        """Return the width of the cell nearest to each of `values`, plus the distance to it."""
        distances = np.abs(values - np.clip(values, self.edges[0], self.edges[-1]))
        cell_indices = np.searchsorted(self.edges[1:-1], values)
        return np.diff(self.edges)[cell_indices] + np.asarray(distances)

    def compute_log_decay(self, values: np.ndarray) -> np.ndarray:
        """Compute the log base measure: 0 within the cells, and -inf outside `support`."""
        log_measure = np.zeros(np.shape(values))
        distances_by_side = (self.edges[0] - values, values - self.edges[-1])
        for distances, tail in zip(distances_by_side, self.tails, strict=True):
            log_measure -= np.where(distances > 0, distances / tail if tail else np.inf, 0)
        is_outside = (values < self.support[0]) | (values > self.support[1])
        return np.where(is_outside, -np.inf, log_measure)


def build_axis_column(name: str, sample: AxisSample, support: tuple[float, float]) -> Column:
    """Build a column whose scale is linear between two fences and about logarithmic beyond them.

    On a linear scale, one outlier would compress all other values into a short interval.
    """
    low, high = np.where(np.isinf(support), [sample.low, sample.high], support).tolist()
    check_range_width(name, low, high)
    lower_quantile, lower_quartile, upper_quartile, upper_quantile = compute_weighted_quantiles(
        sample.coarse_values, sample.weights, _FENCE_QUANTILE_LEVELS
    )
    segment_length = 2 * (upper_quartile - lower_quartile) or high - low
    margin = _FENCE_DISTANCE * segment_length
    lower_fence = max(min(lower_quartile - margin, lower_quantile), low)
    upper_fence = min(max(upper_quartile + margin, upper_quantile), high)
    lower_points = _compute_tail_breakpoints(lower_fence, low, segment_length)
    upper_points = _compute_tail_breakpoints(upper_fence, high, segment_length)
    if len(lower_points) == len(upper_points) == 1:
        return Column(name, "number", low, high)
    points = np.r_[lower_points[::-1], upper_points]
    scaled_lengths = np.full(len(points) - 1, segment_length)
    scaled_lengths[len(lower_points) - 1] = upper_points[0] - lower_points[0]
    scaled_points = np.r_[0, np.cumsum(scaled_lengths)]
    breakpoints = zip(points.tolist(), (scaled_points / scaled_points[-1]).tolist(), strict=True)
    return Column(name, "number", low, high, breakpoints=tuple(breakpoints))


def _compute_tail_breakpoints(fence: float, end: float, segment_length: float) -> np.ndarray:
    """Return geometrically spaced points from `fence` to `end`, or only `end` if it is close."""
    relative_distance = abs(end - fence) / segment_length
    log_distance = np.log1p(relative_distance) / np.log(_SEGMENT_GROWTH_RATIO)
    n_segments = int(np.clip(log_distance, 0, _MAX_SEGMENTS_PER_TAIL))
    distances = np.geomspace(1, 1 + relative_distance, n_segments + 1) - 1
    return np.r_[fence + np.sign(end - fence) * segment_length * distances[:-1], end]


def build_axis(
    variable: int, column: Column, scaled_values: np.ndarray, weights: np.ndarray, n_cells: int
) -> tuple[Axis, np.ndarray]:
    """Build an axis of about `n_cells` cells that have similar total `weights`.

    Returns the axis and the probability mass assigned to each of its edges.
    """
    n_levels = _QUANTILES_PER_CELL * n_cells
    levels = (np.arange(n_levels) + 0.5) / n_levels
    points, first_indices, counts = np.unique(
        np.r_[0.0, compute_weighted_quantiles(scaled_values, weights, levels), 1.0],
        return_index=True,
        return_counts=True,
    )
    empirical_cdf = np.r_[0, (first_indices + counts / 2 - 1)[1:-1] / n_levels, 1]
    mixture_cdf = (1 - _UNIFORM_FRACTION) * empirical_cdf + _UNIFORM_FRACTION * points
    edges, scaled_edges = np.array(column.breakpoints or ((column.low, 0.0), (column.high, 1.0))).T
    interior_edges = np.interp(np.arange(1, n_cells) / n_cells, mixture_cdf, points)
    axis = Axis(variable, edges, scaled_edges).add_scaled_edges(interior_edges)
    cell_masses = np.diff(np.interp(axis.scaled_edges, points, mixture_cdf))
    return axis, (np.r_[0, cell_masses] + np.r_[cell_masses, 0]) / 2
