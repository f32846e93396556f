"""A fitted spectral density at given frequencies: the spline plus the spectral lines."""

from typing import Any

import numpy as np
import pandas as pd

from splinehal.estimators.arguments import validate_points
from splinehal.estimators.spectrum.periodogram import compute_fourier_frequencies
from splinehal.exceptions import InputError, Parameter
from splinehal.model.details import SpectrumDetails

# The relative rounding error by which a frequency may exceed the Nyquist frequency.
_NYQUIST_TOLERANCE = 1e-9
# Guards against division by zero when a critical value is recovered from an interval.
_MIN_RELATIVE_ERROR = 1e-100
# A resonance that exceeds the background by more than this factor has enough power in the adjacent
# bins to fail the isolation test, so it is not mistaken for a line.
_MAX_RESONANCE_RATIO = 1000.0
# Removing a line also removes the power of a resonance within this many Fourier steps.
_MAX_RESONANCE_OFFSET = 2.5


def validate_frequencies(frequencies: Any, details: SpectrumDetails) -> np.ndarray:
    """Return `frequencies` as a vector, or the Fourier frequencies if it is None."""
    if frequencies is None:
        frequencies = compute_fourier_frequencies(details.series_length, details.sampling_frequency)
    frequencies = validate_points(frequencies, "frequencies").ravel()
    nyquist = details.nyquist_frequency
    if ((frequencies < 0) | (frequencies > nyquist * (1 + _NYQUIST_TOLERANCE))).any():
        raise InputError(
            (
                Parameter("frequencies"),
                " must lie between 0 and ",
                Parameter("fs"),
                f" / 2, which is {nyquist:g}.",
            )
        )
    return frequencies


def compute_line_density(frequencies: np.ndarray, details: SpectrumDetails) -> np.ndarray:
    """Compute the density of the lines, each spread over one Fourier step around its frequency."""
    step = details.frequency_step
    density = np.zeros(len(frequencies))
    for line_frequency, power in details.lines[["frequency", "power"]].to_numpy():
        offsets = (frequencies - line_frequency) / step
        density[(offsets > -0.5) & (offsets <= 0.5)] += power / step
    return density


def add_line_density(table: pd.DataFrame, line_density: np.ndarray) -> None:
    """Add `line_density` and its error, in place, to a `table` of intervals for the spline."""
    relative_errors = (table["std_error"] / table["estimate"]).clip(_MIN_RELATIVE_ERROR)
    critical_values = np.log(table["conf_high"] / table["conf_low"]) / (2 * relative_errors)
    # A line's height has the error of a sinusoid in noise with the surrounding spectral density.
    line_errors = np.sqrt(2 * line_density * table["estimate"])
    table["std_error"] = np.hypot(table["std_error"], line_errors)
    for name, sign in (("prediction", 0), ("estimate", 0), ("conf_low", -1), ("conf_high", 1)):
        table[name] += (line_density + sign * critical_values * line_errors).clip(lower=0)


def widen_band_for_resonances(
    table: pd.DataFrame,
    frequencies: np.ndarray,
    details: SpectrumDetails,
    backgrounds: np.ndarray,
    level: float,
) -> None:
    """Widen a band with lines, in place, since a weak line may be a narrow resonance.

    `backgrounds` is the spline at each line. Such a resonance is a Lorentzian curve of up to one
    Fourier step in width, and the line is the largest of the exponential periodogram ordinates.
    """
    step = details.frequency_step
    max_ordinate_ratio = np.log(details.series_length / 2 / (1 - level))
    lines = details.lines[["frequency", "power"]].to_numpy()
    for (line_frequency, power), background in zip(lines, backgrounds, strict=True):
        height = power / step
        if height > _MAX_RESONANCE_RATIO * background:
            continue
        offsets = (frequencies - line_frequency) / step
        is_in_bin = (offsets > -0.5) & (offsets <= 0.5)
        is_adjacent = ~is_in_bin & (np.abs(offsets) <= _MAX_RESONANCE_OFFSET)
        table["conf_high"] += is_adjacent * height / (1 + (2 * offsets) ** 2)
        max_low = np.where(is_in_bin, height / max_ordinate_ratio, np.inf)
        table["conf_low"] = table["conf_low"].clip(upper=max_low)


def convert_to_log_scale(table: pd.DataFrame) -> None:
    """Convert a `table` of intervals to the log scale, in place."""
    table["std_error"] /= table["estimate"]
    names = ["prediction", "estimate", "conf_low", "conf_high"]
    table[names] = np.log(table[names])
