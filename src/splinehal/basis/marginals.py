"""The marginal distribution of a variable, and the selection of knots from it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from splinehal.data.coarsening import MIN_GROUP_SIZE, group_values
from splinehal.data.quantiles import compute_weighted_quantiles

# The number of quantiles that `Marginal.downsampled` keeps.
N_DOWNSAMPLED_VALUES = 256
# The relative margin by which a mass must exceed its cap, so that rounding does not decide ties.
_MASS_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Marginal:
    """The weighted discrete distribution of one encoded variable.

    Attributes
    ----------
    values : ndarray of shape (n_values,)
        Increasing values. For a numeric variable, these are the means of groups of observations
        and the two bounds, which have zero mass unless they are also group means.
    mass : ndarray of shape (n_values,)
        The fraction of the total weight at each value.
    is_category : bool
        Whether `values` are category codes.
    is_axis : bool
        Whether the variable is an integration axis. `values` are then the edges of its cells,
        which are the only permitted knots.
    is_outcome : bool
        Whether the variable is the outcome of a density. The roughness penalty then excludes
        quadratics, which are the logarithms of normal densities.
    is_group_mean : ndarray of shape (n_values,) or None
        A mask of the values that average several distinct observed values.
    exact_distribution : Marginal or None
        The distribution before grouping, if it differs. `downsampled` removes it.
    """

    values: np.ndarray
    mass: np.ndarray
    is_category: bool
    is_axis: bool = False
    is_outcome: bool = False
    is_group_mean: np.ndarray | None = None
    exact_distribution: "Marginal | None" = None

    @classmethod
    def from_values(
        cls,
        values: np.ndarray,
        weights: np.ndarray,
        is_category: bool,
        counts: np.ndarray | None = None,
    ) -> "Marginal":
        """Return the distribution of encoded `values`, which lie in [0, 1] if they are numeric.

        `counts` is the number of independent observations that each row represents, by default 1.
        """
        unique_values, ranks = np.unique(values, return_inverse=True)
        exact = cls(unique_values, np.bincount(ranks, weights) / weights.sum(), is_category)
        if not exact.is_continuous:
            return exact
        groups = group_values(unique_values, np.bincount(ranks, counts))
        if len(groups.means) == len(unique_values):
            return exact
        points = np.union1d(groups.means, [0.0, 1.0])
        if len(points) == 2:  # A third value keeps the variable continuous.
            points = np.array([0.0, 0.5, 1.0])
        indices = np.searchsorted(points, groups.means)[groups.find_groups(unique_values)]
        mass = np.bincount(indices, exact.mass, len(points))
        is_group_mean = np.isin(points, groups.means[~groups.is_exact])
        return Marginal(
            points, mass, is_category=False, is_group_mean=is_group_mean, exact_distribution=exact
        )

    @property
    def is_constant(self) -> bool:
        return len(self.values) == 1

    @property
    def is_continuous(self) -> bool:
        return not self.is_category and len(self.values) > 2

    @property
    def support(self) -> np.ndarray:
        """The values with positive mass."""
        return self.values[self.mass > 0]

    @property
    def has_outer_bound(self) -> bool:
        """Whether a bound lies outside the data."""
        return bool((self.mass[[0, -1]] == 0).any())

    @property
    def levels(self) -> np.ndarray:
        """The category codes, without the negative code of rows that have no level."""
        return self.values[self.values >= 0]

    def compute_quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Return the quantiles at `levels`, interpolating linearly between group means."""
        cumulative = np.cumsum(self.mass)
        if self.is_group_mean is None:
            return self.values[np.searchsorted(cumulative[:-1], levels)]
        inset = np.where(self.is_group_mean, self.mass / 2, 0.0)
        breakpoints = np.column_stack([cumulative - self.mass + inset, cumulative - inset])
        return np.interp(levels, np.maximum.accumulate(breakpoints.ravel()), self.values.repeat(2))

    def select_knots(self, n_knots: int | None, order: int) -> np.ndarray:
        """Return up to `n_knots` weighted quantiles, or all candidate knots if it is None.

        The mass of a heavily tied value is capped, so that it receives only one of the knots.
        """
        if n_knots is None and self.exact_distribution is not None:
            return self.exact_distribution.select_knots(None, order)
        has_last_step = order == 0 and not self.is_axis and self.mass[-1] > 0
        candidates = self.values[1:] if has_last_step else self.values[1:-1]
        if n_knots is None:
            return candidates
        if n_knots >= len(candidates):
            return candidates if order else self._refine_step_knots(candidates, n_knots)
        # Entry i is the mass per knot interval after the i largest masses receive one knot each.
        caps = self._remaining_mass[:n_knots] / (n_knots + 1 - np.arange(n_knots))
        n_capped = (self._descending_mass[:n_knots] > caps * (1 + _MASS_TOLERANCE)).sum()
        cap = self._remaining_mass[n_capped] / (n_knots + 1 - n_capped)
        quantile_levels = np.arange(1, n_knots + 1) / (n_knots + 1)
        knots = compute_weighted_quantiles(self.values, np.minimum(self.mass, cap), quantile_levels)
        return np.unique(knots.clip(candidates[0], candidates[-1]))

    def _refine_step_knots(self, knots: np.ndarray, max_knots: int) -> np.ndarray:
        """Add knots between group means, up to `max_knots` in total, to locate discontinuities."""
        if self.exact_distribution is None or self.is_group_mean is None:
            return knots
        gaps = np.flatnonzero(self.is_group_mean[:-1] & self.is_group_mean[1:])
        n_added = min(max_knots - len(knots), (MIN_GROUP_SIZE - 1) * len(gaps))
        n_added_by_gap = np.diff(np.arange(len(gaps) + 1) * n_added // max(len(gaps), 1))
        added_knots = [
            np.linspace(self.values[gap], self.values[gap + 1], n_interior + 2)[1:-1]
            for gap, n_interior in zip(gaps, n_added_by_gap, strict=True)
        ]
        knots = np.sort(np.concatenate([knots, *added_knots]))
        # Knots with no observation between them give the same step function on the data.
        ranks = np.searchsorted(self.exact_distribution.values, knots)
        return knots[np.unique(ranks, return_index=True)[1]]

    def find_nearest_knots(self, targets: np.ndarray) -> np.ndarray:
        """Return the distinct interior values that are nearest to `targets`."""
        candidates = self.values[1:-1]
        midpoints = (candidates[1:] + candidates[:-1]) / 2
        return candidates[np.unique(np.searchsorted(midpoints, targets))]

    @cached_property
    def _descending_mass(self) -> np.ndarray:
        return np.sort(self.mass)[::-1]

    @cached_property
    def _remaining_mass(self) -> np.ndarray:
        """Entry i is the total mass without the i largest masses."""
        return np.cumsum(self._descending_mass[::-1])[::-1]

    @cached_property
    def downsampled(self) -> "Marginal":
        """An approximation on at most a few hundred values, which a model file may contain."""
        if len(self.values) <= N_DOWNSAMPLED_VALUES or self.is_category:
            return replace(self, exact_distribution=None)
        extremes = np.r_[self.values[[0, -1]], self.support[[0, -1]]]
        grid = np.union1d(self.select_knots(N_DOWNSAMPLED_VALUES, 1), extremes)
        # Linear binning splits each mass between two grid points, which preserves the mean.
        fractional_indices = np.interp(self.values, grid, np.arange(len(grid)))
        lower_indices = np.minimum(fractional_indices.astype(int), len(grid) - 2)
        upper_mass = self.mass * (fractional_indices - lower_indices)
        mass = np.bincount(lower_indices, self.mass - upper_mass, len(grid))
        mass += np.bincount(lower_indices + 1, upper_mass)
        return replace(self, values=grid, mass=mass, is_group_mean=None, exact_distribution=None)
