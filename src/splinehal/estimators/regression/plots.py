"""The plots of a regressor or a classifier."""

from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from splinehal.display.evaluation_rows import describe_typical_row, rank_covariates
from splinehal.display.labels import get_outcome_name
from splinehal.display.plots import marks
from splinehal.display.plots.anova import build_effects_chart, build_interactions_chart
from splinehal.display.plots.chart import DEFAULT_CONFIDENCE, Chart, NothingToPlotError
from splinehal.display.plots.columns import (
    MAX_PANELS,
    FeatureGrid,
    build_feature_panels,
    describe_truncation,
    resolve_columns,
)
from splinehal.display.plots.path import build_path_chart
from splinehal.display.plots.plottable import ChartBuilders
from splinehal.inference.intervals import ConfidenceSpec
from splinehal.model.details import MeanDetails
from splinehal.model.fitted_model import FittedModel
from splinehal.risks.links import LINKS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from splinehal.estimators.regression.base import MeanEstimator


def build_regression_plots(estimator: "MeanEstimator") -> ChartBuilders:
    model = estimator.model_
    output_labels = _get_output_labels(model)
    return {
        "predictions": partial(_build_predictions_chart, estimator),
        "effects": partial(build_effects_chart, model, output_labels),
        "interactions": partial(build_interactions_chart, model, output_labels),
        "calibration": partial(_build_calibration_chart, model),
        "path": partial(build_path_chart, model),
    }


def _build_predictions_chart(
    estimator: "MeanEstimator",
    X: Any = None,
    columns: Any = None,
    confidence: ConfidenceSpec = DEFAULT_CONFIDENCE,
    outcome: str | None = None,
) -> Chart:
    model = estimator.model_
    covariates = rank_covariates(model)
    variables = covariates[:MAX_PANELS] if columns is None else resolve_columns(model, columns)
    if not variables:
        raise NothingToPlotError("Every column is constant, so there is no curve to draw.")
    grids = [FeatureGrid.from_marginal(model, variable, X) for variable in variables]
    tables = [_tabulate_predictions(estimator, grid.frame, confidence) for grid in grids]
    quantity = _describe_prediction(model, outcome)
    panels, interval_caption = build_feature_panels(
        grids, tables, _get_output_labels(model), quantity, confidence
    )
    caption = f"The fitted {quantity} as one column varies"
    if len(covariates) > 1:
        caption += f" from the typical row: {describe_typical_row(model)}"
    caption += "."
    if model.schema.offset_name is not None:
        caption += " The offset is zero."
    caption += interval_caption + describe_truncation(len(grids), len(covariates), "columns")
    return Chart("Predictions", caption, panels)


def _tabulate_predictions(
    estimator: "MeanEstimator", rows: pd.DataFrame, confidence: ConfidenceSpec
) -> pd.DataFrame:
    """Tabulate the response at `rows`, with one row for each of them and each output."""
    model = estimator.model_
    if model.inference is not None:
        return estimator.confint(rows, **vars(confidence))
    eta = model.compute_eta(model.schema.encode(rows))
    means = LINKS[model.link].inverse(model.output_kind.transform_eta(eta)[0])
    return pd.DataFrame({"prediction": means.T.ravel()})


def _build_calibration_chart(model: FittedModel, outcome: str | None = None) -> Chart:
    details = model.get_details(MeanDetails)
    calibration = details.calibration
    if calibration is None:
        raise NothingToPlotError("Nothing was cross-validated, so there is no calibration to draw.")
    class_labels = _get_output_labels(model)
    tables = [calibration]
    if class_labels:
        tables = [calibration[calibration["class"] == label] for label in class_labels]
    y_label = "observed" if details.quantile_level is None else "fraction of outcomes below it"

    def draw_panel(ax: "Axes") -> None:
        handles = [
            ax.errorbar(bins["prediction"], bins["observed"], 2 * bins["std_error"], fmt="o", ms=4)
            for bins in tables
        ]
        ordered = calibration.sort_values("prediction")
        ax.plot(ordered["prediction"], ordered["expected"], color=marks.REFERENCE_COLOR, zorder=0)
        if class_labels:
            marks.add_legend(ax, handles, class_labels)
        marks.set_axis_labels(ax, f"predicted {_describe_prediction(model, outcome)}", y_label)

    caption = (
        "The observed outcomes, plus or minus two standard errors, in bins of the out-of-fold "
        "predictions. A calibrated model follows the gray line."
    )
    return Chart("Calibration", caption, [draw_panel])


def _get_output_labels(model: FittedModel) -> list[Any]:
    """Return the classes of a multiclass model, or an empty list for a single output."""
    if model.outcome_labels is None or model.n_outputs == 1:
        return []
    return list(model.outcome_labels)


def _describe_prediction(model: FittedModel, outcome: str | None) -> str:
    """Name the predicted quantity, as in "mean of cost"."""
    name = get_outcome_name(model, outcome)
    classes = model.outcome_labels
    if classes is not None and model.n_outputs == 1:
        return f"probability of {name} = {classes[-1]}"
    quantile_level = model.get_details(MeanDetails).quantile_level
    if quantile_level is not None:
        return f"{quantile_level:g} quantile of {name}"
    if classes is not None or model.link in ("logit", "probit"):
        return f"probability of {name}"
    return f"mean of {name}"
