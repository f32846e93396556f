"""The kernel that grows one regression tree from histograms, leaf by leaf.

Rows are partitioned at thresholds. Each threshold is then widened to a ramp, so that a node is a
product of continuous atoms: a trapezoid for each numeric variable, or a set of levels.

A row's negative gradient and its curvature are quantized and packed into one integer, so that one
addition updates both sums of a bin, and subtraction of histograms is exact.
"""

import numba as nb
import numpy as np

from splinehal.utils.jit import inline_helper, kernel

# The curvature has the lower bits of a packed integer, and the gradient has the others.
CURVATURE_BITS = 32
_CURVATURE_MASK = 2**CURVATURE_BITS - 1
# The bins of a variable are indexed by one byte.
MAX_BINS = 256
# The knots of a trapezoid that is one on [0, 1].
_UNBOUNDED_KNOTS = (-2.0, -1.0, 2.0, 3.0)
# The best split of k levels without an effect gains about 2k/π times the noise variance.
_NULL_GAIN_PER_LEVEL = 2 / np.pi
# A later candidate must exceed the best gain by this fraction, so rounding does not decide ties.
_TIE_TOLERANCE = 1e-9

# The settings of one tree. Curvatures and gains are in quantized units.
TREE_SETTINGS_DTYPE = np.dtype(
    [
        ("min_leaf_curvature", "f8"),
        ("ridge", "f8"),
        ("level_ridge", "f8"),
        ("noise_variance", "f8"),
        ("ramp_tolerance", "f8"),
        ("max_ramp_fraction", "f8"),
        ("threshold_stride", "i8"),
        ("levels_per_knot", "i8"),
    ]
)


@inline_helper
def _unpack(packed: int) -> tuple[float, float]:
    return float(packed >> CURVATURE_BITS), float(packed & _CURVATURE_MASK)


@inline_helper
def _compute_mean(packed: int) -> float:
    gradient, curvature = _unpack(packed)
    return gradient / curvature


@inline_helper
def _fill_histogram(
    histogram: np.ndarray,
    bins: np.ndarray,
    offsets: np.ndarray,
    packed: np.ndarray,
    rows: np.ndarray,
) -> None:
    for index in range(len(histogram)):
        histogram[index] = 0
    for row in rows:
        value = packed[row]
        row_bins = bins[row]
        for variable in range(len(row_bins)):
            histogram[np.uint64(offsets[variable] + row_bins[variable])] += value


@inline_helper
def _sort_levels(
    histogram: np.ndarray, total: int, level_ridge: float, order: np.ndarray, keys: np.ndarray
) -> tuple[int, float]:
    """Write the occupied bins to `order`, by their shrunken means. Return their number and df."""
    total_gradient, total_curvature = _unpack(total)
    n_levels = 0
    degrees_of_freedom = 0.0
    for level in range(len(histogram)):
        gradient, curvature = _unpack(histogram[level])
        if curvature:
            degrees_of_freedom += curvature / (curvature + level_ridge)
            centered_gradient = gradient - curvature * total_gradient / total_curvature
            key = centered_gradient / (curvature + level_ridge)
            position = n_levels
            while position and keys[position - 1] > key:
                keys[position] = keys[position - 1]
                order[position] = order[position - 1]
                position -= 1
            keys[position] = key
            order[position] = level
            n_levels += 1
    return n_levels, degrees_of_freedom


@inline_helper
def _find_threshold(
    histogram: np.ndarray, total: int, stride: int, first: int, settings: np.void
) -> tuple[float, int]:
    """Return the gain and the first right bin of the best of every `stride`-th nonempty split."""
    min_curvature = settings["min_leaf_curvature"]
    ridge = settings["ridge"]
    total_gradient, total_curvature = _unpack(total)
    mean = total_gradient / total_curvature
    best_gain = 0.0
    best_bin = 0
    left = 0
    n_skipped = first
    for index in range(len(histogram) - 1):
        left += histogram[index]
        n_skipped += 1
        if n_skipped < stride:
            continue
        n_skipped = 0
        gradient, curvature = _unpack(left)
        right_curvature = total_curvature - curvature
        if right_curvature < min_curvature:
            break
        numerator = (gradient - mean * curvature) ** 2
        denominator = curvature * right_curvature + ridge * total_curvature
        if numerator > best_gain * denominator and curvature >= min_curvature:
            best_gain = numerator / denominator * (1 + _TIE_TOLERANCE)
            best_bin = index + 1
    return best_gain * total_curvature, best_bin


