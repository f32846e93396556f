"""The plots of a spectrum."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import signal

from splinehal.data.frames import validate_numbers
from splinehal.display.labels import get_outcome_name
from splinehal.display.plots import marks
from splinehal.display.plots.chart import DEFAULT_CONFIDENCE, Chart, describe_intervals
from splinehal.display.plots.path import build_path_chart
from splinehal.display.plots.plottable import ChartBuilders
from splinehal.estimators.spectrum.display_data import (
    build_frequency_grid,
    tabulate_continuous_spectrum,
)
from splinehal.inference.intervals import ConfidenceSpec
from splinehal.model.details import SpectrumDetails

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from splinehal.estimators.spectrum.estimator import HALSpectrum

# A periodogram can be arbitrarily close to zero, so the log axis ends at most this factor below
# the minimum of the fitted spectrum.
_MAX_FACTOR_BELOW_FIT = 1000


def build_spectrum_plots(estimator: "HALSpectrum") -> ChartBuilders:
    return {
        "spectrum": partial(_build_spectrum_chart, estimator),
        "path": partial(build_path_chart, estimator.model_),
    }


def _build_spectrum_chart(
    estimator: "HALSpectrum",
    X: Any = None,
    confidence: ConfidenceSpec = DEFAULT_CONFIDENCE,
    outcome: str | None = None,
) -> Chart:
    model = estimator.model_
    name = get_outcome_name(model, outcome)
    details = model.get_details(SpectrumDetails)
    line_frequencies = details.lines["frequency"].to_numpy()
    series = None if X is None else validate_numbers(X, "X, the series,", np.size(X))
    grid = build_frequency_grid(model)
    table = tabulate_continuous_spectrum(estimator, grid, **vars(confidence))

    def draw_panel(ax: "Axes") -> None:
        ax.set_yscale("log")
        marks.draw_curves(ax, grid, [table])
        if len(line_frequencies):
            line_tops = estimator.predict(line_frequencies)
            line_bottoms = estimator.predict(line_frequencies, lines=False)
            ax.vlines(line_frequencies, line_bottoms, line_tops, color="C3", linewidth=1)
            ax.plot(line_frequencies, line_tops, "o", color="C3", markersize=3)
        if series is not None:
            frequencies, power = signal.periodogram(series, details.sampling_frequency)
            marks.draw_scatter(ax, frequencies[1:], power[1:])
            min_lower_limit = marks.get_point_estimates(table).min() / _MAX_FACTOR_BELOW_FIT
            ax.set_ylim(bottom=max(ax.get_ylim()[0], min_lower_limit))
        marks.set_axis_labels(
            ax, "frequency, in cycles per unit of time", f"spectral density of {name}"
        )

    caption = f"The fitted spectrum of {name}."
    caption += describe_intervals(confidence, model.inference is not None)
    if len(line_frequencies):
        caption += " Red lines are sinusoids."
    if series is not None:
        caption += " Points are the periodogram."
    return Chart("Spectrum", caption, [draw_panel])
