"""The default search: a stack of unweighted lassos, weighted lassos and a penalized spline."""

from dataclasses import replace

import numpy as np

from splinehal.selection.components import MAX_COMPONENT_DEGREE, SPLINE_ORDER
from splinehal.selection.config import BasisConfig
from splinehal.selection.learners.lasso import LassoLearner
from splinehal.selection.learners.penalized_spline import PenalizedSplineLearner
from splinehal.selection.results import CandidateStatus
from splinehal.selection.search import CandidateResult, CandidateSearch, WeightedCandidate
from splinehal.selection.settings import is_auto
from splinehal.selection.stacking import compute_stack_weights
from splinehal.utils.progress import report_progress


def can_use_stacking_search(search: CandidateSearch) -> bool:
    """Whether no setting refers to orders, knots or the norm of the unweighted basis."""
    settings = search.settings
    return (
        all(map(is_auto, (settings.search, settings.orders[0], settings.knot_counts[0])))
        and settings.method == "lasso"
        and not (settings.has_fixed_penalty or settings.drop_edges or settings.knots)
        and len(settings.degrees) == 1
        and search.submodel.options <= {"where", "monotone"}
        and bool(search.submodel.build_space(search.config.hinges).term_specs)
    )


def run_stacking_search(search: CandidateSearch) -> list[WeightedCandidate]:
    """Evaluate the default candidates, and return those with a positive stacking weight."""
    subsample = search.problem.cv_subsample
    if subsample:
        screening_search = CandidateSearch(
            subsample.problem, search.submodel, search.settings, requires_cv=True
        )
        _evaluate_screened_candidates(search, screening_search)
    else:
        _CandidateLibrary(search).evaluate_candidates()
    candidates = [
        candidate for candidate in _find_eligible_candidates(search) if candidate.cv_result
    ]
    results = [candidate.cv_result for candidate in candidates if candidate.cv_result]
    weights = compute_stack_weights(search.problem, results).tolist()
    return [
        (candidate, weight) for candidate, weight in zip(candidates, weights, strict=True) if weight
    ]


def _find_eligible_candidates(search: CandidateSearch) -> list[CandidateResult]:
    """Return the candidates that may be stacked.

    If the risk `requires_stacking_margin`, a lasso is eligible only if its risk is below the
    penalized spline's by `min_log_likelihood_gain_by_order[order] / n_effective`. That offsets the
    optimism from tuning alpha on the same folds, which is greater for a rougher basis.
    """
    problem = search.problem
    spline = search.candidates[-1]
    has_spline = spline.learner.has_roughness_penalty
    if not (problem.risk.requires_stacking_margin and has_spline and problem.can_validate):
        return search.candidates
    n_effective = problem.compute_effective_size(problem.full_sample_weights)
    min_gains = search.config.min_log_likelihood_gain_by_order
    return [
        candidate
        for candidate in search.candidates
        if candidate is spline
        or candidate.risk + min_gains[candidate.order] / n_effective < spline.risk
    ]


def _find_screening_lasso(search: CandidateSearch) -> CandidateResult:
    """Return the lasso that selects the spline's components: the best greedy one, if any."""
    lassos = [candidate for candidate in search.candidates if candidate.learner.has_l1_penalty]
    greedy_lassos = [candidate for candidate in lassos if candidate.basis_config.max_greedy_degree]
    return search.select_best_candidate(greedy_lassos or lassos)


def _evaluate_penalized_spline(search: CandidateSearch, basis_config: BasisConfig) -> None:
    screening_result = _find_screening_lasso(search).cv_result
    assert screening_result is not None
    space = search.submodel.build_space(basis_config)
    learner = PenalizedSplineLearner(search.problem, space, screening_result)
    search.evaluate_candidate(basis_config, learner)


def _evaluate_screened_candidates(
    search: CandidateSearch, screening_search: CandidateSearch
) -> None:
    """Search on a subsample, then evaluate its stack and its screening lasso on all rows.

    The penalized spline always follows, since a subsample can rank it far too low.
    """
    report_progress(f"Trying the candidates on {len(screening_search.problem.weights):,} rows")
    screened = [candidate for candidate, _ in run_stacking_search(screening_search)]
    screened.append(_find_screening_lasso(screening_search))
    screened_ids = set(map(id, screened))
    for candidate in screening_search.candidates:
        learner = replace(candidate.learner, problem=search.problem)
        if not isinstance(learner, LassoLearner):
            _evaluate_penalized_spline(search, candidate.basis_config)
        elif id(candidate) in screened_ids:
            search.evaluate_candidate(
                candidate.basis_config, replace(learner, warm_start=candidate.cv_result)
            )
        else:
            search.candidates.append(
                CandidateResult(search.submodel, candidate.basis_config, learner, None, np.inf)
            )


