"""Resolves a formula and a choice of order, degree and knots into a space of functions."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from splinehal.basis.atoms import make_indicator_atoms
from splinehal.basis.evaluation import ATOM_DTYPE, LEFT_POWER
from splinehal.basis.space import KnotCount, SmoothTermSpec, Space
from splinehal.data.formula import Formula, SmoothTerm
from splinehal.data.schema import Schema, Variable
from splinehal.exceptions import InputError, Parameter, format_list
from splinehal.model.formatting import format_value
from splinehal.selection.config import BasisConfig
from splinehal.selection.problem import Problem
from splinehal.selection.settings import (
    Settings,
    check_drop_edges,
    check_knot_counts,
    check_order,
    is_auto,
)
from splinehal.selection.unpenalized_terms import build_unpenalized_terms

MONOTONE_DIRECTIONS = {"increasing": 1, "decreasing": -1}
# The limit on the degrees that one key of `n_knots` fills in, which bounds memory for a huge key.
MAX_DEGREE_PADDING = 20


class Submodel:
    """The spaces of functions that one formula allows.

    The options of a term override the estimator's settings. At either level, a value for a column
    overrides a general one.
    """

    def __init__(
        self,
        text: str | None,
        formula: Formula,
        schema: Schema,
        problem: Problem,
        settings: Settings,
    ) -> None:
        self.text = text
        self.formula = formula
        self.options = {option for smooth in formula.smooth_terms for option in smooth.options}
        self._schema = schema
        self._settings = settings
        self._marginals = problem.marginals
        self._required_variables = problem.required_variables
        missing_indicators = (
            () if problem.required_variables else self._find_indicators(formula.columns)
        )
        self.unpenalized_terms = build_unpenalized_terms(
            formula, missing_indicators, schema, problem, not settings.has_fixed_penalty
        )
        # The variables that "." denotes in the formula.
        self._wildcard_variables = self._find_covariates(formula.wildcard_columns)
        self._wildcard_variables += self._find_indicators(set(formula.wildcard_columns))
        # The variables to whose interactions `max_degree` applies.
        has_searched_term = any(map(_is_degree_searched, formula.smooth_terms))
        self.searched_variables = self._wildcard_variables if has_searched_term else ()

    def find_spline_variables(
        self, excluded_options: Collection[str] = (), excluded_columns: Iterable[Any] = ()
    ) -> set[int]:
        """Return the continuous variables inside h() to which none of `excluded_options` applies.

        The variables of `excluded_columns` are omitted.
        """
        variables: set[int] = set()
        for smooth in self.formula.smooth_terms:
            names = set(get_smooth_columns(smooth, self.formula))
            for option in excluded_options:
                if option in smooth.options:
                    value = smooth.options[option]
                    is_by_column = get_column_entries(value) == value
                    names = names - set(value) if is_by_column else set()
            variables.update(self._find_variables(names))
        variables -= set(self._find_variables(excluded_columns))
        return {variable for variable in variables if self._marginals[variable].is_continuous}

    def build_space(self, basis_config: BasisConfig) -> Space:
        specs = [
            self._build_term_spec(smooth, basis_config) for smooth in self.formula.smooth_terms
        ]
        nonempty_specs = tuple(spec for spec in specs if spec.variables)
        return Space(
            self.unpenalized_terms, nonempty_specs, self._marginals, basis_config.penalty_weighting
        )

    def _find_variables(self, names: Iterable[Any]) -> tuple[int, ...]:
        """Return the sorted indices of the nonconstant variables in `names`."""
        indices = sorted(self._schema.get_column_index(name, "terms") for name in names)
        return tuple(index for index in indices if not self._marginals[index].is_constant)

    def _find_covariates(self, names: Iterable[Any]) -> tuple[int, ...]:
        variables = self._find_variables(names)
        return tuple(variable for variable in variables if variable not in self._required_variables)

    def _find_indicators(self, names: set[str]) -> tuple[int, ...]:
        """Return the nonconstant missing-value indicators of the columns in `names`."""
        return tuple(
            index
            for index, variable in enumerate(self._schema.variables)
            if variable.is_indicator
            and variable.column.name in names
            and not self._marginals[index].is_constant
        )

    def _map_to_variables(
        self, value: Any, variables: tuple[int, ...], argument: str
    ) -> dict[int, Any]:
        """Key a setting by variable index. A value that is no mapping applies to `variables`."""
        if isinstance(value, Mapping):
            return {
                self._schema.get_column_index(name, argument): item for name, item in value.items()
            }
        if value is None or is_auto(value):
            return {}
        return dict.fromkeys(variables, value)

    def _build_term_spec(self, smooth: SmoothTerm, basis_config: BasisConfig) -> SmoothTermSpec:
        options = smooth.options
        direction = _parse_direction(options["monotone"]) if "monotone" in options else 0
        named_variables = self._find_covariates(smooth.columns)
        wildcard_variables: tuple[int, ...] = ()
        if smooth.has_wildcard and direction:
            wildcard_variables = self._find_variables(self.formula.wildcard_columns)
        elif smooth.has_wildcard:
            wildcard_variables = self._wildcard_variables
        variables = self._required_variables + named_variables + wildcard_variables

        orders = dict.fromkeys(variables, basis_config.default_order)
        orders |= self._map_to_variables(basis_config.order, variables, "order")
        if "order" in options:
            orders |= self._map_to_variables(check_order(options["order"]), variables, "order")

        counts_by_degree: list[KnotCount] = list(basis_config.default_knot_counts) or [0]
        counts = self._apply_knot_counts(basis_config.n_knots, counts_by_degree)
        knots = self._map_to_variables(self._settings.knots, variables, "knots")
        if "n_knots" in options:
            if not isinstance(options["n_knots"], Mapping):
                counts.clear()
                knots.clear()
            term_counts = check_knot_counts(options["n_knots"])
            counts |= self._apply_knot_counts(term_counts, counts_by_degree)
        knots |= self._map_to_variables(options.get("knots"), variables, "knots")
        scaled_knots = {
            variable: self._scale_knots(variable, knots[variable])
            for variable in variables
            if variable in knots
        }

        is_searched = _is_degree_searched(smooth)
        can_extend = is_searched and "where" not in options
        drop_edges = check_drop_edges(options.get("drop_edges", self._settings.drop_edges))
        stratum_atoms = [
            self._build_stratum_atom(name, level)
            for name, level in options.get("where", {}).items()
        ]
        return SmoothTermSpec(
            named_variables,
            wildcard_variables,
            exhaustive_degree=basis_config.exhaustive_degree if is_searched else 1,
            orders={variable: int(orders[variable]) for variable in variables},
            n_knots_by_degree=tuple(counts_by_degree),
            n_knots_by_variable=counts,
            explicit_knots=scaled_knots,
            max_greedy_degree=basis_config.max_greedy_degree if can_extend else 0,
            monotone_direction=direction,
            drop_edges=drop_edges,
            stratum=np.array(stratum_atoms, ATOM_DTYPE),
            required_variables=self._required_variables,
        )

    def _apply_knot_counts(
        self, n_knots: Any, counts_by_degree: list[KnotCount]
    ) -> dict[int, KnotCount]:
        """Update `counts_by_degree` in place from `n_knots`, and return the counts by variable.

        The last count applies to all higher degrees. None means a knot at every value.
        """
        if is_auto(n_knots):
            return {}
        requested = n_knots if isinstance(n_knots, Mapping) else {1: n_knots}
        counts = {key: None if count == "all" else int(count) for key, count in requested.items()}
        for degree in sorted(key for key in counts if not isinstance(key, str)):
            padded = counts_by_degree + counts_by_degree[-1:] * min(degree, MAX_DEGREE_PADDING)
            counts_by_degree[:] = [*padded[: degree - 1], counts[degree]]
        return self._map_to_variables(get_column_entries(counts), (), "n_knots")

    def _scale_knots(self, variable: int, knots: Any) -> np.ndarray:
        column = self._schema.variables[variable].column
        if not self._marginals[variable].is_continuous:
            return np.zeros(0)
        scaled = self._schema.scale_argument(column.name, knots, "knots")
        if not ((scaled >= 0) & (scaled <= 1)).all():
            low, high = (format_value(Variable(column), end) for end in (0.0, 1.0))
            raise InputError(
                (
                    Parameter("knots"),
                    f" for {column.name!r} must lie within its range, {low} to {high}, and be in "
                    f"the units of the column: got {knots!r}.",
                )
            )
        return np.unique(scaled)

    def _build_stratum_atom(self, name: str, level: Any) -> np.void:
        """Build the indicator atom of the rows in which the column `name` equals `level`."""
        variable = self._schema.get_column_index(name, "where")
        marginal = self._marginals[variable]
        scaled = self._schema.scale_argument(name, level, "where")
        has_levels = not (marginal.is_continuous or marginal.is_constant)
        if not (has_levels and len(scaled) == 1 and scaled[0] in marginal.values):
            raise InputError(
                "where= needs one value of a category or of a column with two values, "
                f"which {name!r} = {level!r} is not."
            )
        atoms = make_indicator_atoms(variable, marginal, two_sided=True)
        atom_levels = atoms["knots"][:, 0] if marginal.is_category else atoms["kind"] != LEFT_POWER
        return atoms[atom_levels == scaled[0]][0]


def _is_degree_searched(smooth: SmoothTerm) -> bool:
    return smooth.has_wildcard and not smooth.columns and "monotone" not in smooth.options


def _parse_direction(monotone: Any) -> int:
    if not (isinstance(monotone, str) and monotone in MONOTONE_DIRECTIONS):
        allowed = format_list(MONOTONE_DIRECTIONS)
        raise InputError(f"monotone must be one of {allowed}, not {monotone!r}.")
    return MONOTONE_DIRECTIONS[monotone]


def get_smooth_columns(smooth: SmoothTerm, formula: Formula) -> tuple[str, ...]:
    """Return the columns of one h() term, including those that "." denotes."""
    return smooth.columns + formula.wildcard_columns if smooth.has_wildcard else smooth.columns


def get_column_entries(value: Any) -> dict[str, Any]:
    """Return the entries of a setting that are keyed by column name, and not by degree."""
    if not isinstance(value, Mapping):
        return {}
    return {key: item for key, item in value.items() if isinstance(key, str)}
