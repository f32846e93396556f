"""Calibration of conditional quantiles, and coverage for conditional and joint densities.

python benchmarks/conditional_coverage.py results.jsonl [--replicates 100] [--designs NAME ...]
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from replicates import create_parser, run_replicates
from scipy import stats

import splinehal as sh

QUANTILE_LEVELS = np.array([0.03, 0.1, 0.5, 0.9, 0.97])
# The midpoints of ten bins of the covariate, which is uniform on the unit interval.
GRID = (np.arange(10) + 0.5) / 10
N_JOINT_POINTS = 50


class ConditionalDesign(NamedTuple):
    n_rows: int
    # Maps values of the covariate to the frozen distribution of the outcome.
    get_distribution: Callable
    support: tuple | None = None


class JointDesign(NamedTuple):
    n_rows: int
    distribution: object


def build_autoregressive_normal(n_columns, correlation):
    lags = np.abs(np.subtract.outer(np.arange(n_columns), np.arange(n_columns)))
    return stats.multivariate_normal(cov=correlation**lags)


DESIGNS = {
    "constant_spread": ConditionalDesign(300, lambda x: stats.norm(3 * np.sin(4 * x), 0.7)),
    # The standard deviation grows sixfold, and the errors are skewed.
    "growth": ConditionalDesign(300, lambda x: stats.skewnorm(3, 30 * x, 1 + 5 * x)),
    "joint": JointDesign(300, build_autoregressive_normal(2, 0.6)),
    # The scale grows twentyfold from a bound at zero.
    "positive": ConditionalDesign(300, lambda x: stats.gamma(8, scale=20**x), (0, None)),
    # The mean is constant, the scale varies fivefold, and the tails are heavy.
    "spread_only": ConditionalDesign(500, lambda x: stats.t(5, 0, 5 ** np.sin(np.pi * x))),
    # The skewness changes sign, so no location and scale describe the outcome.
    "changing_shape": ConditionalDesign(
        500, lambda x: stats.skewnorm(8 * x - 4, 10 * x, 1 + 3 * x)
    ),
    "chain": JointDesign(300, build_autoregressive_normal(4, 0.6)),
}


def measure_coverage(compute_intervals, truth):
    """Return the coverage of the intervals and of the band, the width, and the squared error."""

    def is_covered(table):
        return (table["conf_low"] <= truth) & (truth <= table["conf_high"])

    table = compute_intervals(simultaneous=False)
    return {
        "pointwise": is_covered(table).mean(),
        "band": bool(is_covered(compute_intervals(simultaneous=True)).all()),
        "width": (table["conf_high"] - table["conf_low"]).mean(),
        "squared_error": ((table["prediction"] - truth) ** 2).mean(),
    }


def run_conditional_replicate(design, rng):
    x = rng.random(design.n_rows)
    y = design.get_distribution(x).rvs(random_state=rng)
    model = sh.HALConditionalDensity(support=design.support).fit(x[:, None], y)

    rows = GRID[:, None]
    grid_truth = design.get_distribution(rows)
    outcomes = grid_truth.ppf(QUANTILE_LEVELS).ravel()
    paired_rows = rows.repeat(len(QUANTILE_LEVELS), axis=0)
    paired_truth = design.get_distribution(paired_rows[:, 0])
    queries = {
        "pdf": ({"X": paired_rows, "y": outcomes}, paired_truth.pdf(outcomes)),
        "cdf": ({"X": paired_rows, "y": outcomes}, paired_truth.cdf(outcomes)),
        "quantile": ({"X": rows, "q": QUANTILE_LEVELS}, outcomes),
        "mean": ({"X": rows}, grid_truth.mean().ravel()),
    }
    records = {
        target: measure_coverage(partial(model.confint, target=target, **arguments), truth)
        for target, (arguments, truth) in queries.items()
    }
    # The true probability below each fitted quantile, of shape (n_grid_points, n_levels).
    probabilities = grid_truth.cdf(model.quantile(rows, QUANTILE_LEVELS))
    records["quantile"]["probabilities"] = probabilities.tolist()
    return [{"target": target, **record} for target, record in records.items()]


def run_joint_replicate(design, rng):
    model = sh.HALDensity().fit(design.distribution.rvs(design.n_rows, random_state=rng))
    points = design.distribution.rvs(N_JOINT_POINTS, random_state=rng)
    truth = design.distribution.pdf(points)
    return [{"target": "pdf", **measure_coverage(partial(model.confint, points), truth)}]


def run_replicate(name, seed):
    design = DESIGNS[name]
    run = run_joint_replicate if isinstance(design, JointDesign) else run_conditional_replicate
    return run(design, np.random.default_rng(seed))


def summarize_coverage(records):
    """`width_ratio` is the mean width over that of an interval of 1.96 times the RMSE each way."""
    groups = records.groupby(["design", "target"])
    table = groups[["pointwise", "band", "width", "squared_error", "seconds"]].mean()
    width_ratio = table.pop("width") / (3.92 * table.pop("squared_error") ** 0.5)
    return table.assign(width_ratio=width_ratio, replicates=groups.size())


def summarize_calibration(records):
    """Tabulate the mean probability below each quantile at the extremes over the grid.

    `mean_absolute_error` is that of a single fit at a single grid point.
    """
    tables = {}
    for name, group in records[records["target"] == "quantile"].groupby("design"):
        values = np.array(group["probabilities"].tolist())
        columns = {
            "min_over_grid": values.mean(axis=0).min(axis=0),
            "max_over_grid": values.mean(axis=0).max(axis=0),
            "mean_absolute_error": np.abs(values - QUANTILE_LEVELS).mean(axis=(0, 1)),
        }
        tables[name] = pd.DataFrame(columns, QUANTILE_LEVELS)
    return pd.concat(tables, names=["design", "q"]) if tables else pd.DataFrame()


def main():
    records = run_replicates(create_parser(__doc__, DESIGNS).parse_args(), run_replicate)
    for table in summarize_coverage(records), summarize_calibration(records):
        print(table.round(3).to_string())


if __name__ == "__main__":
    main()
