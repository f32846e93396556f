"""Coverage of the 95% intervals for treatment effects in simulations, with default settings.

    python benchmarks/causal_coverage.py OUTPUT_DIRECTORY [--replicates 300] [--studies NAME ...]

Each replicate is appended to a file when it finishes, so a run can be resumed. All results in
OUTPUT_DIRECTORY are reported.
"""

import argparse
import json
import warnings
from functools import cache, partial
from pathlib import Path

import causal_designs as designs
import numpy as np
import pandas as pd
from causal_designs import X_COLUMNS
from joblib import Parallel, delayed
from scipy.integrate import simpson

from splinehal import causal


def compute_metrics(table, truth, estimate="estimate"):
    truth = np.asarray(truth)
    errors = table[estimate].to_numpy() - truth
    covers = (table["conf_low"].to_numpy() <= truth) & (truth <= table["conf_high"].to_numpy())
    return {
        "coverage": covers.mean(),
        "bias": errors.mean(),
        "mse": np.mean(errors**2),
        "std_error": table["std_error"].mean(),
    }


@cache
def sample_population():
    return designs.sample_covariates(np.random.default_rng(2**31), 4_000_000)


def evaluate_ate(simulate, truth, rng, **settings):
    data = simulate(rng)
    covariates = data.columns.drop(["a", "y", "site", "event"], errors="ignore")
    table = causal.ate(data, "y", "a", covariates, **settings).table
    return compute_metrics(table, truth() if callable(truth) else truth)


@cache
def compute_true_risk_ratio():
    return (
        designs.compute_outcome_probability(sample_population(), 1).mean()
        / designs.compute_outcome_probability(sample_population(), 0).mean()
    )


@cache
def compute_true_att():
    data = designs.simulate_li(np.random.default_rng(2**31), 4_000_000).query("a == 1")
    return (1.5 + 2.5 * data["w1"] + 0.7 * data["w2"]).mean()


@cache
def compute_true_survival_effect(restricted_mean):
    times = np.linspace(0, 1, 41)
    true_effects = designs.compute_survival_effect(times)
    return simpson(true_effects, x=times) if restricted_mean else true_effects[-1]


def evaluate_dose_response(design, rng):
    data = designs.simulate_shi(rng, 1000, design)
    result = causal.dose_response(data, "y", "a", "w", at=designs.DOSES, simultaneous=True)
    truth = designs.compute_shi_curve(design)
    slope_doses = designs.DOSES[1:]
    upper, lower = (designs.compute_shi_curve(design, slope_doses + step) for step in (1e-6, -1e-6))
    true_slopes = (upper - lower) / 2e-6
    # Only design 4 is discontinuous, at doses 2 and 4.
    is_smooth = ~np.isin(slope_doses, (2, 4)) | (design < 4)
    slope_metrics = compute_metrics(
        convert_to_pointwise(result.slope)[1:][is_smooth], true_slopes[is_smooth]
    )
    band_covers = compute_metrics(result.table, truth)["coverage"] == 1
    metrics = compute_metrics(convert_to_pointwise(result.table), truth)
    return metrics | {"band": float(band_covers), "slope": slope_metrics["coverage"]}


def convert_to_pointwise(band):
    """Derive normal intervals from `band`, with no second fit. t intervals are slightly wider."""
    margin = 1.96 * band["std_error"]
    return band.assign(conf_low=band["estimate"] - margin, conf_high=band["estimate"] + margin)


def simulate_cate_data(design, rng):
    """Return the training data, the modifiers, test covariates and the true effects at those."""
    modifiers, effect = designs.HETEROGENEOUS_DESIGNS[design]
    data = designs.simulate_heterogeneous(rng, 1000, effect)
    X_test = designs.sample_covariates(rng, 200)
    return data, modifiers, X_test, effect(X_test)


def evaluate_cate(design, rng):
    data, modifiers, X_test, truth = simulate_cate_data(design, rng)
    model = causal.cate(data, "y", "a", X_COLUMNS, modifiers=modifiers)
    return compute_metrics(model.confint(X_test), truth, "prediction")


def compute_zero_effect(x):
    return 0 * x["x1"]


@cache
def compute_optimal_value(effect):
    population = sample_population()
    return (designs.compute_control_mean(population) + effect(population).clip(0)).mean()


