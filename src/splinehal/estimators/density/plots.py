"""The plots of a density of one or more columns."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from splinehal.display.plots import marks
from splinehal.display.plots.chart import DEFAULT_CONFIDENCE, Chart, describe_intervals
from splinehal.display.plots.columns import MAX_PANELS, resolve_columns
from splinehal.display.plots.path import build_path_chart
from splinehal.display.plots.plottable import ChartBuilders
from splinehal.estimators.density.display_data import (
    GRID_LEVELS,
    N_DRAWS,
    TAIL_PROBABILITY,
    build_outcome_grid,
    draw_fixed_sample,
)
from splinehal.estimators.density.point_mass_display import (
    POINT_MASS_CAPTION,
    compute_point_mass_probability,
    draw_point_mass,
    find_narrow_point_masses,
    is_far_from_peaks,
    is_outside_peaks,
)
from splinehal.exceptions import InputError, Parameter
from splinehal.inference.intervals import ConfidenceSpec

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from splinehal.estimators.density.estimator import HALDensity

# Converts a user's table to a frame of the modeled columns.
TableValidator = Callable[[Any], pd.DataFrame]
# The probability of each highest-density region in a contour plot.
_REGION_PROBABILITIES = (0.99, 0.95, 0.75, 0.5, 0.25)
_CONTOUR_GRID_SIZE = 90
# Contour levels are lowered by this fraction, so that a region includes a plateau at its level.
_CONTOUR_LEVEL_TOLERANCE = 1e-9
# The default number of columns, and the number of draws, in pairwise scatter plots.
_MAX_PAIRED_COLUMNS = 4
_N_SCATTER_DRAWS = 1000
# The padding on each side of a sample's central range, as a fraction of that range.
_RANGE_PADDING = 0.08
# A histogram of n values has `_EDGE_COUNT_FACTOR * sqrt(n)` edges, within these bounds.
_EDGE_COUNT_FACTOR = 1.5
_EDGE_COUNT_BOUNDS = (20, 40)
# The minimum ratio of the upper axis limit to the highest bar of a histogram.
_HISTOGRAM_HEADROOM = 1.05


def build_density_plots(estimator: "HALDensity", validate_table: TableValidator) -> ChartBuilders:
    n_columns = len(estimator.model_.schema.columns)
    builders: ChartBuilders
    if n_columns == 1:
        builders = {"density": _build_curve_chart}
    elif n_columns == 2:
        builders = {"density": _build_contour_chart, "margins": _build_margins_chart}
    else:
        builders = {"density": _build_pairs_chart, "margins": _build_margins_chart}
    return {
        **{kind: partial(build, estimator, validate_table) for kind, build in builders.items()},
        "path": partial(build_path_chart, estimator.model_),
    }


def _build_curve_chart(
    estimator: "HALDensity",
    validate_table: TableValidator,
    X: Any = None,
    confidence: ConfidenceSpec = DEFAULT_CONFIDENCE,
) -> Chart:
    name = estimator.model_.schema.columns[0].name
    data = None if X is None else validate_table(X)[name].to_numpy()
    grid = build_outcome_grid(estimator.quantile(GRID_LEVELS))
    point_masses = find_narrow_point_masses(estimator.model_.axes[0], grid)
    x_range = grid[0], grid[-1]
    grid = grid[is_outside_peaks(point_masses, grid)]
    has_intervals = estimator.model_.inference is not None
    if has_intervals:
        table = estimator.confint(grid, **vars(confidence))
        table.loc[table["extrapolated"], marks.INTERVAL_COLUMNS] = np.nan
    else:
        table = pd.DataFrame({"prediction": estimator.pdf(grid)})

    def draw_panel(ax: "Axes") -> None:
        upper_limit = marks.compute_upper_limit([table[is_far_from_peaks(point_masses, grid)]])
        (line,) = marks.draw_curves(ax, grid, [table])
        for point_mass in point_masses:
            probability = compute_point_mass_probability(estimator, point_mass)
            draw_point_mass(ax, point_mass, [probability], [line.get_color()])
        if data is not None:
            edges = _compute_bin_edges(len(data), *x_range)
            # NaN is in no bin, but counts in the denominator.
            is_in_point_mass = np.isin(data, [point_mass.bound for point_mass in point_masses])
            heights = marks.compute_histogram_density(
                np.where(is_in_point_mass, np.nan, data), edges
            )
            ax.stairs(heights, edges, fill=True, color="0.88", zorder=0)
            marks.draw_rug(ax, data)
            upper_limit = max(upper_limit, _HISTOGRAM_HEADROOM * heights.max())
        ax.set_ylim(0, upper_limit)
        marks.set_axis_labels(ax, name, "density")

    caption = f"The fitted density of {name}"
    if data is not None:
        caption += ", over a histogram of the data"
    caption += "." + describe_intervals(confidence, has_intervals)
    if point_masses:
        caption += POINT_MASS_CAPTION
    return Chart("Density", caption, [draw_panel])


def _build_contour_chart(
    estimator: "HALDensity", validate_table: TableValidator, X: Any = None
) -> Chart:
    sample = draw_fixed_sample(estimator)
    data = None if X is None else validate_table(X)
    x_name, y_name = sample.columns
    x, y = np.meshgrid(
        np.linspace(*_compute_padded_range(sample[x_name]), _CONTOUR_GRID_SIZE),
        np.linspace(*_compute_padded_range(sample[y_name]), _CONTOUR_GRID_SIZE),
    )

    def compute_pdf(points: pd.DataFrame) -> np.ndarray:
        return estimator.pdf(points.reindex(columns=estimator.model_.schema.input_names))

    densities = compute_pdf(pd.DataFrame({x_name: x.ravel(), y_name: y.ravel()})).reshape(x.shape)
    sample_densities = compute_pdf(sample)
    levels = np.quantile(sample_densities, 1 - np.array(_REGION_PROBABILITIES))
    # Where the density is constant, several levels coincide.
    levels, region_indices = np.unique(levels * (1 - _CONTOUR_LEVEL_TOLERANCE), return_index=True)
    region_edges = np.r_[levels, 2 * max(densities.max(), sample_densities.max())]
    region_labels = [f"{_REGION_PROBABILITIES[index]:.0%}" for index in region_indices]

    def draw_panel(ax: "Axes") -> None:
        from matplotlib import colormaps

        colors = colormaps["Blues"](np.linspace(0.12, 0.85, len(levels)))
        regions = ax.contourf(x, y, densities, region_edges, colors=colors)
        if data is not None:
            marks.draw_scatter(ax, data[x_name], data[y_name], "0.1")
        marks.add_legend(ax, regions.legend_elements()[0], region_labels)
        marks.set_axis_labels(ax, x_name, y_name)

    caption = "The smallest regions that have these probabilities under the fitted density."
    if data is not None:
        caption += " Points are the data."
    return Chart("Density", caption, [draw_panel])


def _build_pairs_chart(
    estimator: "HALDensity", validate_table: TableValidator, X: Any = None, columns: Any = None
) -> Chart:
    sample = draw_fixed_sample(estimator)[:_N_SCATTER_DRAWS]
    data = None if X is None else validate_table(X)
    names = _select_column_names(estimator, columns, list(sample.columns[:_MAX_PAIRED_COLUMNS]))
    if len(names) < 2:
        raise InputError(
            (Parameter("columns"), " must name two or more."),
            ("For one, use ", Parameter("kind", "margins"), "."),
        )

    def draw_panel(x_name: str, y_name: str, ax: "Axes") -> None:
        sample_points = marks.draw_scatter(ax, sample[x_name], sample[y_name], "C0")
        if data is not None:
            data_points = marks.draw_scatter(ax, data[x_name], data[y_name], "C1")
            marks.add_legend(ax, [sample_points, data_points], ["fit", "data"])
        marks.set_axis_labels(ax, x_name, y_name)

    caption = f"{_N_SCATTER_DRAWS:,} draws from the fitted density, two columns at a time."
    panels = [partial(draw_panel, *pair) for pair in itertools.combinations(names, 2)]
    return Chart("Density", caption, panels)


def _build_margins_chart(
    estimator: "HALDensity", validate_table: TableValidator, X: Any = None, columns: Any = None
) -> Chart:
    sample = draw_fixed_sample(estimator)
    frames = {"fit": sample}
    if X is not None:
        frames["data"] = validate_table(X)
    min_row_count = min(len(frame) for frame in frames.values())

    def draw_panel(name: str, ax: "Axes") -> None:
        edges = _compute_bin_edges(min_row_count, *_compute_padded_range(sample[name]))
        samples = {label: frame[name].to_numpy() for label, frame in frames.items()}
        marks.draw_histograms(ax, samples, edges)
        marks.set_axis_labels(ax, name, "density")

    names = _select_column_names(estimator, columns, list(sample.columns[:MAX_PANELS]))
    caption = f"A histogram of each column in {N_DRAWS:,} draws from the fitted density."
    return Chart("Margins", caption, [partial(draw_panel, name) for name in names])


def _select_column_names(
    estimator: "HALDensity", columns: Any, default_names: list[str]
) -> list[str]:
    if columns is None:
        return default_names
    model = estimator.model_
    return [model.schema.columns[variable].name for variable in resolve_columns(model, columns)]


def _compute_bin_edges(n_values: int, low: float, high: float) -> np.ndarray:
    n_edges = int(np.clip(_EDGE_COUNT_FACTOR * n_values**0.5, *_EDGE_COUNT_BOUNDS))
    return np.linspace(low, high, n_edges)


def _compute_padded_range(values: pd.Series) -> tuple[float, float]:
    low, high = values.quantile([TAIL_PROBABILITY, 1 - TAIL_PROBABILITY])
    padding = _RANGE_PADDING * (high - low)
    return low - padding, high + padding
