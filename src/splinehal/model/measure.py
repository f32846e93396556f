"""The weighted points that define the inner product of the ANOVA and of the importances."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from splinehal.basis.design.base import Design
from splinehal.basis.marginals import Marginal

# The expected number of points that a subsample keeps of a rare level.
_MIN_POINTS_PER_LEVEL = 10
# A small seed could be the one that simulated a column, whose lowest values it would then select.
_SUBSAMPLE_SEED = 0x9E3779B97F4A7C15


@dataclass(frozen=True)
class Measure:
    """A discrete distribution of the encoded variables. It is never stored in a model.

    Attributes
    ----------
    design : Design
        The points.
    weights : ndarray of shape (n_points,)
        The positive probability of each point.
    counts : ndarray of shape (n_points,)
        The number of observations that each point represents. It is a fraction if one observation
        is spread over several points.
    """

    design: Design
    weights: np.ndarray
    counts: np.ndarray

    @classmethod
    def from_values(cls, values: np.ndarray, weights: np.ndarray, counts: np.ndarray) -> "Measure":
        """Keep the points of positive weight. `values` has shape (n_variables, n_points)."""
        is_kept = (weights > 0) & (counts > 0)
        design = Design(values if is_kept.all() else values[:, is_kept])
        return cls(design, weights[is_kept] / weights[is_kept].sum(), counts[is_kept])

    @cached_property
    def n_effective(self) -> float:
        """Kish's effective number of observations."""
        return float(1 / (self.weights**2 / self.counts).sum())

    def center_values(self, values: np.ndarray) -> np.ndarray:
        """Subtract the means of `values`, whose last axis is over the points."""
        return values - (values @ self.weights)[..., None]

    def compute_variance(self, values: np.ndarray) -> float:
        """Sum the variances of the rows of `values`."""
        return float((self.center_values(values) ** 2 @ self.weights).sum())

    def draw_subsample(self, n_points: int, marginals: Sequence[Marginal]) -> "Measure":
        """Draw about `n_points` points with a fixed seed, and more from any rare level."""
        n_total = self.design.n_rows
        if n_total <= n_points:
            return self
        probabilities = np.full(n_total, n_points / n_total)
        for values, marginal in zip(self.design.values, marginals, strict=True):
            if not marginal.is_continuous:
                levels = np.searchsorted(marginal.values, values)
                level_probabilities = _MIN_POINTS_PER_LEVEL / np.bincount(levels)[levels]
                probabilities = np.maximum(probabilities, level_probabilities.clip(max=1))
        is_drawn = np.random.default_rng(_SUBSAMPLE_SEED).random(n_total) < probabilities
        weights = self.weights * is_drawn / probabilities
        return Measure.from_values(self.design.values, weights, self.counts)
