"""`splinehal hazard` and `predict` match the Python API."""

import os

import numpy as np
import pandas as pd
import pytest
from command_line import (
    FAST_FIT_FLAGS,
    FAST_FIT_PARAMS,
    assert_error,
    assert_same_intervals,
    fit_and_save,
    parse_csv_output,
    replace_cell,
)

import splinehal as sh


@pytest.fixture
def cohort(table):
    rng = np.random.default_rng(1)
    frame = table[["dose", "treated"]].assign(
        days=(0.1 + rng.exponential(5 / (1 + 2 * table["dose"]))).round(3),
        died=(rng.random(80) < 0.7).astype(int),
    )
    frame.to_csv("data.csv", index=False)
    return frame


def test_hazard(run, cohort):
    assert "Survival" in fit_and_save(run, "hazard", "--time days --event died").out
    X = cohort[["dose", "treated"]]
    model = sh.HALHazard(**FAST_FIT_PARAMS).fit(X, sh.events(cohort["days"], cohort["died"]))
    actual = parse_csv_output(run("predict m.npz data.csv --times 1,3 --interval"))
    assert_same_intervals(actual, model.confint(X, times=[1, 3]))
    assert actual[["row", "time"]].to_numpy()[:3].tolist() == [[1, 1], [1, 3], [2, 1]]
    for flags, expected in {
        "--target cumulative-hazard --times 2": model.predict_cumulative_hazard(X, [2]),
        "--target median": model.predict_quantile(X),
        "--q 0.2,0.4": model.predict_quantile(X, [0.2, 0.4]),
        "--target risk": model.predict(X),
    }.items():
        actual = parse_csv_output(run(f"predict m.npz data.csv {flags}"))
        np.testing.assert_allclose(actual["prediction"], expected.ravel(), rtol=1e-6)
    assert_error(run("predict m.npz data.csv --times -1"), "--times must")
    assert_error(run("predict m.npz data.csv --cause 1"), "leave out --cause")


@pytest.mark.parametrize(
    ("codes", "censored"),
    [
        ([1, 2], "1"),
        ([1.0, 2.0], "1"),
        (["alive", "dead"], "alive"),
        (["", "1"], ""),
        (["NA", "x"], "NA"),
        ([True, False], "TRUE"),
    ],
)
@pytest.mark.slow
def test_fit_is_invariant_to_event_coding(run, cohort, codes, censored):
    cohort = cohort[["days", "died"]]
    fit_and_save(run, "hazard", "--time days --event died", cohort)
    expected = parse_csv_output(run("predict m.npz --times 1,3"))
    assert list(expected) == ["time", "prediction"]
    cohort.assign(died=np.array(codes)[cohort["died"]]).to_csv("data.csv", index=False)
    arguments = f"hazard data.csv --time days --event died --model other.npz {FAST_FIT_FLAGS}"
    if codes[0] is not True:
        assert_error(run(arguments), "'died'", "--censored")
    assert run(arguments, "--censored", censored).status == 0
    pd.testing.assert_frame_equal(parse_csv_output(run("predict other.npz --times 1,3")), expected)


def test_causes_strata_and_hazard_ratios(run, cohort):
    frame = cohort.assign(died=cohort["died"] * np.resize([1, 2], 80))
    frame["age"] = np.arange(80) % 17
    flags = "--time days --event died --strata treated --proportional --terms dose+h(age)"
    assert "hazard ratio" in fit_and_save(run, "hazard", flags, frame).out
    model = sh.load("m.npz")
    assert (model.strata, model.proportional) == (["treated"], True)
    all_causes = parse_csv_output(run("predict m.npz data.csv --target incidence --times 2"))
    second_cause = parse_csv_output(run("predict m.npz data.csv --cause 2 --times 2"))
    pd.testing.assert_frame_equal(
        all_causes[all_causes["cause"] == 2].reset_index(drop=True), second_cause
    )
    survival = parse_csv_output(run("predict m.npz data.csv --times 2"))["prediction"]
    np.testing.assert_allclose(all_causes.groupby("row")["prediction"].sum(), 1 - survival)


@pytest.mark.slow
def test_recurrent_events_with_marks(run, cohort):
    frame = cohort.assign(
        person=np.arange(80) // 2, cost=np.exp(cohort["dose"]) + np.arange(80) % 7
    )
    frame["stop"] = frame.groupby("person")["days"].cumsum()
    frame["start"] = frame.groupby("person")["stop"].shift(fill_value=0)
    frame["cost"] = frame["cost"].astype(object).where(frame["died"] == 1, "none")
    flags = "--time stop --event died --subject person --mark cost --ignore days,treated"
    assert_error(fit_and_save(run, "hazard", flags, frame), "overlap in data rows 1, 2", "--entry")
    assert fit_and_save(run, "hazard", f"{flags} --entry start").status == 0
    model = sh.load("m.npz")
    X = frame[["dose"]]
    actual = parse_csv_output(
        run("predict m.npz data.csv --target mean_events --times 4 --entry start --subject person")
    )
    expected = model.predict_mean_events(X, [4], entry=frame["start"], subject=frame["person"])
    np.testing.assert_allclose(actual, np.c_[range(40), [4] * 40, expected])
    actual = parse_csv_output(run("predict m.npz data.csv --target mark --times 4"))
    np.testing.assert_allclose(actual["prediction"], model.mark_density_.predict(X.assign(time=4)))


@pytest.mark.parametrize(
    ("name", "value", "flags", "substrings"),
    [
        ("days", -1, "", ["time 'days' is negative in data row 4 ", "--origin"]),
        ("dose", 99, "--entry dose", ["before --entry in data rows", "4"]),
        ("died", "?", "", ["'died'", "'?'", "data row 4 "]),
        ("died", 1, "--censored 7", ["--censored 7", "not among"]),
        ("treated", "", "--strata treated", ["stratum 'treated'", "data row 4 "]),
    ],
)
def test_invalid_events(run, cohort, name, value, flags, substrings):
    frame = replace_cell(replace_cell(cohort, "days", 0, ""), name, 3, value)
    assert_error(
        fit_and_save(run, "hazard", f"--time days --event died {flags}", frame), *substrings
    )
    assert not os.path.exists("m.npz")


def test_unused_numeric_column_is_not_reported_as_text(run, cohort):
    result = run("hazard data.csv --time days --event died --terms treated --proportional")
    assert "Proportional hazards" in result.out
    assert "holds text" not in result.err
