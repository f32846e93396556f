"""The components of the functional ANOVA as a long-format table, on grids or at query rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from splinehal.basis.design.base import Design
from splinehal.basis.marginals import Marginal
from splinehal.basis.terms import Spline, build_tensor_factors
from splinehal.data.schema import EncodedTable
from splinehal.inference.anova import build_product_measure, compute_anova
from splinehal.inference.anova_support import (
    find_cell_medians,
    find_supported_points,
    get_supported_range,
)
from splinehal.inference.config import DEFAULT_CONFIG, InferenceConfig
from splinehal.inference.intervals import ConfidenceSpec, tabulate_estimate
from splinehal.inference.linearization import LinearizedEstimate
from splinehal.inference.numerics import compute_row_norms
from splinehal.inference.tables import (
    build_output_labels,
    concat_label_columns,
    repeat_labels_by_output,
)
from splinehal.inference.validation import get_inference
from splinehal.model.fitted_model import AnovaComponent, FittedModel
from splinehal.selection.settings import check_option

COMPONENT_COLUMNS = ("component", "share")
INTERVAL_COLUMNS = ("estimate", "std_error", "conf_low", "conf_high")


def build_anova_table(
    model: FittedModel,
    encoded: EncodedTable | None,
    measure: str,
    confidence: ConfidenceSpec,
    config: InferenceConfig = DEFAULT_CONFIG,
) -> pd.DataFrame:
    """Compute the intervals of each component at the rows of `encoded`, or on a grid if it is None.

    `measure` is "empirical" for the ANOVA stored in `model`, or "product" for the ANOVA under
    independent columns.
    """
    inference = get_inference(model)
    working_model = inference.middle_working_model
    anova = inference.anova
    if check_option("measure", measure, ("empirical", "product")) == "product":
        product_measure = build_product_measure(model.marginals, config)
        anova = compute_anova(working_model, model, product_measure, config)

    tables = []
    for component in anova.components:
        errors: np.ndarray | float = 0.0
        if encoded is None:
            values = _build_grid(model, component, config)
            labels = _build_grid_labels(model, component.variables, values)
        else:
            values = encoded.values
            labels = pd.DataFrame(index=encoded.index)
            is_extrapolated = encoded.extrapolation_distance[list(component.variables)].any(axis=0)
            errors = np.repeat(np.where(is_extrapolated, np.inf, 0), model.n_outputs)
        if encoded is None and not len(labels):
            table, labels = _build_placeholder(model)
        else:
            table = tabulate_component(model, component, values, confidence, errors, config)
        name = _format_component_name(model, component.variables)
        tables.append(_add_labels(model, table, labels, name, component.variance_fraction))

    if anova.residual_variables:
        if encoded is None:
            table, labels = _build_placeholder(model)
        else:
            labels = pd.DataFrame(index=encoded.index)
            component_sum = sum(table["estimate"].to_numpy() for table in tables)
            total = _evaluate_spline(model, working_model.spline, encoded.values).T.ravel()
            table = pd.DataFrame({"estimate": total - component_sum})
        tables.append(
            _add_labels(model, table, labels, "other interactions", anova.residual_fraction)
        )

    result = pd.concat(tables, ignore_index=encoded is None)
    label_columns = [name for name in result if name not in COMPONENT_COLUMNS + INTERVAL_COLUMNS]
    return result[[*COMPONENT_COLUMNS, *label_columns, *INTERVAL_COLUMNS]]


def evaluate_component(
    model: FittedModel, component: AnovaComponent, values: np.ndarray
) -> np.ndarray:
    """Evaluate `component` at the encoded `values`, with shape (n_outputs, n_points)."""
    if component.exact_spline is not None:
        return _evaluate_spline(model, component.exact_spline, values)
    return Design(values).matvec(component.terms, component.coef)[:, 0]


def tabulate_component(
    model: FittedModel,
    component: AnovaComponent,
    values: np.ndarray,
    confidence: ConfidenceSpec,
    extrapolation_error: np.ndarray | float = 0.0,
    config: InferenceConfig = DEFAULT_CONFIG,
) -> pd.DataFrame:
    """Compute the intervals of `component` at `values`, with the outputs of each point adjacent."""
    matrix = Design(values).build_matrix(component.terms).T
    rank = model.n_outputs * component.covariance_factor.shape[2]
    # The outputs are treated as independent, so a band over all of them is slightly conservative.
    covariance_factor = np.einsum(
        "onr,op->nopr", matrix @ component.covariance_factor, np.eye(model.n_outputs)
    )
    covariance_factor = covariance_factor.reshape(len(matrix) * model.n_outputs, rank)
    min_std_error: np.ndarray | float = 0.0
    if component.model_based_factor is not None:
        min_std_error = compute_row_norms(matrix @ component.model_based_factor).T.ravel()
    estimate = evaluate_component(model, component, values).T.ravel()
    working_model = get_inference(model).middle_working_model
    return tabulate_estimate(
        LinearizedEstimate(estimate, covariance_factor, min_std_error, extrapolation_error),
        working_model.degrees_of_freedom,
        confidence,
        effective_df=working_model.n_effective_parameters,
        config=config,
    )


def cross_axes(
    model: FittedModel, variables: Sequence[int], axes: Sequence[np.ndarray]
) -> np.ndarray:
    """Encode the Cartesian product of `axes`, with shape (n_variables, n_points)."""
    grid_indices = build_tensor_factors([np.arange(len(axis)) for axis in axes])
    values = np.zeros((len(model.marginals), len(grid_indices)))
    for variable, axis, indices in zip(variables, axes, grid_indices.T, strict=False):
        values[variable] = axis[indices]
    return values


def _build_placeholder(model: FittedModel) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Build the table and the labels of a component that has a share but no grid."""
    return pd.DataFrame({"estimate": np.full(model.n_outputs, np.nan)}), pd.DataFrame(index=[0])


