import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import splinehal as sh
from splinehal.basis.design.base import Design
from splinehal.basis.evaluation import RIGHT_POWER
from splinehal.basis.marginals import Marginal
from splinehal.basis.terms import Spline, Terms, make_atoms
from splinehal.inference.config import InferenceConfig
from splinehal.inference.discontinuities import compute_location_errors
from splinehal.inference.intervals import ConfidenceSpec
from splinehal.inference.pointwise import compute_mean_intervals
from splinehal.inference.remainder import InteractionPrior, estimate_remainder_variance
from splinehal.inference.sampling import SamplingDesign

CONFIG = InferenceConfig()


def estimate_variance(values, residuals, config, clusters=None):
    n_variables, n_rows = values.shape
    marginals = [Marginal.from_values(column, np.ones(n_rows), False) for column in values]
    return estimate_remainder_variance(
        InteractionPrior(dict.fromkeys(range(n_variables), 1.0), 1.0),
        marginals,
        Design(values),
        Terms.from_tensor_product([]),
        residuals[None] / n_rows,
        np.ones(n_rows, bool),
        SamplingDesign(np.ones(n_rows), False, clusters),
        config,
    )


def test_remainder_estimate_recovers_the_variance_of_interactions_from_its_prior():
    rng = np.random.default_rng(0)
    values = rng.random((4, 600))
    frequencies = np.arange(1, 9)
    features = np.cos(np.pi * values[..., None] * frequencies) * frequencies**-1.5
    kernels = 2 * features @ features.transpose(0, 2, 1) / np.sum(frequencies**-3.0)
    covariance = (1 + kernels).prod(axis=0) - 1 - kernels.sum(axis=0)
    covariance *= 0.5 / covariance.diagonal().mean()
    draws = np.linalg.cholesky(covariance + np.eye(600)) @ rng.normal(size=(600, 12))
    estimates = [estimate_variance(values, draw, CONFIG)[0] for draw in draws.T]
    assert np.mean(estimates) == pytest.approx(0.5, rel=0.2)


def test_noise_shared_within_clusters_is_not_taken_for_interactions():
    rng = np.random.default_rng(0)
    clusters = np.arange(500) // 10
    estimates = []
    for _ in range(6):
        values = rng.random((4, 50))[:, clusters]
        noise = rng.normal(size=50)[clusters]
        estimates.append(
            [estimate_variance(values, noise, CONFIG, units)[0] for units in (None, clusters)]
        )
    as_independent, as_clustered = np.mean(estimates, axis=0)
    assert as_clustered < as_independent / 2


def test_remainder_estimate_does_not_depend_on_row_order():
    rng = np.random.default_rng(0)
    values, noise, order = rng.random((4, 300)), rng.normal(size=300), rng.permutation(300)
    config = InferenceConfig(kernel_block_size=50)
    expected = estimate_variance(values, noise, config)
    assert 0 < expected[1] < 0.25
    assert estimate_variance(values[:, order], noise[order], config) == pytest.approx(expected)


@pytest.fixture(scope="module")
def sample():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((300, 7))).add_prefix("x")
    return X, np.sin(X.sum(axis=1) * 3) + rng.normal(0, 0.5, 300)


@pytest.fixture(scope="module")
def model(sample):
    return sh.HALRegressor(order=1, max_degree=2, n_knots={1: 4, 2: 2}).fit(*sample)


def test_interval_is_centered_on_the_prediction(sample, model):
    X, _ = sample
    table = model.confint(X)
    assert_allclose(table["estimate"], model.predict(X))
    assert_allclose((table["conf_low"] + table["conf_high"]) / 2, model.predict(X))


def test_only_a_model_with_omitted_interactions_has_a_remainder(sample, model):
    assert model.model_.inference.working_models[0].remainder_variance > 0
    additive = sh.HALRegressor(order=1, max_degree=1, n_knots=4).fit(*sample)
    assert additive.model_.inference.working_models[0].remainder_variance == 0


def test_band_has_the_laplace_quantile_where_the_remainder_dominates(sample, model):
    inference = model.model_.inference
    working_model = replace(inference.working_models[0], remainder_variance=1e8)
    changed = replace(model.model_, inference=replace(inference, working_models=(working_model,)))
    confidence = ConfidenceSpec(0.95, True)
    encoded = changed.schema.encode(sample[0][:100])
    table = compute_mean_intervals(changed, encoded, confidence, "link")
    expected = stats.laplace(scale=1e4 / np.sqrt(2)).isf(0.025 / 100)
    assert_allclose(table["conf_high"], expected, rtol=1e-3)


@pytest.mark.parametrize(("power", "expected"), [(0, [0, 1, 1, 0]), (1, [0, 0, 0, 0])])
def test_location_error_is_half_of_a_jump_next_to_it_and_zero_elsewhere(model, power, expected):
    terms = Terms.from_tensor_product([make_atoms(0, RIGHT_POWER, power, 0.5)])
    changed = replace(model.model_, spline=Spline(terms, np.array([2.0])))
    values = np.zeros((7, 4))
    values[0] = 0.3, 0.495, 0.505, 0.7
    errors = compute_location_errors(changed, values, InferenceConfig())
    assert_allclose(errors[0], expected, atol=1e-12)


@pytest.mark.slow
def test_intervals_cover_an_index_of_eight_columns():
    rng = np.random.default_rng(1)
    slopes = np.linspace(1.2, 0.4, 8)
    X_test = rng.uniform(-1, 1, (200, 8))
    truth = 1.5 * np.sin(X_test @ slopes)
    coverage = []
    for _ in range(3):
        X = rng.uniform(-1, 1, (1000, 8))
        table = sh.HALRegressor().fit(X, rng.normal(1.5 * np.sin(X @ slopes), 0.7)).confint(X_test)
        coverage.append((table["conf_low"].le(truth) & table["conf_high"].ge(truth)).mean())
    # Without the remainder and the difference from the working model, it is about 0.7.
    assert 0.87 < np.mean(coverage) < 0.99


def test_one_very_large_count_does_not_widen_the_other_intervals(sample):
    X, _ = sample
    counts = np.random.default_rng(0).poisson(np.exp(X["x0"]))
    counts[0] = 800
    model = sh.HALRegressor(family="poisson", order=1, max_degree=2, n_knots={1: 4, 2: 2})
    with warnings.catch_warnings(action="ignore", category=sh.DataWarning):
        model.fit(X, counts)
    assert model.model_.inference.working_models[0].remainder_variance < 2


@pytest.mark.slow
def test_large_classifier_is_stored_compactly_and_loads_exactly(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(600, 40))).add_prefix("x")
    X.iloc[:, :15] = np.sign(X.iloc[:, :15])
    model = sh.HALClassifier(order=1, n_knots={1: 4, 2: 2}).fit(
        X, X["x0"] + X["x20"] > rng.logistic(size=600)
    )
    model.save(tmp_path / "model.npz")
    n_parameters = model.model_.inference.working_models[0].loadings.shape[1]
    # Two triangles in single precision, and a megabyte for everything else.
    assert n_parameters > 500
    assert (tmp_path / "model.npz").stat().st_size < 4 * n_parameters**2 + 1e6
    assert sh.load(tmp_path / "model.npz").confint(X).equals(model.confint(X))
