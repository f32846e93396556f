"""The pdf, cdf, mean and quantiles of a fitted univariate density, given rows of covariates."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from splinehal.basis.design.base import Design
from splinehal.basis.design.nodes import NodeDesign
from splinehal.basis.terms import Spline
from splinehal.data.axes import Axis
from splinehal.estimators.density.risk import normalize_log_density
from splinehal.risks.quadrature import (
    Quadrature,
    get_gauss_rule,
    get_power_basis_matrix,
    split_cells_at_knots,
)

# `_N_NODES` nodes integrate a cell to ten digits if the range of its log density is at most
# `_MAX_LOG_DENSITY_RANGE`. Steeper cells are bisected, at most `_MAX_REFINEMENTS` times.
_N_NODES = 12
_MAX_LOG_DENSITY_RANGE = 12.0
_MAX_REFINEMENTS = 12
# A cell is not bisected if an upper estimate of its log probability is below this value.
_MIN_LOG_PROBABILITY = -40.0
# Limits of the root search for a quantile. The tolerance is relative to the cell width.
_MAX_NEWTON_ITERATIONS = 80
_QUANTILE_TOLERANCE = 1e-12
# The maximum number of elements in one array of a batch.
_MAX_BATCH_ELEMENTS = 2**20


class UnivariateDensity:
    """The density proportional to `exp(spline)` along `axis`, for each row of covariates.

    `values` has shape `(n_variables, n_rows)`, and `node_probabilities` has shape
    `(n_nodes, n_rows)`. In each method, `row_indices` gives the row of each query point.
    """

    def __init__(self, axis: Axis, spline: Spline, values: np.ndarray) -> None:
        self._spline = spline
        self._values = values
        for _ in range(_MAX_REFINEMENTS):
            quadrature = Quadrature(axis, _N_NODES)
            self.design = NodeDesign(values, {axis.variable: quadrature.scaled_nodes})
            eta = self.design.evaluate(spline)
            self._log_normalizers, self.node_probabilities = normalize_log_density(
                eta, quadrature.weights[:, None], 0
            )
            cell_nodes = quadrature.get_node_indices(np.arange(len(quadrature.cell_widths)))
            log_densities = eta[cell_nodes] - self._log_normalizers
            is_steep = _find_steep_cells(log_densities, quadrature.cell_widths)
            if not is_steep.any():
                break
            midpoints = axis.edges[:-1] + quadrature.cell_widths / 2
            axis = axis.add_edges(midpoints[is_steep])
        self.quadrature = quadrature
        self._axis = quadrature.axis
        self._polynomial_coef = np.tensordot(get_power_basis_matrix(_N_NODES), log_densities, 1)

        lower_tail_mass = self.node_probabilities[0] * (axis.tails[0] > 0)
        upper_tail_mass = self.node_probabilities[-1] * (axis.tails[1] > 0)
        masses = np.vstack(
            [lower_tail_mass, self.node_probabilities[cell_nodes].sum(axis=0), upper_tail_mass]
        )
        # The probability below and above each edge. Each sum is accurate in the tail it starts in.
        self._mass_below = masses.cumsum(axis=0)[:-1]
        self._mass_above = masses[::-1].cumsum(axis=0)[-2::-1]

    def build_design(self, y: np.ndarray, row_indices: np.ndarray) -> Design:
        """Build the design of the selected rows, with the outcome set to `y`."""
        values = self._values[:, row_indices]
        values[self._axis.variable] = self._axis.scale_values(y)
        return Design(values)

    def compute_log_pdf(self, y: np.ndarray, row_indices: np.ndarray) -> np.ndarray:
        eta = self.build_design(y, row_indices).evaluate(self._spline)[0]
        return eta - self._log_normalizers[row_indices] + self._axis.compute_log_decay(y)

    def compute_tail_probabilities(
        self, y: np.ndarray, row_indices: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compute the probabilities below and above each value of `y`."""
        edges = self._axis.edges
        cells = self.quadrature.find_cells(y)
        clipped = y.clip(edges[0], edges[-1])
        decay = np.exp(self._axis.compute_log_decay(y))
        cell_mass_below = self._integrate_pdf(edges[cells], clipped, cells, row_indices)
        cell_mass_above = self._integrate_pdf(clipped, edges[cells + 1], cells, row_indices)
        below = self._mass_below[cells, row_indices] + cell_mass_below
        above = self._mass_above[cells + 1, row_indices] + cell_mass_above
        below = below * np.where(y < clipped, decay, 1)
        above = above * np.where(y > clipped, decay, 1)
        # The smaller probability is the accurate one, so the other is its complement.
        is_lower_half = below < above
        return np.where(is_lower_half, below, 1 - above), np.where(is_lower_half, 1 - below, above)

    def compute_mean(self, row_indices: np.ndarray) -> np.ndarray:
        return (self.quadrature.nodes @ self.node_probabilities)[row_indices]

    def compute_quantile(self, q: np.ndarray, row_indices: np.ndarray) -> np.ndarray:
        """Compute the quantile at each level in `q`."""
        cells = self._find_quantile_cells(q, row_indices)
        y = self._invert_cell_cdf(q - self._mass_below[cells, row_indices], cells, row_indices)
        # A quantile in an exponential tail has a closed form.
        edges = self._axis.edges
        lower_tail = (-1, q, self._mass_below[0, row_indices], edges[0])
        upper_tail = (1, 1 - q, self._mass_above[-1, row_indices], edges[-1])
        for tail, tail_length in zip((lower_tail, upper_tail), self._axis.tails, strict=True):
            sign, probability, tail_mass, edge = tail
            y[probability == 0] = sign * np.inf if tail_length else edge
            is_in_tail = (probability > 0) & (probability < tail_mass)
            log_ratio = np.log(tail_mass[is_in_tail] / probability[is_in_tail])
            y[is_in_tail] = edge + sign * tail_length * log_ratio
        return y.clip(*self._axis.support)

    def _find_quantile_cells(self, q: np.ndarray, row_indices: np.ndarray) -> np.ndarray:
        """Find the cell that contains each quantile, by binary search."""
        n_edges = len(self._axis.edges)
        cells = np.zeros(len(q), int)
        for bit in reversed(range(n_edges.bit_length())):
            candidates = np.minimum(cells + (1 << bit), n_edges - 2)
            cells = np.where(self._mass_below[candidates, row_indices] < q, candidates, cells)
        return cells

    def _invert_cell_cdf(
        self, target_masses: np.ndarray, cells: np.ndarray, row_indices: np.ndarray
    ) -> np.ndarray:
        """Find the point in each cell with `target_masses` between the lower edge and itself.

        This is Newton's method, with bisection wherever a step would leave the bracket.
        """
        edges = self._axis.edges
        low = edges[cells]
        high = edges[cells + 1]
        y = (low + high) / 2
        active = np.arange(len(y))
        for _ in range(_MAX_NEWTON_ITERATIONS):
            current = y[active]
            active_cells = cells[active]
            active_rows = row_indices[active]
            masses = self._integrate_pdf(edges[active_cells], current, active_cells, active_rows)
            residuals = masses - target_masses[active]
            low[active] = np.where(residuals < 0, current, low[active])
            high[active] = np.where(residuals < 0, high[active], current)
            with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
                pdf = self._interpolate_pdf(current, active_cells, active_rows)
                proposal = current - residuals / pdf
            is_in_bracket = (proposal >= low[active]) & (proposal <= high[active])
            y[active] = np.where(is_in_bracket, proposal, (low[active] + high[active]) / 2)
            tolerances = _QUANTILE_TOLERANCE * self.quadrature.cell_widths[active_cells]
            active = active[np.abs(y[active] - current) > tolerances]
            if not len(active):
                break
        return y

    def _interpolate_pdf(
        self, y: np.ndarray, cells: np.ndarray, row_indices: np.ndarray
    ) -> np.ndarray:
        """Evaluate the density at `y` from the polynomial of its logarithm in `cells`."""
        centered = (y - self._axis.edges[cells]) / self.quadrature.cell_widths[cells] - 0.5
        coef = self._polynomial_coef[:, cells, row_indices]
        return np.exp(np.polynomial.polynomial.polyval(centered, coef, tensor=False))

    def _integrate_pdf(
        self, low: np.ndarray, high: np.ndarray, cells: np.ndarray, row_indices: np.ndarray
    ) -> np.ndarray:
        """Integrate the density from `low` to `high`, which both lie in `cells`."""
        unit_nodes, weights = get_gauss_rule(_N_NODES)
        nodes = low + np.outer(unit_nodes, high - low)
        return weights @ self._interpolate_pdf(nodes, cells, row_indices) * (high - low)


