"""The chart of the cross-validated risk along the regularization path."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from splinehal.display.plots import marks
from splinehal.display.plots.chart import Chart, NothingToPlotError
from splinehal.display.plots.columns import MAX_PANELS
from splinehal.exceptions import format_count
from splinehal.model.fitted_model import FittedModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def build_path_chart(model: FittedModel) -> Chart:
    """Chart `cv_path`. If it combines several fits, each value of its "column" gets a panel."""
    table = model.metadata.cv_path
    table = table[(table["alpha"] > 0) & np.isfinite(table["risk"])]
    if table.empty:
        raise NothingToPlotError(
            "No penalty was cross-validated, so there is no path.", "See cv_results_."
        )
    paths = list(table.groupby("column", sort=False)) if "column" in table else [("", table)]
    loss_name = model.details.loss_name
    panels = [partial(_draw_path, loss_name, name, path) for name, path in paths[:MAX_PANELS]]
    caption = (
        "The cross-validated risk of the best lasso candidate as its penalty decreases. The circle "
        "marks the minimum. The final fit may be a stack or another candidate."
    )
    return Chart("Cross-validation", caption, panels)


def _draw_path(loss_name: str, column_name: str, path: pd.DataFrame, ax: "Axes") -> None:
    best = path.iloc[path["risk"].argmin()]
    (line,) = ax.plot(path["alpha"], path["risk"], marker=".")
    ax.plot(best["alpha"], best["risk"], "o", markersize=11, color=line.get_color(), mfc="none")
    ax.set_xscale("log")
    ax.xaxis.set_inverted(True)
    # A path shorter than a decade may contain no major tick.
    is_within_decade = path["alpha"].max() < 10 * path["alpha"].min()
    ax.tick_params(axis="x", which="minor", labelbottom=is_within_decade)
    title = f"alpha {best['alpha']:.3g}, {format_count(round(best['n_terms']), 'term')}"
    if column_name:
        title = f"{column_name}: {title}"
    marks.set_axis_labels(ax, "alpha", f"mean {loss_name}", title)
