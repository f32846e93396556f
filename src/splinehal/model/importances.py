"""Column importances: how much the fit at the data depends on each column."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from splinehal.basis.design.base import Design
from splinehal.basis.marginals import Marginal
from splinehal.basis.terms import NO_ATOM, Spline, Terms
from splinehal.model.fitted_model import FittedModel
from splinehal.model.formatting import format_value
from splinehal.model.measure import Measure

# The importances are averages over at most this many points.
_MAX_POINTS = 2000
# A fit with many terms has fewer points, to keep their product below this.
_MAX_ELEMENTS = 5_000_000
# The quantile levels at which a continuous column is evaluated.
_GRID_LEVELS = np.linspace(0.025, 0.975, 21)
# The maximum number of interacting columns listed in `joined_with`.
_MAX_INTERACTING_COLUMNS = 3
_TABLE_COLUMNS = [
    "column",
    "importance",
    "change",
    "lowest_at",
    "highest_at",
    "n_terms",
    "joined_with",
]


def build_importance_table(model: FittedModel, measure: Measure) -> pd.DataFrame:
    """Return one row per column in the fit, in descending order of `importance`.

    `importance` is the root mean square, under `measure`, of the difference between the fit and
    its average over the column. It includes the column's interactions, which can cancel in
    `change`: the increase of the fit's mean as the column goes from `lowest_at` to `highest_at`.
    Both are on the link scale, and are those of the output for which they are largest.
    """
    spline = model.spline
    n_points = min(_MAX_POINTS, _MAX_ELEMENTS // len(spline.coef))
    sample = measure.draw_subsample(n_points, model.marginals)
    design, weights = sample.design, sample.weights
    variables = model.schema.variables
    subset_stds: Counter[tuple[int, ...]] = Counter()
    term_stds = design.compute_term_std(spline, weights).tolist()
    for subset, term_std in zip(spline.terms.get_variable_subsets(), term_stds, strict=True):
        subset_stds[subset] += term_std

    rows = []
    for index in sorted(set().union(*subset_stds)):
        has_variable = spline.terms.has_variable(index)
        variable_spline = Spline(spline.terms[has_variable], spline.coef[has_variable])
        grid = _build_grid(model.marginals[index])
        curves = _compute_partial_dependence(
            variable_spline, index, grid, design, weights, model.n_outputs
        )
        curve = curves[np.ptp(curves, axis=1).argmax()]

        interaction_strengths: Counter[str] = Counter()
        for subset in (subset for subset in subset_stds if index in subset):
            for other_index in set(subset) - {index}:
                interaction_strengths[variables[other_index].name] += subset_stds[subset]
        strongest = interaction_strengths.most_common(_MAX_INTERACTING_COLUMNS)
        rows.append(
            (
                variables[index].name,
                _compute_importance(variable_spline, index, design, weights, model.n_outputs),
                float(np.ptp(curve)),
                format_value(variables[index], grid[curve.argmin()]),
                format_value(variables[index], grid[curve.argmax()]),
                int(has_variable.sum()),
                ", ".join(name for name, _ in strongest),
            )
        )
    table = pd.DataFrame(rows, columns=_TABLE_COLUMNS)
    return table.sort_values("importance", ascending=False, ignore_index=True)


def _build_grid(marginal: Marginal) -> np.ndarray:
    if not marginal.is_continuous:
        return marginal.values
    return marginal.values[np.searchsorted(np.cumsum(marginal.mass)[:-1], _GRID_LEVELS)]


def _split_terms(terms: Terms, variable: int) -> tuple[Terms, Terms]:
    """Factor each term into its atom of `variable` and the product of its other atoms."""
    is_variable = terms.gather_atom_values(terms.atoms["variable"] == variable, False)
    univariate, other = (
        replace(
            Terms.from_factors(terms.atoms, np.where(mask, terms.factors, NO_ATOM)),
            output_indices=terms.output_indices,
        )
        for mask in (is_variable, ~is_variable)
    )
    return univariate, other


def _compute_term_means(
    terms: Terms, design: Design, weights: np.ndarray, n_outputs: int
) -> np.ndarray:
    return design.rmatvec(terms, np.tile(weights, (1, n_outputs, 1)))[0]


def _compute_importance(
    spline: Spline, variable: int, design: Design, weights: np.ndarray, n_outputs: int
) -> float:
    univariate_terms, other_terms = _split_terms(spline.terms, variable)
    means = _compute_term_means(univariate_terms, design, weights, n_outputs)
    average = design.evaluate(Spline(other_terms, spline.coef * means), n_outputs)
    deviations = design.evaluate(spline, n_outputs) - average
    return float(np.sqrt((deviations**2 @ weights).max()))


def _compute_partial_dependence(
    spline: Spline,
    variable: int,
    grid: np.ndarray,
    design: Design,
    weights: np.ndarray,
    n_outputs: int,
) -> np.ndarray:
    """Compute the weighted mean of `spline` with `variable` set to each value of `grid`.

    The result has shape `(n_outputs, len(grid))`.
    """
    univariate_terms, other_terms = _split_terms(spline.terms, variable)
    other_means = _compute_term_means(other_terms, design, weights, n_outputs)
    univariate_spline = Spline(univariate_terms, spline.coef * other_means)
    values = np.zeros((variable + 1, len(grid)))
    values[variable] = grid
    return Design(values).evaluate(univariate_spline, n_outputs)
