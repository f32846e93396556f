"""Error and coverage of survival curves on designs with a known hazard.

Usage: python benchmarks/hazards.py error|coverage [REPLICATES] [FIRST_SEED] [DESIGN ...]
"""

import sys
import time
from functools import cache

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import splinehal as sh

N_ROWS = 1000
N_COLUMNS = 5
BATCH_SIZE = 5000  # Rows whose cumulative hazards are held in memory together.
TIME_GRID = np.linspace(0, 3, 601)
EVALUATION_TIMES = np.linspace(0.2, 2, 10)


def compute_crossing_log_hazard(x, t):
    """Return a log hazard that treatment raises early and lowers late."""
    return -0.7 + 0.6 * x[1] + (x[0] > 0) * (1.2 - 1.8 * np.minimum(t, 1.6)) + 0.3 * t


def compute_nonlinear_log_hazard(x, t):
    return -1.2 + np.sin(np.pi * x[0]) + 1.5 * x[1] ** 2 + 1.2 * x[2] * x[3] + 0.4 * np.log(t + 0.1)


def compute_drifting_log_hazard(x, t):
    """Return a log hazard with a decaying nonlinear effect and an increasing linear effect."""
    return -1 + 1.6 * np.exp(-t) * np.cos(np.pi * x[0]) + 0.8 * x[1] * (t - 0.8) + 0.5 * x[2]


DESIGNS = {
    "crossing": compute_crossing_log_hazard,
    "nonlinear": compute_nonlinear_log_hazard,
    "drifting": compute_drifting_log_hazard,
}


def sample_covariates(log_hazard, n, rng):
    X = pd.DataFrame(rng.uniform(-1, 1, (n, N_COLUMNS))).add_prefix("x")
    return X.assign(x0=1.0 * (X["x0"] > 0)) if log_hazard is compute_crossing_log_hazard else X


def compute_cumulative_hazards(log_hazard, X):
    hazards = np.exp(log_hazard(X.to_numpy().T[:, :, None], (TIME_GRID[1:] + TIME_GRID[:-1]) / 2))
    return np.pad(hazards.cumsum(axis=1) * TIME_GRID[1], ((0, 0), (1, 0)))


def compute_true_survival(log_hazard, X):
    time_indices = np.searchsorted(TIME_GRID, EVALUATION_TIMES - 1e-9)
    return np.exp(-compute_cumulative_hazards(log_hazard, X)[:, time_indices])


@cache
def compute_marginal_survival(log_hazard):
    population = sample_covariates(log_hazard, 40_000, np.random.default_rng(0))
    return compute_true_survival(log_hazard, population).mean(axis=0)


def simulate_data(log_hazard, n, rng):
    X = sample_covariates(log_hazard, n, rng)
    event_times = np.array(
        [
            np.interp(rng.exponential(), cumulative_hazard, TIME_GRID)
            for start in range(0, n, BATCH_SIZE)
            for cumulative_hazard in compute_cumulative_hazards(
                log_hazard, X[start : start + BATCH_SIZE]
            )
        ]
    )
    censoring_times = np.minimum(rng.exponential(5, n), 2.5)
    return X, sh.events(np.minimum(event_times, censoring_times), event_times <= censoring_times)


def evaluate_error(log_hazard, seed):
    from survival_baselines import predict_cox_survival, predict_forest_survival

    rng = np.random.default_rng(seed)
    X, y = simulate_data(log_hazard, N_ROWS, rng)
    X_test = sample_covariates(log_hazard, 500, rng)
    model = sh.HALHazard(inference=False).fit(X, y)
    curves = {
        "splinehal": model.predict_survival(X_test, EVALUATION_TIMES),
        "cox": predict_cox_survival(X, y, X_test, EVALUATION_TIMES),
        "forest": predict_forest_survival(X, y, X_test, EVALUATION_TIMES),
    }
    truth = compute_true_survival(log_hazard, X_test)
    return {name: np.sqrt(np.mean((curve - truth) ** 2)) for name, curve in curves.items()}


def evaluate_coverage(log_hazard, seed):
    rng = np.random.default_rng(seed)
    X, y = simulate_data(log_hazard, N_ROWS, rng)
    X_test = sample_covariates(log_hazard, 20, rng)
    start = time.perf_counter()
    model = sh.HALHazard().fit(X, y)
    seconds = time.perf_counter() - start
    truth = compute_true_survival(log_hazard, X_test)

    def is_covered(table, truth):
        return table["conf_low"].le(truth) & table["conf_high"].ge(truth)

    pointwise = model.confint(X_test, times=EVALUATION_TIMES)
    bands = [
        model.confint(X_test[row : row + 1], times=EVALUATION_TIMES, simultaneous=True)
        for row in range(5)
    ]
    average = model.average(X, times=EVALUATION_TIMES[::3])
    marginal_survival = compute_marginal_survival(log_hazard)
    return {
        "pointwise": is_covered(pointwise, truth.ravel()).mean(),
        "band": np.mean([is_covered(*pair).all() for pair in zip(bands, truth, strict=False)]),
        "averaged": is_covered(average, marginal_survival[::3]).mean(),
        "width": (pointwise["conf_high"] - pointwise["conf_low"]).mean(),
        "seconds": seconds,
    }


def main(task, n_replicates=20, first_seed=0, *names):
    evaluate = {"error": evaluate_error, "coverage": evaluate_coverage}[task]
    seeds = range(int(first_seed), int(first_seed) + int(n_replicates))
    for name in names or DESIGNS:
        runs = pd.DataFrame(Parallel()(delayed(evaluate)(DESIGNS[name], seed) for seed in seeds))
        print(name, runs.mean().round(4).to_dict(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
