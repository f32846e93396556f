"""The discrete super learner: a coordinate search over the degree, the order and the knots."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from splinehal.exceptions import TooLargeError
from splinehal.selection.config import BasisConfig
from splinehal.selection.learners.sieve import SieveLearner
from splinehal.selection.search import CandidateResult, CandidateSearch, WeightedCandidate
from splinehal.selection.settings import is_auto, is_integer_in_range


def run_discrete_search(search: CandidateSearch) -> list[WeightedCandidate]:
    """Search every combination of the listed settings, and return the best candidate."""
    settings = search.settings
    combinations = list(itertools.product(settings.orders, settings.degrees, settings.knot_counts))
    search.requires_cv |= len(combinations) > 1
    search.prefetch_candidates(
        _build_initial_basis(search, order, degree, n_knots)
        for order, degree, n_knots in combinations
        if not (settings.is_unpenalized and is_auto(n_knots))
    )
    for order, degree, n_knots in combinations:
        _tune_auto_settings(search, order, degree, n_knots)
    return [(search.best_candidate, 1.0)]


def _build_initial_basis(
    search: CandidateSearch, order: Any, degree: Any, n_knots: Any
) -> BasisConfig:
    default_order = int(order) if is_integer_in_range(order, 0) else 1
    return BasisConfig(
        order,
        search.resolve_exhaustive_degree(degree),
        search.compute_knot_counts(default_order),
        n_knots,
        default_order=default_order,
    )


def _tune_auto_settings(search: CandidateSearch, order: Any, degree: Any, n_knots: Any) -> None:
    """Tune the unspecified settings one at a time: the degree, the order, and then the knots."""
    submodel = search.submodel
    settings = search.settings
    column_orders = order if isinstance(order, Mapping) else {}
    tunes_order = not is_integer_in_range(order, 0) and bool(
        submodel.find_spline_variables(["order"], column_orders)
    )
    tunes_knots = is_auto(n_knots) and bool(
        submodel.find_spline_variables(["n_knots", "knots"], settings.knots)
    )
    tunes_degree = is_auto(degree) and len(submodel.searched_variables) > 1
    search.requires_cv |= tunes_order or tunes_knots or tunes_degree

    # A sieve has no penalty, so its number of knots is tuned again for every degree and order.
    tunes_sieve_size = settings.is_unpenalized and tunes_knots
    evaluate = partial(_tune_sieve_size, search) if tunes_sieve_size else search.evaluate_candidate
    initial_basis = _build_initial_basis(search, order, degree, n_knots)
    coordinate_search = _CoordinateSearch(search, evaluate, initial_basis)
    if tunes_degree:
        coordinate_search.tune_degree()
    if tunes_order:
        coordinate_search.tune_order(prefetch=not tunes_sieve_size)
    if tunes_knots and not settings.is_unpenalized and settings.alpha is None:
        coordinate_search.tune_knots()


class _CoordinateSearch:
    """Changes one setting of the best candidate at a time, and keeps each improvement."""

    def __init__(
        self,
        search: CandidateSearch,
        evaluate: Callable[[BasisConfig], CandidateResult],
        initial_basis: BasisConfig,
    ) -> None:
        self._search = search
        self._evaluate = evaluate
        self._best = evaluate(initial_basis)

    def tune_degree(self) -> None:
        config = self._search.config
        n_columns = len(self._search.submodel.searched_variables)
        can_scan_pairs = n_columns <= config.max_columns_for_all_pairs
        if can_scan_pairs and not self._try_basis(
            replace(self._best.basis_config, exhaustive_degree=2)
        ):
            return
        if n_columns < 3 or self._best.basis_config.n_knots == "all":
            return
        if not self._search.settings.is_unpenalized:
            degree = min(n_columns, config.discrete_max_greedy_degree)
            self._try_basis(replace(self._best.basis_config, max_greedy_degree=degree))
        elif can_scan_pairs:
            self._try_basis(replace(self._best.basis_config, exhaustive_degree=3))

    def tune_order(self, prefetch: bool) -> None:
        """Try orders 0 and 2 after order 1, and order 3 if order 2 is the best of those."""
        if prefetch:
            self._search.prefetch_candidates(map(self._build_basis_of_order, (0, 2)))
        self._try_basis(self._build_basis_of_order(0))
        if self._try_basis(self._build_basis_of_order(2)):
            self._try_basis(self._build_basis_of_order(3))

    def tune_knots(self) -> None:
        config = self._search.config
        counts = self._best.basis_config.default_knot_counts
        coarse_counts = tuple(
            max(count // config.coarse_knot_divisor, config.min_coarse_knots) for count in counts
        )
        main_effect_factor, pair_factor = config.fine_knot_factors
        fine_counts = (main_effect_factor * counts[0], pair_factor * counts[1], *counts[2:])
        basis_configs = [
            replace(self._best.basis_config, default_knot_counts=coarse_counts),
            replace(self._best.basis_config, default_knot_counts=fine_counts),
        ]
        self._search.prefetch_candidates(basis_configs)
        for basis_config in basis_configs:
            self._try_basis(basis_config)

    def _build_basis_of_order(self, order: int) -> BasisConfig:
        counts = self._search.compute_knot_counts(order)
        return replace(self._best.basis_config, default_order=order, default_knot_counts=counts)

    def _try_basis(self, basis_config: BasisConfig) -> bool:
        """Evaluate `basis_config`, and return whether it is the new best.

        The user did not request this candidate, so it is skipped if it is too large.
        """
        try:
            candidate = self._evaluate(basis_config)
        except TooLargeError:
            return False
        self._best = self._search.select_best_candidate([self._best, candidate])
        return self._best is candidate


def _tune_sieve_size(search: CandidateSearch, basis_config: BasisConfig) -> CandidateResult:
    """Add knots until the risk stops improving or the sieve has too many terms for the rows."""
    problem = search.problem
    config = search.config
    is_sparse = search.settings.sieve == "sparse"
    if is_sparse:
        knot_counts = config.sparse_sieve_knots
        exponents = config.sparse_sieve_exponents
        n_iter_no_change = config.sparse_sieve_n_iter_no_change
    else:
        knot_counts = config.tensor_sieve_knots
        exponents = config.tensor_sieve_exponents
        n_iter_no_change = config.tensor_sieve_n_iter_no_change
    row_limit = int(
        config.max_sieve_terms_per_row * problem.n_observations * problem.risk.n_outputs
    )
    max_terms = min(row_limit, config.max_sieve_terms)

    candidates: list[CandidateResult] = []
    n_terms = 0
    for n_knots in knot_counts:
        counts_by_degree = tuple(round(n_knots**exponent) for exponent in exponents)
        sieve_basis = replace(basis_config, default_knot_counts=counts_by_degree)
        learner = SieveLearner(problem, search.submodel.build_space(sieve_basis), is_sparse)
        if search.candidates:
            learner = replace(learner, max_terms=max_terms)
        try:
            if len(learner.terms) > n_terms:
                n_terms = len(learner.terms)
                candidates.append(search.evaluate_candidate(sieve_basis, learner))
        except TooLargeError:
            if not candidates:
                raise
            break
        if n_knots >= config.min_sieve_knots:
            best = search.select_best_candidate(candidates)
            if all(candidate is not best for candidate in candidates[-n_iter_no_change:]):
                break
    return search.select_best_candidate(candidates)
