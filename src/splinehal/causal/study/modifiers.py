"""The covariates on which a conditional effect or a treatment rule may depend."""

from typing import Any

from splinehal.causal.study.arguments import parse_column_names
from splinehal.causal.study.sample import Study
from splinehal.data.identifiers import find_identifier_columns
from splinehal.exceptions import DataWarning, InputError, Parameter, Phrase, format_list
from splinehal.utils.validation import warn_caller


def read_modifiers(study: Study, modifiers: Any) -> list[str]:
    if modifiers is None:
        names = _select_default_modifiers(study)
    else:
        names = parse_column_names(modifiers, "modifiers")
    unknown_names = [name for name in names if name not in study.covariates]
    if unknown_names:
        raise InputError(
            (
                Parameter("modifiers"),
                f" names {format_list(unknown_names)}, which ",
                Parameter("covariates"),
                " does not.",
            ),
            "Add it there, if it is known before treatment.",
        )
    if not names:
        raise InputError(
            "There are no modifiers for the effect to depend on.",
            ("Name at least one, or use ", Phrase.ATE, "."),
        )
    return names


def _select_default_modifiers(study: Study) -> list[str]:
    """Return the covariates except identifiers, which a saved model would disclose."""
    identifiers = find_identifier_columns(study.row_map.restore_rows(study.frame[study.covariates]))
    if identifiers:
        message = (
            f"Column {format_list(identifiers)} looks like an identifier, so it is not a modifier."
        )
        hint = ("To use it as one, name it in ", Parameter("modifiers"), ".")
        warn_caller(DataWarning(message, hint))
    return [name for name in study.covariates if name not in identifiers]
