"""Event outcomes: recurrent events, marks, structured arrays and validation."""

import numpy as np
import pandas as pd
import pytest
from hazard_samples import (
    CAUSE,
    EVENT,
    FAST_PARAMS,
    N_ROWS,
    TIME,
    X,
    fit_default_model,
)
from numpy.testing import assert_allclose
from scipy import stats

import splinehal as sh


def test_mean_recurrent_events_have_subject_level_std_error():
    rng = np.random.default_rng(1)
    counts = rng.poisson(4 * rng.gamma(1, size=150))
    exits_by_subject = [np.r_[np.sort(rng.uniform(0, 2, count)), 2] for count in counts]
    time = np.concatenate(exits_by_subject)
    entry = np.concatenate([np.r_[0, exits[:-1]] for exits in exits_by_subject])
    y = sh.events(time, time < 2, entry=entry, subject=np.arange(150).repeat(counts + 1))
    model = sh.HALHazard().fit(None, y)
    assert list(model.summary().tables)[-1].startswith("Mean number of events")
    actual = model.confint(target="mean_events", times=2)[["estimate", "std_error"]]
    assert_allclose(actual, [[counts.mean(), stats.sem(counts)]], rtol=0.15)


def test_summary_counts_recurrent_events_until_terminal_event():
    time = np.random.default_rng(0).exponential(size=(60, 3)).cumsum(axis=1)
    entry = np.c_[np.zeros(60), time[:, :2]]
    causes = np.tile(["relapse", "relapse", "death"], 60)
    subject = np.arange(60).repeat(3)
    y = sh.events(time.ravel(), causes, entry=entry.ravel(), subject=subject, censored=0)
    model = sh.HALHazard(inference=False, **FAST_PARAMS).fit(None, y)
    summary = model.summary()
    table = summary.tables["Mean number of events"].query("cause == 'relapse'")
    expected = model.predict_mean_events(None, table["time"], terminal="death")[0]
    assert_allclose(table["prediction"], expected)
    assert "'death', so it ends the count" in str(summary)
    assert "Survival" not in str(summary)


def test_categorical_marks_become_causes():
    marks = np.array([None, "x", "y"])[CAUSE]
    model = sh.HALHazard(**FAST_PARAMS).fit(X, sh.events(TIME, EVENT, mark=marks))
    assert model.causes_.tolist() == ["x", "y"]


@pytest.mark.slow
def test_numeric_marks_have_a_conditional_density():
    marks = np.where(EVENT, 3 * X["a"] + np.random.default_rng(2).normal(size=N_ROWS), np.nan)
    model = sh.HALHazard(inference=False, **FAST_PARAMS).set_params(terms="h(a)")
    model.fit(X.assign(name=X.index.astype(str)), sh.events(TIME, EVENT, mark=marks))
    means = model.mark_density_.predict(pd.DataFrame({"a": [-0.5, 0.5], "time": 0.5}))
    assert_allclose(means, [-1.5, 1.5], atol=0.35)


@pytest.mark.slow
def test_structured_array_may_have_any_field_names():
    model = fit_default_model()
    y = np.array(list(zip(EVENT, TIME, strict=True)), [("dead", "?"), ("days", "<f8")])
    assert model.score(X, y) == model.score(X, sh.events(TIME, np.where(EVENT, 2, 1), censored=1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"event": [1, 2, 2]}, "censored="),
        ({"event": ["dead", "alive", "dead"]}, "censored="),
        ({"event": ["dead", "alive", "dead"], "censored": "Alive"}, "not among the values"),
        ({"event": [0.5, 1.5, 2.2]}, "time comes first"),
        ({"time": [1, -2, 3]}, "time is negative in row 1"),
        ({"time": [1, np.nan, 3]}, "time is missing .* row 1"),
        ({"entry": [0, 0, 4]}, "time is before entry in row 2"),
        ({"entry": [0, 0, 0.5], "subject": [1, 2, 1]}, "overlap in rows 0, 2"),
        ({"event": [0, 0, 0]}, "no events"),
        ({"event": [0, 1]}, "one for each"),
    ],
)
def test_invalid_events_raise_input_error(arguments, message):
    valid_arguments = {"time": [1, 2, 3], "event": [1, 0, 1]}
    with pytest.raises(sh.InputError, match=message):
        sh.HALHazard().fit(None, sh.events(**valid_arguments | arguments))
