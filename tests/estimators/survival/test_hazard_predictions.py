"""The predictions of a hazard model match closed forms and integrals of its hazard."""

import numpy as np
import pandas as pd
import pytest
from hazard_samples import (
    CAUSE,
    EVENT,
    N_ROWS,
    TIME,
    X,
    fit_competing_risks_model,
    fit_default_model,
)
from numpy.testing import assert_allclose
from scipy import integrate

import splinehal as sh


def test_constant_hazard_matches_closed_forms():
    t = 1.3
    entry = np.where(X["b"] > 0, TIME / 3, 0)
    y = sh.events(TIME, CAUSE, entry=entry)
    model = sh.HALHazard(terms="1 - time", variance="model").fit(None, y)
    event_counts = np.bincount(CAUSE)[1:]
    rates = event_counts / (TIME - entry).sum()
    closed_forms = {
        ("survival", None): lambda rates: np.exp(-rates.sum() * t),
        ("hazard", 2): lambda rates: rates[1],
        ("cumulative_hazard", 1): lambda rates: rates[0] * t,
        ("density", 1): lambda rates: rates[0] * np.exp(-rates.sum() * t),
        ("incidence", 2): lambda rates: rates[1] / rates.sum() * -np.expm1(-rates.sum() * t),
        ("restricted_mean", None): lambda rates: -np.expm1(-rates.sum() * t) / rates.sum(),
        ("median", None): lambda rates: np.log(2) / rates.sum(),
    }
    for (target, cause), compute_target in closed_forms.items():
        table = model.confint(target=target, cause=cause, times=None if target == "median" else t)
        value = compute_target(rates)
        # The delta method, in which each log rate has variance 1 / event count.
        gradient = [
            (compute_target(rates * np.exp(step)) - value) / 1e-7 for step in 1e-7 * np.eye(2)
        ]
        std_error = np.linalg.norm(gradient / np.sqrt(event_counts))
        actual = table[["prediction", "estimate", "std_error"]]
        assert_allclose(actual, [[value, value, std_error]], rtol=1e-4)
    mean_events = rates[0] / rates[1] * -np.expm1(-rates[1] * t)
    assert_allclose(model.predict_mean_events(None, t, terminal=2), mean_events)
    assert_allclose(model.predict_quantile(None, 1 - 1e-9), -np.log(1e-9) / rates.sum(), rtol=1e-6)
    log_likelihood = event_counts @ np.log(rates) - event_counts.sum()
    assert model.score(None, y) == pytest.approx(log_likelihood / N_ROWS)


def test_survival_functions_match_integrals_of_hazard():
    model = fit_competing_risks_model()
    grid = np.linspace(0, 2, 4001)
    rows = X[:3]
    hazards = [model.predict_hazard(rows, grid, cause) for cause in (1, 2)]
    survival = np.exp(-integrate.cumulative_trapezoid(sum(hazards), grid, initial=0))
    assert_allclose(model.predict_survival(rows, grid), survival, atol=1e-6)
    incidences = [model.predict_incidence(rows, 2, cause)[:, 0] for cause in (1, 2)]
    expected_incidences = [np.trapezoid(hazard * survival, grid) for hazard in hazards]
    assert_allclose(incidences, expected_incidences, atol=2e-5)
    assert_allclose(sum(incidences) + model.predict_survival(rows, 2)[:, 0], 1, atol=1e-12)
    restricted_means = model.predict_restricted_mean(rows, 2)[:, 0]
    assert_allclose(restricted_means, np.trapezoid(survival, grid), atol=2e-5)
    medians = model.predict_quantile(rows)
    assert_allclose(model.predict_survival(rows, medians).diagonal(), 0.5, atol=2e-5)


def test_times_after_follow_up_are_flagged_and_have_larger_std_error():
    times = [TIME.max(), 2 * TIME.max()]
    table = fit_default_model().confint(X[:1], target="hazard", times=times, scale="link")
    assert table["extrapolated"].tolist() == [False, True]
    assert table["std_error"].iloc[1] > 1 + table["std_error"].iloc[0]


def test_time_varying_covariates_sum_cumulative_hazards_of_their_intervals():
    model = fit_default_model()
    rows = pd.DataFrame({"a": [0.5, 0.0, -0.5], "b": [0, 1, 1]})
    interval_params = {"entry": [0, 0, 0.4], "subject": ["p", "q", "p"]}
    cumulative_hazards = model.predict_cumulative_hazard(rows, [0.4, 1.5])
    subject_p = cumulative_hazards[0, 0] + cumulative_hazards[2, 1] - cumulative_hazards[2, 0]
    subject_q = cumulative_hazards[1, 1]
    survival = model.predict_survival(rows, 1.5, **interval_params)[:, 0]
    assert_allclose(survival, np.exp([-subject_p, -subject_q]), rtol=1e-4)
    table = model.confint(rows, times=1.5, **interval_params)
    assert table.index.tolist() == ["p", "q"]
    expected = model.confint(rows[1:2], times=1.5)
    assert_allclose(table.iloc[1, :-1].astype(float), expected.iloc[0, :-1].astype(float))


def test_hazard_is_zero_before_first_entry():
    y = sh.events(10 + TIME, EVENT, entry=np.full(N_ROWS, 10))
    model = sh.HALHazard(terms="1 - time").fit(None, y)
    table = model.confint(target="density", times=[5, 10])
    assert_allclose(table["prediction"], [0, EVENT.sum() / TIME.sum()])
    assert table["extrapolated"].tolist() == [True, False]
    late_entry_median = model.predict_quantile(None, entry=500)
    assert_allclose(late_entry_median, 490 + model.predict_quantile(None), atol=1e-6)


@pytest.mark.parametrize(
    ("method_name", "arguments", "message"),
    [
        ("predict_incidence", (1,), "needs a cause"),
        ("predict_hazard", (1, 3), "cause must be among 1, 2"),
        ("predict_survival", (-1,), "from 0 on"),
    ],
)
def test_invalid_prediction_arguments_raise_input_error(method_name, arguments, message):
    predict = getattr(fit_competing_risks_model(), method_name)
    with pytest.raises(sh.InputError, match=message):
        predict(X, *arguments)
