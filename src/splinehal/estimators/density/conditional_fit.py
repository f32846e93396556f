"""Fits a conditional density, of the outcome itself or of the standardized outcome."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from splinehal.basis.design.nodes import NodeDesign
from splinehal.basis.terms import Spline
from splinehal.data.axes import Axis
from splinehal.data.axis_sample import AxisSample
from splinehal.data.formula import Formula, parse_formula
from splinehal.estimators.context import FitContext
from splinehal.estimators.density.conditional_risk import ConditionalDensityRisk
from splinehal.estimators.density.outcomes import (
    Support,
    build_outcome_column,
    build_quadrature_error,
    build_untied_sample,
    create_outcome_axis,
    spread_outcomes,
)
from splinehal.estimators.density.standardization_fit import (
    StandardizationFit,
    StandardizationFitter,
)
from splinehal.estimators.fit_result import FitResult
from splinehal.estimators.inputs import FitInputs
from splinehal.estimators.model_builder import build_fitted_model, compute_cv_risk
from splinehal.estimators.training import TrainingData
from splinehal.model.details import ConditionalDensityDetails
from splinehal.risks.quadrature import Quadrature
from splinehal.selection.problem import Problem
from splinehal.selection.settings import AUTO
from splinehal.selection.super_learner import SelectionResult
from splinehal.utils.validation import map_row_positions


class ConditionalInputs(NamedTuple):
    """The independent rows. Their frame has the outcome in the column `outcome_name`."""

    inputs: FitInputs
    outcome_name: str
    support: Support


@dataclass(frozen=True)
class _DensityFit:
    """A density of the outcome, or of the outcome after `standardization`."""

    training: TrainingData
    problem: Problem
    selection: SelectionResult
    axis: Axis
    standardization: StandardizationFit | None

    @property
    def cv_risk(self) -> float:
        return compute_cv_risk(self.problem, self.selection) or 0.0


def fit_conditional_density(
    context: FitContext, data: ConditionalInputs, center: bool | str
) -> FitResult:
    """Fit the density. If `center` is "auto", cross-validation decides whether to standardize."""
    with map_row_positions(data.inputs.source_indices):
        fit = _select_density_fit(context, data, center)
    location = fit.standardization.location if fit.standardization else None
    scale = fit.standardization.scale if fit.standardization else None
    details = ConditionalDensityDetails(
        outcome_name=data.outcome_name,
        location_model=location.build_model() if location else None,
        scale_model=scale.build_model() if scale else None,
    )
    model = build_fitted_model(fit.training, fit.problem, fit.selection, "log", details)
    selections = tuple(part.selection for part in (fit, location, scale) if part)
    return FitResult(replace(model, axes=(fit.axis,)), selections)


def _select_density_fit(
    context: FitContext, data: ConditionalInputs, center: bool | str
) -> _DensityFit:
    config = context.search_config
    inputs, samples = spread_outcomes(data.inputs, {data.outcome_name: data.support})
    data = data._replace(inputs=inputs)
    sample = samples[data.outcome_name]
    standardization = None
    if center:
        training = TrainingData(context, inputs)
        standardization = StandardizationFitter(training, data.outcome_name, sample).fit(
            data.support
        )
    if standardization is None or center != AUTO:
        return _fit_sample(context, data, sample, standardization)
    candidates: list[StandardizationFit | None] = []
    if standardization.r2 < config.max_uncentered_r2:
        candidates.append(None)
    if standardization.r2 > config.min_centered_r2 or standardization.scale:
        candidates.append(standardization)
    fits = [_fit_sample(context, data, sample, candidate) for candidate in candidates]
    return min(fits, key=lambda fit: fit.cv_risk)


def _fit_sample(
    context: FitContext,
    data: ConditionalInputs,
    sample: AxisSample,
    standardization: StandardizationFit | None,
) -> _DensityFit:
    """Fit the density of `sample` after `standardization`, on the coarsest accurate quadrature.

    The folds and the units of the loss are those of the outcome, so that fits are comparable.
    """
    inputs, name, support = data
    log_scales = np.zeros(len(sample.values))
    if standardization:
        log_scales = standardization.out_of_fold.log_scales
        values = standardization.out_of_fold.standardize_outcomes(sample.values)
        sample = build_untied_sample(inputs, values)
    config = context.search_config
    grid = config.conditional_density_grid
    training = TrainingData(
        context,
        inputs.with_column(name, sample.values),
        axis_columns=[build_outcome_column(name, sample, support)],
        parse_terms=partial(_parse_terms, name),
    )
    n_cells = int(grid.n_cells.compute_value(len(training.weights)))
    axis = create_outcome_axis(training, name, sample, support, n_cells)

    def build_problem(min_nodes: int) -> Problem:
        quadrature = Quadrature(axis, training.count_nodes_per_cell(min_nodes))
        risk = ConditionalDensityRisk(quadrature, sample.values, log_scales)
        design = NodeDesign(training.design.values, {axis.variable: quadrature.scaled_nodes})
        problem = training.build_problem(risk, inputs.frame[name].to_numpy(), design=design)
        return replace(problem, required_variables=(axis.variable,))

    for n_nodes in grid.node_counts:
        problem = build_problem(n_nodes)
        selection = training.select_fit(problem)
        # The loss differs on a finer quadrature if the fit has a peak between the nodes.
        coarse_loss = _compute_training_loss(problem, selection.spline)
        fine_loss = _compute_training_loss(build_problem(2 * n_nodes + 1), selection.spline)
        if abs(coarse_loss - fine_loss) < config.quadrature_tolerance:
            return _DensityFit(training, problem, selection, axis, standardization)
    raise build_quadrature_error([name])


def _compute_training_loss(problem: Problem, spline: Spline) -> float:
    eta = problem.design.evaluate(spline)[None]
    return problem.risk.compute_loss_and_residuals(eta, problem.full_sample_weights)[0][0]


def _parse_terms(outcome_name: str, text: Any, covariates: list[str]) -> Formula:
    """Parse `text`, and multiply each linear term by the outcome, without which it would cancel."""
    formula = parse_formula(text, covariates, outcome_name)
    linear_terms = [tuple(sorted({*names, outcome_name})) for names in formula.linear_terms]
    if linear_terms:
        linear_terms.insert(0, (outcome_name,))
    unique_terms = tuple(dict.fromkeys(linear_terms))
    return Formula(unique_terms, formula.smooth_terms, formula.wildcard_columns)
