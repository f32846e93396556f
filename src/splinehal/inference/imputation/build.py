"""Fits the working model of the effects of a table with missing covariates."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from splinehal.basis.atoms import make_linear_atoms
from splinehal.basis.design.base import Design
from splinehal.basis.terms import Spline, Terms, merge_terms
from splinehal.inference.build import shift_intercept
from splinehal.inference.imputation.outcome import OutcomeFitter
from splinehal.inference.imputation.pooling import pool_estimates
from splinehal.inference.imputation.rows import expand_rows
from splinehal.inference.imputation.sampler import ImputationSampler
from splinehal.inference.imputation.submodel import evaluate_at_zero, remove_indicators
from splinehal.inference.undersmoothing import Undersmoother
from splinehal.model.column_model import compute_observed_marginals, find_indicator_variables
from splinehal.model.fitted_model import FittedModel, ImputedInference
from splinehal.model.working_model import WorkingModel
from splinehal.selection.problem import Problem
from splinehal.selection.super_learner import SelectionResult
from splinehal.utils.progress import report_progress


@dataclass(frozen=True)
class ImputationResult:
    """The pooled `inference`, and some completed tables, which are never saved.

    `rows` has the training row of each row of those tables, and `designs` has their values.
    """

    inference: ImputedInference
    rows: np.ndarray
    designs: list[Design]


def impute_and_pool(undersmoother: Undersmoother, model: FittedModel) -> ImputationResult | None:
    """Impute the missing covariates of `model`, or return None if it has none or no intervals.

    `undersmoother` is the one that fitted its working models.
    """
    inference = model.inference
    indicator_by_variable = find_indicator_variables(model.schema)
    if not indicator_by_variable or inference is None or inference.variance_profile is not None:
        return None
    report_progress("Imputing missing values")
    config = undersmoother.config.imputation
    indicators = list(indicator_by_variable.values())
    encoded_values = undersmoother.problem.design.values
    values = encoded_values[: len(model.schema.columns)].copy()
    marginals = list(compute_observed_marginals(model.schema, model.marginals))
    for variable, indicator in indicator_by_variable.items():
        if len(marginals[variable].support):
            values[variable, encoded_values[indicator] > 0] = np.nan
    is_incomplete = np.isnan(values).any(axis=0)
    if not is_incomplete.any():
        return None

    rows, problem, sampling = expand_rows(
        undersmoother.problem, undersmoother.sampling, is_incomplete, config
    )
    problem = replace(problem, marginals=tuple(marginals))
    rng = np.random.default_rng(undersmoother.config.random_seed)
    sampler = ImputationSampler(problem, sampling, values[:, rows], rng, config)
    selection = remove_indicators(undersmoother.selection, sampler.build_problem(), indicators)

    fitter = _build_initial_fitter(sampler.build_problem(), selection)
    for _ in range(config.n_initial_sweeps):
        sampler.run_sweep(fitter.build_spline(fitter.parameters))
        fitter.refit(sampler.build_problem(), config.n_newton_steps)

    problem = sampler.build_problem()
    spline = fitter.build_spline(fitter.parameters)
    eta = problem.design.evaluate(spline, problem.risk.n_outputs)
    selection = replace(selection, spline=spline, eta=eta)
    completed = replace(undersmoother, problem=problem, selection=selection, sampling=sampling)
    working_model = _fit_working_model(completed, inference.middle_working_model, indicators)
    fitter = OutcomeFitter.from_working_model(problem, working_model)
    factor = working_model.covariance_factor
    estimates = []
    imputations = []
    for sweep in range(-config.n_burn_in_sweeps, config.n_batches * config.batch_size):
        draw = fitter.parameters + factor @ rng.standard_normal(factor.shape[1])
        # A stationary chain changes the Hessians little, so they are computed once per batch.
        sampler.run_sweep(fitter.build_spline(draw), reuse_hessians=sweep % config.batch_size != 0)
        fitter.refit(sampler.build_problem(), config.n_newton_steps)
        if sweep >= 0:
            estimates.append(fitter.parameters)
            imputations.append(sampler.get_imputation())

    pooled = pool_estimates(
        _reduce_precision(working_model),
        np.reshape(estimates, (config.n_batches, config.batch_size, -1)),
    )
    pooled = shift_intercept(pooled, problem.risk.eta_origin)
    unpenalized_terms = selection.best_member.candidate.learner.space.unpenalized_terms
    n_unpenalized = len(unpenalized_terms) * len(problem.risk.unpenalized_outputs)
    return ImputationResult(
        ImputedInference(pooled, n_unpenalized, sampler.fit_query_models(imputations)),
        rows,
        [sampler.build_problem(values).design for values in imputations[:: config.batch_size]],
    )


def _build_initial_fitter(problem: Problem, selection: SelectionResult) -> OutcomeFitter:
    """Add linear terms to the selected fit, in which they absorb the confounding by missing values.

    Each has a prior with the weight of one observation.
    """
    space = selection.best_member.candidate.learner.space
    variables = sorted({variable for spec in space.term_specs for variable in spec.variables})
    linear_terms = [
        Terms.from_tensor_product([make_linear_atoms(variable, problem.marginals[variable])])
        for variable in variables
    ]
    terms = merge_terms([space.unpenalized_terms, *linear_terms])[0]
    terms = terms.repeat_for_outputs(problem.risk.unpenalized_outputs)
    spline = Spline(terms, np.zeros(len(terms)))
    return OutcomeFitter.from_spline(problem, selection.spline, spline, 1 / problem.n_observations)


def _fit_working_model(
    undersmoother: Undersmoother, original: WorkingModel, indicators: Collection[int]
) -> WorkingModel:
    """Fit a model like `original`, but with no `indicators`, to one completed table."""
    if not original.is_adaptive:
        spline = evaluate_at_zero(original.spline, indicators)
        start = undersmoother.problem.build_null_spline(spline.terms)
        return undersmoother.build_working_model(
            undersmoother.problem.refit_unpenalized(start).spline
        )
    limits = undersmoother.config.imputation
    config = replace(
        undersmoother.config,
        max_parameters=limits.max_parameters,
        min_retained_interaction_terms=limits.min_retained_interaction_terms,
        max_refitted_lasso_terms=limits.max_refitted_lasso_terms,
        max_subgroup_terms=limits.max_subgroup_terms,
        # The sampler would amplify the rounding errors of single precision.
        max_double_precision_parameters=np.iinfo(int).max,
        # The remainder variance needs out-of-fold residuals, so it is copied and not estimated.
        kernel_total_weight=0.0,
    )
    (working_model,) = replace(undersmoother, config=config).fit_working_models("adaptive")
    return replace(working_model, remainder_variance=original.remainder_variance)


def _reduce_precision(model: WorkingModel) -> WorkingModel:
    """Convert the matrices of an adaptive `model` to single precision, which halves its size."""
    shrinkage = model.shrinkage
    if shrinkage is None:
        return model
    reduced = replace(shrinkage, inverse_factor=shrinkage.inverse_factor.astype(np.float32))
    floor = model.model_based_factor
    if floor is not None and np.array_equal(floor, shrinkage.posterior_factor):
        floor = reduced.posterior_factor  # A model file does not store this factor.
    return replace(
        model,
        loadings=model.loadings.astype(np.float32),
        covariance_factor=model.covariance_factor.astype(np.float32),
        model_based_factor=None if floor is None else floor.astype(np.float32),
        shrinkage=reduced,
    )
