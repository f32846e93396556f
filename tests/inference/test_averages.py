"""Averages, contrasts and functionals match closed forms and are mutually consistent."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import reference
import samples
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import splinehal as sh
from splinehal.inference.undersmoothing import UNDERSMOOTHING_RULES

X, Y = samples.make_mixed_dataset(n_rows=240)
ESTIMATE_COLUMNS = ["estimate", "std_error"]


def build_design_matrix(frame):
    """Return the design matrix of the formula "a + flag + a:flag"."""
    flag = frame["flag"].astype(float)
    return reference.add_intercept(frame["a"], flag, frame["a"] * flag)


def compute_mean_and_std_error(ols, design):
    """Return the mean prediction, with the error from the coefficients and from sampling rows."""
    predictions = design @ ols.params
    column_means = design.mean(axis=0)
    coefficient_variance = column_means @ ols.cov_params() @ column_means
    sampling_variance = predictions.var(ddof=1) / len(predictions)
    return predictions.mean(), np.sqrt(coefficient_variance + sampling_variance)


@pytest.fixture(scope="module")
def linear_model():
    return sh.HALRegressor(terms="a + flag + a:flag").fit(X, Y)


@pytest.fixture(scope="module")
def ols():
    return sm.OLS(Y, build_design_matrix(X)).fit(cov_type="HC2")


def test_average_matches_closed_form(linear_model, ols):
    table = linear_model.average(X, {"a": [0.2, 0.6]}, by="site")
    labels = [(a, site) for a in (0.2, 0.6) for site in ("east", "north", "west")]
    assert list(zip(table["a"], table["site"], strict=True)) == labels
    designs = [build_design_matrix(X[X["site"] == site].assign(a=a)) for a, site in labels]
    expected = [compute_mean_and_std_error(ols, design) for design in designs]
    assert_allclose(table[ESTIMATE_COLUMNS], expected)

    overall = linear_model.average(X)
    expected = compute_mean_and_std_error(ols, build_design_matrix(X))
    assert_allclose(overall[ESTIMATE_COLUMNS], [expected])
    assert_allclose(overall["std_error"], pd.Series(Y).sem(), rtol=0.01)


def test_contrast_matches_closed_form(linear_model, ols):
    treated_design = build_design_matrix(X.assign(flag=True))
    control_design = build_design_matrix(X.assign(flag=False))
    table = linear_model.contrast(X, {"flag": True}, {"flag": False})
    expected = compute_mean_and_std_error(ols, treated_design - control_design)
    assert_allclose(table[ESTIMATE_COLUMNS], [expected])

    table = linear_model.contrast(X, {"flag": True})
    expected = compute_mean_and_std_error(ols, treated_design - build_design_matrix(X))
    assert_allclose(table[ESTIMATE_COLUMNS], [expected])


def test_column_omitted_from_reference_is_set_on_both_sides_of_contrast(linear_model, ols):
    table = linear_model.contrast(X, {"flag": True, "a": [0.2, 0.6]}, {"flag": False})
    expected = ols.t_test([[0, 0, 1, 0.2], [0, 0, 1, 0.6]])
    assert_allclose(table[ESTIMATE_COLUMNS], np.c_[expected.effect, expected.sd])


def test_average_uses_weights_and_clusters_of_query_rows(linear_model, ols):
    weights = X["b"].to_numpy() / X["b"].sum()
    groups = np.arange(len(X)) % 12
    expected_mean = weights @ ols.fittedvalues
    column_means = weights @ build_design_matrix(X)
    coefficient_variance = column_means @ ols.cov_params() @ column_means
    cluster_sums = np.bincount(groups, weights * (ols.fittedvalues - expected_mean))
    sampling_variance = cluster_sums @ cluster_sums * 12 / 11
    expected_std_error = np.sqrt(coefficient_variance + sampling_variance)
    table = linear_model.average(X, sample_weight=X["b"], groups=groups)
    assert_allclose(table[ESTIMATE_COLUMNS], [[expected_mean, expected_std_error]])


def test_queries_on_training_rows_default_to_weights_and_groups_of_fit():
    X, y = samples.make_mixed_dataset()
    weights = np.where(X["a"] > 0.6, 5.5, 1.0)
    groups = np.arange(len(y)) // 5
    model = sh.HALRegressor(terms="a + b + flag").fit(X, y, weights, groups)
    queries = [
        model.average,
        partial(model.contrast, at={"a": 0.9}),
        partial(model.derivative, wrt="a", average=True),
    ]
    for rows in (np.arange(len(y)), np.flatnonzero(X["flag"])[::-1]):
        for query in queries:
            expected = query(X.iloc[rows], sample_weight=weights[rows], groups=groups[rows])
            assert_array_equal(query(X.iloc[rows])[ESTIMATE_COLUMNS], expected[ESTIMATE_COLUMNS])
    assert model.average(X)["estimate"].item() == pytest.approx(np.average(y, weights=weights))


def test_weighted_model_warns_when_weights_of_query_rows_are_unknown(tmp_path):
    X, y = samples.make_dataset()
    model = sh.HALRegressor(terms="a").fit(X, y, 1 + X["a"])
    with pytest.warns(sh.DataWarning, match="Pass sample_weight"):
        model.average(X / 2)

    model.save(tmp_path / "model.npz")
    loaded_model = sh.load(tmp_path / "model.npz")
    with pytest.warns(sh.DataWarning, match="Pass sample_weight"):
        loaded_model.average(X)


def test_functional_matches_delta_method(linear_model, ols):
    def compute_statistics(predictions):
        return {"first": predictions[0], "square": np.mean(predictions**2)}

    table = linear_model.functional(X, compute_statistics)
    design = build_design_matrix(X)
    expected_estimates = [ols.fittedvalues[0], np.mean(ols.fittedvalues**2)]
    gradients = [design[0], 2 * ols.fittedvalues @ design / len(X)]
    expected = np.c_[expected_estimates, ols.t_test(gradients).sd]
    assert list(table.index) == ["first", "square"]
    assert_allclose(table[ESTIMATE_COLUMNS], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("family", "scale", "terms"),
    [("poisson", "ratio", "a + flag"), ("binomial", "odds_ratio", "flag")],
)
def test_ratio_contrast_equals_exponentiated_coefficient(family, scale, terms):
    _, y = samples.make_mixed_dataset(family, 240)
    model = samples.make_estimator(family, terms=terms).fit(X, y)
    expected = model.coef_table(exponentiate=True).set_index("term").loc[["flag"]]
    table = model.contrast(X, {"flag": True}, {"flag": False}, scale=scale)
    assert_allclose(table[expected.columns], expected, rtol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "multinomial"])
@pytest.mark.slow
def test_average_contrast_and_functional_of_default_fit_are_consistent(family):
    _, y = samples.make_mixed_dataset(family, 240)
    model = samples.make_estimator(family).fit(X, y)
    averages = model.average(X, {"a": [0.3, 0.8]})
    target_means, reference_means = averages["estimate"].to_numpy().reshape(2, -1)
    expected_by_scale = {"difference": target_means - reference_means}
    if family != "gaussian":
        log_odds_ratios = special.logit(target_means) - special.logit(reference_means)
        expected_by_scale["ratio"] = target_means / reference_means
        expected_by_scale["odds_ratio"] = np.exp(log_odds_ratios)
    for scale, expected in expected_by_scale.items():
        contrast = model.contrast(X, {"a": 0.3}, {"a": 0.8}, scale=scale)
        assert_allclose(contrast["estimate"], expected)

    def compute_mean_difference(predictions):
        return predictions[: len(X)].mean(axis=0) - predictions[len(X) :].mean(axis=0)

    # A functional treats the rows as fixed, so it omits the variance from sampling them.
    target_rows = X.assign(a=0.3)
    stacked_rows = pd.concat([target_rows, X.assign(a=0.8)])
    functional = model.functional(stacked_rows, compute_mean_difference)
    contrast = model.contrast(X, {"a": 0.3}, {"a": 0.8})
    assert_allclose(functional["estimate"], target_means - reference_means)
    assert (functional["std_error"] < contrast["std_error"]).all()
    assert_allclose(functional["std_error"], contrast["std_error"], rtol=0.2)

    resampled = model.functional(target_rows, partial(np.mean, axis=0), resample=True)
    assert_allclose(resampled["std_error"], averages["std_error"][: len(target_means)], rtol=0.1)

    by_site = model.average(X, {"a": 0.3}, by="site")
    expected = model.average(X[X["site"] == "north"], {"a": 0.3})[ESTIMATE_COLUMNS]
    assert_allclose(by_site.loc[by_site["site"] == "north", ESTIMATE_COLUMNS], expected)


@pytest.mark.parametrize("rule", UNDERSMOOTHING_RULES)
def test_std_error_is_positive_for_unselected_feature(rule):
    frame = samples.make_uniform_features(200)
    frame["site"] = X["site"][:200]
    y = samples.draw_outcome("gaussian", 4 * frame["a"])
    model = sh.HALRegressor(order=1, max_degree=1, alpha=0.05, inference=rule).fit(frame, y)
    assert list(model.importances_["column"]) == ["a"]
    for at, reference_at in [({"b": 0.9}, {"b": 0.1}), ({"site": "east"}, {"site": "west"})]:
        contrast = model.contrast(frame, at, reference_at).iloc[0]
        # Least squares on the true model has standard errors of about 0.06 and 0.05.
        assert 0.03 < contrast["std_error"] < 0.3
        assert abs(contrast["estimate"]) < 3.5 * contrast["std_error"]
