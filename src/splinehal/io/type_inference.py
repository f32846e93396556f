"""Infers whether a column of strings holds numbers, booleans, dates or categories."""

import numpy as np
import pandas as pd

from splinehal.data.columns import ColumnKind
from splinehal.io.parsing import is_number
from splinehal.io.strings import (
    FORMATTED_NUMBER_PATTERN,
    SYMBOLS_PATTERN,
    is_date_like,
    is_missing,
    is_number_like,
    match_pattern,
)

# An amount with a currency code or a unit, or a time of day.
_QUANTITY_PATTERN = (
    rf"(?:\pL{{1,3}}[$\pZ])?{FORMATTED_NUMBER_PATTERN}(?:\pL[\pL/²³.]{{0,7}})?"
    r"|\d+(?::\d\d)+(?: ?[ap]m)?"
)
_ZERO_PADDED_PATTERN = r"0\d+"
_FRACTIONAL_PATTERN = r".*\d[.,]\d.*"
# Up to this many distinct amounts with a unit, such as 5 mg and 10 mg, are read as categories.
_MAX_QUANTITY_LEVELS = 12
# A pattern determines the kind if it matches more than either of these fractions.
_MIN_ROW_FRACTION = 0.5
_MIN_DISTINCT_VALUE_FRACTION = 0.75


def infer_kind(raw_values: pd.Series) -> ColumnKind:
    """Return the kind of the majority of `raw_values`.

    An invalid value then raises an error in parsing, instead of making the column categorical.
    """
    if is_missing(raw_values[~is_number(raw_values)]).all():
        return "number"
    value_counts = raw_values[~is_missing(raw_values)].value_counts(sort=False)
    # A placeholder such as ? or - is no evidence of the kind, however frequent it is.
    value_counts = value_counts[~match_pattern(value_counts.index.to_series(), SYMBOLS_PATTERN)]
    distinct_values = value_counts.index.to_series()
    row_counts = value_counts.to_numpy(float)
    if distinct_values.empty:
        return "category"
    if match_pattern(distinct_values, "true|false").all():
        return "boolean"
    if _is_majority(is_date_like(distinct_values), row_counts):
        return "date"

    is_numeric = is_number_like(distinct_values)
    has_padding = match_pattern(distinct_values, _ZERO_PADDED_PATTERN).any()
    if has_padding and not match_pattern(distinct_values[is_numeric], _FRACTIONAL_PATTERN).any():
        return "category"
    if len(distinct_values) > _MAX_QUANTITY_LEVELS:
        is_quantity = match_pattern(distinct_values, _QUANTITY_PATTERN)
        if _is_majority(is_quantity, row_counts):
            return "number"
    return "number" if _is_majority(is_numeric, row_counts) else "category"


def _is_majority(is_match: np.ndarray, row_counts: np.ndarray) -> bool:
    """Test a mask over the distinct values, which occur in `row_counts` rows each."""
    row_fraction = np.average(is_match, weights=row_counts)
    return bool(row_fraction > _MIN_ROW_FRACTION or is_match.mean() > _MIN_DISTINCT_VALUE_FRACTION)
