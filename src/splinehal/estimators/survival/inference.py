"""Functions of a hazard as a `Quantity`: survival, incidence, hazards, mean times and quantiles."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from splinehal.basis.terms import Spline
from splinehal.data.schema import EncodedTable
from splinehal.estimators.survival.predict import (
    CovariateIntervals,
    DiscretizedHazard,
    TimeGrid,
    iter_hazard_batches,
)
from splinehal.inference.config import InferenceConfig
from splinehal.inference.numerics import MAX_FINITE_ERROR, MIN_SCALE
from splinehal.inference.rowwise import RowBatch, compute_max_extrapolation_error
from splinehal.model.details import HazardDetails
from splinehal.model.fitted_model import FittedModel
from splinehal.model.working_model import WorkingModel
from splinehal.risks.links import LINKS, Link, clipped_exp
from splinehal.utils.linalg import TINY

TARGETS = (
    "survival",
    "hazard",
    "cumulative_hazard",
    "incidence",
    "density",
    "mean_events",
    "restricted_mean",
    "median",
    "quantile",
)
# Upper bound on a probability, which keeps its logit and its log-log transform finite.
MAX_PROBABILITY = 1 - 1e-15


@dataclass(frozen=True)
class EventCurve:
    """A function of a fitted hazard, evaluated for each subject.

    Attributes
    ----------
    model : FittedModel
        The hazard model.
    target : str
        One of `TARGETS`.
    arguments : ndarray of shape (n_arguments,)
        Times or, for a quantile, quantile levels.
    counted_mask : ndarray of shape (n_causes,)
        The causes whose events the target counts.
    terminal_mask : ndarray of shape (n_causes,)
        The causes whose events end a subject's time at risk.
    covariate_intervals : CovariateIntervals or None
        For time-varying covariates, the subject and the time interval of each row.
    """

    model: FittedModel
    target: str
    arguments: np.ndarray
    counted_mask: np.ndarray
    terminal_mask: np.ndarray
    covariate_intervals: CovariateIntervals | None = None

    @property
    def _is_quantile(self) -> bool:
        return self.target in ("median", "quantile")

    @property
    def labels(self) -> pd.DataFrame:
        return pd.DataFrame({"q" if self._is_quantile else "time": self.arguments})

    @property
    def is_probability(self) -> bool:
        return self.target in ("survival", "incidence")

    @property
    def link(self) -> Link:
        origin = self.model.get_details(HazardDetails).time_origin
        if self.target == "survival":
            return _build_log_log_link()
        if self.target == "restricted_mean":
            return _rescale_link(LINKS["logit"], origin, self.arguments, MAX_PROBABILITY)
        if self.target == "incidence":
            return _rescale_link(LINKS["logit"], 0.0, 1.0, MAX_PROBABILITY)
        if not self._is_quantile:
            return _rescale_link(LINKS["log"], 0.0, 1.0, np.inf)
        # A quantile may equal the origin if events occur there, so its log scale starts earlier.
        lower = origin - self.model.axes[0].tails[0]
        link = _rescale_link(LINKS["log"], lower, lower + 1.0, np.inf)
        return Link(
            link.forward, lambda eta: link.inverse(eta).clip(origin), link.inverse_derivative
        )

    def predict(self, encoded: EncodedTable) -> np.ndarray:
        """Evaluate the cross-validated fit, with shape (n_subjects, n_arguments)."""
        n_copies = len(self.arguments) if self._is_quantile else 1
        batches = self._iter_hazards(self.model.spline, encoded, n_copies)
        values = [self._evaluate_target(hazard, with_derivatives=False)[0] for _, hazard in batches]
        return np.hstack(values).T

    def linearize(
        self,
        working_model: WorkingModel,
        encoded: EncodedTable,
        config: InferenceConfig,
        *,
        debiased: bool,
    ) -> Iterator[RowBatch]:
        """Yield the values and gradients for batches of subjects."""
        spline = working_model.build_spline(
            working_model.debiased_coef if debiased else working_model.coef
        )
        for rows, hazard in self._iter_hazards(spline, encoded, len(self.arguments)):
            values, derivatives = self._evaluate_target(hazard, with_derivatives=True)
            assert derivatives is not None
            yield self.build_batch(
                working_model, encoded, config, rows, hazard, values, derivatives
            )

    def build_batch(
        self,
        working_model: WorkingModel,
        encoded: EncodedTable,
        config: InferenceConfig,
        rows: np.ndarray,
        hazard: DiscretizedHazard,
        values: np.ndarray,
        derivatives: np.ndarray,
    ) -> RowBatch:
        """Apply the chain rule to the `derivatives` of `values` in the log `hazard` of `rows`."""
        row_derivatives = hazard.distribute_to_rows(derivatives)
        gradient = hazard.design.compute_row_gradients(working_model.terms, row_derivatives)

        # Extrapolation in time and extrapolation in the covariates both add an error.
        encoded = encoded.select_rows(rows)
        eta_errors = compute_max_extrapolation_error(self.model, working_model, encoded, config)
        row_derivatives = np.abs(row_derivatives)
        drift = config.extrapolation_time_drift * hazard.grid.extrapolation_distance
        errors = np.tile(drift, self.model.n_outputs) @ row_derivatives
        errors += row_derivatives.sum(axis=1) * eta_errors.clip(max=MAX_FINITE_ERROR)
        has_new_covariates = encoded.extrapolation_distance.any(axis=0)
        subjects = rows
        if self.covariate_intervals is not None:
            # Sum over the rows of each subject.
            gradient = np.add.reduceat(gradient, hazard.first_row_indices, axis=-1)
            errors = np.add.reduceat(errors, hazard.first_row_indices, axis=-1)
            has_new_covariates = np.logical_or.reduceat(
                has_new_covariates, hazard.first_row_indices
            )
            subjects = self.covariate_intervals.subjects[rows[hazard.first_row_indices]]
        first_time, last_time = self.model.axes[0].edges[[0, -1]]
        times = values if self._is_quantile else self.arguments[:, None]
        is_extrapolated = (times < first_time) | (times > last_time) | has_new_covariates
        return RowBatch(subjects, values, gradient, errors, is_extrapolated)

    def _iter_hazards(
        self, spline: Spline, encoded: EncodedTable, n_copies: int
    ) -> Iterator[tuple[np.ndarray, DiscretizedHazard]]:
        """Yield row indices and discretized hazards, in batches sized for `n_copies` arrays."""
        (axis,) = self.model.axes
        times = self.arguments
        if self._is_quantile:
            # Steps after the last follow-up are long, so each entry time there must start a step.
            entry_times = (
                axis.edges[-1:]
                if self.covariate_intervals is None
                else self.covariate_intervals.starts
            )
            times = np.unique(entry_times.clip(axis.edges[-1]))
            times = np.r_[times, times[-1] + np.ptp(axis.edges)]
        grid = TimeGrid(axis, spline, times)
        return iter_hazard_batches(
            grid, spline, self.model.n_outputs, encoded.values, self.covariate_intervals, n_copies
        )

    def _evaluate_target(
        self, hazard: DiscretizedHazard, *, with_derivatives: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Evaluate the target and, optionally, its derivatives with respect to the log hazards."""
        no_causes = np.zeros_like(self.terminal_mask)
        match self.target:
            case "survival":
                return hazard.compute_survival(self.counted_mask, with_derivatives)
            case "hazard":
                return hazard.compute_event_rate(self.counted_mask, no_causes, with_derivatives)
            case "density":
                return hazard.compute_event_rate(
                    self.counted_mask, self.terminal_mask, with_derivatives
                )
            case "median" | "quantile":
                return hazard.compute_quantile(self.arguments, with_derivatives)
            case "restricted_mean":
                values, derivatives = hazard.compute_cumulative_mean(
                    None, self.counted_mask, with_derivatives
                )
                return values + hazard.grid.time_before_follow_up[:, None], derivatives
            case "cumulative_hazard":
                return hazard.compute_cumulative_mean(
                    self.counted_mask, no_causes, with_derivatives
                )
            case _:  # "incidence" and "mean_events"
                return hazard.compute_cumulative_mean(
                    self.counted_mask, self.terminal_mask, with_derivatives
                )


def _build_log_log_link() -> Link:
    return Link(
        lambda probability: -np.log(-np.log(probability.clip(TINY, MAX_PROBABILITY))),
        lambda eta: np.exp(-clipped_exp(-eta)),
        lambda eta: np.exp(-eta - clipped_exp(-eta)),
    )


def _rescale_link(
    link: Link, lower: float, upper: np.ndarray | float, max_scaled_value: float
) -> Link:
    """Compose `link` with the affine map that takes `lower` to 0 and `upper` to 1.

    Scaled values are clipped to [MIN_SCALE, `max_scaled_value`], so values may equal their bounds.
    """
    width = np.maximum(upper - lower, MIN_SCALE)

    def tile_widths(values: np.ndarray) -> np.ndarray:
        return np.resize(width, values.shape)

    def apply_link(values: np.ndarray) -> np.ndarray:
        scaled_values = (values - lower) / tile_widths(values)
        return link.forward(scaled_values.clip(MIN_SCALE, max_scaled_value))

    return Link(
        apply_link,
        lambda eta: lower + tile_widths(eta) * link.inverse(eta),
        lambda eta: tile_widths(eta) * link.inverse_derivative(eta),
    )
