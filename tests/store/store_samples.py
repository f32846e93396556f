"""Cached fits of each kind of model, and a reader for the header of a model file."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

import splinehal as sh
from splinehal.estimators.base import HALEstimator
from splinehal.selection.config import SearchConfig
from splinehal.solver.boosting.config import BoostingConfig

FAST_PARAMS = {"order": 1, "max_degree": 2, "n_knots": 3, "cv": 3}


class ModelCase(NamedTuple):
    estimator: HALEstimator
    query_rows: pd.DataFrame | None


@cache
def make_regression_data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "dose": np.where(rng.random(120) < 0.1, np.nan, rng.random(120)),
            "site": rng.choice(["01", "NA", "é"], 120),
            "day": pd.date_range("2024-01-01", periods=120),
            "treated": rng.random(120) < 0.5,
        }
    )
    return X, (3 * X["dose"].fillna(0) + X["treated"] + rng.normal(0, 0.5, 120)).rename("y")


@cache
def fit_regressor() -> sh.HALRegressor:
    return sh.HALRegressor(**FAST_PARAMS).fit(*make_regression_data())


@cache
def fit_cases():
    """Return a `ModelCase` for each kind of model other than a plain regressor, by name."""
    rng = np.random.default_rng(2)
    params = FAST_PARAMS | {"max_degree": 1, "cv": 2}
    X = pd.DataFrame(rng.normal(size=(100, 4)), columns=list("abcd"))
    y = np.r_[500, 2 * X["a"][1:] + X["b"][1:]]  # The outlier gives the scale breakpoints.
    labels = np.arange(100) % 3
    events = sh.events(np.exp(X["b"]), labels, mark=X["c"])
    covariates = X[["a"]]
    rows = covariates[:3]
    boosted = sh.HALRegressor()
    boosted.search_config = SearchConfig(
        min_boosting_rows=100, max_terms_before_boosting=2, boosting=BoostingConfig(max_trees=20)
    )
    cells = rng.integers(2, size=(600, 5))
    # No pair or triple of columns predicts the parity of four.
    boosted.fit(cells, rng.normal(cells[:, 1:].sum(axis=1) % 2, 0.01))
    return {
        "boosted": ModelCase(boosted, cells[:3]),
        "multinomial": ModelCase(sh.HALClassifier(**params).fit(covariates, labels), rows),
        "joint": ModelCase(sh.HALDensity(**params).fit(X[["a", "b"]]), X[["a", "b"]][:3]),
        "chain": ModelCase(sh.HALDensity(**params).fit(X), X[:3]),
        "centered": ModelCase(
            sh.HALConditionalDensity(**params, center=True).fit(covariates, y), rows
        ),
        "hazard": ModelCase(sh.HALHazard(**params).fit(covariates, events), rows),
        "spectrum": ModelCase(sh.HALSpectrum(**params).fit(X["a"]), None),
    }


def read_header_text(path):
    with np.load(path, allow_pickle=False) as arrays:
        return arrays["header"].tobytes().decode()