@inline_helper
def _widen_threshold(
    histogram: np.ndarray, edges: np.ndarray, total: int, threshold: int, settings: np.void
) -> tuple[float, float]:
    """Return the knots of the widest ramp at `threshold` that fits about as well as the best."""
    total_gradient, total_curvature = _unpack(total)
    left_curvature = 0.0
    for index in range(threshold):
        left_curvature += _unpack(histogram[index])[1]
    low, high = threshold - 1, threshold
    knots = edges[low], edges[high]
    below = above = 0.0
    best_gain = 0.0
    for halvings in range(5, -1, -1):
        fraction = settings["max_ramp_fraction"] / 2**halvings if halvings < 5 else 0.0
        while low and below + _unpack(histogram[low])[1] < fraction * left_curvature:
            below += _unpack(histogram[low])[1]
            low -= 1
        max_above = fraction * (total_curvature - left_curvature)
        while high + 1 < len(edges) and above + _unpack(histogram[high])[1] < max_above:
            above += _unpack(histogram[high])[1]
            high += 1
        slope = 1 / (edges[high] - edges[low])
        covariance = mean = second_moment = 0.0
        for index in range(low, len(edges)):
            gradient, curvature = _unpack(histogram[index])
            value = min((edges[index] - edges[low]) * slope, 1.0)
            covariance += gradient * value
            mean += curvature * value / total_curvature
            second_moment += curvature * value * value
        variance = second_moment - total_curvature * mean**2
        gain = (covariance - total_gradient * mean) ** 2 / (variance + settings["ridge"])
        best_gain = max(best_gain, gain)
        if gain >= best_gain - settings["ramp_tolerance"] * settings["noise_variance"]:
            knots = edges[low], edges[high]
    return knots


