"""The rows at which a model is displayed, built from its marginals since it stores no data."""

import numpy as np
import pandas as pd

from splinehal.basis.marginals import Marginal
from splinehal.data.quantiles import compute_weighted_quantiles
from splinehal.display.labels import format_assignments
from splinehal.model.fitted_model import FittedModel

# The default maximum number of points in the grid of a numeric column.
DEFAULT_GRID_SIZE = 80
# A grid is trimmed to these quantiles, so that outliers do not compress the other values.
_TRIM_LEVELS = (0.01, 0.99)
# A column with at most this many distinct values is not trimmed.
_MAX_UNTRIMMED_VALUES = 12
# The maximum number of levels in the grid of a category.
_MAX_GRID_LEVELS = 30
# The maximum number of columns that the description of the typical row lists.
_MAX_LISTED_COLUMNS = 8


def build_grid(marginal: Marginal, size: int = DEFAULT_GRID_SIZE) -> np.ndarray:
    """Return the scaled values at which to display a variable.

    They are the most frequent levels of a category, the distinct values of a discrete column, or
    `size` evenly spaced points.
    """
    if marginal.is_category:
        return find_most_frequent_values(marginal, _MAX_GRID_LEVELS)
    values = marginal.support
    if marginal.is_axis or (marginal.is_continuous and len(values) < 3):
        return np.linspace(marginal.values[0], marginal.values[-1], size)
    low, high = compute_weighted_quantiles(marginal.values, marginal.mass, _TRIM_LEVELS)
    if len(values) > _MAX_UNTRIMMED_VALUES and low < high:
        values = values[(values >= low) & (values <= high)]
    is_discrete = len(values) <= size / 2 and not marginal.has_outer_bound
    return values if is_discrete else np.linspace(values[0], values[-1], size)


def find_most_frequent_values(marginal: Marginal, max_count: int) -> np.ndarray:
    """Return the `max_count` scaled values with the largest mass, in ascending order of value."""
    return np.sort(marginal.values[np.argsort(-marginal.mass, kind="stable")[:max_count]])


def rank_covariates(model: FittedModel) -> list[int]:
    """Return the variable indices of the nonconstant input columns, the most important first."""
    importances = model.metadata.importances
    ranked_names = [] if importances is None else list(importances["column"])
    rank_by_name = {name: rank for rank, name in enumerate(ranked_names)}
    sort_keys = {
        variable: (rank_by_name.get(column.name, len(rank_by_name)), column.name)
        for variable, column in enumerate(model.schema.columns)
        if column.name in model.schema.input_names and not model.marginals[variable].is_constant
    }
    return sorted(sort_keys, key=lambda variable: sort_keys[variable])


def build_typical_row(model: FittedModel) -> pd.DataFrame:
    """Build a row with each covariate at its median or most frequent level.

    Other inputs, such as an offset, are 0.
    """
    row = dict.fromkeys(model.schema.input_names, np.zeros(1))
    for column, marginal in zip(model.schema.columns, model.marginals, strict=False):
        if column.name in row:
            row[column.name] = column.unscale_values(_compute_typical_value(marginal))
    return pd.DataFrame(row, index=[0])


def describe_typical_row(model: FittedModel) -> str:
    """Return text such as "age = 53, sex = F", which is empty if no covariate varies."""
    assignments = []
    for variable in rank_covariates(model):
        scaled_value = _compute_typical_value(model.marginals[variable])
        assignments += format_assignments(model.schema.variables[variable], scaled_value)
    description = ", ".join(assignments[:_MAX_LISTED_COLUMNS])
    if len(assignments) > _MAX_LISTED_COLUMNS:
        description += ", and the rest at their medians or most frequent levels"
    return description


def build_varied_rows(model: FittedModel, variable: int, scaled_values: np.ndarray) -> pd.DataFrame:
    """Repeat the typical row, with the column of `variable` set to each of `scaled_values`."""
    column = model.schema.columns[variable]
    rows = build_typical_row(model).iloc[np.zeros(len(scaled_values), int)].reset_index(drop=True)
    rows[column.name] = column.unscale_values(scaled_values)
    return rows


def _compute_typical_value(marginal: Marginal) -> np.ndarray:
    """Return the scaled median or most frequent level, with shape `(1,)`."""
    if marginal.is_category:
        return find_most_frequent_values(marginal, 1)
    return compute_weighted_quantiles(marginal.values, marginal.mass, [0.5])
