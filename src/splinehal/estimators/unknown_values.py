"""Evaluates queries at rows with a level or a missing value that did not occur in training."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from splinehal.data.columns import Column
from splinehal.data.imputation import (
    MAX_COMPLETIONS,
    Completions,
    complete_rows,
    describe_unknown_values,
    find_unknown_values,
)
from splinehal.exceptions import Parameter, RowError
from splinehal.inference.mixtures import mix_intervals
from splinehal.model.fitted_model import FittedModel
from splinehal.utils.validation import map_row_positions, warn_of_rows

# The number of completed rows in one batch, which bounds the memory of a prediction.
_BATCH_SIZE = 2**18


@dataclass(frozen=True)
class UnknownValueHandler:
    """Averages results over the training distribution of each unknown value.

    Unless `allows_unknown`, every unknown value is left for the encoder to reject. Unless
    `allows_missing`, so is a missing value in a column that had none in training.
    """

    model: FittedModel
    allows_unknown: bool
    allows_missing: bool

    def complete_rows(self, frame: pd.DataFrame, subjects: np.ndarray | None = None) -> Completions:
        """Expand each row with unknown values into its likely completions, with a warning."""
        return self._build_completions(frame, self._find_and_warn(frame), subjects)

    def predict(self, table: Any, predict_rows: Callable[[Any], np.ndarray]) -> np.ndarray:
        """Apply `predict_rows`, which maps a table to an array whose first axis is the rows."""
        try:
            return predict_rows(table)
        except RowError:
            frame = self.model.schema.validate_frame(table)
            masks = self._find_and_warn(frame)
            if not masks:
                raise
        is_unknown = np.any(list(masks.values()), axis=0)
        batch_indices = np.cumsum(np.where(is_unknown, MAX_COMPLETIONS, 1)) // _BATCH_SIZE
        batch_starts = np.flatnonzero(np.diff(batch_indices)) + 1
        results = []
        for rows in np.split(np.arange(len(frame)), batch_starts):
            batch_masks = {column: mask[rows] for column, mask in masks.items()}
            with map_row_positions(rows):
                completions = self._build_completions(frame.iloc[rows], batch_masks)
                with map_row_positions(completions.sources):
                    results.append(completions.average(predict_rows(completions.frame)))
        return np.concatenate(results)

    def compute_intervals(
        self,
        frame: pd.DataFrame,
        tabulate_rows: Callable[[pd.DataFrame], pd.DataFrame],
        level: float,
    ) -> pd.DataFrame:
        """Apply `tabulate_rows`, which returns the same number of intervals for each row."""
        completions = self.complete_rows(frame)
        with map_row_positions(completions.sources):
            return mix_intervals(tabulate_rows(completions.frame), completions, level)

    def _find_and_warn(self, frame: pd.DataFrame) -> dict[Column, np.ndarray]:
        """Return the mask of unknown values of each column that has any, and warn of those rows."""
        if not self.allows_unknown:
            return {}
        schema = self.model.schema
        columns = [column for column in schema.columns if column.name in schema.input_names]
        masks = find_unknown_values(frame, columns, self.allows_missing)
        if masks:
            hint = (
                "Results there are averaged over the training values. To refuse such rows, set ",
                Parameter("handle_unknown", "error"),
                ".",
            )
            is_unknown = np.any(list(masks.values()), axis=0)
            warn_of_rows(is_unknown, describe_unknown_values(frame, masks), hint)
        return masks

    def _build_completions(
        self,
        frame: pd.DataFrame,
        masks: dict[Column, np.ndarray],
        subjects: np.ndarray | None = None,
    ) -> Completions:
        if not masks:
            return Completions.from_complete(frame)
        # The marginals of the missing-value indicators follow those of the columns.
        pairs = zip(self.model.schema.columns, self.model.marginals, strict=False)
        distributions = {
            column: (marginal.support, marginal.mass[marginal.mass > 0])
            for column, marginal in pairs
        }
        return complete_rows(frame, masks, distributions, subjects)
