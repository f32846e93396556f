"""Default fits to valid but degenerate or extreme data are accurate, with no spurious warning."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import samples
from numpy.testing import assert_allclose
from scipy.special import expit

import splinehal as sh

pytestmark = pytest.mark.filterwarnings("error")

N_ROWS = 150
X, Y = samples.make_dataset(n_rows=N_ROWS, columns="a")
COVARIATE = X["a"]
TRUE_MEAN = samples.compute_true_eta(X)
NOISE = np.random.default_rng(5).normal(size=N_ROWS)
LABELS = samples.draw_outcome("binomial", 3 * TRUE_MEAN)
DATES = pd.Timestamp("2020-01-01") + pd.to_timedelta((1000 * COVARIATE).round(), "D")
# Each frame contains the column `a`, or a nondecreasing function of it.
EDGE_CASE_FRAMES = {
    "constant columns": X.assign(one=1.0, word="x", yes=True),
    "duplicate columns": X.assign(copy=COVARIATE, negated=-COVARIATE),
    "all-missing columns": X.assign(nan=np.nan, none=None),
    "single observed value": X.assign(sparse=np.where(np.arange(N_ROWS) == 3, 1.0, np.nan)),
    "identical missingness patterns": X.assign(
        u=COVARIATE.where(NOISE > 0), v=pd.Series(NOISE).where(NOISE > 0)
    ),
    "heavy skew": np.exp(14 * X),
    "extreme outlier": X.assign(a=COVARIATE.where(COVARIATE.max() > COVARIATE, 1e6)),
    "ties": (12 * X).round().astype(int),
    "mostly zero": X.assign(rare=np.where(NOISE > 1.8, NOISE, 0)),
    "rare levels": X.assign(site=["x", "y", *["z"] * (N_ROWS - 2)]),
    "many levels": X.assign(site=pd.Categorical(np.arange(N_ROWS) % 40)),
    "dates": X.assign(a=DATES),
    "timezone-aware dates": X.assign(a=DATES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    "durations": X.assign(a=DATES - DATES.min()),
    "nullable dtypes": X.assign(
        count=pd.array([None, *np.arange(1, N_ROWS) % 5], "Int64"),
        flag=pd.array([*(NOISE[1:] > 0), None], "boolean"),
        word=pd.array([None, "x", "y"] * (N_ROWS // 3), "string"),
    ),
    "names of result columns": X.assign(estimate=NOISE, share=NOISE > 0, component=NOISE**2),
}
NOISELESS_MEANS = {
    "linear": COVARIATE.to_numpy(),
    "step": np.where(COVARIATE > 0.5, 1.0, 0.0),
    "smooth": TRUE_MEAN,
}
EXTREME_LOG_RATES = {
    "large counts": 15 + TRUE_MEAN,
    "rare events": TRUE_MEAN - 3.5,
    "zero in half the range": np.where(COVARIATE > 0.5, 2, -50),
}


def compute_checked_intervals(model, frame):
    """Return `model.confint(frame)`, asserting convergence and finite results of each query."""
    intervals = model.confint(frame)
    assert model.converged_
    assert np.isfinite(intervals[["prediction", "conf_low", "conf_high"]]).all(axis=None)
    assert not intervals["extrapolated"].any()
    assert np.isfinite(model.average(frame)["std_error"]).all()
    assert np.isfinite(model.anova()["share"]).all()
    return intervals


@pytest.mark.parametrize("case_name", EDGE_CASE_FRAMES)
@pytest.mark.slow
def test_regressor_is_accurate_on_edge_case_columns(case_name):
    frame = EDGE_CASE_FRAMES[case_name]
    table = compute_checked_intervals(sh.HALRegressor().fit(frame, Y), frame)
    assert np.std(table["prediction"] - TRUE_MEAN) < 0.17
    assert np.mean((table["conf_low"] < TRUE_MEAN) & (table["conf_high"] > TRUE_MEAN)) > 0.75
    assert 0.02 < table["std_error"].median() < 0.3


@pytest.mark.parametrize("case_name", EDGE_CASE_FRAMES)
@pytest.mark.slow
def test_classifier_is_accurate_on_edge_case_columns(case_name):
    frame = EDGE_CASE_FRAMES[case_name]
    table = compute_checked_intervals(sh.HALClassifier().fit(frame, LABELS), frame)
    assert np.abs(table["prediction"] - expit(3 * TRUE_MEAN)).mean() < 0.12
    assert 0.01 < table["std_error"].median() < 0.2


def test_constant_covariates_yield_sample_mean_and_its_std_error():
    frame = pd.DataFrame({"one": np.ones(N_ROWS), "word": "x"})
    table = compute_checked_intervals(sh.HALRegressor().fit(frame, Y), frame)
    assert_allclose(table[["estimate", "std_error"]], [[Y.mean(), pd.Series(Y).sem()]] * N_ROWS)


@pytest.mark.parametrize(
    ("family", "value"),
    [
        ("gaussian", 0),
        ("gaussian", 0.1),
        ("poisson", 3),
        ("gamma", 2.5),
        ("binomial", 0.3),
        ("huber", 7),
        ("quantile", 7),
        ("negative_binomial", 3),
    ],
)
def test_constant_outcome_is_reproduced(family, value):
    model = sh.HALRegressor(family=family).fit(X, np.full(N_ROWS, value))
    table = compute_checked_intervals(model, X)
    assert_allclose(table[["prediction", "estimate"]], value, atol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "gamma", "huber", "quantile"])
@pytest.mark.parametrize("shape", NOISELESS_MEANS)
@pytest.mark.slow
def test_noiseless_outcome_is_reproduced(shape, family):
    y = 2 + NOISELESS_MEANS[shape]
    table = compute_checked_intervals(sh.HALRegressor(family=family).fit(X, y), X)
    assert np.abs(table[["prediction", "estimate"]].sub(y, axis=0)).median().max() < 0.01


@pytest.mark.parametrize("family", ["gaussian", "huber", "quantile"])
@pytest.mark.parametrize(("scale", "origin"), [(1e-12, 0), (1e12, 0), (1, 1e8)])
@pytest.mark.slow
def test_fit_is_equivariant_to_scale_and_origin_of_outcome(scale, origin, family):
    columns = ["prediction", "conf_low", "conf_high"]
    expected = sh.HALRegressor(family=family).fit(X, Y).confint(X)[columns]
    transformed = sh.HALRegressor(family=family).fit(X, origin + scale * Y).confint(X)[columns]
    assert_allclose((transformed - origin) / scale, expected, atol=1e-4)


@pytest.mark.parametrize("family", ["gaussian", "huber", "quantile"])
@pytest.mark.slow
def test_mostly_zero_outcome_is_fitted_accurately(family):
    is_nonzero = COVARIATE > 0.7
    true_mean = np.where(is_nonzero, 3, 0)
    y = np.where(is_nonzero, 3 + 0.3 * NOISE, 0)
    table = compute_checked_intervals(sh.HALRegressor(family=family).fit(X, y), X)
    assert np.abs(table["prediction"] - true_mean).mean() < 0.15
    assert table.loc[is_nonzero, "std_error"].median() < 0.5


def test_extreme_outcome_outlier_warns_and_has_bounded_influence():
    with pytest.warns(sh.DataWarning, match="row 0"):
        table = compute_checked_intervals(sh.HALRegressor().fit(X, np.r_[1e6, Y[1:]]), X)
    assert table["prediction"].abs().median() < 2 * 1e6 / N_ROWS


def test_outcome_outlier_warning_reports_value_and_row(recwarn):
    X, y = samples.make_dataset()
    model = sh.HALRegressor(terms="a")
    model.fit(X, np.exp(y))
    assert not recwarn.list
    y[17] = -999
    with pytest.warns(sh.DataWarning, match=r"y is -999, .* in row 17 "):
        model.fit(X, y)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
@pytest.mark.parametrize("case_name", EXTREME_LOG_RATES)
@pytest.mark.slow
def test_mean_prediction_matches_mean_of_extreme_counts(case_name, family):
    y = samples.draw_outcome("poisson", EXTREME_LOG_RATES[case_name])
    table = compute_checked_intervals(sh.HALRegressor(family=family).fit(X, y), X)
    assert_allclose(table["prediction"].mean(), y.mean(), rtol=0.1)


@pytest.mark.parametrize("thresholds", [[0.5], [0.3, 0.7]], ids=["two classes", "three classes"])
def test_separable_classes_have_high_accuracy_and_informative_intervals(thresholds):
    y = np.digitize(COVARIATE, thresholds)
    model = sh.HALClassifier().fit(X, y)
    table = compute_checked_intervals(model, X)
    assert model.score(X, y) > 0.97
    assert (table["conf_high"] - table["conf_low"]).median() < 0.5


@pytest.mark.parametrize("n_rare", [1, 3])
@pytest.mark.parametrize(
    "common_labels", [np.zeros_like(LABELS), LABELS], ids=["two classes", "three classes"]
)
@pytest.mark.slow
def test_mean_probability_of_rare_class_matches_its_frequency(common_labels, n_rare):
    model = sh.HALClassifier().fit(X, np.where(np.arange(N_ROWS) < n_rare, 2, common_labels))
    compute_checked_intervals(model, X)
    assert_allclose(model.predict_proba(X)[:, -1].mean(), n_rare / N_ROWS, rtol=0.5)


@pytest.mark.parametrize("n_rows", [5, 8, 15])
@pytest.mark.parametrize("columns", ["a", "abcdefghijklmnopqrst"], ids=["narrow", "wide"])
@pytest.mark.slow
def test_small_sample_has_finite_wide_intervals(n_rows, columns):
    frame = samples.make_uniform_features(n_rows, columns)
    y = NOISE[:n_rows]
    table = compute_checked_intervals(sh.HALRegressor().fit(frame, y), frame)
    assert (table["conf_high"] - table["conf_low"]).min() > 2 * y.std() / n_rows**0.5
    compute_checked_intervals(sh.HALClassifier().fit(frame, np.arange(n_rows) % 2), frame)


def test_missing_value_is_distinguished_from_minimum_and_median():
    is_missing = NOISE > 0.8
    frame = X.assign(a=COVARIATE.mask(is_missing))
    predictions = sh.HALRegressor().fit(frame, np.where(is_missing, 5, Y)).predict(frame)
    assert_allclose(predictions[is_missing], 5, atol=0.01)
    assert np.std((predictions - TRUE_MEAN)[~is_missing]) < 0.15


def test_polars_and_pandas_frames_are_interchangeable_for_each_dtype():
    columns = {
        "day": list(DATES.dt.date),
        "word": [None, "x", "y"] * (N_ROWS // 3),
        "flag": [None, *(NOISE[1:] > 0).tolist()],
        "count": [*range(N_ROWS - 1), None],
        "level": ["p", "q"] * (N_ROWS // 2),
    }
    pandas_frame = pd.DataFrame(columns)
    polars_frame = pl.DataFrame(columns).cast({"level": pl.Categorical})
    y = Y + np.where(np.arange(N_ROWS) % 3 == 1, 1, 0)
    params = {"order": 1, "max_degree": 2, "n_knots": 5}
    pandas_model = sh.HALRegressor(**params).fit(pandas_frame, y)
    polars_model = sh.HALRegressor(**params).fit(polars_frame, y)
    expected = pandas_model.predict(pandas_frame)
    assert_allclose(pandas_model.predict(polars_frame), expected, atol=1e-8)
    assert_allclose(polars_model.predict(pandas_frame), expected, atol=1e-8)
