"""Compiles a `Space` into the arrays that a scan reads: atoms, axes, grids and explicit terms.

In this package, an axis is a list of atoms of one variable. A block is a pair of axes, or
`NO_AXIS` and one axis, and contains every product of one atom from each.
"""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from splinehal.basis.atoms import (
    make_clipped_linear_atoms,
    make_indicator_atoms,
    make_ispline_atoms,
    make_polynomial_atoms,
    make_truncated_power_atoms,
)
from splinehal.basis.design.base import Design, evaluate_atoms
from splinehal.basis.evaluation import CLIPPED_LINEAR, ISPLINE
from splinehal.basis.space import SmoothTermSpec, Space
from splinehal.basis.terms import NO_ATOM, build_tensor_factors, find_unique_rows, is_polynomial
from splinehal.basis.variation import compute_atom_norm
from splinehal.exceptions import Parameter, TooLargeError
from splinehal.utils.linalg import TINY

# An atom's root mean square counts as at least this fraction of its maximum. In a skewed column it
# is far lower, and a product of such atoms would be huge at a new row that is extreme in each.
_MIN_RMS_RATIO = 0.3
# Limits on the number of terms: in the dictionary, in one block of two axes, and in explicit lists.
MAX_DICTIONARY_TERMS = 500_000_000
_MAX_PAIR_TERMS = 1_200_000
_MAX_EXPLICIT_TERMS = 20_000_000
# The limit on the knots of a monotone term above order 0, which has atoms of every width.
_MAX_MONOTONE_KNOTS = 32
# The limit on the levels of one category that are initial parents of a greedy expansion.
_MAX_INITIAL_PARENT_LEVELS = 4

# The index of an absent or empty axis.
NO_AXIS = -1
# The atoms that an axis includes. "interior" omits the polynomials that `drop_edges` excludes.
AtomFilter = Literal["all", "polynomial", "interior"]


@dataclass(frozen=True)
class TensorGrid:
    """The products of each parent term with each term of each block.

    `parents` holds factors, of shape (n_parents, degree). `blocks` has shape (n_blocks, 2).
    """

    parents: np.ndarray
    blocks: np.ndarray


@dataclass(frozen=True)
class ExplicitTermBlock:
    """Terms that are enumerated as `factors`, of shape (n_terms, degree).

    With `has_joint_knots`, the first two factors have their knots at an observed point, and the
    others are the same in every term. A nonzero `monotone_direction` is the sign of every
    coefficient.
    """

    factors: np.ndarray
    has_joint_knots: bool = False
    monotone_direction: int = 0


@dataclass(frozen=True)
class GreedyExpansionSpec:
    """Terms in the fit may be multiplied by an atom of one of `axes`, up to `max_degree`.

    The atoms `initial_parents` may be extended even if they are not in the fit.
    """

    axes: np.ndarray
    initial_parents: np.ndarray
    max_degree: int


