"""Test error and fitting time of the defaults and of the baselines, on the same splits.

    python benchmarks/accuracy.py DATA_DIRECTORY RESULTS.csv [--methods ...] [--datasets ...]

Results are appended, and the latest for each method, data set and split is reported.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy_datasets import (
    HELD_OUT_DATASETS,
    SYNTHETIC_DATASETS,
    TUNING_DATASETS,
    Split,
    generate_splits,
)
from methods import METHODS, MethodNotRunError
from scipy.stats import gmean
from sklearn.metrics import log_loss, root_mean_squared_error
from threadpoolctl import threadpool_limits

RESULT_COLUMNS = ["method", "dataset", "split", "error", "seconds"]


def compute_test_error(split: Split, prediction: np.ndarray) -> float:
    if split.family == "gaussian":
        return root_mean_squared_error(split.y_test, prediction)
    return log_loss(split.y_test, prediction, labels=range(prediction.shape[1]))


def run_method(method: str, dataset: str, data_directory: Path, results_path: Path) -> None:
    for split_index, split in enumerate(generate_splits(dataset, data_directory)):
        try:
            prediction, seconds = METHODS[method](split)
        except MethodNotRunError as error:
            print(f"{method} on {dataset}: not run ({error})", flush=True)
            return
        test_error = compute_test_error(split, prediction)
        with results_path.open("a") as file:
            print(method, dataset, split_index, test_error, seconds, sep=",", file=file)


def get_dataset_group(dataset: str) -> str:
    if dataset in SYNTHETIC_DATASETS:
        return "synthetic"
    _, family = (TUNING_DATASETS | HELD_OUT_DATASETS)[dataset]
    task = "regression" if family == "gaussian" else "classification"
    return f"{task}, {'tuning' if dataset in TUNING_DATASETS else 'held out'}"


def print_report(results_path: Path) -> None:
    runs = pd.read_csv(results_path, names=RESULT_COLUMNS)
    runs = runs.drop_duplicates(RESULT_COLUMNS[:3], keep="last")
    for metric in ("error", "seconds"):
        means = runs.pivot_table(metric, "dataset", "method")
        print(f"\nMean {metric}\n{means.round(4).to_string()}")
        if "splinehal" in means:
            ratios = means.rdiv(means.pop("splinehal"), axis=0)
            group_means = ratios.groupby(get_dataset_group).agg(lambda ratio: gmean(ratio.dropna()))
            print(
                f"\nsplinehal / baseline\n{pd.concat([ratios, group_means]).round(3).to_string()}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("results_path", type=Path)
    parser.add_argument("--methods", nargs="*", default=list(METHODS))
    parser.add_argument(
        "--datasets", nargs="*", default=[*TUNING_DATASETS, *HELD_OUT_DATASETS, *SYNTHETIC_DATASETS]
    )
    args = parser.parse_args()
    with threadpool_limits(1):
        for dataset in args.datasets:
            for method in args.methods:
                run_method(method, dataset, args.data_directory, args.results_path)
    print_report(args.results_path)


if __name__ == "__main__":
    main()
