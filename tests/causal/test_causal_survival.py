"""Effects on survival, against the Kaplan-Meier estimator and simulated data."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from statsmodels.duration.survfunc import SurvfuncRight

import splinehal as sh
from splinehal.causal import OverlapWarning, ate, cate

FIXED_HAZARD = sh.HALHazard(order=1, max_degree=1, n_knots=2, alpha=0.002)
UNADJUSTED_HAZARD = sh.HALHazard(terms="a", order=1, n_knots=2, alpha=0.002)


def simulate_survival(n_rows=1000, seed=0, dependence=2.5):
    """`frail` raises the event and censoring hazards. The treatment halves the event hazard."""
    rng = np.random.default_rng(seed)
    frail, a = rng.binomial(1, 0.5, (2, n_rows))
    event_time = rng.exponential(size=n_rows) / (np.where(frail, 2, 0.2) / (1 + a))
    censoring_time = rng.exponential(size=n_rows) / (0.2 * np.exp(dependence * frail))
    return pd.DataFrame(
        {
            "frail": frail,
            "a": a,
            "t": np.minimum(event_time, censoring_time),
            "died": event_time < censoring_time,
        }
    )


def estimate_effect(data, covariates=("frail",), **options):
    defaults = {
        "event": "died",
        "times": 1,
        "censoring_model": FIXED_HAZARD,
        "event_model": FIXED_HAZARD,
    }
    return ate(data, "t", "a", covariates, **defaults | {"treatment_model": 0.5} | options)


@pytest.mark.parametrize("step", [1e-9, 0.25])
def test_unadjusted_survival_matches_kaplan_meier_with_and_without_ties(step):
    data = simulate_survival(600, dependence=1).assign(
        t=lambda data: np.ceil(data["t"] / step) * step
    )
    means = estimate_effect(data, [], times=[0.5, 1]).means
    for _, row in means.iterrows():
        arm_rows = data[data["a"] == row["a"]]
        curve = SurvfuncRight(arm_rows["t"], arm_rows["died"])
        last_index = np.searchsorted(curve.surv_times, row["time"], "right") - 1
        assert row["estimate"] == pytest.approx(curve.surv_prob[last_index], abs=0.005)
        assert row["std_error"] == pytest.approx(curve.surv_prob_se[last_index], rel=0.05)


def test_uncensored_restricted_mean_is_the_sample_mean():
    data = simulate_survival().assign(died=True)
    means = estimate_effect(data, [], restricted_mean=True).means["estimate"]
    assert means.tolist() == pytest.approx(data["t"].clip(upper=1).groupby(data["a"]).mean(), 1e-3)


@pytest.mark.parametrize(
    "misspecified, restricted_mean", [("censoring_model", True), ("event_model", False)]
)
@pytest.mark.slow
def test_either_hazard_model_corrects_dependent_censoring(misspecified, restricted_mean):
    data = simulate_survival(4000)
    rates = np.array([[2, 0.2], [1, 0.1]])
    kaplan_meier = SurvfuncRight(*data.loc[data["a"] == 0, ["t", "died"]].to_numpy(float).T)
    assert (
        kaplan_meier.surv_prob[kaplan_meier.surv_times <= 1][-1] > np.exp(-rates[0]).mean() + 0.06
    )
    options = {"outcome_model": LinearRegression(), misspecified: UNADJUSTED_HAZARD}
    expected = (-np.expm1(-rates) / rates if restricted_mean else np.exp(-rates)).mean(axis=1)
    means = estimate_effect(data, **options, restricted_mean=restricted_mean).means
    assert means["estimate"].tolist() == pytest.approx(
        expected, abs=0.025 if restricted_mean else 0.04
    )


def test_cate_with_default_hazards_accepts_a_covariate_named_time():
    data = simulate_survival(800, dependence=1).rename(columns={"frail": "time"})
    model = cate(data, "t", "a", "time", event="died", times=1)
    table = model.confint(pd.DataFrame({"time": [0, 1]}))
    expected = np.exp([-0.1, -1]) - np.exp([-0.2, -2])
    assert (np.abs(table["estimate"] - expected) < 3 * table["std_error"]).all()
    assert table["std_error"].max() < 0.08


def test_stratum_censored_before_the_time_widens_the_interval():
    data = simulate_survival(dependence=0)
    baseline = estimate_effect(data).table["std_error"][0]
    is_censored = (data["frail"] == 0) & (data["t"] > 0.3)
    data.loc[is_censored, ["t", "died"]] = 0.3, False
    with pytest.warns(OverlapWarning):
        assert estimate_effect(data).table["std_error"][0] > 4 * baseline


@pytest.mark.parametrize(
    "columns, options, message",
    [
        ({}, {"times": None}, "needs times"),
        ({}, {"times": 1e3}, "no row was followed beyond"),
        ({}, {"times": [-1, 1]}, "times has -1, which is negative"),
        ({"died": [0, 1, 2] * 20}, {}, "'died' is not 0 or 1 in rows 2, 5"),
        ({"t": [-1, 2] * 30}, {}, "'t' is negative"),
        ({}, {"covariates": ["died"]}, "both event and covariates"),
        ({}, {"event_model": LinearRegression()}, "must be a HALHazard"),
    ],
)
def test_invalid_input_raises(columns, options, message):
    with pytest.raises(sh.InputError, match=message):
        estimate_effect(simulate_survival(60).assign(**columns), **options)
