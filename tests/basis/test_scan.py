"""The dictionary has the terms of its definition, and a scan equals the dense matrix product."""

import itertools

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

from splinehal.basis.design.base import Design, evaluate_atoms
from splinehal.basis.evaluation import CLIPPED_LINEAR, LEFT_POWER, LEVEL, RIGHT_POWER
from splinehal.basis.marginals import Marginal
from splinehal.basis.scan.dictionary import Dictionary
from splinehal.basis.scan.dictionary_index import NO_AXIS, DictionaryIndex
from splinehal.basis.scan.scanner import JointKnotScanner, Scanner
from splinehal.basis.space import PenaltyWeighting, SmoothTermSpec, Space
from splinehal.basis.terms import NO_ATOM, Terms, make_atoms

ORDERS = range(4)
DEGREES = range(1, 4)
KNOTS = np.array([0.3, 0.7])
# The indices of the variables of `make_values`.
ALL_VARIABLES = range(5)
NUMERIC_VARIABLES = range(3)
CATEGORICAL_VARIABLE = 3
BINARY_VARIABLE = 4

parametrize_weighting = pytest.mark.parametrize(
    ("order", "weighting"),
    [
        pytest.param(0, PenaltyWeighting(1.1), id="two-sided steps"),
        pytest.param(1, PenaltyWeighting(1.3), id="two-sided hinges"),
        pytest.param(2, PenaltyWeighting(1.0), id="two-sided squares"),
        pytest.param(3, PenaltyWeighting(1.0), id="two-sided cubes"),
        pytest.param(1, PenaltyWeighting(1.4, (1, 2, 5)), id="clipped linear"),
    ],
)


def make_values(n_rows=400):
    """Return encoded values of shape `(5, n_rows)`.

    Three variables are numeric, and the second has ties at `KNOTS`. The fourth is categorical,
    with -1 for a missing value. The fifth is binary.
    """
    rng = np.random.default_rng(0)
    numeric_values = reference.scale_to_unit_interval(rng.uniform(size=(n_rows, 3))).T.copy()
    numeric_values[1] = numeric_values[1].round(1)
    return np.vstack([numeric_values, rng.integers(-1, 3, n_rows), rng.integers(2, size=n_rows)])


def build_space(
    values, order, degree, variables=ALL_VARIABLES, weighting=None, all_knots=False, **spec_options
):
    """Return a space with one smooth term, whose knots are `KNOTS` or all observed values."""
    marginals = tuple(
        Marginal.from_values(x, np.ones(len(x)), variable == CATEGORICAL_VARIABLE)
        for variable, x in enumerate(values)
    )
    spec = SmoothTermSpec(
        named_variables=(),
        other_variables=tuple(variables),
        exhaustive_degree=degree,
        orders=dict.fromkeys(variables, order),
        n_knots_by_degree=(None,),
        explicit_knots={} if all_knots else dict.fromkeys(NUMERIC_VARIABLES, KNOTS),
        **spec_options,
    )
    return Space(Terms.from_tensor_product([]), (spec,), marginals, weighting)


def build_reference_atoms(values, order):
    """Return the list of dense atoms of each variable."""
    numeric_atoms = [
        reference.build_polynomials(x, order)
        + [reference.evaluate_hinge(x, knot, order) for knot in KNOTS]
        for x in values[:3]
    ]
    level_indicators = [1.0 * (values[CATEGORICAL_VARIABLE] == level) for level in range(3)]
    return [*numeric_atoms, level_indicators, [values[BINARY_VARIABLE]]]


def evaluate_atom(atom, values):
    x = values[atom["variable"]]
    knot, end_knot = atom["knots"][:2]
    power = int(atom["power"])
    if atom["kind"] == LEVEL:
        return 1.0 * (x == knot)
    if atom["kind"] == CLIPPED_LINEAR:
        return np.clip((x - knot) / (end_knot - knot), 0, 1)
    if atom["kind"] == LEFT_POWER:
        return (x < knot) * reference.evaluate_hinge(-x, -knot, power)
    return reference.evaluate_hinge(x, knot, power)


