"""Selects the components of a penalized spline from the terms of a lasso fit."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from splinehal.basis.design.base import Design
from splinehal.basis.eigenbasis import PenaltyEigenbasis, SmoothComponent, build_eigenbasis
from splinehal.basis.space import SmoothTermSpec, Space
from splinehal.basis.terms import Spline
from splinehal.selection.config import DEFAULT_SEARCH_CONFIG, InteractionBudget, SearchConfig

# Components are cubic splines in at most three variables.
SPLINE_ORDER = 3
MAX_COMPONENT_DEGREE = 3
# For its priority, a term of a continuous and a discrete variable counts as this many terms.
_MIXED_PAIR_COST = 5

# The importance of each sorted tuple of variables.
Importances = Counter[tuple[int, ...]]


def compute_subset_importances(spline: Spline, design: Design, weights: np.ndarray) -> Importances:
    """Sum the standard deviations of the terms that contain each small subset of variables."""
    term_stds = design.compute_term_std(spline, weights)
    totals: Importances = Counter()
    for variables, term_std in zip(
        spline.terms.get_variable_subsets(), term_stds.tolist(), strict=True
    ):
        for degree in range(1, min(len(variables), MAX_COMPONENT_DEGREE) + 1):
            for subset in itertools.combinations(variables, degree):
                totals[subset] += term_std
    return totals


class _ComponentKey(NamedTuple):
    spec_index: int
    variables: tuple[int, ...]


def _allows_subset(spec: SmoothTermSpec, subset: tuple[int, ...]) -> bool:
    unnamed = set(subset) - {*spec.named_variables, *spec.required_variables}
    return (
        len(unnamed) <= max(spec.exhaustive_degree, spec.max_greedy_degree)
        and all(variable in spec.other_variables for variable in unnamed)
        and set(spec.required_variables) <= set(subset)
    )


def _get_signature(component: SmoothComponent) -> tuple[frozenset[int], bytes]:
    """Return the variables and the stratum of `component`."""
    variables = frozenset(int(basis.atoms["variable"][0]) for basis in component.eigenbases)
    return variables, component.stratum.tobytes()


class ComponentSelector:
    """Builds components whose resolution grows with `n_observations`. Outputs share a budget."""

    def __init__(
        self,
        space: Space,
        n_observations: int,
        n_outputs: int,
        config: SearchConfig = DEFAULT_SEARCH_CONFIG,
    ) -> None:
        # Components have mean zero, so each stratum variable needs a separate main effect.
        strata = {
            int(variable) for spec in space.term_specs for variable in spec.stratum["variable"]
        }
        required_variables = space.term_specs[0].required_variables if strata else ()
        stratum_specs = [
            SmoothTermSpec((variable,), (), 1, {}, (), required_variables=required_variables)
            for variable in sorted(strata)
        ]
        self._space = replace(space, term_specs=(*space.term_specs, *stratum_specs))
        self._n_observations = n_observations
        self._n_outputs = n_outputs
        self._config = config
        self._term_budget = config.max_main_effect_terms // n_outputs
        self._get_eigenbasis = cache(self._build_eigenbasis)
        self._get_component = cache(self._build_component)

    def select_components(self, importances: Importances) -> list[SmoothComponent]:
        """Select main effects and interactions, in decreasing order of `importances`."""
        components = self._select_main_effects(importances)
        for budget in self._config.interaction_budgets:
            components += self._select_interactions(importances, budget)
        return [component for component in components if len(component.function_indices)]

    def select_omitted_columns(self, importances: Importances) -> list[SmoothComponent]:
        """Select the linear part of each main effect that exceeds the budget."""
        keys = self._rank_subsets(1, importances)[self._max_main_effects :]
        components = map(self._get_linear_component, keys)
        return [component for component in components if len(component.function_indices)]

    @property
    def _max_main_effects(self) -> int:
        return max(self._term_budget // self._config.min_terms_per_main_effect, 1)

    def select_subgroup_pairs(
        self, importances: Importances, components: list[SmoothComponent], max_terms: int
    ) -> list[SmoothComponent]:
        """Select the linear part of each pair with a discrete variable that `components` omit.

        They let an effect differ between subgroups, whether or not the lasso found that it does.
        Pairs with fewer levels and with two discrete variables have priority for `max_terms`.
        """
        marginals = self._space.marginals
        existing_pairs = {_get_signature(component) for component in components}
        keys = []
        for spec_index, spec in enumerate(self._space.term_specs):
            variables = [index for index in spec.variables if not marginals[index].is_constant]
            variables.sort(key=lambda index: -np.float32(importances[index,]))
            discrete = [index for index in variables if not marginals[index].is_continuous]
            pairs = dict.fromkeys(
                tuple(sorted((first, second)))
                for first in discrete[:max_terms]
                for second in variables[:max_terms]
                if first != second
            )
            keys += [
                _ComponentKey(spec_index, pair) for pair in pairs if _allows_subset(spec, pair)
            ]

        def get_priority(key: _ComponentKey) -> int:
            is_mixed = any(marginals[index].is_continuous for index in key.variables)
            return self._count_level_combinations(key) * (_MIXED_PAIR_COST if is_mixed else 1)

        selected = []
        for key in sorted(keys, key=get_priority):
            n_terms = self._count_level_combinations(key) * self._n_outputs
            if n_terms <= max_terms:
                component = self._get_linear_component(key)
                if _get_signature(component) not in existing_pairs:
                    selected.append(component)
                    max_terms -= n_terms
        return selected

    def _select_main_effects(self, importances: Importances) -> list[SmoothComponent]:
        config = self._config
        keys = self._rank_subsets(1, importances)
        marginals = [self._space.marginals[key.variables[0]] for key in keys]
        n_continuous = sum(marginal.is_continuous for marginal in marginals)
        size_limit = (
            config.main_effect_terms_offset
            + config.main_effect_terms_factor
            * self._n_observations**config.main_effect_terms_exponent
        )
        budget_per_effect = self._term_budget // max(n_continuous, 1)
        n_terms = int(np.clip(budget_per_effect, config.min_terms_per_main_effect, size_limit))
        if len(marginals) == 1 and marginals[0].is_outcome:
            n_terms *= config.outcome_terms_factor
        n_terms = min(n_terms, config.max_terms_per_main_effect)

        n_knots = n_terms - SPLINE_ORDER
        return [
            self._get_component(key, n_knots, n_terms) for key in keys[: self._max_main_effects]
        ]

    def _select_interactions(
        self, importances: Importances, budget: InteractionBudget
    ) -> list[SmoothComponent]:
        config = self._config
        max_combinations = config.max_level_combinations_factor * budget.max_products
        keys = [
            key
            for key in self._rank_subsets(budget.degree, importances)
            if self._count_level_combinations(key) <= max_combinations
        ]
        max_components = budget.max_components // self._n_outputs
        selected_keys = keys[:max_components]

        components = []
        if budget.degree == 2:
            bilinear_keys = [
                key for key in keys[max_components:] if self._count_level_combinations(key) == 1
            ]
            max_bilinear = min(self._term_budget, config.max_bilinear_pairs)
            components = [self._get_linear_component(key) for key in bilinear_keys[:max_bilinear]]

        relative_size = self._n_observations / config.interaction_reference_size
        spare_ratio = budget.max_components / self._n_outputs / max(len(selected_keys), 1)
        resolution = config.interaction_resolution.compute_value(relative_size)
        resolution *= config.spare_budget_resolution.compute_value(spare_ratio)
        n_knots = round(budget.n_knots * resolution)
        max_products = round(budget.max_products * resolution**2)
        return components + [
            self._get_component(key, n_knots, max_products) for key in selected_keys
        ]

    def _rank_subsets(self, degree: int, importances: Importances) -> list[_ComponentKey]:
        keys = [
            _ComponentKey(spec_index, subset)
            for spec_index, spec in enumerate(self._space.term_specs)
            for subset in self._iter_allowed_subsets(spec, degree, importances)
        ]
        # Single precision keeps rounding error from breaking ties.
        return sorted(keys, key=lambda key: -np.float32(importances[tuple(sorted(key.variables))]))

    def _iter_allowed_subsets(
        self, spec: SmoothTermSpec, degree: int, importances: Importances
    ) -> Iterator[tuple[int, ...]]:
        subsets: Iterable[tuple[int, ...]]
        if degree == 1 or len(spec.variables) <= self._config.max_variables_for_all_subsets:
            subsets = itertools.combinations(sorted(spec.variables), degree)
        else:
            subsets = (subset for subset in sorted(importances) if len(subset) == degree)
        return (subset for subset in subsets if _allows_subset(spec, subset))

    def _count_level_combinations(self, key: _ComponentKey) -> int:
        marginals = [self._space.marginals[variable] for variable in key.variables]
        return int(
            np.prod([len(marginal.levels) for marginal in marginals if marginal.is_category])
        )

    def _build_eigenbasis(self, variable: int, n_knots: int) -> PenaltyEigenbasis:
        return build_eigenbasis(variable, self._space.marginals[variable], n_knots)

    def _build_component(
        self, key: _ComponentKey, n_knots: int, max_products: int
    ) -> SmoothComponent:
        eigenbases = [self._get_eigenbasis(variable, n_knots) for variable in key.variables]
        return SmoothComponent.from_eigenbases(
            eigenbases, self._space.term_specs[key.spec_index].stratum, max_products
        )

    def _get_linear_component(self, key: _ComponentKey) -> SmoothComponent:
        return self._get_component(key, 0, 1)
