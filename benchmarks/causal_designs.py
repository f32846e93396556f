"""Simulated studies with known effects. The treatment is `a` and the outcome is `y`."""

import numpy as np
import pandas as pd
from scipy.special import expit

W_COLUMNS = ["w1", "w2", "w3"]


def simulate_li(rng, n, propensity_slope=0.7, effect=1.5, is_nonlinear=False):
    """Simulate the design of Li, Qiu, Wang and van der Laan. `effect` is the average effect."""
    w1, w2, w3 = rng.uniform(-1, 1, (3, n)).round(1)
    logit = -0.25 * w1 + propensity_slope * w2
    if is_nonlinear:
        logit = 2 * w1**2 - 0.7 + np.sin(3 * w2) + 1.5 * w1 * w3
    a = rng.binomial(1, expit(logit))
    conditional_effect = effect / 1.5 * (1.5 + 2.5 * w1 + 0.7 * w2)
    control_mean = (
        1.9 + 1.5 * np.sin(w1 + w2) + 0.3 * np.abs(w1) + 0.9 * w1**2 + 1.4 * w2 + 2.1 * w3
    )
    y = control_mean + a * conditional_effect + rng.normal(size=n)
    return pd.DataFrame({"w1": w1, "w2": w2, "w3": w3, "a": a, "y": y})


# Shi, Zhang, Hubbard and van der Laan's designs: dose mean, dose standard deviation, log odds.
SHI_DESIGNS = {
    1: (2.0, 2.0, lambda a, w: -3 + 0.5 * w + 1.25 * a - 0.5 * w * a),
    2: (2.5, 1.3, lambda a, w: -5 + 3 * w + 5 * np.sin(1.25 * a**1.5) + 5 * a + 3 * w * a),
    3: (2.0, 2.0, lambda a, w: -4 - 2 * w + 1.5 * a + 1.5 * np.sin(0.64 * a**2 - 2.56) * (a > 2)),
    4: (2.5, 1.0, lambda a, w: -2 + w + a * ((a >= 2) & (a < 4)) - 0.5 * w * a),
}
DOSES = np.linspace(0, 5, 26).round(1)


def simulate_shi(rng, n, design):
    dose_mean, dose_std, logit = SHI_DESIGNS[design]
    w = rng.normal(size=n)
    a = np.clip(dose_mean - 0.5 * w + dose_std * rng.normal(size=n), 0, 5)
    return pd.DataFrame({"w": w, "a": a, "y": rng.binomial(1, expit(logit(a, w)))})


def compute_shi_curve(design, doses=DOSES):
    w = np.linspace(-7, 7, 14001)
    density = np.exp(-(w**2) / 2)
    return expit(SHI_DESIGNS[design][2](doses[:, None], w)) @ density / density.sum()


# The effect modifiers and the conditional effect function of each design.
HETEROGENEOUS_DESIGNS = {
    "wave": (["x1"], lambda x: 1 + np.sin(2 * np.pi * x["x1"])),
    "peak": (
        ["x1", "x2"],
        lambda x: (1 + expit(20 * (x["x1"] - 1 / 3))) * (1 + expit(20 * (x["x2"] - 1 / 3))),
    ),
    "subgroup": (["x1", "x6"], lambda x: 0.5 + x["x6"] * (2 * x["x1"] - 0.5)),
    "constant": (["x1", "x2"], lambda x: 1 + 0 * x["x1"]),
}
X_COLUMNS = [f"x{j}" for j in range(1, 7)]


def sample_covariates(rng, n):
    x = pd.DataFrame(rng.random((n, 6)), columns=X_COLUMNS)
    return x.assign(x6=1.0 * (x["x6"] > 0.5))


def compute_control_mean(x):
    return 2 * np.sin(np.pi * x["x1"] * x["x3"]) + 4 * (x["x4"] - 0.5) ** 2 + x["x5"] + x["x6"]


def simulate_heterogeneous(rng, n, effect):
    x = sample_covariates(rng, n)
    a = rng.binomial(1, expit(1.5 * (x["x1"] - x["x3"]) + np.sin(4 * x["x4"]) - 0.4))
    return x.assign(a=a, y=compute_control_mean(x) + a * effect(x) + rng.normal(size=n))


def compute_crossing_effect(x):
    """Return a conditional effect whose sign depends on the covariates."""
    return 2 * (x["x1"] - x["x2"]) + x["x6"] - 0.5


def simulate_missing_at_random(rng, n):
    """Simulate Li's design with a third of outcomes missing, more where the effect is large."""
    data = simulate_li(rng, n)
    observation_probability = expit(
        1.2 - 1.5 * data["a"] * data["w1"] - data["w3"] - 0.6 * data["a"]
    )
    return data.assign(y=data["y"].where(rng.random(n) < observation_probability))


def compute_outcome_probability(x, a):
    return expit(-1.5 + 2 * x["x1"] * x["x3"] + np.sin(4 * x["x4"]) - a * (0.3 + x["x2"]))


def simulate_binary(rng, n):
    data = simulate_heterogeneous(rng, n, compute_crossing_effect)
    return data.assign(y=rng.binomial(1, compute_outcome_probability(data, data["a"])))


