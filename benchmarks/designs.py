"""Simulation designs with a known regression function, for measuring interval coverage."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import regression_functions
from scipy import special, stats

INVERSE_LINKS = {"gaussian": np.asarray, "binomial": special.expit, "poisson": np.exp}


def make_uniform_sampler(n_columns: int) -> Callable:
    return lambda rng, n: rng.random((n, n_columns))


def sample_correlated_skewed(rng: np.random.Generator, n: int) -> np.ndarray:
    z = rng.multivariate_normal(np.zeros(3), 0.6 + 0.4 * np.eye(3), n)
    return np.c_[stats.norm.cdf(z[:, 0]), np.exp(0.6 * z[:, 1]), z[:, 2]]


def sample_confounded(rng: np.random.Generator, n: int) -> np.ndarray:
    w = rng.random((n, 2))
    return np.c_[0.5 * rng.random(n) + 0.5 * w[:, 0] ** 2, w]


def sample_clustered(rng: np.random.Generator, n: int) -> np.ndarray:
    """Sample two columns. The second is constant within each cluster of ten rows."""
    return np.c_[rng.random(n), np.repeat(rng.random(n // 10), 10)]


@dataclass(frozen=True)
class Design:
    """A data-generating process.

    `eta` is the true function on the link scale, and `mgcv_formula` is its structure for mgcv.
    Effects are those of the first column, whose range is [0, 1]. `breakpoints` are the values of
    that column where `eta` has a kink or, if `has_jumps`, a discontinuity.
    """

    n: int
    sample_covariates: Callable
    eta: Callable
    mgcv_formula: str
    family: str = "gaussian"
    noise_std: Callable = lambda x: 1.0
    breakpoints: tuple[float, ...] = ()
    has_jumps: bool = False
    cluster_std: float = 0.0
    max_replicates: int | None = None

    def compute_mean(self, x: np.ndarray) -> np.ndarray:
        return INVERSE_LINKS[self.family](self.eta(x))

    def simulate(self, seed: int) -> tuple[pd.DataFrame, np.ndarray, np.ndarray | None]:
        rng = np.random.default_rng([seed, self.n])
        x = self.sample_covariates(rng, self.n)
        mean = self.compute_mean(x)
        clusters = None
        if self.family == "gaussian":
            y = mean + self.noise_std(x) * rng.standard_normal(self.n)
        elif self.family == "binomial":
            y = rng.binomial(1, mean)
        else:
            y = rng.poisson(mean)
        if self.cluster_std:
            clusters = np.arange(self.n) // 10
            y += self.cluster_std * rng.standard_normal(self.n // 10)[clusters]
        return to_frame(x), y, clusters

    @cache  # noqa: B019
    def sample_population(self) -> np.ndarray:
        return self.sample_covariates(np.random.default_rng(1), 200_000)

    @cache  # noqa: B019
    def select_test_points(self) -> np.ndarray:
        """Return 100 points in the central 96% of every column: a grid in 1D, else a sample."""
        x = self.sample_population()
        low, high = np.quantile(x, [0.02, 0.98], axis=0)
        if x.shape[1] == 1:
            return np.linspace(low, high, 100)
        return x[((x > low) & (x < high)).all(axis=1)][::10][:100]

    def is_far_from_breakpoints(self, points: np.ndarray) -> np.ndarray:
        return (np.abs(points[:, :1] - np.array(self.breakpoints)) > 0.05).all(axis=1)


def to_frame(x: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(x).add_prefix("x")


def format_smooth_terms(*columns: int) -> str:
    return " + ".join(f"s(x{column}, k = 20)" for column in columns)


def compute_sine(x: np.ndarray) -> np.ndarray:
    return np.sin(2 * np.pi * x)


DESIGNS = {
    "sine": Design(
        200,
        make_uniform_sampler(1),
        lambda x: compute_sine(x[:, 0]),
        format_smooth_terms(0),
        noise_std=lambda x: 0.5,
    ),
    "bump, unequal variance": Design(
        1000,
        make_uniform_sampler(1),
        lambda x: x[:, 0] + 1.5 * np.exp(-((x[:, 0] - 0.5) ** 2) / (2 * 0.04**2)),
        "s(x0, k = 40)",
        noise_std=lambda x: 0.2 + 0.8 * x[:, 0],
    ),
    "kink": Design(
        500,
        make_uniform_sampler(2),
        lambda x: 4 * np.abs(x[:, 0] - 0.4) + x[:, 1],
        format_smooth_terms(0, 1),
        noise_std=lambda x: 0.5,
        breakpoints=(0.4,),
    ),
    "jump": Design(
        1000,
        make_uniform_sampler(2),
        lambda x: 1.5 * (x[:, 0] > 0.5) + compute_sine(x[:, 1]) / 2,
        "s(x0, k = 40) + s(x1, k = 20)",
        noise_std=lambda x: 0.5,
        breakpoints=(0.5,),
        has_jumps=True,
    ),
    "Gu and Wahba": Design(
        400,
        make_uniform_sampler(4),
        regression_functions.gu_wahba,
        format_smooth_terms(0, 1, 2, 3),
        noise_std=lambda x: 2,
    ),
    "binary": Design(
        1000,
        make_uniform_sampler(2),
        lambda x: 1.2 * compute_sine(x[:, 0]) + 3 * x[:, 1] ** 2 - 1,
        format_smooth_terms(0, 1),
        "binomial",
    ),
    "counts, interaction": Design(
        800,
        make_uniform_sampler(2),
        lambda x: 0.3 + 1.5 * np.sin(np.pi * x[:, 0] * x[:, 1]),
        "te(x0, x1, k = 6)",
        "poisson",
    ),
    "Friedman": Design(
        1000,
        make_uniform_sampler(5),
        regression_functions.friedman,
        "te(x0, x1, k = 7) + " + format_smooth_terms(2, 3, 4),
    ),
    "correlated, skewed": Design(
        600,
        sample_correlated_skewed,
        lambda x: 2 * x[:, 0] ** 2 + np.log(x[:, 1]) + np.tanh(x[:, 2]),
        format_smooth_terms(0, 1, 2),
        noise_std=lambda x: 0.7,
    ),
    "clusters": Design(
        600,
        sample_clustered,
        lambda x: compute_sine(x[:, 0]) + 2 * x[:, 1] ** 2,
        format_smooth_terms(0, 1),
        noise_std=lambda x: 0.7,
        cluster_std=0.5,
    ),
    "weak, confounded": Design(
        300,
        sample_confounded,
        lambda x: 0.4 * x[:, 0] + 0.8 * x[:, 1] ** 2 + 0.15 * compute_sine(x[:, 2]),
        format_smooth_terms(0, 1, 2),
    ),
    "pure noise": Design(
        300, make_uniform_sampler(3), lambda x: 0 * x[:, 0], format_smooth_terms(0, 1, 2)
    ),
    "large": Design(
        5000,
        make_uniform_sampler(2),
        lambda x: compute_sine(x[:, 0]) * np.cos(np.pi * x[:, 1]) + x[:, 1],
        "te(x0, x1, k = 8)",
    ),
    "long": Design(
        200_000,
        sample_correlated_skewed,
        lambda x: compute_sine(x[:, 0]) * np.tanh(x[:, 2]) + np.log(x[:, 1]),
        "te(x0, x2, k = 10) + " + format_smooth_terms(1),
        noise_std=lambda x: 1 + 2 * x[:, 0],
        max_replicates=30,
    ),
}
