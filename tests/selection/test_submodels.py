"""A formula and the per-column parameters give the dense design that they specify."""

import numpy as np
import pandas as pd
import pytest
import reference
import samples
from numpy.testing import assert_allclose
from sklearn.isotonic import IsotonicRegression

import splinehal as sh
from splinehal.data.formula import parse_formula

X, Y = samples.make_mixed_dataset(n_rows=200)
X["c"] = samples.make_uniform_features(200, "c", seed=7)
NORTH = (X["site"] == "north").to_numpy(float)
FLAG = X["flag"].to_numpy(float)


def build_atoms(name, order=1, knots=None):
    return reference.build_atoms(X[name], order, samples.KNOTS[name] if knots is None else knots)


def build_quantile_atoms(name, n_knots):
    quantile_levels = np.arange(1, n_knots + 1) / (n_knots + 1)
    return build_atoms(name, knots=reference.compute_quantiles(X[name], quantile_levels))


def build_pair_terms(first_atoms, second_atoms):
    """Return the main effects and the interaction of two columns."""
    return [
        *first_atoms,
        *second_atoms,
        *reference.build_tensor_products(first_atoms, second_atoms),
    ]


# The reference atoms of each column.
A, B, C = (build_atoms(name) for name in "abc")
SITE = reference.build_level_indicators(X["site"])
PAIR_WITHOUT_EDGES = [*A, *B, A[0] * B[0], *reference.build_tensor_products(A[1:], B[1:])]
# The formula, further estimator parameters, the penalized terms and the unpenalized terms.
FORMULA_CASES = [
    ("h(a) + h(b)", {}, A + B, []),
    ("h(a, b)", {}, build_pair_terms(A, B), []),
    ("h(a, b) + h(c)", {}, build_pair_terms(A, B) + C, []),
    ("h(a, site) + h(b)", {}, build_pair_terms(A, SITE) + B, []),
    ("b + site + flag + h(a)", {}, A, [X["b"], *SITE[1:], FLAG]),
    ("a + h(a) + h(b)", {}, A + B, [X["a"]]),
    ("b + flag + b:flag + h(a)", {}, A, [X["b"], FLAG, X["b"] * FLAG]),
    ("flag + h(.) - site - c", {"max_degree": 2}, build_pair_terms(A, B), [FLAG]),
    ("h(a, .) - site - flag", {}, build_pair_terms(A, B) + build_pair_terms(A, C), []),
    ("h(a, order=2) + h(b, order=0)", {}, build_atoms("a", 2) + build_atoms("b", 0), []),
    (
        "h(a, b, order={a: 2, b: 0})",
        {},
        build_pair_terms(build_atoms("a", 2), build_atoms("b", 0)),
        [],
    ),
    (
        "h(a, b)",
        {"order": {"a": 0, "b": 2}},
        build_pair_terms(build_atoms("a", 0), build_atoms("b", 2)),
        [],
    ),
    ("h(a, knots=[0.33, 0.9]) + h(b)", {}, build_atoms("a", 1, [0.33, 0.9]) + B, []),
    ("h(a, n_knots=6) + h(b)", {}, build_quantile_atoms("a", 6) + B, []),
    (
        "h(a, b)",
        {"knots": None, "n_knots": {"a": 6, "b": 2}},
        build_pair_terms(build_quantile_atoms("a", 6), build_quantile_atoms("b", 2)),
        [],
    ),
    (
        "h(a, order=0, where={site: north}) + h(a, where={flag: False})",
        {},
        [NORTH, 1 - FLAG, *(NORTH * build_atoms("a", 0)), *((1 - FLAG) * A)],
        [],
    ),
    ("h(a, b, drop_edges=1)", {}, PAIR_WITHOUT_EDGES, []),
    ("h(a, b)", {"drop_edges": 1}, PAIR_WITHOUT_EDGES, []),
]


@pytest.mark.parametrize(
    ("terms", "overrides", "penalized_terms", "unpenalized_terms"),
    FORMULA_CASES,
    ids=[terms for terms, *_ in FORMULA_CASES],
)
def test_kkt_conditions_hold_on_the_design_of_the_formula(
    terms, overrides, penalized_terms, unpenalized_terms
):
    formula = parse_formula(terms, list(X))
    smooth_columns = []
    for smooth_term in formula.smooth_terms:
        smooth_columns += smooth_term.columns
        if smooth_term.has_wildcard:
            smooth_columns += formula.wildcard_columns
    knots = samples.get_knots(smooth_columns)
    params = {"order": 1, "knots": knots, "alpha": 1e-4, "inference": False} | overrides
    model = sh.HALRegressor(terms=terms, **params).fit(X, Y)
    matrix = np.column_stack(penalized_terms)
    unpenalized = np.column_stack([np.ones(len(Y)), *unpenalized_terms])
    reference.assert_least_squares_kkt_conditions(model, X, Y, matrix, unpenalized)


