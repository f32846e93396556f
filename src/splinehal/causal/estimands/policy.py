"""A treatment policy, from models of the effect of each level against the first."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from splinehal.basis.marginals import Marginal
from splinehal.causal.nuisance.tasks import FittedLearner, LearningTask
from splinehal.causal.study.features import learn_schema
from splinehal.data.columns import Column
from splinehal.data.frames import has_column_names, validate_frame
from splinehal.data.imputation import (
    Completions,
    Distribution,
    complete_rows,
    describe_unknown_values,
    find_unknown_values,
)
from splinehal.data.schema import Schema
from splinehal.exceptions import InputError, format_list
from splinehal.utils.validation import map_row_positions, warn_of_rows


@dataclass(frozen=True)
class Policy:
    """Selects the level with the largest predicted effect. A tie goes to the earlier level.

    `effect_learners` has one model for each of `levels` after the first. `schema` and
    `distributions` describe the modifiers in training.
    """

    levels: list[Any]
    effect_learners: list[FittedLearner]
    schema: Schema
    distributions: dict[Column, Distribution]

    @classmethod
    def from_tasks(
        cls, tasks: list[LearningTask], model: Any, is_train: np.ndarray, levels: list[Any]
    ) -> "Policy":
        """Fit `model` to the rows `is_train` of each task. The tasks share their modifiers."""
        X = tasks[0].X
        study = tasks[0].study
        weights = study.sampling.weights
        schema = learn_schema(X, weights, study.counts)
        distributions = {}
        for column, values in zip(schema.columns, schema.encode(X).values, strict=False):
            marginal = Marginal.from_values(
                values, weights, column.kind == "category", study.counts
            )
            distributions[column] = (marginal.values, marginal.mass)
        return cls(levels, [task.fit(model, is_train) for task in tasks], schema, distributions)

    def select_arms(self, X: pd.DataFrame) -> np.ndarray:
        """Return the index in `levels` of the treatment for each row of validated modifiers."""
        return self._predict_effects(X).argmax(axis=1)

    def predict(self, data: Any) -> np.ndarray:
        """Validate a user's table, and return the level for each of its rows."""
        modifiers = list(self.schema.input_names)
        frame = (
            validate_frame(data)
            if has_column_names(data)
            else self.schema.validate_frame(data, "the rule")
        )
        missing_names = [name for name in modifiers if name not in frame]
        if missing_names:
            raise InputError(
                f"The table lacks the modifier {format_list(missing_names)}.", "Add it."
            )
        completions = self._complete_unknown_values(frame[modifiers])
        with map_row_positions(completions.sources):
            self.schema.check_encodable(completions.frame)
            effects = completions.average(self._predict_effects(completions.frame))
        return pd.Series(self.levels).to_numpy()[effects.argmax(axis=1)]

    def _predict_effects(self, X: pd.DataFrame) -> np.ndarray:
        """Return the effects against the first level, of shape (n_rows, n_arms)."""
        effects = [learner.predict_means(X) for learner in self.effect_learners]
        return np.vstack([np.zeros(len(X)), *effects]).T

    def _complete_unknown_values(self, X: pd.DataFrame) -> Completions:
        """Replace each level or missing value that training did not have by its training values."""
        if getattr(self.effect_learners[0].model, "handle_unknown", None) == "error":
            return Completions.from_complete(X)
        masks = find_unknown_values(X, self.schema.columns, True)
        if not masks:
            return Completions.from_complete(X)
        warn_of_rows(
            np.any(list(masks.values()), axis=0),
            describe_unknown_values(X, masks),
            "The rule chooses by the effect averaged over the training values.",
        )
        return complete_rows(X, masks, self.distributions)
