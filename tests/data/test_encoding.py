"""Arrays, frames and row blocks have the same encoding and raise the same errors."""

import tracemalloc
from copy import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import splinehal as sh
from splinehal.data.quantiles import compute_weighted_quantiles
from splinehal.exceptions import RowError

FIXED_PARAMS = {"order": 1, "max_degree": 1, "n_knots": 4, "alpha": 0.01, "inference": False}
COLUMN_NAMES = list("abcde")
# More rows than `predict` encodes in one block.
LARGE_ROW_COUNT = 70_000


def make_array(n_rows, seed=0):
    """Return five columns: complete, incomplete, constant, category codes, and an offset."""
    rng = np.random.default_rng(seed)
    X = np.c_[
        rng.normal(size=(n_rows, 2)) * 9,
        np.full(n_rows, 3),
        rng.integers(3, size=n_rows),
        rng.random(n_rows),
    ]
    X[::7, 1] = np.nan
    return X


def make_frame(X):
    return pd.DataFrame(X, columns=COLUMN_NAMES)


@pytest.fixture(scope="module")
def model():
    X = make_frame(make_array(60)).astype({"d": "category"})
    y = X["a"] + X["b"].fillna(9) + 5 * (X["d"] == 1)
    return sh.HALRegressor(offset="e", **FIXED_PARAMS).fit(X, y)


@pytest.mark.parametrize("dtype", [float, np.float32, int])
@pytest.mark.parametrize("order", "CF")
def test_numeric_dtypes_have_the_same_encoding_as_object_dtype(model, dtype, order):
    schema = model.model_.schema
    X = make_array(200, seed=1) + [0, 0, 1, 0, 0]
    if dtype is int:
        X = np.nan_to_num(X)
    X = X.astype(dtype, order)
    expected = schema.encode(schema.validate_table(X.astype(object)))
    assert expected.extrapolation_distance.any(axis=1).sum() == 3
    for table in (X, make_frame(X).iloc[:, ::-1]):
        actual = schema.encode(schema.validate_table(table))
        assert_array_equal(actual.values, expected.values)
        assert_array_equal(actual.extrapolation_distance, expected.extrapolation_distance)
        assert_array_equal(actual.offset, expected.offset)


@pytest.mark.parametrize("make_table", [np.array, make_frame])
def test_blockwise_predictions_match_those_of_a_subset(model, make_table):
    X = make_array(LARGE_ROW_COUNT, seed=1)
    table = make_table(X)
    assert_allclose(model.predict(table)[::-9], model.predict(X[::-9]), atol=1e-12)
    assert_array_equal(table, X)


def test_blockwise_class_predictions_match_those_of_a_subset():
    X = make_array(LARGE_ROW_COUNT)[:, [0, 3]]
    labels = np.array(["a", "bb", "ccc"])[X[:, 1].astype(int)]
    model = sh.HALClassifier(n_jobs=2, **FIXED_PARAMS).fit(X[:60], labels[:60])
    assert_allclose(model.predict_proba(X)[::9], model.predict_proba(X[::9]))
    assert_array_equal(model.predict(X), labels)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        (0, np.nan, "'a' had no missing"),
        (1, np.inf, "'b' is infinite"),
        (3, 7, "unknown level"),
        (4, np.nan, "offset"),
    ],
)
def test_row_error_has_the_invalid_rows_of_all_blocks(model, column, value, message):
    X = make_array(LARGE_ROW_COUNT)
    invalid_rows = [40_000, LARGE_ROW_COUNT - 1]
    X[invalid_rows, column] = value
    with pytest.raises(RowError, match=message) as exc_info:
        copy(model).set_params(handle_unknown="error").predict(X)
    assert exc_info.value.positions.tolist() == invalid_rows


def test_peak_memory_of_predict_is_close_to_the_size_of_its_result(model):
    X = make_frame(np.tile(make_array(1000), (1000, 1)))
    model.predict(X[:1])
    tracemalloc.start()
    predictions = model.predict(X)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < predictions.nbytes + 10**7


def test_weighted_quantiles_match_those_of_repeated_values():
    values = np.array([4.0, 1, 3, 2])
    counts = np.array([1, 2, 3, 4])
    levels = [0.1, 0.2, 0.21, 0.6, 0.9, 1]
    expected = [1, 1, 2, 2, 3, 4]
    assert compute_weighted_quantiles(values, counts, levels).tolist() == expected
    assert (
        compute_weighted_quantiles(values.repeat(counts), np.ones(10), levels).tolist() == expected
    )
