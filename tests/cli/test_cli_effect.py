"""The `effect` commands match the Python API, and give one message for invalid input."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from command_line import parse_csv_output

from splinehal import causal

STUDY_ARGUMENTS = "data.csv --outcome y --covariates age,site --n-jobs 1"
COVARIATES = ["age", "site"]


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.integers(20, 80, 150), "site": rng.choice(["n", "s"], 150)})
    frame["drug"] = rng.choice(["=new", "old"], 150)
    frame["dose"] = rng.integers(-3, 9, 150)
    effect = (frame["drug"] == "=new") * (frame["age"] - 50) / 10
    frame["y"] = (9 + effect + frame["dose"] / 5 + rng.normal(0, 0.3, 150)).round(3)
    frame["died"] = frame["y"] < 10.5
    frame["notes"] = "unread"
    frame.to_csv("data.csv", index=False)
    return frame


def assert_output_file_matches(expected):
    columns = ["estimate", "std_error", "conf_low", "conf_high"]
    assert pd.read_csv("out.csv")[columns].to_numpy() == pytest.approx(expected[columns].to_numpy())


def test_ate_accepts_missing_outcomes_and_escapes_labels(data, run):
    data.loc[:9, "y"] = np.nan
    data.to_csv("data.csv", index=False, sep=";", decimal=",", na_rep="NA")
    flags = (
        "--treatment drug --reference old --scale ratio --level 0.9 --decimal , --output out.csv"
    )
    result = run(f"effect ate {STUDY_ARGUMENTS} {flags}")
    assert result.status == 0 and "missing at random in 10 rows" in result.err
    assert all(
        substring in result.out
        for substring in ("ratio, with 90% intervals", "Overlap", "site=s", "'n', 's'")
    )
    expected = causal.ate(data, "y", "drug", COVARIATES, reference="old", scale="ratio", level=0.9)
    assert_output_file_matches(expected.table)
    assert pd.read_csv("out.csv")["drug"].tolist() == ["'=new"]


def test_survival_in_a_trial(data, run):
    flags = "--treatment drug --event died --times 9,10 --treatment-model 0.5 --output out.csv"
    assert run(f"effect ate {STUDY_ARGUMENTS} {flags} --restricted-mean").status == 0
    params = {"event": "died", "times": [9, 10], "treatment_model": 0.5, "restricted_mean": True}
    assert_output_file_matches(causal.ate(data, "y", "drug", COVARIATES, **params).table)


def test_durations_in_a_text_file_are_read_as_days(data, run):
    data.assign(y=pd.to_timedelta(data["y"], "D"), died=True).to_csv("data.csv", index=False)
    flags = "--treatment drug --event died --times 1,10days --output out.csv --covariates="
    assert run(f"effect ate data.csv --outcome y {flags}").status == 0
    expected = (data["y"] > 10).groupby(data["drug"]).mean().diff().iloc[1]
    assert pd.read_csv("out.csv")["estimate"].tolist() == pytest.approx([0, expected], abs=0.01)


def test_cate_summary_does_not_disclose_individual_values(data, run):
    data["age"] += np.random.default_rng(1).random(150)
    data.loc[0, "site"] = "unique"
    data.to_csv("data.csv", index=False)
    result = run(f"effect cate {STUDY_ARGUMENTS} --treatment drug --treatment-model 0.5 --json")
    (table,) = (
        table for table in json.loads(result.out)["tables"] if "with 'age' set" in table["title"]
    )
    ages = np.array([row["age"] for row in table["rows"]])
    assert result.status == 0 and "unique" not in result.out
    assert np.abs(ages[:, None] - data["age"].to_numpy()).min() > 1e-9


def test_report_and_json_describe_the_estimand(data, run, tmp_path):
    flags = "--treatment drug --estimand att --level 0.8 --json --report out.html --output out.csv"
    result = run(f"effect ate {STUDY_ARGUMENTS} {flags}")
    main_table = json.loads(result.out)["tables"][0]
    assert (
        result.status == 0
        and "for the treated: difference, with 80% intervals" in main_table["title"]
    )
    assert_output_file_matches(pd.DataFrame(main_table["rows"]))
    assert "Adjusted for age, site" in (tmp_path / "out.html").read_text("utf-8")


def test_dose_response(data, run):
    flags = "--treatment dose --at -2,0.5 --simultaneous --output out.csv"
    result = run(f"effect dose-response {STUDY_ARGUMENTS} {flags}")
    assert result.status == 0 and "slope" in result.out
    expected = causal.dose_response(data, "y", "dose", COVARIATES, at=[-2, 0.5], simultaneous=True)
    assert_output_file_matches(expected.table)


def test_saved_cate_model_predicts_on_the_training_file(data, run):
    flags = "--treatment drug --modifiers age --model m.npz --output out.csv"
    result = run(f"effect cate {STUDY_ARGUMENTS} {flags}")
    assert result.status == 0 and "'old' against '=new'" in result.out
    table = parse_csv_output(run("predict m.npz data.csv --interval"))
    assert_output_file_matches(table)
    assert np.abs(table["prediction"] + (data["age"] - 50) / 10).mean() < 0.3


def test_rule_output_is_aligned_with_the_input_rows(data, run):
    data.assign(age=data["age"].mask(data.index == 3)).to_csv("data.csv", index=False)
    flags = "--treatment drug --modifiers age --missing drop --cv 2 --output out.csv"
    result = run(f"effect rule {STUDY_ARGUMENTS} {flags}")
    assert result.status == 0 and "Left out 1 row" in result.err
    treatments = pd.read_csv("out.csv", skip_blank_lines=False)["treatment"]
    assert treatments.isna().tolist() == (data.index == 3).tolist()
    assert np.mean(treatments == np.where(data["age"] > 50, "'=new", "old")) > 0.9


@pytest.mark.parametrize(
    "columns, flags, pattern",
    [
        ({}, "--treatment dose --covariates dose", "both --treatment and --covariates"),
        ({}, "--treatment pill", "no column 'pill' for --treatment"),
        ({"age": [30, None, 50] * 50}, "--treatment drug", "data rows 2, 5.*--missing drop"),
        ({"drug": ["a", "b", "NA"] * 50}, "--treatment drug", "'drug' is missing in data rows 3"),
        ({"y": ["1", "high"] * 75}, "--treatment drug", "'y' must hold numbers"),
        ({"dose": range(150)}, "--treatment dose", "use effect dose-response"),
        ({}, "--treatment drug --output data.csv", "would overwrite"),
        ({}, "--treatment drug --event died --times soon", "--times takes numbers"),
    ],
)
def test_invalid_input(data, run, columns, flags, pattern):
    data.assign(**columns).to_csv("data.csv", index=False)
    result = run(f"effect ate {STUDY_ARGUMENTS} {flags}")
    assert (result.status, result.out) == (1, "") and re.search(
        pattern, result.err.splitlines()[-1]
    )


def test_covariates_flag_is_required(data, run):
    result = run("effect ate data.csv --outcome y --treatment drug")
    assert result.status == 2 and "--covariates" in result.err
