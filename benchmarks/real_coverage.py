"""Coverage of 95% intervals and bands for known truths on the covariates of real tables.

    python benchmarks/real_coverage.py results.jsonl DATA_DIRECTORY [--designs NAME ...]

Errors and widths are on the link scale. For survival, that is the log cumulative hazard.
"""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from real_designs import HELD_OUT_DESIGNS, HORIZON, N_TEST_ROWS, TUNING_DESIGNS, create_model
from replicates import create_parser, run_replicates
from scipy.stats import gmean

DESIGNS = TUNING_DESIGNS | HELD_OUT_DESIGNS


def run_replicate(data_directory: Path, name: str, seed: int) -> list[dict]:
    design = DESIGNS[name]
    model = create_model(design.family).fit(*design.simulate(data_directory, seed))
    frame, eta = design.load_population(data_directory)
    truth = eta[:N_TEST_ROWS]
    options = {"scale": "link"}
    if design.family == "survival":
        options |= {"target": "cumulative_hazard", "times": [HORIZON]}
        truth = truth + np.log(HORIZON)
    intervals = model.confint(frame[:N_TEST_ROWS], **options)
    band = model.confint(frame[:N_TEST_ROWS], simultaneous=True, **options)
    return [
        {
            "covers": (intervals["conf_low"].le(truth) & intervals["conf_high"].ge(truth)).tolist(),
            "band": bool((band["conf_low"].le(truth) & band["conf_high"].ge(truth)).all()),
            "width": (intervals["conf_high"] - intervals["conf_low"]).mean(),
            "band_width": (band["conf_high"] - band["conf_low"]).mean(),
            "squared_error": ((intervals["prediction"] - truth) ** 2).mean(),
        }
    ]


def summarize_design(records: pd.DataFrame) -> pd.Series:
    row_coverage = 100 * np.mean(records["covers"].tolist(), axis=0)
    rmse = np.sqrt(records["squared_error"].mean())
    return pd.Series(
        {
            "replicates": len(records),
            "mean": row_coverage.mean(),
            "5th percentile": np.percentile(row_coverage, 5),
            "band": 100 * records["band"].mean(),
            "rmse": rmse,
            "width / (3.92 rmse)": records["width"].mean() / (3.92 * rmse),
            "band width / width": records["band_width"].mean() / records["width"].mean(),
            "seconds": records["seconds"].mean(),
        }
    )


def main() -> None:
    parser = create_parser(__doc__, DESIGNS)
    parser.add_argument("data_directory", type=Path)
    args = parser.parse_args()
    records = run_replicates(args, partial(run_replicate, args.data_directory))
    table = records.groupby("design").apply(summarize_design)
    for title, designs in ("Tuning", TUNING_DESIGNS), ("Held out", HELD_OUT_DESIGNS):
        results = table[table.index.isin(designs)]
        if len(results):
            print(f"\n{title}\n{results.round(2).to_string()}")
            print(f"Geometric mean of the widths: {gmean(results['width / (3.92 rmse)']):.2f}")


if __name__ == "__main__":
    main()
