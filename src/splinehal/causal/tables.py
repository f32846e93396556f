"""Tables of confidence intervals, of overlap and of covariate balance."""

from typing import Any, TypedDict, cast

import numpy as np
import pandas as pd
from scipy import stats

from splinehal.causal.study.sample import Study
from splinehal.causal.targeting.estimates import Estimates
from splinehal.causal.targeting.overlap import Overlap
from splinehal.causal.targeting.tmle import TargetedFit
from splinehal.data.coarsening import MIN_GROUP_SIZE, group_values
from splinehal.inference.intervals import ConfidenceSpec, tabulate_estimate
from splinehal.inference.linearization import LinearizedEstimate
from splinehal.inference.tables import concat_label_columns
from splinehal.risks.links import LINKS, Link

# A pointwise confidence level must be below one.
_MAX_LEVEL = 1 - 1e-15


class DiagnosticFields(TypedDict):
    """The fields of `Effect` that do not depend on the estimand."""

    propensity: pd.DataFrame
    overlap: pd.DataFrame
    balance: pd.DataFrame
    treatment: pd.Series
    observation_counts: pd.Series
    n_clusters: int | None
    outcome: str


def build_interval_table(
    labels: pd.DataFrame,
    estimates: Estimates,
    study: Study,
    confidence: ConfidenceSpec,
    link: Link = LINKS["identity"],
) -> pd.DataFrame:
    """Return `labels` and the intervals of `estimates`, which are on the scale of `link`."""
    linearized = estimates.linearize(study)
    degrees_of_freedom = estimates.degrees_of_freedom
    level = _compute_pointwise_level(linearized, degrees_of_freedom.max(), confidence)
    pointwise = ConfidenceSpec(level, False)
    # The quantile of Student's distribution is vectorized over the degrees of freedom.
    table = tabulate_estimate(
        linearized, cast(float, degrees_of_freedom), pointwise, link, effective_df=1
    )
    return concat_label_columns(labels.reset_index(drop=True), table)


def apply_poisson_limits(
    means: pd.DataFrame, fit: TargetedFit, confidence: ConfidenceSpec
) -> pd.DataFrame:
    """Set the exact upper limit of each Poisson arm whose counts are all zero.

    `means` has a row for each arm. With mean m, n counts are all zero with probability exp(-n m),
    so the limit is -log(tail probability) / n. Any error for unsupported rows is added to it.
    """
    is_zero = fit.means == 0
    if fit.response.family != "poisson" or not is_zero.any():
        return means
    estimates = fit.compute_contrasts(np.eye(len(is_zero))[..., None])
    linearized = estimates.linearize(fit.overlap.study)
    level = _compute_pointwise_level(linearized, estimates.degrees_of_freedom.max(), confidence)
    tail_probability = (1 - level) / 2
    limits = -np.log(tail_probability) * fit.continuity_correction.event_weights
    limits += stats.norm.isf(tail_probability) * estimates.extrapolation_error
    return means.assign(conf_high=np.where(is_zero, limits, means["conf_high"]))


def _compute_pointwise_level(
    linearized: LinearizedEstimate, df: float, confidence: ConfidenceSpec
) -> float:
    """Compute the level of the pointwise intervals that jointly have `confidence`."""
    if not confidence.simultaneous:
        return confidence.level
    n_quantities = len(linearized.estimate)
    centered = LinearizedEstimate(
        np.zeros(n_quantities), linearized.covariance_factor, min_std_error=1.0
    )
    row = tabulate_estimate(centered, df, confidence, effective_df=n_quantities).iloc[0]
    critical_value = row["conf_high"] / row["std_error"]
    return min(1 - 2 * stats.t.sf(critical_value, df), _MAX_LEVEL)


