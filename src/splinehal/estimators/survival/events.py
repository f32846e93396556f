"""Validation of time-to-event outcomes, and their conversion to at-risk intervals."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from splinehal.data.alignment import check_alignment
from splinehal.data.columns import format_level
from splinehal.data.containers import MAX_EXACT_INTEGER, convert_to_array
from splinehal.data.durations import convert_durations_to_days
from splinehal.data.frames import convert_to_finite_floats, validate_numbers, validate_vector
from splinehal.exceptions import InputError, Parameter, Phrase, TooLargeError, format_list
from splinehal.utils.validation import raise_for_invalid_rows

MAX_CAUSES = 20


def events(
    time: Any,
    event: Any = None,
    *,
    entry: Any = None,
    subject: Any = None,
    mark: Any = None,
    censored: Any = None,
    origin: Any = 0.0,
) -> np.ndarray:
    """Build the outcome `y` of a `HALHazard`.

    Parameters
    ----------
    time : array-like of shape (n_rows,)
        The time at which each row stops being at risk. Timedeltas are converted to days, here and
        in `entry` and `origin`.
    event : array-like of shape (n_rows,), default=None
        The status at `time`: booleans, 0 and 1, or 0 and an integer for each cause. Any other
        coding requires `censored`. If None, every row ends in an event.
    entry : array-like of shape (n_rows,), default=None
        The time at which each row starts being at risk. If None, it is `origin`.
    subject : array-like of shape (n_rows,), default=None
        The subject of each row. The intervals of one subject must not overlap. If None, each row
        is a different subject.
    mark : array-like of shape (n_rows,), default=None
        A label or a number that is observed with each event. Labels are treated as causes. It is
        ignored in censored rows.
    censored : scalar, default=None
        The value of `event` that means no event. If None, it is 0 or False.
    origin : float or timedelta, default=0.0
        The earliest possible time.

    Returns
    -------
    y : structured ndarray of shape (n_rows,)
        The first two fields are `event` (bool) and `time` (float), as in scikit-survival. The
        fields `cause`, `entry`, `subject`, `mark` and `origin` are present where they apply.

    Raises
    ------
    InputError
        If the coding of `event` is ambiguous, a value is missing, a time precedes its `entry` or
        `origin`, or the intervals of one subject overlap.

    Examples
    --------
    >>> import splinehal as sh
    >>> y = sh.events([5.0, 8.0, 3.0], [1, 0, 1])
    >>> y["event"].tolist()
    [True, False, True]

    Competing causes with text labels and delayed entry:

    >>> status = ["relapse", "alive", "death"]
    >>> y = sh.events([5.0, 8.0, 3.0], status, entry=[0, 2, 1], censored="alive")
    >>> y.dtype.names
    ('event', 'time', 'cause', 'entry')
    """
    if np.ndim(time) == 0 or not len(time):
        raise InputError((Parameter("time"), " must hold a number for each row."))
    check_alignment(time, "time", event=event, entry=entry, subject=subject, mark=mark)
    n_rows = len(time)
    fields = {"event": np.ones(n_rows, bool), "time": _parse_times(time, "time", n_rows)}
    if event is not None:
        fields |= _parse_event(_parse_vector(event, "event", n_rows), censored)
    if entry is not None:
        _check_length(entry, "entry", n_rows)
        fields["entry"] = _parse_times(entry, "entry", n_rows)
    if subject is not None:
        fields["subject"] = _parse_vector(subject, "subject", n_rows)
    if mark is not None:
        fields |= _parse_mark(mark, fields["event"], fields.get("cause"))
    origin = _parse_times([origin], "origin", 1).item()
    if origin != 0:
        fields["origin"] = np.full(n_rows, origin)
    y = np.empty(n_rows, [(name, values.dtype) for name, values in fields.items()])
    for name, values in fields.items():
        y[name] = values
    parse_events(y, n_rows)  # Validates the order of the times.
    return y


def _parse_times(values: Any, name: str, n_rows: int) -> np.ndarray:
    """Return one finite time for each row, with timedeltas in days."""
    return validate_numbers(convert_durations_to_days(values, name), name, n_rows)


def _check_length(values: Any, name: str, n_rows: int) -> None:
    if np.shape(values)[:1] != (n_rows,):
        time_length = (Parameter("time"), f" has {n_rows} values")
        raise InputError((*time_length, ", and ", Parameter(name), " must have one for each."))


def _parse_vector(values: Any, name: str, n_rows: int) -> np.ndarray:
    _check_length(values, name, n_rows)
    return validate_vector(values, name, n_rows)


def _parse_event(event: np.ndarray, censored: Any) -> dict[str, np.ndarray]:
    """Return the field "event" and, if there are several causes, the field "cause"."""
    codes, distinct = pd.factorize(pd.Series(event).infer_objects())
    labels = np.asarray(distinct)
    if labels.dtype.kind == "f":
        labels = _convert_event_codes_to_integers(labels)
    if censored is None:
        _check_standard_coding(labels)
        censored = 0
    is_censored = np.array(
        [label == censored or format_level(label) == format_level(censored) for label in labels]
    )
    if not is_censored.any() and format_level(censored) not in ("0", "False"):
        raise InputError(
            (
                Parameter("censored", censored),
                " is not among the values of ",
                Parameter("event"),
                f", {format_list(labels)}.",
            ),
            ("If no row is censored, set ", Parameter("censored", 0), "."),
        )
    fields = {"event": ~is_censored[codes]}
    if (~is_censored).sum() > 1:
        fields["cause"] = labels[codes]
    return fields


def _convert_event_codes_to_integers(labels: np.ndarray) -> np.ndarray:
    if (labels == labels.round()).all() and np.abs(labels).max() < MAX_EXACT_INTEGER:
        return labels.astype(int)
    raise InputError(
        (
            Parameter("event"),
            f" must hold booleans, integers or labels, but has {format_list(labels, 3)}.",
        ),
        Phrase.CHECK_EVENT_ARGUMENTS,
    )


def _check_standard_coding(labels: np.ndarray) -> None:
    """Raise `InputError` unless 0 or False unambiguously means censored among `labels`."""
    if labels.dtype.kind == "b":
        return
    if labels.dtype.kind in "iu" and (labels.min() == 0 or set(labels) == {1}):
        return
    values = format_list(sorted(labels, key=str))
    raise InputError(
        (Parameter("event"), f" has the values {values}, and any of them could mean censored."),
        (
            "Set ",
            Parameter("censored"),
            " to that value, or set ",
            Parameter("censored", 0),
            " if no row is censored.",
        ),
    )


def _parse_mark(
    mark: Any, is_event: np.ndarray, cause_labels: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Return the field "mark" for numbers, or the field "cause" for labels, which split causes."""
    is_categorical = str(getattr(mark, "dtype", "")).lower().startswith("cat")
    values = pd.Series(convert_to_array(mark, "mark").astype(object).ravel())
    _check_length(values, "mark", len(is_event))
    raise_for_invalid_rows(
        is_event & values.isna(), (Parameter("mark"), " is missing for an event"), "Fill it in."
    )
    values = values.where(is_event).infer_objects()
    if values.dtype.kind in "fiu" and not is_categorical:
        return {"mark": convert_to_finite_floats(values, "mark")}
    labels = values.map(format_level)
    if cause_labels is not None:
        labels = pd.Series(cause_labels).map(format_level) + ":" + labels
    return {"cause": labels.to_numpy(object)}


