"""Validates the arguments of a hazard's query methods, and converts them to curves and rows."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from splinehal.data.columns import format_level
from splinehal.data.durations import convert_durations_to_days
from splinehal.data.extrapolation import warn_of_extrapolation
from splinehal.data.frames import validate_numbers, validate_vector
from splinehal.data.imputation import Completions
from splinehal.data.schema import EncodedTable
from splinehal.estimators.arguments import validate_points, validate_quantile_levels
from splinehal.estimators.survival.inference import TARGETS, EventCurve
from splinehal.estimators.survival.population_hazard import PopulationHazard
from splinehal.estimators.survival.predict import CovariateIntervals
from splinehal.estimators.unknown_values import UnknownValueHandler
from splinehal.exceptions import InputError, Parameter, format_list
from splinehal.inference.averages import Population
from splinehal.inference.rowwise import Quantity
from splinehal.model.details import HazardDetails
from splinehal.model.fitted_model import FittedModel
from splinehal.selection.settings import check_option
from splinehal.utils.validation import map_row_positions

MAX_TIMES = 5000
# The limit on a query time, which keeps its square finite.
_MAX_TIME = 1e150
# The number of causes that an error message lists.
_MAX_LISTED_CAUSES = 20


class CurveQuery(NamedTuple):
    """A curve, and the rows at which to evaluate it, with their unknown values completed.

    `completions` and `labels` refer to the curves: one for each row, or for each subject.
    """

    curve: EventCurve
    encoded: EncodedTable
    completions: Completions
    labels: pd.Index


def build_curve(
    model: FittedModel,
    target: str,
    times: Any,
    q: Any = 0.5,
    cause: Any = None,
    terminal: Any = None,
) -> EventCurve:
    """Validate the arguments that define `target`. If `times` is None, it is the default grid."""
    check_option("target", target, TARGETS)
    if target in ("median", "quantile"):
        if times is not None or cause is not None:
            raise InputError(
                (
                    Parameter("target", target),
                    " takes neither ",
                    Parameter("times"),
                    " nor ",
                    Parameter("cause"),
                    ".",
                )
            )
        levels = 0.5 if target == "median" else q
        arguments = validate_quantile_levels(levels, allows_endpoints=False).ravel()
    else:
        arguments = _validate_times(model, times)
    causes = model.get_details(HazardDetails).causes
    if target == "incidence" and cause is None and causes is not None:
        listed_causes = format_list(causes, _MAX_LISTED_CAUSES)
        raise InputError(("An incidence needs a ", Parameter("cause"), f", among {listed_causes}."))
    is_mean_events = target == "mean_events"
    if terminal is not None and not is_mean_events:
        raise InputError((Parameter("terminal"), " applies only to the mean number of events."))
    if terminal is None:
        is_terminal = np.full(model.n_outputs, not is_mean_events)
    else:
        is_terminal = _build_cause_mask(causes, terminal, "terminal")
    if cause is not None:
        is_counted = _build_cause_mask(causes, cause, "cause")
    elif is_mean_events:
        is_counted = ~is_terminal
    else:
        is_counted = np.full(model.n_outputs, True)
    return EventCurve(model, target, arguments, is_counted, is_terminal)


def build_population_quantity(curve: EventCurve, population: Population, marginal: Any) -> Quantity:
    """Return the quantity whose mean over `population` is the population's value of `curve`."""
    check_option("marginal", marginal, (False, True, np.False_, np.True_))
    if curve.target in ("hazard", "cumulative_hazard"):
        return PopulationHazard(curve, population, bool(marginal))
    if marginal:
        raise InputError(
            (Parameter("marginal"), " applies only to a hazard or a cumulative hazard."),
        )
    return curve


def build_curve_query(
    handler: UnknownValueHandler, curve: EventCurve, frame: pd.DataFrame, entry: Any, subject: Any
) -> CurveQuery:
    """Encode `frame`, and attach to `curve` the covariate paths of `entry` and `subject`."""
    if entry is None:
        if subject is not None:
            raise InputError(
                ("A path needs ", Parameter("entry"), ": the time from which each row holds.")
            )
        encoded, completions = encode_completed_rows(handler, frame)
        return CurveQuery(curve, encoded, completions, frame.index)

    n_rows = len(frame)
    entry = convert_durations_to_days(entry, "entry")
    if np.ndim(entry) == 0:
        entry = np.full(n_rows, entry)
    entry_times = validate_numbers(entry, "entry", n_rows)
    if subject is None:
        subject_indices = np.arange(n_rows)
        labels = frame.index
    else:
        subject_indices, subjects = pd.factorize(validate_vector(subject, "subject", n_rows))
        labels = pd.Index(subjects, name="subject")
    encoded, row_completions = encode_completed_rows(handler, frame, subject_indices)
    first_rows = np.unique(subject_indices, return_index=True)[1]
    _, subject_completions = row_completions.select_rows(first_rows)
    sources = row_completions.sources
    # Each completion of a subject is a separate path.
    path_ids = subject_completions.starts[subject_indices[sources]] + row_completions.repeat_indices
    with map_row_positions(sources):
        intervals = CovariateIntervals.from_starts(entry_times[sources], path_ids)
    curve = replace(curve, covariate_intervals=intervals)
    return CurveQuery(curve, encoded, subject_completions, labels)


def encode_completed_rows(
    handler: UnknownValueHandler, frame: pd.DataFrame, subject_indices: np.ndarray | None = None
) -> tuple[EncodedTable, Completions]:
    """Complete the unknown values of `frame`, encode the result, and warn of extrapolation."""
    schema = handler.model.schema
    completions = handler.complete_rows(frame, subject_indices)
    with map_row_positions(completions.sources):
        encoded = schema.encode(completions.frame)
        warn_of_extrapolation(schema, encoded)
    return encoded, completions


def _validate_times(model: FittedModel, times: Any) -> np.ndarray:
    """Return `times` in days. None is the cell edges, which are dense where events are frequent."""
    origin = model.get_details(HazardDetails).time_origin
    if times is None:
        times = model.axes[0].edges[1:]
    times = validate_points(convert_durations_to_days(times, "times"), "times")
    if times.size > MAX_TIMES or not ((times >= origin) & (times < _MAX_TIME)).all():
        expected = f"up to {MAX_TIMES:,} finite numbers from {origin:g} on"
        raise InputError((Parameter("times"), f" must be {expected}."))
    return times.ravel()


def _build_cause_mask(causes: np.ndarray | None, labels: Any, parameter_name: str) -> np.ndarray:
    """Return the mask of the model's `causes` that are among `labels`."""
    parameter = Parameter(parameter_name)
    if causes is None:
        raise InputError(("The model has one kind of event, so leave out ", parameter, "."))
    cause_names = [format_level(cause) for cause in causes]
    requested_names = [format_level(label) for label in np.atleast_1d(np.array(labels, object))]
    if not set(requested_names) <= set(cause_names):
        listed_causes = format_list(causes, _MAX_LISTED_CAUSES)
        raise InputError((parameter, f" must be among {listed_causes}, not {labels!r}."))
    return np.isin(cause_names, requested_names)
