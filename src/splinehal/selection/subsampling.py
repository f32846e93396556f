"""Poisson subsampling of large tables, which keeps all rows that have a rare value."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from splinehal.basis.design.base import Design
from splinehal.basis.terms import Terms
from splinehal.risks.base import Risk
from splinehal.risks.fold_weights import FoldWeights
from splinehal.selection.config import DEFAULT_SEARCH_CONFIG, SearchConfig
from splinehal.selection.folds import compute_canonical_order
from splinehal.utils.linalg import compute_inverse_factor


@dataclass(frozen=True)
class PoissonSampler:
    """A row is sampled if its entry in `uniforms` is below its inclusion probability.

    Rare values of the vectors in `outcomes` are oversampled.
    """

    uniforms: np.ndarray
    outcomes: tuple[np.ndarray, ...]

    def compute_inclusion_probabilities(
        self,
        size_factor: int,
        weights: np.ndarray,
        covariates: Iterable[np.ndarray],
        leverages: np.ndarray | None,
        config: SearchConfig,
    ) -> np.ndarray:
        """Compute probabilities for an expected size of at least `size_factor * subsample_size`.

        Each of `covariates` holds scaled numbers or level indices. Rare outcomes, such as events,
        carry most of the information and are oversampled. So are rows with high `leverages`, such
        as a rare combination of common values.
        """
        size = size_factor * config.subsample_size
        importance_size = size * config.importance_sample_fraction
        n_bins = config.n_subsample_bins
        # The inclusion probability per unit of weight.
        rates = np.full(len(weights), size / weights.sum())

        def require_rows_per_bin(bins: np.ndarray, n_rows: float) -> None:
            np.maximum(rates, n_rows / np.bincount(bins, weights)[bins], out=rates)

        for values in covariates:
            is_scaled = 0 <= values.min() <= values.max() <= 1
            bins = (values * n_bins if is_scaled else values + 1).astype(np.intp)
            require_rows_per_bin(bins, config.min_rows_per_bin)
        for values in self.outcomes:
            bins = ((values - values.min()) / (np.ptp(values) or 1) * n_bins).astype(np.intp)
            require_rows_per_bin(bins, importance_size / np.count_nonzero(np.bincount(bins)))
        if leverages is not None:
            np.maximum(rates, importance_size * leverages / leverages.sum() / weights, out=rates)
        return np.minimum(rates * weights, 1)


def create_sampler(
    values: np.ndarray,
    y: np.ndarray,
    classes: np.ndarray | None,
    config: SearchConfig = DEFAULT_SEARCH_CONFIG,
) -> PoissonSampler | None:
    """Create a sampler that is invariant to row order and units, or None for a small table."""
    if config.max_subsample_fraction * len(y) <= config.subsample_size:
        return None
    uniforms = np.empty(len(y))
    uniforms[compute_canonical_order(values, [y])] = np.random.default_rng(0).random(len(y))
    return PoissonSampler(uniforms, (y,) if classes is None else (y, classes))


def estimate_leverages(
    risk: Risk,
    design: Design,
    terms: Terms,
    eta: np.ndarray,
    fold_weights: FoldWeights,
    hessian: np.ndarray,
    config: SearchConfig = DEFAULT_SEARCH_CONFIG,
) -> np.ndarray:
    """Estimate leverages from the response of the residuals to random perturbations of `eta`.

    The penalized `hessian` may come from a subsample. A row outside its range has leverage one.
    """
    diagonal = hessian.diagonal().clip(config.min_leverage_diagonal * hessian[0, 0])
    inverse_factor = compute_inverse_factor(hessian + np.diag(config.leverage_ridge * diagonal))
    residuals = risk.compute_loss_and_residuals(eta, fold_weights)[1]
    rng = np.random.default_rng(0)
    probes = rng.normal(size=(config.n_leverage_probes, inverse_factor.shape[1]))
    totals = np.zeros(eta.shape[2])
    for coef in probes @ inverse_factor.T:
        direction = design.matvec(terms, coef[None], risk.n_outputs)
        step_size = config.leverage_probe_step / np.abs(direction).max(initial=1e-100)
        changes = (
            residuals
            - risk.compute_loss_and_residuals(eta + step_size * direction, fold_weights)[1]
        )
        totals += np.einsum("kn,kn->n", changes[0], direction[0]) / step_size
    return np.abs(totals / config.n_leverage_probes).clip(1e-100, 1)
