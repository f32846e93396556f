"""Removes the missing-value indicators from a selected fit, so that it describes complete rows."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from splinehal.basis.design.base import evaluate_atoms
from splinehal.basis.space import Space
from splinehal.basis.terms import NO_ATOM, Spline, Terms, compute_weighted_sum, normalize_factors
from splinehal.selection.problem import Problem
from splinehal.selection.search import CandidateResult
from splinehal.selection.super_learner import SelectionResult


def evaluate_at_zero(spline: Spline, variables: Collection[int]) -> Spline:
    """Return `spline` as a function of the other variables, with `variables` fixed at zero."""
    terms = spline.terms
    is_fixed = np.isin(terms.atoms["variable"], list(variables))
    atom_values = np.where(is_fixed, evaluate_atoms(terms.atoms, np.zeros(1))[:, 0], 1)
    coef = spline.coef * terms.gather_atom_values(atom_values, 1).prod(axis=1)
    factors = np.where(terms.gather_atom_values(is_fixed, False), NO_ATOM, terms.factors)
    terms = Terms(terms.atoms, normalize_factors(factors, factors.shape[1]), terms.output_indices)
    return compute_weighted_sum([Spline(terms, coef)], [1])


def remove_indicators(
    selection: SelectionResult, problem: Problem, indicators: Collection[int]
) -> SelectionResult:
    """Restate `selection` for `problem`, whose rows are complete and have no `indicators`."""

    def keep_others(variables: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(variable for variable in variables if variable not in indicators)

    def restrict_space(space: Space) -> Space:
        terms = space.unpenalized_terms
        has_indicator = np.any([terms.has_variable(variable) for variable in indicators], axis=0)
        specs = tuple(
            replace(spec, other_variables=keep_others(spec.other_variables))
            for spec in space.term_specs
        )
        return Space(terms[~has_indicator], specs, problem.marginals, space.penalty_weighting)

    def restrict_candidate(candidate: CandidateResult) -> CandidateResult:
        space = restrict_space(candidate.learner.space)
        return replace(candidate, learner=replace(candidate.learner, problem=problem, space=space))

    members = [
        replace(
            member,
            candidate=restrict_candidate(member.candidate),
            fit=replace(
                member.fit, spline=evaluate_at_zero(member.fit.spline, indicators), smooth_fit=None
            ),
        )
        for member in selection.members
    ]
    spline = evaluate_at_zero(selection.spline, indicators)
    return replace(
        selection,
        members=members,
        spline=spline,
        eta=problem.design.evaluate(spline, problem.risk.n_outputs),
        trees=None,
        fold_etas=None,
        candidates=[restrict_candidate(candidate) for candidate in selection.candidates],
    )
