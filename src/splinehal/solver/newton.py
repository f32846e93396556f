"""Newton's method on fixed terms, with no penalty or a quadratic one."""

from dataclasses import dataclass, replace

import numpy as np

from splinehal.basis.design.base import Design
from splinehal.basis.terms import Spline
from splinehal.risks.base import Curvature, Risk, get_loss_scale
from splinehal.risks.fold_weights import FoldWeights
from splinehal.solver.line_search import ROUNDING_TOLERANCE, SUFFICIENT_DECREASE, search_step_size
from splinehal.utils.linalg import TINY, compute_inverse_factor

# Above this many terms, a new Hessian costs more than the extra steps with an approximate one.
_MAX_TERMS_FOR_EXACT_HESSIAN = 50
# An approximate Hessian is kept while each step reduces the decrement below this fraction.
_STALE_HESSIAN_RATIO = 0.03
_APPROXIMATE_HESSIAN_RATIO = 0.5
# After one is replaced, this many BFGS steps correct the rounding errors of the new Hessian.
_MIN_BFGS_STEPS = 4
# A BFGS update is skipped if the whitened curvature along the step is not above this value.
_MIN_BFGS_CURVATURE = 1e-8
# Tolerances on the squared Newton decrement, relative to the loss scale. The second applies when
# the decrement stops decreasing, or `max_steps` is reached.
_DECREMENT_TOLERANCE = 1e-22
_STALLED_DECREMENT_TOLERANCE = 1e-14
# Separation is detected when the decrement is below the first value, but the step still changes
# eta by more than the second.
_SEPARATION_DECREMENT = 1e-9
_SEPARATION_ETA_STEP = 0.1
# The loss scale is at least this fraction of coefᵀ H coef, since a perfect fit has zero risk.
_MIN_LOSS_SCALE_RATIO = 1e-10


@dataclass(frozen=True)
class HessianSubsample:
    """A weighted subsample for an approximate Hessian: its row indices, design and weights."""

    rows: np.ndarray
    design: Design
    fold_weights: FoldWeights

    def compute_curvature(self, risk: Risk, eta: np.ndarray) -> Curvature:
        """Return the curvature on the subsample. `risk` and `eta` cover all rows."""
        return risk.select_rows(self.rows).compute_curvature(
            eta.take(self.rows, axis=2), self.fold_weights
        )


@dataclass(frozen=True)
class NewtonFit:
    """The result of `minimize_newton`.

    `separated` means that the risk has no minimum: it keeps decreasing as coefficients diverge.
    `gradient_norm` is the Newton decrement, relative to the square root of the loss scale.
    """

    spline: Spline
    eta: np.ndarray
    converged: bool
    separated: bool
    gradient_norm: float


def _apply_bfgs_update(
    inverse_factor: np.ndarray, step: np.ndarray, gradient_change: np.ndarray
) -> np.ndarray:
    """Return the BFGS update of `inverse_factor`, which has whitened the other two arguments."""
    curvature = step @ gradient_change
    squared_length = step @ step
    if curvature <= _MIN_BFGS_CURVATURE * squared_length:
        return inverse_factor
    direction = step / np.sqrt(curvature * squared_length) - gradient_change / curvature
    return inverse_factor + np.outer(inverse_factor @ step, direction)


def _get_max_decrement_ratio(n_terms: int, is_approximate: bool) -> float:
    """Return the ratio of consecutive decrements at which the Hessian is recomputed."""
    if is_approximate:
        return _APPROXIMATE_HESSIAN_RATIO
    return _STALE_HESSIAN_RATIO if n_terms > _MAX_TERMS_FOR_EXACT_HESSIAN else 0.0


