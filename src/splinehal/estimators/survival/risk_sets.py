"""The risk sets of Cox's partial likelihood, and sums over them with Efron's method for ties.

A *record* is a row for one cause, with the index `cause * n_rows + row`. An *event time* is a
distinct combination of cause, stratum and time at which an event occurs. Event times are sorted
by those three keys, so each record is at risk over a contiguous range of them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from splinehal.basis.design.base import Design
from splinehal.basis.terms import Terms
from splinehal.estimators.survival.events import RiskIntervals
from splinehal.risks.base import RowScores
from splinehal.risks.curvature import iter_output_blocks
from splinehal.risks.likelihood import attach_zero_leverage
from splinehal.utils.exponential import compute_fast_exp

# The maximum of records times terms in one batch of risk-set means.
MAX_BATCH_ELEMENTS = 2**19
# The number of periods of each cause, before they are split at stratum boundaries.
N_PERIODS = 16
# The lower bound on eta relative to its maximum, which keeps risk-set totals from underflowing.
MIN_RELATIVE_ETA = -600


class RiskSets:
    """An index of the records that are at risk at each event time.

    Attributes
    ----------
    event_records, event_time_indices : ndarray of shape (n_events,)
        The record of each event and the index of its event time, sorted by the latter.
    event_times, first_events : ndarray of shape (n_event_times,)
        The time of each event time, and the index of its first event.
    start_indices, stop_indices : ndarray of shape (n_records,)
        The half-open range of event times at which each record is at risk.
    period_bounds : ndarray of shape (n_causes, n_periods + 1)
        A partition of each cause's event times into periods, none of which spans two strata.
    increments : sparse array of shape (n_event_times, n_records)
        Its reverse cumulative sum over the event times is the indicator of each risk set.
    """

    def __init__(self, intervals: RiskIntervals, strata: np.ndarray) -> None:
        self.n_rows = len(strata)
        self.n_causes = intervals.n_causes
        n_strata = strata.max() + 1
        times, time_ranks = np.unique([intervals.entry, intervals.exit], return_inverse=True)
        entry_ranks, exit_ranks = time_ranks.reshape(2, -1)
        # A key orders the times by cause, stratum and rank.
        key_offsets = np.add.outer(np.arange(self.n_causes) * n_strata, strata) * len(times)
        entry_keys = (key_offsets + entry_ranks).ravel()
        exit_keys = (key_offsets + exit_ranks).ravel()

        event_records = np.flatnonzero(intervals.cause_indices == np.arange(self.n_causes)[:, None])
        self.event_records = event_records[np.argsort(exit_keys[event_records], kind="stable")]
        event_keys, self.first_events, self.event_time_indices = np.unique(
            exit_keys[self.event_records], return_index=True, return_inverse=True
        )
        self.event_times = times[event_keys % len(times)]
        self.n_event_times = len(event_keys)
        self.start_indices = np.searchsorted(event_keys, entry_keys, "right")
        self.stop_indices = np.searchsorted(event_keys, exit_keys, "right")
        self.period_bounds = self._compute_period_bounds(event_keys // len(times), n_strata)

        records = np.flatnonzero(self.start_indices < self.stop_indices)
        signs = np.repeat([1.0, -1.0], len(records))
        time_indices = np.r_[self.stop_indices[records], self.start_indices[records]]
        shape = (self.n_event_times + 1, len(entry_keys))
        self.increments = sparse.csr_array((signs, (time_indices, np.tile(records, 2))), shape)[1:]

    def _compute_period_bounds(self, cause_strata: np.ndarray, n_strata: int) -> np.ndarray:
        """Split each cause's event times evenly, and again by stratum. Periods may be empty."""
        stratum_starts = np.searchsorted(cause_strata, np.arange(self.n_causes * n_strata + 1))
        cause_starts = stratum_starts[:-1:n_strata]
        cause_stops = stratum_starts[n_strata::n_strata]
        uniform_bounds = np.linspace(cause_starts, cause_stops, N_PERIODS + 1, axis=1)
        uniform_bounds = uniform_bounds.round().astype(int)
        stratum_bounds = stratum_starts[:-1].reshape(self.n_causes, -1)
        return np.sort(np.hstack([uniform_bounds[:, 1:], stratum_bounds]))

    def sum_over_risk_sets(self, record_values: np.ndarray) -> np.ndarray:
        """Sum `record_values` over the risk set of each event time."""
        return np.cumsum((self.increments @ record_values)[::-1])[::-1]

    def sum_over_ties(self, event_values: np.ndarray) -> np.ndarray:
        """Sum `event_values` over the events of each event time."""
        if self.n_event_times == len(event_values):
            return event_values
        return np.add.reduceat(event_values, self.first_events)

    def build_matrix(self, design: Design, terms: Terms, records: np.ndarray) -> np.ndarray:
        """Evaluate `terms` at `records`, as an array of shape `(n_records, n_terms)`."""
        causes, rows = np.divmod(records, self.n_rows)
        matrix = design.build_matrix(terms, rows).T
        return matrix * (causes[:, None] == terms.output_indices) if self.n_causes > 1 else matrix


