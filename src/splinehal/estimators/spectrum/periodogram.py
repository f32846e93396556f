"""Decomposition of a series into spectral lines (sinusoids) and a residual periodogram.

Private functions measure frequency in cycles per sample. A bin is 1 / n_samples wide.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, signal

from splinehal.exceptions import InputError

MIN_SERIES_LENGTH = 16
# The range of a series must be within these limits, so that its squares are representable.
_MIN_RANGE = 1e-100
_MAX_RANGE = 1e100
# Ordinates below the square of this fraction of the range are rounding error.
_RELATIVE_PRECISION = 1e-15
# Floors on the power, relative to its maximum and absolute, that keep its log finite.
_MIN_RELATIVE_POWER = 1e-30
_MIN_POWER = 1e-300
# A longer periodogram is averaged over adjacent ordinates, which barely changes the likelihood.
_MAX_ORDINATES = 20_000

_MAX_LINES = 50
# The probability of detecting a line in a series that has none, if its spectrum is locally flat.
_FALSE_POSITIVE_RATE = 1e-3
# The same for the isolation test, which a candidate line must also pass.
_ISOLATION_FALSE_POSITIVE_RATE = 10 * _FALSE_POSITIVE_RATE
# The number of nearly independent ordinates on each side that estimate the background power.
_N_NEIGHBORS = 8
_BACKGROUND_DEGREES_OF_FREEDOM = 1.5 * _N_NEIGHBORS
# Under a Hann window, a line covers its own bin and this many on each side.
_LINE_HALF_WIDTH = 2
# The number of bins on each side of a line that the isolation test uses.
_N_ADJACENT_BINS = 3
# A peak that exceeds the threshold by this factor is a line without the isolation test.
_CERTAIN_LINE_RATIO = 100.0
# The frequency of a line is searched within this many bins of its peak, to this tolerance.
_MAX_BIN_SHIFT = 0.7
_BIN_SHIFT_TOLERANCE = 1e-9
# A line within this many bins of the Nyquist frequency is set to that frequency.
_NYQUIST_BIN_TOLERANCE = 0.25
# The search for lines stops at this ratio of the residual standard deviation to the original one.
_MIN_RELATIVE_RESIDUAL = 1e-7
# If refitting adjacent lines reduces the residual by this fraction, no new line is added.
_MIN_REFIT_IMPROVEMENT = 1e-3
# The tapered fraction of the Tukey window that weights the fit of a sinusoid.
_LINE_FIT_TAPER = 0.25

_CANDIDATE_TAPERS = (0.0, 0.1, 0.25, 0.5)
# Leakage is tested in bands of n_samples / `_BAND_SIZE_DIVISOR` ordinates, by this z-score.
_BAND_SIZE_DIVISOR = 16
_MIN_BAND_SIZE = 4
_MAX_LEAKAGE_Z_SCORE = 3


@dataclass(frozen=True)
class Periodogram:
    """The periodogram of a series after its spectral lines are removed.

    Attributes
    ----------
    frequencies, power : ndarray of shape (n_ordinates,)
        The ordinates.
    counts : ndarray of shape (n_ordinates,)
        The effective number of independent ordinates in each value of `power`.
    lines : pandas.DataFrame
        The frequency, period, amplitude and power of each line, by decreasing amplitude.
    """

    frequencies: np.ndarray
    power: np.ndarray
    counts: np.ndarray
    lines: pd.DataFrame


class _Sinusoid(NamedTuple):
    frequency: float
    amplitude: float
    values: np.ndarray


def compute_fourier_frequencies(length: int, fs: float) -> np.ndarray:
    """Return the Fourier frequencies in (0, fs / 2] of a series with `length` samples."""
    return fs / length * np.arange(1, length // 2 + 1)


def compute_periodogram(series: np.ndarray, fs: float) -> Periodogram:
    """Compute the lines and the residual periodogram of `series`, sampled at the rate `fs`."""
    _check_series_range(series)
    n_samples = len(series)
    residuals, lines = _remove_lines(series - series.mean())
    line_frequencies = np.array([line.frequency for line in lines])
    line_amplitudes = np.array([line.amplitude for line in lines])
    taper = _select_taper(residuals)
    min_power = (_RELATIVE_PRECISION * np.ptp(series)) ** 2
    power = _compute_power(residuals, taper).clip(min_power) / fs
    bins = np.arange(1, len(power) + 1)
    # Removing a line also removes the noise in its bin.
    is_kept = ~np.isin(bins, np.round(line_frequencies * n_samples))
    band_size = math.ceil(len(power) / _MAX_ORDINATES)
    band_indices = np.arange(is_kept.sum()) // band_size
    counts = np.bincount(band_indices)
    frequencies = np.bincount(band_indices, bins[is_kept] / n_samples) / counts
    power = np.bincount(band_indices, power[is_kept]) / counts
    window = signal.get_window(("tukey", taper), n_samples)
    taper_efficiency = (window @ window) ** 2 / (n_samples * np.sum(window**4))
    line_table = _build_line_table(line_frequencies, line_amplitudes, fs)
    return Periodogram(frequencies * fs, power, counts * taper_efficiency, line_table)


def _check_series_range(series: np.ndarray) -> None:
    width = np.ptp(series)
    if width == 0:
        raise InputError(f"The series is {series[0]:g} throughout, so it has no spectrum.")
    if not _MIN_RANGE < width < _MAX_RANGE:
        raise InputError(
            f"The range of the series is {width:g}, and must be between {_MIN_RANGE:g} and "
            f"{_MAX_RANGE:g}.",
            "Rescale it.",
        )


def _build_line_table(frequencies: np.ndarray, amplitudes: np.ndarray, fs: float) -> pd.DataFrame:
    sort_order = np.argsort(-amplitudes)
    frequencies, amplitudes = frequencies[sort_order], amplitudes[sort_order]
    return pd.DataFrame(
        {
            "frequency": frequencies * fs,
            "period": 1 / (frequencies * fs),
            "amplitude": amplitudes,
            "power": amplitudes**2 / np.where(frequencies == 0.5, 1, 2),
        }
    )


def _compute_power(series: np.ndarray, taper: float) -> np.ndarray:
    """Compute the periodogram at the Fourier frequencies strictly between 0 and 1/2."""
    power = signal.periodogram(series, window=("tukey", taper))[1][1 : (len(series) + 1) // 2]
    return power.clip(_MIN_RELATIVE_POWER * power.max() + _MIN_POWER)


def _select_taper(series: np.ndarray) -> float:
    """Return the smallest taper with no significant leakage, since tapering increases variance."""
    reference_log_power = np.log(_compute_power(series, 1.0))
    band_size = max(len(series) // _BAND_SIZE_DIVISOR, _MIN_BAND_SIZE)
    for taper in _CANDIDATE_TAPERS:
        log_ratios = np.log(_compute_power(series, taper)) - reference_log_power
        bands = np.array_split(log_ratios, max(len(log_ratios) // band_size, 1))
        if all(band.mean() < _MAX_LEAKAGE_Z_SCORE / len(band) ** 0.5 for band in bands):
            return taper
    return 1.0


def _remove_lines(series: np.ndarray) -> tuple[np.ndarray, list[_Sinusoid]]:
    """Subtract spectral lines from `series` one at a time. Return the residuals and the lines."""
    residuals = series.copy()
    weights = signal.get_window(("tukey", _LINE_FIT_TAPER), len(series))
    lines: list[_Sinusoid] = []

    def subtract_line(initial_frequency: float) -> _Sinusoid:
        line = _fit_line(residuals, initial_frequency, weights)
        residuals[:] -= line.values
        return line

    def refit_lines(indices: Iterable[int]) -> None:
        for index in indices:
            residuals[:] += lines[index].values
            lines[index] = subtract_line(lines[index].frequency)

    while len(lines) < _MAX_LINES and residuals.std() > _MIN_RELATIVE_RESIDUAL * series.std():
        frequency = _find_next_line(residuals, weights)
        if frequency is None:
            break
        previous_std = residuals.std()
        # A peak next to a line may be an artifact of fitting that line before removing the others.
        refit_lines(
            index
            for index, line in enumerate(lines)
            if abs(line.frequency - frequency) * len(series) < _LINE_HALF_WIDTH
        )
        if residuals.std() > (1 - _MIN_REFIT_IMPROVEMENT) * previous_std:
            lines.append(subtract_line(frequency))
    if len(lines) > 1:
        refit_lines(range(len(lines)))
    return residuals, lines


def _find_next_line(series: np.ndarray, weights: np.ndarray) -> float | None:
    """Return the frequency of the highest peak that is significant against both sides, if any."""
    power = signal.periodogram(series, window="hann")[1]
    if len(series) % 2 == 0:
        power[-1] *= 2  # A one-sided periodogram does not double the Nyquist ordinate.
    # Under a Hann window, every second ordinate is nearly independent.
    radius = 2 * _N_NEIGHBORS + _LINE_HALF_WIDTH
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(power, radius, "reflect"), 2 * radius + 1
    )
    line_start, line_stop = radius - _LINE_HALF_WIDTH, radius + _LINE_HALF_WIDTH + 1
    sides = [windows[:, :line_start], windows[:, line_stop:]]
    # The median of an exponential distribution is log(2) times its mean.
    background = np.max([np.median(side, axis=1) for side in sides], axis=0) / np.log(2)
    critical_ratio = _compute_critical_ratio(
        _BACKGROUND_DEGREES_OF_FREEDOM, len(power), _FALSE_POSITIVE_RATE
    )
    thresholds = critical_ratio * background
    is_peak = (power > thresholds) & (power == windows[:, line_start:line_stop].max(axis=1))
    is_peak[:_N_ADJACENT_BINS] = False
    peak_bins = sorted(np.flatnonzero(is_peak).tolist(), key=lambda peak_bin: -power[peak_bin])
    for peak_bin in peak_bins[:_MAX_LINES]:
        is_certain = power[peak_bin] > _CERTAIN_LINE_RATIO * thresholds[peak_bin]
        if is_certain or _is_isolated_line(series, peak_bin, weights):
            return peak_bin / len(series)
    return None


def _is_isolated_line(series: np.ndarray, peak_bin: int, weights: np.ndarray) -> bool:
    """Distinguish a line from a resonance, whose adjacent bins stay high without the sinusoid."""
    line = _fit_line(series, peak_bin / len(series), weights)
    residual_power = signal.periodogram(series - line.values, window=weights)[1]
    adjacent_power = np.r_[
        residual_power[peak_bin - _N_ADJACENT_BINS : peak_bin],
        residual_power[peak_bin + 1 : peak_bin + 1 + _N_ADJACENT_BINS],
    ]
    critical_ratio = _compute_critical_ratio(
        len(adjacent_power), len(residual_power), _ISOLATION_FALSE_POSITIVE_RATE
    )
    return line.amplitude**2 * len(series) / 2 > critical_ratio * adjacent_power.mean()


def _compute_critical_ratio(n_averaged: float, n_tests: int, false_positive_rate: float) -> float:
    """Return the Bonferroni critical value for an ordinate over the mean of `n_averaged` others."""
    return n_averaged * ((n_tests / false_positive_rate) ** (1 / n_averaged) - 1)


def _fit_line(series: np.ndarray, initial_frequency: float, weights: np.ndarray) -> _Sinusoid:
    """Fit a sinusoid by weighted least squares, with a frequency near `initial_frequency`."""
    n_samples = len(series)

    def compute_loss(bin_shift: float) -> float:
        sinusoid = _fit_sinusoid(series, initial_frequency + bin_shift / n_samples, weights)
        residuals = series - sinusoid.values
        return float(weights @ (residuals - np.average(residuals, weights=weights)) ** 2)

    bins_to_nyquist = (0.5 - initial_frequency) * n_samples
    min_shift = max(-_MAX_BIN_SHIFT, 1 - initial_frequency * n_samples)
    max_shift = min(_MAX_BIN_SHIFT, bins_to_nyquist)
    best_shift = optimize.minimize_scalar(
        compute_loss, bounds=(min_shift, max_shift), options={"xatol": _BIN_SHIFT_TOLERANCE}
    ).x
    if bins_to_nyquist - best_shift < _NYQUIST_BIN_TOLERANCE:
        return _fit_sinusoid(series, 0.5, weights)
    return _fit_sinusoid(series, initial_frequency + best_shift / n_samples, weights)


def _fit_sinusoid(series: np.ndarray, frequency: float, weights: np.ndarray) -> _Sinusoid:
    """Fit a sinusoid of a fixed `frequency`, and a constant that is not part of the result."""
    angles = 2 * np.pi * frequency * np.arange(len(series))
    basis = np.stack([np.cos(angles), np.sin(angles), np.ones(len(series))])
    coef = np.linalg.lstsq((basis * weights) @ basis.T, basis @ (weights * series))[0]
    return _Sinusoid(frequency, float(np.hypot(*coef[:2])), coef[:2] @ basis[:2])
