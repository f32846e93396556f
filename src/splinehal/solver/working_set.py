"""The working set of a lasso: its candidate terms, with a Hessian and its factor for each fold."""

import numpy as np
from scipy.linalg import lapack

from splinehal.basis.scan.dictionary import Dictionary, argsort_descending
from splinehal.basis.terms import Terms, get_row_keys
from splinehal.exceptions import Parameter, TooLargeError
from splinehal.risks.base import Curvature
from splinehal.solver.active_set import DAMPING, minimize_quadratic
from splinehal.utils.parallel import thread_map

# The limit on the total size of the Hessians of all folds.
_MAX_HESSIAN_BYTES = 3 * 2**30
# Storage is reallocated for about _CAPACITY_FACTOR * n_terms + _CAPACITY_MARGIN terms.
_CAPACITY_FACTOR = 1.5
_CAPACITY_MARGIN = 160
# Inactive terms are evicted only above this count plus half the number of active terms.
_MIN_RETAINED_INACTIVE_TERMS = 30
# The estimated multiplications of one active-set solve, per entry of the Cholesky factor.
_OPERATIONS_PER_FACTOR_ENTRY = 20


class WorkingSet:
    """Terms that all folds share, starting with the unpenalized terms.

    Where possible, a new term overwrites the slot of a term that is inactive in every fold, so
    that no Hessian has to be compacted.

    Attributes
    ----------
    coef, gradient : ndarray of shape (n_folds, n_terms)
        The coefficients, and the gradient of the risk.
    penalty_weights : ndarray of shape (n_terms,)
        The multiplier of alpha for each term, which is 0 for the unpenalized terms.
    sign_constraints : ndarray of shape (n_terms,)
        The required sign of each coefficient, or 0 if it is unconstrained.
    """

    def __init__(self, dictionary: Dictionary, unpenalized_terms: Terms, n_folds: int) -> None:
        n_terms = len(unpenalized_terms)
        self._dictionary = dictionary
        self.terms = unpenalized_terms
        self.n_unpenalized = n_terms
        self.coef = np.zeros((n_folds, n_terms))
        self.gradient = np.zeros((n_folds, n_terms))
        self.penalty_weights = np.zeros(n_terms)
        self.sign_constraints = np.zeros(n_terms)
        self._slot_keys = _get_term_keys(unpenalized_terms)
        self._key_set = set(self._slot_keys)
        self._hessians = [np.empty((0, 0))] * n_folds
        self._cholesky_factors = [np.empty((0, 0))] * n_folds
        self._active_indices = np.empty((n_folds, 0), np.int64)
        self._active_counts = [0] * n_folds
        self._reserve_capacity(n_terms)

    def _reserve_capacity(self, n_terms: int) -> None:
        n_folds, old_capacity = self._active_indices.shape
        if n_terms <= old_capacity:
            return
        # Round to an odd multiple of 8, since a power-of-two row stride causes cache conflicts.
        capacity = (int(_CAPACITY_FACTOR * n_terms) + _CAPACITY_MARGIN) // 16 * 16 + 8
        if np.dtype(float).itemsize * n_folds * capacity**2 > _MAX_HESSIAN_BYTES:
            raise TooLargeError(
                f"This fit needs {n_terms:,} terms at once, too many for memory.",
                (
                    "Raise ",
                    Parameter("alpha"),
                    ", or lower ",
                    Parameter("n_knots"),
                    ", ",
                    Parameter("max_degree"),
                    " or ",
                    Parameter("cv"),
                    ".",
                ),
            )
        padding = np.empty((n_folds, capacity - old_capacity), np.int64)
        self._active_indices = np.hstack([self._active_indices, padding])
        n_stored = min(len(self.terms), old_capacity)
        # Replacing one matrix at a time limits the peak memory.
        for fold, n_active in enumerate(self._active_counts):
            self._hessians[fold] = _enlarge_matrix(self._hessians[fold], n_stored, capacity)
            self._cholesky_factors[fold] = _enlarge_matrix(
                self._cholesky_factors[fold], n_active, capacity
            )

    def compute_projected_gradient(self) -> np.ndarray:
        """Return each term's rate of descent in the best direction that its sign permits."""
        signs = self.sign_constraints
        return np.where(signs == 0, np.abs(self.gradient), -signs * self.gradient)

    def estimate_gradient_error(self) -> np.ndarray:
        """Return a bound on the change in `gradient` from rounding `coef` to float64."""
        diagonals = np.array([hessian.diagonal()[: len(self.terms)] for hessian in self._hessians])
        term_norms = np.sqrt(diagonals.clip(0))
        return np.finfo(float).eps * np.vecdot(np.abs(self.coef), term_norms)[:, None] * term_norms

    def find_new_terms(self, terms: Terms) -> Terms:
        """Return the distinct `terms` that are not in the working set."""
        index_by_key = {
            key: index
            for index, key in enumerate(_get_term_keys(terms))
            if key not in self._key_set
        }
        return terms[list(index_by_key.values())]

    def assign_slots(self, new_terms: Terms, gradient: np.ndarray) -> np.ndarray:
        """Insert `new_terms` and their `gradient`, and return their indices.

        The Hessians are not updated.
        """
        evicted = self._select_evicted_slots(len(new_terms))
        n_old = len(self.terms)
        n_appended = len(new_terms) - len(evicted)
        n_terms = n_old + n_appended
        slots = np.append(evicted, np.arange(n_old, n_terms))
        self._reserve_capacity(n_terms)

        def insert_values(old_values: np.ndarray, new_values: object) -> np.ndarray:
            result = np.empty((*old_values.shape[:-1], n_terms), old_values.dtype)
            result[..., :n_old] = old_values
            result[..., slots] = new_values
            return result

        factors = np.ascontiguousarray(insert_values(self.terms.factors.T, new_terms.factors.T).T)
        output_indices = insert_values(self.terms.output_indices, new_terms.output_indices)
        self.terms = Terms(new_terms.atoms, factors, output_indices)
        self.coef = insert_values(self.coef, 0.0)
        self.gradient = insert_values(self.gradient, gradient)
        self.penalty_weights = insert_values(
            self.penalty_weights, self._dictionary.compute_penalty_weights(new_terms.factors)
        )
        self.sign_constraints = insert_values(
            self.sign_constraints, self._dictionary.get_sign_constraints(new_terms)
        )
        self._slot_keys += [b""] * n_appended
        for slot, key in zip(slots.tolist(), _get_term_keys(new_terms), strict=True):
            self._key_set.discard(self._slot_keys[slot])
            self._key_set.add(key)
            self._slot_keys[slot] = key
        return slots

    def _select_evicted_slots(self, max_evicted: int) -> np.ndarray:
        """Return the indices of up to `max_evicted` inactive terms with the lowest scores."""
        inactive = np.flatnonzero(~self.coef.any(axis=0) & (self.penalty_weights > 0))
        n_retained = (len(self.terms) - len(inactive)) // 2 + _MIN_RETAINED_INACTIVE_TERMS
        if len(inactive) <= n_retained:
            return inactive[:0]
        descent_rates = self.compute_projected_gradient().max(axis=0)
        scores = descent_rates[inactive] / self.penalty_weights[inactive]
        n_retained = max(n_retained, len(inactive) - max_evicted)
        return inactive[argsort_descending(scores)[n_retained:]]

    def add_terms(self, new_terms: Terms, curvature: Curvature, gradient: np.ndarray) -> None:
        """Insert `new_terms` and their `gradient`, and compute their rows of each Hessian."""
        slots = self.assign_slots(new_terms, gradient)
        n_terms = len(self.terms)
        is_old = np.ones(n_terms, bool)
        is_old[slots] = False
        # `curvature` computes trailing rows, so the new terms are ordered last.
        order = np.append(np.flatnonzero(is_old), slots)
        rows_by_fold = curvature.compute_hessian(
            self._dictionary.design, self.terms[order], n_terms - len(slots)
        )
        inverse_order = np.argsort(order)
        for hessian, permuted_rows in zip(self._hessians, rows_by_fold, strict=True):
            rows = permuted_rows.take(inverse_order, axis=1)
            hessian[slots, :n_terms] = rows
            hessian[:n_terms, slots] = rows.T

    def recompute_hessians(self, curvature: Curvature) -> None:
        """Recompute the Hessian and the Cholesky factor of each fold from `curvature`."""
        n_terms = len(self.terms)
        hessians = curvature.compute_hessian(self._dictionary.design, self.terms)
        for fold, hessian in enumerate(hessians):
            self._hessians[fold][:n_terms, :n_terms] = hessian
            active_indices = np.flatnonzero((self.coef[fold] != 0) | (self.penalty_weights == 0))
            block = hessian[active_indices].take(active_indices, axis=1)
            block.flat[:: len(active_indices) + 1] *= 1 + DAMPING
            lower, status = lapack.dpotrf(block.T, lower=True, overwrite_a=True)
            # If LAPACK fails, the kernel builds the factor, since it tolerates singular matrices.
            n_active = len(active_indices) if status == 0 else 0
            self._active_counts[fold] = n_active
            self._cholesky_factors[fold][:n_active, :n_active] = lower.T[:n_active, :n_active]
            self._active_indices[fold, :n_active] = active_indices[:n_active]

    def minimize(self, alpha: float, kkt_tolerance: float) -> None:
        """Update `coef` and `gradient` to the minimum of each fold's penalized quadratic model."""
        penalty = alpha * self.penalty_weights

        def solve_fold(fold: int) -> int:
            return minimize_quadratic(
                self._hessians[fold],
                self.gradient[fold],
                self.coef[fold],
                penalty,
                self.sign_constraints,
                self._cholesky_factors[fold],
                self._active_indices[fold],
                self._active_counts[fold],
                kkt_tolerance,
            )

        n_factor_entries = sum(n_active**2 for n_active in self._active_counts)
        self._active_counts = thread_map(
            solve_fold, range(len(self.coef)), _OPERATIONS_PER_FACTOR_ENTRY * n_factor_entries
        )


def _enlarge_matrix(matrix: np.ndarray, n_used: int, capacity: int) -> np.ndarray:
    """Copy the leading `n_used` rows and columns into an uninitialized larger square matrix."""
    result = np.empty((capacity, capacity))
    result[:n_used, :n_used] = matrix[:n_used, :n_used]
    return result


def _get_term_keys(terms: Terms) -> list[bytes]:
    return get_row_keys(np.column_stack([terms.factors, terms.output_indices]))
