"""Coverage of 95% intervals for treatment contrasts, overall and by subgroup, on real covariates.

    python benchmarks/contrast_coverage.py results.jsonl [--designs NAME ...]

Standard errors are compared with those of the generalized linear model that is told the true
function of the covariates. Contrasts are on the link scale. `paired_bias` is the mean difference
from that model's estimate, which has far less Monte Carlo error than `bias`.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from real_designs import (
    CREDIT,
    ROTTERDAM,
    RealDesign,
    Table,
    compute_scores,
    compute_weak_effects,
    create_model,
    draw_outcome,
)
from replicates import create_parser, run_replicates
from scipy.special import expit

GLM_FAMILIES = {"gaussian": sm.families.Gaussian(), "binomial": sm.families.Binomial()}
# The quantities, as combinations of the effects without and with the marker. The overall effect
# depends on the prevalence of the marker.
COMBINATIONS = {"without marker": [1, 0], "with marker": [0, 1], "difference": [-1, 1]}


@dataclass(frozen=True)
class ContrastDesign:
    """A treatment with `effects` in the rows without and with a marker, which a quarter have.

    `confounding` is the log odds of treatment per standard deviation of the prognosis. The marker
    is correlated with the second column.
    """

    table: Table
    n: int
    family: str
    effects: tuple[float, float]
    confounding: float = 0.0


DESIGNS = {
    "zero": ContrastDesign(ROTTERDAM, 600, "gaussian", (0.0, 0.0)),
    "weak": ContrastDesign(ROTTERDAM, 600, "gaussian", (0.0, 0.25)),
    "strong": ContrastDesign(ROTTERDAM, 600, "gaussian", (0.5, 1.5)),
    "weak, confounded": ContrastDesign(ROTTERDAM, 600, "gaussian", (0.1, 0.35), 0.7),
    "weak, binary": ContrastDesign(CREDIT, 800, "binomial", (0.0, 0.7)),
}


def run_replicate(name: str, seed: int) -> list[dict]:
    design = DESIGNS[name]
    covariates = RealDesign(design.table, design.n, design.family, compute_weak_effects)
    frame, prognosis = covariates.load_population(Path())
    frame = frame.dropna()
    rng = np.random.default_rng(seed)
    X = frame.sample(design.n, random_state=seed)
    prognosis = prognosis[X.index]
    marker_scores = compute_scores(X.select_dtypes("number").iloc[:, 1:2], rng)[:, 0]
    marker = (marker_scores + rng.normal(size=design.n) > 0.95).astype(int)
    arm = rng.binomial(1, expit(design.confounding * prognosis))
    X = X.assign(arm=arm, marker=marker).reset_index(drop=True)
    y = draw_outcome(design.family, prognosis + arm * np.take(design.effects, marker), rng)

    model = create_model(design.family).fit(X, y)
    arguments = (X, {"arm": 1}, {"arm": 0})
    table = pd.concat(
        [
            model.contrast(*arguments, by="marker", scale="link"),
            model.contrast(*arguments, by="marker", compare_groups=True, scale="link"),
            model.contrast(*arguments, scale="link"),
        ]
    )
    true_terms = np.c_[arm * (1 - marker), arm * marker, marker, prognosis, np.ones(design.n)]
    oracle = sm.GLM(y, true_terms, GLM_FAMILIES[design.family]).fit()
    combinations = COMBINATIONS | {"overall": [1 - marker.mean(), marker.mean()]}
    records = []
    for (quantity, weights), row in zip(combinations.items(), table.itertuples(), strict=True):
        truth = np.dot(weights, design.effects)
        oracle_error = np.dot(weights, oracle.params[:2]) - truth
        oracle_std_error = np.sqrt(weights @ oracle.cov_params()[:2, :2] @ weights)
        records.append(
            {
                "quantity": quantity,
                "covers": bool(row.conf_low <= truth <= row.conf_high),
                "error": row.estimate - truth,
                "std_error": row.std_error,
                "oracle_covers": bool(abs(oracle_error) <= 1.96 * oracle_std_error),
                "paired_error": row.estimate - truth - oracle_error,
                "oracle_std_error": oracle_std_error,
            }
        )
    return records


def main() -> None:
    records = run_replicates(create_parser(__doc__, DESIGNS).parse_args(), run_replicate)
    table = records.groupby(["design", "quantity"]).agg(
        replicates=("seed", "size"),
        coverage=("covers", "mean"),
        oracle_coverage=("oracle_covers", "mean"),
        bias=("error", "mean"),
        paired_bias=("paired_error", "mean"),
        sd=("error", "std"),
        std_error=("std_error", "mean"),
        oracle_std_error=("oracle_std_error", "mean"),
        seconds=("seconds", "mean"),
    )
    print(table.assign(ratio=table["std_error"] / table["oracle_std_error"]).round(3).to_string())


if __name__ == "__main__":
    main()
