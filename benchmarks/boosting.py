"""Fit time and test loss of the defaults on real tables, as ratios to boosting and to mgcv's bam.

    python benchmarks/boosting.py results.jsonl DATA_DIRECTORY [--designs TABLE ...] [--methods ...]

Times are CPU seconds on one core. The loss is the RMSE, or the log loss of a binary outcome. Each
replicate is a random split. `--rows` limits the training rows, for a learning curve.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import compute_test_error
from methods import MethodNotRunError, run_catboost, run_lightgbm_cv, run_r_baseline, run_splinehal
from real_tables import HELD_OUT_TABLES, TUNING_TABLES
from replicates import create_parser, run_replicates
from threadpoolctl import threadpool_limits

TABLES = TUNING_TABLES | HELD_OUT_TABLES
METHODS = {
    "splinehal": run_splinehal,
    "no inference": partial(run_splinehal, inference=False),
    "lightgbm": run_lightgbm_cv,
    "catboost": run_catboost,
    "bam": partial(run_r_baseline, "bam"),
}
# From this number of training rows, times are compared with LightGBM's, and below with CatBoost's.
MIN_LARGE_ROWS = 5000


def run_replicate(args: argparse.Namespace, design: str, seed: int) -> list[dict]:
    table, method = design.split("/")
    split = TABLES[table].split(args.data_directory, seed, args.rows)
    try:
        prediction, seconds = METHODS[method](split)
    except MethodNotRunError as error:
        print(f"{method} on {table}: not run ({error})", flush=True)
        return []
    record = {"table": table, "method": method, "rows": len(split.y_train), "seconds": seconds}
    return [record | {"loss": compute_test_error(split, prediction)}]


def compute_ratios(records: pd.DataFrame) -> pd.DataFrame:
    seconds, losses = (
        records.pivot_table(metric, ["rows", "table"], "method").reindex(columns=list(METHODS))
        for metric in ("seconds", "loss")
    )
    is_large = seconds.index.get_level_values("rows") >= MIN_LARGE_ROWS
    peer_seconds = seconds["lightgbm"].where(is_large, seconds["catboost"])
    ratios = {
        "seconds": seconds["splinehal"],
        "time / peer": seconds["splinehal"] / peer_seconds,
        "without inference": seconds["no inference"] / peer_seconds,
        "time / bam": seconds["splinehal"] / seconds["bam"],
        "loss / lightgbm": losses["splinehal"] / losses["lightgbm"],
        "loss / best": losses["splinehal"] / losses[["lightgbm", "catboost"]].min(axis=1),
        "loss / bam": losses["splinehal"] / losses["bam"],
    }
    return pd.DataFrame(ratios).reset_index("rows")


def print_report(ratios: pd.DataFrame) -> None:
    for title, tables in ("Tuning", TUNING_TABLES), ("Held out", HELD_OUT_TABLES):
        results = ratios[ratios.index.isin(tables)]
        sizes = results["rows"].ge(MIN_LARGE_ROWS).map({False: "small", True: "large"})
        means = results.groupby(sizes).agg(lambda ratio: np.exp(np.log(ratio).mean()))
        print(f"\n{title}\n{results.round(3).to_string()}")
        print(f"Geometric means\n{means.iloc[:, 2:].round(3).to_string()}")


def main() -> None:
    parser = create_parser(__doc__, TABLES)
    parser.set_defaults(replicates=1)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--methods", nargs="*", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--rows", type=int)
    args = parser.parse_args()
    args.designs = [f"{table}/{method}" for table in args.designs for method in args.methods]
    with threadpool_limits(1):
        run_splinehal(TABLES["auto_mpg"].split(args.data_directory, 0))  # Loads the kernels.
        records = run_replicates(args, partial(run_replicate, args))
    print_report(compute_ratios(records))


if __name__ == "__main__":
    main()
