"""Eigenbases of a roughness penalty, and their tensor products, for penalized splines.

The basis functions are the principal components of a random function whose second derivative is
white noise. A diagonal ridge penalty on them is therefore the penalty of a smoothing spline.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from splinehal.basis.atoms import (
    make_complete_bspline_atoms,
    make_indicator_atoms,
    make_polynomial_atoms,
)
from splinehal.basis.design.base import evaluate_atoms
from splinehal.basis.evaluation import LEFT_POWER, RIGHT_POWER
from splinehal.basis.marginals import Marginal
from splinehal.basis.terms import Terms, build_tensor_factors

_DEGREE = 3
# The density of the grid that discretizes the white noise.
_GRID_POINTS_PER_ATOM = 4
# The inner product puts this mass on the grid, and the remainder on the data. Gaps in the data
# then have basis functions too, and therefore a nonzero standard error.
_GRID_MASS = 0.02
# Eigenvalues below this fraction of the largest are dropped. Those of an outcome decay faster,
# because its penalty is on the third derivative.
_MIN_EIGENVALUE_RATIO = 1e-10
_MIN_OUTCOME_EIGENVALUE_RATIO = 1e-14
# The range between these quantiles is the maximum length of a gap in the rank transform.
_CENTRAL_QUANTILE_LEVELS = (0.05, 0.95)
# A gap is truncated if it exceeds that length by this factor.
_GAP_TRUNCATION_FACTOR = 1.001
# The increase of the rank transform over a truncated interval, which keeps it invertible.
_TRUNCATED_INTERVAL_LENGTH = 1e-9


@dataclass(frozen=True)
class PenaltyEigenbasis:
    """Zero-mean functions of one variable, in order of increasing roughness.

    Attributes
    ----------
    atoms : ndarray of shape (n_atoms,)
        The atoms in which the functions are expressed.
    loadings : ndarray of shape (n_atoms, n_functions)
        The coefficients of each function. Those of a continuous variable have unit variance.
    variances : ndarray of shape (n_functions,)
        The relative prior variance of each function under the penalty.
    null_space_size : int
        The number of leading functions with zero roughness: the linear function of a numeric
        variable, also the quadratic of an outcome, or all level contrasts of a category.
    linear_basis : PenaltyEigenbasis or None
        For a continuous variable, the first function alone, expressed in two atoms.
    """

    atoms: np.ndarray
    loadings: np.ndarray
    variances: np.ndarray
    null_space_size: int
    linear_basis: "PenaltyEigenbasis | None" = None

    @property
    def is_outcome(self) -> bool:
        """Whether the variable is continuous and has a quadratic in its null space."""
        return self.linear_basis is not None and self.null_space_size == 2


def build_eigenbasis(variable: int, marginal: Marginal, n_knots: int) -> PenaltyEigenbasis:
    """Return the eigenbasis of `variable`, in cubic splines with at most `n_knots` knots."""
    marginal = marginal.downsampled
    if marginal.is_continuous:
        return _build_spline_eigenbasis(variable, marginal, n_knots)
    return _build_contrast_basis(variable, marginal)


def _build_contrast_basis(variable: int, marginal: Marginal) -> PenaltyEigenbasis:
    """Return the centered indicators of a categorical or binary variable."""
    atoms = make_indicator_atoms(variable, marginal, two_sided=True)
    # The atoms of a binary variable are x and 1 - x, in the reverse order of its values.
    mass = marginal.mass[-len(atoms) :] if marginal.is_category else marginal.mass[::-1]
    probabilities = mass / mass.sum()
    n_functions = len(atoms) if len(atoms) > 2 else len(atoms) - 1
    contrasts = (np.eye(len(atoms)) - probabilities[:, None])[:, :n_functions]
    return PenaltyEigenbasis(atoms, contrasts, np.ones(n_functions), n_functions)


def _build_spline_eigenbasis(variable: int, marginal: Marginal, n_knots: int) -> PenaltyEigenbasis:
    """Return the eigenbasis of a continuous variable.

    Functions are represented by their B-spline coefficients, as columns.
    """
    values, transformed = _compute_rank_transform(marginal)
    n_knots = min(n_knots, 2 * len(marginal.values) - 4)
    transformed_knots = np.arange(1, n_knots + 1) / (n_knots + 1)
    knots = np.interp(transformed_knots, transformed, values)
    if marginal.is_axis:
        knots = marginal.find_nearest_knots(knots)
        transformed_knots = np.interp(knots, values, transformed)
    atoms = make_complete_bspline_atoms(variable, _DEGREE, knots)
    interior_knots = _get_interior_knots(atoms)

    transformed_grid = np.linspace(0, 1, _GRID_POINTS_PER_ATOM * len(atoms))
    grid = np.interp(transformed_grid, transformed, values)
    mass = np.r_[(1 - _GRID_MASS) * marginal.mass, np.full(len(grid), _GRID_MASS / len(grid))]
    matrix = evaluate_atoms(atoms, np.r_[marginal.values, grid])
    gram = (matrix * mass) @ matrix.T

    # The Greville abscissae are the B-spline coefficients of the function x.
    abscissae = interior_knots.mean(axis=1)
    mean = gram.sum(axis=0) @ abscissae
    std = np.sqrt((abscissae - mean) @ gram @ (abscissae - mean))
    null_space_basis = ((abscissae - mean) / std)[:, None]

    # Each column of `green_functions` is the response to an impulse of noise at one grid point.
    if marginal.is_outcome:
        knot_products = interior_knots * np.roll(interior_knots, 1, axis=1)
        quadratic = knot_products.mean(axis=1, keepdims=True)  # The coefficients of x².
        quadratic = _orthogonalize_columns(quadratic, null_space_basis, gram)
        quadratic = quadratic / np.sqrt(quadratic.T @ gram @ quadratic)
        null_space_basis = np.hstack([null_space_basis, quadratic])
        green_functions = _compute_signed_quadratics(interior_knots, grid)
        min_ratio = _MIN_OUTCOME_EIGENVALUE_RATIO
    else:
        transformed_atoms = make_complete_bspline_atoms(variable, _DEGREE, transformed_knots)
        transformed_abscissae = _get_interior_knots(transformed_atoms).mean(axis=1)
        green_functions = np.abs(transformed_abscissae[:, None] - transformed_grid)
        min_ratio = _MIN_EIGENVALUE_RATIO
    green_functions = _orthogonalize_columns(green_functions, null_space_basis, gram)

    null_space_size = null_space_basis.shape[1]
    max_rank = len(atoms) - 1 - null_space_size
    eigenvalues, eigenvectors = np.linalg.eigh(green_functions.T @ gram @ green_functions)
    eigenvalues = eigenvalues[::-1][:max_rank]
    eigenvectors = eigenvectors[:, ::-1][:, :max_rank]
    is_kept = eigenvalues > min_ratio * eigenvalues[0]
    penalized_basis = green_functions @ eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])
    loadings = np.hstack([null_space_basis, penalized_basis])
    variances = np.r_[np.ones(null_space_size), eigenvalues[is_kept] / eigenvalues[0]]
    linear_basis = _build_linear_basis(variable, mean, std)
    return PenaltyEigenbasis(atoms, loadings, variances, null_space_size, linear_basis)


def _build_linear_basis(variable: int, mean: float, std: float) -> PenaltyEigenbasis:
    """Return the function (x - mean) / std, in the atoms x and 1 - x."""
    atoms = np.concatenate(
        [make_polynomial_atoms(variable, 1, kind) for kind in (RIGHT_POWER, LEFT_POWER)]
    )
    return PenaltyEigenbasis(atoms, np.array([[1 - mean], [-mean]]) / std, np.ones(1), 1)


def _get_interior_knots(bspline_atoms: np.ndarray) -> np.ndarray:
    return bspline_atoms["knots"][:, 1 : _DEGREE + 1]


def _orthogonalize_columns(
    columns: np.ndarray, orthonormal_basis: np.ndarray, gram: np.ndarray
) -> np.ndarray:
    """Project the constant and `orthonormal_basis` out of `columns`, under the metric `gram`."""
    columns = columns - gram.sum(axis=0) @ columns
    return columns - orthonormal_basis @ (orthonormal_basis.T @ gram @ columns)


def _compute_signed_quadratics(interior_knots: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return B-spline coefficients that approximate sign(x - c) (x - c)², for each center c.

    `interior_knots` has shape (n_atoms, 3), and the result has shape (n_atoms, n_centers).
    """
    distances = interior_knots[:, None] - centers[:, None]
    quadratics = (distances * np.roll(distances, 1, axis=2)).mean(axis=2)
    return quadratics * np.sign(distances.mean(axis=2))


