"""Inference for a fit with boosted trees, which are too many to have a covariance.

The working model holds them fixed. Their error is measured on the validation rows, where one fit
has seen the outcome and the other has not.
"""

from dataclasses import replace

import numpy as np
from scipy.stats import qmc

from splinehal.basis.design.base import Design
from splinehal.basis.marginals import Marginal
from splinehal.basis.terms import Spline, Terms
from splinehal.data.schema import EncodedTable
from splinehal.inference.config import InferenceConfig
from splinehal.inference.covariance import CovarianceEstimate
from splinehal.inference.numerics import MIN_SCALE
from splinehal.model.fitted_model import FittedModel
from splinehal.model.working_model import WorkingModel
from splinehal.risks.fold_weights import FoldWeights
from splinehal.selection.boosting import Trees
from splinehal.selection.problem import Problem
from splinehal.selection.super_learner import (
    SelectionResult,
    find_out_of_fold_rows,
    predict_out_of_fold_eta,
)
from splinehal.utils.linalg import TINY


def _compute_validation_scores(
    problem: Problem, selection: SelectionResult, eta: np.ndarray
) -> np.ndarray:
    """Compute the scores at `eta`, with weights that sum to one over the validation rows."""
    weights = FoldWeights(problem.weights, find_out_of_fold_rows(problem, selection)[None])
    return problem.risk.compute_loss_and_residuals(eta, weights)[1]


def correct_overfitting(
    problem: Problem, selection: SelectionResult, eta: np.ndarray, covariance: CovarianceEstimate
) -> CovarianceEstimate:
    """Rescale the `covariance` of a fit with `eta` to the out-of-fold residuals."""
    out_of_fold_eta = predict_out_of_fold_eta(problem, selection)[None]
    out_of_fold, in_sample = (
        float(np.linalg.norm(_compute_validation_scores(problem, selection, values)))
        for values in (out_of_fold_eta, eta)
    )
    factor = max(out_of_fold / max(in_sample, TINY), 1)
    floor = covariance.model_based_factor
    # A debiased query cancels part of the covariance by `noise_variances`, so all scale together.
    return replace(
        covariance,
        covariance_factor=factor * covariance.covariance_factor,
        model_based_factor=None if floor is None else factor * floor,
        noise_variances=factor**2 * covariance.noise_variances,
    )


def estimate_tree_variance(
    problem: Problem, selection: SelectionResult, covariance: CovarianceEstimate
) -> float:
    """Estimate the mean squared error of the fit's eta, beyond that of the working model.

    For a posterior mean, the expected squared error at a row is the covariance of the outcome with
    its fitted value. Fitting a validation row moves its eta in proportion to its score, so the mean
    product of the two estimates that covariance.
    """
    out_of_fold_eta = predict_out_of_fold_eta(problem, selection)[None]
    scores = _compute_validation_scores(problem, selection, out_of_fold_eta)
    total_error = np.vdot(scores, selection.eta - out_of_fold_eta)
    working_error = covariance.effective_df * covariance.noise_variances.min()
    curvature = problem.risk.compute_curvature(out_of_fold_eta, problem.full_sample_weights, True)
    return float(max(total_error - working_error, 0) / max(curvature.get_diagonal().sum(), TINY))


def project_trees(
    problem: Problem,
    trees: Trees,
    design: Design,
    terms: Terms,
    eta: np.ndarray,
    covariance: CovarianceEstimate,
) -> tuple[np.ndarray, float]:
    """Regress `trees` on `terms`, with the Hessian at `eta` that `covariance` has inverted.

    Return the coefficients, and the mean square of the residuals.
    """
    risk = problem.risk
    weights = problem.full_sample_weights
    curvature = risk.compute_curvature(eta, weights, exact=True)
    factor = covariance.inverse_factor
    coef = np.zeros(len(terms))
    residuals = trees.eta
    # The second step corrects for a Hessian from a subsample.
    for _ in range(2):
        gradient = design.rmatvec(terms, curvature.multiply(residuals)[None])[0]
        coef = coef + factor @ ((gradient - covariance.penalties * coef) @ factor)
        residuals = trees.eta - design.evaluate(Spline(terms, coef), risk.n_outputs)
    if risk.is_softmax:
        residuals = residuals - residuals.mean(axis=0)
    return coef, float((residuals**2 @ weights.weights[0]).sum())


def _shift_ranks(marginal: Marginal, values: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Return the values whose ranks, as fractions of the rows, are `shifts` above `values`."""
    support_ranks = np.cumsum(marginal.mass) - marginal.mass / 2
    ranks = np.interp(values, marginal.values, support_ranks)
    return np.interp(ranks + shifts, support_ranks, marginal.values)


def smooth_trees(
    model: FittedModel,
    working_model: WorkingModel,
    encoded: EncodedTable,
    assigned_variables: list[int],
    config: InferenceConfig,
) -> tuple[WorkingModel, EncodedTable]:
    """Prepare an average in which all rows have the same value of each of `assigned_variables`.

    The noise of the trees at one value of a continuous variable would not average out. They are
    therefore replaced by their projection, and the rest is evaluated in a window around the value
    and added to the offset. It still adjusts for the confounding that only the trees represent.
    """
    variables = [index for index in assigned_variables if model.marginals[index].is_continuous]
    if working_model.trees is None or not variables:
        return working_model, encoded
    values = encoded.values.copy()
    # Sorting makes the shifts independent of the order of the rows.
    positions = np.lexsort(values).argsort()
    uniforms = qmc.Halton(len(variables), rng=config.random_seed).random(len(positions))[positions]
    for variable, shifts in zip(variables, (2 * uniforms.T - 1) * config.tree_window, strict=True):
        values[variable] = _shift_ranks(model.marginals[variable], values[variable], shifts)
    residuals = Design(values).evaluate(working_model.tree_residual, model.n_outputs)
    return working_model.project_trees(), replace(encoded, offset=encoded.offset + residuals)


def compute_tree_slopes(
    model: FittedModel,
    working_model: WorkingModel,
    values: np.ndarray,
    variable: int,
    config: InferenceConfig,
) -> np.ndarray:
    """Compute what trees add to the slope of their projection in `variable`, and its error.

    The exact slope of narrow ramps is mostly noise, so the estimate is a secant. The result has
    shape (2, n_outputs, n_rows).
    """
    if working_model.trees is None:
        return np.zeros((2, model.n_outputs, values.shape[1]))
    residual = working_model.tree_residual
    residual = residual[residual.terms.has_variable(variable)]
    marginal = model.marginals[variable]
    secants = []
    widths = []
    for fraction in config.tree_window, config.narrow_tree_window:
        ends = np.array([values, values])
        ends[:, variable] = _shift_ranks(marginal, values[variable], np.c_[[-fraction, fraction]])
        lower, upper = (Design(end).evaluate(residual, model.n_outputs) for end in ends)
        widths.append((ends[1, variable] - ends[0, variable]).clip(MIN_SCALE))
        secants.append((upper - lower) / widths[-1])
    wide, narrow = secants
    # Each end of the wide secant has the error of a single row.
    noise_variances = 2 * working_model.remainder_variance / widths[0] ** 2
    return np.array([wide, np.sqrt((narrow - wide) ** 2 + noise_variances)])
