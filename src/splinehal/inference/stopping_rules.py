"""Stopping rules that select from a sequence of increasingly undersmoothed working models."""

import numpy as np

from splinehal.inference.config import DEFAULT_CONFIG, InferenceConfig


def select_undersmoothing_index(
    rule: str,
    estimates: np.ndarray,
    std_errors: np.ndarray,
    config: InferenceConfig = DEFAULT_CONFIG,
) -> np.ndarray:
    """Return the index of the working model for each quantity, or one index for a global `rule`.

    `estimates` and `std_errors` have shape (n_working_models, n_quantities). Lepski's rule stops
    when an estimate changes by less than the half-width of its interval does. The plateau rule
    stops when the standard error no longer changes.
    """
    n_models, n_quantities = estimates.shape
    if n_models == 1:
        return np.zeros(n_quantities, int)
    estimate_changes = np.abs(np.diff(estimates, axis=0))
    error_changes = np.abs(np.diff(std_errors, axis=0))
    previous_errors = std_errors[:-1]
    if rule.endswith("_global"):
        estimate_changes = estimate_changes.mean(axis=1, keepdims=True)
        error_changes = error_changes.mean(axis=1, keepdims=True)
        previous_errors = previous_errors.mean(axis=1, keepdims=True)
    if rule.startswith("lepski"):
        should_stop = estimate_changes <= config.lepski_critical_value * error_changes
    else:
        should_stop = error_changes <= config.plateau_tolerance * previous_errors
    return np.where(should_stop.any(axis=0), should_stop.argmax(axis=0) + 1, n_models - 1)
