"""The interface between the search and one way of fitting a space of functions."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from splinehal.basis.space import Space
from splinehal.selection.config import BasisConfig
from splinehal.selection.problem import Problem
from splinehal.selection.results import CrossValidationResult, FullSampleFit


@dataclass(frozen=True)
class Learner(ABC):
    """A method that fits `space` to `problem`.

    A subclass is a frozen dataclass, and must be picklable so that it can run on a worker.
    """

    problem: Problem
    space: Space

    # Whether an L1 penalty selects the terms from a dictionary.
    has_l1_penalty: ClassVar[bool] = False
    # Whether the fit has a quadratic roughness penalty.
    has_roughness_penalty: ClassVar[bool] = False

    @property
    def is_penalized(self) -> bool:
        return self.has_l1_penalty or self.has_roughness_penalty

    @property
    def penalizes_variation_norm(self) -> bool:
        """Whether the penalty is the sectional variation norm: an L1 norm with no weighting."""
        return self.has_l1_penalty and self.space.penalty_weighting is None

    @abstractmethod
    def get_label(self, basis_config: BasisConfig) -> str:
        """Return the value of the column `basis` in `cv_results_`."""

    @abstractmethod
    def cross_validate(
        self, best_result: CrossValidationResult | None = None
    ) -> CrossValidationResult | None:
        """Fit and validate every fold.

        A learner that is clearly worse than `best_result` may stop early. It returns None if it
        stops before every fold has a fit.
        """

    @abstractmethod
    def fit(self, cv_result: CrossValidationResult | None = None) -> FullSampleFit:
        """Fit all rows, with any hyperparameters that were selected in `cv_result`."""
