"""Prepares the continuous outcomes of a density for fitting: supports, ties and axes."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from splinehal.data.axes import Axis, build_axis_column
from splinehal.data.axis_sample import AxisSample, is_shared_value
from splinehal.data.coarsening import group_values
from splinehal.data.columns import UNBOUNDED, Column
from splinehal.data.frames import validate_numbers
from splinehal.estimators.context import FitContext
from splinehal.estimators.density.bounds import detect_bounds
from splinehal.estimators.density.point_masses import measure_point_mass_widths
from splinehal.estimators.density.support import (
    check_density_outcome,
    drop_distant_bounds,
    estimate_tail_scales,
)
from splinehal.estimators.density.ties import spread_ties
from splinehal.estimators.inputs import FitInputs
from splinehal.estimators.observations import allocate_observations
from splinehal.estimators.training import TrainingData
from splinehal.exceptions import InputError, Parameter, format_list

# The lower and the upper bound of an outcome, with infinity for no bound.
Support = tuple[float, float]


def allocate_outcomes(
    context: FitContext, inputs: FitInputs, supports: Mapping[str, Support | None]
) -> tuple[FitInputs, dict[str, Support]]:
    """Check the outcomes, make the rows independent, and detect each support that is None."""
    for name, support in supports.items():
        values = validate_numbers(inputs.frame[name], f"Column {name!r}", len(inputs.frame))
        check_density_outcome(name, values, inputs.is_used, support or UNBOUNDED)
        inputs = inputs.with_column(name, values[inputs.is_used])
    inputs = allocate_observations(context, inputs, [])
    return inputs, {
        name: support or _detect_support(inputs, name) for name, support in supports.items()
    }


def spread_outcomes(
    inputs: FitInputs, supports: Mapping[str, Support]
) -> tuple[FitInputs, dict[str, AxisSample]]:
    """Return `inputs` with the ties of each outcome spread, and the sample of each outcome."""
    weights = inputs.used_weights
    counts = inputs.used_counts
    samples = {}
    for name, support in supports.items():
        values = _get_used_values(inputs, name)
        groups = group_values(values, counts)
        spread_values = spread_ties(
            values, weights, groups, partial(_rank_columns, inputs), support
        )
        sample = AxisSample.from_groups(groups, values, spread_values, weights)
        is_shared = is_shared_value(groups, values)
        widths = measure_point_mass_widths(values, sample.values, is_shared, support)
        samples[name] = replace(sample, point_mass_widths=widths)
        inputs = inputs.with_column(name, sample.values)
    return inputs, samples


def build_untied_sample(inputs: FitInputs, values: np.ndarray) -> AxisSample:
    """Build the sample of `values`, which derive from an outcome whose ties are already spread."""
    groups = group_values(values, inputs.used_counts)
    return AxisSample.from_groups(groups, values, values, inputs.used_weights)


def build_outcome_column(name: str, sample: AxisSample, support: Support) -> Column:
    return build_axis_column(name, sample, drop_distant_bounds(sample, support))


def create_outcome_axis(
    training: TrainingData, name: str, sample: AxisSample, support: Support, min_cells: int
) -> Axis:
    """Create the axis of the outcome `name` in `training`, with its tails and point masses."""
    axis = training.create_axis(
        name, sample.coarse_values, sample.weights, min_cells, is_outcome=True
    )
    return replace(
        axis,
        tails=estimate_tail_scales(sample, drop_distant_bounds(sample, support)),
        support=support,
        point_mass_widths=sample.point_mass_widths,
    )


def build_quadrature_error(names: Iterable[str]) -> InputError:
    """Build the error for a density that the finest quadrature cannot integrate accurately."""
    return InputError(
        f"Quadrature for the density of {format_list(names)} did not converge: the density is too "
        "narrow, as when one column nearly determines another.",
        ("Remove such a column, or omit ", Parameter("terms"), " and ", Parameter("support"), "."),
    )


def _detect_support(inputs: FitInputs, name: str) -> Support:
    values = _get_used_values(inputs, name)
    if inputs.clusters is not None:
        ranges = pd.Series(values).groupby(inputs.clusters[inputs.is_used]).agg(["min", "max"])
        # A value that is constant within each cluster is one observation per cluster.
        if ranges["min"].equals(ranges["max"]):
            return detect_bounds(ranges["min"].to_numpy(), np.ones(len(ranges)))
    return detect_bounds(values, inputs.used_counts)


def _rank_columns(inputs: FitInputs) -> np.ndarray:
    """Return dense ranks of shape (n_columns, n_used_rows), with the columns sorted by name."""
    ranks = []
    for name in sorted(inputs.frame):
        values = inputs.frame[name][inputs.is_used]
        if values.dtype == object:
            values = values.astype(str)
        ranks.append(pd.factorize(values, sort=True)[0])
    return np.array(ranks)


def _get_used_values(inputs: FitInputs, name: str) -> np.ndarray:
    return inputs.frame[name].to_numpy()[inputs.is_used]
