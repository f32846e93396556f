"""The doubly robust estimator of a dose-response curve, of its slope, and of their contrasts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import BSpline
from scipy.ndimage import binary_dilation, gaussian_filter1d

from splinehal.causal.nuisance.outcome import (
    estimate_nonmissing_probabilities,
    estimate_outcome_means,
)
from splinehal.causal.study.doses import Doses
from splinehal.causal.study.responses import Response
from splinehal.causal.study.sample import Study
from splinehal.causal.targeting.continuity import ContinuityCorrection
from splinehal.causal.targeting.estimates import Estimates
from splinehal.causal.targeting.overlap import Overlap
from splinehal.causal.targeting.positivity import find_unobserved_rows, measure_missing_follow_up
from splinehal.causal.targeting.pseudo_regression import PseudoOutcomeRegression
from splinehal.utils.linalg import TINY

# The variance in a dose bin sets a weight, so it is bounded below by these fractions of the mean
# over the bins and of the marginal variance of the outcome.
_MIN_FRACTION_OF_MEAN_VARIANCE = 0.1
_MIN_FRACTION_OF_OUTCOME_VARIANCE = 1e-12
# The standard deviation, in bins, of the Gaussian filter that smooths those variances.
_VARIANCE_BANDWIDTH = 1.5
# The maximum number of doses at which the outcome model is averaged over the rows.
_MAX_KNOTS = 50


@dataclass(frozen=True)
class DoseCurve:
    """A spline in the dose, fitted to doubly robust pseudo-outcomes.

    `propensities` has shape (n_bins, n_rows).
    """

    study: Study
    doses: Doses
    propensities: np.ndarray
    response: Response

    @cached_property
    def overlap(self) -> Overlap:
        study = self.study
        response = self.response
        is_observed = self.doses.is_assigned & response.has_outcome
        odds = self.propensities * estimate_nonmissing_probabilities(study, response, [None])
        # The curve is smooth, so a row also supports the two bins adjacent to its bin.
        is_nearby = binary_dilation(is_observed, np.ones((3, 1), bool))
        is_unsupported = find_unobserved_rows(study, np.ones(odds.shape), is_nearby, odds)
        is_unsupported[~is_nearby.any(axis=1)] = True
        missing_follow_up = measure_missing_follow_up(study, is_nearby, response.censoring)
        return Overlap(
            study,
            is_observed,
            odds,
            is_target=np.ones(study.n_rows, bool),
            truncate=study.options.truncate,
            unidentified_fractions=np.maximum(missing_follow_up, is_unsupported),
        )

    @cached_property
    def continuity_correction(self) -> ContinuityCorrection:
        return ContinuityCorrection(self.overlap, self.response)

    @cached_property
    def _knots(self) -> np.ndarray:
        """Doses between uniform spacing and quantiles, so that a long tail gets some too."""
        values = np.unique(self.doses.values)
        if len(values) <= _MAX_KNOTS:
            return values
        positions = np.linspace(0, 1, len(values)) + (values - values[0]) / np.ptp(values)
        return np.interp(np.linspace(0, 2, _MAX_KNOTS), positions, values)

    @cached_property
    def _predictions(self) -> np.ndarray:
        """The mean outcome at the observed dose and then at each knot: (1 + n_knots, n_rows)."""
        return estimate_outcome_means(self.study, self.response, [None, *self._knots])

    @cached_property
    def _stabilized_weights(self) -> np.ndarray:
        """The row weights under which the dose is independent of the covariates."""
        return (self.doses.is_assigned @ self.study.normalized_weights) @ self.overlap.weights

    @cached_property
    def _noise_std(self) -> np.ndarray:
        response = self.response
        weights = response.has_outcome * self.study.normalized_weights
        noise_std = response.estimate_noise_std(self._predictions[0], weights)
        if np.isnan(response.find_boundary_means(response.has_outcome[None])).all():
            return noise_std
        min_std = self.continuity_correction.compute_min_noise_std(np.array(True))
        return np.maximum(noise_std, min_std @ self.doses.is_assigned)

    @cached_property
    def _weighted_residuals(self) -> np.ndarray:
        return self._stabilized_weights * (self.response.zero_filled_y - self._predictions[0])

    @cached_property
    def _design_effect(self) -> float:
        """The factor by which clustering inflates the variance within a bin."""
        sampling = self.study.sampling
        scores = self.doses.is_assigned * self._weighted_residuals * self.study.normalized_weights
        clustered_variance = np.sum(sampling.aggregate_by_unit(scores) ** 2)
        independent_variance = np.sum(scores**2 / sampling.frequency_weights)
        return max(clustered_variance / max(independent_variance, TINY), 1.0)

    @cached_property
    def _regression(self) -> PseudoOutcomeRegression:
        doses = self.doses.values
        row_weights = self.study.normalized_weights
        plug_in_means = np.interp(doses, self._knots, self._predictions[1:] @ row_weights)
        variances = self._estimate_bin_variances()
        precisions = variances.min() / variances @ self.doses.is_assigned
        return PseudoOutcomeRegression(
            self.study, doses, self._weighted_residuals + plug_in_means, row_weights * precisions
        )

    def _estimate_bin_variances(self) -> np.ndarray:
        """Average the empirical and model-based variances of the pseudo-outcome in each bin."""
        is_assigned = self.doses.is_assigned
        row_weights = self.study.normalized_weights
        model_variances = (self._stabilized_weights * self._noise_std) ** 2
        row_variances = (self._weighted_residuals**2 + model_variances) / 2
        variances = (is_assigned * row_variances) @ row_weights / (is_assigned @ row_weights)
        min_variance = max(
            _MIN_FRACTION_OF_MEAN_VARIANCE * variances.mean(),
            _MIN_FRACTION_OF_OUTCOME_VARIANCE * self.response.compute_std(self.study) ** 2,
        )
        smoothed_variances = gaussian_filter1d(variances, _VARIANCE_BANDWIDTH)
        return smoothed_variances.clip(min_variance)

    @cached_property
    def _roughness_errors(self) -> np.ndarray:
        return self._regression.estimate_roughness(self._knots)

    def compute_gap_distances(self, at: np.ndarray) -> np.ndarray:
        """Compute the distance from `at` to the nearest dose with an outcome, in length scales."""
        observed = np.unique(self.doses.values[self.response.has_outcome])
        upper_indices = np.searchsorted(observed, at).clip(max=len(observed) - 1)
        lower_indices = (upper_indices - 1).clip(0)
        distances = np.minimum(
            np.abs(observed[upper_indices] - at), np.abs(observed[lower_indices] - at)
        )
        return distances / self.doses.length_scale

    def evaluate(self, at: np.ndarray, derivative: int = 0) -> Estimates:
        """Estimate the curve or its derivative at the doses `at`."""
        return self.compute_contrasts(np.eye(len(at)), at, derivative)

    def compute_contrasts(
        self, coefficients: np.ndarray, at: np.ndarray, derivative: int = 0
    ) -> Estimates:
        """Estimate linear combinations of the curve or its derivative at the doses `at`.

        `coefficients` has shape (n_quantities, n_doses).
        """
        study = self.study
        regression = self._regression
        row_weights = study.normalized_weights
        frequency_weights = study.sampling.frequency_weights
        linearized, jacobian = regression.linearize(coefficients, at, derivative)
        # The covariates are sampled too, and affect the curve through the outcome model.
        hat_functions = BSpline.design_matrix(self.doses.values, np.pad(self._knots, 1, "edge"), 1)
        covariate_influence = jacobian @ hat_functions @ self._predictions[1:]
        covariate_influence -= (covariate_influence @ row_weights)[:, None]
        covariate_variances = (covariate_influence * row_weights) ** 2 @ (1 / frequency_weights)

        # The variance that each row adds to an estimate, per unit of the variance of its outcome.
        sensitivities = (jacobian * self._stabilized_weights) ** 2 / frequency_weights
        model_variances = self._design_effect * sensitivities @ self._noise_std**2
        noise_variances = np.maximum(linearized.sampling_error**2, model_variances)
        errors = np.sqrt(coefficients**2 @ self._compute_extrapolation_errors(at) ** 2)
        errors /= self.doses.length_scale**derivative
        variances_by_bin = sensitivities @ self.doses.is_assigned.T
        n_units = study.n_effective_units
        return Estimates(
            values=linearized.estimate,
            influence=jacobian * (regression.residuals / row_weights) + covariate_influence,
            min_std_error=np.sqrt(noise_variances + covariate_variances),
            extrapolation_error=errors,
            degrees_of_freedom=self.overlap.compute_degrees_of_freedom(variances_by_bin),
            variance_inflation=np.full(len(coefficients), n_units / max(n_units - 1, 1)),
        )

    def _compute_extrapolation_errors(self, at: np.ndarray) -> np.ndarray:
        """Combine the errors from positivity violations, gaps, extrapolation and smoothing."""
        row_errors = self.overlap.compute_positivity_errors(self._noise_std, self.response)
        positivity_errors = (row_errors @ self.study.normalized_weights)[self.doses.find_bins(at)]
        outcome_std = self.response.compute_std(self.study)
        gap_errors = outcome_std * self.compute_gap_distances(at).clip(max=1) ** 2
        distances_outside = np.abs(at - at.clip(self._knots[0], self._knots[-1]))
        slopes = self._regression.evaluate(at, derivative=1)
        jump_errors = self._regression.estimate_jumps(at) / 2
        errors = [positivity_errors, gap_errors, distances_outside * slopes, jump_errors]
        if len(self._knots) == _MAX_KNOTS:  # The spline resolves a smaller number of doses.
            errors.append(np.interp(at, self._knots, self._roughness_errors))
        return np.linalg.norm(errors, axis=0)
