"""A continuous treatment, binned so that its overlap can be assessed as for discrete arms."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from splinehal.causal.study.sample import Study
from splinehal.data.coarsening import ValueGroups, group_values
from splinehal.data.durations import convert_durations_to_days
from splinehal.data.frames import convert_to_finite_floats
from splinehal.data.quantiles import compute_weighted_quantiles
from splinehal.exceptions import InputError, Phrase

# Bounds on the number of bins, and on the mean number of observations in a bin.
_MAX_BINS = 20
_MIN_BIN_SIZE = 25


@dataclass(frozen=True)
class Doses:
    """The dose of each row, and bins of similar total weight that end at `upper_edges`.

    A bin is a union of `groups`, whose means are the only doses that results may disclose.
    """

    values: np.ndarray
    weights: np.ndarray
    groups: ValueGroups
    upper_edges: np.ndarray

    def find_bins(self, doses: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.upper_edges[:-1], doses)

    @cached_property
    def length_scale(self) -> float:
        """The unit of extrapolation distance: half the mean absolute deviation from the median."""
        (median,) = compute_weighted_quantiles(self.values, self.weights, [0.5])
        return float(np.average(np.abs(self.values - median), weights=self.weights) / 2)

    @cached_property
    def is_assigned(self) -> np.ndarray:
        """The mask of the rows in each bin, of shape (n_bins, n_rows)."""
        return self.find_bins(self.values) == np.arange(len(self.upper_edges))[:, None]

    @cached_property
    def bin_labels(self) -> list[pd.Interval]:
        coarsened = self.groups.coarsen_values(self.values)
        return [
            pd.Interval(coarsened[mask].min(), coarsened[mask].max(), "both")
            for mask in self.is_assigned
        ]


def read_doses(study: Study) -> tuple[Study, Doses]:
    """Return the study with a float treatment column, which can hold any dose, and the doses."""
    label = f"The dose {study.treatment!r}"
    column = pd.Series(convert_durations_to_days(study.frame[study.treatment], label))
    if pd.api.types.infer_dtype(column) not in ("integer", "floating", "mixed-integer-float"):
        raise InputError(
            f"{label} must hold numbers.", ("For a treatment with levels, use ", Phrase.ATE, ".")
        )
    with study.row_map.translate_row_errors():
        values = convert_to_finite_floats(column, label)
    n_distinct = len(np.unique(values))
    if n_distinct < 3:
        raise InputError(
            f"{label} has only {n_distinct} values, and a curve needs 3.", ("Use ", Phrase.ATE, ".")
        )
    n_bins = int(np.clip(study.sampling.n_effective / _MIN_BIN_SIZE, 2, _MAX_BINS))
    groups = group_values(values, study.counts)
    group_indices = groups.find_groups(values)
    quantile_levels = np.arange(1, n_bins + 1) / n_bins
    last_groups = compute_weighted_quantiles(
        group_indices, study.normalized_weights, quantile_levels
    )
    bin_maxima = [values[group_indices == index].max() for index in last_groups]
    upper_edges = np.unique(np.r_[bin_maxima, values.max()])
    frame = study.frame.copy(deep=False)
    frame[study.treatment] = values
    return replace(study, frame=frame), Doses(values, study.normalized_weights, groups, upper_edges)
