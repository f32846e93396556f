"""Timedeltas of every library are counted in days wherever a hazard takes a time."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import splinehal as sh
from splinehal.data.durations import convert_durations_to_days


def make_timedeltas(days):
    return [datetime.timedelta(days=float(day)) for day in days]


CONTAINERS = {
    "datetime": make_timedeltas,
    "pandas index": lambda days: pd.to_timedelta(days, "D"),
    "pandas objects": lambda days: pd.Series(make_timedeltas(days), dtype=object),
    "pandas arrow": lambda days: pd.Series(make_timedeltas(days), dtype="duration[ms][pyarrow]"),
    "numpy": lambda days: (24 * np.asarray(days)).astype("timedelta64[h]"),
    "arrow": lambda days: pa.array(make_timedeltas(days), pa.duration("s")),
    "arrow chunks": lambda days: pa.chunked_array([make_timedeltas(days)]),
    "polars": lambda days: pl.Series(make_timedeltas(days)),
}
DAYS = 2 + np.ceil(np.random.default_rng(0).exponential(40, 60)) / 4
X = pd.DataFrame({"arm": np.arange(60) % 2})


@pytest.fixture(params=CONTAINERS)
def make_durations(request):
    return CONTAINERS[request.param]


@pytest.fixture(scope="module")
def model():
    return sh.HALHazard(terms="arm - time").fit(X, sh.events(DAYS))


def test_events_counts_durations_in_days(make_durations):
    entry = np.full(60, 1.5)
    origin = make_durations([0.5])[0]
    actual = sh.events(make_durations(DAYS), entry=make_durations(entry), origin=origin)
    expected = sh.events(DAYS, entry=entry, origin=0.5)
    assert actual.dtype == expected.dtype
    assert actual.tolist() == expected.tolist()


def test_methods_count_durations_in_days(model, make_durations):
    days = [5, 7.5]
    entry = [1.5, 3]
    times = make_durations(days)
    assert_allclose(
        model.predict_survival(X[:2], times, entry=make_durations(entry)),
        model.predict_survival(X[:2], days, entry=entry),
    )
    assert_frame_equal(
        model.confint(X[:2], times=times[1], entry=times[0]),
        model.confint(X[:2], times=7.5, entry=5),
    )
    assert_frame_equal(model.average(X, times=times), model.average(X, times=days))


def test_structured_array_may_hold_durations(model):
    y = np.rec.fromarrays([DAYS > 0, CONTAINERS["numpy"](DAYS)], names=["dead", "follow_up"])
    assert model.score(X, y) == model.score(X, sh.events(DAYS))


def test_mixed_list_keeps_numbers_and_missing_values():
    values = [1, np.timedelta64(12, "h"), pd.Timedelta(weeks=1), pd.NaT, None]
    assert_allclose(convert_durations_to_days(values, "times"), [1, 0.5, 7, np.nan, np.nan])
    assert_allclose(convert_durations_to_days([1, np.timedelta64(12, "h")], "times"), [1, 0.5])


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (np.timedelta64(1, "Y"), "no fixed number of days"),
        (pd.to_timedelta([1, None], "D"), "none missing"),
        (np.array(["2024-01-01"], "datetime64[D]"), "must be one or more numbers"),
    ],
)
def test_invalid_times_raise(model, times, message):
    with pytest.raises(sh.InputError, match=message):
        model.predict_survival(X, times)
