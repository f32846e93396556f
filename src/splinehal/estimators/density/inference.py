"""Linearizes a density, its distribution function, its quantiles and its mean, for intervals."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

from splinehal.basis.design.base import Design
from splinehal.basis.terms import Terms
from splinehal.data.schema import EncodedTable
from splinehal.estimators.density.joint import JointDensity
from splinehal.estimators.density.standardization import Standardization
from splinehal.estimators.density.univariate import UnivariateDensity, iter_density_batches
from splinehal.inference.config import DEFAULT_CONFIG, InferenceConfig
from splinehal.inference.intervals import ConfidenceSpec
from splinehal.inference.linearization import LinearizedEstimate
from splinehal.inference.rowwise import RowEvaluator, compute_max_extrapolation_error
from splinehal.inference.validation import get_inference, is_response_scale
from splinehal.model.details import get_standardizing_models
from splinehal.model.fitted_model import FittedModel
from splinehal.model.working_model import WorkingModel
from splinehal.utils.linalg import TINY

# For each target, the link on whose scale its estimate is nearly normal.
TARGET_LINKS = {
    "pdf": "log",
    "cdf": "logit",
    "tail": "logit",
    "quantile": "identity",
    "mean": "identity",
}
# Lower bound on the log decay in a tail, which keeps its exponential finite and positive.
MIN_LOG_DECAY = -700.0
# Lower bound on a log density, which keeps the squared reciprocal of the density finite.
MIN_LOG_DENSITY = -300.0
# Bounds on a central-difference step in the log scale. The lower bound also applies to a step in
# the location, relative to the range of the axis.
MIN_DIFFERENCE_STEP = 1e-9
MAX_LOG_SCALE_STEP = 1.0


@dataclass(frozen=True)
class DensityQuery:
    """The points at which a target of a conditional density is evaluated.

    Attributes
    ----------
    frame : DataFrame
        The covariates.
    arguments : ndarray of shape (n_points,)
        The outcome value or the quantile level of each point.
    row_indices : ndarray of shape (n_points,)
        The position in `frame` of the covariates of each point.
    """

    frame: pd.DataFrame
    arguments: np.ndarray
    row_indices: np.ndarray

    def encode_covariates(self, model: FittedModel) -> EncodedTable:
        return model.schema.encode(self.frame)


def evaluate_target(
    target: str,
    density: UnivariateDensity,
    arguments: np.ndarray,
    row_indices: np.ndarray,
    standardization: Standardization,
) -> np.ndarray:
    """Evaluate `target` on the scale of its link. `density` is that of the standardized outcome."""
    if target == "mean":
        return standardization.restore_outcomes(density.compute_mean(row_indices))
    if target == "quantile":
        return standardization.restore_outcomes(density.compute_quantile(arguments, row_indices))
    axis_values = standardization.standardize_outcomes(arguments)
    if target == "pdf":
        return density.compute_log_pdf(axis_values, row_indices) - standardization.log_scales
    with np.errstate(divide="ignore"):
        log_cdf, log_tail = np.log(density.compute_tail_probabilities(axis_values, row_indices))
    return log_cdf - log_tail if target == "cdf" else log_tail - log_cdf


def linearize_target(
    model: FittedModel,
    working_model: WorkingModel,
    query: DensityQuery,
    target: str,
    config: InferenceConfig = DEFAULT_CONFIG,
) -> Iterator[LinearizedEstimate]:
    """Yield the linearized `target` on the scale of its link, for batches of points of `query`."""
    (axis,) = model.axes
    encoded = query.encode_covariates(model)
    eta_errors = compute_max_extrapolation_error(model, working_model, encoded, config)
    is_outcome_valued = TARGET_LINKS[target] == "identity"
    # row_indices refer to the rows of `density`, and frame_rows to those of query.frame.
    for batch, density, row_indices in iter_density_batches(
        axis, working_model.spline, encoded.values, query.row_indices
    ):
        arguments = query.arguments[batch]
        frame_rows = query.row_indices[batch]
        location, log_scale = (
            None if submodel is None else _linearize_eta(submodel, query, frame_rows, config)
            for submodel in get_standardizing_models(model)
        )
        standardization = Standardization.from_etas(
            axis.support,
            len(frame_rows),
            location.estimate if location else None,
            log_scale.estimate if log_scale else None,
        )
        evaluate = partial(evaluate_target, target, density, arguments, row_indices)
        values = evaluate(standardization)
        y = standardization.standardize_outcomes(values if is_outcome_valued else arguments)
        gradient = _compute_gradient(target, density, working_model.terms, y, row_indices)

        # The tails have no observations, so the assumed log decay counts fully as an error.
        errors = eta_errors[frame_rows] - axis.compute_log_decay(y).clip(MIN_LOG_DECAY)
        if is_outcome_valued:
            squared_distances = (density.quadrature.nodes[:, None] - y) ** 2
            gradient *= standardization.scales[:, None]
            errors *= standardization.scales * np.sqrt(
                (squared_distances * density.node_probabilities[:, row_indices]).sum(axis=0)
            )
        # Outside the support the value is infinite on the link scale, and has no error.
        is_finite = np.isfinite(values)
        linearized = LinearizedEstimate.from_gradient(
            working_model, values, gradient * is_finite[:, None], np.where(is_finite, errors, 0)
        )
        error_profile = get_inference(model).error_profile
        if target == "pdf" and error_profile is not None:
            local_errors = np.interp(axis.scale_values(y), *error_profile)
            linearized = replace(linearized, approximation_error=local_errors * is_finite)
        if location:
            min_steps = MIN_DIFFERENCE_STEP * np.ptp(axis.edges) * standardization.scales
            steps = location.sampling_error.clip(min_steps)
            slopes = _compute_secant_slopes(evaluate, standardization, "locations", steps)
            linearized = linearized.add_independent_error(location, slopes, 0.0)
        if log_scale:
            steps = log_scale.sampling_error.clip(MIN_DIFFERENCE_STEP, MAX_LOG_SCALE_STEP)
            slopes = _compute_secant_slopes(evaluate, standardization, "log_scales", steps)
            linearized = linearized.add_independent_error(log_scale, slopes, 0.0)
        yield linearized


def linearize_joint_log_density(
    model: FittedModel, working_model: WorkingModel, values: np.ndarray, *, local_bias: bool = True
) -> Iterator[LinearizedEstimate]:
    """Yield the linearized log density at `values`, of shape (n_axes, n_points) in input units."""
    design, log_decay = build_joint_design(model, values)
    estimates = design.evaluate(working_model.spline)[0] + log_decay
    is_in_support = np.isfinite(log_decay)
    errors = np.where(is_in_support, -log_decay, 0)
    term_means = JointDensity(model.axes, working_model.spline).compute_term_means(
        working_model.terms
    )
    for rows, term_values in design.iter_matrix_chunks(working_model.terms):
        gradient = (term_values.T - term_means) * is_in_support[rows, None]
        yield LinearizedEstimate.from_gradient(
            working_model, estimates[rows], gradient, errors[rows], local_bias=local_bias
        )


def build_joint_design(model: FittedModel, values: np.ndarray) -> tuple[Design, np.ndarray]:
    """Build the design at `values`, of shape (n_axes, n_points), and the log base measure there."""
    pairs = list(zip(model.axes, values, strict=True))
    log_decay = np.sum([axis.compute_log_decay(axis_values) for axis, axis_values in pairs], axis=0)
    scaled_values = np.array([axis.scale_values(axis_values) for axis, axis_values in pairs])
    return Design(scaled_values), log_decay


def clip_upper_limit(
    table: pd.DataFrame,
    models: Sequence[FittedModel],
    cell_volumes: np.ndarray,
    confidence: ConfidenceSpec,
    scale: str,
    config: InferenceConfig = DEFAULT_CONFIG,
) -> pd.DataFrame:
    """Clip the upper limits of a density that is the product of `models`.

    In a region without observations the log density has a very large standard error, but only low
    values are plausible: a high density would have produced observations in the point's cell.
    """
    effective_df = sum(
        get_inference(model).middle_working_model.n_effective_parameters for model in models
    )
    max_expected_count = stats.chi2.ppf(confidence.level, 1)
    if confidence.simultaneous:
        max_expected_count *= config.density_limit_band_multiplier
    n_observations = models[0].metadata.n_observations
    max_probability = min(max_expected_count * max(effective_df, 1) / n_observations, 1)
    return clip_to_linear_bound(
        table, config.density_limit_ratio, max_probability / cell_volumes, scale
    )


def clip_to_linear_bound(
    table: pd.DataFrame, ratio: np.ndarray | float, empty_cell_density: np.ndarray, scale: str
) -> pd.DataFrame:
    """Clip each upper limit to `ratio` times its estimate plus `empty_cell_density`."""
    if is_response_scale(scale):
        upper_bound = ratio * table["estimate"] + empty_cell_density
    else:
        upper_bound = np.logaddexp(np.log(ratio) + table["estimate"], np.log(empty_cell_density))
    upper_bound = np.maximum(upper_bound, table["prediction"])
    return table.assign(conf_high=table["conf_high"].clip(upper=upper_bound))


def _compute_gradient(
    target: str, density: UnivariateDensity, terms: Terms, y: np.ndarray, row_indices: np.ndarray
) -> np.ndarray:
    """Compute the gradient of `target` in the coefficients, of shape (n_points, n_terms).

    `y` is the position on the axis of the argument or, for a mean or a quantile, of the value.
    """
    node_masses = density.node_probabilities[:, row_indices]
    if target == "pdf":
        term_values = density.build_design(y, row_indices).build_matrix(terms)
        term_means = density.design.compute_row_gradients(terms, node_masses[None], row_indices)[0]
        return (term_values - term_means).T
    if target == "mean":
        node_derivatives = node_masses * (density.quadrature.nodes[:, None] - y)
    else:
        cdf, tail = (side.clip(TINY) for side in density.compute_tail_probabilities(y, row_indices))
        # The mass of each node that lies below y, and the mass that lies above it.
        mass_below = (cdf - node_masses.cumsum(axis=0) + node_masses).clip(0, node_masses)
        reverse_cumulative = node_masses[::-1].cumsum(axis=0)[::-1]
        mass_above = (tail - reverse_cumulative + node_masses).clip(0, node_masses)
        node_derivatives = mass_below / cdf - mass_above / tail
        if target == "quantile":
            log_density = density.compute_log_pdf(y, row_indices).clip(MIN_LOG_DENSITY)
            node_derivatives *= -cdf * tail * np.exp(-log_density)
    gradient = density.design.compute_row_gradients(terms, node_derivatives[None], row_indices)[0].T
    return -gradient if target == "tail" else gradient


def _compute_secant_slopes(
    evaluate: Callable[[Standardization], np.ndarray],
    standardization: Standardization,
    field_name: str,
    steps: np.ndarray,
) -> np.ndarray:
    """Compute central differences of `evaluate` in one field, or zero where a value is infinite."""
    center = getattr(standardization, field_name)
    upper = evaluate(replace(standardization, **{field_name: center + steps}))
    lower = evaluate(replace(standardization, **{field_name: center - steps}))
    is_finite = np.isfinite(upper) & np.isfinite(lower)
    return np.subtract(upper, lower, out=np.zeros(len(steps)), where=is_finite) / (2 * steps)


def _linearize_eta(
    submodel: FittedModel, query: DensityQuery, frame_rows: np.ndarray, config: InferenceConfig
) -> LinearizedEstimate:
    """Linearize the linear predictor of a location or scale model at `frame_rows` of `query`."""
    working_model = get_inference(submodel).middle_working_model
    encoded = submodel.schema.encode(query.frame.iloc[frame_rows])
    batches = list(RowEvaluator(submodel, working_model, encoded, config).iter_batches())
    values = np.concatenate([batch.values[0] for batch in batches])
    gradient = np.concatenate([batch.gradient[0] for batch in batches], axis=1)
    errors = np.concatenate([batch.extrapolation_error[0] for batch in batches])
    return LinearizedEstimate.from_gradient(working_model, values, gradient.T, errors)
