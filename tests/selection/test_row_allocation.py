"""Counts, trials and duplicated rows are assigned to folds as independent draws."""

import numpy as np
import pandas as pd
import pytest
import samples
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_less
from scipy.special import expit
from sklearn.base import clone

import splinehal as sh
from splinehal.selection.row_allocation import merge_duplicate_rows

ESTIMATE_COLUMNS = ["estimate", "std_error"]
COVARIATES = ["site", "dose"]


def make_discrete_rows(family, n_rows=900, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"site": rng.choice(list("abcd"), n_rows)})
    rows["dose"] = rng.integers(0, 4, n_rows)
    eta = rows["site"].map({"a": -1, "b": 0, "c": 0.4, "d": 1}) + 0.3 * rows["dose"] - 0.5
    return rows.assign(y=np.round(samples.draw_outcome(family, eta, seed + 1)))


def count_merged_rows(covariates, y):
    draws = merge_duplicate_rows(
        pd.DataFrame(covariates), [y], np.ones(len(y)), is_frequency=False, clusters=None
    )
    return np.count_nonzero(draws.weights == 0)


def compute_results_by_seed(fit, X_query):
    """Return the prediction, estimate and standard error, with shape (n_seeds, n_queries, 3)."""
    columns = ["prediction", *ESTIMATE_COLUMNS]
    return np.array([fit(seed).confint(X_query)[columns] for seed in range(5)], float)


def assert_within_seed_variation(fit_aggregated, fit_expanded, X_query):
    """Assert that the means over seeds differ by less than two single fits typically do.

    `fit_aggregated` and `fit_expanded` map a seed to a fitted model.
    """
    aggregated = compute_results_by_seed(fit_aggregated, X_query)
    expanded = compute_results_by_seed(fit_expanded, X_query)
    variances = (aggregated.var(axis=0, ddof=1) + expanded.var(axis=0, ddof=1)).mean(axis=0)
    squared_differences = np.square(aggregated.mean(axis=0) - expanded.mean(axis=0)).mean(axis=0)
    assert_array_less(squared_differences, variances)
    prediction_variance = variances[0]
    mean_std_error = expanded[..., 2].mean()
    assert prediction_variance**0.5 < mean_std_error


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "multinomial"])
def test_frequency_weights_agree_with_expanded_rows(family):
    rows = make_discrete_rows(family)
    count_table = rows.value_counts().reset_index()

    def fit_aggregated(seed):
        model = samples.make_estimator(family, weight_type="frequency", random_state=seed)
        return model.fit(count_table[COVARIATES], count_table["y"], count_table["count"])

    def fit_expanded(seed):
        return samples.make_estimator(family, random_state=seed).fit(rows[COVARIATES], rows["y"])

    assert_within_seed_variation(fit_aggregated, fit_expanded, rows[COVARIATES].drop_duplicates())


@pytest.mark.slow
def test_binomial_trials_agree_with_expanded_rows():
    rows = make_discrete_rows("binomial")
    trial_table = rows.groupby(COVARIATES)["y"].agg(["sum", "size"]).reset_index()
    X = trial_table.drop(columns="sum")
    model = sh.HALRegressor(family="binomial", trials="size")
    assert_within_seed_variation(
        lambda seed: model.set_params(random_state=seed).fit(X, trial_table["sum"]),
        lambda seed: sh.HALClassifier(random_state=seed).fit(rows[COVARIATES], rows["y"]),
        trial_table[COVARIATES],
    )
    assert_allclose(model.out_of_fold()["observed"], trial_table["sum"] / trial_table["size"])
    average = model.average(X).iloc[0]
    assert average["estimate"] == pytest.approx(rows["y"].mean(), abs=0.002)
    assert average["std_error"] == pytest.approx(rows["y"].sem(), rel=0.15)


def test_std_errors_of_small_trial_table_match_binomial_glm():
    X = pd.DataFrame({"dose": np.arange(6.0), "n": 200})
    y = np.random.default_rng(0).binomial(200, expit(X["dose"] / 2 - 1))
    model = sh.HALRegressor(family="binomial", trials="n", terms="dose").fit(X, y)
    glm = sm.GLM(np.c_[y, 200 - y], sm.add_constant(X["dose"]), sm.families.Binomial()).fit()
    assert_allclose(model.coef_table()[ESTIMATE_COLUMNS], np.c_[glm.params, glm.bse], rtol=0.05)


def test_cv_risk_with_frequency_weights_is_invariant_to_row_order():
    count_table = make_discrete_rows("binomial").value_counts().reset_index()
    model = sh.HALClassifier(weight_type="frequency", inference=False)
    original_risk, reversed_risk = (
        model.fit(table[COVARIATES], table["y"], table["count"]).cv_risk_
        for table in (count_table, count_table[::-1])
    )
    assert original_risk == pytest.approx(reversed_risk, rel=1e-6)


def test_sampling_weights_warn_only_if_they_resemble_counts(recwarn):
    rows = make_discrete_rows("binomial")
    model = sh.HALClassifier(terms="dose")
    model.fit(rows[COVARIATES], rows["y"], np.arange(len(rows)) % 5 + 1)
    X, y = samples.make_dataset("binomial")
    sh.HALClassifier(terms="a").fit(X, y, np.arange(len(y)) % 5 + 1)
    assert not recwarn.list

    count_table = rows.value_counts().reset_index()
    with pytest.warns(sh.DataWarning, match="weight_type='frequency'"):
        model.fit(count_table[COVARIATES], count_table["y"], count_table["count"])


