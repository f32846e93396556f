"""Predictions and confidence intervals for the targets of a density of one outcome."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from splinehal.data.schema import EncodedTable
from splinehal.estimators.arguments import validate_points, validate_quantile_levels
from splinehal.estimators.density.inference import (
    TARGET_LINKS,
    DensityQuery,
    clip_upper_limit,
    evaluate_target,
    linearize_target,
)
from splinehal.estimators.density.local_errors import (
    clip_limits_by_cell_count,
    widen_small_count_limits,
)
from splinehal.estimators.density.point_masses import skip_point_masses, snap_to_bounds
from splinehal.estimators.density.standardization import Standardization
from splinehal.estimators.density.univariate import iter_density_batches
from splinehal.exceptions import InputError, Parameter
from splinehal.inference.config import InferenceConfig
from splinehal.inference.intervals import ConfidenceSpec, compute_interval_table
from splinehal.inference.validation import get_inference, is_response_scale
from splinehal.model.details import get_standardizing_models
from splinehal.model.fitted_model import FittedModel
from splinehal.risks.links import LINKS
from splinehal.selection.settings import check_option, is_integer_in_range

# The lower bound on a uniform draw, since the quantile at zero may be infinite.
_MIN_UNIFORM_DRAW = 1e-300


@dataclass(frozen=True)
class StandardizedQuery:
    """A query with its encoded covariates, and the map from each point's outcome to the axis."""

    model: FittedModel
    query: DensityQuery
    encoded: EncodedTable
    standardization: Standardization

    @classmethod
    def from_query(cls, model: FittedModel, query: DensityQuery) -> "StandardizedQuery":
        locations, log_scales = (
            None
            if submodel is None
            else submodel.compute_eta(query.encode_covariates(submodel))[0, query.row_indices]
            for submodel in get_standardizing_models(model)
        )
        standardization = Standardization.from_etas(
            model.axes[0].support, len(query.row_indices), locations, log_scales
        )
        return cls(model, query, query.encode_covariates(model), standardization)

    def predict_target(self, target: str) -> np.ndarray:
        """Evaluate `target` at each point, on the scale of its link."""
        axis = self.model.axes[0]
        query = _resolve_point_masses(self.model, self.query, target)
        batches = iter_density_batches(
            axis, self.model.spline, self.encoded.values, query.row_indices
        )
        values = np.concatenate(
            [
                evaluate_target(
                    target, density, query.arguments[points], rows, self.standardization[points]
                )
                for points, density, rows in batches
            ]
        )
        return snap_to_bounds(axis, values) if target == "quantile" else values

    def is_extrapolated(self, y: np.ndarray) -> np.ndarray:
        """Return whether each point has covariates outside the training range, or `y` in a tail."""
        log_decay = self.model.axes[0].compute_log_decay(
            self.standardization.standardize_outcomes(y)
        )
        is_in_tail = (log_decay < 0) & np.isfinite(log_decay)
        is_row_extrapolated = np.any(self.encoded.extrapolation_distance, axis=0)
        return is_row_extrapolated[self.query.row_indices] | is_in_tail

    def compute_cell_widths(self) -> np.ndarray:
        """Compute the width of the cell that contains each point, in the units of the outcome."""
        axis_values = self.standardization.standardize_outcomes(self.query.arguments)
        return self.model.axes[0].compute_cell_widths(axis_values) * self.standardization.scales


def make_unconditional_query(model: FittedModel, arguments: np.ndarray) -> DensityQuery:
    """Make the query at `arguments` for a density without covariates."""
    frame = pd.DataFrame({model.schema.columns[0].name: model.axes[0].edges[:1]})
    return DensityQuery(frame, arguments.ravel(), np.zeros(arguments.size, int))


def predict_target(model: FittedModel, query: DensityQuery, target: str) -> np.ndarray:
    """Evaluate `target` at each point of `query`, on the scale of its link."""
    return StandardizedQuery.from_query(model, query).predict_target(target)


def compute_target_intervals(
    model: FittedModel,
    query: DensityQuery,
    target: str,
    confidence: ConfidenceSpec,
    scale: str,
    config: InferenceConfig,
) -> pd.DataFrame:
    """Tabulate the prediction and the confidence interval of `target` at each point of `query`."""
    axis = model.axes[0]
    is_outcome_valued = _is_outcome_valued(target)
    link = LINKS[TARGET_LINKS[target] if is_response_scale(scale) else "identity"]
    query = _resolve_point_masses(model, query, target)
    standardized = StandardizedQuery.from_query(model, query)
    prediction = standardized.predict_target(target)
    table = compute_interval_table(
        get_inference(model),
        lambda working_model: linearize_target(model, working_model, query, target, config),
        confidence,
        link,
        config,
        prediction,
    )
    if target == "pdf":
        cell_widths = standardized.compute_cell_widths()
        if get_inference(model).error_profile is None:
            table = clip_upper_limit(table, [model], cell_widths, confidence, scale, config)
        else:
            table = clip_limits_by_cell_count(
                table, model, query.arguments, confidence, scale, config
            )
            table = widen_small_count_limits(table, model, cell_widths, scale)
    if is_outcome_valued:
        columns = ["conf_low", "conf_high"]
        table[columns] = table[columns].clip(*axis.support)
    if target == "quantile":
        columns = ["estimate", "conf_low", "conf_high"]
        table[columns] = snap_to_bounds(axis, table[columns].to_numpy())
    y = prediction if is_outcome_valued else query.arguments
    return table.assign(extrapolated=standardized.is_extrapolated(y))


def read_target_arguments(target: str, points: Any, q: Any, points_name: str) -> np.ndarray:
    """Return the validated arguments of `target`: `points`, `q`, or a placeholder for the mean.

    `points_name` is the name of the parameter that holds `points`.
    """
    needs_points = not _is_outcome_valued(target)
    if needs_points == (points is None):
        verb = " needs " if needs_points else " takes no "
        raise InputError((Parameter("target", target), verb, Parameter(points_name), "."))
    if needs_points:
        return validate_points(points, points_name)
    if target == "quantile":
        return validate_quantile_levels(q, allows_endpoints=False).ravel()
    return np.zeros(1)


def check_sample_size(n: Any) -> None:
    if not is_integer_in_range(n, 1):
        raise InputError((Parameter("n"), f" must be a number of draws, 1 or more, not {n!r}."))


def draw_quantile_levels(rng: np.random.RandomState, shape: int | tuple[int, ...]) -> np.ndarray:
    """Draw positive uniform numbers for inverse transform sampling."""
    return rng.random_sample(shape).clip(_MIN_UNIFORM_DRAW)


def _is_outcome_valued(target: str) -> bool:
    """Validate `target`, and return whether it is a value of the outcome: a mean or a quantile."""
    return TARGET_LINKS[check_option("target", target, TARGET_LINKS)] == "identity"


def _resolve_point_masses(model: FittedModel, query: DensityQuery, target: str) -> DensityQuery:
    if target not in ("cdf", "tail"):
        return query
    return replace(query, arguments=skip_point_masses(model.axes[0], query.arguments))
