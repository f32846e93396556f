"""Builds the `FittedModel` of a finished selection, which prediction and saving use."""

from dataclasses import replace

import numpy as np
import pandas as pd

from splinehal.basis.space import Space
from splinehal.basis.terms import Spline, compute_weighted_sum
from splinehal.estimators.training import TrainingData
from splinehal.inference.anova import compute_anova
from splinehal.inference.build import build_inference
from splinehal.inference.config import InferenceConfig
from splinehal.inference.imputation.build import ImputationResult
from splinehal.inference.undersmoothing import Undersmoother
from splinehal.model.fitted_model import FitMetadata, FittedModel, ModelDetails
from splinehal.model.importances import build_importance_table
from splinehal.model.measure import Measure
from splinehal.selection.problem import Problem
from splinehal.selection.super_learner import SelectionResult


def build_fitted_model(
    training: TrainingData,
    problem: Problem,
    selection: SelectionResult,
    link: str,
    details: ModelDetails,
    *,
    inference: bool | str | None = None,
    variance: str | None = None,
) -> FittedModel:
    """Build the model of `selection` and its working models, without ANOVA or importances.

    `inference` and `variance` override the estimator's parameters, unless they are None.
    """
    context = training.context
    metadata = _build_metadata(training, problem, selection)
    spline = selection.spline
    if selection.trees:
        spline = compute_weighted_sum([spline, selection.trees.spline], [1, 1])
    coef = spline.coef.copy()
    coef[0] += problem.risk.eta_origin
    is_kept = (coef != 0) | (np.arange(len(coef)) < metadata.n_unpenalized)
    spline = Spline(spline.terms[is_kept].drop_unused_atoms(), coef[is_kept])

    rule = context.params["inference"] if inference is None else inference
    inference_state = None
    if rule:
        undersmoother = create_undersmoother(training, problem, selection, variance)
        inference_state = build_inference(undersmoother, rule)
    return FittedModel(
        schema=training.schema,
        marginals=tuple(marginal.downsampled for marginal in problem.marginals),
        link=link,
        spline=spline,
        certificate=selection.certificate,
        metadata=metadata,
        details=details,
        inference=inference_state,
    )


def create_undersmoother(
    training: TrainingData,
    problem: Problem,
    selection: SelectionResult,
    variance: str | None = None,
) -> Undersmoother:
    """Create the fitter of working models. `variance` overrides the estimator's, unless None."""
    context = training.context
    return Undersmoother(
        problem,
        selection,
        training.settings,
        training.sampling,
        variance or context.params["variance"],
        context.inference_config,
    )


def add_imputed_inference(model: FittedModel, imputation: ImputationResult | None) -> FittedModel:
    """Add the inference of `imputation`, which is None if no covariate was imputed."""
    if imputation is None or model.inference is None:
        return model
    return replace(model, inference=replace(model.inference, imputed=imputation.inference))


def add_anova_and_importances(
    model: FittedModel, measure: Measure, config: InferenceConfig
) -> FittedModel:
    """Add the ANOVA and the importances, in the inner product of `measure`."""
    metadata = replace(model.metadata, importances=build_importance_table(model, measure))
    inference = model.inference
    if inference is not None:
        anova = compute_anova(inference.middle_working_model, model, measure, config)
        inference = replace(inference, anova=anova)
    return replace(model, metadata=metadata, inference=inference)


def compute_cv_risk(problem: Problem, selection: SelectionResult) -> float | None:
    """Compute the cross-validated risk of `selection`, or None if it has no fold fits."""
    if selection.fold_etas is None:
        return None
    return problem.average_fold_risks(problem.compute_fold_risks(selection.fold_etas))


def _build_metadata(
    training: TrainingData, problem: Problem, selection: SelectionResult
) -> FitMetadata:
    fit = selection.best_member.fit
    candidate = selection.best_member.candidate
    n_unpenalized_terms = len(candidate.submodel.unpenalized_terms)
    is_single_lasso = len(selection.members) == 1 and candidate.learner.penalizes_variation_norm
    step_variables = set.intersection(
        *(_find_step_variables(result.learner.space) for result in selection.candidates)
    )
    step_columns = tuple(
        training.schema.variables[variable].name
        for variable in sorted(step_variables)
        if problem.marginals[variable].is_continuous
    )
    return FitMetadata(
        n_rows=training.inputs.count_used_source_rows(),
        n_observations=training.sampling.n_effective,
        is_weighted=training.inputs.is_weighted,
        n_unpenalized=n_unpenalized_terms * len(problem.risk.unpenalized_outputs),
        alpha=fit.alpha,
        order=candidate.order,
        max_degree=candidate.degree,
        is_parametric=not candidate.learner.space.term_specs,
        step_columns=step_columns,
        penalized_norm=fit.penalized_norm if is_single_lasso else None,
        cv_risk=compute_cv_risk(problem, selection),
        cv_results=selection.cv_results,
        cv_path=_build_path_table(selection),
    )


def _build_path_table(selection: SelectionResult) -> pd.DataFrame:
    """Tabulate the regularization path of the best candidate that has one."""
    risks_and_paths = [
        (candidate.risk, candidate.cv_result.path)
        for candidate in selection.candidates
        if candidate.cv_result and len(candidate.cv_result.path)
    ]
    path = np.zeros((0, 3))
    if risks_and_paths:
        _, path = min(risks_and_paths, key=lambda pair: pair[0])
    return pd.DataFrame(path, columns=["alpha", "risk", "n_terms"])


def _find_step_variables(space: Space) -> set[int]:
    """Return the variables that have order 0 in every term of `space` that contains them."""
    orders = [pair for spec in space.term_specs for pair in spec.orders.items()]
    step_variables = {variable for variable, order in orders if order == 0}
    return step_variables - {variable for variable, order in orders if order != 0}
