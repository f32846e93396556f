"""Error and coverage on the six densities of Hou et al. (arXiv:2602.16259), and on one more.

Usage: python benchmarks/densities.py [REPLICATES] [FIRST_SEED] [SIZES]
"""

import sys
import time

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import stats

import splinehal as sh

EVALUATION_GRID = np.linspace(0, 1, 101)
FINE_GRID = np.linspace(0, 1, 100_001)


def make_mixture_pdf(*components):
    """Mix normal (weight, mean, std) `components`, each truncated to [0, 1] before mixing."""
    distributions = [
        (weight, stats.truncnorm(-mean / std, (1 - mean) / std, mean, std))
        for weight, mean, std in components
    ]
    return lambda x: sum(weight * distribution.pdf(x) for weight, distribution in distributions)


SPIKE_COMPONENTS = [(1 / 15, mean, 0.005) for mean in np.linspace(0.45, 0.55, 5)]
DENSITIES = {
    "normal": make_mixture_pdf((1, 0.5, 0.1)),
    "symmetric": make_mixture_pdf((0.33, 0.2, 0.05), (0.34, 0.5, 0.05), (0.33, 0.8, 0.05)),
    "asymmetric": make_mixture_pdf((0.4, 0.35, 0.1), (0.4, 0.65, 0.05), (0.2, 0.9, 0.2)),
    "spikes": make_mixture_pdf((2 / 3, 0.5, 0.05), *SPIKE_COMPONENTS),
    "step": lambda x: np.where(x < 0.7, 1, 0.5) / 0.85,
    "sine": lambda x: (1.1 + np.sin(np.pi * x)) / (1.1 + 2 / np.pi),
    # This one is not in the paper.
    "outlying spike": make_mixture_pdf((0.92, 0.4, 0.2), (0.08, 0.77, 0.006)),
}
# The median sup-norm error in the authors' repository, over 1,000 replicates.
PUBLISHED_ERRORS = pd.DataFrame(
    {
        200: [0.371, 0.755, 0.683, 3.884, 0.357, 0.299],
        800: [0.185, 0.407, 0.350, 2.022, 0.331, 0.160],
        3200: [0.090, 0.229, 0.193, 1.102, 0.306, 0.081],
    },
    index=["normal", "symmetric", "asymmetric", "spikes", "step", "sine"],
).reindex(list(DENSITIES))


def run_replicate(truth, cdf, n, seed):
    x = np.interp(np.random.default_rng([seed, n]).random(n), cdf, FINE_GRID)
    start = time.perf_counter()
    model = sh.HALDensity(support=(0, 1)).fit(x)
    seconds = time.perf_counter() - start
    pointwise = model.confint(EVALUATION_GRID)
    band = model.confint(EVALUATION_GRID, simultaneous=True)
    covers = pointwise["conf_low"].le(truth) & pointwise["conf_high"].ge(truth)
    band_covers = band["conf_low"].le(truth) & band["conf_high"].ge(truth)
    is_central = np.interp(EVALUATION_GRID, FINE_GRID, np.minimum(cdf, 1 - cdf)) >= 0.005
    return {
        "error": np.abs(pointwise["prediction"] - truth).max(),
        "coverage": covers.mean(),
        "central": covers[is_central].mean(),
        "band": band_covers[is_central].all(),
        "seconds": seconds,
    }


def main(n_replicates=100, first_seed=0, *sample_sizes):
    records = []
    for name, density in DENSITIES.items():
        cumulative = np.cumsum(density(FINE_GRID))
        cdf = cumulative / cumulative[-1]
        truth = density(EVALUATION_GRID)
        for n in sample_sizes or PUBLISHED_ERRORS:
            seeds = range(first_seed, first_seed + n_replicates)
            runs = pd.DataFrame(
                Parallel()(delayed(run_replicate)(truth, cdf, n, seed) for seed in seeds)
            )
            errors = runs.pop("error")
            bootstrap = stats.bootstrap([errors], np.median, random_state=0, method="basic")
            records.append(
                {"density": name, "n": n, "error": errors.median(), "se": bootstrap.standard_error}
                | {"ratio": errors.median() / PUBLISHED_ERRORS.loc[name, n], **runs.mean()}
            )
    table = pd.DataFrame(records)
    print(table.round(3).to_string(index=False))
    print(f"Geometric mean of the ratios: {stats.gmean(table['ratio'].dropna()):.3f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
