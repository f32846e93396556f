"""The lasso over an entire dictionary, by column generation and proximal Newton steps."""

from collections.abc import Sequence

import numpy as np

from splinehal.basis.scan.dictionary import Dictionary
from splinehal.basis.terms import Spline, Terms, find_unique_rows
from splinehal.risks.base import Risk
from splinehal.risks.fold_weights import FoldWeights
from splinehal.solver.line_search import BACKTRACKING_RATIO, ROUNDING_TOLERANCE, SUFFICIENT_DECREASE
from splinehal.solver.working_set import WorkingSet
from splinehal.utils.linalg import TINY

# The Newton steps that refit the unpenalized terms of a nonquadratic risk to a fold.
_N_UNPENALIZED_STEPS = 3
# The limits on Newton steps between two scans, and on trials in one line search.
_MAX_NEWTON_STEPS = 20
_MAX_LINE_SEARCH_TRIALS = 30
# A scan adds at most _BASE_NEW_TERMS + n_active // _ACTIVE_TERMS_PER_NEW_TERM terms per fold,
# divided by the number of folds up to _MAX_FOLD_DIVISOR.
_BASE_NEW_TERMS = 12
_ACTIVE_TERMS_PER_NEW_TERM = 4
_MAX_FOLD_DIVISOR = 3
# An iteration makes progress if it reduces the KKT violation below this fraction.
_PROGRESS_RATIO = 0.9
# The solver stops after this many scans, or Newton steps, without progress.
_MAX_STALLED_SCANS = 4
_MAX_STALLED_STEPS = 2
# A step also makes progress if its relative decrease reaches this fraction of `kkt_tolerance`.
_MIN_DECREASE_RATIO = 0.01
# Below this KKT violation on the working set, the next scan is worth its cost.
_SCAN_VIOLATION = 0.1
# Below this KKT violation, the Hessian uses the exact curvature. The inflated curvature is safe
# far from the minimum, but converges slowly near it.
_EXACT_CURVATURE_VIOLATION = 1e-3
# Below this `kkt_tolerance`, the rounding error of an incrementally updated gradient matters.
_EXACT_GRADIENT_TOLERANCE = 1e-6
# The rounding allowance of the line search includes the initial risk divided by this value.
_INITIAL_RISK_DIVISOR = 100


