"""Evaluates a fitted density that is a product of conditional factors, by the chain rule.

In each function, `table` has the model's columns in the order of the factors.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from splinehal.estimators.density.inference import DensityQuery, linearize_target
from splinehal.estimators.density.predict import (
    StandardizedQuery,
    draw_quantile_levels,
    make_unconditional_query,
    predict_target,
)
from splinehal.inference.config import InferenceConfig
from splinehal.inference.linearization import LinearizedEstimate
from splinehal.inference.validation import get_inference
from splinehal.model.details import DensityDetails
from splinehal.model.fitted_model import FittedModel

# The number of rows that are linearized together, which bounds the memory of their gradients.
_BATCH_SIZE = 512


def compute_chain_log_density(model: FittedModel, table: pd.DataFrame) -> np.ndarray:
    log_factors = [
        predict_target(factor, query, "pdf") for factor, query in _iter_queries(model, table)
    ]
    return np.sum(log_factors, axis=0)


def evaluate_chain_cells(model: FittedModel, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the log density at each row, and the volume of the cell that contains the row."""
    log_factors = []
    cell_widths = []
    for factor, query in _iter_queries(model, table):
        standardized = StandardizedQuery.from_query(factor, query)
        log_factors.append(standardized.predict_target("pdf"))
        cell_widths.append(standardized.compute_cell_widths())
    return np.sum(log_factors, axis=0), np.prod(cell_widths, axis=0)


def sample_chain(model: FittedModel, n_draws: int, rng: np.random.RandomState) -> np.ndarray:
    """Draw an array of shape (n_columns, n_draws), by inverse transform sampling of each factor."""
    names = [column.name for column in model.schema.columns]
    # Each column holds quantile levels until the draws of its factor replace them.
    table = pd.DataFrame(draw_quantile_levels(rng, (n_draws, len(names))), columns=names)
    for index, (factor, query) in enumerate(_iter_queries(model, table)):
        table.iloc[:, index] = predict_target(factor, query, "quantile")
    return table.to_numpy().T


def linearize_chain_log_density(
    model: FittedModel, table: pd.DataFrame, config: InferenceConfig
) -> Iterator[LinearizedEstimate]:
    """Yield the linearized log density in batches of rows.

    The errors of the factors are independent, since the likelihood factorizes in the same way.
    """
    for start in range(0, len(table), _BATCH_SIZE):
        estimates = []
        for factor, query in _iter_queries(model, table.iloc[start : start + _BATCH_SIZE]):
            working_model = get_inference(factor).middle_working_model
            batches = linearize_target(factor, working_model, query, "pdf", config)
            estimates.append(LinearizedEstimate.from_batches(batches))
        total = estimates[0]
        for other in estimates[1:]:
            total = total.add_independent_error(other, np.ones(len(other.estimate)), other.estimate)
        yield total


def _iter_queries(
    model: FittedModel, table: pd.DataFrame
) -> Iterator[tuple[FittedModel, DensityQuery]]:
    """Yield each factor with its query. `table` is read lazily, as `sample_chain` requires."""
    for index, factor in enumerate(model.get_details(DensityDetails).conditional_factors):
        y = table.iloc[:, index].to_numpy()
        if index == 0:
            yield factor, make_unconditional_query(factor, y)
        else:
            yield factor, DensityQuery(table.iloc[:, :index], y, np.arange(len(y)))
