"""Formats terms and values with the user's column names and units.

A term's formula has no comma, quote, square bracket or "<", which boosting libraries reject in a
feature name.
"""

import math
from typing import NamedTuple

import numpy as np

from splinehal.basis.evaluation import (
    BSPLINE,
    CLIPPED_LINEAR,
    ISPLINE,
    LEFT_POWER,
    LEVEL,
    LEVEL_SET,
    RIGHT_POWER,
    TRAPEZOID,
)
from splinehal.basis.terms import NO_ATOM, Terms, get_level_codes
from splinehal.data.columns import Column
from splinehal.data.schema import Schema, Variable

# By atom kind: the function name in a formula, and the number of knots minus the power.
_FUNCTION_NOTATION = {
    CLIPPED_LINEAR: ("slope", 1),
    ISPLINE: ("ramp", 1),
    BSPLINE: ("bspline", 2),
    TRAPEZOID: ("trapezoid", 3),
}
# Significant digits of a knot, tried in order until all formulas are distinct.
_KNOT_PRECISIONS = (6, 10, 17)
# The relative rounding error up to which a scaled value equals the scaled value of zero.
_ZERO_TOLERANCE = 8 * np.finfo(float).eps


class _AtomFormula(NamedTuple):
    """The expression `text` equals the atom multiplied by `scale`."""

    text: str
    scale: float = 1.0


def format_terms(terms: Terms, schema: Schema) -> tuple[list[str], np.ndarray]:
    """Return each term's formula, and the ratio of that formula's value to the term's value."""
    for n_digits in _KNOT_PRECISIONS:
        atom_formulas = [_format_atom(atom, schema, n_digits) for atom in terms.atoms]
        term_factors = [
            sorted(atom_formulas[index] for index in atom_indices if index != NO_ATOM)
            for atom_indices in terms.factors
        ]
        names = [" * ".join(factor.text for factor in factors) or "1" for factors in term_factors]
        if len(set(names)) == len(names):
            break
    scales = [math.prod(factor.scale for factor in factors) for factors in term_factors]
    return names, np.array(scales, float)


def format_value(variable: Variable, scaled_value: float) -> str:
    """Format an encoded value of `variable` in the units of its column."""
    if variable.is_indicator:
        return "missing" if scaled_value else "present"
    value = variable.column.unscale_values(np.array([scaled_value]))[0]
    if value is None:
        return "missing"
    if variable.column.kind == "date":
        return str(value).removesuffix(" 00:00:00")
    if variable.column.kind != "number":
        return str(value)
    # Unscaling zero leaves a rounding error, which would print as a number such as 5.55112e-17.
    scaled_zero = variable.column.scale_values(np.zeros(1))[0]
    if variable.column.low < 0 and math.isclose(scaled_value, scaled_zero, rel_tol=_ZERO_TOLERANCE):
        return "0"
    return f"{value:.6g}"


def _format_atom(atom: np.void, schema: Schema, n_digits: int) -> _AtomFormula:
    variable: Variable = schema.variables[atom["variable"]]
    column = variable.column
    name = column.name
    kind = atom["kind"]
    power = int(atom["power"])
    if variable.is_indicator:
        return _AtomFormula(f"({name} is {'present' if kind == LEFT_POWER else 'missing'})")
    if kind == LEVEL:
        return _AtomFormula(f"({name} = {column.levels[int(atom['knots'][0])]})")
    if kind == LEVEL_SET:
        labels = ["other" if code < 0 else column.levels[code] for code in get_level_codes(atom)]
        return _AtomFormula(f"({name} = {' | '.join(map(str, labels))})")
    if column.kind == "boolean":
        return _AtomFormula(f"({name} = {kind != LEFT_POWER})")
    if kind in _FUNCTION_NOTATION:
        function_name, n_extra_knots = _FUNCTION_NOTATION[kind]
        scaled_knots = atom["knots"][: power + n_extra_knots]
        knots = " ".join(_format_knot(column, knot, n_digits) for knot in scaled_knots)
        return _AtomFormula(f"{function_name}({name}; {knots})")

    knot = _format_knot(column, atom["knots"][0], n_digits)
    if power == 0:
        return _AtomFormula(f"({name} >= {knot})" if kind == RIGHT_POWER else f"({knot} > {name})")
    if kind != RIGHT_POWER:
        hinge = f"({knot} - {name})+"
    elif knot.startswith("-"):
        hinge = f"({name} + {knot[1:]})+"
    else:
        hinge = f"({name} - {knot})+"
    text = f"{hinge}^{power}" if power > 1 else hinge
    return _AtomFormula(text, math.factorial(power) * column.span**power)


def _format_knot(column: Column, scaled_knot: float, n_digits: int) -> str:
    value = column.unscale_values(np.array([scaled_knot]))[0]
    if column.kind == "date":
        return value.strftime("%Y-%m-%dT%H%M%S").removesuffix("T000000")
    # `n_digits` is relative to the column's range, so that a large origin costs no precision.
    n_decimals = n_digits - 1 - math.floor(math.log10(column.span))
    # Adding zero turns -0.0 into 0.0.
    return np.format_float_positional(round(float(value), n_decimals) + 0.0, trim="-")
