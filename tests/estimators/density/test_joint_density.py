"""Joint and chained densities recover multivariate normal distributions."""

import numpy as np
import pandas as pd
import pytest
from density_quadrature import build_quadrature
from numpy.testing import assert_allclose
from scipy import stats

import splinehal as sh


def compute_coverage(table, true_values):
    return (table["conf_low"].le(true_values) & table["conf_high"].ge(true_values)).mean()


def build_tensor_grid(vectors):
    return np.stack(np.meshgrid(*vectors), -1).reshape(-1, len(vectors))


@pytest.mark.parametrize(("n_columns", "params"), [(2, {}), (3, {"order": 1, "max_degree": 2})])
def test_joint_density_integrates_to_one_and_recovers_dependence(n_columns, params):
    distribution = stats.multivariate_normal(cov=0.4 * np.eye(n_columns) + 0.6, seed=0)
    X = distribution.rvs(300)
    X_test = distribution.rvs(2000)
    model = sh.HALDensity(**params).fit(X)
    rules = [build_quadrature(model, index, n_nodes=9, n_subcells=1) for index in range(n_columns)]
    nodes, weights = zip(*rules, strict=True)
    volumes = build_tensor_grid(weights).prod(axis=1)
    assert volumes @ model.pdf(build_tensor_grid(nodes)) == pytest.approx(1, abs=1e-6)
    assert model.score(X_test) > distribution.logpdf(X_test).mean() - 0.05 * n_columns
    assert_allclose(np.cov(model.sample(20_000, 0).T), np.cov(X.T), atol=0.15)
    assert compute_coverage(model.confint(X_test[:100]), distribution.pdf(X_test[:100])) > 0.8
    assert model.anova().groupby("component")["share"].first()["x0:x1"] > 0.02


@pytest.mark.parametrize(
    ("correlation", "n_columns", "params"),
    [
        (0.999, 2, {}),
        (0.9, 3, {"order": 2, "max_degree": 1}),
        (0.995, 2, {"terms": "h(.)", "order": 1, "max_degree": 2}),
    ],
)
@pytest.mark.slow
def test_quadrature_resolves_strongly_correlated_columns(correlation, n_columns, params):
    covariance = (1 - correlation) * np.eye(n_columns) + correlation
    distribution = stats.multivariate_normal(cov=covariance, seed=0)
    model = sh.HALDensity(**params).fit(distribution.rvs(200))
    X_test = distribution.rvs(200)
    true_pdf = distribution.pdf(X_test)
    assert model.score(X_test) > np.log(true_pdf).mean() - 0.4
    assert compute_coverage(model.confint(X_test), true_pdf) > 0.8


@pytest.mark.slow
def test_loaded_chain_of_four_columns_recovers_distribution(tmp_path):
    distribution = stats.multivariate_normal(cov=0.4 * np.eye(4) + 0.6, seed=0)
    means = [0, 5, 0, 0]
    X = pd.DataFrame(distribution.rvs(200) + means, columns=list("dbca"))
    X_test = pd.DataFrame(distribution.rvs(500) + means, columns=list("dbca"))
    sh.HALDensity(max_degree=1).fit(X).save(tmp_path / "model.npz")
    model = sh.load(tmp_path / "model.npz")
    true_log_pdf = distribution.logpdf(X_test - means)
    assert true_log_pdf.mean() - 0.3 < model.score(X_test) < true_log_pdf.mean() + 0.02
    draws = model.sample(3000, 0)
    assert_allclose(draws.mean(axis=0), X.mean(), atol=0.15)
    assert_allclose(np.cov(draws.T), X.cov(), atol=0.3)
    assert compute_coverage(model.confint(X_test, scale="link"), true_log_pdf) > 0.85
