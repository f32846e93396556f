"""Survival curves from scikit-survival, of shape (n_test_rows, n_times)."""

import numpy as np
from sksurv.ensemble import RandomSurvivalForest
from sksurv.linear_model import CoxPHSurvivalAnalysis


def _fit_and_predict_survival(model, X, y, X_test, times):
    curves = model.fit(X, y).predict_survival_function(X_test, return_array=True)
    step_indices = np.searchsorted(model.unique_times_, times, "right")
    return np.pad(curves, ((0, 0), (1, 0)), constant_values=1)[:, step_indices]


def predict_cox_survival(X, y, X_test, times):
    return _fit_and_predict_survival(
        CoxPHSurvivalAnalysis(alpha=1e-4, ties="efron"), X, y, X_test, times
    )


def predict_forest_survival(X, y, X_test, times):
    """Use a minimum leaf size of 15, as in R's randomForestSRC."""
    model = RandomSurvivalForest(200, min_samples_leaf=15, random_state=0)
    return _fit_and_predict_survival(model, X, y, X_test, times)
