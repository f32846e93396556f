"""A scan of a `NodeDesign` equals a scan of the design with one row for each row and node."""

import numpy as np
import pytest

from splinehal.basis.design.base import Design
from splinehal.basis.design.nodes import NodeDesign
from splinehal.basis.marginals import Marginal
from splinehal.basis.scan.dictionary import Dictionary
from splinehal.basis.sieves import build_sieve_terms
from splinehal.basis.space import SmoothTermSpec, Space
from splinehal.basis.terms import Terms
from splinehal.data.axes import Axis
from splinehal.risks.quadrature import Quadrature

N_ROWS = 40
EDGES = np.array([0, 0.2, 0.5, 0.7, 1])
VARIABLES = (0, 1, 2)
AXIS_VARIABLE = 2


def build_space(marginals, degree, required_variables=()):
    spec = SmoothTermSpec(
        named_variables=(),
        other_variables=tuple(
            variable for variable in VARIABLES if variable not in required_variables
        ),
        exhaustive_degree=degree,
        orders=dict.fromkeys(VARIABLES, 1),
        n_knots_by_degree=(3,),
        required_variables=required_variables,
    )
    return Space(Terms.from_tensor_product([]), (spec,), marginals)


@pytest.mark.parametrize("required_variables", [(), (AXIS_VARIABLE,)])
def test_top_score_matches_the_expanded_design(required_variables):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=N_ROWS)
    weights = rng.uniform(0.2, 3, N_ROWS)
    times = rng.integers(1, 21, N_ROWS) / 20
    values = np.array([x, np.roll(x, 7), times])
    marginals = (
        *(Marginal.from_values(covariate, weights, False) for covariate in values[:2]),
        Marginal(EDGES, np.full(5, 0.2), False, True),
    )
    space = build_space(marginals, 3, required_variables)

    nodes = Quadrature(Axis(AXIS_VARIABLE, EDGES, EDGES), 2).scaled_nodes
    node_design = NodeDesign(values, {AXIS_VARIABLE: nodes})
    expanded_values = np.tile(values, len(nodes))
    expanded_values[AXIS_VARIABLE] = nodes.repeat(N_ROWS)
    expanded_design = Design(expanded_values)

    def compute_top_score(design, residuals):
        return Dictionary(space, design, n_outputs=2).find_violators(residuals, 0.0, 1)[1]

    for seed in range(5):
        # The shape is (n_folds * n_outputs, n_nodes * n_rows).
        residuals = np.random.default_rng(seed).normal(size=(4, len(nodes) * N_ROWS))
        # Projecting out the terms of degree 1 or 2 lets an interaction have the top score.
        sieve_terms = build_sieve_terms(build_space(marginals, 1 + seed % 2))
        sieve_matrix = expanded_design.build_matrix(sieve_terms).T
        residuals -= (sieve_matrix @ np.linalg.lstsq(sieve_matrix, residuals.T)[0]).T
        actual = compute_top_score(node_design, residuals.reshape(2, -1, N_ROWS))
        expected = compute_top_score(expanded_design, residuals.reshape(2, 2, -1))
        assert actual == pytest.approx(expected)
        assert actual > 1e-4
