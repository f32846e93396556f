"""Held-out log likelihood of densities and conditional densities, by 5-fold cross-validation.

Usage: python benchmarks/likelihoods.py marginal|conditional DATA_DIRECTORY [CASE ...]
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize, special, stats
from sklearn.model_selection import KFold

import splinehal as sh

MAX_ROWS = 1500
# The rounding step of each column. Test points are jittered uniformly within their step, because
# otherwise an estimate with a spike at every tied value would have the highest likelihood.
ROUNDING_STEPS = {
    "faithful": {"eruptions": 1 / 60, "waiting": 1},
    "galaxies": {"velocity": 1},
    "concrete": {"compressive_strength": 0.01},
    "auto_mpg": {"weight": 1},
    "boston": {"median_value": 0.1},
    "abalone": {"rings": 1},
    "bike_day": {"count": 1},
    "power": {"power_output": 0.01},
    "saheart": {"ldl": 0.01},
    "yacht": {"residuary_resistance": 0.01},
}


def score_kde(train, test):
    """Return Gaussian KDE log densities, with the bandwidth chosen by leave-one-out likelihood."""
    scale = train.std(axis=0)

    def compute_log_densities(points, bandwidth, exclusion=0.0):
        squared_distances = (((points[:, None] - train) / scale) ** 2).sum(axis=2) + exclusion
        log_kernel_mean = special.logsumexp(
            -squared_distances / (2 * bandwidth**2), axis=1, b=1 / len(train)
        )
        return log_kernel_mean - np.log(bandwidth * scale * np.sqrt(2 * np.pi)).sum()

    self_exclusion = np.diag(np.full(len(train), np.inf))
    bandwidths = np.geomspace(0.01, 1, 25)
    best_bandwidth = max(
        bandwidths,
        key=lambda bandwidth: compute_log_densities(train, bandwidth, self_exclusion).sum(),
    )
    return compute_log_densities(test, best_bandwidth)


def load_marginal_cases(data_directory):
    for name, steps in ROUNDING_STEPS.items():
        table = pd.read_csv(Path(data_directory) / f"{name}.csv")
        table = table.sample(min(len(table), MAX_ROWS), random_state=0)
        column_sets = [[column] for column in steps]
        if len(steps) > 1:
            column_sets.append(list(steps))
        for columns in column_sets:
            values = table[columns].to_numpy(float)
            yield f"{name}: {', '.join(columns)}", values, [steps[column] for column in columns]


def evaluate_marginal(data_directory, *_):
    for name, values, steps in load_marginal_cases(data_directory):
        jittered = values + np.random.default_rng(0).uniform(-0.5, 0.5, values.shape) * steps
        scores = np.empty((2, len(values)))
        for train, test in KFold(5, shuffle=True, random_state=0).split(values):
            model = sh.HALDensity(inference=False).fit(values[train])
            scores[0, test] = model.score_samples(jittered[test])
            scores[1, test] = score_kde(jittered[train], jittered[test])
        yield (
            name,
            {
                "splinehal": scores[0].mean(),
                "kernel": scores[1].mean(),
                "se": stats.sem(scores[0] - scores[1]),
            },
        )


def simulate_bimodal(rng, n=1000):
    X = pd.DataFrame(rng.uniform(-1, 1, (n, 3)))
    mode_sign = np.where(rng.random(n) < special.expit(2 * X[1]), 1, -1)
    return X, X[0] + mode_sign * (1.2 + 0.5 * X[0]) + rng.normal(0, 0.35, n)


def simulate_heteroscedastic(rng, n=1000):
    X = pd.DataFrame(rng.uniform(-1, 1, (n, 3)))
    return X, np.sin(3 * X[0]) + X[2] + rng.normal(0, 0.4 * np.exp(X[1]), n)


def select_bandwidths(table):
    """Maximize statsmodels' bw="cv_ml" criterion with analytic gradients. Column 0 is y."""
    squared_distances = ((table[:, None] - table) / table.std(axis=0)) ** 2 / 2
    self_exclusion = np.diag(np.full(len(table), np.inf))

    def compute_loss_and_gradient(log_bandwidths):
        precisions = np.exp(-2 * log_bandwidths)
        log_covariate_kernel = -squared_distances[..., 1:] @ precisions[1:] - self_exclusion
        log_joint_kernel = log_covariate_kernel - squared_distances[..., 0] * precisions[0]
        value = log_bandwidths[0] + np.mean(
            special.logsumexp(log_covariate_kernel, 1) - special.logsumexp(log_joint_kernel, 1)
        )
        covariate_weights = special.softmax(log_covariate_kernel, 1)
        joint_weights = special.softmax(log_joint_kernel, 1)
        moments = np.tensordot(covariate_weights - joint_weights, squared_distances, 2)
        moments[0] = -np.vdot(joint_weights, squared_distances[..., 0])
        gradient = 2 * precisions * moments / len(table) + np.eye(len(log_bandwidths))[0]
        return value, gradient

    start = np.full(table.shape[1], -1.0)
    solution = optimize.minimize(
        compute_loss_and_gradient, start, jac=True, bounds=[(-4, 3)] * len(start)
    )
    return np.exp(solution.x) * table.std(axis=0)


