"""Cross-validation of a class or a cause that some training fold does not contain.

Such a fold predicts probability zero for it. If no fold has it in both its training and its test
rows, the other folds can overfit it without a validation loss. Wherever an output cannot be
validated, the folds are therefore scored with a constant for that output.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from splinehal.risks.base import Risk
from splinehal.selection.folds import Folds


@dataclass(frozen=True)
class UnvalidatedOutputs:
    """A mask of the replaced outputs and their `constants`, of shape `(n_folds, n_outputs)`."""

    is_constant: np.ndarray
    constants: np.ndarray
    is_softmax: bool

    def replace_eta(self, fold_index: int, eta: np.ndarray) -> np.ndarray:
        """Return a copy of one fold's `eta` with constants for its unvalidated outputs."""
        is_constant = self.is_constant[fold_index]
        constants = self.constants[fold_index]
        by_output = eta.reshape(len(constants), -1).copy()
        shift = 0.0
        if self.is_softmax and not is_constant.all():
            shift = logsumexp(by_output[~is_constant], axis=0) - logsumexp(constants[~is_constant])
        by_output[is_constant] = constants[is_constant, None] + shift
        return by_output.reshape(eta.shape)


def find_unvalidated_outputs(
    risk: Risk, folds: Folds, pseudo_weight: float
) -> UnvalidatedOutputs | None:
    """Return the outputs that cannot be validated, or None if there are none.

    A training fold that lacks an output's events gives them a total weight of `pseudo_weight`.
    """
    is_constant = np.zeros((len(folds), risk.n_outputs), bool)
    prior_weights = np.zeros(folds.train.weights.shape)
    for output_index, is_event in risk.find_events():
        is_trained = folds.train.masks[:, is_event].any(axis=1)
        is_tested = folds.test.masks[:, is_event].any(axis=1)
        is_constant[:, output_index] |= ~is_trained | ~(is_trained & is_tested).any()
        prior_weights[np.ix_(~is_trained, is_event)] = pseudo_weight / max(is_event.sum(), 1)
    if not is_constant.any():
        return None
    constants = np.zeros(is_constant.shape)
    for fold_index, weights in enumerate(folds.train.weights + prior_weights):
        constants[fold_index, risk.unpenalized_outputs] = risk.compute_initial_intercepts(weights)
    return UnvalidatedOutputs(is_constant, constants, risk.is_softmax)
