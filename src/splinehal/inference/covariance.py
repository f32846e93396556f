"""The covariance of a working model's coefficients, from the Hessian and the scores of a risk."""

from dataclasses import dataclass, replace

import numpy as np

from splinehal.basis.design.base import Design
from splinehal.basis.terms import Terms
from splinehal.inference.clusters import compute_correlated_meat
from splinehal.inference.config import InferenceConfig
from splinehal.inference.numerics import factorize_covariance
from splinehal.inference.sampling import SamplingDesign
from splinehal.inference.sandwich import HC2_EXPONENT, HC3_EXPONENT, MeatEstimator
from splinehal.risks.base import Risk
from splinehal.risks.fold_weights import FoldWeights
from splinehal.utils.linalg import compute_inverse_factor


@dataclass(frozen=True)
class RidgePenalty:
    """The penalty of a working model, whose expected squared bias is added to the covariance.

    Attributes
    ----------
    diagonal : ndarray of shape (n_terms,)
        The penalty of each term.
    design_effects : ndarray of shape (n_terms,)
        The factor by which clustering multiplies the variance of each term's score.
    intracluster_correlation : float or None
        The correlation between rows of a cluster, which sets a lower bound on the variances.
    has_posterior : bool
        Whether the inverse penalized Hessian is the model-based covariance, as for iid rows. That
        covariance is then not computed.
    """

    diagonal: np.ndarray
    design_effects: np.ndarray
    intracluster_correlation: float | None = None
    has_posterior: bool = False


@dataclass(frozen=True)
class CovarianceEstimate:
    """The covariance of the coefficients of a fit.

    Attributes
    ----------
    covariance_factor : ndarray of shape (n_terms, rank)
        R such that R Rᵀ is the covariance.
    model_based_factor : ndarray of shape (n_terms, rank) or None
        The factor of a model-based covariance that bounds each variance from below.
    newton_step : ndarray of shape (n_terms,)
        The Newton step on the risk from the fitted coefficients.
    degrees_of_freedom : float
        The degrees of freedom of Student's t distribution for intervals.
    effective_df : float
        The effective number of parameters.
    penalties : ndarray of shape (n_terms,)
        The diagonal that was added to the Hessian.
    inverse_factor : ndarray of shape (n_terms, rank)
        R such that R Rᵀ is the inverse of that sum.
    noise_variances : ndarray of shape (n_terms,)
        The variance of each term's score divided by its curvature.
    is_bounded_by_posterior : bool
        Whether the inverse penalized Hessian takes the place of `model_based_factor`.
    """

    covariance_factor: np.ndarray
    model_based_factor: np.ndarray | None
    newton_step: np.ndarray
    degrees_of_freedom: float
    effective_df: float
    penalties: np.ndarray
    inverse_factor: np.ndarray
    noise_variances: np.ndarray
    is_bounded_by_posterior: bool = False


def compute_score_batch_size(risk: Risk, terms: Terms, config: InferenceConfig) -> int:
    """Compute the number of rows whose scores are evaluated in one batch."""
    n_rows = config.score_batch_elements // (len(terms) * risk.n_outputs)
    return int(np.clip(n_rows, *config.score_batch_row_bounds))


