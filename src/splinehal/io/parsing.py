"""Parses a column of strings into numbers, booleans, dates, durations or categories."""

from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from splinehal.data.columns import ColumnKind
from splinehal.data.durations import convert_durations_to_days
from splinehal.exceptions import Parameter, RowError, Text, format_list, join_sentences
from splinehal.io.strings import (
    NUMBER_PATTERN,
    convert_to_arrow,
    is_date_like,
    is_missing,
    match_pattern,
    normalize_text,
)

BOOLEAN_LITERALS = {"true": True, "false": False, "1": True, "0": False}

_ISO_DATE_PATTERN = r"\d{4}-\d\d-\d\d(?:[t ].*)?"
_UTC_OFFSET_PATTERN = r"\d{4}-\d\d-\d\d[t ].*[-+z].*"
# A timedelta as pandas writes it to a text file, such as "30 days" or "2 days 06:00:00".
_DURATION_PATTERN = r"-?\d+(?:\.\d+)? ?days?(?: \+?\d\d:\d\d:\d\d(?:\.\d+)?)?"
_HAS_DIGIT_PATTERN = r".*\pN.*"
_THOUSANDS_SEPARATOR_PATTERNS = {".": "[.]", ",": ",", "'": "['’]", " ": r"\pZ"}
# An error quotes up to this many invalid values, and may suggest them as missing-value markers.
_MAX_QUOTED_VALUES = 3


def is_number(raw_values: pd.Series) -> np.ndarray:
    """Return a mask of the `raw_values` that are float literals, other than NaN."""
    return ~np.isnan(_cast_to_float(convert_to_arrow(raw_values)))


def is_integer_valued(numbers: pd.Series) -> bool:
    """Return whether all `numbers` are integers that float64 represents exactly. NaN is not one."""
    return bool(((numbers == numbers.round()) & (numbers.abs() < 2**53)).all())


def parse_labels(raw_values: pd.Series, levels: Collection[str] | None = None) -> pd.Series:
    """Return the labels as Python strings, with NaN for empty ones.

    A marker such as NA is an ordinary label, unless a model's `levels` are given and do not
    include it. Labels that equal a level after normalization are replaced by that level.
    """
    codes, uniques = pd.factorize(raw_values)
    uniques = pd.Series(uniques, dtype=object)
    if levels is None:
        labels = uniques.mask(uniques == "")
    else:
        level_by_label = {normalize_text(level): level for level in levels}
        labels = uniques.mask(is_missing(uniques) & ~uniques.isin(level_by_label))
        labels = labels.map(lambda label: level_by_label.get(label, label))
    return pd.Series(labels.to_numpy()[codes], raw_values.index, object, raw_values.name)


def parse_durations(raw_values: pd.Series) -> pd.Series:
    """Return the number of days in each duration, and NaN for any other string."""
    is_duration = match_pattern(raw_values, _DURATION_PATTERN)
    durations = pd.to_timedelta(raw_values.where(is_duration), errors="coerce")
    return pd.Series(convert_durations_to_days(durations, str(raw_values.name)), raw_values.index)


def parse_column(
    raw_values: pd.Series, kind: ColumnKind, decimal: str, extra_hint: Text = ()
) -> pd.Series:
    """Parse `raw_values` as `kind`.

    Raises a `RowError` for values that are neither valid nor missing. `extra_hint` is appended to
    its hint.
    """
    if kind == "category":
        return parse_labels(raw_values)
    values: pd.Series
    if kind == "boolean":
        values = raw_values.str.lower().map(BOOLEAN_LITERALS).astype("boolean")
    elif kind == "date":
        values = _parse_dates(raw_values)
    else:
        values = _parse_numbers(raw_values, decimal)

    null_indices = np.flatnonzero(values.isna())
    invalid_indices = null_indices[~is_missing(raw_values.iloc[null_indices])]
    if len(invalid_indices) == 0:
        return values

    invalid_values = raw_values.iloc[invalid_indices].drop_duplicates()
    expected = {"boolean": "true or false", "date": "dates"}.get(kind, "numbers")
    examples = format_list(invalid_values[:_MAX_QUOTED_VALUES])
    message = f"Column {raw_values.name!r} must hold {expected}, but has {examples}"
    has_valid_values = len(null_indices) < len(raw_values)
    hint = _build_hint(invalid_values, kind, decimal, has_valid_values)
    precedes_valid_values = invalid_indices[0] < values.notna().argmax()
    if precedes_valid_values and not match_pattern(invalid_values, _HAS_DIGIT_PATTERN).all():
        header_hint = (
            "Set ",
            Parameter("skip_rows"),
            " for lines above the header, and delete any row of units.",
        )
        hint = join_sentences(header_hint, hint)
    raise RowError(message, invalid_indices, join_sentences(hint, extra_hint))


