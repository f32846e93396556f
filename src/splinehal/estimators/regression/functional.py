"""Intervals for a smooth function of the predictions, by a numerical delta method."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from splinehal.basis.design.base import Design
from splinehal.basis.terms import Spline
from splinehal.data.schema import EncodedTable
from splinehal.exceptions import InputError, Parameter
from splinehal.inference.config import DEFAULT_CONFIG, InferenceConfig
from splinehal.inference.imputation.population import stack_imputed_tables
from splinehal.inference.intervals import ConfidenceSpec, compute_interval_table
from splinehal.inference.linearization import LinearizedEstimate
from splinehal.inference.numerics import MIN_SCALE
from splinehal.inference.rowwise import RowEvaluator
from splinehal.inference.validation import get_effect_inference, get_scale_link
from splinehal.model.fitted_model import FittedModel
from splinehal.model.working_model import WorkingModel
from splinehal.risks.links import Link

# Lower bound on the scale of a step in eta, relative to eta, which keeps it above rounding error.
_MIN_RELATIVE_ERROR = 1e-3


def compute_functional_intervals(
    model: FittedModel,
    encoded: EncodedTable,
    fn: Callable[[np.ndarray], Any],
    confidence: ConfidenceSpec,
    scale: str,
    resample: bool,
    config: InferenceConfig = DEFAULT_CONFIG,
) -> pd.DataFrame:
    """Compute the intervals of `fn` applied to the predictions at `encoded` on `scale`.

    With `resample`, the variance includes a bootstrap estimate for the sampling of the rows.
    With missing covariates, the result is the mean of `fn` over several completed tables.
    """
    linearizer = _FunctionalLinearizer(
        model, encoded, fn, get_scale_link(model, scale), resample, config
    )
    table = compute_interval_table(
        get_effect_inference(model), linearizer.linearize, confidence, config=config
    )
    table["extrapolated"] = bool(encoded.extrapolation_distance.any())
    if linearizer.result_index is None:
        return table
    return table.set_axis(linearizer.result_index)


class _FunctionalLinearizer:
    """Differentiates `fn` numerically. `result_index` holds its labels, if it returns any."""

    def __init__(
        self,
        model: FittedModel,
        encoded: EncodedTable,
        fn: Callable[[np.ndarray], Any],
        link: Link,
        resample: bool,
        config: InferenceConfig,
    ) -> None:
        self._model = model
        self._n_rows = len(encoded.index)
        self._encoded = stack_imputed_tables(model, encoded, config)
        self._fn = fn
        self._link = link
        self._resample = resample
        self._config = config
        self._design = Design(self._encoded.values)
        self.result_index: pd.Index | None = None

    def linearize(self, working_model: WorkingModel) -> list[LinearizedEstimate]:
        n_outputs = self._model.n_outputs
        eta = self._design.evaluate(working_model.fixed_spline, n_outputs) + self._encoded.offset
        eta += self._design.evaluate(
            Spline(working_model.terms, working_model.debiased_coef), n_outputs
        )
        added_covariance: np.ndarray | float = 0.0
        if self._resample:
            bootstrap_factor = self._compute_bootstrap_factor(eta)
            added_covariance = bootstrap_factor @ bootstrap_factor.T
        gradient = self._differentiate(eta, working_model)
        linearized = LinearizedEstimate.from_debiased_gradient(
            working_model, self._evaluate(eta), gradient, self._config, added_covariance
        )
        remainder_errors = np.full(eta.shape, np.sqrt(working_model.remainder_variance))
        errors = self._propagate_independent_errors(eta, remainder_errors)
        if working_model.trees:
            # The noise of the trees need not average out, as when all rows share a value.
            tree_residuals = self._design.evaluate(working_model.tree_residual, n_outputs)
            errors = np.hypot(errors, linearized.estimate - self._evaluate(eta - tree_residuals))
        return [
            replace(
                linearized,
                extrapolation_error=self._compute_extrapolation_error(eta, working_model),
                approximation_error=errors,
            )
        ]

    def _evaluate(self, eta: np.ndarray) -> np.ndarray:
        """Average `fn` over the completed tables, whose rows are consecutive in `eta`."""
        starts = range(0, eta.shape[1], self._n_rows)
        results = [self._apply_function(eta[:, start : start + self._n_rows]) for start in starts]
        return sum(results[1:], results[0]) / len(results)

    def _apply_function(self, eta: np.ndarray) -> np.ndarray:
        # The copy protects eta from an fn that modifies its argument.
        predictions = self._link.inverse(self._model.output_kind.transform_eta(eta)[0]).copy()
        result = self._fn(predictions[0] if self._model.n_outputs == 1 else predictions.T)
        if isinstance(result, dict):
            result = pd.Series(result)
        self.result_index = result.index if isinstance(result, pd.Series) else None
        values = np.asarray(result, float).ravel()
        if not np.isfinite(values).all():
            raise InputError(
                (Parameter("fn"), " must give finite numbers at the predictions and near them.")
            )
        return values

    def _differentiate(self, eta: np.ndarray, working_model: WorkingModel) -> np.ndarray:
        """Compute the gradient in the parameters, of shape (n_quantities, n_parameters)."""
        n_outputs = self._model.n_outputs
        loadings = working_model.loadings
        # Every step changes eta by the same small fraction of its typical standard error.
        factor = working_model.covariance_factor
        draw = loadings @ (factor @ self._create_rng().standard_normal(factor.shape[1]))
        error_draw = self._design.evaluate(Spline(working_model.terms, draw), n_outputs)
        eta_scale = max(
            np.abs(error_draw).mean(), _MIN_RELATIVE_ERROR * np.abs(eta).max(), MIN_SCALE
        )
        eta_step = self._config.functional_difference_step * eta_scale

        n_parameters = loadings.shape[1]
        n_batches = 1 + eta.size * n_parameters // self._config.functional_batch_elements
        derivatives = []
        for indices in np.array_split(np.arange(n_parameters), n_batches):
            directions = loadings[:, indices].T.toarray()
            for shift in self._design.matvec(working_model.terms, directions, n_outputs):
                step = eta_step / max(np.abs(shift).max(), MIN_SCALE)
                difference = self._evaluate(eta + step * shift) - self._evaluate(eta - step * shift)
                derivatives.append(difference / (2 * step))
        return np.array(derivatives).T

    def _create_rng(self) -> np.random.Generator:
        return np.random.default_rng(self._config.random_seed)

    def _compute_bootstrap_factor(self, eta: np.ndarray) -> np.ndarray:
        """Compute a factor of the bootstrap covariance over the rows, with `eta` held fixed."""
        rng = self._create_rng()
        n_resamples = self._config.n_bootstrap_resamples
        replicates = np.array(
            [
                self._apply_function(eta[:, rng.integers(eta.shape[1], size=self._n_rows)])
                for _ in range(n_resamples)
            ]
        )
        return (replicates - replicates.mean(axis=0)).T / np.sqrt(n_resamples - 1)

    def _compute_extrapolation_error(
        self, eta: np.ndarray, working_model: WorkingModel
    ) -> np.ndarray | float:
        """Return the larger result for perfectly correlated and for independent row errors."""
        config = self._config
        if not self._encoded.extrapolation_distance.any():
            return 0.0
        evaluator = RowEvaluator(self._model, working_model, self._encoded, config)
        row_errors = np.hstack([batch.extrapolation_error for batch in evaluator.iter_batches()])
        if np.isinf(row_errors).any():
            return np.inf
        correlated_error = np.abs(self._compute_change(eta, row_errors))
        return np.maximum(correlated_error, self._propagate_independent_errors(eta, row_errors))

    def _propagate_independent_errors(
        self, eta: np.ndarray, row_errors: np.ndarray
    ) -> np.ndarray | float:
        """Compute the standard error of `fn` if eta has these independent standard errors."""
        if not row_errors.any():
            return 0.0
        shape = (self._config.n_extrapolation_sign_draws, len(eta), self._n_rows)
        # A row has the same sign in every completed table.
        sign_draws = np.tile(
            self._create_rng().choice([-1.0, 1.0], shape), eta.shape[1] // self._n_rows
        )
        changes = [self._compute_change(eta, signs * row_errors) for signs in sign_draws]
        return np.sqrt(np.mean(np.square(changes), axis=0))

    def _compute_change(self, eta: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Compute the derivative of `fn` along `direction`."""
        step = self._config.functional_difference_step
        return (self._evaluate(eta + step * direction) - self._evaluate(eta)) / step