class _RiskSetMeans(NamedTuple):
    """The means of the terms over the risk set of each event in a batch of event times."""

    time_slice: slice
    event_slice: slice
    means: np.ndarray


class EfronLikelihood:
    """The partial likelihood of one fold at a fixed `eta`, of shape `(n_causes, n_rows)`.

    For the j-th of d tied events, the fraction j / d of each tied record is removed from the risk
    set. `time_weights`, of shape `(n_event_times,)`, multiplies the weights of the events.
    """

    def __init__(
        self,
        risk_sets: RiskSets,
        eta: np.ndarray,
        weights: np.ndarray,
        time_weights: np.ndarray | None = None,
    ) -> None:
        self._risk_sets = risk_sets
        events = risk_sets.event_records
        time_indices = risk_sets.event_time_indices
        max_eta = eta[:, weights > 0].max(axis=1, keepdims=True)
        eta = (eta - max_eta).clip(MIN_RELATIVE_ETA, 0).ravel()
        self._weighted_hazards = compute_fast_exp(eta.copy()) * np.tile(weights, risk_sets.n_causes)
        event_hazards = self._weighted_hazards[events]
        self._event_weights = weights[events % risk_sets.n_rows]

        is_in_fold = self._event_weights > 0
        tie_counts = risk_sets.sum_over_ties(is_in_fold.astype(int))
        n_earlier_events = (np.cumsum(tie_counts) - tie_counts)[time_indices]
        tie_ranks = np.cumsum(is_in_fold) - is_in_fold - n_earlier_events
        self._tie_counts = tie_counts.clip(1)
        self._tie_fractions = is_in_fold * tie_ranks / self._tie_counts[time_indices]
        if time_weights is not None:
            self._event_weights *= time_weights[time_indices]
        mean_tie_weights = risk_sets.sum_over_ties(self._event_weights) / self._tie_counts
        self._mean_tie_weights = is_in_fold * mean_tie_weights[time_indices]

        tied_totals = risk_sets.sum_over_ties(event_hazards)
        totals = np.maximum(risk_sets.sum_over_risk_sets(self._weighted_hazards), tied_totals)
        denominators = totals[time_indices] - self._tie_fractions * tied_totals[time_indices]
        self._denominators = np.where(is_in_fold, denominators, 1)
        log_denominator = self._mean_tie_weights @ np.log(self._denominators)
        self.loss = log_denominator - self._event_weights @ eta[events]

        self._baseline_increments = self._mean_tie_weights / self._denominators
        cumulative = np.append(0, np.cumsum(risk_sets.sum_over_ties(self._baseline_increments)))
        self._cumulative_baseline = cumulative
        # The part of its expected count that a record loses by leaving the risk set during a tie.
        removed = risk_sets.sum_over_ties(self._tie_fractions * self._baseline_increments)
        self._tie_corrections = event_hazards * removed[time_indices]
        exposure = cumulative[risk_sets.stop_indices] - cumulative[risk_sets.start_indices]
        self._expected_counts = self._weighted_hazards * exposure
        self._expected_counts[events] -= self._tie_corrections
        self.residuals = -self._expected_counts
        self.residuals[events] += self._event_weights

    def compute_expected_counts_by_period(self) -> np.ndarray:
        """Compute the expected event counts, of shape `(n_causes, n_periods, n_rows)`."""
        risk_sets = self._risk_sets
        shape = (risk_sets.n_causes, 1, -1)
        at_bounds = self._cumulative_baseline[risk_sets.period_bounds][:, :, None]
        at_entry = self._cumulative_baseline[risk_sets.start_indices].reshape(shape)
        at_exit = self._cumulative_baseline[risk_sets.stop_indices].reshape(shape)
        counts = np.diff(np.minimum(np.maximum(at_bounds, at_entry), at_exit), axis=1)
        counts *= self._weighted_hazards.reshape(shape)
        causes, rows = np.divmod(risk_sets.event_records, risk_sets.n_rows)
        period_starts = risk_sets.period_bounds[:, :-1].ravel()
        periods = np.searchsorted(period_starts, risk_sets.event_time_indices, "right") - 1
        counts[causes, periods % counts.shape[1], rows] -= self._tie_corrections
        return counts.clip(0, out=counts)

    def _iter_risk_set_means(self, design: Design, terms: Terms) -> Iterator[_RiskSetMeans]:
        """Yield the means in batches, from the last event time to the first."""
        risk_sets = self._risk_sets
        hazards = self._weighted_hazards
        n_batches = 1 + len(hazards) * len(terms) // MAX_BATCH_ELEMENTS
        n_batches = min(n_batches, risk_sets.n_event_times)
        batch_bounds = np.linspace(0, risk_sets.n_event_times, n_batches + 1).astype(int)
        event_bounds = np.append(risk_sets.first_events, len(risk_sets.event_records))
        later_sums = np.zeros(len(terms))
        for start, stop in zip(batch_bounds[-2::-1], batch_bounds[:0:-1], strict=True):
            increments = risk_sets.increments[start:stop] if n_batches > 1 else risk_sets.increments
            records = increments.indices
            weighted_increments = sparse.csr_array(
                (increments.data * hazards[records], np.arange(increments.nnz), increments.indptr),
                (stop - start, increments.nnz),
            )
            sums = weighted_increments @ risk_sets.build_matrix(design, terms, records)
            sums = later_sums + np.cumsum(sums[::-1], axis=0)[::-1]
            later_sums = sums[0]

            event_slice = slice(event_bounds[start], event_bounds[stop])
            events = risk_sets.event_records[event_slice]
            has_ties = len(events) > stop - start
            if has_ties:
                time_indices = risk_sets.event_time_indices[event_slice] - start
                event_terms = risk_sets.build_matrix(design, terms, events) * hazards[events, None]
                first_events = event_bounds[start:stop] - event_bounds[start]
                tied_sums = np.add.reduceat(event_terms, first_events)
                tie_fractions = self._tie_fractions[event_slice, None]
                sums = sums[time_indices] - tie_fractions * tied_sums[time_indices]
            means = sums / self._denominators[event_slice, None]
            yield _RiskSetMeans(slice(start, stop), event_slice, means)

    def compute_hessian(self, design: Design, terms: Terms, start: int = 0) -> np.ndarray:
        """Compute rows `start:` of the Hessian in the coefficients of `terms`."""
        hessian = np.zeros((len(terms) - start, len(terms)))
        expected_counts = self._expected_counts.clip(0).reshape(self._risk_sets.n_causes, -1)
        for block in iter_output_blocks(terms, start):
            counts = expected_counts[block.output_index]
            hessian[block.hessian_index] = design.compute_gram(
                terms[block.term_indices], block.start, counts, np.flatnonzero(counts)
            )
        for _, event_slice, means in self._iter_risk_set_means(design, terms):
            hessian -= (means[:, start:].T * self._mean_tie_weights[event_slice]) @ means
        return hessian

    def _integrate_means(self, design: Design, terms: Terms) -> tuple[np.ndarray, np.ndarray]:
        """Compute the two parts of the score residuals that involve the risk-set means.

        The first, of shape `(n_event_times + 1, n_terms)`, is the cumulative integral of the means
        against the baseline hazard. The second, of shape `(n_events, n_terms)`, is the centering
        term of each event, including its correction for ties.
        """
        risk_sets = self._risk_sets
        integrals = np.zeros((risk_sets.n_event_times + 1, len(terms)))
        event_means = np.zeros((len(risk_sets.event_records), len(terms)))
        for time_slice, event_slice, means in self._iter_risk_set_means(design, terms):
            first_events = risk_sets.first_events[time_slice] - event_slice.start
            time_indices = risk_sets.event_time_indices[event_slice]
            batch_indices = time_indices - time_slice.start
            increments = self._baseline_increments[event_slice]
            removed_increments = increments * self._tie_fractions[event_slice]
            event_weights = self._event_weights[event_slice]
            averaging_weights = (event_weights > 0) / self._tie_counts[time_indices]
            event_hazards = self._weighted_hazards[risk_sets.event_records[event_slice]]

            integrals[1:][time_slice] = np.add.reduceat(means * increments[:, None], first_events)
            corrections = np.add.reduceat(means * removed_increments[:, None], first_events)
            tie_averages = np.add.reduceat(means * averaging_weights[:, None], first_events)
            event_means[event_slice] = event_weights[:, None] * tie_averages[batch_indices]
            event_means[event_slice] += event_hazards[:, None] * corrections[batch_indices]
        return np.cumsum(integrals, axis=0, out=integrals), event_means

    def build_row_scores(self, design: Design, terms: Terms) -> RowScores:
        """Build the score residuals of the rows, summed over the causes."""
        risk_sets = self._risk_sets
        integrals, event_means = self._integrate_means(design, terms)
        event_indices = np.full(len(self._weighted_hazards), -1)
        event_indices[risk_sets.event_records] = np.arange(len(risk_sets.event_records))

        def compute_row_scores(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            scores = np.zeros((len(rows), len(terms)))
            for records in rows + risk_sets.n_rows * np.arange(risk_sets.n_causes)[:, None]:
                matrix = risk_sets.build_matrix(design, terms, records)
                scores += matrix * self.residuals[records, None]
                at_exit = integrals[risk_sets.stop_indices[records]]
                at_entry = integrals[risk_sets.start_indices[records]]
                scores += self._weighted_hazards[records, None] * (at_exit - at_entry)
                is_event = event_indices[records, None] >= 0
                scores -= event_means[event_indices[records]] * is_event
            return attach_zero_leverage(scores.T * (terms.degrees > 0)[:, None])

        return compute_row_scores
