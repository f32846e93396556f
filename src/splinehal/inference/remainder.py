"""The variance of the interactions that a working model omits.

The whole tensor-product space has the prior covariance Π_j (1 + θ_j k_j(x_j, z_j)), where k_j is a
kernel of column j. It costs one operation per column, and not one per subset of columns. The scale
of that prior is estimated from the residuals of pairs of rows, outside the span of the fit.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from splinehal.basis.design.base import Design
from splinehal.basis.eigenbasis import SmoothComponent
from splinehal.basis.marginals import Marginal
from splinehal.basis.space import Space
from splinehal.basis.terms import Terms
from splinehal.inference.config import InferenceConfig
from splinehal.inference.sampling import SamplingDesign
from splinehal.selection.components import Importances
from splinehal.utils.linalg import TINY, compute_inverse_factor
from splinehal.utils.parallel import thread_sum

# The kernel of a numeric column has these cosines of its rank. Their variances decay as those of a
# function with one derivative.
_FREQUENCIES = np.arange(1, 9)
_AMPLITUDES = _FREQUENCIES**-1.5


class InteractionPrior(NamedTuple):
    """The weight θ of each variable that may interact, and the prior fraction that is omitted."""

    variable_weights: dict[int, float]
    omitted_fraction: float


def build_interaction_prior(
    space: Space,
    components: Sequence[SmoothComponent],
    importances: Importances,
    config: InferenceConfig,
) -> InteractionPrior:
    """Weight the variables of the richest term of `space`, and compare it with `components`."""
    if not space.term_specs:
        return InteractionPrior({}, 0.0)
    spec = max(space.term_specs, key=lambda spec: len(spec.variables))
    variables = [index for index in spec.variables if not space.marginals[index].is_constant]
    max_degree = len(spec.named_variables) + max(spec.exhaustive_degree, spec.max_greedy_degree)
    mean_weight = config.kernel_total_weight / max(len(variables), 1)
    total_variance = sum(
        math.comb(len(variables), degree) * mean_weight**degree
        for degree in range(2, min(max_degree, len(variables)) + 1)
    )
    modeled_variance = sum(
        mean_weight ** len(component.eigenbases)
        for component in components
        if len(component.eigenbases) > 1 and not component.is_truncated_to_linear
    )
    omitted_fraction = max(total_variance - modeled_variance, 0) / max(total_variance, TINY)

    covariates = [index for index in variables if not space.marginals[index].is_axis]
    covariates.sort(key=lambda index: -np.float32(importances[index,]))
    covariates = covariates[: config.kernel_max_variables]
    relative_weights = np.array([importances[index,] for index in covariates], float)
    relative_weights = relative_weights / max(
        relative_weights.sum(), TINY
    ) + config.kernel_uniform_weight_ratio / max(len(relative_weights), 1)
    weights = config.kernel_total_weight * relative_weights / relative_weights.sum()
    return InteractionPrior(dict(zip(covariates, weights.tolist(), strict=True)), omitted_fraction)


def compute_mean_squared_shift(eta_change: np.ndarray, score_change: np.ndarray) -> float:
    """Compute the mean square, over rows and outputs, of each row's mean of `eta_change`.

    Both arrays have shape (n_outputs, n_nodes, n_rows). Their ratio is the normalized curvature,
    which weights both means.
    """
    curvatures = np.divide(
        score_change, eta_change, where=eta_change != 0, out=np.zeros(eta_change.shape)
    ).sum(axis=1)
    squares = score_change.sum(axis=1) ** 2
    total = np.divide(squares, curvatures, where=curvatures != 0, out=np.zeros(squares.shape)).sum()
    return max(float(total), 0) / len(eta_change)


def estimate_remainder_variance(
    prior: InteractionPrior,
    marginals: Sequence[Marginal],
    design: Design,
    fitted_terms: Terms,
    scores: np.ndarray,
    is_used: np.ndarray,
    sampling: SamplingDesign,
    config: InferenceConfig,
) -> tuple[float, float]:
    """Estimate the variance of the interactions outside of `fitted_terms`, and its standard error.

    `scores` has shape (n_outputs, n_rows). Its expectation is each row's normalized weight times
    the error of the fit at that row. Only the rows in the mask `is_used` contribute.
    """
    weights = sampling.weights / sampling.weights.sum()
    units = design.all_rows if sampling.clusters is None else sampling.clusters
    # Sorting makes the blocks independent of the order of the rows.
    sort_order = np.lexsort([*scores, *design.values[list(prior.variable_weights)]])
    sort_order = sort_order[(is_used & (weights > 0))[sort_order]]
    stride = math.ceil(len(sort_order) / config.kernel_block_size)
    n_blocks = min(stride, config.kernel_max_blocks)
    blocks = [sort_order[start::stride].copy() for start in range(n_blocks)]

    def compute_moments(rows: np.ndarray) -> np.ndarray:
        # Weights with a mean of one keep the products within the range of single precision.
        scales = np.sqrt(weights[rows] * len(weights))
        kernel = _build_kernel(prior, marginals, design, rows)
        kernel *= np.outer(scales, scales)
        matrix = design.build_matrix(fitted_terms, rows, scales=scales)
        basis = matrix.T @ compute_inverse_factor(matrix @ matrix.T)
        residuals = (scores[:, rows] * len(weights) / scales).T
        return _compute_pair_moments(kernel, basis, residuals, units[rows], scales**2, config)

    moments = thread_sum(compute_moments, blocks, len(blocks) * len(blocks[0]) ** 3)
    statistic, information, variance, trace, total_weight = moments
    if not min(information, trace) > 0:
        return 0.0, 0.0
    scale = trace / total_weight / information
    std_error = scale * np.sqrt(variance)
    # All pairs of rows would give this smaller standard error, which is the limit of detection.
    pair_fraction = sum(len(rows) ** 2 for rows in blocks) / np.count_nonzero(weights) ** 2
    detection_limit = std_error * np.sqrt(pair_fraction)
    estimate = max(scale * statistic - (std_error - detection_limit), 0)
    return float(estimate), float(detection_limit)


def _build_kernel(
    prior: InteractionPrior, marginals: Sequence[Marginal], design: Design, rows: np.ndarray
) -> np.ndarray:
    """Compute the prior covariance of `rows`, without the constant and the main effects."""
    kernel = np.ones((len(rows), len(rows)), np.float32)
    all_features = []
    for variable, weight in prior.variable_weights.items():
        features = _build_features(marginals[variable], design.values[variable, rows])
        all_features.append((np.sqrt(weight) * features).astype(np.float32))
        with_constant = np.pad(all_features[-1], ((0, 0), (1, 0)), constant_values=1)
        kernel *= blas.sgemm(1, with_constant, with_constant, trans_b=True).T
    main_effects = np.hstack(all_features)
    return kernel - 1 - main_effects @ main_effects.T


def _build_features(marginal: Marginal, values: np.ndarray) -> np.ndarray:
    """Return centered features of one variable whose variances sum to one."""
    if marginal.is_continuous:
        ranks = np.interp(values, marginal.values, np.cumsum(marginal.mass) - marginal.mass / 2)
        features = np.cos(np.pi * np.outer(ranks, _FREQUENCIES)) * _AMPLITUDES
    else:
        features = (values[:, None] == np.unique(values)).astype(float)
    features -= features.mean(axis=0)
    return features / np.sqrt(max(features.var(axis=0).sum(), np.finfo(float).eps))


def _compute_pair_moments(
    kernel: np.ndarray,
    basis: np.ndarray,
    residuals: np.ndarray,
    units: np.ndarray,
    weights: np.ndarray,
    config: InferenceConfig,
) -> np.ndarray:
    """Project the orthonormal `basis` out of `kernel` and `residuals`, and compare the two.

    Return a quadratic form of `residuals` whose mean is zero under noise, the slope of that mean in
    the scale of `kernel`, its variance, and the trace of `kernel` with the weight that remains.
    """
    residuals = residuals - basis @ (basis.T @ residuals)
    complements = 1 - np.vecdot(basis, basis).clip(max=config.max_leverage)
    basis = basis.astype(np.float32)
    kernel -= basis @ (basis.T @ kernel)
    kernel -= (kernel @ basis) @ basis.T

    # Subtract the contribution of the noise, which is correlated only within a sampling unit.
    first, second = np.nonzero(units[:, None] == units)
    form = kernel.astype(float)
    form[first, second] *= 1 - 1 / np.sqrt(complements[first] * complements[second])
    noise_variances = residuals**2 / complements[:, None]
    n_outputs = residuals.shape[1]
    return np.array(
        [
            np.vdot(residuals, form @ residuals) / n_outputs,
            np.vdot(form, kernel),
            2 * np.vdot(noise_variances, form**2 @ noise_variances) / n_outputs**2,
            kernel.trace(),
            weights @ complements,
        ]
    )
