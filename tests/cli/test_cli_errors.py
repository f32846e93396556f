"""Errors and warnings are rendered from their fields, and other text is never rewritten."""

import warnings

import numpy as np
import pytest
from command_line import assert_error

from splinehal.cli.errors import FLAG_BY_PARAMETER, format_diagnostic, translate_diagnostics
from splinehal.exceptions import DataWarning, InputError, Parameter, Phrase, RowError, RowWarning
from splinehal.io.dialect import Dialect

SUBJECTS = {"y": "the outcome 'Cost'", "entry": "the entry 'start'"}


def format_rows(positions):
    return f"in lines {(positions + 1).tolist()}"


@pytest.mark.parametrize(
    ("parameter", "expected"),
    [
        (Parameter("n_knots"), "--n-knots"),
        (Parameter("n_knots", 5), "--n-knots 5"),
        (Parameter("n_knots", {1: 32, 2: 16}), "--n-knots 1=32,2=16"),
        (Parameter("order", [0, 1]), "--order 0,1"),
        (Parameter("alpha", np.float64(0.5)), "--alpha 0.5"),
        (Parameter("method", "plug-in"), "--method plug-in"),
        (Parameter("terms", "a + h(b)"), "--terms 'a + h(b)'"),
        (Parameter("terms", None), "no --terms"),
        (Parameter("censored", ""), "--censored ''"),
        (Parameter("inference", False), "--inference false"),
        (Parameter("proportional", True), "--proportional"),
        (Parameter("proportional", False), "no --proportional"),
        (Parameter("sample_weight"), "--weights"),
        (Parameter("effect_model"), "effect_model"),
        (Parameter("average", True), "average=True"),
    ],
)
def test_parameter_is_rendered_as_its_flag_if_it_has_one(parameter, expected):
    error = InputError("Invalid.", ("Use ", parameter, "."))
    assert format_diagnostic(error) == f"Invalid. Use {expected}."


def test_every_rendered_flag_exists(run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    commands = ["fit", "density", "spectrum", "hazard", "predict"]
    commands += ["effect ate", "effect cate", "effect rule"]
    help_words = {word for command in commands for word in run(f"{command} --help").out.split()}
    assert set(FLAG_BY_PARAMETER.values()) <= help_words


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ((Parameter("y"), " is constant."), "The outcome 'Cost' is constant."),
        (("Rescale ", Parameter("y"), "."), "Rescale the outcome 'Cost'."),
        ((Parameter("entry"), " is negative."), "The entry 'start' is negative."),
        (("It is before ", Parameter("entry"), "."), "It is before --entry."),
        ((Phrase.COVARIATE_TABLE, " is empty."), "The input table is empty."),
    ],
)
def test_subjects_name_columns(message, expected):
    assert format_diagnostic(InputError(message), SUBJECTS) == expected


@pytest.mark.parametrize("phrase", Phrase)
def test_every_phrase_has_a_command_wording(phrase):
    assert format_diagnostic(InputError(phrase)) not in ("", phrase.value)


@pytest.mark.parametrize(
    "text",
    [
        "y is a column name.",
        "Column n_knots has the level order=2, and 'alpha=1'.",
        "{y} (NaN) in row 3 (counting from 0)",
        *(phrase.value for phrase in Phrase),
    ],
)
def test_strings_are_never_rewritten(text):
    assert format_diagnostic(InputError(text, text), SUBJECTS, format_rows) == f"{text} {text}"


def test_file_and_column_names_are_never_rewritten(run, table):
    frame = table.assign(n_knots=[*range(79), "order=high"])
    frame.to_csv("max_degree.csv", index=False)
    result = run("fit max_degree.csv --outcome y")
    assert_error(result, "Column 'n_knots'", "'order=high' in data row 80 of max_degree.csv.")


def test_library_error_outside_a_fit_names_flags(run, table):
    with pytest.raises(InputError, match=r"^skip_rows takes"):
        Dialect(skip_rows=-1).validate()
    assert_error(run("fit data.csv --outcome y --skip-rows=-1"), "Error: --skip-rows takes")


def test_row_error_is_translated():
    with pytest.raises(InputError) as caught, translate_diagnostics(SUBJECTS, format_rows):
        raise RowError((Parameter("y"), " is ", Phrase.MISSING), np.array([0, 4]), "Fill it in.")
    assert str(caught.value) == "The outcome 'Cost' is missing in lines [1, 5]. Fill it in."


def test_warnings_are_translated_and_data_warnings_are_recorded():
    printed = []
    recorded = []
    hint = ("Set ", Parameter("family", "huber"), ".")
    with warnings.catch_warnings(action="always"):
        warnings.showwarning = lambda message, *_: printed.append(str(message))
        with translate_diagnostics(SUBJECTS, format_rows, recorded.append):
            outlier_warning = RowWarning((Parameter("y"), " is large"), np.array([2]), hint)
            warnings.warn(outlier_warning, stacklevel=1)
            warnings.warn("Set alpha=1.", stacklevel=1)
        warnings.warn(DataWarning(hint), stacklevel=1)
    expected = "The outcome 'Cost' is large in lines [3]. Set --family huber."
    assert printed == [expected, "Set alpha=1.", "Set family='huber'."]
    assert recorded == [expected]
