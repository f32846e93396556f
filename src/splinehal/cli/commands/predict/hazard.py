"""Predictions of a hazard model, with one output row per input row and time."""

from typing import Any

import numpy as np
import pandas as pd

from splinehal.cli.commands.predict.density import evaluate_conditional_density
from splinehal.cli.commands.predict.request import PredictionRequest, build_output_table
from splinehal.cli.input_file import split_names
from splinehal.cli.options.parsers import parse_numbers
from splinehal.cli.options.prediction import QueryOptions
from splinehal.data.columns import format_level
from splinehal.estimators.survival.estimator import HALHazard
from splinehal.estimators.survival.fit import TIME
from splinehal.estimators.survival.inference import TARGETS
from splinehal.exceptions import InputError, format_list
from splinehal.io.strings import normalize_text
from splinehal.model.details import HazardDetails
from splinehal.utils.validation import map_row_positions

# The options that describe delayed entry and time-varying covariates.
_HISTORY_OPTIONS = ("entry", "subject")
_OPTIONS_BY_TARGET = {
    **dict.fromkeys(TARGETS, ("times", "cause", *_HISTORY_OPTIONS)),
    **dict.fromkeys(["survival", "restricted_mean"], ("times", *_HISTORY_OPTIONS)),
    "mean_events": ("times", "cause", "terminal", *_HISTORY_OPTIONS),
    "median": _HISTORY_OPTIONS,
    "quantile": ("q", *_HISTORY_OPTIONS),
    "risk": (),
    "mark": ("times", "cause"),
}


def predict_hazard(estimator: HALHazard, request: PredictionRequest) -> pd.DataFrame:
    target = _resolve_target(request.query)
    X = request.parse_inputs()
    if target == "risk":
        if request.confint_params is not None:
            raise InputError("A risk score has no interval. Use --target cumulative_hazard.")
        return build_output_table(estimator.predict(X))
    causes = _parse_causes(estimator, request.query.cause, "--cause")
    if target not in ("incidence", "mark") or estimator.causes_ is None:
        return _predict_target(estimator, request, X, target, causes)
    tables = []
    for cause in causes or estimator.causes_:
        table = _predict_target(estimator, request, X, target, cause)
        table.insert(table.columns.get_loc(TIME), "cause", cause)
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def _resolve_target(query: QueryOptions) -> str:
    """Return the target, after checking that all options in `query` apply to it."""
    if query.terminal:
        default = "mean_events"
    elif query.cause:
        default = "incidence"
    else:
        default = "survival"
    target = query.resolve_target(default, _OPTIONS_BY_TARGET)
    allowed_options = ["target", *_OPTIONS_BY_TARGET[target]]
    query.check_applicable(f"a hazard with --target {target}", allowed_options)
    return target


def _parse_causes(estimator: HALHazard, arguments: list[str] | None, flag: str) -> list[Any] | None:
    """Return the elements of `estimator.causes_` that the `arguments` of `flag` name."""
    if arguments is None:
        return None
    if estimator.causes_ is None:
        raise InputError(f"The model has one kind of event, so leave out {flag}.")
    cause_by_name = {normalize_text(format_level(cause)): cause for cause in estimator.causes_}
    names = split_names(arguments, cause_by_name)
    if unknown_names := [name for name in names if name not in cause_by_name]:
        raise InputError(
            f"{flag} must be among {format_list(cause_by_name, 20)}, "
            f"not {format_list(unknown_names)}."
        )
    return [cause_by_name[name] for name in names]


def _predict_target(
    estimator: HALHazard, request: PredictionRequest, X: pd.DataFrame, target: str, cause: Any
) -> pd.DataFrame:
    """Return the output table for `cause`, which is one cause, a list of causes or None."""
    query = request.query
    row_index = X.index
    params: dict[str, Any] = {}
    if cause is not None:
        params["cause"] = cause
    if query.terminal:
        params["terminal"] = _parse_causes(estimator, query.terminal, "--terminal")
    if query.entry is not None:
        params["entry"] = request.parse_numbers(query.entry, "for --entry")
    if query.subject is not None:
        params["subject"] = request.parse_labels(query.subject, "for --subject")
        row_index = pd.Index(params["subject"].unique(), name="subject")

    if target in ("median", "quantile"):
        target = "quantile"
        params["q"] = query.parse_quantile_levels()
        labels = request.build_grid_labels(row_index, "q", params["q"])
    else:
        default_times = estimator.model_.axes[0].edges[1:]
        params["times"] = parse_numbers("times", query.times) if query.times else default_times
        labels = request.build_grid_labels(row_index, TIME, params["times"])

    if target == "mark":
        results = _predict_mean_marks(estimator, request, X, params["times"], cause)
    elif request.confint_params is None:
        results = getattr(estimator, f"predict_{target}")(X, **params)
    else:
        results = estimator.confint(X, target=target, **params, **request.confint_params)
    return build_output_table(results, labels)


def _predict_mean_marks(
    estimator: HALHazard, request: PredictionRequest, X: pd.DataFrame, times: Any, cause: Any
) -> pd.DataFrame | np.ndarray:
    """Evaluate the mean of the mark for each row of `X` at each of `times`."""
    if estimator.model_.get_details(HazardDetails).mark_model is None:
        raise InputError("--target mark needs a model that was fitted with a --mark of numbers.")
    row_indices = np.arange(len(X)).repeat(len(times))
    mark_inputs = X.iloc[row_indices].assign(**{TIME: np.tile(times, len(X))})
    if cause is not None:
        mark_inputs = mark_inputs.assign(cause=cause)
    mark_density = estimator.mark_density_.set_params(handle_unknown=estimator.handle_unknown)
    with map_row_positions(row_indices):
        return evaluate_conditional_density(mark_density, mark_inputs, "mean", request)
