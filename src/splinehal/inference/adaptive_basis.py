"""The terms of the adaptive working model, and the bounds on their prior variances."""

from typing import NamedTuple

import numpy as np

from splinehal.basis.design.eigenbasis import EigenbasisDesign
from splinehal.basis.scan.dictionary import argsort_descending
from splinehal.basis.space import Space
from splinehal.basis.terms import (
    Spline,
    compute_weighted_sum,
    concatenate_terms,
)
from splinehal.exceptions import Parameter, TooLargeError
from splinehal.inference.config import InferenceConfig
from splinehal.inference.numerics import MIN_SCALE
from splinehal.inference.remainder import (
    InteractionPrior,
    build_interaction_prior,
)
from splinehal.selection.components import ComponentSelector, compute_subset_importances
from splinehal.selection.problem import Problem
from splinehal.selection.ridge_spec import RidgeModelSpec
from splinehal.selection.super_learner import SelectionResult
from splinehal.solver.ridge import RidgeFit, compute_group_max

# Lower bound on the excess of linear terms over their degrees of freedom, which is a divisor.
MIN_LINEAR_TERM_EXCESS = 1e-9


class WorkingBasis(NamedTuple):
    """The terms and prior of the working model, their design, and the terms that stay fixed."""

    spec: RidgeModelSpec
    spline_design: EigenbasisDesign
    fixed_spline: Spline
    # The terms that exist only for contrasts between subgroups. The pilot fit omits them.
    is_subgroup_term: np.ndarray
    interaction_prior: InteractionPrior
    # The empirical Bayes fit of the leading terms, if the selection has one.
    ridge_fit: RidgeFit | None


def check_working_size(space: Space, n_outputs: int, config: InferenceConfig) -> None:
    """Raise `TooLargeError` if the linear terms of `space` exceed `config.max_working_terms`.

    Every column and every level has a term. Nonlinear and interaction terms are limited separately.
    """
    terms_per_output = 0
    for smooth_term in space.term_specs:
        for variable in smooth_term.variables:
            marginal = space.marginals[variable]
            has_term_per_level = marginal.is_category and len(marginal.levels) > 2
            terms_per_output += len(marginal.levels) if has_term_per_level else 1
    n_terms = n_outputs * terms_per_output
    if n_terms > config.max_working_terms:
        raise TooLargeError(
            f"Intervals take at most {config.max_working_terms:,} columns and levels, times the "
            f"classes, and this model has {n_terms:,}.",
            ("Set ", Parameter("inference", False), ", or leave columns out."),
        )


def build_working_basis(
    problem: Problem, selection: SelectionResult, config: InferenceConfig
) -> WorkingBasis:
    """Combine the unpenalized terms, the largest lasso terms and penalized spline components."""
    risk = problem.risk
    # This space allows every interaction that any candidate was allowed.
    space = max(selection.candidates, key=lambda candidate: candidate.degree).learner.space
    unpenalized = problem.build_null_spline(
        space.unpenalized_terms.repeat_for_outputs(risk.unpenalized_outputs)
    )
    lasso_spline, fixed_spline = _split_lasso_terms(problem, selection, unpenalized, config)
    selector = ComponentSelector(space, problem.n_observations, risk.n_outputs, problem.config)
    # On a long table, the stack's penalized spline saves a second empirical Bayes fit.
    smooth_fits = [member.fit.smooth_fit for member in selection.members if problem.uses_boosting]
    smooth_fit = next(filter(None, smooth_fits), None)
    if smooth_fit:
        importance = smooth_fit.importances
        components = list(smooth_fit.components)
    else:
        importance = compute_subset_importances(
            selection.spline, problem.design, problem.design_weights
        )
        components = selector.select_components(importance)
    components += selector.select_omitted_columns(importance)
    interaction_prior = build_interaction_prior(space, components, importance, config)
    n_selected = len(components)
    components += selector.select_subgroup_pairs(importance, components, config.max_subgroup_terms)
    spline_design = EigenbasisDesign(problem.design, components, problem.gram_dtype)

    variance_ratio = config.lasso_prior_variance_ratio
    lasso_variances = variance_ratio * lasso_spline.coef**2
    if risk.can_separate:
        term_std = problem.design.compute_term_std(lasso_spline, problem.design_weights)
        lasso_variances /= (variance_ratio * term_std**2 / risk.max_prior_variance).clip(1)
    prior_variances = np.r_[np.full(len(unpenalized.terms), np.inf), lasso_variances]
    terms = concatenate_terms([unpenalized.terms, lasso_spline.terms])
    spec = RidgeModelSpec(
        terms, prior_variances, components, spline_design, np.arange(risk.n_outputs), problem.config
    )
    is_subgroup_term = spec.component_indices > n_selected
    return WorkingBasis(
        spec,
        spline_design,
        fixed_spline,
        is_subgroup_term,
        interaction_prior,
        smooth_fit.ridge_fit if smooth_fit else None,
    )


