"""Exact minimization of a quadratic plus a weighted L1 norm, by an active-set method.

The Hessian of the active terms has an upper Cholesky factor, which is updated as terms enter and
leave. Coordinate descent would converge slowly, since adjacent spline terms are nearly collinear.

The explicit loops over slices are deliberate: they vectorize without temporary arrays, and they
fix the order of summation.
"""

import numba as nb
import numpy as np

from splinehal.utils.jit import inline_helper, kernel

# The diagonal of the Hessian is increased by this fraction before factorization. A term that is
# linearly dependent on the active terms then has a tiny pivot, and the resulting long step
# exchanges it for one of them.
DAMPING = 1e-13
_MIN_SQUARED_PIVOT = 1e-300
# The number of violators whose gradients are tracked between full updates of the gradient.
_MAX_CANDIDATES = 12
# Relative margins that keep rounding from deciding ties between violators, and between step sizes.
_TIE_TOLERANCE = 1e-10
_STEP_TIE_TOLERANCE = 1e-12
# The limit on insertions into the active set is linear in the number of terms. It stops cycling.
_INSERTIONS_PER_TERM = 20
_BASE_INSERTIONS = 100


@inline_helper
def _subtract_scaled(target: np.ndarray, scale: float, source: np.ndarray) -> None:
    for i in range(len(target)):
        target[i] -= scale * source[i]


@inline_helper
def _dot(left: np.ndarray, right: np.ndarray) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@inline_helper
def _solve_transposed(cholesky: np.ndarray, n_active: int, vector: np.ndarray) -> None:
    """Overwrite `vector` with the solution of choleskyᵀ x = vector."""
    for i in range(n_active):
        vector[i] /= cholesky[i, i]
        _subtract_scaled(vector[i + 1 : n_active], vector[i], cholesky[i, i + 1 : n_active])


@inline_helper
def _append_term(
    hessian_row: np.ndarray,
    term: int,
    cholesky: np.ndarray,
    active_indices: np.ndarray,
    n_active: int,
    buffer: np.ndarray,
) -> None:
    """Append `term` to `active_indices`, and its column to `cholesky`."""
    for i in range(n_active):
        buffer[i] = hessian_row[active_indices[i]]
    _solve_transposed(cholesky, n_active, buffer)
    for i in range(n_active):
        cholesky[i, n_active] = buffer[i]
    schur_complement = max(hessian_row[term] - _dot(buffer[:n_active], buffer[:n_active]), 0.0)
    cholesky[n_active, n_active] = np.sqrt(
        schur_complement + DAMPING * hessian_row[term] + _MIN_SQUARED_PIVOT
    )
    active_indices[n_active] = term


@inline_helper
def _remove_term(
    column: int, cholesky: np.ndarray, active_indices: np.ndarray, n_active: int, rhs: np.ndarray
) -> None:
    """Delete `column` of `cholesky`, and restore its triangular form by Givens rotations.

    The rotations are also applied to `rhs`.
    """
    pivot_row = cholesky[column, :n_active].copy()
    for i in range(column):
        row_tail = cholesky[i, column:n_active]
        for j in range(len(row_tail) - 1):
            row_tail[j] = row_tail[j + 1]
    for i in range(column, n_active - 1):
        active_indices[i] = active_indices[i + 1]
        upper = pivot_row[i + 1 :]
        lower = cholesky[i + 1, i + 1 : n_active]
        out = cholesky[i, i : n_active - 1]
        norm = np.sqrt(upper[0] * upper[0] + lower[0] * lower[0])
        cosine = upper[0] / norm
        sine = lower[0] / norm
        for j in range(len(out)):
            out[j], upper[j] = (
                cosine * upper[j] + sine * lower[j],
                cosine * lower[j] - sine * upper[j],
            )
        rhs[i], rhs[i + 1] = (
            cosine * rhs[i] + sine * rhs[i + 1],
            cosine * rhs[i + 1] - sine * rhs[i],
        )


@inline_helper
def _minimize_on_active_set(
    cholesky: np.ndarray,
    active_indices: np.ndarray,
    n_active: int,
    rhs: np.ndarray,
    coef: np.ndarray,
    signs: np.ndarray,
    step: np.ndarray,
) -> int:
    """Minimize over the active terms, removing each whose coefficient reaches zero.

    `rhs` is the negative gradient after `_solve_transposed`, and is zero on return. `step` is a
    buffer. Returns the new `n_active`.
    """
    while True:
        step_size = 1.0
        blocking_column = -1
        for i in range(n_active - 1, -1, -1):
            row_sum = _dot(cholesky[i, i + 1 : n_active], step[i + 1 : n_active])
            step[i] = (rhs[i] - row_sum) / cholesky[i, i]
            term = active_indices[i]
            if signs[term] * step[i] < 0:
                step_to_zero = -coef[term] / step[i]
                if step_to_zero < step_size * (1 - _STEP_TIE_TOLERANCE):
                    step_size = max(step_to_zero, 0.0)
                    blocking_column = i
        for i in range(n_active):
            coef[active_indices[i]] += step_size * step[i]
            rhs[i] *= 1 - step_size
        if blocking_column < 0:
            return n_active
        coef[active_indices[blocking_column]] = 0.0
        signs[active_indices[blocking_column]] = 0.0
        _remove_term(blocking_column, cholesky, active_indices, n_active, rhs)
        n_active -= 1


@inline_helper
def _project_gradient(gradient: float, sign_constraint: float) -> float:
    """Return the rate of descent in the best direction that `sign_constraint` permits."""
    return -gradient * sign_constraint if sign_constraint else abs(gradient)


