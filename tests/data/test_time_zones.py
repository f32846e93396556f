"""A timestamp without a UTC offset is a local time in the time zone of its column."""

from datetime import timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil import tz
from numpy.testing import assert_allclose

import splinehal as sh
from splinehal.data.columns import Column
from splinehal.data.time_zones import get_time_zone

ZONES = {
    "named": "America/New_York",
    "fixed": timezone(timedelta(hours=5.5), "EST"),
    "dateutil named": tz.gettz("Australia/Sydney"),
    "dateutil fixed": tz.tzoffset("local", -12600),
}
# The range includes a daylight-saving transition in each hemisphere.
INSTANTS = pd.Series(pd.date_range("2024-03-01", periods=60, freq="17h", tz="UTC"))
HOURS = 17.0 * np.arange(60)


def fit_hours(X):
    return sh.HALRegressor(terms="when").fit(X, HOURS + np.resize([1e-3, -1e-3], 60))


def predict_hours(model, values):
    return model.predict(pd.DataFrame({"when": values}))


@pytest.mark.parametrize("zone", ZONES)
def test_naive_timestamps_are_local_after_save_and_load(zone, tmp_path):
    aware = INSTANTS.dt.tz_convert(ZONES[zone])
    fit_hours(pd.DataFrame({"when": aware})).save(tmp_path / "model.npz")
    model = sh.load(tmp_path / "model.npz")
    naive = aware.dt.tz_localize(None)
    mixed = naive.astype(str).where(HOURS % 2 == 0, INSTANTS.astype(str))
    for values in (aware, INSTANTS, naive, naive.astype(object), naive.astype(str), mixed):
        assert_allclose(predict_hours(model, values), HOURS, atol=0.01)
    (column,) = model.model_.schema.columns
    assert column.unscale_values(column.scale_values(aware)).tolist() == naive.tolist()


@pytest.mark.parametrize(
    "convert",
    [
        pa.table,
        pl.from_pandas,
        lambda frame: frame.astype(object),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    ],
)
def test_every_container_keeps_the_time_zone(convert):
    X = pd.DataFrame({"when": INSTANTS.dt.tz_convert("Asia/Tokyo")})
    table = fit_hours(convert(X)).average(convert(X), at={"when": "2024-03-02 09:00"})
    assert table["estimate"].item() == pytest.approx(24, abs=0.01)


@pytest.mark.parametrize(
    ("local", "utc"),
    [("2024-11-03 01:30", "2024-11-03 05:30Z"), ("2024-03-10 02:30", "2024-03-10 07:00Z")],
    ids=["repeated", "skipped"],
)
def test_local_time_at_a_daylight_saving_transition(local, utc):
    column = Column("when", "date", time_zone="America/New_York")
    actual, expected = column.scale_values(pd.Series([local, utc]))
    assert actual == expected


def test_naive_timestamp_raises_if_training_had_several_offsets():
    texts = INSTANTS.dt.tz_convert("Europe/Berlin").astype(str)
    model = fit_hours(pd.DataFrame({"when": [pd.Timestamp(text) for text in texts]}))
    assert_allclose(predict_hours(model, texts), HOURS, atol=0.01)
    (column,) = model.model_.schema.columns
    one_second = 1 / 86400 / column.span
    assert_allclose(
        column.scale_values(column.unscale_values(np.array([0.0, 1.0]))), [0, 1], atol=one_second
    )
    with pytest.raises(sh.InputError, match="'when' has no single .* row 1 .*Add the offset"):
        predict_hours(model, [texts[0], "2024-03-05"])


def test_abbreviation_is_not_treated_as_a_named_zone():
    time = pd.Timestamp("2024-07-01").to_pydatetime().replace(tzinfo=tz.tzstr("EST5EDT"))
    assert get_time_zone(pd.Series([time], dtype=object)) == "unknown"


def test_zone_that_is_not_installed_is_reported():
    with pytest.raises(sh.InputError, match="'when' has the time zone 'Mars/Gale'.*tzdata"):
        Column("when", "date", time_zone="Mars/Gale").scale_values(pd.Series(["2024-03-05"]))


@pytest.mark.parametrize(
    ("source", "zone"),
    [("csv", "Asia/Tokyo"), ("parquet", "Europe/Berlin"), ("python", "Europe/Berlin")],
)
def test_command_reads_naive_timestamps_as_local(source, zone, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = pd.DataFrame({"when": INSTANTS.dt.tz_convert(zone)})
    if source == "python":
        fit_hours(X).save("m.npz")
    else:
        getattr(X.assign(y=HOURS), f"to_{source}")(f"data.{source}", index=False)
        assert run(f"fit data.{source} --outcome y --terms when --model m.npz").status == 0
    X["when"].dt.tz_localize(None).to_csv("new.csv", index=False)
    result = run("predict m.npz new.csv")
    assert_allclose(list(map(float, result.out.split()[1:])), HOURS, atol=0.01)
