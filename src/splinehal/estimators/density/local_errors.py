"""Adapts the intervals of a one-column density to narrow features and to sparse regions."""

import numpy as np
import pandas as pd

from splinehal.data.axis_sample import AxisSample
from splinehal.estimators.density.inference import (
    build_joint_design,
    clip_to_linear_bound,
    linearize_joint_log_density,
)
from splinehal.estimators.density.univariate import UnivariateDensity
from splinehal.inference.config import InferenceConfig
from splinehal.inference.intervals import ConfidenceSpec
from splinehal.inference.linearization import LinearizedEstimate
from splinehal.inference.local_errors import CurveCells, add_error_profile
from splinehal.inference.validation import get_inference, is_response_scale
from splinehal.model.fitted_model import FittedModel

# The roughness penalty of a log density is on this derivative.
_PENALTY_ORDER = 3


def add_density_error_profile(
    model: FittedModel, sample: AxisSample, config: InferenceConfig
) -> FittedModel:
    """Return the normalized `model` with the error from features that it does not resolve."""
    (axis,) = model.axes
    n_observations = model.metadata.n_observations
    density = UnivariateDensity(axis, model.spline, np.zeros((1, 1)))
    cdf = density.compute_tail_probabilities(axis.edges, np.zeros(len(axis.edges), int))[0]
    expected_counts = n_observations * np.diff(cdf).clip(0)
    cell_weights = np.histogram(sample.values, axis.edges, weights=sample.weights)[0]

    centers = (axis.edges[None, :-1] + axis.edges[1:]) / 2
    design = build_joint_design(model, centers)[0]
    working_model = get_inference(model).middle_working_model
    linearized = LinearizedEstimate.from_batches(
        linearize_joint_log_density(model, working_model, centers, local_bias=False)
    )
    cells = CurveCells(
        positions=design.values[0],
        eta=design.evaluate(model.spline)[0],
        # Normalization removes the variance of the total count from that of a Poisson intensity.
        variances=linearized.sampling_error**2 + 1 / n_observations,
        information=expected_counts,
        event_counts=n_observations * cell_weights / sample.weights.sum(),
        expected_counts=expected_counts,
    )
    return add_error_profile(model, cells, _PENALTY_ORDER, config)


def clip_limits_by_cell_count(
    table: pd.DataFrame,
    model: FittedModel,
    y: np.ndarray,
    confidence: ConfidenceSpec,
    scale: str,
    config: InferenceConfig,
) -> pd.DataFrame:
    """Clip the upper limits of the density at `y`, by the Poisson limit of an empty cell.

    Without covariates, every observation could have fallen in the cell. The estimate is multiplied
    by its local error, since a cell with a missed spike is not empty.
    """
    (axis,) = model.axes
    error_profile = get_inference(model).error_profile
    assert error_profile is not None
    n_comparisons = len(axis.edges) - 1 if confidence.simultaneous else 1
    max_expected_count = -np.log((1 - confidence.level) / 2 / n_comparisons)
    cell_sizes = model.metadata.n_observations * axis.compute_cell_widths(y)
    local_errors = np.interp(axis.scale_values(y), *error_profile)
    ratios = config.density_limit_ratio * np.exp(local_errors)
    return clip_to_linear_bound(table, ratios, max_expected_count / cell_sizes, scale)


def widen_small_count_limits(
    table: pd.DataFrame, model: FittedModel, cell_widths: np.ndarray, scale: str
) -> pd.DataFrame:
    """Widen the limits of a density where few observations make the log scale inaccurate.

    The lower limit moves to the square-root scale, which stabilizes the variance of a count. A
    density that gives its cell less than one expected observation is indistinguishable from zero,
    so the interval of such an estimate contains all those densities.
    """
    columns = ["prediction", "conf_low", "conf_high"]
    is_response = is_response_scale(scale)
    with np.errstate(divide="ignore", invalid="ignore"):
        values = table[columns].to_numpy().T
        log_density, log_low, log_high = np.log(values) if is_response else values
        log_resolution = -np.log(model.metadata.n_observations * cell_widths)
        root_ratios = (1 - (log_density - log_low) / 2).clip(0)
        log_low = np.where(
            log_density > log_resolution, log_density + 2 * np.log(root_ratios), -np.inf
        )
    # Outside the support, both limits are zero.
    log_high = np.where(np.isneginf(log_high), log_high, np.maximum(log_high, log_resolution))
    limits = np.array([log_low, log_high])
    low, high = np.exp(limits) if is_response else limits
    return table.assign(conf_low=low, conf_high=high)
