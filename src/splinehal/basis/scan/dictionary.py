"""The penalized terms of a space, and the search for those that violate the KKT conditions.

A channel is a pair of a fold and an output, with index `fold * n_outputs + output`.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from splinehal.basis.design.base import Design
from splinehal.basis.scan.dictionary_index import (
    NO_AXIS,
    DictionaryIndex,
    ExplicitTermBlock,
    TensorGrid,
)
from splinehal.basis.scan.scanner import JointKnotScanner, Scanner
from splinehal.basis.space import Space
from splinehal.basis.terms import NO_ATOM, Terms, find_unique_rows, get_row_keys, normalize_factors
from splinehal.utils.linalg import TINY

# A greedy expansion extends this many parents per variable and output, within the two limits.
_PARENTS_PER_VARIABLE = 6
_MIN_PARENTS = 48
_MAX_PARENTS = 128
# Limits on the segments of a block that has no parent. Each segment yields at most one term.
_MIN_SEGMENTS = 2
_MAX_SEGMENTS = 16
# The number of terms that an explicit block yields for each channel.
_MAX_TERMS_PER_EXPLICIT_BLOCK = 4


@dataclass(frozen=True)
class ScoredTerms:
    """The channel, score and factors of each term whose score exceeds a threshold."""

    channels: np.ndarray
    scores: np.ndarray
    factors: np.ndarray


class Dictionary:
    """The candidate terms of a lasso on `space`, for a risk with `n_outputs` outputs.

    Attributes
    ----------
    atoms : ndarray of shape (n_atoms,)
        The atoms that all terms of this dictionary refer to.
    n_terms_per_output : int
        The number of penalized terms for each output, excluding greedy extensions.
    degree : int
        The number of columns in the factors of every term.
    unpenalized_terms : Terms
        The unpenalized terms of `space`, in `atoms`.
    greedy_expansion : GreedyExpansionSpec or None
        How terms in the fit may be extended.
    """

    def __init__(self, space: Space, design: Design, n_outputs: int = 1) -> None:
        index = DictionaryIndex(space, design)
        self._index = index
        self.design = design
        self.n_outputs = n_outputs
        self.atoms = index.atoms
        self.n_terms_per_output = index.n_terms
        self.greedy_expansion = index.greedy_expansion
        self.degree = _compute_max_degree(index)
        unpenalized_factors = normalize_factors(index.unpenalized_factors, self.degree)
        self.unpenalized_terms = Terms(
            self.atoms, unpenalized_factors, space.unpenalized_terms.output_indices
        )
        self._scanner = Scanner(design.values, self.atoms, index.weights, index.axes)

        # These arrays have an entry for each atom, and a last entry for `NO_ATOM`.
        self._atom_weights = np.append(index.weights, 1.0)
        self._atom_variables = np.append(self.atoms["variable"], -1)
        self._is_extensible = np.append(np.zeros(len(self.atoms), bool), True)
        if self.greedy_expansion:
            expansion_variables = self._scanner.axes["variable"][self.greedy_expansion.axes]
            self._is_extensible[:-1] = np.isin(self.atoms["variable"], expansion_variables)

        self._joint_scanners: dict[int, JointKnotScanner] = {}
        self._sign_constraints: dict[bytes, int] = {}
        for block_index, block in enumerate(index.explicit_blocks):
            if block.monotone_direction:
                keys = get_row_keys(normalize_factors(block.factors, self.degree))
                self._sign_constraints |= dict.fromkeys(keys, block.monotone_direction)
            if block.has_joint_knots:
                atom_pairs = self.atoms[block.factors[:, :2]]
                self._joint_scanners[block_index] = JointKnotScanner(design.values, atom_pairs)

    def make_terms(self, factors: np.ndarray, output_indices: np.ndarray | None = None) -> Terms:
        """Return the terms with `factors` in `atoms`, by default for output 0."""
        if output_indices is None:
            output_indices = np.zeros(len(factors), np.int32)
        return Terms(self.atoms, normalize_factors(factors, self.degree), output_indices)

    def compute_penalty_weights(self, factors: np.ndarray) -> np.ndarray:
        """Return the penalty weight of each term: the product of the weights of its atoms."""
        return self._atom_weights[factors].prod(axis=1)

    def get_sign_constraints(self, terms: Terms) -> np.ndarray:
        """Return the required sign of each coefficient, or 0 if it is unconstrained."""
        if not self._sign_constraints:
            return np.zeros(len(terms))
        keys = get_row_keys(terms.factors)
        return np.array([self._sign_constraints.get(key, 0) for key in keys], float)

    def select_parents(self, terms: Terms, coef: np.ndarray) -> Terms | None:
        """Return the terms to extend, or None if the dictionary has no greedy expansion.

        The candidates are the active `terms`, those terms with one atom removed, and the initial
        parents. Each is ranked by the weighted |coef| of the terms from which it is derived.
        """
        if self.greedy_expansion is None:
            return None
        is_eligible = (coef != 0) & self._is_extensible[terms.factors].all(axis=1)
        active = terms[is_eligible]
        importances = np.abs(coef[is_eligible]) * self.compute_penalty_weights(active.factors)

        # Variant 0 is the term itself, and variant j + 1 omits factor j.
        n_variants = self.degree + 1
        variants = np.repeat(active.factors[None], n_variants, axis=0)
        variants[1:][np.arange(self.degree), :, np.arange(self.degree)] = NO_ATOM
        variant_factors = normalize_factors(variants.reshape(-1, self.degree), self.degree)
        has_factor = (active.factors != NO_ATOM).T
        variant_importances = np.vstack([importances, np.where(has_factor, importances, 0.0)])

        initial_parents = self.make_terms(self.greedy_expansion.initial_parents[:, None])
        initial_parents = initial_parents.repeat_for_outputs(np.arange(self.n_outputs))
        factors = np.vstack([variant_factors, initial_parents.factors])
        output_indices = np.concatenate(
            [np.tile(active.output_indices, n_variants), initial_parents.output_indices]
        )
        importances = np.append(variant_importances, np.zeros(len(initial_parents)))

        first_indices, inverse_indices = find_unique_rows(
            np.column_stack([factors, output_indices])
        )
        total_importances = np.bincount(inverse_indices, importances, len(first_indices))
        ranking = first_indices[argsort_descending(total_importances)]
        is_nonconstant = factors[ranking, 0] != NO_ATOM
        is_below_max_degree = factors[ranking, self.greedy_expansion.max_degree - 1] == NO_ATOM
        n_parents = _PARENTS_PER_VARIABLE * len(self.greedy_expansion.axes) * self.n_outputs
        n_parents = min(max(n_parents, _MIN_PARENTS), _MAX_PARENTS)
        selected = ranking[is_nonconstant & is_below_max_degree][:n_parents]
        return Terms(self.atoms, factors[selected], output_indices[selected])

    def find_violators(
        self, residuals: np.ndarray, threshold: float, max_terms: int, parents: Terms | None = None
    ) -> tuple[Terms, float]:
        """Return up to `max_terms` terms per fold that score above `threshold`, and the top score.

        The score of a term is |Σ residual × term| divided by its penalty weight. `residuals` has
        shape (n_folds, n_outputs * n_nodes, n_rows). The extensions of `parents` are also scored,
        which requires a single fold. The top score is 0 if no score exceeds `threshold`.
        """
        results = [
            self._score_grid(grid, residuals, threshold, max_terms) for grid in self._index.grids
        ]
        results += [
            self._score_explicit_block(block_index, block, residuals, threshold)
            for block_index, block in enumerate(self._index.explicit_blocks)
        ]
        if parents is not None:
            results += self._score_extensions(parents, residuals, threshold)
        if not results:
            return self.unpenalized_terms[:0], 0.0
        # A scan appends two factors to those of a parent.
        candidates = _concatenate_results(results, self.degree + 2)
        folds, output_indices = np.divmod(candidates.channels, self.n_outputs)
        ranking = argsort_descending(candidates.scores)
        if len(residuals) == 1:
            selected = ranking[:max_terms]
        else:
            is_in_fold = folds[ranking] == np.arange(len(residuals))[:, None]
            is_top_in_fold = is_in_fold & (is_in_fold.cumsum(axis=1) <= max_terms)
            selected = ranking[is_top_in_fold.any(axis=0)]
        terms = self.make_terms(
            candidates.factors[selected], output_indices[selected].astype(np.int32)
        )
        return terms, float(candidates.scores.max(initial=0))

    def _reshape_by_channel(self, residuals: np.ndarray) -> np.ndarray:
        """Return `residuals` with shape (n_channels, n_nodes, n_rows)."""
        return residuals.reshape(len(residuals) * self.n_outputs, -1, self.design.n_rows)

    def _scan_blocks(
        self,
        parents: Terms,
        channel_residuals: np.ndarray,
        blocks: np.ndarray,
        thresholds: np.ndarray,
        n_segments: int,
    ) -> ScoredTerms:
        """Score each parent times each block. The `output_indices` of a parent is its channel."""

        def compute_columns(parent_slice: slice, rows: np.ndarray) -> np.ndarray:
            batch = parents[parent_slice]
            first_channel = batch.output_indices.min()
            channels = slice(first_channel, batch.output_indices.max() + 1)
            residuals = channel_residuals[channels, :, rows[0] : rows[-1] + 1]
            batch = Terms(batch.atoms, batch.factors, batch.output_indices - first_channel)
            return self.design.compute_row_gradients(
                batch, residuals.reshape(1, -1, len(rows)), rows
            )[0]

        weights = self.compute_penalty_weights(parents.factors)
        thresholds = np.broadcast_to(thresholds * weights[:, None], (len(parents), len(blocks)))
        result = self._scanner.scan(compute_columns, blocks, thresholds, n_segments)
        result_parents = parents[result.columns]
        scores = result.scores / weights[result.columns]
        factors = np.hstack([result_parents.factors, result.atoms])
        return ScoredTerms(result_parents.output_indices, scores, factors)

    def _score_grid(
        self, grid: TensorGrid, residuals: np.ndarray, threshold: float, max_terms: int
    ) -> ScoredTerms:
        channel_residuals = self._reshape_by_channel(residuals)
        n_channels = len(channel_residuals)
        n_segments = 1
        if grid.parents[0, 0] == NO_ATOM:
            n_segments = min(max(max_terms // (2 * len(grid.blocks)), _MIN_SEGMENTS), _MAX_SEGMENTS)
        factors = normalize_factors(grid.parents, grid.parents.shape[1])
        channels = np.arange(n_channels, dtype=np.int32).repeat(len(factors))
        parents = Terms(self.atoms, np.tile(factors, (n_channels, 1)), channels)
        return self._scan_blocks(
            parents, channel_residuals, grid.blocks, np.array(threshold), n_segments
        )

    def _score_extensions(
        self, parents: Terms, residuals: np.ndarray, threshold: float
    ) -> Iterator[ScoredTerms]:
        """Yield the best extension of each parent along each variable that it does not have."""
        assert self.greedy_expansion is not None
        axes = self.greedy_expansion.axes
        variables = self._scanner.axes["variable"][axes]
        has_variable = (self._atom_variables[parents.factors][:, :, None] == variables).any(axis=1)
        is_integrated = np.isin(variables, list(self.design.nodes))
        for index in np.flatnonzero(is_integrated):
            yield self._score_integrated_extensions(
                self._index.axes[axes[index]],
                parents[~has_variable[:, index]],
                residuals,
                threshold,
            )
        row_axes = axes[~is_integrated]
        blocks = np.column_stack([np.full_like(row_axes, NO_AXIS), row_axes])
        thresholds = np.where(has_variable[:, ~is_integrated], np.inf, threshold)
        channel_residuals = self._reshape_by_channel(residuals)
        yield self._scan_blocks(parents, channel_residuals, blocks, thresholds, n_segments=1)

    def _score_integrated_extensions(
        self, atom_indices: np.ndarray, parents: Terms, residuals: np.ndarray, threshold: float
    ) -> ScoredTerms:
        """Return the best extension of each parent by an atom of an integrated variable."""
        n_atoms = len(atom_indices)
        repeated_parents = parents[np.repeat(np.arange(len(parents)), n_atoms)]
        factors = np.column_stack([repeated_parents.factors, np.tile(atom_indices, len(parents))])
        extensions = self.make_terms(factors, repeated_parents.output_indices)
        scores = np.abs(self.design.rmatvec(extensions, residuals)[0])
        scores /= self.compute_penalty_weights(factors)
        best_atoms = argsort_descending(scores.reshape(-1, n_atoms))[:, 0]
        best_indices = n_atoms * np.arange(len(parents)) + best_atoms
        selected = best_indices[scores[best_indices] > threshold]
        return ScoredTerms(
            repeated_parents.output_indices[selected], scores[selected], factors[selected]
        )

    def _score_explicit_block(
        self, block_index: int, block: ExplicitTermBlock, residuals: np.ndarray, threshold: float
    ) -> ScoredTerms:
        channel_residuals = self._reshape_by_channel(residuals)
        n_channels = len(channel_residuals)
        if block.has_joint_knots:
            parent = self.make_terms(block.factors[:1, 2:])
            columns = self.design.compute_row_gradients(parent, channel_residuals)[:, 0]
            scores = self._joint_scanners[block_index].compute_scores(columns)
        else:
            scores = self.design.rmatvec(self.make_terms(block.factors), channel_residuals)
        scores = block.monotone_direction * scores if block.monotone_direction else np.abs(scores)
        scores /= self.compute_penalty_weights(block.factors)
        top_indices = argsort_descending(scores)[:, :_MAX_TERMS_PER_EXPLICIT_BLOCK].ravel()
        channels = np.repeat(np.arange(n_channels), len(top_indices) // n_channels)
        top_scores = scores[channels, top_indices]
        is_violator = top_scores > threshold
        return ScoredTerms(
            channels[is_violator], top_scores[is_violator], block.factors[top_indices[is_violator]]
        )


def _compute_max_degree(index: DictionaryIndex) -> int:
    """Return the number of factor columns that suffices for every term of `index`."""
    degrees = [1, index.unpenalized_factors.shape[1]]
    if index.greedy_expansion:
        degrees.append(index.greedy_expansion.max_degree)
    for grid in index.grids:
        parent_degree = (grid.parents[0] != NO_ATOM).sum()
        block_degree = (grid.blocks != NO_AXIS).sum(axis=1).max()
        degrees.append(int(parent_degree + block_degree))
    degrees += [block.factors.shape[1] for block in index.explicit_blocks]
    return max(degrees)


def _concatenate_results(results: list[ScoredTerms], degree: int) -> ScoredTerms:
    """Concatenate `results`, padding their factors to `degree` columns."""
    scores = np.concatenate([result.scores for result in results])
    channels = np.concatenate([result.channels for result in results])
    factors = np.full((len(scores), degree), NO_ATOM, np.int32)
    start = 0
    for result in results:
        n_terms, n_factors = result.factors.shape
        factors[start : start + n_terms, :n_factors] = result.factors
        start += n_terms
    return ScoredTerms(channels, scores, factors)


def argsort_descending(scores: np.ndarray) -> np.ndarray:
    """Return a stable descending argsort along the last axis.

    Scores are compared as float32, so that those that differ only by rounding keep their order.
    """
    max_magnitude = np.abs(scores).max(initial=TINY)
    return np.argsort(-(scores / max_magnitude).astype(np.float32), kind="stable")
