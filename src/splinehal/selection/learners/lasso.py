"""The lasso and the relaxed lasso, cross-validated on one regularization path for all folds."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from splinehal.basis.scan.dictionary import Dictionary
from splinehal.basis.terms import Spline
from splinehal.model.fitted_model import Certificate
from splinehal.risks.fold_weights import FoldWeights
from splinehal.selection.config import BasisConfig, PathConfig
from splinehal.selection.early_stopping import PathEarlyStopping
from splinehal.selection.learners.base import Learner
from splinehal.selection.results import CrossValidationResult, FullSampleFit
from splinehal.solver.final_fit import (
    find_alpha_for_norm,
    run_greedy_expansion,
    solve_and_certify,
    warm_start_path,
)
from splinehal.solver.lasso import LassoSolver
from splinehal.solver.newton import minimize_newton
from splinehal.utils.parallel import thread_map
from splinehal.utils.progress import report_progress


@dataclass(frozen=True)
class LassoLearner(Learner):
    """An L1-penalized fit. Unless `alpha` or `norm_bound` is set, cross-validation selects alpha.

    With `relax_at`, the selected terms are refitted without a penalty, at the alpha that is best
    for the refit ("own") or for the lasso ("lasso"). With `warm_start`, a result on a subsample,
    the path resumes from the fits and the alpha of that result.
    """

    alpha: float | None = None
    norm_bound: float | None = None
    relax_at: str | None = None
    use_coarse_path: bool = False
    warm_start: CrossValidationResult | None = None

    has_l1_penalty = True

    def get_label(self, basis_config: BasisConfig) -> str:
        weighting = basis_config.penalty_weighting
        if weighting is None:
            return "sectional"
        if weighting.widths:
            return "slopes" if len(weighting.widths) > 1 else "narrow slopes"
        return "hinges" if basis_config.order else "steps"

    def create_solver(self, fold_weights: FoldWeights) -> LassoSolver:
        """Create a solver that starts from the full-sample fit of the unpenalized terms."""
        return LassoSolver(self.problem.risk, self._dictionary, fold_weights, self._initial_spline)

    def fit(self, cv_result: CrossValidationResult | None = None) -> FullSampleFit:
        if self._has_fixed_penalty:
            return self._fixed_penalty_fit
        assert cv_result is not None and cv_result.alpha is not None
        solver = self.create_solver(self.problem.full_sample_weights)
        solver.set_initial_splines(cv_result.splines[:1])
        certificate = self._solve_exactly(solver, cv_result.alpha)
        return self._build_fit(solver, cv_result.alpha, certificate)

    def cross_validate(
        self, best_result: CrossValidationResult | None = None
    ) -> CrossValidationResult:
        solvers = self._create_fold_solvers()
        alpha_max = max(thread_map(LassoSolver.compute_alpha_max, solvers, self.problem.fold_cost))
        if not self._has_fixed_penalty:
            return self._search_path(solvers, alpha_max, best_result)
        alpha = self.alpha or self.fit().alpha or alpha_max
        for solver in solvers:
            warm_start_path(solver, alpha_max, alpha)
        self._solve_folds(solvers, alpha)
        return self._validate_folds(solvers, alpha, relax=self.relax_at is not None)

    @property
    def _has_fixed_penalty(self) -> bool:
        return self.alpha is not None or self.norm_bound is not None

    @property
    def _path_config(self) -> PathConfig:
        config = self.problem.config
        if self.problem.uses_boosting:
            return replace(config.coarse_path, max_terms=config.max_terms_before_boosting)
        return config.coarse_path if self.use_coarse_path else config.fine_path

    @cached_property
    def _dictionary(self) -> Dictionary:
        return Dictionary(self.space, self.problem.design, self.problem.risk.n_outputs)

    @cached_property
    def _initial_spline(self) -> Spline:
        return self._fit_unpenalized_terms(self.problem.full_sample_weights)

    @cached_property
    def _fixed_penalty_fit(self) -> FullSampleFit:
        solver = self.create_solver(self.problem.full_sample_weights)
        if self.norm_bound is not None:
            alpha, certificate = find_alpha_for_norm(solver, self.norm_bound)
            return self._build_fit(solver, alpha, certificate)
        assert self.alpha is not None
        warm_start_path(solver, solver.compute_alpha_max(), self.alpha)
        return self._build_fit(solver, self.alpha, self._solve_exactly(solver, self.alpha))

    def _fit_unpenalized_terms(self, fold_weights: FoldWeights) -> Spline:
        risk = self.problem.risk
        null_spline = self.problem.build_null_spline(
            self._dictionary.unpenalized_terms.repeat_for_outputs(risk.unpenalized_outputs)
        )
        return minimize_newton(risk, self.problem.design, fold_weights, null_spline).spline

    def _solve_exactly(self, solver: LassoSolver, alpha: float) -> Certificate:
        parents = run_greedy_expansion(solver, alpha, self._path_config.certifies_extensions)
        # Further scans would only exchange adjacent atoms, and boosting fits what they leave.
        solver.scans_dictionary = not self.problem.uses_boosting
        return solve_and_certify(solver, alpha, parents)

    def _build_fit(
        self, solver: LassoSolver, alpha: float, certificate: Certificate
    ) -> FullSampleFit:
        spline = solver.get_spline()
        if not self.relax_at:
            return FullSampleFit(spline, certificate, alpha, penalized_norm=float(solver.norms[0]))
        refit = self.problem.refit_unpenalized(spline)
        certificate = replace(certificate, converged=certificate.converged and refit.converged)
        return FullSampleFit(refit.spline, certificate, alpha, refit.separated)

    def _split_fold_batches(self) -> list[FoldWeights]:
        """Group the training folds into batches, each of which shares a working set."""
        config = self.problem.config
        design = self.problem.design
        train = self.problem.folds.train
        n_elements = design.n_rows * sum(map(len, design.nodes.values()))
        # Greedy extensions depend on the fit, so sharing them would leak test rows.
        can_batch = (
            not self._dictionary.greedy_expansion and n_elements <= config.max_batched_elements
        )
        batch_size = config.fold_batch_size if can_batch else 1
        batches = [train[start : start + batch_size] for start in range(0, len(train), batch_size)]
        row_groups, _ = batches[0].row_groups
        if len(row_groups) > config.max_row_groups_per_fold * batch_size:
            return [train.get_fold(fold_index) for fold_index in range(len(train))]
        return batches

    def _create_batch_solver(self, batch: FoldWeights) -> LassoSolver:
        solver = self.create_solver(batch)
        if len(self._dictionary.unpenalized_terms) == 1:
            solver.fit_unpenalized_terms()
        else:
            # Restart from zero: a coefficient that a fold's training rows do not determine would
            # otherwise keep its full-sample value, which depends on the test rows.
            folds = [batch.get_fold(fold_index) for fold_index in range(len(batch))]
            solver.set_initial_splines([self._fit_unpenalized_terms(fold) for fold in folds])
        return solver

    def _create_fold_solvers(self) -> list[LassoSolver]:
        first_batch, *other_batches = self._split_fold_batches()
        # The first call fills the cached properties, which the threads then share.
        first_solver = self._create_batch_solver(first_batch)
        other_solvers = thread_map(self._create_batch_solver, other_batches, self.problem.fold_cost)
        return [first_solver, *other_solvers]

    def _solve_folds(self, solvers: list[LassoSolver], alpha: float) -> None:
        problem = self.problem
        n_elements = problem.design.n_rows * sum(solver.active_counts.sum() for solver in solvers)
        cost = problem.config.path_cost_per_element * n_elements + problem.fold_cost
        tolerance = self._path_config.kkt_tolerance
        max_scans = self._path_config.max_scans
        if not self._dictionary.greedy_expansion:
            max_scans += 1
        thread_map(lambda solver: solver.solve(alpha, tolerance, max_scans), solvers, cost)

    def _compute_relaxed_eta(self, splines: list[Spline]) -> np.ndarray:
        problem = self.problem
        train = problem.folds.train
        max_steps = 1 if problem.risk.is_quadratic else problem.config.max_relaxed_steps

        def refit_fold(fold_index: int) -> np.ndarray:
            fold = train.get_fold(fold_index)
            spline = splines[fold_index]
            return minimize_newton(
                problem.risk, problem.design, fold, spline, max_steps=max_steps
            ).eta

        return problem.pack_fold_etas(thread_map(refit_fold, range(len(train))))

    def _validate_folds(
        self, solvers: list[LassoSolver], alpha: float, relax: bool
    ) -> CrossValidationResult:
        splines = [
            solver.get_spline(index)
            for solver in solvers
            for index in range(len(solver.fold_weights))
        ]
        if relax:
            eta = self._compute_relaxed_eta(splines)
        else:
            eta = self.problem.pack_fold_etas([solver.eta for solver in solvers])
        return CrossValidationResult(self.problem.compute_fold_risks(eta), eta, splines, alpha)

    def _search_path(
        self,
        solvers: list[LassoSolver],
        alpha_max: float,
        best_result: CrossValidationResult | None,
    ) -> CrossValidationResult:
        problem = self.problem
        is_null_optimal = alpha_max <= problem.compute_score_rounding_error(solvers[0].eta[:1])
        null_alpha = 1.0 if is_null_optimal else problem.config.null_alpha_factor * alpha_max
        stopping = PathEarlyStopping(
            problem,
            self._path_config,
            self._validate_folds(solvers, null_alpha, relax=False),
            best_result,
        )
        if not is_null_optimal:
            self._follow_path(solvers, alpha_max, stopping)
        result = stopping.get_result()
        if self.relax_at != "lasso":
            return result
        eta = self._compute_relaxed_eta(result.splines)
        return replace(result, eta=eta, fold_risks=problem.compute_fold_risks(eta))

    def _follow_path(
        self, solvers: list[LassoSolver], alpha_max: float, stopping: PathEarlyStopping
    ) -> None:
        alpha = alpha_max
        if self.warm_start:
            alpha = min(alpha_max, self.warm_start.alpha or alpha_max)
            splines = iter(self.warm_start.splines)
            for solver in solvers:
                solver.set_initial_splines([next(splines) for _ in range(len(solver.fold_weights))])
        alpha_min = self._path_config.alpha_min_ratio * alpha_max
        alpha = alpha * stopping.next_alpha_ratio
        while alpha > alpha_min:
            self._solve_folds(solvers, alpha)
            result = self._validate_folds(solvers, alpha, relax=self.relax_at == "own")
            risk = self.problem.average_fold_risks(result.fold_risks)
            report_progress(f"penalty {alpha:.3g}: {result.n_terms:.0f} terms, risk {risk:.5g}")
            stopping.record_step(result)
            training_risk = max(solver.risk_values.max() for solver in solvers)
            if not stopping.should_continue(training_risk):
                break
            alpha = alpha * stopping.next_alpha_ratio
