"""Fits a log-spline density of one to three columns on a tensor product of quadratures."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from splinehal.basis.terms import Spline
from splinehal.data.axes import Axis
from splinehal.data.formula import Formula, SmoothTerm, parse_formula
from splinehal.estimators.context import FitContext
from splinehal.estimators.density.joint import JointDensity, normalize_model
from splinehal.estimators.density.local_errors import add_density_error_profile
from splinehal.estimators.density.outcomes import (
    Support,
    build_outcome_column,
    create_outcome_axis,
    spread_outcomes,
)
from splinehal.estimators.density.risk import DensityRisk, normalize_log_density
from splinehal.estimators.fit_result import FitResult
from splinehal.estimators.inputs import FitInputs
from splinehal.estimators.model_builder import add_anova_and_importances, build_fitted_model
from splinehal.estimators.training import TrainingData
from splinehal.inference.local_errors import needs_error_profile
from splinehal.model.details import DensityDetails
from splinehal.model.measure import Measure
from splinehal.risks.quadrature import Quadrature
from splinehal.selection.problem import Problem

MAX_JOINT_COLUMNS = 3
# Keeps the correlation matrix invertible if two columns have identical ranks.
_CORRELATION_RIDGE = 1e-9


def fit_joint_density(
    context: FitContext,
    inputs: FitInputs,
    supports: Mapping[str, Support],
    has_fallback: bool = False,
) -> FitResult | None:
    """Fit the density of the columns in `supports`. Return None if no quadrature is accurate.

    `inputs` and `supports` are the results of `allocate_outcomes`. If the caller `has_fallback`,
    only the coarsest quadrature is tried, and none if the columns are nearly collinear.
    """
    config = context.search_config
    inputs, samples = spread_outcomes(inputs, supports)
    values = np.array([sample.values for sample in samples.values()])
    n_columns, n_rows = values.shape
    grid = config.joint_density_grids[n_columns - 1]
    n_cells = int(grid.n_cells.compute_value(n_rows))
    node_counts = grid.node_counts
    if has_fallback:
        node_counts = node_counts[:1]
        resolution = _count_nodes_per_conditional_std(values, n_cells * node_counts[0])
        if resolution < config.min_nodes_per_conditional_std:
            return None

    columns = [build_outcome_column(name, samples[name], supports[name]) for name in supports]
    training = TrainingData(
        context, inputs, axis_columns=columns, parse_terms=partial(_parse_terms, supports)
    )
    axes = tuple(
        create_outcome_axis(training, name, samples[name], supports[name], n_cells)
        for name in supports
    )
    for min_nodes in node_counts:
        n_nodes = training.count_nodes_per_cell(min_nodes)
        risk = DensityRisk([Quadrature(axis, n_nodes) for axis in axes], values)
        first_outcome = inputs.frame[columns[0].name].to_numpy()
        problem = training.build_problem(risk, first_outcome, design=risk.design)
        result = _fit_on_quadrature(training, problem, axes)
        if result is None:
            continue
        if needs_error_profile(result.model):
            (sample,) = samples.values()
            model = add_density_error_profile(result.model, sample, context.inference_config)
            result = replace(result, model=model)
        return result
    return None


def _fit_on_quadrature(
    training: TrainingData, problem: Problem, axes: tuple[Axis, ...]
) -> FitResult | None:
    """Return None unless the quadrature is accurate for the fit and for its working models."""
    selection = training.select_fit(problem)
    if not _is_quadrature_accurate(selection.spline, problem, axes):
        return None
    # In an i.i.d. sample the variance of the scores is the Hessian, which needs no pass over rows.
    variance = "model" if training.sampling.is_iid else None
    model = build_fitted_model(
        training, problem, selection, "log", DensityDetails(), variance=variance
    )
    working_models = model.inference.working_models if model.inference else ()
    if not all(
        _is_quadrature_accurate(working_model.spline, problem, axes)
        for working_model in working_models
    ):
        return None
    model = normalize_model(replace(model, axes=axes))
    weights = problem.design_weights
    measure = Measure.from_values(problem.design.values, weights, weights * problem.n_observations)
    model = add_anova_and_importances(model, measure, training.context.inference_config)
    return FitResult(model, (selection,))


def _parse_terms(outcome_names: Collection[str], text: Any, covariates: list[str]) -> Formula:
    """Parse `text`, and add a main effect for each outcome that it does not mention."""
    formula = parse_formula(text, covariates)
    main_effects = [SmoothTerm((name,)) for name in outcome_names if name not in formula.columns]
    return replace(formula, smooth_terms=(*formula.smooth_terms, *main_effects))


def _count_nodes_per_conditional_std(values: np.ndarray, n_nodes: int) -> float:
    """Return `n_nodes` times the smallest standard deviation of a normal score given the others.

    If it is small, the points lie along a ridge that can fall between the nodes of an axis.
    `values` has shape (n_columns, n_rows).
    """
    n_columns, n_rows = values.shape
    normal_scores = stats.norm.ppf(stats.rankdata(values, axis=1) / (n_rows + 1))
    correlations = np.corrcoef(normal_scores) + _CORRELATION_RIDGE * np.eye(n_columns)
    return n_nodes / np.sqrt(np.linalg.inv(correlations).diagonal().max())


def _is_quadrature_accurate(spline: Spline, problem: Problem, axes: tuple[Axis, ...]) -> bool:
    """Compare the log normalizer with the exact one, which differs if a peak lies between nodes."""
    assert isinstance(problem.risk, DensityRisk)
    eta = problem.design.evaluate(spline)[0]
    log_normalizer = normalize_log_density(eta, problem.risk.quadrature_weights, 0)[0]
    error = abs(log_normalizer - JointDensity(axes, spline).log_normalizer)
    return error < problem.config.quadrature_tolerance
