"""Proportional hazards match statsmodels' Cox model and the true survival function."""

import numpy as np
import pandas as pd
import pytest
from hazard_samples import (
    EVENT,
    FAST_PARAMS,
    N_ROWS,
    QUERY_TIMES,
    TIME,
    X,
    compute_true_survival,
)
from numpy.testing import assert_allclose
from statsmodels.duration.hazard_regression import PHReg

import splinehal as sh


@pytest.mark.parametrize("has_entry", [False, True])
@pytest.mark.parametrize("strata", [None, "b"])
@pytest.mark.slow
def test_linear_terms_match_cox_model_with_efron_ties(has_entry, strata):
    time = np.ceil(10 * TIME)
    entry = np.floor(np.roll(X["b"], 1) * 5 * TIME) + 0.05 if has_entry else np.zeros(N_ROWS)
    names = ["a"] if strata else ["a", "b"]
    stratum_labels = X[strata] if strata else None
    expected = PHReg(time, X[names], EVENT, entry, stratum_labels, ties="efron").fit()
    model = sh.HALHazard(proportional=True, terms=".", strata=strata, variance="model")
    table = model.fit(X, sh.events(time, EVENT, entry=entry)).coef_table().set_index("term")
    actual = table.loc[names, ["estimate", "std_error"]].T
    assert_allclose(actual, [expected.params, expected.bse], rtol=1e-6)


@pytest.mark.slow
def test_cluster_robust_std_errors_match_infinitesimal_jackknife():
    groups = np.arange(60) // 12
    # The times are distinct, since Efron's weights for ties would change the derivative.
    time = np.ceil(4 * TIME[:60]) + np.arange(60) / 1e3

    def fit_model(weights, **params):
        model = sh.HALHazard(proportional=True, terms=".", **params)
        return model.fit(X[:60], sh.events(time, EVENT[:60]), weights, groups)

    def fit_scaled_coef(weights):
        return fit_model(weights, inference=False).model_.spline.coef[1:3]

    coef = fit_scaled_coef(np.ones(60))
    derivatives = [
        (fit_scaled_coef(np.where(groups == group, 1 + 1e-5, 1)) - coef) / 1e-5
        for group in range(5)
    ]
    model = fit_model(None)
    schema = model.model_.schema
    spans = [schema.columns[schema.get_column_index(name, "X")].span for name in X]
    expected = np.linalg.norm(derivatives, axis=0) / spans
    assert_allclose(model.coef_table()["std_error"], expected, rtol=1e-3)


def test_proportionality_test_detects_violation_that_strata_remove():
    y = sh.events(TIME, EVENT)
    model = sh.HALHazard(proportional=True, **FAST_PARAMS).fit(X, y)
    assert model.proportionality().set_index("column")["p_value"]["b"] < 1e-6
    stratified_model = sh.HALHazard(proportional=True, strata="b", terms="a").fit(X, y)
    assert stratified_model.proportionality()["p_value"].min() > 0.01
    errors = stratified_model.predict_survival(X, QUERY_TIMES) - compute_true_survival(X)
    assert np.abs(errors).mean() < 0.03


def test_survival_std_error_includes_coefficient_uncertainty():
    is_proportional = X["b"] == 0
    rows = X[is_proportional]
    y = sh.events(TIME, EVENT)[is_proportional]
    partial_likelihood_model = sh.HALHazard(terms="a", proportional=True).fit(rows, y)
    full_likelihood_model = sh.HALHazard(terms="a", proportional=False).fit(rows, y)
    actual = partial_likelihood_model.confint(rows[:20], times=0.5)
    expected = full_likelihood_model.confint(rows[:20], times=0.5)
    assert_allclose(actual["estimate"], expected["estimate"], atol=0.01)
    # Only the full likelihood corrects the coefficient's variance for selection, which adds 10%.
    assert_allclose(actual["std_error"], expected["std_error"], rtol=0.2)


def test_survival_is_accurate_when_covariate_nearly_determines_time():
    rng = np.random.default_rng(1)
    coef = 10
    weibull_shape = 20
    covariates = pd.DataFrame({"b": rng.normal(size=N_ROWS)})
    time = (rng.exponential(size=N_ROWS) * np.exp(-coef * covariates["b"])) ** (1 / weibull_shape)
    model = sh.HALHazard(proportional=True, terms="b").fit(covariates, sh.events(time, time > 0))
    query_times = np.quantile(time, [0.1, 0.5, 0.9])
    expected = np.exp(-np.exp(coef * covariates.to_numpy()) * query_times**weibull_shape)
    actual = np.asarray(model.predict_survival(covariates, query_times))
    assert np.abs(actual - expected).mean() < 0.01