@dataclass(frozen=True)
class RiskIntervals:
    """The interval (entry, exit] in which each row is at risk, and its event.

    Attributes
    ----------
    entry, exit : ndarray of shape (n_rows,)
        The ends of each interval.
    event_times : ndarray of shape (n_rows,)
        The time of the event, if the row has one. It equals `exit` unless ties were spread.
    cause_indices : ndarray of shape (n_rows,)
        The index of the cause of the event, or -1 for a censored row.
    n_causes : int
        The number of causes.
    """

    entry: np.ndarray
    exit: np.ndarray
    event_times: np.ndarray
    cause_indices: np.ndarray
    n_causes: int

    def __getitem__(self, rows: np.ndarray) -> "RiskIntervals":
        return RiskIntervals(
            self.entry[rows],
            self.exit[rows],
            self.event_times[rows],
            self.cause_indices[rows],
            self.n_causes,
        )


@dataclass(frozen=True)
class EventHistory:
    """A validated time-to-event outcome. Each array has the shape (n_rows,).

    Attributes
    ----------
    entry, exit : ndarray
        The ends of the interval in which the row is at risk.
    is_event : ndarray
        Whether the interval ends in an event.
    cause_labels : ndarray or None
        The cause of each event, if there are several causes.
    subjects : ndarray or None
        The index of the subject.
    marks : ndarray or None
        The numeric mark of each event.
    has_next_interval : ndarray
        Whether another interval of the same subject starts at `exit`.
    is_continuation : ndarray
        Whether another interval of the same subject ends at `entry`.
    origin : float
        The earliest possible time.
    """

    entry: np.ndarray
    exit: np.ndarray
    is_event: np.ndarray
    cause_labels: np.ndarray | None
    subjects: np.ndarray | None
    marks: np.ndarray | None
    has_next_interval: np.ndarray
    is_continuation: np.ndarray
    origin: float

    def __getitem__(self, rows: np.ndarray) -> "EventHistory":
        arrays: dict[str, Any] = {
            name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, **arrays)

    def get_outcome_vectors(self) -> list[np.ndarray]:
        """Return the vectors in which two rows must agree to have the same outcome."""
        vectors = (
            self.exit,
            self.entry,
            self.is_event,
            self.cause_labels,
            self.marks,
            self.has_next_interval,
        )
        return [vector for vector in vectors if vector is not None]

    def find_causes(self, is_used: np.ndarray) -> np.ndarray | None:
        """Return the sorted causes of the events in the rows `is_used`, or None if unlabeled."""
        is_used_event = self.is_event & is_used
        if not is_used_event.any():
            raise InputError(
                f"There are no events: all {is_used.sum():,} rows are censored.",
                ("Check the values of ", Parameter("event"), " and ", Parameter("censored"), "."),
            )
        if self.cause_labels is None:
            return None
        causes = np.asarray(pd.factorize(self.cause_labels[is_used_event], sort=True)[1])
        if len(causes) > MAX_CAUSES:
            raise TooLargeError(
                f"There are {len(causes):,} event types, and the limit is {MAX_CAUSES}.",
                ("Merge some of them. ", Phrase.CHECK_EVENT_ARGUMENTS),
            )
        return causes

    def find_recurrent_causes(
        self, causes: np.ndarray | None, is_used: np.ndarray
    ) -> list[bool] | None:
        """Return, for each cause, whether a subject is ever at risk again after such an event.

        The result is None if no subject has more than one event.
        """
        if self.subjects is None:
            return None
        intervals = self.build_risk_intervals(causes, is_used)
        subjects = self.subjects[is_used]
        if np.bincount(subjects, intervals.cause_indices >= 0).max() < 2:
            return None
        earlier_rows, _ = _find_consecutive_rows(intervals.entry, intervals.exit, subjects)
        return np.isin(
            np.arange(intervals.n_causes), intervals.cause_indices[earlier_rows]
        ).tolist()

    def build_risk_intervals(self, causes: np.ndarray | None, is_used: np.ndarray) -> RiskIntervals:
        """Return the intervals of the rows `is_used`, with events coded as indices in `causes`."""
        cause_indices = np.zeros(len(is_used), int)
        if causes is not None:
            if self.cause_labels is None:
                model_causes = f"The model has the causes {format_list(causes)}"
                raise InputError((model_causes, ", and ", Parameter("y"), " has none."))
            cause_indices = pd.Index(causes).get_indexer(self.cause_labels)
            raise_for_invalid_rows(
                is_used & self.is_event & (cause_indices < 0),
                "The cause is unknown",
                f"The model has {format_list(causes)}.",
            )
        n_causes = 1 if causes is None else len(causes)
        cause_indices = np.where(self.is_event, cause_indices, -1)
        return RiskIntervals(self.entry, self.exit, self.exit, cause_indices, n_causes)[is_used]


