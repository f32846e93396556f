"""Learning of each column's kind, range and levels from the training rows."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from splinehal.data.coarsening import group_values
from splinehal.data.columns import (
    KIND_BY_INFERRED_TYPE,
    Column,
    ColumnKind,
    convert_to_numbers,
    format_level,
)
from splinehal.data.frames import convert_to_finite_floats
from splinehal.data.missing_markers import is_missing_marker
from splinehal.data.time_zones import get_time_zone
from splinehal.exceptions import (
    DataWarning,
    InputError,
    Parameter,
    Phrase,
    TooLargeError,
    format_list,
)
from splinehal.utils.validation import raise_for_invalid_rows, warn_caller

MAX_LEVELS = 1000
# A text column is not a category if it has more levels than this, and more than this fraction of
# them are numbers.
_MAX_NUMERIC_TEXT_LEVELS = 12
_MAX_NUMERIC_LEVEL_FRACTION = 0.75
# A text column with more levels than this, and more than one for every two rows, is an identifier.
_MAX_UNIQUE_TEXT_LEVELS = 50
# Means are rounded for sorting, so that rounding error cannot change the order of the columns.
_SORT_KEY_DECIMALS = 6
# Digits with a leading zero, such as "02139", are a code and not a quantity.
_LEADING_ZERO = re.compile(r"\s*0\d")
# An integer with an optional uppercase prefix or suffix, such as "136A" or "V22".
_CODE = re.compile(r"[A-Z]*\d+[A-Z]*")


def learn_columns(
    frame: pd.DataFrame,
    names: Collection[str],
    weights: np.ndarray,
    missing: str,
    counts: np.ndarray | None = None,
) -> tuple[Column, ...]:
    """Learn the columns `names` of `frame`, and sort them by scaled mean and then by name.

    `missing="error"` rejects missing values in rows of positive weight. `counts` is the number of
    independent observations in each row, by default one.
    """
    frame = convert_numeric_text(frame, names, weights > 0)
    if missing == "error":
        for name in names:
            _check_no_missing(name, frame[name], weights)
    used_rows = slice(None) if weights.all() else weights > 0
    columns = []
    scaled_means = {}
    for name in names:
        # A column of a C-ordered array is strided, and is read several times.
        values = frame[name].copy()
        column = _learn_column(name, values, weights, counts)
        scaled_values = column.scale_values(values.iloc[used_rows])
        scaled_values[np.isnan(scaled_values)] = 0
        mean = np.average(scaled_values, weights=weights[used_rows])
        scaled_means[name] = round(mean, _SORT_KEY_DECIMALS)
        columns.append(column)
    return tuple(sorted(columns, key=lambda column: (scaled_means[column.name], column.name)))


def convert_numeric_text(
    frame: pd.DataFrame, names: Collection[str], is_used: np.ndarray
) -> pd.DataFrame:
    """Convert the text columns among `names` that hold only numbers and markers to floats.

    Only the rows `is_used` decide which columns those are. It issues one `DataWarning` for each,
    and does not modify `frame`.
    """
    for name in names:
        markers = _find_markers_among_numbers(name, frame[name], is_used)
        if markers is not None:
            suffix = f" with {format_list(markers)} as missing" if markers else ""
            numbers = convert_to_finite_floats(frame[name], f"Column {name!r}", allows_markers=True)
            frame = frame.copy(deep=False)
            frame[name] = numbers
            warn_caller(
                DataWarning(
                    f"Column {name!r} holds text, and was read as numbers{suffix}.",
                    "To avoid this warning, convert it to numbers or to a category.",
                )
            )
    return frame


def _find_markers_among_numbers(
    name: str, values: pd.Series, is_used: np.ndarray
) -> list[str] | None:
    """Return the distinct markers in `values` if all other values are numbers, or else None."""
    if values.dtype.kind != "O" or isinstance(values.dtype, pd.CategoricalDtype):
        return None
    if _infer_kind(name, values) != "category":
        return None
    distinct = values[is_used].drop_duplicates().dropna()
    levels = sorted(set(map(format_level, distinct)))
    if not _is_mostly_numeric(levels) or any(map(_LEADING_ZERO.match, levels)):
        return None
    non_numbers = _find_non_numbers(levels)
    return non_numbers if all(map(is_missing_marker, non_numbers)) else None


def _find_non_numbers(levels: list[str]) -> list[str]:
    texts = pd.Series(levels, dtype=object)
    return texts[pd.to_numeric(texts, errors="coerce").isna()].tolist()


def _is_mostly_numeric(levels: list[str]) -> bool:
    """Return whether too many `levels` are numbers for the column to be a category."""
    if len(levels) <= _MAX_NUMERIC_TEXT_LEVELS:
        return False
    number_count = len(levels) - len(_find_non_numbers(levels))
    return number_count > _MAX_NUMERIC_LEVEL_FRACTION * len(levels)


def _are_alphanumeric_codes(levels: list[str]) -> bool:
    """Return whether all `levels` match `_CODE`, and at least one is not an integer."""
    return all(map(_CODE.fullmatch, levels)) and not all(map(str.isdigit, levels))


def _check_no_missing(name: str, values: pd.Series, weights: np.ndarray) -> None:
    raise_for_invalid_rows(
        values.isna().to_numpy() & (weights > 0),
        (f"Column {name!r} is ", Phrase.MISSING),
        ("Fill those values in, or set ", Parameter("missing", "indicator"), "."),
    )


def _learn_column(
    name: str, values: pd.Series, weights: np.ndarray, counts: np.ndarray | None
) -> Column:
    """Ignore rows of weight zero. The bounds and the fill value disclose no single row."""
    kind = _infer_kind(name, values)
    is_used = weights > 0
    is_observed = values.notna().to_numpy() & is_used
    has_missing = bool((is_used & ~is_observed).any())
    if not is_observed.any():  # The kind is unknown, so any later value is an unseen level.
        return Column(name, "category", has_missing=True)
    if kind == "category":
        levels = _learn_levels(name, values, is_observed)
        return Column(name, kind, levels=levels, has_missing=has_missing)
    time_zone = get_time_zone(values) if kind == "date" else None
    numbers = convert_to_numbers(values, name, kind, time_zone)
    if not is_observed.all():
        numbers = numbers[is_observed]
    _check_no_overflow(name, float(numbers.min()), float(numbers.max()))
    groups = group_values(numbers, None if counts is None else counts[is_observed])
    fill_value = 0.0
    if has_missing:
        fill_value = float(groups.compute_quantiles(numbers, weights[is_observed], 0.5))
    return Column(
        name,
        kind,
        groups.low,
        groups.high,
        fill_value,
        has_missing=has_missing,
        time_zone=time_zone,
    )


def _check_no_overflow(name: str, low: float, high: float) -> None:
    """Check that the coarsened bounds, and the distances to them, are finite."""
    if (high - low) * 2 == np.inf or max(-low, high) + (high - low) == np.inf:
        raise InputError(
            f"Column {name!r} ranges from {low:g} to {high:g}, which overflows float64.",
            "Rescale it.",
        )


def _infer_kind(name: str, values: pd.Series) -> ColumnKind:
    inferred_type = pd.api.types.infer_dtype(values)
    if inferred_type.startswith("mixed") and not values.map(pd.api.types.is_scalar).all():
        # scikit-learn's estimator checks require this exception type and wording.
        raise TypeError(
            f"Column {name!r} holds lists or objects: each argument must be a string or a number."
        )
    if inferred_type not in KIND_BY_INFERRED_TYPE:
        raise InputError(
            f"Column {name!r} holds {inferred_type} values.",
            "Convert it to numbers, dates or categories.",
        )
    return KIND_BY_INFERRED_TYPE[inferred_type]


def _learn_levels(name: str, values: pd.Series, is_observed: np.ndarray) -> tuple[str, ...]:
    if isinstance(values.dtype, pd.CategoricalDtype):
        categories = values[is_observed].cat.remove_unused_categories().cat.categories
        levels = list(dict.fromkeys(map(format_level, categories)))
    else:
        levels = sorted(set(map(format_level, values[is_observed].unique())))
        _check_text_is_categorical(name, values, levels, int(is_observed.sum()))
    if len(levels) > MAX_LEVELS:
        raise TooLargeError(
            f"Column {name!r} has {len(levels):,} levels, and the limit is {MAX_LEVELS:,}.",
            "Merge levels, or leave the column out.",
        )
    return tuple(levels)


def _check_text_is_categorical(
    name: str, values: pd.Series, levels: list[str], n_rows: int
) -> None:
    """Reject numbers stored as text and identifiers, which would get one term for each value."""
    if _is_mostly_numeric(levels) and _are_alphanumeric_codes(levels):
        codes = format_list(_find_non_numbers(levels), 3)
        warn_caller(
            DataWarning(
                f"Column {name!r} holds integers and codes such as {codes}, and was read as a "
                "category.",
                "If it is a quantity, correct those values. If not, convert it to a category.",
            )
        )
    elif _is_mostly_numeric(levels):
        # This raises first if some rows are not numbers, and names them.
        convert_to_finite_floats(values, f"Column {name!r}")
        raise InputError(f"Column {name!r} holds numbers as text.", Phrase.CONVERT_NUMERIC_TEXT)
    if len(levels) > max(_MAX_UNIQUE_TEXT_LEVELS, n_rows / 2):
        raise InputError(
            f"Column {name!r} has {len(levels):,} distinct strings in {n_rows:,} rows, such as "
            f"{format_list(levels[:2])}, like an identifier.",
            Phrase.CONVERT_COLUMN,
        )
