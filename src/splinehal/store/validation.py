"""Consistency checks of a loaded model, whose arrays the kernels index without bounds checks."""

import numpy as np
from numpy.typing import ArrayLike

from splinehal.basis.evaluation import ATOM_DTYPE, LEVEL_SET, MAX_ORDER
from splinehal.basis.marginals import Marginal
from splinehal.basis.terms import NO_ATOM, Spline, Terms
from splinehal.data.axes import Axis
from splinehal.data.schema import Schema
from splinehal.model.column_model import (
    ColumnModel,
    compute_observed_marginals,
    find_indicator_variables,
)
from splinehal.model.fitted_model import AnovaComponent, FittedModel, InferenceState
from splinehal.model.working_model import WorkingModel
from splinehal.risks.links import LINKS

# Scaled values lie between 0 and 1. This exclusive bound leaves room for rounding errors.
_SCALED_VALUE_LIMIT = 2


def validate_model(model: FittedModel) -> None:
    """Raise a ValueError that names the first inconsistency in `model` or its submodels."""
    axis_variables = {axis.variable for axis in model.axes}
    _check_schema(model.schema, axis_variables)
    for axis in model.axes:
        _check_axis(model.schema, axis)
    _require(len(axis_variables) == len(model.axes), "an axis is repeated")
    model.details.validate(model)
    for submodel in model.details.submodels:
        validate_model(submodel)
    _require(model.link in LINKS, f"the link {model.link!r} is unknown")
    labels = model.outcome_labels
    if labels is not None:
        _require(labels.ndim == 1 and len(labels) > 1, "it has fewer than two classes or causes")
    _require(
        len(model.marginals) == len(model.schema.variables),
        "it does not have one marginal distribution per variable",
    )
    for marginal in model.marginals:
        _check_marginal(marginal)
    _check_spline(model, model.spline)
    if model.inference is not None:
        _check_inference(model, model.inference)


def _require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _check_range(name: str, values: ArrayLike, start: int, stop: float) -> None:
    """Check that `start <= value < stop` for all `values`."""
    array = np.asarray(values)
    _require(np.all((array >= start) & (array < stop)), f"{name} is out of range")


def _check_float_array(name: str, array: np.ndarray, shape: tuple[int | None, ...]) -> None:
    """Check that `array` holds finite floats and has `shape`, in which None matches any length."""
    has_shape = array.ndim == len(shape) and all(
        expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
    )
    _require(has_shape and array.dtype.kind == "f", f"{name} have the wrong shape or type")
    _require(np.isfinite(array).all(), f"{name} are not finite")


def _check_scaling(name: str, values: np.ndarray, scaled_values: np.ndarray) -> None:
    """Check an increasing piecewise-linear map from the user's units to the unit interval."""
    _check_float_array(name, values, (None,))
    _check_float_array(name, scaled_values, (len(values),))
    is_increasing = (np.diff(values) > 0).all() and (np.diff(scaled_values) >= 0).all()
    _require(len(values) > 1 and is_increasing, f"{name} do not increase")
    _check_range(f"a scaled value of {name}", scaled_values, 0, _SCALED_VALUE_LIMIT)


def _check_schema(schema: Schema, axis_variables: set[int]) -> None:
    names = [
        column.name for index, column in enumerate(schema.columns) if index not in axis_variables
    ]
    if schema.offset_name is not None:
        names.append(schema.offset_name)
    are_distinct_inputs = len(set(names)) == len(names) and set(names) <= set(schema.input_names)
    _require(are_distinct_inputs, "its columns do not match its inputs")
    for column in schema.columns:
        has_range = (
            np.isfinite([column.low, column.span, column.fill_value]).all() and column.span > 0
        )
        _require(has_range, f"the column {column.name!r} has an invalid range")
        has_distinct_levels = len(set(column.levels)) == len(column.levels)
        _require(has_distinct_levels, f"the column {column.name!r} has a repeated level")
        if column.breakpoints:
            values, scaled_values = np.array(column.breakpoints, float).T
            _check_scaling(f"the breakpoints of {column.name!r}", values, scaled_values)


def _check_axis(schema: Schema, axis: Axis) -> None:
    _check_range("the variable of an axis", axis.variable, 0, len(schema.columns))
    _require(schema.columns[axis.variable].kind == "number", "an axis is not numeric")
    _check_scaling("the edges of an axis", axis.edges, axis.scaled_edges)
    _check_range("a tail length", axis.tails, 0, np.inf)
    _check_range("the width of a point mass", axis.point_mass_widths, 0, np.inf)


def _check_marginal(marginal: Marginal) -> None:
    _check_float_array("the values of a marginal", marginal.values, (None,))
    _check_float_array("the probabilities of a marginal", marginal.mass, (len(marginal.values),))
    mask = marginal.is_group_mean
    if mask is not None:
        is_valid = mask.dtype == bool and mask.shape == marginal.values.shape
        _require(is_valid, "the group mask of a marginal has the wrong shape or type")


def _check_terms(model: FittedModel, terms: Terms) -> None:
    atoms = terms.atoms
    factors = terms.factors
    _require(
        atoms.dtype == ATOM_DTYPE and atoms.ndim == 1, "its atoms have the wrong shape or type"
    )
    _require(
        factors.dtype == np.int32 and factors.ndim == 2 and factors.flags.c_contiguous,
        "the factors of its terms have the wrong shape or type",
    )
    _require(
        terms.output_indices.dtype.kind == "i" and terms.output_indices.shape == (len(factors),),
        "the output indices of its terms have the wrong shape or type",
    )
    _check_range("a term's atom index", factors, NO_ATOM, len(atoms))
    _check_range("a term's output index", terms.output_indices, 0, model.n_outputs)
    _check_range("an atom's variable", atoms["variable"], 0, len(model.schema.variables))
    _check_range("an atom's kind", atoms["kind"], 0, LEVEL_SET + 1)
    _check_range("an atom's power", atoms["power"], 0, MAX_ORDER + 1)
    _check_float_array("its knots", atoms["knots"], (None, None))


