"""Imputed values are not observations, so they must not enter a stored group mean."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import splinehal as sh
from splinehal.data.coarsening import group_values


@pytest.mark.parametrize("n_missing", [1, 4, 7])
def test_marginal_of_a_column_with_missing_values_has_the_observed_groups(n_missing):
    rng = np.random.default_rng(0)
    values = rng.lognormal(size=60)
    X = np.r_[values, np.full(n_missing, np.nan)][:, None]
    estimator = sh.HALRegressor(order=1, n_knots=4, alpha=0.1, inference=False)
    model = estimator.fit(X, rng.normal(size=len(X))).model_
    stored = model.schema.columns[0].unscale_values(model.marginals[0].support)
    assert_allclose(stored, group_values(values).means)
