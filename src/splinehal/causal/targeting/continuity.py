"""The continuity correction of half an event, for arms in which few or no events are observed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from splinehal.causal.study.responses import Censoring, Response
from splinehal.causal.targeting.overlap import Overlap
from splinehal.utils.linalg import TINY


@dataclass(frozen=True)
class ContinuityCorrection:
    """The effect of half an unobserved event on each arm. All results have shape (n_arms,)."""

    overlap: Overlap
    response: Response

    @cached_property
    def _inverse_arm_sizes(self) -> np.ndarray:
        """The reciprocal of Kish's effective number of observations, or zero for an empty arm."""
        study = self.overlap.study
        weights = self.overlap.weights * study.normalized_weights
        return weights**2 @ (1 / study.sampling.frequency_weights)

    @cached_property
    def event_weights(self) -> np.ndarray:
        """The largest change in the mean from one event, relative to the size of an event."""
        censoring = self.response.censoring
        if censoring is None:
            return self._inverse_arm_sizes
        return self._compute_censored_event_weights(censoring)

    def _compute_censored_event_weights(self, censoring: Censoring) -> np.ndarray:
        """Maximize, over the time of an event, its size divided by the uncensored sample size.

        For survival the size is one, so only the rows with a known outcome count. For a restricted
        mean it is the fraction of the time that remains. An empty sample counts as one observation.
        """
        study = self.overlap.study
        assert self.response.has_event is not None
        fractions = np.where(self.response.has_event, 1, censoring.follow_up_fractions)
        order = np.argsort(-fractions)
        weights = (self.overlap.weights * study.normalized_weights)[:, order]
        # Column k describes the first k + 1 rows, which remain after the next row is censored.
        squared_totals = weights.cumsum(axis=1) ** 2
        square_sums = (weights**2 / study.sampling.frequency_weights[order]).cumsum(axis=1)
        sizes = (squared_totals / square_sums.clip(TINY)).clip(1)
        event_fractions = np.r_[fractions[order][1:], 0]
        event_sizes = event_fractions < 1 if self.response.is_probability else 1 - event_fractions
        return (event_sizes / sizes).max(axis=1)

    @cached_property
    def margins(self) -> np.ndarray:
        """The proportion that half an event represents: 0.5 / (1 + 1 / `event_weights`)."""
        weights = self.event_weights
        return 0.5 * np.where(weights > 0, weights / (1 + weights), 1)

    def compute_min_noise_std(self, is_at_boundary: np.ndarray) -> np.ndarray:
        """Compute the standard deviation of half an event, as a lower bound for each arm.

        It applies to arms whose mean `is_at_boundary`, and to pseudo-outcomes of a probability.
        """
        response = self.response
        variances = self.margins
        if response.censoring is not None:
            # A standard error divides this variance by the size of the arm, with its censored rows.
            variances = variances * self.event_weights / self._inverse_arm_sizes.clip(TINY)
        event_size = 1.0 if response.family == "poisson" else response.max_mean
        is_bounded = is_at_boundary | (response.is_probability and response.family == "gaussian")
        return np.where(is_bounded, event_size, 0) * np.sqrt(variances)