def _check_spline(model: FittedModel, spline: Spline) -> None:
    _check_terms(model, spline.terms)
    _check_float_array("its coefficients", spline.coef, (len(spline.terms),))


def _check_covariance_factors(
    factors: tuple[np.ndarray | None, ...], coef_shape: tuple[int, ...]
) -> None:
    for factor in factors:
        if factor is not None:
            _check_float_array("its covariance factors", factor, (*coef_shape, None))


def _check_trees(model: FittedModel, working_model: WorkingModel) -> None:
    if trees := working_model.trees:
        _check_spline(model, trees.spline)
        _check_float_array("its projected trees", trees.projection, (len(working_model.terms),))
        _require(0 <= trees.residual_variance < np.inf, "the variance of its trees is invalid")


def _check_parameters(working_model: WorkingModel) -> None:
    n_terms, n_parameters = working_model.loadings.shape
    _require(n_terms == len(working_model.terms), "its covariance factors do not match its terms")
    _check_float_array("its loadings", working_model.loadings.data, (None,))
    _check_covariance_factors(
        (working_model.covariance_factor, working_model.model_based_factor), (n_parameters,)
    )
    _require(0 <= working_model.remainder_variance < np.inf, "its remainder variance is invalid")
    shrinkage = working_model.shrinkage
    if shrinkage is not None:
        _check_float_array("its penalized parameters", shrinkage.parameters, (None,))
        n_penalized = len(shrinkage.parameters)
        _check_range("the number of penalized parameters", n_penalized, 1, n_parameters + 1)
        _check_covariance_factors((shrinkage.inverse_factor,), (n_penalized,))
        for values in shrinkage.penalties, shrinkage.noise_variances, shrinkage.detection_limits:
            _check_float_array("its penalties", values, (n_penalized,))
            _require((values >= 0).all(), "a penalty is negative")


def _check_anova_component(model: FittedModel, component: AnovaComponent) -> None:
    coef_shape = (model.n_outputs, len(component.terms))
    _check_terms(model, component.terms)
    _check_float_array("its ANOVA coefficients", component.coef, coef_shape)
    _check_covariance_factors(
        (component.covariance_factor, component.model_based_factor), coef_shape
    )
    if component.exact_spline is not None:
        _check_spline(model, component.exact_spline)
    support = component.support
    if support is not None:
        for edges in support.edges:
            _check_float_array("the cell edges of an ANOVA component", edges, (None,))
        shape = tuple(len(edges) + 1 for edges in support.edges)
        has_shape = support.has_data.shape == shape and len(shape) == len(component.variables)
        _require(
            has_shape and support.has_data.dtype == bool,
            "the support of an ANOVA component has the wrong shape or type",
        )


def _check_working_model(
    model: FittedModel, working_model: WorkingModel, n_unpenalized: int
) -> None:
    n_terms = len(working_model.terms)
    _check_spline(model, working_model.base)
    _check_spline(model, Spline(working_model.terms, working_model.coef))
    _check_float_array("its debiased coefficients", working_model.debiased_coef, (n_terms,))
    _check_parameters(working_model)
    _check_trees(model, working_model)
    _check_range("the number of unpenalized terms", n_unpenalized, 0, n_terms + 1)


def _check_column_model(model: FittedModel, column_model: ColumnModel) -> None:
    variable = column_model.variable
    _require(variable in find_indicator_variables(model.schema), "it imputes a complete column")
    features = column_model.features
    _check_float_array("its imputation features", features.centers, (None,))
    n_features = len(features.centers)
    _check_float_array("its imputation coefficients", column_model.coef, (1 + n_features, None))
    support = compute_observed_marginals(model.schema, model.marginals)[variable].support
    for indices, size in (
        (features.variables, n_features),
        (features.codes, n_features),
        (column_model.bin_indices, len(support)),
    ):
        is_valid = indices.dtype.kind == "i" and indices.shape == (size,)
        _require(is_valid, "the indices of an imputation model have the wrong shape or type")
    _check_range("an imputation feature's column", features.variables, 0, len(model.schema.columns))
    has_every_bin = np.array_equal(
        np.unique(column_model.bin_indices), np.arange(column_model.coef.shape[1])
    )
    _require(has_every_bin, "the bins of an imputation model do not match its coefficients")


def _check_inference(model: FittedModel, inference: InferenceState) -> None:
    _require(inference.working_models, "it has no working model")
    for working_model in inference.working_models:
        _check_working_model(model, working_model, inference.n_unpenalized)
    imputed = inference.imputed
    if imputed is not None:
        _check_working_model(model, imputed.working_model, imputed.n_unpenalized)
        for column_model in imputed.column_models:
            _check_column_model(model, column_model)

    variables = list(inference.anova.residual_variables)
    for component in inference.anova.components:
        variables += component.variables
        _check_anova_component(model, component)
    _check_range("an ANOVA component's variable", variables, 0, len(model.schema.variables))
    if inference.variance_profile is not None:
        _check_float_array(
            "the values of its variance profile", inference.variance_profile, (2, None)
        )
    if inference.error_profile is not None:
        _check_float_array("the values of its error profile", inference.error_profile, (2, None))
        _require(inference.error_profile.size, "its error profile is empty")
