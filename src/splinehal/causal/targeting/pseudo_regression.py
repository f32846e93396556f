"""The HAL regression of pseudo-outcomes on the dose, as a linear function of those outcomes."""

from dataclasses import replace

import numpy as np
import pandas as pd

from splinehal.basis.design.base import NO_DERIVATIVE, Design
from splinehal.basis.terms import Terms
from splinehal.causal.nuisance.pilot import PilotRegressor
from splinehal.causal.nuisance.tasks import ignore_data_warnings
from splinehal.causal.study.sample import Study
from splinehal.inference.config import DEFAULT_CONFIG
from splinehal.inference.linearization import LinearizedEstimate
from splinehal.inference.local_errors import CurveCells, compute_roughness_variances
from splinehal.inference.validation import get_inference
from splinehal.selection.row_allocation import RowAllocation

# Pseudo-outcomes are too noisy for empirical Bayes to detect fine features. The prior variance of
# the k-th nonlinear term decays as k⁻⁴, so this bound keeps about ten of them in every curve.
_CONFIG = replace(DEFAULT_CONFIG, min_nonlinear_snr=10.0**4)
# An estimated jump is shrunk to zero if it is below this number of standard errors.
_JUMP_THRESHOLD = 1.75
# Lower bound on the information about a jump, relative to that about the intercept.
_MIN_JUMP_INFORMATION = 1e-9


class PseudoOutcomeRegression:
    """The working model of `y` given `doses`, fitted to the rows of `study` with `weights`."""

    def __init__(self, study: Study, doses: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        estimator = PilotRegressor(random_state=study.options.random_state)
        estimator.inference_config = _CONFIG
        X = pd.DataFrame({"dose": doses})
        indices = np.arange(study.n_rows)
        allocation = RowAllocation(indices, weights, study.counts, indices)
        with ignore_data_warnings():
            estimator.fit_allocated_rows(X, y, weights, study.sampling.clusters, allocation)
        self._schema = estimator.model_.schema
        self._model = model = get_inference(estimator.model_).middle_working_model
        assert model.shrinkage is not None
        self._noise_variance = model.shrinkage.noise_variances.max()
        self._doses = doses
        self._weights = weights / weights.sum()
        # In these coordinates the penalized Hessian is the identity.
        self._whitening = model.loadings @ model.shrinkage.inverse_factor
        row_terms = self._evaluate_terms(model.terms, doses)
        self._projection = (row_terms @ self._whitening).T * self._weights
        self.residuals = y - self.evaluate(doses)

    def evaluate(self, at: np.ndarray, derivative: int = 0) -> np.ndarray:
        """Evaluate the curve or its slope. A dose outside the fitted range is clipped to it."""
        spline = self._model.spline
        return self._evaluate_terms(spline.terms, at, derivative) @ spline.coef

    def linearize(
        self, coefficients: np.ndarray, at: np.ndarray, derivative: int
    ) -> tuple[LinearizedEstimate, np.ndarray]:
        """Estimate `coefficients @ evaluate(at, derivative)`, and its Jacobian in `y`.

        The Jacobian has shape (n_quantities, n_rows), and holds the penalty fixed.
        """
        values = coefficients @ self.evaluate(at, derivative)
        gradient = coefficients @ self._evaluate_terms(self._model.terms, at, derivative)
        jacobian = gradient @ self._whitening @ self._projection
        # The local bias assumes a fitted prior, whereas this one is deliberately too wide.
        linearized = LinearizedEstimate.from_gradient(
            self._model, values, gradient, local_bias=False
        )
        return linearized, jacobian

    def estimate_jumps(self, at: np.ndarray) -> np.ndarray:
        """Estimate the height of a discontinuity at each dose, which the spline would smooth over.

        It is the thresholded coefficient of a step function that is added to the working model.
        """
        steps = np.sign(self._doses - at[:, None]) / 2
        projected_steps = steps @ self._projection.T
        information = steps**2 @ self._weights - np.vecdot(projected_steps, projected_steps)
        information = information.clip(_MIN_JUMP_INFORMATION)
        jumps = steps @ (self._weights * self.residuals) / information
        return np.sqrt((jumps**2 - _JUMP_THRESHOLD**2 * self._noise_variance / information).clip(0))

    def estimate_roughness(self, knots: np.ndarray) -> np.ndarray:
        """Estimate the error from detail below the resolution of the fit, at sorted `knots`."""
        cell_indices = np.searchsorted((knots[1:] + knots[:-1]) / 2, self._doses)
        information = np.bincount(cell_indices, self._weights) / self._noise_variance
        curve = self.linearize(np.eye(len(knots)), knots, 0)[0]
        variances = curve.sampling_error**2
        cells = CurveCells(knots, curve.estimate, variances, information, information, information)
        # A cubic smoothing spline has 4/3 times as much posterior as sampling variance.
        roughness = compute_roughness_variances(cells, degree=1, window_ratio=4 / 3)
        return np.sqrt(roughness / (1 + roughness * information))

    def _evaluate_terms(self, terms: Terms, at: np.ndarray, derivative: int = 0) -> np.ndarray:
        """Evaluate `terms`, or their slopes per unit of dose, with shape (n_doses, n_terms)."""
        design = Design(self._schema.encode(pd.DataFrame({"dose": at})).values)
        matrix = design.build_matrix(terms, design.all_rows, 0 if derivative else NO_DERIVATIVE)
        return matrix.T / self._schema.columns[0].span ** derivative
