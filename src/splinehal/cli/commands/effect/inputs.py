"""Converts a file and the options of an `effect` command into arguments for `splinehal.causal`."""

from contextlib import suppress
from typing import Any

import pandas as pd

from splinehal.cli.input_file import InputFile
from splinehal.cli.options.common import get_specified_options
from splinehal.cli.options.effect import EffectOptions
from splinehal.cli.options.parsers import format_flag, parse_numbers
from splinehal.data.identifiers import find_identifier_columns
from splinehal.exceptions import InputError, format_list
from splinehal.io.parsing import is_integer_valued, parse_column, parse_durations, parse_labels
from splinehal.io.strings import is_missing, is_number_like, normalize_text
from splinehal.io.type_inference import infer_kind

_SINGLE_COLUMN_ROLES = ("outcome", "treatment", "event", "weights", "groups", "treatment_model")


def build_study_arguments(file: InputFile, options: EffectOptions) -> dict[str, Any]:
    """Return the keyword arguments that all causal estimators take, including `data`.

    Only columns with a role are parsed, so invalid values in the others raise no error.
    """
    arguments = get_specified_options(options)
    categories = file.split_column_names(arguments.pop("categories", None))
    covariate_names = file.split_column_names(options.covariates)
    arguments["covariates"] = covariate_names
    file.require_columns(covariate_names, "for --covariates")
    if extra_names := [name for name in categories if name not in covariate_names]:
        raise InputError(
            f"--categories names {format_list(extra_names)}, which --covariates does not."
        )
    if options.times is not None:
        arguments["times"] = _parse_times(options.times)
    if options.treatment_model is not None and options.treatment_model not in file.raw_frame:
        with suppress(ValueError):
            arguments["treatment_model"] = float(options.treatment_model)

    columns: dict[str, pd.Series] = {}
    for role in _SINGLE_COLUMN_ROLES:
        if isinstance(arguments.get(role), str):
            name = normalize_text(arguments[role])
            arguments[role] = name
            file.require_columns([name], f"for {format_flag(role)}")
            columns.setdefault(name, _parse_role_column(file, name, role))
    for name in covariate_names:
        if name not in columns:
            columns[name] = _parse_covariate(file, name, categories)
    arguments["data"] = pd.DataFrame(columns)
    return arguments


def _parse_times(arguments: list[str]) -> list[float]:
    """Parse the arguments of --times, which are numbers or durations such as "10 days"."""
    items = pd.Series(",".join(arguments).split(",")).str.strip()
    days = parse_durations(items)
    return parse_numbers("times", list(items.mask(days.notna(), days.map(str))))


def _parse_covariate(file: InputFile, name: str, categories: list[str]) -> pd.Series:
    values = file.parse_covariate(name, categories, "Or name the column in --categories.")
    # An estimator drops identifiers, but an effect is adjusted for every named covariate.
    if not file.is_categorical(name, categories) and find_identifier_columns(values.to_frame()):
        file.add_note(
            f"Warning: Column {name!r} looks like an identifier. If it is one, remove it from "
            "--covariates. If not, name it in --categories."
        )
    return values


def _parse_role_column(file: InputFile, name: str, role: str) -> pd.Series:
    raw_values = file.raw_frame[name]
    if role == "groups":
        return parse_labels(raw_values)
    if role == "outcome":
        days = parse_durations(raw_values)
        is_duration = days.notna()
        if is_duration.any():
            file.add_note(f"Read {name!r} as durations, in days.")
            numbers = parse_column(raw_values.mask(is_duration, ""), "number", file.decimal)
            return days.fillna(numbers)

    kind = infer_kind(raw_values)
    if kind == "boolean":
        return parse_column(raw_values, kind, file.decimal)
    if kind == "category":
        # A marker such as NA is a missing treatment or outcome, though it is a covariate's level.
        labels = raw_values.mask(is_missing(raw_values))
        if role == "treatment":
            return labels
        if role == "outcome" and not is_number_like(raw_values).any():
            if labels.nunique() == 2:
                positive_label = labels.dropna().max()
                file.add_note(
                    f"The outcome is the probability that {name!r} is {positive_label!r}."
                )
            return labels
    numbers = file.parse_numbers(name)
    if role == "treatment" and is_integer_valued(numbers):
        return numbers.astype("Int64")
    return numbers
