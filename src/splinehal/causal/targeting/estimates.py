"""Asymptotically linear estimates, which every estimator of the package returns."""

from dataclasses import dataclass, fields

import numpy as np

from splinehal.causal.study.sample import Study
from splinehal.inference.linearization import LinearizedEstimate
from splinehal.inference.numerics import factorize_covariance


@dataclass(frozen=True)
class Estimates:
    """Estimates with their influence curves and the corrections to their standard errors.

    Attributes
    ----------
    values : ndarray of shape (n_quantities,)
        The point estimates.
    influence : ndarray of shape (n_quantities, n_rows)
        The influence curves.
    min_std_error : ndarray of shape (n_quantities,)
        The model-based lower bound on the standard error.
    extrapolation_error : ndarray of shape (n_quantities,)
        An error for positivity violations and bias, added in quadrature to the standard error.
    degrees_of_freedom : ndarray of shape (n_quantities,)
        The degrees of freedom of Student's distribution.
    variance_inflation : ndarray of shape (n_quantities,)
        The small-sample correction factor of the variance of `influence`.
    """

    values: np.ndarray
    influence: np.ndarray
    min_std_error: np.ndarray
    extrapolation_error: np.ndarray
    degrees_of_freedom: np.ndarray
    variance_inflation: np.ndarray

    @classmethod
    def concatenate(cls, blocks: list["Estimates"]) -> "Estimates":
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(block, name) for block in blocks]) for name in names))

    def linearize(self, study: Study) -> LinearizedEstimate:
        """Return the estimates with a factor of their cluster-robust covariance."""
        unit_influence = study.sampling.aggregate_by_unit(self.influence * study.normalized_weights)
        unit_influence = unit_influence * np.sqrt(self.variance_inflation)[:, None]
        covariance_factor = factorize_covariance(unit_influence @ unit_influence.T)
        return LinearizedEstimate(
            self.values, covariance_factor, self.min_std_error, self.extrapolation_error
        )
