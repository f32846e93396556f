"""`splinehal fit` and `predict` match the Python API, and give one message for invalid input."""

import os
import re

import numpy as np
import pandas as pd
import pytest
from command_line import assert_error, parse_csv_output, replace_cell

import splinehal as sh


def test_fit_and_predict_agree_with_python(run, table):
    result = run("fit data.csv --outcome y --model m.npz --order 1 --max-degree 1 --n-jobs 1")
    for substring in ("gaussian", "80 rows", "Cross-validated error: RMSE", "Chosen model", "dose"):
        assert substring in result.out
    assert "risk" in result.err and "\x1b" not in result.err + result.out
    X = table.drop(columns="y")
    model = sh.HALRegressor(order=1, max_degree=1).fit(X, table["y"])
    predicted = parse_csv_output(
        run("predict m.npz data.csv --interval --level 0.9 --simultaneous")
    )
    pd.testing.assert_frame_equal(predicted, model.confint(X, level=0.9, simultaneous=True))
    assert list(parse_csv_output(run("predict m.npz data.csv"))) == ["prediction"]


def test_quantile_knots_and_unpenalized_terms(fit):
    result = fit(flags="--quantile 0.9 --terms=treated+h(dose)+h(day) --knots day=2024-02-01")
    assert "Unpenalised terms" in result.out, result.err
    assert sh.load("m.npz").family == sh.Quantile(0.9)


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [1, 2], [0.5, 1.5]])
def test_two_valued_outcome_is_classified(fit, run, table, labels):
    frame = table.assign(y=np.array(labels)[(table["y"] > 1.7).astype(int)])
    assert "Classification" in fit(frame).out
    predicted = parse_csv_output(run("predict m.npz data.csv"))
    assert list(predicted) == ["prediction", "label"]
    assert predicted["label"].tolist() == [
        labels[probability > 0.5] for probability in predicted["prediction"]
    ]
    assert (predicted["label"] == frame["y"]).mean() > 0.8


def test_multiclass_output_has_one_column_per_class(fit, run, table):
    frame = table.assign(y=pd.qcut(table["y"], 3, labels=False))
    assert "Regression" in fit(frame).out
    assert "Classification" in fit(frame, "--family multinomial").out
    predicted = parse_csv_output(run("predict m.npz data.csv --interval"))
    expected = sh.load("m.npz").confint(table)
    for name in ("prediction", "conf_low", "conf_high"):
        np.testing.assert_allclose(predicted[f"{name}_2"], expected[name][expected["class"] == 2])


