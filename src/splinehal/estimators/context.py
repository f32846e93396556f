"""The arguments and the settings of one call of `fit`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from splinehal.inference.config import InferenceConfig
from splinehal.selection.config import SearchConfig
from splinehal.selection.row_allocation import RowAllocation
from splinehal.selection.settings import check_option

_DEFAULT_N_FOLDS = 5


class FitArguments(NamedTuple):
    """The unvalidated arguments of `fit`, and those of `MeanEstimator.fit_allocated_rows`."""

    X: Any
    y: Any = None
    sample_weight: Any = None
    groups: Any = None
    allocation: RowAllocation | None = None
    allocated_outcomes: np.ndarray | None = None


@dataclass(frozen=True)
class FitContext:
    """The constructor parameters and the heuristic constants that apply to one fit."""

    params: Mapping[str, Any]
    search_config: SearchConfig = SearchConfig()
    inference_config: InferenceConfig = InferenceConfig()
    # A pilot fit tries fewer candidates.
    is_pilot: bool = False

    @property
    def cv(self) -> Any:
        return _DEFAULT_N_FOLDS if self.params["cv"] is None else self.params["cv"]

    @property
    def has_frequency_weights(self) -> bool:
        weight_type = self.params["weight_type"]
        return check_option("weight_type", weight_type, ("sampling", "frequency")) == "frequency"

    def with_params(self, **overrides: Any) -> "FitContext":
        return replace(self, params={**self.params, **overrides})
