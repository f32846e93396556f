"""Boosts trees from the residuals of a stack, with early stopping on the folds.

A lasso costs rows × terms² for its Gram matrix, and a long table can support thousands of terms.
The stack therefore fits the strong terms, and boosting adds the many weak ones.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from splinehal.basis.terms import Spline, compute_weighted_sum, concatenate_splines
from splinehal.risks.base import get_loss_scale
from splinehal.selection.problem import Problem
from splinehal.selection.results import CandidateStatus
from splinehal.solver.boosting.booster import Booster
from splinehal.solver.boosting.config import BoostingConfig
from splinehal.solver.boosting.trees import BinnedVariables
from splinehal.utils.parallel import thread_map
from splinehal.utils.progress import report_progress
from splinehal.utils.time_limit import has_used_time


@dataclass(frozen=True)
class Trees:
    """The sum of the trees that were fitted to all rows, and the result of their validation.

    `eta` has the values of `spline` at the rows, with shape (n_outputs, n_rows). `fold_etas` are
    the linear predictors of the stack plus each fold's trees.
    """

    spline: Spline
    eta: np.ndarray
    fold_etas: np.ndarray
    status: CandidateStatus


class _Checkpoint(NamedTuple):
    risk: float
    fold_etas: np.ndarray
    n_steps: int


def _choose_learning_rate(risks: list[np.ndarray], config: BoostingConfig) -> float:
    """Choose the next rate from the pairs of validation and training `risks` so far.

    Shrinkage guards against noise, so steps can be long while most of their gain is real.
    """
    validation_gain, training_gain = risks[-config.learning_rate_window - 1 :][0] - risks[-1]
    real_fraction = validation_gain / training_gain if training_gain > 0 else 0.0
    return float(np.clip(config.learning_rate_factor * real_fraction, *config.learning_rate_bounds))


def _is_gain_significant(problem: Problem, start: _Checkpoint, best: _Checkpoint) -> bool:
    """Compare the gain in validation risk with its standard error, from the rows' scores."""
    _, residuals = problem.compute_cv_risk_and_residuals((start.fold_etas + best.fold_etas) / 2)
    row_gains = (residuals * (best.fold_etas - start.fold_etas)).sum(axis=(0, 1))
    std_error = float(np.linalg.norm(row_gains))
    return start.risk - best.risk > problem.config.boosting.min_gain_z * std_error


def boost_stack(
    problem: Problem, searched_variables: tuple[int, ...], fold_etas: np.ndarray, eta: np.ndarray
) -> Trees | None:
    """Boost from a stack's `fold_etas` and its `eta` on all rows. Return None without a gain.

    The fit to all rows follows the best step of the folds, so that both run in parallel.
    """
    config = problem.config.boosting
    variables = BinnedVariables(problem.design.values, problem.marginals, searched_variables)
    create_booster = partial(Booster, problem.risk, problem.design, variables, config)
    fold_boosters = [
        create_booster(problem.folds.train.get_fold(index), fold_eta[None])
        for index, fold_eta in enumerate(fold_etas)
    ]
    final_booster = create_booster(problem.full_sample_weights, eta[None])

    risks: list[np.ndarray] = []
    learning_rates: list[float] = []

    def take_step(booster: Booster) -> None:
        booster.take_step(learning_rates[booster.n_steps])

    def validate_folds(n_steps: int) -> _Checkpoint:
        etas = problem.pack_fold_etas([booster.eta for booster in fold_boosters])
        risk = problem.average_fold_risks(problem.compute_fold_risks(etas))
        training_risks, _ = problem.risk.compute_loss_and_residuals(etas, problem.folds.train)
        risks.append(np.array([risk, problem.average_fold_risks(training_risks)]))
        return _Checkpoint(risk, etas, n_steps)

    trees_per_step = config.trees_per_step * problem.risk.n_outputs
    # The reference is the last step whose relative improvement exceeded `min_improvement`.
    start = best = reference = validate_folds(0)
    status = CandidateStatus.AT_SIZE_LIMIT
    for n_steps in range(1, config.max_trees // trees_per_step + 1):
        if has_used_time(problem.config.boosting_time_fraction):
            status = CandidateStatus.AT_TIME_LIMIT
            break
        learning_rates.append(_choose_learning_rate(risks, config))
        is_behind = final_booster.n_steps < best.n_steps
        thread_map(take_step, [*fold_boosters, final_booster] if is_behind else fold_boosters)
        current = validate_folds(n_steps)
        report_progress(f"{n_steps * trees_per_step} trees: risk {current.risk:.5g}")
        min_decrease = config.min_improvement * get_loss_scale(problem.risk, reference.risk)
        if current.risk < reference.risk - min_decrease:
            reference = current
        if current.risk < best.risk:
            best = current
        if n_steps - reference.n_steps >= config.n_iter_no_change:
            status = CandidateStatus.COMPLETE
            break
    if not _is_gain_significant(problem, start, best):
        return None
    while final_booster.n_steps < best.n_steps:
        take_step(final_booster)
    spline = compute_weighted_sum([concatenate_splines(final_booster.trees)], [1])
    return Trees(spline, final_booster.eta[0] - eta, best.fold_etas, status)