def parse_events(y: Any, n_rows: int | None) -> EventHistory:
    """Validate `y`, which is a result of `events` or a structured array of scikit-survival."""
    names = getattr(getattr(y, "dtype", None), "names", None)
    if not names or len(names) < 2 or y.dtype[0].kind != "b" or y.ndim != 1:
        raise InputError(
            (
                Parameter("y"),
                " must come from splinehal.events(time, event), or be a structured array with a "
                "boolean event first and a time second.",
            )
        )
    exit_times = _parse_times(y[names[1]], "time", len(y) if n_rows is None else n_rows)
    optional_fields = {name: y[name] for name in names[2:]}
    origin = _parse_times(optional_fields.get("origin", np.zeros(len(y))), "origin", len(y))
    entry_times = _parse_times(optional_fields.get("entry", origin), "entry", len(y))
    _check_time_order(origin, entry_times, exit_times)
    subjects = optional_fields.get("subject")
    has_next_interval = np.zeros(len(y), bool)
    is_continuation = np.zeros(len(y), bool)
    if subjects is not None:
        subjects = pd.factorize(subjects, sort=True)[0]
        earlier_rows, later_rows = _find_consecutive_rows(entry_times, exit_times, subjects)
        gaps = entry_times[later_rows] - exit_times[earlier_rows]
        _raise_for_overlaps(np.r_[earlier_rows[gaps < 0], later_rows[gaps < 0]], len(y))
        has_next_interval[earlier_rows] = gaps == 0
        is_continuation[later_rows] = gaps == 0
    return EventHistory(
        entry_times,
        exit_times,
        y[names[0]],
        optional_fields.get("cause"),
        subjects,
        optional_fields.get("mark"),
        has_next_interval,
        is_continuation,
        float(origin.min()),
    )