def estimate_covariance(
    risk: Risk,
    design: Design,
    terms: Terms,
    eta: np.ndarray,
    sampling: SamplingDesign,
    variance_method: str,
    config: InferenceConfig,
    penalty: RidgePenalty | None = None,
    hessian: np.ndarray | None = None,
) -> CovarianceEstimate:
    """Estimate the covariance of the coefficients of `terms` at the linear predictor `eta`.

    It is the sandwich if `variance_method` is "sandwich", and otherwise the model-based covariance.
    The `hessian` at `eta` is computed unless it is passed.
    """
    # A penalized fit has terms that were selected on these rows, which HC2 does not allow for.
    leverage_exponent = HC2_EXPONENT if penalty is None else HC3_EXPONENT
    if penalty is None:
        penalty = RidgePenalty(np.zeros(len(terms)), np.ones(len(terms)))
    weights = FoldWeights(sampling.weights)
    n_effective = sampling.n_effective
    if hessian is None:
        hessian = risk.compute_curvature(eta, weights, exact=True).compute_hessian(design, terms)[0]

    # Every meat below is in whitened coordinates, in which the penalized Hessian is the identity.
    ridge = penalty.diagonal
    whitening = compute_inverse_factor(hessian + np.diag(ridge))
    if whitening.shape[1] < len(terms):
        # Unidentified directions get a very large variance, which affects only the quantities
        # that depend on them.
        min_diagonal = config.singular_hessian_min_diagonal * hessian.diagonal().max()
        jitter = config.singular_hessian_ridge * hessian.diagonal().clip(min_diagonal)
        ridge = ridge + jitter
        whitening = compute_inverse_factor(hessian + np.diag(ridge))

    effective_df = whitening.shape[1] - float(ridge @ np.vecdot(whitening, whitening))
    residual_df = max(n_effective - effective_df, 1.0)
    dispersion = risk.estimate_dispersion(eta, weights) * n_effective / residual_df
    noise_variance = max(dispersion, 1.0 if risk.has_fixed_dispersion else 0.0)
    noise_variances = penalty.design_effects * noise_variance / n_effective
    bias_factor = whitening * np.sqrt(ridge * noise_variances)[:, None]
    bias_meat = bias_factor.T @ bias_factor

    def compute_factor(meat: np.ndarray) -> np.ndarray:
        # Reversing the order gives an upper triangular factor, like `whitening`, so that the
        # product is triangular and half of it need not be stored.
        return whitening @ factorize_covariance((meat + bias_meat)[::-1, ::-1])[::-1, ::-1].copy()

    def compute_independent_meat() -> np.ndarray:
        """Compute the model-based meat of independent rows, for a dispersion of 1."""
        information = hessian
        if not sampling.has_equal_weights:
            squared_weights = FoldWeights(sampling.weights * sampling.observation_weights)
            information = risk.compute_curvature(eta, squared_weights, exact=True).compute_hessian(
                design, terms
            )[0]
        return whitening.T @ information @ whitening / n_effective

    negative_gradient = design.rmatvec(terms, risk.compute_loss_and_residuals(eta, weights)[1])[0]
    newton_step = whitening @ (negative_gradient @ whitening)
    student_df = np.inf if risk.has_fixed_dispersion else residual_df

    def build_estimate(
        factor: np.ndarray, model_based_factor: np.ndarray | None, degrees_of_freedom: float
    ) -> CovarianceEstimate:
        return CovarianceEstimate(
            factor,
            model_based_factor,
            newton_step,
            degrees_of_freedom,
            effective_df,
            ridge,
            whitening,
            noise_variances,
        )

    if variance_method != "sandwich":
        scale = 1.0 if risk.has_fixed_dispersion else dispersion
        return build_estimate(compute_factor(compute_independent_meat() * scale), None, student_df)

    row_scores = risk.build_row_scores(design, terms, eta, weights)
    batch_size = compute_score_batch_size(risk, terms, config)
    meat = MeatEstimator(
        row_scores,
        whitening,
        sampling,
        noise_variance,
        leverage_exponent,
        batch_size,
        config,
        design.gram_dtype,
    ).compute_meat()
    if sampling.clusters is not None:
        n_effective_clusters = 1 / (sampling.cluster_weights @ sampling.cluster_weights)
        student_df = min(residual_df, max(n_effective_clusters - 1, 1.0))

    model_based_factor = None
    correlation = penalty.intracluster_correlation
    if correlation is not None:
        # At each point a flexible fit depends on too few clusters to estimate their variance, so
        # the variance under an exchangeable correlation is a lower bound.
        correlated_meat = compute_correlated_meat(row_scores, sampling, whitening, batch_size)
        exchangeable_meat = (
            correlation * correlated_meat + (1 - correlation) * compute_independent_meat()
        )
        model_based_factor = compute_factor(noise_variance * exchangeable_meat)
    elif risk.has_fixed_dispersion and penalty.has_posterior:
        estimate = build_estimate(compute_factor(meat), None, student_df)
        return replace(estimate, is_bounded_by_posterior=True)
    elif risk.has_fixed_dispersion:
        model_based_factor = compute_factor(compute_independent_meat())
    return build_estimate(compute_factor(meat), model_based_factor, student_df)
