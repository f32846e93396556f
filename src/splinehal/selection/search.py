"""Cross-validates the candidates of one submodel in sequence, on shared folds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from splinehal.exceptions import format_count
from splinehal.selection.config import BasisConfig, SearchConfig
from splinehal.selection.dispatch import Dispatcher
from splinehal.selection.learners.base import Learner
from splinehal.selection.learners.lasso import LassoLearner
from splinehal.selection.learners.sieve import SieveLearner
from splinehal.selection.problem import Problem
from splinehal.selection.results import CandidateStatus, CrossValidationResult
from splinehal.selection.settings import Settings
from splinehal.selection.submodel import Submodel
from splinehal.utils.progress import report_progress


@dataclass(frozen=True)
class CandidateResult:
    """A candidate with its cross-validation result and its mean validation `risk`.

    Without a `cv_result`, `risk` is NaN if the candidate needed no cross-validation, and infinite
    if it was pruned before it had a result.
    """

    submodel: Submodel
    basis_config: BasisConfig
    learner: Learner
    cv_result: CrossValidationResult | None = None
    risk: float = np.nan

    @property
    def basis_label(self) -> str:
        """The label in `cv_results_`, for display only. Logic uses the traits of `learner`."""
        return self.learner.get_label(self.basis_config)

    @property
    def status(self) -> CandidateStatus:
        if self.cv_result:
            return self.cv_result.status
        return CandidateStatus.PRUNED if self.risk == np.inf else CandidateStatus.NOT_VALIDATED

    @property
    def order(self) -> int:
        """The highest order of any column."""
        specs = self.learner.space.term_specs
        orders = [spec.orders[variable] for spec in specs for variable in spec.variables]
        return max(orders, default=1)

    @property
    def degree(self) -> int:
        """The highest degree of interaction that the candidate allows."""
        specs = self.learner.space.term_specs
        formula_degrees = [
            len(spec.named_variables) + (1 if spec.other_variables else 0) for spec in specs
        ]
        return max(
            self.basis_config.exhaustive_degree,
            self.basis_config.max_greedy_degree,
            *formula_degrees,
        )

    def __str__(self) -> str:
        prefix = "grown to " if self.basis_config.max_greedy_degree else ""
        return f"{self.basis_label}, order {self.order}, {prefix}degree {self.degree}"


# A candidate with its stacking weight.
WeightedCandidate = tuple[CandidateResult, float]


class CandidateSearch:
    """The candidates that have been evaluated for `submodel`.

    Unless `requires_cv` is set, a candidate with no penalty to tune is not cross-validated.
    """

    def __init__(
        self, problem: Problem, submodel: Submodel, settings: Settings, requires_cv: bool
    ) -> None:
        self.problem = problem
        self.submodel = submodel
        self.settings = settings
        self.requires_cv = requires_cv
        self.candidates: list[CandidateResult] = []
        self._dispatcher = Dispatcher()

    @property
    def config(self) -> SearchConfig:
        return self.problem.config

    @property
    def best_candidate(self) -> CandidateResult:
        return self.select_best_candidate(self.candidates)

    def select_best_candidate(self, candidates: Sequence[CandidateResult]) -> CandidateResult:
        """Return the candidate with the lowest risk. A tie goes to the earlier, simpler one."""
        best = candidates[0]
        for candidate in candidates[1:]:
            if candidate.risk < best.risk - self.config.tie_tolerance * abs(candidate.risk):
                best = candidate
        return best

    def resolve_exhaustive_degree(self, max_degree: int | str) -> int:
        """Return the degree that is scanned exhaustively, which is 1 for "auto"."""
        if isinstance(max_degree, str):
            return 1
        return min(max_degree, max(len(self.submodel.searched_variables), 1))

    def compute_knot_counts(self, order: int) -> tuple[int, ...]:
        """Compute the default number of knots for each degree."""
        config = self.config
        n_pair_knots = config.pair_knots.compute_value(self.problem.n_observations)
        main_effect_rule = config.main_effect_knots
        if order == 0:
            n_pair_knots *= config.step_pair_knot_factor
            main_effect_rule = config.step_main_effect_knots
        n_main_effect_knots = main_effect_rule.compute_value(self.problem.n_observations)
        return int(n_main_effect_knots), int(n_pair_knots), *config.higher_degree_knots

    def create_learner(self, basis_config: BasisConfig) -> Learner:
        """Create the learner that the settings specify for `basis_config`."""
        settings = self.settings
        space = self.submodel.build_space(basis_config)
        if settings.is_unpenalized or not space.term_specs:
            return SieveLearner(self.problem, space, settings.sieve == "sparse")
        relax_at = settings.relax_at if settings.method == "relaxed" else None
        return LassoLearner(self.problem, space, settings.alpha, settings.norm_bound, relax_at)

    def prefetch_candidates(
        self,
        basis_configs: Iterable[BasisConfig],
        create_learner: Callable[[BasisConfig], Learner] | None = None,
    ) -> None:
        """Submit candidates that may be evaluated soon to the workers, if there are any."""
        create_learner = create_learner or self.create_learner
        pairs = ((basis_config, create_learner(basis_config)) for basis_config in basis_configs)
        pending = (
            (basis_config, learner) for basis_config, learner in pairs if self._needs_cv(learner)
        )
        self._dispatcher.prefetch_results(pending, self._best_result)

    def evaluate_candidate(
        self, basis_config: BasisConfig, learner: Learner | None = None
    ) -> CandidateResult:
        """Cross-validate a candidate if necessary, and append it to `candidates`."""
        learner = learner or self.create_learner(basis_config)
        candidate = CandidateResult(self.submodel, basis_config, learner)
        report_progress(f"Trying {candidate}")
        if self._needs_cv(learner):
            result = self._dispatcher.cross_validate(basis_config, learner, self._best_result)
            risk = self.problem.average_fold_risks(result.fold_risks) if result else np.inf
            candidate = replace(candidate, cv_result=result, risk=risk)
            outcome = "dropped"
            if result:
                outcome = f"{format_count(round(result.n_terms), 'term')}, risk {risk:.5g}"
            report_progress(f"{candidate}: {outcome}", finished=True)
        self.candidates.append(candidate)
        return candidate

    @property
    def _best_result(self) -> CrossValidationResult | None:
        return self.best_candidate.cv_result if self.candidates else None

    def _needs_cv(self, learner: Learner) -> bool:
        has_penalty_to_tune = learner.is_penalized and not self.settings.has_fixed_penalty
        return self.requires_cv or has_penalty_to_tune
