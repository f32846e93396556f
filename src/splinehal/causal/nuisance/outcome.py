"""Models of the mean outcome and of its missingness, given treatment and covariates."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from splinehal.causal.nuisance.crossfit import cross_fit
from splinehal.causal.nuisance.tasks import LearningTask
from splinehal.causal.study.responses import Response
from splinehal.causal.study.sample import Study


def create_outcome_task(study: Study, response: Response) -> LearningTask:
    return LearningTask(study, "outcome_model", study.predictors, response.y, response.family)


def estimate_outcome_means(
    study: Study, response: Response, interventions: Sequence[Any]
) -> np.ndarray:
    """Cross-fit the conditional mean outcome, of shape (n_interventions, n_rows)."""
    task = create_outcome_task(study, response)
    return cross_fit(task, study.options.outcome_model, interventions)


def estimate_nonmissing_probabilities(
    study: Study, response: Response, interventions: Sequence[Any]
) -> np.ndarray:
    """Cross-fit the probability of an observed outcome, of shape (n_interventions, n_rows)."""
    if response.has_outcome.all():
        return np.ones((len(interventions), study.n_rows))
    y = response.has_outcome.astype(float)
    task = LearningTask(study, "missingness_model", study.predictors, y, "binomial")
    return cross_fit(task, study.options.missingness_model, interventions).clip(0, 1)
