"""Gauss quadrature on the cells of an axis.

A spline is a polynomial between two knots, so its values at the nodes of a cell also determine it
everywhere else in that cell.
"""

from functools import cache
from typing import Literal

import numpy as np
from numpy.polynomial import legendre

from splinehal.basis.evaluation import LEVEL, MAX_ORDER
from splinehal.basis.terms import Terms
from splinehal.data.axes import Axis


@cache
def get_gauss_rule(n_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the Gauss-Legendre nodes and weights on [0, 1]."""
    nodes, weights = legendre.leggauss(n_nodes)
    return (nodes + 1) / 2, weights / 2


@cache
def get_power_basis_matrix(n_nodes: int) -> np.ndarray:
    """Return the matrix from values at the Gauss nodes to polynomial coefficients in x − 1/2."""
    powers = np.vander(
        get_gauss_rule(n_nodes)[0] - 0.5, min(n_nodes, MAX_ORDER + 1), increasing=True
    )
    return np.linalg.pinv(powers)


def split_cells_at_knots(axis: Axis, terms: Terms) -> Axis:
    """Add an edge to `axis` at each knot of `terms`, so that they are polynomials in each cell."""
    is_on_axis = (terms.atoms["variable"] == axis.variable) & (terms.atoms["kind"] != LEVEL)
    return axis.add_scaled_edges(terms.atoms[is_on_axis]["knots"].ravel())


def _map_to_cells(edges: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Return the points at `fractions` of the width of each cell, in increasing order."""
    return (edges[:-1, None] + np.diff(edges)[:, None] * fractions).ravel()


class Quadrature:
    """The Gauss nodes of every cell, and one node for each tail, in increasing order.

    `nodes` and `weights` are in the original units, and `scaled_nodes` is on [0, 1]. A node
    represents the step that begins at its entry in `step_starts` and has its weight as length. The
    node of a tail represents the entire tail, and lies at its mean.
    """

    def __init__(self, axis: Axis, n_nodes_per_cell: int) -> None:
        self.axis = axis
        self.n_nodes_per_cell = n_nodes_per_cell
        self.cell_widths = np.diff(axis.edges)
        gauss_nodes, gauss_weights = get_gauss_rule(n_nodes_per_cell)
        low, high = axis.edges[[0, -1]]
        lower_tail, upper_tail = axis.tails
        self._n_lower_tail_nodes = int(lower_tail > 0)
        used = slice(1 - self._n_lower_tail_nodes, None if upper_tail else -1)

        cell_nodes = _map_to_cells(axis.edges, gauss_nodes)
        step_starts = _map_to_cells(axis.edges, np.cumsum(gauss_weights) - gauss_weights)
        cell_weights = np.outer(self.cell_widths, gauss_weights).ravel()
        self.scaled_nodes = np.r_[0.0, _map_to_cells(axis.scaled_edges, gauss_nodes), 1.0][used]
        self.nodes = np.r_[low - lower_tail, cell_nodes, high + upper_tail][used]
        self.step_starts = np.r_[low, step_starts, high][used]
        self.weights = np.r_[lower_tail, cell_weights, upper_tail][used]

    def __len__(self) -> int:
        return len(self.weights)

    def find_cells(
        self, values: np.ndarray, side: Literal["left", "right"] = "right"
    ) -> np.ndarray:
        """Return each value's cell index. A value on an edge belongs to the cell on its `side`."""
        return np.searchsorted(self.axis.edges[1:-1], values, side)

    def get_node_indices(self, cells: np.ndarray) -> np.ndarray:
        """Return the node indices of `cells`, of shape `(n_nodes_per_cell, *cells.shape)`."""
        first_nodes = self._n_lower_tail_nodes + self.n_nodes_per_cell * cells
        return np.add.outer(np.arange(self.n_nodes_per_cell), first_nodes)

    def compute_interpolation_weights(self, values: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Compute the weights on the nodes of `cells` that interpolate a spline at `values`."""
        centered = (values - self.axis.edges[cells]) / self.cell_widths[cells] - 0.5
        matrix = get_power_basis_matrix(self.n_nodes_per_cell)
        powers = np.ones((len(matrix), *centered.shape))
        for power in range(1, len(matrix)):
            np.multiply(powers[power - 1], centered, out=powers[power])
        return np.tensordot(matrix.T, powers, 1)
