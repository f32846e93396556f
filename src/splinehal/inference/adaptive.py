"""The default working model: the lasso's terms and penalized splines, under a weak ridge penalty.

The lasso's terms represent kinks and jumps. Penalized spline terms are added for every feature, so
the standard error is nonzero for features with zero lasso coefficients and between selected knots.
Their prior variances are estimated by empirical Bayes and then inflated, which undersmooths.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from splinehal.basis.terms import Spline, Terms, merge_terms
from splinehal.inference.adaptive_basis import (
    build_working_basis,
    compute_unit_variances,
    inflate_prior_variances,
)
from splinehal.inference.boosted import correct_overfitting, estimate_tree_variance, project_trees
from splinehal.inference.clusters import compute_design_effects
from splinehal.inference.config import InferenceConfig
from splinehal.inference.covariance import (
    CovarianceEstimate,
    RidgePenalty,
    compute_score_batch_size,
    estimate_covariance,
)
from splinehal.inference.numerics import MIN_SCALE
from splinehal.inference.remainder import (
    compute_mean_squared_shift,
    estimate_remainder_variance,
)
from splinehal.inference.sampling import SamplingDesign
from splinehal.model.working_model import BoostedTrees, Shrinkage, WorkingModel
from splinehal.risks.base import Risk
from splinehal.risks.curvature import DiagonalCurvature
from splinehal.selection.problem import Problem, Subsample
from splinehal.selection.subsampling import estimate_leverages
from splinehal.selection.super_learner import (
    SelectionResult,
    find_out_of_fold_rows,
    predict_out_of_fold_eta,
)
from splinehal.solver.newton import HessianSubsample, minimize_newton
from splinehal.solver.ridge import count_separation_steps, fit_ridge
from splinehal.utils.linalg import TINY

# The intracluster correlation is undefined if the mean cluster size exceeds 1 by less than this.
CLUSTER_SIZE_TOLERANCE = 1e-6
# A prior variance below this fraction of the noise variance counts as zero.
ZERO_VARIANCE_TOLERANCE = 1e-30
# With more degrees of freedom than this, the data determine a coefficient more than its prior does.
MIN_FITTED_TERM_DF = 0.5


class _PilotFit(NamedTuple):
    """The empirical Bayes fit. Arrays other than `eta` have an entry for every working term."""

    coef: np.ndarray
    prior_variances: np.ndarray
    eta: np.ndarray
    noise_variance: float
    intercept_curvature: float


def fit_adaptive_model(
    problem: Problem,
    selection: SelectionResult,
    sampling: SamplingDesign,
    variance_method: str,
    config: InferenceConfig,
) -> WorkingModel:
    """Fit the adaptive working model of `selection`, and estimate its covariance."""
    fitter = _AdaptiveFitter(problem, selection, sampling, config)
    return fitter.fit_working_model(variance_method)


class _AdaptiveFitter:
    """Holds the basis and the pilot quantities that the stages of the adaptive fit share."""

    def __init__(
        self,
        problem: Problem,
        selection: SelectionResult,
        sampling: SamplingDesign,
        config: InferenceConfig,
    ) -> None:
        self._problem = problem
        self._selection = selection
        self._sampling = sampling
        self._config = config
        self._basis = build_working_basis(problem, selection, config)
        self._spec = self._basis.spec
        self._spline_design = self._basis.spline_design
        self._design = self._spline_design.design
        self._pilot_subsample = self._build_hessian_subsample(problem.subsample)
        out_of_fold_eta = predict_out_of_fold_eta(problem, selection)[None]
        self._out_of_fold_eta = out_of_fold_eta
        self._design_effects, self._correlation = self._estimate_clustering(out_of_fold_eta)
        self._pilot_risk = problem.risk.approximate_quadratic(
            out_of_fold_eta, problem.full_sample_weights
        )

    def fit_working_model(self, variance_method: str) -> WorkingModel:
        pilot = self._fit_pilot()
        sampling_variances = self._compute_sampling_variances(pilot)
        prior_variances = self._compute_prior_variances(pilot, sampling_variances)
        is_retained = self._select_terms(pilot, prior_variances)
        initial_spline = Spline(self._spec.terms[is_retained], pilot.coef[is_retained])
        noise_variances = pilot.noise_variance * self._design_effects
        ridge = noise_variances[is_retained] / prior_variances[is_retained]
        penalty = np.diag(ridge)

        sample = self._draw_covariance_sample(initial_spline, pilot.eta, penalty)
        subsample = self._build_hessian_subsample(sample)
        hessian = self._compute_pilot_hessian(initial_spline.terms, pilot.eta, subsample)
        spline, eta = self._fit_final(initial_spline, penalty, subsample, hessian)
        ridge_penalty = RidgePenalty(
            ridge, self._design_effects[is_retained], self._correlation, self._sampling.is_iid
        )
        covariance = self._estimate_covariance(
            spline, eta, sample, subsample, variance_method, ridge_penalty, hessian
        )

        terms, loadings = self._spec.expand_terms(is_retained)
        coef = loadings @ spline.coef
        is_large = len(spline.coef) > self._config.max_double_precision_parameters
        dtype = np.float32 if is_large else np.float64
        shrinkage = Shrinkage(
            spline.coef,
            covariance.penalties,
            covariance.inverse_factor.astype(dtype, order="C"),
            covariance.noise_variances,
            np.sqrt(compute_unit_variances(self._spec, sampling_variances)[is_retained]),
        )
        model_based_factor = covariance.model_based_factor
        if covariance.is_bounded_by_posterior:
            # A model file does not store a factor that follows from `shrinkage`.
            model_based_factor = shrinkage.posterior_factor
        elif model_based_factor is not None:
            model_based_factor = model_based_factor.astype(dtype)
        remainder_variance = self._estimate_remainder(pilot, is_retained, eta, covariance)
        trees = None
        if fitted_trees := self._selection.trees:
            problem = self._problem
            projection, residual_variance = project_trees(
                problem, fitted_trees, self._design, spline.terms, eta, covariance
            )
            trees = BoostedTrees(fitted_trees.spline, loadings @ projection, residual_variance)
            remainder_variance += estimate_tree_variance(problem, self._selection, covariance)
        return WorkingModel(
            base=self._basis.fixed_spline,
            terms=terms,
            coef=coef,
            debiased_coef=coef,
            loadings=loadings.astype(dtype),
            covariance_factor=covariance.covariance_factor.astype(dtype),
            model_based_factor=model_based_factor,
            degrees_of_freedom=covariance.degrees_of_freedom,
            n_effective_parameters=covariance.effective_df,
            shrinkage=shrinkage,
            remainder_variance=remainder_variance,
            trees=trees,
        )

    def _estimate_remainder(
        self,
        pilot: _PilotFit,
        is_retained: np.ndarray,
        eta: np.ndarray,
        covariance: CovarianceEstimate,
    ) -> float:
        """Estimate the variance of the interactions that the working model, with `eta`, omits.

        To the estimate from the residuals it adds an allowance for what they cannot reveal, which
        grows with their limit of detection and with the difference from the cross-validated fit.
        Interactions are weaker than the effects that they modify, so the fit's variance bounds it.
        """
        problem = self._problem
        prior = self._basis.interaction_prior
        is_density = any(marginal.is_outcome for marginal in problem.marginals)
        is_pooled = self._design.n_rows != len(self._sampling.weights)
        if not prior.omitted_fraction or is_density or is_pooled:
            return 0.0
        n_outputs = problem.risk.n_outputs
        multipliers = self._compute_score_multipliers(pilot, eta)

        def compute_scores(eta: np.ndarray) -> np.ndarray:
            weights = problem.full_sample_weights
            residuals = self._pilot_risk.compute_loss_and_residuals(eta, weights)[1]
            return residuals.reshape(n_outputs, -1, self._design.n_rows) * multipliers

        selected_eta = self._selection.eta[None]
        discrepancy = compute_mean_squared_shift(
            (eta - selected_eta).reshape(n_outputs, -1, self._design.n_rows),
            compute_scores(selected_eta) - compute_scores(eta),
        )

        inverse_factor = covariance.inverse_factor
        term_df = 1 - covariance.penalties * np.vecdot(inverse_factor, inverse_factor)
        is_lasso_term = (self._spec.degrees == 0) & np.isfinite(self._spec.prior.relative_variances)
        terms = self._spec.terms[is_retained]
        is_fitted = (term_df > MIN_FITTED_TERM_DF) & ~is_lasso_term[is_retained]
        for axis_variable in self._design.nodes:
            is_fitted &= ~terms.has_variable(axis_variable)
        fitted_terms = merge_terms([Terms.from_factors(terms.atoms, terms.factors[is_fitted])])[0]
        estimate, detection_limit = estimate_remainder_variance(
            prior,
            problem.marginals,
            self._design,
            fitted_terms,
            compute_scores(self._out_of_fold_eta).sum(axis=1),
            find_out_of_fold_rows(problem, self._selection),
            self._sampling,
            self._config,
        )
        row_means = selected_eta.reshape(n_outputs, -1, self._design.n_rows).mean(axis=1)
        weights = problem.full_sample_weights.weights[0]
        fit_variance = np.mean((row_means - (row_means @ weights)[:, None]) ** 2 @ weights)
        allowance = self._config.remainder_allowance * (detection_limit + discrepancy)
        max_allowance = self._config.max_remainder_allowance * fit_variance
        allowance *= max_allowance / max(np.hypot(allowance, max_allowance), TINY)
        return float(prior.omitted_fraction * (estimate + allowance))

    def _compute_score_multipliers(self, pilot: _PilotFit, eta: np.ndarray) -> np.ndarray | float:
        """Compute the factors that convert scores to errors of eta times normalized weights.

        They bound the relative curvature of a row, since one large count would decide any mean.
        """
        weights = self._problem.full_sample_weights
        curvatures = []
        for row_eta in eta, self._out_of_fold_eta:
            curvature = self._pilot_risk.compute_curvature(row_eta, weights)
            if not isinstance(curvature, DiagonalCurvature) or self._design.nodes:
                return 1 / max(pilot.intercept_curvature, MIN_SCALE)
            curvatures.append(curvature.row_curvatures / weights.total_weights[0])
        bounds = self._config.max_relative_curvature * curvatures[0].sum() * weights.weights[0]
        factors = bounds / np.max([*curvatures, bounds], axis=0).clip(TINY)
        return factors / max(factors @ curvatures[0], MIN_SCALE)

    def _build_hessian_subsample(self, sample: Subsample | None) -> HessianSubsample | None:
        if sample is None:
            return None
        return sample.build_hessian_subsample(
            self._spline_design.extend_design(sample.problem.design)
        )

    def _estimate_clustering(self, eta: np.ndarray) -> tuple[np.ndarray, float | None]:
        """Estimate the design effect of each term, and the intracluster correlation."""
        spec = self._spec
        sampling = self._sampling
        if sampling.clusters is None:
            return np.ones(len(spec.terms)), None
        risk = self._problem.risk
        row_scores = risk.build_row_scores(
            self._design, spec.terms, eta, self._problem.full_sample_weights
        )
        # The intercept is a group by itself, since its design effect gives the correlation.
        term_groups = np.r_[0, 1 + spec.component_indices[1:]]
        batch_size = compute_score_batch_size(risk, spec.terms, self._config)
        design_effects = compute_design_effects(row_scores, sampling, term_groups, batch_size)
        mean_cluster_size = sampling.n_effective * (
            sampling.cluster_weights @ sampling.cluster_weights
        )
        correlation = None
        if mean_cluster_size - 1 > CLUSTER_SIZE_TOLERANCE:
            correlation = float(np.clip((design_effects[0] - 1) / (mean_cluster_size - 1), 0, 1))
        return np.where(spec.degrees > 0, design_effects, 1), correlation

    def _fit_pilot(self) -> _PilotFit:
        """Estimate the prior variances of the penalized spline terms.

        The lasso's terms are excluded: they were selected on these rows, so they would fit noise.
        """
        problem = self._problem
        spec = self._spec
        is_in_pilot = (spec.degrees > 0) | np.isinf(spec.prior.relative_variances)
        is_in_pilot &= ~self._basis.is_subgroup_term
        prior = replace(spec.prior, design_effects=self._design_effects)[is_in_pilot]
        n_extra_steps = max(
            count_separation_steps(problem.risk), self._config.pilot_min_extra_steps
        )
        fit = self._basis.ridge_fit
        if fit is None or self._sampling.clusters is not None:
            fit = fit_ridge(
                self._pilot_risk,
                self._design,
                problem.full_sample_weights,
                problem.build_null_spline(spec.terms[is_in_pilot]),
                prior,
                self._sampling.n_effective,
                self._config.pilot_base_steps + n_extra_steps,
                self._pilot_subsample,
            )
        fitted_indices = np.flatnonzero(is_in_pilot)[: len(fit.variances)]
        coef = np.zeros(len(spec.terms))
        coef[fitted_indices] = fit.spline.coef
        prior_variances = np.where(spec.degrees > 0, 0, spec.prior.relative_variances)
        prior_variances[fitted_indices] = fit.variances
        curvature = self._pilot_risk.compute_curvature(fit.eta, problem.full_sample_weights)
        intercept_curvature = curvature.compute_hessian(self._design, spec.terms[:1])[0, 0, 0]
        return _PilotFit(coef, prior_variances, fit.eta, fit.noise_variance, intercept_curvature)

    def _compute_sampling_variances(self, pilot: _PilotFit) -> np.ndarray:
        """Approximate the sampling variance of each coefficient, as if it were fitted alone."""
        problem = self._problem
        design = self._design
        if problem.subsample is not None and self._pilot_subsample is not None:
            problem = problem.subsample.problem
            design = self._pilot_subsample.design
        terms = self._spec.terms
        term_std = design.compute_term_std(
            Spline(terms, np.ones(len(terms))), problem.design_weights
        )
        term_variances = (term_std**2).clip(self._config.min_term_variance)
        curvature = max(pilot.intercept_curvature, MIN_SCALE)
        return self._design_effects * pilot.noise_variance / curvature / term_variances

    def _compute_prior_variances(
        self, pilot: _PilotFit, sampling_variances: np.ndarray
    ) -> np.ndarray:
        variances = inflate_prior_variances(
            self._spec,
            pilot.prior_variances,
            sampling_variances,
            self._sampling.n_effective,
            self._config,
        )
        risk = self._problem.risk
        if not risk.can_separate:
            return variances
        return np.where(
            self._spec.degrees > 0, variances.clip(max=risk.max_prior_variance), variances
        )

    def _select_terms(self, pilot: _PilotFit, prior_variances: np.ndarray) -> np.ndarray:
        """Return a mask of the terms to retain, which excludes negligible interaction terms."""
        config = self._config
        is_optional = (self._spec.degrees > 2) | (
            (self._spec.degrees == 2) & self._spec.is_nonlinear
        )
        signals = prior_variances * pilot.intercept_curvature
        min_signal = config.min_retained_interaction_snr * pilot.noise_variance
        max_optional = max(
            config.max_parameters - (~is_optional).sum(), config.min_retained_interaction_terms
        )
        if is_optional.sum() > max_optional:
            min_signal = max(min_signal, np.sort(signals[is_optional])[-max_optional])
        is_negligible = is_optional & (signals < min_signal)
        has_variance = prior_variances > ZERO_VARIANCE_TOLERANCE * pilot.noise_variance
        return self._spec.extend_mask_to_all_outputs(~is_negligible) & has_variance

    def _draw_covariance_sample(
        self, spline: Spline, eta: np.ndarray, penalty: np.ndarray
    ) -> Subsample | None:
        """Draw the rows for the covariance of a long table, or return None to use all rows.

        A row with high leverage is one of few that inform a term, so it is always included.
        """
        problem = self._problem
        subsample = self._pilot_subsample
        multiple = self._config.covariance_subsample_multiple
        if subsample is None or problem.draw_subsample(multiple) is None:
            return None
        curvature = subsample.compute_curvature(self._pilot_risk, eta)
        hessian = curvature.compute_hessian(subsample.design, spline.terms)[0]
        leverages = estimate_leverages(
            self._pilot_risk,
            self._design,
            spline.terms,
            eta,
            problem.full_sample_weights,
            hessian + penalty,
            problem.config,
        )
        is_required = leverages > self._config.subsample_leverage_threshold
        return problem.draw_subsample(multiple, leverages, is_required)

    def _compute_pilot_hessian(
        self, terms: Terms, eta: np.ndarray, subsample: HessianSubsample | None
    ) -> np.ndarray:
        risk = self._pilot_risk
        if subsample:
            curvature = subsample.compute_curvature(risk, eta)
        else:
            curvature = risk.compute_curvature(eta, self._problem.full_sample_weights)
        return curvature.compute_hessian(subsample.design if subsample else self._design, terms)[0]

    def _fit_final(
        self,
        initial_spline: Spline,
        penalty: np.ndarray,
        subsample: HessianSubsample | None,
        hessian: np.ndarray,
    ) -> tuple[Spline, np.ndarray]:
        """Minimize the penalized risk, and return the spline and its linear predictor.

        If the pilot used a quadratic approximation, its minimizer is the warm start.
        """
        problem = self._problem
        offset = problem.design.evaluate(self._basis.fixed_spline, problem.risk.n_outputs)
        if self._selection.trees:
            offset += self._selection.trees.eta
        tolerance = self._config.newton_tolerance / self._sampling.n_effective
        risks: list[Risk] = [self._pilot_risk]
        if problem.risk is not self._pilot_risk:
            risks.append(problem.risk)
        spline = initial_spline
        for risk in risks:
            fit = minimize_newton(
                risk,
                self._design,
                problem.full_sample_weights,
                spline,
                penalty,
                max_steps=self._config.max_newton_steps,
                eta_offset=offset,
                subsample=subsample,
                approximate_tolerance=tolerance,
                initial_hessian=hessian,
            )
            spline = fit.spline
        return spline, fit.eta

    def _estimate_covariance(
        self,
        spline: Spline,
        eta: np.ndarray,
        sample: Subsample | None,
        subsample: HessianSubsample | None,
        variance_method: str,
        penalty: RidgePenalty,
        pilot_hessian: np.ndarray,
    ) -> CovarianceEstimate:
        """Estimate the covariance from the rows of `sample`, unless the rows are clustered."""
        sampling = self._sampling
        design = self._design
        shrinkage = self._config.curvature_shrinkage * len(spline.terms) / sampling.n_effective
        risk = self._problem.risk.shrink_curvature(min(shrinkage, 1))
        has_pilot_rows = sample is None or sampling.clusters is None
        hessian = pilot_hessian if risk.is_quadratic and has_pilot_rows else None
        used_eta = eta
        if sample is not None and subsample is not None and sampling.clusters is None:
            risk = risk.select_rows(sample.rows)
            design = subsample.design
            used_eta = eta.take(sample.rows, axis=2)
            frequencies = sample.expansion_weights * sampling.frequency_weights[sample.rows]
            sampling = SamplingDesign(
                sample.problem.weights, sampling.is_frequency, None, frequencies
            )
        config = self._config
        covariance = estimate_covariance(
            risk,
            design,
            spline.terms,
            used_eta,
            sampling,
            variance_method,
            config,
            penalty,
            hessian,
        )
        if self._selection.trees:
            return correct_overfitting(self._problem, self._selection, eta, covariance)
        return covariance
