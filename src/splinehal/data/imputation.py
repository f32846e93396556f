"""Imputation of levels and missing values that did not occur in training."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import qmc

from splinehal.data.columns import SECONDS_PER_DAY, Column, convert_to_numbers, format_level
from splinehal.data.missing_markers import is_missing_marker
from splinehal.exceptions import format_list

# A row has at most this many completions. If there are more combinations, they are sampled.
MAX_COMPLETIONS = 64
_MAX_DESCRIBED_COLUMNS = 6
_MICROSECONDS_PER_DAY = SECONDS_PER_DAY * 1e6
# The values of a column on the scale of the basis, and their probabilities in training.
Distribution = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Completions:
    """The rows of a table, each repeated consecutively with different imputed values.

    Attributes
    ----------
    frame : pandas.DataFrame
        One row for each completion.
    sources : ndarray of shape (n_completions,)
        The index of the original row.
    repeat_indices : ndarray of shape (n_completions,)
        The index of the completion among those of its original row.
    probabilities : ndarray of shape (n_completions,)
        The probabilities, which sum to one for each original row.
    """

    frame: pd.DataFrame
    sources: np.ndarray
    repeat_indices: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def from_complete(cls, frame: pd.DataFrame) -> "Completions":
        """Wrap a `frame` that needs no imputation."""
        return cls(frame, np.arange(len(frame)), np.zeros(len(frame), int), np.ones(len(frame)))

    @property
    def starts(self) -> np.ndarray:
        """The index of the first completion of each original row."""
        return np.flatnonzero(self.repeat_indices == 0)

    def select_rows(self, rows: np.ndarray) -> tuple[np.ndarray, "Completions"]:
        """Return the indices of the completions of `rows`, and that subset with an empty frame."""
        starts = self.starts
        counts = np.diff(starts, append=len(self.sources))
        sources, repeat_indices = _enumerate_repeats(counts[rows])
        indices = starts[rows][sources] + repeat_indices
        subset = Completions(pd.DataFrame(), sources, repeat_indices, self.probabilities[indices])
        return indices, subset

    def average(self, values: np.ndarray) -> np.ndarray:
        """Average `values`, of shape (n_completions, ...), over the completions of each row."""
        return np.add.reduceat((values.T * self.probabilities).T, self.starts)

    def average_logs(self, log_values: np.ndarray) -> np.ndarray:
        """Return the log of the mean of `exp(log_values)` over the completions of each row."""
        return np.logaddexp.reduceat(log_values + np.log(self.probabilities), self.starts)


def find_unknown_values(
    frame: pd.DataFrame, columns: Sequence[Column], includes_missing: bool
) -> dict[Column, np.ndarray]:
    """Return a row mask for each of `columns` that has values which did not occur in training.

    Missing values count only if `includes_missing`.
    """
    masks = {}
    for column in columns:
        values = frame[column.name]
        is_unknown = np.zeros(len(values), bool)
        if includes_missing and not column.has_missing:
            is_unknown |= values.isna().to_numpy()
            if column.kind == "number" and values.dtype.kind == "O":
                is_unknown |= np.fromiter(map(is_missing_marker, values), bool)
        if column.kind == "category":
            codes, distinct = pd.factorize(values)
            levels = set(column.levels)
            is_new_level = [format_level(value) not in levels for value in distinct]
            # A missing value has the code -1, which selects the appended False.
            is_unknown |= np.array([*is_new_level, False])[codes]
        if is_unknown.any():
            masks[column] = is_unknown
    return masks


def describe_unknown_values(frame: pd.DataFrame, masks: Mapping[Column, np.ndarray]) -> str:
    """Format the message of a `RowWarning` for a result of `find_unknown_values`."""
    descriptions = []
    for column, mask in list(masks.items())[:_MAX_DESCRIBED_COLUMNS]:
        values = frame[column.name][mask]
        phrases = []
        is_category = column.kind == "category"
        if is_category and values.notna().any():
            phrases.append(f"the level {format_list(values.dropna().unique(), 3)}")
        if not is_category or values.isna().any():
            phrases.append("a missing value")
        descriptions.append(f"{' and '.join(phrases)} in {column.name!r}")
    n_omitted = len(masks) - _MAX_DESCRIBED_COLUMNS
    suffix = f", and {n_omitted} more columns" if n_omitted > 0 else ""
    return f"Values that training did not have ({'; '.join(descriptions)}{suffix}) are"


def complete_rows(
    frame: pd.DataFrame,
    masks: Mapping[Column, np.ndarray],
    distributions: Mapping[Column, Distribution],
    subjects: np.ndarray | None = None,
) -> Completions:
    """Impute the values in `masks` from `distributions`, independently for each column.

    Rows with the same label in `subjects` get the same imputed values.
    """
    is_unknown = np.column_stack(list(masks.values()))
    is_drawn = is_unknown
    if subjects is not None:
        is_drawn = pd.DataFrame(is_unknown).groupby(subjects).transform("any").to_numpy()
    patterns, pattern_indices = np.unique(is_drawn, axis=0, return_inverse=True)
    pattern_indices = pattern_indices.ravel()
    column_distributions = [distributions[column] for column in masks]
    tables = [_draw_values(column_distributions, pattern) for pattern in patterns]
    table_sizes = np.array([len(table) for table in tables])
    table_starts = table_sizes.cumsum() - table_sizes
    sources, repeat_indices = _enumerate_repeats(table_sizes[pattern_indices])
    draws = np.vstack(tables)[table_starts[pattern_indices][sources] + repeat_indices]
    completed = frame.iloc[sources].copy()
    for index, column in enumerate(masks):
        mask = is_unknown[sources, index]
        completed[column.name] = impute_column(
            column, frame[column.name], sources, mask, draws[mask, index]
        )
    return Completions(completed, sources, repeat_indices, draws[:, -1])


def _enumerate_repeats(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each index `i` repeated `counts[i]` times, and the index of each repeat."""
    indices = np.repeat(np.arange(len(counts)), counts)
    return indices, np.arange(len(indices)) - (counts.cumsum() - counts)[indices]


