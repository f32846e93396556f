"""`splinehal hazard`: fits a model of event times."""

from typing import Any

import numpy as np
import pandas as pd

from splinehal.cli.commands.base import FitCommand
from splinehal.cli.options.fitting import EventOptions
from splinehal.data.columns import ColumnKind
from splinehal.estimators.survival.estimator import HALHazard
from splinehal.estimators.survival.events import events
from splinehal.estimators.survival.fit import TIME
from splinehal.exceptions import InputError
from splinehal.io.parsing import parse_column, parse_labels
from splinehal.io.strings import is_missing, normalize_text
from splinehal.io.type_inference import infer_kind


def fit_hazard(
    command: FitCommand,
    options: EventOptions,
    strata_arguments: list[str] | None,
    proportional: bool,
) -> None:
    if not np.isfinite(options.origin):
        raise InputError(f"--origin takes a finite number, not {options.origin}.")
    column_by_role = command.assign_optional_roles(
        time=options.time,
        event=options.event,
        entry=options.entry,
        subject=options.subject,
        mark=options.mark,
    )
    strata = command.assign_role_to_columns("--strata", strata_arguments)
    command.categories += strata
    censored = None if options.censored is None else normalize_text(options.censored)
    command.drop_missing_rows([column_by_role["time"]], "time")
    _drop_missing_events(command, column_by_role["event"], censored)

    subjects = {role: f"the {role} {name!r}" for role, name in column_by_role.items()}
    with command.translate_diagnostics(**subjects):
        y = _parse_events(command, column_by_role, censored, options.origin)
        covariate_names = [*command.get_unassigned_columns(), *strata]
        axis_name = None if TIME in covariate_names else TIME
        X = command.parse_covariates(covariate_names, axis_name=axis_name)
        estimator = HALHazard(
            proportional=proportional, strata=strata or None, **command.estimator_params
        )
        command.fit_estimator(estimator, X, y)
    command.write_outputs(estimator, column_by_role["time"], X if covariate_names else None)


def _drop_missing_events(command: FitCommand, name: str, censored: str | None) -> None:
    """Drop the rows whose event indicator is missing, unless missing means censored."""
    raw_values = command.file.raw_frame[name]
    missing_mask = is_missing(raw_values)
    missing_markers = raw_values[missing_mask]
    if censored is not None and (missing_markers == censored).any():
        return
    # Some files mark only the events. Dropping the other rows would remove all censoring.
    event_codes = raw_values[~missing_mask]
    if not missing_markers.empty and event_codes.nunique() == 1:
        raise InputError(
            f"The event {name!r} is {event_codes.iloc[0]!r} or missing in every row. If missing "
            f"means censored, set --censored {missing_markers.iloc[0]!r}. If not, delete those "
            "rows."
        )
    command.drop_missing_rows([name], "event")


def _parse_events(
    command: FitCommand, column_by_role: dict[str, str], censored: str | None, origin: float
) -> np.ndarray:
    """Return the structured array of `events` for the columns in `column_by_role`."""
    file = command.file
    arguments: dict[str, Any] = {"origin": origin}
    for role in ("entry", "time"):
        if role in column_by_role:
            arguments[role] = file.parse_numbers(column_by_role[role])
    arguments["event"], arguments["censored"] = _parse_event_and_censored(
        file.raw_frame[column_by_role["event"]], censored, file.decimal
    )
    file.warn_of_similar_levels(arguments["event"])
    if "subject" in column_by_role:
        arguments["subject"] = parse_labels(file.raw_frame[column_by_role["subject"]])
    if "mark" in column_by_role:
        is_event = events(**arguments)["event"]
        arguments["mark"] = _parse_marks(command, column_by_role["mark"], is_event)
    return events(**arguments)


def _parse_marks(command: FitCommand, name: str, is_event: np.ndarray) -> pd.Series:
    """Parse the marks of the rows in `is_event`, and ignore the values in other rows."""
    raw_values = command.file.raw_frame[name]
    raw_values = raw_values.where(is_event & ~is_missing(raw_values), "")
    if name in command.categories:
        # The remaining names in --categories must be covariates.
        command.categories.remove(name)
        return parse_labels(raw_values).astype("category")
    kind: ColumnKind = "number" if infer_kind(raw_values) == "number" else "category"
    return parse_column(raw_values, kind, command.file.decimal, "Or name it in --categories.")


def _parse_event_and_censored(
    raw_values: pd.Series, censored: str | None, decimal: str
) -> tuple[pd.Series, Any]:
    """Parse the event column and the argument of --censored as the same kind."""
    if censored is None:
        return _parse_event_codes(raw_values, decimal), None
    raw_censored = pd.Series([censored], dtype=raw_values.dtype)
    combined = pd.concat([raw_values, raw_censored]).rename(raw_values.name)
    if is_missing(combined).any() or infer_kind(raw_censored) != infer_kind(raw_values):
        labels = raw_values.mask(is_missing(raw_values) & (raw_values != censored))
        return labels.astype(object), censored
    codes = _parse_event_codes(combined, decimal)
    return codes.iloc[:-1], codes.tail(1).item()


def _parse_event_codes(raw_values: pd.Series, decimal: str) -> pd.Series:
    kind = infer_kind(raw_values)
    codes = parse_column(raw_values, "category" if kind == "date" else kind, decimal)
    return codes.astype(bool) if kind == "boolean" else codes
