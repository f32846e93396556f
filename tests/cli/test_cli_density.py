"""`splinehal density` and `predict` match the Python API."""

import os

import numpy as np
import pytest
from command_line import (
    FAST_FIT_PARAMS,
    assert_error,
    assert_same_intervals,
    fit_and_save,
    parse_csv_output,
    replace_cell,
)

import splinehal as sh


def test_univariate_density(run, table):
    assert "Quantiles of y" in fit_and_save(run, "density", "--column y --support -5,").out
    model = sh.HALDensity(support=(-5, None), **FAST_FIT_PARAMS).fit(table[["y"]])
    assert_same_intervals(
        parse_csv_output(run("predict m.npz data.csv --interval")), model.confint(table["y"])
    )
    actual = parse_csv_output(run("predict m.npz --q 0.1,0.9 --simultaneous"))
    assert_same_intervals(actual, model.confint(target="quantile", q=[0.1, 0.9], simultaneous=True))
    actual = parse_csv_output(run("predict m.npz --target tail --at -1,2"))
    np.testing.assert_allclose(actual, np.c_[[-1, 2], 1 - model.cdf([-1, 2])])
    actual = parse_csv_output(run("predict m.npz --target mean"))
    np.testing.assert_allclose(actual["prediction"], model.confint(target="mean")["prediction"])
    grid = parse_csv_output(run("predict m.npz"))
    np.testing.assert_allclose(grid["prediction"], model.pdf(grid["y"]))
    assert_error(run("predict m.npz --times 1"), "--times does not apply")
    assert_error(run("predict m.npz --target cdf --q 0.5"), "--q does not apply")
    assert_error(run("predict m.npz data.csv --at 1"), "Leave out the file")


def test_default_outcomes_are_the_unassigned_columns(run, table):
    assert fit_and_save(run, "density", "--ignore site,day,treated --support dose=0,1").status == 0
    model = sh.HALDensity(support={"dose": (0, 1)}, **FAST_FIT_PARAMS).fit(table[["dose", "y"]])
    actual = parse_csv_output(run("predict m.npz data.csv"))
    np.testing.assert_allclose(actual["prediction"], model.pdf(table[["dose", "y"]]))
    assert_error(run("predict m.npz"), "Name a file", "'dose'")


def test_conditional_density(run, table):
    assert fit_and_save(run, "density", "--outcome y --given dose,site").status == 0
    X, y = table[["dose", "site"]], table["y"]
    model = sh.HALConditionalDensity(**FAST_FIT_PARAMS).fit(X, y)
    assert_same_intervals(
        parse_csv_output(run("predict m.npz data.csv --interval")), model.confint(X, y)
    )
    X.head(2).to_csv("new.csv", index=False)
    np.testing.assert_allclose(
        parse_csv_output(run("predict m.npz new.csv"))["prediction"], model.predict(X)[:2]
    )
    actual = parse_csv_output(run("predict m.npz new.csv --quantiles 0.1,0.9"))
    assert actual[["row", "q"]].to_numpy().tolist() == [[1, 0.1], [1, 0.9], [2, 0.1], [2, 0.9]]
    np.testing.assert_allclose(actual["prediction"], model.quantile(X[:2], [0.1, 0.9]).ravel())
    actual = parse_csv_output(run("predict m.npz new.csv --target cdf --at 1,2"))
    np.testing.assert_allclose(actual["prediction"][2:], model.cdf(X[1:2], [1, 2]))
    replace_cell(X, "site", 6, "Z").to_csv("new.csv", index=False)
    for flags in ("--at 1,2", "--q 0.1,0.9"):
        result = run(f"predict m.npz new.csv {flags}")
        assert result.status == 0 and "in data row 7 of" in result.err
        result = run(f"predict m.npz new.csv {flags} --handle-unknown error")
        assert_error(result, "'Z' in data row 7 of")


@pytest.mark.parametrize(
    ("flags", "substrings"),
    [
        ("", ["'site'", "--outcome or --ignore"]),
        ("--outcome y --support 0,1", ["'y' is outside", "data rows", "--support"]),
        ("--outcome y --support 0", ["LOW,HIGH"]),
        ("--outcome y --given y", ["both"]),
        ("--given dose", ["one column", "--outcome"]),
        ("--outcome y --center true", ["--center", "--given"]),
        ("--outcome y --given dose --categories site", ["--categories", "'site'"]),
    ],
)
def test_invalid_density_arguments(run, table, flags, substrings):
    assert_error(fit_and_save(run, "density", flags), *substrings)
    assert not os.path.exists("m.npz")


def test_missing_header_is_detected(run, table):
    table["y"].to_csv("data.csv", index=False, header=False)
    for command in ("density", "spectrum"):
        assert_error(run(f"{command} data.csv"), "header", "holds numbers")
