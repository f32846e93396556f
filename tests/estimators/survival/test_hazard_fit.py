"""Hazard fits recover the true distribution, and are invariant to the encoding of the data."""

import numpy as np
import pandas as pd
import pytest
from hazard_samples import (
    CAUSE,
    EVENT,
    FAST_PARAMS,
    N_ROWS,
    QUERY_TIMES,
    TIME,
    X,
    compute_true_survival,
    fit_competing_risks_model,
    fit_default_model,
)
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats
from statsmodels.duration.survfunc import CumIncidenceRight, SurvfuncRight

import splinehal as sh


@pytest.mark.parametrize("resolution", [1e-9, 0.5])
@pytest.mark.slow
def test_fit_without_covariates_matches_product_limit_estimates(resolution):
    # A row that is censored within a period was not observed until the end of that period.
    time = np.where(EVENT, np.ceil(TIME / resolution), np.floor(TIME / resolution)) * resolution
    query_times = np.array([0.5, 1, 1.5])
    model = sh.HALHazard().fit(None, sh.events(time, CAUSE))

    kaplan_meier = SurvfuncRight(time, EVENT)
    indices = np.searchsorted(kaplan_meier.surv_times, query_times, "right") - 1
    std_errors = kaplan_meier.surv_prob_se[indices]
    table = model.confint(times=query_times)
    assert (np.abs(table["prediction"] - kaplan_meier.surv_prob[indices]) < 1.2 * std_errors).all()
    assert_allclose(table["std_error"], std_errors, rtol=0.25)

    aalen_johansen = CumIncidenceRight(time, CAUSE)
    indices = np.searchsorted(aalen_johansen.times, query_times, "right") - 1
    incidence = model.predict_incidence(None, query_times, 2)[0]
    assert_allclose(incidence, aalen_johansen.cinc[1][indices], atol=0.02)


def test_default_fit_recovers_and_covers_crossing_hazards():
    model = fit_default_model()
    true_survival = compute_true_survival(X[:50])
    errors = model.predict_survival(X[:50], QUERY_TIMES) - true_survival
    assert np.sqrt(np.mean(errors**2)) < 0.05
    table = model.confint(X[:50], times=QUERY_TIMES)
    expected = true_survival.ravel()
    assert (table["conf_low"].le(expected) & table["conf_high"].ge(expected)).mean() > 0.85

    hazard_ratios = model.contrast(
        X, {"b": 1}, {"b": 0}, target="hazard", scale="ratio", times=[0.15, 1.2]
    )
    assert hazard_ratios["conf_high"][0] < 1 < hazard_ratios["conf_low"][1]

    band = model.average(X, times=QUERY_TIMES, simultaneous=True)
    mean_survival = compute_true_survival(X).mean(axis=0)
    assert band["conf_low"].le(mean_survival).all()
    assert band["conf_high"].ge(mean_survival).all()

    variance_fractions = model.anova().groupby("component")["share"].first()
    assert variance_fractions["b:time"] > 0.1
    assert variance_fractions.sum() == pytest.approx(1)
    assert model.importances_.set_index("column")["importance"]["b"] > 0.2
    assert stats.spearmanr(model.predict(X), X["a"])[0] > 0.6


@pytest.mark.parametrize("seed", [4, 6])
@pytest.mark.slow
def test_fit_converges_with_isolated_tied_events_at_end_of_follow_up(seed):
    """With these seeds, the fit diverges unless the last quadrature cell is refined.

    Both events lie after the last node of that cell, where the hazard does not enter the integral.
    """
    rng = np.random.default_rng(seed)
    time = np.r_[np.ceil(rng.exponential(3.5, 130)).clip(max=19), 33, 33]
    event = np.r_[rng.random(130) < 0.93, True, True]
    model = sh.HALHazard().fit(None, sh.events(time, event))
    assert model.converged_
    assert model.predict_hazard(None, np.linspace(0, 33, 331)).max() < 100
    kaplan_meier = SurvfuncRight(time, event)
    # The last Kaplan-Meier estimate is zero, and has no standard error.
    survival = model.predict_survival(None, kaplan_meier.surv_times[:-1])[0]
    errors = survival - kaplan_meier.surv_prob[:-1]
    assert (np.abs(errors) < 2 * kaplan_meier.surv_prob_se[:-1]).all()


@pytest.mark.slow
def test_density_of_censored_outcome_matches_normal_pdf():
    values = np.random.default_rng(3).normal(size=4000)
    y = sh.events(values.clip(max=1), values < 1, origin=-5)
    model = sh.HALHazard(inference=False).fit(None, y)
    grid = np.array([-1.5, -0.5, 0, 0.8])
    assert_allclose(model.predict_density(None, grid)[0], stats.norm.pdf(grid), atol=0.04)


