"""Normalization, moments and sampling of a fitted joint density.

On a tensor-product quadrature grid, each term is an outer product of one vector per axis.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import khatri_rao

from splinehal.basis.design.nodes import NodeDesign
from splinehal.basis.terms import Spline, Terms
from splinehal.data.axes import Axis
from splinehal.estimators.density.risk import normalize_log_density
from splinehal.model.fitted_model import FittedModel
from splinehal.risks.quadrature import Quadrature, split_cells_at_knots

# Nodes per cell, tried in order until the log normalizer changes by less than the tolerance.
_NODE_COUNTS = (6, 9, 13, 19, 28, 42)
_LOG_NORMALIZER_TOLERANCE = 1e-7
# Refinement stops before the grid exceeds this number of points.
_MAX_GRID_SIZE = 3e7
_TERM_BATCH_SIZE = 128


class JointDensity:
    """The density proportional to `exp(spline)` over `axes`, whose integral is `log_normalizer`
    on the log scale."""

    def __init__(self, axes: Sequence[Axis], spline: Spline) -> None:
        axes = [split_cells_at_knots(axis, spline.terms) for axis in axes]
        self.log_normalizer = np.inf
        for n_nodes in _NODE_COUNTS:
            quadratures = [Quadrature(axis, n_nodes) for axis in axes]
            grid_size = np.prod([len(quadrature) for quadrature in quadratures])
            if grid_size > _MAX_GRID_SIZE and n_nodes > _NODE_COUNTS[0]:
                break
            self._quadratures = quadratures
            eta = np.zeros(())
            for term_slice in _split_terms(spline.terms):
                first_factor, other_factors = self._evaluate_factors(spline.terms[term_slice])
                eta = eta + (first_factor * spline.coef[term_slice]) @ other_factors.T
            weights = functools.reduce(np.kron, [quadrature.weights for quadrature in quadratures])
            log_normalizer, self._node_probabilities = normalize_log_density(
                eta.ravel(), weights, 0
            )
            previous_log_normalizer = self.log_normalizer
            self.log_normalizer = float(log_normalizer)
            if abs(self.log_normalizer - previous_log_normalizer) < _LOG_NORMALIZER_TOLERANCE:
                break

    def compute_term_means(self, terms: Terms) -> np.ndarray:
        """Compute the expectation of each of `terms` under the density."""
        probabilities = self._node_probabilities.reshape(len(self._quadratures[0]), -1)
        means = []
        for term_slice in _split_terms(terms):
            first_factor, other_factors = self._evaluate_factors(terms[term_slice])
            means.append((first_factor * (probabilities @ other_factors)).sum(axis=0))
        return np.concatenate(means)

    def draw_samples(self, n_samples: int, rng: np.random.RandomState) -> np.ndarray:
        """Draw samples with shape `(n_axes, n_samples)`.

        Each sample selects a node, and then a point in the subinterval that the node represents:
        uniformly within the cells, and exponentially in a tail.
        """
        probabilities = self._node_probabilities
        flat_indices = rng.choice(len(probabilities), n_samples, p=probabilities)
        grid_shape = [len(quadrature) for quadrature in self._quadratures]
        node_indices = np.unravel_index(flat_indices, grid_shape)
        samples = []
        for quadrature, nodes in zip(self._quadratures, node_indices, strict=True):
            low, high = quadrature.axis.edges[[0, -1]]
            tail_signs = np.sign(quadrature.nodes - quadrature.nodes.clip(low, high))[nodes]
            tail_offsets = tail_signs * rng.exponential(size=n_samples)
            offsets = np.where(tail_signs, tail_offsets, rng.random_sample(n_samples))
            samples.append(quadrature.step_starts[nodes] + offsets * quadrature.weights[nodes])
        return np.array(samples)

    def _evaluate_factors(self, terms: Terms) -> tuple[np.ndarray, np.ndarray]:
        """Evaluate `terms` on the first axis, and on the product grid of the other axes.

        Each result has shape `(n_nodes, n_terms)`.
        """
        factors = []
        for quadrature in self._quadratures:
            design = NodeDesign(
                np.empty((0, 0)), {quadrature.axis.variable: quadrature.scaled_nodes}
            )
            factors.append(design.compute_profiles(terms).T)
        other_factors = factors[1:] or [np.ones((1, len(terms)))]
        return factors[0], functools.reduce(khatri_rao, other_factors)


def normalize_model(model: FittedModel) -> FittedModel:
    """Shift the constant term, which is first, so that each spline of `model` integrates to one."""

    def shift_constant(coef: np.ndarray, spline: Spline) -> np.ndarray:
        return np.r_[coef[0] - JointDensity(model.axes, spline).log_normalizer, coef[1:]]

    inference = model.inference
    if inference is not None:
        working_models = tuple(
            replace(working_model, coef=shift_constant(working_model.coef, working_model.spline))
            for working_model in inference.working_models
        )
        inference = replace(inference, working_models=working_models)
    spline = Spline(model.spline.terms, shift_constant(model.spline.coef, model.spline))
    return replace(model, spline=spline, inference=inference)


def _split_terms(terms: Terms) -> list[slice]:
    starts = range(0, len(terms), _TERM_BATCH_SIZE)
    return [slice(start, start + _TERM_BATCH_SIZE) for start in starts]
