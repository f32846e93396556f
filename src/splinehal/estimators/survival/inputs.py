"""Validates the covariates, the event history and the strata of a hazard fit."""

from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from splinehal.data.alignment import check_alignment
from splinehal.data.frames import has_column_names, validate_frame
from splinehal.estimators.arguments import resolve_column_names
from splinehal.estimators.context import FitArguments, FitContext
from splinehal.estimators.inputs import FitInputs
from splinehal.estimators.survival.events import EventHistory, parse_events
from splinehal.estimators.survival.fit import TIME
from splinehal.exceptions import InputError, Parameter, Phrase, format_list
from splinehal.utils.validation import raise_for_invalid_rows


class HazardInputs(NamedTuple):
    """The source rows, their event history, and the names of the stratum columns."""

    inputs: FitInputs
    history: EventHistory
    strata: list[str]


def read_hazard_inputs(context: FitContext, arguments: FitArguments) -> HazardInputs:
    X = arguments.X
    if _has_no_columns(X):
        history = parse_events(arguments.y, None)
        frame = pd.DataFrame(index=range(len(arguments.y)))
    else:
        frame = validate_frame(X)
        history = parse_events(arguments.y, len(frame))
    if TIME in frame:
        raise InputError(
            (
                Phrase.COVARIATE_TABLE,
                f" has a column {TIME!r}, which is the name of the hazard's time axis.",
            ),
            Phrase.DROP_OR_RENAME_COLUMN,
        )
    check_alignment(X, sample_weight=arguments.sample_weight, groups=arguments.groups)
    groups = history.subjects if arguments.groups is None else arguments.groups
    inputs = FitInputs.from_frame(frame, has_column_names(X), None, arguments.sample_weight, groups)
    _check_subjects_within_clusters(history, inputs)
    strata = _read_strata(context.params["strata"], inputs)
    if strata:
        frame = frame.astype(dict.fromkeys(strata, "category"))
    inputs = replace(inputs, frame=frame, ignored_names=(*inputs.ignored_names, TIME))
    inputs = inputs.exclude_identifiers(context, strata).convert_numeric_text()
    return HazardInputs(inputs, history, strata)


def _has_no_columns(X: Any) -> bool:
    return X is None or tuple(getattr(X, "shape", ()))[1:] == (0,)


def _read_strata(strata: Any, inputs: FitInputs) -> list[str]:
    """Validate the parameter `strata`, and return its distinct column names."""
    names = resolve_column_names(strata, inputs.input_names, "strata")
    if unknown_names := [name for name in names if name not in inputs.input_names]:
        raise InputError(
            (
                Parameter("strata"),
                f" names {format_list(unknown_names)}, but ",
                Phrase.COVARIATE_TABLE,
                f" has {format_list(inputs.input_names)}.",
            )
        )
    for name in names:
        raise_for_invalid_rows(
            inputs.frame[name].isna().to_numpy() & inputs.is_used,
            f"The stratum {name!r} is missing",
            "Fill it in, or drop those rows.",
        )
    return list(dict.fromkeys(names))


def _check_subjects_within_clusters(history: EventHistory, inputs: FitInputs) -> None:
    if history.subjects is None or inputs.clusters is None:
        return
    cluster_counts = pd.Series(inputs.clusters).groupby(history.subjects).transform("nunique")
    raise_for_invalid_rows(
        cluster_counts.to_numpy() > 1,
        "One subject is in several groups",
        "Give all the rows of a subject the same group.",
    )
