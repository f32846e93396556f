"""Rubin's rules for the parameters of a working model."""

from dataclasses import replace

import numpy as np

from splinehal.model.working_model import WorkingModel


def pool_estimates(working_model: WorkingModel, estimates: np.ndarray) -> WorkingModel:
    """Center `working_model` on the mean of `estimates`, and add their covariance to its own.

    `estimates` has shape (n_batches, batch_size, n_parameters), in the order of the sampler.
    Consecutive imputations are correlated, so the Monte Carlo variance of their mean comes from
    the batch means. It is added twice: once as an error of the estimate, and once because the mean
    square about that estimate understates the variance between imputations by as much.
    """
    n_batches, batch_size, n_parameters = estimates.shape
    mean = estimates.mean(axis=(0, 1))
    deviations = estimates - mean
    between_factor = np.vstack(
        [
            deviations.reshape(-1, n_parameters) / np.sqrt(n_batches * batch_size),
            deviations.mean(axis=1) * np.sqrt(2 / (n_batches * (n_batches - 1))),
        ]
    ).T

    def add_between_covariance(factor: np.ndarray) -> np.ndarray:
        return np.hstack([factor, between_factor], dtype=factor.dtype)

    coef = working_model.loadings @ mean
    floor = working_model.model_based_factor
    shrinkage = working_model.shrinkage
    return replace(
        working_model,
        coef=coef,
        debiased_coef=coef,
        covariance_factor=add_between_covariance(working_model.covariance_factor),
        model_based_factor=None if floor is None else add_between_covariance(floor),
        shrinkage=None if shrinkage is None else replace(shrinkage, parameters=mean),
    )
