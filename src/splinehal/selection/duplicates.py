"""Decides whether equal rows are independent observations or duplicates of one observation.

If independent observations often coincide, many rows also differ in only one column. Their number
predicts the number of exact matches, and a large excess over that indicates duplicates.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from splinehal.data.coarsening import MAX_SCALE_STEPS
from splinehal.selection.config import SearchConfig


def encode_ranks(column: pd.Series) -> tuple[np.ndarray, np.ndarray | None]:
    """Return each value's rank (0 if missing) and, if numeric, the sorted distinct values."""
    if column.dtype == object:
        column = column.infer_objects()
    if column.dtype == object:
        column = column.map(str, na_action="ignore")
    codes, distinct = pd.factorize(column, sort=True)
    if column.dtype.kind in "mM":
        return codes + 1, distinct.asi8.astype(float)
    return codes + 1, np.asarray(distinct, float) if column.dtype.kind in "fiu" else None


def find_first_occurrences(columns: Sequence[pd.Series]) -> np.ndarray:
    """Return for each row the index of the first row that equals it in every column."""
    n_rows = len(columns[0])
    row_ids = np.zeros(n_rows, np.int64)
    for column in columns:
        ranks = encode_ranks(column)[0]
        row_ids = pd.factorize(row_ids * (ranks.max() + 1) + ranks)[0]
        if row_ids.max() + 1 == n_rows:
            return row_ids
    return np.unique(row_ids, return_index=True)[1][row_ids]


def find_duplicated_rows(
    covariates: Sequence[pd.Series],
    outcomes: Sequence[pd.Series],
    counts: np.ndarray,
    config: SearchConfig,
) -> np.ndarray:
    """Mask the distinct rows, which occur `counts` times, whose repeats are duplicates."""
    n_rows = len(counts)
    no_rows = np.zeros(n_rows, bool)
    # A row with a large fraction of the table is a point mass, such as zero exposure and zero cost.
    is_repeated = (counts > 1) & (counts <= counts.sum() / np.sqrt(n_rows))
    if n_rows < config.min_distinct_rows or not is_repeated.any():
        return no_rows
    # An outcome that discrete covariates determine has no near matches, however many rows agree.
    is_discrete = n_rows <= MAX_SCALE_STEPS + 1 or not any(map(_is_continuous, covariates))
    if is_discrete and counts.mean() >= config.min_rows_per_cell:
        return no_rows
    if is_consistent_with_independence([*outcomes, *covariates], is_repeated.sum(), config):
        return no_rows
    return is_repeated


def is_consistent_with_independence(
    columns: Sequence[pd.Series], n_repeated: int, config: SearchConfig
) -> bool:
    """Whether independent draws could repeat `n_repeated` of the distinct rows in `columns`."""
    encoded = [encode_ranks(column) for column in columns]
    rng = np.random.default_rng(0)
    hash_tables = [
        rng.integers(2**64, size=ranks.max() + 1, dtype=np.uint64) for ranks, _ in encoded
    ]
    row_hashes = sum(table[ranks] for table, (ranks, _) in zip(hash_tables, encoded, strict=True))
    for table, (ranks, values) in zip(hash_tables, encoded, strict=True):
        # The rows of a group are equal in all other columns.
        groups = pd.factorize(row_hashes - table[ranks])[0]
        expected_count = max(
            _predict_ties(ranks, groups),
            _predict_lattice_ties(ranks, values, groups, config.max_lattice_gap_ratio),
        )
        if n_repeated <= config.max_match_ratio * expected_count:
            return True
    return False


def _is_continuous(column: pd.Series) -> bool:
    values = encode_ranks(column)[1]
    return values is not None and len(values) > 2


def _count_pairs(labels: np.ndarray) -> float:
    sizes = np.bincount(labels).astype(float)
    return float(sizes @ (sizes - 1) / 2)


def _predict_ties(ranks: np.ndarray, groups: np.ndarray) -> float:
    """Predict the number of ties within `groups`, whose rows differ only in `ranks`."""
    tied_count = _count_pairs(ranks)
    untied_count = len(ranks) * (len(ranks) - 1) / 2 - tied_count
    odds = tied_count / untied_count if untied_count else 0.0
    return _count_pairs(groups) * odds + min(odds, 1.0)


def _predict_lattice_ties(
    ranks: np.ndarray, values: np.ndarray | None, groups: np.ndarray, max_gap_ratio: float
) -> float:
    """Predict ties as half the number of pairs within `groups` that are one lattice step apart."""
    if values is None or len(values) < 3:
        return 0.0
    with np.errstate(invalid="ignore", over="ignore"):  # Infinite values are rejected later.
        log_gap_ratios = np.abs(np.diff(np.log(np.diff(values))))
    is_step = np.r_[False, log_gap_ratios < np.log(max_gap_ratio), False, False]
    keys = groups * (len(values) + 2) + ranks
    return np.isin(keys[is_step[ranks]] + 1, keys).sum() / 2
