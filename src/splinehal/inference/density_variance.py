"""The variance (d / n) σ²(x) / p(x) of van der Laan's section 8.9, for a model of d parameters.

Here p is the density of the covariates. This is the estimator that `variance="density"` selects.
"""

import numpy as np
from scipy import stats

from splinehal.basis.marginals import Marginal
from splinehal.basis.terms import Terms
from splinehal.exceptions import InputError, Parameter
from splinehal.inference.config import InferenceConfig
from splinehal.inference.sampling import SamplingDesign
from splinehal.model.fitted_model import FittedModel
from splinehal.model.working_model import WorkingModel
from splinehal.selection.problem import Problem


def estimate_variance_profile(
    problem: Problem, eta: np.ndarray, sampling: SamplingDesign, config: InferenceConfig
) -> np.ndarray:
    """Estimate σ² / n on the link scale in bins of `eta`, which has shape (1, 1, n_rows).

    The result has shape (2, n_bins), and holds the mean of eta and the estimate for each bin.
    """
    risk = problem.risk
    if risk.n_outputs > 1:
        raise InputError(
            (Parameter("variance", "density"), " needs an outcome with at most two classes.")
        )
    sort_order = np.argsort(eta[0, 0])
    row_scores = risk.build_row_scores(
        problem.design, Terms.from_tensor_product([]), eta, problem.full_sample_weights
    )
    scores, hessian_factors = row_scores(sort_order)
    n_rows = len(sort_order)
    n_bins = min(
        config.variance_profile_max_bins, 1 + n_rows // config.variance_profile_rows_per_bin
    )
    profile = []
    for ranks in np.array_split(np.arange(n_rows), n_bins):
        rows = sort_order[ranks]
        weights = problem.full_sample_weights.weights[0][rows]
        score_variance = (scores[0, ranks] ** 2 / weights).sum() * weights.sum()
        curvature = (hessian_factors[0, 0, ranks] ** 2).sum()
        mean_eta = eta[0, 0, rows].mean() + risk.eta_origin
        profile.append((mean_eta, score_variance / curvature**2 / sampling.n_effective))
    return np.array(profile).T


def compute_density_based_errors(
    model: FittedModel,
    working_model: WorkingModel,
    variance_profile: np.ndarray,
    values: np.ndarray,
    eta: np.ndarray,
    config: InferenceConfig,
) -> np.ndarray:
    """Compute the standard errors of `eta` at `values`, of shape (n_variables, n_rows).

    p(x) is the product of the marginal densities, since a model stores no joint density.
    """
    marginal_densities = [
        _estimate_marginal_density(marginal, variable_values, config)
        for marginal, variable_values in zip(model.marginals, values, strict=True)
    ]
    density = np.maximum(np.prod(marginal_densities, axis=0), config.min_covariate_density)
    return np.sqrt(
        working_model.n_effective_parameters * np.interp(eta, *variance_profile) / density
    )


def _estimate_marginal_density(
    marginal: Marginal, values: np.ndarray, config: InferenceConfig
) -> np.ndarray:
    """Estimate the density at `values` relative to the uniform one on the range or the levels."""
    if not marginal.is_continuous:
        return np.interp(values, marginal.values, marginal.mass) * len(marginal.values)
    mean = marginal.mass @ marginal.values
    std = np.sqrt(marginal.mass @ (marginal.values - mean) ** 2)
    bandwidth = config.covariate_bandwidth_ratio * std
    # The kernels are reflected at both ends of the range [0, 1].
    centers = np.r_[marginal.values, -marginal.values, 2 - marginal.values]
    return stats.norm.pdf(values[:, None], centers, bandwidth) @ np.tile(marginal.mass, 3)
