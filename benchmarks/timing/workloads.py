"""Seeded synthetic data sets for timing, by outcome family and covariate distribution."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import regression_functions
from scipy.special import expit, ndtr, softmax

N_TEST_ROWS = 5000


def _sample_friedman(rng, n_rows, n_columns, transform=lambda x: x):
    x = transform(rng.random((n_rows, n_columns)))
    return pd.DataFrame(x).add_prefix("x"), regression_functions.friedman(x)


def _sample_correlated(rng, n_rows, n_columns):
    common_factor = rng.normal(size=(n_rows, 1))
    x = ndtr(0.9**0.5 * common_factor + 0.1**0.5 * rng.normal(size=(n_rows, n_columns)))
    return pd.DataFrame(x).add_prefix("x"), regression_functions.friedman(x)


def _sample_tied(rng, n_rows, n_columns):
    return _sample_friedman(rng, n_rows, n_columns, lambda x: np.round(4 * x) / 4)


def _sample_categorical(rng, n_rows, n_columns):
    frame, signal = _sample_friedman(rng, n_rows, n_columns - 2)
    for name, codes in (
        ("site", np.arange(n_rows) % 100),
        ("region", rng.integers(20, size=n_rows)),
    ):
        frame[name] = pd.Categorical(codes).rename_categories(lambda code: f"level{code}")
        signal = signal + rng.normal(0, 2, 100)[codes]
    return frame, signal


def _sample_skewed(rng, n_rows, n_columns):
    """Mimic a cohort: heavy tails, binary columns and a threshold. Not used for tuning."""
    x = rng.lognormal(0, 0.7, (n_rows, n_columns))
    x[:, 3::4] = x[:, 3::4] > 1.5
    log_x = np.log(x[:, :3]).T
    signal = 4 * np.tanh(log_x[0] - log_x[1]) + 3 * x[:, 3] * log_x[2] + 2 * (x[:, 4] > 1.2)
    return pd.DataFrame(x).add_prefix("x"), 14 + signal + 2 * np.cos(2 * log_x[2])


DISTRIBUTIONS = {
    "friedman": _sample_friedman,
    "correlated": _sample_correlated,
    "tied": _sample_tied,
    "categories": _sample_categorical,
    "skewed": _sample_skewed,
}


def _sample_event_times(rng, signal, shape_offset):
    """Sample Weibull times, a third censored. A varying `shape_offset` breaks proportionality."""
    times = (rng.exponential(size=len(signal)) / np.exp(signal)) ** (1 / (1.5 + shape_offset))
    censoring_times = np.minimum(rng.exponential(3, len(signal)), 2.5)
    return np.rec.fromarrays(
        [times <= censoring_times, np.minimum(times, censoring_times)], names="event,time"
    )


def _sample_outcome(family, rng, x, signal):
    """Return sampled outcomes and the true value of the prediction target."""
    standardized = (signal - 14.4) / 5
    match family:
        case "binomial" | "probit":
            return rng.binomial(1, expit(2 * standardized)), expit(2 * standardized)
        case "multinomial":
            probabilities = softmax(
                np.c_[standardized, -standardized, 0 * standardized, x["x0"]], axis=1
            )
            return rng.multinomial(1, probabilities).argmax(axis=1), probabilities[:, 1]
        case "poisson" | "negative_binomial" | "geometric":
            mean = np.exp(1 + standardized / 2)
            rate = mean if family == "poisson" else rng.gamma(2, mean / 2)
            return rng.poisson(rate), mean
        case "gamma":
            return rng.gamma(4, np.exp(standardized / 2) / 4), np.exp(standardized / 2)
        case "cox":
            return _sample_event_times(rng, standardized, 0), standardized
        case "hazard":
            return _sample_event_times(
                rng, standardized, x["x0"].to_numpy().clip(0, 1) - 0.5
            ), np.nan * standardized
        case "conditional":
            return rng.normal(signal, 0.5 + x["x3"]), signal
        case "spectrum":
            return np.convolve(
                rng.normal(size=len(x)), [1, 0.9, 0.4], "same"
            ), np.nan * standardized
    return rng.normal(signal), signal


class _SimulatedData(NamedTuple):
    x: pd.DataFrame
    y: np.ndarray
    x_test: pd.DataFrame
    test_truth: np.ndarray


@dataclass(frozen=True)
class Workload:
    family: str
    n_rows: int
    n_columns: int = 5
    distribution: str = "friedman"

    def __str__(self) -> str:
        return f"{self.family}, {self.n_rows:,} x {self.n_columns}, {self.distribution}"

    @cached_property
    def _data(self) -> _SimulatedData:
        rng = np.random.default_rng(7)
        x, signal = DISTRIBUTIONS[self.distribution](
            rng, self.n_rows + N_TEST_ROWS, max(self.n_columns, 5)
        )
        y, truth = _sample_outcome(self.family, rng, x, signal)
        if self.family == "density":
            x = x.iloc[:, : self.n_columns].assign(x0=y)
        return _SimulatedData(
            x[: self.n_rows], y[: self.n_rows], x[self.n_rows :], truth[self.n_rows :]
        )

    x = property(lambda self: self._data.x)
    y = property(lambda self: self._data.y)
    x_test = property(lambda self: self._data.x_test)

    def assign_folds(self, n_folds: int) -> np.ndarray:
        return np.arange(self.n_rows) % n_folds

    def compute_error(self, prediction: np.ndarray) -> float:
        """Return the RMSE against the true mean or, for a Cox model, the centered log hazard."""
        errors = (prediction[:, 1] if prediction.ndim > 1 else prediction) - self._data.test_truth
        return float(errors.std() if self.family == "cox" else np.sqrt(np.mean(errors**2)))

    def simulate_study(self) -> pd.DataFrame:
        """Return the data with a confounded binary treatment, a dose and a censored event time."""
        rng = np.random.default_rng(8)
        x = self.x
        drug = rng.binomial(1, expit(2 * x["x0"] - 1))
        dose = rng.normal(x["x1"])
        events = _sample_event_times(rng, (self.y - 14.4) / 5 - drug / 2, 0)
        y = self.y + drug * (1 + x["x2"]) + np.sin(dose)
        return x.assign(y=y, drug=drug, dose=dose, days=events["time"], died=1 * events["event"])
