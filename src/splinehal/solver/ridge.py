"""A ridge fit with one penalty for each group of terms, estimated by empirical Bayes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from splinehal.basis.design.base import Design
from splinehal.basis.terms import Spline
from splinehal.risks.base import Risk
from splinehal.risks.fold_weights import FoldWeights
from splinehal.solver.line_search import ROUNDING_TOLERANCE, search_step_size
from splinehal.solver.newton import HessianSubsample
from splinehal.utils.linalg import TINY, compute_inverse_factor

# The initial signal-to-noise ratio (SNR) of the leading term of each group.
_INITIAL_SNR = 30.0
# Terms with a lower SNR are excluded from the Hessian.
_MIN_ACTIVE_SNR = 0.02
# A group is dropped when its effective degrees of freedom would be below this value.
_MIN_GROUP_DF = 0.02
# The ridge solves in each Newton step. The group scales are updated between them.
_SOLVES_PER_STEP = 4
# MacKay's multiplier of a group scale is clipped to this range, and raised to this exponent.
# The over-relaxation reaches the same fixed point in fewer updates.
_MIN_SCALE_MULTIPLIER = 0.005
_MAX_SCALE_MULTIPLIER = 200
_OVERRELAXATION_EXPONENT = 1.3
# The Newton steps on all rows after a fit to a subsample.
_N_REFINEMENT_STEPS = 4
# The Newton steps after a warm start.
_N_WARM_STEPS = 1
# A Hessian is kept until eta has changed by this root mean square. Under a log or logit link, that
# bounds the relative change in curvature, and so the rate of convergence.
_MAX_STALE_ETA_CHANGE = 0.2
# A likelihood may take additional steps, until two consecutive steps each increase it by less than
# the tolerance. Far from the minimum, the scales are estimated from a poor quadratic model.
_MAX_ADDITIONAL_STEPS = 10
_LOG_LIKELIHOOD_TOLERANCE = 10.0
# The growth of `count_separation_steps` with the logarithm of the maximum prior variance.
_SEPARATION_STEP_EXPONENT = 0.6
# The floor on the residual degrees of freedom, as a fraction of the rows.
_MIN_RESIDUAL_DF_FRACTION = 0.05
# One step keeps at least this fraction of the noise variance, so a perfect fit stays penalized.
_MIN_NOISE_RATIO = 1e-4
# Floors on divisors, for groups with no variance or no curvature.
_MIN_GROUP_SIGNAL = 1e-100
_MIN_CURVATURE = 1e-200


@dataclass(frozen=True)
class RidgePrior:
    """A Gaussian prior: a coefficient's variance is its relative variance times its group's scale.

    Attributes
    ----------
    relative_variances : ndarray of shape (n_terms,)
        The variances at scale 1. Infinity marks an unpenalized term.
    groups : ndarray of shape (n_terms,)
        The group of each term, or -1 if its variance is fixed.
    group_df_penalties : ndarray of shape (n_groups,)
        Degrees of freedom added to each group, which drops groups that barely improve the fit.
    design_effects : ndarray of shape (n_terms,)
        The inflation of the variance of each term's score, due to clustering of the rows.
    """

    relative_variances: np.ndarray
    groups: np.ndarray
    group_df_penalties: np.ndarray
    design_effects: np.ndarray

    def __getitem__(self, index: np.ndarray) -> "RidgePrior":
        return RidgePrior(
            self.relative_variances[index],
            self.groups[index],
            self.group_df_penalties,
            self.design_effects[index],
        )


@dataclass(frozen=True)
class RidgeFit:
    """The result of `fit_ridge`.

    `variances` are the estimated prior variances, which are 0 for dropped terms. A term whose SNR
    is negligible has coefficient 0. `noise_variance` is the variance of the gradient divided by
    the curvature. `hessian` is the last approximate Hessian of the terms `hessian_indices`.
    """

    spline: Spline
    eta: np.ndarray
    variances: np.ndarray
    noise_variance: float
    hessian: np.ndarray
    hessian_indices: np.ndarray

    def get_hessian(self, mask: np.ndarray) -> np.ndarray | None:
        """Return the Hessian of the terms in `mask`, or None if it lacks one of them."""
        positions = np.full(len(mask), -1)
        positions[self.hessian_indices] = np.arange(len(self.hessian_indices))
        positions = positions[mask]
        return self.hessian[np.ix_(positions, positions)] if (positions >= 0).all() else None


def estimate_noise_variance(
    risk: Risk, eta: np.ndarray, fold_weights: FoldWeights, n_effective: float, effective_df: float
) -> float:
    """Return the dispersion at `eta`, corrected for `effective_df` and divided by `n_effective`."""
    residual_df_fraction = max(1 - effective_df / n_effective, _MIN_RESIDUAL_DF_FRACTION)
    dispersion = risk.estimate_dispersion(eta, fold_weights) / residual_df_fraction
    min_dispersion = 1.0 if risk.has_fixed_dispersion else TINY
    return max(dispersion, min_dispersion) / n_effective


def count_separation_steps(risk: Risk) -> int:
    """Return the additional Newton steps for a risk whose linear predictor can diverge.

    A step lowers a log probability by about 1, so a larger prior variance needs more steps.
    """
    if not risk.can_separate:
        return 0
    return int(np.log2(risk.max_prior_variance) ** _SEPARATION_STEP_EXPONENT + 1)


def fit_ridge(
    risk: Risk,
    design: Design,
    fold_weights: FoldWeights,
    start: Spline,
    prior: RidgePrior,
    n_effective: float,
    n_steps: int,
    subsample: HessianSubsample | None = None,
    warm_start: RidgeFit | None = None,
) -> RidgeFit:
    """Alternate Newton steps on the terms of `start` with MacKay's updates of the group scales.

    `fold_weights` has one fold, whose effective sample size is `n_effective`. `subsample` gives an
    initial fit and then the Hessians. If a step overshoots, the fit restarts without it.
    `warm_start` is a fit of the same terms to most of the rows, whose variances are resumed.
    """
    initial_spline = start
    min_variances = np.zeros(len(prior.relative_variances))
    min_steps = n_steps
    if warm_start:
        initial_spline = warm_start.spline
        min_steps = _N_WARM_STEPS
    elif subsample:
        n_subsample_effective = (
            n_effective
            * _sum_squared_weights(fold_weights)
            / _sum_squared_weights(subsample.fold_weights)
        )
        pilot_fit = fit_ridge(
            risk.select_rows(subsample.rows),
            subsample.design,
            subsample.fold_weights,
            start,
            prior,
            n_subsample_effective,
            n_steps,
        )
        initial_spline = pilot_fit.spline
        min_variances = pilot_fit.variances
        min_steps = _N_REFINEMENT_STEPS
    max_steps = min_steps + _MAX_ADDITIONAL_STEPS if risk.has_fixed_dispersion else min_steps

    solver = RidgeSolver(risk, design, fold_weights, initial_spline, prior, n_effective, subsample)
    if warm_start:
        solver.resume_variances(warm_start.variances)
    else:
        solver.initialize_variances(min_variances)
    gains: list[float] = []
    for _ in range(max_steps):
        if solver.has_stale_curvature():
            solver.update_curvature()
        gains.append(solver.take_step())
        if subsample and solver.last_step_size < 1:
            # The subsampled Hessian misses a direction, whose prior variance would diverge.
            return fit_ridge(risk, design, fold_weights, start, prior, n_effective, n_steps)
        if len(gains) >= min_steps and max(gains[-2:]) < _LOG_LIKELIHOOD_TOLERANCE:
            break
    return solver.get_fit()


def _sum_squared_weights(fold_weights: FoldWeights) -> float:
    return fold_weights.weights[0] @ fold_weights.weights[0]


class _RidgeSolution(NamedTuple):
    """The minimizer of a quadratic model over the active terms, with its diagonal penalties."""

    coef: np.ndarray
    penalties: np.ndarray
    effective_df: float


class RidgeSolver:
    """The iteration state of `fit_ridge`.

    The Hessian covers only the active terms. Most eigenbasis functions have a negligible variance
    unless the scale of their group becomes large, and most groups are dropped before that.
    """

    def __init__(
        self,
        risk: Risk,
        design: Design,
        fold_weights: FoldWeights,
        start: Spline,
        prior: RidgePrior,
        n_effective: float,
        subsample: HessianSubsample | None,
    ) -> None:
        self._risk = risk
        self._design = design
        self._fold_weights = fold_weights
        self._terms = start.terms
        self._prior = prior
        self._n_effective = n_effective
        self._subsample = subsample
        self.coef = start.coef.copy()
        self.variances = prior.relative_variances.copy()
        nonzero_indices = np.flatnonzero(self.coef)
        self.eta = self._compute_eta(nonzero_indices, self.coef[nonzero_indices])
        self._risk_values, self._residuals = risk.compute_loss_and_residuals(self.eta, fold_weights)
        self.noise_variance = estimate_noise_variance(risk, self.eta, fold_weights, n_effective, 0)
        self.last_step_size = 1.0
        self.update_curvature()

    def get_fit(self) -> RidgeFit:
        return RidgeFit(
            Spline(self._terms, self.coef),
            self.eta,
            self.variances,
            self.noise_variance,
            self._hessian,
            self._active_indices,
        )

    def _compute_eta(self, term_indices: np.ndarray, coef: np.ndarray) -> np.ndarray:
        return self._design.matvec(self._terms[term_indices], coef[None], self._risk.n_outputs)

    def update_curvature(self) -> None:
        """Evaluate the curvature at `eta`, and clear the active set and its Hessian."""
        if self._subsample:
            self._curvature = self._subsample.compute_curvature(self._risk, self.eta)
        else:
            self._curvature = self._risk.compute_curvature(self.eta, self._fold_weights)
        self._curvature_eta = self.eta
        self._active_indices = np.zeros(0, int)
        self._hessian = np.zeros((0, 0))

    def has_stale_curvature(self) -> bool:
        """Whether `eta` has moved too far from where the curvature was evaluated."""
        if self._risk.is_quadratic or self.eta is self._curvature_eta:
            return False
        if not self._risk.can_separate or self.last_step_size < 1:
            return True
        squared_changes = np.square(self.eta - self._curvature_eta)[0].max(axis=0)
        mean_square = squared_changes @ self._risk.get_design_weights(self._fold_weights)
        return bool(mean_square > _MAX_STALE_ETA_CHANGE**2)

    def _activate_terms(self, is_requested: np.ndarray) -> None:
        """Extend the Hessian to the requested, the nonzero and the fixed-variance terms."""
        is_new = is_requested | (self.coef != 0) | (self._prior.groups < 0)
        is_new[self._active_indices] = False
        if not is_new.any():
            return
        n_old = len(self._active_indices)
        design = self._subsample.design if self._subsample else self._design
        self._active_indices = np.append(self._active_indices, np.flatnonzero(is_new))
        new_rows = self._curvature.compute_hessian(
            design, self._terms[self._active_indices], n_old
        )[0]
        self._hessian = np.vstack([np.hstack([self._hessian, new_rows[:, :n_old].T]), new_rows])

    def initialize_variances(self, min_variances: np.ndarray) -> None:
        """Scale each group to a largest SNR of `_INITIAL_SNR`, then apply `min_variances`."""
        groups = self._prior.groups
        relative_variances = np.where(groups < 0, 0, self._prior.relative_variances)
        max_variances = compute_group_max(groups, relative_variances)
        self._activate_terms(_INITIAL_SNR * relative_variances > _MIN_ACTIVE_SNR * max_variances)
        curvatures = np.zeros(len(relative_variances))
        curvatures[self._active_indices] = self._hessian.diagonal()
        max_signals = compute_group_max(groups, curvatures * relative_variances).clip(
            _MIN_GROUP_SIGNAL
        )
        self._typical_curvatures = max_signals / max_variances.clip(_MIN_GROUP_SIGNAL)
        variances = _INITIAL_SNR * self.noise_variance * relative_variances / max_signals
        self.variances = np.where(groups < 0, self.variances, np.maximum(variances, min_variances))

    def resume_variances(self, variances: np.ndarray) -> None:
        """Set the `variances` of an earlier fit, whose active terms have nonzero coefficients."""
        groups = self._prior.groups
        self.variances = variances.copy()
        self._activate_terms(self.coef != 0)
        signals = np.zeros(len(variances))
        signals[self._active_indices] = self._hessian.diagonal()
        variances = np.where(groups < 0, 0, variances)
        max_variances = compute_group_max(groups, variances).clip(_MIN_GROUP_SIGNAL)
        self._typical_curvatures = compute_group_max(groups, signals * variances) / max_variances

    def take_step(self) -> float:
        """Take one Newton step, and return the decrease in risk divided by `noise_variance`."""
        old_risk = self._risk_values[0]
        has_positive_variance = self.variances > 0
        negative_gradient = np.zeros(len(self.coef))
        negative_gradient[has_positive_variance] = self._design.rmatvec(
            self._terms[has_positive_variance], self._residuals
        )[0]
        # An inactive term has no Hessian entry, so its group and its gradient estimate one.
        curvatures = np.maximum(
            self._typical_curvatures, negative_gradient**2 / self.noise_variance
        ).clip(_MIN_CURVATURE)
        self._activate_terms(self.variances > _MIN_ACTIVE_SNR * self.noise_variance / curvatures)
        active_indices = self._active_indices
        rhs = self._hessian @ self.coef[active_indices] + negative_gradient[active_indices]
        solution = self._solve_quadratic_model(rhs)
        self._run_line_search(solution)
        noise_variance = estimate_noise_variance(
            self._risk, self.eta, self._fold_weights, self._n_effective, solution.effective_df
        )
        self.noise_variance = max(noise_variance, _MIN_NOISE_RATIO * self.noise_variance)
        return float(old_risk - self._risk_values[0]) / self.noise_variance

    def _solve_quadratic_model(self, rhs: np.ndarray) -> _RidgeSolution:
        """Alternate solving (hessian + penalties) coef = rhs with updating `variances`."""
        for iteration in range(_SOLVES_PER_STEP):
            variances = self.variances[self._active_indices]
            design_effects = self._prior.design_effects[self._active_indices]
            penalties = self.noise_variance * design_effects / variances
            inverse_factor = compute_inverse_factor(self._hessian + np.diag(penalties))
            coef = inverse_factor @ (rhs @ inverse_factor)
            term_df = (1 - penalties * np.vecdot(inverse_factor, inverse_factor)).clip(0)
            if iteration == _SOLVES_PER_STEP - 1:
                break
            self._update_variances(coef**2 / variances, term_df)
            is_kept = self.variances[self._active_indices] > 0
            if not is_kept.all():
                self._active_indices = self._active_indices[is_kept]
                self._hessian = self._hessian[is_kept][:, is_kept]
                rhs = rhs[is_kept]
        return _RidgeSolution(coef, penalties, float(term_df.sum()))

    def _update_variances(self, standardized_squares: np.ndarray, term_df: np.ndarray) -> None:
        """Apply MacKay's update, from coef² / variance and the effective df of the active terms."""
        prior = self._prior
        # Bin 0 collects the terms with a fixed variance.
        bins = prior.groups[self._active_indices] + 1
        n_bins = len(prior.group_df_penalties) + 1
        group_squares = np.bincount(bins, standardized_squares, n_bins)[1:]
        group_df = np.bincount(bins, term_df, n_bins)[1:]
        multipliers = group_squares / (group_df + prior.group_df_penalties + TINY)
        multipliers = np.clip(multipliers, _MIN_SCALE_MULTIPLIER, _MAX_SCALE_MULTIPLIER)
        multipliers = multipliers**_OVERRELAXATION_EXPONENT
        multipliers = np.where(group_df * multipliers < _MIN_GROUP_DF, 0, multipliers)
        self.variances *= np.append(multipliers, 1.0)[prior.groups]
        if self._risk.can_separate:
            excess_ratios = (
                compute_group_max(prior.groups, self.variances) / self._risk.max_prior_variance
            )
            self.variances /= np.where(prior.groups < 0, 1, excess_ratios).clip(1)

    def _run_line_search(self, solution: _RidgeSolution) -> None:
        """Zero the dropped terms, and step toward `solution` without increasing the objective."""
        dropped_indices = np.flatnonzero((self.variances == 0) & (self.coef != 0))
        if len(dropped_indices):
            self.eta = self.eta - self._compute_eta(dropped_indices, self.coef[dropped_indices])
            self.coef[dropped_indices] = 0
            self._risk_values, _ = self._risk.compute_loss_and_residuals(
                self.eta, self._fold_weights
            )
        old_coef = self.coef[self._active_indices]
        coef_step = solution.coef - old_coef
        eta_step = self._compute_eta(self._active_indices, solution.coef) - self.eta

        def compute_objective(step_size: float) -> tuple[float, np.ndarray]:
            # The last trial is the accepted one, so `_risk_values` ends at the new `eta`.
            self._risk_values, residuals = self._risk.compute_loss_and_residuals(
                self.eta + step_size * eta_step, self._fold_weights
            )
            coef = old_coef + step_size * coef_step
            return self._risk_values[0] + solution.penalties @ coef**2 / 2, residuals

        old_objective = self._risk_values[0] + solution.penalties @ old_coef**2 / 2
        max_objective = old_objective + ROUNDING_TOLERANCE * abs(old_objective)
        result = search_step_size(compute_objective, max_objective, required_slope=0)
        self.coef[self._active_indices] = old_coef + result.step_size * coef_step
        self.eta = self.eta + result.step_size * eta_step
        self._residuals = result.residuals
        self.last_step_size = result.step_size


def compute_group_max(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return for each term the maximum of the nonnegative `values` in its group (-1 or more)."""
    group_max = np.zeros(groups.max(initial=0) + 2)
    np.maximum.at(group_max, groups, values)
    return group_max[groups]
