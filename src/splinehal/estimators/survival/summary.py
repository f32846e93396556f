"""The summary of a hazard."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from splinehal.display import fit_summary
from splinehal.display.evaluation_rows import build_typical_row, describe_typical_row
from splinehal.display.summary import Block, Summary, Table
from splinehal.estimators.survival.display_data import tabulate_event_curve
from splinehal.exceptions import format_count, format_list
from splinehal.model.details import HazardDetails

if TYPE_CHECKING:
    from splinehal.estimators.survival.estimator import HALHazard

_MAX_LISTED_CAUSES = 20
# Curves are tabulated near these quantiles of the cell edges, which are dense where events are.
_TIME_QUANTILE_LEVELS = (0.2, 0.4, 0.6, 0.8)


def build_hazard_summary(estimator: "HALHazard") -> Summary:
    model = estimator.model_
    details = model.get_details(HazardDetails)
    description = None
    if model.metadata.is_parametric and details.is_proportional:
        description = "linear terms and a smooth baseline hazard"
    importance_quantity = "log hazard"
    if model.n_outputs > 1:
        importance_quantity += ", for the cause that moves most,"
    compute_hazard_ratios = partial(estimator.coef_table, exponentiate=True)
    return Summary(
        (
            *_build_heading_blocks(estimator),
            *fit_summary.build_column_type_blocks(model),
            *fit_summary.build_selection_blocks(model, description),
            *fit_summary.build_importance_blocks(model, importance_quantity),
            *fit_summary.build_coefficient_blocks(model, compute_hazard_ratios, "hazard ratio"),
            *_build_proportionality_blocks(details),
            *_build_curve_blocks(estimator),
        )
    )


def _build_heading_blocks(estimator: "HALHazard") -> Iterator[str]:
    model = estimator.model_
    details = model.get_details(HazardDetails)
    model_name = "Proportional hazards" if details.is_proportional else "Hazard"
    start, end = model.axes[0].edges[[0, -1]]
    events = f"{format_count(details.n_events, 'event')} between times {start:.6g} and {end:.6g}"
    data_size = fit_summary.describe_data_size(model, estimator.weight_type)
    yield f"{model_name}: {data_size}, {events}."
    if details.causes is not None:
        yield f"Causes: {format_list(details.causes, _MAX_LISTED_CAUSES)}."


def _build_proportionality_blocks(details: HazardDetails) -> Iterator[Block]:
    tests = details.proportionality
    if tests is not None and len(tests):
        title = "Proportionality: a small p_value says that a hazard ratio drifts with time"
        yield Table(title, tests)


def _build_curve_blocks(estimator: "HALHazard") -> Iterator[Block]:
    """Yield the survival and incidence at the typical row, or the mean of recurrent events."""
    model = estimator.model_
    details = model.get_details(HazardDetails)
    causes = details.causes
    row = build_typical_row(model)
    times = _select_round_times(model.axes[0].edges)
    row_description = describe_typical_row(model)
    title_suffix = f" at {row_description}" if row_description else ""

    def tabulate(target: str, **options: Any) -> pd.DataFrame:
        return tabulate_event_curve(estimator, row, target, times, **options)

    def tabulate_by_cause(target: str, causes: np.ndarray, **options: Any) -> pd.DataFrame:
        tables = [tabulate(target, cause=cause, **options) for cause in causes]
        return pd.concat(tables, keys=causes, names=["cause"]).reset_index("cause")

    if details.is_recurrent is None:
        yield fit_summary.build_estimate_table(f"Survival{title_suffix}", tabulate("survival"))
        if causes is not None:
            title = "Cumulative incidence" + (" at the same row" if row_description else "")
            yield fit_summary.build_estimate_table(title, tabulate_by_cause("incidence", causes))
        return

    title = f"Mean number of events{title_suffix}"
    if causes is None:
        yield fit_summary.build_estimate_table(title, tabulate("mean_events"))
        return
    terminal_causes = causes[~np.array(details.is_recurrent)].tolist()
    table = tabulate_by_cause("mean_events", causes, terminal=terminal_causes or None)
    yield fit_summary.build_estimate_table(title, table)
    if terminal_causes:
        labels = format_list(terminal_causes, _MAX_LISTED_CAUSES)
        yield f"Follow-up never continues after the cause {labels}, so it ends the count."


def _select_round_times(edges: np.ndarray) -> np.ndarray:
    """Round quantiles of `edges` to a power of ten that is at most half of the elapsed time."""
    times = np.quantile(edges, _TIME_QUANTILE_LEVELS)
    steps = 10 ** np.floor(np.log10((times - edges[0]) / 2))
    return np.unique((np.round(times / steps) * steps).clip(max=edges[-1]))
