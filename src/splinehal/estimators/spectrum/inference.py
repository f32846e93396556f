"""The local approximation error of a fitted spectrum."""

import math

import numpy as np
import pandas as pd

from splinehal.estimators.spectrum.periodogram import Periodogram
from splinehal.inference.config import InferenceConfig
from splinehal.inference.linearization import LinearizedEstimate
from splinehal.inference.local_errors import CurveCells, add_error_profile
from splinehal.inference.rowwise import RowEvaluator
from splinehal.inference.validation import get_inference
from splinehal.model.fitted_model import FittedModel
from splinehal.risks.links import clipped_exp

# Adjacent ordinates are pooled into at most this many cells, since the cost is quadratic in them.
_MAX_CELLS = 512
# The roughness penalty of a log spectrum is on this derivative.
_PENALTY_ORDER = 2


def add_spectrum_error_profile(
    model: FittedModel, periodogram: Periodogram, config: InferenceConfig
) -> FittedModel:
    """Return `model` with the error from peaks and troughs that it does not resolve."""
    (name,) = model.schema.input_names
    n_ordinates = len(periodogram.power)
    starts = np.arange(0, n_ordinates, math.ceil(n_ordinates / _MAX_CELLS))
    counts = np.add.reduceat(periodogram.counts, starts)
    frequencies = np.add.reduceat(periodogram.counts * periodogram.frequencies, starts) / counts
    centers = model.schema.encode(pd.DataFrame({name: frequencies}))
    ordinates = model.schema.encode(pd.DataFrame({name: periodogram.frequencies}))
    ratios = periodogram.power / clipped_exp(model.compute_eta(ordinates)[0])

    working_model = get_inference(model).middle_working_model
    linearized = LinearizedEstimate.from_batches(
        LinearizedEstimate.from_gradient(
            working_model, batch.values[0], batch.gradient[0].T, local_bias=False
        )
        for batch in RowEvaluator(model, working_model, centers, config).iter_batches()
    )
    # An exponential ordinate has the likelihood of the waiting time for one Poisson event.
    cells = CurveCells(
        positions=centers.values[0],
        eta=model.compute_eta(centers)[0],
        variances=linearized.sampling_error**2,
        information=counts,
        event_counts=counts,
        expected_counts=np.add.reduceat(periodogram.counts * ratios, starts),
    )
    return add_error_profile(model, cells, _PENALTY_ORDER, config)
