"""Backtracking line search, and the constants that all solvers use for it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# A step must achieve this fraction of the predicted decrease (the Armijo condition).
SUFFICIENT_DECREASE = 1e-4
# The multiplier of the step size after a rejected step.
BACKTRACKING_RATIO = 0.4
# Relative changes in an objective below this value are attributed to rounding error.
ROUNDING_TOLERANCE = 1e-12
_MAX_TRIALS = 40


class LineSearchResult(NamedTuple):
    """The accepted step size, with the objective value and the residuals at that step."""

    step_size: float
    value: float
    residuals: np.ndarray


def search_step_size(
    compute_objective: Callable[[float], tuple[float, np.ndarray]],
    max_value: float,
    required_slope: float,
) -> LineSearchResult:
    """Backtrack from 1 until the objective is at most `max_value - step_size * required_slope`.

    `compute_objective` maps a step size to the objective value and the residuals. If no trial
    satisfies the condition, the last is returned.
    """
    for step_size in BACKTRACKING_RATIO ** np.arange(_MAX_TRIALS):
        value, residuals = compute_objective(step_size)
        if value <= max_value - step_size * required_slope:
            break
    return LineSearchResult(step_size, value, residuals)