def score_conditional_kde(X, y, X_test, y_test):
    """Return test log densities for the better of the CV and normal-reference bandwidths."""
    from statsmodels.nonparametric.kernel_density import KDEMultivariateConditional

    candidate_scores = []
    for bandwidths in select_bandwidths(np.c_[y, X]), "normal_reference":
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            model = KDEMultivariateConditional(y, X, "c", "c" * X.shape[1], bw=bandwidths)
            # Bound the density below, so that kernel underflow does not give an infinite loss.
            candidate_scores.append(np.log(np.fmax(model.pdf(y_test, X_test), 1e-4 / y.std())))
    return max(candidate_scores, key=np.mean)


def score_boosted_normal(X, y, X_test, y_test):
    """Return normal log densities with LightGBM's mean and its cross-validated RMSE as std."""
    import lightgbm as lgb

    settings = {"learning_rate": 0.05, "num_leaves": 8, "min_data_in_leaf": 5, "metric": "rmse"}
    settings |= {"num_threads": 1, "verbose": -1}
    callbacks = [lgb.early_stopping(50, verbose=False)]
    history = lgb.cv(settings, lgb.Dataset(X, y), 3000, stratified=False, callbacks=callbacks)
    cv_rmse = history["valid rmse-mean"]
    model = lgb.train(settings, lgb.Dataset(X, y), len(cv_rmse))
    return stats.norm.logpdf(y_test, model.predict(X_test), cv_rmse[-1])


def score_hal(X, y, X_test, y_test):
    return sh.HALConditionalDensity(inference=False).fit(X, y).logpdf(X_test, y_test)


CONDITIONAL_METHODS = {
    "hal": score_hal,
    "conditional_kernel": score_conditional_kde,
    "boosted_normal": score_boosted_normal,
}


def cross_validate_log_likelihood(method, X, y):
    scores = [method(X[train], y[train], X[test], y[test]) for train, test in KFold(5).split(X)]
    return np.concatenate(scores).mean()


def evaluate_conditional(data_directory, *names):
    cases = {
        "bimodal": simulate_bimodal(np.random.default_rng(0)),
        "heteroscedastic": simulate_heteroscedastic(np.random.default_rng(0)),
    }
    for name in ("mcycle", "concrete"):
        table = pd.read_csv(Path(data_directory) / f"{name}.csv").sample(frac=1, random_state=0)
        cases[name] = table.iloc[:, :-1], table.iloc[:, -1]
    for name in names or cases:
        X, y = (np.asarray(array, float) for array in cases[name])
        yield (
            name,
            {
                label: cross_validate_log_likelihood(method, X, y)
                for label, method in CONDITIONAL_METHODS.items()
            },
        )


if __name__ == "__main__":
    evaluate = {"marginal": evaluate_marginal, "conditional": evaluate_conditional}[sys.argv[1]]
    for case, results in evaluate(*sys.argv[2:]):
        print(case, {key: round(float(value), 3) for key, value in results.items()}, flush=True)