def _split_lasso_terms(
    problem: Problem, selection: SelectionResult, unpenalized: Spline, config: InferenceConfig
) -> tuple[Spline, Spline]:
    """Split the penalized terms of the stack's lassos into the largest ones and the remainder."""
    members = [member for member in selection.members if member.candidate.learner.has_l1_penalty]
    # With weight zero, `unpenalized` only moves its terms to the front.
    combined = compute_weighted_sum(
        [unpenalized, *(member.fit.spline for member in members)],
        [0, *(member.weight for member in members)],
    )
    n_unpenalized = len(unpenalized.terms)
    terms = combined.terms[n_unpenalized:]
    coef = combined.coef[n_unpenalized:]
    sort_order = argsort_descending(
        problem.design.compute_term_std(Spline(terms, coef), problem.design_weights)
    )
    sort_order = sort_order[coef[sort_order] != 0]
    largest = sort_order[: config.max_refitted_lasso_terms]
    remainder = sort_order[config.max_refitted_lasso_terms :]
    return Spline(terms[largest], coef[largest]), Spline(
        terms[remainder], coef[remainder]
    ).drop_zero_terms()


def compute_unit_variances(spec: RidgeModelSpec, sampling_variances: np.ndarray) -> np.ndarray:
    """Compute the prior variances at which the penalized spline terms have an SNR of one.

    In a group of nonlinear terms that holds for the leading term, and the rougher terms follow the
    roughness penalty. The result is zero for the lasso's terms and the unpenalized ones.
    """
    relative_variances = np.where(spec.degrees > 0, spec.prior.relative_variances, 0)
    leading_snr = compute_group_max(spec.prior.groups, relative_variances / sampling_variances)
    return np.where(
        spec.is_nonlinear,
        relative_variances / leading_snr.clip(MIN_SCALE),
        relative_variances * sampling_variances,
    )


def inflate_prior_variances(
    spec: RidgeModelSpec,
    prior_variances: np.ndarray,
    sampling_variances: np.ndarray,
    n_effective: float,
    config: InferenceConfig,
) -> np.ndarray:
    """Undersmooth the `prior_variances` of the penalized spline terms, and apply lower bounds.

    The bounds are multiples of the `sampling_variances` of the coefficients.
    """
    is_spline_term = spec.degrees > 0
    is_main_effect = spec.degrees == 1
    is_linear = is_main_effect & ~spec.is_nonlinear
    is_bilinear = (spec.degrees == 2) & ~spec.is_nonlinear
    relative_variances = np.where(is_spline_term, spec.prior.relative_variances, 0)

    # No group of an active interaction may vanish merely because its estimated scale is small.
    scales = np.divide(
        prior_variances,
        relative_variances,
        where=spec.degrees > 1,
        out=np.zeros(len(relative_variances)),
    )
    min_scales = config.min_interaction_scale_ratio * compute_group_max(
        spec.component_indices, scales
    )
    inflated = config.undersmoothing_factor * np.maximum(
        prior_variances, min_scales * relative_variances
    )

    # Linear terms and levels are almost unpenalized, since shrinking a confounder biases an effect.
    # If there are too many, they are shrunk just enough to satisfy max_linear_df_fraction.
    linear_snr = max(config.min_linear_snr, n_effective / config.max_linear_prior_rows)
    term_excess = is_linear.sum() / config.max_linear_df_fraction - n_effective
    linear_snr = min(linear_snr, n_effective / max(term_excess, MIN_LINEAR_TERM_EXCESS))

    shared_snr = config.max_total_bilinear_snr / max(is_bilinear.sum(), 1)
    bilinear_snr = min(config.min_bilinear_snr, shared_snr)
    min_snr = np.select([is_main_effect, is_bilinear], [config.min_nonlinear_snr, bilinear_snr])
    min_snr = np.where(is_linear, linear_snr, min_snr)
    min_variances = min_snr * compute_unit_variances(spec, sampling_variances)
    return np.where(is_spline_term, np.maximum(inflated, min_variances), prior_variances)
