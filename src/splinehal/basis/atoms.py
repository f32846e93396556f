"""Constructors for the univariate bases: the sets of atoms of one variable."""

import itertools

import numpy as np

from splinehal.basis.evaluation import (
    BSPLINE,
    CLIPPED_LINEAR,
    ISPLINE,
    LEFT_POWER,
    LEVEL,
    RIGHT_POWER,
)
from splinehal.basis.marginals import Marginal
from splinehal.basis.terms import make_atoms

# Atoms are right-continuous, so the upper boundary knot lies just above 1.
_UPPER_BOUNDARY_KNOT = np.nextafter(1, 2)
# I-splines above order 1 are built on every k-th knot, for each of these k and every offset.
_ISPLINE_KNOT_STRIDES = (1, 2, 3, 4, 6, 8, 12, 16)


def _get_power_kinds(two_sided: bool) -> tuple[int, ...]:
    return (RIGHT_POWER, LEFT_POWER) if two_sided else (RIGHT_POWER,)


def make_polynomial_atoms(variable: int, order: int, kind: int = RIGHT_POWER) -> np.ndarray:
    """Return powers 1 to `order` of x, or of 1 - x if `kind` is `LEFT_POWER`."""
    knot = 1.0 if kind == LEFT_POWER else 0.0
    return make_atoms(variable, kind, np.arange(1, order + 1), np.full(order, knot))


def make_indicator_atoms(variable: int, marginal: Marginal, two_sided: bool = False) -> np.ndarray:
    """Return the atoms of a categorical or binary variable.

    The indicator of a binary variable is the linear atom x. `two_sided` adds 1 - x.
    """
    if marginal.is_category:
        return make_atoms(variable, LEVEL, 0, marginal.levels)
    return np.concatenate(
        [make_polynomial_atoms(variable, 1, kind) for kind in _get_power_kinds(two_sided)]
    )


def make_linear_atoms(variable: int, marginal: Marginal) -> np.ndarray:
    """Return the linear atom of a numeric variable, or the levels of a category but the first."""
    atoms = make_indicator_atoms(variable, marginal)
    return atoms[1:] if marginal.is_category else atoms


def make_truncated_power_atoms(
    variable: int, order: int, knots: np.ndarray, two_sided: bool = False
) -> np.ndarray:
    """Return the polynomials, then a truncated power per knot. `two_sided` adds left powers."""
    if order:
        knots = knots[knots < 1]
    atom_sets = []
    for kind in _get_power_kinds(two_sided):
        atom_sets.append(make_polynomial_atoms(variable, order, kind))
        atom_sets.append(make_atoms(variable, kind, order, knots))
    return np.concatenate(atom_sets)


def make_clipped_linear_atoms(
    variable: int, knots: np.ndarray, widths: tuple[int, ...]
) -> np.ndarray:
    """Return increasing and decreasing clipped linear atoms.

    For each of `widths`, atoms span that many knot intervals, truncated at the ends of [0, 1].
    """
    edges = np.r_[0.0, knots[knots < 1], 1.0]
    n_intervals = len(edges) - 1
    spans = {
        (max(start, 0), min(start + width, n_intervals))
        for width in widths
        for start in range(1 - width, n_intervals)
    }
    knot_pairs = edges[np.array(sorted(spans))]
    return make_atoms(variable, CLIPPED_LINEAR, 1, np.vstack([knot_pairs, knot_pairs[:, ::-1]]))


def _get_knot_windows(order: int, knots: np.ndarray, length: int) -> np.ndarray:
    """Return every `length` consecutive entries of the clamped knot vector."""
    clamped_knots = np.r_[np.zeros(order), knots, np.full(order + 1, _UPPER_BOUNDARY_KNOT)]
    return np.lib.stride_tricks.sliding_window_view(clamped_knots, length)


def make_bspline_atoms(variable: int, order: int, knots: np.ndarray) -> np.ndarray:
    """Return the B-splines that vanish at 0: a well-conditioned basis of the truncated powers."""
    if order == 0 and not len(knots):
        return make_atoms(variable, BSPLINE, 0, [])
    return make_atoms(variable, BSPLINE, order, _get_knot_windows(order, knots, order + 2))


def make_complete_bspline_atoms(variable: int, order: int, knots: np.ndarray) -> np.ndarray:
    """Return all B-splines on `knots`, which sum to one."""
    windows = _get_knot_windows(order, np.r_[0.0, knots], order + 2)
    return make_atoms(variable, BSPLINE, order, windows)


def make_ispline_atoms(variable: int, order: int, knots: np.ndarray) -> np.ndarray:
    """Return nondecreasing atoms of every width, whose nonnegative combinations are monotone.

    Up to order 1, these combinations are all nondecreasing splines. At higher orders they include
    the splines with nondecreasing B-spline coefficients, on `knots` and on its strided subsets.
    """
    if order == 0:
        return make_atoms(variable, RIGHT_POWER, 0, knots)
    if order == 1:
        return make_atoms(
            variable, CLIPPED_LINEAR, 1, list(itertools.combinations([0.0, *knots, 1.0], 2))
        )
    knot_subsets = [knots[:0]]
    for stride in _ISPLINE_KNOT_STRIDES:
        knot_subsets += [knots[offset::stride] for offset in range(stride)]
    windows = [_get_knot_windows(order, subset, order + 1)[:-1] for subset in knot_subsets]
    isplines = make_atoms(variable, ISPLINE, order, np.unique(np.concatenate(windows), axis=0))
    return np.concatenate([make_polynomial_atoms(variable, 1), isplines])
