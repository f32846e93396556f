"""Scores of entire blocks of terms against residual columns, without evaluating any term."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from splinehal.basis.design.base import iter_batches, partition_rows
from splinehal.basis.evaluation import CLIPPED_LINEAR, LEFT_POWER, LEVEL
from splinehal.basis.scan.kernels import (
    AXIS_DTYPE,
    accumulate_moments,
    scan_joint_knots,
    select_top_scores,
)
from splinehal.basis.terms import NO_ATOM, is_step
from splinehal.utils.parallel import thread_map, thread_sum
from splinehal.utils.simd import SIMD_WIDTH, allocate_vectors

# Numbers of SIMD vectors of moments and of residuals that fit in the L2 cache together.
_MOMENT_BATCH_SIZE = 2**13
_RESIDUAL_BATCH_SIZE = 2**13
_MIN_BATCH_ROWS = 1024
# One task scores at most this many SIMD vectors of columns.
_MAX_COLUMN_VECTORS = 8
# Each thread needs a copy of the moments, so rows are split only above this many rows per vector.
_MIN_ROWS_PER_MOMENT_VECTOR = 16

# Maps a slice of columns and consecutive row indices to residuals of shape (n_columns, n_rows).
ColumnProvider = Callable[[slice, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class ScanResult:
    """The residual column, the score and the two atom indices of each selected term.

    The first atom index is `NO_ATOM` for a block with one axis.
    """

    columns: np.ndarray
    scores: np.ndarray
    atoms: np.ndarray


class _BlockLayout(NamedTuple):
    """The leading arguments of the scan kernels, for one batch of blocks."""

    edges: np.ndarray
    axes: np.ndarray
    blocks: np.ndarray
    block_offsets: np.ndarray


def _initialize_axis(axis: np.void, atoms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Set the variable and the dimensions of the record `axis` from its `atoms`.

    Returns the left edges of its bins, and the `score_indices` of its atoms, of shape (n_atoms, 2).
    """
    knots = atoms["knots"][:, :2]
    kinds = atoms["kind"]
    powers = atoms["power"]
    is_category = kinds[0] == LEVEL
    is_clipped = kinds == CLIPPED_LINEAR
    is_left = (kinds == LEFT_POWER) | (is_clipped & (knots[:, 1] < knots[:, 0]))
    starts_bin = (knots[:, 0] < 1) | is_step(atoms) | is_category
    # The first bin of a category holds the rows with no level, whose code is -1.
    first_edge = -1.0 if is_category else 0.0
    left_edges = np.union1d(knots[starts_bin, 0], first_edge)
    axis["variable"] = atoms["variable"][0]
    axis["n_bins"] = len(left_edges)
    axis["n_powers"] = powers.max() + 1
    if is_category:
        axis["n_sweeps"] = 0
    else:
        axis["n_sweeps"] = 2 if is_left.any() else 1
    # In a swept table, the scores of left atoms follow those of right atoms.
    cells = np.searchsorted(left_edges, knots)
    cells[is_left] += len(left_edges) - 1
    score_indices = cells * axis["n_powers"] + powers[:, None]
    has_second_hinge = is_clipped & (knots[:, 1] > 0) & (knots[:, 1] < 1)
    score_indices[~has_second_hinge, 1] = -1
    return left_edges, score_indices


