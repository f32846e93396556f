"""The estimators follow scikit-learn's conventions and work in its meta-estimators."""

import pickle
from typing import Any, NamedTuple

import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score, cross_validate
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils import estimator_checks, get_tags

import splinehal as sh

FAST_PARAMS = {"order": 1, "max_degree": 1, "n_knots": 4, "cv": 2}
BASIS = sh.HALBasis(sh.HALRegressor(**FAST_PARAMS, inference=False))
TABULAR_MODEL_NAMES = ["regressor", "classifier", "density", "conditional", "hazard", "cox"]
WEIGHTS = np.random.default_rng(3).uniform(0.2, 3, 150)
GROUPS = np.arange(150) // 3


class EstimatorCase(NamedTuple):
    """An unfitted estimator with the arguments of its `fit` method."""

    model: BaseEstimator
    X: Any
    y: Any


def make_case(model_name):
    X, y = samples.make_dataset()
    events = sh.events(np.exp(y), np.arange(len(y)) % 4 > 0)
    cases = {
        "regressor": (sh.HALRegressor(**FAST_PARAMS), X, y),
        "classifier": (sh.HALClassifier(**FAST_PARAMS), X, y > np.median(y)),
        "density": (sh.HALDensity(**FAST_PARAMS), X[["a"]].assign(a=y), None),
        "conditional": (sh.HALConditionalDensity(**FAST_PARAMS, center=False), X, y),
        "hazard": (sh.HALHazard(**FAST_PARAMS), X, events),
        "cox": (sh.HALHazard(**FAST_PARAMS, proportional=True), X, events),
        "spectrum": (sh.HALSpectrum(**FAST_PARAMS), y, None),
    }
    return EstimatorCase(*cases[model_name])


@pytest.fixture
def metadata_routing():
    with config_context(enable_metadata_routing=True):
        yield


# The checks set explicit splits only on an estimator that has a `cv` parameter. HALBasis has none,
# so its `alpha` is fixed, which makes cross-validation unnecessary.
@estimator_checks.parametrize_with_checks(
    [sh.HALRegressor(), sh.HALClassifier(), clone(BASIS).set_params(estimator__alpha=0.02)]
)
@pytest.mark.slow
def test_estimator_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_polars,
    ],
)
def test_transformer_checks_pass(check):
    check("HALBasis", BASIS)


@pytest.mark.parametrize("model_name", [*TABULAR_MODEL_NAMES, "spectrum"])
@pytest.mark.slow
def test_clone_and_pickle_reproduce_intervals(model_name):
    model, X, y = make_case(model_name)
    X_query = None if model_name == "spectrum" else X[:3]
    expected = model.fit(X, y).confint(X_query)
    assert not hasattr(clone(model), "model_")
    for model_copy in (clone(model).fit(X, y), pickle.loads(pickle.dumps(model))):
        assert_frame_equal(model_copy.confint(X_query), expected, check_exact=True)


@pytest.mark.parametrize("model_name", TABULAR_MODEL_NAMES)
def test_target_tags_report_whether_y_is_required(model_name):
    model, _, y = make_case(model_name)
    assert get_tags(model).target_tags.required == (y is not None)


def test_spectrum_does_not_route_series_or_frequencies_as_metadata():
    routing = sh.HALSpectrum().get_metadata_routing()
    assert "series" not in routing.fit.requests
    assert "frequencies" not in routing.predict.requests


@pytest.mark.parametrize("model_name", TABULAR_MODEL_NAMES)
@pytest.mark.slow
def test_weights_and_groups_are_routed_to_fit_and_score(model_name, metadata_routing):
    model, X, y = make_case(model_name)
    model.set_params(inference=False).set_fit_request(sample_weight=True, groups=True)
    model.set_score_request(sample_weight=True)
    pipeline = Pipeline([("cube_root", FunctionTransformer(np.cbrt)), ("hal", model)])
    pipeline.set_score_request(sample_weight=True)  # scikit-learn 1.6 requires this of a pipeline.
    cv = GroupKFold(2)
    metadata = {"sample_weight": WEIGHTS, "groups": GROUPS}

    def select_transformed_rows(rows):
        return np.cbrt(X.iloc[rows]), None if y is None else y[rows]

    def compute_fold_score(train, test):
        fold_model = clone(model)
        fold_model.fit(*select_transformed_rows(train), WEIGHTS[train], GROUPS[train])
        return fold_model.score(*select_transformed_rows(test), WEIGHTS[test])

    expected = [compute_fold_score(train, test) for train, test in cv.split(X, groups=GROUPS)]
    result = cross_validate(pipeline, X, y, cv=cv, params=metadata, error_score="raise")
    assert_allclose(result["test_score"], expected)
    search = GridSearchCV(pipeline, {"hal__alpha": [10.0, None]}, cv=cv, error_score="raise")
    assert search.fit(X, y, **metadata).best_score_ == pytest.approx(np.mean(expected))


def test_weights_and_groups_are_routed_to_basis(metadata_routing):
    X, y = samples.make_dataset()
    basis = clone(BASIS).set_fit_request(sample_weight=True, groups=True)
    pipeline = make_pipeline(basis, Ridge().set_fit_request(sample_weight=False))
    pipeline.fit(X, y, sample_weight=WEIGHTS, groups=GROUPS)
    expected_risk = clone(BASIS.estimator).fit(X, y, WEIGHTS, GROUPS).cv_risk_
    assert basis.estimator_.cv_risk_ == expected_risk


@pytest.mark.slow
def test_fit_clone_and_pickle_preserve_non_scalar_parameters():
    X, y = samples.make_dataset()
    model = sh.HALRegressor(
        family=sh.Quantile(0.8), terms=["h(.)", "a"], order=[0, 1], knots={"a": [0.5]}
    )
    params_before_fit = repr(model.get_params())
    expected = model.fit(X, y).confint(X)
    assert repr(model.get_params()) == params_before_fit
    assert clone(model).fit(X, y).confint(X).equals(expected)
    assert pickle.loads(pickle.dumps(model)).confint(X).equals(expected)


def test_refit_resets_fitted_attributes():
    X, y = samples.make_dataset()
    model = sh.HALRegressor(order=1, max_degree=1, n_knots=5)
    first_norm = model.fit(X, y).variation_norm_
    assert_allclose(model.fit(X.to_numpy(), 3 * y).variation_norm_, 3 * first_norm)
    assert not hasattr(model, "feature_names_in_")


def test_grid_search_tunes_alpha_in_pipeline():
    X, y = samples.make_dataset()
    model = sh.HALRegressor(order=1, max_degree=2, n_knots=5, inference=False)
    param_grid = {"halregressor__alpha": [1.0, 1e-3]}
    search = GridSearchCV(make_pipeline(StandardScaler(), model), param_grid, cv=3).fit(X, y)
    assert search.best_params_ == {"halregressor__alpha": 1e-3}


def test_cross_val_score_includes_offset():
    X, y = samples.make_dataset()
    X["shift"] = 100 * np.random.default_rng(2).normal(size=len(y))
    model = sh.HALRegressor(offset="shift", order=1, max_degree=2, n_knots=5, inference=False)
    assert cross_val_score(model, X, y + X["shift"], cv=3).min() > 0.9999
