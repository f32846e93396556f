"""Fits a hazard by its full likelihood, or by Cox's partial likelihood and then a baseline."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.stats import qmc

from splinehal.basis.design.base import Design
from splinehal.basis.design.nodes import NodeDesign
from splinehal.basis.terms import Spline, compute_weighted_sum
from splinehal.data.coarsening import group_values
from splinehal.data.formula import Formula, SmoothTerm, parse_formula
from splinehal.estimators.context import FitContext
from splinehal.estimators.fit_result import FitResult
from splinehal.estimators.inputs import FitInputs
from splinehal.estimators.model_builder import (
    add_anova_and_importances,
    add_imputed_inference,
    build_fitted_model,
    create_undersmoother,
)
from splinehal.estimators.survival.baseline_inference import combine_with_baseline
from splinehal.estimators.survival.baseline_risk import STEPS_PER_CELL, BaselineRisk
from splinehal.estimators.survival.cox_risk import CoxRisk
from splinehal.estimators.survival.event_ties import (
    collapse_start_interval,
    extend_zero_length_intervals,
    set_start_interval,
    spread_event_ties,
)
from splinehal.estimators.survival.events import EventHistory
from splinehal.estimators.survival.proportionality import compute_proportionality_tests
from splinehal.estimators.survival.risk import HazardRisk
from splinehal.estimators.survival.time_axis import (
    build_time_column,
    build_time_quadrature,
    create_time_axis,
    move_mass_to_edges,
)
from splinehal.estimators.training import TrainingData
from splinehal.exceptions import InputError, Parameter, Phrase
from splinehal.inference.build import build_inference
from splinehal.inference.imputation.build import ImputationResult, impute_and_pool
from splinehal.model.details import HazardDetails
from splinehal.model.fitted_model import FittedModel, InferenceState
from splinehal.model.measure import Measure
from splinehal.model.working_model import WorkingModel
from splinehal.risks.base import Risk
from splinehal.risks.links import clipped_exp
from splinehal.selection.problem import Problem
from splinehal.selection.super_learner import SelectionResult
from splinehal.utils.progress import report_progress

TIME = "time"
# The minimum number of points that represent the time at risk in the ANOVA and importances.
_MIN_POINTS_AT_RISK = 2048


class HazardFitter:
    """Prepares the time axis of an event history, and fits a hazard on it.

    `history` has an entry for each row of `inputs`. Each combination of levels of the columns
    `strata` has a separate baseline hazard.
    """

    def __init__(
        self, context: FitContext, inputs: FitInputs, history: EventHistory, strata: list[str]
    ) -> None:
        config = context.search_config
        is_used = inputs.is_used
        weights = inputs.used_weights
        counts = inputs.used_counts
        causes = history.find_causes(is_used)
        intervals = history.build_risk_intervals(causes, is_used)
        start = max(history.origin, group_values(intervals.entry, counts).low)
        intervals = extend_zero_length_intervals(intervals, start, history.is_continuation[is_used])
        intervals = set_start_interval(intervals, start, weights, counts)
        is_event = intervals.cause_indices >= 0

        is_proportional = bool(context.params["proportional"])
        time_column = build_time_column(TIME, intervals, start, weights, counts)
        training = TrainingData(
            context,
            inputs.with_column(TIME, (intervals.entry + intervals.exit) / 2),
            axis_columns=[time_column],
            required_names=strata,
            parse_terms=_parse_cox_terms if is_proportional else partial(_parse_terms, strata),
        )

        has_covariates = len(training.schema.columns) > 1
        cell_rule = config.hazard_cells if has_covariates else config.marginal_hazard_cells
        n_cells = int(cell_rule.compute_value(is_event.sum()))
        has_next_interval = history.has_next_interval[is_used]
        untied_intervals = spread_event_ties(
            intervals, start, weights, training.design.values, has_next_interval, n_cells
        )
        axis = create_time_axis(training, time_column, intervals, untied_intervals, n_cells)
        # In a cell that extended past the start, the fit could have a peak between the nodes.
        axis = axis.add_edges(np.array([start]))
        n_nodes = training.count_nodes_per_cell(config.hazard_nodes_per_cell)

        self._training = training
        self._inference_config = context.inference_config
        self._strata = strata
        self._start = start
        self._intervals = intervals
        self._untied_intervals = untied_intervals
        self._axis = axis
        self._quadrature = build_time_quadrature(
            axis, n_nodes, untied_intervals, config.max_end_refinements
        )
        # The folds are stratified by exit time and by event type, where zero is censoring.
        self._exit_times = history.exit
        self._event_types = np.zeros(len(is_used), int)
        self._event_types[is_used] = intervals.cause_indices + 1
        self._details = HazardDetails(
            time_origin=history.origin,
            n_events=round(counts[is_event].sum()),
            is_proportional=is_proportional,
            causes=causes if intervals.n_causes > 1 else None,
        )

    def fit_hazard(self) -> FitResult:
        if self._details.is_proportional:
            result, problem = self._fit_proportional_hazard()
        else:
            problem = self._build_hazard_problem()
            result, imputation = self._fit_user_terms(problem)
            result = replace(result, model=add_imputed_inference(result.model, imputation))
        axis = collapse_start_interval(self._axis, self._start)
        marginals = list(result.model.marginals)
        marginals[axis.variable] = move_mass_to_edges(marginals[axis.variable], axis)
        model = replace(result.model, axes=(axis,), marginals=tuple(marginals))
        measure = self._build_time_at_risk_measure(problem)
        model = add_anova_and_importances(model, measure, self._inference_config)
        return replace(result, model=model)

    def _build_problem(self, risk: Risk, design: Design | None = None) -> Problem:
        return self._training.build_problem(risk, self._exit_times, self._event_types, design)

    def _build_hazard_problem(self, offset: np.ndarray | None = None) -> Problem:
        """Build the problem of the full likelihood, which integrates over time in each row."""
        nodes = {self._axis.variable: self._quadrature.scaled_nodes}
        design = NodeDesign(self._training.design.values, nodes)
        risk = HazardRisk(self._quadrature, self._untied_intervals, offset)
        return self._build_problem(risk, design)

    def _fit_user_terms(self, problem: Problem) -> tuple[FitResult, ImputationResult | None]:
        selection = self._training.select_fit(problem)
        model = build_fitted_model(self._training, problem, selection, "log", self._details)
        undersmoother = create_undersmoother(self._training, problem, selection)
        imputation = impute_and_pool(undersmoother, model)
        return FitResult(model, (selection,)), imputation

    def _fit_proportional_hazard(self) -> tuple[FitResult, Problem]:
        """Return the sum of a Cox fit and its baseline, and the problem of the full likelihood."""
        training = self._training
        schema = training.schema
        stratum_variables = [schema.get_column_index(name, "strata") for name in self._strata]
        stratum_values = training.design.values[stratum_variables]
        stratum_indices = np.unique(stratum_values, axis=1, return_inverse=True)[1].ravel()
        cox_problem = self._build_problem(CoxRisk(self._intervals, stratum_indices))
        cox_result, imputation = self._fit_user_terms(cox_problem)
        cox_model = cox_result.model
        untested_variables = (*stratum_variables, self._axis.variable)
        tested_variables = [
            variable
            for variable, marginal in enumerate(cox_problem.marginals)
            if variable not in untested_variables and not marginal.is_constant
        ]
        proportionality = compute_proportionality_tests(
            cox_problem,
            cox_model.spline,
            tested_variables,
            schema,
            training.sampling,
            self._inference_config,
        )

        report_progress("Fitting the baseline hazard")
        offset = training.design.evaluate(cox_model.spline, cox_problem.risk.n_outputs)
        problem = self._build_hazard_problem(offset)
        baseline_problem = self._build_baseline_problem(offset, stratum_indices)
        baseline_result = self._fit_baseline(baseline_problem)
        baseline_model = baseline_result.model
        model = replace(
            cox_model,
            inference=self._combine_inference(cox_model, baseline_model, problem),
            spline=compute_weighted_sum([cox_model.spline, baseline_model.spline], [1, 1]),
            # The variation norm excludes the baseline.
            metadata=replace(cox_model.metadata, penalized_norm=cox_model.compute_variation_norm()),
            details=replace(self._details, proportionality=proportionality),
        )
        if imputation is not None:
            (selection,) = baseline_result.selections
            imputation = self._add_imputed_baseline(
                cox_model, imputation, selection, stratum_indices
            )
            model = add_imputed_inference(model, imputation)
        return FitResult(model, cox_result.selections + baseline_result.selections), problem

    def _build_baseline_problem(self, offset: np.ndarray, stratum_indices: np.ndarray) -> Problem:
        """Build the problem of the baseline. Rows are pooled within strata if that is faster."""
        n_strata = stratum_indices.max() + 1
        if n_strata * STEPS_PER_CELL > len(stratum_indices):
            return self._build_hazard_problem(offset)
        risk = BaselineRisk(
            self._quadrature.axis,
            self._untied_intervals,
            offset,
            stratum_indices,
            self._training.design.values,
        )
        return self._build_problem(risk, risk.design)

    def _fit_baseline(self, problem: Problem) -> FitResult:
        training = self._training
        formula = Formula((), (SmoothTerm((TIME, *self._strata)),), ())
        selection = training.select_auxiliary_fit(problem, formula)
        # The user's undersmoothing rule applies only to the covariates.
        has_inference = bool(training.context.params["inference"])
        model = build_fitted_model(
            training, problem, selection, "log", self._details, inference=has_inference
        )
        return FitResult(model, (selection,))

    def _combine_inference(
        self, cox_model: FittedModel, baseline_model: FittedModel, problem: Problem
    ) -> InferenceState | None:
        """Add the working model of the baseline to each working model of `cox_model`."""
        inference = cox_model.inference
        if inference is None or baseline_model.inference is None:
            return inference
        baseline = baseline_model.inference.middle_working_model
        working_models = tuple(
            self._add_baseline(cox_model, working_model, baseline, cox_model.spline, problem)
            for working_model in inference.working_models
        )
        return replace(inference, working_models=working_models)

    def _add_baseline(
        self,
        cox_model: FittedModel,
        relative: WorkingModel,
        baseline: WorkingModel,
        offset_spline: Spline,
        problem: Problem,
    ) -> WorkingModel:
        if cox_model.metadata.is_parametric:
            # Without a model-based lower bound, the errors are the usual robust ones.
            relative = replace(relative, model_based_factor=None)
        return combine_with_baseline(
            relative, baseline, offset_spline, problem, self._inference_config
        )

    def _add_imputed_baseline(
        self,
        cox_model: FittedModel,
        imputation: ImputationResult,
        selection: SelectionResult,
        stratum_indices: np.ndarray,
    ) -> ImputationResult:
        """Refit the baseline of `selection` to the mean relative hazards of the imputations."""
        relative = imputation.inference.working_model
        spline = relative.spline
        n_causes = cox_model.n_outputs
        rows = imputation.rows
        hazards = [clipped_exp(design.evaluate(spline, n_causes)) for design in imputation.designs]
        totals = np.array([np.bincount(rows, values) for values in np.mean(hazards, axis=0)])
        problem = self._build_baseline_problem(np.log(totals / np.bincount(rows)), stratum_indices)
        # The level of a relative hazard is arbitrary, so the selected intercepts must follow it.
        selected_risk = selection.best_member.candidate.learner.problem.risk
        coef = selection.spline.coef.copy()
        coef[:n_causes] += problem.risk.compute_initial_intercepts(problem.weights)
        coef[:n_causes] -= selected_risk.compute_initial_intercepts(problem.weights)
        shifted = Spline(selection.spline.terms, coef)
        eta = problem.design.evaluate(shifted, n_causes)
        selection = replace(selection, spline=shifted, eta=eta, fold_etas=None)
        undersmoother = create_undersmoother(self._training, problem, selection)
        baseline = build_inference(undersmoother, True).middle_working_model

        values = imputation.designs[-1].values[:, np.unique(rows, return_index=True)[1]]
        problem = self._build_hazard_problem(Design(values).evaluate(spline, n_causes))
        problem = replace(problem, design=problem.design.with_values(values))
        combined = self._add_baseline(cox_model, relative, baseline, spline, problem)
        return replace(imputation, inference=replace(imputation.inference, working_model=combined))

    def _build_time_at_risk_measure(self, problem: Problem) -> Measure:
        """Represent each row by evenly spaced times at risk, which start at a quasi-random one."""
        intervals = self._intervals
        sort_order = np.lexsort([intervals.entry, intervals.exit, *problem.design.values])
        n_rows = len(sort_order)
        n_times = math.ceil(_MIN_POINTS_AT_RISK / n_rows)
        offsets = qmc.Halton(1, rng=0).random(n_rows)
        time_fractions = ((offsets + np.arange(n_times)) / n_times).ravel()
        rows = sort_order.repeat(n_times)
        durations = intervals.exit[rows] - intervals.entry[rows]
        times = intervals.entry[rows] + time_fractions * durations
        values = problem.design.values[:, rows]
        values[self._axis.variable] = self._axis.scale_values(times)
        counts = self._training.inputs.used_counts[rows] / n_times
        return Measure.from_values(values, problem.design_weights[rows], counts)


def _parse_terms(strata: list[str], text: Any, covariates: list[str]) -> Formula:
    """Parse `text` with time as an axis, and add the interaction of time with the `strata`."""
    formula = parse_formula(text, covariates, TIME)
    if not strata:
        return formula
    return replace(formula, smooth_terms=(*formula.smooth_terms, SmoothTerm((TIME, *strata))))


def _parse_cox_terms(text: Any, covariates: list[str]) -> Formula:
    try:
        return parse_formula(text, covariates)
    except InputError:
        # This raises again unless the only problem is a reference to time.
        parse_formula(text, covariates, TIME)
        raise InputError(
            ("With ", Parameter("proportional", True), f" no term may contain {TIME!r}."),
            Phrase.ALLOW_NONPROPORTIONAL,
        ) from None
