"""The base class and shared parts of log-likelihoods that are not regression losses."""

from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from splinehal.basis.design.base import Design
from splinehal.basis.terms import Terms
from splinehal.risks.base import Risk, RowScores
from splinehal.risks.fold_weights import FoldWeights

# Half the information of one observation, in units of log-likelihood.
LOG_LIKELIHOOD_SCALE = 0.5


class LikelihoodRisk(Risk):
    """A negative log-likelihood that is defined up to a constant, so only differences matter."""

    can_separate = True
    has_fixed_dispersion = True
    has_zero_minimum = False
    has_row_residuals = False
    requires_stacking_margin = True
    loss_scale: float | None = LOG_LIKELIHOOD_SCALE

    def build_row_scores(
        self, design: Design, terms: Terms, eta: np.ndarray, fold_weights: FoldWeights
    ) -> RowScores:
        """Build the row scores from the residuals, which is valid for a sum over design rows."""
        residuals = self.compute_loss_and_residuals(eta, fold_weights)[1]
        return lambda rows: attach_zero_leverage(
            design.compute_row_gradients(terms, residuals[:, :, rows], rows)[0]
        )


class FoldSumCache:
    """Each fold's weighted sum of the rows of `matrix`, cached for the lifetime of the weights."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        self.matrix = matrix
        self._cache: WeakKeyDictionary[FoldWeights, np.ndarray] = WeakKeyDictionary()

    def __reduce__(self) -> tuple[type, tuple[sparse.csr_array]]:
        return FoldSumCache, (self.matrix,)

    def get_sums(self, fold_weights: FoldWeights) -> np.ndarray:
        if fold_weights not in self._cache:
            sums = [weights @ self.matrix for weights in fold_weights.weights]
            self._cache[fold_weights] = np.array(sums)
        return self._cache[fold_weights]


def compute_event_loss_scale(is_event: np.ndarray) -> float:
    """Compute the loss scale of event data, in which only uncensored rows carry information."""
    return LOG_LIKELIHOOD_SCALE * float(np.mean(is_event))


def attach_zero_leverage(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pair `scores` with Hessian factors of rank zero, which disables the leverage correction."""
    return scores, np.zeros((0, *scores.shape))
