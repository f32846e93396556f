"""Cross-validation selects the order, degree, basis size, penalty and stacking weights."""

import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose

import splinehal as sh


@pytest.mark.slow
@pytest.mark.parametrize("search", ["auto", "paper"])
def test_selected_order_is_zero_for_steps_and_high_for_a_smooth_function(search):
    def select_order(X, true_mean, seed):
        y = samples.draw_outcome("gaussian", true_mean, seed)
        return sh.HALRegressor(search=search, inference=False).fit(X, y).order_

    step_orders = []
    smooth_orders = []
    for seed in range(5):
        X = samples.make_uniform_features(2000, "a", seed)
        step_orders.append(select_order(X, 1.0 * (X["a"] > 0.3) - 2 * (X["a"] > 0.7), seed))
        smooth_orders.append(select_order(X, 2 * np.sin(6 * X["a"]), seed))
    assert step_orders.count(0) >= 3
    assert sum(order >= 2 for order in smooth_orders) >= 3


def test_default_search_finds_an_interaction_without_main_effects():
    X = samples.make_uniform_features(500, "abcd")
    true_mean = 12 * (X["a"] - 0.5) * (X["d"] - 0.5)
    model = sh.HALRegressor(inference=False).fit(X, samples.draw_outcome("gaussian", true_mean))
    assert model.max_degree_ >= 2
    assert np.std(model.predict(X) - true_mean) < 0.12


def test_grid_search_lists_every_combination_and_fits_the_lowest_risk():
    X, y = samples.make_dataset(n_rows=300)
    model = sh.HALRegressor(order=[0, 2], max_degree=[1, 2], n_knots=6, inference=False).fit(X, y)
    results = model.cv_results_.set_index(["order", "max_degree"])
    assert sorted(results.index) == [(0, 1), (0, 2), (2, 1), (2, 2)]
    selected_combination = (model.order_, model.max_degree_)
    assert results["risk"].idxmin() == results["weight"].idxmax() == selected_combination
    refit = sh.HALRegressor(order=model.order_, max_degree=model.max_degree_, n_knots=6).fit(X, y)
    assert_allclose(model.predict(X), refit.predict(X), atol=1e-8)
    assert_allclose([model.cv_risk_, results["risk"].min()], refit.cv_risk_)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "multinomial"])
def test_stack_is_a_convex_combination_no_worse_than_its_best_candidate(family):
    model = samples.make_estimator(family, inference=False).fit(*samples.make_dataset(family, 300))
    results = model.cv_results_
    assert results["weight"].min() >= 0
    assert_allclose(results["weight"].sum(), 1)
    assert model.cv_risk_ <= results["risk"].min() * (1 + 1e-3)


@pytest.mark.parametrize("order", range(4))
def test_regularization_path_extends_below_the_selected_alpha(order):
    X = samples.make_uniform_features(400, "a")
    true_mean = np.sin(14 * X["a"])
    y = samples.draw_outcome("gaussian", true_mean)
    model = sh.HALRegressor(order=order, n_knots=60, inference=False).fit(X, y)
    path = model.cv_path_
    assert_allclose(path["alpha"][path["risk"].idxmin()], model.alpha_)
    assert path["alpha"].min() < model.alpha_
    assert np.std(model.predict(X) - true_mean) < 0.15


@pytest.mark.parametrize("sieve", ["tensor", "sparse"])
def test_selected_sieve_is_larger_for_an_oscillating_function(sieve):
    X = samples.make_uniform_features(400, "a")
    term_counts = []
    for true_mean in X["a"], np.sin(20 * X["a"]):
        model = sh.HALRegressor(method="sieve", order=1, sieve=sieve, inference=False)
        model.fit(X, samples.draw_outcome("gaussian", true_mean))
        assert np.std(model.predict(X) - true_mean) < 0.15
        term_counts.append(model.cv_results_.query("weight == 1")["n_terms"].item())
    assert term_counts[0] < 7 < term_counts[1]


def test_cross_validated_error_is_not_optimistic_on_pure_noise():
    X = samples.make_uniform_features(200, "abcdefghijklmnopqrst")
    y = np.random.default_rng(1).normal(size=200)
    model = sh.HALRegressor(inference=False).fit(X, y)
    assert np.mean(model.out_of_fold()["residual"] ** 2) > 0.93 * y.var()
    assert model.predict(X).std() < 0.3
