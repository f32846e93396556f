"""The log density, draws and intervals of a fitted `HALDensity`, whether joint or a chain.

In each function, `table` has the model's columns in the order of its schema.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from splinehal.estimators.density import chain
from splinehal.estimators.density.inference import (
    build_joint_design,
    clip_upper_limit,
    linearize_joint_log_density,
)
from splinehal.estimators.density.joint import JointDensity
from splinehal.estimators.density.point_masses import snap_to_bounds
from splinehal.estimators.density.predict import (
    draw_quantile_levels,
    make_unconditional_query,
    predict_target,
)
from splinehal.inference.config import InferenceConfig
from splinehal.inference.intervals import ConfidenceSpec, compute_interval_table
from splinehal.inference.linearization import LinearizedEstimate
from splinehal.inference.validation import get_inference, get_scale_link
from splinehal.model.details import DensityDetails
from splinehal.model.fitted_model import FittedModel
from splinehal.model.working_model import WorkingModel


def is_chain(model: FittedModel) -> bool:
    return model.get_details(DensityDetails).is_chain


def get_factors(model: FittedModel) -> tuple[FittedModel, ...]:
    """Return the factors of a chain, or only `model` if it is a joint density."""
    return model.get_details(DensityDetails).conditional_factors or (model,)


def compute_log_density(model: FittedModel, table: pd.DataFrame) -> np.ndarray:
    if is_chain(model):
        return chain.compute_chain_log_density(model, table)
    design, log_decay = build_joint_design(model, table.to_numpy().T)
    return design.evaluate(model.spline)[0] + log_decay


def draw_samples(model: FittedModel, n_draws: int, rng: np.random.RandomState) -> np.ndarray:
    """Draw an array of shape (n_draws, n_columns), in the column order of the training table."""
    if is_chain(model):
        draws = chain.sample_chain(model, n_draws, rng)
    elif len(model.axes) == 1:
        query = make_unconditional_query(model, draw_quantile_levels(rng, n_draws))
        draws = predict_target(model, query, "quantile")[None]
    else:
        draws = JointDensity(model.axes, model.spline).draw_samples(n_draws, rng)
        draws = np.array([snap_to_bounds(*pair) for pair in zip(model.axes, draws, strict=True)])
    positions = [model.schema.input_names.index(column.name) for column in model.schema.columns]
    return draws[np.argsort(positions)].T


def compute_density_intervals(
    model: FittedModel,
    table: pd.DataFrame,
    confidence: ConfidenceSpec,
    scale: str,
    config: InferenceConfig,
) -> pd.DataFrame:
    """Tabulate the prediction and the confidence interval of the density at each row."""
    link = get_scale_link(model, scale)
    factors = get_factors(model)
    inference = get_inference(factors[0])

    def linearize(working_model: WorkingModel) -> Iterator[LinearizedEstimate]:
        if is_chain(model):
            return chain.linearize_chain_log_density(model, table, config)
        return linearize_joint_log_density(model, working_model, table.to_numpy().T)

    if is_chain(model):
        log_densities, cell_volumes = chain.evaluate_chain_cells(model, table)
    else:
        log_densities = compute_log_density(model, table)
        widths = [axis.compute_cell_widths(table.iloc[:, axis.variable]) for axis in model.axes]
        cell_volumes = np.prod(widths, axis=0)
    intervals = compute_interval_table(
        inference, linearize, confidence, link, config, log_densities
    )
    intervals = clip_upper_limit(intervals, factors, cell_volumes, confidence, scale, config)
    is_extrapolated = model.schema.encode(table).extrapolation_distance.any(axis=0)
    return intervals.assign(extrapolated=is_extrapolated)
