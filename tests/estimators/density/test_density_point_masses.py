"""The cdf, quantiles and draws assign the probability of the ties at a bound to that bound."""

import numpy as np
import pandas as pd
import pytest
from command_line import parse_csv_output
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import integrate

import splinehal as sh

N_ROWS = 400
N_DRAWS = 4000
RNG = np.random.default_rng(0)
X = pd.DataFrame({"group": np.resize(["u", "v"], N_ROWS)})
IS_TIED = RNG.random(N_ROWS) < np.where(X["group"] == "u", 0.2, 0.5)
COSTS = np.where(IS_TIED, 0, RNG.exponential(100, N_ROWS))
SCORES = 1000 - COSTS
TIE_PROPORTION = IS_TIED.mean()
GROUP_TIE_PROPORTIONS = pd.Series(IS_TIED).groupby(X["group"]).mean().to_numpy()
# The binomial standard errors of these proportions.
STD_ERROR = np.sqrt(TIE_PROPORTION * (1 - TIE_PROPORTION) / N_ROWS)
GROUP_STD_ERRORS = np.sqrt(GROUP_TIE_PROPORTIONS * (1 - GROUP_TIE_PROPORTIONS) / (N_ROWS / 2))
# Three times the largest standard error of a proportion of `N_DRAWS` draws.
DRAW_TOLERANCE = 1.5 / np.sqrt(N_DRAWS)
VALUE_COLUMNS = ["prediction", "estimate", "conf_low", "conf_high"]


@pytest.fixture(scope="module")
def lower_bound_model():
    return sh.HALDensity().fit(COSTS)


@pytest.fixture(scope="module")
def upper_bound_model():
    return sh.HALDensity().fit(SCORES)


@pytest.fixture(scope="module")
def conditional_model():
    return sh.HALConditionalDensity(cv=3).fit(X, COSTS)


def assert_matches_tie_proportion(table):
    (row,) = table.itertuples()
    assert_allclose([row.prediction, row.estimate], TIE_PROPORTION, atol=STD_ERROR)
    # The standard error includes the bias of the prediction, which may equal STD_ERROR.
    assert 0.8 * STD_ERROR < row.std_error < np.sqrt(2) * STD_ERROR
    assert row.conf_low < TIE_PROPORTION < row.conf_high


def test_cdf_jumps_by_tie_proportion_at_lower_bound(lower_bound_model):
    assert lower_bound_model.cdf([-1e-9]) == 0
    assert lower_bound_model.cdf([0]) == pytest.approx(TIE_PROPORTION, abs=STD_ERROR)
    assert_matches_tie_proportion(lower_bound_model.confint([0], target="cdf"))
    tail = lower_bound_model.confint([0], target="tail")["prediction"]
    assert_allclose(tail, 1 - lower_bound_model.cdf([0]))


def test_cdf_jumps_by_tie_proportion_at_upper_bound(upper_bound_model):
    assert upper_bound_model.cdf([1000]) == 1
    assert upper_bound_model.cdf([1000 - 1e-9]) == pytest.approx(1 - TIE_PROPORTION, abs=STD_ERROR)
    assert_matches_tie_proportion(upper_bound_model.confint([1000 - 1e-9], target="tail"))


@pytest.mark.parametrize(
    ("model_name", "values", "bound", "tied_levels"),
    [
        ("lower_bound_model", COSTS, 0, [0.01, 0.25]),
        ("upper_bound_model", SCORES, 1000, [0.75, 0.99]),
    ],
    ids=["lower", "upper"],
)
def test_quantiles_and_draws_within_point_mass_equal_bound(
    request, model_name, values, bound, tied_levels
):
    model = request.getfixturevalue(model_name)
    assert_array_equal(np.quantile(values, tied_levels), bound)
    assert_array_equal(model.quantile(tied_levels), bound)
    assert_array_equal(model.confint(target="quantile", q=tied_levels)[VALUE_COLUMNS], bound)

    (median,) = model.confint(target="quantile", q=0.5).itertuples()
    assert median.conf_low < np.median(values) < median.conf_high
    assert not median.conf_low <= bound <= median.conf_high

    drawn_proportion = np.mean(model.sample(N_DRAWS, random_state=0) == bound)
    assert drawn_proportion == pytest.approx(TIE_PROPORTION, abs=STD_ERROR + DRAW_TOLERANCE)


