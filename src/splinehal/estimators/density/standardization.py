"""The affine map between the outcome of a density and its axis, which depends on the covariates."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Standardization:
    """Maps an outcome y to the axis value `origin + (y - locations) / exp(log_scales)`.

    `locations` and `log_scales` have one value per point.
    """

    origin: float
    locations: np.ndarray
    log_scales: np.ndarray

    @classmethod
    def from_etas(
        cls,
        support: tuple[float, float],
        n_points: int,
        locations: np.ndarray | None,
        log_scales: np.ndarray | None,
    ) -> "Standardization":
        """Build the map from the linear predictors of the two models, with None for no model."""
        origin = 0.0 if log_scales is None else get_scaling_origin(support)
        return cls(
            origin,
            np.full(n_points, origin) if locations is None else locations,
            np.zeros(n_points) if log_scales is None else log_scales,
        )

    def __getitem__(self, points: slice | np.ndarray) -> "Standardization":
        return Standardization(self.origin, self.locations[points], self.log_scales[points])

    @property
    def scales(self) -> np.ndarray:
        return np.exp(self.log_scales)

    def standardize_outcomes(self, y: np.ndarray) -> np.ndarray:
        return self.origin + (y - self.locations) / self.scales

    def restore_outcomes(self, axis_values: np.ndarray) -> np.ndarray:
        return self.locations + (axis_values - self.origin) * self.scales


def get_scaling_origin(support: tuple[float, float]) -> float:
    """Return the value that scaling leaves fixed: a finite bound of `support`, or else zero."""
    return next((bound for bound in support if np.isfinite(bound)), 0.0)
