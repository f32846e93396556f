"""A conditional density at rows with unknown values: the mixture over their completions."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit

from splinehal.data.extrapolation import warn_of_extrapolation
from splinehal.data.imputation import Completions
from splinehal.estimators.density.inference import DensityQuery
from splinehal.estimators.density.point_masses import snap_to_bounds
from splinehal.estimators.density.predict import compute_target_intervals, predict_target
from splinehal.estimators.unknown_values import UnknownValueHandler
from splinehal.inference.config import InferenceConfig
from splinehal.inference.intervals import ConfidenceSpec
from splinehal.inference.mixtures import mix_intervals
from splinehal.model.fitted_model import FittedModel
from splinehal.utils.validation import map_row_positions

# This narrows the bracket of a quantile by a factor of about 1e9.
_BISECTION_STEPS = 30


@dataclass(frozen=True)
class DensityMixture:
    """`query` repeats each point of the original query once for each of its `completions`."""

    model: FittedModel
    query: DensityQuery
    completions: Completions

    @classmethod
    def from_query(cls, handler: UnknownValueHandler, query: DensityQuery) -> "DensityMixture":
        model = handler.model
        row_completions = handler.complete_rows(query.frame)
        with map_row_positions(row_completions.sources):
            warn_of_extrapolation(model.schema, model.schema.encode(row_completions.frame))
        row_indices, point_completions = row_completions.select_rows(query.row_indices)
        arguments = query.arguments[point_completions.sources]
        completed_query = DensityQuery(row_completions.frame, arguments, row_indices)
        return cls(model, completed_query, point_completions)

    @property
    def _has_several_components(self) -> bool:
        return bool(self.completions.repeat_indices.any())

    def predict_target(self, target: str) -> np.ndarray:
        """Evaluate "pdf", "cdf", "mean" or "quantile" at each point, on the scale of its link."""
        values = predict_target(self.model, self.query, target)
        if not self._has_several_components:
            return values
        if target == "quantile":
            return self._find_quantiles(values)
        if target == "cdf":
            log_lower_tail = self.completions.average_logs(log_expit(values))
            log_upper_tail = self.completions.average_logs(log_expit(-values))
            return log_lower_tail - log_upper_tail
        if target == "pdf":
            return self.completions.average_logs(values)
        return self.completions.average(values)

    def compute_intervals(
        self, target: str, confidence: ConfidenceSpec, scale: str, config: InferenceConfig
    ) -> pd.DataFrame:
        table = compute_target_intervals(self.model, self.query, target, confidence, scale, config)
        table = mix_intervals(table, self.completions, confidence.level).reset_index(drop=True)
        if target == "quantile" and self._has_several_components:
            return table.assign(prediction=self.predict_target(target))
        return table

    def _find_quantiles(self, component_quantiles: np.ndarray) -> np.ndarray:
        """Bisect between the smallest and the largest quantile of each mixture's components."""
        starts = self.completions.starts
        low = np.minimum.reduceat(component_quantiles, starts)
        high = np.maximum.reduceat(component_quantiles, starts)
        levels = self.query.arguments[starts]
        quantiles = np.where(levels < 0.5, low, high)
        needs_search = (low < high) & np.isfinite(low) & np.isfinite(high)
        if not needs_search.any():
            return quantiles
        point_indices, completions = self.completions.select_rows(np.flatnonzero(needs_search))
        row_indices = self.query.row_indices[point_indices]
        low, high, levels = low[needs_search], high[needs_search], levels[needs_search]
        for _ in range(_BISECTION_STEPS):
            midpoints = (low + high) / 2
            query = replace(
                self.query, arguments=midpoints[completions.sources], row_indices=row_indices
            )
            cdf = completions.average(expit(predict_target(self.model, query, "cdf")))
            is_below = cdf < levels
            low = np.where(is_below, midpoints, low)
            high = np.where(is_below, high, midpoints)
        quantiles[needs_search] = snap_to_bounds(self.model.axes[0], (low + high) / 2)
        return quantiles
