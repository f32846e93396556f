"""Kernels that score every term of a block against residual columns, from binned moments.

Each pass processes `SIMD_WIDTH` residual columns, one per SIMD lane. The suffixes `_a` and `_b`
refer to the first and second axis of a block.

The loop structure is deliberate: it fixes the order of summation, and the branches that pass
literal arguments to inlined helpers let LLVM unroll their loops.
"""

from typing import Any

import numba as nb
import numpy as np

from splinehal.utils.jit import inline_helper, kernel
from splinehal.utils.simd import (
    SIMD_WIDTH,
    absolute,
    allocate_vectors,
    any_greater,
    broadcast,
    load,
    store,
)

# A binned variable. Its edges and its atoms are ranges of arrays that all axes share.
AXIS_DTYPE = np.dtype(
    [
        ("variable", np.int64),
        ("first_edge", np.int64),
        ("n_bins", np.int64),
        ("n_powers", np.int64),  # The number of moments in each bin.
        ("n_sweeps", np.int64),  # 0 for a category, 1 for right atoms, 2 for right and left atoms.
        ("first_atom", np.int64),
        ("n_atoms", np.int64),
    ]
)
# A later term must exceed the best score by this fraction, so that rounding does not decide ties.
_TIE_TOLERANCE = 1e-10

_allocate_vectors = inline_helper(allocate_vectors)


@inline_helper
def _interleave_columns(columns: np.ndarray, first_column: int, out: np.ndarray) -> None:
    """Transpose `SIMD_WIDTH` columns to one vector per row. Excess lanes repeat the last column."""
    last_column = len(columns) - 1
    for i in range(columns.shape[1]):
        for lane in range(SIMD_WIDTH):
            column = np.uint64(min(first_column + lane, last_column))
            out[np.uint64(i * SIMD_WIDTH + lane)] = columns[column, i]


@inline_helper
def _compute_taylor_terms(distance: float) -> tuple[float, float, float, float]:
    """Return distance^k / k! for k = 0, 1, 2, 3."""
    return 1.0, distance, distance * distance * 0.5, distance * distance * distance * (1 / 6)


@inline_helper
def _add_moments(
    residuals: np.ndarray,
    data_a: Any,
    data_b: Any,
    n_powers_a: int,
    n_powers_b: int,
    table: np.ndarray,
) -> None:
    """Add each row's residuals, times powers of its offsets within its bins, to its table cell.

    Moments are taken about the left edge of each bin, which avoids cancellation in narrow bins.
    `n_powers_a` is 0 if the block has no first axis.
    """
    bins_a, x_a, edges_a = data_a
    bins_b, x_b, edges_b = data_b
    width = (len(edges_b) - 1) * n_powers_b
    for i in range(len(bins_b)):
        residual = load(residuals, i)
        cell = np.int64(bins_b[i]) * n_powers_b
        taylor_a = _compute_taylor_terms(0.0)
        taylor_b = _compute_taylor_terms(x_b[i] - edges_b[bins_b[i]])
        if n_powers_a:
            cell += np.int64(bins_a[i]) * n_powers_a * width
            taylor_a = _compute_taylor_terms(x_a[i] - edges_a[bins_a[i]])
        for j in range(max(n_powers_a, 1)):
            for k in range(n_powers_b):
                index = cell + j * width + k
                scale = taylor_a[j] * taylor_b[k]
                store(table, index, load(table, index) + residual * scale)


