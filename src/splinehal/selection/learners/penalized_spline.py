"""A spline with a roughness penalty, on the components that a lasso selected."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from splinehal.basis.design.eigenbasis import EigenbasisDesign
from splinehal.basis.eigenbasis import SmoothComponent
from splinehal.basis.terms import Spline, compute_weighted_sum
from splinehal.model.fitted_model import Certificate
from splinehal.risks.fold_weights import FoldWeights
from splinehal.selection.components import (
    ComponentSelector,
    Importances,
    compute_subset_importances,
)
from splinehal.selection.config import BasisConfig
from splinehal.selection.learners.base import Learner
from splinehal.selection.results import CrossValidationResult, FullSampleFit, SmoothFit
from splinehal.selection.ridge_spec import RidgeModelSpec
from splinehal.solver.newton import HessianSubsample, minimize_newton
from splinehal.solver.ridge import RidgeFit, count_separation_steps, fit_ridge
from splinehal.utils.parallel import thread_map
from splinehal.utils.time_limit import has_used_time


@dataclass(frozen=True)
class PenalizedSplineLearner(Learner):
    """Cubic spline components whose penalties are estimated by empirical Bayes.

    Each fold selects its components from the same fold's lasso in `screening_result`, so no test
    row affects the selection.
    """

    screening_result: CrossValidationResult

    has_roughness_penalty = True

    def get_label(self, basis_config: BasisConfig) -> str:
        return "smooth"

    def fit(self, cv_result: CrossValidationResult | None = None) -> FullSampleFit:
        problem = self.problem
        weights = problem.full_sample_weights
        warm_start = None
        train_fraction = problem.folds.train.total_weights[0] / problem.weights.sum()
        if len(problem.folds) == 1 and train_fraction > problem.config.min_warm_start_fraction:
            (importances,) = self._fold_importances
            (components,) = self._fold_components
            component_design = self._fold_design
            warm_start = self._first_fold_fit
        else:
            screening_fit = compute_weighted_sum(
                self.screening_result.splines, problem.folds.test_fractions
            )
            importances = self._compute_importances(screening_fit, weights)
            components = self._selector.select_components(importances)
            component_design = EigenbasisDesign(problem.design, components, problem.gram_dtype)
        subsample = problem.subsample
        hessian_subsample = None
        if subsample:
            hessian_subsample = subsample.build_hessian_subsample(
                component_design.extend_design(subsample.problem.design)
            )
        spec, ridge_fit = self._fit_ridge(
            components,
            component_design,
            hessian_subsample,
            weights,
            self.screening_result.eta.mean(axis=0),
            problem.config.n_final_ridge_steps,
            warm_start,
        )

        # Solve to convergence, with the penalties fixed at their estimates.
        is_active = spec.extend_mask_to_all_outputs(ridge_fit.spline.coef != 0) & (
            ridge_fit.variances > 0
        )
        start = Spline(spec.terms[is_active], ridge_fit.spline.coef[is_active])
        penalty = np.diag(ridge_fit.noise_variance / ridge_fit.variances[is_active])
        fit = minimize_newton(
            problem.risk,
            component_design.design,
            weights,
            start,
            penalty,
            subsample=hessian_subsample,
            initial_hessian=ridge_fit.get_hessian(is_active),
        )
        terms, loadings = spec.expand_terms(is_active)
        covers = f"{is_active.sum():,} curves at their estimated penalties"
        certificate = Certificate(fit.converged or fit.separated, fit.gradient_norm, covers)
        return FullSampleFit(
            Spline(terms, loadings @ fit.spline.coef),
            certificate,
            eta=fit.eta[0],
            smooth_fit=SmoothFit(components, importances, ridge_fit),
        )

    def cross_validate(
        self, best_result: CrossValidationResult | None = None
    ) -> CrossValidationResult | None:
        """Fit every fold. Return None if the first is much worse than in `best_result`.

        It also returns None if there is no time left.
        """
        problem = self.problem
        if best_result and has_used_time(problem.config.candidate_time_fraction):
            return None
        first_fit = self._first_fold_fit
        first_train = problem.folds.train.get_fold(0)
        first_test = problem.folds.test.get_fold(0)
        first_risks, _ = problem.risk.compute_validation_loss(
            first_fit.eta, first_train, first_test
        )
        margin = problem.config.spline_prune_margin
        if best_result and problem.is_worse_by_margin(
            first_risks[0], best_result.fold_risks[0], margin
        ):
            return None
        fits = [first_fit, *thread_map(self._fit_fold, range(1, len(problem.folds)))]
        eta = problem.pack_fold_etas([fit.eta for fit in fits])
        return CrossValidationResult(
            problem.compute_fold_risks(eta), eta, [fit.spline for fit in fits]
        )

    @cached_property
    def _fold_importances(self) -> list[Importances]:
        return [
            self._compute_importances(screening_fit, self.problem.folds.train.get_fold(index))
            for index, screening_fit in enumerate(self.screening_result.splines)
        ]

    @cached_property
    def _fold_components(self) -> list[list[SmoothComponent]]:
        return list(map(self._selector.select_components, self._fold_importances))

    @cached_property
    def _fold_design(self) -> EigenbasisDesign:
        components = list(itertools.chain(*self._fold_components))
        return EigenbasisDesign(self.problem.design, components, self.problem.gram_dtype)

    @cached_property
    def _first_fold_fit(self) -> RidgeFit:
        return self._fit_fold(0)

    def _fit_fold(self, fold_index: int) -> RidgeFit:
        problem = self.problem
        hessian_subsample = None
        if subsample := problem.cv_subsample:
            subsample_design = self._fold_design.extend_design(subsample.problem.design)
            hessian_subsample = subsample.build_hessian_subsample(subsample_design, fold_index)
        # A packed eta has a single entry for all folds.
        screening_eta = self.screening_result.eta
        _, ridge_fit = self._fit_ridge(
            self._fold_components[fold_index],
            self._fold_design,
            hessian_subsample,
            problem.folds.train.get_fold(fold_index),
            screening_eta[fold_index % len(screening_eta)],
            problem.config.n_fold_ridge_steps,
        )
        return ridge_fit

    @cached_property
    def _selector(self) -> ComponentSelector:
        problem = self.problem
        return ComponentSelector(
            self.space, problem.n_observations, problem.risk.n_outputs, problem.config
        )

    def _compute_importances(self, screening_fit: Spline, fold_weights: FoldWeights) -> Importances:
        design_weights = self.problem.risk.get_design_weights(fold_weights)
        return compute_subset_importances(screening_fit, self.problem.design, design_weights)

    def _fit_ridge(
        self,
        components: list[SmoothComponent],
        component_design: EigenbasisDesign,
        hessian_subsample: HessianSubsample | None,
        fold_weights: FoldWeights,
        initial_eta: np.ndarray,
        n_steps: int,
        warm_start: RidgeFit | None = None,
    ) -> tuple[RidgeModelSpec, RidgeFit]:
        problem = self.problem
        risk = problem.risk
        unpenalized_terms = self.space.unpenalized_terms.repeat_for_outputs(
            risk.unpenalized_outputs
        )
        spec = RidgeModelSpec(
            unpenalized_terms,
            np.full(len(unpenalized_terms), np.inf),
            components,
            component_design,
            np.arange(risk.n_outputs),
            problem.config,
        )
        ridge_fit = fit_ridge(
            risk.approximate_quadratic(initial_eta[None], fold_weights),
            component_design.design,
            fold_weights,
            problem.build_null_spline(spec.terms),
            spec.fix_outcome_variances(risk.max_prior_variance),
            problem.compute_effective_size(fold_weights),
            n_steps + count_separation_steps(risk),
            hessian_subsample,
            warm_start,
        )
        return spec, ridge_fit
