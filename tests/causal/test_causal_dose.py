"""Dose-response curves, against simulated data."""

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression

import splinehal as sh
from splinehal.causal import OverlapWarning, dose_response

LINEAR_MODELS = {"outcome_model": LinearRegression(), "treatment_model": LinearRegression()}
DOSES = np.linspace(-1.5, 1.5, 7)


def simulate_doses(curve=np.sin, n_rows=1000, seed=0):
    rng = np.random.default_rng(seed)
    w = rng.uniform(-1, 1, n_rows)
    a = 0.7 * w + rng.normal(size=n_rows)
    return pd.DataFrame({"w": w, "a": a, "y": curve(a) + 2 * w + rng.normal(0, 0.4, n_rows)})


def estimate_curve(data, **options):
    return dose_response(data, "y", "a", ["w"], **{"at": DOSES} | options)


def is_covered(table, expected):
    return ((table["conf_low"] <= expected) & (expected <= table["conf_high"])).to_numpy()


def test_simultaneous_band_covers_the_curve_and_its_slope():
    data = simulate_doses(seed=1)
    band = estimate_curve(data, simultaneous=True)
    pointwise = estimate_curve(data)
    assert (
        is_covered(band.table, np.sin(DOSES)).all() and is_covered(band.slope, np.cos(DOSES)).all()
    )
    assert band.table["std_error"].max() < 0.1 and band.slope["std_error"].max() < 0.5
    assert (band.table["conf_low"] < pointwise.table["conf_low"]).all()
    assert band.influence.sem().to_numpy() == pytest.approx(band.table["std_error"], rel=0.3)


def test_weights_correct_a_misspecified_outcome_model():
    data = simulate_doses(n_rows=3000)
    options = LINEAR_MODELS | {"outcome_model": DummyRegressor()}
    assert is_covered(estimate_curve(data, **options, simultaneous=True).table, np.sin(DOSES)).all()
    unweighted = estimate_curve(data, **options | {"treatment_model": DummyRegressor()})
    assert not is_covered(unweighted.table, np.sin(DOSES))[np.abs(DOSES) >= 1].any()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Poor overlap")
def test_intervals_have_nominal_coverage():
    tables = [
        estimate_curve(simulate_doses(n_rows=300, seed=seed), **LINEAR_MODELS, cv=2).table
        for seed in range(15)
    ]
    assert 0.92 < np.mean([is_covered(table, np.sin(DOSES)) for table in tables]) < 0.995


@pytest.mark.filterwarnings("ignore:Poor overlap")
def test_std_error_accounts_for_doses_assigned_by_cluster():
    """The standard error is at least that of the mean of the 40 cluster effects."""
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(40), 25)
    data = pd.DataFrame({"a": rng.uniform(-2, 2, 40)[site], "w": rng.random(1000), "site": site})
    data["y"] = data["a"] + rng.normal(size=40)[site] + rng.normal(0, 0.2, 1000)
    table = estimate_curve(data, **LINEAR_MODELS, groups="site", simultaneous=True).table
    assert is_covered(table, DOSES).all() and table["std_error"].min() > 40**-0.5


def test_interval_widens_at_a_discontinuity():
    table = estimate_curve(
        simulate_doses(lambda a: 2.0 * (a >= 0)), at=[0, 1], **LINEAR_MODELS
    ).table
    assert is_covered(table, 2).all() and is_covered(table, 0)[0]
    assert table["std_error"][1] < 0.2


@pytest.mark.filterwarnings("ignore:Poor overlap")
def test_unobserved_dose_has_a_wide_interval():
    data = simulate_doses().query("abs(a) > 0.8")
    table = estimate_curve(data, at=[1.2, 0, 9], **LINEAR_MODELS).table
    assert table["extrapolated"].tolist() == [False, True, True]
    assert table["std_error"][0] < 0.15 and (table["std_error"][1:] > data["y"].std() / 2).all()


def test_dose_unobserved_in_a_stratum_has_a_wide_interval():
    data = simulate_doses(n_rows=1500).query("w < 0.3 or a < 0.3")
    with pytest.warns(OverlapWarning):
        std_errors = estimate_curve(data, at=[-0.5, 1.5]).table["std_error"]
    assert std_errors[1] > 1.8 * std_errors[0]


def test_discrete_doses_match_their_group_means():
    rng = np.random.default_rng(0)
    a = rng.choice([0, 1, 2, 10], 2000)
    data = pd.DataFrame({"a": a, "y": rng.random(2000) < np.where(a == 1, 0.8, 0.2)})
    means = data.groupby("a")["y"].mean().to_numpy()
    curve = dose_response(data, "y", "a", [], reference=0, scale="ratio")
    assert curve.means["estimate"].to_numpy() == pytest.approx(means, abs=0.01)
    assert curve.table["estimate"].to_numpy() == pytest.approx(means / means[0], rel=0.03)
    assert curve.table["std_error"][0] == 0


def test_rescaling_the_dose_changes_only_the_slope():
    baseline = estimate_curve(simulate_doses(), **LINEAR_MODELS)
    rescaled = estimate_curve(
        simulate_doses().assign(a=lambda data: 1e6 + 50 * data["a"]),
        at=1e6 + 50 * DOSES,
        **LINEAR_MODELS,
    )
    for name in ("estimate", "std_error"):
        assert rescaled.table[name].to_numpy() == pytest.approx(baseline.table[name], abs=1e-5)
        assert 50 * rescaled.slope[name].to_numpy() == pytest.approx(baseline.slope[name], abs=1e-5)


@pytest.mark.parametrize(
    "columns, options, message",
    [
        ({"a": ["low", "mid", "high"] * 20}, {}, "must hold numbers.*use ate"),
        ({"a": [0, 1] * 30}, {}, "only 2 values"),
        ({}, {"at": [np.nan]}, "at has a value that is missing"),
        ({}, {"at": {"a": [1]}}, "at takes 1 to 500 numbers"),
        ({}, {"scale": "ratio"}, "Give a reference"),
        ({}, {"treatment_model": 0.5}, "must be a regressor"),
    ],
)
def test_invalid_input_raises(columns, options, message):
    with pytest.raises(sh.InputError, match=message):
        estimate_curve(simulate_doses(n_rows=60).assign(**columns), **options)
