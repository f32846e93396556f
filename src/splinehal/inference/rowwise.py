"""Values and slopes of a working model at query rows, with their gradients in the coefficients."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import pandas as pd

from splinehal.basis.design.base import NO_DERIVATIVE, Design
from splinehal.basis.terms import Spline, Terms, is_step
from splinehal.data.schema import EncodedTable
from splinehal.inference.boosted import compute_tree_slopes
from splinehal.inference.config import InferenceConfig
from splinehal.inference.numerics import MAX_FINITE_ERROR, compute_row_norms
from splinehal.inference.tables import build_output_labels
from splinehal.model.fitted_model import FittedModel
from splinehal.model.working_model import WorkingModel
from splinehal.risks.links import LINKS, Link
from splinehal.utils.linalg import TINY

# Represents an infinite error, but gives zero when multiplied by zero. An error above
# MAX_FINITE_ERROR derives from it, and is reported as infinite.
UNBOUNDED_ERROR = 1e300


@dataclass(frozen=True)
class RowBatch:
    """A quantity at a batch of query rows.

    Attributes
    ----------
    rows : ndarray of shape (n_rows,)
        The indices of the rows in the query.
    values : ndarray of shape (n_outputs, n_rows)
        The values of the quantity.
    gradient : ndarray of shape (n_outputs, n_terms, n_rows)
        The derivatives of `values` with respect to the coefficients of the working model.
    extrapolation_error : ndarray of shape (n_outputs, n_rows)
        The additional standard error outside the training range.
    is_extrapolated : ndarray of shape (n_outputs, n_rows)
        Whether each value is outside the training range.
    """

    rows: np.ndarray
    values: np.ndarray
    gradient: np.ndarray
    extrapolation_error: np.ndarray
    is_extrapolated: np.ndarray


class Quantity(Protocol):
    """A differentiable function of a working model, with one or more outputs at each row."""

    @property
    def labels(self) -> pd.DataFrame:
        """The label columns, with one row per output."""

    @property
    def link(self) -> Link:
        """The link on whose scale intervals are computed, which keeps them in the valid range."""

    @property
    def is_probability(self) -> bool:
        """Whether the values are probabilities."""

    def linearize(
        self,
        working_model: WorkingModel,
        encoded: EncodedTable,
        config: InferenceConfig,
        *,
        debiased: bool,
    ) -> Iterator[RowBatch]:
        """Yield the values and gradients at `encoded`, with the debiased coefficients or not."""


@dataclass(frozen=True)
class ConditionalMean:
    """The mean of the outcome under `link`, or its derivative in the variable with index `wrt`."""

    model: FittedModel
    link: Link
    wrt: int = NO_DERIVATIVE

    @property
    def labels(self) -> pd.DataFrame:
        return build_output_labels(self.model)

    @property
    def is_probability(self) -> bool:
        return self.model.link in ("logit", "probit")

    def linearize(
        self,
        working_model: WorkingModel,
        encoded: EncodedTable,
        config: InferenceConfig,
        *,
        debiased: bool,
    ) -> Iterator[RowBatch]:
        evaluator = RowEvaluator(
            self.model,
            working_model,
            encoded,
            config,
            link=self.link,
            wrt=self.wrt,
            debiased=debiased,
        )
        return evaluator.iter_batches()


def has_smooth_atom(terms: Terms, variable: int) -> bool:
    """Return whether `terms` has an atom of `variable` that is not a step function."""
    return bool(((terms.atoms["variable"] == variable) & ~is_step(terms.atoms)).any())


def compute_max_extrapolation_error(
    model: FittedModel, working_model: WorkingModel, encoded: EncodedTable, config: InferenceConfig
) -> np.ndarray:
    """Compute each row's largest extrapolation error of eta over the outputs and along the axis."""
    (axis,) = model.axes
    errors = np.zeros(len(encoded.index))
    if not encoded.extrapolation_distance.any():
        return errors
    for axis_value in np.quantile(axis.scaled_edges, config.extrapolation_axis_quantiles):
        values = encoded.values.copy()
        values[axis.variable] = axis_value
        evaluator = RowEvaluator(model, working_model, replace(encoded, values=values), config)
        errors = np.maximum(errors, evaluator.eta_extrapolation_error.max(axis=0))
    return np.where(errors > MAX_FINITE_ERROR, np.inf, errors)


