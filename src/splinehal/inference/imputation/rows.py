"""The training rows in the form that the sampler needs: one for each observation, and sorted."""

from dataclasses import replace

import numpy as np
import pandas as pd

from splinehal.basis.terms import Terms
from splinehal.inference.imputation.config import ImputationConfig
from splinehal.inference.sampling import SamplingDesign
from splinehal.selection.problem import Problem
from splinehal.selection.subsampling import PoissonSampler


def expand_rows(
    problem: Problem, sampling: SamplingDesign, is_incomplete: np.ndarray, config: ImputationConfig
) -> tuple[np.ndarray, Problem, SamplingDesign]:
    """Sort the rows, and repeat an incomplete one for each observation that it represents.

    Return the source of each new row, and the problem and the sampling design of the new rows.
    """
    frequencies = sampling.frequency_weights
    ratio = min(config.max_expanded_rows / frequencies[is_incomplete].sum(), 1)
    n_copies = np.where(is_incomplete, np.rint(ratio * frequencies).clip(1), 1).astype(int)
    sort_order = _sort_rows(problem, sampling)
    rows = sort_order.repeat(n_copies[sort_order])

    def divide_among_copies(values: np.ndarray | float) -> np.ndarray:
        return (values / n_copies)[rows]

    sampler = problem.sampler
    if sampler is not None:
        sampler = PoissonSampler(
            sampler.uniforms[rows], tuple(outcome[rows] for outcome in sampler.outcomes)
        )
    expanded_problem = replace(
        problem,
        risk=problem.risk.select_rows(rows),
        design=problem.design.with_values(problem.design.values[:, rows]),
        weights=divide_among_copies(problem.weights),
        frequency_weights=divide_among_copies(problem.frequency_weights),
        fold_factory=lambda: problem.folds.select_rows(rows, divide_among_copies(problem.weights)),
        sampler=sampler,
    )
    expanded_sampling = SamplingDesign(
        divide_among_copies(sampling.weights),
        sampling.is_frequency,
        None if sampling.clusters is None else pd.factorize(sampling.clusters[rows])[0],
        divide_among_copies(sampling.expansion_weights),
    )
    return rows, expanded_problem, expanded_sampling


def _sort_rows(problem: Problem, sampling: SamplingDesign) -> np.ndarray:
    """Return an order that depends only on the contents of the rows, and so fixes their draws."""
    risk = problem.risk
    intercepts = Terms.from_tensor_product([]).repeat_for_outputs(risk.unpenalized_outputs)
    eta = problem.design.evaluate(problem.build_null_spline(intercepts), risk.n_outputs)
    residuals = risk.compute_loss_and_residuals(eta[None], problem.full_sample_weights)[1][0]
    # The residuals stand for the outcome. Single precision removes their rounding errors.
    outcomes = residuals.reshape(risk.n_outputs, -1, len(problem.weights)).sum(axis=1)
    keys = np.vstack([outcomes.astype(np.float32), problem.weights, problem.design.values])
    sort_order = np.lexsort(keys)
    if sampling.clusters is None:
        return sort_order
    # Equal rows are ordered by the other rows of their clusters.
    ranks = np.empty(len(sort_order))
    ranks[sort_order] = np.r_[0, np.diff(keys[:, sort_order]).any(axis=0).cumsum()]
    return np.lexsort([np.bincount(sampling.clusters, ranks)[sampling.clusters], ranks])
