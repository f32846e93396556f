"""The pipeline that all estimands of a discrete treatment share: nuisance fits, then targeting."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from splinehal.causal.nuisance.outcome import (
    estimate_nonmissing_probabilities,
    estimate_outcome_means,
)
from splinehal.causal.nuisance.propensity import estimate_propensities, has_known_propensities
from splinehal.causal.study.options import StudyOptions
from splinehal.causal.study.reader import read_study
from splinehal.causal.study.responses import Response
from splinehal.causal.study.sample import Study
from splinehal.causal.study.treatments import Treatment, check_arm_sizes, read_treatment
from splinehal.causal.targeting.overlap import Overlap
from splinehal.causal.targeting.positivity import (
    find_excluded_rows,
    find_unobserved_rows,
    measure_missing_follow_up,
)
from splinehal.causal.targeting.responses import build_responses
from splinehal.causal.targeting.tmle import TargetedFit
from splinehal.selection.settings import is_auto

# The lower bound on a row's probability of being in the target population, which is a denominator.
_MIN_TARGET_PROBABILITY = 1e-6


@dataclass(frozen=True)
class DiscreteProblem:
    """A study with a discrete treatment. Its nuisance models are fitted on first use."""

    study: Study
    treatment: Treatment

    @classmethod
    def from_arguments(
        cls, data: Any, outcome: str, treatment: str, covariates: Any, options: dict[str, Any]
    ) -> "DiscreteProblem":
        study = read_study(data, outcome, treatment, covariates, StudyOptions(**options))
        return cls(*read_treatment(study))

    @cached_property
    def responses(self) -> list[Response]:
        responses = build_responses(self.study, self.treatment.levels)
        check_arm_sizes(self.study, self.treatment, responses[0].has_outcome)
        return responses

    @cached_property
    def propensities(self) -> np.ndarray:
        """The probability of each arm, of shape (n_arms, n_rows)."""
        return estimate_propensities(self.study, self.treatment)

    def fit_targeted(self, is_target_arm: np.ndarray | None = None) -> list[TargetedFit]:
        """Return one fit for each response, and warn if the overlap of the last is poor.

        The target population is the rows of the arms in the mask `is_target_arm`, by default all.
        """
        levels = self.treatment.levels
        if is_target_arm is None:
            is_target_arm = np.ones(len(levels), bool)
        fits = []
        for response in self.responses:
            overlap = self._assess_overlap(response, is_target_arm)
            initial_predictions = estimate_outcome_means(self.study, response, levels)
            fits.append(TargetedFit(overlap, response, initial_predictions))
        fits[-1].overlap.warn_if_poor([f"{self.treatment.name!r} at {level!r}" for level in levels])
        return fits

    def _assess_overlap(self, response: Response, is_target_arm: np.ndarray) -> Overlap:
        study = self.study
        propensities = self.propensities
        is_assigned = self.treatment.is_assigned
        is_observed = is_assigned & response.has_outcome
        is_target = is_target_arm[self.treatment.codes]
        odds = propensities * estimate_nonmissing_probabilities(
            study, response, self.treatment.levels
        )
        odds /= propensities[is_target_arm].sum(axis=0).clip(_MIN_TARGET_PROBABILITY)
        truncate = study.options.truncate
        if has_known_propensities(study):
            # The assignment needs no test, so only missing outcomes can leave a subset unobserved.
            is_unsupported = find_unobserved_rows(study, is_assigned, is_observed, odds)
            is_unsupported |= find_excluded_rows(study, is_assigned, propensities)
            if is_auto(truncate) and response.has_outcome.all():
                truncate = 0.0
        else:
            is_unsupported = find_unobserved_rows(study, is_observed | is_target, is_observed, odds)
        missing_follow_up = measure_missing_follow_up(study, is_assigned, response.censoring)
        unidentified_fractions = np.maximum(missing_follow_up, is_unsupported) * is_target
        return Overlap(study, is_observed, odds, is_target, truncate, unidentified_fractions)
