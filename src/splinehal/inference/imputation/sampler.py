"""A Gibbs sampler of missing covariates that is compatible with the model of the outcome.

Each cell is drawn from its distribution given the other covariates, times the likelihood of the
outcome. New candidates come from the first factor, and compete with the current value by the
second. That leaves the product invariant for any number of candidates.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from splinehal.basis.terms import Spline
from splinehal.inference.imputation.columns import ColumnFitter, assign_bins, build_features
from splinehal.inference.imputation.config import ImputationConfig
from splinehal.inference.sampling import SamplingDesign
from splinehal.model.column_model import ColumnModel, compute_scores
from splinehal.selection.problem import Problem
from splinehal.utils.linalg import TINY


@dataclass(frozen=True)
class _IncompleteColumn:
    """A column with missing values. A unit is a set of rows that share one value of it.

    `averaging` has shape (n_rows, n_units), and averages the rows of each unit. It is None if each
    row is a unit. `first_rows`, `weights` and `is_missing` have an entry for each unit. `rows` are
    the rows with a missing value, and `unit_indices` their positions among the incomplete units.
    """

    variable: int
    fitter: ColumnFitter
    averaging: sparse.csr_array | None
    first_rows: np.ndarray
    weights: np.ndarray
    is_missing: np.ndarray
    rows: np.ndarray
    unit_indices: np.ndarray

    def average_by_unit(self, matrix: np.ndarray) -> np.ndarray:
        return matrix if self.averaging is None else matrix @ self.averaging


class ImputationSampler:
    """Holds a completed table, which starts with draws that do not depend on the outcome.

    `values` has shape (n_columns, n_rows), with NaN in each cell to impute. The marginals of
    `problem` are those of the observed values.
    """

    def __init__(
        self,
        problem: Problem,
        sampling: SamplingDesign,
        values: np.ndarray,
        rng: np.random.Generator,
        config: ImputationConfig,
    ) -> None:
        self._problem = problem
        self._sampling = sampling
        self._rng = rng
        self._config = config
        self._marginals = marginals = problem.marginals
        self._values = problem.design.values.copy()
        covariates = [index for index in range(len(values)) if not marginals[index].is_axis]
        self._scores = np.zeros(values.shape)
        for variable in covariates:
            self._scores[variable] = compute_scores(values[variable], marginals[variable])
        self._candidates = build_features(covariates, marginals, config)
        self._observed_matrix = self._candidates.build_matrix(self._scores, marginals)
        self._columns = [
            self._build_column(variable, values[variable])
            for variable in np.flatnonzero(np.isnan(values).any(axis=1)).tolist()
        ]
        for column in self._columns:
            counts = self._build_counts(column) * ~column.is_missing
            matrix = column.average_by_unit(self._observed_matrix)
            column.fitter.initialize(self._candidates, matrix, counts)
            model = column.fitter.build_model()
            draws = self._draw_values(column, model, self._build_matrix(column), 1)
            self._set_values(column, draws[0])

    def build_problem(self, imputation: Sequence[np.ndarray] | None = None) -> Problem:
        """Return the problem on the current table, or on one from `get_imputation`."""
        values = self._values.copy()
        if imputation is not None:
            for column, column_values in zip(self._columns, imputation, strict=True):
                values[column.variable, column.rows] = column_values
        return replace(self._problem, design=self._problem.design.with_values(values))

    def get_imputation(self) -> list[np.ndarray]:
        """Return the current values of the missing cells of each incomplete column."""
        return [self._values[column.variable, column.rows] for column in self._columns]

    def run_sweep(self, spline: Spline, reuse_hessians: bool = False) -> None:
        """Draw every missing value again, with `spline` as the linear predictor of the outcome.

        With `reuse_hessians`, the model of each column keeps its Hessian from the previous sweep.
        """
        design = self._problem.design.with_values(self._values)
        eta = design.evaluate(spline, self._problem.risk.n_outputs)
        for column in self._columns:
            matrix = self._build_matrix(column)
            column.fitter.take_step(matrix, self._build_counts(column), reuse_hessians)
            model = column.fitter.build_model(self._rng)
            draws = self._draw_values(column, model, matrix, self._config.n_candidates)
            candidates = np.vstack([self._values[column.variable, column.rows], draws])
            self._set_values(column, self._select_candidates(column, candidates, spline, eta))

    def fit_query_models(
        self, imputations: Sequence[Sequence[np.ndarray]]
    ) -> tuple[ColumnModel, ...]:
        """Fit the distribution of each column's imputed values, given only observed covariates.

        It differs from that of the observed values if missingness depends on the outcome.
        """
        models = []
        for index, column in enumerate(self._columns):
            marginal = self._marginals[column.variable]
            unit_weights = column.weights[column.is_missing] / np.bincount(column.unit_indices)
            weights = unit_weights[column.unit_indices] / len(imputations)
            bin_indices = column.fitter.build_model().bin_indices
            fitter = ColumnFitter(column.variable, marginal, bin_indices, self._config)
            # One more observation has the marginal distribution, so that no bin is empty.
            prior_counts = np.bincount(bin_indices, marginal.mass[marginal.mass > 0]) / len(weights)
            counts = prior_counts[:, None] + sum(
                fitter.build_counts(imputation[index], weights) for imputation in imputations
            )
            fitter.initialize(self._candidates, self._observed_matrix[:, column.rows], counts)
            models.append(fitter.build_model())
        return tuple(models)

    def _build_column(self, variable: int, values: np.ndarray) -> _IncompleteColumn:
        """Make each cluster a unit if the column is constant within clusters, or else each row."""
        sampling = self._sampling
        units = first_rows = np.arange(len(values))
        averaging = None
        weights = sampling.weights * sampling.n_effective / sampling.weights.sum()
        if sampling.clusters is not None:
            cluster_starts = np.unique(sampling.clusters, return_index=True)[1]
            if np.array_equal(values, values[cluster_starts][sampling.clusters], equal_nan=True):
                fractions = 1 / np.bincount(sampling.clusters)[sampling.clusters]
                averaging = sparse.csr_array((fractions, (units, sampling.clusters)))
                units, first_rows = sampling.clusters, cluster_starts
                weights = weights @ averaging
                weights *= weights.sum() / (weights @ weights)
        is_missing = np.isnan(values[first_rows])
        rows = np.flatnonzero(is_missing[units])
        unit_indices = (is_missing.cumsum() - 1)[units[rows]]
        marginal = self._marginals[variable]
        bin_indices = assign_bins(marginal, round(weights[~is_missing].sum()), self._config)
        fitter = ColumnFitter(variable, marginal, bin_indices, self._config)
        return _IncompleteColumn(
            variable, fitter, averaging, first_rows, weights, is_missing, rows, unit_indices
        )

    def _build_counts(self, column: _IncompleteColumn) -> np.ndarray:
        values = self._values[column.variable, column.first_rows]
        return column.fitter.build_counts(values, column.weights)

    def _build_matrix(self, column: _IncompleteColumn) -> np.ndarray:
        matrix = column.fitter.features.build_matrix(self._scores, self._marginals)
        return column.average_by_unit(matrix)

    def _draw_values(
        self, column: _IncompleteColumn, model: ColumnModel, matrix: np.ndarray, n_draws: int
    ) -> np.ndarray:
        """Draw values for the incomplete rows from `model`, with shape (n_draws, n_rows)."""
        levels = self._rng.random((n_draws, column.is_missing.sum()))
        marginal = self._marginals[column.variable]
        draws = model.compute_quantiles(marginal, matrix[:, column.is_missing], levels)
        return draws[:, column.unit_indices]

    def _set_values(self, column: _IncompleteColumn, values: np.ndarray) -> None:
        self._values[column.variable, column.rows] = values
        scores = compute_scores(values, self._marginals[column.variable])
        self._scores[column.variable, column.rows] = scores

    def _select_candidates(
        self, column: _IncompleteColumn, candidates: np.ndarray, spline: Spline, eta: np.ndarray
    ) -> np.ndarray:
        """Draw one of `candidates` for each unit by its likelihood, and update `eta` in place.

        `candidates` has shape (n_candidates, n_incomplete_rows), and starts with the current value.
        """
        problem = self._problem
        rows = column.rows
        compute_losses = problem.risk.build_row_losses(eta[None], problem.full_sample_weights, rows)
        is_dependent = spline.terms.has_variable(column.variable)
        dependent_spline = Spline(spline.terms[is_dependent], spline.coef[is_dependent])
        row_values = self._values[:, rows]

        def evaluate_dependent_terms(batch: np.ndarray) -> np.ndarray:
            values = np.tile(row_values, len(batch))
            values[column.variable] = batch.ravel()
            design = problem.design.with_values(values)
            partial_eta = design.evaluate(dependent_spline, problem.risk.n_outputs)
            return partial_eta.reshape(len(eta), *batch.shape).swapaxes(0, 1)

        n_elements = candidates.size * max(len(row_values), len(eta))
        n_batches = min(1 + n_elements // self._config.candidate_batch_elements, len(candidates))
        other_eta = None
        batch_losses = []
        for batch in np.array_split(candidates, n_batches):
            partial_eta = evaluate_dependent_terms(batch)
            if other_eta is None:
                other_eta = eta[:, rows] - partial_eta[0]
            batch_losses.append(compute_losses(np.ascontiguousarray(other_eta + partial_eta)))
        losses = np.concatenate(batch_losses)
        if column.averaging is not None:
            losses = np.array([np.bincount(column.unit_indices, values) for values in losses])
            sizes = np.bincount(column.unit_indices)
            losses /= 1 + (sizes - 1) * self._estimate_intracluster_correlation(eta)
        choices = (self._rng.gumbel(size=losses.shape) - losses).argmax(axis=0)
        selected = candidates[choices[column.unit_indices], np.arange(len(rows))]
        eta[:, rows] = other_eta + evaluate_dependent_terms(selected[None])[0]
        return selected

    def _estimate_intracluster_correlation(self, eta: np.ndarray) -> float:
        """Estimate the correlation of the residuals within clusters.

        It reduces what the rows of a cluster reveal about a value that they share.
        """
        problem = self._problem
        clusters = self._sampling.clusters
        assert clusters is not None
        weights = problem.full_sample_weights
        residuals = problem.risk.compute_loss_and_residuals(eta[None], weights)[1][0]
        residuals = residuals.reshape(problem.risk.n_outputs, -1, len(clusters)).sum(axis=1)

        def compute_cross_product_ratio(rows: np.ndarray) -> float:
            total = sum(np.square(np.bincount(clusters, values)).sum() for values in rows)
            return total / max(np.square(rows).sum(), TINY) - 1

        max_ratio = max(compute_cross_product_ratio(weights.weights), TINY)
        return float(np.clip(compute_cross_product_ratio(residuals), 0, max_ratio) / max_ratio)