@inline_helper
def _sweep_bins(
    table: np.ndarray, edges: np.ndarray, n_powers: int, width: int, has_left_atoms: bool
) -> None:
    n_bins = len(edges) - 1
    bin_stride = n_powers * width
    if has_left_atoms:
        for bin_index in range(n_bins):
            shift = _compute_taylor_terms(edges[bin_index + 1] - edges[bin_index])
            for w in range(width):
                source = bin_index * bin_stride + w
                target = (n_bins + bin_index) * bin_stride + w
                for j in range(n_powers):
                    total = broadcast(0.0)
                    for k in range(j + 1):
                        signed_shift = -shift[j - k] if k % 2 else shift[j - k]
                        total = total + load(table, source + k * width) * signed_shift
                        if bin_index:
                            previous = load(table, target - bin_stride + k * width)
                            total = total + previous * shift[j - k]
                    store(table, target + j * width, total)
    for bin_index in range(n_bins - 2, -1, -1):
        shift = _compute_taylor_terms(edges[bin_index + 1] - edges[bin_index])
        for w in range(width):
            target = bin_index * bin_stride + w
            for j in range(n_powers):
                total = load(table, target + j * width)
                for k in range(j + 1):
                    total = total + load(table, target + bin_stride + k * width) * shift[j - k]
                store(table, target + j * width, total)


@inline_helper
def _sweep_axis(table: np.ndarray, axis: np.void, edges: np.ndarray, width: int) -> None:
    """Convert binned moments to scores of truncated powers, by cumulative Taylor shifts.

    `table` has shape (n_bins, n_powers, width), in vectors. The scores of right atoms overwrite
    the moments, and those of left atoms are stored after them. A category needs no sweep.
    """
    if axis["n_sweeps"] and axis["n_powers"] == 2:
        _sweep_bins(table, edges, 2, width, axis["n_sweeps"] == 2)
    elif axis["n_sweeps"]:
        _sweep_bins(table, edges, axis["n_powers"], width, axis["n_sweeps"] == 2)


@inline_helper
def _get_axis_edges(axis: np.void, edges: np.ndarray) -> np.ndarray:
    return edges[axis["first_edge"] : axis["first_edge"] + axis["n_bins"] + 1]


_LAYOUT_TYPES = (
    nb.float64[::1],  # edges
    nb.from_dtype(AXIS_DTYPE)[::1],  # axes
    nb.int64[:, ::1],  # blocks
    nb.int64[::1],  # block_offsets
)


@kernel(
    nb.void(
        *_LAYOUT_TYPES,
        nb.float64[::1],  # moments
        nb.float64[:, ::1],  # values
        nb.uint32[:, ::1],  # bins
        nb.float64[:, ::1],  # columns
        nb.int64,  # first_row
    )
)
def accumulate_moments(
    edges: np.ndarray,
    axes: np.ndarray,
    blocks: np.ndarray,
    block_offsets: np.ndarray,
    moments: np.ndarray,
    values: np.ndarray,
    bins: np.ndarray,
    columns: np.ndarray,
    first_row: int,
) -> None:
    """Add the binned moments of residual `columns`, whose rows start at `first_row`, to `moments`.

    A block is two axis indices, of which the first may be -1. Its table starts at the vector
    `block_offsets[block]`. The last offset is the stride between groups of `SIMD_WIDTH` columns.
    """
    residuals = _allocate_vectors(columns.shape[1])
    rows = slice(first_row, first_row + columns.shape[1])
    for first_column in range(0, len(columns), SIMD_WIDTH):
        _interleave_columns(columns, first_column, residuals)
        for block in range(len(blocks)):
            a = max(blocks[block, 0], 0)
            b = blocks[block, 1]
            axis_a = axes[a]
            axis_b = axes[b]
            data_a = bins[a][rows], values[axis_a["variable"]][rows], _get_axis_edges(axis_a, edges)
            data_b = bins[b][rows], values[axis_b["variable"]][rows], _get_axis_edges(axis_b, edges)
            n_powers_a = axis_a["n_powers"] if blocks[block, 0] >= 0 else 0
            n_powers_b = axis_b["n_powers"]
            table = moments[first_column * block_offsets[-1] + block_offsets[block] * SIMD_WIDTH :]
            if n_powers_a == 0 and n_powers_b == 1:
                _add_moments(residuals, data_a, data_b, 0, 1, table)
            elif n_powers_a == 0 and n_powers_b == 2:
                _add_moments(residuals, data_a, data_b, 0, 2, table)
            elif n_powers_a == 1 and n_powers_b == 1:
                _add_moments(residuals, data_a, data_b, 1, 1, table)
            elif n_powers_a == 2 and n_powers_b == 2:
                _add_moments(residuals, data_a, data_b, 2, 2, table)
            elif n_powers_a == 3 and n_powers_b == 3:
                _add_moments(residuals, data_a, data_b, 3, 3, table)
            else:
                _add_moments(residuals, data_a, data_b, n_powers_a, n_powers_b, table)


