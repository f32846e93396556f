"""Validates the user's table and the roles of its columns, and builds a `Study`."""

from typing import Any

import numpy as np
import pandas as pd

from splinehal.causal.study.arguments import parse_column_names
from splinehal.causal.study.options import StudyOptions
from splinehal.causal.study.row_map import RowMap
from splinehal.causal.study.sample import Study
from splinehal.data.alignment import check_alignment
from splinehal.data.column_learning import convert_numeric_text
from splinehal.data.durations import convert_durations_to_days
from splinehal.data.frames import (
    encode_clusters,
    has_column_names,
    validate_frame,
    validate_weights,
)
from splinehal.exceptions import Fragment, InputError, Parameter, format_list
from splinehal.inference.sampling import SamplingDesign
from splinehal.selection.row_allocation import RowAllocation, merge_duplicate_rows, split_counts
from splinehal.utils.validation import raise_for_invalid_rows

_MAX_LISTED_COLUMNS = 12


def read_study(
    data: Any, outcome: Any, treatment: Any, covariates: Any, options: StudyOptions
) -> Study:
    """Validate the arguments that all estimands share, and merge or split repeated rows."""
    if not has_column_names(data):
        raise InputError("data must be a pandas or polars frame, so that its columns have names.")
    frame = validate_frame(data)
    covariates = parse_column_names(covariates, "covariates")
    _check_roles(frame, outcome, treatment, covariates, options)
    outcome = str(outcome)
    treatment = str(treatment)
    check_alignment(
        data,
        "data",
        weights=options.weights,
        groups=options.groups,
        treatment_model=options.treatment_model,
    )
    frame[outcome] = convert_durations_to_days(frame[outcome], f"The outcome {outcome!r}")
    weights = _read_weights(_resolve_column(frame, options.weights), len(frame))
    clusters = encode_clusters(_resolve_column(frame, options.groups), len(frame))

    frame = convert_numeric_text(frame, covariates, weights > 0)
    is_used = _find_usable_rows(frame, treatment, covariates, weights, options.missing)
    frame = frame[is_used]
    weights = weights[is_used]
    if clusters is not None:
        clusters = np.unique(clusters[is_used], return_inverse=True)[1]

    outcomes = [frame[str(name)] for name in (outcome, options.event) if name is not None]
    allocation = _allocate_rows(
        frame[[treatment, *covariates]], outcomes, weights, clusters, options
    )
    row_map = RowMap(is_used, frame.index, weights, allocation)
    sampling = SamplingDesign(
        allocation.weights[row_map.is_study_row],
        options.weight_type == "frequency",
        None if clusters is None else clusters[row_map.sources],
    )
    study_frame = frame.iloc[row_map.sources]
    _check_not_constant(study_frame[treatment], "treatment")
    _check_not_constant(study_frame[outcome], "outcome")
    study = Study(study_frame, frame, row_map, outcome, treatment, covariates, sampling, options)
    with row_map.translate_row_errors():
        _ = study.numeric_covariates  # Encoding validates the covariates.
    return study


def _resolve_column(frame: pd.DataFrame, name_or_values: Any) -> Any:
    return frame[name_or_values] if isinstance(name_or_values, str) else name_or_values


def _read_weights(values: Any, n_rows: int) -> np.ndarray:
    """Validate weights, with errors that do not name `sample_weight`, which no estimand takes."""
    try:
        return validate_weights(values, n_rows)
    except InputError as error:
        message = tuple(map(_rename_sample_weight, error.message))
        raise type(error)(message, *error.args[1:]) from None


def _rename_sample_weight(fragment: Fragment) -> Fragment:
    text = str(fragment)
    return text.replace("sample_weight", "weight") if "sample_weight" in text else fragment


def _allocate_rows(
    X: pd.DataFrame,
    outcomes: list[pd.Series],
    weights: np.ndarray,
    clusters: np.ndarray | None,
    options: StudyOptions,
) -> RowAllocation:
    """Merge duplicated rows and, unless there are clusters, split counts among the folds."""
    allocation = merge_duplicate_rows(
        X, outcomes, weights, options.weight_type == "frequency", clusters
    )
    if clusters is not None:
        return allocation
    return split_counts(allocation, X, outcomes, options.cv, options.random_state)[0]


def _check_roles(
    frame: pd.DataFrame, outcome: Any, treatment: Any, covariates: list[str], options: StudyOptions
) -> None:
    """Check that each named column exists and has one role, unless the other is covariate."""
    assignments = [("outcome", outcome), ("treatment", treatment)]
    if options.event is not None:
        assignments.append(("event", options.event))
    assignments += [("covariates", name) for name in covariates]
    role_by_column: dict[str, str] = {}
    for role, value in assignments:
        if not np.isscalar(value):
            raise InputError((Parameter(role), " takes the name of one column of data."))
        name = str(value)
        first_role = role_by_column.setdefault(name, role)
        if first_role != role:
            raise InputError(
                (
                    f"{name!r} is given as both ",
                    Parameter(first_role),
                    " and ",
                    Parameter(role),
                    ".",
                ),
                ("Remove it from ", Parameter(role), "."),
            )
    for role in ("weights", "groups", "treatment_model"):
        value = getattr(options, role)
        if isinstance(value, str):
            first_role = role_by_column.get(value, "covariates")
            if first_role != "covariates":
                raise InputError(
                    (
                        f"{value!r} is given as both ",
                        Parameter(first_role),
                        " and ",
                        Parameter(role),
                        ".",
                    )
                )
            role_by_column[value] = role
    for name, role in role_by_column.items():
        if name not in frame:
            raise InputError(
                (f"data has no column {name!r} for ", Parameter(role), "."),
                f"It has {format_list(frame, _MAX_LISTED_COLUMNS)}.",
            )


def _check_not_constant(column: pd.Series, role: str) -> None:
    distinct_values = column.dropna().unique()
    if len(distinct_values) < 2:
        value = format_list(distinct_values) if len(distinct_values) else "missing"
        raise InputError(
            f"The {role} {column.name!r} is {value} in every row, so there is nothing to compare."
        )


def _find_usable_rows(
    frame: pd.DataFrame, treatment: str, covariates: list[str], weights: np.ndarray, missing: str
) -> np.ndarray:
    """Return the mask of rows with positive weight that the `missing` policy keeps."""
    is_used = weights > 0
    drop_option = Parameter("missing", "drop")
    if missing == "drop":
        is_used &= frame[[treatment, *covariates]].notna().all(axis=1).to_numpy()
        if not is_used.any():
            raise InputError("Every row lacks a covariate or the treatment, so none is left.")
    raise_for_invalid_rows(
        is_used & frame[treatment].isna().to_numpy(),
        f"The treatment {treatment!r} is missing",
        ("Fill it in, or set ", drop_option, " to leave those rows out."),
    )
    if missing == "error":
        for name in covariates:
            raise_for_invalid_rows(
                is_used & frame[name].isna().to_numpy(),
                f"The covariate {name!r} is missing",
                (
                    "Fill it in, or choose ",
                    Parameter("missing", "indicator"),
                    " or ",
                    drop_option,
                    ".",
                ),
            )
    return is_used
