"""Time, peak memory and error of every splinehal feature, compared with baselines.

    python benchmarks/speed.py results.csv [GROUP ...]

Each job runs in a new process, on one core unless its case sets `n_jobs`. Measurements are
appended to the file as they finish, and the latest of each is reported.
"""

import argparse
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path

import pandas as pd
from scipy.stats import gmean
from timing.cases import GROUPS
from timing.splinehal_jobs import load_kernels


def run_job(job) -> list[dict]:
    load_kernels()
    return [asdict(measurement) for measurement in job()]


def run_group(group: str, args: argparse.Namespace) -> None:
    for case, jobs in GROUPS[group](args.timeout):
        for program, job in jobs.items():
            if not re.search(args.match, f"{case}: {program}"):
                continue
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                measurements = pd.DataFrame(pool.submit(run_job, job).result())
            table = measurements.assign(group=group, case=case, program=program)
            table.to_csv(
                args.results_path, mode="a", header=not args.results_path.exists(), index=False
            )
            print(case, program, measurements.round(4).to_numpy().tolist(), flush=True)


def print_report(group: str, results_path: Path) -> None:
    """Print the results of `group`. Each ratio is baseline / splinehal."""
    keys = ["case", "step"]
    metrics = ["seconds", "peak_mb", "added_mb", "error"]
    table = pd.read_csv(results_path).drop_duplicates(["group", "program", *keys], keep="last")
    table = table[table["group"] == group].set_index(keys)
    splinehal_results = table.loc[table["program"] == "splinehal", metrics]
    print(f"\n{group}\n{splinehal_results.to_string(float_format='{:.4g}'.format)}")
    for program, baseline_results in table[table["program"] != "splinehal"].groupby("program"):
        ratios = (
            baseline_results[metrics] / splinehal_results.reindex(baseline_results.index)
        ).add_suffix(" ratio")
        comparison = pd.concat(
            [baseline_results[["seconds", "peak_mb", "unfinished"]], ratios], axis=1
        )
        print(f"\n{group}: {program}\n{comparison.to_string(float_format='{:.4g}'.format)}")
        means = ratios.apply(lambda ratio: gmean(ratio[ratio > 0]))
        print("Geometric means:", means.round(2).to_dict())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results_path", type=Path)
    parser.add_argument("groups", nargs="*", default=GROUPS, help=", ".join(GROUPS))
    parser.add_argument(
        "--match", default="", help="run only where 'CASE: PROGRAM' matches this regex"
    )
    parser.add_argument(
        "--timeout", type=float, default=200, help="seconds allowed for each R or adelie fit"
    )
    args = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    for group in args.groups:
        run_group(group, args)
        print_report(group, args.results_path)


if __name__ == "__main__":
    main()
