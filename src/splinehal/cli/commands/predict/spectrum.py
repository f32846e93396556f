"""Predictions of a spectrum, with one output row per frequency."""

import numpy as np
import pandas as pd

from splinehal.cli.commands.predict.request import PredictionRequest, build_output_table
from splinehal.cli.options.parsers import parse_numbers
from splinehal.estimators.spectrum.estimator import FREQUENCY, HALSpectrum
from splinehal.estimators.spectrum.periodogram import compute_fourier_frequencies
from splinehal.exceptions import InputError
from splinehal.model.details import SpectrumDetails
from splinehal.utils.validation import raise_for_invalid_rows


def predict_spectrum(estimator: HALSpectrum, request: PredictionRequest) -> pd.DataFrame:
    request.query.check_applicable("a spectrum", ["frequencies"])
    details = estimator.model_.get_details(SpectrumDetails)
    frequencies = _select_frequencies(request, details.sampling_frequency, details.series_length)
    labels = pd.DataFrame({FREQUENCY: frequencies})
    if request.confint_params is None:
        return build_output_table(estimator.predict(frequencies), labels)
    return build_output_table(estimator.confint(frequencies, **request.confint_params), labels)


def _select_frequencies(request: PredictionRequest, fs: float, series_length: int) -> np.ndarray:
    """Return the frequencies in --frequencies or in the file, or else the Fourier frequencies."""
    arguments = request.query.frequencies
    if request.file is None:
        if arguments:
            return np.array(parse_numbers("frequencies", arguments))
        return compute_fourier_frequencies(series_length, fs)
    if arguments:
        raise InputError("Give the frequencies in --frequencies or in a file, not in both.")
    purpose = "for a spectrum, which also works with no file"
    frequencies = request.parse_numbers(FREQUENCY, purpose).to_numpy()
    nyquist_frequency = fs / 2
    is_valid = (frequencies >= 0) & (frequencies <= nyquist_frequency)
    raise_for_invalid_rows(
        ~is_valid, f"The frequency is not between 0 and {nyquist_frequency:g}", "Correct it."
    )
    return frequencies
