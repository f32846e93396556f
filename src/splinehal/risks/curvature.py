"""Building blocks for the Hessians of risks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from splinehal.basis.design.base import Design
from splinehal.basis.terms import Terms
from splinehal.risks.base import Curvature
from splinehal.risks.fold_weights import FoldWeights
from splinehal.utils.parallel import thread_map


@dataclass(frozen=True)
class DiagonalCurvature(Curvature):
    """A curvature that is diagonal in `eta`.

    All folds share the weighted `row_curvatures`, so each row enters only one Gram matrix.
    """

    fold_weights: FoldWeights
    row_curvatures: np.ndarray

    def compute_hessian(self, design: Design, terms: Terms, start: int = 0) -> np.ndarray:
        row_groups, scales = self.fold_weights.row_groups
        grams = thread_map(
            lambda rows: design.compute_gram(terms, start, self.row_curvatures, rows),
            row_groups,
            design.n_rows * len(terms),
        )
        if len(self.fold_weights) == 1:
            return grams[0][None] * scales[0, 0]
        return np.tensordot(scales, grams, 1)

    def get_diagonal(self) -> np.ndarray:
        return self.row_curvatures[None] / self.fold_weights.total_weights[0]


class OutputBlock(NamedTuple):
    """One output's diagonal block in the rows `start:` of a Hessian."""

    output_index: int
    term_indices: np.ndarray
    # The number of the output's terms that precede `start`.
    start: int
    hessian_index: Any


def iter_output_blocks(terms: Terms, start: int) -> Iterator[OutputBlock]:
    """Yield the block of each output that has a term in `terms[start:]`."""
    for output_index in np.unique(terms.output_indices[start:]).tolist():
        term_indices = np.flatnonzero(terms.output_indices == output_index)
        block_start = int(np.searchsorted(term_indices, start))
        hessian_index = (..., *np.ix_(term_indices[block_start:] - start, term_indices))
        yield OutputBlock(output_index, term_indices, block_start, hessian_index)


def regularize_intercept_hessian(
    hessians: np.ndarray, terms: Terms, start: int, output_curvatures: np.ndarray
) -> np.ndarray:
    """Make `hessians` nonsingular in the unidentified intercepts, in place.

    Each intercept is decoupled from the other terms, so a Newton step leaves it unchanged. Its
    diagonal entry comes from `output_curvatures`: that of a function with unit variance.
    """
    intercepts = np.flatnonzero(terms.degrees == 0)
    row_intercepts = intercepts[intercepts >= start]
    hessians[:, :, intercepts] = 0
    hessians[:, row_intercepts - start] = 0
    diagonal = output_curvatures[terms.output_indices[row_intercepts]]
    hessians[:, row_intercepts - start, row_intercepts] = diagonal
    return hessians