@pytest.mark.parametrize("proportional", [False, True])
@pytest.mark.slow
def test_survival_with_events_at_time_zero_matches_kaplan_meier(proportional):
    time = np.where(np.arange(N_ROWS) < 50, 0, TIME)
    model = sh.HALHazard(terms="a", proportional=proportional).fit(X, sh.events(time, EVENT))
    kaplan_meier = SurvfuncRight(time, EVENT)
    indices = np.searchsorted(kaplan_meier.surv_times, [0.05, 0.5], "right") - 1
    mean_survival = model.predict_survival(X, [0.05, 0.5]).mean(axis=0)
    assert_allclose(mean_survival, kaplan_meier.surv_prob[indices], atol=0.025)


def test_fit_is_invariant_to_splitting_risk_intervals():
    params = {"terms": "a + h(b, time)", "method": "sieve", "order": 1, "knots": {"time": [0.5, 1]}}
    split_events = sh.events(
        np.r_[TIME / 3, TIME],
        np.r_[np.zeros(N_ROWS, int), EVENT],
        entry=np.r_[np.zeros(N_ROWS), TIME / 3],
        subject=np.tile(range(N_ROWS), 2),
    )
    model = sh.HALHazard(**params).fit(X, sh.events(TIME, EVENT))
    split_model = sh.HALHazard(**params).fit(pd.concat([X, X]), split_events)
    table = model.confint(X[:3], times=QUERY_TIMES)
    split_table = split_model.confint(X[:3], times=QUERY_TIMES)
    columns = ["estimate", "std_error"]
    assert_allclose(table[columns], split_table[columns], rtol=1e-3)


@pytest.mark.slow
def test_loaded_fit_is_invariant_to_cause_labels_units_and_row_order(tmp_path):
    labels = np.array(["none", "ill", "lost"])[CAUSE]
    y = sh.events(365 * TIME, labels, censored="none")[::-1]
    sh.HALHazard(**FAST_PARAMS).fit(X[::-1], y).save(tmp_path / "model.npz")
    loaded = sh.load(tmp_path / "model.npz")
    actual = loaded.confint(X[:3], target="incidence", times=365 * QUERY_TIMES, cause="lost")
    model = fit_competing_risks_model()
    expected = model.confint(X[:3], target="incidence", times=QUERY_TIMES, cause=2)
    assert_frame_equal(actual.drop(columns="time"), expected.drop(columns="time"), rtol=1e-4)


@pytest.mark.parametrize("proportional", [False, True])
@pytest.mark.slow
def test_frequency_weights_match_repeated_rows(proportional):
    def compute_intervals(table):
        model = sh.HALHazard(terms="b", proportional=proportional, weight_type="frequency")
        model.fit(table[["b"]], sh.events(table["time"], table["event"]), table.get("count"))
        return model.confint(X[["b"]][:4], times=[1, 2])

    table = X[["b"]].assign(time=np.ceil(2 * TIME), event=EVENT)
    frequency_table = table.value_counts().reset_index()
    assert_frame_equal(compute_intervals(table), compute_intervals(frequency_table), rtol=1e-5)


def test_error_reports_row_index_before_expansion_of_frequency_weights():
    table = pd.DataFrame({"b": [0, 1, np.inf, 1]})
    with pytest.raises(sh.InputError, match=r"infinite \(inf\) in row 2 "):
        sh.HALHazard(weight_type="frequency").fit(table, sh.events([1, 2, 3, 4]), [5, 5, 3, 1])


@pytest.mark.parametrize(
    ("covariates", "y", "params", "message"),
    [
        (X.assign(time=TIME), sh.events(TIME, EVENT), {}, "hazard's time axis"),
        (X, np.c_[TIME, EVENT], {}, "splinehal.events"),
        (
            X,
            sh.events(TIME, EVENT),
            {"proportional": True, "terms": "h(a, time)"},
            "proportional=False",
        ),
    ],
)
def test_invalid_fit_arguments_raise_input_error(covariates, y, params, message):
    with pytest.raises(sh.InputError, match=message):
        sh.HALHazard(**params).fit(covariates, y)


@pytest.mark.slow
def test_diverged_stack_member_is_removed():
    """The last two events are adjacent and follow a long gap, which rewards an unbounded fit."""
    time = np.r_[np.ceil(np.random.default_rng(3).exponential(15, 130)).clip(max=84), 141, 142]
    model = sh.HALHazard(inference=False).fit(None, sh.events(time))
    assert model.converged_
    assert model.cv_results_["weight"].sum() == pytest.approx(1)
    # With the diverged member, the hazard at this time is about 1e7.
    assert model.predict_hazard(None, [150]).item() < 1
