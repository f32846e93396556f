"""The event curves that both the summary and the plots of a hazard use."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from splinehal.inference.intervals import ConfidenceSpec

if TYPE_CHECKING:
    from splinehal.estimators.survival.estimator import HALHazard


def tabulate_event_curve(
    estimator: "HALHazard",
    row: pd.DataFrame,
    target: str,
    times: np.ndarray,
    confidence: ConfidenceSpec | None = None,
    **target_options: Any,
) -> pd.DataFrame:
    """Tabulate `target` for one `row` at `times`, with intervals if the model has inference.

    Without `confidence`, the intervals are the default of `confint`. `target_options` are keywords
    such as `cause`.
    """
    X = row if row.shape[1] else None
    if estimator.model_.inference is None:
        predict = getattr(estimator, f"predict_{target}")
        predictions = predict(X, times=times, **target_options)[0]
        return pd.DataFrame({"time": times, "prediction": predictions})
    interval_options = {} if confidence is None else vars(confidence)
    table = estimator.confint(X, target=target, times=times, **target_options, **interval_options)
    return table.reset_index(drop=True)
