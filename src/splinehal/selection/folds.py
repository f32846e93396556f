"""Training and test rows for cross-validation. A cluster is never split."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pandas.util import hash_array
from sklearn.model_selection import check_cv
from sklearn.utils import check_random_state

from splinehal.exceptions import InputError, Parameter
from splinehal.risks.fold_weights import FoldWeights

# The limit on `cv`, which bounds the memory of arrays of shape `(n_folds, n_rows)`.
MAX_FOLDS = 2000


@dataclass(frozen=True)
class Folds:
    """The normalized training and test weights of each fold."""

    train: FoldWeights
    test: FoldWeights

    def __len__(self) -> int:
        return len(self.train)

    @cached_property
    def test_fractions(self) -> np.ndarray:
        """Each fold's fraction of the total test weight."""
        return self.test.total_weights / self.test.total_weights.sum()

    def select_rows(self, rows: np.ndarray, weights: np.ndarray) -> "Folds":
        """Restrict the folds to `rows`, which get the new `weights`."""
        train = FoldWeights(weights, self.train.masks[:, rows])
        test = FoldWeights(weights, self.test.masks[:, rows])
        return Folds(train, test)

    def average_out_of_fold(self, eta: np.ndarray) -> np.ndarray:
        """Average `eta` over the folds that test each row. An untested row gets NaN."""
        return np.where(self.test.masks.any(axis=0), self.test.average_over_folds(eta), np.nan)


def build_folds(test: np.ndarray, train: np.ndarray, weights: np.ndarray) -> Folds:
    """Build folds from masks of shape `(n_folds, n_rows)`, omitting those with an empty side."""
    is_usable = test.any(axis=1) & train.any(axis=1)
    if not is_usable.any():
        raise InputError(
            "Too few rows to cross-validate: no fold has rows to train on and rows to test.",
            ("Add rows, or change ", Parameter("cv"), "."),
        )
    return Folds(FoldWeights(weights, train[is_usable]), FoldWeights(weights, test[is_usable]))


def assign_folds(
    n_folds: int,
    values: np.ndarray,
    y: np.ndarray,
    clusters: np.ndarray | None,
    random_state: Any,
    strata: np.ndarray | None = None,
) -> np.ndarray:
    """Assign rows or `clusters` to folds at random within `strata`, and return the test masks.

    `values` has shape `(n_covariates, n_rows)`, and `y` has shape `(n_rows,)` or
    `(n_outcomes, n_rows)`. `y` only orders the rows that have equal covariates: folds that were
    matched on the outcome would reward overfitting.
    """
    n_rows = values.shape[1]
    units = np.arange(n_rows) if clusters is None else _compute_ranks(clusters)
    unit_sizes = np.bincount(units)
    n_units = len(unit_sizes)
    if n_units < n_folds:
        unit_name = "sample" if clusters is None else "cluster"
        hint = (
            *("Lower ", Parameter("cv"), ", add data, or fix ", Parameter("order"), ", "),
            *(Parameter("max_degree"), ", ", Parameter("n_knots"), " and ", Parameter("alpha")),
            " so that nothing is cross-validated.",
        )
        raise InputError(
            f"Too few rows: {n_units} {unit_name}(s) cannot make {n_folds} folds.", hint
        )
    rng = check_random_state(random_state)
    sort_order = compute_canonical_order(values, np.atleast_2d(y), units)[rng.permutation(n_units)]
    if strata is not None:
        unit_strata = np.bincount(units, strata) / unit_sizes
        sort_order = sort_order[np.argsort(unit_strata[sort_order], kind="stable")]
    # Each block of `n_folds` consecutive units gets a random permutation of the folds.
    n_blocks = math.ceil(n_units / n_folds)
    permutations = rng.random_sample((n_blocks, n_folds)).argsort(axis=1)
    fold_indices = np.empty(n_units, int)
    fold_indices[sort_order] = permutations.ravel()[:n_units]
    return fold_indices[units] == np.arange(n_folds)[:, None]


def _compute_ranks(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def compute_canonical_order(
    covariates: Iterable[np.ndarray],
    outcomes: Sequence[np.ndarray] | np.ndarray,
    units: np.ndarray | None = None,
) -> np.ndarray:
    """Order the rows, or their sampling `units`, by a hash of the ranks of their `covariates`.

    The result is invariant to row order, to units of measurement and to constant columns.
    `outcomes` break ties.
    """
    n_rows = len(outcomes[0])
    units = np.arange(n_rows) if units is None else units

    def hash_units(columns: Iterable[np.ndarray]) -> np.ndarray:
        row_hashes = np.zeros(n_rows, np.uint64)
        for ranks in map(_compute_ranks, columns):
            if ranks.any():
                row_hashes = hash_array(row_hashes) + ranks.astype(np.uint64) + np.uint64(1)
        unit_hashes = np.zeros(units.max() + 1, np.uint64)
        np.add.at(unit_hashes, units, hash_array(row_hashes))
        return unit_hashes

    return np.lexsort([hash_units(outcomes), hash_units(covariates)])


def build_split_masks(
    cv: Any, table: Any, y: np.ndarray, clusters: np.ndarray | None
) -> np.ndarray:
    """Convert a splitter or a list of splits to test and training masks.

    The result has shape `(2, n_folds, n_rows)`, with the test masks first.
    """
    parameter = Parameter("cv")
    masks = []
    try:
        splitter = check_cv(cv)
        splitter_type = type(splitter)
        takes_groups = (
            "Group" in splitter_type.__name__ or "sklearn" not in splitter_type.__module__
        )
        for train, test in splitter.split(table, y, clusters if takes_groups else None):
            fold_masks = np.zeros((2, len(y)), bool)
            fold_masks[0, test] = True
            fold_masks[1, train] = True
            masks.append(fold_masks)
            if len(masks) > MAX_FOLDS:
                raise ValueError(f"it makes more than {MAX_FOLDS:,} folds")
    except (IndexError, TypeError, ValueError) as error:
        cause = f" does not give usable (train, test) splits: {error}"
        raise InputError((parameter, cause)) from error
    if not masks:
        raise InputError(
            (parameter, " gives no splits."), "A generator is exhausted by one fit: pass a list."
        )
    units = np.arange(len(y)) if clusters is None else clusters
    if any(np.isin(units[test], units[train]).any() for test, train in masks):
        unit_name = "row" if clusters is None else "cluster"
        raise InputError(
            (parameter, f" puts one {unit_name} in both the training and the test rows of a fold."),
            "Pass a number of folds, or a splitter such as GroupKFold.",
        )
    return np.stack(masks, axis=1)
