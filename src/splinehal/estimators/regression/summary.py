"""The summary of a regressor or a classifier."""

from typing import TYPE_CHECKING

from splinehal.display import fit_summary
from splinehal.display.labels import get_link_scale_name
from splinehal.display.summary import Summary
from splinehal.exceptions import format_list
from splinehal.model.details import ClassificationDetails, RegressionDetails
from splinehal.model.fitted_model import FittedModel

if TYPE_CHECKING:
    from splinehal.estimators.regression.base import MeanEstimator


def build_regression_summary(estimator: "MeanEstimator", outcome: str) -> Summary:
    model = estimator.model_
    scale_name = get_link_scale_name(model, outcome)
    data_size = fit_summary.describe_data_size(model, estimator.weight_type)
    return Summary(
        (
            f"{_describe_task(model, outcome)}: {data_size}.",
            *fit_summary.build_column_type_blocks(model),
            *fit_summary.build_selection_blocks(model),
            *fit_summary.build_importance_blocks(model, scale_name),
            *fit_summary.build_coefficient_blocks(
                model, estimator.coef_table, f"change in {scale_name}"
            ),
        )
    )


def _describe_task(model: FittedModel, outcome: str) -> str:
    details = model.details
    if isinstance(details, RegressionDetails):
        parameters = "".join(
            f", {name} {value:.4g}"
            for name, value in details.family_parameters
            if value is not None
        )
        return f"Regression of {outcome!r} ({details.family_name} family{parameters})"
    classes = model.get_details(ClassificationDetails).classes
    class_description = format_list(classes, fit_summary.MAX_LISTED_NAMES)
    if len(classes) == 2:
        class_description += f"; the probability is of {format_list(classes[1:])}"
    return f"Classification of {outcome!r} ({class_description})"
