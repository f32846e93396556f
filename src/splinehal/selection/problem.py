"""The risk, design, weights and folds that all candidates share."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from splinehal.basis.design.base import Design
from splinehal.basis.marginals import Marginal
from splinehal.basis.terms import Spline, Terms
from splinehal.risks.base import Risk, get_loss_scale
from splinehal.risks.fold_weights import FoldWeights
from splinehal.selection.config import DEFAULT_SEARCH_CONFIG, SearchConfig
from splinehal.selection.folds import Folds
from splinehal.selection.subsampling import PoissonSampler
from splinehal.selection.unvalidated_outputs import UnvalidatedOutputs, find_unvalidated_outputs
from splinehal.solver.newton import HessianSubsample, NewtonFit, minimize_with_separation_fallback
from splinehal.utils.parallel import thread_map


@dataclass(frozen=True)
class Subsample:
    """Sampled `rows`, their inverse inclusion probabilities, and the problem on those rows."""

    rows: np.ndarray
    expansion_weights: np.ndarray
    problem: "Problem"

    def build_hessian_subsample(
        self, design: Design, fold_index: int | None = None
    ) -> HessianSubsample:
        """Build the Hessian subsample of all rows, or of the training rows of one fold.

        `design` contains only the sampled rows.
        """
        if fold_index is None:
            return HessianSubsample(self.rows, design, self.problem.full_sample_weights)
        return HessianSubsample(self.rows, design, self.problem.folds.train.get_fold(fold_index))


@dataclass(frozen=True)
class Problem:
    """A risk with its design, row weights, folds and search constants."""

    risk: Risk
    design: Design
    weights: np.ndarray
    marginals: tuple[Marginal, ...]
    fold_factory: Callable[[], Folds]
    # The variables that every term contains, such as the outcome of a conditional density.
    required_variables: tuple[int, ...] = ()
    # The number of independent observations in each row. Sample sizes are computed from these, so
    # rescaling `weights` does not change a fit.
    frequency_weights: np.ndarray | float = 1.0
    # None disables subsampling.
    sampler: PoissonSampler | None = None
    # For a subsample, the number of observations in the full table, which sets its basis sizes.
    n_full_sample_observations: int | None = None
    config: SearchConfig = DEFAULT_SEARCH_CONFIG
    # Whether the default search fits few and short lassos, and then boosts trees.
    uses_boosting: bool = False

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the folds themselves, so that a worker cannot draw different ones."""
        folds = self.folds
        return vars(self) | {"fold_factory": lambda: folds}

    @cached_property
    def folds(self) -> Folds:
        """The folds. They are built on first use, since a fit with no tuning needs none."""
        return self.fold_factory()

    @cached_property
    def full_sample_weights(self) -> FoldWeights:
        return FoldWeights(self.weights)

    @property
    def gram_dtype(self) -> type:
        """The precision of the Gram matrices of penalized splines."""
        return np.float32 if self.uses_boosting else np.float64

    @cached_property
    def design_weights(self) -> np.ndarray:
        return self.risk.get_design_weights(self.full_sample_weights)

    @cached_property
    def n_observations(self) -> int:
        total_frequency = np.broadcast_to(self.frequency_weights, self.weights.shape).sum()
        return self.n_full_sample_observations or max(round(total_frequency), len(self.weights))

    @cached_property
    def fold_cost(self) -> int:
        """The approximate multiplications in a solver step of all folds, excluding the terms."""
        eta_size = self.design.n_rows * self.design.n_nodes * self.risk.n_outputs
        return self.config.fold_cost_per_element * len(self.folds) * eta_size

    @cached_property
    def subsample(self) -> Subsample | None:
        """The default subsample, or None if the table is too small for one."""
        if self.sampler is None:
            return None
        return self.draw_subsample(
            1, self.risk.compute_sampling_leverages(self.full_sample_weights)
        )

    @cached_property
    def cv_subsample(self) -> Subsample | None:
        """The default subsample, unless it leaves a fold with too few rows."""
        if self.subsample is None:
            return None
        min_fold_size = min(
            fold_weights.masks[:, self.subsample.rows].sum(axis=1).min()
            for fold_weights in (self.folds.train, self.folds.test)
        )
        return self.subsample if min_fold_size >= self.config.min_subsample_fold_size else None

    def draw_subsample(
        self,
        size_factor: int,
        leverages: np.ndarray | None = None,
        is_required: np.ndarray | bool = False,
    ) -> Subsample | None:
        """Draw about `size_factor * subsample_size` rows, including those that are `is_required`.

        Return None if that is more than `max_subsample_fraction` of the rows.
        """
        if self.sampler is None:
            return None
        covariates = (
            values
            for variable, values in enumerate(self.design.values)
            if not self.marginals[variable].is_axis
        )
        probabilities = self.sampler.compute_inclusion_probabilities(
            size_factor, self.weights, covariates, leverages, self.config
        )
        probabilities = np.where(
            is_required, 1.0, probabilities.clip(self.risk.min_sample_fraction)
        )
        rows = np.flatnonzero(self.sampler.uniforms < probabilities)
        if len(rows) > self.config.max_subsample_fraction * len(probabilities):
            return None
        weights = self.weights[rows] / probabilities[rows]
        problem = replace(
            self,
            risk=self.risk.select_rows(rows),
            design=self.design.with_values(self.design.values[:, rows]),
            weights=weights,
            fold_factory=lambda: self.folds.select_rows(rows, weights),
            frequency_weights=np.broadcast_to(self.frequency_weights, probabilities.shape)[rows],
            sampler=None,
            n_full_sample_observations=self.n_observations,
        )
        return Subsample(rows, 1 / probabilities[rows], problem)

    def is_worse_by_margin(self, risk: float, reference_risk: float, margin: float) -> bool:
        """Whether `risk` exceeds `reference_risk` by `margin` times a nonzero loss scale."""
        threshold = margin * get_loss_scale(self.risk, reference_risk)
        return risk - reference_risk > threshold > 0

    def compute_effective_size(self, fold_weights: FoldWeights) -> float:
        """Compute Kish's effective sample size of a single fold."""
        weights = fold_weights.weights[0]
        return float(1 / (weights @ (weights / self.frequency_weights)))

    def build_null_spline(self, terms: Terms) -> Spline:
        """Build a spline with initial intercepts, which come first in `terms`, and other zeros."""
        intercepts = self.risk.compute_initial_intercepts(self.weights)
        return Spline(terms, np.r_[intercepts, np.zeros(len(terms) - len(intercepts))])

    def refit_unpenalized(self, spline: Spline) -> NewtonFit:
        """Fit the terms of `spline` to all rows without a penalty, starting from `spline`."""
        null_spline = self.build_null_spline(spline.terms)
        return minimize_with_separation_fallback(
            self.risk,
            self.design,
            self.full_sample_weights,
            null_spline,
            self.n_observations,
            spline,
        )

    def compute_score_rounding_error(self, eta: np.ndarray) -> float:
        """Bound the change in the score of a term that rounding errors in `eta` can cause."""
        intercepts = Terms.from_tensor_product([]).repeat_for_outputs(self.risk.unpenalized_outputs)
        curvature = (
            self.risk.compute_curvature(eta, self.full_sample_weights)
            .compute_hessian(self.design, intercepts)
            .max()
        )
        eta_scale = np.abs(eta).max()
        if self.risk.can_separate:
            # A nonlinear inverse link has rounding errors even where eta is zero.
            eta_scale += 1
        return float(self.config.eta_rounding_error * curvature * eta_scale)

    @cached_property
    def _unvalidated_outputs(self) -> UnvalidatedOutputs | None:
        pseudo_weight = self.config.unobserved_pseudo_count / self.n_observations
        return find_unvalidated_outputs(self.risk, self.folds, pseudo_weight)

    @property
    def can_validate(self) -> bool:
        """False if every output is replaced by a constant, so that all candidates score equally."""
        unvalidated = self._unvalidated_outputs
        return unvalidated is None or not unvalidated.is_constant.all()

    def pack_fold_etas(self, etas: Sequence[np.ndarray]) -> np.ndarray:
        """Combine the linear predictors of batches of folds into one array for validation.

        With an integration axis these arrays are large. If no row is tested twice, the result then
        has a first dimension of one, and holds each row's value in the fold that tests it.
        """
        test_masks = self.folds.test.masks
        unvalidated = self._unvalidated_outputs
        if unvalidated:
            fold_etas = enumerate(itertools.chain(*etas))
            etas = [unvalidated.replace_eta(index, eta)[None] for index, eta in fold_etas]
        if not self.design.nodes or test_masks.sum(axis=0).max() > 1:
            return np.concatenate(etas)
        packed = np.zeros((1, *etas[0].shape[1:]))
        for eta, is_test_row in zip(itertools.chain(*etas), test_masks, strict=True):
            np.copyto(packed[0], eta, where=is_test_row)
        return packed

    def compute_fold_risks(self, eta: np.ndarray) -> np.ndarray:
        """Compute the validation risk of each fold, for an `eta` from `pack_fold_etas`."""
        train = self.folds.train
        test = self.folds.test
        if len(eta) == len(test):
            return self.risk.compute_validation_loss(eta, train, test)[0]

        def compute_fold_risk(fold_index: int) -> np.ndarray:
            return self.risk.compute_validation_loss(
                eta, train.get_fold(fold_index), test.get_fold(fold_index)
            )[0]

        return np.concatenate(thread_map(compute_fold_risk, range(len(test)), self.fold_cost))

    def compute_cv_risk_and_residuals(self, eta: np.ndarray) -> tuple[float, np.ndarray]:
        """Compute the mean validation risk over the folds, and its negative gradient in `eta`."""
        folds = self.folds
        if len(eta) < len(folds):
            test_rows = FoldWeights(self.weights, np.any(folds.test.masks, axis=0, keepdims=True))
            risks, residuals = self.risk.compute_loss_and_residuals(eta, test_rows)
            return self.average_fold_risks(risks.repeat(len(folds))), residuals
        risks, residuals = self.risk.compute_validation_loss(eta, folds.train, folds.test)
        residuals *= folds.test_fractions[:, None, None]
        return self.average_fold_risks(risks), residuals

    def average_fold_risks(self, fold_risks: np.ndarray) -> float:
        """Average `fold_risks` by test weight. NaN becomes infinity."""
        mean = fold_risks @ self.folds.test_fractions
        return float(np.nan_to_num(mean, nan=np.inf, posinf=np.inf))
