"""Matrix helpers, and guards against underflow and overflow."""

import numpy as np

# Lower bound on a value whose reciprocal is squared or multiplied by other large values.
MIN_SCALE = 1e-100
# Lower bound on the slope of an inverse link, such that its squared reciprocal is finite.
MIN_LINK_SLOPE = 1e-150
# Replaces an infinite standard error that may be multiplied by zero. Its square is finite.
MAX_FINITE_ERROR = 1e150


def factorize_covariance(matrix: np.ndarray) -> np.ndarray:
    """Compute a factor R with R Rᵀ equal to a covariance `matrix`, which may be singular."""
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        eigenvalues, eigenvectors = np.linalg.eigh(matrix)
        return eigenvectors * np.sqrt(eigenvalues.clip(0))


def compute_row_norms(matrix: np.ndarray) -> np.ndarray:
    """Compute the Euclidean norms along the last axis of `matrix`."""
    return np.sqrt(np.vecdot(matrix, matrix))
