"""Estimates from pilot fits that a regression loss needs: family parameters and row precisions."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from splinehal.data.formula import parse_formula
from splinehal.estimators.precisions import compute_precisions
from splinehal.estimators.training import TrainingData
from splinehal.risks.families import Family, Gamma, NegativeBinomial, Poisson
from splinehal.risks.regression import RegressionRisk
from splinehal.selection.problem import Problem
from splinehal.selection.super_learner import SelectionResult, predict_out_of_fold_eta
from splinehal.utils.progress import report_progress

# Guards against division by zero after a perfect fit.
_MIN_MEAN_SQUARED_ERROR = 1e-300


def estimate_family_parameters(
    training: TrainingData,
    family: Family,
    y: np.ndarray,
    build_problem: Callable[[Family], Problem],
) -> Family:
    """Alternate pilot fits with estimates of the parameters of `family`, until those converge.

    An unpenalized fit without cross-validation iterates to full precision, and any other fit only
    approximately. `y` is the outcome of the used rows.
    """
    config = training.context.search_config
    weights = training.weights
    problem = build_problem(family)
    intercept = problem.risk.compute_initial_intercepts(weights)[0]
    null_eta = training.offset + intercept + problem.risk.eta_origin
    current = family.tuned(y, null_eta, weights, problem.n_observations)
    if isinstance(family, NegativeBinomial):
        current = Poisson()
    for n_fits in range(1, config.max_exact_tuning_fits + 1):
        report_progress("Estimating the family's parameter")
        problem = build_problem(current)
        pilot, eta = _fit_pilot(training, problem)
        updated = family.tuned(y, eta, weights, problem.n_observations)
        change = _compute_max_log_change(current, updated)
        current = updated
        is_exact = pilot.fold_etas is None and not pilot.best_member.candidate.learner.is_penalized
        if is_exact:
            if change < config.exact_tuning_tolerance:
                break
        elif change < config.pilot_tuning_tolerance or n_fits >= config.max_pilot_tuning_fits:
            break
    return current


def estimate_precisions(training: TrainingData, problem: Problem, y: np.ndarray) -> np.ndarray:
    """Estimate each used row's inverse variance, by a gamma fit to squared out-of-fold residuals.

    The result has a weighted mean of one.
    """
    report_progress("Estimating the variance")
    config = training.context.search_config
    weights = training.weights
    _, eta = _fit_pilot(training, problem)
    squared_residuals = (y - eta) ** 2
    scale = max(np.average(squared_residuals, weights=weights), _MIN_MEAN_SQUARED_ERROR)
    squared_residuals = squared_residuals / scale + config.squared_residual_floor
    variance_problem = replace(problem, risk=RegressionRisk(Gamma(), squared_residuals))
    formula = parse_formula(None, [column.name for column in training.schema.columns])
    selection = training.select_auxiliary_fit(variance_problem, formula)
    return compute_precisions(selection.eta[0], weights, config)


def _fit_pilot(training: TrainingData, problem: Problem) -> tuple[SelectionResult, np.ndarray]:
    """Return a pilot fit and its out-of-fold linear predictor, including the offset."""
    selection = training.select_fit(problem, replace(training.settings, is_pilot=True))
    spline_eta = predict_out_of_fold_eta(problem, selection)[0]
    return selection, spline_eta + problem.risk.eta_origin + training.offset


def _compute_max_log_change(previous: Family, updated: Family) -> float:
    if type(previous) is not type(updated):
        return np.inf
    previous_values = vars(previous)
    return max(abs(np.log(value / previous_values[name])) for name, value in vars(updated).items())
