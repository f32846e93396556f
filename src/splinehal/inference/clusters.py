"""The effect of clustering on the variance of the scores."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from splinehal.inference.sampling import SamplingDesign
from splinehal.risks.base import RowScores
from splinehal.utils.linalg import TINY


class _ClusterSums(NamedTuple):
    """Sums over the rows of a batch of clusters."""

    squared_scores: np.ndarray  # (n_terms,)
    scores: np.ndarray  # (n_terms, n_clusters)
    hessian_factors: np.ndarray  # (rank, n_terms, n_clusters)


def _iter_cluster_sums(
    row_scores: RowScores, sampling: SamplingDesign, batch_size: int
) -> Iterator[_ClusterSums]:
    """Yield the sums for batches of complete clusters, each of about `batch_size` rows."""
    clusters = sampling.clusters
    assert clusters is not None
    sort_order = np.argsort(clusters, kind="stable")
    cluster_starts = np.flatnonzero(np.diff(clusters[sort_order], prepend=-1))
    batch_starts = cluster_starts[np.flatnonzero(np.diff(cluster_starts // batch_size)) + 1]
    for batch_rows in np.split(sort_order, batch_starts):
        # Each sum takes its shape by broadcasting in the first addition.
        squared_sum = score_sums = factor_sums = np.zeros(1)
        cluster_indices = np.arange(clusters[batch_rows[0]], clusters[batch_rows[-1]] + 1)
        # A large cluster can make a batch much longer than batch_size.
        for rows in np.array_split(batch_rows, 1 + len(batch_rows) // (2 * batch_size)):
            scores, hessian_factors = row_scores(rows)
            membership = (clusters[rows, None] == cluster_indices).astype(float)
            sqrt_weights = np.sqrt(sampling.weights[rows] / sampling.weights.sum())
            squared_sum = squared_sum + scores**2 @ (1 / sampling.frequency_weights[rows])
            score_sums = score_sums + scores @ membership
            factor_sums = factor_sums + (hessian_factors * sqrt_weights) @ membership
        yield _ClusterSums(squared_sum, score_sums, factor_sums)


def compute_design_effects(
    row_scores: RowScores, sampling: SamplingDesign, term_groups: np.ndarray, batch_size: int
) -> np.ndarray:
    """Compute the factor by which clustering multiplies the variance of each term's score.

    The variances are pooled within `term_groups`, and the result is at least 1.
    """
    independent_variances = np.zeros(len(term_groups))
    clustered_variances = np.zeros(len(term_groups))
    for sums in _iter_cluster_sums(row_scores, sampling, batch_size):
        independent_variances += sums.squared_scores
        clustered_variances += np.vecdot(sums.scores, sums.scores)
    pooled_independent = np.bincount(term_groups, independent_variances).clip(TINY)
    ratios = np.bincount(term_groups, clustered_variances) / pooled_independent
    return ratios.clip(1)[term_groups]


def compute_correlated_meat(
    row_scores: RowScores, sampling: SamplingDesign, whitening: np.ndarray, batch_size: int
) -> np.ndarray:
    """Compute the covariance of the whitened gradient under perfect intracluster correlation.

    This is the meat (the middle matrix) of a sandwich estimator, for a dispersion of 1. `whitening`
    has shape (n_terms, rank).
    """
    rank = whitening.shape[1]
    meat = np.zeros((rank, rank))
    for sums in _iter_cluster_sums(row_scores, sampling, batch_size):
        for factor in whitening.T @ sums.hessian_factors:
            meat += factor @ factor.T
    return meat
