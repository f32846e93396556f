"""Empirical convergence rate at each spline order, and the order that the super learner selects.

    python benchmarks/rates.py

Each true function has a jump in its k-th derivative, so order k should converge at the rate
n^(-(k+1)/(2k+3)), up to log factors. The number of knots grows with n, as it does by default.
"""

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from splinehal import HALRegressor

# Both are keyed by the number of columns.
SAMPLE_SIZES = {1: (250, 1000, 4000, 16_000, 64_000), 3: (500, 2000, 8000, 32_000)}
N_REPLICATES = {1: 20, 3: 4}


def compute_univariate_function(x: np.ndarray, order: int) -> np.ndarray:
    return np.sin(2 * np.pi * x) + (x > 0.37) * (3 * (x - 0.37)) ** order


def compute_true_function(x: np.ndarray, order: int) -> np.ndarray:
    if x.shape[1] == 1:
        return compute_univariate_function(x[:, 0], order)
    return (
        compute_univariate_function(x[:, 0], order) * (0.5 + x[:, 1])
        + np.cos(np.pi * x[:, 2]) * x[:, 1]
    )


def compute_test_mse(order: int, n_columns: int, n: int, seed: int) -> float:
    rng = np.random.default_rng([seed, n])
    x = rng.random((n, n_columns))
    x_test = rng.random((5000, n_columns))
    y = compute_true_function(x, order) + rng.standard_normal(n)
    model = HALRegressor(order=order, max_degree=min(n_columns, 2), inference=False).fit(x, y)
    return float(np.mean((model.predict(x_test) - compute_true_function(x_test, order)) ** 2))


def estimate_convergence_rate(order: int, n_columns: int) -> dict[str, float]:
    sizes = np.array(SAMPLE_SIZES[n_columns])
    seeds = range(N_REPLICATES[n_columns])
    runs = Parallel(-1)(
        delayed(compute_test_mse)(order, n_columns, n, seed) for n in sizes for seed in seeds
    )
    errors = np.sqrt(np.reshape(runs, (len(sizes), -1)).mean(axis=1))
    theoretical_slope = -(order + 1) / (2 * order + 3)
    log_factor_slope = np.polyfit(np.log(sizes), np.log(np.log(sizes)), 1)[0]
    empirical_slope = np.polyfit(np.log(sizes), np.log(errors), 1)[0]
    return {
        "columns": n_columns,
        "order": order,
        "slope": empirical_slope,
        "rate": theoretical_slope,
        "power of log n": (empirical_slope - theoretical_slope) / log_factor_slope,
    }


ORDER_SELECTION_DESIGNS = {
    "step, 1 column": (1, lambda x: (x[:, 0] > 0.3) - 1.5 * (x[:, 0] > 0.72)),
    "step, 3 columns": (3, lambda x: 2.0 * (x[:, 0] > 0.3) * (x[:, 1] > 0.6) + (x[:, 2] > 0.45)),
    "smooth, 1 column": (1, lambda x: np.sin(2 * np.pi * x[:, 0])),
    "smooth, 3 columns": (3, lambda x: np.sin(2 * np.pi * x[:, 0]) * x[:, 1] + x[:, 2] ** 2),
}


def select_order(name: str, search: str, seed: int) -> int:
    rng = np.random.default_rng(seed)
    n_columns, function = ORDER_SELECTION_DESIGNS[name]
    x = rng.random((2000, n_columns))
    y = function(x) + 0.3 * rng.standard_normal(len(x))
    return HALRegressor(search=search, inference=False).fit(x, y).order_


def main() -> None:
    for search in ("auto", "paper"):
        for name in ORDER_SELECTION_DESIGNS:
            orders = Parallel(-1)(delayed(select_order)(name, search, seed) for seed in range(20))
            print(f"search={search}, {name}: orders 0 to 3", np.bincount(orders, minlength=4))
    print(
        pd.DataFrame(
            [
                estimate_convergence_rate(order, n_columns)
                for n_columns in SAMPLE_SIZES
                for order in range(3)
            ]
        ).round(3)
    )


if __name__ == "__main__":
    main()
