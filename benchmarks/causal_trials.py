"""Coverage and standard errors of adjusted effects in simulated randomized trials.

    python benchmarks/causal_trials.py results.jsonl [--designs NAME ...] [--propensity known]

Each replicate is appended to a file when it finishes, so a run can be resumed. Use a separate
file for each `--propensity`.
"""

from functools import partial

import causal_designs as designs
import numpy as np
from replicates import create_parser, run_replicates

from splinehal import causal

# The number of randomized units, the rows per unit, and whether the outcome is censored.
TRIALS = {
    "individual": (300, 1, False),
    "individual_censored": (300, 1, True),
    "cluster": (20, 25, False),
    "cluster_censored": (20, 25, True),
}
# Half of the rows are censored by the first time, and 80% by the second, unless they had an event.
TIMES = [1.0, 1.6]
PROPENSITIES = {"estimated": None, "known": 0.5}


def estimate_kaplan_meier(arm, horizon):
    """Return survival at `horizon` and each row's influence on it. Times must be distinct."""
    arm = arm.sort_values("y")
    at_risk_counts = np.arange(len(arm), 0, -1)
    hazards = (arm["event"] & (arm["y"] <= horizon)) / at_risk_counts
    survival = (1 - hazards).prod()
    survivor_counts = (at_risk_counts - 1).clip(1)
    compensator = (hazards / survivor_counts).cumsum()
    return survival, -survival * (hazards * at_risk_counts / survivor_counts - compensator)


def estimate_unadjusted(trial, horizon):
    """Return the difference in means or in Kaplan-Meier curves, and its cluster-robust error."""
    means, variance = [], 0.0
    for _, arm in trial.groupby("a"):
        if horizon is None:
            mean, influence = arm["y"].mean(), (arm["y"] - arm["y"].mean()) / len(arm)
        else:
            mean, influence = estimate_kaplan_meier(arm, horizon)
        unit_totals = influence.groupby(arm["site"]).sum()
        means.append(mean)
        variance += len(unit_totals) * unit_totals.var()
    return means[1] - means[0], np.sqrt(variance)


def run_replicate(name, seed, propensity):
    """Return a record for each time, or one record if the outcome is not censored."""
    unit_count, unit_size, is_censored = TRIALS[name]
    simulate = designs.simulate_censored_trial if is_censored else designs.simulate_trial
    trial = simulate(np.random.default_rng(seed), unit_count, unit_size)
    options = {"event": "event", "times": TIMES} if is_censored else {}
    options |= {"groups": "site"} if unit_size > 1 else {}
    options |= {"treatment_model": PROPENSITIES[propensity]}
    effect = causal.ate(trial, "y", "a", designs.TRIAL_COVARIATES, **options)
    records = []
    for row in effect.table.to_dict("records"):
        horizon = row.get("time")
        truth = designs.compute_trial_survival_effect(horizon) if is_censored else 0.5
        unadjusted, unadjusted_std_error = estimate_unadjusted(trial, horizon)
        records.append(
            {
                "time": horizon,
                "covers": bool(row["conf_low"] <= truth <= row["conf_high"]),
                "error": row["estimate"] - truth,
                "std_error": row["std_error"],
                "unadjusted_error": unadjusted - truth,
                "unadjusted_std_error": unadjusted_std_error,
                "has_unsupported_rows": bool(effect.overlap["unsupported"].any()),
            }
        )
    return records


def summarize_records(records):
    table = records.groupby(["design", "time"], dropna=False).agg(
        replicates=("seed", "size"),
        coverage=("covers", "mean"),
        bias=("error", "mean"),
        sd=("error", "std"),
        std_error=("std_error", "mean"),
        unadjusted_sd=("unadjusted_error", "std"),
        unadjusted_std_error=("unadjusted_std_error", "mean"),
        unsupported=("has_unsupported_rows", "sum"),
        seconds=("seconds", "mean"),
    )
    return table.assign(ratio=table["std_error"] / table["unadjusted_std_error"])


def main():
    parser = create_parser(__doc__, TRIALS)
    parser.add_argument("--propensity", choices=PROPENSITIES, default="estimated")
    args = parser.parse_args()
    records = run_replicates(args, partial(run_replicate, propensity=args.propensity))
    print(summarize_records(records).round(4).to_string())


if __name__ == "__main__":
    main()
