"""Refits the model of the outcome to each imputation, with one basis, penalty and Hessian."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from splinehal.basis.terms import Spline, Terms, concatenate_terms
from splinehal.model.working_model import WorkingModel
from splinehal.selection.problem import Problem
from splinehal.solver.line_search import ROUNDING_TOLERANCE, search_step_size
from splinehal.utils.linalg import compute_inverse_factor


@dataclass
class OutcomeFitter:
    """The penalized estimates `parameters` of the function `base` + `terms`.

    `loadings` maps them to the coefficients of `terms`. `inverse_factor` is a factor of the inverse
    penalized Hessian on the first imputation.
    """

    base: Spline
    terms: Terms
    loadings: sparse.csr_array
    parameters: np.ndarray
    penalties: np.ndarray
    inverse_factor: np.ndarray

    def __post_init__(self) -> None:
        self._all_terms = concatenate_terms([self.terms, self.base.terms])

    @classmethod
    def from_spline(
        cls, problem: Problem, base: Spline, spline: Spline, relative_penalties: np.ndarray | float
    ) -> "OutcomeFitter":
        """Start from `spline`, with `relative_penalties` times the diagonal of the Hessian."""
        design = problem.design
        n_outputs = problem.risk.n_outputs
        eta = design.evaluate(base, n_outputs) + design.evaluate(spline, n_outputs)
        curvature = problem.risk.compute_curvature(eta[None], problem.full_sample_weights)
        hessian = curvature.compute_hessian(design, spline.terms)[0]
        penalties = relative_penalties * hessian.diagonal()
        inverse_factor = compute_inverse_factor(hessian + np.diag(penalties))
        loadings = sparse.eye_array(len(spline.coef), format="csr")
        return cls(base, spline.terms, loadings, spline.coef, penalties, inverse_factor)

    @classmethod
    def from_working_model(cls, problem: Problem, model: WorkingModel) -> "OutcomeFitter":
        """Start from `model`, which was fitted to `problem`."""
        shrinkage = model.shrinkage
        if shrinkage is None:
            return cls.from_spline(problem, model.base, Spline(model.terms, model.coef), 0.0)
        return cls(
            model.base,
            model.terms,
            model.loadings,
            shrinkage.parameters,
            shrinkage.penalties,
            shrinkage.inverse_factor,
        )

    def build_spline(self, parameters: np.ndarray) -> Spline:
        """Return the whole function at `parameters`."""
        return Spline(self._all_terms, np.r_[self.loadings @ parameters, self.base.coef])

    def refit(self, problem: Problem, n_steps: int) -> None:
        """Move `parameters` toward the minimizer of the penalized risk of `problem`."""
        risk = problem.risk
        design = problem.design
        eta = design.evaluate(self.build_spline(self.parameters), risk.n_outputs)[None]
        step = np.zeros(len(self.parameters))
        eta_step = np.zeros(1)

        def compute_objective(step_size: float) -> tuple[float, np.ndarray]:
            losses, residuals = risk.compute_loss_and_residuals(
                eta + step_size * eta_step, problem.full_sample_weights
            )
            parameters = self.parameters + step_size * step
            return losses[0] + self.penalties @ parameters**2 / 2, residuals

        objective, residuals = compute_objective(0)
        for _ in range(n_steps):
            gradient = design.rmatvec(self.terms, residuals)[0] @ self.loadings
            whitened_step = (gradient - self.penalties * self.parameters) @ self.inverse_factor
            step = self.inverse_factor @ whitened_step
            eta_step = design.matvec(self.terms, (self.loadings @ step)[None], risk.n_outputs)
            # An exact Hessian gives a decrease of half the decrement. Requiring half of that
            # shortens a step that overshoots by more than half its length.
            step_size, objective, residuals = search_step_size(
                compute_objective,
                objective + ROUNDING_TOLERANCE * abs(objective),
                whitened_step @ whitened_step / 4,
            )
            self.parameters = self.parameters + step_size * step
            eta = eta + step_size * eta_step
