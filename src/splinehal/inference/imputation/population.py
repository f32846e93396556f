"""Completes the rows of an average or a functional in which a covariate is missing."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.stats import qmc

from splinehal.data.imputation import Completions, impute_column
from splinehal.data.schema import EncodedTable
from splinehal.inference.config import InferenceConfig
from splinehal.model.column_model import (
    ColumnModel,
    compute_observed_marginals,
    compute_scores,
    find_indicator_variables,
)
from splinehal.model.fitted_model import FittedModel


def draw_missing_values(
    model: FittedModel, completions: Completions, config: InferenceConfig
) -> tuple[np.ndarray, np.ndarray, Completions]:
    """Repeat each row that has a missing value, with draws from the model of that column.

    Return the index in `completions` of each new completion, the fraction of the weight that it
    gets, and the new completions. Each copy of a row counts there as a separate source row.
    """
    n_completions = len(completions.sources)
    unchanged = np.arange(n_completions), np.ones(n_completions), completions
    schema = model.schema
    if not _get_column_models(model):
        return unchanged
    values = _restore_missing_values(model, schema.encode(completions.frame).values)
    is_incomplete = np.isnan(values[:, completions.starts]).any(axis=0)
    if not is_incomplete.any():
        return unchanged

    n_copies = np.where(is_incomplete, _count_draws(is_incomplete.sum(), config), 1)
    indices, expanded = completions.select_rows(np.arange(len(n_copies)).repeat(n_copies))
    frame = completions.frame.iloc[indices].copy()
    values = values[:, indices]
    draws = _draw_values(model, values, config)
    for column, column_draws, is_missing in zip(
        schema.columns, draws, np.isnan(values), strict=True
    ):
        if is_missing.any():
            frame[column.name] = impute_column(
                column,
                completions.frame[column.name],
                indices,
                is_missing,
                column_draws[is_missing],
            )
    completed = replace(expanded, frame=frame)
    return indices, 1 / n_copies[completions.sources[indices]], completed


def stack_imputed_tables(
    model: FittedModel, encoded: EncodedTable, config: InferenceConfig
) -> EncodedTable:
    """Concatenate completed copies of `encoded`, or return it if it has no value to impute.

    Rows with the same index label are one observation under several assignments. They share their
    draws, which depend only on the columns in which they agree.
    """
    values = _restore_missing_values(model, encoded.values)
    if not np.isnan(values).any():
        return encoded
    n_rows = len(encoded.index)
    units = pd.factorize(encoded.index, use_na_sentinel=False)[0]
    unit_values = values[:, np.unique(units, return_index=True)[1]]
    variables, rows = np.nonzero(values != unit_values[:, units])
    unit_values[variables, units[rows]] = np.nan

    n_tables = _count_draws(n_rows, config)
    draws = _draw_values(model, unit_values.repeat(n_tables, axis=1), config)
    draws = draws.reshape(len(values), -1, n_tables).swapaxes(1, 2)[:, :, units]
    stacked = encoded.select_rows(np.tile(np.arange(n_rows), n_tables))
    completed = np.where(np.isnan(values)[:, None], draws, values[:, None])
    stacked.values[: len(values)] = completed.reshape(len(values), -1)
    stacked.values[len(values) :] = 0  # The indicators of missing values.
    return stacked


def _get_column_models(model: FittedModel) -> tuple[ColumnModel, ...]:
    imputed = None if model.inference is None else model.inference.imputed
    return () if imputed is None else imputed.column_models


def _restore_missing_values(model: FittedModel, encoded_values: np.ndarray) -> np.ndarray:
    """Return the values of the columns, without indicators, and with NaN in each cell to impute."""
    indicator_by_variable = find_indicator_variables(model.schema)
    values = encoded_values[: len(model.schema.columns)].copy()
    for column_model in _get_column_models(model):
        variable = column_model.variable
        values[variable, encoded_values[indicator_by_variable[variable]] > 0] = np.nan
    return values


def _count_draws(n_rows: int, config: InferenceConfig) -> int:
    limits = config.imputation
    return int(np.clip(math.ceil(limits.n_completed_rows / n_rows), *limits.completion_bounds))


def _draw_values(model: FittedModel, values: np.ndarray, config: InferenceConfig) -> np.ndarray:
    """Return `values` with a quasi-random draw for each NaN in a column that has a model."""
    column_models = _get_column_models(model)
    marginals = compute_observed_marginals(model.schema, model.marginals)
    scores = np.array(list(map(compute_scores, values, marginals)))
    # Sorting makes the draws independent of the order of the rows.
    sort_order = np.lexsort(values)
    is_missing = np.isnan(values)
    sampler = qmc.Halton(len(column_models), rng=config.random_seed)
    levels = sampler.random(is_missing.sum(axis=1).max()).T
    draws = values.copy()
    for column_model, column_levels in zip(column_models, levels, strict=True):
        variable = column_model.variable
        rows = sort_order[is_missing[variable, sort_order]]
        matrix = column_model.features.build_matrix(scores[:, rows], marginals)
        draws[variable, rows] = column_model.compute_quantiles(
            marginals[variable], matrix, column_levels[None, : len(rows)]
        )[0]
    return draws
