"""Renders the library's errors and warnings with flags, column names and row numbers."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from itertools import count
from typing import Any

import numpy as np

from splinehal.cli.options.common import DialectOptions
from splinehal.cli.options.effect import EffectOptions
from splinehal.cli.options.fitting import EventOptions, FamilyOptions, ModelOptions, RowOptions
from splinehal.cli.options.parsers import format_flag
from splinehal.cli.options.prediction import QueryOptions
from splinehal.exceptions import (
    DataWarning,
    Diagnostic,
    Fragment,
    InputError,
    Parameter,
    Phrase,
    RowReference,
)

# Converts zero-based row positions into text such as "in data row 3 of data.csv".
RowFormatter = Callable[[np.ndarray], str]

_OPTION_GROUPS = (
    DialectOptions,
    EventOptions,
    FamilyOptions,
    ModelOptions,
    QueryOptions,
    RowOptions,
    EffectOptions,
)
# The other flags that have the name of a Python parameter.
_UNGROUPED_OPTIONS = (
    "better",
    "center",
    "estimand",
    "fs",
    "level",
    "modifiers",
    "proportional",
    "reference",
    "scale",
    "simultaneous",
    "strata",
    "support",
    "treated",
)
FLAG_BY_PARAMETER = {
    **{field.name: format_flag(field.name) for group in _OPTION_GROUPS for field in fields(group)},
    **{name: format_flag(name) for name in _UNGROUPED_OPTIONS},
    "sample_weight": "--weights",
}
# These flags take no value: they are True if present.
_SWITCHES = ("inverse_variance", "proportional", "restricted_mean", "simultaneous", "verbose")

TEXT_BY_PHRASE = {
    Phrase.COVARIATE_TABLE: "the input table",
    Phrase.REGRESSOR: "another --family",
    Phrase.ATE: "effect ate",
    Phrase.DOSE_RESPONSE: "effect dose-response",
    Phrase.MISSING: "missing",
    Phrase.SUPPORT_SYNTAX: "LOW,HIGH with LOW below HIGH",
    Phrase.KNOT_COUNT_EXAMPLE: "1=32,2=16,age=8",
    Phrase.CV_ALTERNATIVES: " in total",
    Phrase.RANDOMIZED_DOSE: "Leave out --treatment-model.",
    Phrase.ALLOW_NONPROPORTIONAL: "Leave out --proportional.",
    Phrase.CHECK_EVENT_ARGUMENTS: "Check --time and --event.",
    Phrase.CONVERT_COLUMN: "Name it in --ignore or --categories.",
    Phrase.CONVERT_NUMERIC_TEXT: "Name it in --ignore or --categories.",
    Phrase.KEEP_IDENTIFIER: "To use it, name it in --terms or --categories.",
    Phrase.DROP_OR_RENAME_COLUMN: "Rename it, or name it in --ignore.",
    Phrase.REDUCE_DENSITY_COLUMNS: "Name at most three in --outcome, or use --given.",
}


def format_diagnostic(
    diagnostic: Diagnostic,
    subjects: Mapping[str, str] | None = None,
    format_rows: RowFormatter | None = None,
) -> str:
    """Render `diagnostic` for a user of the command. String fragments are never rewritten.

    `subjects` maps a parameter that holds data to a description of its column, such as
    `{"y": "the outcome 'cost'"}`. The description is used if the parameter starts the message or
    has no flag.
    """
    fragment_indices = count()

    def format_fragment(fragment: Fragment) -> str:
        is_first = next(fragment_indices) == 0
        if isinstance(fragment, Parameter):
            return _format_parameter(fragment, subjects or {}, is_first)
        if isinstance(fragment, Phrase):
            text = TEXT_BY_PHRASE[fragment]
            return _capitalize(text) if is_first and fragment is Phrase.COVARIATE_TABLE else text
        if isinstance(fragment, RowReference) and format_rows is not None:
            return format_rows(fragment.positions)
        return str(fragment)

    return diagnostic.render(format_fragment)


@contextmanager
def translate_diagnostics(
    subjects: Mapping[str, str] | None = None,
    format_rows: RowFormatter | None = None,
    on_data_warning: Callable[[str], None] | None = None,
) -> Iterator[None]:
    """Apply `format_diagnostic` to the errors and warnings of the block.

    `on_data_warning` is called with the rendered text of each `DataWarning`.
    """
    show_warning = warnings.showwarning

    def show_translated_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        if isinstance(message, Diagnostic):
            text = format_diagnostic(message, subjects, format_rows)
            if on_data_warning is not None and isinstance(message, DataWarning):
                on_data_warning(text)
            message = text
        show_warning(message, *args, **kwargs)

    warnings.showwarning = show_translated_warning
    try:
        yield
    except InputError as error:
        raise InputError(format_diagnostic(error, subjects, format_rows)) from None
    finally:
        warnings.showwarning = show_warning


def _format_parameter(parameter: Parameter, subjects: Mapping[str, str], is_first: bool) -> str:
    flag = FLAG_BY_PARAMETER.get(parameter.name)
    value = parameter.value
    if value is ... and parameter.name in subjects:
        if is_first:
            return _capitalize(subjects[parameter.name])
        if flag is None:
            return subjects[parameter.name]
    if flag is None:
        return str(parameter)
    is_switch = parameter.name in _SWITCHES
    if value is ... or (is_switch and value is True):
        return flag
    if value is None or (is_switch and value is False):
        return f"no {flag}"
    return f"{flag} {_format_value(value)}"


def _format_value(value: object) -> str:
    """Format `value` in the syntax of a flag's argument."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, str):
        is_word = value.replace("_", "").replace("-", "").isalnum()
        return value if is_word else repr(str(value))
    if isinstance(value, Mapping):
        return ",".join(f"{key}={_format_value(item)}" for key, item in value.items())
    if isinstance(value, list | tuple | np.ndarray):
        return ",".join(map(_format_value, value))
    return str(value)


def _capitalize(text: str) -> str:
    """Unlike `str.capitalize`, keep the case of any column name in `text`."""
    return text[:1].upper() + text[1:]