class _CandidateLibrary:
    """The default candidates. Which are evaluated depends on the results of the earlier ones."""

    def __init__(self, search: CandidateSearch) -> None:
        self._search = search
        submodel = search.submodel
        max_degree = search.settings.degrees[0]
        self._exhaustive_degree = search.resolve_exhaustive_degree(max_degree)
        self._n_columns = len(submodel.searched_variables)
        self._tunes_degree = is_auto(max_degree) and self._n_columns > 1
        self._is_monotone = "monotone" in submodel.options

        smooths = submodel.formula.smooth_terms
        term_degree = max(len(smooth.columns) + int(smooth.has_wildcard) for smooth in smooths)
        term_degree += len(search.problem.required_variables)
        can_weight_atoms = (
            self._exhaustive_degree == 1 and term_degree <= search.config.max_weighted_term_degree
        )
        self._uses_greedy_lassos = can_weight_atoms and self._tunes_degree
        self._uses_additive_slopes = can_weight_atoms and not self._is_monotone
        # A pilot fit, or one with no continuous variable, stops after the first two lassos.
        has_splines = bool(submodel.find_spline_variables())
        self._uses_all_candidates = has_splines and not search.settings.is_pilot
        marginals = search.problem.marginals
        self._has_only_outcome = len(marginals) == 1 and marginals[0].is_outcome

    def evaluate_candidates(self) -> None:
        search = self._search
        config = search.config
        if search.problem.uses_boosting:
            self._evaluate_before_boosting()
            return
        self._prefetch_lassos(self._list_likely_bases())
        linear = self._evaluate_lasso(self._build_unweighted_basis(1))
        greedy = self._evaluate_lasso(config.broad_slopes) if self._uses_greedy_lassos else None
        if not self._uses_all_candidates:
            return

        piecewise_constant = self._evaluate_lasso(self._build_unweighted_basis(0))
        if greedy is None:
            quadratic = self._evaluate_lasso(self._build_unweighted_basis(2))
            if quadratic is search.best_candidate or self._has_only_outcome:
                self._evaluate_lasso(self._build_unweighted_basis(3))
        has_strong_interactions = greedy is not None and search.problem.is_worse_by_margin(
            linear.risk, greedy.risk, config.decisive_interaction_margin
        )
        if self._uses_additive_slopes and not has_strong_interactions:
            self._evaluate_lasso(config.additive_slopes)
        if greedy is search.best_candidate:
            self._evaluate_other_greedy_lassos(include_steps=piecewise_constant.risk < linear.risk)
        if not self._is_monotone:
            self._evaluate_spline()

    def _evaluate_before_boosting(self) -> None:
        slopes = self._evaluate_lasso(self._search.config.broad_slopes)
        if self._uses_all_candidates:
            # Steps can improve on slopes only if few terms suffice.
            if slopes.status is CandidateStatus.COMPLETE:
                self._evaluate_lasso(self._build_steps_basis())
            self._evaluate_spline()

    def _evaluate_spline(self) -> None:
        degree = min(self._n_columns, MAX_COMPONENT_DEGREE) if self._tunes_degree else 0
        basis_config = BasisConfig(
            SPLINE_ORDER, self._exhaustive_degree, (), max_greedy_degree=degree
        )
        _evaluate_penalized_spline(self._search, basis_config)

    def _build_steps_basis(self) -> BasisConfig:
        steps = self._search.config.steps
        counts = (self._search.compute_knot_counts(0)[0], *steps.default_knot_counts[1:])
        return replace(steps, default_knot_counts=counts)

    def _list_likely_bases(self) -> list[BasisConfig]:
        config = self._search.config
        bases = [self._build_unweighted_basis(1)]
        if self._uses_greedy_lassos:
            bases.append(config.broad_slopes)
        if self._uses_all_candidates:
            bases.append(self._build_unweighted_basis(0))
            if not self._uses_greedy_lassos:
                bases.append(self._build_unweighted_basis(2))
            if self._uses_additive_slopes:
                bases.append(config.additive_slopes)
        return bases

    def _evaluate_other_greedy_lassos(self, include_steps: bool) -> None:
        config = self._search.config
        bases = [config.narrow_slopes, config.hinges]
        if include_steps:
            bases.append(self._build_steps_basis())
        self._prefetch_lassos(bases)
        for basis_config in bases:
            self._evaluate_lasso(basis_config)

    def _build_unweighted_basis(self, order: int) -> BasisConfig:
        counts = self._search.compute_knot_counts(order)
        if self._has_only_outcome:
            # Every grid point is a knot: that is cheap in one variable, and resolves narrow peaks.
            counts = (len(self._search.problem.marginals[0].values), *counts[1:])
        return BasisConfig(order, self._exhaustive_degree, counts)

    def _cap_degree(self, basis_config: BasisConfig) -> BasisConfig:
        degree = min(basis_config.max_greedy_degree, self._n_columns)
        return replace(basis_config, max_greedy_degree=degree)

    def _create_lasso(self, basis_config: BasisConfig) -> LassoLearner:
        space = self._search.submodel.build_space(basis_config)
        return LassoLearner(self._search.problem, space, use_coarse_path=True)

    def _prefetch_lassos(self, bases: list[BasisConfig]) -> None:
        self._search.prefetch_candidates(map(self._cap_degree, bases), self._create_lasso)

    def _evaluate_lasso(self, basis_config: BasisConfig) -> CandidateResult:
        basis_config = self._cap_degree(basis_config)
        return self._search.evaluate_candidate(basis_config, self._create_lasso(basis_config))
