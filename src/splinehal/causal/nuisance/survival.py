"""Transforms a censored time to a complete pseudo-outcome with the same conditional mean.

Events are weighted by the inverse probability of remaining uncensored, and the estimator is
augmented with the event hazard. The mean is consistent if either hazard model is.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from splinehal.causal.nuisance.hal import fit_hal
from splinehal.causal.nuisance.tasks import ignore_data_warnings
from splinehal.causal.nuisance.truncation import MIN_TRUNCATION_BOUND, compute_default_bound
from splinehal.causal.study.features import stack_interventions
from splinehal.causal.study.follow_up import FollowUp, read_follow_up
from splinehal.causal.study.responses import Censoring, Response
from splinehal.causal.study.sample import Study
from splinehal.estimators.survival.estimator import HALHazard
from splinehal.estimators.survival.events import events
from splinehal.estimators.survival.fit import TIME
from splinehal.exceptions import InputError, Parameter
from splinehal.selection.settings import is_auto
from splinehal.utils.linalg import TINY
from splinehal.utils.progress import report_progress

# With fewer events than this, no model is fitted and all rows have the same hazard.
_MIN_EVENTS = 10
# With more columns than this, the default hazard model has no interactions.
_MAX_COLUMNS_FOR_PAIRS = 20
# The number of cumulative hazards, rows times bins, that are predicted in one call.
_PREDICTION_BATCH_SIZE = 2**22
# Relative risks stay positive, so that they can be rescaled to any observed count.
_MIN_RELATIVE_RISK = 1e-100


@dataclass(frozen=True)
class _DiscreteHazard:
    """The hazard, in each time bin, of one type of exit from follow-up: events or censoring.

    Attributes
    ----------
    parameter : str
        The name of the argument that supplies the model.
    has_exit : ndarray of shape (n_rows,)
        The mask of the rows whose follow-up ends in this type of exit.
    last_bins_at_risk : ndarray of shape (n_rows,)
        The index of the last time bin in which each row is at risk of it.
    """

    study: Study
    follow_up: FollowUp
    parameter: str
    has_exit: np.ndarray
    last_bins_at_risk: np.ndarray

    def iter_hazards(self, interventions: Sequence[Any] = ()) -> Iterator[np.ndarray]:
        """Yield each bin's hazards under the observed treatment and then under `interventions`.

        Each array has shape (1 + n_interventions, n_rows). The model supplies relative risks, which
        are scaled to the observed count of the bin. That captures ties and administrative
        censoring, which a smooth hazard cannot.
        """
        weights = self.study.normalized_weights
        for bin_index, risks in enumerate(self._iter_relative_risks([None, *interventions])):
            is_at_risk = self.last_bins_at_risk >= bin_index
            observed = weights @ (self.has_exit & (self.follow_up.exit_bins == bin_index))
            expected = max(weights @ (risks[0] * is_at_risk), TINY)
            yield (risks * observed / expected).clip(max=1)

    def _iter_relative_risks(self, interventions: Sequence[Any]) -> Iterator[np.ndarray]:
        study = self.study
        edges = self.follow_up.bin_edges
        X = study.predictors
        model = self._create_model(X.shape[1])
        if study.counts @ self.has_exit < _MIN_EVENTS:
            yield from [np.ones((len(interventions), len(X)))] * len(edges)
            return
        report_progress(f"Fitting the {self.parameter.replace('_', ' ')}", finished=True)
        # HALHazard reserves one column name for its time axis.
        renames = {TIME: TIME + "_" * max(map(len, X))}
        y = events(self.follow_up.durations, self.has_exit)
        fit_hal(model, study, X.rename(columns=renames), y, np.ones(len(X), bool))
        X = stack_interventions(X, study.treatment, interventions).rename(columns=renames)
        batch_size = max(_PREDICTION_BATCH_SIZE // len(X), 1)
        previous = 0.0
        for edge_batch in np.split(edges, range(batch_size, len(edges), batch_size)):
            for cumulative_hazard in np.asarray(model.predict_cumulative_hazard(X, edge_batch)).T:
                increments = (cumulative_hazard - previous).clip(_MIN_RELATIVE_RISK)
                yield increments.reshape(len(interventions), -1)
                previous = cumulative_hazard

    def _create_model(self, n_columns: int) -> HALHazard:
        options = self.study.options
        model = getattr(options, self.parameter)
        if model is None:
            return HALHazard(
                order=1,
                max_degree=2 if n_columns <= _MAX_COLUMNS_FOR_PAIRS else 1,
                n_knots={1: 8, 2: 4},
                inference=False,
                random_state=options.random_state,
                n_jobs=options.n_jobs,
            )
        if not isinstance(model, HALHazard):
            raise InputError((Parameter(self.parameter), f" must be a HALHazard, not {model!r}."))
        return clone(model).set_params(inference=False)


@ignore_data_warnings()
def build_survival_responses(study: Study, interventions: Sequence[Any]) -> list[Response]:
    """Build one response for each of `times`, in increasing order.

    Each has the probabilities of remaining uncensored under `interventions`.
    """
    options = study.options
    follow_up = read_follow_up(study)
    exit_bins = follow_up.exit_bins
    is_event = follow_up.is_event
    if is_auto(options.truncate):
        bound = compute_default_bound(study)
    else:
        bound = max(options.truncate, MIN_TRUNCATION_BOUND)
    # Without censoring the event hazard cancels, so it is not fitted.
    is_modeled_event = is_event if follow_up.is_censored.any() else np.zeros(study.n_rows, bool)
    event_model = _DiscreteHazard(study, follow_up, "event_model", is_modeled_event, exit_bins)
    # Events precede censoring in a tie, so a row is not at risk of censoring in its event's bin.
    last_censoring_bins = np.where(is_event, exit_bins - 1, exit_bins)
    censoring_model = _DiscreteHazard(
        study, follow_up, "censoring_model", follow_up.is_censored, last_censoring_bins
    )

    pseudo_survival = np.ones(study.n_rows)
    pseudo_restricted_time = np.zeros(study.n_rows)
    survival_since_censoring = follow_up.is_censored.astype(float)
    uncensored_probabilities = np.ones((1 + len(interventions), study.n_rows))
    responses = []
    bins = zip(
        follow_up.bin_edges,
        np.diff(follow_up.bin_edges, prepend=0),
        event_model.iter_hazards(),
        censoring_model.iter_hazards(interventions),
        strict=True,
    )
    for bin_index, (time, width, (event_hazard,), censoring_hazards) in enumerate(bins):
        weights = (exit_bins >= bin_index) / uncensored_probabilities[0].clip(bound)
        weighted_events = weights * (is_event & (exit_bins == bin_index))
        time_after_event = weighted_events * (time - follow_up.durations)
        pseudo_restricted_time = pseudo_restricted_time + width * pseudo_survival - time_after_event
        pseudo_survival = (
            pseudo_survival * (1 - event_hazard) + weights * event_hazard - weighted_events
        )
        has_exited = exit_bins < bin_index
        survival_since_censoring = survival_since_censoring * (1 - event_hazard * has_exited)
        if time in follow_up.times:
            censoring = None
            if (follow_up.is_censored & has_exited).any():
                fractions = np.minimum(follow_up.durations, time) / time
                survival = np.where(fractions == 1, 1, survival_since_censoring)
                censoring = Censoring(fractions, uncensored_probabilities[1:], survival)
            y = pseudo_restricted_time if options.restricted_mean else pseudo_survival
            has_event = is_event & (exit_bins <= bin_index)
            responses.append(
                _build_response(y, time, has_event, censoring, options.restricted_mean)
            )
        uncensored_probabilities = uncensored_probabilities * (1 - censoring_hazards)
    return responses


def _build_response(
    y: np.ndarray,
    time: float,
    has_event: np.ndarray,
    censoring: Censoring | None,
    is_restricted_mean: bool,
) -> Response:
    max_mean = time if is_restricted_mean else 1.0
    if not has_event.any():  # Rounding error must not make the outcome vary.
        y = np.full(len(y), max_mean)
    is_binary = censoring is None and not is_restricted_mean
    return Response(
        y=y.round() if is_binary else y,
        family="binomial" if is_binary else "gaussian",
        is_probability=not is_restricted_mean,
        max_mean=max_mean,
        label={"time": time},
        has_event=has_event,
        censoring=censoring,
    )