class RowEvaluator:
    """Evaluates the mean under `link` at the rows of `encoded`, or its derivative in `wrt`."""

    def __init__(
        self,
        model: FittedModel,
        working_model: WorkingModel,
        encoded: EncodedTable,
        config: InferenceConfig,
        *,
        link: Link = LINKS["identity"],
        wrt: int = NO_DERIVATIVE,
        debiased: bool = False,
    ) -> None:
        self._model = model
        self._working_model = working_model
        self._is_pointwise = not debiased
        self._encoded = encoded
        self._config = config
        self._link = link
        self._wrt = wrt
        self._design = Design(encoded.values)
        self._spline = Spline(
            working_model.terms, working_model.debiased_coef if debiased else working_model.coef
        )
        trees = working_model.trees
        self._smooth_coef = self._spline.coef + (trees.projection if trees else 0)
        # A linear term is not clipped to the training range, so its covariance already includes
        # the error of extrapolation.
        self._clipped_distances = encoded.extrapolation_distance.copy()
        self._clipped_distances[list(model.schema.linear_indices)] = 0

    def iter_batches(self) -> Iterator[RowBatch]:
        elements_per_row = len(self._spline.terms) * self._model.n_outputs
        batch_size = max(
            self._config.gradient_batch_elements // elements_per_row,
            self._config.gradient_batch_min_rows,
        )
        for start in range(0, self._design.n_rows, batch_size):
            rows = self._design.all_rows[start : start + batch_size]
            if self._wrt == NO_DERIVATIVE:
                yield self._linearize_mean(rows)
            else:
                yield self._linearize_slope(rows)

    @cached_property
    def eta_extrapolation_error(self) -> np.ndarray:
        """The extrapolation error of eta, of shape (n_outputs, n_rows).

        Outside the training range the prediction is constant, but the true function may continue
        with the slope that it has at the boundary.
        """
        distances = self._clipped_distances
        terms = self._spline.terms
        coef = self._smooth_coef
        fixed_spline = self._working_model.base
        errors = np.zeros((self._model.n_outputs, self._design.n_rows))
        for variable in np.flatnonzero(distances.any(axis=1)).tolist():
            outside_rows = np.flatnonzero(distances[variable])
            for output_index in range(self._model.n_outputs):
                term_mask = _find_dependent_terms(terms, variable, output_index)
                fixed_mask = _find_dependent_terms(fixed_spline.terms, variable, output_index)
                loadings = self._working_model.loadings[np.flatnonzero(term_mask)]
                batches = self._design.iter_matrix_chunks(terms[term_mask], outside_rows, variable)
                for rows, term_slopes in batches:
                    fixed_slopes = self._design.build_matrix(
                        fixed_spline.terms[fixed_mask], rows, variable
                    )
                    slopes = coef[term_mask] @ term_slopes
                    slopes += fixed_spline.coef[fixed_mask] @ fixed_slopes
                    slope_errors = compute_row_norms(
                        term_slopes.T @ loadings @ self._working_model.covariance_factor
                    )
                    rms_slopes = np.hypot(slopes, slope_errors)
                    errors[output_index, rows] += np.abs(distances[variable, rows]) * rms_slopes
            if not has_smooth_atom(terms, variable):
                # Without a slope, as for a column that was constant, the error has no bound.
                errors[:, outside_rows] += UNBOUNDED_ERROR
        return errors

    def _linearize_mean(self, rows: np.ndarray) -> RowBatch:
        eta, term_values = self._evaluate_eta(rows)
        values, jacobian = self._evaluate_mean(eta)
        gradient = self._apply_chain_rule(jacobian, term_values)
        errors = (np.abs(jacobian) * self.eta_extrapolation_error[:, rows]).sum(axis=1)
        errors[errors > MAX_FINITE_ERROR] = np.inf
        return self._build_batch(rows, values, gradient, errors)

    def _linearize_slope(self, rows: np.ndarray) -> RowBatch:
        eta, term_values = self._evaluate_eta(rows)
        eta_slopes, term_slopes = self._evaluate_slopes(rows)
        tree_slopes, tree_errors = self._tree_slopes[:, :, rows]
        if self._is_pointwise:  # A secant that is within its error is shrunk toward zero.
            tree_slopes *= tree_slopes**2 / (tree_slopes**2 + tree_errors**2).clip(TINY)
        eta_slopes += tree_slopes
        jacobian = self._evaluate_mean(eta)[1]
        step = self._config.link_difference_step / (1 + np.abs(eta_slopes).max(axis=0))
        upper_jacobian = self._evaluate_mean(eta + step * eta_slopes)[1]
        lower_jacobian = self._evaluate_mean(eta - step * eta_slopes)[1]
        jacobian_slopes = (upper_jacobian - lower_jacobian) / (2 * step)

        column_range = self._model.schema.columns[self._wrt].span
        values = (jacobian * eta_slopes).sum(axis=1) / column_range
        gradient = (
            self._apply_chain_rule(jacobian, term_slopes)
            + self._apply_chain_rule(jacobian_slopes, term_values)
        ) / column_range

        distances = np.abs(self._clipped_distances[:, rows]).sum(axis=0)
        is_clipped = distances > 0
        loadings = self._working_model.loadings
        clipped_gradient = np.array([matrix[:, is_clipped].T @ loadings for matrix in gradient])
        std_errors = compute_row_norms(clipped_gradient @ self._working_model.covariance_factor)
        relative_changes = self._config.extrapolation_slope_change * distances[is_clipped]
        errors = np.zeros(values.shape)
        errors[:, is_clipped] = relative_changes * np.hypot(values[:, is_clipped], std_errors)
        if self._is_pointwise:
            errors = np.hypot(errors, (np.abs(jacobian) * tree_errors).sum(axis=1) / column_range)
        return self._build_batch(rows, values, gradient, errors)

    @cached_property
    def _tree_slopes(self) -> np.ndarray:
        return compute_tree_slopes(
            self._model, self._working_model, self._encoded.values, self._wrt, self._config
        )

    @cached_property
    def _fixed_eta(self) -> np.ndarray:
        fixed_spline = self._working_model.fixed_spline
        return self._design.evaluate(fixed_spline, self._model.n_outputs) + self._encoded.offset

    def _build_batch(
        self, rows: np.ndarray, values: np.ndarray, gradient: np.ndarray, errors: np.ndarray
    ) -> RowBatch:
        is_extrapolated = np.broadcast_to(
            self._encoded.extrapolation_distance[:, rows].any(axis=0), values.shape
        )
        return RowBatch(rows, values, gradient, errors, is_extrapolated)

    def _evaluate_eta(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Evaluate eta and the terms that have a covariance.

        The shapes are (n_outputs, n_rows) and (n_terms, n_rows).
        """
        eta, term_values = self._evaluate_spline(self._spline, rows, NO_DERIVATIVE)
        return eta + self._fixed_eta[:, rows], term_values

    def _evaluate_slopes(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Evaluate the derivatives of the same, with any trees replaced by their projection."""
        smooth_spline = Spline(self._spline.terms, self._smooth_coef)
        slopes, term_slopes = self._evaluate_spline(smooth_spline, rows, self._wrt)
        base_slopes, _ = self._evaluate_spline(self._working_model.base, rows, self._wrt)
        return slopes + base_slopes, term_slopes

    def _evaluate_spline(
        self, spline: Spline, rows: np.ndarray, wrt: int
    ) -> tuple[np.ndarray, np.ndarray]:
        term_values = self._design.build_matrix(spline.terms, rows, wrt)
        is_output_term = spline.terms.output_indices == np.arange(self._model.n_outputs)[:, None]
        return (spline.coef * is_output_term) @ term_values, term_values

    def _evaluate_mean(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Evaluate the mean and its Jacobian in `eta`, of shape (n_outputs, n_outputs, n_rows)."""
        values, jacobian = self._model.output_kind.transform_eta(eta)
        return self._link.inverse(values), self._link.inverse_derivative(values)[:, None] * jacobian

    def _apply_chain_rule(self, jacobian: np.ndarray, term_values: np.ndarray) -> np.ndarray:
        """Convert a `jacobian` in eta to a gradient of shape (n_outputs, n_terms, n_rows)."""
        if len(jacobian) > 1:
            return jacobian[:, self._spline.terms.output_indices] * term_values
        return jacobian * term_values


def _find_dependent_terms(terms: Terms, variable: int, output_index: int) -> np.ndarray:
    """Return a mask of the terms of output `output_index` that depend on `variable`."""
    return terms.has_variable(variable) & (terms.output_indices == output_index)
