"""Treatment effects on real data sets, and error and speed compared with EconML.

python benchmarks/causal_baselines.py DATA_DIRECTORY [--replicates 10]
"""

import argparse
import time
from pathlib import Path

import causal_designs as designs
import numpy as np
import pandas as pd
from causal_coverage import compute_metrics, simulate_cate_data
from econml.dml import CausalForestDML
from econml.dr import DRLearner
from econml.grf import CausalForest
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from splinehal import causal

# The outcome, the treatment, and any columns that are not baseline covariates.
DATASETS = {
    "nhefs": ["wt82_71", "qsmk", "smkintensity82_71"],
    "nsw": ["re78", "treat"],
    "lalonde_psid": ["re78", "treat"],
}


def estimate_real_effects(data_directory):
    for name, role_columns in DATASETS.items():
        data = pd.read_csv(data_directory / f"{name}.csv")
        covariates = data.columns.drop(role_columns)
        for estimand, adjustment_set in (
            ("unadjusted", []),
            ("ate", covariates),
            ("att", covariates),
        ):
            effect = causal.ate(
                data,
                *role_columns[:2],
                adjustment_set,
                estimand="att" if estimand == "att" else "ate",
            )
            yield {
                "dataset": name,
                "estimand": estimand,
                **effect.table.iloc[0, 2:],
                "min_effective_size": effect.overlap["effective_size"].min(),
                "unsupported": effect.overlap["unsupported"].max(),
            }


def compute_rmse(estimates, truth):
    return np.mean((np.ravel(estimates) - truth) ** 2) ** 0.5


def compare_cate_errors(data, covariates, modifiers, X_test, truth):
    model = causal.cate(data, "y", "a", covariates, modifiers=modifiers)
    controls = data[covariates].drop(columns=modifiers)
    forest = CausalForestDML(discrete_treatment=True, random_state=0, n_jobs=1)
    forest.fit(data["y"], data["a"], X=data[modifiers], W=controls if controls.shape[1] else None)
    return {
        "splinehal": compute_rmse(model.predict(X_test), truth),
        "CausalForestDML": compute_rmse(forest.effect(X_test[modifiers]), truth),
        "coverage": compute_metrics(model.confint(X_test), truth)["coverage"],
    }


def evaluate_ihdp(data_directory):
    covariates = [f"x{j}" for j in range(1, 26)]
    for name in ("ihdp_1", "ihdp_2", "ihdp_3"):
        data = pd.read_csv(data_directory / f"{name}.csv")
        data = data.rename(columns={"y_factual": "y", "treatment": "a"})
        X = data[covariates]
        truth = data["mu1"] - data["mu0"]
        causal_forest = CausalForest(random_state=0, n_jobs=1).fit(X, data["a"], data["y"])
        metrics = compare_cate_errors(data, covariates, covariates, X, truth)
        yield {
            "dataset": name,
            **metrics,
            "CausalForest": compute_rmse(causal_forest.predict(X), truth),
        }


def evaluate_synthetic(n_replicates):
    for name in designs.HETEROGENEOUS_DESIGNS:
        samples = (
            simulate_cate_data(name, np.random.default_rng(seed)) for seed in range(n_replicates)
        )
        metrics = pd.DataFrame(
            [compare_cate_errors(data, designs.X_COLUMNS, *test_set) for data, *test_set in samples]
        )
        n_lower_error = (metrics["splinehal"] < metrics["CausalForestDML"]).sum()
        pooled_rmse = (metrics.drop(columns="coverage") ** 2).mean() ** 0.5
        yield {"design": name, **pooled_rmse, "n_lower_error": n_lower_error}


def time_ate(is_binary, seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.random((2000, 10))).add_prefix("x")
    score = np.sin(np.pi * x["x0"] * x["x1"]) + 2 * (x["x2"] - 0.5) ** 2 + x["x3"]
    a = rng.binomial(1, expit(1.5 * score - 1.8))
    y = 3 * score + a * (1 + x["x4"]) + rng.normal(size=2000)
    y = 1.0 * (y > 4.5) if is_binary else y
    start = time.perf_counter()
    causal.ate(x.assign(a=a, y=y), "y", "a", x.columns)
    baseline_start = time.perf_counter()
    baseline = DRLearner(
        model_propensity=RandomForestClassifier(), model_regression=RandomForestRegressor()
    )
    baseline.fit(y.to_numpy(), a, W=x.to_numpy()).ate_interval()
    return {"splinehal": baseline_start - start, "DRLearner": time.perf_counter() - baseline_start}


def compare_fit_times():
    for outcome in ("continuous", "binary"):
        runs = pd.DataFrame([time_ate(outcome == "binary", seed) for seed in range(5)])
        yield {"outcome": outcome, **runs.median()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--replicates", type=int, default=10)
    args = parser.parse_args()
    for records in (
        estimate_real_effects(args.data_directory),
        evaluate_ihdp(args.data_directory),
        compare_fit_times(),
        evaluate_synthetic(args.replicates),
    ):
        print(pd.DataFrame(records).round(3).to_string(index=False), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
