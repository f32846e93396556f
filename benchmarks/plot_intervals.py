"""Plot the coverage at every point of every design, from the results of intervals.py.

python benchmarks/plot_intervals.py RESULTS_DIRECTORY coverage.png
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from designs import DESIGNS
from intervals import compute_coverage_indicators

STYLES = {"default": ("splinehal", "#1f5fa8", -0.17), "mgcv": ("mgcv", "#d0762b", 0.17)}
MIN_PLOTTED_COVERAGE = 60
# Designs with `max_replicates` have too few replicates to estimate coverage at a single point.
PLOTTED_DESIGNS = {name: design for name, design in DESIGNS.items() if not design.max_replicates}


def load_point_coverage(results_directory: Path, name: str, method: str) -> np.ndarray:
    """Return the coverage of `method` at each test point of design `name`, in percent."""
    limits = dict(np.load(results_directory / f"{name}@{method}.npz"))
    return 100 * compute_coverage_indicators(DESIGNS[name], limits)["point"].mean(0)


def main(results_directory: Path, output_path: Path) -> None:
    figure, axes = plt.subplots(figsize=(7.5, 5.5), layout="constrained")
    jitter = np.random.default_rng(0).uniform(-0.1, 0.1, 100)
    for method, (label, color, offset) in STYLES.items():
        coverage = np.array(
            [load_point_coverage(results_directory, name, method) for name in PLOTTED_DESIGNS]
        )
        y_positions = np.arange(len(PLOTTED_DESIGNS))[:, None] + offset + jitter
        axes.scatter(
            coverage.clip(MIN_PLOTTED_COVERAGE),
            y_positions,
            s=7,
            color=color,
            alpha=0.6,
            lw=0,
            label=label,
        )
    axes.axvline(95, color="black", lw=0.8)
    axes.set_yticks(range(len(PLOTTED_DESIGNS)), list(PLOTTED_DESIGNS))
    axes.invert_yaxis()
    axes.set_xlabel(
        f"Coverage of the 95% interval at each point (%), clipped at {MIN_PLOTTED_COVERAGE}"
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper left", markerscale=2.5)
    figure.savefig(output_path, dpi=110)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
