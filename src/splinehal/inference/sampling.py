"""The sampling design of the rows: weights, frequencies and clusters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

# Observation weights count as equal if their range is at most this fraction of their maximum.
EQUAL_WEIGHT_TOLERANCE = 1e-12


@dataclass(frozen=True)
class SamplingDesign:
    """The weights and clusters of a sample.

    Attributes
    ----------
    weights : ndarray of shape (n_rows,)
        Row weights.
    is_frequency : bool
        Whether `weights` are frequency weights rather than sampling weights.
    clusters : ndarray of shape (n_rows,) or None
        The cluster index of each row, or None for independent rows.
    expansion_weights : ndarray of shape (n_rows,) or float
        The number of observations that a row with a sampling weight represents: its number of
        trials, or its inverse inclusion probability in a subsample.
    """

    weights: np.ndarray
    is_frequency: bool
    clusters: np.ndarray | None
    expansion_weights: np.ndarray | float = 1.0

    @cached_property
    def frequency_weights(self) -> np.ndarray:
        """The number of observations that each row represents."""
        if self.is_frequency:
            return self.weights
        return np.ones(len(self.weights)) * self.expansion_weights

    @cached_property
    def observation_weights(self) -> np.ndarray:
        """The weight of one observation of each row, as a fraction of the total weight."""
        return np.divide(
            self.weights,
            self.frequency_weights * self.weights.sum(),
            where=self.weights > 0,
            out=np.zeros_like(self.weights),
        )

    @cached_property
    def cluster_weights(self) -> np.ndarray:
        """The weight of each cluster, as a fraction of the total weight."""
        assert self.clusters is not None
        return np.bincount(self.clusters, self.weights) / self.weights.sum()

    @cached_property
    def n_effective(self) -> float:
        """Kish's effective number of observations."""
        return float(1 / (self.frequency_weights @ self.observation_weights**2))

    @cached_property
    def has_equal_weights(self) -> bool:
        """Whether all observations have the same weight."""
        weights = self.observation_weights
        return bool(np.ptp(weights) <= EQUAL_WEIGHT_TOLERANCE * weights.max())

    @property
    def is_iid(self) -> bool:
        """Whether the observations are unclustered and equally weighted."""
        return self.clusters is None and self.has_equal_weights

    def aggregate_by_unit(self, contributions: np.ndarray) -> np.ndarray:
        """Aggregate the rows' `contributions` to some sums by independent sampling unit.

        `contributions` has shape (n_sums, n_rows). The result R has shape (n_sums, n_units), and
        R Rᵀ estimates the covariance of the sums.
        """
        if self.clusters is None:
            return contributions / np.sqrt(self.frequency_weights)
        return np.array([np.bincount(self.clusters, values) for values in contributions])
