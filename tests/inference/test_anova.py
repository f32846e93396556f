"""Functional ANOVA components sum to the function and are orthogonal to lower-order ones."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import reference
import samples
import statsmodels.api as sm
from display_helpers import render_plot
from numpy.testing import assert_allclose

import splinehal as sh
from splinehal.data.coarsening import MIN_GROUP_SIZE
from splinehal.inference.config import InferenceConfig


class WeightedFit(NamedTuple):
    model: sh.HALRegressor
    X: pd.DataFrame
    normalized_weights: np.ndarray


def make_correlated_covariates(n_rows, columns):
    X = samples.make_uniform_features(n_rows, columns)
    X["b"] = 0.6 * X["b"] + 0.4 * X["a"]
    return X


def get_component_estimates(table):
    return {name: rows["estimate"].to_numpy() for name, rows in table.groupby("component")}


def get_variance_fractions(table):
    return table.groupby("component")["share"].first()


@pytest.fixture(scope="module")
def weighted_fit():
    X = make_correlated_covariates(400, "abc")
    y = samples.draw_outcome("gaussian", 2 * samples.compute_true_eta(X))
    weights = np.random.default_rng(3).uniform(0.5, 2, len(X))
    model = sh.HALRegressor().fit(X, y, weights)
    return WeightedFit(model, X, weights / weights.sum())


@pytest.mark.parametrize("measure", ["empirical", "product"])
@pytest.mark.slow
def test_components_sum_to_working_model_and_variance_fractions_sum_to_one(weighted_fit, measure):
    model, X, _ = weighted_fit
    table = model.anova(X, measure=measure)
    component_sum = sum(get_component_estimates(table).values())
    assert_allclose(component_sum, samples.evaluate_working_model(model, X)[0], atol=1e-8)
    assert_allclose(get_variance_fractions(table).sum(), 1)


def test_share_is_normalized_variance_of_component(weighted_fit):
    model, X, weights = weighted_fit
    table = model.anova(X)
    variances = pd.Series(
        {
            name: np.cov(values, aweights=weights, ddof=0).item()
            for name, values in get_component_estimates(table).items()
        }
    )
    assert_allclose(get_variance_fractions(table), variances / variances.sum(), atol=1e-8)


def test_components_are_orthogonal_to_lower_order_functions(weighted_fit):
    model, X, weights = weighted_fit
    components = get_component_estimates(model.anova(X))
    assert {"constant", "a", "b", "c", "a:b"} <= set(components)
    for name in "abc":
        assert_allclose(weights @ components[name], 0, atol=1e-10)
    interactions = sum(components[name] for name in set(components) - {"constant", *"abc"})
    for values, columns in (interactions, "abc"), (components["a:b"], "ab"):
        for column in columns:
            for power in 1, 2, 3:
                covariance = np.cov(values, X[column] ** power, aweights=weights)
                assert abs(covariance[0, 1]) < 0.02 * np.sqrt(covariance.diagonal().prod())


@pytest.mark.parametrize("family", ["gaussian", "binomial", "multinomial"])
@pytest.mark.slow
def test_components_of_explicit_formula_sum_to_linear_predictor(family):
    X, y = samples.make_mixed_dataset(family, 300)
    model = samples.make_estimator(family, terms="h(a, b) + h(a, site) + flag").fit(X, y)
    table = model.anova(X)
    components = get_component_estimates(table)
    expected_names = {"constant", "a", "b", "site", "flag", "a:b", "a:site", "other interactions"}
    assert set(components) == expected_names
    assert_allclose(get_variance_fractions(table).sum(), 1)
    eta = samples.evaluate_working_model(model, X)
    if family == "multinomial":
        eta -= eta.mean(axis=0)
    assert_allclose(sum(components.values()), eta.T.ravel(), atol=1e-7)


def test_bilinear_function_matches_closed_form_under_product_measure():
    X = make_correlated_covariates(300, "ab")
    y = 1 + 2 * X["a"] - X["b"] + 4 * X["a"] * X["b"]
    table = sh.HALRegressor(terms="a + b + a:b").fit(X, y).anova(X, measure="product")
    mean_a, mean_b = X.mean()
    centered_a = X["a"] - mean_a
    centered_b = X["b"] - mean_b
    expected_components = {
        "a": (2 + 4 * mean_b) * centered_a,
        "b": (4 * mean_a - 1) * centered_b,
        "a:b": 4 * centered_a * centered_b,
    }
    variances = {name: np.var(expected_components[name]) for name in "ab"}
    variances["a:b"] = 16 * np.var(centered_a) * np.var(centered_b)
    for name, expected in expected_components.items():
        assert np.abs(get_component_estimates(table)[name] - expected).mean() < 3e-3
        expected_fraction = variances[name] / sum(variances.values())
        assert_allclose(get_variance_fractions(table)[name], expected_fraction, atol=2e-3)


def test_linear_component_on_default_grid_matches_ols_slope_and_std_error():
    X = 10 * make_correlated_covariates(300, "ab") + 5
    y = samples.draw_outcome("gaussian", X["a"] - X["b"])
    model = sh.HALRegressor(terms="a + b").fit(X, y)
    ols = sm.OLS(y, reference.add_intercept(X["a"], X["b"])).fit(cov_type="HC2")
    table = model.anova(simultaneous=False).query("component == 'a'")
    centered_grid = table["a"] - X["a"].mean()
    assert X["a"].min() < table["a"].min() < table["a"].max() < X["a"].max()
    assert_allclose(table["estimate"], ols.params[1] * centered_grid, atol=1e-7)
    assert_allclose(table["std_error"], ols.bse[1] * centered_grid.abs(), atol=1e-6)


def test_simultaneous_band_of_component_is_wider_than_pointwise_intervals(weighted_fit):
    band = weighted_fit.model.anova(simultaneous=True).query("component == 'a'")
    pointwise = weighted_fit.model.anova(simultaneous=False).query("component == 'a'")
    assert (band["conf_high"] - band["estimate"] > 1.2 * 1.96 * pointwise["std_error"]).all()


def test_components_are_bounded_in_gaps_of_covariate_support():
    rng = np.random.default_rng(0)
    X = make_correlated_covariates(120, "abc")
    X["a"] = np.where(X["a"] < 0.8, X["a"], 3.0)
    X["b"] = np.where(X["b"] < 0.4, 0, np.exp(6 * X["b"]))
    y = np.sin(3 * X["a"]) * X["c"] + np.log1p(X["b"]) * X["a"] + rng.normal(0, 0.3, len(X))
    model = sh.HALRegressor(order=1, max_degree=2, n_knots=8, cv=2).fit(X, y)
    table = model.anova(simultaneous=False).query("component in ['a', 'b', 'c']")
    assert table["estimate"].abs().max() < np.ptp(y)


def test_main_effects_match_additive_least_squares_for_nearly_collinear_columns():
    rng = np.random.default_rng(0)
    X = samples.make_uniform_features(500, "abc")
    X["b"] = X["a"] + rng.normal(0, 0.05, len(X))
    # The products a * c and b * c nearly cancel.
    y = X["a"] + 20 * (X["a"] - X["b"]) * X["c"]
    model = sh.HALRegressor(terms="a + b + c + a:c + b:c").fit(X, y)
    components = get_component_estimates(model.anova(X))
    expected = sm.OLS(y, sm.add_constant(X)).fit().fittedvalues
    assert np.std(sum(components[name] for name in "abc") - expected) < 0.15 * y.std()


def test_three_way_component_matches_closed_form():
    X = samples.make_uniform_features(2000, "abc") - 0.5
    product = 10 * X.prod(axis=1)
    y = X["a"] + product + np.random.default_rng(0).normal(0, 0.1, len(X))
    model = sh.HALRegressor(terms="a + b + c + a:b + a:c + b:c + a:b:c").fit(X, y)
    table = model.anova().query("component == 'a:b:c'")
    assert len(table) > 100
    expected = 10 * table[["a", "b", "c"]].prod(axis=1)
    assert np.std(table["estimate"] - expected) < 0.2 * expected.std()
    assert table["share"].iloc[0] == pytest.approx(product.var() / y.var(), abs=0.05)


@pytest.mark.parametrize("max_degree", [1, 2])
def test_main_effect_keeps_a_jump(max_degree):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.integers(0, 60, 1200), "b": rng.random(1200)})
    y = (X["a"] >= 30) * (2 + X["b"]) + rng.normal(0, 0.1, len(X))
    model = sh.HALRegressor(
        order=0, max_degree=max_degree, n_knots=60, alpha=1e-3, inference="none"
    )
    table = model.fit(X, y).anova(pd.DataFrame({"a": [29, 30], "b": 0.5}))
    assert np.diff(get_component_estimates(table)["a"]).item() == pytest.approx(2.5, abs=0.2)
    assert ("other interactions" in set(table["component"])) == (max_degree == 2)


def test_supported_cells_are_those_with_minimum_number_of_rows(weighted_fit):
    model, X, _ = weighted_fit
    values = model.model_.schema.encode(X).values
    components = model.model_.inference.anova.components
    variables = sorted(model.model_.schema.get_column_index(name, "X") for name in "ab")
    pair = next(component for component in components if list(component.variables) == variables)
    bins = [np.r_[-1, edges, 2] for edges in pair.support.edges]
    counts = np.histogram2d(*values[variables], bins)[0]
    np.testing.assert_array_equal(pair.support.has_data, counts >= MIN_GROUP_SIZE)
    assert (model.anova()["component"] == "a:b").sum() == pair.support.has_data.sum() < counts.size


def test_rare_level_keeps_its_std_error_in_a_row_subsample():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"flag": 1.0 * (np.arange(3000) < 6)})
    y = rng.normal(size=len(X))
    model = sh.HALRegressor(terms="flag")
    model.inference_config = InferenceConfig(anova_subsample_bounds=(50, 50))
    table = model.fit(X, y).anova().query("component == 'flag'")
    ols = sm.OLS(y, sm.add_constant(X)).fit(cov_type="HC2")
    assert_allclose(table["std_error"].iloc[1], ols.bse["flag"] * (1 - X["flag"].mean()), rtol=1e-3)


@pytest.mark.slow
def test_stored_size_grows_at_most_linearly_with_classes():
    def measure_size(n_classes):
        X = samples.make_uniform_features(600, "ab")
        noise = np.random.default_rng(0).random(len(X))
        y = pd.qcut(X["a"] * X["b"] + noise, n_classes, labels=False)
        model = sh.HALClassifier(order=1, max_degree=2, n_knots=4, cv=2).fit(X, y)
        components = model.model_.inference.anova.components
        return sum(component.covariance_factor.nbytes for component in components)

    assert measure_size(12) < 4 * measure_size(3)


def test_importance_includes_interaction_that_cancels_in_partial_dependence():
    X = samples.make_uniform_features(1000, "abc") - 0.5
    y = 6 * X["a"] * X["b"] + X["c"]
    importances = sh.HALRegressor(terms="a + b + c + a:b").fit(X, y).importances_
    assert importances["column"].iloc[-1] == "c"
    centered = X - X.mean()
    expected = [6 * centered["a"] * X["b"], 6 * centered["b"] * X["a"], centered["c"]]
    assert_allclose(
        importances.sort_values("column")["importance"], np.sqrt(np.mean(np.square(expected), 1))
    )


def test_missing_level_is_only_in_component_of_indicator_and_matches_ols():
    rng = np.random.default_rng(0)
    levels = rng.choice(["north", "south", "west", "missing"], 200)
    y = pd.Series(levels).map({"north": 0, "south": 3, "west": 3, "missing": 5})
    X = pd.DataFrame({"site": pd.Series(levels).where(levels != "missing")})
    y = y + rng.normal(size=len(y))
    model = sh.HALRegressor(terms="site").fit(X, y)
    table = model.anova(simultaneous=False)
    assert list(table.query("component == 'site'")["site"]) == ["north", "south", "west"]
    assert "other interactions" not in set(table["component"])

    # The contrast of the missing rows with the others, times the fraction of the others.
    fractions = X["site"].value_counts() / len(X)
    dummies = pd.get_dummies(X["site"], dummy_na=True, dtype=float).to_numpy()
    expected = (
        sm.OLS(y, dummies).fit(cov_type="HC2").t_test([*-fractions.sort_index(), fractions.sum()])
    )
    missing_row = table.query("component == 'site is missing'").iloc[-1]
    assert_allclose(missing_row["estimate"], expected.effect.item(), rtol=1e-5)
    assert_allclose(missing_row["std_error"], expected.sd.item(), rtol=1e-4)

    ax = render_plot(model, "effects", columns="site")
    assert [label.get_text() for label in ax.get_xticklabels()] == ["north", "south", "west"]


def test_band_covers_curve_that_collinear_column_makes_undetectable():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.uniform(-1, 1, 1000)})
    X["b"] = X["a"] + rng.normal(0, 0.02, len(X))
    # The two curves nearly cancel, so empirical Bayes shrinks both to lines.
    y = 0.5 * (X["a"] ** 2 - X["b"] ** 2) + rng.normal(size=len(X))
    model = sh.HALRegressor(order=1, max_degree=1, n_knots=4, cv=2).fit(X, y)
    band = model.anova().query("component == 'a'")
    truth = 0.5 * (band["a"] ** 2 - (X["a"] ** 2).mean())
    assert truth.between(band["conf_low"], band["conf_high"]).all()
