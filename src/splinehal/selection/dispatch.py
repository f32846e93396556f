"""Runs cross-validation in this process or on joblib's workers, with identical results.

Pruning makes each candidate's result depend on the best earlier one. Workers run several
candidates speculatively against the best result so far. A speculative result is used if the best
result at its turn leads to the same pruning decisions, and is recomputed otherwise.
"""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from splinehal.exceptions import TooLargeError
from splinehal.selection.config import BasisConfig
from splinehal.selection.early_stopping import should_prune_candidate
from splinehal.selection.learners.base import Learner
from splinehal.selection.problem import Problem
from splinehal.selection.results import CrossValidationResult
from splinehal.utils.distributed import has_workers, run_on_workers
from splinehal.utils.progress import report_progress


class _SpeculativeResult(NamedTuple):
    basis_config: BasisConfig
    assumed_best_result: CrossValidationResult | None
    result: CrossValidationResult

    def is_valid_for(self, best_result: CrossValidationResult | None, problem: Problem) -> bool:
        return all(
            should_prune_candidate(problem, checkpoint, best_result)
            == should_prune_candidate(problem, checkpoint, self.assumed_best_result)
            for checkpoint in self.result.checkpoints
        )


class Dispatcher:
    """Cross-validates learners, reusing the speculative results that are still valid."""

    def __init__(self) -> None:
        self._speculative_results: list[_SpeculativeResult] = []

    def prefetch_results(
        self,
        candidates: Iterable[tuple[BasisConfig, Learner]],
        best_result: CrossValidationResult | None,
    ) -> None:
        """Cross-validate `candidates` in parallel. Without workers the iterable is not consumed.

        The learners may use `best_result` only through `should_prune_candidate`.
        """
        if not has_workers():
            return
        candidates = list(candidates)
        if not candidates:
            return
        report_progress(f"Trying {len(candidates)} candidates at once")
        results = run_on_workers(
            partial(_try_cross_validate, learner, best_result) for _, learner in candidates
        )
        for (basis_config, _), result in zip(candidates, results, strict=True):
            if result:
                speculative = _SpeculativeResult(basis_config, best_result, result)
                self._speculative_results.append(speculative)

    def cross_validate(
        self, basis_config: BasisConfig, learner: Learner, best_result: CrossValidationResult | None
    ) -> CrossValidationResult | None:
        for speculative in self._speculative_results:
            is_same_candidate = speculative.basis_config == basis_config
            if is_same_candidate and speculative.is_valid_for(best_result, learner.problem):
                return speculative.result
        task = partial(learner.cross_validate, best_result)
        return run_on_workers([task])[0] if has_workers() else task()


def _try_cross_validate(
    learner: Learner, best_result: CrossValidationResult | None
) -> CrossValidationResult | None:
    """Suppress `TooLargeError`. It recurs at the candidate's turn, where the search handles it."""
    try:
        return learner.cross_validate(best_result)
    except TooLargeError:
        return None
