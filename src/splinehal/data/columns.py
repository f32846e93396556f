"""The learned description of one column, and the conversion of its values for the basis."""

from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from splinehal.data.containers import MAX_EXACT_INTEGER
from splinehal.data.frames import Vector, convert_to_finite_floats, is_numeric_dtype
from splinehal.data.time_zones import convert_to_local_time, convert_to_utc
from splinehal.exceptions import InputError, Phrase, format_list
from splinehal.utils.validation import raise_for_invalid_rows

ColumnKind = Literal["number", "boolean", "date", "category"]
# The keys are results of `pandas.api.types.infer_dtype`.
KIND_BY_INFERRED_TYPE: dict[str, ColumnKind] = {
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal", "empty"], "number"),
    **dict.fromkeys(["timedelta64", "timedelta"], "number"),
    **dict.fromkeys(["datetime64", "datetime", "date"], "date"),
    **dict.fromkeys(["string", "categorical", "mixed", "mixed-integer", "period"], "category"),
    "boolean": "boolean",
}
UNBOUNDED = (-np.inf, np.inf)
SECONDS_PER_DAY = 86400
# The square of a much wider range overflows.
_MAX_RANGE_WIDTH = 1e150
_EPOCH = pd.Timestamp(0, unit="s", tz="UTC")
_DAY = pd.Timedelta(1, "D")


@dataclass(frozen=True)
class Column:
    """The encoding of one column, learned from the training rows.

    Attributes
    ----------
    name : str
        The column name.
    kind : {"number", "boolean", "date", "category"}
        The type of the values. Dates and durations are counted in days.
    low, high : float
        The values that are scaled to 0 and 1.
    fill_value : float
        The median, which replaces a missing number.
    levels : tuple of str
        The levels of a category. A level is encoded as its index, and a missing level as -1.
    has_missing : bool
        Whether the training rows had a missing value.
    breakpoints : tuple of (float, float)
        Pairs of a value and its scaled value. If there are any, the scale is piecewise linear.
    time_zone : str or None
        The time zone of timestamps that have no UTC offset.
    """

    name: str
    kind: ColumnKind
    low: float = 0.0
    high: float = 0.0
    fill_value: float = 0.0
    levels: tuple[str, ...] = ()
    has_missing: bool = False
    breakpoints: tuple[tuple[float, float], ...] = ()
    time_zone: str | None = None

    @property
    def span(self) -> float:
        """The width of the training range, or 1 for a constant column."""
        return self.high - self.low or 1.0

    @property
    def has_linear_scale(self) -> bool:
        """Whether `scale_values` is equivalent to `scale_linearly` for finite numbers."""
        return self.kind in ("number", "boolean") and not self.breakpoints

    @property
    def scaled_range(self) -> tuple[float, float]:
        """The training range on the scale of the basis. It is unbounded for a category."""
        return UNBOUNDED if self.kind == "category" else (0.0, float(self.high > self.low))

    @cached_property
    def _level_indices(self) -> dict[str, int]:
        return {level: index for index, level in enumerate(self.levels)}

    def scale_values(self, values: Vector) -> np.ndarray:
        """Convert `values` to the scale of the basis, unclipped and with NaN where missing."""
        if self.kind == "category":
            return self._encode_levels(values)
        allows_markers = self.kind == "number"
        numbers = convert_to_numbers(values, self.name, self.kind, self.time_zone, allows_markers)
        if not self.breakpoints:
            return scale_linearly(numbers, self.low, self.span)
        extrapolation_distance = (numbers - numbers.clip(self.low, self.high)) / self.span
        return np.interp(numbers, *np.transpose(self.breakpoints)) + extrapolation_distance

    def impute_missing(self, scaled_values: np.ndarray) -> np.ndarray:
        """Replace each NaN in `scaled_values`. It raises `RowError` unless `has_missing`."""
        is_missing = np.isnan(scaled_values)
        if not self.has_missing:
            raise_for_invalid_rows(
                is_missing,
                (
                    f"Column {self.name!r} had no missing values in training, but is ",
                    Phrase.MISSING,
                ),
                "Fill those values in, or leave the rows out.",
            )
        scaled_fill = (
            -1 if self.kind == "category" else scale_linearly(self.fill_value, self.low, self.span)
        )
        return np.where(is_missing, scaled_fill, scaled_values)

    def unscale_values(self, scaled_values: np.ndarray) -> Any:
        """Convert `scaled_values` back to the original type and units."""
        if self.kind == "category":
            return np.array([*self.levels, None], dtype=object)[scaled_values.astype(int)]
        if self.breakpoints:
            points, scaled_points = np.transpose(self.breakpoints)
            return np.interp(scaled_values, scaled_points, points)
        numbers = self.low + scaled_values * (self.high - self.low)
        if self.kind == "date":
            instants = pd.to_datetime(np.round(numbers * SECONDS_PER_DAY), unit="s", utc=True)
            return convert_to_local_time(instants, self.name, self.time_zone)
        return numbers > 0.5 if self.kind == "boolean" else numbers

    def _encode_levels(self, values: Vector) -> np.ndarray:
        codes, distinct = pd.factorize(values)
        indices = np.array([self._level_indices.get(format_level(value), -1) for value in distinct])
        unknown_codes = np.flatnonzero(indices < 0)
        if len(unknown_codes):
            unknown_levels = format_list(distinct[unknown_codes])
            known_levels = format_list(self.levels)
            raise_for_invalid_rows(
                np.isin(codes, unknown_codes),
                f"Column {self.name!r} has the unknown level {unknown_levels}",
                f"The model was fitted with {known_levels}: recode those rows or refit.",
            )
        # A missing value has the code -1, which selects the appended NaN.
        return np.append(indices, np.nan)[codes]


