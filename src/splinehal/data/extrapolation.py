"""Warnings for values far outside the training range, where a spline is extended as a constant."""

import numpy as np

from splinehal.data.schema import EncodedTable, Schema
from splinehal.exceptions import format_list
from splinehal.utils.validation import warn_of_rows

# As a fraction of the training range. A new sample from the same population rarely exceeds it.
_MAX_EXTRAPOLATION_DISTANCE = 0.25


def find_out_of_range_values(
    schema: Schema, encoded: EncodedTable
) -> tuple[np.ndarray, np.ndarray]:
    """Return the variable and row indices of values far out of range, except in linear terms."""
    is_extrapolated = np.abs(encoded.extrapolation_distance) > _MAX_EXTRAPOLATION_DISTANCE
    is_extrapolated[list(schema.linear_indices)] = False
    variables, rows = np.divmod(np.flatnonzero(is_extrapolated), is_extrapolated.shape[1])
    return variables, rows


def warn_of_out_of_range_values(schema: Schema, variables: np.ndarray, rows: np.ndarray) -> None:
    """Issue one warning for a result of `find_out_of_range_values`, unless it is empty."""
    names = [schema.columns[variable].name for variable in np.unique(variables)]
    warn_of_rows(
        np.bincount(rows) > 0,
        f"Column {format_list(names)} is far outside its training range",
        "A spline holds its edge value there. Check the values and their units, or make the column "
        "a linear term.",
    )


def warn_of_extrapolation(schema: Schema, encoded: EncodedTable) -> None:
    warn_of_out_of_range_values(schema, *find_out_of_range_values(schema, encoded))
