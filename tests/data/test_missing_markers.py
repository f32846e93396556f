"""A text column of numbers and missing-value markers is equivalent to floats with NaN."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.model_selection import cross_val_score

import splinehal as sh

FIXED_PARAMS = {"order": 1, "max_degree": 1, "n_knots": 4, "alpha": 0.01, "inference": False}
N_ROWS = 60
IS_MISSING = np.arange(N_ROWS) % 6 == 1
DOSES = np.where(IS_MISSING, np.nan, np.arange(N_ROWS) / 4)
NUMERIC_FRAME = pd.DataFrame({"dose": DOSES})
Y = np.nan_to_num(DOSES, nan=20) + np.random.default_rng(0).normal(size=N_ROWS)


def make_text_frame(*markers, template="{}"):
    texts = np.array([template.format(dose) for dose in DOSES], dtype=object)
    texts[IS_MISSING] = np.resize(markers, IS_MISSING.sum()).tolist()
    return pd.DataFrame({"dose": texts})


def fit_model(X, sample_weight=None, **params):
    return sh.HALRegressor(**FIXED_PARAMS, **params).fit(X, Y, sample_weight)


@pytest.fixture(scope="module")
def expected():
    return fit_model(NUMERIC_FRAME).predict(NUMERIC_FRAME)


@pytest.mark.parametrize(
    "marker", ["?", ".", "-", "--", "", "  ", "NA", "n/a", " N/A ", "NaN", "NULL", "None"]
)
def test_marker_is_read_as_missing(marker, expected):
    X = make_text_frame(marker)
    with pytest.warns(sh.DataWarning, match="'dose' holds text"):
        model = fit_model(X)
    assert_array_equal(model.predict(X), expected)
    assert_frame_equal(X, make_text_frame(marker))


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.astype("string"),
        lambda X: X.where(X == "?", NUMERIC_FRAME),
        lambda X: X.to_numpy(str),
        pl.from_pandas,
    ],
    ids=["string dtype", "floats and strings", "array", "polars"],
)
def test_markers_are_read_from_every_container(convert, expected):
    X = convert(make_text_frame("?"))
    with pytest.warns(sh.DataWarning):
        model = fit_model(X)
    assert_array_equal(model.predict(X), expected)


def test_fit_issues_one_warning_that_names_the_column_and_markers():
    with pytest.warns(sh.DataWarning, match=r"'dose' .* '\?', 'NA' as missing") as record:
        fit_model(make_text_frame("NA", "?"))
    assert len(record) == 1


def test_loaded_model_reads_any_marker_without_a_warning(expected, tmp_path, recwarn):
    fit_model(make_text_frame("?")).save(tmp_path / "model.npz")
    model = sh.load(tmp_path / "model.npz")
    recwarn.clear()
    X = make_text_frame("?", "null")
    assert_array_equal(model.predict(X), expected)
    assert model.predict(X[1:2]) == pytest.approx(expected[1])
    assert not recwarn
    with pytest.raises(sh.InputError, match="'dose' must hold numbers, but has '<5'"):
        model.predict(make_text_frame("?", "<5"))


@pytest.mark.filterwarnings("ignore:.*far outside its training range")
def test_cross_validation_scores_match_those_of_floats():
    estimator = sh.HALRegressor(**FIXED_PARAMS)
    X = make_text_frame("?")
    with pytest.warns(sh.DataWarning):
        actual = cross_val_score(estimator, X, Y, cv=3, error_score="raise")
    assert_array_equal(actual, cross_val_score(estimator, NUMERIC_FRAME, Y, cv=3))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (make_text_frame("?", template="{:05.0f}"), r"must hold numbers, but has '\?'"),
        (make_text_frame("?", "<5"), "must hold numbers, but has .*'<5'"),
        (make_text_frame("?", "12 kg"), "must hold numbers, but has .*'12 kg'"),
    ],
    ids=["leading zeros", "bound", "unit"],
)
def test_other_numeric_text_raises(X, message):
    with pytest.raises(sh.InputError, match=message):
        fit_model(X)


def test_markers_raise_if_missing_is_error():
    with pytest.warns(sh.DataWarning), pytest.raises(sh.InputError, match="missing .* rows 1, 7,"):
        fit_model(make_text_frame("?"), missing="error")


def test_markers_in_rows_of_weight_zero_are_ignored():
    weights = np.where(IS_MISSING, 0, 1)
    with pytest.warns(sh.DataWarning, match=r"read as numbers\."):
        model = fit_model(make_text_frame("?"), sample_weight=weights)
    rows = NUMERIC_FRAME[~IS_MISSING]
    assert_array_equal(model.predict(rows), fit_model(NUMERIC_FRAME, weights).predict(rows))


@pytest.mark.parametrize(
    "values",
    [np.resize(["1", "2", "3", "4", "?"], N_ROWS), pd.Categorical(make_text_frame("?")["dose"])],
    ids=["few levels", "category dtype"],
)
def test_marker_is_a_level_of_a_category(values):
    (column,) = fit_model(pd.DataFrame({"dose": values})).model_.schema.columns
    assert "?" in column.levels


def test_a_marker_that_training_did_not_have_is_a_new_missing_value():
    X = make_text_frame("1")
    with pytest.warns(sh.DataWarning, match="read as numbers"):
        model = fit_model(X)
    with pytest.warns(sh.DataWarning, match="a missing value in 'dose'"):
        actual = model.predict(pd.DataFrame({"dose": ["?", "2.5"]}))
    with pytest.warns(sh.DataWarning, match="a missing value in 'dose'"):
        expected = fit_model(X.astype(float)).predict(pd.DataFrame({"dose": [np.nan, 2.5]}))
    assert_array_equal(actual, expected)


def test_integers_with_a_few_alphanumeric_codes_are_a_category():
    codes = [*map(str, range(1, 20)), "19A"]
    X = pd.DataFrame({"family": np.resize(codes, N_ROWS)})
    with pytest.warns(sh.DataWarning, match="'19A', and was read as a category"):
        model = fit_model(X)
    category = X.astype(pd.CategoricalDtype(sorted(codes)))
    assert_array_equal(model.predict(X), fit_model(category).predict(category))
