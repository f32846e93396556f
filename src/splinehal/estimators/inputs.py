"""The table and the vectors of one call of `fit`, validated but not yet encoded."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from splinehal.data.alignment import check_alignment
from splinehal.data.column_learning import convert_numeric_text
from splinehal.data.formula import is_included_implicitly
from splinehal.data.frames import (
    encode_clusters,
    has_column_names,
    validate_frame,
    validate_weights,
)
from splinehal.data.identifiers import find_identifier_columns
from splinehal.data.schema import resolve_column_name
from splinehal.estimators.context import FitContext
from splinehal.exceptions import DataWarning, InputError, Parameter, Phrase, format_list
from splinehal.selection.folds import MAX_FOLDS
from splinehal.selection.row_allocation import RowAllocation, merge_duplicate_rows, split_counts
from splinehal.selection.settings import is_integer_in_range
from splinehal.utils.validation import warn_caller


@dataclass(frozen=True)
class FitInputs:
    """The rows of a fit, which are derived from the rows of the user's table (the source).

    Attributes
    ----------
    frame : DataFrame
        One row for each row of `allocation`.
    allocation : RowAllocation
        The source, the weight and the count of each row.
    clusters : ndarray of shape (n_rows,) or None
        The cluster index of each row.
    input_names : tuple of str
        The columns of the source.
    has_column_names : bool
        Whether the source had column names.
    ignored_names : tuple of str
        The names of `y`, `sample_weight` and `groups`, which a query's table may also contain.
    is_weighted : bool
        Whether the positive weights of the source rows are unequal.
    identifier_names : tuple of str
        The columns of the source that the model must not use.
    """

    frame: pd.DataFrame
    allocation: RowAllocation
    clusters: np.ndarray | None
    input_names: tuple[str, ...]
    has_column_names: bool
    ignored_names: tuple[str, ...]
    is_weighted: bool
    identifier_names: tuple[str, ...] = ()

    @classmethod
    def from_arguments(cls, X: Any, y: Any, sample_weight: Any, groups: Any) -> "FitInputs":
        """Validate the arguments of `fit`, except the values of `y`."""
        check_alignment(X, y=y, sample_weight=sample_weight, groups=groups)
        return cls.from_frame(validate_frame(X), has_column_names(X), y, sample_weight, groups)

    @classmethod
    def from_frame(
        cls, frame: pd.DataFrame, has_column_names: bool, y: Any, sample_weight: Any, groups: Any
    ) -> "FitInputs":
        """Validate `sample_weight` and `groups` for a `frame` that is already validated."""
        n_rows = len(frame)
        weights = validate_weights(sample_weight, n_rows)
        clusters = encode_clusters(groups, n_rows)
        if (weights > 0).sum() < 2:
            # scikit-learn's estimator checks require the words "1 sample" or "one class".
            raise InputError(
                "Too few rows: only 1 sample has any weight, which is at most one class or value."
            )
        names = [getattr(vector, "name", None) for vector in (y, sample_weight, groups)]
        ignored_names = [str(name) for name in names if name is not None and not callable(name)]
        positions = np.arange(n_rows)
        return cls(
            frame=frame,
            allocation=RowAllocation(positions, weights, np.ones(n_rows), positions),
            clusters=clusters,
            input_names=tuple(frame),
            has_column_names=has_column_names,
            ignored_names=tuple(ignored_names),
            is_weighted=bool(np.ptp(weights[weights > 0])),
        )

    @property
    def weights(self) -> np.ndarray:
        return self.allocation.weights

    @property
    def source_indices(self) -> np.ndarray:
        """The position of each row in the source, as `map_row_positions` takes it."""
        return self.allocation.source_indices

    @property
    def first_rows(self) -> np.ndarray:
        """For each source row, the index of the first row that is derived from it."""
        return np.flatnonzero(np.diff(self.source_indices, prepend=-1))

    @property
    def is_used(self) -> np.ndarray:
        """The mask of rows with positive weight. The other rows do not affect the fit."""
        return self.weights > 0

    @property
    def used_weights(self) -> np.ndarray:
        return self.weights[self.is_used]

    @property
    def used_counts(self) -> np.ndarray:
        return self.allocation.counts[self.is_used]

    @property
    def used_frame(self) -> pd.DataFrame:
        is_used = self.is_used
        return self.frame if is_used.all() else self.frame[is_used]

    def get_column_name(self, parameter_name: str, value: Any) -> str:
        """Return the name of the column `value`, which a parameter such as `offset` holds."""
        name = resolve_column_name(value, self.input_names) if np.isscalar(value) else None
        if name is None or name not in self.frame:
            cause = f"{name!r} is not one" if name else "not values"
            table = Phrase.COVARIATE_TABLE
            raise InputError(
                (
                    Parameter(parameter_name),
                    " takes the name of a column of ",
                    table,
                    f", {cause}.",
                ),
                f"The columns are {format_list(self.frame)}.",
            )
        return name

    def with_column(self, name: str, used_values: np.ndarray) -> "FitInputs":
        """Set a column from its values in the used rows. The other rows get the first value."""
        values = np.full(len(self.frame), used_values[0])
        values[self.is_used] = used_values
        frame = self.frame.copy(deep=False)
        frame[name] = values
        return replace(self, frame=frame)

    def with_allocation(self, allocation: RowAllocation) -> "FitInputs":
        """Replace the rows with those of `allocation`, which has the same source."""
        if len(allocation.source_indices) == len(self.source_indices):
            return replace(self, allocation=allocation)
        rows = self.first_rows[allocation.source_indices]
        clusters = None if self.clusters is None else self.clusters[rows]
        return replace(self, frame=self.frame.iloc[rows], allocation=allocation, clusters=clusters)

    def convert_numeric_text(self) -> "FitInputs":
        """Convert to numbers the text columns that hold only numbers and missing-value markers."""
        frame = convert_numeric_text(self.frame, list(self.frame), self.is_used)
        return replace(self, frame=frame)

    def exclude_identifiers(
        self, context: FitContext, kept_columns: Iterable[Any] = ()
    ) -> "FitInputs":
        """Drop the identifier columns that neither `terms` nor `kept_columns` names.

        A model would learn nothing from them, and saving it would disclose them. Call this before
        `allocate_rows`.
        """
        kept_names = {
            resolve_column_name(column, self.input_names)
            for column in kept_columns
            if np.isscalar(column)
        }
        candidate_names = [name for name in self.input_names if name not in kept_names]
        names = [
            name
            for name in find_identifier_columns(self.used_frame[candidate_names])
            if is_included_implicitly(name, context.params["terms"])
        ]
        if not names:
            return self
        message = f"Column {format_list(names)} looks like an identifier"
        hint = Phrase.KEEP_IDENTIFIER
        if len(names) == len(self.input_names):
            raise InputError(f"{message}, and there is no other covariate.", hint)
        warn_caller(DataWarning(f"{message}, and was left out.", hint))
        return replace(self, frame=self.frame.drop(columns=names), identifier_names=tuple(names))

    def allocate_rows(self, context: FitContext, outcomes: Sequence[Any]) -> "FitInputs":
        """Make the rows independent: merge duplicates, and split counts among the folds.

        Call it once, on the source rows. `outcomes` are the vectors that are not in `frame`, with
        a value for each row. Afterwards, index them by the `source_indices` of the result.
        """
        return self.merge_duplicates(context, outcomes).split_counts(context, outcomes)[0]

    def merge_duplicates(self, context: FitContext, outcomes: Sequence[Any]) -> "FitInputs":
        allocation = merge_duplicate_rows(
            self.frame,
            outcomes,
            self.weights,
            context.has_frequency_weights,
            self.clusters,
            context.search_config,
        )
        return replace(self, allocation=allocation)

    def split_counts(
        self, context: FitContext, outcomes: Sequence[Any]
    ) -> tuple["FitInputs", np.ndarray]:
        """Split counted rows among the folds, unless there are clusters or `cv` gives the splits.

        Return the new inputs, and for each new row the index of its parent among the current rows.
        """
        if self.clusters is not None or not is_integer_in_range(context.cv, 2, MAX_FOLDS):
            return self, np.arange(len(self.frame))
        allocation, unsplit_indices = split_counts(
            self.allocation, self.frame, outcomes, context.cv, context.params["random_state"]
        )
        return self.with_allocation(allocation), unsplit_indices

    def average_by_source(self, values: np.ndarray) -> tuple[np.ndarray, pd.Index]:
        """Average `values`, of shape (n_outputs, n_used_rows), over the rows of each source row.

        Return the averages for the source rows that had positive weight, and their index.
        """
        representatives = self.allocation.representatives
        sources = self.source_indices[self.is_used]
        weights = self.used_weights
        total_weights = np.bincount(sources, weights, len(representatives))
        is_kept = total_weights[representatives] > 0
        fractions = weights / total_weights[sources]
        means = np.array([np.bincount(sources, fractions * output) for output in values])
        return means[:, representatives[is_kept]], self.frame.index[self.first_rows[is_kept]]

    def count_used_source_rows(self) -> int:
        """Count the source rows that had positive weight before duplicates were merged."""
        has_weight = np.bincount(self.source_indices, self.weights) > 0
        return int(has_weight[self.allocation.representatives].sum())