def evaluate_terms(index, factors, values):
    """Return the terms `factors` divided by their penalty weights, as `(n_rows, n_terms)`."""
    atom_values = [evaluate_atom(atom, values) for atom in index.atoms]
    # `NO_ATOM` indexes the last row.
    factor_values = np.vstack([atom_values / index.weights[:, None], np.ones(values.shape[1])])
    return np.column_stack([factor_values[list(term)].prod(axis=0) for term in factors])


def build_dictionary_matrix(space, values):
    """Return the dense matrix of every term in the dictionary of `space`."""
    index = DictionaryIndex(space, Design(values))
    factors = [term for block in index.explicit_blocks for term in block.factors]
    for grid in index.grids:
        for parent, block in itertools.product(grid.parents, grid.blocks):
            axes = [index.axes[axis] for axis in block if axis != NO_AXIS]
            factors += [(*parent, *block_atoms) for block_atoms in itertools.product(*axes)]
    return evaluate_terms(index, factors, values)


def assert_scan_finds_top_term(space, values, matrix, lower_degree_matrix=None):
    """Assert that `find_violators` returns the column of `matrix` with the largest score.

    Interactions have smaller norms, so they rarely score highest. The check is therefore repeated
    with residuals that are orthogonal to `lower_degree_matrix`.
    """
    dictionary = Dictionary(space, Design(values))
    index = DictionaryIndex(space, Design(values))
    residuals = np.random.default_rng(1).normal(size=(values.shape[1], 12))
    if lower_degree_matrix is not None:
        residuals = np.hstack(
            [residuals, reference.compute_residuals(lower_degree_matrix, residuals)]
        )
    for residual in np.ascontiguousarray(residuals.T):
        expected = np.abs(residual @ matrix).max()
        top_term, top_score = dictionary.find_violators(residual[None, None], 0.0, 1)
        assert_allclose(top_score, expected, rtol=1e-7)
        top_term_values = evaluate_terms(index, top_term.factors, values)
        assert_allclose(np.abs(residual @ top_term_values), expected, rtol=1e-6)
        violators, _ = dictionary.find_violators(residual[None, None], 1.001 * expected, 5)
        assert len(violators) == 0


