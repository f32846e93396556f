"""Counts, duplicates, folds and disclosure in every causal function."""

import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from joblib import parallel_config
from scipy.special import expit
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor

import splinehal as sh
from splinehal.causal import ate, cate, dose_response, optimal_rule

FUNCTIONS = [ate, cate, dose_response, optimal_rule]
EFFECT_MODEL = sh.HALRegressor(terms="u")
FIXED_ORDER_HAL = sh.HALRegressor(order=1, max_degree=1, n_knots=3)
FIXED_HAL = sh.HALRegressor(order=1, max_degree=1, n_knots=3, alpha=0.01)


def simulate_discrete(function, n_rows=1500):
    rng = np.random.default_rng(0)
    u = rng.integers(0, 3, n_rows)
    a = rng.binomial(2 if function is dose_response else 1, 0.3 + 0.2 * u)
    return pd.DataFrame({"u": u, "a": a, "y": rng.binomial(1, expit(u - 1 + a * (1.6 * u - 2.4)))})


def simulate_continuous(function, n_rows=120):
    rng = np.random.default_rng(0)
    u, dose = rng.uniform(-1, 1, (2, n_rows))
    a = dose if function is dose_response else (dose > 0).astype(int)
    return pd.DataFrame({"u": u, "a": a, "y": a + u + rng.normal(size=n_rows)})


def fit_linear(function, data, covariates="u", **options):
    treatment_model = LinearRegression() if function is dose_response else LogisticRegression()
    models = {"outcome_model": LinearRegression(), "treatment_model": treatment_model}
    effect_models = {cate: EFFECT_MODEL, optimal_rule: LinearRegression()}
    if function in effect_models:
        models["effect_model"] = effect_models[function]
    return function(data, "y", "a", covariates, **models | options)


def get_estimates(result):
    is_model = isinstance(result, sh.HALRegressor)
    table = result.confint(pd.DataFrame({"u": [0, 1]})) if is_model else result.table
    return table[["estimate", "std_error"]].to_numpy().T


def get_row_results(result):
    if not isinstance(result, sh.HALRegressor):
        return [result.propensity, result.influence, result.treatment]
    if result.cv_risk_ is None:
        return [result.propensity_]
    return [result.propensity_, result.out_of_fold()]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_counts_agree_with_expanded_rows(function):
    rows = simulate_discrete(function)
    table = rows.value_counts().reset_index().rename(lambda index: f"cell {index}")
    # A tree is saturated here, so it shows any cell that a training fold lacks.
    options = {"outcome_model": DecisionTreeRegressor()}
    if function is cate:
        options["effect_model"] = FIXED_ORDER_HAL
    weighted = fit_linear(function, table, weights="count", weight_type="frequency", **options)
    estimates, std_errors = get_estimates(weighted)
    expected, expected_std_errors = get_estimates(fit_linear(function, rows, **options))
    assert (np.abs(estimates - expected) <= expected_std_errors / 2).all()
    assert std_errors == pytest.approx(expected_std_errors, rel=0.15)
    assert all(result.index.equals(table.index) for result in get_row_results(weighted))


@pytest.mark.parametrize("model", [None, make_pipeline(LinearRegression())])
def test_counts_give_the_standardized_difference(model):
    rows = simulate_discrete(ate)
    means = rows.groupby(["u", "a"])["y"].mean().unstack()
    expected = (means[1] - means[0]) @ rows["u"].value_counts(normalize=True)
    options = {"weights": "count", "weight_type": "frequency", "outcome_model": model}
    with warnings.catch_warnings(action="error"):
        table = ate(rows.value_counts().reset_index(), "y", "a", "u", **options).table
    assert table["estimate"].item() == pytest.approx(expected, abs=0.005)


def test_sampling_weights_that_look_like_counts_warn_once():
    table = simulate_discrete(ate).value_counts().reset_index()
    with pytest.warns(sh.DataWarning, match="weight_type='frequency'") as record:
        ate(table, "y", "a", "u", weights="count", treatment_model=0.5)
    assert len(record) == 1


