"""Cross-validates the candidates, and fits the best one or the best stack to all rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from splinehal.basis.terms import Spline, compute_weighted_sum
from splinehal.exceptions import SeparationWarning
from splinehal.model.fitted_model import TREES_LABEL, Certificate
from splinehal.selection.boosting import Trees, boost_stack
from splinehal.selection.discrete_search import run_discrete_search
from splinehal.selection.problem import Problem
from splinehal.selection.results import CandidateStatus, FullSampleFit
from splinehal.selection.search import CandidateResult, CandidateSearch, WeightedCandidate
from splinehal.selection.settings import AUTO, Settings, is_auto
from splinehal.selection.stacking_search import can_use_stacking_search, run_stacking_search
from splinehal.selection.submodel import Submodel
from splinehal.solver.final_fit import CERTIFICATE_TOLERANCE
from splinehal.solver.newton import minimize_newton
from splinehal.utils.parallel import thread_map
from splinehal.utils.progress import report_progress
from splinehal.utils.validation import warn_caller


@dataclass(frozen=True)
class StackMember:
    """A selected candidate with its stacking weight and its fit to all rows."""

    candidate: CandidateResult
    weight: float
    fit: FullSampleFit


@dataclass(frozen=True)
class SelectionResult:
    """The selected stack, fitted to all rows."""

    # In increasing order of cross-validated risk.
    members: list[StackMember]
    # The stack without its `trees`.
    spline: Spline
    certificate: Certificate
    cv_results: pd.DataFrame
    # The stack's linear predictor in each fold, or None if nothing was cross-validated.
    fold_etas: np.ndarray | None
    # All candidates of the selected submodel.
    candidates: list[CandidateResult]
    # The values of the stack at the rows, with shape (n_outputs, n_rows).
    eta: np.ndarray
    trees: Trees | None = None

    @property
    def best_member(self) -> StackMember:
        return self.members[0]


def select_model(
    problem: Problem, submodels: Sequence[Submodel], settings: Settings
) -> SelectionResult:
    """Select and fit the best stack. Each stack lies within a single one of `submodels`."""
    requires_cv = len(submodels) > 1
    searches = [CandidateSearch(problem, submodel, settings, requires_cv) for submodel in submodels]
    stacks = [_run_search(search) for search in searches]
    etas = [_compute_stacked_eta(stack) for stack in stacks]
    risks = [
        0.0 if eta is None else problem.average_fold_risks(problem.compute_fold_risks(eta))
        for eta in etas
    ]
    best_index = int(np.argmin(risks))

    report_progress("Fitting all rows")
    members = thread_map(_fit_member, sorted(stacks[best_index], key=lambda pair: pair[0].risk))
    fold_etas = etas[best_index]
    stable_members = _drop_diverged_members(problem, members)
    if len(stable_members) < len(members):
        members = stable_members
        fold_etas = _compute_stacked_eta([(member.candidate, member.weight) for member in members])
    spline = compute_weighted_sum(
        [member.fit.spline for member in members], [member.weight for member in members]
    )
    n_outputs = problem.risk.n_outputs
    member_etas = [member.fit.compute_eta(problem.design, n_outputs) for member in members]
    eta = np.tensordot([member.weight for member in members], member_etas, 1)
    candidates = [candidate for search in searches for candidate in search.candidates]
    weights = {id(member.candidate): member.weight for member in members}
    cv_rows = [
        _build_cv_row(candidate, weights.get(id(candidate), 0.0)) for candidate in candidates
    ]
    trees = None
    submodel = submodels[best_index]
    if problem.uses_boosting and not settings.is_pilot and fold_etas is not None:
        report_progress("Boosting")
        trees = boost_stack(problem, submodel.searched_variables, fold_etas, eta)
    if trees:
        eta += trees.eta
        fold_etas = trees.fold_etas
        cv_rows.append(_build_boosting_row(problem, submodel, trees))
    if (len(members) > 1 or trees) and not problem.risk.is_quadratic:
        spline, eta = _refit_intercepts(problem, spline, eta)
    return SelectionResult(
        members,
        spline,
        _combine_certificates(members),
        pd.DataFrame(cv_rows),
        fold_etas,
        searches[best_index].candidates,
        eta,
        trees,
    )


def predict_out_of_fold_eta(problem: Problem, selection: SelectionResult) -> np.ndarray:
    """Predict eta at the training rows, out of fold where possible.

    In-sample residuals are too small. The in-sample fit is returned for an unpenalized model, for
    a risk without `has_row_residuals`, and for rows that no fold tests.
    """
    eta = selection.eta
    is_penalized = selection.best_member.candidate.learner.is_penalized
    if selection.fold_etas is None or not is_penalized or not problem.risk.has_row_residuals:
        return eta
    out_of_fold_eta = problem.folds.average_out_of_fold(selection.fold_etas)
    return np.where(np.isnan(out_of_fold_eta), eta, out_of_fold_eta)


def find_out_of_fold_rows(problem: Problem, selection: SelectionResult) -> np.ndarray:
    """Return a mask of the rows that a fold tests, or of all rows if there are no fold fits."""
    if selection.fold_etas is None:
        return np.ones(len(problem.weights), bool)
    return np.asarray(problem.folds.test.masks.any(axis=0))


def _run_search(search: CandidateSearch) -> list[WeightedCandidate]:
    if can_use_stacking_search(search):
        return run_stacking_search(search)
    return run_discrete_search(search)


def _drop_diverged_members(problem: Problem, members: list[StackMember]) -> list[StackMember]:
    """Remove the members whose fit to all rows diverged, unless all did, and rescale the weights.

    The cross-validated risk of such a member does not describe its final fit. A risk that
    is bounded below cannot diverge, so a member that merely stopped early is kept there.
    """
    if problem.risk.has_zero_minimum:
        return members
    max_violation = problem.config.max_member_violation
    kept = [member for member in members if member.fit.certificate.violation <= max_violation]
    total_weight = sum(member.weight for member in kept)
    return [replace(member, weight=member.weight / total_weight) for member in kept] or members


def _compute_stacked_eta(stack: list[WeightedCandidate]) -> np.ndarray | None:
    etas = [weight * candidate.cv_result.eta for candidate, weight in stack if candidate.cv_result]
    return np.sum(etas, axis=0) if etas else None


def _fit_member(weighted_candidate: WeightedCandidate) -> StackMember:
    candidate, weight = weighted_candidate
    return StackMember(candidate, weight, candidate.learner.fit(candidate.cv_result))


def _combine_certificates(members: list[StackMember]) -> Certificate:
    return Certificate(
        all(member.fit.certificate.converged for member in members),
        max(member.fit.certificate.violation for member in members),
        "; ".join(f"{member.candidate}: {member.fit.certificate.covers}" for member in members),
    )


def _refit_intercepts(
    problem: Problem, stack: Spline, eta: np.ndarray
) -> tuple[Spline, np.ndarray]:
    """Refit the intercepts: under a nonlinear link, a stack does not match the mean outcome."""
    risk = problem.risk
    n_intercepts = len(risk.unpenalized_outputs)
    intercepts = Spline(stack.terms[:n_intercepts], np.zeros(n_intercepts))
    shift = minimize_newton(
        risk, problem.design, problem.full_sample_weights, intercepts, eta_offset=eta
    )
    if not shift.converged:
        return stack, eta
    return compute_weighted_sum([stack, shift.spline], [1, 1]), shift.eta[0]


def _build_boosting_row(problem: Problem, submodel: Submodel, trees: Trees) -> dict[str, Any]:
    """Describe the stack with its trees. The row has no weight, since it is not a candidate."""
    fold_risks = problem.compute_fold_risks(trees.fold_etas)
    return {
        "terms": submodel.text or "h(.)",
        "basis": TREES_LABEL,
        "order": 1,
        "max_degree": int(trees.spline.terms.degrees.max()),
        "grown": True,
        "n_knots": AUTO,
        "n_terms": len(trees.spline.coef),
        "risk": problem.average_fold_risks(fold_risks),
        "std_error": _compute_std_error(fold_risks),
        "status": trees.status.value,
    }


def _compute_std_error(fold_risks: np.ndarray) -> float:
    """Compute the standard error of the mean of `fold_risks`, which is NaN for a single fold."""
    if len(fold_risks) == 1:
        return np.nan
    return float(np.std(fold_risks) / np.sqrt(len(fold_risks) - 1))


def _build_cv_row(candidate: CandidateResult, weight: float) -> dict[str, Any]:
    result = candidate.cv_result
    basis_config = candidate.basis_config
    n_knots = basis_config.n_knots
    if is_auto(n_knots):
        n_knots = dict(enumerate(basis_config.default_knot_counts[: candidate.degree], 1)) or AUTO
    std_error = np.nan
    if result and np.isfinite(candidate.risk):
        std_error = _compute_std_error(result.fold_risks)
    return {
        "terms": candidate.submodel.text or "h(.)",
        "basis": candidate.basis_label,
        "order": candidate.order,
        "max_degree": candidate.degree,
        "grown": bool(basis_config.max_greedy_degree),
        "n_knots": str(n_knots),
        "alpha": np.nan if result is None or result.alpha is None else result.alpha,
        "n_terms": result.n_terms if result else np.nan,
        "risk": candidate.risk if result else np.nan,
        "std_error": std_error,
        "weight": weight,
        "status": candidate.status.value,
    }


def emit_fit_warnings(selection: SelectionResult) -> None:
    """Warn about nonconvergence, a path that reached its size limit, and separation."""
    if not selection.certificate.converged:
        warn_caller(
            ConvergenceWarning(
                f"The fit did not converge: an optimality condition is off by "
                f"{selection.certificate.violation:.2g}, and the tolerance is "
                f"{CERTIFICATE_TOLERANCE:g}. Raise alpha, or lower order or n_knots.",
            )
        )
    best = selection.best_member.candidate
    is_at_limit = best.status is CandidateStatus.AT_SIZE_LIMIT
    if best.cv_result and is_at_limit and best.learner.penalizes_variation_norm:
        warn_caller(
            ConvergenceWarning(
                f"The path stopped at the limit of {best.cv_result.n_terms:,.0f} terms while the "
                "risk was still falling. A higher order needs fewer terms.",
            )
        )
    if any(member.fit.is_separated for member in selection.members):
        warn_caller(
            SeparationWarning(
                "The terms separate the outcome perfectly in some rows, so the unpenalized fit is "
                "infinite. It was shrunk toward a constant to keep it finite. The lasso avoids "
                "this.",
            )
        )
