"""`splinehal predict`: evaluates a saved model of any kind, usually on the rows of a file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from splinehal.cli.commands.predict.density import predict_conditional_density, predict_density
from splinehal.cli.commands.predict.hazard import predict_hazard
from splinehal.cli.commands.predict.regression import predict_regression
from splinehal.cli.commands.predict.request import PredictionRequest
from splinehal.cli.commands.predict.spectrum import predict_spectrum
from splinehal.cli.errors import translate_diagnostics
from splinehal.cli.input_file import InputFile
from splinehal.cli.options.prediction import QueryOptions
from splinehal.display.progress import show_progress
from splinehal.estimators.registry import load
from splinehal.io.dialect import Dialect

_PREDICTOR_BY_CLASS_NAME: dict[str, Callable[[Any, PredictionRequest], pd.DataFrame]] = {
    "HALRegressor": predict_regression,
    "HALClassifier": predict_regression,
    "HALDensity": predict_density,
    "HALConditionalDensity": predict_conditional_density,
    "HALSpectrum": predict_spectrum,
    "HALHazard": predict_hazard,
}


def predict_file(
    model_path: Path,
    data_path: Path | None,
    dialect: Dialect,
    ignore_arguments: list[str],
    query: QueryOptions,
    confint_params: dict[str, Any] | None,
    handle_unknown: str | None,
) -> pd.DataFrame:
    """Return the output table, with intervals unless `confint_params` is None."""
    estimator = load(model_path).set_params(n_jobs=-1)
    if handle_unknown is not None:
        estimator.set_params(handle_unknown=handle_unknown)
    file = None if data_path is None else InputFile(data_path, dialect)
    format_rows = None if file is None else file.format_rows
    request = PredictionRequest(
        estimator.model_.schema, file, ignore_arguments, query, confint_params
    )
    predict = _PREDICTOR_BY_CLASS_NAME[type(estimator).__name__]
    with translate_diagnostics(format_rows=format_rows), show_progress(prints_stages=True):
        return predict(estimator, request)