def test_predict_accepts_training_columns_and_rejects_others(fit, run, table):
    frame = table.assign(w=2.0, clinic=np.arange(80) // 4, id=range(80), notes="x", time=0.1)
    flags = "--weights w --groups clinic --ignore id,notes --offset time"
    assert fit(frame, flags).status == 0
    assert len(parse_csv_output(run("predict m.npz data.csv"))) == 80
    frame.assign(extra=1).to_csv("new.csv", index=False)
    assert_error(run("predict m.npz new.csv"), "'extra'", "--ignore")
    assert len(parse_csv_output(run("predict m.npz new.csv --ignore extra"))) == 80


@pytest.mark.parametrize("code", ["01", "1", "NA"])
def test_category_code_is_parsed_independently_of_other_rows(fit, run, table, code):
    fit()
    has_code = table["site"] == code
    table[has_code].iloc[:, ::-1].to_csv("new.csv", index=False)
    all_predictions = parse_csv_output(run("predict m.npz data.csv"))
    np.testing.assert_allclose(
        parse_csv_output(run("predict m.npz new.csv")), all_predictions[has_code]
    )


def test_composed_and_decomposed_accents_are_the_same_level(fit, run, table):
    fit(table.replace({"site": {"B": "Z\u00fcrich"}}))
    expected = run("predict m.npz data.csv").out
    table.replace({"site": {"B": "Zu\u0308rich"}}).to_csv("new.csv", index=False)
    assert run("predict m.npz new.csv").out == expected


def test_numbers_can_be_read_as_categories(fit, table):
    assert fit(table.assign(ward=np.arange(80) % 20), "--categories ward").status == 0
    kinds = {column.name: column.kind for column in sh.load("m.npz").model_.schema.columns}
    assert (kinds["ward"], kinds["day"], kinds["treated"]) == ("category", "date", "boolean")


def test_row_numbers_count_dropped_rows(fit, table):
    frame = replace_cell(replace_cell(table, "y", 0, ""), "y", 1, "NA")
    assert "Left out 2 rows with no outcome" in fit(frame).err
    assert_error(fit(replace_cell(frame, "dose", 4, "inf")), "infinite", "data row 5 ")


@pytest.mark.parametrize(
    ("name", "value", "flags", "substrings"),
    [
        ("y", "oops", "", ["'y'", "'oops'", "data row 4 "]),
        ("y", "inf", "", ["outcome 'y'", "infinite"]),
        ("dose", "?", "", ["'dose'", "'?'", "--categories"]),
        ("dose", "0,5", "", ["--decimal ','"]),
        ("dose", "-1", "--weights dose", ["weight 'dose'", "negative"]),
        ("dose", "", "--missing error", ["missing", "data row 4 "]),
        ("day", "01/02/2024", "", ["'day'", "2024-01-31"]),
    ],
)
def test_error_identifies_invalid_cell(fit, table, name, value, flags, substrings):
    assert_error(fit(replace_cell(table, name, 3, value), flags), *substrings)
    assert not os.path.exists("m.npz")


@pytest.mark.parametrize(
    ("arguments", "substring"),
    [
        ("fit absent.csv --outcome y", "absent.csv"),
        ("fit data.csv", "--outcome"),
        ("fit data.csv --outcome z", "no column 'z'"),
        ("fit data.csv --outcome y --model ./data.csv", "overwrite"),
        ("fit data.csv --outcome z --model absent/m.npz", "absent/m.npz"),
        ("fit data.csv --outcome y --weights y", "both"),
        ("fit data.csv --outcome y --family normal", "multinomial"),
        ("fit data.csv --outcome y --order 7", "order"),
        ("fit data.csv --outcome y --knots 3", "NAME=VALUE"),
        ("fit data.csv --outcome y --n-jobs 0", "--n-jobs"),
        ("fit data.csv --outcome y --encoding none", "--encoding"),
        ("fit data.csv --outcome treated --inverse-variance", "--inverse-variance"),
        ("predict data.csv data.csv", "not a model"),
    ],
)
def test_invalid_arguments(run, table, arguments, substring):
    assert_error(run(arguments), substring)


def test_unknown_level_error_gives_row_number(fit, run, table):
    fit()
    replace_cell(table, "site", 6, "Z").to_csv("new.csv", index=False)
    assert_error(run("predict m.npz new.csv --handle-unknown error"), "'Z'", "data row 7 ")


def test_warns_of_identifiers_and_similar_levels(fit, table):
    names = [f"P{row}" for row in range(80)]
    for frame in (table.assign(who=names), table.assign(who=names).head(20)):
        warning = "'who' looks like an identifier.* left out.*--terms or --categories"
        assert re.search(warning, fit(frame).err)
    assert (
        "'chart' looks like an identifier" in fit(table.assign(chart=range(500_001, 500_081))).err
    )
    assert "identifier" not in fit(table.assign(site_id=np.arange(80) % 4)).err
    result = fit(replace_cell(table.assign(patient_id=range(80)), "site", 3, "b"))
    assert "'patient_id' looks like an identifier" in result.err
    assert "'b', 'B', which count as different levels" in result.err
    assert "Warning" not in fit(table.assign(acid=range(80))).err


def test_row_warnings_give_row_numbers_of_the_file(fit, run, table):
    table.loc[4, "y"] = 9999
    assert re.search(r"The outcome 'y' is 9999, .* data row 5 .*--family huber", fit(table).err)
    table.loc[1, "site"] = "new"
    table.loc[2, "dose"] = 50
    table.to_csv("new.csv", index=False)
    result = run("predict m.npz new.csv --interval")
    assert result.status == 0 and len(result.out.splitlines()) == len(table) + 1
    assert len(re.findall(r"level 'new' .* data row 2 .*--handle-unknown error", result.err)) == 1
    assert re.search(r"'dose' is far outside its training range in data row 3 ", result.err)
    assert run("predict m.npz new.csv --handle-unknown error").status == 1


def test_demo(run):
    result = run("demo")
    assert result.status == 0
    assert all(substring in result.out for substring in ("442 rows", "bmi", "conf_low"))
