"""Creates HAL estimators for a study, and fits them to its rows.

A study has already merged duplicate rows, so the estimators are given its rows. A pseudo-outcome
is a function of the data: independent rows with equal discrete data also have equal
pseudo-outcomes, and `fit` would detect them as duplicates.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from splinehal.causal.nuisance.pilot import PilotClassifier, PilotRegressor
from splinehal.causal.study.sample import Study
from splinehal.estimators.regression.base import MeanEstimator
from splinehal.selection.row_allocation import RowAllocation


def create_default_model(study: Study, X: pd.DataFrame, family: str | None) -> MeanEstimator:
    """Create the default nuisance model of `X`, which is a classifier if `family` is None."""
    has_treatment_interactions = study.treatment in X and X.shape[1] > 1
    params: dict[str, Any] = {
        "terms": _build_interaction_terms(study.treatment) if has_treatment_interactions else None,
        "inference": False,
        "random_state": study.options.random_state,
    }
    if family is None:
        return PilotClassifier(**params)
    return PilotRegressor(family=family, **params)


def _build_interaction_terms(treatment: str) -> str | None:
    """Return a formula in which `treatment` interacts with every column, and those with each other.

    The result is None if the name contains every quote character.
    """
    for quote in "`\"'":
        if quote not in treatment:
            return f"h({quote}{treatment}{quote}, .) + h(.)"
    return None


def fit_hal(model: Any, study: Study, X: pd.DataFrame, y: Any, mask: np.ndarray) -> None:
    """Fit `model` to the study rows in `mask`, with their weights, counts and clusters."""
    sampling = study.sampling
    weights = sampling.weights[mask]
    groups = None if sampling.clusters is None else sampling.clusters[mask]
    model.set_params(weight_type=study.options.weight_type)
    # `fit_allocated_rows` would bypass a `fit` method that a user's subclass overrides.
    has_built_in_fit = model.fit.__module__.startswith("splinehal.")
    if isinstance(model, MeanEstimator) and has_built_in_fit:
        indices = np.arange(mask.sum())
        allocation = RowAllocation(indices, weights, study.counts[mask], indices)
        model.fit_allocated_rows(X[mask], y[mask], weights, groups, allocation)
    else:
        model.fit(X[mask], y[mask], weights, groups)


def fit_hal_to_input_rows(
    model: MeanEstimator, study: Study, columns: list[str], y: np.ndarray
) -> None:
    """Fit `model` to `y`, given by study row, so that its row-level results are by input row."""
    row_map = study.row_map
    clusters = study.sampling.clusters
    first_rows = row_map.first_study_rows
    allocation = replace(row_map.allocation, fold_labels=None)
    allocated_outcomes = y[first_rows][allocation.source_indices]
    allocated_outcomes[row_map.is_study_row] = y
    groups = None if clusters is None else clusters[first_rows]
    X = row_map.restore_rows(study.frame[columns])
    model.set_params(weight_type=study.options.weight_type)
    model.fit_allocated_rows(
        X, y[first_rows], row_map.input_weights, groups, allocation, allocated_outcomes
    )
