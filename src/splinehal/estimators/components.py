"""The base class of estimators that have an ANOVA decomposition and averages over rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from splinehal.data.alignment import check_alignment
from splinehal.data.frames import encode_clusters, validate_weights
from splinehal.estimators.arguments import resolve_column_names
from splinehal.estimators.base import HALEstimator
from splinehal.estimators.docstrings import insert_shared_docs
from splinehal.estimators.fit_result import FitResult
from splinehal.estimators.training_weights import TrainingWeights
from splinehal.exceptions import DataWarning, InputError, Parameter, Phrase
from splinehal.inference.anova_table import build_anova_table
from splinehal.inference.averages import Population
from splinehal.inference.imputation.population import draw_missing_values
from splinehal.inference.intervals import ConfidenceSpec
from splinehal.inference.sampling import SamplingDesign
from splinehal.utils.validation import map_row_positions, warn_caller

# The limit on the subgroups of `by`. More suggest a continuous column.
_MAX_SUBGROUPS = 200


class ComponentEstimator(HALEstimator):
    """An estimator whose function can be decomposed into components, and averaged over rows."""

    _training_weights: TrainingWeights | None = None

    def _set_fit_result(self, result: FitResult) -> None:
        super()._set_fit_result(result)
        self._training_weights = result.training_weights

    @property
    def importances_(self) -> pd.DataFrame:
        """The importance of each column, and the change in the fit between two of its values."""
        importances = self._model.metadata.importances
        assert importances is not None
        return importances.copy()

    @insert_shared_docs
    def anova(
        self,
        X: Any = None,
        *,
        measure: str = "empirical",
        level: float = 0.95,
        simultaneous: bool | str = True,
    ) -> pd.DataFrame:
        """Decompose the fitted function into main effects and interactions.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_features), default=None
            The rows at which to evaluate the components. None uses a grid.
        {anova_options}

        Returns
        -------
        {anova_table}
        """
        model = self._model
        encoded = None
        if X is not None:
            encoded = self._encode_table(X)
            # A component is constant outside the training range, even in a linear column.
            linear_indices = list(model.schema.linear_indices)
            encoded.values[linear_indices] = encoded.values[linear_indices].clip(0, 1)
        confidence = ConfidenceSpec(level, simultaneous)
        return build_anova_table(model, encoded, measure, confidence, self.inference_config)

    def _read_frame(self, X: Any, by: Any = None) -> tuple[pd.DataFrame, list[str]]:
        """Validate `X`, which may also contain the columns in `by`. Return it and their names."""
        schema = self._model.schema
        subgroup_names = resolve_column_names(by, schema.input_names, "by")
        schema = replace(schema, ignored_names=(*schema.ignored_names, *subgroup_names))
        frame = schema.validate_frame(X, type(self).__name__)
        for name in subgroup_names:
            if name not in frame:
                raise InputError(
                    (
                        Parameter("by"),
                        " takes names of columns of ",
                        Phrase.COVARIATE_TABLE,
                        f", and {name!r} is not one.",
                    )
                )
        return frame, subgroup_names

    def _read_sampling_design(
        self, frame: pd.DataFrame, sample_weight: Any, groups: Any
    ) -> SamplingDesign:
        """Validate `sample_weight` and `groups`, which default to those of `fit` on its rows."""
        n_rows = len(frame)
        counts = np.ones(n_rows)
        stored = self._training_weights
        positions = None if stored is None else stored.find_positions(frame, self._model.schema)
        if stored is not None and positions is not None:
            if sample_weight is None and stored.weights[positions].any():
                sample_weight = stored.weights[positions]
                counts = stored.counts[positions]
            if groups is None and stored.clusters is not None:
                groups = stored.clusters[positions]
        elif sample_weight is None and n_rows > 1 and self._model.metadata.is_weighted:
            message = "The model was fitted with weights, but these rows are averaged without any."
            hint = (
                "Pass ",
                Parameter("sample_weight"),
                " for them, or an array of ones if that is intended.",
            )
            warn_caller(DataWarning(message, hint))
        return SamplingDesign(
            validate_weights(sample_weight, n_rows),
            self.weight_type == "frequency",
            encode_clusters(groups, n_rows),
            counts,
        )

    def _build_population(
        self, frame: pd.DataFrame, subgroup_names: list[str], sample_weight: Any, groups: Any
    ) -> Population:
        """Build the weighted rows of an average, one for each completion of unknown values."""
        check_alignment(frame, sample_weight=sample_weight, groups=groups)
        sampling = self._read_sampling_design(frame, sample_weight, groups)
        used_rows = np.flatnonzero(sampling.weights > 0)
        if len(used_rows) < len(frame):
            frame = frame.iloc[used_rows]
        subgroups, subgroup_indices = _find_subgroups(frame, subgroup_names)
        with map_row_positions(used_rows):
            completions = self._unknown_value_handler.complete_rows(frame)
            with map_row_positions(completions.sources):
                indices, fractions, imputed = draw_missing_values(
                    self._model, completions, self.inference_config
                )
        sources = completions.sources[indices]
        rows = used_rows[sources]
        probabilities = imputed.probabilities * fractions
        completed_sampling = SamplingDesign(
            sampling.weights[rows] * probabilities,
            sampling.is_frequency,
            None if sampling.clusters is None else sampling.clusters[rows],
            sampling.frequency_weights[rows] * probabilities,
        )
        return Population(imputed, completed_sampling, subgroups, subgroup_indices[sources])


def _find_subgroups(frame: pd.DataFrame, names: list[str]) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the distinct combinations of the columns `names`, and each row's index among them."""
    if not names:
        return pd.DataFrame(index=[0]), np.zeros(len(frame), int)
    subgroup_indices = frame.groupby(names, dropna=False, observed=True).ngroup().to_numpy()
    if subgroup_indices.max() >= _MAX_SUBGROUPS:
        raise InputError(
            (Parameter("by"), f" makes more than {_MAX_SUBGROUPS} subgroups."),
            "Cut the column into bins first.",
        )
    first_rows = np.unique(subgroup_indices, return_index=True)[1]
    return frame[names].iloc[first_rows], subgroup_indices
