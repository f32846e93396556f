"""Cross-fitting: each row is predicted by a model that was fitted without that row's fold."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.utils.parallel import Parallel, delayed

from splinehal.causal.nuisance.pilot import predict_from_fold
from splinehal.causal.nuisance.tasks import CATEGORICAL, LearningTask, ignore_data_warnings
from splinehal.causal.study.features import stack_interventions
from splinehal.estimators.base import HALEstimator
from splinehal.exceptions import InputError, Parameter
from splinehal.utils.progress import report_progress

# The estimators that accept an input without features.
_DUMMY_TYPES = (DummyClassifier, DummyRegressor)


def run_in_parallel(calls: Iterable[Callable[[], Any]], n_jobs: int | None) -> list[Any]:
    # Arguments are bound into `calls` because joblib would scatter separate arguments to one Dask
    # worker, and lose them if that worker died.
    return Parallel(n_jobs)(delayed(call)() for call in calls)


@ignore_data_warnings()
def cross_fit(task: LearningTask, model: Any, interventions: Sequence[Any] = (None,)) -> np.ndarray:
    """Return out-of-fold predictions of `model`, or of the default model if it is None.

    The result has shape (n_classes, n_rows) for a categorical task, and otherwise
    (n_interventions, n_rows). The intervention None keeps the observed treatment.
    """
    report_progress(f"Fitting the {task.parameter.replace('_', ' ')}", finished=True)
    study = task.study
    if model is not None and task.X.columns.empty and not isinstance(model, _DUMMY_TYPES):
        # The estimator would reject an input without features, and could learn only a constant.
        task.check_model(model)
        model = None
    if model is None and not (task.X.nunique(dropna=False) > 1).any():
        # Class frequencies cannot overfit, and their variation among folds would only add noise.
        if task.family == CATEGORICAL:
            frequencies = np.bincount(task.y.astype(int), study.normalized_weights)
            return np.repeat(frequencies[:, None], study.n_rows, axis=1)
        model = task.create_constant_model()
    if model is None and _can_reuse_folds(task):
        fold_predictions = _predict_from_internal_folds(task, interventions)
    else:
        fold_predictions = _predict_from_refits(task, model, interventions)
    predictions = np.empty((len(fold_predictions[0]) * len(interventions), study.n_rows))
    for is_test, values in zip(study.test_masks, fold_predictions, strict=True):
        predictions[:, is_test] = values.reshape(-1, is_test.sum())
    if not np.isfinite(predictions).all():
        raise InputError(
            (Parameter(task.parameter), " gave predictions that are not finite."),
            "Use another estimator.",
        )
    if task.family == CATEGORICAL and len(predictions) == 1:
        return np.vstack([1 - predictions, predictions])
    return predictions


def _can_reuse_folds(task: LearningTask) -> bool:
    """Return whether each fold has a test outcome and nonconstant training outcomes."""
    has_outcome = task.has_outcome
    return all(
        has_outcome[is_test].any() and not task.is_constant(~is_test)
        for is_test in task.study.test_masks
    )


def _predict_from_internal_folds(
    task: LearningTask, interventions: Sequence[Any]
) -> list[np.ndarray]:
    """Fit the default model once, and predict from the fold fits of its cross-validation."""
    study = task.study
    splits = [
        (np.flatnonzero(~is_test), np.flatnonzero(is_test))
        for is_test in study.test_masks[:, task.has_outcome]
    ]
    model = task.create_default_model().set_params(cv=splits, n_jobs=study.options.n_jobs)
    learner = task.fit(model, task.has_outcome)
    X = learner.transform(task.X)
    return [
        predict_from_fold(learner.model, X[is_test], fold_index, study.treatment, interventions)
        for fold_index, is_test in enumerate(study.test_masks)
    ]


def _predict_from_refits(
    task: LearningTask, model: Any, interventions: Sequence[Any]
) -> list[np.ndarray]:
    if model is None:
        model = task.create_default_model()
    if isinstance(model, HALEstimator):
        model = clone(model).set_params(inference=False)
    calls = (
        partial(_fit_and_predict_fold, task, model, interventions, is_test)
        for is_test in task.study.test_masks
    )
    return run_in_parallel(calls, task.study.options.n_jobs)


def _fit_and_predict_fold(
    task: LearningTask, model: Any, interventions: Sequence[Any], is_test: np.ndarray
) -> np.ndarray:
    n_classes = int(task.y.max()) + 1 if task.family == CATEGORICAL else 2
    X_test = stack_interventions(task.X[is_test], task.study.treatment, interventions)
    if task.is_constant(~is_test):
        model = task.create_constant_model()
    return task.fit(model, ~is_test).predict_means(X_test, n_classes)
