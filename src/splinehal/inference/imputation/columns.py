"""Fits the distribution of one column given the others, as an exponential tilt of its marginal.

The logits of the bins of a numeric column are linear in its normal score and in the square of that.
So the predictors move the location and the spread, while skewness and point masses are retained.
"""

from collections.abc import Sequence

import numpy as np

from splinehal.basis.marginals import Marginal
from splinehal.basis.scan.dictionary import argsort_descending
from splinehal.inference.imputation.config import ImputationConfig
from splinehal.model.column_model import (
    ColumnModel,
    Features,
    compute_bin_probabilities,
    compute_normal_scores,
)
from splinehal.solver.line_search import ROUNDING_TOLERANCE, search_step_size
from splinehal.utils.linalg import TINY, compute_inverse_factor

# A fit has converged when a step is predicted to gain less than half of this log-likelihood.
_DECREMENT_TOLERANCE = 0.1
# A shift, in bin widths, that keeps rounding error from deciding the bin of a value.
_POSITION_TOLERANCE = 1e-9


def build_features(
    variables: Sequence[int], marginals: Sequence[Marginal], config: ImputationConfig
) -> Features:
    """Build the candidate predictors: frequent levels, and normal scores with their squares."""
    entries: list[tuple[int, int, float]] = []
    for variable in variables:
        marginal = marginals[variable]
        if marginal.is_category:
            n_levels = min(config.max_bins, len(marginal.values) - 1)
            frequent = argsort_descending(marginal.mass)[:n_levels]
            entries += [(variable, int(marginal.values[i]), marginal.mass[i]) for i in frequent]
        elif not marginal.is_constant:
            entries.append((variable, 1, 0.0))
            if marginal.is_continuous:
                entries.append((variable, 2, 1.0))
    indices, codes, centers = np.reshape(entries, (-1, 3)).T
    return Features(indices.astype(int), codes.astype(int), centers.copy())


