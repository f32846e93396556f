"""The design over rows and the quadrature nodes of an axis, without materializing their product.

Each term factors into a function of the row and a profile, which is its value at each node.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numba as nb
import numpy as np

from splinehal.basis.design.base import (
    MIN_CHUNK_ROWS,
    NO_CUBICS,
    Design,
    PiecewiseCubics,
    iter_batches,
)
from splinehal.basis.evaluation import MATVEC, RMATVEC
from splinehal.basis.terms import NO_ATOM, Terms
from splinehal.utils.jit import kernel
from splinehal.utils.parallel import thread_map

# Up to this many terms in a group, a direct loop is faster than building an operand for BLAS.
_MAX_DIRECT_GROUP_SIZE = 8
# The target size of a temporary array of shape (n_folds, n_profiles, n_chunk_rows).
_PROFILE_CHUNK_ELEMENTS = 2**17


@kernel(nb.void(nb.float64[:, ::1], nb.float64[:, ::1], nb.int64[::1], nb.float64[:, ::1]))
def _add_products(
    matrix: np.ndarray, moments: np.ndarray, moment_indices: np.ndarray, sums: np.ndarray
) -> None:
    """Add the lower triangle of the last `len(sums)` rows of a weighted Gram matrix to `sums`.

    `matrix` has shape (n_terms, n_rows). Column j has the row weights `moments[moment_indices[j]]`.
    """
    group_start = len(matrix) - len(sums)
    for term in range(len(matrix)):
        values = matrix[term]
        weights = moments[moment_indices[term]]
        for group_term in range(max(term, group_start), len(matrix)):
            group_values = matrix[group_term]
            total = 0.0
            for row in range(len(values)):
                total += values[row] * weights[row] * group_values[row]
            sums[group_term - group_start, term] += total


class _ProfileGroup(NamedTuple):
    """The terms `start:end`, which have the same profile.

    `profile_products` holds the products of that profile with the distinct profiles of the terms
    `:end`, on the slice `support` where it is nonzero. `product_indices` maps those terms to them.
    """

    start: int
    end: int
    support: slice
    profile_products: np.ndarray
    product_indices: np.ndarray


class NodeDesign(Design):
    """A design whose linear predictors have shape (n_folds, n_outputs * n_nodes, n_rows).

    `nodes` maps the axis variable, and any variable derived from it, to its values at the nodes.
    `values` has a representative axis value for each row, at which `build_matrix` and
    `compute_term_std` evaluate.
    """

    def __init__(
        self,
        values: np.ndarray,
        nodes: Mapping[int, np.ndarray],
        cubics: PiecewiseCubics = NO_CUBICS,
    ) -> None:
        super().__init__(values, cubics)
        self.nodes = nodes
        self.n_nodes = len(next(iter(nodes.values())))
        # The last row is a sentinel for all higher variable indices and for `NO_ATOM`.
        node_values = np.zeros((max(nodes) + 2, self.n_nodes))
        node_values[list(nodes)] = list(nodes.values())
        self._axis_design = Design(node_values)
        self._is_axis_variable = np.isin(range(len(node_values)), list(nodes))

    def with_values(
        self,
        values: np.ndarray,
        cubics: PiecewiseCubics = NO_CUBICS,
        nodes: Mapping[int, np.ndarray] | None = None,
    ) -> "NodeDesign":
        return NodeDesign(values, {**self.nodes, **(nodes or {})}, cubics)

    def _factorize_terms(self, terms: Terms, n_outputs: int) -> tuple[Terms, np.ndarray]:
        """Return the terms without their axis atom, and the distinct profiles.

        The profiles have shape (n_profiles, n_outputs * n_nodes). The `output_indices` of each
        returned term is the index of its profile.
        """
        sentinel = len(self._is_axis_variable) - 1
        variables = np.minimum(terms.gather_atom_values(terms.atoms["variable"], -1), sentinel)
        is_axis_factor = self._is_axis_variable[variables]
        axis_atoms = np.where(is_axis_factor, terms.factors, NO_ATOM).max(axis=1)
        keys, profile_indices = np.unique(
            axis_atoms * n_outputs + terms.output_indices % n_outputs, return_inverse=True
        )
        profile_atoms, profile_outputs = np.divmod(keys.astype(np.int32), n_outputs)
        profile_terms = Terms(terms.atoms, profile_atoms[:, None], profile_outputs)
        profiles = np.zeros((len(keys), n_outputs, self.n_nodes))
        profiles[np.arange(len(keys)), profile_outputs] = self._axis_design.build_matrix(
            profile_terms
        )
        row_factors = np.sort(np.where(is_axis_factor, NO_ATOM, terms.factors))[:, ::-1].copy()
        row_terms = Terms(terms.atoms, row_factors, profile_indices)
        return row_terms, profiles.reshape(len(keys), n_outputs * self.n_nodes)

    def compute_profiles(self, terms: Terms) -> np.ndarray:
        """Return the axis atom of each term at the nodes, with shape (n_terms, n_nodes)."""
        row_terms, profiles = self._factorize_terms(terms, 1)
        return profiles[row_terms.output_indices]

    def matvec(self, terms: Terms, coef: np.ndarray, n_outputs: int = 1) -> np.ndarray:
        row_terms, profiles = self._factorize_terms(terms, n_outputs)
        out = np.zeros((len(coef), n_outputs * self.n_nodes, self.n_rows))

        def fill_rows(rows: np.ndarray) -> None:
            profile_coef = np.empty((len(coef), len(profiles), len(rows)))
            self._run_kernel(MATVEC, row_terms, rows, coef, profile_coef.reshape(-1, len(rows)))
            np.matmul(profiles.T, profile_coef, out=out[:, :, rows[0] : rows[-1] + 1])

        if len(terms):
            chunks = _iter_profile_chunks(self.all_rows, len(coef) * len(profiles))
            thread_map(fill_rows, chunks, out.size * len(profiles))
        return out

    def rmatvec(self, terms: Terms, residuals: np.ndarray) -> np.ndarray:
        row_terms, profiles = self._factorize_terms(terms, residuals.shape[1] // self.n_nodes)

        def compute_partial_sum(task_rows: np.ndarray) -> np.ndarray:
            sums = np.zeros((len(residuals), len(terms)))
            for rows in _iter_profile_chunks(task_rows, len(residuals) * len(profiles)):
                integrals = profiles @ residuals[:, :, rows[0] : rows[-1] + 1]
                self._run_kernel(RMATVEC, row_terms, rows, integrals.reshape(-1, len(rows)), sums)
            return sums

        return self.sum_over_rows(compute_partial_sum, None, len(residuals) * profiles.size)

    def compute_row_gradients(
        self, terms: Terms, residuals: np.ndarray, rows: np.ndarray | None = None
    ) -> np.ndarray:
        row_terms, profiles = self._factorize_terms(terms, residuals.shape[1] // self.n_nodes)
        gradients = (profiles @ residuals).take(row_terms.output_indices, axis=1)
        gradients *= self.build_matrix(row_terms, rows)
        return gradients

    def compute_gram(
        self, terms: Terms, start: int, weights: np.ndarray, rows: np.ndarray | None = None
    ) -> np.ndarray:
        """Return rows `start:` of the Gram matrix, summed over rows and nodes.

        `weights` has shape (n_outputs * n_nodes, n_rows). The sum over the nodes is computed once
        for each pair of profiles.
        """
        row_terms, profiles = self._factorize_terms(terms, len(weights) // self.n_nodes)
        # Each group is multiplied only with the terms up to its end, so the largest group is last.
        profile_indices = row_terms.output_indices[start:]
        group_sizes = np.bincount(profile_indices)[profile_indices]
        sort_order = np.r_[:start, start + np.lexsort([profile_indices, group_sizes])]
        row_terms = row_terms[sort_order]
        groups = _group_by_profile(profiles, row_terms.output_indices, start)

        def compute_partial_sum(task_rows: np.ndarray) -> np.ndarray:
            sums = np.zeros((len(terms) - start, len(terms)))
            for chunk, matrix in self.iter_matrix_chunks(row_terms, task_rows):
                chunk_weights = weights.take(chunk, axis=1)
                for group in groups:
                    moments = group.profile_products @ chunk_weights[group.support]
                    group_sums = sums[group.start - start : group.end - start]
                    if len(group_sums) <= _MAX_DIRECT_GROUP_SIZE:
                        _add_products(
                            matrix[: group.end], moments, group.product_indices, group_sums
                        )
                    else:
                        weighted = moments[group.product_indices]
                        weighted *= matrix[: group.end]
                        group_sums[:, : group.end] += matrix[group.start : group.end] @ weighted.T
            return sums

        sums = self.sum_over_rows(compute_partial_sum, rows, len(terms) * len(groups))
        sums[:, start:] = np.tril(sums[:, start:]) + np.tril(sums[:, start:], -1).T
        inverse_order = np.argsort(sort_order)
        return sums[inverse_order[start:] - start][:, inverse_order]


def _iter_profile_chunks(rows: np.ndarray, elements_per_row: int) -> Iterator[np.ndarray]:
    chunk_size = max(_PROFILE_CHUNK_ELEMENTS // max(elements_per_row, 1), MIN_CHUNK_ROWS)
    return iter_batches(rows, chunk_size)


def _group_by_profile(
    profiles: np.ndarray, profile_indices: np.ndarray, start: int
) -> list[_ProfileGroup]:
    """Return a group for each run of equal values in `profile_indices[start:]`."""
    ends = start + 1 + np.flatnonzero(np.diff(profile_indices[start:], append=-1))
    groups = []
    for group_start, group_end in itertools.pairwise([start, *ends]):
        paired_profiles, product_indices = np.unique(
            profile_indices[:group_end], return_inverse=True
        )
        profile = profiles[profile_indices[group_start]]
        nonzero = np.flatnonzero(profile)
        support = slice(nonzero[0], nonzero[-1] + 1) if len(nonzero) else slice(0)
        products = profiles[paired_profiles, support] * profile[support]
        groups.append(_ProfileGroup(group_start, group_end, support, products, product_indices))
    return groups
