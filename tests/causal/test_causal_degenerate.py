"""Ties, arms without events, no covariates and merged rows, against exact values."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from statsmodels.duration.survfunc import SurvfuncRight

import splinehal as sh
from splinehal.causal import ate, dose_response, optimal_rule
from splinehal.causal.study.follow_up import FollowUp

HAZARD = sh.HALHazard(order=1, max_degree=1, n_knots=2, alpha=0.002)
TRIAL_OPTIONS = {"outcome_model": DummyRegressor(), "treatment_model": 0.5, "cv": 2}
SURVIVAL_OPTIONS = {"event": "died", "censoring_model": HAZARD, "event_model": HAZARD}
INTERVAL_COLUMNS = ["estimate", "std_error", "conf_low", "conf_high"]


def estimate_survival(data, **options):
    return ate(data, "t", "a", [], **TRIAL_OPTIONS, **SURVIVAL_OPTIONS, **options)


def simulate_trial(n_rows=400):
    rng = np.random.default_rng(0)
    a = np.arange(n_rows) % 2
    return pd.DataFrame({"a": a, "u": rng.random(n_rows), "y": a + rng.normal(size=n_rows)})


def build_censored_trial(n_followed, censoring_time=0.1):
    """Each arm has 200 rows and no event. Only `n_followed` of them are followed past time 1."""
    durations = np.where(np.arange(400) < 2 * n_followed, 2, censoring_time)
    return pd.DataFrame({"a": np.arange(400) % 2, "t": durations, "died": False})


@pytest.mark.parametrize("is_aggregated", [False, True])
def test_tied_times_among_many_distinct_times_match_kaplan_meier(is_aggregated):
    rng = np.random.default_rng(0)
    durations = np.r_[rng.uniform(0, 20, 601), np.repeat([25, 29.5, 99], [700, 350, 350])]
    data = pd.DataFrame({"t": durations, "a": np.arange(len(durations)) % 2})
    data["died"] = ~data["t"].isin([25, 99])
    expected = [SurvfuncRight(arm["t"], arm["died"]).surv_prob[-1] for _, arm in data.groupby("a")]
    options = {}
    if is_aggregated:
        data = data.value_counts().reset_index()
        options = {"weights": "count", "weight_type": "frequency"}
    means = estimate_survival(data, times=30, **options).means
    assert means["estimate"].tolist() == pytest.approx(expected, abs=0.005)


def test_bins_are_split_only_for_ties_and_relative_to_the_risk_set():
    durations = np.arange(4001.0)
    is_event = durations % 2 == 0
    counts = np.ones(len(durations))
    untied = FollowUp(durations, is_event, ~is_event, durations[-1:], counts)
    assert np.array_equal(untied.bin_edges, np.r_[durations[::11], 4000])
    counts = np.select([durations == 1, durations > 3900], [1e6, 50], 1)
    tied = FollowUp(durations, is_event, ~is_event, durations[-1:], counts)
    assert np.array_equal(tied.bin_edges, np.union1d(untied.bin_edges, [1, *range(3901, 4000)]))


@pytest.mark.parametrize("n_followed", [6, 40])
def test_survival_without_events_has_the_std_error_of_the_followed_rows(n_followed):
    effect = estimate_survival(build_censored_trial(n_followed), times=1)
    exact_limit = stats.binomtest(n_followed, n_followed).proportion_ci().low
    assert effect.table["estimate"].item() == 0
    for _, row in effect.means.iterrows():
        assert row["estimate"] == 1
        assert row["std_error"] == pytest.approx(np.sqrt(0.5 / (n_followed + 1) / n_followed))
        assert 1 - exact_limit < 1 - row["conf_low"] < 2.2 * (1 - exact_limit)


def test_one_early_event_does_not_remove_the_correction_for_censoring():
    data = build_censored_trial(6)
    data.loc[399, ["t", "died"]] = 0.05, True
    row = estimate_survival(data, times=1).means.iloc[1]
    assert row["estimate"] == pytest.approx(199 / 200, abs=1e-3)
    assert row["conf_low"] < stats.binomtest(6, 6).proportion_ci().low


@pytest.mark.parametrize("censoring_time, sample_size", [(0.1, 6 / 0.9), (0.99, 200)])
def test_restricted_mean_without_events_allows_for_the_censored_time(censoring_time, sample_size):
    data = build_censored_trial(6, censoring_time)
    means = estimate_survival(data, times=1, restricted_mean=True).means
    expected = np.sqrt(0.5 / (sample_size + 1) / sample_size)
    assert means["std_error"].tolist() == pytest.approx([expected] * 2)


@pytest.mark.parametrize("level", [0.9, 0.95])
def test_poisson_arm_of_zeros_has_the_exact_upper_limit(level):
    data = simulate_trial()
    data["y"] = np.random.default_rng(1).poisson(2, 400) * (1 - data["a"])
    options = TRIAL_OPTIONS | {"family": "poisson", "level": level}
    effect = ate(data, "y", "a", [], scale="ratio", **options)
    rule = optimal_rule(data, "y", "a", "u", effect_model=DummyRegressor(), **options)
    exact_limit = stats.chi2.ppf((1 + level) / 2, 2) / 2 / 200
    expected = [0, np.sqrt(0.5 / 201 / 200), 0, exact_limit]
    for means in (effect.means, rule.means):
        assert means.loc[1, INTERVAL_COLUMNS].tolist() == pytest.approx(expected)
    assert effect.table["conf_high"].item() > exact_limit / effect.means["estimate"][0]


def test_constant_gaussian_arm_has_the_std_error_of_welchs_test():
    data = simulate_trial().assign(y=lambda data: data["y"] * data["a"])
    effect = ate(data, "y", "a", [], outcome_model=LinearRegression())
    expected = data.groupby("a")["y"].sem()
    assert effect.means["std_error"].tolist() == pytest.approx(expected, rel=0.01, abs=1e-12)


@pytest.mark.parametrize(
    "function, treatment, model",
    [
        (ate, "a", LogisticRegression()),
        (ate, "a", sh.HALClassifier()),
        (dose_response, "u", LinearRegression()),
    ],
)
def test_treatment_model_without_features_is_the_default(function, treatment, model):
    arguments = (simulate_trial(), "y", treatment, [])
    expected = function(*arguments, outcome_model=LinearRegression())
    result = function(*arguments, outcome_model=LinearRegression(), treatment_model=model)
    assert result.table.equals(expected.table)


def test_treatment_model_without_features_is_validated():
    with pytest.raises(sh.InputError, match="classifier that has predict_proba"):
        ate(simulate_trial(), "y", "a", [], treatment_model=LinearRegression())


@pytest.mark.parametrize("is_column", [False, True])
@pytest.mark.parametrize(
    "value, message", [(7, "not a probability"), (0, "zero for the treatment"), (np.nan, "missing")]
)
def test_known_propensity_of_a_duplicate_is_validated(value, message, is_column):
    data = pd.concat([simulate_trial(60)] * 2, ignore_index=True).assign(p=0.5)
    data.loc[63, "p"] = value
    options = TRIAL_OPTIONS | {"treatment_model": "p" if is_column else data["p"].to_numpy()}
    with pytest.raises(sh.InputError, match=rf"{message}.* row 63\b"):
        ate(data, "y", "a", "u", weights=np.arange(120) % 60 > 0, **options)


def test_duplicates_keep_their_total_inverse_probability_weight():
    data = pd.concat([simulate_trial(60).assign(p=p) for p in (0.2, 0.6)], ignore_index=True)
    effect = ate(data, "y", "a", "u", **TRIAL_OPTIONS | {"treatment_model": "p"})
    assert effect.propensity.loc[0, 0] == pytest.approx(stats.hmean([0.8, 0.4]))
    assert effect.propensity.loc[1, 1] == pytest.approx(stats.hmean([0.2, 0.6]))


def test_overlap_of_a_table_of_counts_matches_the_expanded_rows():
    rows = simulate_trial().assign(y=lambda data: data["y"] > 0)[["a", "y"]]
    table = rows.value_counts().reset_index()
    options = TRIAL_OPTIONS | {"weights": "count", "weight_type": "frequency"}
    expected = ate(rows, "y", "a", [], **TRIAL_OPTIONS).overlap
    pd.testing.assert_frame_equal(ate(table, "y", "a", [], **options).overlap, expected)


def test_overridden_fit_of_a_subclass_is_called():
    class RejectingRegressor(sh.HALRegressor):
        def fit(self, X, y, sample_weight=None, groups=None):
            raise RuntimeError("overridden")

    options = TRIAL_OPTIONS | {"outcome_model": RejectingRegressor()}
    with pytest.raises(RuntimeError, match="overridden"):
        ate(simulate_trial(), "y", "a", ["u"], **options)
