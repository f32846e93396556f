"""The final lasso fit to all rows: warm start, solution to full precision, and its certificate.

A scan scores every term of the dictionary, to find those that violate the KKT conditions. Greedy
expansion also scores extensions: the products of selected terms, the `parents`, with one more atom.
To certify a fit is to check the KKT conditions of all these terms.
"""

import math

from scipy import optimize

from splinehal.basis.terms import Terms
from splinehal.model.fitted_model import Certificate
from splinehal.solver.lasso import LassoSolver
from splinehal.utils.linalg import TINY

# A fit is certified if its relative KKT violation is at most this value.
CERTIFICATE_TOLERANCE = 1e-6
# The tolerance and the limit on scans with which the final fit is solved.
TARGET_KKT_TOLERANCE = 1e-9
MAX_SCANS = 500
# The tolerance of a preliminary solve. If the first steps were exact, nearly collinear terms would
# replace each other in the active set many times.
_PRELIMINARY_KKT_TOLERANCE = 0.02
# The limit on linearly dependent terms that are removed from a fit that has stalled.
_MAX_DROPPED_TERMS = 10
# The ratio of consecutive values of alpha on a path.
ALPHA_STEP_RATIO = 0.5
# Below this fraction of the largest alpha, the gradient's rounding error is as large as alpha.
MIN_ALPHA_RATIO = 1e-11

# The tolerance and the limit on scans for warm starts and greedy expansion.
_WARM_START_KKT_TOLERANCE = 0.05
_WARM_START_SCANS = 3
# The tolerance of greedy expansion when its extensions will not be certified.
_UNCERTIFIED_EXPANSION_KKT_TOLERANCE = 0.2

# The tolerance and the limit on scans while bracketing the alpha of a norm bound.
_BRACKET_KKT_TOLERANCE = 1e-4
_BRACKET_SCANS = 50
# Below this fraction of the largest alpha, the path ends at a smaller relative decrease in risk.
_PLATEAU_ALPHA_RATIO = 1e-7
_PLATEAU_RISK_DECREASE = 1e-13
# The relative precision of the alpha of a norm bound.
_ALPHA_TOLERANCE = 1e-12


def warm_start_path(solver: LassoSolver, start_alpha: float, target_alpha: float) -> None:
    """Solve approximately along a geometric path, between `start_alpha` and `target_alpha`."""
    alpha = start_alpha * ALPHA_STEP_RATIO
    while alpha > target_alpha:
        solver.solve(alpha, _WARM_START_KKT_TOLERANCE, _WARM_START_SCANS)
        alpha *= ALPHA_STEP_RATIO


def run_greedy_expansion(
    solver: LassoSolver, alpha: float, certify_extensions: bool
) -> Terms | None:
    """Run the greedy expansion at `alpha`, and return the parents for `solve_and_certify`.

    Returns None if the dictionary has no greedy expansion. Without `certify_extensions`, there are
    no parents: for a member of a stack, solving for all extensions costs far more than it gains.
    """
    if not solver.dictionary.greedy_expansion:
        return None
    if certify_extensions:
        solver.solve(alpha, _WARM_START_KKT_TOLERANCE, _WARM_START_SCANS)
        return solver.select_parents()
    solver.solve(alpha, _UNCERTIFIED_EXPANSION_KKT_TOLERANCE, _WARM_START_SCANS)
    return solver.dictionary.unpenalized_terms[:0]


def solve_and_certify(solver: LassoSolver, alpha: float, parents: Terms | None) -> Certificate:
    """Solve at `alpha`, and certify the dictionary and the extensions of `parents`."""
    dictionary = solver.dictionary
    solver.solve(alpha, _PRELIMINARY_KKT_TOLERANCE, MAX_SCANS, parents)
    violation = solver.solve(alpha, TARGET_KKT_TOLERANCE, MAX_SCANS, parents)
    for _ in range(_MAX_DROPPED_TERMS):
        is_stalled = CERTIFICATE_TOLERANCE < violation < math.inf
        if not is_stalled:
            break
        has_dropped_term = solver.drop_dependent_term(alpha, TARGET_KKT_TOLERANCE)
        violation = solver.solve(alpha, TARGET_KKT_TOLERANCE, MAX_SCANS, parents)
        if not has_dropped_term:
            break
    scope = f"all {dictionary.n_terms_per_output * dictionary.n_outputs:,} terms of the dictionary"
    if not solver.scans_dictionary:
        scope = "the terms that its search proposed"
    elif parents is not None:
        scope += ", the grown terms in the fit"
        if len(parents):
            scope += f", and every extension of {len(parents)} terms"
    return Certificate(bool(violation <= CERTIFICATE_TOLERANCE), float(violation), scope)


def find_alpha_for_norm(solver: LassoSolver, norm_bound: float) -> tuple[float, Certificate]:
    """Solve at the alpha where the weighted L1 norm is `norm_bound`. Return it and a certificate.

    If the norm never reaches `norm_bound`, the result is a negligibly small alpha.
    """
    alpha_max = max(solver.compute_alpha_max(), TINY)
    alpha_min = MIN_ALPHA_RATIO * alpha_max
    upper_alpha = alpha_max
    while True:
        alpha = upper_alpha * ALPHA_STEP_RATIO
        old_risk = solver.risk_values[0]
        solver.solve(alpha, _BRACKET_KKT_TOLERANCE, _BRACKET_SCANS)
        is_plateau = (
            alpha < _PLATEAU_ALPHA_RATIO * alpha_max
            and old_risk - solver.risk_values[0] <= _PLATEAU_RISK_DECREASE * old_risk
        )
        is_path_end = alpha < alpha_min or is_plateau
        if solver.norms[0] >= norm_bound or is_path_end:
            break
        upper_alpha = alpha
    parents = solver.select_parents()

    def compute_norm_excess(trial_alpha: float) -> float:
        solver.solve(trial_alpha, TARGET_KKT_TOLERANCE, MAX_SCANS, parents)
        return float(solver.norms[0] - norm_bound)

    # The bracket came from approximate solutions, so widen it until it holds for exact ones.
    while not is_path_end and compute_norm_excess(alpha) < 0 and alpha > alpha_min:
        alpha *= ALPHA_STEP_RATIO
    if solver.norms[0] > norm_bound:
        while compute_norm_excess(upper_alpha) > 0:
            upper_alpha /= ALPHA_STEP_RATIO
        alpha = optimize.brentq(
            compute_norm_excess, alpha, upper_alpha, xtol=TINY, rtol=_ALPHA_TOLERANCE, disp=False
        )
    return float(alpha), solve_and_certify(solver, alpha, parents)