def test_loaded_model_keeps_point_masses_at_both_bounds(tmp_path):
    values = np.random.default_rng(0).normal(size=N_ROWS).clip(-0.5, 1)
    sh.HALDensity().fit(values).save(tmp_path / "model.npz")
    loaded = sh.load(tmp_path / "model.npz")
    expected = [np.mean(values == -0.5), np.mean(values < 1)]
    assert_allclose(loaded.cdf([-0.5, 1 - 1e-9]), expected, atol=0.03)
    assert_array_equal(loaded.quantile([0.2, 0.95]), [-0.5, 1])


def test_conditional_point_mass_matches_tie_proportion_of_each_group(conditional_model):
    rows = X[:2]
    probabilities = conditional_model.cdf(rows, 0)
    assert (np.abs(probabilities - GROUP_TIE_PROPORTIONS) < 2 * GROUP_STD_ERRORS).all()
    table = conditional_model.confint(rows, 0, target="cdf")
    assert_allclose(table["prediction"], probabilities)
    # Smoothing of the peak biases the estimate of the larger proportion by two standard errors.
    assert (np.abs(table["estimate"] - GROUP_TIE_PROPORTIONS) < 3 * GROUP_STD_ERRORS).all()
    assert_allclose(table["std_error"], GROUP_STD_ERRORS, rtol=0.2)
    draws = conditional_model.sample(rows, N_DRAWS, random_state=0)
    assert_allclose((draws == 0).mean(axis=1), probabilities, atol=DRAW_TOLERANCE)


def test_conditional_quantile_equals_bound_only_within_point_mass(conditional_model):
    assert GROUP_TIE_PROPORTIONS[0] < 0.33 < GROUP_TIE_PROPORTIONS[1]
    assert (conditional_model.quantile(X[:2], 0.33) == 0).tolist() == [False, True]
    table = conditional_model.confint(X[1:2], target="quantile", q=0.33)
    assert_array_equal(table[VALUE_COLUMNS], 0)


def test_loaded_conditional_model_keeps_point_mass(conditional_model, tmp_path):
    conditional_model.save(tmp_path / "model.npz")
    actual = sh.load(tmp_path / "model.npz").confint(X[:2], 0, target="cdf")
    assert_frame_equal(actual, conditional_model.confint(X[:2], 0, target="cdf"))


def test_unbounded_density_has_no_point_mass():
    model = sh.HALDensity(support=(None, None), inference=False).fit(COSTS)
    grid = np.linspace(-1, 1, 201)
    expected = integrate.cumulative_trapezoid(model.pdf(grid), grid, initial=0)
    assert_allclose(model.cdf(grid) - model.cdf(grid[:1]), expected, atol=1e-6)
    q = [0.01, 0.1, 0.25]
    assert_allclose(model.cdf(model.quantile(q)), q, rtol=1e-6)
    assert len(np.unique(model.sample(N_DRAWS, random_state=0))) == N_DRAWS


def test_bound_without_ties_has_no_point_mass():
    model = sh.HALDensity(support=(0, None), inference=False).fit(COSTS[~IS_TIED])
    assert model.cdf([0]) == 0
    assert model.quantile(1e-6) > 0


def test_command_assigns_point_mass_to_bound(lower_bound_model, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lower_bound_model.save("model.npz")
    cdf = parse_csv_output(run("predict model.npz --target cdf --at 0"))["prediction"]
    assert_allclose(cdf, TIE_PROPORTION, atol=STD_ERROR)
    table = parse_csv_output(run("predict model.npz --target cdf --at 0 --interval"))
    assert_matches_tie_proportion(table)
    quantiles = parse_csv_output(run("predict model.npz --target quantile --q 0.25"))["prediction"]
    assert_array_equal(quantiles, 0)


def test_mixture_at_unseen_level_draws_the_bound_with_its_probability(conditional_model):
    row = pd.DataFrame({"group": ["new"]})
    with pytest.warns(sh.DataWarning):
        expected = conditional_model.cdf(row, [0]).item()
    with pytest.warns(sh.DataWarning):
        draws = conditional_model.sample(row, 1000, random_state=0)
    assert np.mean(draws == 0) == pytest.approx(expected, abs=2 * DRAW_TOLERANCE)


def test_joint_density_draws_the_bound():
    table = pd.DataFrame({"cost": COSTS, "noise": np.random.default_rng(1).random(N_ROWS)})
    model = sh.HALDensity(terms="h(cost) + h(noise)", order=0, inference=False).fit(table)
    draws = model.sample(N_DRAWS, random_state=0)
    assert np.mean(draws[:, 0] == 0) == pytest.approx(TIE_PROPORTION, abs=3 * STD_ERROR)
