"""Conversion of all columns of a table to the scale of the basis."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from splinehal.data.columns import Column, scale_linearly
from splinehal.data.frames import Vector, is_numeric_dtype

# A frame with the model's column names, or a numeric array whose columns are the model's inputs.
Table: TypeAlias = pd.DataFrame | np.ndarray
# Rounding error from a change of units must not count as extrapolation.
_RANGE_TOLERANCE = 1e-9
# Extrapolation distances are stored as float32, and must stay finite.
_MAX_EXTRAPOLATION_DISTANCE = 1e30
# A table is transposed in batches of this many values, which fit in the CPU cache.
_TRANSPOSE_BATCH_SIZE = 2**15
_MIN_BATCH_ROWS = 64


class Encoder:
    """Encodes tables with learned `columns`.

    Finite numeric columns with a linear scale need no validation, and are scaled as one matrix.
    Every other column goes through its `Column`, which defines the conversions and the errors.
    """

    def __init__(
        self, columns: Sequence[Column], input_names: Sequence[str], linear_indices: Sequence[int]
    ) -> None:
        self._columns = columns
        self._names = pd.Index([column.name for column in columns], dtype=object)
        self._input_index_by_name = {name: index for index, name in enumerate(input_names)}
        self._input_indices = np.array(
            [self._input_index_by_name.get(name, -1) for name in self._names], int
        )
        incomplete_indices = [index for index, column in enumerate(columns) if column.has_missing]
        self._indicator_indices = {
            column_index: variable_index
            for variable_index, column_index in enumerate(incomplete_indices, len(columns))
        }
        self._is_unclipped = np.isin(np.arange(len(columns)), linear_indices)
        self._has_linear_scale = np.array([column.has_linear_scale for column in columns], bool)
        scaling = [(column.low, column.span, *column.scaled_range) for column in columns]
        # Each of these has the shape (n_columns, 1).
        self._low, self._span, self._scaled_min, self._scaled_max = np.reshape(scaling, (-1, 4)).T[
            ..., None
        ]

    def get_column_values(self, table: Table, name: str) -> Vector:
        if isinstance(table, np.ndarray):
            return table[:, self._input_index_by_name[name]]
        return table[name]

    def check_encodable(self, table: Table) -> None:
        """Raise the errors that `encode` would, allocating only one column at a time."""
        for column in self._columns:
            if self._has_column(table, column.name):
                column.impute_missing(
                    column.scale_values(self.get_column_values(table, column.name))
                )

    def encode(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """Return the encoded values and extrapolation distances, each (n_variables, n_rows)."""
        values = np.zeros((len(self._columns) + len(self._indicator_indices), len(table)))
        is_encoded = self._scale_numeric_columns(table, values)
        for index in np.flatnonzero(~is_encoded).tolist():
            column: Column = self._columns[index]
            if self._has_column(table, column.name):
                scaled_values = column.scale_values(self.get_column_values(table, column.name))
                values[index] = column.impute_missing(scaled_values)
                if column.has_missing:
                    values[self._indicator_indices[index]] = np.isnan(scaled_values)
        extrapolation_distance = self._clip_to_training_range(values)
        return values, extrapolation_distance

    def _has_column(self, table: Table, name: str) -> bool:
        if name in self._input_index_by_name:
            return True
        return isinstance(table, pd.DataFrame) and name in table

    def _extract_numeric_columns(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """Return a matrix (n_rows, n_numeric), and each model column's index in it, or -1."""
        if isinstance(table, np.ndarray):
            return table, self._input_indices
        is_numeric = np.fromiter(map(is_numeric_dtype, table.dtypes), bool)
        is_selected = is_numeric & table.columns.isin(self._names)
        if not is_selected.all():
            table = table.loc[:, is_selected]
        return table.to_numpy(float), table.columns.get_indexer(self._names)

    def _scale_numeric_columns(self, table: Table, values: np.ndarray) -> np.ndarray:
        """Write the linearly scaled columns to `values`, and return a mask of the finite ones."""
        matrix, source_indices = self._extract_numeric_columns(table)
        is_scaled = self._has_linear_scale & (source_indices >= 0)
        (indices,) = is_scaled.nonzero()
        source_indices = source_indices[indices]
        low, span = self._low[indices], self._span[indices]
        n_batch_rows = max(_TRANSPOSE_BATCH_SIZE // max(len(indices), 1), _MIN_BATCH_ROWS)
        for start in range(0, len(matrix), n_batch_rows):
            rows = slice(start, start + n_batch_rows)
            batch = matrix.T[source_indices, rows].astype(float, "C")
            values[indices, rows] = scale_linearly(batch, low, span)
        return is_scaled & np.isfinite(values[: len(self._columns)]).all(axis=1)

    def _clip_to_training_range(self, values: np.ndarray) -> np.ndarray:
        """Clip `values` in place, except in linear terms, and return the extrapolation distances.

        Few values are usually out of range, so only those are written.
        """
        extrapolation_distance = np.zeros(values.shape, np.float32)
        scaled_values = values[: len(self._columns)]
        flat_indices = np.flatnonzero(
            (scaled_values < self._scaled_min) | (scaled_values > self._scaled_max)
        )
        if len(flat_indices):
            indices = flat_indices // values.shape[1]
            unclipped = values.take(flat_indices)
            clipped = unclipped.clip(self._scaled_min[indices, 0], self._scaled_max[indices, 0])
            values.put(flat_indices, np.where(self._is_unclipped[indices], unclipped, clipped))
            distances = unclipped - clipped
            distances = distances.clip(-_MAX_EXTRAPOLATION_DISTANCE, _MAX_EXTRAPOLATION_DISTANCE)
            distances = np.where(np.abs(distances) > _RANGE_TOLERANCE, distances, 0)
            extrapolation_distance.put(flat_indices, distances)
        return extrapolation_distance
