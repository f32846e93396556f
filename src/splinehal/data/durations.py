"""Conversion of durations to days, the unit of every time that is given as a timedelta."""

import datetime
from typing import Any

import numpy as np
import pandas as pd

from splinehal.data.messages import make_subject
from splinehal.exceptions import InputError

_DURATION_TYPES = (datetime.timedelta, np.timedelta64)
_CALENDAR_UNITS = ("Y", "M")


def convert_durations_to_days(values: Any, name: str) -> Any:
    """Convert timedeltas to floating-point days, and return any other input unchanged.

    Parameters
    ----------
    values : scalar or array-like
        Durations from pandas, NumPy, `datetime`, Arrow or Polars. Numbers in a sequence that also
        has durations are taken as days.
    name : str
        The name of the argument, for error messages.

    Returns
    -------
    float, ndarray or the type of `values`
        Days in the shape of `values`, with NaN for a missing duration. If `values` has no
        duration, `values` itself.

    Raises
    ------
    InputError
        If a NumPy duration is in months or years, which have no fixed length.
    """
    # NumPy would give the numbers in a mixed list the unit of its timedelta64 elements.
    array = np.asarray(values, object if isinstance(values, list | tuple) else None)
    if array.dtype.kind == "m":
        return _divide_by_day(array, name)
    if array.dtype != object:
        return values
    elements = [value.as_py() if hasattr(value, "as_py") else value for value in array.flat]
    if not any(isinstance(value, _DURATION_TYPES) for value in elements):
        return values
    days = [_convert_element(value, name) for value in elements]
    return np.reshape(days, array.shape)[()]


def _convert_element(value: Any, name: str) -> Any:
    if isinstance(value, datetime.timedelta):
        value = pd.Timedelta(value).to_timedelta64()
    if isinstance(value, np.timedelta64):
        return _divide_by_day(np.asarray(value), name)
    return np.nan if pd.isna(value) is True else value


def _divide_by_day(durations: np.ndarray, name: str) -> Any:
    unit = np.datetime_data(durations.dtype)[0]
    if unit in _CALENDAR_UNITS:
        raise InputError(
            (
                make_subject(name),
                f" has the type {durations.dtype}, whose unit has no fixed number of days.",
            ),
            "Give the durations in days or a shorter unit.",
        )
    return durations / np.timedelta64(1, "D")
