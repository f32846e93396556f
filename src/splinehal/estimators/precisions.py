"""The row precisions of a weighted least-squares fit."""

import numpy as np

from splinehal.selection.config import SearchConfig


def compute_precisions(
    log_variances: np.ndarray, weights: np.ndarray, config: SearchConfig
) -> np.ndarray:
    """Compute inverse variances of weighted mean one, clipped to `config.max_precision_ratio`."""
    log_ratios = log_variances - np.average(log_variances, weights=weights)
    max_log_ratio = np.log(config.max_precision_ratio)
    precisions = np.exp(-np.clip(log_ratios, -max_log_ratio, max_log_ratio))
    return precisions / np.average(precisions, weights=weights)
