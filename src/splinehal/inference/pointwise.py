"""Intervals at each query row: for the mean, for its derivative, and for any other `Quantity`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from splinehal.data.schema import EncodedTable
from splinehal.exceptions import InputError, Parameter
from splinehal.inference.config import DEFAULT_CONFIG, InferenceConfig
from splinehal.inference.density_variance import compute_density_based_errors
from splinehal.inference.discontinuities import compute_location_errors
from splinehal.inference.intervals import (
    ConfidenceSpec,
    add_prediction_column,
    compute_interval_table,
)
from splinehal.inference.linearization import LinearizedEstimate
from splinehal.inference.numerics import MIN_LINK_SLOPE
from splinehal.inference.rowwise import Quantity, RowBatch, RowEvaluator, has_smooth_atom
from splinehal.inference.tables import (
    build_output_labels,
    concat_label_columns,
    repeat_labels_by_output,
)
from splinehal.inference.validation import get_inference, get_scale_link, is_response_scale
from splinehal.model.fitted_model import FittedModel
from splinehal.model.working_model import WorkingModel
from splinehal.risks.links import LINKS


def compute_mean_intervals(
    model: FittedModel,
    encoded: EncodedTable,
    confidence: ConfidenceSpec,
    scale: str,
    config: InferenceConfig = DEFAULT_CONFIG,
) -> pd.DataFrame:
    """Compute the prediction and the interval of the mean, for each row and output."""
    inference = get_inference(model, allow_density_variance=True)
    link = get_scale_link(model, scale)

    def linearize(working_model: WorkingModel) -> Iterator[LinearizedEstimate]:
        location_errors = np.zeros((model.n_outputs, len(encoded.index)))
        if inference.error_profile is not None:
            location_errors = np.interp(encoded.values, *inference.error_profile)
        elif working_model.is_adaptive:
            location_errors = compute_location_errors(model, encoded.values, config)
        for batch in RowEvaluator(model, working_model, encoded, config).iter_batches():
            linearized = _flatten_batch(working_model, batch)
            errors = np.hypot(linearized.approximation_error, location_errors.T[batch.rows].ravel())
            linearized = replace(linearized, approximation_error=errors)
            if inference.variance_profile is not None:
                values = encoded.values[:, batch.rows]
                eta = linearized.estimate - encoded.offset[batch.rows]
                std_errors = compute_density_based_errors(
                    model, working_model, inference.variance_profile, values, eta, config
                )
                linearized = _rescale_covariance(linearized, std_errors)
            yield linearized

    prediction = model.output_kind.transform_eta(model.compute_eta(encoded))[0].T.ravel()
    table = compute_interval_table(inference, linearize, confidence, link, config, prediction)
    return _add_row_labels(model, encoded, table)


def compute_derivative_intervals(
    model: FittedModel,
    encoded: EncodedTable,
    wrt: object,
    confidence: ConfidenceSpec,
    scale: str,
    config: InferenceConfig = DEFAULT_CONFIG,
) -> pd.DataFrame:
    """Compute the interval of the derivative in the column `wrt`, for each row and output."""
    variable = find_differentiable_variable(model, wrt)
    link = get_scale_link(model, scale)

    def linearize(working_model: WorkingModel) -> Iterator[LinearizedEstimate]:
        evaluator = RowEvaluator(model, working_model, encoded, config, link=link, wrt=variable)
        for batch in evaluator.iter_batches():
            yield _flatten_batch(working_model, batch)

    table = compute_interval_table(get_inference(model), linearize, confidence, config=config)
    return _add_row_labels(model, encoded, table)


def compute_quantity_intervals(
    model: FittedModel,
    quantity: Quantity,
    encoded: EncodedTable,
    prediction: np.ndarray,
    confidence: ConfidenceSpec,
    scale: str,
    config: InferenceConfig = DEFAULT_CONFIG,
) -> pd.DataFrame:
    """Compute the interval of `quantity` on the scale of its link, for each row and output.

    `prediction` is the quantity of the cross-validated fit, of shape (n_rows, n_outputs).
    """
    link = quantity.link
    extrapolation_masks: list[np.ndarray] = []

    def linearize(working_model: WorkingModel) -> Iterator[LinearizedEstimate]:
        extrapolation_masks.clear()
        for batch in quantity.linearize(working_model, encoded, config, debiased=False):
            values = link.forward(batch.values.T)
            link_derivatives = 1 / link.inverse_derivative(values).clip(MIN_LINK_SLOPE)
            gradient = batch.gradient.transpose(2, 0, 1) * link_derivatives[..., None]
            gradient = gradient.reshape(values.size, -1)
            errors = batch.extrapolation_error.T * link_derivatives
            extrapolation_masks.append(batch.is_extrapolated.T.ravel())
            yield LinearizedEstimate.from_gradient(
                working_model, values.ravel(), gradient, errors.ravel()
            )

    table_link = link if is_response_scale(scale) else LINKS["identity"]
    table = compute_interval_table(
        get_inference(model),
        linearize,
        confidence,
        table_link,
        config,
        link.forward(prediction).ravel(),
    )
    if is_response_scale(scale):
        # The link clips values at the bounds of their range.
        table = add_prediction_column(table, prediction.ravel())
    return table.assign(extrapolated=np.concatenate(extrapolation_masks))


def find_differentiable_variable(model: FittedModel, wrt: object) -> int:
    """Return the variable index of the column `wrt`, or raise if `model` has no slope in it."""
    variable = model.schema.get_column_index(wrt, "wrt")
    column = model.schema.columns[variable]
    if column.kind in ("category", "boolean") or model.marginals[variable].is_constant:
        raise InputError(
            f"{column.name!r} is a category or a constant, so it has no slope.", "Use contrast."
        )
    terms = get_inference(model).working_models[-1].terms
    if column.name in model.metadata.step_columns or not has_smooth_atom(terms, variable):
        raise InputError(
            f"The model is a step function of {column.name!r}, so it has no derivative.",
            ("Refit with ", Parameter("order"), " 1 or more, or use contrast."),
        )
    return variable


def _flatten_batch(working_model: WorkingModel, batch: RowBatch) -> LinearizedEstimate:
    """Apply the delta method to `batch`, with the outputs of each row adjacent."""
    gradient = batch.gradient.transpose(2, 0, 1).reshape(batch.values.size, -1)
    errors = batch.extrapolation_error.T.ravel()
    return LinearizedEstimate.from_gradient(working_model, batch.values.T.ravel(), gradient, errors)


def _rescale_covariance(
    linearized: LinearizedEstimate, std_errors: np.ndarray
) -> LinearizedEstimate:
    """Rescale the covariance factor to the given `std_errors`, which keeps the correlations."""
    covariance_factor = (
        linearized.covariance_factor * (std_errors / linearized.sampling_error)[:, None]
    )
    return replace(linearized, covariance_factor=covariance_factor)


def _add_row_labels(model: FittedModel, encoded: EncodedTable, table: pd.DataFrame) -> pd.DataFrame:
    """Add the index of the query, the output labels and the column `extrapolated`."""
    table["extrapolated"] = np.repeat(encoded.extrapolation_distance.any(axis=0), model.n_outputs)
    labels = repeat_labels_by_output(pd.DataFrame(index=encoded.index), build_output_labels(model))
    return concat_label_columns(labels, table)
