"""Dense reference designs and solvers, written from the definitions and without splinehal.

A *term* or an *atom* is an array of shape `(n_rows,)`. A design matrix has shape
`(n_rows, n_terms)`.
"""

import itertools
import math

import numpy as np
from numpy.testing import assert_allclose
from scipy import optimize

# The number of consecutive sorted values that are averaged for bounds and quantiles.
GROUP_SIZE = 5


def split_into_groups(x):
    """Sort `x`, which has no ties, into groups of `GROUP_SIZE`. The last takes the remainder."""
    x = np.sort(x[~np.isnan(x)])
    return np.split(x, np.arange(GROUP_SIZE, len(x) - GROUP_SIZE + 1, GROUP_SIZE))


def round_distance_up(distance, group_means):
    """Round up to the interquartile range of `group_means` times an odd power of 2 ** (1 / 4)."""
    quartile_index = len(group_means) // 4
    iqr = group_means[-1 - quartile_index] - group_means[quartile_index]
    return iqr * 2 ** ((np.ceil(2 * np.log2(distance / iqr) - 0.5) + 0.5) / 2)


def compute_bounds(x):
    """Return the bounds of `x`, rounded outward from the second group mean at each end.

    If both extremes are tied at least `GROUP_SIZE` times, they are the bounds.
    """
    x = np.asarray(x, float)
    low, high = np.nanmin(x), np.nanmax(x)
    if min((x == low).sum(), (x == high).sum()) >= GROUP_SIZE:
        return low, high
    group_means = [group.mean() for group in split_into_groups(x)]
    return (
        group_means[1] - round_distance_up(group_means[1] - low, group_means),
        group_means[-2] + round_distance_up(high - group_means[-2], group_means),
    )


def compute_quantiles(x, quantile_levels):
    """Return the mean of the group that contains each quantile. It must not be an end group."""
    groups = split_into_groups(np.asarray(x, float))
    group_means = np.concatenate([np.full(len(group), group.mean()) for group in groups])
    return np.quantile(group_means, quantile_levels, method="inverted_cdf")


def scale_to_unit_interval(x):
    """Scale each column of `x` so that its bounds are 0 and 1."""
    x = np.asarray(x, float)
    low, high = np.apply_along_axis(compute_bounds, 0, x)
    return (x - low) / (high - low)


def evaluate_hinge(x, knot, order):
    """Evaluate (x - knot) ** order / order! at or above `knot`, and 0 below it."""
    return (x >= knot) * (x - knot) ** order / math.factorial(order)


def build_polynomials(x, order):
    """Return x ** k / k! for k from 1 to `order`."""
    return [x**power / math.factorial(power) for power in range(1, order + 1)]


def build_atoms(x, order, knots):
    """Return the truncated power basis of `x`, with `knots` in the units of `x`.

    NaN is imputed by the median.
    """
    x = np.asarray(x, float)
    low, high = compute_bounds(x)
    imputed = np.where(np.isnan(x), compute_quantiles(x, 0.5), x)
    scaled = (imputed - low) / (high - low)
    scaled_knots = (np.asarray(knots, float) - low) / (high - low)
    return build_polynomials(scaled, order) + [
        evaluate_hinge(scaled, knot, order) for knot in scaled_knots
    ]


def build_level_indicators(x):
    """Return the indicator of each level of the series `x`, in sorted order."""
    return [np.asarray(x == level, float) for level in sorted(set(x.dropna()))]


def build_tensor_products(*atom_sets):
    """Return every product of one atom from each of `atom_sets`."""
    return [np.prod(factors, axis=0) for factors in itertools.product(*atom_sets)]


def list_subsets(items, max_size):
    """Return the nonempty subsets of `items` with up to `max_size` elements."""
    sizes = range(1, max_size + 1)
    return [subset for size in sizes for subset in itertools.combinations(items, size)]


def build_design(atoms_by_column, degree):
    """Return the design matrix of all products of atoms of up to `degree` distinct columns."""
    return np.column_stack(
        [
            term
            for atom_sets in list_subsets(atoms_by_column, degree)
            for term in build_tensor_products(*atom_sets)
        ]
    )


def build_grid_design(X, order, degree, knots):
    """Return the design matrix of the frame `X`, with `knots` given by column name."""
    return build_design([build_atoms(X[name], order, knots[name]) for name in X], degree)


