"""The point masses of a univariate density, as summaries and plots display them.

The fitted pdf represents a point mass by a peak next to its bound. The height of that peak depends
on how far the ties were spread, so the probability is displayed instead.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from splinehal.data.axes import Axis

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from splinehal.estimators.density.conditional import HALConditionalDensity
    from splinehal.estimators.density.estimator import HALDensity

POINT_MASS_CAPTION = " An arrow marks a point mass, and its label gives the probability."
# A plot replaces a peak by an arrow if it is narrower than this fraction of the plotted range. A
# wider peak, as for small counts, has a height similar to that of the remaining density.
_MAX_NARROW_FRACTION = 0.05
# The fit is smooth, so a peak decays over this multiple of the width of the spread ties.
_PEAK_WIDTH_FACTOR = 3
# The height of an arrow, as a fraction of the panel's, and the spacing of its labels in points.
_ARROW_HEIGHT = 0.96
_LABEL_SPACING = 12


class PointMass(NamedTuple):
    """A point mass at `bound`, whose ties were spread from there to `inner_edge`."""

    bound: float
    inner_edge: float

    @property
    def is_lower(self) -> bool:
        return self.bound < self.inner_edge

    @property
    def width(self) -> float:
        return abs(self.inner_edge - self.bound)


def find_point_masses(axis: Axis) -> list[PointMass]:
    edge_pairs = zip(axis.support, axis.continuous_range, strict=True)
    return [PointMass(bound, edge) for bound, edge in edge_pairs if bound != edge]


def find_narrow_point_masses(axis: Axis, grid: np.ndarray) -> list[PointMass]:
    """Return the point masses whose peaks are much narrower than the range of `grid`."""
    max_width = _MAX_NARROW_FRACTION * np.ptp(grid)
    return [point_mass for point_mass in find_point_masses(axis) if point_mass.width < max_width]


def compute_point_mass_probability(
    estimator: "HALDensity | HALConditionalDensity",
    point_mass: PointMass,
    *covariates: pd.DataFrame,
) -> float:
    """Compute the jump of the cdf. `covariates` is one row for a conditional density."""
    arguments = [*covariates, [point_mass.inner_edge]]
    probability_below = estimator.cdf(*arguments).item()
    return probability_below if point_mass.is_lower else 1 - probability_below


def is_outside_peaks(point_masses: Sequence[PointMass], values: np.ndarray) -> np.ndarray:
    """Return a mask of the `values` that are not in the spread ties of any of `point_masses`."""
    return _is_beyond(point_masses, values, width_factor=1)


def is_far_from_peaks(point_masses: Sequence[PointMass], values: np.ndarray) -> np.ndarray:
    """Return a mask of the `values` at which the peaks of `point_masses` have decayed."""
    return _is_beyond(point_masses, values, _PEAK_WIDTH_FACTOR)


def draw_point_mass(
    ax: "Axes", point_mass: PointMass, probabilities: Sequence[float], colors: Sequence[Any]
) -> None:
    """Draw an arrow at the bound, with one label for each curve in that curve's color."""
    ax.plot(
        [point_mass.bound, point_mass.bound],
        [0, _ARROW_HEIGHT],
        color=colors[0] if len(colors) == 1 else "0.3",
        marker="^",
        markevery=[1],
        transform=ax.get_xaxis_transform(),
        scaley=False,
    )
    for index, (probability, color) in enumerate(zip(probabilities, colors, strict=True)):
        ax.annotate(
            f"P({point_mass.bound:.6g}) = {probability:.3g}",
            (point_mass.bound, _ARROW_HEIGHT),
            xycoords=ax.get_xaxis_transform(),
            xytext=(8 if point_mass.is_lower else -8, -_LABEL_SPACING * index),
            textcoords="offset points",
            ha="left" if point_mass.is_lower else "right",
            va="center",
            color=color,
            fontsize="small",
            bbox={"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1},
        )


def _is_beyond(
    point_masses: Sequence[PointMass], values: np.ndarray, width_factor: float
) -> np.ndarray:
    mask = np.ones(len(values), bool)
    for point_mass in point_masses:
        mask &= np.abs(values - point_mass.bound) > width_factor * point_mass.width
    return mask