def _cast_to_float(strings: pa.Array) -> np.ndarray:
    """Convert float literals, and return NaN for any other string."""
    try:
        numbers = pc.cast(_replace_empty_with_null(strings), pa.float64())
    except pa.ArrowInvalid:
        # Pattern matching is slow, so it is only the fallback for a failed cast.
        is_literal = match_pattern(strings, NUMBER_PATTERN)
        literals = pc.if_else(is_literal, pc.ascii_ltrim(strings, "+"), None)
        numbers = pc.cast(literals, pa.float64())
    return np.array(numbers)


def _replace_empty_with_null(strings: pa.Array) -> pa.Array:
    is_empty = pc.equal(strings, "")
    return pc.if_else(is_empty, None, strings) if pc.any(is_empty).as_py() else strings


def _parse_numbers(raw_values: pd.Series, decimal: str) -> pd.Series:
    strings = convert_to_arrow(raw_values)
    if decimal == ",":
        # A point is then invalid, so that 1.234 raises an error instead of being misread.
        strings = pc.replace_substring(strings, ".", " ")
        strings = pc.replace_substring(strings, ",", ".")
    if not pc.all(pc.string_is_ascii(strings)).as_py():
        strings = pc.replace_substring(strings, "\N{MINUS SIGN}", "-")
    return pd.Series(_cast_to_float(strings), raw_values.index, name=raw_values.name)


def _parse_dates(raw_values: pd.Series) -> pd.Series:
    """Parse ISO dates. Those without a UTC offset stay naive, so the model's time zone applies."""
    is_iso_date = match_pattern(raw_values, _ISO_DATE_PATTERN)
    strings = raw_values.where(is_iso_date).to_numpy(object, na_value=None)
    dates = pd.to_datetime(strings, format="ISO8601", utc=True, errors="coerce")
    if not match_pattern(raw_values, _UTC_OFFSET_PATTERN).any():
        return pd.Series(dates.tz_localize(None), raw_values.index, name=raw_values.name)
    timestamps = list(map(pd.Timestamp, np.where(dates.isna(), None, strings)))
    return pd.Series(timestamps, raw_values.index, name=raw_values.name)


def _build_hint(
    invalid_values: pd.Series, kind: ColumnKind, decimal: str, has_valid_values: bool
) -> Text:
    """Suggest a remedy for the distinct `invalid_values` of a column."""
    if (invalid_values == invalid_values.name).any():
        return "Delete the repeats of the header."
    may_be_markers = has_valid_values and len(invalid_values) <= _MAX_QUOTED_VALUES
    if may_be_markers and not match_pattern(invalid_values, _HAS_DIGIT_PATTERN).any():
        markers = ",".join(invalid_values)
        return "If that stands for a missing value, set ", Parameter("na_values"), f"={markers!r}."
    if kind == "date":
        return (
            "Write dates as 2024-01-31, or set ",
            Parameter("date_format"),
            ", such as %d/%m/%Y or %m/%d/%Y.",
        )
    if kind == "boolean":
        return "Correct those values."
    return _build_number_hint(invalid_values, decimal)


def _build_number_hint(invalid_values: pd.Series, decimal: str) -> Text:
    if is_date_like(invalid_values).any():
        return "Convert dates to the time elapsed since an origin."

    other_mark = "," if decimal == "." else "."
    if match_pattern(invalid_values, rf"[-+−]?\d*[{other_mark}]\d+(?:e[-+]?\d+)?").any():
        hint = f"If {other_mark!r} is the decimal mark, set ", Parameter("decimal", other_mark), "."
        if match_pattern(invalid_values, rf".*\d[{other_mark}]\d{{3}}(?:\D.*)?").all():
            return *hint, " If it marks thousands, set ", Parameter("thousands", other_mark), "."
        return hint

    for separator, pattern in _THOUSANDS_SEPARATOR_PATTERNS.items():
        if match_pattern(invalid_values, rf"[-+−]?\d+(?:{pattern}\d{{3}})+(?:[.,]\d+)?").any():
            setting = f"If {separator!r} marks thousands, set ", Parameter("thousands", separator)
            if separator == "." and decimal == ".":
                return *setting, " ", Parameter("decimal", ","), "."
            return *setting, "."
    return (
        "Write numbers without units, and name any missing-value marker in ",
        Parameter("na_values"),
        ".",
    )