def build_joint_knot_design(values, order, degree):
    """Return the design matrix with a knot at each observed point of each subset of columns.

    `values` has shape `(n_rows, n_columns)`, and is scaled to [0, 1].
    """
    terms = []
    for columns in list_subsets(range(values.shape[1]), degree):
        terms += build_tensor_products(
            *(build_polynomials(values[:, column], order) for column in columns)
        )
        for hinge_columns in list_subsets(columns, len(columns)):
            polynomials = [
                build_polynomials(values[:, column], order)
                for column in columns
                if column not in hinge_columns
            ]
            points = np.unique(values[:, hinge_columns], axis=0)
            for point in points:
                is_above_min = (point > points.min(axis=0)).all()
                is_below_max = (point < points.max(axis=0)).all()
                if is_above_min and (order == 0 or is_below_max):
                    hinge_product = evaluate_hinge(values[:, hinge_columns], point, order).prod(
                        axis=1
                    )
                    terms += build_tensor_products([hinge_product], *polynomials)
    return np.column_stack(terms)


def add_intercept(*columns):
    """Stack `columns`, which are vectors or matrices, after a column of ones."""
    return np.column_stack([np.ones(len(columns[0])), *columns])


def compute_residuals(matrix, values):
    """Return the residuals of the least squares regression of `values` on `matrix`."""
    return values - matrix @ np.linalg.lstsq(matrix, values)[0]


def compute_min_lasso_objective(matrix, y, alpha):
    """Return the minimum of mean squared error / 2 + alpha × L1 norm, with an intercept.

    The dual problem is a projection onto a polytope, which Lawson and Hanson reduce to nonnegative
    least squares.
    """
    matrix = matrix - matrix.mean(axis=0)
    y = y - y.mean()
    signed_matrix = np.hstack([matrix, -matrix])
    violations = signed_matrix.T @ y - len(y) * alpha
    target = np.r_[np.zeros(len(y)), 1.0]
    multipliers, _ = optimize.nnls(np.vstack([-signed_matrix, violations]), target, maxiter=100_000)
    coef = multipliers / (1 - violations @ multipliers)
    return np.mean((y - signed_matrix @ coef) ** 2) / 2 + alpha * coef.sum()


def assert_kkt_conditions(matrix, eta, residuals, alpha, unpenalized=None, norm=None):
    """Assert the lasso's KKT conditions at `eta`, where `residuals` is the negative gradient.

    No score exceeds `alpha`. `eta` is a combination of the columns of `unpenalized` (by default
    the intercept) and of the terms whose scores equal `alpha`, each with the sign of its score.
    `norm`, if given, is the L1 norm of the coefficients of those terms.
    """
    if unpenalized is None:
        unpenalized = np.ones((len(eta), 1))
    scores = residuals @ matrix / alpha
    assert_allclose(residuals @ unpenalized / alpha, 0, atol=1e-5)
    assert abs(np.abs(scores).max() - 1) < 1e-5
    is_active = np.abs(scores) > 1 - 1e-5
    signed_matrix = compute_residuals(
        unpenalized, matrix[:, is_active] * np.sign(scores[is_active])
    )
    penalized_eta = compute_residuals(unpenalized, eta)
    coef, distance = optimize.nnls(signed_matrix, penalized_eta, maxiter=100_000)
    assert distance < 1e-6 * np.linalg.norm(penalized_eta)
    if norm is not None:
        assert_allclose(norm, coef.sum(), rtol=1e-4)


def assert_least_squares_kkt_conditions(model, X, y, matrix, unpenalized=None):
    """Assert the KKT conditions of a Gaussian `model` on the design `matrix`."""
    predictions = model.predict(X)
    residuals = (y - predictions) / len(y)
    assert_kkt_conditions(
        matrix, predictions, residuals, model.alpha_, unpenalized, model.variation_norm_
    )


def assert_same_columns(actual, expected):
    """Assert that two matrices have the same set of nonzero columns, by random projections."""
    projection = np.random.default_rng(0).normal(size=(3, len(actual)))
    projected_actual, projected_expected = (
        projection @ matrix[:, np.abs(matrix).max(axis=0) > 0] for matrix in (actual, expected)
    )
    differences = np.abs(projected_actual[:, :, None] - projected_expected[:, None])
    distances = differences.max(axis=0) / np.abs(projected_expected).max(axis=0)
    assert distances.min(axis=0).max() < 1e-8, "a column of `expected` is not in `actual`"
    assert distances.min(axis=1).max() < 1e-8, "a column of `actual` is not in `expected`"
