"""Right-censored event times, truncated at the last time of interest and binned."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np
import pandas as pd

from splinehal.causal.study.arguments import parse_numbers
from splinehal.causal.study.sample import Study
from splinehal.data.frames import validate_numbers
from splinehal.exceptions import InputError, Parameter, format_list
from splinehal.utils.validation import raise_for_invalid_rows

_MAX_TIMES = 100
# The number of time bins, before bins with ties are split and `times` are added as edges.
_MAX_TIME_BINS = 400
_TIME_ORIGIN_HINT = "Measure time from the start of treatment."


@dataclass(frozen=True)
class FollowUp:
    """The end of each row's follow-up: an event, censoring, or else the last of `times`.

    `counts` is the number of independent observations in each row.
    """

    durations: np.ndarray
    is_event: np.ndarray
    is_censored: np.ndarray
    times: np.ndarray
    counts: np.ndarray

    @cached_property
    def bin_edges(self) -> np.ndarray:
        """The upper edge of each time bin: the distinct durations, subsampled, and `times`."""
        distinct_durations, codes = np.unique(self.durations, return_inverse=True)
        edge_indices = _select_edge_indices(np.bincount(codes, self.counts))
        return np.union1d(distinct_durations[edge_indices], self.times)

    @cached_property
    def exit_bins(self) -> np.ndarray:
        """The index of the time bin in which each row's follow-up ends."""
        return np.searchsorted(self.bin_edges, self.durations)


def _select_edge_indices(exit_counts: np.ndarray) -> list[int]:
    """Select bin edges among sorted distinct durations, which have `exit_counts` observations.

    Binning delays each exit to the upper edge of its bin, so censored observations stay at risk of
    the bin's later events. The relative error of its hazard is at most the fraction of the risk set
    that is delayed. Every `stride`-th duration is an edge, which without ties delays `stride - 1`
    observations. A bin that would delay more, and more than 1 / `_MAX_TIME_BINS` of its risk set,
    is split. The number of such splits is logarithmic in the number of observations.
    """
    n_durations = len(exit_counts)
    stride = ceil(n_durations / _MAX_TIME_BINS)
    earlier_counts = np.r_[0, exit_counts.cumsum()]
    edge_indices = []
    start = 0
    while start < n_durations:
        n_at_risk = earlier_counts[-1] - earlier_counts[start]
        max_delayed = max(stride - 1, n_at_risk / _MAX_TIME_BINS)
        stop = np.searchsorted(earlier_counts, earlier_counts[start] + max_delayed, "right")
        next_regular_edge = ceil(start / stride) * stride
        edge_index = min(int(stop) - 1, next_regular_edge, n_durations - 1)
        edge_indices.append(edge_index)
        start = edge_index + 1
    return edge_indices


def read_follow_up(study: Study) -> FollowUp:
    label = f"The time {study.outcome!r}"
    durations = validate_numbers(study.frame[study.outcome], label, study.n_rows)
    raise_for_invalid_rows(durations < 0, f"{label} is negative", _TIME_ORIGIN_HINT)
    is_event = _read_event_indicator(study.frame[str(study.options.event)])
    times = np.unique(parse_numbers(study.options.times, "times", _MAX_TIMES))
    horizon = times[-1]
    if horizon > durations.max():
        raise InputError(
            (
                Parameter("times"),
                f" has {horizon:g}, but no row was followed beyond {durations.max():g}.",
            ),
            "Choose an earlier time.",
        )
    if times[0] < 0:
        raise InputError(
            (Parameter("times"), f" has {times[0]:g}, which is negative."), _TIME_ORIGIN_HINT
        )
    return FollowUp(
        durations=durations.clip(max=horizon),
        is_event=is_event & (durations <= horizon),
        is_censored=~is_event & (durations < horizon),
        times=times,
        counts=study.counts,
    )


def _read_event_indicator(column: pd.Series) -> np.ndarray:
    label = f"The event {column.name!r}"
    raise_for_invalid_rows(column.isna().to_numpy(), f"{label} is missing", "Fill it in.")
    raise_for_invalid_rows(
        ~column.astype(object).isin([0, 1]).to_numpy(),
        f"{label} is not 0 or 1",
        f"It has {format_list(pd.unique(column))}: write 1 for an event and 0 for censoring.",
    )
    return column.to_numpy(bool)
