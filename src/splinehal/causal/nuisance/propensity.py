"""Propensity scores of the arms of a discrete treatment, or of the bins of a dose."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from splinehal.causal.nuisance.crossfit import cross_fit
from splinehal.causal.nuisance.tasks import CATEGORICAL, LearningTask
from splinehal.causal.study.doses import Doses
from splinehal.causal.study.row_map import RowMap
from splinehal.causal.study.sample import Study
from splinehal.causal.study.treatments import MAX_ARMS, Treatment
from splinehal.data.frames import has_column_names, validate_frame, validate_numbers
from splinehal.data.quantiles import compute_weighted_quantiles
from splinehal.exceptions import InputError, Parameter, Phrase, format_list
from splinehal.utils.validation import map_row_positions, raise_for_invalid_rows

_TREATMENT_MODEL = Parameter("treatment_model")
# Known propensities must sum to one within this tolerance, which allows for rounding.
_SUM_TOLERANCE = 1e-2
# The minimum tail probability of a dose, which keeps its normal score finite.
_MIN_TAIL_PROBABILITY = 1e-9
# The number of quantiles that summarize the residuals and the predictions of the normal score.
_N_QUANTILES = 200
# The kernel estimate of the residual CDF: its minimum bandwidth, and the size of its grid, which
# extends `_GRID_MARGIN` bandwidths beyond the residuals.
_MIN_BANDWIDTH = 1e-6
_GRID_SIZE = 1000
_GRID_MARGIN = 6


def has_known_propensities(study: Study) -> bool:
    """Return whether `treatment_model` holds propensities instead of an estimator."""
    model = study.options.treatment_model
    # An ensemble such as a random forest is list-like too.
    is_array_like = np.isscalar(model) or pd.api.types.is_list_like(model)
    return has_column_names(model) or (is_array_like and not hasattr(model, "fit"))


def estimate_propensities(study: Study, treatment: Treatment) -> np.ndarray:
    """Return the known or cross-fitted propensities, of shape (n_arms, n_rows)."""
    row_map = study.row_map
    if not has_known_propensities(study):
        with row_map.translate_row_errors():
            return _cross_fit_treatment(study, treatment.codes.astype(float), CATEGORICAL)
    is_assigned = treatment.is_assigned[:, row_map.first_study_rows]
    with map_row_positions(np.flatnonzero(row_map.is_used)):
        propensities = _read_known_propensities(study, treatment, is_assigned)
    return _pool_duplicates(row_map, propensities, is_assigned)


def estimate_bin_propensities(study: Study, doses: Doses) -> np.ndarray:
    """Cross-fit the probability of each dose bin, of shape (n_bins, n_rows).

    The normal score of the dose is modeled as a function of the covariates plus an error whose
    distribution does not depend on them.
    """
    if has_known_propensities(study):
        raise InputError(
            ("For a dose, ", _TREATMENT_MODEL, " must be a regressor."),
            Phrase.RANDOMIZED_DOSE,
        )
    weights = study.normalized_weights
    normal_scores = _compute_normal_scores(doses.values, weights)
    (predictions,) = _cross_fit_treatment(study, normal_scores, "gaussian")
    quantile_levels = (np.arange(_N_QUANTILES) + 0.5) / _N_QUANTILES
    residuals = compute_weighted_quantiles(normal_scores - predictions, weights, quantile_levels)
    bandwidth = max(residuals.std() * study.sampling.n_effective**-0.2, _MIN_BANDWIDTH)
    margin = _GRID_MARGIN * bandwidth
    grid = np.linspace(residuals[0] - margin, residuals[-1] + margin, _GRID_SIZE)
    residual_cdf = ndtr((grid[:, None] - residuals) / bandwidth).mean(axis=1)

    # The cutpoints are calibrated so that the model's marginal CDF equals the empirical one.
    score_grid = np.linspace(grid[0] + predictions.min(), grid[-1] + predictions.max(), _GRID_SIZE)
    prediction_quantiles = compute_weighted_quantiles(predictions, weights, quantile_levels)
    conditional_cdfs = np.interp(score_grid[:, None] - prediction_quantiles, grid, residual_cdf)
    empirical_cdf = (doses.is_assigned @ weights).cumsum()[:-1]
    cutpoints = np.interp(empirical_cdf, conditional_cdfs.mean(axis=1), score_grid)
    cumulative_probabilities = np.interp(cutpoints[:, None] - predictions, grid, residual_cdf)
    return np.diff(cumulative_probabilities, axis=0, prepend=0, append=1)


def _cross_fit_treatment(study: Study, y: np.ndarray, family: str) -> np.ndarray:
    task = LearningTask(study, "treatment_model", study.frame[study.covariates], y, family)
    return cross_fit(task, study.options.treatment_model)


def _compute_normal_scores(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the standard normal quantile at the weighted mid-rank of each value."""
    codes = np.unique(values, return_inverse=True)[1]
    masses = np.bincount(codes, weights)
    mid_ranks = masses.cumsum() - masses / 2
    return ndtri(mid_ranks.clip(_MIN_TAIL_PROBABILITY, 1 - _MIN_TAIL_PROBABILITY))[codes]