def _check_time_order(origin: np.ndarray, entry_times: np.ndarray, exit_times: np.ndarray) -> None:
    description = " is before the origin" if origin.any() else " is negative"
    for name, times in (("time", exit_times), ("entry", entry_times)):
        raise_for_invalid_rows(
            times < origin,
            (Parameter(name), description),
            ("Correct it, or set an earlier ", Parameter("origin"), "."),
        )
    raise_for_invalid_rows(
        exit_times < entry_times,
        (Parameter("time"), " is before ", Parameter("entry")),
        "Correct those rows, or leave them out.",
    )


def _find_consecutive_rows(
    entry_times: np.ndarray, exit_times: np.ndarray, subjects: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the earlier and the later row of each pair of consecutive intervals of a subject."""
    sort_order = np.lexsort([exit_times, entry_times, subjects])
    is_same_subject = np.diff(subjects[sort_order]) == 0
    return sort_order[:-1][is_same_subject], sort_order[1:][is_same_subject]


def _raise_for_overlaps(overlapping_rows: np.ndarray, n_rows: int) -> None:
    raise_for_invalid_rows(
        np.bincount(overlapping_rows, minlength=n_rows) > 0,
        "The intervals of one subject overlap",
        (
            "Give each row's start in ",
            Parameter("entry"),
            ". For related subjects, or a time scale that restarts at each event, use ",
            Parameter("groups"),
            " in place of ",
            Parameter("subject"),
            ".",
        ),
    )