def _compute_rank_transform(marginal: Marginal) -> tuple[np.ndarray, np.ndarray]:
    """Return points (x, t) of the piecewise linear scale t on which roughness is measured.

    t is the mean of the normalized value and the normalized rank. A gap between values is
    truncated to the central range of the data by removing its middle, so that the remaining
    length is adjacent to the data. Otherwise a spline would have to flatten before the gap.
    """
    values = marginal.values
    cumulative = np.cumsum(marginal.mass)
    ranks = cumulative - marginal.mass / 2
    low, high = values[np.searchsorted(cumulative[:-1], _CENTRAL_QUANTILE_LEVELS)]
    max_gap = high - low if high > low else 1.0
    gaps = np.diff(values)
    clipped_gaps = np.minimum(gaps, max_gap)
    normalized_values = np.r_[0, np.cumsum(clipped_gaps)] / clipped_gaps.sum()
    normalized_ranks = (ranks - ranks[0]) / (ranks[-1] - ranks[0])
    transformed = (normalized_values + normalized_ranks) / 2

    # Add both ends of each removed interval, at nearly the same t.
    wide_gaps = np.flatnonzero(gaps > _GAP_TRUNCATION_FACTOR * max_gap)
    mass_below = cumulative[wide_gaps]
    interval_starts = values[wide_gaps] + mass_below * max_gap
    interval_ends = values[wide_gaps + 1] - (1 - mass_below) * max_gap
    transformed_ends = transformed[wide_gaps] + mass_below * np.diff(transformed)[wide_gaps]
    transformed_starts = transformed_ends - _TRUNCATED_INTERVAL_LENGTH
    return (
        np.sort(np.r_[values, interval_starts, interval_ends]),
        np.sort(np.r_[transformed, transformed_starts, transformed_ends]),
    )


