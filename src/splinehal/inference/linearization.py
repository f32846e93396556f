"""Estimates that are linearized in the parameters of a working model, with their errors."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from splinehal.inference.config import InferenceConfig
from splinehal.inference.debiasing import debias_gradient
from splinehal.inference.numerics import MAX_FINITE_ERROR, compute_row_norms, factorize_covariance
from splinehal.inference.smoothing_bias import estimate_smoothing_bias
from splinehal.model.working_model import WorkingModel


@dataclass(frozen=True)
class LinearizedEstimate:
    """Estimates with a factor of their covariance, on a scale where they are nearly normal.

    Attributes
    ----------
    estimate : ndarray of shape (n_quantities,)
        The point estimates.
    covariance_factor : ndarray of shape (n_quantities, rank)
        R such that R Rᵀ is the sampling covariance.
    min_std_error : ndarray of shape (n_quantities,) or float
        A lower bound on the sampling standard error.
    extrapolation_error : ndarray of shape (n_quantities,) or float
        An additional standard error where the data give no information, as outside the training
        range. It is treated as independent of the sampling error.
    approximation_error : ndarray of shape (n_quantities,) or float
        The standard deviation of the error from features that the working model lacks. It is
        independent between quantities, and has heavy tails.
    excess_bias : ndarray of shape (n_quantities,) or float
        The bias of `estimate` at a feature that is sharper than the prior expects.
    """

    estimate: np.ndarray
    covariance_factor: np.ndarray
    min_std_error: np.ndarray | float = 0.0
    extrapolation_error: np.ndarray | float = 0.0
    approximation_error: np.ndarray | float = 0.0
    excess_bias: np.ndarray | float = 0.0

    @classmethod
    def from_gradient(
        cls,
        working_model: WorkingModel,
        estimate: np.ndarray,
        gradient: np.ndarray,
        extrapolation_error: np.ndarray | float = 0.0,
        *,
        local_bias: bool = True,
    ) -> "LinearizedEstimate":
        """Apply the delta method to quantities of single rows.

        `gradient` has shape (n_quantities, n_terms). With `local_bias`, the variance has each
        quantity's estimated squared smoothing bias instead of the expectation under the prior.
        """
        parameter_gradient = gradient @ working_model.loadings
        min_std_error: np.ndarray | float = 0.0
        if working_model.model_based_factor is not None:
            min_std_error = compute_row_norms(parameter_gradient @ working_model.model_based_factor)
        linearized = cls(
            estimate,
            parameter_gradient @ working_model.covariance_factor,
            min_std_error,
            extrapolation_error,
            compute_remainder_errors(working_model, gradient),
        )
        if not local_bias or working_model.shrinkage is None:
            return linearized
        changes, biases = estimate_smoothing_bias(working_model.shrinkage, parameter_gradient)
        variances = linearized.sampling_error**2
        relative_changes = np.divide(changes, variances, where=variances > 0, out=0 * changes)
        linearized = replace(linearized, excess_bias=biases)
        return linearized.scale_sampling_error(np.sqrt((1 + relative_changes).clip(0)))

    @classmethod
    def from_debiased_gradient(
        cls,
        working_model: WorkingModel,
        estimate: np.ndarray,
        parameter_gradient: np.ndarray,
        config: InferenceConfig,
        independent_covariance: np.ndarray | float = 0.0,
        combinations: sparse.csr_array | None = None,
    ) -> "LinearizedEstimate":
        """Apply the delta method to averages or coefficients, and remove their shrinkage.

        `parameter_gradient` has shape (n_quantities, n_parameters). `independent_covariance` is
        that of any error that does not come from the parameters. If `combinations` is given, each
        of its rows defines a result as a linear combination of the debiased quantities.
        """
        added_covariance = independent_covariance + np.zeros((len(estimate), len(estimate)))
        if working_model.shrinkage is not None:
            debiased = debias_gradient(working_model.shrinkage, parameter_gradient, config)
            parameter_gradient = debiased.gradient
            estimate = estimate + debiased.shift
            added_covariance += debiased.covariance_change
        if combinations is not None:
            estimate = combinations @ estimate
            parameter_gradient = combinations @ parameter_gradient
            added_covariance = combinations @ added_covariance @ combinations.T
        factor = parameter_gradient @ working_model.covariance_factor
        min_std_error: np.ndarray | float = 0.0
        if working_model.model_based_factor is not None:
            floor = compute_row_norms(parameter_gradient @ working_model.model_based_factor)
            min_std_error = np.sqrt((floor**2 + added_covariance.diagonal()).clip(0))
        # Quantities may differ in scale by many orders of magnitude.
        covariance = factor @ factor.T + added_covariance
        std_errors = np.sqrt(covariance.diagonal().clip(0))
        scales = np.where(std_errors > 0, std_errors, 1)
        correlation_factor = factorize_covariance(covariance / scales / scales[:, None])
        return cls(estimate, correlation_factor * std_errors[:, None], min_std_error)

    @classmethod
    def from_batches(cls, batches: Iterable["LinearizedEstimate"]) -> "LinearizedEstimate":
        """Concatenate `batches` of quantities from the same working model."""
        batches = list(batches)

        def concatenate_errors(name: str) -> np.ndarray:
            return np.concatenate(
                [getattr(batch, name) + np.zeros(len(batch.estimate)) for batch in batches]
            )

        return cls(
            np.concatenate([batch.estimate for batch in batches]),
            np.concatenate([batch.covariance_factor for batch in batches]),
            concatenate_errors("sampling_error"),
            concatenate_errors("extrapolation_error"),
            concatenate_errors("approximation_error"),
            concatenate_errors("excess_bias"),
        )

    def scale_sampling_error(self, factors: np.ndarray) -> "LinearizedEstimate":
        """Multiply each quantity's sampling error by its factor, which keeps the correlations."""
        return replace(
            self,
            covariance_factor=self.covariance_factor * factors[:, None],
            min_std_error=self.min_std_error * factors,
        )

    def add_independent_error(
        self, other: "LinearizedEstimate", slopes: np.ndarray, shift: np.ndarray | float
    ) -> "LinearizedEstimate":
        """Add the error of an independent estimate `other`, and add `shift` to the estimates.

        `slopes` are the derivatives of these quantities with respect to those of `other`.
        """
        return LinearizedEstimate(
            self.estimate + shift,
            np.hstack([self.covariance_factor, other.covariance_factor * slopes[:, None]]),
            np.hypot(self.sampling_error, other.sampling_error * slopes),
            self.extrapolation_error
            + np.abs(slopes) * np.minimum(other.extrapolation_error, MAX_FINITE_ERROR),
            np.hypot(self.approximation_error, other.approximation_error * slopes),
            self.excess_bias + other.excess_bias * slopes,
        )

    @property
    def sampling_error(self) -> np.ndarray:
        """The standard error without `extrapolation_error` and `approximation_error`."""
        return np.maximum(compute_row_norms(self.covariance_factor), self.min_std_error)

    @property
    def std_error(self) -> np.ndarray:
        """The total standard error."""
        other_errors = np.hypot(self.extrapolation_error, self.approximation_error)
        return np.hypot(self.sampling_error, other_errors)


def compute_remainder_errors(working_model: WorkingModel, gradient: np.ndarray) -> np.ndarray:
    """Compute the error of quantities of single rows from the interactions that are omitted.

    At one row those interactions act like a change in the intercepts. The last axis of `gradient`
    is over the terms.
    """
    terms = working_model.terms
    constants = np.flatnonzero(terms.degrees == 0)
    intercepts = constants[np.unique(terms.output_indices[constants], return_index=True)[1]]
    return np.sqrt(working_model.remainder_variance) * compute_row_norms(gradient[..., intercepts])
