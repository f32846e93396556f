"""Hazards that are averaged over rows match closed forms and the averaged survival curve."""

import numpy as np
import pytest
from hazard_samples import CAUSE, EVENT, N_ROWS, TIME, X
from numpy.testing import assert_allclose

import splinehal as sh

ARMS = ({"b": 1}, {"b": 0})
COLUMNS = ["estimate", "std_error"]


@pytest.fixture(scope="module")
def model():
    return sh.HALHazard(terms="a + b - time").fit(X, sh.events(TIME, EVENT))


def test_hazard_ratio_under_proportional_hazards_is_the_coefficient(model):
    expected = model.coef_table(exponentiate=True).set_index("term").loc[["b", "b"], COLUMNS]
    for target in "hazard", "cumulative_hazard":
        table = model.contrast(X, *ARMS, target=target, times=[0.5, 2], scale="ratio")
        assert_allclose(table[COLUMNS], expected, rtol=1e-6)


@pytest.mark.parametrize("at, marginal", [(None, False), ({"a": 1}, True)])
def test_cumulative_hazard_is_that_of_the_average_survival_curve(model, at, marginal):
    options = {"times": [0.5, 2], "by": "b"}
    table = model.average(X, at, target="cumulative_hazard", marginal=marginal, **options)
    survival = model.average(X, at, **options)
    assert_allclose(table["estimate"], -np.log(survival["estimate"]), rtol=1e-3)
    assert_allclose(table["std_error"], survival["std_error"] / survival["estimate"], rtol=1e-3)


def test_cause_specific_hazard_is_the_average_density_over_the_average_survival():
    model = sh.HALHazard(terms="a + b - time").fit(X, sh.events(TIME, CAUSE))
    table = model.average(X, ARMS[0], target="hazard", cause=2, times=2, marginal=True)
    rows = X.assign(b=1)
    expected = model.predict_density(rows, 2, 2).mean() / model.predict_survival(rows, 2).mean()
    assert table["estimate"].item() == pytest.approx(expected)


def test_recurrent_events_do_not_remove_rows_from_the_population():
    subjects = np.arange(N_ROWS) // 2
    entry = np.where(np.arange(N_ROWS) % 2, np.roll(TIME, 1), 0)
    y = sh.events(entry + TIME, EVENT, entry=entry, subject=subjects)
    model = sh.HALHazard(terms="a - time").fit(X, y)
    table = model.average(X, target="hazard", times=2)
    assert table["estimate"].item() == pytest.approx(model.predict_hazard(X, 2).mean())


def test_marginal_is_rejected_for_other_targets(model):
    with pytest.raises(sh.InputError, match="marginal applies only to a hazard"):
        model.average(X, times=1, marginal=True)
