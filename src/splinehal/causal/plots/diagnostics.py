"""Plots of the overlap and the covariate balance of the treatment arms."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from splinehal.causal.labels import format_arm
from splinehal.data.coarsening import MIN_GROUP_SIZE, group_values
from splinehal.display.plots import marks
from splinehal.display.plots.chart import Chart, NothingToPlotError
from splinehal.display.plots.columns import MAX_PANELS, describe_truncation
from splinehal.display.plots.plottable import ChartBuilders

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The number of covariates in a balance plot.
_MAX_COVARIATES = 25
# The conventional limit on a standardized mean difference.
_BALANCE_THRESHOLD = 0.1
_HISTOGRAM_EDGES = np.linspace(0, 1, 31)


def build_diagnostic_plots(
    propensity: pd.DataFrame,
    treatment: pd.Series,
    counts: pd.Series,
    overlap: pd.DataFrame,
    balance: pd.DataFrame,
) -> ChartBuilders:
    """Build the "overlap" and "balance" plots from the attributes of an `Effect`."""
    has_dose_bins = isinstance(propensity.columns, pd.IntervalIndex)
    if has_dose_bins or propensity.shape[1] > MAX_PANELS:
        build_overlap_chart = partial(_build_sample_size_chart, overlap)
    else:
        build_overlap_chart = partial(
            _build_propensity_chart, propensity, treatment, counts.to_numpy()
        )
    return {"overlap": build_overlap_chart, "balance": partial(_build_balance_chart, balance)}


def _build_propensity_chart(
    propensity: pd.DataFrame, treatment: pd.Series, counts: np.ndarray
) -> Chart:
    """Chart histograms of each level's propensity. The first of two levels is redundant."""
    levels = list(propensity)

    def draw_panel(arm: int, ax: "Axes") -> None:
        probabilities = propensity.iloc[:, arm].to_numpy()
        is_in_arm = (treatment == levels[arm]).to_numpy(bool)
        arm_label = format_arm(levels[arm])
        other_label = format_arm(levels[0]) if len(levels) == 2 else "another"
        counts_by_group = {
            f"had {other_label}": counts * ~is_in_arm,
            f"had {arm_label}": counts * is_in_arm,
        }
        outlines = [
            ax.stairs(
                _compute_density(probabilities, group_counts), _HISTOGRAM_EDGES, linewidth=1.5
            )
            for group_counts in counts_by_group.values()
        ]
        marks.add_legend(ax, outlines, list(counts_by_group))
        marks.set_axis_labels(ax, f"probability of {treatment.name} = {arm_label}", "density")

    caption = (
        "The estimated probability of a treatment, among the rows that had it and those that did "
        "not. Where one group is absent, the estimate depends on the outcome model alone."
    )
    arms = [1] if len(levels) == 2 else range(len(levels))
    return Chart("Overlap", caption, [partial(draw_panel, arm) for arm in arms])


def _compute_density(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Compute histogram heights, after replacing each value by the mean of its disclosure group."""
    if counts.sum() < MIN_GROUP_SIZE:
        return np.zeros(len(_HISTOGRAM_EDGES) - 1)
    coarsened = group_values(values, counts).coarsen_values(values)
    return np.histogram(coarsened, _HISTOGRAM_EDGES, weights=counts, density=True)[0]


def _build_sample_size_chart(overlap: pd.DataFrame) -> Chart:
    def draw_panel(ax: "Axes") -> None:
        tables = [
            pd.DataFrame({"estimate": overlap[name]}) for name in ("n_rows", "effective_size")
        ]
        labels = [format_arm(arm) for arm in overlap.iloc[:, 0]]
        marks.draw_dots(ax, labels, tables, ["as observed", "effective"], axis_name="y")
        ax.set_xlim(left=0)
        marks.set_axis_labels(ax, "rows", overlap.columns[0])

    caption = (
        "The number of rows under each treatment, and their effective sample size after weighting "
        "to the whole population. A large difference indicates poor overlap."
    )
    return Chart("Overlap", caption, [draw_panel], len(overlap))


def _build_balance_chart(balance: pd.DataFrame) -> Chart:
    balance = balance.dropna(subset="after")
    if balance.empty:
        raise NothingToPlotError(
            "There are no covariates, or too few rows, so there is no balance to draw."
        )
    differences = balance[["before", "after"]].abs().groupby(balance["covariate"], sort=False).max()
    sorted_covariates = differences.max(axis=1).sort_values(ascending=False).index
    largest = differences.loc[sorted_covariates[:_MAX_COVARIATES]]

    def draw_panel(ax: "Axes") -> None:
        marks.draw_reference_line(ax, _BALANCE_THRESHOLD, "x")
        tables = [pd.DataFrame({"estimate": largest[name]}) for name in largest]
        legend_labels = ["before weighting", "after weighting"]
        marks.draw_dots(ax, list(largest.index), tables, legend_labels, axis_name="y")
        ax.set_xlim(left=0)
        marks.set_axis_labels(ax, "standardized mean difference", "")

    caption = (
        "For each covariate, the largest difference between its mean under a treatment and in the "
        f"target population. The gray line is at {_BALANCE_THRESHOLD:g}, a conventional limit."
    )
    caption += describe_truncation(len(largest), len(differences), "covariates")
    return Chart("Balance", caption, [draw_panel], len(largest))
