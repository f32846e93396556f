"""Link functions between the mean of an outcome and the linear predictor `eta`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

Transform = Callable[[np.ndarray], np.ndarray]

# The cap on an exponent. The exponential can then be summed and squared without overflow.
MAX_EXPONENT = 300.0


@dataclass(frozen=True)
class Link:
    """A link function (from mean to `eta`), its inverse, and the derivative of the inverse."""

    forward: Transform
    inverse: Transform
    inverse_derivative: Transform


def clipped_exp(eta: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(eta, MAX_EXPONENT))


def expit(eta: np.ndarray) -> np.ndarray:
    return 1 / (1 + clipped_exp(-eta))


def expit_derivative(eta: np.ndarray) -> np.ndarray:
    odds = np.exp(-np.abs(eta))
    return odds / (1 + odds) ** 2


def softplus(eta: np.ndarray) -> np.ndarray:
    return np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta)))


def _normal_pdf(eta: np.ndarray) -> np.ndarray:
    return clipped_exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)


def transform_outputs(eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Transform `eta`, of shape `(n_outputs, n_rows)`, to the reported link-scale values.

    A single output is unchanged. Several are softmax logits, and each becomes the log odds of its
    class against the rest. The second result is the Jacobian, which broadcasts to
    `(n_outputs, n_outputs, n_rows)`.
    """
    n_outputs = len(eta)
    if n_outputs == 1:
        return eta, np.ones((1, 1, 1))
    is_diagonal = np.eye(n_outputs, dtype=bool)[:, :, None]
    other_logits = np.where(is_diagonal, -np.inf, eta)
    log_totals = special.logsumexp(other_logits, axis=1)
    return eta - log_totals, is_diagonal - np.exp(other_logits - log_totals[:, None])


LINKS = {
    "identity": Link(np.asarray, np.asarray, np.ones_like),
    "log": Link(np.log, clipped_exp, clipped_exp),
    "logit": Link(special.logit, expit, expit_derivative),
    "probit": Link(special.ndtri, special.ndtr, _normal_pdf),
}
