"""Atoms are functions of one variable. A term is a product of atoms of different variables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from splinehal.basis.evaluation import (
    ATOM_DTYPE,
    LEFT_POWER,
    LEVEL,
    LEVEL_SET,
    LEVELS_PER_KNOT,
    RIGHT_POWER,
)

# The atom index that pads the factors of a term.
NO_ATOM = -1


def make_atoms(variable: Any, kind: int, power: Any, knots: Any) -> np.ndarray:
    """Return one atom per knot, or per row of a 2-D `knots`. The other arguments broadcast."""
    knots = np.asarray(knots, float)
    if knots.ndim != 2:
        knots = knots.reshape(-1, 1)
    atoms = np.zeros(len(knots), ATOM_DTYPE)
    atoms["variable"] = variable
    atoms["kind"] = kind
    atoms["power"] = power
    atoms["knots"][:, : knots.shape[1]] = knots
    return atoms


def is_polynomial(atoms: np.ndarray) -> np.ndarray:
    """Return a mask of the truncated powers that are nonconstant polynomials on [0, 1]."""
    knot = atoms["knots"][..., 0]
    kind = atoms["kind"]
    has_boundary_knot = ((kind == RIGHT_POWER) & (knot == 0)) | ((kind == LEFT_POWER) & (knot == 1))
    return (atoms["power"] > 0) & has_boundary_knot


def is_level_indicator(atoms: np.ndarray) -> np.ndarray:
    """Return a mask of the atoms of categorical variables."""
    return (atoms["kind"] == LEVEL) | (atoms["kind"] == LEVEL_SET)


def get_level_codes(atom: np.void) -> list[int]:
    """Return the category codes at which an atom of the kind `LEVEL_SET` is one."""
    bits = atom["knots"].astype(np.int64)[:, None] >> np.arange(LEVELS_PER_KNOT) & 1
    return (np.flatnonzero(bits) - 1).tolist()


def is_step(atoms: np.ndarray) -> np.ndarray:
    """Return a mask of the piecewise constant atoms of numeric variables."""
    return (atoms["power"] == 0) & ~is_level_indicator(atoms)


def get_row_keys(rows: np.ndarray) -> list[bytes]:
    """Return the bytes of each row, for use as a hashable key."""
    row_size = rows.dtype.itemsize * math.prod(rows.shape[1:])
    return np.ascontiguousarray(rows).view(f"V{row_size}").ravel().tolist()


def find_unique_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the bytewise distinct rows, in order of first occurrence.

    Returns `first_indices` and `inverse_indices`, such that
    `rows[first_indices][inverse_indices]` equals `rows`.
    """
    index_by_key: dict[bytes, int] = {}
    inverse_indices = np.array(
        [index_by_key.setdefault(key, len(index_by_key)) for key in get_row_keys(rows)], np.intp
    )
    running_max = np.maximum.accumulate(inverse_indices)
    return running_max.searchsorted(np.arange(len(index_by_key))), inverse_indices


def normalize_factors(factors: np.ndarray, degree: int) -> np.ndarray:
    """Return `factors` in canonical form: each row descending, and padded to `degree` columns."""
    result = np.full((len(factors), degree), NO_ATOM, np.int32)
    result[:, : factors.shape[1]] = np.sort(factors, axis=1)[:, ::-1][:, :degree]
    return result


def build_tensor_factors(index_sets: Sequence[np.ndarray]) -> np.ndarray:
    """Return the Cartesian product of `index_sets` as factors, of shape (n_terms, n_sets).

    An empty `index_sets` gives the constant term.
    """
    if not index_sets:
        return np.full((1, 1), NO_ATOM, np.int32)
    grids = np.meshgrid(*index_sets, indexing="ij")
    return np.stack([grid.ravel() for grid in grids], axis=1).astype(np.int32)


