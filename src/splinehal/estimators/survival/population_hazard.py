"""The hazard of a population, in which each row counts by its probability of being at risk."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from splinehal.data.schema import EncodedTable
from splinehal.estimators.survival.inference import EventCurve
from splinehal.estimators.survival.predict import DiscretizedHazard, TimeGrid, iter_hazard_batches
from splinehal.inference.averages import Population
from splinehal.inference.config import InferenceConfig
from splinehal.inference.rowwise import RowBatch
from splinehal.model.details import HazardDetails
from splinehal.model.working_model import WorkingModel
from splinehal.risks.links import Link

# Upper bound on a cumulative hazard, which keeps the probability of being at risk positive.
_MAX_CUMULATIVE_HAZARD = 500.0


class _RowRates(NamedTuple):
    """A batch of rows. The arrays other than `rows` have shape (n_points, n_rows).

    `rates` are the counted events of `hazard` in each step, followed by its value at each time.
    `at_risk` is the probability of no terminal event of `risk_hazard` before each of those points.
    """

    rows: np.ndarray
    hazard: DiscretizedHazard
    risk_hazard: DiscretizedHazard
    rates: np.ndarray
    at_risk: np.ndarray


@dataclass(frozen=True)
class PopulationHazard:
    """A `Quantity` whose mean in each subgroup of `population` is the hazard of that subgroup.

    `curve` is a hazard or a cumulative hazard. If `is_marginal`, rows are at risk under the values
    that a query assigns. Otherwise they are at risk under their observed values, so both sides of a
    contrast have the same weights.
    """

    curve: EventCurve
    population: Population
    is_marginal: bool
    is_probability: bool = False

    @property
    def labels(self) -> pd.DataFrame:
        return self.curve.labels

    @property
    def link(self) -> Link:
        return self.curve.link

    @property
    def _is_terminal(self) -> np.ndarray:
        model = self.curve.model
        is_recurrent = model.get_details(HazardDetails).is_recurrent
        return ~np.array(is_recurrent or [False] * model.n_outputs)

    def linearize(
        self,
        working_model: WorkingModel,
        encoded: EncodedTable,
        config: InferenceConfig,
        *,
        debiased: bool,
    ) -> Iterator[RowBatch]:
        """Yield the hazard of each row's subgroup plus the row's influence on it, and gradients."""
        curve = self.curve
        model = curve.model
        spline = working_model.build_spline(
            working_model.debiased_coef if debiased else working_model.coef
        )
        grid = TimeGrid(model.axes[0], spline, curve.arguments)
        n_times = len(grid.times)
        observed_values = model.schema.encode(self.population.completions.frame).values

        def iter_rates() -> Iterator[_RowRates]:
            batches = iter_hazard_batches(
                grid, spline, model.n_outputs, encoded.values, None, n_times
            )
            for rows, hazard in batches:
                risk_hazard = hazard
                if not self.is_marginal:
                    values = observed_values[:, rows]
                    risk_hazard = DiscretizedHazard(grid, spline, model.n_outputs, values, None)
                yield self._compute_rates(rows, hazard, risk_hazard)

        mean_at_risk, mean_rates = self._average_rates(iter_rates())
        is_step_before = np.arange(grid.n_steps) < grid.n_steps_before[:, None]
        # The fraction of each step that precedes each point, of shape (n_points, n_steps).
        step_fractions = np.vstack(
            [np.tri(grid.n_steps) - np.eye(grid.n_steps) / 2, is_step_before]
        )
        # The target at each time is a sum over these points, of shape (n_times, n_points).
        is_summed = np.hstack([np.zeros_like(is_step_before), np.eye(n_times, dtype=bool)])
        if curve.target == "cumulative_hazard":
            is_summed = np.pad(is_step_before, ((0, 0), (0, n_times)))

        for rows, hazard, risk_hazard, rates, at_risk in iter_rates():
            subgroups = self.population.subgroup_indices[rows]
            relative_weights = at_risk / mean_at_risk[:, subgroups]
            influence = relative_weights * (rates - mean_rates[:, subgroups])
            values = is_summed @ (mean_rates[:, subgroups] + influence)
            cause_rates = np.hstack([hazard.hazard_increments, hazard.hazards])
            cause_rates *= curve.counted_mask[:, None, None] * relative_weights
            derivatives = is_summed[:, None, :, None] * cause_rates
            batch = curve.build_batch(
                working_model, encoded, config, rows, hazard, values, derivatives
            )

            # A terminal event in one step also lowers the row's weight at every later point.
            later_influence = (is_summed[:, None] * step_fractions.T) @ influence
            later_influence *= at_risk[: grid.n_steps] > np.exp(-_MAX_CUMULATIVE_HAZARD)
            increments = risk_hazard.hazard_increments * self._is_terminal[:, None, None]
            derivatives = np.zeros_like(derivatives)
            derivatives[:, :, : grid.n_steps] = -increments * later_influence[:, None]
            weight_gradient = risk_hazard.design.compute_row_gradients(
                working_model.terms, risk_hazard.distribute_to_rows(derivatives)
            )
            yield replace(batch, gradient=batch.gradient + weight_gradient)

    def _compute_rates(
        self, rows: np.ndarray, hazard: DiscretizedHazard, risk_hazard: DiscretizedHazard
    ) -> _RowRates:
        cause_rates = np.hstack([hazard.hazard_increments, hazard.hazards])
        increments = risk_hazard.hazard_increments[self._is_terminal].sum(axis=0)
        at_edges = np.pad(increments.cumsum(axis=0), ((1, 0), (0, 0)))
        at_points = np.vstack(
            [at_edges[:-1] + increments / 2, at_edges[hazard.grid.n_steps_before]]
        )
        at_risk = np.exp(-at_points.clip(max=_MAX_CUMULATIVE_HAZARD))
        rates = cause_rates[self.curve.counted_mask].sum(axis=0)
        return _RowRates(rows, hazard, risk_hazard, rates, at_risk)

    def _average_rates(self, batches: Iterator[_RowRates]) -> tuple[np.ndarray, np.ndarray]:
        """Return the fraction at risk and their mean rate, with shape (n_points, n_subgroups)."""
        population = self.population
        totals = np.zeros(1)
        for batch in batches:
            weights = population.build_mean_matrix(batch.rows)
            totals = totals + np.array([batch.at_risk, batch.at_risk * batch.rates]) @ weights.T
        return totals[0], totals[1] / totals[0]
