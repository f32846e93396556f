"""Tests for subsets of rows in which an arm is never observed.

The candidate subsets are the tails of a probability or of a covariate, and the levels of a
covariate. Each gets the p-value of a randomization test: the probability that it has no observed
unit if all units were exchangeable, as they are in a randomized trial with ordinary censoring.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import gammaln
from scipy.stats import false_discovery_control

from splinehal.causal.study.responses import Censoring
from splinehal.causal.study.sample import Study

# The probability that any subset is flagged when all units are exchangeable.
_SIGNIFICANCE_LEVEL = 0.001
# A numeric covariate with at most this many distinct values defines one subset for each.
_MAX_STRATUM_VALUES = 20


@dataclass(frozen=True)
class _RandomizationTest:
    """The test for one arm. `eligibility` is the probability that a row could be `is_observed`."""

    study: Study
    eligibility: np.ndarray
    is_observed: np.ndarray

    @cached_property
    def _eligible_counts(self) -> sparse.csr_array:
        """The number of eligible observations, of shape (n_rows, n_units)."""
        counts = self.eligibility * self.study.counts
        return sparse.csr_array((counts, (np.arange(len(counts)), self.study.unit_indices)))

    @cached_property
    def _unit_sizes(self) -> np.ndarray:
        return self._eligible_counts.sum(axis=0)

    @cached_property
    def _unit_rates(self) -> np.ndarray:
        """The fraction of each unit's eligible observations that are observed."""
        sizes = self._unit_sizes
        observed_counts = self.is_observed @ self._eligible_counts
        return np.divide(observed_counts, sizes, np.zeros(len(sizes)), where=sizes > 0)

    @cached_property
    def _intraclass_correlation(self) -> float:
        """The intraclass correlation of `is_observed`: one if treatment is assigned by cluster."""
        sizes = self._unit_sizes
        rates = self._unit_rates
        if self.study.sampling.clusters is None or not rates.any():
            return 0.0
        mean_rate = np.average(rates, weights=sizes)
        expected_variation = mean_rate * (1 - mean_rate) * (sizes - 1).clip(0).sum()
        if expected_variation <= 0:
            return 0.0
        return max(1 - sizes @ (rates * (1 - rates)) / expected_variation, 0.0)

    def _compute_effective_sizes(self, sizes: np.ndarray) -> np.ndarray:
        """Divide the number of observations from one unit by its design effect."""
        return sizes / (1 + (sizes - 1).clip(0) * self._intraclass_correlation)

    def compute_p_values(self, subsets: sparse.csr_array) -> np.ndarray:
        """Compute the hypergeometric probability that each subset has no observed unit.

        `subsets` holds indicators, of shape (n_subsets, n_rows).
        """
        subset_sizes = subsets @ self._eligible_counts
        subset_sizes.data = self._compute_effective_sizes(subset_sizes.data)
        unit_sizes = self._compute_effective_sizes(self._unit_sizes)
        n_total = unit_sizes.sum()
        n_unobserved = unit_sizes @ (1 - self._unit_rates)
        n_drawn = subset_sizes.sum(axis=1).clip(max=n_unobserved)
        log_p = gammaln(n_unobserved + 1) - gammaln(n_unobserved - n_drawn + 1)
        log_p -= gammaln(n_total + 1) - gammaln(n_total - n_drawn + 1)
        return np.exp(log_p.clip(max=0))


def find_unobserved_rows(
    study: Study, eligibility: np.ndarray, is_observed: np.ndarray, probabilities: np.ndarray
) -> np.ndarray:
    """Return the mask of rows in subsets with significantly many eligible units and none observed.

    The arrays and the result have shape (n_arms, n_rows). `probabilities` order the rows by their
    estimated probability of being observed. The covariates are searched too, in case those are
    wrong. The Benjamini-Hochberg procedure corrects for the number of subsets.
    """
    strata = _build_stratum_indicators(study)
    covariates = study.numeric_covariates.to_numpy().T
    subsets_by_arm = []
    p_values_by_arm = []
    for arm, arm_mask in enumerate(is_observed):
        test = _RandomizationTest(study, eligibility[arm], arm_mask)
        sort_keys = np.vstack([probabilities[arm], covariates, -covariates])
        tails = sort_keys < sort_keys[:, arm_mask].min(axis=1, keepdims=True, initial=np.inf)
        # A stratum too small ever to be significant does not count as a test (Tarone's correction).
        testable = strata[np.flatnonzero(test.compute_p_values(strata) <= _SIGNIFICANCE_LEVEL)]
        subsets = sparse.vstack([sparse.csr_array(tails), testable], "csr", dtype=float)
        subsets_by_arm.append(subsets)
        p_values_by_arm.append(np.where(subsets @ arm_mask > 0, 1, test.compute_p_values(subsets)))
    is_significant = false_discovery_control(np.concatenate(p_values_by_arm)) <= _SIGNIFICANCE_LEVEL
    offsets = np.cumsum([len(p_values) for p_values in p_values_by_arm])[:-1]
    masks_by_arm = np.split(is_significant, offsets)
    return np.array(
        [mask @ subsets > 0 for mask, subsets in zip(masks_by_arm, subsets_by_arm, strict=True)]
    )


def _build_stratum_indicators(study: Study) -> sparse.csr_array:
    """Return the indicators of the levels of all discrete covariates: (n_strata, n_rows)."""
    n_rows = study.n_rows
    blocks = [
        sparse.csr_array((np.ones(n_rows), (codes, np.arange(n_rows))))
        for codes in study.encode_strata(study.covariates, _MAX_STRATUM_VALUES)
    ]
    return sparse.vstack([sparse.csr_array((0, n_rows)), *blocks], "csr")


def measure_missing_follow_up(
    study: Study, is_assigned: np.ndarray, censoring: Censoring | None
) -> np.ndarray:
    """Return the fraction of the time for which similar rows are never followed: (n_arms, n_rows).

    Only rows that would have survived can be followed to the time, so only those are eligible. A
    subset that early events deplete is therefore not flagged. A flagged subset has fraction one.
    """
    if censoring is None:
        return np.zeros(is_assigned.shape)
    probabilities = np.broadcast_to(censoring.follow_up_probabilities, is_assigned.shape)
    eligibility = is_assigned * censoring.survival_probabilities
    is_followed = is_assigned & censoring.is_followed
    is_unfollowed = find_unobserved_rows(study, eligibility, is_followed, probabilities)
    # An arm with no followed row can be tested only against the other arms.
    pooled_test = _RandomizationTest(study, censoring.survival_probabilities, censoring.is_followed)
    p_values = pooled_test.compute_p_values(sparse.csr_array(is_assigned, dtype=float))
    is_significant = len(p_values) * p_values <= _SIGNIFICANCE_LEVEL
    missing_fractions = 1 - (is_assigned * censoring.follow_up_fractions).max(axis=1)
    return np.maximum(is_unfollowed, np.where(is_significant, missing_fractions, 0.0)[:, None])


def find_excluded_rows(
    study: Study, is_assigned: np.ndarray, known_propensities: np.ndarray
) -> np.ndarray:
    """Return the mask of rows that a known design excludes from each arm: (n_arms, n_rows).

    Their propensity is below that of every assigned row, and too low to expect one assignment in a
    study of this size.
    """
    min_assigned = np.where(is_assigned, known_propensities, np.inf).min(axis=1, keepdims=True)
    return known_propensities < min_assigned.clip(max=1 / study.n_effective_units)