class Scanner:
    """Scores blocks of terms at `values`, which has shape (n_variables, n_rows).

    Each of `axes` is an array of indices into `atoms`, all of one variable. The score of a term is
    |Σ residual × term| divided by the `weights` of its atoms.
    """

    def __init__(
        self, values: np.ndarray, atoms: np.ndarray, weights: np.ndarray, axes: Sequence[np.ndarray]
    ) -> None:
        self._values = values
        self._all_rows = np.arange(values.shape[1])
        atom_indices = np.concatenate([np.zeros(0, np.int32), *axes])
        axis_atoms = atoms[atom_indices]
        self._atom_indices = np.append(atom_indices, NO_ATOM).astype(np.int32)
        # A clipped linear atom is the difference of two hinges, divided by their knot distance.
        knot_distances = np.ptp(axis_atoms["knots"][:, :2], axis=1)
        divisors = np.where(axis_atoms["kind"] == CLIPPED_LINEAR, knot_distances, 1)
        self._score_scales = 1 / (weights[atom_indices] * divisors)
        self._score_indices = np.empty((len(atom_indices), 2), np.int64)
        self._bins = np.empty((len(axes), values.shape[1]), np.uint32)

        atom_counts = np.array([len(axis) for axis in axes], int)
        self.axes = np.zeros(len(axes), AXIS_DTYPE)
        self.axes["n_atoms"] = atom_counts
        self.axes["first_atom"] = atom_counts.cumsum() - atom_counts
        edge_arrays = [np.zeros(0)]
        for axis, bins in zip(self.axes, self._bins, strict=True):
            atom_slice = slice(axis["first_atom"], axis["first_atom"] + axis["n_atoms"])
            left_edges, score_indices = _initialize_axis(axis, axis_atoms[atom_slice])
            self._score_indices[atom_slice] = score_indices
            bins[:] = np.searchsorted(left_edges, values[axis["variable"]], "right") - 1
            edge_arrays.append(np.append(left_edges, 1.0))
        self.axes["first_edge"] = np.cumsum([len(edges) for edges in edge_arrays])[:-1]
        self._edges = np.concatenate(edge_arrays)

        # A block's table has the height of its first axis, which includes storage for both sweeps,
        # and the width of its second axis. The last height is that of `NO_AXIS`.
        self._table_widths = self.axes["n_bins"] * self.axes["n_powers"]
        self._table_heights = np.append(self._table_widths * self.axes["n_sweeps"].clip(1), 1)

    def scan(
        self,
        compute_columns: ColumnProvider,
        blocks: np.ndarray,
        thresholds: np.ndarray,
        n_segments: int,
    ) -> ScanResult:
        """Return the best term above its threshold, for each column and each segment of a block.

        Each row of `blocks` is a pair of axis indices, of which the first may be `NO_AXIS`. Its
        terms are split into `n_segments` ranges. `thresholds` has shape (n_columns, n_blocks).
        """
        n_columns = len(thresholds)
        table_sizes = self._table_heights[blocks[:, 0]] * self._table_widths[blocks[:, 1]]
        n_vectors = np.clip(_MOMENT_BATCH_SIZE // max(table_sizes.sum(), 1), 1, _MAX_COLUMN_VECTORS)
        columns_per_task = SIMD_WIDTH * int(n_vectors)
        batch_indices = (table_sizes.cumsum() - table_sizes) // _MOMENT_BATCH_SIZE
        batch_starts = np.flatnonzero(np.diff(batch_indices, prepend=-1)).tolist()
        tasks = [
            (slice(first_column, first_column + columns_per_task), slice(first_block, end_block))
            for first_column in range(0, n_columns, columns_per_task)
            for first_block, end_block in itertools.pairwise([*batch_starts, len(blocks)])
        ]
        top_scores = np.empty((*thresholds.shape, n_segments))
        top_atoms = np.empty((*top_scores.shape, 2), np.int32)

        def run_task(task: tuple[slice, slice]) -> None:
            column_slice, block_slice = task
            task_scores = np.repeat(thresholds[task][..., None], n_segments, axis=2)
            task_atoms = np.full((*task_scores.shape, 2), -1, np.int32)
            block_offsets = np.append(0, table_sizes[block_slice].cumsum())
            layout = _BlockLayout(self._edges, self.axes, blocks[block_slice], block_offsets)
            moments = self._compute_moments(
                layout, partial(compute_columns, column_slice), len(task_scores)
            )
            select_top_scores(
                *layout, moments, self._score_indices, self._score_scales, task_scores, task_atoms
            )
            top_scores[task] = task_scores
            top_atoms[task] = task_atoms

        n_operations = n_columns * (len(self._all_rows) * len(blocks) + table_sizes.sum())
        thread_map(run_task, tasks, n_operations)
        selected = np.nonzero(top_atoms[..., 1] >= 0)
        return ScanResult(
            selected[0], top_scores[selected], self._atom_indices[top_atoms[selected]]
        )

    def _compute_moments(
        self,
        layout: _BlockLayout,
        compute_columns: Callable[[np.ndarray], np.ndarray],
        n_columns: int,
    ) -> np.ndarray:
        """Return the binned moments of `n_columns` columns, as a flat array of SIMD vectors."""
        n_rows = len(self._all_rows)
        n_column_vectors = (n_columns + SIMD_WIDTH - 1) // SIMD_WIDTH
        n_moment_vectors = n_column_vectors * layout.block_offsets[-1]
        batch_size = max(_RESIDUAL_BATCH_SIZE // n_column_vectors, _MIN_BATCH_ROWS)

        def compute_partial_sum(task_rows: np.ndarray) -> np.ndarray:
            moments = allocate_vectors(n_moment_vectors)[: n_moment_vectors * SIMD_WIDTH]
            for rows in iter_batches(task_rows, batch_size):
                accumulate_moments(
                    *layout, moments, self._values, self._bins, compute_columns(rows), rows[0]
                )
            return moments

        if n_moment_vectors < n_rows / _MIN_ROWS_PER_MOMENT_VECTOR:
            tasks = partition_rows(self._all_rows)
        else:
            tasks = [self._all_rows]
        return thread_sum(compute_partial_sum, tasks, n_rows * n_columns * len(layout.blocks))


class JointKnotScanner:
    """Scores products of two right truncated powers with scattered knots, in O(n log n) time.

    `atom_pairs` has shape (n_terms, 2). All terms have the same two variables and powers.
    """

    def __init__(self, values: np.ndarray, atom_pairs: np.ndarray) -> None:
        self._points = np.ascontiguousarray(values[atom_pairs["variable"][0]].T)
        self._powers = atom_pairs["power"][0].astype(np.int64)
        self._row_order = np.argsort(-self._points[:, 0])
        knots = atom_pairs["knots"][:, :, 0]
        self._knot_order = np.argsort(-knots[:, 0])
        self._sorted_knots = np.ascontiguousarray(knots[self._knot_order])
        negated_values = np.unique(-self._points[:, 1])
        self._row_ranks = np.searchsorted(negated_values, -self._points[:, 1], "right")
        self._knot_ranks = np.searchsorted(negated_values, -self._sorted_knots[:, 1], "right")

    def compute_scores(self, columns: np.ndarray) -> np.ndarray:
        """Return Σ residual × term for each of `columns`, with shape (n_columns, n_terms)."""
        sorted_scores = np.empty((len(columns), len(self._sorted_knots)))
        scan_joint_knots(
            columns,
            self._points,
            self._row_order,
            self._row_ranks,
            self._powers,
            self._sorted_knots,
            self._knot_ranks,
            sorted_scores,
        )
        scores = np.empty_like(sorted_scores)
        scores[:, self._knot_order] = sorted_scores
        return scores