class LassoSolver:
    """Minimizes risk + alpha × Σ penalty weight × |coefficient| in each fold, with warm starts.

    `start` is the fit of the unpenalized terms alone. The attributes `eta` and `risk_values` hold
    the current linear predictor and risk of each fold.
    """

    def __init__(
        self, risk: Risk, dictionary: Dictionary, fold_weights: FoldWeights, start: Spline
    ) -> None:
        self.risk = risk
        self.dictionary = dictionary
        self.fold_weights = fold_weights
        self._design = dictionary.design
        # Once this is false, `solve` keeps to the terms that are already in the working set.
        self.scans_dictionary = True
        self._working_set = WorkingSet(dictionary, start.terms, len(fold_weights))
        self._working_set.coef[:] = start.coef
        self._set_eta(self._compute_eta())
        # This keeps the rounding allowance positive as the objective approaches zero.
        loss_scale = risk.loss_scale or 0
        self._min_objective_scale = (
            np.abs(self.risk_values) + _INITIAL_RISK_DIVISOR * loss_scale
        ) / _INITIAL_RISK_DIVISOR
        self._update_gradient()
        self._update_curvature()

    def get_spline(self, fold_index: int = 0) -> Spline:
        """Return a fold's unpenalized terms, then its active terms, in the dictionary's atoms."""
        working_set = self._working_set
        is_kept = (working_set.coef[fold_index] != 0) | (working_set.penalty_weights == 0)
        return Spline(working_set.terms[is_kept], working_set.coef[fold_index, is_kept])

    @property
    def active_counts(self) -> np.ndarray:
        """The number of nonzero penalized coefficients in each fold."""
        working_set = self._working_set
        return np.count_nonzero(working_set.coef[:, working_set.n_unpenalized :], axis=1)

    @property
    def norms(self) -> np.ndarray:
        """The weighted L1 norm of the coefficients in each fold."""
        return np.abs(self._working_set.coef) @ self._working_set.penalty_weights

    def select_parents(self) -> Terms | None:
        """Return the terms to extend in the first fold, or None without greedy expansion."""
        working_set = self._working_set
        penalized = slice(working_set.n_unpenalized, None)
        return self.dictionary.select_parents(
            working_set.terms[penalized], working_set.coef[0, penalized]
        )

    def fit_unpenalized_terms(self) -> None:
        """Refit the unpenalized terms to the rows of each fold, if `start` used all rows."""
        n_steps = 1 if self.risk.is_quadratic else _N_UNPENALIZED_STEPS
        for _ in range(n_steps):
            self._take_newton_step(alpha=1.0, kkt_tolerance=1.0)

    def compute_alpha_max(self) -> float:
        """Return the alpha at which the first term enters. No penalized term may be active."""
        _, max_score = self.dictionary.find_violators(
            self._residuals, 0.0, 1, self.select_parents()
        )
        return max_score

    def set_initial_splines(self, splines: Sequence[Spline]) -> None:
        """Initialize each fold at one of `splines`, before any call of `solve`.

        Each spline is in the dictionary's atoms, and starts with the unpenalized terms.
        """
        working_set = self._working_set
        n_unpenalized = working_set.n_unpenalized
        penalized_terms = [spline.terms[n_unpenalized:] for spline in splines]
        factors = np.vstack([terms.factors for terms in penalized_terms])
        output_indices = np.concatenate([terms.output_indices for terms in penalized_terms])
        first_indices, inverse_indices = find_unique_rows(
            np.column_stack([factors, output_indices])
        )
        new_terms = self.dictionary.make_terms(
            factors[first_indices], output_indices[first_indices]
        )
        working_set.assign_slots(new_terms, gradient=np.zeros(1))
        ends = np.cumsum([len(terms) for terms in penalized_terms])
        indices_by_fold = np.split(inverse_indices, ends)
        for coef, spline, indices in zip(working_set.coef, splines, indices_by_fold, strict=False):
            coef[np.r_[:n_unpenalized, n_unpenalized + indices]] = spline.coef
        self._set_eta(self._compute_eta())
        self._update_gradient()
        self._update_curvature()

    def solve(
        self, alpha: float, kkt_tolerance: float, max_scans: int, parents: Terms | None = None
    ) -> float:
        """Iterate until each KKT condition holds within `kkt_tolerance` times its penalty.

        Returns the largest remaining relative violation, or infinity if `max_scans` is reached.
        A greedy expansion extends `parents`, which by default are reselected before each scan.
        """
        self._can_update_curvature = not self.risk.is_quadratic
        min_violation = np.inf
        n_stalled_scans = 0
        for _ in range(max_scans):
            violation, is_stalled = self._solve_subproblem(alpha, kkt_tolerance)
            new_terms = self._scan_dictionary(alpha * (1 + kkt_tolerance), parents)
            if len(new_terms):
                gradient = -self._design.rmatvec(new_terms, self._residuals)
                self._working_set.add_terms(new_terms, self._curvature, gradient)
                min_violation = np.inf
                n_stalled_scans = 0
                continue
            if violation < _PROGRESS_RATIO * min_violation:
                n_stalled_scans = 0
            else:
                n_stalled_scans += 1
            min_violation = min(min_violation, violation)
            if violation <= kkt_tolerance or is_stalled or n_stalled_scans == _MAX_STALLED_SCANS:
                return max(violation, 0.0)
        self._take_newton_step(alpha, kkt_tolerance)
        return np.inf

    def drop_dependent_term(self, alpha: float, kkt_tolerance: float) -> bool:
        """Extend a Newton step of a single fold until a coefficient is zero, if that is a descent.

        If the active terms are linearly dependent, only the penalty varies along the dependence.
        Its slope is proportional to `alpha`, so at a tiny `alpha` the damping of the Hessian
        makes each step far too short to remove a term. Returns whether a term was removed.
        """
        working_set = self._working_set
        old_coef = working_set.coef[0].copy()
        self._take_newton_step(alpha, kkt_tolerance)
        coef = working_set.coef[0].copy()
        coef_step = coef - old_coef
        shrinking = np.flatnonzero((coef * coef_step < 0) & (working_set.penalty_weights > 0))
        if not len(shrinking):
            return False
        steps_to_zero = -coef[shrinking] / coef_step[shrinking]
        old_objective = self.risk_values[0] + alpha * self.norms[0]
        working_set.coef[0] = coef + steps_to_zero.min() * coef_step
        working_set.coef[0, shrinking[steps_to_zero.argmin()]] = 0
        self._set_eta(self._compute_eta())
        is_descent = bool(self.risk_values[0] + alpha * self.norms[0] < old_objective)
        if not is_descent:
            working_set.coef[0] = coef
            self._set_eta(self._compute_eta())
        self._update_gradient()
        return is_descent

    def _scan_dictionary(self, threshold: float, parents: Terms | None) -> Terms:
        """Return top-scoring terms above `threshold` that are not in the working set."""
        if not self.scans_dictionary:
            return self._working_set.terms[:0]
        max_terms = int(_BASE_NEW_TERMS + self.active_counts.max() // _ACTIVE_TERMS_PER_NEW_TERM)
        max_terms //= min(len(self.fold_weights), _MAX_FOLD_DIVISOR)
        if parents is None:
            parents = self.select_parents()
        violators, _ = self.dictionary.find_violators(
            self._residuals, threshold, max_terms, parents
        )
        return self._working_set.find_new_terms(violators)

    def _solve_subproblem(self, alpha: float, kkt_tolerance: float) -> tuple[float, bool]:
        """Take Newton steps on the working set, until it is near enough its minimum for a scan.

        Returns the KKT violation on the working set, and whether the steps have stalled.
        """
        violation = self._compute_kkt_violation(alpha)
        min_decrease = max(ROUNDING_TOLERANCE, _MIN_DECREASE_RATIO * kkt_tolerance)
        n_stalled_steps = 0
        for _ in range(_MAX_NEWTON_STEPS):
            if violation <= kkt_tolerance:
                break
            old_violation = violation
            old_objective = self.risk_values + alpha * self.norms
            self._take_newton_step(alpha, kkt_tolerance)
            violation = self._compute_kkt_violation(alpha)
            if violation > max(old_violation / 2, kkt_tolerance) and self._can_update_curvature:
                self._update_curvature(exact=violation < _EXACT_CURVATURE_VIOLATION)
                # With several folds, the curvature is updated at most once in each `solve`.
                self._can_update_curvature = len(self.fold_weights) == 1
            decrease = old_objective - self.risk_values - alpha * self.norms
            if self.risk.loss_scale:
                decrease /= self.risk.loss_scale
            else:
                decrease /= np.abs(old_objective) + TINY
            target_violation = _PROGRESS_RATIO * old_violation
            if violation > target_violation and decrease.max() < min_decrease:
                n_stalled_steps += 1
            if n_stalled_steps == _MAX_STALLED_STEPS:
                return violation, True
            if violation < min(_SCAN_VIOLATION, target_violation):
                break
        return violation, False

    def _compute_kkt_violation(self, alpha: float) -> float:
        """Return the largest violation on the working set, relative to the term's penalty."""
        working_set = self._working_set
        penalty = alpha * working_set.penalty_weights
        violations = np.where(
            working_set.coef == 0,
            working_set.compute_projected_gradient() - penalty,
            np.abs(working_set.gradient + penalty * np.sign(working_set.coef)),
        )
        violations -= working_set.estimate_gradient_error()
        return float((violations / np.where(penalty > 0, penalty, alpha)).max())

    def _take_newton_step(self, alpha: float, kkt_tolerance: float) -> None:
        """Take one proximal Newton step, with a separate line search for each fold."""
        working_set = self._working_set
        old_coef = working_set.coef.copy()
        old_gradient = working_set.gradient.copy()
        old_norms = self.norms
        old_eta = self.eta
        old_risk_values = self.risk_values
        working_set.minimize(alpha, kkt_tolerance / 2)
        self._set_eta(self._compute_eta())
        if self.risk.is_quadratic:
            # The quadratic model is exact, and so is its gradient up to rounding error.
            if kkt_tolerance < _EXACT_GRADIENT_TOLERANCE:
                self._update_gradient()
            return
        coef_step = working_set.coef - old_coef
        eta_step = self.eta - old_eta
        old_objective = old_risk_values + alpha * old_norms
        predicted_change = np.vecdot(old_gradient, coef_step) + alpha * (self.norms - old_norms)
        rounding_error = ROUNDING_TOLERANCE * (np.abs(old_objective) + self._min_objective_scale)
        step_sizes = np.ones(len(coef_step))
        for _ in range(_MAX_LINE_SEARCH_TRIALS):
            max_change = SUFFICIENT_DECREASE * step_sizes * predicted_change + rounding_error
            change = self.risk_values + alpha * self.norms - old_objective
            is_rejected = ~(change <= max_change)  # This form also rejects NaN.
            if not is_rejected.any():
                break
            step_sizes[is_rejected] *= BACKTRACKING_RATIO
            shortened_step = step_sizes[is_rejected, None] * coef_step[is_rejected]
            working_set.coef[is_rejected] = old_coef[is_rejected] + shortened_step
            self._set_eta(old_eta + step_sizes[:, None, None] * eta_step)
        self._update_gradient()

    def _compute_eta(self) -> np.ndarray:
        working_set = self._working_set
        is_active = working_set.coef.any(axis=0)
        return self._design.matvec(
            working_set.terms[is_active], working_set.coef[:, is_active], self.risk.n_outputs
        )

    def _set_eta(self, eta: np.ndarray) -> None:
        self.eta = eta
        self.risk_values, self._residuals = self.risk.compute_loss_and_residuals(
            eta, self.fold_weights
        )

    def _update_gradient(self) -> None:
        gradient = -self._design.rmatvec(self._working_set.terms, self._residuals)
        self._working_set.gradient = np.ascontiguousarray(gradient)

    def _update_curvature(self, exact: bool = False) -> None:
        self._curvature = self.risk.compute_curvature(self.eta, self.fold_weights, exact)
        self._working_set.recompute_hessians(self._curvature)
