"""The undersmoothing rules, which construct working models from a cross-validated fit."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from splinehal.basis.atoms import make_linear_atoms
from splinehal.basis.space import Space
from splinehal.basis.terms import Spline, Terms, merge_terms
from splinehal.exceptions import InputError, Parameter
from splinehal.inference.adaptive import fit_adaptive_model
from splinehal.inference.adaptive_basis import check_working_size
from splinehal.inference.config import DEFAULT_CONFIG, InferenceConfig
from splinehal.inference.covariance import estimate_covariance
from splinehal.inference.sampling import SamplingDesign
from splinehal.inference.stopping_rules import select_undersmoothing_index
from splinehal.model.working_model import WorkingModel
from splinehal.selection.config import BasisConfig
from splinehal.selection.learners.lasso import LassoLearner
from splinehal.selection.learners.sieve import SieveLearner
from splinehal.selection.problem import Problem
from splinehal.selection.search import CandidateResult
from splinehal.selection.settings import Settings, is_auto
from splinehal.selection.submodel import Submodel
from splinehal.selection.super_learner import SelectionResult, select_model
from splinehal.solver.final_fit import warm_start_path
from splinehal.utils.linalg import TINY

UNDERSMOOTHING_RULES = (
    "adaptive",
    "quarter",
    "lepski",
    "lepski_global",
    "plateau",
    "plateau_global",
    "score",
    "relaxed",
    "sieve",
    "none",
)
# The penalties that define these rules, relative to the cross-validated one. The last is the
# working model's, and the others are warm starts.
FIXED_PENALTY_RATIOS = {"none": (1.0,), "relaxed": (1.0,), "quarter": (1.0, 0.5, 0.25)}


def check_inference_limits(
    problem: Problem,
    submodel: Submodel,
    settings: Settings,
    rule: str | bool,
    config: InferenceConfig = DEFAULT_CONFIG,
) -> None:
    """Raise `InputError`, before the search, if the working model of `rule` would be too large."""
    space = submodel.build_space(BasisConfig(1, 1, ()))
    if rule in (True, "adaptive"):
        check_working_size(space, problem.risk.n_outputs, config)
    elif rule not in (False, "sieve") and space.term_specs and not settings.is_unpenalized:
        _add_linear_terms(problem, space, config)


def _add_linear_terms(problem: Problem, space: Space, config: InferenceConfig) -> Space:
    """Add an unpenalized linear term for every column, so that the lasso cannot drop a column."""
    variables = {variable for smooth_term in space.term_specs for variable in smooth_term.variables}
    linear_terms = []
    for variable in sorted(variables):
        factors = {variable, *problem.required_variables}
        atoms = [make_linear_atoms(factor, space.marginals[factor]) for factor in factors]
        linear_terms.append(Terms.from_tensor_product(atoms))
    unpenalized_terms = merge_terms([space.unpenalized_terms, *linear_terms])[0]
    min_ratio = config.min_rows_per_unpenalized_term
    if len(unpenalized_terms) * problem.risk.n_outputs > problem.n_observations / min_ratio:
        multiple = "twice" if min_ratio == 2 else f"{min_ratio:g} times"
        raise InputError(
            f"This rule needs at least {multiple} as many rows as columns.",
            ("Set ", Parameter("inference", True), "."),
        )
    return replace(space, unpenalized_terms=unpenalized_terms)


@dataclass(frozen=True)
class Undersmoother:
    """Fits working models for `selection`. `variance_method` is the estimator's `variance`."""

    problem: Problem
    selection: SelectionResult
    settings: Settings
    sampling: SamplingDesign
    variance_method: str
    config: InferenceConfig = DEFAULT_CONFIG

    def choose_default_rule(self) -> str:
        """Return "none" for a parametric fit (unpenalized, of fixed size), or else "adaptive"."""
        candidates = self.selection.candidates
        is_parametric = len(candidates) == 1 and not candidates[0].learner.is_penalized
        return "none" if is_parametric else "adaptive"

    def fit_working_models(self, rule: str) -> tuple[WorkingModel, ...]:
        """Fit one working model, or a sequence from which `rule` selects for each quantity."""
        config = self.config
        if rule == "adaptive":
            return (
                fit_adaptive_model(
                    self.problem, self.selection, self.sampling, self.variance_method, config
                ),
            )
        if rule in ("sieve", "score", *FIXED_PENALTY_RATIOS):
            return (self.build_working_model(self._fit_single_spline(rule)),)
        penalty_ratios = config.penalty_step_ratio ** np.arange(config.n_penalty_steps)
        splines = self._iter_lasso_fits(rule, penalty_ratios)
        working_models = tuple(map(self.build_working_model, splines))
        if rule.endswith("_global"):
            return (self._select_global_model(working_models, rule),)
        return working_models

    def _fit_single_spline(self, rule: str) -> Spline:
        if rule == "sieve":
            return self._fit_larger_sieve()
        if rule == "score":
            return self._fit_score_rule()
        best = self.selection.best_member
        if rule == "none" and not best.candidate.learner.is_penalized:
            return best.fit.spline
        *_, spline = self._iter_lasso_fits(rule, np.array(FIXED_PENALTY_RATIOS[rule]))
        return self.problem.refit_unpenalized(spline).spline if rule == "relaxed" else spline

    def build_working_model(self, spline: Spline) -> WorkingModel:
        """Estimate the covariance of `spline`, and remove its shrinkage by one Newton step."""
        risk = self.problem.risk
        design = self.problem.design
        eta = design.matvec(spline.terms, spline.coef[None], risk.n_outputs)
        covariance = estimate_covariance(
            risk, design, spline.terms, eta, self.sampling, self.variance_method, self.config
        )
        step = covariance.newton_step
        if risk.can_separate:
            # Under separation the full step diverges, so its length is bounded.
            eta_change = np.abs(design.evaluate(Spline(spline.terms, step), risk.n_outputs)).mean()
            step = step * min(1, self.config.max_debiasing_step / max(eta_change, TINY))
        empty_spline = Spline(spline.terms[:0].drop_unused_atoms(), np.zeros(0))
        return WorkingModel(
            empty_spline,
            spline.terms.drop_unused_atoms(),
            spline.coef,
            spline.coef + step,
            sparse.eye_array(len(step), format="csr"),
            covariance.covariance_factor,
            covariance.model_based_factor,
            covariance.degrees_of_freedom,
            covariance.effective_df,
        )

    def _find_best_lasso(self, rule: str) -> tuple[CandidateResult, float]:
        """Return the lasso candidate with the lowest cross-validated risk, and its penalty."""
        lassos = [
            candidate
            for candidate in self.selection.candidates
            if isinstance(candidate.learner, LassoLearner)
        ]
        if not lassos:
            raise InputError(
                (
                    Parameter("inference", rule),
                    " undersmooths a lasso, and this fit has no penalty.",
                ),
                "Use True or 'sieve'.",
            )
        best_lasso = min(lassos, key=lambda candidate: candidate.risk)
        # A candidate with a fixed penalty has no cross-validation result.
        result = best_lasso.cv_result or self.selection.best_member.fit
        return best_lasso, result.alpha or 0.0

    def _iter_lasso_fits(self, rule: str, penalty_ratios: np.ndarray) -> Iterator[Spline]:
        """Yield fits at decreasing multiples of the selected penalty, until one is too large."""
        problem = self.problem
        config = self.config
        candidate, alpha = self._find_best_lasso(rule)
        basis_config = candidate.basis_config
        if len(penalty_ratios) > 1:
            # A smaller penalty cannot remove the bias of too few knots.
            main_count, *interaction_counts = basis_config.default_knot_counts
            knot_counts = (config.lasso_knot_multiplier * main_count, *interaction_counts)
            basis_config = replace(basis_config, default_knot_counts=knot_counts)
        space = _add_linear_terms(problem, candidate.submodel.build_space(basis_config), config)
        solver = LassoLearner(problem, space).create_solver(problem.full_sample_weights)
        warm_start_path(solver, solver.compute_alpha_max(), alpha)
        max_terms = min(
            problem.n_observations / config.min_rows_per_path_term, config.max_path_terms
        )
        for ratio in penalty_ratios:
            solver.solve(alpha * ratio, config.lasso_kkt_tolerance, config.lasso_max_scans)
            yield solver.get_spline()
            if solver.active_counts[0] > max_terms:
                return

    def _fit_score_rule(self) -> Spline:
        """Fit at the largest penalty that makes the scores of the first fit's terms negligible."""
        risk = self.problem.risk
        design = self.problem.design
        penalty_ratios = np.geomspace(
            1, self.config.score_rule_min_penalty_ratio, self.config.score_rule_n_penalties
        )
        fits = self._iter_lasso_fits("score", penalty_ratios)
        first_fit = next(fits)
        thresholds = self._compute_score_thresholds(first_fit)
        for spline in itertools.chain([first_fit], fits):
            eta = design.evaluate(spline, risk.n_outputs)[None]
            residuals = risk.compute_loss_and_residuals(eta, self.problem.full_sample_weights)[1]
            scores = design.rmatvec(first_fit.terms, residuals)[0]
            if (np.abs(scores) <= thresholds).all():
                break
        return spline

    def _compute_score_thresholds(self, spline: Spline) -> np.ndarray:
        """Compute sd / (√n log n) for the score of each term of `spline`."""
        problem = self.problem
        weights = problem.full_sample_weights
        eta = problem.design.evaluate(spline, problem.risk.n_outputs)[None]
        row_scores = problem.risk.build_row_scores(problem.design, spline.terms, eta, weights)
        n_rows = len(problem.weights)
        batches = np.array_split(np.arange(n_rows), 1 + n_rows // self.config.score_rule_batch_size)
        score_variances = sum(
            row_scores(rows)[0] ** 2 @ (1 / weights.weights[0, rows]) for rows in batches
        )
        n_effective = self.sampling.n_effective
        return np.sqrt(score_variances) / (np.sqrt(n_effective) * np.log(n_effective))

    def _fit_larger_sieve(self) -> Spline:
        """Fit a sieve with more knots than the cross-validated sieve."""
        config = self.config
        candidate = self.selection.best_member.candidate
        if candidate.learner.is_penalized:
            settings = replace(self.settings, method="sieve", alpha=None, norm_bound=None)
            candidate = select_model(
                self.problem, [candidate.submodel], settings
            ).best_member.candidate
        basis_config = candidate.basis_config
        selected_counts = (
            basis_config.default_knot_counts
            if is_auto(basis_config.n_knots)
            else candidate.learner.space.term_specs[0].n_knots_by_degree
        )
        knot_counts = []
        for index, count in enumerate(selected_counts):
            is_main = index == 0
            n_extra = (
                config.sieve_extra_main_knots if is_main else config.sieve_extra_interaction_knots
            )
            knot_counts.append(int(config.sieve_knot_multiplier * (count or 0)) + n_extra)
        order = max(candidate.order, 1) if is_auto(basis_config.order) else basis_config.order
        space = candidate.submodel.build_space(
            replace(
                basis_config, default_knot_counts=tuple(knot_counts), n_knots="auto", order=order
            )
        )
        is_sparse = self.settings.sieve == "sparse"
        return SieveLearner(self.problem, space, is_sparse).fit().spline

    def _select_global_model(
        self, working_models: tuple[WorkingModel, ...], rule: str
    ) -> WorkingModel:
        """Apply a global `rule` to the fitted values at evenly spaced training rows."""
        design = self.problem.design
        stride = 1 + design.n_rows // self.config.global_rule_max_rows
        rows = np.ascontiguousarray(design.all_rows[::stride])
        estimates = []
        std_errors = []
        for working_model in working_models:
            matrix = design.build_matrix(working_model.terms, rows).T
            gradients = [
                matrix * (working_model.terms.output_indices == output_index)
                for output_index in self.problem.risk.unpenalized_outputs
            ]
            estimates.append(
                np.concatenate([gradient @ working_model.coef for gradient in gradients])
            )
            norms = [
                np.linalg.norm(gradient @ working_model.covariance_factor, axis=1)
                for gradient in gradients
            ]
            std_errors.append(np.concatenate(norms))
        index = select_undersmoothing_index(
            rule, np.array(estimates), np.array(std_errors), self.config
        )[0]
        return working_models[index]
