"""The specification of a function space: which variables interact, their orders and their knots."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from splinehal.basis.evaluation import ATOM_DTYPE
from splinehal.basis.marginals import Marginal
from splinehal.basis.terms import Terms
from splinehal.exceptions import Parameter, TooLargeError

# The maximum number of variable subsets in one smooth term.
MAX_SUBSETS = 1_000_000
# A number of knots, or None for a knot at every observed value.
KnotCount = int | None


@dataclass(frozen=True)
class SmoothTermSpec:
    """The resolved specification of one `h(...)` term of a formula.

    Attributes
    ----------
    named_variables : tuple of int
        Variables that may interact in any combination.
    other_variables : tuple of int
        Variables of which a term may have up to `exhaustive_degree`.
    exhaustive_degree : int
        The maximum number of `other_variables` in a term that every scan scores.
    orders : mapping of int to int
        The spline order of each variable.
    n_knots_by_degree : tuple
        The knot count for terms of degree 1, 2, ... The last entry applies to higher degrees.
    n_knots_by_variable : mapping
        Knot counts that override `n_knots_by_degree`.
    explicit_knots : mapping of int to ndarray
        Knot locations that override both counts.
    max_greedy_degree : int
        If positive, terms in the fit are extended greedily up to this degree.
    monotone_direction : int
        1 for an increasing function, -1 for a decreasing one, and 0 for no constraint.
    drop_edges : int or None
        If set, interactions omit products of a hinge with a polynomial of at least this power.
    stratum : ndarray
        Atoms that multiply every term.
    required_variables : tuple of int
        Variables that occur in every term. They count toward neither limit on the degree.
    """

    named_variables: tuple[int, ...]
    other_variables: tuple[int, ...]
    exhaustive_degree: int
    orders: Mapping[int, int]
    n_knots_by_degree: tuple[KnotCount, ...]
    n_knots_by_variable: Mapping[int, KnotCount] = field(default_factory=dict)
    explicit_knots: Mapping[int, np.ndarray] = field(default_factory=dict)
    max_greedy_degree: int = 0
    monotone_direction: int = 0
    drop_edges: int | None = None
    stratum: np.ndarray = field(default_factory=lambda: np.zeros(0, ATOM_DTYPE))
    required_variables: tuple[int, ...] = ()

    @property
    def variables(self) -> tuple[int, ...]:
        return self.required_variables + self.named_variables + self.other_variables

    def iter_variable_subsets(self) -> Iterator[tuple[int, ...]]:
        """Yield the subsets of variables that interact, in order of increasing size."""
        n_named = len(self.named_variables)
        max_others = min(self.exhaustive_degree, len(self.other_variables))
        n_other_subsets = sum(
            math.comb(len(self.other_variables), size) for size in range(max_others + 1)
        )
        n_subsets = n_other_subsets * 2**n_named
        if n_subsets > MAX_SUBSETS:
            raise TooLargeError(
                f"This model has {n_subsets:,} sets of interacting columns, too many for memory: "
                f"the limit is {MAX_SUBSETS:,}.",
                ("Lower ", Parameter("max_degree"), ", or leave it at 'auto'."),
            )
        if self.required_variables:
            yield self.required_variables
        for degree in range(1, n_named + max_others + 1):
            for n_others in range(max(degree - n_named, 0), min(degree, max_others) + 1):
                for named_subset in itertools.combinations(self.named_variables, degree - n_others):
                    for other_subset in itertools.combinations(self.other_variables, n_others):
                        yield self.required_variables + named_subset + other_subset

    def get_knot_count(self, variable: int, degree: int) -> KnotCount:
        default_count = self.n_knots_by_degree[min(degree, len(self.n_knots_by_degree)) - 1]
        return self.n_knots_by_variable.get(variable, default_count)

    def uses_all_knots(self, variable: int, degree: int) -> bool:
        """Return whether `variable` has a knot at every observed value in terms of `degree`."""
        return variable not in self.explicit_knots and self.get_knot_count(variable, degree) is None

    def select_knots(self, variable: int, degree: int, marginal: Marginal) -> np.ndarray:
        """Return the knots of `variable` in terms of `degree`."""
        order = self.orders[variable]
        if variable not in self.explicit_knots:
            return marginal.select_knots(self.get_knot_count(variable, degree), order)
        knots = self.explicit_knots[variable]
        # Only a step function is nonzero on [0, 1] with its knot at 1.
        is_in_range = knots <= 1 if order == 0 else knots < 1
        return knots[(knots > 0) & is_in_range]


@dataclass(frozen=True)
class PenaltyWeighting:
    """A weighted L1 norm over left and right atoms.

    The weight of an atom is `factor_cost` times its root mean square on its support (which
    is bounded below), so each
    additional atom multiplies the penalty of a term by `factor_cost`. If `widths` is not empty,
    clipped linear atoms that span those numbers of knot intervals replace the truncated powers.
    """

    factor_cost: float = 1.0
    widths: tuple[int, ...] = ()


@dataclass(frozen=True)
class Space:
    """A function space: the span of `unpenalized_terms` and of the terms of `term_specs`.

    The first unpenalized term is the constant. If `penalty_weighting` is None, the penalty is the
    sectional variation norm.
    """

    unpenalized_terms: Terms
    term_specs: tuple[SmoothTermSpec, ...]
    marginals: tuple[Marginal, ...]
    penalty_weighting: PenaltyWeighting | None = None