@dataclass(frozen=True)
class Terms:
    """A sequence of products of atoms.

    Attributes
    ----------
    atoms : ndarray of shape (n_atoms,)
        The atoms, of dtype `ATOM_DTYPE`.
    factors : ndarray of shape (n_terms, max_degree)
        The atom indices of each term, padded with `NO_ATOM`. The constant term has no atoms.
    output_indices : ndarray of shape (n_terms,)
        The output of the risk that each term contributes to, such as a class.
    """

    atoms: np.ndarray
    factors: np.ndarray
    output_indices: np.ndarray

    @classmethod
    def from_factors(cls, atoms: np.ndarray, factors: np.ndarray) -> "Terms":
        """Return terms of output 0, with `factors` normalized."""
        output_indices = np.zeros(len(factors), np.int32)
        return cls(atoms, normalize_factors(factors, factors.shape[1]), output_indices)

    @classmethod
    def from_tensor_product(cls, atom_sets: Sequence[np.ndarray]) -> "Terms":
        """Return every product of one atom from each array of `atom_sets`."""
        ends = np.cumsum([len(atoms) for atoms in atom_sets], dtype=int)
        index_sets = [
            np.arange(end - len(atoms), end) for atoms, end in zip(atom_sets, ends, strict=True)
        ]
        return cls.from_factors(
            np.concatenate([np.zeros(0, ATOM_DTYPE), *atom_sets]), build_tensor_factors(index_sets)
        )

    def __len__(self) -> int:
        return len(self.factors)

    def __getitem__(self, index: Any) -> "Terms":
        return Terms(self.atoms, self.factors[index], self.output_indices[index])

    @property
    def degrees(self) -> np.ndarray:
        """The number of atoms in each term."""
        return (self.factors != NO_ATOM).sum(axis=1)

    def gather_atom_values(self, atom_values: np.ndarray, fill_value: Any) -> np.ndarray:
        """Return `atom_values[factors]`, with `fill_value` where a factor is `NO_ATOM`."""
        return np.append(atom_values, fill_value)[self.factors]

    def has_variable(self, variable: int) -> np.ndarray:
        """Return a mask of the terms that have an atom of `variable`."""
        return self.gather_atom_values(self.atoms["variable"] == variable, False).sum(axis=1) > 0

    def get_variable_subsets(self) -> list[tuple[int, ...]]:
        """Return the sorted variables of each term."""
        variables = np.sort(self.gather_atom_values(self.atoms["variable"], -1), axis=1)
        first_indices, inverse_indices = find_unique_rows(variables)
        subsets = [
            tuple(variable for variable in row if variable >= 0)
            for row in variables[first_indices].tolist()
        ]
        return [subsets[index] for index in inverse_indices.tolist()]

    def repeat_for_outputs(self, outputs: np.ndarray) -> "Terms":
        """Return each term repeated for each index in `outputs`, which varies fastest."""
        factors = np.repeat(self.factors, len(outputs), axis=0)
        return Terms(self.atoms, factors, np.tile(outputs, len(self)).astype(np.int32))

    def drop_unused_atoms(self) -> "Terms":
        """Return the same terms, with only the atoms that they refer to."""
        used_indices = np.unique(self.factors[self.factors != NO_ATOM])
        new_indices = np.searchsorted(used_indices, self.factors)
        factors = np.where(self.factors == NO_ATOM, NO_ATOM, new_indices)
        degree = int(self.degrees.max(initial=1))
        return Terms(
            self.atoms[used_indices], normalize_factors(factors, degree), self.output_indices
        )


def merge_terms(term_sets: Sequence[Terms]) -> tuple[Terms, np.ndarray]:
    """Return the distinct terms in order of occurrence, and the index of each input among them."""
    term_sets = [terms.drop_unused_atoms() for terms in term_sets]
    atoms = np.concatenate([terms.atoms for terms in term_sets])
    first_atoms, atom_indices = find_unique_rows(atoms)
    degree = max(terms.factors.shape[1] for terms in term_sets)
    boundaries = np.cumsum([len(terms.atoms) for terms in term_sets[:-1]], dtype=int)
    factors = np.concatenate(
        [
            normalize_factors(terms.gather_atom_values(indices, NO_ATOM), degree)
            for terms, indices in zip(term_sets, np.split(atom_indices, boundaries), strict=True)
        ]
    )
    output_indices = np.concatenate([terms.output_indices for terms in term_sets])
    first_terms, inverse_indices = find_unique_rows(np.column_stack([factors, output_indices]))
    merged = Terms(atoms[first_atoms], factors[first_terms], output_indices[first_terms])
    return merged, inverse_indices


def concatenate_terms(term_sets: Sequence[Terms]) -> Terms:
    """Return all terms of `term_sets` in order, including duplicates, over one array of atoms."""
    terms, inverse_indices = merge_terms(term_sets)
    return terms[inverse_indices]


@dataclass(frozen=True)
class Spline:
    """A linear combination of `terms`, with coefficients `coef` of shape (n_terms,)."""

    terms: Terms
    coef: np.ndarray

    def __getitem__(self, index: Any) -> "Spline":
        return Spline(self.terms[index], self.coef[index])

    def drop_zero_terms(self) -> "Spline":
        """Return the same function without the nonconstant terms whose coefficient is zero."""
        is_kept = (self.coef != 0) | (self.terms.degrees == 0)
        return Spline(self.terms[is_kept].drop_unused_atoms(), self.coef[is_kept])


def compute_weighted_sum(splines: Sequence[Spline], weights: Any) -> Spline:
    """Return the linear combination of `splines` with `weights`, merging equal terms."""
    terms, inverse_indices = merge_terms([spline.terms for spline in splines])
    coef = np.concatenate(
        [weight * spline.coef for weight, spline in zip(weights, splines, strict=True)]
    )
    return Spline(terms, np.bincount(inverse_indices, coef, len(terms)).astype(float))


def concatenate_splines(splines: Sequence[Spline]) -> Spline:
    """Return the sum of `splines`, without merging equal atoms or terms."""
    degree = max(spline.terms.factors.shape[1] for spline in splines)
    coef = np.concatenate([spline.coef for spline in splines])
    factors = np.full((len(coef), degree), NO_ATOM, np.int32)
    first_term = first_atom = 0
    for spline in splines:
        terms = spline.terms
        block = factors[first_term : first_term + len(terms), : terms.factors.shape[1]]
        np.add(terms.factors, first_atom, out=block, where=terms.factors != NO_ATOM)
        first_term += len(terms)
        first_atom += len(terms.atoms)
    atoms = np.concatenate([spline.terms.atoms for spline in splines], dtype=ATOM_DTYPE)
    output_indices = np.concatenate([spline.terms.output_indices for spline in splines])
    return Spline(Terms(atoms, factors, output_indices), coef)
