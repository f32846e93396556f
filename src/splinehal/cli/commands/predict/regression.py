"""Predictions of a regressor or a classifier, with one output row per input row."""

from typing import Any

import numpy as np
import pandas as pd

from splinehal.cli.commands.predict.request import PredictionRequest
from splinehal.estimators.regression.classifier import HALClassifier
from splinehal.estimators.regression.regressor import HALRegressor


def predict_regression(
    estimator: HALRegressor | HALClassifier, request: PredictionRequest
) -> pd.DataFrame:
    request.query.check_applicable("a regression or a classifier")
    X = request.parse_inputs()
    columns = _compute_prediction_columns(estimator, X)
    if request.confint_params is not None:
        columns |= _compute_interval_columns(estimator, X, request.confint_params)
    return pd.DataFrame(columns)


def _compute_prediction_columns(
    estimator: HALRegressor | HALClassifier, X: pd.DataFrame
) -> dict[str, np.ndarray]:
    if isinstance(estimator, HALRegressor):
        return {"prediction": estimator.predict(X)}
    probabilities = estimator.predict_proba(X)
    classes = estimator.classes_
    predictions = probabilities[:, 1] if len(classes) == 2 else probabilities
    columns = _split_by_class("prediction", predictions, classes)
    columns["label"] = classes[probabilities.argmax(axis=1)]
    return columns


def _compute_interval_columns(
    estimator: HALRegressor | HALClassifier, X: pd.DataFrame, confint_params: dict[str, Any]
) -> dict[str, np.ndarray]:
    """Pivot the table of `confint`, which has a row per class, to a column per class."""
    intervals = estimator.confint(X, **confint_params)
    model = estimator.model_
    columns: dict[str, np.ndarray] = {}
    for name in intervals.columns.drop(["class", "prediction", "extrapolated"], errors="ignore"):
        values = intervals[name].to_numpy().reshape(len(X), -1)
        columns |= _split_by_class(name, values, model.outcome_labels)
    columns["extrapolated"] = intervals["extrapolated"].to_numpy().reshape(len(X), -1)[:, 0]
    return columns


def _split_by_class(
    name: str, values: np.ndarray, classes: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Name the columns of `values`, of shape `(n_rows, n_classes)` for three or more classes."""
    if classes is None or len(classes) == 2:
        return {name: values.ravel()}
    column_names = [f"{name}_{label}" for label in classes]
    return dict(zip(column_names, values.T, strict=True))
