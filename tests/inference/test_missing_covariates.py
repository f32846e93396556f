"""Effects with missing covariates, against known truths, closed forms and fits to full tables."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from scipy.special import expit, log_softmax

import splinehal as sh
from splinehal.basis.marginals import Marginal
from splinehal.inference.imputation.columns import ColumnFitter
from splinehal.inference.imputation.config import ImputationConfig
from splinehal.model.column_model import Features
from splinehal.store.validation import validate_model

TREATMENT = ({"drug": 1}, {"drug": 0})


def simulate_confounding(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    severity = rng.normal(size=n_rows)
    drug = 1 * (severity + rng.normal(size=n_rows) > 0)
    return pd.DataFrame({"drug": drug, "severity": severity}), rng


def remove_values(X, name, probabilities, rng):
    return X.assign(**{name: X[name].mask(rng.random(len(X)) < probabilities)})


def get_coefficients(model):
    return model.coef_table().set_index("term")


@cache
def fit_linear_model():
    """Severity is missing mostly where the outcome is high, which biases the complete cases."""
    full, rng = simulate_confounding(800)
    y = -full["drug"] + 2 * full["severity"] + rng.normal(size=len(full))
    X = remove_values(full, "severity", expit(y - 1), rng)
    return sh.HALRegressor(terms="drug + severity").fit(X, y), X, y, full


def test_linear_coefficients_agree_with_full_table_when_missingness_depends_on_outcome():
    model, _, y, full = fit_linear_model()
    actual = get_coefficients(model)
    expected = get_coefficients(sh.HALRegressor(terms="drug + severity").fit(full, y))
    assert list(actual.index) == list(expected.index)
    assert (abs(actual["estimate"] - expected["estimate"]) < 2 * actual["std_error"]).all()
    ratios = actual["std_error"] / expected["std_error"]
    assert ratios.between(1, 1.5).all()


def test_average_over_incomplete_rows_is_the_mean_outcome():
    model, X, y, _ = fit_linear_model()
    (row,) = model.average(X).itertuples()
    assert row.estimate == pytest.approx(y.mean(), abs=y.sem() / 2)
    assert row.std_error == pytest.approx(y.sem(), rel=0.15)


def test_functional_of_stacked_arms_is_the_coefficient_of_the_treatment():
    model, X, _, _ = fit_linear_model()
    arms = pd.concat([X.assign(drug=0), X.assign(drug=1)])
    table = model.functional(arms, lambda means: np.diff(means.reshape(2, -1).mean(axis=1)))
    columns = ["estimate", "std_error"]
    expected = get_coefficients(model).loc[["drug"], columns]
    np.testing.assert_allclose(table[columns], expected, rtol=1e-5)


def test_functional_over_incomplete_rows_agrees_with_full_table():
    model, X, y, full = fit_linear_model()
    table = model.functional(X, lambda means: [means.mean(), means.std()], resample=True)
    expected = [y.mean(), (2 * full["severity"] - full["drug"]).std()]
    np.testing.assert_allclose(table["estimate"], expected, atol=0.06)
    assert table["std_error"][0] == pytest.approx(y.sem(), rel=0.15)


def test_predictions_keep_the_indicator():
    model, X, y, _ = fit_linear_model()
    severity = X["severity"]
    matrix = np.c_[np.ones(len(X)), X["drug"], severity.fillna(0), severity.isna()]
    expected = matrix @ np.linalg.lstsq(matrix, y)[0]
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-8)
    np.testing.assert_allclose(model.confint(X)["estimate"], expected, atol=1e-8)


def test_loaded_model_gives_the_same_effects(tmp_path):
    model, X, _, _ = fit_linear_model()
    model.save(tmp_path / "model.hal")
    loaded = sh.load(tmp_path / "model.hal")
    pd.testing.assert_frame_equal(loaded.coef_table(), model.coef_table())
    pd.testing.assert_frame_equal(loaded.average(X, {"drug": 1}), model.average(X, {"drug": 1}))


def test_column_model_that_does_not_match_its_marginal_is_invalid():
    model = fit_linear_model()[0].model_
    imputed = model.inference.imputed
    (column_model,) = imputed.column_models
    column_model = replace(column_model, bin_indices=column_model.bin_indices[1:])
    inference = replace(model.inference, imputed=replace(imputed, column_models=(column_model,)))
    with pytest.raises(ValueError, match="imputation model"):
        validate_model(replace(model, inference=inference))


def test_average_at_a_missing_value_is_rejected():
    model, X, _, _ = fit_linear_model()
    with pytest.raises(sh.InputError, match="'severity' to a missing value"):
        model.average(X, {"severity": np.nan})


def test_complete_table_is_not_imputed():
    _, _, y, full = fit_linear_model()
    assert sh.HALRegressor(terms="drug + severity").fit(full, y).model_.inference.imputed is None


def test_effects_do_not_depend_on_row_or_column_order():
    X, rng = simulate_confounding(200)
    X["site"] = rng.choice(["a", "b", "c"], len(X))
    y = X["severity"] ** 2 - X["drug"] + rng.normal(size=len(X))
    X = remove_values(remove_values(X, "severity", 0.3, rng), "site", 0.2, rng)
    tables = []
    for frame in X, X.sample(frac=1, random_state=0).iloc[:, ::-1]:
        model = sh.HALRegressor(order=1, max_degree=1, alpha=0.01).fit(frame, y[frame.index])
        tables.append(model.average(frame, {"drug": [0, 1]}))
    pd.testing.assert_frame_equal(*tables, rtol=1e-5)


def test_column_fitter_finds_the_posterior_mode():
    rng = np.random.default_rng(0)
    config = ImputationConfig()
    matrix = np.vstack([np.ones(300), rng.normal(size=(2, 300))])
    levels = (np.outer([0, 1, -1], matrix[1]) + rng.gumbel(size=(3, 300))).argmax(axis=0)
    marginal = Marginal.from_values(levels.astype(float), np.ones(300), True)
    fitter = ColumnFitter(0, marginal, np.arange(3), config)
    counts = fitter.build_counts(levels, np.ones(300))
    fitter.initialize(Features(np.array([1, 2]), np.ones(2, int), np.zeros(2)), matrix, counts)
    prior_stds = np.array([[config.intercept_prior_std], *[[config.level_prior_std]] * 2])

    def compute_objective(coef):
        coef = coef.reshape(3, 3)
        log_likelihood = (counts * log_softmax(coef.T @ matrix, axis=0)).sum()
        return np.square(coef / prior_stds).sum() / 2 - log_likelihood

    expected = optimize.minimize(compute_objective, np.zeros(9)).x.reshape(3, 3)
    np.testing.assert_allclose(fitter.build_model().coef[1:], expected[1:], atol=0.01)


def test_table_of_counts_recovers_the_odds_ratio():
    """The counts are the expected ones, so only Monte Carlo error remains."""
    cells = pd.MultiIndex.from_product([[0, 1]] * 4, names=["drug", "sick", "y", "is_missing"])
    cells = cells.to_frame(index=False)
    probabilities = {
        "drug": 0.25 + 0.5 * cells["sick"],
        "y": expit(2 * cells["sick"] - cells["drug"] - 0.5),
        "is_missing": 0.1 + 0.5 * cells["y"] * cells["drug"],
    }
    factors = [np.where(cells[name], value, 1 - value) for name, value in probabilities.items()]
    counts = np.rint(2000 * np.prod(factors, axis=0))
    X = cells[["drug", "sick"]].assign(sick=cells["sick"].mask(cells["is_missing"] == 1))
    model = sh.HALClassifier(terms="drug + sick", weight_type="frequency")
    table = get_coefficients(model.fit(X, cells["y"], sample_weight=counts))
    np.testing.assert_allclose(table["estimate"][["drug", "sick"]], [-1, 2], atol=0.06)


def test_confounder_that_is_constant_within_groups_is_imputed_once_for_each():
    subjects, rng = simulate_confounding(300)
    means = -subjects["drug"] + 2 * subjects["severity"] + rng.normal(0, 0.8, len(subjects))
    subjects = remove_values(subjects, "severity", 0.4, rng)
    groups = np.arange(len(subjects)).repeat(4)
    y = means.to_numpy()[groups] + rng.normal(size=len(groups))
    model = sh.HALRegressor(terms="drug + severity")
    actual = get_coefficients(model.fit(subjects.iloc[groups], y, groups=groups))
    expected = get_coefficients(model.fit(subjects, y.reshape(-1, 4).mean(axis=1)))
    assert (abs(actual["estimate"] - expected["estimate"]) < expected["std_error"] / 2).all()
    np.testing.assert_allclose(actual["std_error"], expected["std_error"], rtol=0.25)


@pytest.mark.parametrize("n_observed", [1, 59])
@pytest.mark.parametrize("kind", ["number", "category", "boolean", "date"])
def test_column_that_is_almost_empty_or_almost_complete_gives_finite_effects(kind, n_observed):
    X, rng = simulate_confounding(60)
    X["other"] = {
        "number": rng.exponential(size=60),
        "category": np.resize(["a", "b", "c"], 60),
        "boolean": pd.array(np.arange(60) % 2 == 0, "boolean"),
        "date": pd.date_range("2020-01-01", periods=60),
    }[kind]
    X["other"] = X["other"].where(np.arange(60) < n_observed)
    y = X["severity"] + rng.normal(size=60)
    model = sh.HALRegressor(order=1, max_degree=1, alpha=0.05).fit(X, y)
    assert model.contrast(X, *TREATMENT)["std_error"].between(0.1, 1.5).all()
    assert model.coef_table().empty


@pytest.mark.slow
def test_nonlinear_confounder_is_imputed_compatibly_with_the_fit():
    X, rng = simulate_confounding(1500)
    X["drug"] = 1 * (X["severity"] ** 2 + rng.normal(size=len(X)) > 1)
    y = -X["drug"] + X["severity"] ** 2 + rng.normal(size=len(X))
    X = remove_values(X, "severity", expit(0.7 * y - 1.2), rng)
    model = sh.HALRegressor(terms="drug + h(severity)", order=2).fit(X, y)
    assert get_coefficients(model)["estimate"].to_dict() == {"drug": pytest.approx(-1, abs=0.2)}


@pytest.mark.slow
@pytest.mark.parametrize("proportional", [False, True])
def test_hazard_ratio_and_survival_agree_with_full_table(proportional):
    full, rng = simulate_confounding(600)
    times = rng.exponential(np.exp(0.4 * full["drug"] - full["severity"]))
    y = sh.events(times.clip(max=2), times < 2)
    X = remove_values(full, "severity", np.where(times < 0.5, 0.5, 0.2), rng)
    tables = []
    for frame in X, full:
        model = sh.HALHazard(terms="drug + severity", proportional=proportional).fit(frame, y)
        survival = model.average(frame, {"drug": 1}, times=[1])
        tables.append(pd.concat([model.coef_table(), survival], ignore_index=True))
    actual, expected = tables
    assert (abs(actual["estimate"] - expected["estimate"]) < 1.5 * actual["std_error"]).all()


def test_pooled_covariance_is_saved_as_two_triangles(tmp_path):
    X, rng = simulate_confounding(200)
    y = X["drug"] + X["severity"] + rng.normal(size=len(X)) > 0
    X = remove_values(X, "severity", 0.2, rng)
    model = sh.HALClassifier(order=1, max_degree=1, alpha=0.05).fit(X, y)
    model.save(tmp_path / "model.npz")
    expected = model.model_.inference.imputed.working_model
    actual = sh.load(tmp_path / "model.npz").model_.inference.imputed.working_model
    np.testing.assert_array_equal(actual.covariance_factor, expected.covariance_factor)
    np.testing.assert_array_equal(actual.model_based_factor, expected.model_based_factor)
    order = len(expected.covariance_factor)
    with np.load(tmp_path / "model.npz") as arrays:
        shapes = [array.shape for array in arrays.values() if array.dtype == np.float32]
    assert shapes.count((order * (order + 1) // 2,)) == 2
