"""Convex stacking weights. The candidates are combined on the link scale, giving one spline."""

from collections.abc import Sequence

import numpy as np

from splinehal.risks.base import get_loss_scale
from splinehal.selection.config import SearchConfig
from splinehal.selection.problem import Problem
from splinehal.selection.results import CrossValidationResult
from splinehal.solver.active_set import minimize_quadratic
from splinehal.utils.linalg import TINY


def compute_stack_weights(problem: Problem, results: Sequence[CrossValidationResult]) -> np.ndarray:
    """Minimize the cross-validated risk, removing candidates below `min_stack_weight` in turn."""
    risks = np.array([problem.average_fold_risks(result.fold_risks) for result in results])
    weights = np.zeros(len(results))
    weights[risks.argmin()] = 1
    active = np.flatnonzero(np.isfinite(risks))
    while len(active) > 1:
        etas = [results[index].eta for index in active.tolist()]
        weights[active] = _optimize_weights(problem, etas, weights[active])
        active = np.flatnonzero(weights)
        if weights[active].min() >= problem.config.min_stack_weight:
            break
        weights[active[weights[active].argmin()]] = 0
        active = np.flatnonzero(weights)
        weights = weights / weights.sum()
    return weights


def _combine_etas(weights: np.ndarray, etas: list[np.ndarray]) -> np.ndarray:
    return sum((weight * eta for weight, eta in zip(weights, etas, strict=True)), 0 * etas[0])


def _optimize_weights(problem: Problem, etas: list[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Run Newton's method on the simplex, with a finite-difference Hessian."""
    config = problem.config
    is_quadratic = problem.risk.is_quadratic
    max_steps = 1 if is_quadratic else config.max_stacking_steps
    difference_step = 1.0 if is_quadratic else config.stacking_difference_step

    def compute_risk_and_gradient(stacked_eta: np.ndarray) -> tuple[float, np.ndarray]:
        risk, residuals = problem.compute_cv_risk_and_residuals(stacked_eta)
        return risk, -np.array([np.vdot(residuals, eta) for eta in etas])

    def find_step_size(stacked_eta: np.ndarray, direction: np.ndarray, risk: float) -> float:
        for step_size in config.stacking_step_sizes:
            if problem.compute_cv_risk_and_residuals(stacked_eta + step_size * direction)[0] < risk:
                return step_size
        return 0

    for _ in range(max_steps):
        stacked_eta = _combine_etas(weights, etas)
        risk, gradient = compute_risk_and_gradient(stacked_eta)
        shifted_gradients = [
            compute_risk_and_gradient(stacked_eta + difference_step * (eta - stacked_eta))[1]
            for eta in etas
        ]
        hessian = (np.array(shifted_gradients) - gradient) / difference_step
        hessian -= (hessian @ weights)[:, None]
        centered_gradient = gradient - gradient @ weights
        min_scale = config.min_simplex_scale * get_loss_scale(problem.risk, risk)
        target = _solve_simplex_subproblem(hessian, centered_gradient, weights, min_scale, config)
        weight_step = target - weights
        step_size = find_step_size(stacked_eta, _combine_etas(weight_step, etas), risk)
        weights = weights + step_size * weight_step
        if step_size * np.abs(weight_step).sum() < config.stacking_tolerance / len(etas):
            break
    return weights


def _solve_simplex_subproblem(
    hessian: np.ndarray,
    gradient: np.ndarray,
    weights: np.ndarray,
    min_scale: float,
    config: SearchConfig,
) -> np.ndarray:
    """Minimize a quadratic model around `weights` over the simplex.

    A large quadratic penalty keeps the sum at one, and the active-set solver enforces the signs.
    """
    eigenvalues, eigenvectors = np.linalg.eigh((hessian + hessian.T) / 2)
    scale = max(eigenvalues.max(), np.abs(gradient).max(), min_scale, TINY)
    sum_penalty = config.simplex_penalty_factor * scale
    eigenvalues = eigenvalues.clip(config.min_simplex_eigenvalue * sum_penalty)
    penalized_hessian = (eigenvectors * eigenvalues) @ eigenvectors.T / sum_penalty + 1

    n_weights = len(weights)
    solution = weights.copy()
    # The solver adds an L1 penalty. It is linear on the simplex, so the gradient can cancel it.
    l1_penalty = np.full(n_weights, config.simplex_l1_penalty)
    signs = np.ones(n_weights)
    cholesky_buffer = np.empty((n_weights, n_weights))
    active_buffer = np.empty(n_weights, np.int64)
    minimize_quadratic(
        penalized_hessian,
        gradient / sum_penalty - l1_penalty,
        solution,
        l1_penalty,
        signs,
        cholesky_buffer,
        active_buffer,
        0,
        config.simplex_kkt_tolerance,
    )
    return solution / solution.sum()
