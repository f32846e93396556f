"""The rows of covariates at which entire curves, such as densities, are compared."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from splinehal.data.quantiles import compute_weighted_quantiles
from splinehal.display.evaluation_rows import (
    build_typical_row,
    describe_typical_row,
    find_most_frequent_values,
)
from splinehal.display.plots.columns import FeatureGrid, resolve_columns
from splinehal.exceptions import InputError, Parameter
from splinehal.model.fitted_model import FittedModel

# The default number of columns to vary, each in its own panel.
N_DEFAULT_COLUMNS = 3
# The maximum number of curves in a panel: for the argument `rows`, and for a discrete column.
_MAX_ROWS = 10
_MAX_LEVELS = 6
# A continuous column has a curve at each of these quantiles.
_QUANTILE_LEVELS = (0.1, 0.5, 0.9)


@dataclass(frozen=True)
class CovariateProfiles:
    """One row of `frame` for each curve of a panel. `labels` is empty if there is no legend."""

    frame: pd.DataFrame
    labels: list[str]

    def split_rows(self) -> list[pd.DataFrame]:
        return [self.frame.iloc[[index]] for index in range(len(self.frame))]


def select_profiles(
    model: FittedModel, rows: Any, columns: Any, default_variables: list[int]
) -> tuple[list[CovariateProfiles], str]:
    """Return the profiles of each panel, and a phrase for the caption that describes them.

    `rows` and `columns` are the arguments of `plot`. Without both, `default_variables` are varied.
    """
    if rows is not None:
        if columns is not None:
            raise InputError(
                (Parameter("rows"), " and ", Parameter("columns"), " both select the curves."),
                "Pass only one of them.",
            )
        return [_validate_rows(model, rows)], " at each of the given rows"
    variables = default_variables if columns is None else resolve_columns(model, columns)
    if not variables:
        return [CovariateProfiles(build_typical_row(model), [])], ""
    for axis in model.axes:
        if axis.variable in variables:
            name = model.schema.columns[axis.variable].name
            raise InputError(
                (Parameter("columns"), f" names {name!r}, which is the x-axis of the curves."),
                "Name a covariate.",
            )
    grids = [
        FeatureGrid(model, variable, _select_values(model, variable)) for variable in variables
    ]
    description = f" as one column varies from the typical row: {describe_typical_row(model)}"
    return [CovariateProfiles(grid.frame, grid.legend_labels) for grid in grids], description


def _validate_rows(model: FittedModel, rows: Any) -> CovariateProfiles:
    frame = model.schema.validate_frame(rows)
    if len(frame) > _MAX_ROWS:
        raise InputError(
            (Parameter("rows"), f" has {len(frame):,} rows, and each is a curve."),
            f"Pass at most {_MAX_ROWS}.",
        )
    return CovariateProfiles(frame, [str(label) for label in frame.index])


def _select_values(model: FittedModel, variable: int) -> np.ndarray:
    """Return the most frequent levels or some quantiles, or the extremes if those are all tied."""
    marginal = model.marginals[variable]
    if not marginal.is_continuous:
        return find_most_frequent_values(marginal, _MAX_LEVELS)
    values = np.unique(compute_weighted_quantiles(marginal.values, marginal.mass, _QUANTILE_LEVELS))
    return values if len(values) > 1 else marginal.values[[0, -1]]
