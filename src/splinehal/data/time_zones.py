"""Detection of the time zone of a column, and conversion between its local time and UTC."""

from contextlib import suppress
from datetime import UTC, datetime, timezone, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa

from splinehal.exceptions import InputError
from splinehal.utils.validation import raise_for_invalid_rows

# Recorded for a column with several time zones, or with one that has no portable name.
UNKNOWN_TIME_ZONE = "unknown"
_WINTER_AND_SUMMER = datetime(2024, 1, 15, tzinfo=UTC), datetime(2024, 7, 15, tzinfo=UTC)


def get_time_zone(values: pd.Series) -> str | None:
    """Return the IANA name or fixed offset common to `values`, or None if all are naive."""
    if values.dtype == object:
        # The time zones of dateutil are not hashable.
        zones = {id(zone): zone for zone in (getattr(value, "tzinfo", None) for value in values)}
        names = {_get_zone_name(zone) for zone in zones.values() if zone is not None}
        return UNKNOWN_TIME_ZONE if len(names) > 1 else next(iter(names), None)
    return None if values.dt.tz is None else _get_zone_name(values.dt.tz)


def convert_to_utc(values: pd.Series, name: str, time_zone: str | None) -> pd.Series:
    """Parse timestamps or ISO 8601 strings, with NaT for any other value.

    Naive timestamps are local times in `time_zone`, or in UTC if that is None. At a daylight-saving
    transition, a repeated time is its first occurrence and a skipped time moves forward.
    """
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(object)
    instants = _parse_timestamps(values)
    if time_zone in (None, "UTC"):
        return instants
    is_naive = instants.notna().to_numpy(copy=True)
    if values.dtype.kind == "M":
        is_naive &= values.dt.tz is None
    else:
        is_naive[is_naive] = [pd.Timestamp(value).tz is None for value in values[is_naive]]
    if not is_naive.any():
        return instants
    if time_zone == UNKNOWN_TIME_ZONE:
        raise_for_invalid_rows(
            is_naive,
            f"Column {name!r} has no single named time zone in training, and a timestamp has no "
            "UTC offset",
            "Add the offset, as in 2024-01-31T09:30+01:00.",
        )
    local_times = pd.DatetimeIndex(_parse_timestamps(values[is_naive])).tz_localize(None)
    localized = local_times.tz_localize(
        _load_zone(time_zone, name),
        ambiguous=np.ones(len(local_times), bool),
        nonexistent="shift_forward",
    )
    instants = instants.copy()
    instants.iloc[is_naive] = localized.tz_convert("UTC")
    return instants


def convert_to_local_time(
    instants: pd.DatetimeIndex, name: str, time_zone: str | None
) -> pd.DatetimeIndex:
    """Invert `convert_to_utc`. The result is naive unless `time_zone` is unknown."""
    if time_zone == UNKNOWN_TIME_ZONE:
        return instants
    return instants.tz_convert(_load_zone(time_zone or "UTC", name)).tz_localize(None)


def _parse_timestamps(values: pd.Series) -> pd.Series:
    return pd.to_datetime(values, utc=True, format="ISO8601", errors="coerce")


def _get_zone_name(zone: tzinfo) -> str:
    offset = zone.utcoffset(None)
    if offset is not None:
        return str(timezone(offset))
    with suppress(KeyError, TypeError, ValueError, OSError):
        # Arrow gives an abbreviation such as "EST" for a zone that has no IANA name.
        named_zone = ZoneInfo(pa.timestamp("s", zone).tz)
        if all(
            time.astimezone(named_zone).utcoffset() == time.astimezone(zone).utcoffset()
            for time in _WINTER_AND_SUMMER
        ):
            return named_zone.key
    return UNKNOWN_TIME_ZONE


def _load_zone(time_zone: str, name: str) -> tzinfo | None:
    try:
        if time_zone.startswith("UTC"):
            return datetime.strptime(time_zone.removeprefix("UTC") or "Z", "%z").tzinfo
        return ZoneInfo(time_zone)
    except (KeyError, ValueError, OSError):
        raise InputError(
            f"Column {name!r} has the time zone {time_zone!r}, which is not in the time zone "
            "database.",
            "Install or upgrade the tzdata package.",
        ) from None
