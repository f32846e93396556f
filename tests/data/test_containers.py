"""Arrow, polars, nullable, masked and sparse inputs are equivalent to pandas inputs."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import sparse

import splinehal as sh
from splinehal.data.frames import encode_clusters, validate_frame, validate_vector
from splinehal.exceptions import RowError

FIXED_PARAMS = {"order": 1, "max_degree": 1, "n_knots": 3, "alpha": 0.01, "inference": False}
ROW_COUNT = 90
RNG = np.random.default_rng(0)
DOSES = np.where(np.arange(ROW_COUNT) % 9, RNG.integers(1, 400, ROW_COUNT) / 100, np.nan)
SITES = RNG.choice(np.array(["north", "south", None]), ROW_COUNT)
Y = (np.nan_to_num(DOSES) + 3 * pd.isna(SITES) + RNG.uniform(1, 3, ROW_COUNT)).round(2)
WEIGHTS = RNG.integers(2, 9, ROW_COUNT) / 4
GROUPS = np.arange(ROW_COUNT) // 3


def convert_to_decimals(values):
    return [None if np.isnan(value) else Decimal(f"{value:.2f}") for value in values]


def make_arrow_backed(table):
    return table.to_pandas(types_mapper=pd.ArrowDtype)


def make_dictionary(indices, entries):
    return pa.DictionaryArray.from_arrays(pa.array(indices, pa.uint8()), pa.array(entries))


# Each estimator with its outcome and the method that predicts.
ESTIMATORS = {
    "regressor": (sh.HALRegressor, Y, lambda model, X: model.predict(X)),
    "classifier": (sh.HALClassifier, 1.0 * (Y > 5), lambda model, X: model.predict_proba(X)),
    "conditional": (sh.HALConditionalDensity, Y, lambda model, X: model.cdf(X, 4)),
    "hazard": (sh.HALHazard, Y, lambda model, X: model.predict_survival(X, [4])),
}


def fit_and_predict(name, X, convert_vector=np.asarray):
    estimator, y, predict = ESTIMATORS[name]
    y = sh.events(convert_vector(y)) if name == "hazard" else convert_vector(y)
    model = estimator(**FIXED_PARAMS).fit(X, y, convert_vector(WEIGHTS), convert_vector(GROUPS))
    return predict(model, X)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_arrow_dictionaries_and_decimals_match_pandas(name):
    sites = pd.Categorical(SITES)
    expected = fit_and_predict(name, pd.DataFrame({"site": sites, "dose": DOSES, "y0": WEIGHTS}))
    table = pa.table({"site": sites, "dose": convert_to_decimals(DOSES), "y0": WEIGHTS})
    containers = [
        (table, pa.array),
        (make_arrow_backed(table), lambda values: pa.chunked_array([values])),
        (pl.from_arrow(table), pl.Series),
    ]
    if name != "regressor":
        containers = containers[:1]
    for X, wrap in containers:
        actual = fit_and_predict(
            name, X, lambda values, wrap=wrap: wrap(convert_to_decimals(values))
        )
        assert_allclose(actual, expected)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_masked_and_sparse_arrays_match_dense_arrays(name):
    X = np.c_[DOSES, SITES == "north"]
    expected = fit_and_predict(name, X)
    masked = np.ma.masked_equal(np.nan_to_num(X, nan=-999), -999)
    for table in (masked, sparse.csr_matrix(X)):
        assert_allclose(fit_and_predict(name, table, np.ma.asarray), expected)


@pytest.mark.parametrize(
    "convert", [pa.table, make_arrow_backed, lambda table: table.to_batches()[0]]
)
def test_dictionary_entries_may_be_null_nan_or_duplicated(convert):
    table = pa.table(
        {
            "site": make_dictionary([0, 1, 2, 3, None], ["b", None, "a", "b"]),
            "dose": make_dictionary([1, 0, 2, 0, None], [2.0, np.nan, 1.0]),
        }
    )
    expected = {
        "site": pd.Categorical(["b", None, "a", "b", None]),
        "dose": pd.Categorical([None, 2.0, 1.0, 2.0, None]),
    }
    assert_frame_equal(validate_frame(convert(table)), pd.DataFrame(expected))


def test_chunks_may_have_different_dictionaries():
    chunks = [make_dictionary([0, None, 1], ["b", "a"]), make_dictionary([1, 0], ["c", "b"])]
    frame = validate_frame(pa.table({"site": pa.chunked_array(chunks)}))
    assert frame["site"].cat.codes.tolist() == [1, -1, 0, 1, 2]


def test_ordered_dictionary_keeps_its_order():
    grades = pd.Categorical(["high", "low"], ["low", "high"], ordered=True)
    assert validate_frame(pa.table({"grade": grades}))["grade"].cat.codes.tolist() == [1, 0]


WITH_NULL_IN_ROW_1 = {
    "arrow dictionary": pa.chunked_array([make_dictionary([0, None, 1], ["a", "b"])]),
    "arrow NaN": pa.array([1, np.nan, 2]),
    "arrow-backed NaN": pd.Series(pd.arrays.ArrowExtensionArray(pa.array([1, np.nan, 2]))),
    "nullable NaN": pd.arrays.FloatingArray(np.array([1, np.nan, 2]), np.zeros(3, bool)),
    "polars category": pl.Series(["a", None, "b"], dtype=pl.Categorical),
    "decimal NaN": [Decimal(1), Decimal("NaN"), 2.5],
    "NaN among strings": ["a", np.nan, "b"],
    **{
        f"masked {dtype}": np.ma.array(np.array([1, 0, 1]).astype(dtype), mask=[0, 1, 0])
        for dtype in ("int", "bool", "str", "M8[D]")
    },
}


@pytest.mark.parametrize("name", WITH_NULL_IN_ROW_1)
def test_null_is_missing_in_vectors_and_columns(name):
    values = WITH_NULL_IN_ROW_1[name]
    with pytest.raises(RowError, match="groups is missing.* row 1 "):
        validate_vector(values, "groups", 3)
    if isinstance(values, np.ndarray):
        table = values[:, None]
    else:
        library = type(values).__module__.split(".")[0]
        make_table = {"pyarrow": pa.table, "polars": pl.DataFrame}.get(library, pd.DataFrame)
        table = make_table({"x0": values})
    assert validate_frame(table)["x0"].isna().tolist() == [False, True, False]


def test_conversion_preserves_the_index_and_the_input():
    frame = pd.DataFrame({"dose": [Decimal("1.5"), 2, None]}, [7, 7, 3])
    assert_frame_equal(validate_frame(frame), pd.DataFrame({"dose": [1.5, 2, np.nan]}, [7, 7, 3]))
    assert frame["dose"].dtype == object


def test_long_decimal_keys_stay_distinct():
    keys = pa.array([Decimal(10**20 + offset) for offset in (0, 1, 0)])
    assert_array_equal(encode_clusters(keys, 3), [0, 1, 0])
    assert_array_equal(
        encode_clusters(validate_frame(pa.table({"key": keys}))["key"], 3), [0, 1, 0]
    )


def test_decimal_categories_match_numbers_at_prediction():
    doses = convert_to_decimals(GROUPS % 3 / 2)
    X = pd.DataFrame({"dose": pd.Categorical(doses)})
    model = sh.HALRegressor(**FIXED_PARAMS).fit(X, Y + GROUPS % 3)
    assert_allclose(model.predict(pd.DataFrame({"dose": doses})), model.predict(X))


def test_large_sparse_matrix_raises_before_conversion():
    with pytest.raises(sh.TooLargeError, match="X is sparse.*1,000,000,000,000 cells"):
        sh.HALRegressor().fit(sparse.coo_array((10**6, 10**6)), np.zeros(10**6))


@pytest.mark.parametrize("name", ["masked", "arrow dictionary"])
def test_null_raises_in_density_values_and_marks(name):
    is_null = np.arange(ROW_COUNT) == 3
    values = np.ma.array(Y, mask=is_null)
    if name == "arrow dictionary":
        values = pa.chunked_array([pa.array(Y, mask=is_null).dictionary_encode()])
    model = sh.HALDensity(**FIXED_PARAMS).fit(Y)
    for function in (
        sh.HALDensity(**FIXED_PARAMS).fit,
        model.score,
        model.cdf,
        lambda mark: sh.events(Y, mark=mark),
    ):
        with pytest.raises(sh.InputError, match="missing"):
            function(values)


def test_decimal_marks_are_numbers():
    assert_array_equal(sh.events(Y, mark=pa.array(convert_to_decimals(Y)))["mark"], Y)
