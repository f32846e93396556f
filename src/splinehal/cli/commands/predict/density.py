"""Predictions of a density or a conditional density."""

from typing import Any

import numpy as np
import pandas as pd

from splinehal.cli.commands.predict.request import PredictionRequest, build_output_table
from splinehal.cli.options.parsers import parse_numbers
from splinehal.cli.options.prediction import QueryOptions
from splinehal.cli.output.terminal import print_stderr
from splinehal.estimators.arguments import validate_quantile_levels
from splinehal.estimators.density.conditional import HALConditionalDensity
from splinehal.estimators.density.estimator import HALDensity
from splinehal.estimators.density.inference import TARGET_LINKS
from splinehal.estimators.density.predict import make_unconditional_query, predict_target
from splinehal.exceptions import InputError
from splinehal.io.strings import normalize_text
from splinehal.model.details import ConditionalDensityDetails
from splinehal.risks.links import LINKS
from splinehal.utils.validation import map_row_positions, raise_for_invalid_rows

# The number of points at which a density is evaluated if there is no file and no --at.
_DEFAULT_GRID_SIZE = 201


def predict_density(estimator: HALDensity, request: PredictionRequest) -> pd.DataFrame:
    model = estimator.model_
    target = _resolve_target(request.query, default="pdf")
    if len(model.schema.columns) > 1:
        return _predict_joint_density(estimator, request, target)

    points, labels = _select_points(estimator, request, target)
    if request.confint_params is not None:
        point_params: dict[str, Any] = {}
        if target == "quantile":
            point_params["q"] = points
        elif target != "mean":
            point_params["X"] = points
        intervals = estimator.confint(target=target, **point_params, **request.confint_params)
        return build_output_table(intervals, labels)

    link_values = predict_target(model, make_unconditional_query(model, points), target)
    link_name = TARGET_LINKS[target]
    predictions = LINKS[link_name].inverse(link_values)
    if link_name != "identity":
        # The inverse links saturate, but a density or a probability is zero outside the support.
        predictions = np.where(link_values == -np.inf, 0, predictions)
    return build_output_table(predictions, labels)


def predict_conditional_density(
    estimator: HALConditionalDensity, request: PredictionRequest
) -> pd.DataFrame:
    query = request.query
    outcome = estimator.model_.get_details(ConditionalDensityDetails).outcome_name
    has_outcome = request.file is not None and normalize_text(outcome) in request.file.raw_frame
    target = _resolve_target(query, default="pdf" if has_outcome or query.at else "mean")
    if not (query.target or query.q or query.at):
        print_stderr(
            f"The prediction is the {target} of {outcome!r}. Choose another with --target."
        )
    X = request.parse_inputs()

    if target == "mean":
        return build_output_table(evaluate_conditional_density(estimator, X, target, request))
    if target == "quantile":
        labels = request.build_grid_labels(X.index, "q", query.parse_quantile_levels())
        results = evaluate_conditional_density(estimator, X, target, request)
        return build_output_table(results, labels)
    if not query.at:
        y = _require_values(request.parse_numbers(outcome, f"for its {target} without --at"))
        return build_output_table(evaluate_conditional_density(estimator, X, target, request, y))

    points = parse_numbers("at", query.at)
    labels = request.build_grid_labels(X.index, outcome, points)
    row_indices = np.arange(len(X)).repeat(len(points))
    y = np.tile(points, len(X))
    with map_row_positions(row_indices):
        results = evaluate_conditional_density(estimator, X.iloc[row_indices], target, request, y)
    return build_output_table(results, labels)


def evaluate_conditional_density(
    estimator: HALConditionalDensity,
    X: pd.DataFrame,
    target: str,
    request: PredictionRequest,
    y: np.ndarray | None = None,
) -> pd.DataFrame | np.ndarray:
    """Return predictions, or a table of intervals. `y` is None for a mean or a quantile."""
    quantile_levels = request.query.parse_quantile_levels()
    if request.confint_params is not None:
        return estimator.confint(X, y, target=target, q=quantile_levels, **request.confint_params)
    if y is None:
        return estimator.predict(X) if target == "mean" else estimator.quantile(X, quantile_levels)
    if target == "pdf":
        return estimator.pdf(X, y)
    return estimator.cdf(X, y) if target == "cdf" else 1 - estimator.cdf(X, y)


def _resolve_target(query: QueryOptions, default: str) -> str:
    """Return the target, after checking that all options in `query` apply to it."""
    query.check_applicable("a density", ["target", "at", "q"])
    target = query.resolve_target(default, TARGET_LINKS)
    point_options = {"quantile": ["q"], "mean": []}.get(target, ["at"])
    query.check_applicable(f"--target {target}", ["target", *point_options])
    return target


def _predict_joint_density(
    estimator: HALDensity, request: PredictionRequest, target: str
) -> pd.DataFrame:
    if target != "pdf" or request.query.at:
        raise InputError("A density of several columns gives only its pdf at a file's rows.")
    X = request.parse_inputs()
    if request.confint_params is None:
        return build_output_table(estimator.pdf(X))
    return build_output_table(estimator.confint(X, **request.confint_params))


def _select_points(
    estimator: HALDensity, request: PredictionRequest, target: str
) -> tuple[np.ndarray, pd.DataFrame | None]:
    """Return the points at which `target` is evaluated, and the output's label column, if any."""
    model = estimator.model_
    query = request.query
    outcome = model.schema.columns[0].name
    if request.file is not None:
        if target in ("quantile", "mean") or query.at:
            flag = "--at" if query.at else f"--target {target}"
            raise InputError(f"With {flag}, this density needs no rows. Leave out the file.")
        return _require_values(request.parse_inputs()[outcome]), None
    if target == "mean":
        return np.zeros(1), None
    if target == "quantile":
        quantile_levels = validate_quantile_levels(query.parse_quantile_levels())
        return quantile_levels, pd.DataFrame({"q": quantile_levels})
    if query.at:
        points = np.array(parse_numbers("at", query.at))
    else:
        (axis,) = model.axes
        points = np.interp(np.linspace(0, 1, _DEFAULT_GRID_SIZE), axis.scaled_edges, axis.edges)
    return points, pd.DataFrame({outcome: points})


def _require_values(values: pd.Series) -> np.ndarray:
    """Return `values` as an array, after checking that none is missing."""
    raise_for_invalid_rows(
        values.isna().to_numpy(),
        f"Column {values.name!r} is missing",
        "Fill it in, or delete those rows.",
    )
    return values.to_numpy()
