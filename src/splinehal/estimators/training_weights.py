"""The weights and groups of `fit`, kept for averages over the same rows. They are never saved."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from splinehal.data.schema import Schema
from splinehal.estimators.inputs import FitInputs

# Fewer rows of discrete values could match training rows, in values and index, by coincidence.
_MIN_MATCHED_ROWS = 10


@dataclass(frozen=True)
class TrainingWeights:
    """An entry for each row that was passed to `fit`. Rows are recognized by their `hashes`."""

    hashes: np.ndarray
    index: pd.Index
    weights: np.ndarray
    counts: np.ndarray
    clusters: np.ndarray | None

    @classmethod
    def from_inputs(cls, inputs: FitInputs, schema: Schema) -> "TrainingWeights | None":
        """Return None if all rows are independent and have weight one."""
        weights = np.bincount(inputs.source_indices, inputs.weights)
        if inputs.clusters is None and np.allclose(weights, 1):
            return None
        first_rows = inputs.first_rows
        frame = inputs.frame.iloc[first_rows]
        clusters = None if inputs.clusters is None else inputs.clusters[first_rows]
        counts = np.bincount(inputs.source_indices, inputs.allocation.counts)
        return cls(_hash_rows(frame, schema), frame.index, weights, counts, clusters)

    def find_positions(self, frame: pd.DataFrame, schema: Schema) -> np.ndarray | None:
        """Return the training position of each row of `frame`, or None if any row is new."""
        hashes = _hash_rows(frame, schema)
        can_match_index = (
            len(frame) >= _MIN_MATCHED_ROWS
            and self.index.is_unique
            and self.index.nlevels == frame.index.nlevels
        )
        if can_match_index:
            positions = self.index.get_indexer(frame.index)
            if positions.min() >= 0 and np.array_equal(self.hashes[positions], hashes):
                return positions
        is_training_table = np.array_equal(hashes, self.hashes)
        return np.arange(len(frame)) if is_training_table else None


def _hash_rows(frame: pd.DataFrame, schema: Schema) -> np.ndarray:
    hashes = np.zeros(len(frame), np.uint64)
    for column in schema.columns:
        if column.name not in schema.input_names:
            continue
        values = frame[column.name]
        if column.kind in ("number", "boolean") and values.dtype.kind not in "mM":
            values = pd.to_numeric(values, errors="coerce").astype(float)
        column_hashes = pd.util.hash_pandas_object(values, index=False).to_numpy()
        hashes = pd.util.hash_array(hashes) + column_hashes
    return hashes
