"""The sample that an estimand analyzes, with its weights, clusters and cross-fitting folds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from splinehal.causal.study.features import encode_numeric, learn_schema
from splinehal.causal.study.options import StudyOptions
from splinehal.causal.study.row_map import RowMap
from splinehal.data.schema import Schema
from splinehal.exceptions import InputError, Parameter
from splinehal.inference.sampling import SamplingDesign
from splinehal.selection.duplicates import encode_ranks
from splinehal.selection.folds import assign_folds
from splinehal.utils.linalg import TINY


@dataclass(frozen=True)
class Study:
    """A validated table and the roles of its columns.

    The rows of `frame` are independent, which `row_map` relates to the user's usable rows
    in `input_frame`.
    """

    frame: pd.DataFrame
    input_frame: pd.DataFrame
    row_map: RowMap
    outcome: str
    treatment: str
    covariates: list[str]
    sampling: SamplingDesign
    options: StudyOptions

    @property
    def n_rows(self) -> int:
        return len(self.frame)

    @property
    def predictors(self) -> pd.DataFrame:
        """The treatment and the covariates."""
        return self.frame[[self.treatment, *self.covariates]]

    @cached_property
    def normalized_weights(self) -> np.ndarray:
        """The row weights, scaled to sum to one."""
        return self.sampling.weights / self.sampling.weights.sum()

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of independent observations in each row. Merged duplicates count once."""
        return self.row_map.allocation.counts[self.row_map.is_study_row]

    @cached_property
    def unit_indices(self) -> np.ndarray:
        """The independent unit of each row: its cluster, or without clusters the row itself."""
        clusters = self.sampling.clusters
        return np.arange(self.n_rows) if clusters is None else clusters

    @cached_property
    def n_effective_units(self) -> float:
        return float(self.compute_effective_units(np.ones((1, self.n_rows)))[0])

    @cached_property
    def schema(self) -> Schema:
        """The encoding of the covariates."""
        return learn_schema(self.frame[self.covariates], self.sampling.weights, self.counts)

    @cached_property
    def numeric_covariates(self) -> pd.DataFrame:
        """The covariates, one-hot encoded and imputed."""
        return encode_numeric(self.frame, self.schema)

    @cached_property
    def test_masks(self) -> np.ndarray:
        """The test rows of each fold, of shape (n_folds, n_rows).

        Folds are stratified by the treatment, and never by the outcome.
        """
        options = self.options
        clusters = self.sampling.clusters
        fold_labels = self.row_map.allocation.fold_labels
        if fold_labels is not None:
            fold_labels = fold_labels[self.row_map.is_study_row]
            return fold_labels == np.unique(fold_labels)[:, None]
        n_units = self.unit_indices.max() + 1
        if n_units < options.cv:
            unit_name = "row" if clusters is None else "cluster"
            raise InputError(
                f"{n_units} {unit_name}(s) cannot make {options.cv} folds.",
                ("Add data, or lower ", Parameter("cv"), "."),
            )
        names = [self.treatment, self.outcome]
        if options.event is not None:
            names.append(str(options.event))
        ranks = [encode_ranks(self.frame[name])[0] for name in names]
        values = self.numeric_covariates.to_numpy().T
        tie_breakers = np.vstack([*ranks, self.sampling.weights])
        return assign_folds(
            options.cv, values, tie_breakers, clusters, options.random_state, ranks[0]
        )

    def encode_strata(self, names: list[str], max_distinct: int) -> list[np.ndarray]:
        """Return the integer codes of each discrete covariate among `names`.

        A covariate is discrete if it is a category or has at most `max_distinct` values.
        """
        strata = []
        for column in self.schema.columns:
            if column.name in names:
                codes = pd.factorize(self.frame[column.name], use_na_sentinel=False)[0]
                if column.kind == "category" or codes.max() < max_distinct:
                    strata.append(codes)
        return strata

    def compute_effective_units(self, weights: np.ndarray) -> np.ndarray:
        """Compute Kish's effective number of independent units for each set of `weights`.

        `weights` has shape (n_sets, n_rows), and multiplies the weights of the study.
        """
        unit_weights = self.sampling.aggregate_by_unit(weights * self.normalized_weights)
        totals = weights @ self.normalized_weights
        return totals**2 / np.vecdot(unit_weights, unit_weights).clip(TINY)