@pytest.mark.parametrize("function", FUNCTIONS)
def test_duplicated_table_gives_the_result_of_the_original_rows(function):
    data = simulate_continuous(function)
    options = {"outcome_model": KNeighborsRegressor(1)}
    doubled_data = pd.concat([data, data], ignore_index=True)
    original = fit_linear(function, data, **options)
    doubled = fit_linear(function, doubled_data, **options)
    assert get_estimates(doubled) == pytest.approx(get_estimates(original), abs=1e-6)
    assert all(result.index.equals(doubled_data.index) for result in get_row_results(doubled))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_out_of_fold_prediction_does_not_depend_on_the_outcome_of_its_row(function, monkeypatch):
    predictions = []
    predict = sh.HALRegressor.predict

    def record_prediction(model, X):
        result = predict(model, X)
        if "a" in X:
            predictions.append(result[X["u"] == data["u"][7]])
        return result

    monkeypatch.setattr(sh.HALRegressor, "predict", record_prediction)
    data = simulate_continuous(function)
    results = []
    for shift in (0, 3):
        data.loc[7, "y"] += shift
        fit_linear(function, data, outcome_model=FIXED_HAL)
        results.append(np.concatenate(predictions))
        predictions.clear()
    assert len(results[0]) and results[1] == pytest.approx(results[0], abs=1e-9)


def test_errors_and_warnings_name_the_rows_of_the_table():
    data = simulate_continuous(ate, 60)
    data.loc[3, "y"] = -999
    data = pd.concat([data, data], ignore_index=True).assign(w=np.arange(120) % 60 > 0)
    with pytest.warns(sh.DataWarning, match="'y' is -999.* rows 3, 63 "):
        fit_linear(ate, data, weights="w")
    with pytest.raises(sh.InputError, match="infinite .* rows 3, 63 "):
        fit_linear(ate, data.replace(-999, np.inf), weights="w")
    table = simulate_discrete(ate).value_counts().reset_index().astype({"y": float})
    table.loc[4, "y"] = np.inf
    with pytest.raises(sh.InputError, match="infinite .* row 4 "):
        fit_linear(ate, table, weights="count", weight_type="frequency")


@pytest.mark.parametrize("argument", ["weights", "groups", "treatment_model"])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_series_with_a_permuted_index_raises(function, argument):
    values = pd.Series(np.linspace(0.1, 0.9, 120))[::-1]
    with pytest.raises(sh.InputError, match=f"{argument} has the index of data in another order"):
        fit_linear(function, simulate_continuous(function), **{argument: values})


class ConfigProbe(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        assert sklearn.get_config()["working_memory"] == 123
        return self

    def predict(self, X):
        return np.zeros(len(X))


def test_cross_fitting_keeps_the_configuration_of_scikit_learn():
    models = {"outcome_model": ConfigProbe(), "effect_model": ConfigProbe()}
    with sklearn.config_context(working_memory=123), parallel_config("threading"):
        fit_linear(optimal_rule, simulate_continuous(ate), n_jobs=2, **models)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_nuisance_fits_do_not_warn_about_a_fold(function):
    data = simulate_continuous(function).assign(site=["rare", *["p", "q"] * 59, "p"])
    data["v"] = np.r_[np.linspace(0, 1, 119), 30]
    options = {"outcome_model": FIXED_HAL, "cv": 2}
    if function is optimal_rule:
        options["effect_model"] = FIXED_HAL
    if function is cate:
        options["modifiers"] = "u"
    with warnings.catch_warnings(action="error"):
        fit_linear(function, data, ["u", "v", "site"], **options)


def test_diagnostics_do_not_describe_single_rows():
    data = simulate_continuous(ate).assign(site=["rare", *["p", "q"] * 59, "p"])
    data.loc[:1, "a"] = 2
    effect = fit_linear(ate, data, ["u", "site"])
    assert "rare" not in str(effect.summary())
    assert effect.balance["before"].isna().equals(effect.balance["a"] == 2)
    for level, value in enumerate(effect.overlap["least_propensity"]):
        assert value > effect.propensity[level].min() and value not in set(effect.propensity[level])


def test_identifier_is_not_a_default_modifier():
    data = simulate_continuous(cate).assign(MRN=np.arange(120) + 40_001)
    with pytest.warns(sh.DataWarning, match="'MRN' looks like an identifier"):
        model = fit_linear(cate, data, ["u", "MRN"], effect_model=FIXED_HAL)
    assert list(model.feature_names_in_) == ["u"]
