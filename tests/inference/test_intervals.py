"""Intervals and simultaneous bands for every method, undersmoothing rule and variance estimator."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import reference
import samples
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats

import splinehal as sh
from splinehal.inference.stopping_rules import select_undersmoothing_index
from splinehal.inference.undersmoothing import UNDERSMOOTHING_RULES

INTERVAL_COLUMNS = ["conf_low", "conf_high"]
GRID = pd.DataFrame({"a": np.linspace(0.05, 0.95, 40)}, index=range(100, 140))


def compute_critical_value(table):
    """Return the median half-width of the intervals, in standard errors."""
    return ((table["conf_high"] - table["conf_low"]) / (2 * table["std_error"])).median()


@pytest.fixture(scope="module")
def default_model():
    return sh.HALRegressor().fit(*samples.make_dataset(n_rows=300, columns="a"))


def test_confint_preserves_index_and_interval_contains_prediction(default_model):
    table = default_model.confint(GRID, level=0.2)
    assert list(table) == ["prediction", "estimate", "std_error", *INTERVAL_COLUMNS, "extrapolated"]
    assert table.index.equals(GRID.index)
    assert_allclose(table["prediction"], default_model.predict(GRID))
    assert table["prediction"].between(table["conf_low"], table["conf_high"]).all()


def test_pointwise_interval_is_independent_of_other_query_rows(default_model):
    large_table = default_model.confint(pd.concat([GRID] * 500))
    expected = default_model.confint(GRID[-3:])
    assert_allclose(large_table[INTERVAL_COLUMNS][-3:], expected[INTERVAL_COLUMNS])


def test_band_critical_value_is_between_pointwise_and_bonferroni(default_model):
    bonferroni_value = stats.norm.isf(0.025 / len(GRID))
    for query in (
        partial(default_model.confint, GRID),
        partial(default_model.derivative, GRID, "a"),
        partial(default_model.average, GRID, {"a": GRID["a"]}),
    ):
        pointwise_value = compute_critical_value(query(simultaneous=False))
        band_value = compute_critical_value(query(simultaneous=True))
        log_band_value = compute_critical_value(query(simultaneous="log"))
        assert 1.2 * pointwise_value < band_value < bonferroni_value
        assert log_band_value > 1.2 * pointwise_value


@pytest.mark.parametrize("level", [0.8, 0.95])
def test_band_critical_value_is_quantile_of_maximum_t_statistic(level):
    X, y = samples.make_dataset(n_rows=300, columns="a")
    model = sh.HALRegressor(method="sieve", order=1, knots=samples.get_knots(X)).fit(X, y)
    design = reference.add_intercept(reference.build_grid_design(X, 1, 1, samples.KNOTS))
    ols = sm.OLS(y, design).fit(cov_type="HC2")
    draws = stats.multivariate_t(shape=ols.cov_params(), df=ols.df_resid, seed=4).rvs(30_000)
    max_statistics = np.abs(draws @ design.T / ols.get_prediction(design).se_mean).max(axis=1)
    table = model.confint(X, level=level, simultaneous=True)
    assert_allclose(compute_critical_value(table), np.quantile(max_statistics, level), rtol=0.025)


def test_single_row_band_equals_pointwise_interval_and_log_band_is_not_narrower():
    X, y = samples.make_dataset(columns="a")
    model = sh.HALRegressor(terms="a").fit(X, y)
    assert model.confint(X[:1], simultaneous=True).equals(model.confint(X[:1]))
    log_band_value = compute_critical_value(model.confint(X, simultaneous="log"))
    assert log_band_value >= compute_critical_value(model.confint(X))


@pytest.mark.parametrize("family", ["binomial", "probit", "poisson", "multinomial"])
def test_intervals_are_within_range_of_inverse_link(family):
    X = samples.make_uniform_features(200, "a")
    model = samples.make_estimator(family).fit(X, samples.draw_outcome(family, 9 * X["a"] - 6))
    response_band = model.confint(GRID, simultaneous=True, scale="response")
    link_band = model.confint(GRID, simultaneous=True, scale="link")
    inverse_link = {"probit": special.ndtr, "poisson": np.exp}.get(family, special.expit)
    assert_allclose(response_band[INTERVAL_COLUMNS], inverse_link(link_band[INTERVAL_COLUMNS]))
    for table in (response_band, model.average(X, {"a": [0.01, 0.99]})):
        assert table["conf_low"].min() >= 0
        if family != "poisson":
            assert table["conf_high"].max() <= 1


def test_extrapolated_prediction_is_constant_and_interval_widens_with_distance():
    X, y = samples.make_dataset(columns="a")
    model = sh.HALRegressor().fit(X, y)
    for bound, direction in zip(reference.compute_bounds(X["a"]), (-1, 1), strict=True):
        X_query = pd.DataFrame({"a": bound + direction * np.array([0, 0.1, 0.5, 3])})
        assert_allclose(model.predict(X_query), model.predict(X_query[:1])[0])
        for table in (
            model.confint(X_query),
            model.derivative(X_query, "a"),
            model.average(X, {"a": X_query["a"]}),
            model.contrast(X, {"a": X_query["a"]}, {"a": 0.5}),
            pd.concat([model.functional(X_query.iloc[[row]], np.mean) for row in range(4)]),
        ):
            assert list(table["extrapolated"]) == [False, True, True, True]
            assert (np.diff(table["conf_high"] - table["conf_low"]) > 0).all()


def test_offset_shifts_interval_on_link_scale():
    X, y = samples.make_dataset("poisson", columns="a")
    model = sh.HALRegressor(family="poisson", offset="shift").fit(X.assign(shift=X["a"] / 2), y)
    baseline = model.confint(GRID.assign(shift=0))
    doubled = model.confint(GRID.assign(shift=np.log(2)))
    columns = ["prediction", *INTERVAL_COLUMNS]
    assert_allclose(doubled[columns], 2 * baseline[columns])
    with pytest.raises(sh.InputError, match="lacks the column 'shift'"):
        model.predict(GRID)


def test_duplicating_rows_within_clusters_does_not_reduce_std_errors(default_model):
    X, y = samples.make_dataset(n_rows=300, columns="a")
    rows = np.repeat(np.arange(300), 4)
    model = sh.HALRegressor().fit(X.iloc[rows], y[rows], groups=rows)
    std_error_ratios = model.confint(GRID)["std_error"] / default_model.confint(GRID)["std_error"]
    assert 0.8 < std_error_ratios.mean() < 1.5


def test_stopping_rules_select_expected_indices():
    estimates = np.array([[0, 0], [5, 0.1], [5.1, 9], [5.1, 9]])
    std_errors = np.array([[1, 1], [2, 2], [3, 2.01], [4, 3]])
    assert list(select_undersmoothing_index("lepski", estimates, std_errors)) == [2, 1]
    assert list(select_undersmoothing_index("plateau", estimates, std_errors)) == [3, 2]
    assert list(select_undersmoothing_index("lepski_global", estimates, std_errors)) == [3]


def assert_all_queries_return_finite_intervals(family, **params):
    X, y = samples.make_dataset(family, 200)
    model = samples.make_estimator(family, order=1, max_degree=1, **params).fit(X, y)
    tables = [model.confint(X[:20], simultaneous=True)]
    if params.get("variance") != "density":
        tables += [
            model.derivative(X[:20], "a"),
            model.derivative(X, "b", average=True),
            model.average(X, {"a": [0.2, 0.7]}),
            model.contrast(X, {"b": 0.8}, {"b": 0.2}),
            model.functional(X, np.std),
            model.anova(),
        ]
    for table in tables:
        assert np.isfinite(table[["std_error", *INTERVAL_COLUMNS]]).all(axis=None)
        assert table["estimate"].between(table["conf_low"], table["conf_high"], "neither").all()


def build_variance_cases():
    """Pair each family and method with "sandwich", and alternately with "model" or "density"."""
    cases = []
    for family_index, family in enumerate([*samples.FAMILIES, "multinomial"]):
        for method_index, method in enumerate(["lasso", "relaxed", "sieve"]):
            # variance="density" supports at most two classes.
            uses_density = (family_index + method_index) % 2 == 1 and family != "multinomial"
            cases.append((family, method, "sandwich"))
            cases.append((family, method, "density" if uses_density else "model"))
    return cases


@pytest.mark.parametrize(("family", "method", "variance"), build_variance_cases())
@pytest.mark.slow
def test_intervals_are_finite_for_each_family_method_and_variance(family, method, variance):
    assert_all_queries_return_finite_intervals(family, method=method, variance=variance)


@pytest.mark.parametrize("rule", UNDERSMOOTHING_RULES)
@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "huber", "multinomial"])
@pytest.mark.slow
def test_intervals_are_finite_for_each_undersmoothing_rule(family, rule):
    assert_all_queries_return_finite_intervals(family, inference=rule)


def test_variance_estimators_agree_for_homoscedastic_noise_and_uniform_design():
    X, y = samples.make_dataset(n_rows=2000, columns="a")

    def compute_mean_std_error(variance):
        model = sh.HALRegressor(variance=variance, method="sieve", order=1, n_knots=8)
        return model.fit(X, y).confint(GRID)["std_error"].mean()

    actual = [compute_mean_std_error("model"), compute_mean_std_error("density")]
    assert_allclose(actual, compute_mean_std_error("sandwich"), rtol=0.15)


def test_std_error_is_not_understated_where_nearly_collinear_columns_differ():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.random(20_000)}).eval("b = a")
    X.loc[:24, "b"] = rng.random(25)
    y = X["a"] + rng.normal(size=len(X))
    model = sh.HALRegressor(order=1, max_degree=1, n_knots=4, cv=2).fit(X, y)
    ols_std_errors = sm.OLS(y, sm.add_constant(X)).fit().get_prediction().se_mean[:25]
    assert np.median(model.confint(X[:25])["std_error"] / ols_std_errors) > 0.8
