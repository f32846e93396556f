"""Inverse probability weights, and the error allowed for rows that violate positivity."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from splinehal.causal.nuisance.truncation import MIN_TRUNCATION_BOUND, compute_default_bound
from splinehal.causal.study.responses import Response
from splinehal.causal.study.sample import Study
from splinehal.selection.settings import is_auto
from splinehal.utils.linalg import TINY
from splinehal.utils.validation import warn_caller

# A violation is structural once the unsupported rows, at a propensity equal to the default
# truncation bound, would be expected to include more than this number of treated rows.
_POSITIVITY_VIOLATION_THRESHOLD = 3.0
# The fraction of unsupported rows above which an OverlapWarning is issued.
_MAX_UNSUPPORTED_FRACTION = 0.05
# The automatic truncation bound of an arm is at most its marginal probability over this number.
_RARE_ARM_BOUND_DIVISOR = 5


class OverlapWarning(UserWarning):
    """Over 5% of the rows have no counterpart in some arm, so their outcomes are extrapolated."""


@dataclass(frozen=True)
class Overlap:
    """The weights that make each arm represent the target population. A dose bin is an arm too.

    Attributes
    ----------
    study : Study
        The sample.
    is_observed : ndarray of shape (n_arms, n_rows)
        The mask of the rows that are in each arm and have an outcome.
    observation_odds : ndarray of shape (n_arms, n_rows)
        The conditional probability of `is_observed`, divided by that of `is_target`.
    is_target : ndarray of shape (n_rows,)
        The mask of the target population.
    truncate : "auto" or float
        The lower bound on `observation_odds`.
    unidentified_fractions : ndarray of shape (n_arms, n_rows)
        The fraction of a row's variance that a positivity violation leaves unidentified. It is zero
        or one, unless the follow-up of an arm ends before the time of interest.
    """

    study: Study
    is_observed: np.ndarray
    observation_odds: np.ndarray
    is_target: np.ndarray
    truncate: Any
    unidentified_fractions: np.ndarray

    @cached_property
    def is_unsupported(self) -> np.ndarray:
        return self.unidentified_fractions > 0

    @cached_property
    def target_weights(self) -> np.ndarray:
        """The factors that turn a mean over all rows into a mean over the target population."""
        return self.is_target / (self.is_target @ self.study.normalized_weights)

    @cached_property
    def unsupported_fractions(self) -> np.ndarray:
        """The fraction of the target population that is unsupported in each arm."""
        return (self.is_unsupported * self.target_weights) @ self.study.normalized_weights

    @cached_property
    def truncation_bounds(self) -> np.ndarray:
        """The lower bounds on `observation_odds`, of shape (n_arms, 1).

        A rare arm has a low propensity in every row, so its automatic bound is lower.
        """
        if not is_auto(self.truncate):
            return np.full((len(self.is_observed), 1), max(self.truncate, MIN_TRUNCATION_BOUND))
        row_weights = self.study.normalized_weights
        marginal_odds = (self.is_observed @ row_weights) / (self.is_target @ row_weights)
        bounds = marginal_odds / _RARE_ARM_BOUND_DIVISOR
        return np.clip(bounds, MIN_TRUNCATION_BOUND, compute_default_bound(self.study))[:, None]

    @cached_property
    def inverse_odds(self) -> np.ndarray:
        return 1 / np.maximum(self.observation_odds, self.truncation_bounds)

    @cached_property
    def weights(self) -> np.ndarray:
        """The inverse probability weights, of shape (n_arms, n_rows), with mean one in each arm."""
        weights = self.is_observed * self.inverse_odds
        return weights / (weights @ self.study.normalized_weights).clip(TINY)[:, None]

    @cached_property
    def effective_units(self) -> np.ndarray:
        """Kish's effective number of independent units in each arm."""
        return self.study.compute_effective_units(self.weights)

    def compute_degrees_of_freedom(self, variances: np.ndarray) -> np.ndarray:
        """Apply Satterthwaite's formula to relative `variances` of shape (n_quantities, n_arms)."""
        max_df = max(self.study.n_effective_units - 1, 1)
        totals = variances.sum(axis=1, keepdims=True)
        fractions = np.divide(variances, totals, np.zeros(variances.shape), where=totals > 0)
        inverse_df = fractions**2 @ (1 / (self.effective_units - 1).clip(1))
        return 1 / inverse_df.clip(1 / max_df, 1)

    def compute_positivity_errors(self, noise_std: np.ndarray, response: Response) -> np.ndarray:
        """Compute the common error of the outcome model at unsupported rows: (n_arms, n_rows).

        For a few unsupported rows it is `noise_std`, the error of one observation. For many it also
        includes the marginal standard deviation of the outcome.
        """
        study = self.study
        n_unsupported = (self.is_unsupported @ study.sampling.frequency_weights).clip(1)
        max_random_count = _POSITIVITY_VIOLATION_THRESHOLD / compute_default_bound(study)
        structural_fractions = (1 - max_random_count / n_unsupported).clip(0)
        has_no_support = (self.is_unsupported == self.is_target).all(axis=1)
        structural_fractions = np.where(has_no_support, 1, structural_fractions)
        errors = np.hypot(noise_std, response.compute_std(study) * structural_fractions[:, None])
        if response.censoring is not None:
            # Weighting inflates the standard deviation of a pseudo-outcome beyond the maximum for
            # a bounded outcome.
            errors = errors.clip(max=response.max_mean / 2)
        return np.sqrt(self.unidentified_fractions) * errors

    def warn_if_poor(self, arm_descriptions: list[str]) -> None:
        fractions = self.unsupported_fractions
        n_poor_arms = int((fractions > _MAX_UNSUPPORTED_FRACTION).sum())
        if n_poor_arms == 0:
            return
        worst_arm = int(fractions.argmax())
        suffix = f" (and {n_poor_arms - 1} more)" if n_poor_arms > 1 else ""
        message = (
            f"Poor overlap: {fractions[worst_arm]:.0%} of the rows are unlike any with "
            f"{arm_descriptions[worst_arm]}{suffix}. Intervals are widened for them. "
            "Consider a narrower population."
        )
        warn_caller(OverlapWarning(message))
