"""Empirical Bayes estimates the prior variances only after Newton's method nears the minimum."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import splinehal as sh
from splinehal.basis.design.base import Design
from splinehal.basis.evaluation import IDENTITY
from splinehal.basis.terms import Spline, Terms, make_atoms
from splinehal.risks.families import Gaussian
from splinehal.risks.fold_weights import FoldWeights
from splinehal.risks.regression import RegressionRisk
from splinehal.solver import ridge
from splinehal.solver.newton import HessianSubsample


def test_widely_varying_offsets_do_not_inflate_the_noise_variance(monkeypatch):
    rng = np.random.default_rng(2)
    table = pd.DataFrame({"a": rng.random(600), "o": rng.normal(-3, 3, 600)})
    y = rng.poisson(np.exp(np.sin(4 * table["a"]) + table["o"]))
    noise_variances = []
    estimate_noise_variance = ridge.estimate_noise_variance

    def record_noise_variance(*args):
        noise_variances.append(estimate_noise_variance(*args))
        return noise_variances[-1]

    monkeypatch.setattr(ridge, "estimate_noise_variance", record_noise_variance)
    sh.HALRegressor(family="poisson", offset="o", cv=2).fit(table, y)
    assert noise_variances[-1] < 3 / len(y)


# With seed 1, the lasso of the baseline hazard has linearly dependent active terms.
@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.slow
def test_newton_steps_continue_until_the_log_likelihood_converges(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"a": rng.random(1000), "b": rng.normal(size=1000)})
    # The event times span about ten orders of magnitude.
    times = rng.exponential(np.exp(-4 * table["b"]))
    last_gain_by_solver = {}
    take_step = ridge.RidgeSolver.take_step

    def record_gain(solver):
        last_gain_by_solver[solver] = take_step(solver)
        return last_gain_by_solver[solver]

    monkeypatch.setattr(ridge.RidgeSolver, "take_step", record_gain)
    sh.HALHazard(proportional=True, cv=2).fit(table, sh.events(times, times > 0))
    assert max(last_gain_by_solver.values()) < 10


def test_fit_converges_when_the_subsampled_hessian_is_singular():
    rng = np.random.default_rng(0)
    values = rng.random((3, 2000))
    # The first two variables are equal within the subsample.
    subsample_rows = np.arange(200)
    values[1, subsample_rows] = values[0, subsample_rows]
    y = values[0] - values[1] + values[2] + rng.normal(0, 0.3, 2000)
    linear_atoms = make_atoms(np.arange(3), IDENTITY, 1, np.zeros(3))
    terms = Terms.from_factors(linear_atoms, np.arange(-1, 3)[:, None])
    arguments = {
        "risk": RegressionRisk(Gaussian(), y),
        "design": Design(values),
        "fold_weights": FoldWeights(np.ones(2000)),
        "start": Spline(terms, np.zeros(4)),
        "prior": ridge.RidgePrior(
            relative_variances=np.r_[np.inf, 1, 1, 1],
            groups=np.arange(-1, 3),
            group_df_penalties=np.zeros(3),
            design_effects=np.ones(4),
        ),
        "n_effective": 2000,
        "n_steps": 5,
    }
    subsample = HessianSubsample(
        subsample_rows, Design(values[:, subsample_rows]), FoldWeights(np.ones(200))
    )
    expected = ridge.fit_ridge(**arguments)
    actual = ridge.fit_ridge(**arguments, subsample=subsample)
    assert_allclose(actual.spline.coef, expected.spline.coef, atol=0.01)
    assert_allclose(actual.variances, expected.variances, rtol=0.1)
