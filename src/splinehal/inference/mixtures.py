"""Intervals for rows with unknown covariate values, as mixtures over their completions."""

import numpy as np
import pandas as pd

from splinehal.data.imputation import Completions


def mix_intervals(table: pd.DataFrame, completions: Completions, level: float) -> pd.DataFrame:
    """Combine the intervals of the completions of each row into one interval.

    `table` has the same number of consecutive rows for each completion. The estimate is the mean
    over a row's completions, and its variance includes the variance between them. The limits
    contain the intervals of all completions, except for a total probability of `1 - level`.
    """
    row_indices = completions.sources
    starts = completions.starts
    n_completions = len(row_indices)
    if len(starts) == n_completions:
        return table
    n_outputs = len(table) // n_completions
    first_positions = (starts[:, None] * n_outputs + np.arange(n_outputs)).ravel()
    mixed = table.iloc[first_positions].copy()

    def get_column(name: str) -> np.ndarray:
        return table[name].to_numpy(float).reshape(n_completions, n_outputs)

    for name in table.columns.intersection(["prediction", "estimate"]):
        mixed[name] = completions.average(get_column(name)).ravel()
    estimates = get_column("estimate")
    # An estimate on the link scale may be infinite, and then it has no variance.
    with np.errstate(invalid="ignore", over="ignore"):
        deviations = np.nan_to_num(estimates - completions.average(estimates)[row_indices])
        variances = completions.average(get_column("std_error") ** 2 + deviations**2)
    mixed["std_error"] = np.sqrt(variances).ravel()

    point_estimates = mixed.filter(["prediction", "estimate"]).to_numpy().T
    tail_probability = (1 - level) / 2
    lower = _find_lower_quantiles(get_column("conf_low"), completions, tail_probability)
    upper = -_find_lower_quantiles(-get_column("conf_high"), completions, tail_probability)
    mixed["conf_low"] = np.minimum(lower.ravel(), point_estimates.min(axis=0))
    mixed["conf_high"] = np.maximum(upper.ravel(), point_estimates.max(axis=0))
    is_mixture = np.diff(starts, append=n_completions) > 1
    mixed["extrapolated"] |= is_mixture.repeat(n_outputs)
    return mixed


def compute_completion_std(deviations: np.ndarray, completions: Completions) -> np.ndarray:
    """Compute the standard deviation, over completions, of each row's contribution to an average.

    `deviations` has shape (n_outputs, n_completions), and is already multiplied by the
    probabilities of the completions. The result has shape (n_outputs, n_rows).
    """
    contributions = deviations.T / completions.probabilities[:, None]
    centered = contributions - completions.average(contributions)[completions.sources]
    return np.sqrt(completions.average(centered**2)).T


def _find_lower_quantiles(
    values: np.ndarray, completions: Completions, quantile_level: float
) -> np.ndarray:
    """Reduce `values` of shape (n_completions, n_outputs) to quantiles, as (n_rows, n_outputs)."""
    # The probabilities of each row sum to 1, so the cumulative sum is i at the start of row i.
    thresholds = np.arange(len(completions.starts)) + quantile_level
    quantiles = []
    for output_values in values.T:
        sort_order = np.lexsort([output_values, completions.sources])
        cumulative = completions.probabilities[sort_order].cumsum()
        quantiles.append(output_values[sort_order[np.searchsorted(cumulative, thresholds)]])
    return np.column_stack(quantiles)
