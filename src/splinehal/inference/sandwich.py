"""The meat of the sandwich estimator, with leverage corrections for rows and for clusters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import blas

from splinehal.inference.config import InferenceConfig
from splinehal.inference.numerics import factorize_covariance
from splinehal.inference.sampling import SamplingDesign
from splinehal.risks.base import RowScores
from splinehal.utils.linalg import compute_outer_sum
from splinehal.utils.parallel import thread_map, thread_sum

# The HC2 and HC3 estimators divide a score by (1 - leverage) to these powers.
HC2_EXPONENT = 0.5
HC3_EXPONENT = 1.0
# Lower bound on a leverage that is used as a divisor.
MIN_LEVERAGE = 1e-12


@dataclass(frozen=True)
class MeatEstimator:
    """Estimates the covariance of the whitened gradient from the scores of the sampling units.

    `whitening` has shape (n_terms, rank) and is a factor of the inverse penalized Hessian.
    `noise_variance` replaces the squared residuals of units with high leverage. The score of a row
    is divided by (1 - leverage) ** `leverage_exponent`. `batch_size` is a number of rows.
    `dtype` is the precision of the products over independent rows.
    """

    row_scores: RowScores
    whitening: np.ndarray
    sampling: SamplingDesign
    noise_variance: float
    leverage_exponent: float
    batch_size: int
    config: InferenceConfig
    dtype: type = np.float64

    def compute_meat(self) -> np.ndarray:
        """Compute the meat, of shape (rank, rank)."""
        sampling = self.sampling
        whitening = self.whitening
        if sampling.clusters is None:
            units = np.arange(len(sampling.weights))
            is_singleton = np.ones(len(units), bool)
        else:
            units = sampling.clusters
            is_singleton = (np.bincount(units)[units] == 1) & (sampling.frequency_weights == 1)

        singleton_rows = np.flatnonzero(is_singleton)
        partitions = np.array_split(singleton_rows, self.config.n_meat_partitions)
        meat = thread_sum(self._compute_row_meat, partitions, len(singleton_rows) * whitening.size)
        meat = whitening.T @ meat @ whitening

        clustered_rows = np.flatnonzero(~is_singleton)
        clustered_rows = clustered_rows[np.argsort(units[clustered_rows], kind="stable")]
        cluster_starts = np.flatnonzero(np.diff(units[clustered_rows], prepend=-1))
        rows_by_cluster = np.split(clustered_rows, cluster_starts)[1:]
        for start in range(0, len(rows_by_cluster), self.config.cluster_batch_size):
            batch = rows_by_cluster[start : start + self.config.cluster_batch_size]
            cost = sum(map(len, batch)) * whitening.size
            factor = np.hstack(thread_map(self._compute_cluster_factor, batch, cost))
            meat += factor @ factor.T
        return meat

    def _compute_pooled_fractions(self, leverages: np.ndarray) -> np.ndarray:
        """Compute the weight of `noise_variance` in the variance of each unit.

        A unit with a leverage near 1 determines its fitted value, so its residual is near zero.
        """
        threshold = self.config.pooling_leverage_threshold
        return np.clip((leverages - threshold) / (1 - threshold), 0, 1)

    def _compute_row_corrections(self, leverages: np.ndarray) -> np.ndarray:
        """Compute the factor by which the score of each row is multiplied."""
        complements = 1 - leverages.clip(0, self.config.max_leverage)
        bounded_complements = complements.clip(1 - self.config.max_leverage_beyond_hc2)
        extra_exponent = HC2_EXPONENT - self.leverage_exponent
        return complements**-HC2_EXPONENT * bounded_complements**extra_exponent

    @cached_property
    def _triangular_whitening(self) -> np.ndarray | None:
        """`whitening` in the layout of BLAS, or None if it is not upper triangular."""
        n_terms, rank = self.whitening.shape
        is_triangular = n_terms == rank and not np.tril(self.whitening, -1).any()
        return np.asfortranarray(self.whitening, self.dtype) if is_triangular else None

    def _compute_whitened_squares(self, columns: np.ndarray) -> np.ndarray:
        """Compute the squared norm of each whitened column."""
        triangle = self._triangular_whitening
        if triangle is None:
            whitened = columns.T @ self.whitening
        else:
            multiply = blas.get_blas_funcs("trmm", [triangle])
            whitened = multiply(1, triangle, columns.T.astype(self.dtype), side=1, overwrite_b=True)
        return np.einsum("np,np->n", whitened, whitened)

    def _compute_row_meat(self, independent_rows: np.ndarray) -> np.ndarray:
        """Compute the meat of `independent_rows` before whitening, of shape (n_terms, n_terms)."""
        n_terms = len(self.whitening)
        meat = np.zeros((n_terms, n_terms))
        for start in range(0, len(independent_rows), self.batch_size):
            rows = independent_rows[start : start + self.batch_size]
            scores, hessian_factors = self.row_scores(rows)
            frequencies = self.sampling.frequency_weights[rows]
            leverages = sum(map(self._compute_whitened_squares, hessian_factors)) / frequencies
            pooled_fractions = self._compute_pooled_fractions(leverages)
            corrections = self._compute_row_corrections(leverages)
            factor = scores * (np.sqrt((1 - pooled_fractions) / frequencies) * corrections)
            is_pooled = pooled_fractions > 0
            if is_pooled.any():
                weights = self.sampling.observation_weights[rows]
                scales = np.sqrt(pooled_fractions * self.noise_variance * weights)
                pooled_factors = hessian_factors[:, :, is_pooled] * scales[is_pooled]
                factor = np.hstack([factor, *pooled_factors])
            meat += compute_outer_sum(factor, self.dtype)
        return meat

    def _compute_cluster_factor(self, rows: np.ndarray) -> np.ndarray:
        """Compute a factor of the meat of the cluster with these `rows`.

        Its first column is the whitened score with the cluster left out of the fit, as in the
        jackknife. The other columns hold the pooled noise in directions of high leverage.
        """
        rank = self.whitening.shape[1]
        score = np.zeros(rank)
        hessian_factor = np.zeros((rank, 0))
        for start in range(0, len(rows), self.batch_size):
            batch_scores, batch_factors = self.row_scores(rows[start : start + self.batch_size])
            score += batch_scores.sum(axis=1) @ self.whitening
            hessian_factor = np.hstack([hessian_factor, *(self.whitening.T @ batch_factors)])
            if hessian_factor.shape[1] > rank:
                hessian_factor = factorize_covariance(hessian_factor @ hessian_factor.T)
        leverages, eigenvectors = np.linalg.eigh(hessian_factor.T @ hessian_factor)
        leverages = leverages.clip(MIN_LEVERAGE, 1)
        directions = hessian_factor @ eigenvectors
        # Along each direction the score is multiplied by 1 / (1 - leverage).
        increments = (1 / (1 - leverages.clip(0, self.config.max_leverage)) - 1) / leverages
        jackknife_score = score + directions @ (increments * (score @ directions))

        pooled_fractions = self._compute_pooled_fractions(leverages)
        cluster_noise = self.noise_variance * self.sampling.observation_weights[rows].mean()
        pooled_factor = directions * np.sqrt(pooled_fractions * cluster_noise)
        return np.column_stack([jackknife_score, pooled_factor[:, pooled_fractions > 0]])
