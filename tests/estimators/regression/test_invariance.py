"""A fit is invariant to the representation of the data: units, order, container and weights."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
import samples
from numpy.testing import assert_allclose

N_TRAIN = 120
N_TEST = 30
PARAMS_BY_MODEL = {
    "default": {},
    "order zero": {"order": 0, "max_degree": 2, "n_knots": 10},
    "fixed alpha": {"order": 2, "max_degree": 2, "n_knots": 5, "alpha": 1e-4},
}
FOLD_LABELS = np.arange(N_TRAIN) % 3

pytestmark = [
    pytest.mark.parametrize("model_name", PARAMS_BY_MODEL),
    pytest.mark.parametrize("family", ["gaussian", "binomial", "multinomial"]),
]


def make_dataset(family):
    """Return `X_train`, `y_train` and `X_test`, with skewed, tied and missing covariates."""
    X, y = samples.make_dataset(family, N_TRAIN + N_TEST, "abc")
    X["b"] = np.exp(3 * X["b"])
    X["c"] = X["c"].round(1)
    X.loc[::9, "c"] = np.nan
    return X[:N_TRAIN], y[:N_TRAIN], X[N_TRAIN:]


def make_estimator(family, model_name, **params):
    """Return a `HALRegressor` for the Gaussian family, and a `HALClassifier` otherwise."""
    estimator_family = "gaussian" if family == "gaussian" else "multinomial"
    return samples.make_estimator(estimator_family, **PARAMS_BY_MODEL[model_name], **params)


def compute_results(model, X):
    """Extrapolated rows are included, since their standard errors must be invariant too."""
    return model.confint(X)[["prediction", "estimate", "std_error"]].to_numpy()


@cache
def compute_baseline_results(family, model_name):
    X_train, y_train, X_test = make_dataset(family)
    return compute_results(make_estimator(family, model_name).fit(X_train, y_train), X_test)


def assert_results_close(actual, expected):
    assert_allclose(actual[:, 0], expected[:, 0], atol=1e-6, err_msg="predictions")
    assert_allclose(actual[:, 1:], expected[:, 1:], atol=1e-4, err_msg="intervals")


def assert_matches_baseline(family, model_name, X_train, y_train, X_test):
    model = make_estimator(family, model_name).fit(X_train, y_train)
    expected = compute_baseline_results(family, model_name)
    assert_results_close(compute_results(model, X_test), expected)


def assert_invariant_to_transform(family, model_name, transform):
    X_train, y_train, X_test = make_dataset(family)
    assert_matches_baseline(family, model_name, transform(X_train), y_train, transform(X_test))


@pytest.mark.slow
def test_fit_is_invariant_to_scale_and_origin_of_columns(family, model_name):
    def rescale_columns(X):
        return X * [1e-9, 2.54, 1e7] + [0, -40, 1.7e9]

    assert_invariant_to_transform(family, model_name, rescale_columns)


@pytest.mark.slow
def test_fit_is_invariant_to_timestamp_conversion(family, model_name):
    def convert_to_timestamps(X):
        start = pd.Timestamp("2024-03-01").as_unit("ns")
        return X.assign(a=start + pd.to_timedelta(X["a"] * 900, "D"))

    assert_invariant_to_transform(family, model_name, convert_to_timestamps)


@pytest.mark.slow
def test_fit_is_invariant_to_column_order_of_frame(family, model_name):
    X_train, y_train, X_test = make_dataset(family)
    X_train = X_train[["c", "a", "b"]]
    X_test = X_test[["b", "c", "a"]]
    assert_matches_baseline(family, model_name, X_train, y_train, X_test)


@pytest.mark.slow
def test_fit_is_invariant_to_column_order_of_array(family, model_name):
    assert_invariant_to_transform(family, model_name, lambda X: X[["b", "c", "a"]].to_numpy())


@pytest.mark.slow
def test_fit_is_invariant_to_polars_conversion(family, model_name):
    def convert_to_polars(X):
        return pl.DataFrame({name: X[name].to_numpy() for name in X})

    assert_invariant_to_transform(family, model_name, convert_to_polars)


@pytest.mark.slow
def test_fit_is_invariant_to_row_order(family, model_name):
    X_train, y_train, X_test = make_dataset(family)
    rows = np.random.default_rng(3).permutation(N_TRAIN)
    assert_matches_baseline(family, model_name, X_train.iloc[rows], y_train[rows], X_test)


@pytest.mark.slow
def test_integer_weights_are_equivalent_to_repeated_rows(family, model_name):
    X_train, y_train, X_test = make_dataset(family)
    counts = np.random.default_rng(3).integers(0, 4, N_TRAIN)
    rows = np.repeat(np.arange(N_TRAIN), counts)
    weighted_model = make_estimator(
        family, model_name, cv=samples.make_splits(FOLD_LABELS), weight_type="frequency"
    )
    repeated_model = make_estimator(
        family, model_name, cv=samples.make_splits(FOLD_LABELS[rows]), weight_type="frequency"
    )
    weighted_model.fit(X_train, y_train, counts)
    repeated_model.fit(X_train.iloc[rows], y_train[rows])
    expected = compute_results(repeated_model, X_test)
    assert_results_close(compute_results(weighted_model, X_test), expected)


@pytest.mark.slow
def test_fit_is_invariant_to_scale_of_weights(family, model_name):
    X_train, y_train, X_test = make_dataset(family)
    weights = np.random.default_rng(3).uniform(0.3, 3, N_TRAIN)

    def compute_weighted_results(scale):
        model = make_estimator(family, model_name).fit(X_train, y_train, scale * weights)
        return compute_results(model, X_test)

    assert_results_close(compute_weighted_results(1e-4), compute_weighted_results(37))