def scale_linearly(numbers: Any, low: Any, span: Any) -> Any:
    return (numbers - low) / span


def format_level(value: object) -> str:
    """Format a category level. 1 and 1.0 are equal, since one NaN converts integers to floats."""
    if isinstance(value, Decimal) and abs(float(value)) < MAX_EXACT_INTEGER:
        value = float(value)
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def check_range_width(name: str, low: float, high: float) -> None:
    """Raise `InputError` if squared distances between `low` and `high` could overflow."""
    if high - low > _MAX_RANGE_WIDTH:
        raise InputError(
            f"{name!r} ranges from {low:g} to {high:g}, which is wider than {_MAX_RANGE_WIDTH:g}.",
            "Rescale it.",
        )


def convert_to_numbers(
    values: Vector,
    name: str,
    kind: ColumnKind,
    time_zone: str | None = None,
    allows_markers: bool = False,
) -> np.ndarray:
    """Convert `values` to floats, with dates and durations in days, and NaN where missing.

    If `allows_markers`, a missing-value marker such as "?" is converted to NaN too.
    """
    if kind == "date" or not is_numeric_dtype(values.dtype):
        values = _convert_times_to_days(pd.Series(values), name, kind, time_zone)
    return convert_to_finite_floats(values, f"Column {name!r}", allows_markers)


def _convert_times_to_days(
    values: pd.Series, name: str, kind: ColumnKind, time_zone: str | None
) -> pd.Series:
    inferred_type = pd.api.types.infer_dtype(values)
    inferred_kind = KIND_BY_INFERRED_TYPE.get(inferred_type)
    if kind == "date":
        dates = convert_to_utc(values, name, time_zone)
        is_not_date = dates.isna() | (inferred_kind == "number")
        raise_for_invalid_rows(
            (is_not_date & values.notna()).to_numpy(),
            f"Column {name!r} held dates in training, but has something else",
            "Write dates as 2024-01-31.",
        )
        return (dates - _EPOCH) / _DAY
    if inferred_type.startswith("timedelta"):
        return pd.to_timedelta(values) / _DAY
    if inferred_kind == "date":
        raise InputError(f"Column {name!r} held numbers in training, but now holds dates.")
    return values
