"""Other libraries accept the estimators as nuisance learners, and their terms as features."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import samples
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline
from scipy.special import expit
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import splinehal as sh

FAST_PARAMS = {"order": 1, "max_degree": 1, "n_knots": 4, "inference": False}
TRUE_EFFECT = 1.0
# Bounds the rounding error of a knot in a feature name.
KNOT_TOLERANCE = 1e-4


class Study(NamedTuple):
    X: pd.DataFrame
    treated: np.ndarray
    y: np.ndarray


@pytest.fixture(scope="module")
def confounded_study():
    """The confounding is a triangular function of `a`, which linear adjustment does not remove."""
    X = samples.make_uniform_features(600)
    rng = np.random.default_rng(1)
    confounder = 1 - 4 * np.abs(X["a"].to_numpy() - 0.5)
    treated = rng.binomial(1, expit(1.5 * confounder))
    y = TRUE_EFFECT * treated + 2 * confounder + X["b"].to_numpy() + rng.normal(0, 0.3, len(X))
    assert LinearRegression().fit(np.c_[treated, X], y).coef_[0] > TRUE_EFFECT + 0.5
    return Study(X, treated, y)


@pytest.mark.parametrize("class_name", ["DoubleMLPLR", "DoubleMLIRM"])
def test_doubleml_recovers_effect_under_nonlinear_confounding(confounded_study, class_name):
    doubleml = pytest.importorskip("doubleml")
    X, treated, y = confounded_study
    data = doubleml.DoubleMLData(X.assign(d=treated, y=y), "y", "d")
    learners = sh.HALRegressor(**FAST_PARAMS), sh.HALClassifier(**FAST_PARAMS)
    model = getattr(doubleml, class_name)(data, *learners, draw_sample_splitting=False)
    model.set_sample_splitting(samples.make_splits(np.arange(len(y)) % 2)).fit()
    assert model.coef[0] == pytest.approx(TRUE_EFFECT, abs=0.1)


@pytest.mark.parametrize(
    ("module_name", "class_name", "learner_parameters"),
    [
        ("dml", "LinearDML", ("model_y", "model_t")),
        ("dr", "LinearDRLearner", ("model_regression", "model_propensity")),
    ],
)
def test_econml_recovers_effect_under_nonlinear_confounding(
    confounded_study, module_name, class_name, learner_parameters
):
    estimator_class = getattr(pytest.importorskip(f"econml.{module_name}"), class_name)
    X, treated, y = confounded_study
    learners = sh.HALRegressor(**FAST_PARAMS), sh.HALClassifier(**FAST_PARAMS)
    params = dict(zip(learner_parameters, learners, strict=True))
    if module_name == "dml":
        params["discrete_treatment"] = True
    model = estimator_class(**params, random_state=0)
    model.fit(y, treated, W=X, sample_weight=1 + X["b"], groups=np.arange(len(y)) // 2)
    assert model.ate() == pytest.approx(TRUE_EFFECT, abs=0.1)


@pytest.fixture(scope="module")
def mixed_dataset():
    """`X` has rescaled columns, missing values in `b`, and a reversed index."""
    X, y = samples.make_mixed_dataset(n_rows=200)
    X = X.assign(a=20 + 60 * X["a"], b=(10 * X["b"] - 5).mask(np.arange(200) % 9 == 0))
    return X.set_axis(np.arange(200)[::-1]), y


def evaluate_spline_factor(function_name, x, knots):
    """Evaluate a "slope" (clipped linear), "bspline" or "ramp" (I-spline) function at `x`."""
    if function_name == "slope":
        return ((x - knots[0]) / (knots[1] - knots[0])).clip(0, 1)
    x = x.clip(x.min() + KNOT_TOLERANCE, x.max() - KNOT_TOLERANCE)
    bspline = BSpline.basis_element(knots, extrapolate=False)
    if function_name == "bspline":
        return np.nan_to_num(bspline(x))
    integrals = np.array([bspline.integrate(knots[0], value) for value in x])
    return integrals / bspline.integrate(knots[0], knots[-1])


def evaluate_factor(factor_name, X, fill_value):
    columns = dict(X.fillna({"b": fill_value}))
    if match := re.fullmatch(r"\((?P<column>\w+) is (?P<state>missing|present)\)", factor_name):
        return X[match["column"]].isna() == (match["state"] == "missing")
    if match := re.fullmatch(r"\((?P<column>\w+) = (?P<level>\w+)\)", factor_name):
        return X[match["column"]].astype(str) == match["level"]
    if match := re.fullmatch(r"(?P<expression>\(.*\))\+(?:\^(?P<power>\d))?", factor_name):
        return eval(match["expression"], columns).clip(0) ** int(match["power"] or 1)
    if match := re.fullmatch(r"(?P<function>\w+)\((?P<column>\w+); (?P<knots>.*)\)", factor_name):
        knots = np.array(match["knots"].split(), float)
        return evaluate_spline_factor(match["function"], columns[match["column"]].to_numpy(), knots)
    # The knot in a name is rounded, so a value equal to a step's knot could be on either side.
    return eval(factor_name, {name: columns[name] + KNOT_TOLERANCE for name in "ab"})


def evaluate_feature(feature_name, X, fill_value):
    """Evaluate the formula in `feature_name`, with `fill_value` for the missing values of `b`."""
    factors = [evaluate_factor(name, X, fill_value) for name in feature_name.split(" * ")]
    return np.prod([np.asarray(factor, float) for factor in factors], axis=0)


@pytest.mark.parametrize(
    ("params", "expected_substring"),
    [
        ({"order": 0}, "(a >= "),
        ({"order": 2, "max_degree": 2}, ")+^2 * "),
        ({"method": "sieve", "order": 2}, "bspline(b; -5."),
        ({"order": 2, "terms": "h(a, monotone=decreasing)"}, "ramp(a; "),
        ({"order": "auto", "max_degree": "auto", "n_knots": "auto", "cv": 2}, "slope(a; "),
    ],
)
def test_features_match_their_names_and_reproduce_predictions(
    mixed_dataset, params, expected_substring
):
    X, y = mixed_dataset
    basis = sh.HALBasis(sh.HALRegressor(**FAST_PARAMS | params)).set_output(transform="pandas")
    features = basis.fit_transform(X, y)
    assert features.index.equals(X.index)
    assert features.columns.is_unique
    assert any(expected_substring in name for name in features)
    assert not re.search(r'[,:"<\[\]{}]', "".join(features))

    columns = basis.estimator_.model_.schema.columns
    fill_values = {column.name: column.fill_value for column in columns}
    fill_value = fill_values.get("b", X["b"].median())
    assert fill_value == pytest.approx(X["b"].median(), abs=0.2)
    for name, values in features.items():
        formula_values = evaluate_feature(name, X, fill_value)
        assert_allclose(formula_values, values, atol=1e-3 * values.max(), err_msg=name)
    assert_allclose(features @ basis.coef_ + basis.intercept_, basis.estimator_.predict(X))


def test_multiclass_features_are_unique_and_reproduce_decision_function():
    X, y = samples.make_dataset("multinomial")
    basis = sh.HALBasis(sh.HALClassifier(**FAST_PARAMS, alpha=1e-3)).fit(X, y)
    assert len(set(basis.get_feature_names_out())) == basis.coef_.shape[1]
    eta = basis.transform(X) @ basis.coef_.T + basis.intercept_
    assert_allclose(eta, basis.estimator_.decision_function(X), atol=1e-12)


def test_feature_names_preserve_date_knots_and_precision_of_large_knots():
    X, y = samples.make_dataset()
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta((100 * X["a"]).round(), "D")
    X = pd.DataFrame({"day": dates, "epoch": 1.7e9 + X["b"]})
    knots = {"day": [pd.Timestamp("2024-02-01")], "epoch": [1.7e9 + 0.25]}
    basis = sh.HALBasis(sh.HALRegressor(**FAST_PARAMS, knots=knots, alpha=1e-7)).fit(X, y)
    assert {"(day - 2024-02-01)+", "(epoch - 1700000000.25)+"} < set(basis.get_feature_names_out())


def test_pipeline_propagates_feature_names_through_array_step():
    X, y = samples.make_dataset()
    array_converter = FunctionTransformer(np.asarray, feature_names_out="one-to-one")
    basis = sh.HALBasis(sh.HALRegressor(**FAST_PARAMS))
    names = make_pipeline(array_converter, basis).fit(X, y).get_feature_names_out()
    assert list(names) == list(basis.fit(X, y).get_feature_names_out())


def test_frozen_estimator_is_not_refitted():
    X, y = samples.make_dataset()
    model = sh.HALRegressor(**FAST_PARAMS).fit(X, y)
    basis = sh.HALBasis(FrozenEstimator(model)).fit(X, -y)
    assert_allclose(basis.transform(X) @ basis.coef_ + basis.intercept_, model.predict(X))


def test_intercept_only_fit_has_single_constant_feature():
    X, y = samples.make_dataset()
    basis = sh.HALBasis(sh.HALRegressor(**FAST_PARAMS, alpha=10.0)).fit(X, y)
    assert list(basis.get_feature_names_out()) == ["1"]
    assert_allclose(basis.transform(X) @ basis.coef_ + basis.intercept_, y.mean())


@pytest.mark.parametrize("estimator", [sh.HALDensity(), LinearRegression()])
def test_basis_raises_for_unsupported_estimator(estimator):
    with pytest.raises(sh.InputError, match="HALRegressor or a HALClassifier"):
        sh.HALBasis(estimator).fit(*samples.make_dataset())