@inline_helper
def _find_max_index(scores: np.ndarray, threshold: float) -> int:
    """Return the index of the first largest score, or -1 if none exceeds `threshold`."""
    max_index = -1
    for i in range(len(scores)):
        if scores[i] > threshold:
            max_index = i
            threshold = scores[i] * (1 + _TIE_TOLERANCE)
    return max_index


@kernel(
    nb.int64(
        nb.float64[:, ::1],  # hessian
        nb.float64[::1],  # gradient
        nb.float64[::1],  # coef
        nb.float64[::1],  # penalty
        nb.float64[::1],  # sign_constraints
        nb.float64[:, ::1],  # cholesky
        nb.int64[::1],  # active_indices
        nb.int64,  # n_active
        nb.float64,  # kkt_tolerance
    )
)
def minimize_quadratic(
    hessian: np.ndarray,
    gradient: np.ndarray,
    coef: np.ndarray,
    penalty: np.ndarray,
    sign_constraints: np.ndarray,
    cholesky: np.ndarray,
    active_indices: np.ndarray,
    n_active: int,
    kkt_tolerance: float,
) -> int:
    """Update `coef` to the minimizer and `gradient` to match, and return the new `n_active`.

    `cholesky` factorizes the Hessian of the terms `active_indices[:n_active]`, and both are updated
    in place. A term enters if its gradient exceeds its `penalty` by the fraction `kkt_tolerance`.
    An entry of 1 or -1 in `sign_constraints` fixes the sign of that coefficient.
    """
    n_terms = len(coef)
    rhs = np.zeros(n_terms + 1)
    buffer = np.empty(n_terms + 1)
    signs = np.zeros(n_terms)
    # `gradient` is updated lazily: it is the gradient at `reference_coef`.
    coef_change = np.zeros(n_terms)
    scores = np.zeros(n_terms)
    reference_coef = coef.copy()
    is_factorized = np.zeros(n_terms, np.bool_)
    is_excluded = np.zeros(n_terms, np.bool_)

    # Make the active set equal to the nonzero and the unpenalized terms.
    for column in range(n_active - 1, -1, -1):
        is_factorized[active_indices[column]] = True
        if coef[active_indices[column]] == 0 and penalty[active_indices[column]] > 0:
            _remove_term(column, cholesky, active_indices, n_active, rhs)
            n_active -= 1
    for term in range(n_terms):
        if penalty[term] > 0:
            signs[term] = np.sign(coef[term])
        is_active = signs[term] != 0 or (penalty[term] == 0 and hessian[term, term] > 0)
        if is_active and not is_factorized[term]:
            _append_term(hessian[term], term, cholesky, active_indices, n_active, buffer)
            n_active += 1
    for i in range(n_active):
        term = active_indices[i]
        rhs[i] = -gradient[term] - penalty[term] * signs[term]
    _solve_transposed(cholesky, n_active, rhs)

    candidates = np.empty(_MAX_CANDIDATES, np.int64)
    candidate_scores = np.empty(_MAX_CANDIDATES)
    n_candidates = 0
    new_term = -1
    n_insertions_left = _INSERTIONS_PER_TERM * n_terms + _BASE_INSERTIONS
    while True:
        n_active = _minimize_on_active_set(
            cholesky, active_indices, n_active, rhs, coef, signs, buffer
        )
        if new_term >= 0 and coef[new_term] == 0:  # Only rounding error removes a new term at once.
            is_excluded[new_term] = True
        for term in range(n_terms):
            coef_change[term] = coef[term] - reference_coef[term]
        for i in range(n_candidates):
            term = candidates[i]
            candidate_scores[i] = 0.0
            if signs[term] == 0 and not is_excluded[term]:
                term_gradient = gradient[term] + _dot(coef_change, hessian[term])
                descent_rate = _project_gradient(term_gradient, sign_constraints[term])
                candidate_scores[i] = descent_rate / penalty[term]
        best_candidate = -1
        if n_insertions_left > 0:
            best_candidate = _find_max_index(candidate_scores[:n_candidates], 1 + kkt_tolerance)

        if best_candidate < 0:  # Update the full gradient, and select new candidates.
            for term in range(n_terms):
                if coef_change[term] != 0:
                    _subtract_scaled(gradient, -coef_change[term], hessian[term])
                    reference_coef[term] = coef[term]
                    coef_change[term] = 0.0
            for term in range(n_terms):
                if penalty[term] > 0 and signs[term] == 0 and not is_excluded[term]:
                    descent_rate = _project_gradient(gradient[term], sign_constraints[term])
                    scores[term] = descent_rate / penalty[term]
                else:
                    scores[term] = 0.0
            n_candidates = 0
            while n_candidates < _MAX_CANDIDATES:
                violator = _find_max_index(scores, 1 + kkt_tolerance)
                if violator < 0:
                    break
                candidates[n_candidates] = violator
                scores[violator] = 0.0
                n_candidates += 1
            if n_candidates == 0 or n_insertions_left <= 0:
                return n_active
            best_candidate = 0

        new_term = candidates[best_candidate]
        term_gradient = gradient[new_term] + _dot(coef_change, hessian[new_term])
        signs[new_term] = -np.sign(term_gradient)
        _append_term(hessian[new_term], new_term, cholesky, active_indices, n_active, buffer)
        pivot = cholesky[n_active, n_active]
        rhs[n_active] = -(term_gradient + penalty[new_term] * signs[new_term]) / pivot
        n_active += 1
        n_insertions_left -= 1
