"""The kinds of atom, and the kernel that evaluates terms at rows.

An atom is a basis function of one variable, and a term is a product of atoms.

The kernel processes one tile of rows at a time, so that a term is consumed while it is in the L1
cache. One `buffer` holds all tiles, and a tile is identified by the index of its first SIMD vector.

The loop structure and the branch-free arithmetic are deliberate: they let LLVM vectorize, and they
fix the order of summation. Indices are cast to unsigned, because numba's wraparound of negative
indices prevents vectorization. The constants are defined here because the kernel cache detects
changes only in this file.
"""

import numba as nb
import numpy as np

from splinehal.utils.jit import inline_helper, kernel
from splinehal.utils.simd import (
    SIMD_WIDTH,
    absolute,
    allocate_vectors,
    broadcast,
    extract_bits,
    load,
    reduce_add,
    select_less,
    store,
)

# The kinds of atom, as functions of x with first knot u and power k. Model files store these codes.
# (x - u)^k / k! for x >= u, and otherwise 0. With u = 0 and k = 1, it is x for every x.
RIGHT_POWER = 0
# (u - x)^k / k! for x < u, and otherwise 0.
LEFT_POWER = 1
# The indicator of x = u.
LEVEL = 2
# x itself.
IDENTITY = 3
# Linear from 0 at the first knot to 1 at the second knot, and constant outside them.
CLIPPED_LINEAR = 4
# A spline of degree k that increases from 0 to 1 over k + 1 knots.
ISPLINE = 5
# A B-spline of degree k on k + 2 knots.
BSPLINE = 6
# The clipped linear atom of the first two knots minus that of the next two.
TRAPEZOID = 7
# The indicator of a set of levels. Each knot is an integer whose bits mark `LEVELS_PER_KNOT` codes,
# and the first bit is for the code -1.
LEVEL_SET = 8
LEVELS_PER_KNOT = 52

MAX_ORDER = 3
ATOM_DTYPE = np.dtype(
    [("variable", "<i4"), ("kind", "<i2"), ("power", "<i2"), ("knots", "<f8", (MAX_ORDER + 2,))]
)

# A derived variable that is a piecewise cubic of the stored `variable`. It has `n_pieces` + 1
# breakpoints from index `first_breakpoint`, and four coefficients per piece from `first_piece`.
CUBIC_DTYPE = np.dtype(
    [(field, "<i8") for field in ("variable", "first_breakpoint", "n_pieces", "first_piece")]
)

# The operations of `evaluate_terms`.
MATERIALIZE, MATVEC, RMATVEC = range(3)

_VECTORS_PER_TILE = 32
_ROWS_PER_TILE = _VECTORS_PER_TILE * SIMD_WIDTH
# One vector of padding maps consecutive tiles to different cache sets.
_TILE_STRIDE = _VECTORS_PER_TILE + 1
# The reserved tiles hold ones, the current term, and up to MAX_ORDER + 2 intermediate results.
_ONES_TILE = 0
_PRODUCT_TILE = _TILE_STRIDE
_SCRATCH_TILE = 2 * _TILE_STRIDE
_N_RESERVED_TILES = MAX_ORDER + 4
# Smaller B-spline values are set to zero, so that rounding does not extend the support.
_MIN_BSPLINE_VALUE = 1e-12

_allocate_vectors = inline_helper(allocate_vectors)


@inline_helper
def _copy_elements(
    source: np.ndarray, source_start: int, target: np.ndarray, target_start: int, count: int
) -> None:
    for i in range(count):
        target[np.uint64(target_start + i)] = source[np.uint64(source_start + i)]