def evaluate_rule(effect, rng):
    data = designs.simulate_heterogeneous(rng, 1000, effect)
    result = causal.optimal_rule(data, "y", "a", X_COLUMNS)
    X_test = sample_population()[:20_000]
    true_effects = effect(X_test)
    regret = np.mean(true_effects.clip(0) - true_effects * result.predict(X_test))
    return compute_metrics(result.table[:1], compute_optimal_value(effect)) | {"regret": regret}


def make_ate_study(design, truth, *arguments, **settings):
    return partial(evaluate_ate, lambda rng: design(rng, *arguments), truth, **settings)


STUDIES = {
    "good_500": make_ate_study(designs.simulate_li, 1.5, 500),
    "good_2000": make_ate_study(designs.simulate_li, 1.5, 2000),
    "poor_500": make_ate_study(designs.simulate_li, 1.5, 500, 5),
    "poor_2000": make_ate_study(designs.simulate_li, 1.5, 2000, 5),
    "nonlinear_500": make_ate_study(partial(designs.simulate_li, is_nonlinear=True), 1.5, 500),
    "nonlinear_2000": make_ate_study(partial(designs.simulate_li, is_nonlinear=True), 1.5, 2000),
    "zero_500": make_ate_study(partial(designs.simulate_li, effect=0), 0, 500),
    "zero_2000": make_ate_study(partial(designs.simulate_li, effect=0), 0, 2000),
    **{f"dose_{design}": partial(evaluate_dose_response, design) for design in designs.SHI_DESIGNS},
    **{
        f"cate_{design}": partial(evaluate_cate, design) for design in designs.HETEROGENEOUS_DESIGNS
    },
    "missing": make_ate_study(designs.simulate_missing_at_random, 1.5, 1000),
    "rule": partial(evaluate_rule, designs.compute_crossing_effect),
    "rule_no_effect": partial(evaluate_rule, compute_zero_effect),
    "survival": make_ate_study(
        designs.simulate_censored,
        partial(compute_true_survival_effect, False),
        1000,
        event="event",
        times=1,
    ),
    "restricted_mean": make_ate_study(
        designs.simulate_censored,
        partial(compute_true_survival_effect, True),
        1000,
        event="event",
        times=1,
        restricted_mean=True,
    ),
    "risk_ratio": make_ate_study(
        designs.simulate_binary, compute_true_risk_ratio, 1000, scale="ratio"
    ),
    "treated": make_ate_study(designs.simulate_li, compute_true_att, 1000, estimand="att"),
    "clusters": make_ate_study(designs.simulate_clustered, 1, 40, 20, groups="site"),
    "kang_schafer": make_ate_study(designs.simulate_kang_schafer, 0, 1000),
    "thresholds": make_ate_study(designs.simulate_thresholds, 1, 1000),
    "plug_in_good_500": make_ate_study(designs.simulate_li, 1.5, 500, method="plug-in"),
    "plug_in_poor_500": make_ate_study(designs.simulate_li, 1.5, 500, 5, method="plug-in"),
}


def run_replicate(name, seed):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", causal.OverlapWarning)
        return {"seed": seed} | STUDIES[name](np.random.default_rng(seed))


def summarize_results(output_directory):
    summaries = {}
    for name in STUDIES:
        if (path := output_directory / f"{name}.jsonl").exists():
            results = pd.read_json(path, lines=True).drop(columns="seed")
            rmse = results["mse"].mean() ** 0.5
            summaries[name] = {"replicates": len(results), **results.drop(columns="mse").mean()}
            summaries[name] |= {"rmse": rmse, "rmse_error": results["mse"].sem() / (2 * rmse)}
    return pd.DataFrame(summaries).T


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--replicates", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--studies", nargs="*", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--n-jobs", type=int, default=1)
    args = parser.parse_args()
    args.output_directory.mkdir(parents=True, exist_ok=True)
    for name in args.studies:
        with (args.output_directory / f"{name}.jsonl").open("a+", buffering=1) as file:
            file.seek(0)
            finished_seeds = {json.loads(line)["seed"] for line in file}
            seeds = range(args.first_seed, args.first_seed + args.replicates)
            tasks = (
                delayed(run_replicate)(name, seed) for seed in seeds if seed not in finished_seeds
            )
            for result in Parallel(args.n_jobs, return_as="generator")(tasks):
                print(json.dumps(result), file=file)
    print(summarize_results(args.output_directory).round(4).to_string(na_rep=""))


if __name__ == "__main__":
    main()