def minimize_newton(
    risk: Risk,
    design: Design,
    fold_weights: FoldWeights,
    start: Spline,
    penalty: np.ndarray | None = None,
    center: np.ndarray | float = 0.0,
    max_steps: int = 200,
    eta_offset: np.ndarray | float = 0.0,
    subsample: HessianSubsample | None = None,
    approximate_tolerance: float = 1e-12,
    initial_hessian: np.ndarray | None = None,
) -> NewtonFit:
    """Minimize risk + (coef - center)ᵀ penalty (coef - center) / 2 over the terms of `start`.

    `fold_weights` has one fold, and `eta_offset` is added to the linear predictor. Unidentified
    coefficients take minimum-norm steps. `initial_hessian`, or else `subsample`, gives an
    approximate Hessian, which is kept while it converges fast enough. The decrement then needs only
    to be below `approximate_tolerance`.
    """
    terms = start.terms
    coef = start.coef
    if penalty is None:
        penalty = np.zeros((len(terms), len(terms)))
    loss_scale: float

    def compute_objective(step_size: float) -> tuple[float, np.ndarray]:
        risk_values, residuals = risk.compute_loss_and_residuals(
            eta + step_size * eta_step, fold_weights
        )
        deviation = coef + step_size * coef_step - center
        return risk_values[0] + deviation @ penalty @ deviation / 2, residuals

    def compute_hessian() -> np.ndarray:
        return risk.compute_curvature(eta, fold_weights).compute_hessian(design, terms)[0]

    def factorize_hessian(hessian: np.ndarray) -> np.ndarray:
        nonlocal loss_scale
        loss_scale = max(loss_scale, _MIN_LOSS_SCALE_RATIO * coef @ hessian @ coef)
        return compute_inverse_factor(hessian + penalty)

    def build_result(decrement: float, converged: bool, separated: bool = False) -> NewtonFit:
        return NewtonFit(Spline(terms, coef), eta, converged, separated, decrement**0.5)

    eta = eta_offset + design.matvec(terms, coef[None], risk.n_outputs)
    coef_step = np.zeros_like(coef)
    eta_step = np.zeros(1)
    objective, residuals = compute_objective(0)
    loss_scale = get_loss_scale(risk, objective) + TINY
    has_weight = risk.get_design_weights(fold_weights) > 0
    if len(terms) <= _MAX_TERMS_FOR_EXACT_HESSIAN:
        initial_hessian = None
    elif initial_hessian is None and subsample is not None:
        curvature = subsample.compute_curvature(risk, eta)
        initial_hessian = curvature.compute_hessian(subsample.design, terms)[0]
    is_approximate = initial_hessian is not None
    inverse_factor = factorize_hessian(
        compute_hessian() if initial_hessian is None else initial_hessian
    )

    # In the coordinates whitened by `inverse_factor`, the Newton step is the negative gradient.
    whitened_step = np.zeros(0)
    step_size = 0.0
    old_decrement = np.inf
    # The first iteration that may recompute the Hessian.
    next_update = max_steps if risk.is_quadratic and subsample is None else 0
    for iteration in range(max_steps):
        negative_gradient = design.rmatvec(terms, residuals)[0] - penalty @ (coef - center)
        if iteration > 0 and (is_approximate or not risk.is_quadratic):
            gradient_change = whitened_step - negative_gradient @ inverse_factor
            inverse_factor = _apply_bfgs_update(
                inverse_factor, step_size * whitened_step, gradient_change
            )
            decrement = np.square(negative_gradient @ inverse_factor).sum() / loss_scale
            max_decrement = old_decrement * _get_max_decrement_ratio(len(terms), is_approximate)
            is_slow = not decrement < max_decrement  # This form also handles NaN.
            if is_slow and iteration >= next_update:
                inverse_factor = factorize_hessian(compute_hessian())
                if is_approximate:
                    next_update = max_steps if risk.is_quadratic else iteration + _MIN_BFGS_STEPS
        whitened_step = negative_gradient @ inverse_factor
        coef_step = inverse_factor @ whitened_step
        decrement = float(whitened_step @ whitened_step) / loss_scale
        tolerance = approximate_tolerance if is_approximate else _DECREMENT_TOLERANCE
        if decrement < tolerance:
            return build_result(decrement, converged=True)

        eta_step = design.matvec(terms, coef_step[None], risk.n_outputs)
        if (
            risk.can_separate
            and decrement < _SEPARATION_DECREMENT
            and np.abs(eta_step[0][:, has_weight]).max() > _SEPARATION_ETA_STEP
        ):
            return build_result(decrement, converged=False, separated=True)
        if old_decrement <= decrement < _STALLED_DECREMENT_TOLERANCE:
            return build_result(decrement, converged=True)

        step_size, objective, residuals = search_step_size(
            compute_objective,
            max_value=objective + ROUNDING_TOLERANCE * loss_scale,
            required_slope=SUFFICIENT_DECREASE * loss_scale * decrement,
        )
        coef = coef + step_size * coef_step
        eta = eta + step_size * eta_step
        old_decrement = decrement
    return build_result(old_decrement, converged=old_decrement < _STALLED_DECREMENT_TOLERANCE)


def minimize_with_separation_fallback(
    risk: Risk,
    design: Design,
    fold_weights: FoldWeights,
    null_fit: Spline,
    n_observations: int,
    start: Spline,
) -> NewtonFit:
    """Return the unpenalized fit or, under separation, one shrunk slightly toward `null_fit`.

    The penalty is the Hessian at `null_fit` divided by `n_observations`. It acts on the function
    and not on its coefficients, so the result does not depend on the basis.
    """
    fit = minimize_newton(risk, design, fold_weights, start)
    if fit.converged or not risk.can_separate:
        return fit
    eta = design.matvec(null_fit.terms, null_fit.coef[None], risk.n_outputs)
    penalty = (
        risk.compute_curvature(eta, fold_weights).compute_hessian(design, null_fit.terms)[0]
        / n_observations
    )
    fit = minimize_newton(risk, design, fold_weights, null_fit, penalty, null_fit.coef)
    return replace(fit, separated=True)
