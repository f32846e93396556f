"""The output of the command: CSV, JSON, the report and the progress bar."""

import html
import io
import json
import os
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import FAST_FIT_FLAGS, assert_error, parse_csv_output, replace_cell

from splinehal.cli import main
from splinehal.cli.output.tables import write_table


@pytest.mark.parametrize(
    "arguments",
    [
        "fit --outcome y --ignore day,event",
        "density --outcome y",
        "density --outcome y,dose",
        "density --outcome y --given dose",
        "spectrum --outcome y",
        "hazard --time y --event event --ignore day,site",
        "hazard --time y --event event --ignore day,site,dose,treated",
    ],
)
@pytest.mark.slow
def test_report_contains_the_command_line(capsys, table, arguments):
    frame = replace_cell(table.assign(y=table["y"] + 1, event=np.arange(80) % 3 > 0), "y", 0, "")
    frame.to_csv("my <b>data.csv", index=False)
    command, *flags = f"{arguments} {FAST_FIT_FLAGS} --report out.html --json".split()
    assert main([command, "my <b>data.csv", *flags]) == 0
    result = json.loads(capsys.readouterr().out)
    page = Path("out.html").read_text("utf-8")
    assert result["data"][0] == "Used 79 rows of my <b>data.csv."
    assert "Left out 1 row with no" in result["data"][-1]
    assert result["tables"][0]["rows"] and "<img" in page and "<b>" not in page
    assert all(line in html.unescape(page) for line in result["data"] + result["summary"])
    reported_command = html.unescape(re.search("<pre>(.*)</pre>", page)[1])
    assert shlex.split(reported_command) == ["splinehal", command, "my <b>data.csv", *flags]


def test_report_does_not_overwrite_input_or_model(fit):
    assert_error(fit(flags="--report data.csv"), "--report would overwrite")
    assert_error(fit(flags="--report ./m.npz"), "--model and --report")
    assert_error(fit(flags="--report absent/out.html"), "absent/out.html")
    assert os.listdir() == ["data.csv"]


def test_progress_bar_appears_only_on_a_terminal(fit, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert fit().err == ""
    terminal = Terminal()
    monkeypatch.setattr(sys, "stderr", terminal)
    assert "Chosen model" in fit().out
    assert "━" in terminal.getvalue() and "Preparing intervals" in terminal.getvalue()


def test_markup_control_codes_and_formulas_are_escaped(fit, run, table):
    frame = table.assign(y=np.where(table["y"] > 1.7, "=1+1", "-1"))
    result = fit(frame.rename(columns={"dose": "[/b]:smile:\x1b[2J"}), "--family multinomial")
    assert r"[/b]:smile:\x1b[2J" in result.out and "\x1b" not in result.out
    assert set(parse_csv_output(run("predict m.npz data.csv"))["label"]) == {"'=1+1", "-1"}


def test_json_and_file_output_match_csv(fit, run):
    assert fit(flags="--inference false").status == 0
    expected = parse_csv_output(run("predict m.npz data.csv"))
    rows = json.loads(run("predict m.npz data.csv --json").out)
    pd.testing.assert_frame_equal(pd.DataFrame(rows), expected)
    assert run("predict m.npz data.csv --output out.csv").out == ""
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), expected)
    assert_error(run("predict m.npz data.csv --output m.npz"), "overwrite")


def test_formulas_and_nonfinite_values_across_batches(capsys):
    frame = pd.DataFrame({"=a": [0.1, np.inf, np.nan] * 7000, "b": ["@x", "-1", None] * 7000})
    write_table(frame)
    assert capsys.readouterr().out == "'=a,b\n" + "0.1,'@x\ninf,-1\n,\n" * 7000
    write_table(frame, as_json=True)
    rows = [{"=a": 0.1, "b": "@x"}, {"=a": None, "b": "-1"}, {"=a": None, "b": None}]
    assert json.loads(capsys.readouterr().out) == rows * 7000


def test_floats_round_trip_through_csv(capsys):
    rng = np.random.default_rng(0)
    wide_range = rng.normal(size=300) * 10.0 ** rng.integers(-30, 30, 300)
    frame = pd.DataFrame(
        {"wide_range": wide_range, "integer_valued": np.arange(-150.0, 150), "count": range(300)}
    )
    write_table(frame)
    actual = pd.read_csv(io.StringIO(capsys.readouterr().out), float_precision="round_trip")
    pd.testing.assert_frame_equal(actual, frame, check_exact=True)
