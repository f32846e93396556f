"""The result that a model family returns to the fit pipeline."""

from dataclasses import dataclass

import pandas as pd

from splinehal.estimators.fold_fits import FoldFits
from splinehal.estimators.training_weights import TrainingWeights
from splinehal.model.fitted_model import FittedModel
from splinehal.selection.super_learner import SelectionResult


@dataclass(frozen=True)
class FitResult:
    """A fitted `model`, and the by-products of its fit, which are never saved."""

    model: FittedModel
    # The selections in `model`, whose convergence and separation warnings the pipeline issues.
    selections: tuple[SelectionResult, ...]
    training_weights: TrainingWeights | None = None
    out_of_fold: pd.DataFrame | None = None
    fold_fits: FoldFits | None = None
