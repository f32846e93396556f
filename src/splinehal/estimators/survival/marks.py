"""Fits the density of the numeric marks of events, which is a separate factor of the likelihood."""

import numpy as np
import pandas as pd

from splinehal.data.schema import Schema
from splinehal.estimators.context import FitContext
from splinehal.estimators.density.conditional import HALConditionalDensity
from splinehal.estimators.inputs import FitInputs
from splinehal.estimators.survival.events import EventHistory
from splinehal.estimators.survival.fit import TIME
from splinehal.exceptions import InputError, RowError, join_sentences
from splinehal.model.fitted_model import FittedModel
from splinehal.selection.settings import is_integer_in_range

# The parameters of the hazard that also apply to the density of the marks.
_INHERITED_PARAMETERS = ("inference", "weight_type", "missing", "random_state", "n_jobs")


def fit_mark_density(
    context: FitContext, inputs: FitInputs, history: EventHistory, hazard_schema: Schema
) -> FittedModel:
    """Fit the density of the marks given the hazard's covariates, the time and any cause."""
    assert history.marks is not None
    names = [column.name for column in hazard_schema.columns if column.name != TIME]
    X = inputs.frame[names].assign(**{TIME: history.exit})
    if history.cause_labels is not None:
        X["cause"] = pd.Categorical(history.cause_labels)
    y = pd.Series(np.nan_to_num(history.marks), name="mark")
    params = {name: context.params[name] for name in _INHERITED_PARAMETERS}
    if is_integer_in_range(context.params["cv"], 0):
        params["cv"] = context.params["cv"]
    estimator = HALConditionalDensity(**params).use_configs_of(context)
    try:
        return estimator.fit(X, y, inputs.weights * history.is_event, inputs.clusters).model_
    except InputError as error:
        message = join_sentences("The marks of the events cannot be fitted.", error.message)
        if isinstance(error, RowError):
            raise RowError(message, error.positions, error.hint) from None
        raise InputError(message, error.hint) from None
