"""The small spline space of each ANOVA component, and the selection of the interactions."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from splinehal.basis.design.base import evaluate_atoms
from splinehal.basis.eigenbasis import PenaltyEigenbasis, build_eigenbasis
from splinehal.basis.evaluation import LEVEL
from splinehal.basis.marginals import Marginal
from splinehal.basis.scan.dictionary import argsort_descending
from splinehal.basis.terms import (
    Spline,
    Terms,
    build_tensor_factors,
    concatenate_terms,
    is_polynomial,
)
from splinehal.inference.config import InferenceConfig
from splinehal.model.measure import Measure
from splinehal.utils.linalg import TINY, compute_inverse_factor

# The sorted indices of the variables of a component. The constant has none.
Subset = tuple[int, ...]
# Lower bound on a variance by which a function is standardized.
_MIN_FUNCTION_VARIANCE = 1e-10


class ComponentBasis(NamedTuple):
    """The functions that span the component of `variables`, and their prior.

    Attributes
    ----------
    loadings : ndarray of shape (n_terms, n_functions)
        The coefficients of each function in `terms`.
    values : ndarray of shape (n_functions, n_points)
        The functions at the points of the sample.
    relative_variances, groups : ndarray of shape (n_functions,)
        The prior variance of a coefficient is its relative variance times the scale of its group.
    is_rough : ndarray of shape (n_functions,)
        A mask of the atoms with a jump or a kink, which a projection may omit.
    """

    variables: Subset
    terms: Terms
    loadings: np.ndarray
    values: np.ndarray
    relative_variances: np.ndarray
    groups: np.ndarray
    is_rough: np.ndarray

    def select_functions(self, mask: np.ndarray) -> "ComponentBasis":
        """Return the functions in `mask`, with only the terms that they use."""
        is_used = self.loadings[:, mask].any(axis=1) | (self.terms.degrees == 0)
        return ComponentBasis(
            self.variables,
            self.terms[is_used].drop_unused_atoms(),
            self.loadings[np.ix_(is_used, mask)],
            self.values[mask],
            self.relative_variances[mask],
            self.groups[mask],
            self.is_rough[mask],
        )


class BasisBuilder:
    """Builds the bases for a decomposition of `spline`, at the points of `sample`.

    `sample` is a subsample of `measure`. The bases shrink as `n_outputs` grows, such that the
    size of the covariance of the main effects, for all outputs together, stays about the same.
    """

    def __init__(
        self,
        spline: Spline,
        n_outputs: int,
        marginals: Sequence[Marginal],
        measure: Measure,
        sample: Measure,
        config: InferenceConfig,
    ) -> None:
        self._marginals = marginals
        self._measure = measure
        self._sample = sample
        self._config = config
        self._size_ratio = 1 / math.sqrt(n_outputs)
        n_knots = np.clip(
            config.anova_total_main_knots / max(len(marginals), 1), *config.anova_main_knot_bounds
        )
        self._n_main_knots = math.ceil(self._size_ratio * n_knots)
        self._rough_atoms = _rank_rough_atoms(spline, sample)
        self._factors: dict[tuple[int, int], tuple[PenaltyEigenbasis, np.ndarray]] = {}

    def build_main_effect(self, variable: int) -> ComponentBasis:
        """Combine cubic splines of `variable` with the spline's largest jumps and kinks in it."""
        eigenbasis = build_eigenbasis(variable, self._marginals[variable], self._n_main_knots)
        rough_atoms = self._rough_atoms[self._rough_atoms["variable"] == variable]
        rough_atoms = rough_atoms[: self._n_main_knots // 2]
        atom_terms = Terms.from_tensor_product([np.concatenate([eigenbasis.atoms, rough_atoms])])
        terms = concatenate_terms([Terms.from_tensor_product([]), atom_terms])

        loadings = block_diag(eigenbasis.loadings, np.eye(len(rough_atoms)))
        atom_means = self._measure.design.rmatvec(atom_terms, self._measure.weights[None, None])
        if self._marginals[variable].is_category:
            # Centering within the levels makes the effect orthogonal to a missing-value indicator.
            loadings -= atom_means @ loadings / max(atom_means.sum(), TINY)
        loadings = np.vstack([-atom_means @ loadings, loadings])
        values = loadings.T @ self._sample.design.build_matrix(terms)
        # The prior is on functions of unit variance, which the splines already are.
        n_splines = len(eigenbasis.variances)
        scales = np.sqrt((values**2 @ self._sample.weights).clip(_MIN_FUNCTION_VARIANCE))
        if self._marginals[variable].is_continuous:
            scales[:n_splines] = 1
        # The groups are the null space, the other splines, and each of the rough atoms.
        is_penalized = np.arange(n_splines) >= eigenbasis.null_space_size
        return ComponentBasis(
            (variable,),
            terms,
            loadings / scales,
            values / scales[:, None],
            np.r_[eigenbasis.variances, np.ones(len(rough_atoms))],
            np.r_[is_penalized, 2 + np.arange(len(rough_atoms))],
            np.arange(len(values)) >= n_splines,
        )

    def build_interactions(
        self, candidates: Sequence[Subset], degree: int, residuals: np.ndarray
    ) -> list[ComponentBasis]:
        """Build the bases of those `candidates`, all of `degree`, that best explain `residuals`."""
        config = self._config
        candidates = [
            subset
            for subset in candidates
            if math.prod(len(basis.atoms) for basis, _ in self._get_factors(subset))
            <= config.anova_max_interaction_terms
        ]
        scores = np.array([self._score_interaction(subset, residuals) for subset in candidates])
        max_count = config.anova_max_interactions[degree - 2]
        selected = argsort_descending(scores)[: math.ceil(self._size_ratio * max_count)]
        n_functions = min(
            self._size_ratio * max_count * config.anova_functions_per_interaction,
            self._sample.n_effective / 2,
        )
        return [
            self._build_interaction(candidates[index], int(n_functions / len(selected)))
            for index in selected
        ]

    def _get_factors(self, subset: Subset) -> list[tuple[PenaltyEigenbasis, np.ndarray]]:
        """Return the eigenbasis of each variable of an interaction, and its values."""
        n_knots = self._config.anova_interaction_knots[len(subset) - 2]
        for variable in subset:
            if (variable, n_knots) not in self._factors:
                basis = build_eigenbasis(variable, self._marginals[variable], n_knots)
                atom_values = evaluate_atoms(basis.atoms, self._sample.design.values[variable])
                self._factors[variable, n_knots] = basis, basis.loadings.T @ atom_values
        return [self._factors[variable, n_knots] for variable in subset]

    def _score_interaction(self, subset: Subset, residuals: np.ndarray) -> float:
        """Sum the variance that each product of `subset` alone explains, in excess of chance."""
        weights = self._sample.weights
        *leading, last = (values for _, values in self._get_factors(subset))
        products = _multiply_rowwise(leading)
        inner_products = (products * (weights * residuals)[:, None]) @ last.T
        squared_norms = (products**2 * weights) @ (last**2).T
        explained = (inner_products**2).sum(axis=0) / (squared_norms + TINY)
        chance = (residuals**2 @ weights).sum() / self._sample.n_effective
        return float((explained - chance).clip(0).sum())

    def _build_interaction(self, subset: Subset, n_functions: int) -> ComponentBasis:
        """Orthogonalize the smoothest products against the functions of fewer variables."""
        sample = self._sample
        bases, factor_values = zip(*self._get_factors(subset), strict=True)
        # Function 0 of each variable is the constant, which is the sum of its atoms.
        loadings = functools.reduce(
            np.kron, [np.insert(basis.loadings, 0, 1, axis=1) for basis in bases]
        )
        values = _multiply_rowwise([np.insert(rows, 0, 1, axis=0) for rows in factor_values])
        variances = functools.reduce(np.kron, [np.r_[1, basis.variances] for basis in bases])
        indices = build_tensor_factors([np.arange(1 + len(basis.variances)) for basis in bases])
        is_lower_order = (indices == 0).any(axis=1)
        is_penalized = (indices > [basis.null_space_size for basis in bases]).sum(axis=1) > 0
        kept = np.flatnonzero(~is_lower_order)
        kept = kept[argsort_descending(variances[kept] + ~is_penalized[kept])]
        kept = kept[: max(n_functions, (~is_penalized[kept]).sum())]

        # A prior with the weight of one observation bounds the projection in gaps of the data.
        lower_values = values[is_lower_order]
        weighted = lower_values * sample.weights
        ridge = np.r_[0, 1 / (sample.n_effective * variances[is_lower_order][1:])]
        inverse_factor = compute_inverse_factor(weighted @ lower_values.T + np.diag(ridge))
        projection = inverse_factor @ (inverse_factor.T @ (weighted @ values[kept].T))
        return ComponentBasis(
            subset,
            Terms.from_tensor_product([basis.atoms for basis in bases]),
            loadings[:, kept] - loadings[:, is_lower_order] @ projection,
            values[kept] - projection.T @ lower_values,
            variances[kept],
            is_penalized[kept].astype(int),
            np.zeros(len(kept), bool),
        )


def list_candidates(
    term_subsets: set[Subset], lower_order_subsets: Sequence[Subset]
) -> list[Subset]:
    """List the extensions by one variable of `lower_order_subsets` that some term contains."""
    variable_sets = [set(subset) for subset in term_subsets]
    extensions = {
        tuple(sorted({*lower, variable}))
        for lower, variables in itertools.product(lower_order_subsets, variable_sets)
        if variables.issuperset(lower)
        for variable in variables.difference(lower)
    }
    return sorted(extensions)


def _multiply_rowwise(matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Return every product of one row from each of `matrices`, in the order of `np.kron`."""
    return functools.reduce(
        lambda left, right: (left[:, None] * right).reshape(-1, right.shape[1]), matrices
    )


def _rank_rough_atoms(spline: Spline, sample: Measure) -> np.ndarray:
    """Return the atoms with a jump or a kink, by descending total size of their terms."""
    terms = spline.terms
    atoms = terms.atoms
    is_rough = (atoms["power"] <= 1) & (atoms["kind"] != LEVEL) & ~is_polynomial(atoms)
    has_rough_atom = terms.gather_atom_values(is_rough, False).any(axis=1)
    terms = terms[has_rough_atom]
    term_std = sample.design.compute_term_std(
        Spline(terms, spline.coef[has_rough_atom]), sample.weights
    )
    # `NO_ATOM` indexes the extra last entry.
    sizes = np.zeros(len(atoms) + 1)
    np.add.at(sizes, terms.factors, term_std[:, None])
    sizes = sizes[:-1] * is_rough
    return atoms[argsort_descending(sizes)[: np.count_nonzero(sizes)]]
