"""Runs the replicates of a simulation, and appends each to a file so that a run can be resumed."""

import argparse
import json
import time
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd


def create_parser(description: str, names: Iterable[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("results_path", type=Path, help="a file of JSON lines")
    parser.add_argument("--replicates", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--designs", nargs="*", choices=list(names), default=list(names))
    return parser


def run_replicates(
    args: argparse.Namespace, run_replicate: Callable[[str, int], list[dict]]
) -> pd.DataFrame:
    """Run `run_replicate(design, seed)` where the file lacks its records, and read them all."""
    with args.results_path.open("a+", buffering=1) as file:
        file.seek(0)
        finished = {(record["design"], record["seed"]) for record in map(json.loads, file)}
        for seed in range(args.first_seed, args.first_seed + args.replicates):
            for name in args.designs:
                if (name, seed) in finished:
                    continue
                start = time.process_time()
                with warnings.catch_warnings(action="ignore"):
                    records = run_replicate(name, seed)
                labels = {"design": name, "seed": seed, "seconds": time.process_time() - start}
                file.write("".join(f"{json.dumps(labels | record)}\n" for record in records))
    return pd.read_json(args.results_path, lines=True)
