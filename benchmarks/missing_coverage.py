"""Bias and coverage of 95% intervals for a treatment whose confounders have missing values.

    python benchmarks/missing_coverage.py results.jsonl [--designs NAME ...] [--search NAME]

The covariates are five columns of the Rotterdam table. Three confounders are each missing in about
a quarter of the rows: `age`, whose effect is not monotone, the skewed count `nodes`, and the
category `size`. They are missing completely at random (MCAR), or with a probability that depends on
the outcome, the treatment and `grade` (MAR). The fit to the incomplete table is compared with the
fit to its complete cases, the fit before any value was removed, and the working model of the
predictions, which has the median and an indicator in place of each missing value.

`--search` is "sieve" for additive splines with fixed knots, "lasso" for an additive lasso, or
"default" for the default estimators, which have no coefficient. Each takes several times as long as
the one before. Hazards are proportional in the first two.
"""

import copy
import time
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from real_designs import HORIZON, ROTTERDAM, SIGNAL_STDS, create_model, draw_outcome
from replicates import create_parser, run_replicates
from scipy.special import expit
from sklearn.preprocessing import scale

N_ROWS = 800
COLUMNS = ["age", "nodes", "size", "grade", "pgr"]
INCOMPLETE_COLUMNS = ["age", "nodes", "size"]
# The treatment effect on the link scale, which is a hazard ratio of 0.66.
EFFECT = -0.415
MISSING_LOG_ODDS = -1.1
INVERSE_LINKS = {
    "gaussian": lambda eta: eta,
    "binomial": expit,
    "survival": lambda eta: np.exp(-HORIZON * np.exp(eta)),
}
SEARCHES = {
    "sieve": {"terms": "arm + h(.)", "order": 1, "max_degree": 1, "method": "sieve", "n_knots": 4},
    "lasso": {"terms": "arm + h(.)", "order": 1, "max_degree": 1},
    "default": {},
}
DESIGNS = [f"{family}, {mechanism}" for family in INVERSE_LINKS for mechanism in ("MCAR", "MAR")]


@cache
def load_population() -> tuple[pd.DataFrame, np.ndarray]:
    """Return the covariates and the standardized prognosis."""
    frame = ROTTERDAM.read(Path())[0][COLUMNS]
    age = scale(frame["age"])
    size = frame["size"].map({"<=20": 0.0, "20-50": 0.6, ">50": 1.0}).to_numpy(float)
    prognosis = 0.5 * age**2 + 0.3 * age + 0.7 * np.log1p(frame["nodes"]) + size
    return frame, scale(prognosis + 0.4 * frame["grade"] - 0.1 * np.log1p(frame["pgr"]))


def remove_values(X: pd.DataFrame, outcome: np.ndarray, mechanism: str, rng) -> pd.DataFrame:
    log_odds = np.full(len(X), MISSING_LOG_ODDS)
    if mechanism == "MAR":
        log_odds += scale(scale(outcome.astype(float)) * (0.3 + X["arm"]) + 0.4 * scale(X["grade"]))
    masks = {name: rng.random(len(X)) < expit(log_odds) for name in INCOMPLETE_COLUMNS}
    return X.assign(**{name: X[name].mask(mask) for name, mask in masks.items()})


def fit_model(family: str, X: pd.DataFrame, y, search: str):
    model = create_model(family).set_params(**SEARCHES[search])
    if family == "survival" and search != "default":
        model.set_params(proportional=True)
    return model.fit(X, y)


def remove_imputation(model):
    """Return a copy of `model` whose effects come from the working model of its predictions."""
    model = copy.copy(model)
    model.model_ = replace(model.model_, inference=replace(model.model_.inference, imputed=None))
    return model


def run_replicate(name: str, seed: int, search: str) -> list[dict]:
    family, mechanism = name.split(", ")
    frame, prognosis = load_population()
    population_eta = SIGNAL_STDS[family] * prognosis
    untreated, treated = (INVERSE_LINKS[family](population_eta + shift) for shift in (0, EFFECT))
    truths = {
        "coefficient": EFFECT,
        "contrast": np.mean(treated - untreated),
        "average": treated.mean(),
    }

    rng = np.random.default_rng([seed, DESIGNS.index(name)])
    rows = rng.choice(len(frame), N_ROWS)
    arm = rng.binomial(1, expit(prognosis[rows]))
    full = frame.iloc[rows].reset_index(drop=True).assign(arm=arm)
    outcome = draw_outcome(family, population_eta[rows] + EFFECT * arm, rng)
    is_survival = family == "survival"
    X = remove_values(full, outcome["event"] if is_survival else outcome, mechanism, rng)
    is_complete = X.notna().all(axis=1).to_numpy()

    fits = {}
    for method, table, y in (
        ("imputation", X, outcome),
        ("complete cases", X[is_complete], outcome[is_complete]),
        ("full data", full, outcome),
    ):
        start = time.process_time()
        model = fit_model(family, table, y, search)
        fits[method] = model, table, time.process_time() - start
    fits["indicator"] = remove_imputation(fits["imputation"][0]), X, np.nan

    options = {"times": [HORIZON]} if is_survival else {}
    records = []
    for method, (model, table, seconds) in fits.items():
        results = {
            "coefficient": model.coef_table().query("term == 'arm'"),
            "contrast": model.contrast(table, {"arm": 1}, {"arm": 0}, **options),
            "average": model.average(table, {"arm": 1}, **options),
        }
        records += [
            {
                "quantity": quantity,
                "method": method,
                "covers": bool(row.conf_low <= truths[quantity] <= row.conf_high),
                "error": row.estimate - truths[quantity],
                "std_error": row.std_error,
                "fit_seconds": seconds,
            }
            for quantity, result in results.items()
            for row in result.itertuples()
        ]
    return records


def main() -> None:
    parser = create_parser(__doc__, DESIGNS)
    parser.add_argument("--search", choices=list(SEARCHES), default="lasso")
    args = parser.parse_args()
    records = run_replicates(args, partial(run_replicate, search=args.search))
    table = records.groupby(["quantity", "design", "method"]).agg(
        replicates=("seed", "size"),
        coverage=("covers", "mean"),
        bias=("error", "mean"),
        sd=("error", "std"),
        std_error=("std_error", "mean"),
        fit_seconds=("fit_seconds", "median"),
    )
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