def assert_scores_match_dense_product(space, values, n_columns):
    """Assert the score of every term of the first grid, for `n_columns` residual vectors."""
    index = DictionaryIndex(space, Design(values))
    scanner = Scanner(values, index.atoms, index.weights, index.axes)
    residuals = np.random.default_rng(1).normal(size=(n_columns, values.shape[1]))

    def get_residuals(column_slice, rows):
        return residuals[column_slice].take(rows, 1)

    for block in index.grids[0].blocks:
        axes = [[NO_ATOM] if axis == NO_AXIS else index.axes[axis].tolist() for axis in block]
        terms = list(itertools.product(*axes))
        thresholds = np.zeros((n_columns, 1))
        result = scanner.scan(get_residuals, block[None], thresholds, len(terms))
        scores = np.zeros((n_columns, len(terms)))
        term_indices = [terms.index(tuple(atom_pair)) for atom_pair in result.atoms]
        scores[result.columns, term_indices] = result.scores
        expected = np.abs(residuals @ evaluate_terms(index, terms, values))
        assert_allclose(scores, expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("n_columns", [1, 5, 11])
@pytest.mark.parametrize("order", ORDERS)
def test_scanner_matches_dense_product(order, n_columns):
    values = make_values()
    assert_scores_match_dense_product(build_space(values, order, 2), values, n_columns)


@pytest.mark.parametrize("n_columns", [1, 11])
@parametrize_weighting
def test_scanner_matches_dense_product_with_penalty_weights(order, weighting, n_columns):
    values = make_values()
    space = build_space(values, order, 2, weighting=weighting)
    assert_scores_match_dense_product(space, values, n_columns)


@pytest.mark.parametrize("degree", DEGREES)
@pytest.mark.parametrize("order", ORDERS)
def test_dictionary_with_knot_grid_matches_reference(order, degree):
    values = make_values()
    space = build_space(values, order, degree)
    atoms = build_reference_atoms(values, order)
    matrix = reference.build_design(atoms, degree)
    reference.assert_same_columns(build_dictionary_matrix(space, values), matrix)
    assert Dictionary(space, Design(values)).n_terms_per_output == matrix.shape[1]
    lower_degree_matrix = reference.build_design(atoms, degree - 1) if degree > 1 else None
    assert_scan_finds_top_term(space, values, matrix, lower_degree_matrix)


@pytest.mark.parametrize("degree", DEGREES)
@pytest.mark.parametrize("order", ORDERS)
def test_dictionary_with_joint_knots_matches_reference(order, degree):
    values = make_values(30)
    space = build_space(values, order, degree, NUMERIC_VARIABLES, all_knots=True)
    matrix = reference.build_joint_knot_design(values[:3].T, order, degree)
    reference.assert_same_columns(build_dictionary_matrix(space, values), matrix)
    multilinear_matrix = reference.add_intercept(
        reference.build_design([[x] for x in values[:3]], 3)
    )
    assert_scan_finds_top_term(space, values, matrix, multilinear_matrix)


@pytest.mark.parametrize("orders", list(itertools.product(ORDERS, repeat=2)), ids=str)
def test_joint_knot_scanner_matches_dense_product(orders):
    values = make_values(80)
    residuals = np.random.default_rng(1).normal(size=(3, 80))
    atom_pairs = np.column_stack(
        [
            make_atoms(variable, RIGHT_POWER, order, values[variable])
            for variable, order in enumerate(orders)
        ]
    )
    first_hinges, second_hinges = (
        reference.evaluate_hinge(values[variable, :, None], values[variable], order)
        for variable, order in enumerate(orders)
    )
    scores = JointKnotScanner(values, atom_pairs).compute_scores(residuals)
    assert_allclose(scores, residuals @ (first_hinges * second_hinges), atol=1e-11)


@pytest.mark.parametrize("degree", DEGREES)
@parametrize_weighting
def test_scan_finds_top_term_with_penalty_weights(order, weighting, degree):
    values = make_values()
    variables = (0, 1, CATEGORICAL_VARIABLE, BINARY_VARIABLE)
    space = build_space(values, order, degree, variables, weighting)
    main_effects = reference.build_design(build_reference_atoms(values, order), 1)
    lower_degree_matrix = reference.add_intercept(main_effects) if degree > 1 else None
    matrix = build_dictionary_matrix(space, values)
    assert_scan_finds_top_term(space, values, matrix, lower_degree_matrix)


@pytest.mark.parametrize("degree", [2, 3])
@pytest.mark.parametrize(("order", "drop_edges"), [(1, 1), (2, 1), (2, 2), (3, 2), (3, 3)])
def test_drop_edges_omits_products_of_hinges_and_high_powers(order, drop_edges, degree):
    values = make_values()
    space = build_space(values, order, degree, NUMERIC_VARIABLES, drop_edges=drop_edges)
    atoms_by_variable = build_reference_atoms(values, order)[:3]
    low_powers_and_hinges = [atoms[: drop_edges - 1] + atoms[order:] for atoms in atoms_by_variable]
    polynomials = [atoms[:order] for atoms in atoms_by_variable]
    matrix = np.hstack(
        [
            reference.build_design(low_powers_and_hinges, degree),
            reference.build_design(polynomials, degree),
        ]
    )
    reference.assert_same_columns(build_dictionary_matrix(space, values), matrix)
    lower_degree_matrix = reference.build_design(atoms_by_variable, degree - 1)
    assert_scan_finds_top_term(space, values, matrix, lower_degree_matrix)


@pytest.mark.parametrize("degree", DEGREES)
@pytest.mark.parametrize("order", ORDERS)
def test_stratum_indicator_multiplies_every_term(order, degree):
    values = make_values()
    stratum = make_atoms(CATEGORICAL_VARIABLE, LEVEL, 0, [1])
    space = build_space(values, order, degree, NUMERIC_VARIABLES, stratum=stratum)
    atoms = build_reference_atoms(values, order)[:3]
    is_in_stratum = (values[CATEGORICAL_VARIABLE] == 1)[:, None]
    matrix = reference.add_intercept(reference.build_design(atoms, degree)) * is_in_stratum
    reference.assert_same_columns(build_dictionary_matrix(space, values), matrix)
    if degree > 1:
        lower_degree_matrix = (
            reference.add_intercept(reference.build_design(atoms, 1)) * is_in_stratum
        )
    else:
        lower_degree_matrix = is_in_stratum
    assert_scan_finds_top_term(space, values, matrix, lower_degree_matrix)


@pytest.mark.parametrize("weighting", [None, PenaltyWeighting(1.3)], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("order", ORDERS)
def test_greedy_expansion_scores_each_parent_times_each_atom_of_another_variable(order, weighting):
    values = make_values()
    space = build_space(values, order, 1, weighting=weighting, max_greedy_degree=3)
    dictionary = Dictionary(space, Design(values))
    index = DictionaryIndex(space, Design(values))
    atom_variables = index.atoms["variable"]
    first_atoms = np.array([np.flatnonzero(atom_variables == variable)[0] for variable in range(4)])
    parents = first_atoms.reshape(2, 2)
    atom_indices = range(len(atom_variables))
    extensions = [
        (*parent, atom)
        for parent in parents
        for atom in atom_indices
        if atom_variables[atom] not in atom_variables[parent]
    ]
    main_effect_matrix = evaluate_terms(index, [(atom,) for atom in atom_indices], values)
    extension_matrix = evaluate_terms(index, extensions, values)
    noise = np.random.default_rng(1).normal(size=(values.shape[1], 10))
    parent_terms = dictionary.make_terms(parents)
    for residual in np.ascontiguousarray(reference.compute_residuals(main_effect_matrix, noise).T):
        _, top_score = dictionary.find_violators(residual[None, None], 0.0, 1, parent_terms)
        assert_allclose(top_score, np.abs(residual @ extension_matrix).max(), rtol=1e-7)


def test_scan_finds_top_term_and_output_of_each_fold():
    values = make_values()
    space = build_space(values, 1, 3)
    matrix = reference.build_design(build_reference_atoms(values, 1), 3)
    n_folds, n_outputs = 4, 3
    residuals = np.random.default_rng(1).normal(size=(n_folds, n_outputs, values.shape[1]))
    top_terms, _ = Dictionary(space, Design(values), n_outputs).find_violators(residuals, 0.0, 1)
    term_values = evaluate_terms(DictionaryIndex(space, Design(values)), top_terms.factors, values)
    scores = np.abs(np.einsum("ftn,nt->ft", residuals[:, top_terms.output_indices], term_values))
    assert_allclose(scores.max(axis=1), np.abs(residuals @ matrix).max(axis=(1, 2)))


@pytest.mark.parametrize("order", [1, 2])
def test_dictionary_of_three_variables_matches_van_der_laan_section_3_1(order):
    """Each chain s_1 ⊇ s_2 ⊇ ... has x^j / j! on s_j minus s_(j+1), and hinges on its last set."""
    values = make_values()
    variable_sets = [frozenset(), *map(frozenset, reference.list_subsets(NUMERIC_VARIABLES, 3))]
    expected_terms = []
    for chain in itertools.product(variable_sets, repeat=order + 1):
        is_nested = all(subset <= superset for superset, subset in itertools.pairwise(chain))
        if not chain[0] or not is_nested:
            continue
        polynomials = [
            [reference.evaluate_hinge(values[variable], 0, power)]
            for power, (superset, subset) in enumerate(itertools.pairwise(chain), 1)
            for variable in superset - subset
        ]
        hinges = [
            [reference.evaluate_hinge(values[variable], knot, order) for knot in KNOTS]
            for variable in chain[-1]
        ]
        expected_terms += reference.build_tensor_products(*polynomials, *hinges)
    matrix = build_dictionary_matrix(build_space(values, order, 3, NUMERIC_VARIABLES), values)
    assert matrix.shape[1] == len(expected_terms)
    reference.assert_same_columns(matrix, np.column_stack(expected_terms))


def test_penalty_of_a_ramp_bounds_its_height_in_a_skewed_column():
    values = np.random.default_rng(0).lognormal(0, 2, (1, 2000))
    values /= values.max()
    spec = SmoothTermSpec((0,), (), 1, {0: 1}, (8,))
    marginal = Marginal.from_values(values[0], np.ones(2000), is_category=False)
    weighting = PenaltyWeighting(1.0, (1, 9))
    index = DictionaryIndex(
        Space(Terms.from_tensor_product([]), (spec,), (marginal,), weighting), Design(values)
    )
    heights = evaluate_atoms(index.atoms, values[0]).max(axis=1)
    assert (heights / index.weights).max() < 4
