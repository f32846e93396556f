"""Converts binomial counts into weighted binary outcomes."""

from typing import Any

import numpy as np

from splinehal.data.frames import validate_numbers
from splinehal.estimators.context import FitContext
from splinehal.estimators.inputs import FitInputs
from splinehal.exceptions import InputError, Parameter
from splinehal.risks.families import Binomial, Family
from splinehal.utils.validation import raise_for_invalid_rows


def read_trials(
    inputs: FitInputs, column: Any, family: Family, successes: np.ndarray
) -> np.ndarray:
    """Validate and return the numbers of trials in `column`."""
    name = inputs.get_column_name("trials", column)
    if not isinstance(family, Binomial):
        raise InputError(
            (Parameter("trials"), " applies only with ", Parameter("family", "binomial"), ".")
        )
    is_used = inputs.is_used
    trials = validate_numbers(inputs.frame[name], f"The trials {name!r}", len(is_used))
    raise_for_invalid_rows(
        is_used & (trials <= 0), f"{name!r} is not positive", "Leave out rows with no trials."
    )
    raise_for_invalid_rows(
        is_used & ((successes < 0) | (successes > trials)),
        (Parameter("y"), f" is outside 0 to {name!r}"),
        ("With ", Parameter("trials"), ", ", Parameter("y"), " counts the successes."),
    )
    return trials


def separate_trials(
    context: FitContext, inputs: FitInputs, successes: np.ndarray, trials: np.ndarray
) -> tuple[FitInputs, np.ndarray]:
    """Split each row into counted failures and counted successes, and those among the folds.

    Return the new inputs, and the outcome of each of their rows, which is 0 or 1.
    """
    # An unused row becomes one failure of weight zero, since every source row must yield a row.
    counts = np.where(inputs.is_used[:, None], np.c_[trials - successes, successes], [1, 0])
    rows, y = counts.nonzero()
    allocation = inputs.allocation.split_rows(rows, counts[rows, y])
    inputs, unsplit_indices = inputs.with_allocation(allocation).split_counts(context, [y])
    return inputs, y[unsplit_indices].astype(float)
