"""The summaries of a density and of a conditional density."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from splinehal.data.axes import Axis
from splinehal.display import fit_summary
from splinehal.display.evaluation_rows import build_typical_row, describe_typical_row
from splinehal.display.labels import format_values
from splinehal.display.peaks import find_peak_indices
from splinehal.display.summary import Block, Summary, Table
from splinehal.estimators.density.display_data import (
    GRID_LEVELS,
    N_DRAWS,
    QUANTILE_LEVELS,
    build_outcome_grid,
    draw_fixed_sample,
    rank_quantile_profiles,
)
from splinehal.estimators.density.point_mass_display import (
    compute_point_mass_probability,
    find_narrow_point_masses,
    find_point_masses,
    is_far_from_peaks,
    is_outside_peaks,
)
from splinehal.exceptions import format_count, format_list
from splinehal.model.details import DensityDetails, get_standardizing_models
from splinehal.model.fitted_model import FittedModel

if TYPE_CHECKING:
    from splinehal.estimators.density.conditional import HALConditionalDensity
    from splinehal.estimators.density.estimator import HALDensity

_IMPORTANCE_COLUMNS = ["column", "change", "lowest_at", "highest_at", "least_iqr", "greatest_iqr"]


def build_density_summary(estimator: "HALDensity") -> Summary:
    model = estimator.model_
    names = sorted(column.name for column in model.schema.columns)
    description = None
    if model.get_details(DensityDetails).is_chain:
        description = f"a chain of {len(names)} densities, each given the columns before it"
    sample_size = fit_summary.describe_sample_size(model, estimator.weight_type)
    blocks: list[Block] = [
        f"Density of {format_list(names, fit_summary.MAX_LISTED_NAMES)}: {sample_size}.",
        *_build_bound_blocks(_get_axes_by_column(model)),
        *fit_summary.build_selection_blocks(model, description),
    ]
    if len(names) == 1:
        blocks.append(_build_quantile_table(estimator, f"Quantiles of {names[0]}"))
        blocks.extend(_build_point_mass_blocks(estimator, f"Point masses of {names[0]}"))
        blocks.extend(_build_peak_blocks(estimator))
    else:
        sample = draw_fixed_sample(estimator)
        blocks.append(_build_marginal_quantile_table(sample))
        blocks.extend(_build_marginal_point_mass_blocks(model, sample))
    return Summary(tuple(blocks))


def build_conditional_density_summary(estimator: "HALConditionalDensity", outcome: str) -> Summary:
    model = estimator.model_
    description = fit_summary.describe_selected_model(model)
    phrases = ("around a fitted mean", "with a fitted scale")
    for phrase, submodel in zip(phrases, get_standardizing_models(model), strict=True):
        if submodel is not None:
            description += f", {phrase} of {format_count(len(submodel.spline.terms), 'term')}"
    row = build_typical_row(model)
    subject = f"{outcome} at {describe_typical_row(model) or 'every row'}"
    data_size = fit_summary.describe_data_size(model, estimator.weight_type)
    return Summary(
        (
            f"Conditional density of {outcome!r}: {data_size}.",
            *_build_bound_blocks({outcome: model.axes[0]}),
            *fit_summary.build_column_type_blocks(model),
            *fit_summary.build_selection_blocks(model, description),
            *_build_importance_blocks(estimator, outcome),
            _build_quantile_table(estimator, f"Quantiles of {subject}", row),
            *_build_point_mass_blocks(estimator, f"Point masses of {subject}", row),
            *fit_summary.build_coefficient_blocks(
                model, estimator.coef_table, "change in log density"
            ),
        )
    )


def _get_axes_by_column(model: FittedModel) -> dict[str, Axis]:
    factors = model.get_details(DensityDetails).conditional_factors or (model,)
    return {
        factor.schema.columns[axis.variable].name: axis
        for factor in factors
        for axis in factor.axes
    }


def _build_bound_blocks(axes_by_column: dict[str, Axis]) -> Iterator[str]:
    """Yield a sentence for each column that has a finite bound."""
    for name, axis in axes_by_column.items():
        bounds = [
            f"{relation} {bound:.6g}"
            for relation, bound in zip(("at least", "at most"), axis.support, strict=True)
            if np.isfinite(bound)
        ]
        if bounds:
            yield f"Support of {name!r}: {' and '.join(bounds)}."


def _build_point_mass_blocks(
    estimator: "HALDensity | HALConditionalDensity", title: str, *covariates: pd.DataFrame
) -> Iterator[Block]:
    rows = [
        (point_mass.bound, compute_point_mass_probability(estimator, point_mass, *covariates))
        for point_mass in find_point_masses(estimator.model_.axes[0])
    ]
    if rows:
        yield Table(title, pd.DataFrame(rows, columns=["at", "probability"]))


def _build_marginal_point_mass_blocks(model: FittedModel, sample: pd.DataFrame) -> Iterator[Block]:
    """Yield the point masses of a joint density, which has no cdf, as fractions of `sample`."""
    rows = []
    for name, axis in _get_axes_by_column(model).items():
        for point_mass in find_point_masses(axis):
            is_in_point_mass = ~is_outside_peaks([point_mass], sample[name].to_numpy())
            rows.append(
                (name, point_mass.bound, _round_monte_carlo_estimate(is_in_point_mass.mean()))
            )
    if rows:
        title = f"Point masses of each column, from {N_DRAWS:,} draws of the fit"
        yield Table(title, pd.DataFrame(rows, columns=["column", "at", "probability"]))


def _build_quantile_table(
    estimator: "HALDensity | HALConditionalDensity", title: str, *covariates: pd.DataFrame
) -> Table:
    """Tabulate the quantiles. `covariates` is one row for a conditional density, or else empty."""
    if estimator.model_.inference is not None:
        table = estimator.confint(*covariates, target="quantile", q=QUANTILE_LEVELS)
    else:
        arguments = [*covariates, QUANTILE_LEVELS]
        quantiles = estimator.quantile(*arguments)
        table = pd.DataFrame({"q": QUANTILE_LEVELS, "prediction": quantiles.ravel()})
    return fit_summary.build_estimate_table(title, table)


def _build_peak_blocks(estimator: "HALDensity") -> Iterator[Block]:
    grid = build_outcome_grid(estimator.quantile(GRID_LEVELS))
    densities = estimator.pdf(grid)
    indices = find_peak_indices(densities)
    # The peak that represents a point mass is not a mode of the continuous part.
    axis = estimator.model_.axes[0]
    is_mode = is_outside_peaks(find_point_masses(axis), grid[indices])
    is_mode &= is_far_from_peaks(find_narrow_point_masses(axis, grid), grid[indices])
    indices = indices[is_mode]
    if len(indices):
        peaks = pd.DataFrame({"at": grid[indices], "density": densities[indices]})
        title = "Peaks of the fitted density, the highest first"
        yield from fit_summary.truncate_table(Table(title, peaks), "peak")


def _build_marginal_quantile_table(sample: pd.DataFrame) -> Table:
    quantiles = sample.quantile(QUANTILE_LEVELS).T.map(_round_monte_carlo_estimate)
    quantiles.columns = [f"{level:.0%}" for level in QUANTILE_LEVELS]
    title = f"Quantiles of each column, from {N_DRAWS:,} draws of the fit"
    return Table(title, quantiles.reset_index(names="column"))


def _round_monte_carlo_estimate(value: float) -> float:
    """Round to three significant digits, since the others are sampling error."""
    return float(f"{value:.3g}")


def _build_importance_blocks(estimator: "HALConditionalDensity", outcome: str) -> Iterator[Block]:
    """Yield a table of each covariate's effect on the median and the interquartile range."""
    rows = []
    for profile in rank_quantile_profiles(estimator):
        variable = estimator.model_.schema.variables[profile.variable]
        _, lower_quartiles, medians, upper_quartiles, _ = profile.quantiles.T
        iqrs = upper_quartiles - lower_quartiles
        extreme_values = profile.scaled_values[[medians.argmin(), medians.argmax()]]
        lowest_at, highest_at = format_values(variable, extreme_values)
        rows.append((variable.name, np.ptp(medians), lowest_at, highest_at, iqrs.min(), iqrs.max()))
    if not rows:
        yield "No column changes the density from that of the typical row."
        return
    title = (
        f"Terms that matter: change in the median of {outcome} as a column goes from lowest_at to "
        "highest_at, and the least and greatest interquartile range"
    )
    importances = pd.DataFrame(rows, columns=_IMPORTANCE_COLUMNS)
    yield from fit_summary.truncate_table(Table(title, importances), "column")
