"""The successive ridge projections of function values onto main effects, pairs and triples.

`targets` has shape (n_draws, n_outputs, n_points). Its first entry is the estimate of the function,
and the others are scaled draws of its error. Their second moments add up to those of a plausible
true function, so a projection keeps directions that are zero but uncertain.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from splinehal.inference.anova_basis import BasisBuilder, ComponentBasis, Subset, list_candidates
from splinehal.inference.config import InferenceConfig
from splinehal.model.measure import Measure
from splinehal.utils.linalg import TINY, compute_inverse_factor

_MAX_DEGREE = 3
# Lower bound on the residual variance, relative to the total. It keeps the ridge positive.
_MIN_RESIDUAL_FRACTION = 1e-10


class Projection(NamedTuple):
    """The projection onto the functions of `basis`.

    Attributes
    ----------
    operator : ndarray of shape (n_functions, n_points)
        The map from values of the decomposed function to coefficients.
    covariance : ndarray of shape (n_outputs, n_functions, n_functions)
        The error that those coefficients have even if the values are exact.
    """

    basis: ComponentBasis
    operator: np.ndarray
    covariance: np.ndarray


class _RidgeFit(NamedTuple):
    """A ridge regression on the centered `values` of some bases.

    `smoother` maps targets to coefficients, and has the shape of `values`, (n_functions, n_points).
    `bias_factor` is R such that R Rᵀ is the expected squared bias of one output's coefficients.
    """

    values: np.ndarray
    smoother: np.ndarray
    bias_factor: np.ndarray

    def compute_residuals(self, targets: np.ndarray) -> np.ndarray:
        rows = targets.reshape(-1, targets.shape[-1])
        return (rows - rows @ self.smoother.T @ self.values).reshape(targets.shape)


def iter_projections(
    builder: BasisBuilder,
    term_subsets: set[Subset],
    targets: np.ndarray,
    sample: Measure,
    config: InferenceConfig,
) -> Iterator[Projection]:
    """Project the centered `targets`, whose terms have `term_subsets`, onto each order in turn."""
    variables = sorted(set().union(*term_subsets))
    bases = [builder.build_main_effect(variable) for variable in variables]
    if len(bases) > 1:
        bases = _select_rough_atoms(bases, targets, sample, config)
    earlier_stages: list[tuple[np.ndarray, np.ndarray]] = []
    for degree in range(1, _MAX_DEGREE + 1):
        if degree > 1:
            candidates = list_candidates(term_subsets, [basis.variables for basis in bases])
            bases = builder.build_interactions(candidates, degree, targets[0])
        if not bases:
            return
        fit = _fit_ridge(bases, targets, sample, config)
        targets = fit.compute_residuals(targets)
        operator = fit.smoother
        for earlier_values, earlier_operator in earlier_stages:
            operator = operator - fit.smoother @ earlier_values.T @ earlier_operator
        earlier_stages.append((fit.values, operator))

        # This is the HC2 sandwich of the regression of the targets on the bases.
        leverages = np.einsum("fp,fp->p", fit.smoother, fit.values) / sample.counts.clip(1)
        errors = targets[0] / np.sqrt(sample.counts * (1 - leverages.clip(0, config.max_leverage)))
        start = 0
        for basis in bases:
            rows = slice(start, start + len(basis.values))
            scores = fit.smoother[rows] * errors[:, None]
            bias = fit.bias_factor[rows]
            yield Projection(basis, operator[rows], scores @ scores.mT + bias @ bias.T)
            start = rows.stop


def _select_rough_atoms(
    bases: Sequence[ComponentBasis], targets: np.ndarray, sample: Measure, config: InferenceConfig
) -> list[ComponentBasis]:
    """Keep the jumps and kinks that smooth main effects miss by the threshold sqrt(2 log n)."""
    rough_values = np.vstack([basis.values[basis.is_rough] for basis in bases])
    if not len(rough_values):
        return list(bases)
    smooth_bases = [basis.select_functions(~basis.is_rough) for basis in bases]
    fit = _fit_ridge(smooth_bases, targets, sample, config)
    contrasts = fit.compute_residuals(sample.center_values(rough_values)) * sample.weights
    residuals = fit.compute_residuals(targets)
    squared_scores = (np.tensordot(residuals, contrasts, (2, 1)) ** 2).sum(axis=1)
    # The variance of a score is due to the error of the model and to the choice of points.
    variances = squared_scores[1:].sum(axis=0)
    variances += contrasts**2 @ ((residuals[0] ** 2).sum(axis=0) / sample.counts)
    is_significant = squared_scores[0] > 2 * np.log(sample.n_effective) * variances
    ends = np.cumsum([basis.is_rough.sum() for basis in bases])
    selected_bases = []
    for basis, mask in zip(bases, np.split(is_significant, ends[:-1]), strict=True):
        is_kept = ~basis.is_rough
        is_kept[basis.is_rough] = mask
        selected_bases.append(basis.select_functions(is_kept))
    return selected_bases


def _fit_ridge(
    bases: Sequence[ComponentBasis], targets: np.ndarray, sample: Measure, config: InferenceConfig
) -> _RidgeFit:
    """Regress `targets` on `bases`, with the part that they do not span as the noise.

    The result is therefore exact for a function in their span. The prior variances follow MacKay's
    fixed-point iteration for the marginal likelihood. None exceeds the variance of `targets`, so a
    large coefficient is penalized even if another one cancels it.
    """
    weights = sample.weights
    n_effective = sample.n_effective
    n_outputs = targets.shape[1]
    targets = targets.reshape(-1, len(weights))
    values = np.vstack([basis.values for basis in bases])
    values -= (values @ weights)[:, None]
    root_weighted = values * np.sqrt(weights)
    gram = root_weighted @ root_weighted.T
    total_variance = float((targets**2 @ weights).sum())
    inner_products = values @ (targets * weights).T / np.sqrt(total_variance + TINY)

    relative_variances = np.concatenate([basis.relative_variances for basis in bases])
    offsets = np.cumsum([0, *(basis.groups.max() + 1 for basis in bases[:-1])])
    groups = np.concatenate([b.groups + offset for b, offset in zip(bases, offsets, strict=True)])
    scales = np.ones(groups.max() + 1)
    residual_variance = 1.0

    def factorize_posterior(scales: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
        prior_std = np.sqrt((scales[groups] * relative_variances).clip(max=1))
        precision = gram * prior_std * prior_std[:, None] + noise * np.eye(len(gram))
        return prior_std[:, None], compute_inverse_factor(precision)

    for _ in range(config.anova_n_prior_iterations):
        noise = residual_variance / n_effective
        prior_std, factor = factorize_posterior(scales, noise)
        standardized_coef = factor @ (factor.T @ (prior_std * inner_products))
        coef = prior_std * standardized_coef
        effective_df = (1 - noise * np.vecdot(factor, factor)).clip(0)
        group_df = np.bincount(groups, effective_df)
        group_signal = np.bincount(groups, np.vecdot(standardized_coef, standardized_coef))
        scales *= np.divide(group_signal, group_df, out=np.zeros_like(scales), where=group_df > 0)
        mean_square = 1 - np.vdot(coef, 2 * inner_products - gram @ coef)
        residual_df = max(n_effective - effective_df.sum(), 1)
        residual_variance = max(mean_square * n_effective / residual_df, _MIN_RESIDUAL_FRACTION)

    noise = residual_variance / n_effective
    prior_std, factor = factorize_posterior(scales, noise)
    # The bias of a ridge regression is the inverse of the penalized Gram matrix times the gradient
    # of the penalty, and the standardized coefficients have unit variance under the prior.
    inverse = prior_std * (factor @ factor.T)
    bias_factor = noise * np.sqrt(total_variance / n_outputs) * inverse
    smoother = (inverse * prior_std.T) @ values
    smoother *= weights
    return _RidgeFit(values, smoother, bias_factor)