def build_diagnostics(
    overlap: Overlap, arm_labels: list[Any], propensities: np.ndarray
) -> DiagnosticFields:
    """Build the diagnostics of a result. `propensities` has shape (n_arms, n_rows)."""
    study = overlap.study
    row_map = study.row_map
    clusters = study.sampling.clusters
    return DiagnosticFields(
        propensity=row_map.average_by_input_row(propensities).set_axis(arm_labels, axis=1),
        overlap=_build_overlap_table(overlap, arm_labels, propensities),
        balance=_build_balance_table(overlap, arm_labels),
        treatment=row_map.restore_rows(study.frame[study.treatment]),
        observation_counts=row_map.input_counts,
        n_clusters=None if clusters is None else len(np.unique(clusters)),
        outcome=study.outcome,
    )


def _build_overlap_table(
    overlap: Overlap, arm_labels: list[Any], propensities: np.ndarray
) -> pd.DataFrame:
    study = overlap.study
    observation_weights = (
        overlap.weights * study.normalized_weights / study.sampling.frequency_weights
    )
    target_counts = study.counts * overlap.is_target
    observed_counts = study.counts * overlap.is_observed
    is_truncated = overlap.observation_odds < overlap.truncation_bounds
    columns = {
        "n_rows": _count_observed_rows(overlap),
        "effective_size": overlap.effective_units,
        "least_propensity": [
            group_values(values, target_counts).means[0] for values in propensities
        ],
        "largest_weight": [
            group_values(values, counts).means[-1] if counts.any() else 0.0
            for values, counts in zip(observation_weights, observed_counts, strict=True)
        ],
        "truncated": (is_truncated * overlap.target_weights) @ study.normalized_weights,
        "unsupported": overlap.unsupported_fractions,
    }
    return concat_label_columns(pd.DataFrame({study.treatment: arm_labels}), pd.DataFrame(columns))


def _count_observed_rows(overlap: Overlap) -> np.ndarray:
    """Count each arm's input rows that have an outcome, with frequency weights expanded."""
    row_map = overlap.study.row_map
    is_observed = overlap.is_observed[:, row_map.first_study_rows]
    if not overlap.study.sampling.is_frequency:
        return is_observed.sum(axis=1)
    totals = is_observed @ row_map.input_weights
    return totals if (totals % 1).any() else totals.astype(int)


def _build_balance_table(overlap: Overlap, arm_labels: list[Any]) -> pd.DataFrame:
    """Tabulate the standardized mean differences between each arm and the target population.

    Values that would describe fewer than `MIN_GROUP_SIZE` observations are omitted.
    """
    study = overlap.study
    row_weights = study.normalized_weights
    X = study.numeric_covariates
    X = X.loc[:, [not _is_rare_indicator(values, study.counts) for values in X.to_numpy().T]]
    deviations = X.to_numpy() - (overlap.target_weights * row_weights) @ X.to_numpy()
    std = np.sqrt(row_weights @ (deviations - row_weights @ deviations) ** 2)
    deviations /= np.where(X.nunique() > 1, std, np.inf)
    columns = {"covariate": np.tile(np.array(X.columns, object), len(arm_labels))}
    is_disclosable = (overlap.is_observed @ study.counts >= MIN_GROUP_SIZE)[:, None]
    for name, arm_weights in (("before", overlap.is_observed), ("after", overlap.weights)):
        weights = arm_weights * row_weights
        totals = weights.sum(axis=1, keepdims=True)
        columns[name] = (weights @ deviations / np.where(is_disclosable, totals, np.nan)).ravel()
    arm_indices = np.repeat(range(len(arm_labels)), X.shape[1])
    labels = pd.DataFrame({study.treatment: arm_labels}).iloc[arm_indices]
    return concat_label_columns(labels.reset_index(drop=True), pd.DataFrame(columns))


def _is_rare_indicator(values: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether a column has two values, one with too few observations to disclose."""
    totals = np.bincount(pd.factorize(values)[0], counts)
    return len(totals) == 2 and totals.min() < MIN_GROUP_SIZE
