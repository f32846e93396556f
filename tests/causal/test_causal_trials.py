"""Randomized trials against closed forms, and real violations of positivity."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from statsmodels.duration.survfunc import SurvfuncRight

import splinehal as sh
from splinehal.causal import OverlapWarning, ate, cate, dose_response, optimal_rule

pytestmark = pytest.mark.filterwarnings("error::splinehal.causal.OverlapWarning")

HAZARD = sh.HALHazard(order=1, max_degree=1, n_knots=2, alpha=0.002)
SURVIVAL_OPTIONS = {"event": "died", "censoring_model": HAZARD, "event_model": HAZARD}
TRIAL_OPTIONS = {"outcome_model": LinearRegression(), "treatment_model": 0.5, "cv": 2}
LIMITS = ["conf_low", "conf_high"]


def simulate_cluster_trial(seed=0):
    rng = np.random.default_rng(seed)
    site = np.repeat(np.arange(20), 25)
    data = pd.DataFrame(rng.normal(size=(20, 2))[site], columns=["u", "v"])
    data = data.assign(site=site, a=rng.permutation(20)[site] % 2)
    return data.assign(y=data["a"] + rng.normal(0, 0.2, 20)[site] + rng.normal(size=500))


def simulate_survival_trial(n_rows=300, seed=0):
    """No event precedes time 0.1. Censoring is uniform, and `u` predicts the event strongly."""
    rng = np.random.default_rng(seed)
    u = rng.normal(size=n_rows)
    a = np.arange(n_rows) % 2
    event_time = 0.1 + rng.exponential(size=n_rows) / np.exp(1.5 * u - a / 2 - 0.5)
    censoring_time = rng.uniform(0, 2, n_rows)
    return pd.DataFrame(
        {
            "u": u,
            "a": a,
            "t": np.minimum(event_time, censoring_time),
            "died": event_time < censoring_time,
        }
    )


@pytest.mark.parametrize("propensity", [0.5, LogisticRegression(C=1e-4)])
def test_cluster_trial_has_the_std_error_of_its_cluster_means(propensity):
    for seed in range(2):
        data = simulate_cluster_trial(seed)
        models = {"outcome_model": DummyRegressor(), "treatment_model": propensity}
        effect = ate(data, "y", "a", ["u", "v"], groups="site", **models)
        means = data.groupby(["a", "site"])["y"].mean()
        assert not effect.overlap["unsupported"].any()
        assert "500 rows in 20 clusters." in str(effect.summary())
        expected = np.hypot(means[0].sem(), means[1].sem())
        assert effect.table["std_error"].item() == pytest.approx(expected, rel=0.15)


def test_clusters_that_a_covariate_separates_violate_positivity():
    data = simulate_cluster_trial().assign(a=lambda data: data["u"] > data["u"].median())
    models = TRIAL_OPTIONS | {"treatment_model": LogisticRegression()}
    with pytest.warns(OverlapWarning):
        effect = ate(data, "y", "a", ["u", "v"], groups="site", **models)
    assert effect.overlap["unsupported"].tolist() == pytest.approx([0.5, 0.5])


def test_known_propensities_violate_positivity_only_where_they_exclude_a_treatment():
    data = simulate_cluster_trial().assign(a=lambda data: data["u"] > data["u"].median())
    assert not ate(data, "y", "a", "u", groups="site", **TRIAL_OPTIONS).overlap["unsupported"].any()
    data = simulate_survival_trial().assign(p=lambda data: np.where(data["u"] > 1, 0, 0.5))
    data["a"] *= data["p"] > 0
    with pytest.warns(OverlapWarning):
        effect = ate(data, "t", "a", "u", **TRIAL_OPTIONS | {"treatment_model": "p"})
    assert effect.overlap["unsupported"].tolist() == pytest.approx([0, (data["p"] == 0).mean()])


def test_stratum_without_outcomes_violates_positivity_in_a_trial():
    data = simulate_survival_trial()
    data["t"] = data["t"].mask((data["u"] > 0.5) & (data["a"] == 1))
    with pytest.warns(OverlapWarning, match="'a' at 1"):
        ate(data, "t", "a", "u", missingness_model=LogisticRegression(), **TRIAL_OPTIONS)


def test_ordinary_censoring_does_not_inflate_a_late_std_error():
    data = simulate_survival_trial(600)
    effect = ate(data, "t", "a", "u", times=1.85, **SURVIVAL_OPTIONS, **TRIAL_OPTIONS)
    curves = [SurvfuncRight(arm["t"], arm["died"]) for _, arm in data.groupby("a")]
    greenwood = np.hypot(*(curve.surv_prob_se[curve.surv_times <= 1.85][-1] for curve in curves))
    assert not effect.overlap["unsupported"].any()
    assert effect.table["std_error"].item() < 1.1 * greenwood


def test_std_error_grows_with_the_missing_follow_up_of_an_arm():
    std_errors = []
    for follow_up_end in (0.99, 0.3):
        data = simulate_survival_trial()
        data.loc[(data["a"] == 0) & (data["t"] > follow_up_end), ["t", "died"]] = (
            follow_up_end,
            False,
        )
        with pytest.warns(OverlapWarning, match="'a' at 0"):
            table = ate(data, "t", "a", [], times=1, **SURVIVAL_OPTIONS, **TRIAL_OPTIONS).table
        std_errors.append(table["std_error"].item())
    assert std_errors[0] < 0.12 and std_errors[1] > 0.35


@pytest.mark.parametrize("simultaneous", [False, True])
def test_rare_third_arm_does_not_widen_another_contrast(simultaneous):
    data = pd.DataFrame({"a": np.repeat(["control", "drug", "other"], [200, 200, 2])})
    data["y"] = np.random.default_rng(1).normal(size=402)
    # Two nearly independent contrasts need Sidak's level.
    level = 0.95**0.5 if simultaneous else 0.95
    expected = stats.ttest_ind(data["y"][200:400], data["y"][:200]).confidence_interval(level)
    for seed in range(2):
        options = {"outcome_model": LinearRegression(), "random_state": seed}
        table = ate(data, "y", "a", [], simultaneous=simultaneous, **options).table
        assert table.loc[0, LIMITS].tolist() == pytest.approx(expected, abs=0.012)
        assert np.ptp(table.loc[1, LIMITS]) > 20 * table["std_error"][1]


def test_rare_dose_does_not_widen_the_interval_at_another():
    data = pd.DataFrame({"a": np.repeat([0, 1, 2], [200, 200, 2])})
    data["y"] = np.random.default_rng(1).normal(size=402)
    row = dose_response(data, "y", "a", [], at=0, outcome_model=LinearRegression()).table.iloc[0]
    assert np.ptp(row[LIMITS]) < 1.2 * 2 * 1.96 * data["y"][:200].sem()


@pytest.mark.parametrize("restricted_mean", [False, True])
def test_survival_is_monotone_and_in_range(restricted_mean):
    times = np.linspace(0, 1.8, 10)
    options = (
        SURVIVAL_OPTIONS | TRIAL_OPTIONS | {"times": times, "restricted_mean": restricted_mean}
    )
    effect = ate(simulate_survival_trial(60), "t", "a", "u", **options)
    curves = effect.means.pivot(index="time", columns="a", values="estimate").to_numpy()
    assert effect.table["estimate"].to_numpy() == pytest.approx(curves[:, 1] - curves[:, 0])
    survival = np.diff(curves, axis=0) / 0.2 if restricted_mean else curves
    assert np.diff(survival, axis=0).max() < 1e-12 and survival.min() >= 0
    for table, min_fraction in ((effect.means, 0), (effect.table, -1)):
        width = table["time"] if restricted_mean else 1
        columns = [min_fraction * width, *(table[name] for name in ("conf_low", "estimate"))]
        ordered = np.broadcast_arrays(*columns, table["conf_high"], width)
        assert np.diff(ordered, axis=0).min() >= 0


def test_risk_differences_stay_in_range():
    data = pd.DataFrame({"a": np.arange(12) % 2, "u": np.arange(12.0)})
    data["y"] = data["a"].mask(data.index == 0, 1)
    effect = ate(data, "y", "a", [], **TRIAL_OPTIONS)
    assert effect.means["estimate"][1] == 1 and effect.table["conf_high"].item() == 1
    rule = optimal_rule(data, "y", "a", "u", effect_model=DummyRegressor(), **TRIAL_OPTIONS)
    assert rule.table["conf_high"].max() == 1


@pytest.mark.parametrize("scale, expected", [("difference", 0), ("ratio", 1), ("odds_ratio", 1)])
@pytest.mark.parametrize("method", ["targeted", "plug-in"])
def test_time_before_the_first_event_has_no_effect(scale, expected, method):
    data = simulate_survival_trial(101)
    effect = ate(
        data,
        "t",
        "a",
        "u",
        event="died",
        times=0.09,
        scale=scale,
        method=method,
        treatment_model=0.5,
    )
    row = effect.table.iloc[0]
    assert row["conf_low"] < row["estimate"] == expected < row["conf_high"]
    assert (effect.means["estimate"] == 1).all() and (effect.means["conf_low"] < 1).all()


def test_time_before_the_first_event_has_no_effect_in_the_other_functions():
    data = simulate_survival_trial(101)
    options = {"event": "died", "times": 0.09}
    assert cate(data, "t", "a", "u", **options, **TRIAL_OPTIONS).predict(data) == pytest.approx(0)
    rule = optimal_rule(data, "t", "a", "u", **options, **TRIAL_OPTIONS)
    assert rule.table["estimate"].tolist() == pytest.approx([1, 0, 0])
    curve = dose_response(data, "t", "u", [], at=[-1, 1], reference=0, **options)
    assert curve.means["estimate"].tolist() == pytest.approx([1, 1])
    assert curve.table["estimate"].tolist() == pytest.approx([0, 0])


@pytest.mark.parametrize("dtype", ["timedelta64[ns]", "duration[ns][pyarrow]", object])
def test_timedeltas_count_days(dtype):
    data = simulate_survival_trial().assign(died=True)
    expected = (data["t"] > 0.5).groupby(data["a"]).mean()
    data["t"] = pd.to_timedelta(data["t"], "D").astype(dtype)
    for times in (0.5, pd.Timedelta(hours=12), np.array([720], "timedelta64[m]")):
        options = {"event": "died", "times": times, "outcome_model": DummyRegressor()}
        means = ate(data, "t", "a", [], **options).means
        assert means["estimate"].tolist() == pytest.approx(expected, abs=1e-3)
        assert (means["time"] == 0.5).all()
