"""Regression trees on binned variables, as splines with a term for each split."""

from collections.abc import Sequence

import numpy as np

from splinehal.basis.evaluation import (
    ATOM_DTYPE,
    CLIPPED_LINEAR,
    LEFT_POWER,
    LEVEL_SET,
    LEVELS_PER_KNOT,
    RIGHT_POWER,
    TRAPEZOID,
)
from splinehal.basis.marginals import Marginal
from splinehal.basis.terms import NO_ATOM, Spline, Terms
from splinehal.solver.boosting.config import BoostingConfig
from splinehal.solver.boosting.kernels import (
    CURVATURE_BITS,
    MAX_BINS,
    TREE_SETTINGS_DTYPE,
    grow_tree,
)
from splinehal.utils.linalg import TINY

# The absolute values of the quantized gradients, and the quantized curvatures, have this sum.
_QUANTIZED_TOTAL = 2.0 ** (CURVATURE_BITS - 2)
# The number of the widest gaps that get a bin edge, which separates outliers and special codes.
_N_GAP_EDGES = 6
_N_KNOTS = ATOM_DTYPE["knots"].shape[0]


def can_split(marginal: Marginal) -> bool:
    """Whether a tree can split the variable. A category needs a bin for each code from -1."""
    has_too_many_levels = marginal.is_category and marginal.values[-1] + 2 > MAX_BINS
    return not (marginal.is_constant or marginal.is_axis or has_too_many_levels)


def _compute_bin_edges(marginal: Marginal) -> np.ndarray:
    if marginal.is_category:
        return np.arange(-1, marginal.values[-1] + 1)
    if not marginal.is_continuous:
        return np.array([0.0, 1.0])
    quantiles = marginal.select_knots(MAX_BINS - 1 - _N_GAP_EDGES, 0)
    widest_gaps = np.diff(marginal.support).argsort(kind="stable")[-_N_GAP_EDGES:]
    # A group mean can exceed some of its rows, so their bin starts in the middle of the gap.
    gap_ends = marginal.support[widest_gaps + 1]
    gap_centers = (marginal.support[widest_gaps] + gap_ends) / 2
    return np.unique(np.r_[0.0, quantiles, gap_centers[~np.isin(gap_ends, quantiles)]])


class BinnedVariables:
    """The bins of those `variables` that a tree can split, at the columns of `values`.

    Attributes
    ----------
    indices : ndarray of shape (n_variables,)
        The indices of the variables in `values` and `marginals`.
    bins : ndarray of shape (n_rows, n_variables)
        The bin of each row.
    edges, offsets : ndarray
        The left edges of all bins, and the index of the first edge of each variable.
    """

    def __init__(
        self, values: np.ndarray, marginals: Sequence[Marginal], variables: Sequence[int]
    ) -> None:
        self.indices = np.array([index for index in variables if can_split(marginals[index])], int)
        marginals = [marginals[index] for index in self.indices]
        edges = [_compute_bin_edges(marginal) for marginal in marginals]
        self.edges = np.concatenate([np.zeros(0), *edges])
        self.offsets = np.cumsum([0, *map(len, edges)])
        self.is_category = np.array([marginal.is_category for marginal in marginals], bool)
        self.is_continuous = np.array([marginal.is_continuous for marginal in marginals], bool)
        self.bins = np.empty((values.shape[1], len(edges)), np.uint8)
        for column, variable in enumerate(self.indices):
            self.bins[:, column] = np.searchsorted(edges[column][1:], values[variable], "right")


class TreeGrower:
    """Fits a reproducible sequence of randomized trees to `rows` of `variables`."""

    def __init__(self, variables: BinnedVariables, rows: np.ndarray) -> None:
        self._variables = variables
        self._bins = variables.bins[rows]
        self._rng = np.random.default_rng(0)

    def fit_tree(
        self, residuals: np.ndarray, curvatures: np.ndarray, config: BoostingConfig
    ) -> Spline:
        """Fit a Newton step. Its terms are the constant and the smaller child of each split."""
        variables = self._variables
        rng = self._rng
        total_residual = max(np.abs(residuals).sum(), TINY)
        total_curvature = max(curvatures.sum(), TINY)
        gradients = residuals / total_residual * _QUANTIZED_TOTAL
        quantized_curvatures = curvatures / total_curvature * _QUANTIZED_TOTAL
        # A row with a gradient needs a positive curvature, or its level would seem to be empty.
        packed = (gradients.astype(np.int64) << CURVATURE_BITS) + 1
        packed += quantized_curvatures.astype(np.int64)
        row_curvature = _QUANTIZED_TOTAL / len(packed)
        settings = (
            config.min_leaf_rows * row_curvature,
            config.ridge_rows * row_curvature,
            config.level_ridge_rows * row_curvature,
            gradients @ gradients / _QUANTIZED_TOTAL,
            config.ramp_tolerance,
            config.max_ramp_fraction,
            config.threshold_stride,
            LEVELS_PER_KNOT,
        )
        shape = (2 * config.max_splits + 1, len(variables.indices))
        uniforms = rng.random(shape)
        is_considered = uniforms <= uniforms.min(axis=1, keepdims=True, initial=1).clip(
            config.variable_fraction
        )
        gain_factors = is_considered * rng.lognormal(0, config.gain_noise, shape)

        indices = np.full((config.max_splits + 1, config.max_degree), NO_ATOM, np.int32)
        knots = np.empty((*indices.shape, _N_KNOTS))
        coef = np.empty(len(indices))
        n_splits = grow_tree(
            self._bins,
            variables.offsets,
            variables.edges,
            variables.is_category,
            packed,
            gain_factors,
            np.array([settings], TREE_SETTINGS_DTYPE),
            indices[1:],
            knots[1:],
            coef,
        )
        factors = indices[: n_splits + 1]
        has_atom = factors != NO_ATOM
        atoms = self._build_atoms(factors[has_atom], knots[: n_splits + 1][has_atom])
        factors[has_atom] = np.arange(len(atoms))
        terms = Terms(atoms, factors, np.zeros(len(factors), np.int32))
        return Spline(terms, coef[: n_splits + 1] * (total_residual / total_curvature))

    def _build_atoms(self, indices: np.ndarray, knots: np.ndarray) -> np.ndarray:
        """Build the atoms of `variables[indices]`, in the simplest kind that represents each."""
        is_category = self._variables.is_category[indices]
        is_falling = ~is_category & (knots[:, 0] < 0)
        is_rising = ~is_category & (knots[:, 2] > 1)
        is_binary = ~(is_category | self._variables.is_continuous[indices])
        knots[is_falling, :2] = knots[is_falling, 3:1:-1]
        knots[is_falling | is_rising, 2:] = 0
        knots[is_binary, 1] = 0
        kinds = np.where(is_category, LEVEL_SET, TRAPEZOID)
        kinds[is_falling | is_rising] = CLIPPED_LINEAR
        kinds[is_binary & is_rising] = RIGHT_POWER
        kinds[is_binary & is_falling] = LEFT_POWER
        atoms = np.empty(len(indices), ATOM_DTYPE)
        atoms["variable"] = self._variables.indices[indices]
        atoms["kind"] = kinds
        atoms["power"] = ~is_category
        atoms["knots"] = knots
        return atoms