@kernel(
    nb.int64(
        nb.uint8[:, ::1],  # bins
        nb.int64[::1],  # offsets
        nb.float64[::1],  # edges
        nb.boolean[::1],  # is_category
        nb.int64[::1],  # packed
        nb.float64[:, ::1],  # gain_factors
        nb.from_dtype(TREE_SETTINGS_DTYPE)[::1],  # settings_array
        nb.int32[:, ::1],  # term_variables
        nb.float64[:, :, ::1],  # term_knots
        nb.float64[::1],  # coef
    ),
    deferred=True,
)
def grow_tree(
    bins: np.ndarray,
    offsets: np.ndarray,
    edges: np.ndarray,
    is_category: np.ndarray,
    packed: np.ndarray,
    gain_factors: np.ndarray,
    settings_array: np.ndarray,
    term_variables: np.ndarray,
    term_knots: np.ndarray,
    coef: np.ndarray,
) -> int:
    """Grow a tree, write the smaller child of each split as a term, and return their number.

    `bins` has shape (n_rows, n_variables). The left `edges` of a variable's bins start at its entry
    in `offsets`. Random `gain_factors`, of shape (2 * max_splits + 1, n_variables), multiply the
    gains of each node, and zero excludes a variable. `term_variables` has shape
    (max_splits, max_degree), and is padded with -1. `term_knots` has a further axis for the knots.
    """
    settings = settings_array[0]
    max_splits, max_degree, n_knots = term_knots.shape
    n_rows, n_variables = bins.shape
    n_leaves = max_splits + 1
    histograms = np.empty((n_leaves, offsets[-1]), np.int64)
    # By leaf: the range of `rows`, the packed sum, and the variable and threshold of its split.
    starts, ends, totals, split_variables, thresholds, parents = np.zeros((6, n_leaves), np.int64)
    gains = np.zeros(n_leaves)
    leaf_variables = np.full((n_leaves, max_degree), -1, np.int64)
    leaf_knots = np.zeros((n_leaves, max_degree, n_knots))
    rows = np.empty(n_rows, np.uint32)
    moved_rows = np.empty(n_rows, np.uint32)
    order, sorted_histogram, is_moved = np.zeros((3, MAX_BINS), np.int64)
    keys = np.zeros(MAX_BINS)
    for row in range(n_rows):
        rows[row] = row
        totals[0] += packed[row]
    ends[0] = n_rows
    coef[0] = _compute_mean(totals[0])
    n_splits = 0

    # A split keeps its larger child in the slot `parent`, and moves the smaller one to a new slot.
    parent = 0
    for child in range(n_leaves):
        if child:
            parent = 0
            for leaf in range(child):
                if gains[leaf] > gains[parent] * (1 + _TIE_TOLERANCE):
                    parent = leaf
            if gains[parent] <= 0:
                break
            n_splits = child
            parents[child] = parent
            variable = split_variables[parent]
            threshold = thresholds[parent]
            histogram = histograms[parent, offsets[variable] : offsets[variable + 1]]
            n_bins = len(histogram)
            for index in range(n_bins):
                order[index] = index
            if is_category[variable]:
                n_bins, _ = _sort_levels(
                    histogram, totals[parent], settings["level_ridge"], order, keys
                )
            left = 0
            for index in range(threshold):
                left += histogram[order[index]]
            moves_left = 2 * _unpack(left)[1] < _unpack(totals[parent])[1]
            totals[child] = left if moves_left else totals[parent] - left
            # Each child's value is shrunk toward its parent's.
            parent_value = coef[parent]
            parent_mean = _compute_mean(totals[parent])
            for leaf, total in (child, totals[child]), (parent, totals[parent] - totals[child]):
                gradient, curvature = _unpack(total)
                change = (gradient - curvature * parent_mean) / (curvature + settings["ridge"])
                coef[leaf] = parent_value + change
            for index in range(len(histogram)):
                is_moved[index] = 0
            for index in range(n_bins):
                is_moved[order[index]] = (index < threshold) == moves_left

            slot = 0
            while leaf_variables[parent, slot] not in (variable, -1):
                slot += 1
            parent_knots = leaf_knots[parent, slot]
            child_knots = leaf_knots[child, slot]
            levels_per_knot = settings["levels_per_knot"]
            if leaf_variables[parent, slot] < 0:
                leaf_variables[parent, slot] = variable
                if is_category[variable]:
                    for index in range(len(histogram)):
                        parent_knots[index // levels_per_knot] += 1 << (index % levels_per_knot)
                else:
                    for index, knot in enumerate(_UNBOUNDED_KNOTS):
                        parent_knots[index] = knot
            for factor in range(max_degree):
                leaf_variables[child, factor] = leaf_variables[parent, factor]
                for index in range(n_knots):
                    leaf_knots[child, factor, index] = leaf_knots[parent, factor, index]
            if is_category[variable]:
                for index in range(n_knots):
                    child_knots[index] = 0
                for index in range(len(histogram)):
                    bit = is_moved[index] << (index % levels_per_knot)
                    child_knots[index // levels_per_knot] += bit
                    parent_knots[index // levels_per_knot] -= bit
            else:
                left_knots, right_knots = parent_knots, child_knots
                if moves_left:
                    left_knots, right_knots = child_knots, parent_knots
                variable_edges = edges[offsets[variable] : offsets[variable + 1]]
                low, high = _widen_threshold(
                    histogram, variable_edges, totals[parent], threshold, settings
                )
                left_knots[2] = right_knots[0] = low
                left_knots[3] = right_knots[1] = high
            for factor in range(max_degree):
                term_variables[child - 1, factor] = leaf_variables[child, factor]
                for index in range(n_knots):
                    term_knots[child - 1, factor, index] = leaf_knots[child, factor, index]
            if child == max_splits:
                break

            # This partition has no branch that depends on the data.
            end = np.uint64(starts[parent])
            n_moved = np.uint64(0)
            for row in rows[starts[parent] : ends[parent]]:
                moves = np.uint64(is_moved[bins[row, variable]])
                rows[end] = moved_rows[n_moved] = row
                end += np.uint64(1) - moves
                n_moved += moves
            for index in range(n_moved):
                rows[end + np.uint64(index)] = moved_rows[np.uint64(index)]
            ends[child] = ends[parent]
            starts[child] = ends[parent] = end
            totals[parent] -= totals[child]

        child_histogram = histograms[child]
        _fill_histogram(child_histogram, bins, offsets, packed, rows[starts[child] : ends[child]])
        if child:
            parent_histogram = histograms[parent]
            for index in range(len(child_histogram)):
                parent_histogram[index] -= child_histogram[index]

        for node in range(max(2 * child - 1, 0), 2 * child + 1):
            leaf = parent if node % 2 else child
            gains[leaf] = 0
            if _unpack(totals[leaf])[1] < 2 * settings["min_leaf_curvature"]:
                continue
            for variable in range(n_variables):
                is_allowed = False
                for factor in range(max_degree):
                    is_allowed |= leaf_variables[leaf, factor] in (variable, -1)
                if not (is_allowed and gain_factors[node, variable]):
                    continue
                histogram = histograms[leaf, offsets[variable] : offsets[variable + 1]]
                stride = 1 + (settings["threshold_stride"] - 1) * len(histogram) // MAX_BINS
                null_gain = 0.0
                if is_category[variable]:
                    n_bins, degrees_of_freedom = _sort_levels(
                        histogram, totals[leaf], settings["level_ridge"], order, keys
                    )
                    for index in range(n_bins):
                        sorted_histogram[index] = histogram[order[index]]
                    histogram = sorted_histogram[:n_bins]
                    stride = 1
                    null_gain = _NULL_GAIN_PER_LEVEL * max(degrees_of_freedom - 2, 0)
                first = int(1e6 * gain_factors[node, variable]) % stride
                gain, threshold = _find_threshold(histogram, totals[leaf], stride, first, settings)
                gain -= null_gain * settings["noise_variance"]
                gain *= gain_factors[node, variable]
                if gain > gains[leaf]:
                    gains[leaf] = gain
                    split_variables[leaf] = variable
                    thresholds[leaf] = threshold
    # A term adds the difference between its leaf and the one that it was split from.
    for child in range(n_splits, 0, -1):
        coef[child] -= coef[parents[child]]
    return n_splits
