"""The summary of a spectrum."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from splinehal.display import fit_summary
from splinehal.display.peaks import find_peak_indices
from splinehal.display.summary import Block, Summary, Table
from splinehal.estimators.spectrum.display_data import (
    build_frequency_grid,
    tabulate_continuous_spectrum,
)
from splinehal.exceptions import format_count
from splinehal.model.details import SpectrumDetails

if TYPE_CHECKING:
    from splinehal.estimators.spectrum.estimator import HALSpectrum


def build_spectrum_summary(estimator: "HALSpectrum", outcome: str) -> Summary:
    model = estimator.model_
    details = model.get_details(SpectrumDetails)
    value_count_text = format_count(details.series_length, "value")
    sampling_rate = f"{details.sampling_frequency:g} in each unit of time"
    return Summary(
        (
            f"Spectrum of {outcome!r}: {value_count_text}, {sampling_rate}.",
            *fit_summary.build_selection_blocks(model),
            *_build_line_blocks(details.lines),
            *_build_peak_blocks(estimator),
        )
    )


def _build_line_blocks(lines: pd.DataFrame) -> Iterator[Block]:
    if lines.empty:
        yield "No spectral line was detected."
        return
    title = "Lines: sinusoids that stand above the spectrum"
    yield from fit_summary.truncate_table(Table(title, lines), "line")


def _build_peak_blocks(estimator: "HALSpectrum") -> Iterator[Block]:
    grid = build_frequency_grid(estimator.model_)
    frequencies = grid[find_peak_indices(estimator.predict(grid, lines=False))]
    if not len(frequencies):
        yield "The continuous spectrum is flat."
        return
    peaks = tabulate_continuous_spectrum(estimator, frequencies)
    peaks.insert(1, "period", np.reciprocal(frequencies))
    table = fit_summary.build_estimate_table("Peaks of the continuous spectrum", peaks)
    yield from fit_summary.truncate_table(table, "peak")