@kernel(
    nb.void(
        *_LAYOUT_TYPES,
        nb.float64[::1],  # moments
        nb.int64[:, ::1],  # score_indices
        nb.float64[::1],  # score_scales
        nb.float64[:, :, ::1],  # top_scores
        nb.int32[:, :, :, ::1],  # top_atoms
    )
)
def select_top_scores(
    edges: np.ndarray,
    axes: np.ndarray,
    blocks: np.ndarray,
    block_offsets: np.ndarray,
    moments: np.ndarray,
    score_indices: np.ndarray,
    score_scales: np.ndarray,
    top_scores: np.ndarray,
    top_atoms: np.ndarray,
) -> None:
    """Sweep `moments`, and find the largest scaled |score| for each column, block and segment.

    The score of an atom is the swept entry at `score_indices[atom, 0]`, minus that at
    `score_indices[atom, 1]` unless this is -1. The terms of a block are split in order into equal
    segments. `top_scores` has shape (n_columns, n_blocks, n_segments) and initially holds the
    thresholds. A score that exceeds its entry replaces it, and its atoms are stored in `top_atoms`.
    """
    max_width = 1
    for b in blocks[:, 1]:
        max_width = max(max_width, axes[b]["n_bins"] * axes[b]["n_powers"])
    table_row = _allocate_vectors(2 * max_width)
    lane_thresholds = _allocate_vectors(1)
    lane_scores = _allocate_vectors(1)
    n_segments = top_scores.shape[2]
    for first_column in range(0, len(top_scores), SIMD_WIDTH):
        n_lanes = min(SIMD_WIDTH, len(top_scores) - first_column)
        for block in range(len(blocks)):
            is_pair = blocks[block, 0] >= 0
            axis_a = axes[max(blocks[block, 0], 0)]
            axis_b = axes[blocks[block, 1]]
            edges_b = _get_axis_edges(axis_b, edges)
            width = axis_b["n_bins"] * axis_b["n_powers"]
            table = moments[first_column * block_offsets[-1] + block_offsets[block] * SIMD_WIDTH :]
            if is_pair:
                _sweep_axis(table, axis_a, _get_axis_edges(axis_a, edges), width)

            n_atoms_a = axis_a["n_atoms"] if is_pair else 1
            n_atoms_b = axis_b["n_atoms"]
            segment_size = (n_atoms_a * n_atoms_b + n_segments - 1) // n_segments
            segment = -1
            n_remaining = 0
            for i in range(n_atoms_a):
                atom_a = axis_a["first_atom"] + i if is_pair else -1
                added_row = score_indices[atom_a, 0] if is_pair else 0
                scale_a = score_scales[atom_a] if is_pair else 1.0
                subtracted_row = score_indices[atom_a, 1] if is_pair else -1
                for w in range(width):
                    moment = load(table, added_row * width + w)
                    if subtracted_row >= 0:
                        moment = moment - load(table, subtracted_row * width + w)
                    store(table_row, w, moment)
                _sweep_axis(table_row, axis_b, edges_b, 1)
                for atom_b in range(axis_b["first_atom"], axis_b["first_atom"] + n_atoms_b):
                    if n_remaining == 0:
                        segment += 1
                        n_remaining = segment_size
                        for lane in range(SIMD_WIDTH):
                            column = first_column + lane
                            lane_thresholds[lane] = (
                                top_scores[column, block, segment] if lane < n_lanes else np.inf
                            )
                    n_remaining -= 1
                    score = load(table_row, score_indices[atom_b, 0])
                    scale = scale_a * score_scales[atom_b]
                    if score_indices[atom_b, 1] >= 0:
                        score = score - load(table_row, score_indices[atom_b, 1])
                    if not any_greater(absolute(score * scale), load(lane_thresholds, 0)):
                        continue
                    store(lane_scores, 0, score)
                    for lane in range(n_lanes):
                        magnitude = abs(lane_scores[lane] * scale)
                        if magnitude > lane_thresholds[lane]:
                            column = first_column + lane
                            lane_thresholds[lane] = magnitude * (1 + _TIE_TOLERANCE)
                            top_scores[column, block, segment] = magnitude
                            top_atoms[column, block, segment, 0] = atom_a
                            top_atoms[column, block, segment, 1] = atom_b


