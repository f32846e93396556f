"""Seeded synthetic data sets, and the loss of each family as scipy.stats defines it."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special, stats

import splinehal as sh

KNOTS = {"a": [0.25, 0.5, 0.75], "b": [0.3, 0.7], "c": [0.4, 0.6]}

# The `family` argument by name. Every parameter is fixed, so that none is estimated.
FAMILIES = {
    "gaussian": "gaussian",
    "binomial": "binomial",
    "probit": "probit",
    "poisson": "poisson",
    "gamma": "gamma",
    "geometric": "geometric",
    "negative_binomial": sh.NegativeBinomial(0.4),
    "huber": sh.Huber(0.5),
    "quantile": sh.Quantile(0.7, 0.2),
}
# The loss of each row, with the parameters of `FAMILIES`.
LOSSES = {
    "gaussian": lambda y, eta: -stats.norm.logpdf(y, eta),
    "binomial": lambda y, eta: -stats.bernoulli.logpmf(y, special.expit(eta)),
    "probit": lambda y, eta: -stats.norm.logcdf((2 * y - 1) * eta),
    "poisson": lambda y, eta: -stats.poisson.logpmf(y, np.exp(eta)),
    "gamma": lambda y, eta: -stats.expon.logpdf(y, scale=np.exp(eta)),
    "geometric": lambda y, eta: -stats.geom.logpmf(y + 1, special.expit(-eta)),
    "negative_binomial": lambda y, eta: -stats.nbinom.logpmf(y, 2.5, 2.5 / (2.5 + np.exp(eta))),
    "huber": lambda y, eta: special.huber(0.5, y - eta),
    "quantile": lambda y, eta: 0.7 * (y - eta) + 0.2 * np.logaddexp(0, (eta - y) / 0.2),
}


def compute_loss_gradient(family, y, eta):
    """Return the derivative of the loss in `eta`, by a five-point finite difference.

    Huber's is analytic, because its second derivative is discontinuous.
    """
    if family == "huber":
        return np.clip(eta - y, -0.5, 0.5)
    stencil = {-2: 1, -1: -8, 1: 8, 2: -1}
    step = 5e-4
    weighted_losses = (
        weight * LOSSES[family](y, eta + step * shift) for shift, weight in stencil.items()
    )
    return sum(weighted_losses) / (12 * step)


def apply_link(family, mean):
    """Return the linear predictor that corresponds to `mean`."""
    if family in ("gaussian", "huber", "quantile"):
        return mean
    return {"binomial": special.logit, "probit": special.ndtri}.get(family, np.log)(mean)


def make_uniform_features(n_rows, columns="ab", seed=0):
    """Return a frame of independent uniform features, one for each character of `columns`."""
    values = np.random.default_rng(seed).uniform(size=(n_rows, len(columns)))
    return pd.DataFrame(values, columns=list(columns))


def get_knots(column_names):
    """Return the entries of `KNOTS` for `column_names`, which may be a frame."""
    return {name: KNOTS[name] for name in column_names if name in KNOTS}


def compute_true_eta(X):
    """Return the true linear predictor: a sine of `a`, plus interactions with `b` and `c`."""
    eta = np.sin(5 * X["a"])
    if "b" in X:
        eta = eta + 2 * X["a"] * X["b"] - 0.5
    if "c" in X:
        eta = eta + 3 * X["a"] * X["b"] * np.cos(4 * X["c"])
    return eta.to_numpy()


def draw_outcome(family, eta, seed=1):
    """Draw one outcome of `family` for each linear predictor in `eta`."""
    rng = np.random.default_rng(seed)
    eta = np.asarray(eta, float)
    match family:
        case "gaussian":
            return eta + 0.3 * rng.normal(size=len(eta))
        case "huber" | "quantile":
            return eta + 0.3 * rng.standard_t(3, len(eta))
        case "binomial":
            return rng.binomial(1, special.expit(eta))
        case "probit":
            return rng.binomial(1, special.ndtr(eta))
        case "poisson":
            return rng.poisson(np.exp(eta))
        case "gamma":
            return rng.gamma(4, np.exp(eta) / 4)
        case "geometric":
            return rng.geometric(special.expit(-eta)) - 1
        case "negative_binomial":
            return rng.negative_binomial(2.5, 2.5 / (2.5 + np.exp(eta)))
        case "multinomial":
            utilities = np.c_[0 * eta, eta, 0.5 - eta] + rng.gumbel(size=(len(eta), 3))
            return utilities.argmax(axis=1)
    raise KeyError(family)


def make_dataset(family="gaussian", n_rows=150, columns="ab", seed=0):
    """Return uniform features `X`, and an outcome `y` of `family`."""
    X = make_uniform_features(n_rows, columns, seed)
    return X, draw_outcome(family, compute_true_eta(X), seed + 1)


def make_mixed_dataset(family="gaussian", n_rows=150, seed=0):
    """Return `X`, with two numeric columns, a categorical and a boolean one, and an outcome `y`."""
    X = make_uniform_features(n_rows, "ab", seed)
    rng = np.random.default_rng(seed + 2)
    X["site"] = rng.choice(["east", "north", "west"], n_rows)
    X["flag"] = rng.random(n_rows) < 0.4
    eta = compute_true_eta(X) + (X["site"] == "north") * X["a"] - 0.7 * X["flag"]
    return X, draw_outcome(family, eta, seed + 1)


def make_estimator(family, **params):
    """Return an unfitted regressor of `family`, or a classifier for "multinomial"."""
    if family == "multinomial":
        return sh.HALClassifier(**params)
    return sh.HALRegressor(family=FAMILIES[family], **params)


def predict_mean(model, X):
    """Return the class probabilities of a classifier, or the predictions of a regressor."""
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)


def make_splits(fold_labels):
    """Return the (train, test) index pairs for `cv`, from the test fold of each row."""
    fold_labels = np.asarray(fold_labels)
    return [
        (np.flatnonzero(fold_labels != label), np.flatnonzero(fold_labels == label))
        for label in np.unique(fold_labels)
    ]


def evaluate_working_model(model, X):
    """Return the linear predictor of the working model, of shape (n_outputs, n_rows)."""
    fitted = model.model_
    working_fit = replace(fitted, spline=fitted.inference.middle_working_model.spline)
    return working_fit.compute_eta(fitted.schema.encode(X))
