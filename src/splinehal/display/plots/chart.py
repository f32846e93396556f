"""The `Chart` class: panels that can be drawn on a new figure or on existing axes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from splinehal.exceptions import InputError, Parameter
from splinehal.inference.intervals import ConfidenceSpec

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Panel = Callable[["Axes"], None]
DEFAULT_CONFIDENCE = ConfidenceSpec(0.95, True)
# The (width, height) of a panel in inches, in a chart of one panel and in a chart of several.
_SINGLE_PANEL_SIZE = (6.4, 4.0)
_GRID_PANEL_SIZE = (3.9, 3.1)
_MAX_GRID_COLUMNS = 3
# A panel that lists estimates has a margin, plus a height in inches for each row up to a limit.
_LIST_MARGIN_HEIGHT = 1.5
_LIST_ROW_HEIGHT = 0.25
_MAX_LIST_ROWS = 80


class NothingToPlotError(InputError):
    """The model lacks what a kind of plot displays, such as an interaction."""


@dataclass(frozen=True)
class Chart:
    """A title, a caption, and a function that draws each panel.

    If a panel lists one estimate per row, `n_listed_rows` determines its height.
    """

    title: str
    caption: str
    panels: Sequence[Panel]
    n_listed_rows: int | None = None

    def draw(self, ax: Any = None) -> "Figure":
        """Draw the panels on `ax`, which is one Axes or several, or else on a new pyplot figure."""
        if ax is None:
            from matplotlib import pyplot

            return self.draw_on_figure(pyplot.figure())
        axes = _validate_axes(ax, len(self.panels))
        for draw_panel, panel_ax in zip(self.panels, axes, strict=False):
            draw_panel(panel_ax)
        return axes[0].figure

    def draw_on_figure(self, figure: "Figure") -> "Figure":
        """Resize the empty `figure`, and draw the panels on it in a grid."""
        n_panels = len(self.panels)
        n_columns = 2 if n_panels == 4 else min(n_panels, _MAX_GRID_COLUMNS)
        n_rows = math.ceil(n_panels / n_columns)
        width, height = _SINGLE_PANEL_SIZE if n_panels == 1 else _GRID_PANEL_SIZE
        if self.n_listed_rows is not None:
            height = _LIST_MARGIN_HEIGHT + _LIST_ROW_HEIGHT * min(
                self.n_listed_rows, _MAX_LIST_ROWS
            )
        figure.set_size_inches(n_columns * width, n_rows * height)
        figure.set_layout_engine("constrained")
        for panel_number, draw_panel in enumerate(self.panels, 1):
            ax = figure.add_subplot(n_rows, n_columns, panel_number)
            ax.spines[["top", "right"]].set_visible(False)
            draw_panel(ax)
        return figure


def describe_intervals(confidence: ConfidenceSpec, has_intervals: bool) -> str:
    """Return the caption's sentence on the intervals with a leading space, or an empty string."""
    if not has_intervals:
        return ""
    kind = "simultaneous band for each curve" if confidence.simultaneous else "pointwise interval"
    return f" Shading or bars show a {100 * confidence.level:g}% {kind}."


def _validate_axes(ax: Any, n_panels: int) -> list[Any]:
    from matplotlib.axes import Axes

    axes = list(np.ravel(np.array(ax, object)))
    if not all(isinstance(item, Axes) for item in axes):
        raise InputError(
            (
                Parameter("ax"),
                f" must be one matplotlib Axes or several, not a {type(ax).__name__}.",
            )
        )
    if len(axes) < n_panels:
        raise InputError(
            (f"This plot has {n_panels} panels, and ", Parameter("ax"), f" has {len(axes)}."),
            (
                "Pass one Axes for each panel, name fewer ",
                Parameter("columns"),
                ", or omit ",
                Parameter("ax"),
                ".",
            ),
        )
    return axes