def _pool_duplicates(
    row_map: RowMap, propensities: np.ndarray, is_assigned: np.ndarray
) -> np.ndarray:
    """Convert `propensities` of shape (n_arms, n_input_rows) to shape (n_arms, n_study_rows).

    Duplicates are averaged by their inverse probability weights, which preserves the total of those
    weights. Averaging their deviations leaves equal propensities free of rounding error.
    """
    representatives = row_map.allocation.representatives
    sources = row_map.sources
    weights = row_map.input_weights / (propensities * is_assigned).sum(axis=0)
    fractions = weights / np.bincount(representatives, weights)[representatives]
    deviations = fractions * (propensities - propensities[:, representatives])
    return np.array(
        [
            values[sources] + np.bincount(representatives, arm_deviations)[sources]
            for values, arm_deviations in zip(propensities, deviations, strict=True)
        ]
    )


def _read_known_propensities(
    study: Study, treatment: Treatment, is_assigned: np.ndarray
) -> np.ndarray:
    """Validate every input row. `is_assigned` and the result have shape (n_arms, n_input_rows)."""
    columns = _read_propensity_columns(study, treatment, study.options.treatment_model)
    if len(columns) == 1:
        columns = [1 - columns[0], columns[0]]
    if len(columns) != len(treatment.levels):
        levels = format_list(treatment.levels, MAX_ARMS)
        raise InputError((_TREATMENT_MODEL, f" needs a propensity for each of {levels}."))
    propensities = np.array(columns)
    raise_for_invalid_rows(
        (propensities < 0).any(axis=0) | (np.abs(propensities.sum(axis=0) - 1) > _SUM_TOLERANCE),
        "The known propensity is not a probability",
        "Give probabilities from 0 to 1 that sum to 1 over the levels.",
    )
    raise_for_invalid_rows(
        (propensities * is_assigned).sum(axis=0) == 0,
        "The known propensity is zero for the treatment that was received",
        f"A single number is the probability of {treatment.levels[1]!r}.",
    )
    return propensities


def _read_propensity_columns(study: Study, treatment: Treatment, source: Any) -> list[np.ndarray]:
    """Convert a column name, number, array or frame to vectors of shape (n_input_rows,)."""
    if isinstance(source, str):
        column = study.input_frame[source]
        return [validate_numbers(column, f"The propensity {source!r}", len(column))]
    if has_column_names(source):
        source = _order_columns_by_level(validate_frame(source), treatment)
    table = np.asarray(source)
    n_data_rows = len(study.row_map.is_used)
    if table.ndim == 0 or table.shape == (len(treatment.levels),):
        table = np.tile(table, (n_data_rows, 1))
    if len(table) != n_data_rows or table.ndim > 2:
        raise InputError(
            (_TREATMENT_MODEL, f" has the shape {table.shape}, but data has {n_data_rows} rows."),
            "Give a propensity for each row, or for each row and level.",
        )
    table = table.reshape(n_data_rows, -1)[study.row_map.is_used]
    return [validate_numbers(column, "treatment_model", len(table)) for column in table.T]


def _order_columns_by_level(frame: pd.DataFrame, treatment: Treatment) -> pd.DataFrame:
    """Match columns to levels by name if the names are the levels, and otherwise by position."""
    names = [str(level) for level in treatment.levels]
    return frame[names] if set(frame) == set(names) else frame
