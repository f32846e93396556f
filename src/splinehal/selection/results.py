"""The results that a learner returns."""

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

import numpy as np

from splinehal.basis.design.base import Design
from splinehal.basis.eigenbasis import SmoothComponent
from splinehal.basis.terms import Spline
from splinehal.model.fitted_model import TIME_LIMIT_STATUS, Certificate
from splinehal.selection.components import Importances
from splinehal.solver.ridge import RidgeFit


class CandidateStatus(Enum):
    """How the cross-validation of a candidate ended. The values are labels in `cv_results_`."""

    COMPLETE = "complete"
    PRUNED = "dropped"
    AT_SIZE_LIMIT = "stopped at the size limit"
    AT_TIME_LIMIT = TIME_LIMIT_STATUS
    NOT_VALIDATED = "not cross-validated"


class SmoothFit(NamedTuple):
    """The `components` of a penalized spline, the `importances` that chose them, and their fit."""

    components: list[SmoothComponent]
    importances: Importances
    ridge_fit: RidgeFit


@dataclass(frozen=True)
class FullSampleFit:
    """A function fitted to all rows.

    `is_separated` is whether the unpenalized optimum is infinite, as with separable classes.
    `penalized_norm` is the weighted L1 norm of the coefficients, for an unrelaxed lasso.
    A learner whose terms are slow to evaluate
    provides its values at the rows as `eta`, of shape (n_outputs, n_rows).
    """

    spline: Spline
    certificate: Certificate
    alpha: float | None = None
    is_separated: bool = False
    penalized_norm: float | None = None
    eta: np.ndarray | None = None
    smooth_fit: SmoothFit | None = None

    def compute_eta(self, design: Design, n_outputs: int) -> np.ndarray:
        """Return the values at the training rows, which `design` must hold."""
        return design.evaluate(self.spline, n_outputs) if self.eta is None else self.eta


class PathCheckpoint(NamedTuple):
    """The state of a regularization path after one step.

    `n_terms` is a mean over the folds, and `best_risk` is the lowest validation risk so far.
    `last_improvement` is the decrease in validation risk at this step, and may be negative.
    """

    n_terms: float
    best_risk: float
    last_improvement: float


@dataclass(frozen=True)
class CrossValidationResult:
    """Each fold's validation risk, linear predictor and spline at the best `alpha`.

    `path` has the columns alpha, risk and number of terms, with a row for each step. `checkpoints`
    are the states at which the path was tested for pruning.
    """

    fold_risks: np.ndarray
    eta: np.ndarray
    splines: list[Spline]
    alpha: float | None = None
    status: CandidateStatus = CandidateStatus.COMPLETE
    path: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))
    checkpoints: tuple[PathCheckpoint, ...] = ()

    @property
    def n_terms(self) -> float:
        """The mean number of nonzero coefficients over the folds."""
        return float(np.mean([np.count_nonzero(spline.coef) for spline in self.splines]))