def _format_component_name(model: FittedModel, variables: tuple[int, ...]) -> str:
    names = sorted(model.schema.variables[variable].name for variable in variables)
    return ":".join(names) or "constant"


def _add_labels(
    model: FittedModel,
    table: pd.DataFrame,
    point_labels: pd.DataFrame,
    name: str,
    variance_fraction: float,
) -> pd.DataFrame:
    labels = repeat_labels_by_output(point_labels, build_output_labels(model))
    return concat_label_columns(labels, table.assign(component=name, share=variance_fraction))


def _build_grid(
    model: FittedModel, component: AnovaComponent, config: InferenceConfig
) -> np.ndarray:
    """Encode the supported points of the Cartesian grid of the variables of `component`."""
    variables = component.variables
    marginals = [model.marginals[variable] for variable in variables]
    if component.support is not None and len(variables) > 1:
        # The corner of a cell can be far from its observations.
        axes = list(map(find_cell_medians, marginals, component.support.edges))
    else:
        max_points = config.anova_grid_sizes[len(variables) - 1]
        axes = [_build_grid_axis(marginal, max_points) for marginal in marginals]
    values = cross_axes(model, variables, axes)
    return values[:, find_supported_points(model, component, values, config)]


def _build_grid_labels(
    model: FittedModel, variables: tuple[int, ...], values: np.ndarray
) -> pd.DataFrame:
    """Express `variables` at the encoded `values` in input units."""
    labels = {}
    for index in variables:
        variable = model.schema.variables[index]
        if variable.is_indicator:
            labels[variable.name] = values[index] > 0
        else:
            labels[variable.name] = variable.column.unscale_values(values[index])
    return pd.DataFrame(labels, index=range(values.shape[1]))


def _build_grid_axis(marginal: Marginal, max_points: int) -> np.ndarray:
    """Return `max_points` evenly spaced values, or the distinct values of a discrete variable."""
    has_few_values = len(marginal.values) <= max_points and not marginal.has_outer_bound
    if marginal.is_axis or (marginal.is_continuous and not has_few_values):
        return np.linspace(*get_supported_range(marginal), max_points)
    return marginal.values


def _evaluate_spline(model: FittedModel, spline: Spline, values: np.ndarray) -> np.ndarray:
    """Evaluate `spline` for each output. Classes are centered on their mean."""
    eta = Design(values).evaluate(spline, model.n_outputs)
    return eta - eta.mean(axis=0) if model.is_softmax else eta