@pytest.mark.parametrize("family", ["gaussian", "binomial", "multinomial"])
@pytest.mark.slow
def test_duplicating_every_row_does_not_change_fit(family):
    X, y = samples.make_dataset(family)
    X_duplicated = pd.concat([X, X])
    original_model = samples.make_estimator(family).fit(X, y)
    duplicated_model = samples.make_estimator(family).fit(X_duplicated, np.r_[y, y])
    assert_allclose(
        duplicated_model.confint(X)[ESTIMATE_COLUMNS],
        original_model.confint(X)[ESTIMATE_COLUMNS],
        atol=1e-5,
    )
    assert_allclose(
        duplicated_model.average(X_duplicated)[ESTIMATE_COLUMNS],
        original_model.average(X)[ESTIMATE_COLUMNS],
        rtol=1e-4,
    )
    assert len(duplicated_model.out_of_fold()) == 2 * len(original_model.out_of_fold())


def test_bootstrap_resample_of_noise_has_no_out_of_fold_explained_variance():
    rng = np.random.default_rng(0)
    X = samples.make_uniform_features(200, "abc")
    y = rng.normal(size=200)
    rows = rng.integers(200, size=200)
    table = sh.HALRegressor(inference=False).fit(X.iloc[rows], y[rows]).out_of_fold()
    assert table.index.equals(X.index[rows])
    assert_allclose(table["observed"], y[rows])
    assert table["residual"].var() > 0.9 * y[rows].var()


@pytest.mark.parametrize("seed", range(5))
def test_equal_rows_are_merged_only_if_inconsistent_with_independence(seed):
    rng = np.random.default_rng(seed)
    site = rng.integers(20, size=600)
    x = rng.normal(size=600)
    exposure = np.maximum(x, 0)
    no_covariates = np.zeros((600, 0))
    independent_datasets = {
        "binary covariates": (rng.integers(2, size=(600, 12)), rng.integers(2, size=600)),
        "site-level covariates": (rng.normal(size=(20, 3))[site], rng.poisson(site + 1)),
        "rounded": (x.round(1), (x + rng.normal(size=600)).round(1)),
        "log of rounded": (no_covariates, np.log(np.round(50 + 10 * x))),
        "point mass": (exposure, exposure * rng.gamma(2, size=600)),
        "deterministic outcome": (site.astype(str), rng.normal(size=20)[site]),
    }
    for name, (covariates, y) in independent_datasets.items():
        assert count_merged_rows(covariates, y) == 0, name

    bootstrap_rows = rng.integers(600, size=600)
    n_duplicates = 600 - len(set(bootstrap_rows))
    for covariates, y in [(x, site % 2), (site, x), (no_covariates, x)]:
        assert count_merged_rows(covariates[bootstrap_rows], y[bootstrap_rows]) == n_duplicates


@pytest.mark.parametrize("terms", ["h(.)", "site + h(a, b)"])
@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial", "multinomial"])
@pytest.mark.slow
def test_out_of_fold_prediction_is_insensitive_to_outcome_of_same_row(family, terms):
    """Row 0 has the only missing value and, for a Gaussian outcome, a unique level."""
    X, y = samples.make_mixed_dataset(family)
    X.loc[0, "a"] = np.nan
    X.loc[0, "site"] = "south" if family == "gaussian" else "east"
    # Two identical candidates force cross-validation of an otherwise fixed model.
    model = samples.make_estimator(
        family, terms=terms, order=[1, 1], max_degree=2, n_knots=4, alpha=0.003, inference=False
    )
    y_perturbed = y.copy()
    y_perturbed[0] = {"gaussian": y[0] + 3, "poisson": y[0] + 6}.get(family, (y[0] + 1) % 2)
    original = clone(model).fit(X, y)
    perturbed = clone(model).fit(X, y_perturbed)
    out_of_fold_change = (
        perturbed.out_of_fold()["prediction"] - original.out_of_fold()["prediction"]
    )
    in_sample_change = samples.predict_mean(perturbed, X[:1]) - samples.predict_mean(
        original, X[:1]
    )
    assert np.abs(out_of_fold_change[0]).max() < 0.05 * np.abs(in_sample_change).max()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_class_confined_to_one_cluster_is_scored_and_not_overfitted(n_classes):
    rng = np.random.default_rng(0)
    clusters = np.arange(300) // 15
    X = pd.DataFrame(rng.normal(size=(20, 2))[clusters] + rng.normal(0, 0.05, (300, 2)))
    y = np.where(clusters == 0, 0, rng.integers(1, n_classes, 300))
    model = sh.HALClassifier(inference=False).fit(X, y, groups=clusters)
    assert model.out_of_fold()["prediction"].notna().all()
    assert model.predict_proba(X)[:, 0].max() < 0.2


@pytest.mark.parametrize("proportional", [False, True])
@pytest.mark.slow
def test_single_event_is_not_overfitted(proportional):
    X = samples.make_uniform_features(200, "abc")
    events = sh.events(np.linspace(1, 3, 200), np.arange(200) == 50)
    model = sh.HALHazard(proportional=proportional, inference=False).fit(X, events)
    assert np.isfinite(model.cv_risk_)
    assert np.ptp(model.predict(X)) < 0.5


def test_single_row_with_missing_value_is_not_overfitted():
    X, y = samples.make_dataset(n_rows=300)
    y[0] = samples.compute_true_eta(X)[0] + 1
    X.loc[0, "b"] = np.nan
    model = sh.HALRegressor(inference=False).fit(X, y)
    assert abs(model.predict(X[:1]).item() - y[0]) > 0.2


def test_single_nonzero_count_is_not_overfitted():
    X = samples.make_uniform_features(200, "abc")
    model = sh.HALRegressor(family="poisson", inference=False).fit(X, np.arange(200) < 1)
    assert_allclose(model.predict(X), 1 / 200, rtol=0.5)
