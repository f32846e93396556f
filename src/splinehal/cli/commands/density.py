"""`splinehal density`: fits a joint density, or the conditional density of one column."""

import math
from typing import Any

import pandas as pd

from splinehal.cli.commands.base import FitCommand
from splinehal.cli.input_file import InputFile
from splinehal.cli.options.parsers import parse_bool_or_name, parse_support
from splinehal.estimators.density.conditional import HALConditionalDensity
from splinehal.estimators.density.estimator import HALDensity
from splinehal.estimators.density.outcomes import Support
from splinehal.exceptions import InputError, format_list


def fit_density(
    command: FitCommand,
    outcome_arguments: list[str] | None,
    covariate_arguments: list[str] | None,
    support_arguments: list[str] | None,
    center: str | None,
) -> None:
    covariate_names = command.assign_role_to_columns("--given", covariate_arguments)
    outcome_names = command.assign_role_to_columns("--outcome", outcome_arguments)
    if not outcome_names:
        outcome_names = command.get_default_outcomes()
    if covariate_names and len(outcome_names) > 1:
        raise InputError(
            "A density with --given is of one column. "
            f"Name one of {format_list(outcome_names)} in --outcome."
        )
    if center is not None and not covariate_names:
        raise InputError("--center applies only to a density with --given.")
    support: Any = parse_support(support_arguments) if support_arguments else None
    command.drop_missing_rows(outcome_names, "outcome")

    estimator: HALDensity | HALConditionalDensity
    first_outcome = outcome_names[0]
    with command.translate_diagnostics(y=f"the outcome {first_outcome!r}"):
        hint = "" if outcome_arguments else "Or choose the columns with --outcome or --ignore."
        data = pd.DataFrame(
            {name: command.file.parse_numbers(name, hint) for name in outcome_names}
        )
        if covariate_names:
            support = _get_outcome_support(support, first_outcome)
            estimator = HALConditionalDensity(
                center=parse_bool_or_name(center or "auto"),
                support=support,
                **command.estimator_params,
            )
            X = command.parse_covariates(covariate_names, axis_name=first_outcome)
            command.fit_estimator(estimator, X, data[first_outcome])
            data = data.join(X)
            fitted_supports = {first_outcome: estimator.support_}
        else:
            command.check_categories([])
            estimator = HALDensity(support=support, **command.estimator_params)
            command.fit_estimator(estimator, data)
            fitted_supports = estimator.support_
    _report_detected_bounds(command.file, fitted_supports, support)
    command.write_outputs(estimator, ", ".join(outcome_names), data)


def _get_outcome_support(support: Any, outcome: str) -> Any:
    """Return the bounds of `outcome`, which must be the only key if `support` is a dict."""
    if not isinstance(support, dict):
        return support
    if list(support) != [outcome]:
        raise InputError(
            f"--support names {format_list(support)}, but bounds only the outcome {outcome!r}."
        )
    return support[outcome]


def _report_detected_bounds(
    file: InputFile, fitted_supports: dict[str, Support], requested_support: Any
) -> None:
    """Add a note for each finite bound of a column whose support was not requested."""
    is_by_column = isinstance(requested_support, dict)
    for name, fitted_support in fitted_supports.items():
        requested_bounds = requested_support.get(name) if is_by_column else requested_support
        if requested_bounds is not None:
            continue
        for side, bound in zip(("lower", "upper"), fitted_support, strict=True):
            if math.isfinite(bound):
                file.add_note(
                    f"Took {bound:g} as the {side} bound of {name!r}, because its values "
                    "accumulate there. Set --support to choose other bounds."
                )
