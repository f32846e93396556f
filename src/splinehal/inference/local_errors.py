"""The error of a curve in one variable from features that are narrower than its resolution.

A working model has one smoothness for the whole curve, so its variance omits the bias at a sharp
peak, trough or jump. The fit reveals such a feature by its local roughness, and the data reveal one
that the fit lacks by their local excess over the fit.
"""

from dataclasses import dataclass, replace

import numpy as np

from splinehal.inference.config import InferenceConfig
from splinehal.inference.local_shifts import build_shift_prior, compute_shift_variances
from splinehal.model.fitted_model import FittedModel
from splinehal.utils.linalg import TINY

# A window has at least the information of this many cells like its central one.
_MIN_WINDOW_CELLS = 2


@dataclass(frozen=True)
class CurveCells:
    """A fit and its data in consecutive cells of one variable. Each array has shape (n_cells,).

    Attributes
    ----------
    positions : ndarray
        The center of each cell, on the scale of the basis.
    eta : ndarray
        The cross-validated fit at `positions`.
    variances : ndarray
        The posterior variance of the working model at `positions`.
    information : ndarray
        The Fisher information of each cell about a shift in eta.
    event_counts, expected_counts : ndarray
        The data as Poisson counts, and their means under the fit. Those means are proportional to
        exp(eta) or to exp(-eta).
    """

    positions: np.ndarray
    eta: np.ndarray
    variances: np.ndarray
    information: np.ndarray
    event_counts: np.ndarray
    expected_counts: np.ndarray


def needs_error_profile(model: FittedModel) -> bool:
    """Whether `model` is a nonparametric curve in one variable with the adaptive working model."""
    return (
        model.inference is not None
        and model.inference.middle_working_model.is_adaptive
        and len(model.marginals) == 1
        and not model.metadata.is_parametric
    )


def add_error_profile(
    model: FittedModel, cells: CurveCells, penalty_order: int, config: InferenceConfig
) -> FittedModel:
    """Store the approximation error of `model`, which penalizes the derivative `penalty_order`."""
    assert model.inference is not None
    # A smoothing spline of order m has 2m / (2m - 1) times as much posterior as sampling variance,
    # and its bandwidth varies as the 2m-th root of its penalty.
    exponent = 1 / (2 * penalty_order)
    window_ratio = config.undersmoothing_factor**exponent / (1 - exponent)
    prior_variances = compute_roughness_variances(cells, penalty_order - 1, window_ratio)
    # However rough the fit is, the data of a cell limit the error in that cell.
    variances = prior_variances / (1 + prior_variances * cells.information)
    shift_prior = build_shift_prior(len(cells.positions))
    variances += compute_shift_variances(cells.event_counts, cells.expected_counts, shift_prior)
    error_profile = np.array([cells.positions, np.sqrt(variances)])
    return replace(model, inference=replace(model.inference, error_profile=error_profile))


def compute_roughness_variances(cells: CurveCells, degree: int, window_ratio: float) -> np.ndarray:
    """Compute the mean squared residual of the fit from a local polynomial around each cell.

    The detail that the fit lacks is assumed to be as large as the finest detail that it has. The
    Gaussian window has the resolution of the fit: its information is `window_ratio` divided by the
    cell's variance.
    """
    information = cells.information.clip(TINY)
    window_sizes = np.maximum(window_ratio / cells.variances, _MIN_WINDOW_CELLS * information)
    cumulative = np.cumsum(information) - information / 2
    offsets = cells.positions - cells.positions[:, None]
    # The second distance keeps a window from extending across a region with little information.
    distances = np.maximum(
        np.abs(cumulative - cumulative[:, None]),
        np.abs(offsets) * (information / np.gradient(cells.positions))[:, None],
    )
    # A mean under this kernel has the variance of an unweighted mean over a unit distance.
    weights = information * np.exp(-2 * np.pi * (distances / window_sizes[:, None]) ** 2)
    root_weights = np.sqrt(weights / weights.sum(axis=1, keepdims=True))
    powers = np.polynomial.polynomial.polyvander(offsets, degree)
    basis = np.linalg.qr(powers * root_weights[..., None]).Q
    responses = (cells.eta - cells.eta[:, None]) * root_weights
    coef = np.einsum("ij,ijk->ik", responses, basis)
    return (np.vecdot(responses, responses) - np.vecdot(coef, coef)).clip(0)
