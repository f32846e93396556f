import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import splinehal as sh
from splinehal.inference.config import InferenceConfig
from splinehal.inference.debiasing import debias_gradient
from splinehal.model.working_model import Shrinkage

CONFIG = InferenceConfig()
ARMS = ({"arm": 1}, {"arm": 0})


def fit_dense_ridge(X, y, penalties, detection_limits):
    inverse_hessian = np.linalg.inv(X.T @ X + np.diag(penalties))
    factor = np.linalg.cholesky(inverse_hessian)
    return Shrinkage(
        inverse_hessian @ X.T @ y, penalties, factor, np.ones(len(penalties)), detection_limits
    )


def test_debiased_estimate_and_variance_are_those_of_a_refit_with_lifted_penalties():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 6))
    X[:, 1] = 0.8 * X[:, 0] + 0.6 * X[:, 1]
    y = X @ np.full(6, 0.1) + rng.normal(size=2000)
    penalties = np.full(6, 20_000.0)
    limits = np.full(6, 2000**-0.5)
    shrinkage = fit_dense_ridge(X, y, penalties, limits)
    debiased = debias_gradient(shrinkage, np.eye(6)[:1], CONFIG)

    # Only the queried column and its confounder are unbalanced.
    penalties = np.r_[np.full(2, 2000 / CONFIG.relaxed_snr), penalties[2:]]
    refit = fit_dense_ridge(X, y, penalties, limits)
    assert shrinkage.parameters[0] + debiased.shift[0] == pytest.approx(refit.parameters[0])
    variance = np.sum((debiased.gradient @ shrinkage.inverse_factor) ** 2)
    variance += debiased.covariance_change.item()
    assert variance == pytest.approx(np.sum(refit.inverse_factor[0] ** 2))


def test_unidentified_quantity_gets_a_wide_finite_interval():
    X = np.ones((100, 2))
    shrinkage = fit_dense_ridge(X, np.zeros(100), np.array([0.0, 1e4]), np.array([0.0, 0.1]))
    debiased = debias_gradient(shrinkage, np.array([[0.0, 1.0]]), CONFIG)
    variance = np.sum((debiased.gradient @ shrinkage.inverse_factor) ** 2)
    assert variance + debiased.covariance_change.item() == pytest.approx(CONFIG.relaxed_snr / 100)


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(500, 5))).add_prefix("x")
    X = X.assign(arm=rng.integers(0, 2, 500), site=rng.choice(["a", "b", "c"], 500))
    y = X["x0"] + X["x1"] + X["arm"] * (0.3 + 0.2 * (X["site"] == "c")) + rng.normal(size=500)
    return X, y, sh.HALRegressor(order=1, max_degree=2, n_knots={1: 4, 2: 2}).fit(X, y)


def test_weak_differences_between_subgroups_match_least_squares(trial):
    X, y, model = trial
    table = model.contrast(X, *ARMS, by="site", compare_groups=True)
    assert table[["site", "site_reference"]].to_numpy().tolist() == [["b", "a"], ["c", "a"]]
    expected = smf.ols("y ~ x0 + x1 + arm * site", X.assign(y=y)).fit()
    names = ["arm:site[T.b]", "arm:site[T.c]"]
    assert_allclose(table["estimate"], expected.params[names], atol=0.08)
    assert_allclose(table["std_error"], expected.bse[names], rtol=0.15)


def test_comparison_of_subgroups_is_the_functional_of_their_cells(trial):
    X, _, model = trial
    rows = X[X["site"] != "b"]
    is_last = (rows["site"] == "c").to_numpy()
    weights = np.where(is_last, 1 / is_last.sum(), -1 / (~is_last).sum())
    cells = pd.concat([rows.assign(arm=1), rows.assign(arm=0)])
    functional = model.functional(cells, lambda means: np.r_[weights, -weights] @ means)
    table = model.contrast(rows, *ARMS, by="site", compare_groups=True)
    assert table["estimate"].item() == pytest.approx(functional["estimate"].item(), abs=0.03)
    assert table["std_error"].item() == pytest.approx(functional["std_error"].item(), rel=0.02)


def test_comparison_of_subgroups_is_the_difference_of_their_contrasts(trial):
    X, _, model = trial
    estimates = model.contrast(X, *ARMS, by="site")["estimate"].to_numpy()
    table = model.contrast(X, *ARMS, by="site", compare_groups=True)
    assert_allclose(table["estimate"], estimates[1:] - estimates[0])


def test_mean_slope_in_a_count_does_not_depend_on_the_curve_between_integers():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"count": rng.poisson(2, 1000)})
    y = X["count"] + rng.normal(size=1000)
    table = sh.HALRegressor(order=1).fit(X, y).derivative(X, "count", average=True)
    expected = smf.ols("y ~ count", X.assign(y=y)).fit().bse["count"]
    assert table["std_error"].item() < 2.5 * expected


def test_loaded_model_gives_the_same_debiased_contrasts(trial, tmp_path):
    X, _, model = trial
    model.save(tmp_path / "model.npz")
    table = sh.load(tmp_path / "model.npz").contrast(X, *ARMS, by="site")
    assert_frame_equal(table, model.contrast(X, *ARMS, by="site"))


def test_comparison_of_groups_needs_two_subgroups(trial):
    X, _, model = trial
    with pytest.raises(sh.InputError, match="compare_groups.*two subgroups.*by"):
        model.contrast(X, *ARMS, compare_groups=True)


def test_comparison_of_hazard_ratios_is_their_ratio():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"arm": rng.integers(0, 2, 300), "marker": rng.integers(0, 2, 300)})
    y = sh.events(rng.exponential(np.exp(X["arm"] * X["marker"])), np.ones(300, bool))
    model = sh.HALHazard(terms="arm + marker + arm:marker", proportional=True).fit(X, y)
    options = {"target": "hazard", "times": [0.5, 1.0], "scale": "ratio", "by": "marker"}
    table = model.contrast(X, *ARMS, compare_groups=True, **options)
    expected = model.coef_table(exponentiate=True).set_index("term").loc["arm:marker"]
    for name in "estimate", "conf_low", "conf_high":
        assert_allclose(table[name], expected[name], rtol=1e-3)
