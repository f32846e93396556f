"""Rewrites a dialect's missing-value markers, numbers and dates in the standard notation."""

import re

import pandas as pd

from splinehal.exceptions import InputError, Parameter
from splinehal.io.dialect import Dialect
from splinehal.io.strings import is_date_like, is_missing, match_pattern, normalize_text

# A space and an apostrophe also match their typographic variants.
_SEPARATOR_PATTERNS = {" ": "[ \u00a0\u2009\u202f]", "'": "['’]", ",": "[,]", ".": "[.]"}


def normalize_values(frame: pd.DataFrame, dialect: Dialect) -> pd.DataFrame:
    """Apply `na_values`, `thousands` and `date_format` of `dialect` to a frame of strings."""
    na_markers = [
        normalize_text(marker) for text in dialect.na_values or [] for marker in text.split(",")
    ]
    columns = {}
    for name, raw_values in frame.items():
        if na_markers:
            raw_values = raw_values.mask(raw_values.isin(na_markers), "")
        if dialect.thousands is not None:
            raw_values = _remove_thousands_separator(raw_values, dialect.thousands, dialect.decimal)
        if dialect.date_format is not None:
            raw_values = _convert_to_iso_dates(raw_values, dialect.date_format)
        columns[name] = raw_values
    return pd.DataFrame(columns, copy=False)


def _remove_thousands_separator(raw_values: pd.Series, thousands: str, decimal: str) -> pd.Series:
    """Remove `thousands` only between complete digit groups, so that 1,5 never becomes 15."""
    separator = _SEPARATOR_PATTERNS[thousands]
    integer_part = rf"[-+−]?[1-9]\d{{0,2}}(?:{separator}\d{{2,3}})*{separator}\d{{3}}"
    is_grouped = match_pattern(raw_values, rf"{integer_part}(?:{re.escape(decimal)}\d*)?")
    return raw_values.mask(is_grouped, raw_values.str.replace(separator, "", regex=True))


def _convert_to_iso_dates(raw_values: pd.Series, date_format: str) -> pd.Series:
    """Convert only a column of mostly dates, because a format such as %Y also matches numbers."""
    if is_date_like(raw_values).sum() <= (~is_missing(raw_values)).sum() / 2:
        return raw_values
    codes, uniques = pd.factorize(raw_values)
    try:
        dates = pd.to_datetime(uniques, format=date_format, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(
            (Parameter("date_format"), f" takes a format such as %d/%m/%Y: {error}.")
        ) from None
    converted = uniques.where(dates.isna(), dates.tz_localize(None).astype(str))
    return pd.Series(converted[codes], raw_values.index, raw_values.dtype, raw_values.name)
