"""Fits the location and the scale by which the outcome of a conditional density is standardized."""

from dataclasses import dataclass, replace

import numpy as np

from splinehal.basis.terms import Terms
from splinehal.data.axis_sample import AxisSample
from splinehal.data.columns import UNBOUNDED
from splinehal.estimators.density.outcomes import Support, build_outcome_column, build_untied_sample
from splinehal.estimators.density.scale_family import StudentScale
from splinehal.estimators.density.standardization import Standardization, get_scaling_origin
from splinehal.estimators.model_builder import build_fitted_model, compute_cv_risk
from splinehal.estimators.precisions import compute_precisions
from splinehal.estimators.training import TrainingData
from splinehal.exceptions import InputError
from splinehal.model.details import RegressionDetails
from splinehal.model.fitted_model import FittedModel
from splinehal.risks.families import Family, Gaussian, describe_family
from splinehal.risks.regression import RegressionRisk
from splinehal.selection.problem import Problem
from splinehal.selection.super_learner import SelectionResult, predict_out_of_fold_eta
from splinehal.solver.newton import minimize_newton
from splinehal.utils.progress import report_progress

# Below this fraction of unexplained variance, the outcome is a function of the covariates.
_MIN_UNEXPLAINED_VARIANCE = 1e-9
# The lower bound on a distance relative to the mean distance, which keeps its logarithm finite.
_MIN_RELATIVE_DISTANCE = 1e-9


@dataclass(frozen=True)
class RegressionFit:
    """A regression on the covariates, with its linear predictor `eta` out of fold."""

    training: TrainingData
    family: Family
    problem: Problem
    selection: SelectionResult
    eta: np.ndarray

    def build_model(self) -> FittedModel:
        details = RegressionDetails(family_name=describe_family(self.family)["family"])
        return build_fitted_model(
            self.training, self.problem, self.selection, self.family.link, details
        )


@dataclass(frozen=True)
class StandardizationFit:
    """The two regressions, their map at the training rows, and the R² of the shift it removes."""

    location: RegressionFit | None
    scale: RegressionFit | None
    out_of_fold: Standardization
    r2: float


