"""The sectional variation norm: the L1 norm of a spline in the basis of right truncated powers."""

import itertools
import math
from collections import defaultdict

import numpy as np
from scipy.interpolate import BSpline

from splinehal.basis.evaluation import (
    CLIPPED_LINEAR,
    ISPLINE,
    LEFT_POWER,
    LEVEL,
    LEVEL_SET,
    RIGHT_POWER,
    TRAPEZOID,
)
from splinehal.basis.terms import NO_ATOM, Spline, get_level_codes

# The limit on the products in the expansion of a spline, which grows exponentially with its degree.
MAX_EXPANDED_TERMS = 2_000_000
# The (variable, kind, power, knot) of a basis function, or None for the constant.
AtomKey = tuple[int, int, int, float] | None


def _expand_atom(atom: np.void) -> dict[AtomKey, float]:
    """Return the nonzero coefficients of `atom` in right truncated powers and level indicators."""
    variable, kind, power = (int(atom[field]) for field in ("variable", "kind", "power"))
    knot = float(atom["knots"][0])
    if kind in (RIGHT_POWER, LEVEL):
        return {(variable, kind, power, knot): 1.0}
    if kind == LEVEL_SET:
        return {(variable, LEVEL, 0, float(code)): 1.0 for code in get_level_codes(atom)}
    # The coefficients are the derivatives at 0 and the jumps of the highest derivative.
    if kind == LEFT_POWER:
        derivatives = [
            (-1) ** j * knot ** (power - j) / math.factorial(power - j) for j in range(power + 1)
        ]
        jumps = {knot: -((-1.0) ** power)}
    elif kind == CLIPPED_LINEAR:
        low, high = sorted(atom["knots"][:2].tolist())
        slope = 1 / (float(atom["knots"][1]) - knot)
        value_at_zero = 1.0 if slope < 0 else 0.0
        slope_at_zero = slope if low == 0 else 0.0
        derivatives = [value_at_zero, slope_at_zero]
        jumps = {low: slope, high: -slope}
    elif kind == TRAPEZOID:
        jumps = defaultdict(float)
        for (low, high), sign in zip(
            atom["knots"][:4].reshape(2, 2).tolist(), (1, -1), strict=True
        ):
            jumps[low] += sign / (high - low)
            jumps[high] -= sign / (high - low)
        derivatives = [0.0, jumps[0.0]]
    else:
        n_knots = power + 1 if kind == ISPLINE else power + 2
        derivatives, jumps = _differentiate_spline_atom(atom["knots"][:n_knots], power)
    expansion: dict[AtomKey, float] = {
        (variable, RIGHT_POWER, j, 0.0): derivatives[j] for j in range(1, power + 1)
    }
    for knot, jump in jumps.items():
        if 0 < knot < 1 or (knot == 1 and power == 0):
            expansion[variable, RIGHT_POWER, power, knot] = jump
    expansion[None] = derivatives[0]
    return {key: value for key, value in expansion.items() if value}


def _differentiate_spline_atom(
    knots: np.ndarray, degree: int
) -> tuple[list[float], dict[float, float]]:
    """Return the derivatives at 0, and the jump of the highest derivative at each knot.

    The atom is a B-spline if it has `degree` + 2 knots, and otherwise an I-spline.
    """
    coef = np.zeros(len(knots) + degree + 1)
    if len(knots) == degree + 2:
        coef[degree + 1] = 1
    else:  # An I-spline is the sum of all B-splines that start at or after its first knot.
        coef[degree + 1 :] = 1
    padded_knots = np.r_[np.full(degree + 1, -1.0), knots, np.full(degree + 1, 2.0)]
    spline = BSpline(padded_knots, coef, degree)
    unique_knots = np.unique(knots)
    jumps = np.diff(spline(unique_knots, nu=degree), prepend=0)
    derivatives = [float(spline(0.0, nu=j)) for j in range(degree + 1)]
    return derivatives, dict(zip(unique_knots.tolist(), jumps.tolist(), strict=True))


def compute_atom_norm(atom: np.void) -> float:
    """Return the sectional variation norm of `atom`, excluding the constant."""
    return sum(abs(value) for key, value in _expand_atom(atom).items() if key is not None)


def compute_variation_norm(spline: Spline) -> float:
    """Return the sectional variation norm of `spline`, excluding the constant.

    Above `MAX_EXPANDED_TERMS`, it is the upper bound in which no expanded terms cancel.
    """
    terms = spline.terms.drop_unused_atoms()
    expansions = [list(_expand_atom(atom).items()) for atom in terms.atoms]
    sizes = terms.gather_atom_values(np.array(list(map(len, expansions)), float), 1)
    if sizes.prod(axis=1).sum() > MAX_EXPANDED_TERMS:
        norms = np.array([sum(abs(value) for _, value in items) for items in expansions])
        term_norms = terms.gather_atom_values(norms, 1).prod(axis=1)
        return float(np.abs(spline.coef) @ (term_norms * (terms.degrees > 0)))
    expanded_coef: dict[tuple[int, frozenset[AtomKey]], float] = defaultdict(float)
    for factors, output_index, coef in zip(
        terms.factors, terms.output_indices, spline.coef, strict=True
    ):
        factor_expansions = [expansions[index] for index in factors[factors != NO_ATOM]]
        for product in itertools.product(*factor_expansions):
            keys = frozenset(key for key, _ in product if key is not None)
            if keys:
                expanded_coef[output_index, keys] += coef * math.prod(value for _, value in product)
    return float(sum(map(abs, expanded_coef.values())))
