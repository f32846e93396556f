"""Fixed spaces of tensor-product B-splines, for unpenalized fits."""

import itertools
import math

import numpy as np

from splinehal.basis.atoms import make_bspline_atoms, make_linear_atoms
from splinehal.basis.space import SmoothTermSpec, Space
from splinehal.basis.terms import Terms, merge_terms
from splinehal.exceptions import Parameter, TooLargeError

# The default limit on the number of terms, whose Hessian is dense.
MAX_SIEVE_TERMS = 5000


def build_sieve_terms(
    space: Space, sparse: bool = False, max_terms: int = MAX_SIEVE_TERMS
) -> Terms:
    """Return the unpenalized terms of `space`, followed by a basis for its smooth terms.

    A `sparse` sieve keeps a product only if the resolution levels of its atoms sum to at most the
    finest level. With J knots on each of d variables it has about J log(J)^(d-1) terms, not J^d.
    """
    term_sets = [space.unpenalized_terms]
    n_terms = len(space.unpenalized_terms)
    for spec in space.term_specs:
        stratum = [atom[None] for atom in spec.stratum]
        term_sets.append(Terms.from_tensor_product(stratum))
        for subset in spec.iter_variable_subsets():
            hierarchies = [
                _build_hierarchy(space, spec, variable, len(subset), sparse) for variable in subset
            ]
            level_counts = [len(hierarchy) for hierarchy in hierarchies]
            finest_level = max(level_counts) - 1
            for levels in itertools.product(*map(range, level_counts)):
                if sum(levels) > finest_level:
                    continue
                atom_sets = [
                    hierarchy[level] for hierarchy, level in zip(hierarchies, levels, strict=True)
                ]
                n_terms += math.prod(map(len, atom_sets))
                _check_term_count(n_terms, max_terms)
                term_sets.append(Terms.from_tensor_product([*stratum, *atom_sets]))
    return merge_terms(term_sets)[0]


def _check_term_count(n_terms: int, max_terms: int) -> None:
    if n_terms > max_terms:
        raise TooLargeError(
            f"A fit with no penalty takes at most {max_terms:,} terms, and this has more.",
            (
                "Lower ",
                Parameter("n_knots"),
                " or ",
                Parameter("max_degree"),
                ", set ",
                Parameter("sieve", "sparse"),
                ", or use the lasso.",
            ),
        )


def _build_hierarchy(
    space: Space, spec: SmoothTermSpec, variable: int, degree: int, sparse: bool
) -> list[np.ndarray]:
    """Return the atoms of `variable` at each resolution level.

    If `sparse`, level 0 spans the polynomials and each further level halves the knot spacing.
    Otherwise there is one level.
    """
    marginal = space.marginals[variable]
    order = spec.orders[variable]
    if not marginal.is_continuous:
        return [make_linear_atoms(variable, marginal)]
    if spec.uses_all_knots(variable, degree):
        marginal = marginal.exact_distribution or marginal
    knots = spec.select_knots(variable, degree, marginal)
    if order and variable not in spec.explicit_knots:
        # With the constant, any more atoms would be linearly dependent on the distinct values.
        max_atoms = len(marginal.values) - 1
        order = min(order, max_atoms)
        knots = marginal.select_knots(min(len(knots), max_atoms - order), order)
    if not sparse:
        return [make_bspline_atoms(variable, order, knots)]
    coarse_knots = knots[:0]
    hierarchy = [make_bspline_atoms(variable, order, coarse_knots)]
    while len(coarse_knots) < len(knots):
        n_intervals = 2 ** len(hierarchy)
        fractions = np.arange(1, n_intervals) / n_intervals
        fine_knots = np.unique(knots[(fractions * len(knots)).astype(int)])
        # Each new knot contributes the B-spline that is centered on it.
        centered_indices = np.flatnonzero(~np.isin(fine_knots, coarse_knots)) + order // 2
        hierarchy.append(make_bspline_atoms(variable, order, fine_knots)[centered_indices])
        coarse_knots = fine_knots
    return hierarchy