@kernel(
    nb.void(
        nb.float64[:, ::1],  # columns
        nb.float64[:, ::1],  # points
        nb.int64[::1],  # row_order
        nb.int64[::1],  # row_ranks
        nb.int64[::1],  # powers
        nb.float64[:, ::1],  # knots
        nb.int64[::1],  # knot_ranks
        nb.float64[:, ::1],  # scores
    )
)
def scan_joint_knots(
    columns: np.ndarray,
    points: np.ndarray,
    row_order: np.ndarray,
    row_ranks: np.ndarray,
    powers: np.ndarray,
    knots: np.ndarray,
    knot_ranks: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Score products of two right truncated powers at scattered `knots`, with a Fenwick tree.

    `points[row_order]` and `knots` are in descending order of the first variable. The rank of a
    row or knot is the number of distinct observed values of the second variable at or above it.
    """
    n_powers_a = powers[0] + 1
    n_powers_b = powers[1] + 1
    n_moments = n_powers_a * n_powers_b
    n_nodes = row_ranks.max() + 1
    tree = _allocate_vectors(n_nodes * n_moments)
    residuals = _allocate_vectors(len(row_order))
    total = _allocate_vectors(1)
    for first_column in range(0, len(columns), SIMD_WIDTH):
        _interleave_columns(columns, first_column, residuals)
        tree[:] = 0.0
        n_inserted = 0
        for knot in range(len(knots)):
            # Insert the moments of the rows whose first variable is at or above the knot.
            while (
                n_inserted < len(row_order) and points[row_order[n_inserted], 0] >= knots[knot, 0]
            ):
                row = row_order[n_inserted]
                n_inserted += 1
                taylor_a = _compute_taylor_terms(points[row, 0])
                taylor_b = _compute_taylor_terms(points[row, 1])
                node = row_ranks[row]
                while node < n_nodes:
                    for j in range(n_powers_a):
                        for k in range(n_powers_b):
                            index = node * n_moments + j * n_powers_b + k
                            scale = taylor_a[j] * taylor_b[k]
                            moment = load(tree, index) + load(residuals, row) * scale
                            store(tree, index, moment)
                    node += node & -node
            # Sum those whose second variable is too, shifting the moments from 0 to the knot.
            total[:] = 0.0
            taylor_a = _compute_taylor_terms(-knots[knot, 0])
            taylor_b = _compute_taylor_terms(-knots[knot, 1])
            node = knot_ranks[knot]
            while node:
                for j in range(n_powers_a):
                    for k in range(n_powers_b):
                        moment = load(tree, node * n_moments + j * n_powers_b + k)
                        scale = taylor_a[n_powers_a - 1 - j] * taylor_b[n_powers_b - 1 - k]
                        store(total, 0, load(total, 0) + moment * scale)
                node -= node & -node
            for lane in range(min(SIMD_WIDTH, len(columns) - first_column)):
                scores[first_column + lane, knot] = total[lane]
