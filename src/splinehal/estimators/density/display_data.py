"""Grids, draws and quantile curves that both the summaries and the plots of densities use."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from splinehal.display.evaluation_rows import build_grid, build_varied_rows, rank_covariates

if TYPE_CHECKING:
    from splinehal.estimators.density.conditional import HALConditionalDensity
    from splinehal.estimators.density.estimator import HALDensity

QUANTILE_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
N_DRAWS = 4000
# The probability in each tail of a density that is not displayed.
TAIL_PROBABILITY = 0.002
# The quantile levels and the number of evenly spaced points in the grid of an outcome.
GRID_LEVELS = np.linspace(TAIL_PROBABILITY, 1 - TAIL_PROBABILITY, 100)
_N_UNIFORM_POINTS = 200
# A smaller change of the quantiles, relative to their overall range, is rounding error.
_MIN_RELATIVE_CHANGE = 1e-9


@dataclass(frozen=True)
class QuantileProfile:
    """The conditional quantiles at `QUANTILE_LEVELS` as `variable` varies from the typical row.

    `scaled_values` has shape `(n_values,)`, and `quantiles` has shape `(n_values, n_levels)`.
    """

    variable: int
    scaled_values: np.ndarray
    quantiles: np.ndarray

    @property
    def max_change(self) -> float:
        """The largest range of any one quantile along the variable."""
        return float(np.ptp(self.quantiles, axis=0).max())


def compute_quantile_profile(estimator: "HALConditionalDensity", variable: int) -> QuantileProfile:
    model = estimator.model_
    scaled_values = build_grid(model.marginals[variable])
    rows = build_varied_rows(model, variable, scaled_values)
    return QuantileProfile(variable, scaled_values, estimator.quantile(rows, QUANTILE_LEVELS))


def rank_quantile_profiles(estimator: "HALConditionalDensity") -> list[QuantileProfile]:
    """Return the profiles of the covariates that change the density, the largest change first."""
    profiles = []
    for variable in rank_covariates(estimator.model_):
        profile = compute_quantile_profile(estimator, variable)
        if profile.max_change > _MIN_RELATIVE_CHANGE * np.ptp(profile.quantiles):
            profiles.append(profile)
    return sorted(profiles, key=lambda profile: -profile.max_change)


def build_outcome_grid(quantiles: np.ndarray) -> np.ndarray:
    """Return the sorted union of the `quantiles` at `GRID_LEVELS` and evenly spaced points."""
    return np.union1d(quantiles, np.linspace(quantiles.min(), quantiles.max(), _N_UNIFORM_POINTS))


def draw_fixed_sample(estimator: "HALDensity") -> pd.DataFrame:
    """Draw a reproducible sample from a joint density, whose marginals have no closed form."""
    schema = estimator.model_.schema
    names = sorted((column.name for column in schema.columns), key=schema.input_names.index)
    return pd.DataFrame(estimator.sample(N_DRAWS, random_state=0), columns=names)
