"""`splinehal effect cate`: the effect as a function of some covariates."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from splinehal import causal
from splinehal.causal.labels import EstimandSpec
from splinehal.causal.summary import build_diagnostic_blocks
from splinehal.cli.commands.effect.base import EffectCommand, find_common_levels
from splinehal.data.coarsening import MIN_GROUP_SIZE, group_values
from splinehal.data.columns import Column, convert_to_numbers, scale_linearly
from splinehal.display.summary import Block, Table
from splinehal.estimators.regression.regressor import HALRegressor
from splinehal.exceptions import format_count

# The summary has a table for each of the most important modifiers, with a row for each of the
# most frequent levels or for each quantile.
_MAX_MODIFIER_TABLES = 5
_MAX_LEVELS_PER_TABLE = 12
_QUANTILE_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)


def estimate_cate(
    command: EffectCommand,
    modifier_arguments: list[str] | None,
    treated: str | None,
    reference: str | None,
) -> None:
    estimator = command.run_estimator(
        causal.cate,
        modifiers=command.parse_modifiers(modifier_arguments),
        treated=command.parse_treatment_level(treated),
        reference=command.parse_treatment_level(reference),
    )
    confint_params = command.confint_params
    observation_counts = estimator.observation_counts_
    used_data = command.data.loc[estimator.propensity_.index]
    treated_level, reference_level = estimator.levels_
    blocks = [
        f"The effect is of {command.treatment!r}: {treated_level!r} against {reference_level!r}, "
        f"{EstimandSpec(**confint_params).interval_label}.",
        *_build_modifier_tables(estimator, used_data, observation_counts, confint_params),
        *build_diagnostic_blocks(estimator.overlap_, estimator.balance_),
    ]
    # Dropped rows become empty rows, so that the table stays aligned with the file.
    table = estimator.confint(used_data, **confint_params).reindex(command.data.index)
    command.file.register_ignored_columns(estimator)
    outcome_label = f"effect on {command.outcome}"
    command.write_outputs(estimator, observation_counts, table, outcome_label, blocks)


def _build_modifier_tables(
    estimator: HALRegressor,
    data: pd.DataFrame,
    observation_counts: pd.Series,
    confint_params: dict[str, Any],
) -> Iterator[Block]:
    """Yield the mean effect at typical values of each modifier, by descending importance."""
    column_by_name = {column.name: column for column in estimator.model_.schema.columns}
    ranked_names = dict.fromkeys([*estimator.importances_["column"], *column_by_name])
    names = [name for name in ranked_names if name in column_by_name]
    for name in names[:_MAX_MODIFIER_TABLES]:
        values = _select_typical_values(column_by_name[name], data[name], observation_counts)
        if values:
            table = estimator.average(data, {name: values}, **confint_params)
            yield Table(f"Mean effect with {name!r} set to each value", table.iloc[:, :-1])
    n_omitted = len(names) - _MAX_MODIFIER_TABLES
    if n_omitted > 0:
        yield f"... and {format_count(n_omitted, 'weaker modifier')}."


def _select_typical_values(
    column: Column, values: pd.Series, observation_counts: pd.Series
) -> list[Any]:
    """Return the most frequent levels or coarsened quantiles, which disclose no single row."""
    if column.kind in ("category", "boolean"):
        return sorted(find_common_levels(values, observation_counts)[:_MAX_LEVELS_PER_TABLE])
    counts = observation_counts[values.notna()].to_numpy()
    if counts.sum() < MIN_GROUP_SIZE:
        return []
    numbers = convert_to_numbers(values.dropna(), column.name, column.kind, column.time_zone)
    groups = group_values(numbers, counts)
    quantiles = np.unique(groups.compute_quantiles(numbers, counts, _QUANTILE_LEVELS))
    if column.kind == "date":
        return list(column.unscale_values(scale_linearly(quantiles, column.low, column.span)))
    return list(quantiles)