class DensityBatch(NamedTuple):
    """The query points in `point_slice`, whose rows in `densities` are `row_indices`."""

    point_slice: slice
    densities: UnivariateDensity
    row_indices: np.ndarray


def iter_density_batches(
    axis: Axis, spline: Spline, values: np.ndarray, row_indices: np.ndarray
) -> Iterator[DensityBatch]:
    """Yield the densities for batches of query points, whose rows of `values` are `row_indices`."""
    axis = split_cells_at_knots(axis, spline.terms)
    batch_size = _MAX_BATCH_ELEMENTS // max(_N_NODES * len(axis.edges), len(spline.terms))
    single_row_density = UnivariateDensity(axis, spline, values) if values.shape[1] == 1 else None
    for start in range(0, len(row_indices), batch_size):
        point_slice = slice(start, start + batch_size)
        rows, inverse_indices = np.unique(row_indices[point_slice], return_inverse=True)
        row_densities = single_row_density or UnivariateDensity(axis, spline, values[:, rows])
        yield DensityBatch(point_slice, row_densities, inverse_indices)


def _find_steep_cells(log_densities: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Return a mask of the cells to bisect. `log_densities` is `(n_nodes, n_cells, n_rows)`."""
    maxima = log_densities.max(axis=0)
    ranges = maxima - log_densities.min(axis=0)
    # The density can peak between the nodes, so a tenth of the range is added as a margin.
    log_probabilities = maxima + ranges / 10 + np.log(widths)[:, None]
    is_steep = (log_probabilities > _MIN_LOG_PROBABILITY) & (ranges > _MAX_LOG_DENSITY_RANGE)
    return is_steep.any(axis=1)
