"""The frequencies and estimates that both the summary and the plot of a spectrum use."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from splinehal.model.details import SpectrumDetails
from splinehal.model.fitted_model import FittedModel

if TYPE_CHECKING:
    from splinehal.estimators.spectrum.estimator import HALSpectrum

# For a short series, this grid is finer than the Fourier frequencies.
_N_FREQUENCIES = 1000


def build_frequency_grid(model: FittedModel) -> np.ndarray:
    """Return evenly spaced frequencies over the range of the positive Fourier frequencies."""
    column = model.schema.columns[0]
    details = model.get_details(SpectrumDetails)
    low = max(column.low, details.frequency_step)
    high = min(column.high, details.nyquist_frequency)
    return np.linspace(low, high, _N_FREQUENCIES)


def tabulate_continuous_spectrum(
    estimator: "HALSpectrum", frequencies: np.ndarray, **interval_options: Any
) -> pd.DataFrame:
    """Tabulate the spectrum without its lines, with intervals if the model has inference."""
    if estimator.model_.inference is not None:
        return estimator.confint(frequencies, lines=False, **interval_options)
    predictions = estimator.predict(frequencies, lines=False)
    return pd.DataFrame({"frequency": frequencies, "prediction": predictions})
