"""Coverage of the 95% bands of ANOVA main effects, and the size of the components on real tables.

    python benchmarks/anova_coverage.py coverage DATA_DIRECTORY [--replicates 100] [--tables ...]
    python benchmarks/anova_coverage.py range DATA_DIRECTORY [--tables ...]

`coverage` resamples the covariates of each table, and simulates outcomes from known main effects
plus interactions that are orthogonal to every additive function in that table. `range` fits the
real outcome, and divides the largest limit of any nonconstant component by the outcome's range.
The exit status is 1 if a mean coverage is below 90% or a ratio exceeds 1.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy_datasets import HELD_OUT_DATASETS, TUNING_DATASETS
from joblib import Parallel, delayed
from scipy.special import expit
from sklearn.preprocessing import SplineTransformer

import splinehal as sh

OUTCOMES = {
    name: outcome
    for name, (outcome, family) in (TUNING_DATASETS | HELD_OUT_DATASETS).items()
    if family == "gaussian"
} | {
    "mcycle": "acceleration",
    "nsw": "re78",
    "lalonde_psid": "re78",
    "nhefs": "wt82_71",
    "faithful": "eruptions",
    "lynx": "trappings",
    "sunspots_yearly": "sunspots",
    **{f"ihdp_{number}": "y_factual" for number in (1, 2, 3)},
}
# The true means of the ihdp tables, which are not covariates.
EXCLUDED_COLUMNS = ["mu0", "mu1"]
# The number of rows and the family of each simulation.
DESIGNS = {
    "boston": (500, "gaussian"),
    "auto_mpg": (300, "gaussian"),
    "concrete": (1000, "gaussian"),
    "wine_red": (1000, "binomial"),
    "abalone": (2000, "gaussian"),
    "power": (1000, "poisson"),
}
# The columns take these effects in turn. The argument is a standardized value, bounded by 2.
MAIN_EFFECTS = (
    lambda z: 0.5 * z,
    lambda z: 0.6 * np.sin(2 * z),
    lambda z: 0 * z,
    lambda z: 0.3 * z**2,
    lambda z: 0.6 * np.maximum(z, 0),
)
MIN_COVERAGE = 0.9


def read_table(data_directory: Path, name: str) -> tuple[pd.DataFrame, pd.Series]:
    table = pd.read_csv(data_directory / f"{name}.csv")
    table = table.drop(columns=EXCLUDED_COLUMNS, errors="ignore")
    return table.drop(columns=OUTCOMES[name]), table[OUTCOMES[name]]


def standardize_values(values: pd.Series, population: pd.Series) -> np.ndarray:
    return 2 * np.tanh((values - population.mean()).to_numpy() / (2 * population.std()))


def compute_main_effect(population: pd.DataFrame, name: str, values: pd.Series) -> np.ndarray:
    effect = MAIN_EFFECTS[population.columns.get_loc(name) % len(MAIN_EFFECTS)]
    return effect(standardize_values(values, population[name]))


def compute_interactions(population: pd.DataFrame) -> np.ndarray:
    """Return two pairs and a triple at each row, less their least-squares additive spline."""
    z = [standardize_values(population[name], population[name]) for name in population]
    interactions = 0.5 * z[0] * z[1] + 0.5 * np.sin(2 * z[2]) * z[3] + 0.3 * z[0] * z[2] * z[-1]
    basis = np.column_stack([SplineTransformer(12).fit_transform(np.transpose(z)), *z])
    return interactions - basis @ np.linalg.lstsq(basis, interactions)[0]


def simulate_replicate(data_directory: Path, name: str, seed: int) -> list[dict[str, object]]:
    population = read_table(data_directory, name)[0].select_dtypes("number").astype(float)
    n_rows, family = DESIGNS[name]
    rng = np.random.default_rng(seed)
    rows = rng.integers(len(population), size=n_rows)
    X = population.iloc[rows].reset_index(drop=True)
    effects = {column: compute_main_effect(population, column, X[column]) for column in X}
    eta = sum(effects.values()) + compute_interactions(population)[rows]
    eta -= eta.mean()
    match family:
        case "binomial":
            y = 1.0 * (rng.random(n_rows) < expit(eta))
        case "poisson":
            y = rng.poisson(np.exp(eta))
        case _:
            y = eta + rng.normal(size=n_rows)
    # Rows that repeat by chance are independent observations.
    model = sh.HALRegressor(family=family, weight_type="frequency", n_jobs=1).fit(X, y)
    table = model.anova()
    results = []
    for column, values in effects.items():
        band = table[table["component"] == column]
        truth = compute_main_effect(population, column, band[column]) - values.mean()
        results.append(
            {
                "table": name,
                "coverage": ((band["conf_low"] <= truth) & (truth <= band["conf_high"])).all(),
                "width": (band["conf_high"] - band["conf_low"]).mean(),
                "error": (band["estimate"] - truth).abs().mean(),
            }
        )
    return results


def measure_limit_ratio(data_directory: Path, name: str) -> float:
    X, y = read_table(data_directory, name)
    table = sh.HALRegressor(n_jobs=1).fit(X, y).anova().query("component != 'constant'")
    return table[["conf_low", "conf_high"]].abs().max().max() / np.ptp(y)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["coverage", "range"])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--replicates", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--tables", nargs="*")
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    if args.check == "range":
        names = args.tables or list(OUTCOMES)
        ratios = Parallel(args.jobs)(
            delayed(measure_limit_ratio)(args.data_directory, name) for name in names
        )
        print(pd.Series(ratios, names).round(2).to_string())
        sys.exit(int(max(ratios) > 1))
    replicates = Parallel(args.jobs)(
        delayed(simulate_replicate)(args.data_directory, name, seed)
        for name in args.tables or DESIGNS
        for seed in range(args.first_seed, args.first_seed + args.replicates)
    )
    results = pd.DataFrame([result for replicate in replicates for result in replicate])
    means = results.groupby("table").mean()
    print(means.assign(n_bands=results.groupby("table").size()).round(3).to_string())
    sys.exit(int(means["coverage"].min() < MIN_COVERAGE))


if __name__ == "__main__":
    main()
