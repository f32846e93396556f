"""Coverage of 95% intervals and bands in simulations, and their width relative to mgcv's.

    python benchmarks/intervals.py OUTPUT_DIRECTORY [--replicates 300] [--methods default mgcv ...]

A method is "default", "mgcv", an undersmoothing rule, or a setting such as method=sieve.
Results are saved by design and method. All results in OUTPUT_DIRECTORY are reported.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from designs import DESIGNS, INVERSE_LINKS, Design, to_frame
from joblib import Parallel, delayed
from methods import run_r
from scipy.stats import gmean

# Values of the first column at which averages and their contrast are evaluated.
X0_LOW = 0.25
X0_HIGH = 0.7


def replace_first_column(x: np.ndarray, value: np.ndarray | float) -> np.ndarray:
    return np.column_stack([np.broadcast_to(value, len(x)), x[:, 1:]])


def compute_true_values(design: Design) -> dict[str, np.ndarray]:
    points = design.select_test_points()
    population = design.sample_population()
    low, high = (
        design.compute_mean(replace_first_column(population, value)).mean()
        for value in (X0_LOW, X0_HIGH)
    )
    mean_above, mean_below = (
        design.compute_mean(replace_first_column(points, points[:, 0] + step))
        for step in (1e-6, -1e-6)
    )
    return {
        "point": design.compute_mean(points),
        "band": design.compute_mean(points),
        "average": np.array([low, high]),
        "contrast": np.array([high - low]),
        "slope": (mean_above - mean_below) / 2e-6,
    }


def compute_intervals(design: Design, seed: int, method: str) -> dict[str, np.ndarray]:
    from splinehal import HALRegressor

    name, _, value = method.rpartition("=")
    settings = {} if method == "default" else {name or "inference": value}
    x, y, groups = design.simulate(seed)
    model = HALRegressor(**{"family": design.family} | settings).fit(x, y, groups=groups)
    points = to_frame(design.select_test_points())
    tables = {
        "point": model.confint(points),
        "band": model.confint(points, simultaneous=True),
        "average": model.average(x, {"x0": [X0_LOW, X0_HIGH]}, groups=groups),
        "contrast": model.contrast(x, {"x0": X0_HIGH}, {"x0": X0_LOW}, groups=groups),
        "slope": model.derivative(points, "x0"),
    }
    return {name: table[["conf_low", "conf_high"]].to_numpy().T for name, table in tables.items()}


def compute_mgcv_intervals(design: Design, seeds: range) -> dict[str, np.ndarray]:
    samples = []
    for seed in seeds:
        x, y, groups = design.simulate(seed)
        sample = x.assign(y=y, replicate=seed)
        if groups is not None:
            sample["cluster"] = groups
        samples.append(sample)
    with tempfile.TemporaryDirectory() as directory:
        pd.concat(samples).to_csv(f"{directory}/train.csv", index=False)
        to_frame(design.select_test_points()).to_csv(f"{directory}/test.csv", index=False)
        run_r("intervals.R", directory, design.mgcv_formula, design.family)
        estimate, std_error = np.hsplit(np.loadtxt(f"{directory}/result.txt"), 2)
    limits = np.stack([estimate - 1.96 * std_error, estimate + 1.96 * std_error], axis=1)
    return {"point": INVERSE_LINKS[design.family](limits)}


def run_simulation(name: str, method: str, seeds: range, output_directory: Path) -> None:
    design = DESIGNS[name]
    seeds = seeds[: design.max_replicates]
    if method == "mgcv":
        limits = compute_mgcv_intervals(design, seeds)
    else:
        runs = [compute_intervals(design, seed, method) for seed in seeds]
        limits = {key: np.array([run[key] for run in runs]) for key in runs[0]}
    np.savez(output_directory / f"{name}@{method}.npz", **limits)


def compute_coverage_indicators(
    design: Design, limits: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Return coverage indicators of shape (n_replicates, n_quantities) for each target."""
    truth = compute_true_values(design)
    return {
        key: (bounds[:, 0] <= truth[key]) & (truth[key] <= bounds[:, 1])
        for key, bounds in limits.items()
    }


def summarize_coverage(design: Design, limits: dict[str, np.ndarray]) -> dict[str, float]:
    covers = compute_coverage_indicators(design, limits)
    is_smooth = design.is_far_from_breakpoints(design.select_test_points())
    point_coverage = covers["point"].mean(axis=0)
    if design.has_jumps:
        point_coverage = point_coverage[is_smooth]
    summary = {
        "replicates": len(covers["point"]),
        "mean": 100 * covers["point"].mean(),
        "worst": 100 * point_coverage.min(),
        "width": np.diff(limits["point"], axis=1).mean(),
    }
    if "band" in covers:
        summary["band"] = 100 * covers["band"].all(axis=1).mean()
        summary["average"] = 100 * covers["average"].mean()
        summary["contrast"] = 100 * covers["contrast"].mean()
        summary["slope"] = 100 * covers["slope"][:, is_smooth].mean()
    return summary


def print_report(output_directory: Path) -> pd.DataFrame:
    summaries = {}
    for name, design in DESIGNS.items():
        for path in sorted(output_directory.glob(f"{name}@*.npz")):
            summaries[path.stem.split("@")[1], name] = summarize_coverage(
                design, dict(np.load(path))
            )
    table = pd.DataFrame(
        summaries.values(), pd.MultiIndex.from_tuples(summaries, names=["method", "design"])
    )
    if "mgcv" in table.index:
        table["width"] = table["width"].div(table.loc["mgcv", "width"], level="design")
    for method, results in table.groupby("method"):
        print(f"\n{method}\n{results.droplevel(0).round(2).to_string()}")
        print(f"Geometric mean of the widths: {gmean(results['width']):.3f}")
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--replicates", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--methods", nargs="*", default=["default", "mgcv"])
    parser.add_argument("--designs", nargs="*", default=list(DESIGNS))
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.replicates)
    args.output_directory.mkdir(exist_ok=True)
    Parallel(args.jobs)(
        delayed(run_simulation)(name, method, seeds, args.output_directory)
        for method in args.methods
        for name in args.designs
    )
    print_report(args.output_directory)


if __name__ == "__main__":
    main()
