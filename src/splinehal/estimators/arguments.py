"""Validation of the arguments that the query methods of several model families share."""

from typing import Any

import numpy as np

from splinehal.data.containers import convert_to_array
from splinehal.data.frames import validate_weights
from splinehal.data.schema import resolve_column_name
from splinehal.exceptions import InputError, Parameter, Phrase


def validate_points(values: Any, parameter_name: str) -> np.ndarray:
    """Convert the points at which a curve is evaluated to floats. Infinity is allowed."""
    try:
        array = convert_to_array(values, parameter_name)
        # NumPy would cast a date or a duration to a count of its time unit.
        array = np.asarray(np.nan if array.dtype.kind in "mM" else array, float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if np.isnan(array).any() or not array.size:
        raise InputError(
            (Parameter(parameter_name), " must be one or more numbers, with none missing.")
        )
    return array


def validate_quantile_levels(q: Any, *, allows_endpoints: bool = True) -> np.ndarray:
    """Convert `q` to floats in [0, 1], or in (0, 1) unless `allows_endpoints`."""
    levels = validate_points(q, "q")
    is_valid = (levels >= 0) & (levels <= 1) if allows_endpoints else (levels > 0) & (levels < 1)
    if not is_valid.all():
        raise InputError((Parameter("q"), " must lie between 0 and 1, such as 0.5 for the median."))
    return levels


def resolve_column_names(
    columns: Any, input_names: tuple[str, ...], parameter_name: str
) -> list[str]:
    """Convert None, one column or a list of columns to a list of names, which may be unknown."""
    if not isinstance(columns, list | tuple):
        columns = [columns]
    columns = [column for column in columns if column is not None]
    if not all(map(np.isscalar, columns)):
        table = Phrase.COVARIATE_TABLE
        raise InputError(
            (Parameter(parameter_name), " takes names of columns of ", table, ", not values."),
            ("Add the column to ", table, "."),
        )
    return [resolve_column_name(column, input_names) for column in columns]


def average_log_likelihoods(log_likelihoods: np.ndarray, sample_weight: Any) -> float:
    """Validate `sample_weight`, and average over the rows where it is positive."""
    weights = validate_weights(sample_weight, len(log_likelihoods))
    is_used = weights > 0
    return float(np.average(log_likelihoods[is_used], weights=weights[is_used]))
