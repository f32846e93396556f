"""Fast HAL fits for nuisance models, whose cross-validation fits also serve as a cross-fit."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from splinehal.basis.design.base import Design
from splinehal.basis.terms import Spline
from splinehal.estimators.regression.base import MeanEstimator
from splinehal.estimators.regression.classifier import HALClassifier
from splinehal.estimators.regression.diagnostics import compute_means
from splinehal.estimators.regression.regressor import HALRegressor
from splinehal.model.details import MeanDetails
from splinehal.model.fitted_model import FittedModel


class PilotRegressor(HALRegressor):
    """A regressor that tries fewer candidates, and keeps the fit of each fold."""

    is_pilot = True


class PilotClassifier(HALClassifier):
    """A classifier that tries fewer candidates, and keeps the fit of each fold."""

    is_pilot = True


def predict_from_fold(
    estimator: MeanEstimator,
    X: pd.DataFrame,
    fold_index: int,
    treatment: str,
    interventions: Sequence[Any],
) -> np.ndarray:
    """Predict from the cross-validation fit of a pilot `estimator` that excluded `fold_index`.

    The column `treatment` is set to each of `interventions`, where None keeps its observed values.
    The result has shape (n_outputs, n_interventions * n_rows).
    """
    model = estimator.model_
    fold_fits = estimator.fold_fits_
    details = model.get_details(MeanDetails)
    spline = fold_fits.build_spline(fold_index)
    etas = _iter_intervention_etas(model, spline, X, treatment, interventions)
    return np.hstack(
        [compute_means(fold_fits.eta_origin + eta, model.link, details) for eta in etas]
    )


def _iter_intervention_etas(
    model: FittedModel,
    spline: Spline,
    X: pd.DataFrame,
    treatment: str,
    interventions: Sequence[Any],
) -> Iterator[np.ndarray]:
    """Yield `spline` under each intervention. Only the terms with `treatment` are reevaluated."""
    schema = model.schema
    values = schema.encode(X).values
    observed_eta = Design(values).evaluate(spline, model.n_outputs)
    if all(intervention is None for intervention in interventions):
        yield from (observed_eta for _ in interventions)
        return
    variable = schema.get_column_index(treatment, "treatment")
    term_indices = np.flatnonzero(spline.terms.has_variable(variable))
    treatment_spline = Spline(spline.terms[term_indices], spline.coef[term_indices])
    covariate_eta = observed_eta - Design(values).evaluate(treatment_spline, model.n_outputs)
    for intervention in interventions:
        if intervention is None:
            yield observed_eta
        else:
            values[variable] = schema.encode(X.iloc[:1], {treatment: intervention}).values[variable]
            yield covariate_eta + Design(values).evaluate(treatment_spline, model.n_outputs)
