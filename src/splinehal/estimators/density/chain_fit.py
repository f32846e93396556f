"""Fits a density by the chain rule, with each column conditional on the preceding ones."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd

from splinehal.basis.marginals import Marginal
from splinehal.basis.terms import Spline, Terms
from splinehal.data.column_learning import learn_columns
from splinehal.data.schema import Schema
from splinehal.estimators.base import HALEstimator
from splinehal.estimators.context import FitContext
from splinehal.estimators.density.conditional import HALConditionalDensity
from splinehal.estimators.density.joint_fit import fit_joint_density
from splinehal.estimators.density.outcomes import Support, build_quadrature_error
from splinehal.estimators.fit_result import FitResult
from splinehal.estimators.inputs import FitInputs
from splinehal.exceptions import InputError, Parameter, Phrase
from splinehal.model.details import DensityDetails
from splinehal.model.fitted_model import Certificate, FitMetadata, FittedModel


def can_fit_chain(context: FitContext) -> bool:
    """Return whether the settings apply to every factor, because none of them names a column."""
    params = _get_factor_params(context)
    has_mappings = any(isinstance(value, Mapping) for value in params.values())
    return params["terms"] is None and not has_mappings


def fit_chain(
    context: FitContext, source: FitInputs, inputs: FitInputs, supports: Mapping[str, Support]
) -> FitResult:
    """Fit one factor for each column in `supports`.

    `inputs` are the `source` rows after `allocate_rows`. Each conditional factor is fitted to
    `source`, and allocates the rows for its columns itself.
    """
    if not can_fit_chain(context):
        raise InputError(
            (
                "A density of more than three columns takes no ",
                Parameter("terms"),
                ", and no settings by column.",
            ),
            Phrase.REDUCE_DENSITY_COLUMNS,
        )
    names = list(supports)
    first_name = names[0]
    first_inputs = replace(inputs, frame=inputs.frame[[first_name]], input_names=(first_name,))
    first_result = fit_joint_density(context, first_inputs, {first_name: supports[first_name]})
    if first_result is None:
        raise build_quadrature_error([first_name])
    factors = [first_result.model]
    for index, name in enumerate(names[1:], 1):
        estimator = HALConditionalDensity(**_get_factor_params(context), support=supports[name])
        estimator.use_configs_of(context)
        X = source.frame[names[:index]]
        estimator.fit(X, source.frame[name], source.weights, source.clusters)
        factors.append(estimator.model_)
    return replace(first_result, model=_combine_factors(factors, inputs, names))


def _get_factor_params(context: FitContext) -> dict[str, Any]:
    return {field.name: context.params[field.name] for field in fields(HALEstimator)}


def _combine_factors(
    factors: list[FittedModel], inputs: FitInputs, names: list[str]
) -> FittedModel:
    """Build the model that holds `factors`. Its spline is a placeholder."""
    columns = learn_columns(inputs.frame, names, inputs.weights, "error", inputs.allocation.counts)
    schema = Schema(
        tuple(sorted(columns, key=lambda column: column.name)),
        inputs.input_names,
        inputs.has_column_names,
        None,
        inputs.ignored_names,
    )
    marginals = tuple(
        Marginal.from_values(values, inputs.used_weights, False, inputs.used_counts).downsampled
        for values in schema.encode(inputs.used_frame).values
    )
    certificate = Certificate(
        all(factor.certificate.converged for factor in factors),
        max(factor.certificate.violation for factor in factors),
        "each link of the chain",
    )
    return FittedModel(
        schema=schema,
        marginals=marginals,
        link="log",
        spline=Spline(Terms.from_tensor_product([]), np.zeros(1)),
        certificate=certificate,
        metadata=_combine_metadata([factor.metadata for factor in factors], names),
        details=DensityDetails(conditional_factors=tuple(factors)),
        inference=None,
    )


def _combine_metadata(factors: list[FitMetadata], names: list[str]) -> FitMetadata:
    """Sum the risks of `factors` and concatenate their tables. The rest is the last factor's."""

    def concat_tables(tables: list[pd.DataFrame]) -> pd.DataFrame:
        table = pd.concat(tables, keys=names, names=["column"])
        return table.reset_index("column").reset_index(drop=True)

    risks = [factor.cv_risk for factor in factors if factor.cv_risk is not None]
    importances = factors[0].importances
    assert importances is not None
    return replace(
        factors[-1],
        n_unpenalized=1,
        cv_risk=sum(risks) if len(risks) == len(factors) else None,
        cv_results=concat_tables([factor.cv_results for factor in factors]),
        cv_path=concat_tables([factor.cv_path for factor in factors]),
        importances=importances[:0],
    )
