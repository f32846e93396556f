"""A saved model is restored exactly, and saving replaces a file atomically."""

import datetime
import json
import os
import stat
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal
from pandas.testing import assert_frame_equal
from scipy import sparse
from sklearn.model_selection import KFold
from store_samples import (
    FAST_PARAMS,
    fit_cases,
    fit_regressor,
    make_regression_data,
)

import splinehal as sh
from splinehal.risks.families import FAMILIES, Gaussian
from splinehal.store.codec import decode_value, encode_value
from splinehal.store.schema import RECORD_TYPES_BY_CLASS


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def save_and_load(estimator, path):
    estimator.save(path)
    return sh.load(path)


def assert_same_state(loaded, original):
    """Compare all fields recursively, without using the schema's keys."""
    if type(original) in RECORD_TYPES_BY_CLASS:
        assert type(loaded) is type(original)
        for field in fields(original):
            assert_same_state(getattr(loaded, field.name), getattr(original, field.name))
    elif isinstance(original, tuple):
        for loaded_item, original_item in zip(loaded, original, strict=True):
            assert_same_state(loaded_item, original_item)
    elif sparse.issparse(original):
        assert_array_equal(loaded.toarray(), original.toarray(), strict=True)
    elif isinstance(original, pd.DataFrame):
        assert_frame_equal(loaded, original, check_exact=True)
    else:
        assert_equal(loaded, original)


def assert_same_results(loaded, original, X):
    assert type(loaded) is type(original)
    assert_array_equal(loaded.predict(X), original.predict(X), strict=True)
    assert_frame_equal(loaded.confint(X), original.confint(X), check_exact=True)
    assert_frame_equal(loaded.anova(), original.anova(), check_exact=True)
    assert_same_state(loaded.model_, original.model_)


@pytest.mark.parametrize(
    "params",
    [
        {"order": [0, 1], "n_knots": {1: 4, 2: np.int64(2)}, "random_state": None},
        {"knots": {"day": [datetime.date(2024, 2, 1)], "dose": (0.3, np.float32(0.5))}},
        {"family": sh.Quantile(0.9), "terms": "treated + h(dose)"},
        {"method": "sieve", "max_degree": 1, "n_knots": [2, 3]},
    ],
)
@pytest.mark.slow
def test_regressor_round_trip(path, params):
    X, y = make_regression_data()
    original = sh.HALRegressor(**FAST_PARAMS | params).fit(X, y)
    loaded = save_and_load(original, path)
    assert_same_results(loaded, original, X)
    assert_frame_equal(loaded.calibration(), original.calibration())
    assert repr(loaded.get_params()) == repr(original.get_params())


def test_round_trip_of_default_fit_to_array(path):
    X = np.random.default_rng(1).random((60, 2))
    original = sh.HALRegressor().fit(X, np.sin(9 * X[:, 0]) + X[::-1, 1])
    assert_same_results(save_and_load(original, path), original, X)


def test_round_trip_without_cross_validation_or_inference(path):
    X, y = make_regression_data()
    original = sh.HALRegressor(**FAST_PARAMS, alpha=0.01, inference=False).fit(X, y)
    assert_array_equal(save_and_load(original, path).predict(X), original.predict(X))


@pytest.mark.parametrize(
    "name", ["boosted", "multinomial", "joint", "chain", "centered", "hazard", "spectrum"]
)
def test_round_trip_of_each_model_family(path, name):
    original, X = fit_cases()[name]
    loaded = save_and_load(original, path)
    assert type(loaded) is type(original)
    assert_frame_equal(loaded.confint(X), original.confint(X), check_exact=True)
    assert_same_state(loaded.model_, original.model_)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["a", "b", "c"], object),
        np.array(["1", "2"]),
        np.array([3, 7]),
        np.array([True, False]),
    ],
)
@pytest.mark.slow
def test_class_labels_keep_their_dtype(path, labels):
    X, y = make_regression_data()
    label_indices = pd.qcut(y, len(labels), labels=False)
    original = sh.HALClassifier(**FAST_PARAMS).fit(X, labels[label_indices])
    loaded = save_and_load(original, path)
    assert_array_equal(loaded.classes_, original.classes_, strict=True)
    assert_same_results(loaded, original, X)


@pytest.mark.parametrize(
    "value",
    [
        [float("inf"), float("nan"), 2**70, (True, None), range(3)],
        {1: np.float32(0.1), "1": np.str_("a"), (1, 2): np.arange(3.0)},
        [pd.Timestamp("2024-01-01 10:00+02:00"), datetime.datetime(2024, 1, 1, 3)],
        [np.datetime64("2024-01-01"), pd.Timedelta(days=1.5), pd.Series([0.5, 2.0])],
        [sh.Huber(2.0), *FAMILIES.values()],
    ],
)
def test_encoded_values_keep_their_type(value):
    arrays = {}
    text = json.dumps(encode_value(value, arrays), allow_nan=False)
    assert repr(decode_value(json.loads(text), arrays.pop)) == repr(value)


@pytest.mark.parametrize("cv", [KFold(3), list(KFold(3).split(np.arange(120)))])
def test_splits_and_generators_are_reset_to_defaults(path, cv):
    X, y = make_regression_data()
    params = FAST_PARAMS | {"cv": cv, "random_state": np.random.RandomState(1)}
    loaded = save_and_load(sh.HALRegressor(**params).fit(X, y), path)
    default = sh.HALRegressor()
    assert (loaded.cv, loaded.random_state) == (default.cv, default.random_state)


def test_loaded_custom_family_predicts_but_does_not_refit(path):
    X, y = make_regression_data()

    class CustomFamily(Gaussian):
        pass

    original = sh.HALRegressor(**FAST_PARAMS, family=CustomFamily()).fit(X, y)
    loaded = save_and_load(original, path)
    assert_same_results(loaded, original, X)
    with pytest.raises(sh.InputError, match=r"custom \(CustomFamily\)"):
        loaded.fit(X, y)


def test_save_writes_an_npz_at_the_exact_path_with_default_permissions(tmp_path):
    path = tmp_path / "model"
    fit_regressor().save(str(path))
    assert list(tmp_path.iterdir()) == [path]
    reference_path = tmp_path / "reference"
    reference_path.touch()
    assert path.stat().st_mode == reference_path.stat().st_mode
    with np.load(path, allow_pickle=False) as arrays:
        assert "header" in dict(arrays)


def test_overwriting_preserves_permissions(path):
    path.touch(0o600)
    fit_regressor().save(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_failed_save_keeps_the_old_file_and_no_temporary_file(path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    path.write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="model.npz"):
        fit_regressor().save(path)
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]
