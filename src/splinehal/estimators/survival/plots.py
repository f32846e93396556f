"""The plots of a hazard: survival, cumulative incidence and hazard curves."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from splinehal.display.evaluation_rows import rank_covariates
from splinehal.display.plots import marks
from splinehal.display.plots.anova import build_effects_chart, build_interactions_chart
from splinehal.display.plots.chart import DEFAULT_CONFIDENCE, Chart, describe_intervals
from splinehal.display.plots.covariate_profiles import (
    N_DEFAULT_COLUMNS,
    CovariateProfiles,
    select_profiles,
)
from splinehal.display.plots.path import build_path_chart
from splinehal.display.plots.plottable import ChartBuilders
from splinehal.estimators.survival.display_data import tabulate_event_curve
from splinehal.inference.intervals import ConfidenceSpec

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from splinehal.estimators.survival.estimator import HALHazard

_N_TIMES = 60
# Curves start this fraction of the follow-up after its start, where survival has no interval.
_START_OFFSET_FRACTION = 1e-3
# This limit keeps a survival probability of 1 inside the panel.
_SURVIVAL_UPPER_LIMIT = 1.02
# The axis label and the start of the caption.
_TEXTS_BY_TARGET = {
    "survival": ("survival", "The probability that no event has occurred"),
    "incidence": (
        "cumulative incidence",
        "The probability that the first event has occurred and is of each cause",
    ),
    "hazard": ("hazard", "The rate of events among those at risk"),
}


def build_hazard_plots(estimator: "HALHazard") -> ChartBuilders:
    model = estimator.model_
    if model.outcome_labels is None:
        # With one cause, the incidence is only the complement of the survival.
        targets = ["survival", "hazard"]
        output_labels = []
    else:
        targets = list(_TEXTS_BY_TARGET)
        output_labels = [f"cause {cause}" for cause in model.outcome_labels]
    return {
        **{target: partial(_build_curve_chart, estimator, target) for target in targets},
        "effects": partial(build_effects_chart, model, output_labels),
        "interactions": partial(build_interactions_chart, model, output_labels),
        "path": partial(build_path_chart, model),
    }


def _build_curve_chart(
    estimator: "HALHazard",
    target: str,
    rows: Any = None,
    columns: Any = None,
    confidence: ConfidenceSpec = DEFAULT_CONFIDENCE,
) -> Chart:
    model = estimator.model_
    quantity, definition = _TEXTS_BY_TARGET[target]
    if model.outcome_labels is None or target == "survival":
        causes = [None]
        n_default_columns = N_DEFAULT_COLUMNS
    else:
        # Each column then has one panel per cause.
        causes = list(model.outcome_labels)
        n_default_columns = 1
    default_variables = rank_covariates(model)[:n_default_columns]
    panel_profiles, profile_description = select_profiles(model, rows, columns, default_variables)
    start, end = model.axes[0].edges[[0, -1]]
    times = np.linspace(start + _START_OFFSET_FRACTION * (end - start), end, _N_TIMES)

    def draw_panel(profiles: CovariateProfiles, cause: Any, ax: "Axes") -> None:
        options = {} if cause is None else {"cause": cause}
        tables = [
            tabulate_event_curve(estimator, row, target, times, confidence, **options)
            for row in profiles.split_rows()
        ]
        marks.draw_curves(ax, times, tables, profiles.labels)
        is_survival = target == "survival"
        ax.set_ylim(0, _SURVIVAL_UPPER_LIMIT if is_survival else marks.compute_upper_limit(tables))
        marks.set_axis_labels(ax, "time", quantity, "" if cause is None else f"cause {cause}")

    caption = f"{definition}{profile_description}."
    caption += describe_intervals(confidence, model.inference is not None)
    panels = [
        partial(draw_panel, profiles, cause) for profiles in panel_profiles for cause in causes
    ]
    return Chart(quantity.capitalize(), caption, panels)
