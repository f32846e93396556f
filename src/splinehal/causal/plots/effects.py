"""Plots of the tables of treatment effects."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from splinehal.causal.labels import (
    EstimandSpec,
    format_arm,
    get_label_columns,
    has_reference_column,
    has_time_column,
)
from splinehal.display.plots import marks
from splinehal.display.plots.chart import Chart
from splinehal.display.plots.plottable import ChartBuilders

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Survival estimates at this many times or more are drawn as curves, and otherwise as points.
_MIN_TIMES_FOR_CURVES = 4
_INTERVAL_CAPTION = "Shading or bars show the intervals of the table."


def build_arm_plots(
    table: pd.DataFrame, means: pd.DataFrame, outcome: str, spec: EstimandSpec
) -> ChartBuilders:
    """Build the plots of a discrete treatment. `table` has contrasts, or is that of a rule."""
    response_name = spec.format_outcome(outcome)
    if has_reference_column(table):
        build_effect_chart = partial(_build_contrast_chart, table, outcome=response_name, spec=spec)
    else:
        build_effect_chart = partial(_build_gain_chart, table, outcome=response_name)
    return {
        "effect": build_effect_chart,
        "means": partial(_build_means_chart, means, outcome=response_name),
    }


def build_dose_plots(
    table: pd.DataFrame,
    means: pd.DataFrame,
    slope: pd.DataFrame,
    rug: np.ndarray,
    outcome: str,
    spec: EstimandSpec,
) -> ChartBuilders:
    """Build the plots of a continuous treatment. `rug` has the doses to mark on the axis."""

    def build_effect_chart(outcome: str = outcome) -> Chart:
        reference = table["reference"].iloc[0]
        quantity = f"effect on {outcome} against {reference:g}: {spec.scale_label}"
        return _build_dose_chart("Effect", table, rug, quantity, spec.null_value)

    def build_means_chart(outcome: str = outcome) -> Chart:
        return _build_dose_chart("Dose and response", means, rug, f"mean of {outcome}")

    def build_slope_chart(outcome: str = outcome) -> Chart:
        return _build_dose_chart("Slope", slope, rug, f"change in {outcome} per unit of dose", 0.0)

    plots = {"means": build_means_chart, "slope": build_slope_chart}
    return {"effect": build_effect_chart, **plots} if has_reference_column(table) else plots


def _build_dose_chart(
    title: str, table: pd.DataFrame, rug: np.ndarray, quantity: str, null_value: float | None = None
) -> Chart:
    """Chart the estimates of `table` against its first column, which is the dose."""
    table = table.iloc[np.argsort(table.iloc[:, 0].to_numpy())]
    doses = table.iloc[:, 0].to_numpy()
    is_extrapolated = table["extrapolated"].to_numpy()

    def draw_panel(ax: "Axes") -> None:
        if null_value is not None:
            marks.draw_reference_line(ax, null_value)
        if len(doses) == 1:
            marks.draw_dots(ax, [format_arm(doses[0])], [table])
        else:
            marks.draw_curves(ax, doses, [table])
            ax.plot(
                doses[is_extrapolated],
                marks.get_point_estimates(table)[is_extrapolated],
                "x",
                color="C3",
            )
            marks.draw_rug(ax, rug)
        included_values = [] if null_value is None else [null_value]
        ax.set_ylim(marks.compute_axis_limits([table], *included_values))
        marks.set_axis_labels(ax, table.columns[0], quantity)

    caption = f"The {quantity}, if everyone had each dose. {_INTERVAL_CAPTION}"
    if is_extrapolated.any():
        caption += " Crosses mark doses far from the data."
    return Chart(title, caption, [draw_panel])


def _build_contrast_chart(table: pd.DataFrame, outcome: str, spec: EstimandSpec) -> Chart:
    pairs = zip(table.iloc[:, 0], table["reference"], strict=True)
    labels = [f"{format_arm(arm)} against {format_arm(reference)}" for arm, reference in pairs]
    quantity = f"effect on {outcome}: {spec.scale_label}"
    panel = partial(_draw_estimates, table, labels, table.columns[0], quantity, spec.null_value)
    return _build_chart("Effect", f"The {quantity}. The gray line is no effect.", panel, table)


def _build_gain_chart(table: pd.DataFrame, outcome: str) -> Chart:
    """Chart the gains of a rule, which follow its value in `table`."""
    gains = table.iloc[1:]
    panel = partial(_draw_estimates, gains, list(gains.iloc[:, 0]), "", f"change in {outcome}", 0.0)
    caption = f"The mean of {outcome} under the rule, minus that with everyone on each treatment."
    return _build_chart("Gain of the rule", caption, panel, gains)


def _build_means_chart(means: pd.DataFrame, outcome: str) -> Chart:
    labels = [format_arm(arm) for arm in means.iloc[:, 0]]
    quantity = outcome if has_time_column(means) else f"mean of {outcome}"
    panel = partial(_draw_estimates, means, labels, means.columns[0], quantity, None)
    return _build_chart("Means", f"The {quantity}, under each treatment.", panel, means)


def _should_draw_curves(table: pd.DataFrame) -> bool:
    if not has_time_column(table):
        return False
    return get_label_columns(table).iloc[:, -1].nunique() >= _MIN_TIMES_FOR_CURVES


def _build_chart(
    title: str, caption: str, panel: Callable[["Axes"], None], table: pd.DataFrame
) -> Chart:
    n_listed_rows = None if _should_draw_curves(table) else len(table)
    return Chart(title, f"{caption} {_INTERVAL_CAPTION}", [panel], n_listed_rows)


def _draw_estimates(
    table: pd.DataFrame,
    labels: list[str],
    treatment: str,
    quantity: str,
    null_value: float | None,
    ax: "Axes",
) -> None:
    """Draw one point for each row of `table` or, with enough times, one curve for each label."""
    draws_curves = _should_draw_curves(table)
    included_values = []
    if null_value is not None:
        marks.draw_reference_line(ax, null_value, "y" if draws_curves else "x")
        included_values.append(null_value)
    limits = marks.compute_axis_limits([table], *included_values, clip_fraction=0.0)
    if draws_curves:
        curves = {
            f"{treatment} = {label}": rows.sort_values("time")
            for label, rows in table.groupby(np.array(labels), sort=False)
        }
        marks.draw_curves(ax, np.sort(table["time"].unique()), list(curves.values()), list(curves))
        ax.set_ylim(limits)
        marks.set_axis_labels(ax, "time", quantity)
        return
    if has_time_column(table):
        pairs = zip(labels, table["time"], strict=True)
        labels = [f"{label}, time {time:g}" for label, time in pairs]
    marks.draw_dots(ax, labels, [table], axis_name="y")
    ax.set_xlim(limits)
    marks.set_axis_labels(ax, quantity, "", treatment)
