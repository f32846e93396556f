"""The columns of a model, and the encoding of a table into the variables of its basis."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from splinehal.data.columns import Column
from splinehal.data.encoding import Encoder, Table
from splinehal.data.frames import (
    has_column_names,
    is_numeric_dtype,
    rename_columns,
    validate_frame,
    validate_numbers,
)
from splinehal.exceptions import InputError, Parameter, Phrase, RowError, format_list


class Variable(NamedTuple):
    """One variable of the basis: the values of a column, or its missing-value indicator."""

    column: Column
    is_indicator: bool = False

    @property
    def name(self) -> str:
        return f"{self.column.name} is missing" if self.is_indicator else self.column.name

    @property
    def is_category(self) -> bool:
        return self.column.kind == "category" and not self.is_indicator


@dataclass(frozen=True)
class EncodedTable:
    """A table on the scale of the basis.

    Attributes
    ----------
    values : ndarray of shape (n_variables, n_rows)
        The scaled values, clipped to the training range unless the column is only in linear terms.
    extrapolation_distance : ndarray of shape (n_variables, n_rows)
        The signed distance of each value outside the training range, before clipping.
    offset : ndarray of shape (n_rows,)
        The offset of the linear predictor.
    index : pandas.Index
        The row labels.
    """

    values: np.ndarray
    extrapolation_distance: np.ndarray
    offset: np.ndarray
    index: pd.Index

    def select_rows(self, rows: np.ndarray) -> "EncodedTable":
        """Return a copy of the rows at the positions `rows`."""
        return EncodedTable(
            self.values.take(rows, axis=1),
            self.extrapolation_distance.take(rows, axis=1),
            self.offset[rows],
            self.index[rows],
        )


@dataclass(frozen=True)
class Schema:
    """The columns that a model was fitted with.

    Attributes
    ----------
    columns : tuple of Column
        The covariates, sorted by scaled mean and then by name, so that ties between terms do not
        depend on the input order. A column that is not in `input_names` is an axis, which `encode`
        sets to zero unless the frame has it.
    input_names : tuple of str
        The names of all columns passed to `fit`, in order.
    has_column_names : bool
        Whether the table passed to `fit` had column names.
    offset_name : str or None
        The name of the offset column.
    ignored_names : tuple of str
        Other columns that a table may have at prediction, such as the outcome.
    linear_indices : tuple of int
        The indices in `columns` of those that are only in linear terms, and so are not clipped.
    """

    columns: tuple[Column, ...]
    input_names: tuple[str, ...]
    has_column_names: bool
    offset_name: str | None = None
    ignored_names: tuple[str, ...] = ()
    linear_indices: tuple[int, ...] = ()

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        """One variable for each column, followed by the missing-value indicators."""
        indicators = [
            Variable(column, is_indicator=True) for column in self.columns if column.has_missing
        ]
        return (*map(Variable, self.columns), *indicators)

    @cached_property
    def _column_indices(self) -> dict[str, int]:
        return {column.name: index for index, column in enumerate(self.columns)}

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.columns, self.input_names, self.linear_indices)

    def get_column_index(self, name: object, argument: str) -> int:
        """Return the index of the column `name`. Errors refer to the parameter `argument`."""
        name = resolve_column_name(name, self.input_names)
        if name not in self._column_indices:
            raise InputError(
                (Parameter(argument), f" names {name!r}, which is not a covariate of the model."),
                f"Choose from {format_list(self._column_indices, 12)}.",
            )
        return self._column_indices[name]

    def scale_argument(self, name: object, values: Any, argument: str) -> np.ndarray:
        """Scale `values` of the column `name`. Errors refer to the parameter `argument`."""
        column = self.columns[self.get_column_index(name, argument)]
        try:
            return column.impute_missing(column.scale_values(pd.Series(values)))
        except RowError as error:
            raise InputError(("In ", Parameter(argument), ": ", *error.message, ".")) from None

    def validate_frame(self, table: Any, model_name: str = "the model") -> pd.DataFrame:
        """Convert `table` to a frame that has the model's columns.

        Columns are matched by name, or by position if `table` or the training table has no names.
        """
        frame = validate_frame(table)
        if has_column_names(table) and (
            self.has_column_names or set(frame) == set(self.input_names)
        ):
            self._check_column_names(frame)
            return frame
        if frame.shape[1] != len(self.input_names):
            # scikit-learn's estimator checks require this wording.
            raise InputError(
                (
                    Phrase.COVARIATE_TABLE,
                    f" has {frame.shape[1]} features, but {model_name} is expecting "
                    f"{len(self.input_names)} features as input: {format_list(self.input_names)}.",
                )
            )
        return rename_columns(frame, self.input_names)

    def validate_table(self, table: Any, model_name: str = "the model") -> Table:
        """Like `validate_frame`, but return a numeric array unchanged, as a frame is slower."""
        is_numeric_array = type(table) is np.ndarray and is_numeric_dtype(table.dtype)
        if is_numeric_array and table.size and table.shape[1:] == (len(self.input_names),):
            return table
        return self.validate_frame(table, model_name)

    def check_encodable(self, table: Table) -> None:
        """Raise the errors that `encode` would, without allocating its result."""
        self._encoder.check_encodable(table)
        self._extract_offset(table)

    def encode(self, table: Table, at: Mapping[Any, Any] | None = None) -> EncodedTable:
        """Encode `table`. For a frame, `at` maps columns to a value to use in every row."""
        if at:
            assert isinstance(table, pd.DataFrame)
            table = table.copy(deep=False)
            for name, value in at.items():
                table[resolve_column_name(name, self.input_names)] = value
        index = pd.RangeIndex(len(table)) if isinstance(table, np.ndarray) else table.index
        values, extrapolation_distance = self._encoder.encode(table)
        return EncodedTable(values, extrapolation_distance, self._extract_offset(table), index)

    def _check_column_names(self, frame: pd.DataFrame) -> None:
        allowed_names = {*self.input_names, *self.ignored_names}
        actual_names = set(frame)
        required_names = [
            name
            for name in self.input_names
            if name in self._column_indices or name == self.offset_name
        ]
        missing_names = [name for name in required_names if name not in actual_names]
        unexpected_names = [name for name in frame if name not in allowed_names]
        messages = []
        hints = []
        if missing_names:
            messages.append(f"The table lacks the column {format_list(missing_names)}.")
            hints.append("Add the missing column, or rename one.")
        if unexpected_names:
            messages.append(
                f"The model was not fitted with the column {format_list(unexpected_names)}."
            )
            hints.append("Drop the extra column.")
        if messages:
            raise InputError(" ".join(messages), " ".join(hints))

    def _extract_offset(self, table: Table) -> np.ndarray:
        if self.offset_name is None:
            return np.zeros(len(table))
        values = self._encoder.get_column_values(table, self.offset_name)
        return validate_numbers(values, f"The offset {self.offset_name!r}", len(table))


def resolve_column_name(name: object, input_names: Collection[str]) -> str:
    """Return the name of a column that is specified by name, or by its index in `input_names`."""
    if isinstance(name, int | np.integer) and str(name) not in input_names:
        index = int(name)
        if 0 <= index < len(input_names):
            return list(input_names)[index]
    return str(name)
