"""One row for each observation, as the estimators that spread ties along an axis need."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from splinehal.estimators.context import FitContext
from splinehal.estimators.inputs import FitInputs


def allocate_observations(
    context: FitContext, inputs: FitInputs, outcomes: Sequence[np.ndarray]
) -> FitInputs:
    """Apply `FitInputs.allocate_rows`, and repeat counted rows so that their ties can be spread.

    If every observation then has a separate row, the folds are assigned as for an expanded table,
    so that a table of counts gives exactly the fit of its rows.
    """
    inputs = inputs.allocate_rows(context, outcomes)
    inputs = _repeat_counted_rows(inputs, context.search_config.max_repeated_rows)
    allocation = inputs.allocation
    if not np.allclose(allocation.counts[inputs.is_used], 1):
        return inputs
    # Dividing a count leaves rounding errors, which would change the sort order of equal rows.
    counts = allocation.counts.round()
    weights = np.where(allocation.weights == allocation.counts, counts, allocation.weights)
    return inputs.with_allocation(
        replace(allocation, weights=weights, counts=counts, fold_labels=None)
    )


def _repeat_counted_rows(inputs: FitInputs, max_rows: int) -> FitInputs:
    """Repeat each row in proportion to its count, up to about `max_rows` rows in total."""
    counts = inputs.allocation.counts
    count_per_repeat = max(counts.sum() / max_rows, 1)
    repeats = np.maximum(np.round(counts / count_per_repeat), 1).astype(int)
    rows = np.repeat(np.arange(len(repeats)), repeats)
    return inputs.with_allocation(inputs.allocation.split_rows(rows, 1 / repeats[rows]))
