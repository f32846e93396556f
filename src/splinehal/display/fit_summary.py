"""The summary blocks that all families use: sample size, model selection and importances."""

from collections.abc import Callable, Iterator

import pandas as pd

from splinehal.display.summary import Block, Table
from splinehal.exceptions import InputError, format_count, format_list
from splinehal.model.fitted_model import TIME_LIMIT_STATUS, TREES_LABEL, FittedModel

# The maximum number of names or labels that one sentence lists.
MAX_LISTED_NAMES = 12
_MAX_TABLE_ROWS = 15
# Summaries call `confint` and `coef_table` at their default confidence level.
_INTERVAL_SUFFIX = ", with 95% intervals"
_METRIC_LABELS = {"rmse": "RMSE", "mae": "MAE", "r2": "R-squared", "log_loss": "log loss"}


def describe_sample_size(model: FittedModel, weight_type: str) -> str:
    """Return the row count and, if it differs, the observation count or effective sample size.

    `weight_type` is the estimator's parameter.
    """
    metadata = model.metadata
    row_count_text = format_count(metadata.n_rows, "row")
    n_observations = round(metadata.n_observations)
    if n_observations == metadata.n_rows:
        return row_count_text
    # `n_observations` is an exact count only if all observations have the same weight. Without
    # sample weights, it exceeds `n_rows` for rows of several trials, and is smaller if duplicated
    # rows were merged.
    has_trials = not metadata.is_weighted and n_observations > metadata.n_rows
    if weight_type == "frequency" or has_trials:
        return f"{row_count_text} ({format_count(n_observations, 'observation')})"
    return f"{row_count_text} (effective sample size {n_observations:,})"


def describe_data_size(model: FittedModel, weight_type: str) -> str:
    """Return text such as "24 rows (906 observations), 3 covariates"."""
    n_covariates = sum(column.name in model.schema.input_names for column in model.schema.columns)
    return f"{describe_sample_size(model, weight_type)}, {format_count(n_covariates, 'covariate')}"


def build_column_type_blocks(model: FittedModel) -> Iterator[str]:
    """Yield sentences that list the categories, the dates and the columns with missing values."""
    columns = model.schema.columns
    names_by_label = {
        "Read as categories": [column.name for column in columns if column.kind == "category"],
        "Read as dates": [column.name for column in columns if column.kind == "date"],
        "With missing values": [column.name for column in columns if column.has_missing],
    }
    for label, names in names_by_label.items():
        if names:
            yield f"{label}: {format_list(sorted(names), MAX_LISTED_NAMES)}."


def build_selection_blocks(model: FittedModel, description: str | None = None) -> Iterator[str]:
    """Yield sentences on the cross-validated error, the selected model and any nonconvergence.

    `description` replaces the result of `describe_selected_model`.
    """
    metadata = model.metadata
    if metadata.cv_risk is None:
        yield "Nothing was cross-validated, since every setting was fixed."
    else:
        metrics = dict(metadata.cv_errors) or {f"mean {model.details.loss_name}": metadata.cv_risk}
        texts = (f"{_METRIC_LABELS.get(name, name)} {value:.4g}" for name, value in metrics.items())
        yield f"Cross-validated error: {', '.join(texts)}."
    yield f"Chosen model: {description or describe_selected_model(model)}."
    if metadata.cv_results["status"].eq(TIME_LIMIT_STATUS).any():
        yield "The search stopped at its time limit, so more time may give a better model."
    if not model.certificate.converged:
        yield "The fit did not converge, so do not rely on it."


def describe_selected_model(model: FittedModel) -> str:
    """Describe the hyperparameters of the best candidate and the number of terms in the fit."""
    metadata = model.metadata
    term_count_text = format_count(len(model.spline.terms), "term")
    if metadata.is_parametric:
        return f"{term_count_text}, none of them a spline"
    hyperparameters = f"order {metadata.order}, degree {metadata.max_degree}"
    if metadata.alpha is not None:
        hyperparameters += f", alpha {metadata.alpha:.3g}"
    candidates = metadata.cv_results
    members = candidates[candidates["weight"] > 0]
    if candidates["terms"].nunique() > 1:
        hyperparameters += f", in {members['terms'].iloc[0]}"
    if candidates["basis"].eq(TREES_LABEL).any():
        fits = format_count(len(members), "fit")
        return f"{fits} and boosted trees, with {term_count_text} in total"
    if len(members) > 1:
        stack = f"a stack of {len(members)} fits with {term_count_text} in total"
        return f"{stack} (best member: {hyperparameters})"
    return f"{hyperparameters}; {term_count_text}"


def build_importance_blocks(model: FittedModel, quantity: str) -> Iterator[Block]:
    """Yield the table of importances, whose `change` column is a change in `quantity`."""
    importances = model.metadata.importances
    if importances is None or importances.empty:
        yield "The fit is a constant: it depends on no column."
        return
    title = f"Terms that matter: change in {quantity} as a column goes from lowest_at to highest_at"
    yield from truncate_table(Table(title, importances), "column")


def build_coefficient_blocks(
    model: FittedModel, compute_coef_table: Callable[[], pd.DataFrame], quantity: str
) -> Iterator[Block]:
    """Yield the table of the unpenalized terms, or the reason why it is undefined.

    `compute_coef_table` calls the estimator's `coef_table`, whose estimates are of `quantity`.
    """
    # `variance="density"` provides only pointwise intervals.
    if model.inference is None or model.inference.variance_profile is not None:
        return
    try:
        coefficients = compute_coef_table()
    except InputError as error:
        yield str(error)
        return
    if len(coefficients):
        yield Table(f"Unpenalised terms: {quantity} per unit{_INTERVAL_SUFFIX}", coefficients)


def build_estimate_table(title: str, estimates: pd.DataFrame) -> Table:
    """Build the block of a result of `confint`, or of predictions without intervals."""
    if "conf_low" in estimates:
        title += _INTERVAL_SUFFIX
    frame = estimates.drop(columns="extrapolated", errors="ignore").reset_index(drop=True)
    return Table(title, frame)


def truncate_table(table: Table, row_noun: str) -> Iterator[Block]:
    """Yield the first rows of `table`, and a sentence that counts the others as `row_noun`."""
    yield Table(table.title, table.frame.head(_MAX_TABLE_ROWS))
    n_omitted = len(table.frame) - _MAX_TABLE_ROWS
    if n_omitted > 0:
        yield f"... and {format_count(n_omitted, f'more {row_noun}')}."
