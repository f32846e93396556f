"""General dense linear algebra."""

import numpy as np
from scipy.linalg import lapack

# A floor near the smallest normal float, for quantities that must be strictly positive.
TINY = 1e-300
# Increasing the diagonal by this fraction keeps a single-precision Gram matrix positive definite.
SINGLE_PRECISION_DAMPING = 2e-6
# Eigenvalues below this value are treated as zero, after scaling to a unit diagonal.
_RANK_TOLERANCE = 1e-12
# Rows and columns whose diagonal entry is not above this value are treated as zero.
_MIN_DIAGONAL = 1e-280


def compute_inverse_factor(matrix: np.ndarray) -> np.ndarray:
    """Return a factor R such that R Rᵀ is the inverse of the symmetric `matrix`.

    R has shape (n, rank). Near-null directions are omitted, which gives a generalized inverse.
    """
    diagonal = matrix.diagonal()
    scale = np.divide(
        1, np.sqrt(np.abs(diagonal)), out=np.zeros(len(matrix)), where=diagonal > _MIN_DIAGONAL
    )
    scaled = matrix * scale * scale[:, None]
    cholesky, status = lapack.dpotrf(scaled)
    if status == 0:
        factor, _ = lapack.dtrtri(cholesky, overwrite_c=True)
        # The squared Frobenius norm bounds the reciprocal of the smallest eigenvalue.
        if np.vdot(factor.T, factor.T) * _RANK_TOLERANCE < 1:
            return factor * scale[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(scaled)
    is_positive = eigenvalues > _RANK_TOLERANCE
    return eigenvectors[:, is_positive] / np.sqrt(eigenvalues[is_positive]) * scale[:, None]


def compute_outer_sum(matrix: np.ndarray, dtype: type) -> np.ndarray:
    """Return `matrix @ matrix.T`, with the products in the precision of `dtype`."""
    if dtype is np.float64:
        return matrix @ matrix.T
    scale = max(matrix.max(initial=TINY), -matrix.min(initial=0))
    single = np.divide(matrix, scale, out=np.empty(matrix.shape, dtype), casting="same_kind")
    result = np.multiply(single @ single.T, scale**2, dtype=float)
    result.flat[:: len(result) + 1] *= 1 + SINGLE_PRECISION_DAMPING
    return result
