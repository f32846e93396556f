"""Fits to integer event times, including zero, match product-limit estimates."""

import numpy as np
import pandas as pd
import pytest
from command_line import parse_csv_output
from numpy.testing import assert_allclose
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import CumIncidenceRight, SurvfuncRight

import splinehal as sh

N_ROWS = 900
RNG = np.random.default_rng(0)
X = pd.DataFrame({"arm": np.arange(N_ROWS) % 2})
CENSORING_TIMES = np.floor(RNG.exponential(12, N_ROWS))
LATENT_TIMES = {
    "geometric": np.floor(RNG.exponential(np.where(X["arm"], 1.5, 3))),
    "poisson": RNG.poisson(2, N_ROWS),
    "zero-inflated": np.where(RNG.random(N_ROWS) < 0.35, 0, RNG.geometric(0.07, N_ROWS)),
}
TIME = np.minimum(LATENT_TIMES["geometric"], CENSORING_TIMES)
EVENT = LATENT_TIMES["geometric"] <= CENSORING_TIMES
CAUSE = EVENT * RNG.choice([1, 2], N_ROWS)
QUERY_TIMES = np.arange(4)
FIXED_PARAMS = {"order": 1, "max_degree": 1, "n_knots": 8, "alpha": 1e-5, "inference": False}


def compute_kaplan_meier(time, event):
    estimate = SurvfuncRight(time, event)
    indices = np.searchsorted(estimate.surv_times, QUERY_TIMES, "right") - 1
    return estimate.surv_prob[indices], estimate.surv_prob_se[indices]


@pytest.fixture(scope="module")
def competing_risks_model():
    return sh.HALHazard(**FIXED_PARAMS | {"inference": True}).fit(None, sh.events(TIME, CAUSE))


@pytest.mark.parametrize("name", LATENT_TIMES)
def test_survival_matches_kaplan_meier(name):
    time = np.minimum(LATENT_TIMES[name], CENSORING_TIMES)
    event = LATENT_TIMES[name] <= CENSORING_TIMES
    model = sh.HALHazard(**FIXED_PARAMS).fit(None, sh.events(time, event))
    expected = compute_kaplan_meier(time, event)[0]
    assert_allclose(model.predict_survival(None, QUERY_TIMES)[0], expected, atol=0.012)


def test_incidence_matches_aalen_johansen(competing_risks_model):
    expected = CumIncidenceRight(TIME.clip(max=9), CAUSE * (TIME < 9)).cinc[1][: len(QUERY_TIMES)]
    assert_allclose(
        competing_risks_model.predict_incidence(None, QUERY_TIMES, 2)[0], expected, atol=0.012
    )
    std_errors = competing_risks_model.confint(times=QUERY_TIMES)["std_error"]
    assert_allclose(std_errors, compute_kaplan_meier(TIME, EVENT)[1], rtol=0.25)


@pytest.mark.parametrize("proportional", [False, True])
def test_each_arm_matches_kaplan_meier(proportional):
    params = {"terms": "arm", "proportional": True, "cv": 2} if proportional else FIXED_PARAMS
    model = sh.HALHazard(**params).fit(X, sh.events(TIME, EVENT))
    for arm, survival in enumerate(model.predict_survival(X[:2], QUERY_TIMES)):
        expected, std_errors = compute_kaplan_meier(TIME[arm::2], EVENT[arm::2])
        assert (np.abs(survival - expected) < 2 * std_errors).all()
    if proportional:
        expected = PHReg(TIME + 1, X, EVENT, ties="efron").fit().params
        assert_allclose(model.coef_table()["estimate"], expected, rtol=1e-6)


def test_every_target_counts_events_at_time_zero(competing_risks_model):
    survival = competing_risks_model.predict_survival(None, [0, 2])[0]
    assert_allclose(competing_risks_model.predict_survival(None, [0, 2], entry=0)[0], survival)
    assert_allclose(
        competing_risks_model.predict_survival(None, 2, entry=1e-9), survival[1] / survival[0]
    )
    grid = np.linspace(0, 2, 201)
    area = np.trapezoid(competing_risks_model.predict_survival(None, grid)[0], grid)
    assert_allclose(
        competing_risks_model.predict_restricted_mean(None, [0, 2])[0], [0, area], atol=1e-4
    )
    table = competing_risks_model.confint(target="quantile", q=[0.1, 0.5])
    assert table["prediction"].iloc[0] == table["conf_low"].iloc[0] == 0
    assert table["conf_high"].iloc[0] < 0.5
    assert_allclose(
        competing_risks_model.predict_survival(None, table["prediction"].iloc[1]), 0.5, atol=1e-4
    )
    expected = np.log(competing_risks_model.predict_incidence(None, 0, 2).item())
    y = sh.events([0, 1], [2, 1], censored=0)
    assert competing_risks_model.score(None, y, sample_weight=[1, 0]) == pytest.approx(expected)


def test_events_at_a_common_entry_time_do_not_precede_it():
    model = sh.HALHazard(**FIXED_PARAMS).fit(
        None, sh.events(TIME + 10, EVENT, entry=np.full(N_ROWS, 10.0))
    )
    expected = [1, *compute_kaplan_meier(TIME, EVENT)[0][:2]]
    assert_allclose(model.predict_survival(None, [9.9, 10, 11])[0], expected, atol=0.012)


def test_events_at_zero_are_resolved_before_a_long_gap():
    time = np.r_[np.zeros(10), 100 + np.random.default_rng(0).normal(size=190)]
    model = sh.HALHazard(**FIXED_PARAMS | {"order": 3, "alpha": 1e-6}).fit(None, sh.events(time))
    assert_allclose(model.predict_survival(None, [0, 50]), 0.95, atol=0.02)


def test_subject_with_an_event_at_zero_is_at_risk_once():
    subjects = np.r_[:60, :120]
    time = np.r_[np.zeros(60), np.full(120, 3)]
    event = np.r_[np.ones(60), np.arange(120) % 2]
    model = sh.HALHazard(**FIXED_PARAMS).fit(None, sh.events(time, event, subject=subjects))
    assert model.predict_mean_events(None, 0).item() == pytest.approx(0.5, abs=0.03)


def test_command_matches_kaplan_meier(run, table):
    pd.DataFrame({"years": TIME, "died": EVENT.astype(int)}).to_csv("data.csv", index=False)
    flags = "--time years --event died --order 1 --n-knots 8 --alpha 1e-5"
    assert "between times 0 and" in run(f"hazard data.csv --model m.npz {flags}").out
    actual = parse_csv_output(run("predict m.npz --times 0,1,2,3"))["prediction"]
    assert_allclose(actual, compute_kaplan_meier(TIME, EVENT)[0], atol=0.012)
