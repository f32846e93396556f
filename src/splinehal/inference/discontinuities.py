"""The error of a fit near a discontinuity, whose location the data determine only roughly."""

import numpy as np

from splinehal.basis.design.base import Design
from splinehal.basis.marginals import N_DOWNSAMPLED_VALUES, Marginal
from splinehal.basis.terms import Spline
from splinehal.inference.config import InferenceConfig
from splinehal.model.fitted_model import FittedModel

# The fit is evaluated at these multiples of the resolution from each row.
_OFFSETS = np.arange(-3, 4)


def compute_location_errors(
    model: FittedModel, values: np.ndarray, config: InferenceConfig
) -> np.ndarray:
    """Compute the error of eta if its abrupt changes were displaced by the resolution of the data.

    It is half of the largest change within one resolution of the row, beyond the change over the
    same distance further away. That excess vanishes where eta is smooth. `values` has shape
    (n_variables, n_rows), and the result has shape (n_outputs, n_rows).
    """
    spline = model.spline
    variances = np.zeros((model.n_outputs, values.shape[1]))
    rank_resolution = config.location_resolution / np.sqrt(model.metadata.n_observations)
    shifted_values = values.copy()
    for variable in np.unique(spline.terms.atoms["variable"]).tolist():
        marginal = model.marginals[variable]
        if not marginal.is_continuous or marginal.is_axis:
            continue
        resolutions = _compute_resolutions(marginal, values[variable], rank_resolution)
        has_variable = spline.terms.has_variable(variable)
        variable_spline = Spline(spline.terms[has_variable], spline.coef[has_variable])
        etas = []
        for offset in _OFFSETS:
            shifted_values[variable] = (values[variable] + offset * resolutions).clip(0, 1)
            etas.append(Design(shifted_values).evaluate(variable_spline, model.n_outputs))
        shifted_values[variable] = values[variable]
        changes = np.abs(np.diff(etas, axis=0))
        excess = changes[[2, 3]].max(axis=0) - changes[[0, -1]].max(axis=0)
        variances += (excess.clip(0) / 2) ** 2
    return np.sqrt(variances)


def _compute_resolutions(
    marginal: Marginal, values: np.ndarray, rank_resolution: float
) -> np.ndarray:
    """Compute the distance from each value that contains the fraction `rank_resolution` of rows.

    It is zero among heavily tied values, since a step between two of them has no finer location.
    """
    support_ranks = np.cumsum(marginal.mass) - marginal.mass / 2
    ranks = np.interp(values, marginal.values, support_ranks)
    distances = [
        np.abs(np.interp(ranks + shift, support_ranks, marginal.values) - values)
        for shift in (-rank_resolution, rank_resolution)
    ]
    max_mass = 2 * max(rank_resolution, 1 / N_DOWNSAMPLED_VALUES)
    is_tied = np.interp(values, marginal.values, marginal.mass) > max_mass
    return np.where(is_tied, 0.0, np.minimum(*distances))
