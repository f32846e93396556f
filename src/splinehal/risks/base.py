"""The interface between a loss and the solver, the model selection and the inference engine.

The unknown function is passed as `eta`, of shape `(n_folds, n_outputs, n_rows)`. The outputs are
the classes of a multinomial or the causes of a hazard; a regression has one. If the design has an
integration axis, such as time, the second dimension is `n_outputs * n_nodes`.

A risk need not be a sum over rows: a partial likelihood couples them. Each risk therefore builds
its Hessian and its row scores from the design, and computes its validation loss.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from splinehal.basis.design.base import Design
from splinehal.basis.terms import Terms
from splinehal.risks.fold_weights import FoldWeights

# Maps row indices to the rows' scores, of shape `(n_terms, n_rows)`, and to square-root factors of
# their Hessians, of shape `(rank, n_terms, n_rows)`. The factors are used only for leverages.
RowScores = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
# Maps alternative values of eta at some rows, of shape `(n_alternatives, n_outputs, n_rows)`, to
# each row's negative log-likelihood up to a constant, of shape `(n_alternatives, n_rows)`.
RowLosses = Callable[[np.ndarray], np.ndarray]


class Curvature(ABC):
    """The second derivative of a risk at a fixed `eta`."""

    @abstractmethod
    def compute_hessian(self, design: Design, terms: Terms, start: int = 0) -> np.ndarray:
        """Compute rows `start:` of each fold's Hessian in the coefficients of `terms`.

        The shape is `(n_folds, n_terms - start, n_terms)`. With several folds the result may be
        approximate.
        """

    def get_diagonal(self) -> np.ndarray:
        """Return one fold's diagonal in `eta`. Only boosting needs it.

        The shape is `(n_outputs, n_rows)`. The entries of rows outside the fold are arbitrary.
        """
        raise NotImplementedError(f"{type(self).__name__} has no diagonal.")

    def multiply(self, direction: np.ndarray) -> np.ndarray:
        """Multiply a change in one fold's `eta`, shaped like the diagonal, by the curvature."""
        return self.get_diagonal() * direction


class Risk(ABC):
    """A convex function of `eta`.

    A subclass implements the three abstract methods, and `select_rows` unless
    `min_sample_fraction` is one. The defaults of the traits describe a regression loss.
    """

    # The number of functions that are fitted jointly.
    n_outputs: int = 1
    # Whether a softmax couples the outputs, so that a shift common to all of them has no effect.
    is_softmax: bool = False
    # Whether the Hessian is the same at every eta.
    is_quadratic: bool = False
    # Whether the risk can decrease indefinitely as eta diverges.
    can_separate: bool = False
    # Whether the risk is a log-likelihood with no dispersion parameter, so that the variance of
    # the scores equals the curvature.
    has_fixed_dispersion: bool = False
    # Whether a perfect fit has zero risk. The regularization path then stops near zero.
    has_zero_minimum: bool = True
    # Whether eta predicts each row's outcome, so that residuals are too small in sample and should
    # be computed out of fold.
    has_row_residuals: bool = True
    # Whether a lasso must beat the penalized spline by a log-likelihood margin to be stacked.
    requires_stacking_margin: bool = False
    # The scale against which a change in the risk is measured. None selects the risk's value.
    loss_scale: float | None = None
    # The minimum inclusion probability in a row subsample. It is one for a pooled risk, whose
    # design has a row for each node and not for each observation.
    min_sample_fraction: float = 0.0
    # A constant that the risk has subtracted from eta, and that the final fit must add back.
    eta_origin: float = 0.0
    # The cap on the prior variance of a penalized-spline term if `can_separate`. Without it the
    # variance would diverge and the curvature would vanish.
    max_prior_variance: float = 4.0

    @abstractmethod
    def compute_loss_and_residuals(
        self, eta: np.ndarray, fold_weights: FoldWeights
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compute each fold's risk, and the residuals: its negative gradient in `eta`."""

    @abstractmethod
    def compute_curvature(
        self, eta: np.ndarray, fold_weights: FoldWeights, exact: bool = False
    ) -> Curvature:
        """Compute the curvature. Unless `exact`, it may be inflated for Newton's method."""

    @abstractmethod
    def build_row_scores(
        self, design: Design, terms: Terms, eta: np.ndarray, fold_weights: FoldWeights
    ) -> RowScores:
        """Build the rows' contributions to the negative gradient and the Hessian of one fold."""

    @property
    def unpenalized_outputs(self) -> np.ndarray:
        """The indices of the outputs that have unpenalized terms."""
        return np.arange(self.n_outputs, dtype=np.int32)

    def compute_initial_intercepts(self, weights: np.ndarray) -> np.ndarray:
        """Compute a starting value for the intercept of each of `unpenalized_outputs`."""
        return np.zeros(self.n_outputs)

    def find_events(self) -> list[tuple[int, np.ndarray]]:
        """Return pairs of an output and a mask of rows without which its intercept is infinite."""
        return []

    def select_rows(self, rows: np.ndarray) -> "Risk":
        """Return the risk of `rows` alone. It is never called if `min_sample_fraction` is one."""
        raise NotImplementedError(f"{type(self).__name__} does not support row subsampling.")

    def build_row_losses(
        self, eta: np.ndarray, fold_weights: FoldWeights, rows: np.ndarray
    ) -> RowLosses:
        """Build the likelihoods of `rows`, by which their missing covariates are imputed.

        A dispersion or a baseline is estimated from the one fold of `eta`, which has all rows.
        """
        raise NotImplementedError(f"{type(self).__name__} does not support imputation.")

    def get_design_weights(self, fold_weights: FoldWeights) -> np.ndarray:
        """Return the normalized weights of the design's rows that define a function's norm."""
        return fold_weights.weights[0]

    def compute_sampling_leverages(self, fold_weights: FoldWeights) -> np.ndarray | None:
        """Compute the rows' relative information for subsampling, or None if it is uniform."""
        return None

    def compute_validation_loss(
        self, eta: np.ndarray, train: FoldWeights, test: FoldWeights
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compute the risk and residuals on `test` of functions that were fitted on `train`."""
        return self.compute_loss_and_residuals(eta, test)

    def shrink_curvature(self, shrinkage: float) -> "Risk":
        """Return the risk with each row's curvature moved toward the mean by `shrinkage`.

        It applies where the curvature depends on the residual, as in a quantile loss: a flexible
        fit has too few rows per term to estimate that curvature locally.
        """
        return self

    def approximate_quadratic(self, eta: np.ndarray, fold_weights: FoldWeights) -> "Risk":
        """Return a quadratic risk with the gradient and mean curvature of one fold at `eta`.

        It applies where the curvature depends on the residual. Other risks return themselves.
        """
        return self

    def estimate_dispersion(self, eta: np.ndarray, fold_weights: FoldWeights) -> float:
        """Estimate the ratio of the variance of the scores to the mean curvature in one fold."""
        return 1.0


def get_loss_scale(risk: Risk, value: float) -> float:
    """Return the scale against which a change in `risk` from `value` is measured."""
    return abs(value) if risk.loss_scale is None else risk.loss_scale
