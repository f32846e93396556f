"""The mapping between the user's rows and the independent rows that a study analyzes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from splinehal.exceptions import RowError
from splinehal.selection.row_allocation import RowAllocation


@dataclass(frozen=True)
class RowMap:
    """Input rows are the user's usable rows. Study rows are allocated rows of positive weight.

    Attributes
    ----------
    is_used : ndarray of bool
        The mask of the input rows in the user's table.
    index : Index
        The label of each input row.
    input_weights : ndarray
        The weight that the user gave each input row.
    allocation : RowAllocation
        The input rows, with duplicates merged and counts split among the folds.
    """

    is_used: np.ndarray
    index: pd.Index
    input_weights: np.ndarray
    allocation: RowAllocation

    @cached_property
    def is_study_row(self) -> np.ndarray:
        """The mask of the study rows among the rows of `allocation`."""
        return self.allocation.weights > 0

    @cached_property
    def sources(self) -> np.ndarray:
        """The input row from which each study row comes, in increasing order."""
        return self.allocation.source_indices[self.is_study_row]

    @cached_property
    def first_study_rows(self) -> np.ndarray:
        """For each input row, the first study row that has its values."""
        return np.searchsorted(self.sources, self.allocation.representatives)

    @cached_property
    def input_counts(self) -> pd.Series:
        """The number of independent observations in each input row. A duplicate has none."""
        return pd.Series(
            np.bincount(self.allocation.source_indices, self.allocation.counts), self.index
        )

    def restore_rows(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Convert columns of data from study rows to input rows."""
        return frame.iloc[self.first_study_rows].set_axis(self.index)

    def average_by_input_row(self, values: np.ndarray) -> pd.DataFrame:
        """Convert shape (n_outputs, n_study_rows) to a frame (n_input_rows, n_outputs)."""
        weights = self.allocation.weights[self.is_study_row]
        fractions = weights / np.bincount(self.sources, weights)[self.sources]
        means = np.array([np.bincount(self.sources, fractions * output) for output in values])
        return pd.DataFrame(means[:, self.allocation.representatives].T, self.index)

    @contextmanager
    def translate_row_errors(self) -> Iterator[None]:
        """Reraise an error about study rows with their positions in the user's table."""
        try:
            yield
        except RowError as error:
            is_invalid = np.isin(self.allocation.representatives, self.sources[error.positions])
            positions = np.flatnonzero(self.is_used)[is_invalid]
            raise RowError(error.message, positions, error.hint) from None
