"""Screening and Hessians on a row subsample give nearly the results of the full data.

Each test lowers `subsample_size`, so that a few thousand rows are enough to trigger subsampling.
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import splinehal as sh
from splinehal.selection.config import SearchConfig

pytestmark = pytest.mark.slow

SUBSAMPLING_CONFIG = SearchConfig(subsample_size=700, min_rows_per_bin=4)

N_ROWS = 6000
RNG = np.random.default_rng(0)
X = pd.DataFrame({"a": RNG.random(N_ROWS), "b": RNG.random(N_ROWS)})
TRUE_ETA = np.sin(4 * X["a"]) * (1 + X["b"])
TIMES = RNG.exponential(np.exp(-TRUE_ETA))
Y_GAUSSIAN = TRUE_ETA + RNG.normal(0, 0.5 + X["b"])
Y_BINARY = RNG.logistic(TRUE_ETA) > 1
Y_SURVIVAL = sh.events(TIMES.clip(max=1), TIMES < 1)
ROW_PERMUTATION = RNG.permutation(N_ROWS)


def clone_with_config(estimator, search_config):
    model = clone(estimator)
    model.search_config = search_config
    return model


@pytest.mark.parametrize(
    ("estimator", "y", "confint_options"),
    [
        pytest.param(sh.HALRegressor(cv=3), Y_GAUSSIAN, {}, id="gaussian"),
        pytest.param(sh.HALClassifier(cv=3), Y_BINARY, {}, id="binary"),
        pytest.param(sh.HALHazard(cv=3, proportional=True), Y_SURVIVAL, {"times": 0.5}, id="cox"),
    ],
)
def test_subsampled_intervals_approximate_the_full_data_intervals(estimator, y, confint_options):
    full = clone(estimator).fit(X, y).confint(X[:200], **confint_options)
    model = clone_with_config(estimator, SUBSAMPLING_CONFIG)
    subsampled = model.fit(X, y).confint(X[:200], **confint_options)
    standardized_differences = (subsampled["estimate"] - full["estimate"]).abs() / full["std_error"]
    assert 0 < standardized_differences.mean() < 0.35
    assert 0.85 < (subsampled["std_error"] / full["std_error"]).mean() < 1.15


def test_subsample_keeps_a_rare_level_and_is_independent_of_row_order():
    table = X.assign(site=np.where(np.arange(N_ROWS) < 4, "rare", "usual"))
    y = Y_GAUSSIAN + 30 * (table["site"] == "rare")

    def compute_intervals(rows):
        model = clone_with_config(sh.HALRegressor(cv=3), SUBSAMPLING_CONFIG)
        return model.fit(table.iloc[rows], y.iloc[rows]).confint(table[:8])

    original = compute_intervals(np.arange(N_ROWS))
    permuted = compute_intervals(ROW_PERMUTATION)
    assert_allclose(original["estimate"][:4], TRUE_ETA[:4] + 30, atol=2)
    assert original["std_error"][:4].between(0.2, 5).all()
    assert_allclose(original["estimate"], permuted["estimate"], atol=1e-4)


def test_subsample_preserves_std_error_at_a_rare_combination_of_common_values():
    is_even = np.arange(N_ROWS) % 2 == 0
    # `u` and `v` differ only in the first 8 rows.
    table = X[["a"]].assign(u=is_even, v=is_even ^ (np.arange(N_ROWS) < 8))

    def compute_std_errors(subsample_size):
        model = sh.HALRegressor(terms="u + v + h(a)", cv=2)
        model.search_config = SearchConfig(subsample_size=subsample_size, min_rows_per_bin=2)
        return model.fit(table, Y_GAUSSIAN).confint(table[:8])["std_error"]

    assert_allclose(compute_std_errors(N_ROWS), compute_std_errors(250), rtol=0.05)


def test_subsample_preserves_std_error_with_heavy_tailed_trial_counts():
    rng = np.random.default_rng(3)
    table = X.assign(m=np.ceil(rng.lognormal(0, 2.5, N_ROWS)).astype(int))
    y = rng.binomial(table["m"], 1 / (1 + np.exp(-np.sin(4 * X["a"]) - X["b"])))
    model = sh.HALRegressor(family="binomial", trials="m", cv=2)
    full = model.fit(table, y).confint(table[:100])
    model.search_config = SUBSAMPLING_CONFIG
    subsampled = model.fit(table, y).confint(table[:100])
    assert 0.9 < (subsampled["std_error"] / full["std_error"]).median() < 1.1


def test_subsample_preserves_std_error_with_small_risk_sets():
    table = X[["a"]][:400]
    entry = np.arange(400) / 10
    durations = TIMES[:400]
    y = sh.events(entry + durations.clip(max=1), durations < 1, entry=entry)

    def compute_std_error(subsample_size):
        model = sh.HALHazard(terms="h(a)", proportional=True, cv=2)
        model.search_config = SearchConfig(subsample_size=subsample_size, min_rows_per_bin=1)
        hazard_ratio = model.fit(table, y).contrast(
            table[:1], {"a": 0.4}, {"a": 0.9}, target="hazard", times=20, scale="ratio"
        )
        return hazard_ratio["std_error"]

    assert_allclose(compute_std_error(N_ROWS), compute_std_error(20), rtol=0.05)
