"""Propagates the error of a working model to the coefficients of ANOVA components."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from splinehal.basis.design.base import Design
from splinehal.basis.terms import Terms, merge_terms
from splinehal.inference.config import InferenceConfig
from splinehal.inference.numerics import MIN_SCALE
from splinehal.model.fitted_model import FittedModel
from splinehal.model.working_model import Shrinkage, WorkingModel
from splinehal.solver.ridge import compute_group_max

# Lower bound on the fraction of the information on a main effect that the other terms leave.
_MIN_INFORMATION_RATIO = 1e-3


class Functionals(NamedTuple):
    """Linear functionals of the terms of a working model at `term_indices`.

    `gradients` has shape (n_terms, n_functionals). Its columns form consecutive blocks of `sizes`.
    """

    term_indices: np.ndarray
    gradients: np.ndarray
    sizes: Sequence[int]

    def select_blocks(self, n_blocks: int) -> "Functionals":
        """Return the first `n_blocks` blocks."""
        sizes = self.sizes[:n_blocks]
        return Functionals(self.term_indices, self.gradients[:, : sum(sizes)], sizes)

    def compute_block_covariances(self, factor: np.ndarray) -> list[np.ndarray]:
        """Compute the diagonal blocks of `factor @ factor.T`."""
        blocks = np.split(factor.astype(float), np.cumsum(self.sizes[:-1], dtype=int))
        return [block @ block.T for block in blocks]


def compute_term_gradients(operator: np.ndarray, design: Design, terms: Terms) -> np.ndarray:
    """Apply `operator`, of shape (n_functions, n_points), to each of `terms` at `design`.

    The result has shape (n_terms, n_functions), and the precision of `operator`.
    """
    # The outputs share most terms, which are evaluated once.
    distinct_terms, indices = merge_terms([Terms.from_factors(terms.atoms, terms.factors)])
    gradients = np.zeros((len(distinct_terms), len(operator)), operator.dtype)
    for rows, matrix in design.iter_matrix_chunks(distinct_terms):
        gradients += matrix.astype(operator.dtype, copy=False) @ operator[:, rows].T
    return gradients[indices]


class CovariancePropagator:
    """Applies the delta method to functionals of each output of `working_model`.

    The classes of a softmax are centered on their mean.
    """

    def __init__(
        self, working_model: WorkingModel, model: FittedModel, config: InferenceConfig
    ) -> None:
        self._working_model = working_model
        self._model = model
        self._bias_scales = np.zeros(0)
        shrinkage = working_model.shrinkage
        if shrinkage is not None:
            limits = _compute_joint_detection_variances(working_model, shrinkage)
            # The bias is the inverse Hessian times the penalties times the true parameters.
            penalties = shrinkage.penalties
            squared_scales = penalties * shrinkage.noise_variances + penalties**2 * limits
            self._bias_scales = np.sqrt(config.anova_prior_allowance * squared_scales)

    def compute_covariances(self, functionals: Functionals) -> list[np.ndarray]:
        """Compute the covariances of each block, with shape (n_factors, n_outputs, size, size).

        The factors are that of the covariance, and that of any model-based lower bound.
        """
        factors = [self._working_model.covariance_factor, self._working_model.model_based_factor]
        by_output = [
            zip(*map(functionals.compute_block_covariances, transformed), strict=True)
            for transformed in self._iter_transformed_factors(
                functionals, [factor for factor in factors if factor is not None]
            )
        ]
        return [np.stack(block, axis=1) for block in zip(*by_output, strict=True)]

    def compute_bias_allowances(self, functionals: Functionals) -> list[np.ndarray]:
        """Compute each block's added squared bias if the prior variances were underestimated.

        The data determine only the sum of a prior variance and a sampling variance, and only to
        within a factor, so the allowance is for a multiple of that sum. Each result has shape
        (n_outputs, size, size).
        """
        shrinkage = self._working_model.shrinkage
        if shrinkage is None:
            return [np.zeros((self._model.n_outputs, size, size)) for size in functionals.sizes]
        inverse_factor = shrinkage.inverse_factor
        by_output = [
            functionals.compute_block_covariances(factor @ inverse_factor.T * self._bias_scales)
            for (factor,) in self._iter_transformed_factors(functionals, [inverse_factor])
        ]
        return [np.stack(block) for block in zip(*by_output, strict=True)]

    def _iter_transformed_factors(
        self, functionals: Functionals, factors: list[np.ndarray]
    ) -> Iterator[list[np.ndarray]]:
        """Multiply each output's gradients by `factors`, whose rows are the leading parameters."""
        working_model = self._working_model
        n_outputs = self._model.n_outputs
        output_indices = working_model.terms.output_indices[functionals.term_indices]

        def transform_factors(is_included: np.ndarray) -> list[np.ndarray]:
            loadings = working_model.loadings[functionals.term_indices[is_included]]
            parameters = np.flatnonzero(np.bincount(loadings.indices)[: len(factors[0])])
            gradients = loadings[:, parameters].T @ functionals.gradients[is_included]
            return [gradients.T @ factor[parameters] for factor in factors]

        class_sums = transform_factors(output_indices >= 0) if self._model.is_softmax else []
        for output in range(n_outputs):
            transformed = transform_factors(output_indices == output)
            for factor, class_sum in zip(transformed, class_sums, strict=False):
                factor -= class_sum / n_outputs
            yield transformed


def _compute_joint_detection_variances(
    working_model: WorkingModel, shrinkage: Shrinkage
) -> np.ndarray:
    """Compute the prior variances at which the largest SNR in each main effect is one.

    Unlike `shrinkage.detection_limits`, they allow for the other parameters being estimated too,
    so they grow with the correlation between columns. The parameters of interactions get zero.
    """
    terms = working_model.terms
    loadings = working_model.loadings.tocoo()
    # All terms of one parameter have the same variables and output.
    term_indices = np.zeros(loadings.shape[1], int)
    term_indices[loadings.col] = loadings.row
    terms = terms[term_indices[: len(shrinkage.penalties)]]
    variables = terms.gather_atom_values(terms.atoms["variable"], 0).max(axis=1)
    groups = variables * (terms.output_indices.max() + 1) + terms.output_indices

    inverse_factor = shrinkage.inverse_factor
    posterior_precisions = 1 / np.vecdot(inverse_factor, inverse_factor, dtype=float).clip(
        MIN_SCALE
    )
    noise_variances = shrinkage.noise_variances.clip(MIN_SCALE**2)  # A perfect fit has none.
    precisions = (posterior_precisions - shrinkage.penalties) / noise_variances
    variances = np.where(terms.degrees == 1, shrinkage.detection_limits**2, 0)
    return variances / compute_group_max(groups, variances * precisions).clip(
        _MIN_INFORMATION_RATIO
    )