def simulate_clustered(rng, n_clusters, cluster_size):
    """Simulate cluster-level treatment, covariate and random intercept. The effect is 1."""
    site = np.repeat(np.arange(n_clusters), cluster_size)
    w1 = rng.uniform(-1, 1, n_clusters)
    w2, w3 = rng.uniform(-1, 1, (2, len(site)))
    a = rng.binomial(1, expit(w1))[site]
    errors = rng.normal(0, 0.5, n_clusters)[site] + rng.normal(size=len(site))
    y = a + w1[site] + np.sin(2 * w2) + w3 + errors
    return pd.DataFrame({"w1": w1[site], "w2": w2, "w3": w3, "site": site, "a": a, "y": y})


def simulate_kang_schafer(rng, n):
    """Simulate confounders observed only through nonlinear transforms. The effect is 0."""
    z1, z2, z3, z4 = rng.normal(size=(4, n))
    a = rng.binomial(1, expit(-z1 + 0.5 * z2 - 0.25 * z3 - 0.1 * z4))
    x = [np.exp(z1 / 2), z2 / (1 + np.exp(z1)) + 10, (z1 * z3 / 25 + 0.6) ** 3, (z2 + z4 + 20) ** 2]
    y = 210 + 27.4 * z1 + 13.7 * (z2 + z3 + z4) + rng.normal(size=n)
    return pd.DataFrame(dict(zip(X_COLUMNS, x, strict=False)) | {"a": a, "y": y})


def simulate_thresholds(rng, n):
    """Simulate strong confounding by step functions of the covariates. The effect is 1."""
    x = sample_covariates(rng, n)
    score = 1 * (x["x1"] > 0.5) + (x["x2"] > 0.3) * (x["x3"] > 0.6)
    a = rng.binomial(1, expit(1.5 * score - 1.2))
    return x.assign(a=a, y=3 * score + a + rng.normal(size=n))


def compute_event_rate(w, a):
    """Return the Weibull rate: the cumulative hazard is `rate * time**1.5`."""
    return np.exp(w["w1"] + w["w2"] ** 2 - a * (0.5 + 0.6 * w["w3"]) - 0.5)


def simulate_censored(rng, n):
    """Simulate censoring whose rate increases with the event rate and with treatment."""
    w = pd.DataFrame(rng.uniform(-1, 1, (n, 3)), columns=W_COLUMNS)
    a = rng.binomial(1, expit(0.8 * w["w1"] - 0.5 * w["w2"]))
    event_time = (rng.exponential(size=n) / compute_event_rate(w, a)) ** (1 / 1.5)
    censoring_time = rng.exponential(size=n) / np.exp(
        1.2 * w["w1"] + np.abs(w["w2"]) + 0.5 * a - 1.6
    )
    return w.assign(
        a=a, y=np.minimum(event_time, censoring_time), event=event_time <= censoring_time
    )


def compute_survival_effect(times):
    """Return the true effect on the survival probability at `times`, by the midpoint rule."""
    axis = np.linspace(-1, 1, 101)[:-1] + 0.01
    w = dict(zip(W_COLUMNS, np.meshgrid(axis, axis, axis, sparse=True), strict=True))
    treated = compute_event_rate(w, 1)
    control = compute_event_rate(w, 0)
    return np.array([np.mean(np.exp(-treated * t**1.5) - np.exp(-control * t**1.5)) for t in times])


TRIAL_COVARIATES = ["age", "baseline", "poverty", "size"]


def randomize_trial(rng, unit_count, unit_size):
    """Assign half of the units to treatment. A unit is a cluster, or a row if `unit_size` is 1.

    Returns the table and each row's prognostic score. `age` varies by row and the other covariates
    by unit. The score includes an unobserved random intercept for each unit.
    """
    site = np.repeat(np.arange(unit_count), unit_size)
    trial = pd.DataFrame(rng.normal(size=(unit_count, 3))[site], columns=TRIAL_COVARIATES[1:])
    trial = trial.assign(
        age=rng.normal(size=len(site)), site=site, a=rng.permutation(unit_count)[site] % 2
    )
    return trial, (trial["baseline"] + trial["age"]) / 2 + rng.normal(0, 0.2, unit_count)[site]


def simulate_trial(rng, unit_count, unit_size):
    """Simulate a trial with a continuous outcome. The effect is 0.5."""
    trial, score = randomize_trial(rng, unit_count, unit_size)
    return trial.assign(y=trial["a"] / 2 + score + rng.normal(size=len(trial)))


def simulate_censored_trial(rng, unit_count, unit_size):
    """Simulate a trial with a log hazard ratio of -0.5, and censoring uniform from 0 to 2."""
    trial, score = randomize_trial(rng, unit_count, unit_size)
    event_time = rng.exponential(size=len(trial)) / np.exp(score - trial["a"] / 2 - 0.5)
    censoring_time = rng.uniform(0, 2, len(trial))
    return trial.assign(
        y=np.minimum(event_time, censoring_time), event=event_time <= censoring_time
    )


def compute_trial_survival_effect(time):
    """Integrate the effect in `simulate_censored_trial` over the normal prognostic score."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    hazards = np.exp(nodes * np.sqrt(0.5**2 + 0.5**2 + 0.2**2) - 0.5)
    differences = np.exp(-time * hazards * np.exp(-0.5)) - np.exp(-time * hazards)
    return differences @ weights / weights.sum()
