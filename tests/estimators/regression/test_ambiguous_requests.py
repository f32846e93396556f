"""A request that would otherwise be ignored or misinterpreted raises `InputError`."""

import numpy as np
import pandas as pd
import pytest
import samples
from numpy.testing import assert_allclose

import splinehal as sh

RNG = np.random.default_rng(0)
X = pd.DataFrame({"a": RNG.random(120), "years": RNG.uniform(1, 300, 120)})
Y = RNG.poisson(X["years"] / 50)


def test_model_variance_with_clusters_raises():
    with pytest.raises(sh.InputError, match="takes rows as independent"):
        sh.HALRegressor(variance="model").fit(X, Y, groups=np.arange(120) // 4)


def test_alpha_without_penalized_terms_raises():
    with pytest.raises(sh.InputError, match="only on terms inside h"):
        sh.HALRegressor(terms="a", alpha=0.1).fit(X, Y)


def test_untransformed_exposure_as_offset_raises():
    with pytest.raises(sh.InputError, match="log of the exposure"):
        sh.HALRegressor(family="poisson", offset="years").fit(X, Y)


def test_log_exposure_as_offset_estimates_rate():
    X_log = X.assign(years=np.log(X["years"]))
    model = sh.HALRegressor(terms="1", family="poisson", offset="years").fit(X_log, Y)
    assert_allclose(model.average(X_log, {"years": 0})["estimate"], Y.sum() / X["years"].sum())


def test_derivative_at_missing_value_raises():
    X_incomplete = X.assign(a=X["a"].mask(X.index % 10 == 3))
    with pytest.raises(sh.InputError, match="'a' is missing, and so has no slope, in rows 3, 13"):
        sh.HALRegressor().fit(X_incomplete, Y).derivative(X_incomplete, "a")


@pytest.mark.parametrize("argument", ["y", "sample_weight", "groups"])
def test_series_with_permuted_index_raises(argument):
    X, y = samples.make_dataset()
    fit_args = {"y": pd.Series(y), "sample_weight": X["a"] + 1, "groups": X["a"].round(1)}
    fit_args[argument] = fit_args[argument].sort_values()
    with pytest.raises(sh.InputError, match=f"{argument} has the index of X in another order"):
        sh.HALRegressor().fit(X, **fit_args)
