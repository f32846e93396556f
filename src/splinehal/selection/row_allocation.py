"""Rearranges a table so that its rows are independent, and can be assigned to folds.

Duplicates of one observation become one weighted row. A row that counts several observations
becomes one row for each fold that receives any of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from splinehal.exceptions import DataWarning, Parameter
from splinehal.selection.config import DEFAULT_SEARCH_CONFIG, SearchConfig
from splinehal.selection.duplicates import (
    encode_ranks,
    find_duplicated_rows,
    find_first_occurrences,
    is_consistent_with_independence,
)
from splinehal.selection.folds import compute_canonical_order
from splinehal.utils.validation import warn_caller


@dataclass(frozen=True)
class RowAllocation:
    """Rows that are derived from a source table. Every source row yields at least one.

    Attributes
    ----------
    source_indices : ndarray of shape (n_rows,)
        The index of each row in the source table.
    weights : ndarray of shape (n_rows,)
        The row weights. A duplicate has weight zero: its representative has their total.
    counts : ndarray of shape (n_rows,)
        The number of independent observations in each row.
    representatives : ndarray of shape (n_source_rows,)
        For each source row, the index of the source row that has its weight.
    fold_labels : ndarray of shape (n_rows,) or None
        Each row's fold, if counts were split among the folds. None leaves the assignment open.
    """

    source_indices: np.ndarray
    weights: np.ndarray
    counts: np.ndarray
    representatives: np.ndarray
    fold_labels: np.ndarray | None = None

    def split_rows(self, rows: np.ndarray, fractions: np.ndarray) -> "RowAllocation":
        """Create a row for each index in `rows`, with `fractions` of its weight and count."""
        return RowAllocation(
            self.source_indices[rows],
            self.weights[rows] * fractions,
            self.counts[rows] * fractions,
            self.representatives,
            None if self.fold_labels is None else self.fold_labels[rows],
        )


def merge_duplicate_rows(
    covariates: pd.DataFrame,
    outcomes: Sequence[Any],
    weights: np.ndarray,
    is_frequency: bool,
    clusters: np.ndarray | None,
    config: SearchConfig = DEFAULT_SEARCH_CONFIG,
) -> RowAllocation:
    """Merge the equal rows that are too many to be independent. The result keeps the row order.

    `outcomes` are vectors. Rows in different `clusters` are never equal. A frequency weight counts
    independent observations, unless the expanded rows would themselves be merged.
    """
    rows = np.arange(len(weights))
    counts = np.where(is_frequency, weights, weights > 0).astype(float)
    allocation = RowAllocation(rows, weights, counts, rows)
    used_rows = np.flatnonzero(weights > 0)
    covariate_columns = [column.iloc[used_rows] for _, column in covariates.items()]
    if clusters is not None:
        covariate_columns.append(pd.Series(clusters[used_rows], dtype="category"))
    outcome_columns = [pd.Series(np.asarray(outcome)[used_rows]) for outcome in outcomes]
    columns = [*outcome_columns, *covariate_columns]
    first_occurrences = find_first_occurrences(columns)
    distinct_rows = np.flatnonzero(first_occurrences == np.arange(len(used_rows)))
    if not is_frequency and len(distinct_rows) == len(used_rows):
        _warn_if_weights_are_counts(columns, weights[used_rows], config)
        return allocation

    is_duplicated = np.zeros(len(used_rows), bool)
    is_duplicated[distinct_rows] = find_duplicated_rows(
        [column.iloc[distinct_rows] for column in covariate_columns],
        [column.iloc[distinct_rows] for column in outcome_columns],
        np.bincount(first_occurrences, counts[used_rows])[distinct_rows],
        config,
    )
    is_merged = is_duplicated[first_occurrences]
    representatives = rows.copy()
    representatives[used_rows[is_merged]] = used_rows[first_occurrences[is_merged]]
    counts[used_rows[is_merged]] = is_duplicated[is_merged]
    return RowAllocation(
        rows, np.bincount(representatives, weights, len(rows)), counts, representatives
    )


def _warn_if_weights_are_counts(
    columns: Sequence[pd.Series], weights: np.ndarray, config: SearchConfig
) -> None:
    """Warn if integer weights accompany distinct rows that would repeat if they were raw data."""
    n_repeated = np.count_nonzero(weights > 1)
    if (weights % 1).any() or n_repeated <= config.count_weight_fraction * len(weights):
        return
    if is_consistent_with_independence(columns, len(weights), config):
        message = (
            f"The weights are integers and the {len(weights):,} rows are distinct combinations of "
            "a few values, as in a table of counts, but each row is taken as one observation."
        )
        hint = ("If the weights are counts, set ", Parameter("weight_type", "frequency"), ".")
        warn_caller(DataWarning(message, hint))


def split_counts(
    allocation: RowAllocation,
    covariates: pd.DataFrame,
    outcomes: Sequence[Any],
    n_folds: int,
    random_state: Any,
) -> tuple[RowAllocation, np.ndarray]:
    """Assign each observation in a row to a random fold. It is not valid for clustered rows.

    Return the new rows, and the index in `allocation` of each.

    `covariates` and `outcomes` have one entry per row of `allocation`. They make the result
    independent of the order of the rows.
    """
    totals = np.maximum(np.round(allocation.counts), 1).astype(np.int64)
    if totals.max() == 1:
        return allocation, np.arange(len(totals))
    used_rows = np.flatnonzero(allocation.weights > 0)
    ranks = [encode_ranks(covariates[name].iloc[used_rows])[0] for name in sorted(covariates)]
    outcome_ranks = [
        encode_ranks(pd.Series(np.asarray(vector)[used_rows]))[0] for vector in outcomes
    ]
    sort_order = used_rows[compute_canonical_order(ranks, [*outcome_ranks, totals[used_rows]])]
    rng = np.random.default_rng(check_random_state(random_state).randint(2**31))
    fold_counts = np.zeros((len(totals), n_folds), np.int64)
    fold_counts[:, 0] = totals
    fold_counts[sort_order] = rng.multinomial(totals[sort_order], np.full(n_folds, 1 / n_folds))
    rows, fold_labels = fold_counts.nonzero()
    split_allocation = allocation.split_rows(rows, fold_counts[rows, fold_labels] / totals[rows])
    return replace(split_allocation, fold_labels=fold_labels), rows