@dataclass(frozen=True)
class SmoothComponent:
    """Tensor products of one function from each of several eigenbases.

    Attributes
    ----------
    eigenbases : tuple of PenaltyEigenbasis
        The eigenbasis of each variable.
    stratum : ndarray
        Atoms that multiply every product.
    function_indices : ndarray of shape (n_products, n_variables)
        The function of each eigenbasis in each product.
    variances : ndarray of shape (n_products,)
        The relative prior variance of each product.
    roughness_masks : ndarray of shape (n_products,)
        Bit j is set if the function of variable j is outside the null space of the penalty.
    """

    eigenbases: tuple[PenaltyEigenbasis, ...]
    stratum: np.ndarray
    function_indices: np.ndarray
    variances: np.ndarray
    roughness_masks: np.ndarray

    @classmethod
    def from_eigenbases(
        cls, eigenbases: Sequence[PenaltyEigenbasis], stratum: np.ndarray, max_products: int
    ) -> "SmoothComponent":
        """Keep all null-space products, then the smoothest others up to `max_products` in total."""
        function_indices = build_tensor_factors(
            [np.arange(len(basis.variances)) for basis in eigenbases]
        )
        factor_variances = []
        roughness_masks = np.zeros(len(function_indices), np.int64)
        for j, (basis, indices) in enumerate(zip(eigenbases, function_indices.T, strict=True)):
            factor_variances.append(basis.variances[indices])
            roughness_masks[indices >= basis.null_space_size] |= 1 << j
        variances = np.prod(factor_variances, axis=0)
        # Rounding to float32 keeps the order of variances that differ only by rounding error.
        sort_order = np.lexsort((-variances.astype(np.float32), roughness_masks > 0))
        kept = sort_order[: max(max_products, (roughness_masks == 0).sum())]
        return cls(
            tuple(eigenbases),
            stratum,
            function_indices[kept],
            variances[kept],
            roughness_masks[kept],
        )

    @property
    def is_truncated_to_linear(self) -> bool:
        """Whether a continuous variable occurs, but only through its linear function."""
        is_continuous = any(basis.linear_basis is not None for basis in self.eigenbases)
        return is_continuous and not self.roughness_masks.any()

    def expand_to_atoms(self, selection: np.ndarray) -> tuple[Terms, np.ndarray]:
        """Express the products that `selection` indexes in atoms of the original variables.

        Returns the terms, and their coefficients with shape (n_terms, n_selected).
        """
        atom_sets = []
        loadings = []
        for basis, indices in zip(self.eigenbases, self.function_indices[selection].T, strict=True):
            if basis.linear_basis is not None and not indices.any():
                basis = basis.linear_basis
            atom_sets.append(basis.atoms)
            loadings.append(basis.loadings[:, indices])
        coef = functools.reduce(_compute_columnwise_kronecker, loadings)
        return Terms.from_tensor_product([*atom_sets, *self.stratum[:, None]]), coef


def _compute_columnwise_kronecker(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (left[:, None] * right).reshape(-1, left.shape[1])