def _draw_values(distributions: Sequence[Distribution], is_drawn: np.ndarray) -> np.ndarray:
    """Return an array (n_completions, n_columns + 1) of values, followed by probabilities."""
    selected = list(itertools.compress(distributions, is_drawn))
    n_combinations = np.prod([len(support) for support, _ in selected], dtype=float)
    if n_combinations <= MAX_COMPLETIONS:
        values, probabilities = _enumerate_combinations(selected)
    else:
        values = _sample_combinations(selected)
        probabilities = np.ones(MAX_COMPLETIONS)
    table = np.zeros((len(values), len(distributions) + 1))
    table[:, np.flatnonzero(is_drawn)] = values
    table[:, -1] = probabilities / probabilities.sum()
    return table


def _enumerate_combinations(distributions: Sequence[Distribution]) -> tuple[np.ndarray, np.ndarray]:
    """Return all combinations, of shape (n_combinations, n_columns), and their probabilities."""
    pairs = [zip(support, masses, strict=True) for support, masses in distributions]
    combinations = np.array(list(itertools.product(*pairs)))
    combinations = combinations.reshape(len(combinations), len(distributions), 2)
    return combinations[..., 0], combinations[..., 1].prod(axis=1)


def _sample_combinations(distributions: Sequence[Distribution]) -> np.ndarray:
    """Return a stratified sample of shape (MAX_COMPLETIONS, n_columns)."""
    points = qmc.Sobol(len(distributions), rng=0).random(MAX_COMPLETIONS).T
    levels = (np.floor(points * MAX_COMPLETIONS) + 0.5) / MAX_COMPLETIONS
    return np.column_stack(
        [
            support[np.searchsorted(masses.cumsum()[:-1], column_levels)]
            for (support, masses), column_levels in zip(distributions, levels, strict=True)
        ]
    )


def impute_column(
    column: Column,
    values: pd.Series,
    sources: np.ndarray,
    mask: np.ndarray,
    scaled_draws: np.ndarray,
) -> np.ndarray | pd.DatetimeIndex:
    """Return `values[sources]`, with `scaled_draws` in the original units assigned at `mask`."""
    if column.kind == "category":
        labels = values.to_numpy(object)[sources]
        labels[mask] = column.unscale_values(scaled_draws)
        return labels
    numbers = convert_to_numbers(values, column.name, column.kind, column.time_zone, True)[sources]
    numbers[mask] = column.low + scaled_draws * (column.high - column.low)
    if column.kind == "date":
        return pd.to_datetime(np.round(numbers * _MICROSECONDS_PER_DAY), unit="us", utc=True)
    return numbers
