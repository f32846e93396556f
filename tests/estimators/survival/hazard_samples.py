"""A seeded sample of censored times with a known survival function, and cached fits to it."""

from functools import cache

import numpy as np
import pandas as pd

import splinehal as sh

N_ROWS = 500
RNG = np.random.default_rng(0)
X = pd.DataFrame({"a": RNG.uniform(-1, 1, N_ROWS), "b": RNG.integers(0, 2, N_ROWS)})
# The hazard is constant for b = 0 and increasing for b = 1, so the two hazards cross.
EXPONENTIAL_TIME = (RNG.exponential(size=N_ROWS) / np.exp(X["a"])).to_numpy()
LATENT_TIME = EXPONENTIAL_TIME ** np.where(X["b"], 0.4, 1)
TIME = np.minimum(LATENT_TIME, RNG.uniform(0.3, 4, N_ROWS))
EVENT = LATENT_TIME == TIME
CAUSE = EVENT * RNG.choice([1, 2], N_ROWS, p=[0.7, 0.3])
QUERY_TIMES = np.array([0.2, 0.5, 1.0, 1.5])
FAST_PARAMS = {"order": 1, "max_degree": 2, "n_knots": 4}


def compute_true_survival(covariates):
    """Compute the survival at `QUERY_TIMES`, with shape `(n_rows, n_times)`."""
    weibull_shapes = np.where(covariates["b"], 2.5, 1)[:, None]
    return np.exp(-np.exp(covariates[["a"]].to_numpy()) * QUERY_TIMES**weibull_shapes)


@cache
def fit_default_model() -> sh.HALHazard:
    return sh.HALHazard().fit(X, sh.events(TIME, EVENT))


@cache
def fit_competing_risks_model() -> sh.HALHazard:
    return sh.HALHazard(**FAST_PARAMS).fit(X, sh.events(TIME, CAUSE))
