"""The model from which intervals are computed."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from splinehal.basis.terms import Spline, Terms, concatenate_splines, concatenate_terms


@dataclass(frozen=True)
class Shrinkage:
    """The ridge penalty on the leading parameters of a working model, which a query can relax.

    Every array but `inverse_factor` has shape (n_penalized,).

    Attributes
    ----------
    parameters : ndarray
        The penalized estimates.
    penalties : ndarray
        The diagonal of the penalty, which is added to the Hessian.
    inverse_factor : ndarray of shape (n_penalized, rank)
        R such that R Rᵀ is the inverse of the penalized Hessian.
    noise_variances : ndarray
        The variance of each parameter's score divided by its curvature.
    detection_limits : ndarray
        The size of a parameter that the data could barely distinguish from zero, reduced for the
        rough terms of a spline. It does not depend on the estimates. Zero marks a fixed penalty.
    """

    parameters: np.ndarray
    penalties: np.ndarray
    inverse_factor: np.ndarray
    noise_variances: np.ndarray
    detection_limits: np.ndarray

    @property
    def posterior_factor(self) -> np.ndarray:
        """A factor of the model-based covariance of independent rows, with the squared bias."""
        return self.inverse_factor * math.sqrt(self.noise_variances.min())


@dataclass(frozen=True)
class BoostedTrees:
    """The boosted part of a fit, which a working model includes with fixed coefficients.

    Attributes
    ----------
    spline : Spline
        The sum of the trees.
    projection : ndarray of shape (n_terms,)
        The coefficients of the working model's terms that best approximate it.
    residual_variance : float
        The mean square over the training rows of what that approximation omits.
    """

    spline: Spline
    projection: np.ndarray
    residual_variance: float


@dataclass(frozen=True)
class WorkingModel:
    """An undersmoothed fit: the fixed spline `base` plus `terms` with estimated coefficients.

    The coefficients are linear in a smaller number of parameters, which have the covariance.

    Attributes
    ----------
    terms : Terms
        The unpenalized terms come first.
    coef, debiased_coef : ndarray of shape (n_terms,)
        The coefficients for pointwise estimates, and those for averages and contrasts.
    loadings : sparse array of shape (n_terms, n_parameters)
        The derivatives of the coefficients with respect to the parameters.
    covariance_factor : ndarray of shape (n_parameters, rank)
        A matrix `L` such that the covariance of the parameters is `L @ L.T`.
    model_based_factor : ndarray of shape (n_parameters, rank) or None
        The same factor of the model-based covariance, if that is a lower bound on each variance.
    degrees_of_freedom : float
        The degrees of freedom of Student's t quantile.
    n_effective_parameters : float
        The effective number of parameters.
    shrinkage : Shrinkage or None
        The penalty, if the rule is "adaptive".
    remainder_variance : float
        The variance at a row, on the link scale, of the interactions that `terms` omit.
    trees : BoostedTrees or None
        A further fixed part of the function.
    """

    base: Spline
    terms: Terms
    coef: np.ndarray
    debiased_coef: np.ndarray
    loadings: sparse.csr_array
    covariance_factor: np.ndarray
    model_based_factor: np.ndarray | None
    degrees_of_freedom: float
    n_effective_parameters: float
    shrinkage: Shrinkage | None = None
    remainder_variance: float = 0.0
    trees: BoostedTrees | None = None

    @property
    def is_adaptive(self) -> bool:
        """Whether pointwise intervals are for the error of the cross-validated fit."""
        return self.shrinkage is not None

    @cached_property
    def fixed_spline(self) -> Spline:
        """The part of the function that has no covariance."""
        return concatenate_splines([self.base, self.trees.spline]) if self.trees else self.base

    @property
    def spline(self) -> Spline:
        """The complete fitted function, including `fixed_spline`."""
        return self.build_spline(self.coef)

    def build_spline(self, coef: np.ndarray) -> Spline:
        """Return the spline of `terms` with coefficients `coef`, followed by `fixed_spline`."""
        fixed = self.fixed_spline
        return Spline(concatenate_terms([self.terms, fixed.terms]), np.r_[coef, fixed.coef])

    @property
    def tree_residual(self) -> Spline:
        """The `trees` minus their projection."""
        assert self.trees is not None
        return concatenate_splines([self.trees.spline, Spline(self.terms, -self.trees.projection)])

    def project_trees(self) -> "WorkingModel":
        """Return the model with any `trees` replaced by their projection."""
        if self.trees is None:
            return self
        shift = self.trees.projection
        return replace(
            self, coef=self.coef + shift, debiased_coef=self.debiased_coef + shift, trees=None
        )
