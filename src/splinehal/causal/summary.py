"""The blocks of the summary of a treatment effect."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from splinehal.causal.labels import EstimandSpec, format_arm, has_reference_column, has_time_column
from splinehal.display.summary import Table

# The number of standardized mean differences that a summary lists.
_MAX_BALANCE_ROWS = 8
# Differences are sorted after rounding to this many decimals, so that ties keep their order.
_SORT_DECIMALS = 9


def build_contrast_blocks(table: pd.DataFrame, spec: EstimandSpec) -> Iterator[Table]:
    """Yield `table` with its title if it holds contrasts with a reference."""
    if has_reference_column(table):
        title = f"Effect against the reference, for {spec.population_label}: {spec.scale_label}"
        yield Table(f"{title}, {spec.interval_label}", table)


def build_means_block(
    means: pd.DataFrame, response_name: str, condition: str = "under each treatment"
) -> Table:
    if has_time_column(means):
        quantity = response_name[0].upper() + response_name[1:]
    else:
        quantity = f"Mean of {response_name}"
    return Table(f"{quantity} {condition}", means)


def build_diagnostic_blocks(overlap: pd.DataFrame, balance: pd.DataFrame) -> Iterator[Table]:
    """Yield the overlap table, and the rows of `balance` with the largest weighted differences."""
    yield Table("Overlap", _format_dose_bins(overlap))
    if len(balance):
        magnitudes = balance["after"].abs().round(_SORT_DECIMALS).to_numpy()
        largest = balance.iloc[np.argsort(-magnitudes, stable=True)].head(_MAX_BALANCE_ROWS)
        title = "Balance: the largest gaps after weighting, in standard deviations"
        yield Table(title, _format_dose_bins(largest))


def _format_dose_bins(table: pd.DataFrame) -> pd.DataFrame:
    if not isinstance(table.dtypes.iloc[0], pd.IntervalDtype):
        return table
    return table.assign(**{table.columns[0]: [format_arm(arm) for arm in table.iloc[:, 0]]})
