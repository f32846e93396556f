"""Trapezoids and sets of levels, against direct formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from splinehal.basis import variation
from splinehal.basis.design.base import Design, evaluate_atoms
from splinehal.basis.evaluation import CLIPPED_LINEAR, LEVEL_SET, LEVELS_PER_KNOT, TRAPEZOID
from splinehal.basis.terms import Spline, Terms, concatenate_splines, get_level_codes, make_atoms


def make_level_set(variable, codes):
    knots = np.zeros(5)
    for code in codes:
        knots[(code + 1) // LEVELS_PER_KNOT] += 2.0 ** ((code + 1) % LEVELS_PER_KNOT)
    return make_atoms(variable, LEVEL_SET, 0, [knots])


@pytest.mark.parametrize("knots", [(0.1, 0.3, 0.5, 1.0), (0.0, 0.6, 0.4, 0.7)])
def test_trapezoid_is_a_difference_of_ramps(knots):
    def compute_expected(x):
        return np.interp(x, knots[:2], [0, 1]) - np.interp(x, knots[2:], [0, 1])

    x = np.random.default_rng(0).random(300)
    terms = Terms.from_tensor_product([make_atoms(0, TRAPEZOID, 1, [knots])])
    design = Design(x[None])
    slopes = (compute_expected(x + 1e-8) - compute_expected(x - 1e-8)) / 2e-8
    assert_allclose(design.build_matrix(terms)[0], compute_expected(x), atol=1e-14)
    assert_allclose(design.build_matrix(terms, wrt=0)[0], slopes, atol=1e-6)


def test_level_set_is_one_at_its_codes():
    codes = [-1, 0, 50, 51, 52, 102, 103, 200, 254]
    atoms = make_level_set(0, codes)
    values = np.arange(-1.0, 400)
    assert_array_equal(evaluate_atoms(atoms, values)[0], np.isin(values, codes))
    assert get_level_codes(atoms[0]) == codes


def test_variation_norm_sums_the_changes_in_slope_at_each_level():
    trapezoid = make_atoms(0, TRAPEZOID, 1, [(0.0, 0.25, 0.5, 1.0)])
    terms = Terms.from_tensor_product([trapezoid, make_level_set(1, [0, 3, 60])])
    norm = variation.compute_variation_norm(Spline(terms, np.array([-2.0])))
    assert norm == pytest.approx(2 * 3 * (4 + 4 + 2))


def test_variation_norm_of_a_huge_expansion_ignores_cancellation(monkeypatch):
    ramps = make_atoms(0, CLIPPED_LINEAR, 1, [(0.25, 0.5), (0.5, 0.75)])
    spline = Spline(Terms.from_tensor_product([ramps]), np.ones(2))
    assert variation.compute_variation_norm(spline) == pytest.approx(8)
    monkeypatch.setattr(variation, "MAX_EXPANDED_TERMS", 3)
    assert variation.compute_variation_norm(spline) == pytest.approx(16)


def test_concatenated_splines_add_up():
    design = Design(np.random.default_rng(0).random((2, 50)))
    ramps = [make_atoms(variable, CLIPPED_LINEAR, 1, [(0, 0.5), (1, 0.2)]) for variable in (0, 1)]
    splines = [
        Spline(Terms.from_tensor_product(ramps[:1]), np.array([1.0, 2.0])),
        Spline(Terms.from_tensor_product([]), np.array([3.0])),
        Spline(Terms.from_tensor_product(ramps), np.arange(4.0)),
    ]
    expected = sum(design.evaluate(spline) for spline in splines)
    assert_allclose(design.evaluate(concatenate_splines(splines)), expected)
