"""Validation of tables, as pandas frames with string column names, and of vectors, as arrays.

In each function, `name` is the subject of an error message: either the name of an argument, such
as "y", or a phrase, such as "Column 'age'".
"""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from sklearn.utils import check_array, column_or_1d

from splinehal.data.containers import convert_to_array, convert_to_frame, is_data_frame
from splinehal.data.messages import make_subject
from splinehal.data.missing_markers import is_missing_marker
from splinehal.exceptions import InputError, Parameter, Phrase, format_list
from splinehal.utils.validation import raise_for_invalid_rows

# A column of a frame, or of an array with a numeric dtype.
Vector: TypeAlias = pd.Series | np.ndarray


def is_numeric_dtype(dtype: Any) -> bool:
    """Return whether `dtype` is a NumPy float, integer or boolean type."""
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub"


def rename_columns(frame: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Return `frame` with the column `names`. Unlike `set_axis`, it never copies the values."""
    frame = frame.copy(deep=False)
    frame.columns = list(names)
    return frame


def has_column_names(table: Any) -> bool:
    return is_data_frame(table)


def validate_frame(table: Any) -> pd.DataFrame:
    """Convert `table` to a nonempty frame. The columns of an array are named x0, x1 and so on."""
    if not has_column_names(table):
        # NumPy would convert the numbers in a list of mixed rows to strings.
        is_list = isinstance(table, list | tuple)
        array = check_array(
            table if is_list else convert_to_array(table, "X"),
            dtype=object if is_list else None,
            ensure_all_finite=False,
            input_name="X",
        )
        names = [f"x{index}" for index in range(array.shape[1])]
        table = pd.DataFrame(array, columns=names, copy=False)
    frame = convert_to_frame(table, "X")
    frame = rename_columns(frame, map(str, frame))
    if frame.columns.has_duplicates:
        duplicates = frame.columns[frame.columns.duplicated()].unique()
        raise InputError(
            f"More than one column is named {format_list(duplicates)}.", "Rename them."
        )
    if frame.empty:
        n_rows, n_columns = frame.shape
        raise InputError(
            (Phrase.COVARIATE_TABLE, f" is empty: it has {n_rows} rows and {n_columns} columns.")
        )
    return frame


def validate_vector(values: Any, name: str, n_rows: int) -> np.ndarray:
    """Convert `values` to an array of shape (n_rows,) with no missing values."""
    subject = make_subject(name)
    if values is None:
        # scikit-learn's estimator checks require this wording.
        raise InputError(
            ("This fit requires ", subject, " to be passed, but the target ", subject, " is None.")
        )
    vector = convert_to_array(values, name)
    if vector.ndim == 2 and vector.shape[1] == 1:
        vector = column_or_1d(vector, warn=name == "y")
    if vector.ndim != 1:
        raise InputError(
            (subject, f" must be one column of values, but has the shape {vector.shape}.")
        )
    if len(vector) != n_rows:
        raise InputError(
            (Phrase.COVARIATE_TABLE, f" has {n_rows} rows but ", subject, f" has {len(vector)}."),
            "Give one value for each row.",
        )
    raise_for_invalid_rows(
        pd.isna(vector), (subject, " is ", Phrase.MISSING), "Leave those rows out or fill them."
    )
    return vector


def validate_numbers(values: Any, name: str, n_rows: int) -> np.ndarray:
    """Convert `values` to finite floats of shape (n_rows,)."""
    vector = validate_vector(values, name, n_rows)
    if vector.dtype.kind in "cmM":
        # scikit-learn's estimator checks require the wording about complex data.
        raise InputError(
            (make_subject(name), " must hold real numbers. Complex data not supported, nor dates.")
        )
    return convert_to_finite_floats(vector, name)


def convert_to_finite_floats(values: Vector, name: str, allows_markers: bool = False) -> np.ndarray:
    """Convert `values` to floats, with NaN where missing. Reject non-numeric text and infinity.

    If `allows_markers`, a missing-value marker such as "?" is converted to NaN too.
    """
    subject = make_subject(name)
    if is_numeric_dtype(values.dtype):
        numbers = np.array(values, float)
    else:
        series = pd.Series(values)
        numbers = pd.to_numeric(series, errors="coerce").to_numpy(float, na_value=np.nan)
        is_invalid = np.isnan(numbers) & series.notna().to_numpy()
        if allows_markers and is_invalid.any():
            is_invalid[is_invalid] = [not is_missing_marker(value) for value in series[is_invalid]]
        if is_invalid.any():
            examples = format_list(series[is_invalid].unique(), 3)
            message = (subject, f" must hold numbers, but has {examples}")
            raise_for_invalid_rows(is_invalid, message, "Correct those values.")
    raise_for_invalid_rows(
        np.isinf(numbers), (subject, " is infinite (inf)"), "Replace or drop those values."
    )
    return numbers


def validate_weights(values: Any, n_rows: int) -> np.ndarray:
    """Validate `sample_weight`, which is one for each row if `values` is None."""
    if values is None:
        return np.ones(n_rows)
    parameter = Parameter("sample_weight")
    weights = validate_numbers(values, parameter.name, n_rows)
    raise_for_invalid_rows(
        weights < 0, (parameter, " is negative"), "Weights must be zero or more."
    )
    if not weights.any():
        raise InputError(
            ("Every ", parameter, " is zero."), "At least one weight must be positive."
        )
    return weights


def encode_clusters(values: Any, n_rows: int) -> np.ndarray | None:
    """Validate `groups`, and return the index of each row's label among the sorted labels."""
    if values is None:
        return None
    return pd.factorize(validate_vector(values, "groups", n_rows), sort=True)[0]
