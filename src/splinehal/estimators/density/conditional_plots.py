"""The plots of a conditional density."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from splinehal.display.evaluation_rows import describe_typical_row, rank_covariates
from splinehal.display.labels import get_outcome_name
from splinehal.display.plots import marks
from splinehal.display.plots.chart import (
    DEFAULT_CONFIDENCE,
    Chart,
    NothingToPlotError,
    describe_intervals,
)
from splinehal.display.plots.columns import MAX_PANELS, FeatureGrid, resolve_columns
from splinehal.display.plots.covariate_profiles import (
    N_DEFAULT_COLUMNS,
    CovariateProfiles,
    select_profiles,
)
from splinehal.display.plots.path import build_path_chart
from splinehal.display.plots.plottable import ChartBuilders
from splinehal.estimators.density.display_data import (
    GRID_LEVELS,
    QuantileProfile,
    build_outcome_grid,
    compute_quantile_profile,
    rank_quantile_profiles,
)
from splinehal.estimators.density.point_mass_display import (
    POINT_MASS_CAPTION,
    compute_point_mass_probability,
    draw_point_mass,
    find_narrow_point_masses,
    is_far_from_peaks,
    is_outside_peaks,
)
from splinehal.exceptions import Parameter
from splinehal.inference.intervals import ConfidenceSpec

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from splinehal.estimators.density.conditional import HALConditionalDensity

# A band is drawn only between these quantiles, since it is uninformatively wide in the tails.
_BAND_LEVELS = (0.01, 0.99)
_RANGE_STYLE: dict[str, Any] = {"color": "C0", "alpha": 0.2, "linewidth": 0}


def build_conditional_density_plots(estimator: "HALConditionalDensity") -> ChartBuilders:
    return {
        "density": partial(_build_density_chart, estimator),
        "quantiles": partial(_build_quantiles_chart, estimator),
        "path": partial(build_path_chart, estimator.model_),
    }


def _build_density_chart(
    estimator: "HALConditionalDensity",
    rows: Any = None,
    columns: Any = None,
    confidence: ConfidenceSpec = DEFAULT_CONFIDENCE,
    outcome: str | None = None,
) -> Chart:
    model = estimator.model_
    name = get_outcome_name(model, outcome)
    default_variables = []
    if rows is None and columns is None:
        ranked_profiles = rank_quantile_profiles(estimator)
        default_variables = [profile.variable for profile in ranked_profiles[:N_DEFAULT_COLUMNS]]
    panel_profiles, profile_description = select_profiles(model, rows, columns, default_variables)

    grids = [
        build_outcome_grid(estimator.quantile(profiles.frame, GRID_LEVELS))
        for profiles in panel_profiles
    ]

    def draw_panel(profiles: CovariateProfiles, grid: np.ndarray, ax: "Axes") -> None:
        curve_rows = profiles.split_rows()
        point_masses = find_narrow_point_masses(model.axes[0], grid)
        grid = grid[is_outside_peaks(point_masses, grid)]
        tables = [_tabulate_density(estimator, row, grid, confidence) for row in curve_rows]
        lines = marks.draw_curves(ax, grid, tables, profiles.labels)
        for point_mass in point_masses:
            probabilities = [
                compute_point_mass_probability(estimator, point_mass, row) for row in curve_rows
            ]
            draw_point_mass(ax, point_mass, probabilities, [line.get_color() for line in lines])
        is_continuous = is_far_from_peaks(point_masses, grid)
        ax.set_ylim(0, marks.compute_upper_limit([table[is_continuous] for table in tables]))
        marks.set_axis_labels(ax, name, "density")

    caption = f"The fitted density of {name}{profile_description}."
    if model.inference is not None:
        caption += describe_intervals(confidence, has_intervals=True)
        caption += f" Bands span the central {np.ptp(_BAND_LEVELS):.0%} of each density."
    if any(find_narrow_point_masses(model.axes[0], grid) for grid in grids):
        caption += POINT_MASS_CAPTION
    panels = [partial(draw_panel, *pair) for pair in zip(panel_profiles, grids, strict=True)]
    return Chart("Density", caption, panels)


def _tabulate_density(
    estimator: "HALConditionalDensity",
    row: pd.DataFrame,
    grid: np.ndarray,
    confidence: ConfidenceSpec,
) -> pd.DataFrame:
    """Tabulate the density of `row` on `grid`. The intervals are NaN outside `_BAND_LEVELS`."""
    table = pd.DataFrame({"prediction": estimator.pdf(row, grid)})
    if estimator.model_.inference is None:
        return table
    low, high = estimator.quantile(row, _BAND_LEVELS)[0]
    band_indices = np.flatnonzero((grid >= low) & (grid <= high))
    table[marks.INTERVAL_COLUMNS] = np.nan
    # There are no such points if a point mass has almost all of the row's probability.
    if len(band_indices):
        band = estimator.confint(row, grid[band_indices], **vars(confidence))
        table.loc[band_indices, marks.INTERVAL_COLUMNS] = band[marks.INTERVAL_COLUMNS].to_numpy()
    return table


def _build_quantiles_chart(
    estimator: "HALConditionalDensity",
    X: Any = None,
    columns: Any = None,
    outcome: str | None = None,
) -> Chart:
    model = estimator.model_
    name = get_outcome_name(model, outcome)
    if columns is None:
        profiles = rank_quantile_profiles(estimator)[:MAX_PANELS]
    else:
        variables = resolve_columns(model, columns)
        profiles = [compute_quantile_profile(estimator, variable) for variable in variables]
    if not profiles:
        raise NothingToPlotError(
            "No column changes the density.",
            ("Set ", Parameter("kind", "density"), ", or set ", Parameter("columns"), "."),
        )
    rug_frame = None if X is None else model.schema.validate_frame(X)
    y_limits = marks.compute_axis_limits(
        [pd.DataFrame({"prediction": profile.quantiles.ravel()}) for profile in profiles]
    )

    def draw_panel(profile: QuantileProfile, ax: "Axes") -> None:
        grid = FeatureGrid(model, profile.variable, profile.scaled_values, rug_frame)
        lower_tails, lower_quartiles, medians, upper_quartiles, upper_tails = profile.quantiles.T
        grid.draw_estimates(ax, [pd.DataFrame({"prediction": medians})])
        for low, high in (lower_tails, upper_tails), (lower_quartiles, upper_quartiles):
            if grid.is_continuous:
                ax.fill_between(grid.coordinates, low, high, **_RANGE_STYLE)
            else:
                ax.bar(grid.coordinates, high - low, width=0.4, bottom=low, **_RANGE_STYLE)
        ax.set_ylim(y_limits)
        marks.set_axis_labels(ax, grid.name, name)

    caption = f"The median of {name}, and the ranges that contain 50% and 90% of new outcomes"
    if len(rank_covariates(model)) > 1:
        caption += f", as one column varies from the typical row: {describe_typical_row(model)}"
    return Chart("Quantiles", f"{caption}.", [partial(draw_panel, profile) for profile in profiles])
