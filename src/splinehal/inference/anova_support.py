"""The region where an ANOVA component has data, outside which it is not tabulated or drawn."""

import numpy as np

from splinehal.basis.marginals import Marginal
from splinehal.data.coarsening import MIN_GROUP_SIZE
from splinehal.inference.config import InferenceConfig
from splinehal.model.fitted_model import AnovaComponent, CellSupport, FittedModel
from splinehal.model.measure import Measure

# For uniform data, a cell's expected count. It is below `MIN_GROUP_SIZE` with probability 3%.
_EXPECTED_CELL_COUNT = 2 * MIN_GROUP_SIZE


def get_supported_range(marginal: Marginal) -> tuple[float, float]:
    """Return the outermost group means of a variable, or its bounds if it has no two of them."""
    values = marginal.support
    if marginal.is_axis or len(values) < 2:
        values = marginal.values
    return values[0], values[-1]


def build_cell_support(
    measure: Measure,
    marginals: tuple[Marginal, ...],
    variables: tuple[int, ...],
    config: InferenceConfig,
) -> CellSupport | None:
    """Mark the cells in the space of `variables` that have `MIN_GROUP_SIZE` observations.

    A single variable needs no cells unless it is an axis, since its marginal locates the data.
    """
    if len(variables) == 1 and not marginals[variables[0]].is_axis:
        return None
    n_bins = (measure.counts.sum() / _EXPECTED_CELL_COUNT) ** (1 / len(variables))
    n_bins = int(np.clip(n_bins, 1, config.anova_grid_sizes[len(variables) - 1]))
    edges = tuple(_build_edges(marginals[variable], n_bins) for variable in variables)
    counts = np.zeros([len(axis_edges) + 1 for axis_edges in edges])
    np.add.at(counts, _find_cells(edges, measure.design.values[list(variables)]), measure.counts)
    has_data = counts.round(6) >= MIN_GROUP_SIZE
    if len(variables) == 1:  # An axis is only trimmed at its ends.
        has_data = np.maximum.accumulate(has_data) & np.maximum.accumulate(has_data[::-1])[::-1]
    return CellSupport(edges, has_data)


def find_supported_points(
    model: FittedModel, component: AnovaComponent, values: np.ndarray, config: InferenceConfig
) -> np.ndarray:
    """Return a mask of the points of `values`, of shape (n_variables, n_points), near the data."""
    is_supported = np.ones(values.shape[1], bool)
    for variable in component.variables:
        marginal = model.marginals[variable]
        if marginal.is_category:  # The effect of a missing level is in the indicator's component.
            is_supported &= values[variable] >= 0
        elif marginal.is_continuous and not marginal.is_axis:
            is_supported &= ~_is_in_gap(marginal, values[variable], config)
    if component.support is not None:
        cells = _find_cells(component.support.edges, values[list(component.variables)])
        is_supported &= component.support.has_data[cells]
    return is_supported


def find_cell_medians(marginal: Marginal, edges: np.ndarray) -> np.ndarray:
    """Return the median of `marginal` in each cell of `edges` that has mass."""
    cell_mass = np.bincount(np.searchsorted(edges, marginal.values), marginal.mass)
    levels = (np.cumsum(cell_mass) - cell_mass / 2)[cell_mass > 0]
    return marginal.values[np.searchsorted(np.cumsum(marginal.mass)[:-1], levels)]


def _is_in_gap(marginal: Marginal, values: np.ndarray, config: InferenceConfig) -> np.ndarray:
    """Return a mask of the `values` that are far from the group means on both sides.

    A gap counts only if its masked part is as wide as each margin, which avoids narrow breaks.
    """
    margin = config.anova_max_gap_distance * np.ptp(get_supported_range(marginal))
    means = np.r_[-np.inf, marginal.support, np.inf]
    indices = np.searchsorted(means, values)
    below, above = values - means[indices - 1], means[indices] - values
    return (np.minimum(below, above) > margin) & (below + above > 3 * margin)


def _build_edges(marginal: Marginal, n_bins: int) -> np.ndarray:
    """Return interior cell edges, which are closer where a continuous variable is dense."""
    if not marginal.is_continuous:
        return (marginal.values[:-1] + marginal.values[1:]) / 2
    levels = np.arange(1, n_bins) / n_bins
    low, high = get_supported_range(marginal)
    if marginal.is_axis:
        return low + levels * (high - low)
    ranks = np.cumsum(marginal.mass) - marginal.mass / 2
    positions = (ranks + (marginal.values - low) / (high - low)) / 2
    return np.interp(levels, positions, marginal.values)


def _find_cells(edges: tuple[np.ndarray, ...], values: np.ndarray) -> tuple[np.ndarray, ...]:
    return tuple(
        np.searchsorted(axis_edges, axis_values)
        for axis_edges, axis_values in zip(edges, values, strict=True)
    )
