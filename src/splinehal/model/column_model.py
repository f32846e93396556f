"""The conditional distribution from which the missing values of one column are drawn."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from splinehal.basis.marginals import Marginal
from splinehal.data.schema import Schema


@dataclass(frozen=True)
class Features:
    """Functions of single variables. Each array has shape (n_features,).

    For a category, an entry of `codes` is the level of an indicator. For a numeric variable it is
    the power of the normal score. `centers` are the means, which are subtracted.
    """

    variables: np.ndarray
    codes: np.ndarray
    centers: np.ndarray

    def __getitem__(self, index: np.ndarray) -> "Features":
        return Features(self.variables[index], self.codes[index], self.centers[index])

    def build_matrix(self, scores: np.ndarray, marginals: Sequence[Marginal]) -> np.ndarray:
        """Evaluate a constant and the features, with shape (1 + n_features, n_rows).

        `scores` is a result of `compute_scores`. A feature is zero where its score is NaN.
        """
        matrix = np.ones((1 + len(self.variables), scores.shape[1]))
        for row, variable, code, center in zip(
            matrix[1:], self.variables.tolist(), self.codes.tolist(), self.centers, strict=True
        ):
            values = scores[variable]
            row[:] = values == code if marginals[variable].is_category else values**code
            row -= center
            row[np.isnan(values)] = 0
        return matrix


@dataclass(frozen=True)
class ColumnModel:
    """A multinomial logit for the bin of a value, which follows the marginal within its bin.

    Attributes
    ----------
    variable : int
        The index of the column.
    bin_indices : ndarray of shape (n_support_values,)
        The bin of each value in the support of the column's observed marginal.
    features : Features
        The predictors, which are functions of the other columns.
    coef : ndarray of shape (1 + n_features, n_bins)
        The coefficients of the logits.
    """

    variable: int
    bin_indices: np.ndarray
    features: Features
    coef: np.ndarray

    def compute_quantiles(
        self, marginal: Marginal, matrix: np.ndarray, levels: np.ndarray
    ) -> np.ndarray:
        """Map `levels` in [0, 1), of shape (n_draws, n_rows), to scaled values of the column.

        `matrix` holds the features of the rows, and `marginal` is the observed marginal.
        """
        probabilities = compute_bin_probabilities(self.coef, matrix)
        upper_levels = probabilities.cumsum(axis=0)
        bins = (levels[:, None] >= upper_levels[:-1]).sum(axis=1)
        rows = np.arange(matrix.shape[1])
        upper_fractions = (upper_levels[bins, rows] - levels) / probabilities[bins, rows]

        sort_order = np.argsort(self.bin_indices, kind="stable")
        mass = marginal.mass[marginal.mass > 0]
        bin_mass = np.bincount(self.bin_indices, mass)
        marginal_levels = bin_mass.cumsum()[bins] - upper_fractions * bin_mass[bins]
        indices = np.searchsorted(mass[sort_order].cumsum()[:-1], marginal_levels, "right")
        return marginal.support[sort_order[indices]]


def compute_bin_probabilities(coef: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Compute the softmax of the logits, with shape (n_bins, n_rows)."""
    logits = coef.T @ matrix
    logits -= logits.max(axis=0)
    odds = np.exp(logits, out=logits)
    odds /= odds.sum(axis=0)
    return odds


def compute_normal_scores(mass: np.ndarray) -> np.ndarray:
    """Compute the standardized normal scores of ordered values with the probabilities `mass`."""
    scores = ndtri(mass.cumsum() - mass / 2)
    scores -= mass @ scores
    return scores / (np.sqrt(mass @ scores**2) or 1.0)


def compute_scores(values: np.ndarray, marginal: Marginal) -> np.ndarray:
    """Return the normal scores of numeric `values`, or the codes of a category. NaN is kept."""
    if marginal.is_category:
        return values
    scores = compute_normal_scores(marginal.mass[marginal.mass > 0])
    return np.where(np.isnan(values), np.nan, np.interp(values, marginal.support, scores))


def find_indicator_variables(schema: Schema) -> dict[int, int]:
    """Return the variable index of each missing-value indicator, by the index of its column."""
    incomplete = [index for index, column in enumerate(schema.columns) if column.has_missing]
    return {index: indicator for indicator, index in enumerate(incomplete, len(schema.columns))}


def compute_observed_marginals(
    schema: Schema, marginals: Sequence[Marginal]
) -> tuple[Marginal, ...]:
    """Remove the mass of the missing values from `marginals`, so that each indicator is zero."""
    observed = list(marginals)
    for variable, indicator in find_indicator_variables(schema).items():
        marginal = marginals[variable]
        mass = marginal.mass.copy()
        if marginal.is_category:
            is_level = marginal.values >= 0
            observed[variable] = Marginal(
                marginal.values[is_level], mass[is_level] / mass[is_level].sum(), True
            )
        else:
            fill_value = schema.columns[variable].impute_missing(np.array([np.nan]))
            # Grouping may have moved the fill value to either neighbor, which has the larger mass.
            upper_index = int(np.searchsorted(marginal.values, fill_value)[0])
            neighbors = np.array([upper_index - 1, upper_index]).clip(0, len(mass) - 1)
            is_exact = marginal.values[neighbors[1]] == fill_value[0]
            index = neighbors[1] if is_exact else neighbors[mass[neighbors].argmax()]
            missing_fraction = marginals[indicator].values @ marginals[indicator].mass
            # Single precision keeps rounding error from leaving a value in the support.
            is_observed = np.float32(mass[index]) > np.float32(missing_fraction)
            mass[index] = mass[index] - missing_fraction if is_observed else 0.0
            if mass.any():
                observed[variable] = Marginal(marginal.values, mass / mass.sum(), False)
        observed[indicator] = Marginal(np.zeros(1), np.ones(1), False)
    return tuple(observed)