class DictionaryIndex:
    """The penalized terms of a space, as indices into one array of distinct atoms.

    Attributes
    ----------
    atoms : ndarray of shape (n_atoms,)
        The distinct atoms.
    weights : ndarray of shape (n_atoms,)
        The penalty weight of each atom.
    axes : list of ndarray
        The atom indices of each axis.
    grids : list of TensorGrid
        The terms that are scored from binned moments.
    explicit_blocks : list of ExplicitTermBlock
        The terms that are enumerated.
    greedy_expansion : GreedyExpansionSpec or None
        How terms in the fit may be extended.
    unpenalized_factors : ndarray of shape (n_unpenalized, degree)
        The factors of the unpenalized terms.
    n_terms : int
        The number of terms in `grids` and `explicit_blocks`.
    """

    def __init__(self, space: Space, design: Design) -> None:
        self._space = space
        self._design = design
        self._atom_sets = [space.unpenalized_terms.atoms]
        self._n_atoms = len(space.unpenalized_terms.atoms)
        self._axis_indices: dict[tuple[object, ...], int] = {}
        self._n_explicit_terms = 0
        self.n_terms = 0
        self.axes: list[np.ndarray] = []
        self.grids: list[TensorGrid] = []
        self.explicit_blocks: list[ExplicitTermBlock] = []
        self.greedy_expansion: GreedyExpansionSpec | None = None
        for spec in space.term_specs:
            self._add_smooth_term(spec)
        self._deduplicate_atoms()
        self.weights = _compute_atom_weights(self.atoms, space)

    def _register_atoms(self, atoms: np.ndarray) -> np.ndarray:
        """Append `atoms`, and return their indices."""
        self._atom_sets.append(atoms)
        self._n_atoms += len(atoms)
        return np.arange(self._n_atoms - len(atoms), self._n_atoms, dtype=np.int32)

    def _get_or_create_axis(
        self, spec: SmoothTermSpec, variable: int, degree: int, atom_filter: AtomFilter = "all"
    ) -> int:
        """Return the index of the axis of `variable` in terms of `degree`, or `NO_AXIS`."""
        if not self._space.marginals[variable].is_continuous:
            # One axis serves every degree and filter.
            degree = 1
            atom_filter = "all"
        key = (id(spec), variable, spec.get_knot_count(variable, degree), atom_filter)
        if key not in self._axis_indices:
            atoms = self._make_axis_atoms(spec, variable, degree, atom_filter)
            if len(atoms):
                self._axis_indices[key] = len(self.axes)
                self.axes.append(self._register_atoms(atoms))
            else:
                self._axis_indices[key] = NO_AXIS
        return self._axis_indices[key]

    def _make_axis_atoms(
        self, spec: SmoothTermSpec, variable: int, degree: int, atom_filter: AtomFilter
    ) -> np.ndarray:
        marginal = self._space.marginals[variable]
        weighting = self._space.penalty_weighting
        is_two_sided = weighting is not None
        if not marginal.is_continuous:
            return make_indicator_atoms(variable, marginal, is_two_sided)
        knots = spec.select_knots(variable, degree, marginal)
        if weighting and weighting.widths:
            return make_clipped_linear_atoms(variable, knots, weighting.widths)
        atoms = make_truncated_power_atoms(variable, spec.orders[variable], knots, is_two_sided)
        if atom_filter == "polynomial":
            return atoms[is_polynomial(atoms)]
        if atom_filter == "interior":
            return atoms[~is_polynomial(atoms) | (atoms["power"] < spec.drop_edges)]
        return atoms

    def _add_smooth_term(self, spec: SmoothTermSpec) -> None:
        stratum = [self._register_atoms(atom[None]) for atom in spec.stratum]
        if stratum:
            self._add_explicit_block(ExplicitTermBlock(build_tensor_factors(stratum)))
        if spec.monotone_direction:
            self._add_monotone_terms(spec, stratum)
            return
        self._add_tensor_products(spec, stratum)
        if spec.max_greedy_degree:
            self.greedy_expansion = self._build_greedy_expansion(spec)

    def _add_tensor_products(self, spec: SmoothTermSpec, stratum: list[np.ndarray]) -> None:
        blocks_by_parent_axes: dict[tuple[int, ...], list[tuple[int, ...]]] = defaultdict(list)
        for subset in spec.iter_variable_subsets():
            for axes in self._decompose_subset(spec, subset, stratum):
                if NO_AXIS in axes:
                    continue
                # A scan bins the rows, so a variable that is integrated over must be in the parent.
                integrated_axes = {
                    axis
                    for axis, variable in zip(axes, subset, strict=True)
                    if variable in self._design.nodes
                }
                row_axes = [axis for axis in axes if axis not in integrated_axes]
                if row_axes:
                    self._count_terms(
                        [len(self.axes[axis]) for axis in (*integrated_axes, *row_axes)]
                    )
                    parent_axes = (*integrated_axes, *row_axes[:-2])
                    blocks_by_parent_axes[parent_axes].append((NO_AXIS, *row_axes)[-2:])
                else:
                    factors = build_tensor_factors([*stratum, self.axes[axes[0]]])
                    self._add_explicit_block(ExplicitTermBlock(factors))
        for parent_axes, blocks in blocks_by_parent_axes.items():
            parents = build_tensor_factors([*stratum, *(self.axes[axis] for axis in parent_axes)])
            self.grids.append(TensorGrid(parents, np.array(blocks)))

    def _build_greedy_expansion(self, spec: SmoothTermSpec) -> GreedyExpansionSpec:
        variables = spec.required_variables + spec.other_variables
        axes = np.array(
            [self._get_or_create_axis(spec, variable, degree=2) for variable in variables], int
        )
        parent_atoms = np.concatenate(
            [self._make_initial_parents(spec, variable) for variable in variables]
        )
        max_degree = spec.max_greedy_degree + len(spec.required_variables)
        return GreedyExpansionSpec(
            axes[axes != NO_AXIS], self._register_atoms(parent_atoms), max_degree
        )

    def _make_initial_parents(self, spec: SmoothTermSpec, variable: int) -> np.ndarray:
        """Return atoms whose extensions detect an interaction that has no main effects."""
        marginal = self._space.marginals[variable]
        if not marginal.is_continuous:
            return make_indicator_atoms(variable, marginal)[:_MAX_INITIAL_PARENT_LEVELS]
        if spec.orders[variable]:
            return make_polynomial_atoms(variable, 1)
        knots = spec.select_knots(variable, 2, marginal)
        middle = len(knots) // 2
        return make_truncated_power_atoms(variable, 0, knots[middle : middle + 1])

    def _decompose_subset(
        self, spec: SmoothTermSpec, subset: tuple[int, ...], stratum: list[np.ndarray]
    ) -> list[tuple[int, ...]]:
        """Return the tensor products that cover the terms of `subset`, as one axis per variable.

        Terms with joint knots form no tensor product, and are added to `explicit_blocks` instead.
        """
        degree = len(subset)
        joint_variables = [
            variable
            for variable in subset
            if self._space.marginals[variable].is_continuous
            and not self._space.marginals[variable].is_axis
            and spec.uses_all_knots(variable, degree)
        ]

        def get_axis(variable: int, atom_filter: AtomFilter) -> int:
            return self._get_or_create_axis(spec, variable, degree, atom_filter)

        if len(joint_variables) < 2:
            keeps_edges = spec.drop_edges is None or degree == 1
            filters: list[AtomFilter] = ["all"] if keeps_edges else ["interior", "polynomial"]
            return [
                tuple(get_axis(variable, atom_filter) for variable in subset)
                for atom_filter in filters
            ]

        def get_cofactor_axis(variable: int) -> int:
            """Return the axis of `variable` in a term where it has no joint knot."""
            return get_axis(variable, "polynomial" if variable in joint_variables else "all")

        for n_joint in range(2, len(joint_variables) + 1):
            for joint_subset in itertools.combinations(joint_variables, n_joint):
                cofactor_axes = [
                    get_cofactor_axis(variable)
                    for variable in subset
                    if variable not in joint_subset
                ]
                if NO_AXIS not in cofactor_axes:
                    cofactors = [*stratum, *(self.axes[axis] for axis in cofactor_axes)]
                    self._add_joint_knot_terms(spec, joint_subset, cofactors)
        # In the remaining terms, at most one of `joint_variables` has a knot.
        return [
            tuple(
                get_axis(variable, "all")
                if variable == knot_variable
                else get_cofactor_axis(variable)
                for variable in subset
            )
            for knot_variable in joint_variables
        ]

    def _add_joint_knot_terms(
        self, spec: SmoothTermSpec, variables: tuple[int, ...], cofactors: list[np.ndarray]
    ) -> None:
        """Add a term for each observed point of `variables`, times each product of `cofactors`."""
        orders = np.array([spec.orders[variable] for variable in variables])
        points = np.unique(self._design.values[list(variables)].T, axis=0)
        is_above_min = points > points.min(axis=0)
        is_below_max = points < points.max(axis=0)
        is_valid_knot = is_above_min & (is_below_max | (orders == 0))
        points = points[is_valid_knot.all(axis=1)]
        joint_factors = []
        for variable, order, knots in zip(variables, orders, points.T, strict=True):
            atom_indices = self.axes[self._get_or_create_axis(spec, variable, len(variables))]
            all_knots = self._space.marginals[variable].select_knots(None, order)
            # The axis starts with `order` polynomials.
            joint_factors.append(atom_indices[order + np.searchsorted(all_knots, knots)])
        if not len(points):
            return
        for parent in build_tensor_factors(cofactors):
            factors = np.column_stack([*joint_factors, np.tile(parent, (len(points), 1))])
            self._add_explicit_block(
                ExplicitTermBlock(factors, has_joint_knots=len(variables) == 2)
            )

    def _add_monotone_terms(self, spec: SmoothTermSpec, stratum: list[np.ndarray]) -> None:
        for variable in spec.named_variables + spec.other_variables:
            marginal = self._space.marginals[variable]
            order = spec.orders[variable]
            knots = spec.select_knots(variable, 1, marginal)
            if order:
                if variable not in spec.explicit_knots and len(knots) > _MAX_MONOTONE_KNOTS:
                    knots = marginal.select_knots(_MAX_MONOTONE_KNOTS, order)
                knots = knots[knots < 1]
            if marginal.is_continuous:
                atoms = make_ispline_atoms(variable, order, knots)
            else:
                atoms = make_polynomial_atoms(variable, 1)
            factors = build_tensor_factors([self._register_atoms(atoms), *stratum])
            self._add_explicit_block(
                ExplicitTermBlock(factors, monotone_direction=spec.monotone_direction)
            )

    def _add_explicit_block(self, block: ExplicitTermBlock) -> None:
        self._n_explicit_terms += len(block.factors)
        self._count_terms([len(block.factors)])
        self.explicit_blocks.append(block)

    def _count_terms(self, shape: list[int]) -> None:
        """Add a tensor product of `shape` to `n_terms`, and raise if a limit is exceeded."""
        self.n_terms += math.prod(shape)
        if (
            self.n_terms > MAX_DICTIONARY_TERMS
            or self._n_explicit_terms > _MAX_EXPLICIT_TERMS
            or (len(shape) > 1 and shape[-1] * shape[-2] > _MAX_PAIR_TERMS)
        ):
            raise TooLargeError(
                "The dictionary is too large for memory: the limits are "
                f"{MAX_DICTIONARY_TERMS:,} terms, {_MAX_EXPLICIT_TERMS:,} joint knots, and "
                f"{_MAX_PAIR_TERMS:,} terms for one pair of columns.",
                (
                    "Lower ",
                    Parameter("n_knots"),
                    " or ",
                    Parameter("max_degree"),
                    ", or leave them at 'auto'.",
                ),
            )

    def _deduplicate_atoms(self) -> None:
        """Set `atoms` to the distinct registered atoms, and update every atom index."""
        atoms = np.concatenate(self._atom_sets)
        first_indices, inverse_indices = find_unique_rows(atoms)
        self.atoms = atoms[first_indices]
        # The last entry maps `NO_ATOM` to itself.
        new_indices = np.append(inverse_indices, NO_ATOM).astype(np.int32)
        self.axes = [new_indices[axis] for axis in self.axes]
        self.grids = [TensorGrid(new_indices[grid.parents], grid.blocks) for grid in self.grids]
        self.explicit_blocks = [
            replace(block, factors=new_indices[block.factors]) for block in self.explicit_blocks
        ]
        self.unpenalized_factors = new_indices[self._space.unpenalized_terms.factors]
        if self.greedy_expansion:
            initial_parents = new_indices[self.greedy_expansion.initial_parents]
            self.greedy_expansion = replace(self.greedy_expansion, initial_parents=initial_parents)


def _compute_atom_weights(atoms: np.ndarray, space: Space) -> np.ndarray:
    """Return the penalty weight of each atom under `space.penalty_weighting`."""
    weights = np.ones(len(atoms))
    weighting = space.penalty_weighting
    if weighting is None:
        for index in np.flatnonzero(np.isin(atoms["kind"], (CLIPPED_LINEAR, ISPLINE))):
            weights[index] = compute_atom_norm(atoms[index])
        return weights
    sort_order = np.argsort(atoms["variable"], kind="stable")
    variables, starts = np.unique(atoms["variable"][sort_order], return_index=True)
    for variable, indices in zip(variables, np.split(sort_order, starts[1:]), strict=False):
        marginal = space.marginals[variable].downsampled
        matrix = evaluate_atoms(atoms[indices], marginal.values)
        support_mass = np.maximum((matrix > 0) @ marginal.mass, TINY)
        rms = np.sqrt(matrix**2 @ marginal.mass / support_mass)
        scaled_rms = weighting.factor_cost * np.maximum(rms, _MIN_RMS_RATIO * matrix.max(axis=1))
        weights[indices] = np.where(scaled_rms > 0, scaled_rms, 1.0)
    return weights
