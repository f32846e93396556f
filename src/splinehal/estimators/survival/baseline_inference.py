"""Combines the working models of a Cox relative hazard and of its baseline hazard."""

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from splinehal.basis.terms import Spline, compute_weighted_sum, concatenate_terms
from splinehal.inference.config import DEFAULT_CONFIG, InferenceConfig
from splinehal.model.working_model import WorkingModel
from splinehal.selection.problem import Problem
from splinehal.utils.linalg import compute_inverse_factor


def combine_with_baseline(
    relative: WorkingModel,
    baseline: WorkingModel,
    offset_spline: Spline,
    baseline_problem: Problem,
    config: InferenceConfig = DEFAULT_CONFIG,
) -> WorkingModel:
    """Build the working model of the log hazard from those of its two summands.

    `baseline_problem` has the cross-validated log relative hazard, `offset_spline`, as its offset.
    An increase of the relative hazard in a risk set decreases the baseline by the same amount. This
    propagates the error of `relative` to `baseline`, whose conditional error is independent of it.
    """
    design = baseline_problem.design
    risk = baseline_problem.risk
    eta = design.evaluate(baseline.spline, risk.n_outputs)[None]
    # Replacing offset_spline by `relative` adds relative.terms and this fixed spline to the offset.
    fixed_change = compute_weighted_sum([relative.base, offset_spline], [1, -1])
    offset_terms = concatenate_terms([relative.terms, fixed_change.terms])
    n_offset_terms = len(offset_terms)
    all_terms = concatenate_terms([offset_terms, baseline.terms])
    curvature = risk.compute_curvature(eta, baseline_problem.full_sample_weights)
    hessian_rows = curvature.compute_hessian(design, all_terms, n_offset_terms)[0]
    cross_hessian = hessian_rows[:, :n_offset_terms]
    baseline_hessian = hessian_rows[:, n_offset_terms:]
    ridge = config.baseline_ridge * baseline_hessian.diagonal()
    inverse_factor = compute_inverse_factor(baseline_hessian + np.diag(ridge))
    # The derivatives of the baseline's coefficients with respect to those of offset_terms.
    jacobian = -inverse_factor @ (inverse_factor.T @ cross_hessian)
    relative_jacobian, fixed_jacobian = np.split(jacobian, [len(relative.terms)], axis=1)

    def combine_coef(relative_coef: np.ndarray, baseline_coef: np.ndarray) -> np.ndarray:
        adjusted_coef = (
            baseline_coef + relative_jacobian @ relative_coef + fixed_jacobian @ fixed_change.coef
        )
        return np.r_[relative_coef, adjusted_coef]

    loadings = sparse.block_array(
        [[relative.loadings, None], [relative_jacobian @ relative.loadings, baseline.loadings]],
        format="csr",
        dtype=relative.loadings.dtype,
    )

    def combine_factors(relative_factor: np.ndarray, baseline_factor: np.ndarray) -> np.ndarray:
        # Columns beyond the triangle go last, so that a model file can still pack the others.
        leading, trailing = np.hsplit(relative_factor, [len(relative_factor)])
        trailing = np.pad(trailing, ((0, len(baseline_factor)), (0, 0)))
        return np.hstack([block_diag(leading, baseline_factor), trailing], dtype=leading.dtype)

    model_based_factor = None
    if relative.model_based_factor is not None and baseline.model_based_factor is not None:
        model_based_factor = combine_factors(
            relative.model_based_factor, baseline.model_based_factor
        )
    return WorkingModel(
        compute_weighted_sum([relative.base, baseline.base], [1, 1]),
        concatenate_terms([relative.terms, baseline.terms]),
        combine_coef(relative.coef, baseline.coef),
        combine_coef(relative.debiased_coef, baseline.debiased_coef),
        loadings,
        combine_factors(relative.covariance_factor, baseline.covariance_factor),
        model_based_factor,
        relative.degrees_of_freedom,
        relative.n_effective_parameters + baseline.n_effective_parameters,
        relative.shrinkage,
        relative.remainder_variance,
    )