@pytest.mark.parametrize("params", [{"terms": "h(a) + h(b)"}, {"max_degree": 1}], ids=str)
def test_additive_model_has_no_interaction_under_the_default_search(params):
    table, y = samples.make_dataset(n_rows=300)
    model = sh.HALRegressor(**params).fit(table, y + 4 * table["a"] * table["b"])
    corners = pd.DataFrame({"a": [0.2, 0.2, 0.8, 0.8], "b": [0.1, 0.9, 0.1, 0.9]})
    values = model.confint(corners)[["prediction", "estimate"]]
    assert_allclose([1, -1, -1, 1] @ values, 0, atol=1e-9)


def test_linear_term_has_a_constant_slope_and_an_omitted_column_has_no_effect():
    table = X.rename(columns={"a": "血圧 mean", "b": "dose (mg)"})
    model = sh.HALRegressor(terms="`dose (mg)` + h(血圧 mean, site) + flag").fit(table, Y)
    low, middle, high = (
        model.predict(table.assign(**{"dose (mg)": dose})) for dose in (0.2, 0.5, 0.8)
    )
    assert_allclose(np.r_[middle - low, high - middle], (middle - low)[0])
    assert_allclose(model.predict(table.assign(c=0)), model.predict(table))
    assert sorted(model.coef_table()["term"]) == ["dose (mg)", "flag"]


@pytest.mark.parametrize(("direction", "sign"), [("increasing", 1), ("decreasing", -1)])
@pytest.mark.parametrize("order", [0, 1, 2, 3, "auto"])
@pytest.mark.slow
def test_monotone_term_is_monotone_and_fits_convex_and_concave_regions(order, direction, sign):
    table = samples.make_uniform_features(400)
    sigmoid = 2 * np.tanh(8 * table["a"] - 4) + 0.2 * np.sin(14 * table["a"])
    true_mean = sign * sigmoid + table["b"]
    model = sh.HALRegressor(terms=f"h(a, monotone={direction}) + h(b)", order=order)
    model.fit(table, samples.draw_outcome("gaussian", true_mean))
    curve = model.predict(pd.DataFrame({"a": np.linspace(0, 1, 500), "b": 0.5}))
    assert (sign * np.diff(curve)).min() > -1e-10
    assert np.std(model.predict(table) - true_mean) < 0.17


def test_monotone_order_zero_with_negligible_alpha_matches_isotonic_regression():
    table, y = samples.make_dataset(n_rows=80, columns="a")
    model = sh.HALRegressor(terms="h(a, monotone=decreasing)", order=0, n_knots="all", alpha=1e-8)
    expected = IsotonicRegression(increasing=False).fit_transform(table["a"], y)
    assert_allclose(model.fit(table, y).predict(table), expected, atol=1e-5)


@pytest.mark.parametrize("order", range(4))
def test_increasing_term_is_constant_on_decreasing_data(order):
    table = samples.make_uniform_features(100, "a")
    model = sh.HALRegressor(terms="h(a, monotone=increasing)", order=order).fit(table, -table["a"])
    assert_allclose(model.predict(table), -table["a"].mean())


@pytest.mark.parametrize(("interaction_scale", "expected_formula"), [(0, "a + b"), (3, "h(a, b)")])
def test_search_over_formulas_selects_the_lower_risk(interaction_scale, expected_formula):
    table = samples.make_uniform_features(300)
    true_mean = table["a"] + interaction_scale * np.sin(4 * table["a"] * table["b"])
    y = samples.draw_outcome("gaussian", true_mean)
    formulas = ["a + b", "h(a, b)"]
    params = {"order": 0, "n_knots": 8, "inference": False}
    model = sh.HALRegressor(terms=formulas, **params).fit(table, y)
    expected_model = sh.HALRegressor(terms=expected_formula, **params).fit(table, y)
    assert set(model.cv_results_["terms"]) == set(formulas)
    assert_allclose(model.predict(table), expected_model.predict(table))
