"""The sieve maximum likelihood estimator: a fixed B-spline basis with no penalty."""

from dataclasses import dataclass
from functools import cached_property

from splinehal.basis.sieves import MAX_SIEVE_TERMS, build_sieve_terms
from splinehal.basis.terms import Spline, Terms, merge_terms
from splinehal.model.fitted_model import Certificate
from splinehal.selection.config import BasisConfig
from splinehal.selection.learners.base import Learner
from splinehal.selection.results import CrossValidationResult, FullSampleFit
from splinehal.solver.newton import NewtonFit, minimize_newton
from splinehal.utils.parallel import thread_map


@dataclass(frozen=True)
class SieveLearner(Learner):
    """An unpenalized fit of a tensor-product or sparse sieve with at most `max_terms` terms."""

    is_sparse: bool = False
    max_terms: int = MAX_SIEVE_TERMS

    @cached_property
    def terms(self) -> Terms:
        outputs = self.problem.risk.unpenalized_outputs
        terms = build_sieve_terms(self.space, self.is_sparse, self.max_terms // len(outputs))
        return merge_terms([terms.repeat_for_outputs(outputs)])[0]

    @cached_property
    def _null_spline(self) -> Spline:
        return self.problem.build_null_spline(self.terms)

    @property
    def _max_fold_steps(self) -> int:
        config = self.problem.config
        if self.problem.risk.is_quadratic:
            return 1
        if self.problem.risk.can_separate:
            return config.max_separable_sieve_steps
        return config.max_sieve_steps

    def get_label(self, basis_config: BasisConfig) -> str:
        return "sieve"

    def fit(self, cv_result: CrossValidationResult | None = None) -> FullSampleFit:
        fit = self.problem.refit_unpenalized(self._null_spline)
        covers = f"all {len(self.terms):,} terms of the sieve"
        certificate = Certificate(fit.converged, fit.gradient_norm, covers)
        return FullSampleFit(fit.spline, certificate, 0.0, fit.separated)

    def cross_validate(
        self, best_result: CrossValidationResult | None = None
    ) -> CrossValidationResult:
        problem = self.problem
        train = problem.folds.train
        start = self._null_spline

        def fit_fold(fold_index: int) -> NewtonFit:
            fold = train.get_fold(fold_index)
            return minimize_newton(
                problem.risk, problem.design, fold, start, max_steps=self._max_fold_steps
            )

        fits = thread_map(fit_fold, range(len(train)))
        eta = problem.pack_fold_etas([fit.eta for fit in fits])
        return CrossValidationResult(
            problem.compute_fold_risks(eta), eta, [fit.spline for fit in fits], 0.0
        )
