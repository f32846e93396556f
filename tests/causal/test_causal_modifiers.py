"""Conditional effects and rules, against simulated data."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

import splinehal as sh
from splinehal.causal import OverlapWarning, cate, optimal_rule

ROLES = ("y", "a", ["u", "v", "sex"])
GRID = pd.DataFrame({"u": np.linspace(-0.9, 0.9, 7)})
STRICT_MODELS = {
    "outcome_model": LinearRegression(),
    "treatment_model": 0.5,
    "effect_model": sh.HALRegressor(terms="u + sex", handle_unknown="error"),
}


def simulate_heterogeneous(effect, n_rows=800, seed=0):
    rng = np.random.default_rng(seed)
    u, v = rng.uniform(-1, 1, (2, n_rows))
    data = pd.DataFrame({"u": u, "v": v, "sex": rng.choice(["F", "M"], n_rows)})
    data["a"] = rng.binomial(1, expit(u * v + v))
    return data.assign(y=data["a"] * effect(u) + 2 * v + rng.normal(0, 0.5, n_rows))


def test_cate_returns_a_regressor_whose_band_covers_the_effect(tmp_path):
    data = simulate_heterogeneous(lambda u: 2 * u**2)
    model = cate(data, *ROLES, modifiers="u")
    band = model.confint(GRID, simultaneous=True)
    expected = 2 * GRID["u"] ** 2
    assert ((band["conf_low"] < expected) & (expected < band["conf_high"])).all()
    assert np.abs(band["prediction"] - expected).max() < 0.25
    model.save(tmp_path / "effect.npz")
    assert type(model) is sh.HALRegressor
    assert sh.load(tmp_path / "effect.npz").predict(data) == pytest.approx(model.predict(data))
    reversed_model = cate(data, *ROLES, modifiers="u", reference=1)
    assert reversed_model.predict(GRID) == pytest.approx(-model.predict(GRID), abs=0.1)


@pytest.mark.parametrize("modifier, at", [("sex", ["F", "M"]), ("u", [-0.5, 0.8])])
def test_cate_interval_is_wide_in_an_untreated_region(modifier, at):
    data = simulate_heterogeneous(lambda u: 0 * u)
    is_untreated = data["sex"] == "M" if modifier == "sex" else data["u"] > 0.4
    data.loc[is_untreated, "a"] = 0
    with pytest.warns(OverlapWarning):
        model = cate(data, *ROLES, modifiers=modifier)
    std_errors = model.confint(pd.DataFrame({modifier: at}))["std_error"]
    assert std_errors[0] < 0.2 and std_errors[1] > 0.5
    assert model.anova()["std_error"].max() > 0.25


def test_rule_recovers_the_optimal_policy_and_its_value():
    """The best rule treats where u is positive, and gains the mean of 2u there, which is 0.5."""
    data = simulate_heterogeneous(lambda u: 2 * u)
    data["a"] = data["a"].map({0: "old", 1: "young"})
    rule = pickle.loads(pickle.dumps(optimal_rule(data, *ROLES, modifiers=["u", "sex"])))
    assert np.mean(rule.predict(data) == np.where(data["u"] > 0, "young", "old")) > 0.95
    assert rule.table["quantity"].tolist() == ["value", "gain over old", "gain over young"]
    assert (np.abs(rule.table["estimate"] - 0.5) < 3 * rule.table["std_error"]).all()
    assert rule.table["std_error"].max() < 0.07
    with pytest.warns(sh.DataWarning, match="the level 'X' in 'sex'") as record:
        assert rule.predict(GRID[::6].assign(sex="X")).tolist() == ["old", "young"]
    assert len(record) == 1
    strict_rule = optimal_rule(data, *ROLES, **STRICT_MODELS, cv=2)
    with pytest.raises(sh.InputError, match="unknown level 'X'"):
        strict_rule.predict(data.assign(sex="X"))


def test_rule_minimizes_the_outcome_over_three_arms():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"u": rng.uniform(-1, 1, 900), "a": rng.integers(-1, 2, 900)})
    data["y"] = (data["u"] - data["a"]) ** 2 + rng.normal(0, 0.2, 900)
    options = {"better": "lower", "treatment_model": [1 / 3] * 3}
    rule = optimal_rule(data, "y", "a", "u", **options, effect_model=LinearRegression())
    assert rule.predict(pd.DataFrame({"u": [-0.9, 0, 0.9]})).tolist() == [-1, 0, 1]
    assert rule.table["estimate"][0] == pytest.approx(1 / 12, abs=0.035)
    assert rule.means["share"].tolist() == pytest.approx([0.25, 0.5, 0.25], abs=0.05)


def test_overfitted_rule_has_no_gain():
    """Evaluated on its training rows, this rule would have a gain of about 0.4."""
    data = simulate_heterogeneous(lambda u: 0 * u, n_rows=2000)
    options = {"outcome_model": LinearRegression(), "effect_model": KNeighborsRegressor(1)}
    gains = optimal_rule(data, *ROLES, **options).table[1:]
    assert gains["estimate"].abs().max() < 0.06


@pytest.mark.parametrize(
    "columns, options, message",
    [
        ({}, {"modifiers": ["y"]}, "modifiers names 'y', which covariates does not"),
        ({}, {"modifiers": []}, "no modifiers"),
        ({"a": [0, 1, 2] * 20}, {}, "Set treated"),
        ({}, {"treated": 1, "reference": 1}, "both 1"),
        ({}, {"effect_model": sh.HALRegressor(family="quantile")}, "Gaussian family"),
    ],
)
def test_invalid_input_raises(columns, options, message):
    with pytest.raises(sh.InputError, match=message):
        cate(simulate_heterogeneous(np.sin, 60).assign(**columns), *ROLES, **options)
