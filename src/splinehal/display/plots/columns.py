"""Panels along a model's columns: the selection of columns, their grids and their rugs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from splinehal.display.evaluation_rows import DEFAULT_GRID_SIZE, build_grid, build_varied_rows
from splinehal.display.labels import format_assignments, format_values
from splinehal.display.plots import marks
from splinehal.display.plots.chart import Panel, describe_intervals
from splinehal.exceptions import InputError, Parameter
from splinehal.inference.intervals import ConfidenceSpec
from splinehal.model.fitted_model import FittedModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The default maximum number of panels in a chart.
MAX_PANELS = 9
# More bands than this would hide each other in one panel.
_MAX_BANDS_PER_PANEL = 3
# The labels of larger values would overlap in a panel, so they get fewer ticks.
_MIN_LONG_TICK_VALUE = 10_000
_MAX_LONG_TICK_INTERVALS = 4


def resolve_columns(model: FittedModel, columns: Any) -> list[int]:
    """Return the variable indices of `columns`, which is one name or several."""
    names = [columns] if np.ndim(columns) == 0 else list(columns)
    if not names:
        raise InputError((Parameter("columns"), " is empty."), "Name a column, or omit it.")
    return [model.schema.get_column_index(name, "columns") for name in names]


def describe_truncation(n_drawn: int, n_total: int, plural_noun: str) -> str:
    """Return the caption's sentence on omitted items with a leading space, or an empty string."""
    return f" It shows {n_drawn} of {n_total} {plural_noun}." if n_drawn < n_total else ""


@dataclass(frozen=True)
class FeatureGrid:
    """The `scaled_values` at which one `variable` of `model` is drawn.

    The rug marks the values in `rug_frame` or, if that is None, the support of the marginal.
    """

    model: FittedModel
    variable: int
    scaled_values: np.ndarray
    rug_frame: pd.DataFrame | None = None

    @classmethod
    def from_marginal(
        cls, model: FittedModel, variable: int, X: Any = None, size: int = DEFAULT_GRID_SIZE
    ) -> "FeatureGrid":
        rug_frame = None if X is None else model.schema.validate_frame(X)
        return cls(model, variable, build_grid(model.marginals[variable], size), rug_frame)

    def __len__(self) -> int:
        return len(self.scaled_values)

    @property
    def name(self) -> str:
        return self.model.schema.variables[self.variable].name

    @property
    def is_continuous(self) -> bool:
        return self.model.marginals[self.variable].is_continuous

    @property
    def tick_labels(self) -> list[str]:
        return format_values(self.model.schema.variables[self.variable], self.scaled_values)

    @property
    def legend_labels(self) -> list[str]:
        return format_assignments(self.model.schema.variables[self.variable], self.scaled_values)

    @property
    def frame(self) -> pd.DataFrame:
        """The typical row, with the variable set to each value."""
        return build_varied_rows(self.model, self.variable, self.scaled_values)

    @property
    def coordinates(self) -> np.ndarray:
        """The position of each value on an axis."""
        if not self.is_continuous:
            return np.arange(len(self))
        column = self.model.schema.columns[self.variable]
        return np.asarray(column.unscale_values(self.scaled_values))

    def draw_estimates(
        self, ax: "Axes", tables: Sequence[pd.DataFrame], labels: Sequence[object] = ()
    ) -> None:
        """Draw `tables`, which have one row per value, as curves with a rug or as dots."""
        if self.is_continuous:
            marks.draw_curves(ax, self.coordinates, tables, labels)
            self._limit_ticks(ax)
            self._draw_rug(ax)
        else:
            marks.draw_dots(ax, self.tick_labels, tables, labels)

    def _limit_ticks(self, ax: "Axes") -> None:
        coordinates = self.coordinates
        if coordinates.dtype.kind == "f" and np.abs(coordinates).max() >= _MIN_LONG_TICK_VALUE:
            ax.locator_params(axis="x", nbins=_MAX_LONG_TICK_INTERVALS)

    def _draw_rug(self, ax: "Axes") -> None:
        marginal = self.model.marginals[self.variable]
        if marginal.is_axis:  # Its values are cell edges, and not observations.
            return
        column = self.model.schema.columns[self.variable]
        if self.rug_frame is None:
            scaled_values = marginal.support
        else:
            scaled_values = column.scale_values(self.rug_frame[column.name])
        observed = scaled_values[~np.isnan(scaled_values)]
        if len(observed):
            marks.draw_rug(ax, column.unscale_values(observed))


def build_feature_panels(
    grids: list[FeatureGrid],
    tables: list[pd.DataFrame],
    output_labels: Sequence[object],
    quantity: str,
    confidence: ConfidenceSpec,
    titles: list[str] | None = None,
    reference_value: float | None = None,
) -> tuple[list[Panel], str]:
    """Build panels with common y limits, and the caption's sentence on their intervals.

    Each of `tables` has a row for each value of its grid and each output, with the output varying
    fastest. `output_labels` is empty for a single output. With many outputs, a single grid gets one
    panel per output, and several grids are drawn without bands.
    """
    n_outputs = grids[0].model.n_outputs
    has_intervals = "conf_low" in tables[0]
    interval_caption = describe_intervals(confidence, has_intervals)
    has_too_many_bands = has_intervals and n_outputs > _MAX_BANDS_PER_PANEL
    if has_too_many_bands and len(grids) > 1:
        tables = [table.drop(columns=marks.INTERVAL_COLUMNS) for table in tables]
        interval_caption = " For each label's band, plot a single column."
    tables_by_panel = [
        [table.iloc[output_index::n_outputs] for output_index in range(n_outputs)]
        for table in tables
    ]
    legend_labels = output_labels
    if has_too_many_bands and len(grids) == 1:
        grids = grids * n_outputs
        tables_by_panel = [[table] for table in tables_by_panel[0]]
        titles = [str(label) for label in output_labels]
        legend_labels = []
    y_limits = marks.compute_axis_limits(
        [table for panel_tables in tables_by_panel for table in panel_tables]
    )

    def draw_panel(index: int, ax: "Axes") -> None:
        if reference_value is not None:
            marks.draw_reference_line(ax, reference_value)
        grids[index].draw_estimates(ax, tables_by_panel[index], legend_labels if index == 0 else [])
        marks.set_axis_labels(ax, grids[index].name, quantity, titles[index] if titles else "")
        ax.set_ylim(y_limits)

    return [partial(draw_panel, index) for index in range(len(grids))], interval_caption