def assign_bins(marginal: Marginal, n_observations: float, config: ImputationConfig) -> np.ndarray:
    """Return the bin of each value in the support. The rare levels of a category share one.

    Numeric bins are evenly spaced in the normal score. That resolves the tails, which may hold many
    of the missing values and few of the observed ones.
    """
    mass = marginal.mass[marginal.mass > 0]
    if marginal.is_category:
        return np.argsort(argsort_descending(mass)).clip(max=config.max_bins - 1)
    n_bins = int(np.clip(n_observations // config.min_rows_per_parameter, 2, config.max_bins))
    if len(mass) <= n_bins:
        return np.arange(len(mass))
    scores = compute_normal_scores(mass)
    positions = n_bins * (scores - scores[0]) / np.ptp(scores) + _POSITION_TOLERANCE
    return np.unique(positions.astype(int).clip(max=n_bins - 1), return_inverse=True)[1]


class ColumnFitter:
    """The posterior mode of the model of one column, which is updated as the imputations change.

    The parameters are the intercept of each bin, followed by a slope for each pair of a basis
    function of the bins and a feature. `counts` arguments have shape (n_bins, n_rows), and hold
    each row's number of observations in each bin.
    """

    def __init__(
        self, variable: int, marginal: Marginal, bin_indices: np.ndarray, config: ImputationConfig
    ) -> None:
        self._variable = variable
        self._config = config
        self._support = marginal.support
        self._bin_indices = bin_indices
        self._bin_mass = np.bincount(bin_indices, marginal.mass[marginal.mass > 0])
        self.n_bins = len(self._bin_mass)
        scores = compute_normal_scores(self._bin_mass)
        if self.n_bins <= 2:
            self._basis = np.arange(float(self.n_bins))[None]
            self._slope_stds = np.array([config.level_prior_std])
        elif marginal.is_category:
            self._basis = np.eye(self.n_bins)
            self._slope_stds = np.full(self.n_bins, config.level_prior_std)
        else:
            self._basis = np.array([scores, (scores**2 - 1) / np.sqrt(2)])
            self._slope_stds = np.array(config.score_prior_stds)

    def build_counts(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Put the weight of each row in the bin of the support value that is nearest its value."""
        midpoints = (self._support[1:] + self._support[:-1]) / 2
        bins = self._bin_indices[np.searchsorted(midpoints, values)]
        return (bins == np.arange(self.n_bins)[:, None]) * weights

    def initialize(self, candidates: Features, matrix: np.ndarray, counts: np.ndarray) -> None:
        """Select the `candidates` that correlate most with the column, and fit their slopes.

        `matrix` holds a constant and the values of `candidates`.
        """
        config = self._config
        weights = counts.sum(axis=0)
        centered = matrix[1:] - (matrix[1:] @ weights / weights.sum())[:, None]
        covariances = (self._basis @ counts) @ centered.T
        variances = centered**2 @ weights
        is_eligible = (candidates.variables != self._variable) & (
            variances > ROUNDING_TOLERANCE * weights.sum()
        )
        ranking = argsort_descending((covariances**2).sum(axis=0) / variances.clip(TINY))
        n_observations = min(
            round(weights.sum()), config.max_slopes * config.min_rows_per_parameter
        )
        n_features = n_observations // config.min_rows_per_parameter // len(self._basis)
        selected = np.sort(ranking[is_eligible[ranking]][:n_features])
        self.features = candidates[selected]

        prior_stds = np.r_[
            np.full(self.n_bins, config.intercept_prior_std), self._slope_stds.repeat(len(selected))
        ]
        self._penalties = prior_stds**-2
        self._parameters = np.r_[np.log(self._bin_mass), np.zeros(len(prior_stds) - self.n_bins)]
        for _ in range(config.max_column_steps):
            if self.take_step(matrix[np.r_[0, 1 + selected]], counts) < _DECREMENT_TOLERANCE:
                break

    def take_step(
        self, matrix: np.ndarray, counts: np.ndarray, reuse_hessian: bool = False
    ) -> float:
        """Take a Newton step, and return its squared decrement. `matrix` holds `features`."""
        weights = counts.sum(axis=0)
        has_count = counts > 0

        def compute_objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            probabilities = compute_bin_probabilities(self._expand_coef(parameters), matrix)
            log_likelihood = counts[has_count] @ np.log(probabilities[has_count].clip(TINY))
            return self._penalties @ parameters**2 / 2 - log_likelihood, probabilities

        start = self._parameters
        objective, probabilities = compute_objective(start)
        residuals = counts - weights * probabilities
        slope_gradient = self._basis @ residuals @ matrix[1:].T
        gradient = np.r_[residuals.sum(axis=1), slope_gradient.ravel()] - self._penalties * start
        if not reuse_hessian:
            hessian = self._compute_hessian(matrix[1:], probabilities, weights)
            self._inverse_factor = compute_inverse_factor(hessian + np.diag(self._penalties))
        whitened_step = gradient @ self._inverse_factor
        step = self._inverse_factor @ whitened_step
        step_size = search_step_size(
            lambda size: compute_objective(start + size * step),
            objective * (1 + ROUNDING_TOLERANCE),
            0.0,
        ).step_size
        self._parameters = start + step_size * step
        return float(whitened_step @ whitened_step)

    def build_model(self, rng: np.random.Generator | None = None) -> ColumnModel:
        """Return the model at the mode or, with `rng`, at a draw from the normal approximation."""
        parameters = self._parameters
        if rng is not None:
            factor = self._inverse_factor
            parameters = parameters + factor @ rng.standard_normal(factor.shape[1])
        coef = self._expand_coef(parameters)
        return ColumnModel(self._variable, self._bin_indices, self.features, coef)

    def _expand_coef(self, parameters: np.ndarray) -> np.ndarray:
        slopes = parameters[self.n_bins :].reshape(len(self._basis), -1)
        return np.vstack([parameters[: self.n_bins], slopes.T @ self._basis])

    def _compute_hessian(
        self, features: np.ndarray, probabilities: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Compute the weighted sum of the covariances of the rows' sufficient statistics."""
        basis = self._basis
        n_bins = self.n_bins
        n_features, n_rows = features.shape
        expected_counts = probabilities * weights
        slope_means = ((basis @ probabilities)[:, None] * features).reshape(-1, n_rows)
        means = np.vstack([probabilities, slope_means]) * np.sqrt(weights)

        cross_moments = (basis[:, None] * (features @ expected_counts.T)).reshape(-1, n_bins)
        slope_moments = np.zeros((len(basis), n_features, len(basis), n_features))
        for first, second in np.argwhere(np.triu(np.abs(basis) @ np.abs(basis).T)):
            row_moments = (basis[first] * basis[second]) @ expected_counts
            block = (features * row_moments) @ features.T
            slope_moments[first, :, second] = slope_moments[second, :, first] = block
        second_moments = np.block(
            [
                [np.diag(expected_counts.sum(axis=1)), cross_moments.T],
                [cross_moments, slope_moments.reshape(len(slope_means), len(slope_means))],
            ]
        )
        return second_moments - means @ means.T
