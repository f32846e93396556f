"""Diagnostics from out-of-fold predictions: error metrics, residuals and calibration."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from splinehal.data.coarsening import MIN_GROUP_SIZE
from splinehal.data.quantiles import compute_weighted_quantiles
from splinehal.estimators.training import TrainingData
from splinehal.inference.sampling import SamplingDesign
from splinehal.model.details import MeanDetails, RegressionDetails
from splinehal.model.fitted_model import FittedModel
from splinehal.risks.links import LINKS

# A calibration table has at most this many bins, and at most one for this many observations.
_MAX_BINS = 10
_OBSERVATIONS_PER_BIN = 10
# The lower bound on a probability in the log loss.
_MIN_PROBABILITY = 1e-15


@dataclass(frozen=True)
class Outcome:
    """`observed` has shape (n_outputs, n_rows), and is on the scale of the predictions."""

    observed: np.ndarray
    link: str
    details: MeanDetails


def compute_means(eta: np.ndarray, link: str, details: MeanDetails) -> np.ndarray:
    """Convert `eta`, of shape (n_outputs, n_rows), to the response scale. NaN is preserved."""
    is_nan = np.isnan(eta)
    outputs, _ = details.output_kind.transform_eta(np.where(is_nan, 0, eta))
    return np.where(is_nan, np.nan, LINKS[link].inverse(outputs))


def add_cv_diagnostics(
    model: FittedModel, training: TrainingData, outcome: Outcome, eta: np.ndarray
) -> tuple[FittedModel, pd.DataFrame]:
    """Return `model` with its error metrics and calibration, and the table of `out_of_fold`.

    `eta` is the out-of-fold linear predictor, which is NaN for a row that is in no test set.
    """
    means = compute_means(eta, outcome.link, outcome.details)
    errors = _compute_cv_errors(outcome, means, training.weights)
    calibration = build_calibration_table(outcome, means, training.sampling)
    model = replace(
        model,
        metadata=replace(model.metadata, cv_errors=tuple(errors.items())),
        details=replace(model.get_details(MeanDetails), calibration=calibration),
    )
    source_outcomes, index = training.inputs.average_by_source(outcome.observed)
    source_means, _ = training.inputs.average_by_source(means)
    tables = [
        pd.DataFrame({"observed": observed, "prediction": mean, "residual": observed - mean}, index)
        for observed, mean in zip(source_outcomes, source_means, strict=True)
    ]
    return model, _concat_output_tables(tables, outcome.details)


def _concat_output_tables(tables: list[pd.DataFrame], details: MeanDetails) -> pd.DataFrame:
    """Concatenate one table for each output, with a column "class" if there are several."""
    if len(tables) == 1:
        return tables[0]
    return pd.concat(tables, keys=details.outcome_labels, names=["class"]).reset_index("class")


def _find_tested_rows(means: np.ndarray) -> np.ndarray | slice:
    """Return an indexer of the rows that are in at least one test set."""
    is_untested = np.isnan(means[0])
    return ~is_untested if is_untested.any() else slice(None)


def _compute_cv_errors(
    outcome: Outcome, means: np.ndarray, weights: np.ndarray
) -> dict[str, float]:
    rows = _find_tested_rows(means)
    observed = outcome.observed[:, rows]
    means = means[:, rows]
    weights = weights[rows] / weights[rows].sum()
    if isinstance(outcome.details, RegressionDetails):
        residuals = observed[0] - means[0]
        mean_squared_error = residuals**2 @ weights
        variance = (observed[0] - observed[0] @ weights) ** 2 @ weights
        return {
            "rmse": float(mean_squared_error**0.5),
            "mae": float(np.abs(residuals) @ weights),
            "r2": float(1 - mean_squared_error / variance) if variance else 0.0,
        }
    if len(means) == 1:
        observed = np.vstack([1 - observed, observed])
        means = np.vstack([1 - means, means])
    likelihoods = (observed * means).sum(axis=0).clip(_MIN_PROBABILITY)
    is_correct = observed.argmax(axis=0) == means.argmax(axis=0)
    return {
        "log_loss": float(-np.log(likelihoods) @ weights),
        "accuracy": float(is_correct @ weights),
    }


def build_calibration_table(
    outcome: Outcome, means: np.ndarray, sampling: SamplingDesign
) -> pd.DataFrame:
    """Tabulate the expected and the observed mean outcome in bins of the predicted `means`.

    For a quantile, the outcome is the indicator of lying at or below the prediction.
    """
    rows = _find_tested_rows(means)
    weights = sampling.weights[rows]
    counts = sampling.frequency_weights[rows]
    clusters = None if sampling.clusters is None else sampling.clusters[rows]
    quantile_level = outcome.details.quantile_level
    tables = []
    for observed, predicted in zip(outcome.observed[:, rows], means[:, rows], strict=True):
        expected = predicted
        if quantile_level is not None:
            expected = np.full(len(predicted), quantile_level)
            observed = observed <= predicted
        bins = _assign_bins(predicted, weights, counts)
        fractions = weights / np.bincount(bins, weights)[bins]
        columns = {
            "n_rows": np.bincount(bins, counts).round().astype(int),
            "prediction": np.bincount(bins, fractions * predicted),
            "expected": np.bincount(bins, fractions * expected),
            "observed": np.bincount(bins, fractions * observed),
        }
        bin_residuals = columns["observed"] - columns["expected"]
        scores = fractions * (observed - expected - bin_residuals[bins])
        columns["std_error"] = np.sqrt(_compute_bin_variances(scores, bins, counts, clusters))
        tables.append(pd.DataFrame(columns))
    return _concat_output_tables(tables, outcome.details).reset_index(drop=True)


def _compute_bin_variances(
    scores: np.ndarray, bins: np.ndarray, counts: np.ndarray, clusters: np.ndarray | None
) -> np.ndarray:
    """Compute the sandwich variance of the sum of `scores` in each bin."""
    if clusters is None:
        return np.bincount(bins, scores**2 / counts)
    cluster_sums = np.bincount(clusters * _MAX_BINS + bins, scores)
    cluster_bins = np.arange(len(cluster_sums)) % _MAX_BINS
    return np.bincount(cluster_bins, cluster_sums**2)[: bins.max() + 1]


def _assign_bins(values: np.ndarray, weights: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Assign `values` to bins of about equal weight, with at least `MIN_GROUP_SIZE` observations.

    Ties and unequal weights could otherwise leave a bin whose mean discloses one row's outcome.
    """
    n_bins = min(_MAX_BINS, max(round(counts.sum()) // _OBSERVATIONS_PER_BIN, 1))
    edges = np.unique(compute_weighted_quantiles(values, weights, np.arange(1, n_bins) / n_bins))
    cumulative_counts = np.bincount(np.searchsorted(edges, values), counts).cumsum().round(6)
    kept_edges = []
    n_assigned = 0.0
    for edge, n_below in zip(edges, cumulative_counts, strict=False):
        if min(n_below - n_assigned, cumulative_counts[-1] - n_below) >= MIN_GROUP_SIZE:
            kept_edges.append(edge)
            n_assigned = n_below
    return np.searchsorted(kept_edges, values)
