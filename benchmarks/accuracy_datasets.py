"""Real and synthetic data sets of the accuracy benchmark, with their train/test splits."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import regression_functions
from sklearn.model_selection import train_test_split

# Outcome column and family of each data set. Defaults are tuned on TUNING_DATASETS only.
TUNING_DATASETS = {
    "concrete": ("compressive_strength", "gaussian"),
    "airfoil": ("sound_pressure", "gaussian"),
    "auto_mpg": ("mpg", "gaussian"),
    "wine_red": ("quality", "gaussian"),
    "yacht": ("residuary_resistance", "gaussian"),
    "bike_hour": ("count", "gaussian"),
    "pima": ("diabetes", "binomial"),
    "glass": ("glass_type", "multinomial"),
}
HELD_OUT_DATASETS = {
    "boston": ("median_value", "gaussian"),
    "energy": ("heating_load", "gaussian"),
    "abalone": ("rings", "gaussian"),
    "bike_day": ("count", "gaussian"),
    "kin8nm": ("distance", "gaussian"),
    "power": ("power_output", "gaussian"),
    "saheart": ("chd", "binomial"),
    "spambase": ("spam", "binomial"),
    "vowel": ("vowel", "multinomial"),
}
# True function, number of columns, number of rows, noise standard deviation, and replicates.
SYNTHETIC_DATASETS = {
    "gu_wahba": (regression_functions.gu_wahba, 4, 400, 2.0, 20),
    "ridge": (regression_functions.ridge, 3, 1000, 0.3, 3),
    "oscillating": (regression_functions.oscillating, 4, 1000, 0.5, 3),
    "friedman_5": (regression_functions.friedman, 5, 1000, 1.0, 3),
    "friedman_10": (regression_functions.friedman, 10, 2000, 1.0, 3),
}


@dataclass(frozen=True)
class Split:
    """A train/test split. For synthetic data, `y_test` is the true mean, without noise."""

    family: str
    x_train: pd.DataFrame
    y_train: np.ndarray
    x_test: pd.DataFrame
    y_test: np.ndarray


def simulate_split(
    true_function, n_columns: int, n_rows: int, noise_std: float, seed: int
) -> Split:
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.random((n_rows + 5000, n_columns))).add_prefix("x")
    mean = true_function(x.to_numpy())
    y = mean[:n_rows] + noise_std * rng.standard_normal(n_rows)
    return Split("gaussian", x[:n_rows], y, x[n_rows:], mean[n_rows:])


def generate_splits(name: str, data_directory: Path) -> Iterator[Split]:
    if name in SYNTHETIC_DATASETS:
        *design, n_replicates = SYNTHETIC_DATASETS[name]
        yield from (simulate_split(*design, seed) for seed in range(n_replicates))
        return
    outcome, family = (TUNING_DATASETS | HELD_OUT_DATASETS)[name]
    x = pd.read_csv(data_directory / f"{name}.csv")
    y = x.pop(outcome).to_numpy()
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
    labels = None if family == "gaussian" else np.unique(y, return_inverse=True)[1]
    y = y.astype(float) if labels is None else labels
    for seed in range(3 if len(x) < 4000 else 2):
        x_train, x_test, y_train, y_test = train_test_split(
            x, y, test_size=0.2, random_state=seed, stratify=labels
        )
        yield Split(family, x_train, y_train, x_test, y_test)
