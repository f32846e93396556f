"""Prediction at values unseen in training: new levels, missing values and out-of-range numbers."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import samples
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import splinehal as sh
from splinehal.selection.search import CandidateSearch

FAST_PARAMS = {"order": 1, "max_degree": 2, "n_knots": 4}
SITES = ["east", "north", "west"]
TESTS_DIRECTORY = Path(__file__).parents[1]

ignore_data_warnings = pytest.mark.filterwarnings("ignore::splinehal.DataWarning")


def predict_with_one_warning(predict, X_query, pattern):
    """Return `predict(X_query)`, asserting one `DataWarning` that is attributed to the caller."""
    with pytest.warns(sh.DataWarning, match=pattern) as warning_records:
        result = predict(X_query)
    assert len(warning_records) == 1
    assert Path(warning_records[0].filename).is_relative_to(TESTS_DIRECTORY)
    return result


def average_over_sites(predict, X_query, X_train):
    """Average the predictions at each site, weighted by its frequency in `X_train`."""
    frequencies = X_train["site"].value_counts(normalize=True)
    return sum(frequencies[site] * predict(X_query.assign(site=site)) for site in SITES)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "multinomial"])
def test_mean_at_unseen_level_is_average_over_training_levels(family):
    X, y = samples.make_mixed_dataset(family)
    model = samples.make_estimator(family, **FAST_PARAMS).fit(X, y)
    X_query = X[:4].copy()
    X_query.loc[[1, 3], "site"] = ["south", None]

    def predict(frame):
        return samples.predict_mean(model, frame)

    actual = predict_with_one_warning(predict, X_query, "'south' and a missing .* rows 1, 3 ")
    assert_allclose(actual[[1, 3]], average_over_sites(predict, X_query, X)[[1, 3]])
    assert_allclose(actual[[0, 2]], predict(X[:4])[[0, 2]])

    table = predict_with_one_warning(model.confint, X_query, "site")
    assert_allclose(table["prediction"], actual.ravel())
    assert list(table["extrapolated"].groupby(level=0).all()) == [False, True, False, True]
    by_site = pd.concat([model.confint(X_query[1:2].assign(site=site)) for site in SITES])
    assert table.loc[[1], "conf_low"].min() == pytest.approx(by_site["conf_low"].min())
    assert table.loc[[1], "conf_high"].max() == pytest.approx(by_site["conf_high"].max())


@ignore_data_warnings
@pytest.mark.parametrize("proportional", [False, True])
@pytest.mark.slow
def test_survival_at_unseen_level_is_mixture_over_training_levels(proportional):
    X, y = samples.make_mixed_dataset()
    events = sh.events(np.exp(y), np.arange(len(y)) % 4 > 0)
    model = sh.HALHazard(terms="site + h(a)", proportional=proportional, **FAST_PARAMS)
    model.fit(X, events)
    times = [1, 2]
    X_query = X[:4].assign(site="south")
    time_varying_options = {"entry": [0, 0, 1, 0], "subject": list("pqpr")}
    for options in ({}, time_varying_options):
        predict = partial(model.predict_survival, times=times, **options)
        actual = predict_with_one_warning(predict, X_query, "'south'")
        assert_allclose(actual, average_over_sites(predict, X_query, X))
        table = model.confint(X_query, times=times, **options)
        assert_allclose(table["prediction"], actual.ravel())
        assert table["extrapolated"].all()

    def compute_likelihood(row):
        return np.exp(model.score(row, events[:1]))

    expected = average_over_sites(compute_likelihood, X_query[:1], X)
    assert compute_likelihood(X_query[:1]) == pytest.approx(expected)


@ignore_data_warnings
@pytest.mark.parametrize("center", [False, True])
@pytest.mark.slow
def test_conditional_density_at_unseen_level_is_mixture_over_training_levels(center):
    X, y = samples.make_mixed_dataset()
    model = sh.HALConditionalDensity(center=center, order=1, max_degree=1, n_knots=4)
    model.fit(X[["a", "site"]], y + np.where(X["site"] == "west", 2, 0))
    X_query = X[["a", "site"]][:3].assign(site="south")
    for predict in (model.predict, partial(model.pdf, y=1.0), partial(model.cdf, y=1.0)):
        actual = predict_with_one_warning(predict, X_query, "'south'")
        assert_allclose(actual, average_over_sites(predict, X_query, X))

    X_query.loc[1, "site"] = "east"
    quantiles = model.quantile(X_query, 0.9)
    assert_allclose(model.cdf(X_query, quantiles), 0.9, atol=1e-6)
    assert_allclose(model.confint(X_query, target="quantile", q=0.9)["prediction"], quantiles)


@ignore_data_warnings
def test_interval_at_unseen_missing_value_covers_mean_at_masked_value():
    X, y = samples.make_dataset(n_rows=600)
    true_means = samples.compute_true_eta(X)[400:]
    X["day"] = pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + pd.to_timedelta(X.pop("b"), "D")
    X_train = X[:400]
    model = sh.HALRegressor(**FAST_PARAMS).fit(X_train, y[:400])
    for masked_columns in (["a"], ["day"], ["a", "day"]):
        X_query = X[400:].assign(**dict.fromkeys(masked_columns))
        table = model.confint(X_query)
        is_covered = (table["conf_low"] <= true_means) & (true_means <= table["conf_high"])
        assert np.mean(is_covered) > 0.92

        # The prediction averages over the training values of each masked column.
        a_values = X_train[["a"]] if "a" in masked_columns else X_query[["a"]][:1]
        day_values = X_train[["day"]] if "day" in masked_columns else X_query[["day"]][:1]
        expected = model.predict(a_values.merge(day_values, how="cross")).mean()
        assert table["prediction"].iloc[0] == pytest.approx(expected, abs=0.02)


@ignore_data_warnings
def test_interval_of_average_at_unseen_level_spans_training_levels():
    X, y = samples.make_mixed_dataset(n_rows=400)
    model = sh.HALRegressor(terms="a + site").fit(X, y)
    site_means = model.average(X, {"site": SITES})["estimate"]
    average = model.average(X.assign(site="south")).iloc[0]
    frequencies = X["site"].value_counts(normalize=True)[SITES]
    assert average["estimate"] == pytest.approx(site_means @ frequencies.to_numpy())
    assert average["conf_low"] < site_means.min()
    assert site_means.max() < average["conf_high"] + 0.05


@ignore_data_warnings
def test_column_entirely_missing_in_training_is_ignored_in_prediction():
    X, y = samples.make_dataset()
    model = sh.HALRegressor(**FAST_PARAMS).fit(X.assign(note=np.nan), y)
    for value in ("text", 3.5):
        assert_allclose(model.predict(X.assign(note=value)), model.predict(X.assign(note=np.nan)))


@ignore_data_warnings
def test_grid_search_scores_fold_with_unseen_level():
    X, y = samples.make_mixed_dataset()
    X.loc[0, "site"] = "south"
    search = GridSearchCV(sh.HALRegressor(**FAST_PARAMS, inference=False), {"alpha": [10, 0.001]})
    assert search.fit(X, y).best_params_ == {"alpha": 0.001}


@pytest.mark.parametrize(
    ("params", "value"),
    [
        ({"handle_unknown": "error"}, "south"),
        ({"handle_unknown": "error"}, None),
        ({"missing": "error"}, None),
    ],
)
def test_unseen_value_raises_in_error_mode(params, value):
    X, y = samples.make_mixed_dataset()
    model = sh.HALRegressor(terms="a + site", **params).fit(X, y)
    for query in (model.predict, model.confint, model.average):
        with pytest.raises(sh.InputError, match="Column 'site'"):
            query(X.assign(site=value))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_extrapolation_of_linear_terms_matches_glm(family, recwarn, tmp_path):
    def build_design_matrix(frame):
        return sm.add_constant(frame.assign(ab=frame["a"] * frame["b"]))

    X, y = samples.make_dataset(family)
    model_path = tmp_path / "model"
    samples.make_estimator(family, terms="a + b + a:b", variance="model").fit(X, y).save(model_path)
    model = sh.load(model_path)
    X_query = pd.DataFrame({"a": [-2, 3, 0.5], "b": [0.5, 2, -1]})
    glm_family = sm.families.Poisson() if family == "poisson" else sm.families.Gaussian()
    glm = sm.GLM(y, build_design_matrix(X), glm_family).fit()
    expected = glm.get_prediction(build_design_matrix(X_query)).summary_frame()
    assert_allclose(model.predict(X_query), expected["mean"], rtol=1e-6)

    table = model.confint(X_query)
    assert_allclose(table[["estimate", "std_error"]], expected[["mean", "mean_se"]], rtol=1e-5)
    assert table["extrapolated"].all()
    assert not recwarn.list

    slopes = model.derivative(X_query, "a", scale="link")["estimate"]
    assert_allclose(slopes, glm.params["a"] + glm.params["ab"] * X_query["b"], rtol=1e-6)


def test_extrapolation_warns_only_for_spline_column_far_outside_training_range():
    X, y = samples.make_dataset()
    model = sh.HALRegressor(terms="b + h(a)", **FAST_PARAMS).fit(X, y)
    X_query = pd.DataFrame({"a": [0.5, 1.05, 7.0, 0.5], "b": [0.5, 0.5, 0.5, 7.0]})
    predictions = predict_with_one_warning(model.predict, X_query, "Column 'a' is far .* in row 2 ")
    extrapolated_slope = (predictions[3] - predictions[0]) / 6.5
    in_range_slope = np.diff(model.predict(X[:2].assign(a=0.5, b=[0.2, 0.7])))[0] / 0.5
    assert extrapolated_slope == pytest.approx(in_range_slope)

    X_large = X_query.iloc[np.zeros(40_000, int)].reset_index(drop=True)
    X_large.loc[39_000, "a"] = -5
    predict_with_one_warning(model.predict, X_large, "in row 39000 ")


def test_too_many_levels_for_inference_raises_before_search(monkeypatch):
    monkeypatch.setattr(
        CandidateSearch, "evaluate_candidate", lambda *_: pytest.fail("The search started")
    )
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(700, size=(3000, 10))).astype("category")
    model = sh.HALRegressor()
    with pytest.raises(sh.TooLargeError, match="inference=False"):
        model.fit(X, rng.normal(size=3000))
    with pytest.raises(sh.InputError, match="twice as many rows"):
        clone(model).set_params(inference="lepski").fit(X, rng.normal(size=3000))
