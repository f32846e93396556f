"""`splinehal fit`: fits a regressor or a classifier, depending on the outcome and the flags."""

from dataclasses import replace
from typing import Any

import pandas as pd

from splinehal.cli.commands.base import FitCommand
from splinehal.cli.options.common import get_specified_options
from splinehal.cli.options.fitting import FamilyOptions
from splinehal.cli.options.parsers import format_flag
from splinehal.estimators.regression.classifier import HALClassifier
from splinehal.estimators.regression.regressor import HALRegressor
from splinehal.exceptions import InputError, format_list
from splinehal.io.parsing import is_integer_valued, is_number, parse_column, parse_labels
from splinehal.io.strings import is_number_like
from splinehal.io.type_inference import infer_kind
from splinehal.risks.families import FAMILIES, Quantile

_MULTINOMIAL = "multinomial"


def fit_regression(command: FitCommand, outcome: str, options: FamilyOptions) -> None:
    file = command.file
    outcome = command.assign_column_role("--outcome", outcome)
    auxiliary_columns = command.assign_optional_roles(offset=options.offset, trials=options.trials)
    covariate_names = command.get_unassigned_columns()
    if not covariate_names and not auxiliary_columns:
        raise InputError(f"{file.source} has no column left to predict {outcome!r} from.")
    command.drop_missing_rows([outcome], "outcome")
    if outcome in file.categorical_columns and options.family is None and options.quantile is None:
        options = replace(options, family=_MULTINOMIAL)

    with command.translate_diagnostics(y=f"the outcome {outcome!r}"):
        params = command.estimator_params | get_specified_options(options)
        params.update(auxiliary_columns)
        family = _resolve_family(params.pop("family", None), params.pop("quantile", None))
        y = _parse_outcome(file.raw_frame[outcome], file.decimal, family)
        estimator: HALRegressor | HALClassifier
        if _is_classification(y, family, has_trials="trials" in params):
            estimator = _build_classifier(params, outcome)
            y = _convert_to_class_labels(y)
        else:
            estimator = HALRegressor(family=family or "gaussian", **params)
        file.warn_of_similar_levels(y)
        X = command.parse_covariates(covariate_names, list(auxiliary_columns.values()))
        command.fit_estimator(estimator, X, y)
    command.write_outputs(estimator, outcome, X)


def _resolve_family(name: str | None, quantile: float | None) -> str | Quantile | None:
    """Combine --family and --quantile. Return None if neither is specified."""
    if name not in (None, _MULTINOMIAL, *FAMILIES):
        choices = format_list([*FAMILIES, _MULTINOMIAL], 20)
        raise InputError(f"--family must be one of {choices}, not {name!r}.")
    if quantile is None:
        return name
    if name not in (None, "quantile"):
        raise InputError(f"--quantile cannot be combined with --family {name}.")
    return Quantile(quantile)


def _parse_outcome(raw_values: pd.Series, decimal: str, family: str | Quantile | None) -> pd.Series:
    kind = infer_kind(raw_values)
    if family == _MULTINOMIAL:
        if kind == "boolean" or is_number(raw_values).all():
            return parse_column(raw_values, kind, ".")
        return parse_labels(raw_values)
    if kind == "date":
        raise InputError(
            f"The outcome {raw_values.name!r} holds dates. Convert it to a number of days."
        )
    # A single number makes the outcome numeric, since inferring classes would change the model.
    requires_numbers = family not in (None, "binomial")
    if kind == "category" and (requires_numbers or is_number_like(raw_values).any()):
        kind = "number"
    return parse_column(raw_values, kind, decimal, f"For classes, set --family {_MULTINOMIAL}.")


def _is_classification(y: pd.Series, family: str | Quantile | None, has_trials: bool) -> bool:
    is_numeric = y.dtype.kind == "f"
    n_distinct = y.nunique()
    if family is None:
        return not is_numeric or n_distinct == 2
    if family != "binomial":
        return family == _MULTINOMIAL
    if is_numeric:
        return n_distinct == 2 and not has_trials and is_integer_valued(y)
    if n_distinct > 2:
        raise InputError(
            f"--family binomial takes two labels, but {y.name!r} has {format_list(y.unique())}."
        )
    return True


def _build_classifier(params: dict[str, Any], outcome: str) -> HALClassifier:
    unsupported_names = params.keys() - HALClassifier().get_params().keys()
    if unsupported_names:
        raise InputError(
            f"{format_flag(min(unsupported_names))} does not apply to classes, and {outcome!r} was "
            "read as classes. If it holds numbers, name their --family."
        )
    return HALClassifier(**params)


def _convert_to_class_labels(y: pd.Series) -> pd.Series:
    """Convert `y` to booleans, integers or strings, which are the types a classifier accepts."""
    if y.dtype.kind == "f":
        return y.astype("int64" if is_integer_valued(y) else str)
    return y.astype(bool) if y.dtype.kind == "b" else y
