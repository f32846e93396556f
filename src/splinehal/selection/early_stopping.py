"""Early stopping and pruning along a regularization path."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from splinehal.risks.base import get_loss_scale
from splinehal.selection.config import PathConfig
from splinehal.selection.problem import Problem
from splinehal.selection.results import CandidateStatus, CrossValidationResult, PathCheckpoint
from splinehal.utils.time_limit import has_used_time


class _PathStep(NamedTuple):
    alpha: float
    risk: float
    n_terms: float


class PathEarlyStopping:
    """Records the steps of a path that starts at `null_result`, and decides when it stops.

    The *reference* is the last step whose relative improvement exceeded `min_improvement`.
    `competing_result` belongs to the best other candidate, and is used for pruning.
    """

    def __init__(
        self,
        problem: Problem,
        path_config: PathConfig,
        null_result: CrossValidationResult,
        competing_result: CrossValidationResult | None,
    ) -> None:
        self._problem = problem
        self._config = problem.config
        self._path_config = path_config
        self._competing_result = competing_result
        self._null_risk = problem.average_fold_risks(null_result.fold_risks)
        self._perfect_risk = self._compute_perfect_risk()
        self._best_result = null_result
        self._best_risk = self._null_risk
        self._reference = _PathStep(null_result.alpha or 0.0, self._null_risk, null_result.n_terms)
        self._steps = [self._reference]
        self._n_steps_without_improvement = 0
        self._checkpoints: list[PathCheckpoint] = []
        self._status = CandidateStatus.COMPLETE
        self.next_alpha_ratio = path_config.alpha_step_ratio

    def get_result(self) -> CrossValidationResult:
        """Return the result of the best step, with the history of the path."""
        return replace(
            self._best_result,
            status=self._status,
            path=np.array(self._steps),
            checkpoints=tuple(self._checkpoints),
        )

    def record_step(self, result: CrossValidationResult) -> None:
        config = self._config
        previous = self._steps[-1]
        risk = self._problem.average_fold_risks(result.fold_risks)
        step = _PathStep(result.alpha or 0.0, risk, result.n_terms)
        self._steps.append(step)

        null_tolerance = config.null_risk_tolerance * self._get_loss_scale(self._null_risk)
        best_tolerance = config.best_risk_tolerance * self._get_loss_scale(self._best_risk)
        if risk < self._best_risk - null_tolerance - best_tolerance:
            self._best_result = result
            self._best_risk = risk

        # Higher orders have long plateaus. Steps on them are twice as long, and are not counted.
        has_new_terms = step.n_terms > previous.n_terms + 1e-9
        is_flat = abs(risk - previous.risk) < config.plateau_tolerance * self._get_loss_scale(risk)
        if is_flat and not has_new_terms:
            self.next_alpha_ratio = self._path_config.alpha_step_ratio**2
        else:
            self.next_alpha_ratio = self._path_config.alpha_step_ratio
            self._n_steps_without_improvement += 1

        improvement_scale = min(self._get_loss_scale(self._reference.risk), self._null_risk - risk)
        if risk < self._reference.risk - config.min_improvement * improvement_scale:
            self._reference = step
            self._n_steps_without_improvement = 0
        if step.n_terms > config.smooth_curve_min_terms and self._is_risk_increasing():
            self._n_steps_without_improvement += 1

    def should_continue(self, training_risk: float) -> bool:
        """Decide whether to continue after the last recorded step, and update the status."""
        previous, step = self._steps[-2:]
        is_perfect = 0 <= self._best_risk < self._perfect_risk
        separated_risk = self._perfect_risk / self._config.separation_divisor
        is_separated = self._problem.risk.has_fixed_dispersion and training_risk < separated_risk
        if self._has_stopped_improving() or is_perfect or is_separated:
            return False
        if step.n_terms > self._path_config.max_terms:
            if self._best_result.alpha == step.alpha:
                self._status = CandidateStatus.AT_SIZE_LIMIT
            return False
        if has_used_time(self._config.candidate_time_fraction):
            self._status = CandidateStatus.AT_TIME_LIMIT
            return False
        checkpoint = PathCheckpoint(step.n_terms, self._best_risk, previous.risk - step.risk)
        self._checkpoints.append(checkpoint)
        if should_prune_candidate(self._problem, checkpoint, self._competing_result):
            self._status = CandidateStatus.PRUNED
            return False
        return True

    def _get_loss_scale(self, value: float) -> float:
        return get_loss_scale(self._problem.risk, value)

    def _compute_perfect_risk(self) -> float:
        """Compute the risk below which a fit counts as perfect."""
        config = self._config
        if not self._problem.risk.has_zero_minimum:
            return -np.inf
        if self._problem.risk.has_fixed_dispersion:
            # With separable classes the path would continue toward probabilities of 0 and 1.
            relative_limit = self._null_risk / config.perfect_discrete_divisor
            return min(config.max_perfect_discrete_risk, relative_limit)
        return config.perfect_risk_factor * self._path_config.alpha_min_ratio * self._null_risk

    def _is_risk_increasing(self) -> bool:
        """Whether the risk has increased twice in a row, or is clearly above the reference."""
        risks = [step.risk for step in self._steps[-3:]]
        if len(risks) == 3 and risks[0] < risks[1] < risks[2]:
            return True
        margin = self._config.clear_increase_margin
        return self._problem.is_worse_by_margin(risks[-1], self._reference.risk, margin)

    def _has_stopped_improving(self) -> bool:
        has_grown = any(
            self._steps[-1].n_terms > factor * self._reference.n_terms + offset
            for factor, offset in self._config.model_growth_thresholds
        )
        limit = self._path_config.n_iter_no_change
        if has_grown:
            return self._n_steps_without_improvement >= limit
        return self._n_steps_without_improvement > self._config.no_growth_iter_factor * limit


def should_prune_candidate(
    problem: Problem, checkpoint: PathCheckpoint, best_result: CrossValidationResult | None
) -> bool:
    """Whether a path is larger than `best_result`, clearly worse, and improving too slowly.

    A path depends on other candidates only through this test, which `Dispatcher` relies on.
    """
    config = problem.config
    if best_result is None:
        return False
    min_terms = config.prune_size_factor * best_result.n_terms + config.prune_size_offset
    if checkpoint.n_terms <= min_terms:
        return False
    target_risk = problem.average_fold_risks(best_result.fold_risks)
    is_worse = problem.is_worse_by_margin(checkpoint.best_risk, target_risk, config.prune_margin)
    gap = checkpoint.best_risk - target_risk
    return is_worse and checkpoint.last_improvement < gap / config.prune_catch_up_steps
