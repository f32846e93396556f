"""A prediction problem on the rows of a study, and the fit of any scikit-learn estimator to it."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.utils.validation import has_fit_parameter

from splinehal.causal.nuisance import hal
from splinehal.causal.study.features import encode_numeric, impute_unknown_values, learn_schema
from splinehal.causal.study.sample import Study
from splinehal.estimators.base import HALEstimator
from splinehal.exceptions import DataWarning, InputError, Parameter

# The `family` of a task whose `y` holds class codes, counted from zero.
CATEGORICAL = "categorical"
# For an estimator without sample_weight, counted rows are repeated up to this total.
_MAX_REPEATED_ROWS = 1_000_000


@contextmanager
def ignore_data_warnings() -> Iterator[None]:
    """Suppress warnings about a fold or a pseudo-outcome, which are not about the user's table."""
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        yield


@dataclass(frozen=True)
class FittedLearner:
    """A fitted `model`, and the function that converts a table to its input."""

    model: Any
    transform: Callable[[pd.DataFrame], pd.DataFrame]

    def predict_means(self, X: pd.DataFrame, n_classes: int = 2) -> np.ndarray:
        """Return means or class probabilities, of shape (n_outputs, n_rows).

        With two classes, the only output is the probability of the second.
        """
        if not is_classifier(self.model):
            return np.reshape(self.model.predict(self.transform(X)), (1, -1))
        probabilities = np.zeros((n_classes, len(X)))
        probabilities[self.model.classes_] = self.model.predict_proba(self.transform(X)).T
        return probabilities[1:] if n_classes == 2 else probabilities


@dataclass(frozen=True)
class LearningTask:
    """The prediction of `y`, which is NaN where it is missing, from the columns of `X`.

    `family` is that of a mean, or `CATEGORICAL`. `parameter` is the name of the argument that
    supplies the model, such as "outcome_model".
    """

    study: Study
    parameter: str
    X: pd.DataFrame
    y: np.ndarray
    family: str

    @property
    def has_outcome(self) -> np.ndarray:
        return ~np.isnan(self.y)

    @property
    def is_classification(self) -> bool:
        if self.family == "binomial":
            return bool(np.isin(self.y[self.has_outcome], (0, 1)).all())
        return self.family == CATEGORICAL

    def is_constant(self, mask: np.ndarray) -> bool:
        """Return whether the rows in `mask` have fewer than two distinct outcomes."""
        outcomes = self.y[mask & self.has_outcome]
        return bool((outcomes == outcomes[:1]).all())

    def create_constant_model(self) -> DummyClassifier | DummyRegressor:
        return DummyClassifier() if self.family == CATEGORICAL else DummyRegressor()

    def create_default_model(self) -> HALEstimator:
        family = None if self.is_classification else self.family
        return hal.create_default_model(self.study, self.X, family)

    def fit(self, model: Any, mask: np.ndarray) -> FittedLearner:
        """Fit a clone of `model` to the rows in `mask` that have an outcome."""
        self.check_model(model)
        model = clone(model)
        mask = mask & self.has_outcome
        y = np.nan_to_num(self.y).astype(int) if is_classifier(model) else self.y
        if isinstance(model, HALEstimator):
            hal.fit_hal(model, self.study, self.X, y, mask)
            impute = partial(
                impute_unknown_values, X_train=self.X[mask], schema=model.model_.schema
            )
            return FittedLearner(model, impute)
        schema = learn_schema(self.X, self.study.sampling.weights, self.study.counts)
        encode = partial(encode_numeric, schema=schema)
        indices, fit_params = self._apply_weights(model, np.flatnonzero(mask))
        model.fit(encode(self.X.iloc[indices]), y[indices], **fit_params)
        return FittedLearner(model, encode)

    def _apply_weights(self, model: Any, indices: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        """Return the training rows and the keywords of `fit` that convey the study's weights."""
        sampling = self.study.sampling
        options = self.study.options
        # A penalty is relative to the total weight, which must be the number of observations.
        scaled_weights = sampling.weights * (
            sampling.frequency_weights.sum() / sampling.weights.sum()
        )
        if np.allclose(scaled_weights, 1):
            return indices, {}
        if has_fit_parameter(model, "sample_weight"):
            return indices, {"sample_weight": scaled_weights[indices]}
        repeats = sampling.weights.round()
        are_counts = options.weights is None or options.weight_type == "frequency"
        are_integers = np.allclose(repeats, sampling.weights)
        if are_counts and are_integers and repeats.sum() <= _MAX_REPEATED_ROWS:
            return np.repeat(indices, repeats[indices].astype(int)), {}
        message = f"{self.parameter} takes no sample_weight, so it is fitted without weights."
        warnings.warn(message, stacklevel=3)
        return indices, {}

    def check_model(self, model: Any) -> None:
        """Raise an InputError unless `model` is an estimator of the type that `y` needs."""
        parameter = Parameter(self.parameter)
        if isinstance(model, type) or not (hasattr(model, "fit") and hasattr(model, "get_params")):
            raise InputError((parameter, f" must be a scikit-learn estimator, not {model!r}."))
        if is_classifier(model) and not self.is_classification:
            raise InputError((parameter, " predicts a number here, so it must be a regressor."))
        needs_probabilities = self.family == CATEGORICAL or is_classifier(model)
        if needs_probabilities and not hasattr(model, "predict_proba"):
            raise InputError((parameter, " must be a classifier that has predict_proba."))
