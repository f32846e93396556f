"""The targeted maximum likelihood estimator of the mean outcome in each arm."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import brentq

from splinehal.causal.study.responses import Response
from splinehal.causal.targeting.continuity import ContinuityCorrection
from splinehal.causal.targeting.estimates import Estimates
from splinehal.causal.targeting.overlap import Overlap
from splinehal.utils.linalg import TINY

# The weighted mean of a binomial outcome is kept this far from 0 and 1, so that the score equation
# has a root within `_MAX_LOGIT_SHIFT` of zero.
_MIN_PROBABILITY = 1e-12
_MAX_LOGIT_SHIFT = 60


@dataclass(frozen=True)
class TargetedFit:
    """The targeting of `initial_predictions`: cross-fitted means of shape (n_arms, n_rows)."""

    overlap: Overlap
    response: Response
    initial_predictions: np.ndarray

    @cached_property
    def continuity_correction(self) -> ContinuityCorrection:
        return ContinuityCorrection(self.overlap, self.response)

    @cached_property
    def _boundary_means(self) -> np.ndarray:
        """The mean of each arm that has no events or only events, and NaN for the other arms."""
        return self.response.find_boundary_means(self.overlap.is_observed)

    @property
    def _is_interior(self) -> np.ndarray:
        return np.isnan(self._boundary_means)

    @cached_property
    def predictions(self) -> np.ndarray:
        """The predictions, shifted on the link scale until each arm's weighted residuals vanish."""
        predictions = np.repeat(self._boundary_means[:, None], self.overlap.study.n_rows, axis=1)
        for arm in np.flatnonzero(self._is_interior).tolist():
            predictions[arm] = self._solve_score_equation(arm)
        return predictions

    def _solve_score_equation(self, arm: int) -> np.ndarray:
        response = self.response
        weights = self.overlap.weights[arm] * self.overlap.study.normalized_weights
        observed_mean = weights @ response.zero_filled_y
        initial = response.clip_to_link_domain(self.initial_predictions[arm])
        if response.family == "gaussian":
            return initial + (observed_mean - weights @ initial)
        if response.family == "poisson":
            return initial * (observed_mean / (weights @ initial))
        link = response.link
        eta = link.forward(initial)
        observed_mean = np.clip(observed_mean, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)

        def compute_score(shift: float) -> float:
            return weights @ link.inverse(eta + shift) - observed_mean

        return link.inverse(eta + brentq(compute_score, -_MAX_LOGIT_SHIFT, _MAX_LOGIT_SHIFT))

    @cached_property
    def means(self) -> np.ndarray:
        """The mean outcome of the target population under each arm."""
        overlap = self.overlap
        means = (self.predictions * overlap.target_weights) @ overlap.study.normalized_weights
        return self.constrain_means(means)

    def constrain_means(self, means: np.ndarray) -> np.ndarray:
        """Restrict an estimate for each arm to the range that its outcomes allow."""
        means = np.where(self._is_interior, means, self._boundary_means)
        return means.clip(self.response.min_mean, self.response.max_mean)

    @cached_property
    def pseudo_outcomes(self) -> np.ndarray:
        """The augmented inverse probability weighted outcomes, of shape (n_arms, n_rows)."""
        residuals = (self.response.zero_filled_y - self.predictions) * self._is_interior[:, None]
        return self.overlap.target_weights * self.predictions + self.overlap.weights * residuals

    @cached_property
    def noise_std(self) -> np.ndarray:
        """The conditional standard deviation of the outcome, of shape (n_arms, n_rows)."""
        weights = self.overlap.is_observed * self.overlap.study.normalized_weights
        min_std = self.continuity_correction.compute_min_noise_std(~self._is_interior)
        noise_std = self.response.estimate_noise_std(self.predictions, weights)
        return np.maximum(noise_std, min_std[:, None])

    @cached_property
    def positivity_errors(self) -> np.ndarray:
        return self.overlap.compute_positivity_errors(self.noise_std, self.response)

    def compute_contrasts(self, coefficients: np.ndarray) -> Estimates:
        """Estimate population means of linear combinations of the potential outcomes.

        `coefficients` has shape (n_quantities, n_arms, n_rows), or (n_quantities, n_arms, 1) if
        they are the same for all rows.
        """
        overlap = self.overlap
        row_weights = overlap.study.normalized_weights
        target_weights = overlap.target_weights
        pseudo_outcomes = (coefficients * self.pseudo_outcomes).sum(axis=1)
        values = pseudo_outcomes @ row_weights
        errors_by_arm = (coefficients * self.positivity_errors * target_weights) @ row_weights
        variances_by_arm = (
            (coefficients**2 * target_weights) @ row_weights / overlap.effective_units
        )
        # Targeting fits one intercept to each arm's residuals, with leverage 1 / effective_units.
        corrections = 1 / (overlap.effective_units - 1).clip(1)
        mean_corrections = variances_by_arm @ corrections / variances_by_arm.sum(axis=1).clip(TINY)
        variance_inflation = 1 + mean_corrections
        if overlap.study.sampling.clusters is not None:
            # Clusters get the jackknife correction, as in a regression. With few of them the
            # cross-fitted residuals are correlated, since each is predicted from the others.
            variance_inflation = variance_inflation**2
        return Estimates(
            values=values,
            influence=pseudo_outcomes - target_weights * values[:, None],
            min_std_error=self._compute_model_std_errors(coefficients, values),
            extrapolation_error=np.linalg.norm(errors_by_arm, axis=1),
            degrees_of_freedom=overlap.compute_degrees_of_freedom(variances_by_arm),
            variance_inflation=variance_inflation,
        )

    def _compute_model_std_errors(self, coefficients: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Compute the standard errors that the propensities and `noise_std` imply.

        They bound the empirical ones from below, because a sample may contain none of the large
        weighted residuals of rows with a low propensity.
        """
        overlap = self.overlap
        study = overlap.study
        target_weights = overlap.target_weights
        residual_variances = self.noise_std**2 * overlap.inverse_odds * target_weights**2
        residual_variances *= 1 - overlap.unidentified_fractions
        conditional_values = (coefficients * self.predictions).sum(axis=1)
        variances = (coefficients**2 * residual_variances).sum(axis=1)
        variances += (target_weights * (conditional_values - values[:, None])) ** 2
        return np.sqrt(variances @ (study.normalized_weights**2 / study.sampling.frequency_weights))
