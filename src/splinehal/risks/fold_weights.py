"""Batches of normalized row weights, which let all folds share one pass over the data."""

from functools import cached_property

import numpy as np

from splinehal.basis.terms import find_unique_rows


class FoldWeights:
    """Row weights restricted to each of several folds, and normalized to sum to one in each.

    `row_weights` has shape `(n_rows,)`. `masks` and the normalized `weights` have shape
    `(n_folds, n_rows)`. Without `masks` there is a single fold that contains every row.
    """

    def __init__(self, row_weights: np.ndarray, masks: np.ndarray | None = None) -> None:
        self.row_weights = row_weights
        self.masks = np.ones((1, len(row_weights)), bool) if masks is None else masks
        self.total_weights = self.masks @ row_weights
        self.weights = self.masks * row_weights / self.total_weights[:, None]
        self._slice_cache: dict[range, FoldWeights] = {}

    def __len__(self) -> int:
        return len(self.masks)

    def __getitem__(self, fold_slice: slice) -> "FoldWeights":
        key = range(len(self))[fold_slice]
        if key not in self._slice_cache:
            self._slice_cache[key] = FoldWeights(self.row_weights, self.masks[fold_slice])
        return self._slice_cache[key]

    def get_fold(self, fold_index: int) -> "FoldWeights":
        """Return the batch that contains only the fold `fold_index`."""
        return self[fold_index : fold_index + 1]

    @cached_property
    def row_groups(self) -> tuple[list[np.ndarray], np.ndarray]:
        """The indices of each group of rows that belong to the same folds, and the scales.

        The scales, of shape `(n_folds, n_groups)`, turn weighted sums over the groups into
        weighted means over the folds.
        """
        if len(self) == 1:
            return [np.flatnonzero(self.masks[0])], 1 / self.total_weights[:, None]
        first_rows, labels = find_unique_rows(np.packbits(self.masks, axis=0).T)
        scales = self.masks[:, first_rows] / self.total_weights[:, None]
        used_labels = np.flatnonzero(scales.any(axis=0))
        return [np.flatnonzero(labels == label) for label in used_labels], scales[:, used_labels]

    def average_over_folds(self, values: np.ndarray) -> np.ndarray:
        """Average `values`, of shape `(n_folds, ..., n_rows)`, over the folds of each row."""
        if len(self) == 1:
            return values[0]
        fold_counts = self.masks.sum(axis=0).clip(1)
        return np.einsum("l...n,ln->...n", values, self.masks) / fold_counts