class StandardizationFitter:
    """Fits regressions of the outcome `name`, whose values are `sample`, on shared folds."""

    def __init__(self, training: TrainingData, name: str, sample: AxisSample) -> None:
        self._training = training
        self._name = name
        self._sample = sample
        risk = RegressionRisk(Gaussian(), sample.values)
        self._problem = training.build_problem(risk, training.inputs.frame[name].to_numpy())
        self._weights = self._problem.design_weights

    def fit(self, support: Support) -> StandardizationFit | None:
        """Fit a map that preserves `support` and its point masses, or return None if none does."""
        if support == UNBOUNDED:
            return self._fit_location_and_scale()
        if np.isfinite(support).all() or any(self._sample.point_mass_widths):
            return None
        return self._fit_scale_about_bound(support)

    def _fit_location_and_scale(self) -> StandardizationFit:
        """Fit the mean and, if the residuals of a pilot fit are heteroscedastic, the scale."""
        report_progress("Fitting the mean")
        y = self._sample.values
        clipped_y = self._clip_outliers(self._sample)
        pilot = self._fit_regression(Gaussian(), clipped_y, is_pilot=True)
        r2 = self._compute_r2(clipped_y, pilot.eta)
        scale = self._fit_scale(y - pilot.eta, is_pilot=True)
        if scale is None:
            location = self._fit_regression(Gaussian(), clipped_y)
        else:
            location = self._fit_weighted_mean(Standardization(0.0, pilot.eta, scale.eta))
            scale = self._fit_scale(y - location.eta, is_pilot=True)
        r2 = max(r2, self._compute_r2(clipped_y, location.eta))
        out_of_fold = Standardization.from_etas(
            UNBOUNDED, len(y), location.eta, scale.eta if scale else None
        )
        return StandardizationFit(location, scale, out_of_fold, r2)

    def _fit_weighted_mean(self, pilot: Standardization) -> RegressionFit:
        """Fit the mean with inverse-variance weights, and with outliers judged by their scale.

        The error of an unweighted fit can exceed the scale of the outcome where that is small.
        """
        standardized = pilot.standardize_outcomes(self._sample.values)
        clipped = self._clip_outliers(build_untied_sample(self._training.inputs, standardized))
        precisions = compute_precisions(2 * pilot.log_scales, self._weights, self._problem.config)
        return self._fit_regression(Gaussian(), pilot.restore_outcomes(clipped), precisions)

    def _fit_scale_about_bound(self, support: Support) -> StandardizationFit | None:
        """Fit the scale of the distance from the bound, which is a location on the log scale."""
        offsets = self._sample.values - get_scaling_origin(support)
        scale = self._fit_scale(offsets, is_pilot=False)
        if scale is None:
            return None
        log_distances = np.log(self._compute_distances(offsets))
        mean_error = (log_distances - scale.eta) @ self._weights
        r2 = self._compute_r2(log_distances, scale.eta + mean_error)
        out_of_fold = Standardization.from_etas(support, len(offsets), None, scale.eta)
        return StandardizationFit(None, scale, out_of_fold, r2)

    def _fit_scale(self, residuals: np.ndarray, is_pilot: bool) -> RegressionFit | None:
        """Fit the log scale of `residuals`, or return None if a constant predicts them as well."""
        report_progress("Fitting the scale")
        distances = self._compute_distances(residuals)
        scale = self._fit_regression(StudentScale(), distances, is_pilot=is_pilot)
        return scale if _is_better_than_constant(scale) else None

    def _compute_distances(self, residuals: np.ndarray) -> np.ndarray:
        distances = np.abs(residuals)
        return distances.clip(_MIN_RELATIVE_DISTANCE * (distances @ self._weights))

    def _fit_regression(
        self,
        family: Family,
        y: np.ndarray,
        precisions: np.ndarray | float = 1.0,
        is_pilot: bool = False,
    ) -> RegressionFit:
        training = self._training
        problem = replace(self._problem, risk=RegressionRisk(family, y, precision=precisions))
        selection = training.select_fit(problem, replace(training.settings, is_pilot=is_pilot))
        eta = predict_out_of_fold_eta(problem, selection)[0] + problem.risk.eta_origin
        return RegressionFit(training, family, problem, selection, eta)

    def _clip_outliers(self, sample: AxisSample) -> np.ndarray:
        """Clip `sample` to the main linear piece of its axis, so that no outlier dominates."""
        breakpoints = build_outcome_column(self._name, sample, UNBOUNDED).breakpoints
        if not breakpoints:
            return sample.values
        values, scaled_values = np.transpose(breakpoints)
        widest_piece = np.diff(scaled_values).argmax()
        return sample.values.clip(values[widest_piece], values[widest_piece + 1])

    def _compute_r2(self, y: np.ndarray, predictions: np.ndarray) -> float:
        weights = self._weights
        residual_variance = (y - predictions) ** 2 @ weights
        total_variance = (y - y @ weights) ** 2 @ weights
        if residual_variance < _MIN_UNEXPLAINED_VARIANCE * total_variance:
            raise InputError(
                f"The covariates give {self._name!r} exactly, so it has no density.",
                "Leave out any column that was computed from it.",
            )
        return float(1 - residual_variance / total_variance)


def _is_better_than_constant(fit: RegressionFit) -> bool:
    """Return whether `fit` has a higher cross-validated log likelihood than a constant.

    It needs the margin of a lasso in a stack, which offsets tuning alpha on the same folds.
    """
    problem = fit.problem
    cv_risk = compute_cv_risk(problem, fit.selection)
    if cv_risk is None:
        return False
    start = problem.build_null_spline(Terms.from_tensor_product([]))
    constant_etas = [
        minimize_newton(
            problem.risk, problem.design, problem.folds.train.get_fold(index), start
        ).eta
        for index in range(len(problem.folds))
    ]
    fold_risks = problem.compute_fold_risks(problem.pack_fold_etas(constant_etas))
    order = fit.selection.best_member.candidate.order
    min_gain = problem.config.min_log_likelihood_gain_by_order[order]
    margin = min_gain / problem.compute_effective_size(problem.full_sample_weights)
    return cv_risk + margin < problem.average_fold_risks(fold_risks)
