"""Conversions of covariate tables to the forms that nuisance models accept."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from splinehal.data.column_learning import learn_columns
from splinehal.data.imputation import find_unknown_values
from splinehal.data.schema import Schema


def learn_schema(X: pd.DataFrame, weights: np.ndarray, counts: np.ndarray) -> Schema:
    return Schema(
        learn_columns(X, list(X), weights, "indicator", counts), tuple(X), has_column_names=True
    )


def encode_numeric(X: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """Return `X` as floats, with columns sorted by name.

    Categories are one-hot encoded, without the first of two levels. A missing number is imputed by
    the median and gets an indicator column.
    """
    features = {}
    for variable, values in zip(schema.variables, schema.encode(X).values, strict=True):
        column = variable.column
        if variable.is_category:
            first_code = 1 if len(column.levels) == 2 else 0
            for code, level in enumerate(column.levels[first_code:], first_code):
                features[f"{column.name}={level}"] = values == code
        elif variable.is_indicator:
            features[variable.name] = values
        else:
            features[column.name] = column.low + values * (column.high - column.low)
    return pd.DataFrame(dict(sorted(features.items())), index=X.index, dtype=float)


def stack_interventions(
    X: pd.DataFrame, treatment: str, interventions: Sequence[Any]
) -> pd.DataFrame:
    """Stack one copy of `X` for each intervention, with the column `treatment` set to that value.

    The intervention None keeps the observed treatment.
    """
    stacked = X.iloc[np.tile(np.arange(len(X)), len(interventions))].reset_index(drop=True)
    if treatment in X:
        observed = X[treatment]
        blocks = [
            observed if value is None else pd.Series(value, X.index, observed.dtype)
            for value in interventions
        ]
        stacked[treatment] = pd.concat(blocks, ignore_index=True)
    return stacked


def impute_unknown_values(X: pd.DataFrame, X_train: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """Replace each level or missing value that `X_train` lacks by the training mode or median."""
    X = X.copy(deep=False)
    for column, is_unknown in find_unknown_values(X, schema.columns, True).items():
        training_values = X_train[column.name].dropna()
        if training_values.empty:
            fill_value = None
        elif column.kind == "category":
            fill_value = training_values.mode().iloc[0]
        else:
            fill_value = training_values.sort_values().iloc[len(training_values) // 2]
        X[column.name] = X[column.name].mask(is_unknown, fill_value)
    return X
