"""Parsers for arguments that take one value or a list of values."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from splinehal.data.durations import convert_durations_to_days
from splinehal.exceptions import InputError, Parameter


def parse_column_names(value: Any, parameter: str) -> list[str]:
    """Return the distinct column names in `value`, which is the argument `parameter`."""
    if value is None or getattr(value, "ndim", 1) > 1:
        raise InputError(
            (Parameter(parameter), " takes names of columns, such as ['age', 'sex'], or [].")
        )
    return list(dict.fromkeys(map(str, _convert_to_list(value))))


def parse_numbers(value: Any, parameter: str, max_count: int) -> np.ndarray:
    """Return the 1 to `max_count` finite numbers in `value`, with timedeltas converted to days."""
    items = _convert_to_list(convert_durations_to_days(value, parameter))
    if not 1 <= len(items) <= max_count or not all(isinstance(item, Real) for item in items):
        expected = "one number" if max_count == 1 else f"1 to {max_count} numbers, such as [1, 2.5]"
        raise InputError((Parameter(parameter), f" takes {expected}."))
    numbers = np.array(items, float)
    if not np.isfinite(numbers).all():
        raise InputError(
            (Parameter(parameter), " has a value that is missing or infinite."), "Remove it."
        )
    return numbers


def _convert_to_list(value: Any) -> list[Any]:
    return list(value) if pd.api.types.is_list_like(value) else [value]
