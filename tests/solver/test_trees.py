"""Trees and boosting, against scikit-learn's trees and known functions."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.tree import DecisionTreeRegressor

from splinehal.basis.design.base import Design
from splinehal.basis.marginals import Marginal
from splinehal.basis.terms import concatenate_splines
from splinehal.risks.families import Poisson
from splinehal.risks.fold_weights import FoldWeights
from splinehal.risks.multinomial import MultinomialRisk
from splinehal.risks.regression import RegressionRisk
from splinehal.solver.boosting.booster import Booster
from splinehal.solver.boosting.config import BoostingConfig
from splinehal.solver.boosting.trees import BinnedVariables, TreeGrower

EXACT_CONFIG = BoostingConfig(
    variable_fraction=1,
    gain_noise=0,
    threshold_stride=1,
    min_leaf_rows=1e-3,
    ridge_rows=0,
    max_ramp_fraction=0,
)


def bin_variables(values, categories=()):
    weights = np.ones(values.shape[1])
    marginals = [
        Marginal.from_values(column, weights, index in categories)
        for index, column in enumerate(values)
    ]
    return BinnedVariables(values, marginals, range(len(values)))


def fit_tree(values, y, config, weights=1.0, categories=()):
    grower = TreeGrower(bin_variables(values, categories), np.arange(len(y)))
    return grower.fit_tree(weights * y, weights * np.ones(len(y)), config)


@pytest.mark.parametrize("seed", range(3))
def test_tree_without_ramps_or_shrinkage_matches_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, [[12], [7], [2]], (3, 2000)) / [[11], [6], [1]]
    y = np.sin(8 * values[0]) * values[1] + values[2] + rng.normal(0, 0.3, 2000)
    weights = rng.uniform(0.5, 2, 2000)
    tree = fit_tree(values, y, EXACT_CONFIG, weights)
    expected = DecisionTreeRegressor(max_leaf_nodes=31).fit(values.T, y, weights)
    assert_allclose(Design(values).evaluate(tree)[0], expected.predict(values.T), atol=1e-4)


def test_one_split_separates_a_set_of_levels():
    rng = np.random.default_rng(0)
    codes = rng.integers(-1, 200, 4000)
    y = (codes % 3 == 0).astype(float)
    config = replace(EXACT_CONFIG, max_splits=1)
    tree = fit_tree(codes[None].astype(float), y, config, categories=[0])
    assert_allclose(Design(codes[None]).evaluate(tree)[0], y, atol=1e-4)


def test_ramp_is_wide_on_a_slope_and_narrow_at_a_jump():
    rng = np.random.default_rng(0)
    x = rng.random(3000)
    config = replace(EXACT_CONFIG, max_splits=1, max_ramp_fraction=0.9)
    widths = [
        np.ptp(
            fit_tree(x[None], truth + rng.normal(0, 0.2, 3000), config).terms.atoms["knots"][0, :2]
        )
        for truth in (x, x > 0.3)
    ]
    assert widths[0] > 0.8
    assert widths[1] < 0.02


def test_rare_special_code_has_a_bin_of_its_own():
    x = np.r_[np.zeros(6), np.random.default_rng(0).uniform(0.4, 1, 20_000)]
    bins = bin_variables(x[None]).bins[:, 0]
    assert bins[:6].max() < bins[6:].min()


def test_terms_have_distinct_variables_up_to_the_maximum_degree():
    rng = np.random.default_rng(0)
    tree = fit_tree(rng.random((6, 1000)), rng.normal(size=1000), BoostingConfig(max_degree=3))
    subsets = tree.terms.get_variable_subsets()
    assert max(map(len, subsets)) == 3
    assert all(len(set(subset)) == len(subset) for subset in subsets)


@pytest.mark.parametrize("family", ["poisson", "multinomial"])
def test_booster_lowers_the_risk_and_ignores_the_test_rows(family):
    rng = np.random.default_rng(0)
    values = rng.random((2, 600))
    y = rng.poisson(2 * values[0] * values[1]).clip(max=2)
    is_train = np.arange(600) < 450
    weights = FoldWeights(np.ones(600), is_train[None])

    def run_booster(y):
        risk = RegressionRisk(Poisson(), y) if family == "poisson" else MultinomialRisk(y, 3)
        start = np.zeros((1, risk.n_outputs, 600))
        booster = Booster(
            risk, Design(values), bin_variables(values), BoostingConfig(), weights, start
        )
        booster.take_step(0.1)
        booster.take_step(0.1)
        losses = [risk.compute_loss_and_residuals(eta, weights)[0] for eta in (start, booster.eta)]
        assert losses[1] < 0.85 * losses[0]
        return booster

    booster = run_booster(y)
    spline = concatenate_splines(booster.trees)
    assert_allclose(
        Design(values).evaluate(spline, len(booster.eta[0])), booster.eta[0], atol=1e-12
    )
    assert_allclose(run_booster(np.where(is_train, y, 2 - y)).eta, booster.eta, atol=1e-12)