@inline_helper
def _load_tile(source: np.ndarray, start: int, buffer: np.ndarray, tile: int, n_rows: int) -> None:
    """Copy `n_rows` elements of `source` into `tile`, padding its last vector with zeros."""
    store(buffer, tile + (n_rows - 1) // SIMD_WIDTH, broadcast(0.0))
    _copy_elements(source, start, buffer, tile * SIMD_WIDTH, n_rows)


@inline_helper
def _evaluate_spline_atom(
    atom: np.void,
    is_derivative: bool,
    buffer: np.ndarray,
    x_tile: int,
    out_tile: int,
    n_vectors: int,
) -> None:
    """Write an I-spline or B-spline atom, or its derivative, to `out_tile`.

    I-splines follow de Boor's recurrence, starting from step functions. A B-spline is the
    difference of two consecutive I-splines.
    """
    knots = atom["knots"]
    degree = atom["power"]
    is_bspline = atom["kind"] == BSPLINE
    n_isplines = degree + 1 + is_bspline
    for j in range(n_isplines):
        knot = knots[j]
        height = 0.0 if is_derivative and degree == 0 else 1.0
        for i in range(n_vectors):
            step = select_less(load(buffer, x_tile + i), knot, 0.0, height)
            store(buffer, _SCRATCH_TILE + j * _TILE_STRIDE + i, step)
    for k in range(1, degree + 1):
        for j in range(n_isplines - k):
            knot = knots[j]
            tile = _SCRATCH_TILE + j * _TILE_STRIDE
            inverse_width = 1 / (knots[j + k] - knot) if knots[j + k] > knot else 0.0
            for i in range(n_vectors):
                next_ispline = load(buffer, tile + _TILE_STRIDE + i)
                slope = (load(buffer, tile + i) - next_ispline) * inverse_width
                if is_derivative and k == degree:
                    store(buffer, tile + i, slope * float(degree))
                else:
                    distance = load(buffer, x_tile + i) - knot
                    store(buffer, tile + i, next_ispline + slope * distance)
    for i in range(n_vectors):
        value = load(buffer, _SCRATCH_TILE + i)
        if is_bspline:
            value = value - load(buffer, _SCRATCH_TILE + _TILE_STRIDE + i)
            value = select_less(absolute(value), _MIN_BSPLINE_VALUE, 0.0, value)
        store(buffer, out_tile + i, value)


@inline_helper
def _multiply_by_atom(
    atom: np.void,
    is_derivative: bool,
    buffer: np.ndarray,
    x_tile: int,
    input_tile: int,
    n_vectors: int,
) -> None:
    """Write `input_tile` times `atom`, or times its derivative, to `_PRODUCT_TILE`.

    `atom` is a truncated power, a level indicator or a clipped linear atom.
    """
    knot = atom["knots"][0]
    power = atom["power"] - is_derivative
    kind = atom["kind"]
    slope = -1.0 if kind == LEFT_POWER else 1.0
    # A constant piece is nonzero on [low, high). A linear one is clipped to [min_value, max_value].
    low, high = (-np.inf, knot) if kind == LEFT_POWER else (knot, np.inf)
    min_value = 0.0
    max_value = np.inf
    if kind == RIGHT_POWER and knot == 0 and atom["power"] == 1:  # The linear atom extrapolates.
        low = -np.inf
        min_value = -np.inf
    elif kind == LEVEL:
        high = knot + 0.5
    elif kind == CLIPPED_LINEAR:
        second_knot = atom["knots"][1]
        slope = 1 / (second_knot - knot)
        max_value = 1.0
        low = min(knot, second_knot)
        high = max(knot, second_knot)
    if power < 0:
        scale = 0.0
    elif is_derivative:
        scale = slope
    else:
        scale = 1.0

    if power <= 0:
        if is_derivative:  # Use the left derivative at x = 1, by moving a knot there out of range.
            low = 2.0 if low == 1 else low
            high = 2.0 if high == 1 else high
        for i in range(n_vectors):
            x = load(buffer, x_tile + i)
            value = select_less(x, low, 0.0, select_less(x, high, scale, 0.0))
            store(buffer, _PRODUCT_TILE + i, load(buffer, input_tile + i) * value)
    elif power == 1 and not is_derivative:
        for i in range(n_vectors):
            value = (load(buffer, x_tile + i) - knot) * slope
            value = select_less(
                value, min_value, min_value, select_less(value, max_value, value, max_value)
            )
            store(buffer, _PRODUCT_TILE + i, load(buffer, input_tile + i) * value)
    else:
        # Exactly one coefficient is nonzero, so that one branch-free loop serves every power.
        linear_coef = scale * (power == 1)
        quadratic_coef = scale * (power == 2) / 2
        cubic_coef = scale * (power == 3) / 6
        for i in range(n_vectors):
            hinge = (load(buffer, x_tile + i) - knot) * slope
            hinge = select_less(hinge, 0.0, 0.0, hinge)
            value = ((hinge * cubic_coef + quadratic_coef) * hinge + linear_coef) * hinge
            store(buffer, _PRODUCT_TILE + i, load(buffer, input_tile + i) * value)


@inline_helper
def _multiply_by_trapezoid(
    atom: np.void,
    is_derivative: bool,
    buffer: np.ndarray,
    x_tile: int,
    input_tile: int,
    n_vectors: int,
) -> None:
    """Write `input_tile` times a trapezoid, or times its derivative, to `_PRODUCT_TILE`."""
    knots = atom["knots"]
    rise_start, rise_end, fall_start, fall_end = knots[0], knots[1], knots[2], knots[3]
    rise_slope = 1 / (rise_end - rise_start)
    fall_slope = 1 / (fall_end - fall_start)
    if is_derivative:
        fall_end = 2.0 if fall_end == 1 else fall_end  # This gives the left derivative at x = 1.
        for i in range(n_vectors):
            x = load(buffer, x_tile + i)
            rise = select_less(x, rise_start, 0.0, select_less(x, rise_end, rise_slope, 0.0))
            fall = select_less(x, fall_start, 0.0, select_less(x, fall_end, fall_slope, 0.0))
            store(buffer, _PRODUCT_TILE + i, load(buffer, input_tile + i) * (rise - fall))
        return
    for i in range(n_vectors):
        x = load(buffer, x_tile + i)
        rise = (x - rise_start) * rise_slope
        rise = select_less(rise, 0.0, 0.0, select_less(rise, 1.0, rise, 1.0))
        fall = (x - fall_start) * fall_slope
        fall = select_less(fall, 0.0, 0.0, select_less(fall, 1.0, fall, 1.0))
        store(buffer, _PRODUCT_TILE + i, load(buffer, input_tile + i) * (rise - fall))


@inline_helper
def _multiply_by_level_set(
    atom: np.void, buffer: np.ndarray, x_tile: int, input_tile: int, n_vectors: int
) -> None:
    """Write `input_tile` times the indicator of a set of levels to `_PRODUCT_TILE`."""
    for i in range(n_vectors):
        store(buffer, _SCRATCH_TILE + i, broadcast(0.0))
    for j in range(MAX_ORDER + 2):
        mask = atom["knots"][j]
        if mask:
            first_code = j * LEVELS_PER_KNOT - 1.0
            for i in range(n_vectors):
                bits = extract_bits(mask, load(buffer, x_tile + i) - first_code)
                store(buffer, _SCRATCH_TILE + i, load(buffer, _SCRATCH_TILE + i) + bits)
    for i in range(n_vectors):
        product = load(buffer, input_tile + i) * load(buffer, _SCRATCH_TILE + i)
        store(buffer, _PRODUCT_TILE + i, product)


@inline_helper
def _locate_pieces(
    cubic: np.void,
    breakpoints: np.ndarray,
    buffer: np.ndarray,
    x_tile: int,
    coef_offsets: np.ndarray,
    n_vectors: int,
) -> None:
    """Find the piece of `cubic` that contains each row, by a branch-free linear search.

    Writes the offset of its coefficients to `coef_offsets`, and the row's relative position
    within the piece to `_SCRATCH_TILE`.
    """
    first = cubic["first_breakpoint"]
    for i in range(n_vectors):
        x = load(buffer, x_tile + i)
        offset = broadcast(0.0)
        low = broadcast(breakpoints[first])
        high = broadcast(breakpoints[first + 1])
        for j in range(first + 1, first + cubic["n_pieces"]):
            low = select_less(x, breakpoints[j], low, breakpoints[j])
            high = select_less(x, breakpoints[j], high, breakpoints[j + 1])
            offset = select_less(x, breakpoints[j], offset, offset + 4.0)
        store(buffer, _SCRATCH_TILE + i, (x - low) / (high - low))
        store(buffer, _PRODUCT_TILE + i, offset)
    for i in range(n_vectors * SIMD_WIDTH):
        coef_offsets[i] = buffer[np.uint64(_PRODUCT_TILE * SIMD_WIDTH + i)]


@inline_helper
def _evaluate_cubic(
    cubic_coef: np.ndarray,
    first_coef: int,
    coef_offsets: np.ndarray,
    buffer: np.ndarray,
    out_tile: int,
    n_rows: int,
) -> None:
    """Evaluate a piecewise cubic by Horner's rule, using the results of `_locate_pieces`."""
    for i in range(n_rows):
        offset = first_coef + coef_offsets[i]
        position = buffer[np.uint64(_SCRATCH_TILE * SIMD_WIDTH + i)]
        value = cubic_coef[np.uint64(offset + 3)]
        for power in 2, 1, 0:
            value = value * position + cubic_coef[np.uint64(offset + power)]
        buffer[np.uint64(out_tile * SIMD_WIDTH + i)] = value


@kernel(
    nb.void(
        nb.int64,  # operation
        nb.float64[:, ::1],  # values
        nb.from_dtype(CUBIC_DTYPE)[::1],  # cubics
        nb.float64[::1],  # breakpoints
        nb.float64[::1],  # cubic_coef
        nb.int64[::1],  # rows
        nb.from_dtype(ATOM_DTYPE)[::1],  # atoms
        nb.int32[:, ::1],  # factors
        nb.int32[::1],  # output_indices
        nb.int64,  # wrt
        nb.float64[:, ::1],  # operand
        nb.float64[:, ::1],  # out
        nb.int64,  # row_offset
    )
)
def evaluate_terms(
    operation: int,
    values: np.ndarray,
    cubics: np.ndarray,
    breakpoints: np.ndarray,
    cubic_coef: np.ndarray,
    rows: np.ndarray,
    atoms: np.ndarray,
    factors: np.ndarray,
    output_indices: np.ndarray,
    wrt: int,
    operand: np.ndarray,
    out: np.ndarray,
    row_offset: int,
) -> None:
    """Evaluate terms at `rows`, with the atoms of variable `wrt` replaced by their derivatives.

    `values` has shape (n_stored_variables, n_rows), and `rows` indexes its second axis. `cubics`,
    `breakpoints` and `cubic_coef` are the fields of a `PiecewiseCubics`. `atoms`, `factors` and
    `output_indices` are those of a `Terms`. A negative `wrt` requests no derivative.

    A channel is a pair of a fold and an output, with index `fold * n_outputs + output`.

    - MATERIALIZE writes the terms to `out[term]`, times the row scales `operand[0]` if present.
    - MATVEC writes the sums with coefficients `operand[fold, term]` to `out[channel]`.
    - RMATVEC adds the inner products with residuals `operand[channel]` to `out[fold, term]`.

    In `operand` and `out`, the entries for `rows` are contiguous and start at `row_offset`.
    """
    row_array, term_array = (out, operand) if operation == MATVEC else (operand, out)
    n_folds = len(term_array)
    n_channels = len(row_array)
    n_outputs = n_channels // max(n_folds, 1)
    channel_stride = row_array.shape[1]
    flat_values = values.ravel()
    flat_row_array = row_array.ravel()
    flat_out = out.ravel()

    # Assign a tile to each channel, and to each variable and spline atom that the terms use.
    # `tiles` is indexed by a key: stored variables, then derived variables, then atoms.
    n_variables = len(values) + len(cubics)
    tiles = np.zeros(n_variables + len(atoms), np.int64)
    for atom_index in factors.ravel():
        if atom_index >= 0:
            variable = atoms[atom_index]["variable"]
            tiles[variable] = 1
            tiles[n_variables + atom_index] = ISPLINE <= atoms[atom_index]["kind"] <= BSPLINE
            if variable >= len(values):
                tiles[cubics[variable - len(values)]["variable"]] = 1
    used_keys = np.empty(len(tiles), np.int64)
    n_used = 0
    coef_offsets = np.empty(_ROWS_PER_TILE, np.int64)
    for key in range(len(tiles)):
        if tiles[key]:
            tiles[key] = (_N_RESERVED_TILES + n_channels + n_used) * _TILE_STRIDE
            used_keys[n_used] = key
            n_used += 1
    buffer = _allocate_vectors((_N_RESERVED_TILES + n_channels + n_used) * _TILE_STRIDE)
    buffer[:_ROWS_PER_TILE] = 1.0
    first_channel_tile = _N_RESERVED_TILES * _TILE_STRIDE
    scale_tile = first_channel_tile if operation == MATERIALIZE and n_channels else _ONES_TILE

    for start in range(0, len(rows), _ROWS_PER_TILE):
        n_rows = min(_ROWS_PER_TILE, len(rows) - start)
        n_vectors = (n_rows + SIMD_WIDTH - 1) // SIMD_WIDTH
        is_contiguous = True
        for i in range(n_rows):
            is_contiguous &= rows[start + i] == rows[start] + i

        # Fill the tiles of the variables, the spline atoms and the channels.
        located_breakpoint = -1  # Consecutive cubics with the same breakpoints share one search.
        for key in used_keys[:n_used]:
            if key >= n_variables:
                atom = atoms[key - n_variables]
                variable = np.int64(atom["variable"])
                _evaluate_spline_atom(
                    atom, variable == wrt, buffer, tiles[variable], tiles[key], n_vectors
                )
            elif key >= len(values):
                cubic = cubics[key - len(values)]
                if located_breakpoint != cubic["first_breakpoint"]:
                    located_breakpoint = cubic["first_breakpoint"]
                    x_tile = tiles[cubic["variable"]]
                    _locate_pieces(cubic, breakpoints, buffer, x_tile, coef_offsets, n_vectors)
                first_coef = 4 * cubic["first_piece"]
                _evaluate_cubic(cubic_coef, first_coef, coef_offsets, buffer, tiles[key], n_rows)
            elif is_contiguous:
                offset = key * values.shape[1] + rows[start]
                _copy_elements(flat_values, offset, buffer, tiles[key] * SIMD_WIDTH, n_rows)
            else:
                offset = tiles[key] * SIMD_WIDTH
                for i in range(n_rows):
                    row = np.uint64(rows[np.uint64(start + i)])
                    buffer[np.uint64(offset + i)] = values[key, row]
        for channel in range(n_channels):
            channel_tile = first_channel_tile + channel * _TILE_STRIDE
            if operation == MATVEC:
                for i in range(n_vectors):
                    store(buffer, channel_tile + i, broadcast(0.0))
            else:
                offset = channel * channel_stride + row_offset + start
                _load_tile(flat_row_array, offset, buffer, channel_tile, n_rows)

        for term in range(len(factors)):
            term_tile = scale_tile
            for factor in range(factors.shape[1]):
                atom_index = factors[term, factor]
                if atom_index < 0:
                    break
                atom = atoms[atom_index]
                x_tile = tiles[atom["variable"]]
                is_derivative = atom["variable"] == wrt
                if atom["kind"] == TRAPEZOID:
                    _multiply_by_trapezoid(
                        atom, is_derivative, buffer, x_tile, term_tile, n_vectors
                    )
                elif atom["kind"] == LEVEL_SET:
                    _multiply_by_level_set(atom, buffer, x_tile, term_tile, n_vectors)
                elif atom["kind"] >= ISPLINE or atom["kind"] == IDENTITY:  # A tile holds this atom.
                    atom_tile = (
                        x_tile if atom["kind"] == IDENTITY else tiles[n_variables + atom_index]
                    )
                    if term_tile == _ONES_TILE:
                        term_tile = atom_tile
                        continue
                    for i in range(n_vectors):
                        product = load(buffer, term_tile + i) * load(buffer, atom_tile + i)
                        store(buffer, _PRODUCT_TILE + i, product)
                else:
                    _multiply_by_atom(atom, is_derivative, buffer, x_tile, term_tile, n_vectors)
                term_tile = _PRODUCT_TILE
            if operation == MATERIALIZE:
                offset = term * out.shape[1] + row_offset + start
                _copy_elements(buffer, term_tile * SIMD_WIDTH, flat_out, offset, n_rows)
                continue
            for fold in range(n_folds):
                output = output_indices[term] if n_outputs > 1 else 0
                channel_tile = first_channel_tile + (fold * n_outputs + output) * _TILE_STRIDE
                if operation == RMATVEC:
                    # Two alternating accumulators hide the latency of the additions.
                    even = odd = broadcast(0.0)
                    for i in range(n_vectors):
                        residual = load(buffer, channel_tile + i)
                        even, odd = odd, even + residual * load(buffer, term_tile + i)
                    term_array[fold, term] += reduce_add(even + odd)
                elif term_array[fold, term]:
                    coef = term_array[fold, term]
                    for i in range(n_vectors):
                        total = load(buffer, channel_tile + i) + load(buffer, term_tile + i) * coef
                        store(buffer, channel_tile + i, total)

        if operation == MATVEC:
            for channel in range(n_channels):
                channel_tile = first_channel_tile + channel * _TILE_STRIDE
                offset = channel * channel_stride + row_offset + start
                _copy_elements(buffer, channel_tile * SIMD_WIDTH, flat_out, offset, n_rows)
