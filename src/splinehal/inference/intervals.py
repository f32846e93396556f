"""Confidence intervals and bands for any quantity that is linearized in a working model."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd
from scipy import stats

from splinehal.exceptions import InputError, Parameter
from splinehal.inference.config import DEFAULT_CONFIG, InferenceConfig
from splinehal.inference.linearization import LinearizedEstimate
from splinehal.inference.numerics import compute_row_norms
from splinehal.inference.stopping_rules import select_undersmoothing_index
from splinehal.model.fitted_model import InferenceState
from splinehal.model.working_model import WorkingModel
from splinehal.risks.links import LINKS, Link
from splinehal.selection.settings import check_option
from splinehal.utils.linalg import TINY

# A standard error that includes a bias is the one that reproduces the interval of this level.
_REFERENCE_LEVEL = 0.95


@dataclass(frozen=True)
class ConfidenceSpec:
    """The confidence level and the type of interval.

    `simultaneous` is False for pointwise intervals, True for the max-|Z| band, or "log" for the
    log-factor band.
    """

    level: float
    simultaneous: bool | str

    def __post_init__(self) -> None:
        if not isinstance(self.level, Real) or not 0 < self.level < 1:
            raise InputError(
                (
                    Parameter("level"),
                    f" must lie between 0 and 1, such as 0.95, not {self.level!r}.",
                )
            )
        check_option("simultaneous", self.simultaneous, (False, True, np.False_, np.True_, "log"))

    @property
    def needs_simulation(self) -> bool:
        """Whether the critical value is a simulated quantile of max |Z|."""
        return bool(self.simultaneous) and self.simultaneous != "log"


class _CriticalValue:
    """Computes the multiplier of the standard error, for quantities that arrive in batches."""

    def __init__(self, confidence: ConfidenceSpec, config: InferenceConfig) -> None:
        self._confidence = confidence
        self._config = config
        self._rng = np.random.default_rng(config.random_seed)
        self._draws = np.zeros((0, config.n_band_draws), np.float32)
        self._max_statistics = np.zeros(config.n_band_draws)
        self._n_quantities = 0

    def add_batch(self, covariance_factor: np.ndarray) -> None:
        """Update max |Z| for each draw. All batches use the same draws."""
        n_quantities, rank = covariance_factor.shape
        self._n_quantities += n_quantities
        if not self._confidence.needs_simulation:
            return
        if not len(self._draws):
            self._draws = self._rng.standard_normal((rank, self._config.n_band_draws), np.float32)
        norms = compute_row_norms(covariance_factor)
        is_random = norms > 0
        standardized = (covariance_factor[is_random] / norms[is_random, None]).astype(np.float32)
        for block in np.array_split(standardized, 1 + n_quantities // self._config.band_batch_size):
            block_maxima = np.abs(block @ self._draws).max(axis=0, initial=0)
            self._max_statistics = np.maximum(self._max_statistics, block_maxima)

    def compute_multiplier(self, degrees_of_freedom: float, effective_df: float) -> float:
        """Compute the critical value for a model with `effective_df` parameters."""
        level = self._confidence.level
        pointwise = stats.t.ppf((1 + level) / 2, degrees_of_freedom)
        if self._confidence.simultaneous == "log":
            # For a model with very few parameters the log factor is too small, and Scheffé's
            # bound applies instead.
            n_parameters = max(effective_df, 1)
            scheffe_df = min(n_parameters, self._config.max_scheffe_df)
            scheffe_bound = np.sqrt(stats.chi2.ppf(level, scheffe_df))
            return max(pointwise * np.log(n_parameters), scheffe_bound, pointwise)
        if self._confidence.simultaneous and self._n_quantities > 1:
            return max(pointwise, self._simulate_quantile(degrees_of_freedom))
        return pointwise

    def widen_multiplier(self, multiplier: float, variance_fractions: np.ndarray) -> np.ndarray:
        """Widen a band in which `variance_fractions` of the variances are approximation error.

        That error is concentrated in a few rows, so it gets the quantile of the maximum of
        independent Laplace variables.
        """
        laplace_quantile = 0.0
        if self._confidence.simultaneous and self._n_quantities > 1:
            tail_probability = (1 - self._confidence.level) / self._n_quantities
            laplace_quantile = -np.log(tail_probability) / np.sqrt(2)
        excess = max(laplace_quantile**2 - multiplier**2, 0)
        return np.sqrt(multiplier**2 + excess * variance_fractions)

    def _simulate_quantile(self, degrees_of_freedom: float) -> float:
        """Compute the quantile of max |Z|, studentized if `degrees_of_freedom` is finite."""
        statistics = self._max_statistics
        if np.isfinite(degrees_of_freedom):
            chi_squared = self._rng.chisquare(degrees_of_freedom, len(statistics))
            statistics = statistics / np.sqrt(chi_squared / degrees_of_freedom)
        return float(np.quantile(statistics, self._confidence.level))


def compute_interval_table(
    inference: InferenceState,
    linearize: Callable[[WorkingModel], Iterable[LinearizedEstimate]],
    confidence: ConfidenceSpec,
    link: Link = LINKS["identity"],
    config: InferenceConfig = DEFAULT_CONFIG,
    prediction: np.ndarray | None = None,
) -> pd.DataFrame:
    """Compute the intervals of some quantities, each under the working model that its rule selects.

    `linearize` yields the quantities of one working model in batches, on the scale of `link`. The
    table is on the response scale. The critical value is that of the last working model.

    `prediction` has the quantities of the cross-validated fit, on the scale of `link`. It becomes
    the first column, and lies within the intervals. With the adaptive working model it is their
    center, and its squared difference from that model is added to the variance. That difference
    includes the `excess_bias` of the model.
    """
    last_model = inference.working_models[-1]
    is_centered = prediction is not None and last_model.is_adaptive
    critical_value = _CriticalValue(confidence, config)
    estimates = []
    std_errors = []
    for working_model in inference.working_models:
        batch_estimates = []
        batch_errors = []
        approximation_errors = []
        for batch in linearize(working_model):
            batch_estimates.append(
                batch.estimate - batch.excess_bias if is_centered else batch.estimate
            )
            batch_errors.append(batch.std_error)
            approximation_errors.append(batch.approximation_error + np.zeros(len(batch.estimate)))
            if working_model is last_model:
                critical_value.add_batch(batch.covariance_factor)
        estimates.append(np.concatenate(batch_estimates))
        std_errors.append(np.concatenate(batch_errors))
    model_indices = select_undersmoothing_index(
        inference.rule, np.array(estimates), np.array(std_errors), config
    )
    estimate = np.choose(model_indices, estimates)
    std_error = np.choose(model_indices, std_errors)
    multiplier = critical_value.compute_multiplier(
        last_model.degrees_of_freedom, last_model.n_effective_parameters
    )
    variance_fractions = (np.concatenate(approximation_errors) / std_error.clip(TINY)) ** 2
    multipliers = critical_value.widen_multiplier(multiplier, variance_fractions)
    half_width = multipliers * std_error
    if is_centered:
        assert prediction is not None
        is_finite = np.isfinite(estimate) & np.isfinite(prediction)
        distance = np.abs(np.subtract(estimate, prediction, where=is_finite, out=0.0 * is_finite))
        half_width = _add_distance(half_width, multiplier, distance)
        reference = stats.t.ppf((1 + _REFERENCE_LEVEL) / 2, last_model.degrees_of_freedom)
        std_error = _add_distance(reference * std_error, reference, distance) / reference
        estimate = prediction
    table = _build_table(estimate, std_error, half_width, link)
    return table if prediction is None else add_prediction_column(table, link.inverse(prediction))


def _add_distance(half_width: np.ndarray, multiplier: float, distance: np.ndarray) -> np.ndarray:
    """Return the half-width of an interval whose center is moved by `distance`.

    The distance is added to the standard error in quadrature, but the result need not extend
    beyond the original interval. That matters where a fit separates the classes.
    """
    return np.minimum(np.hypot(half_width, multiplier * distance), half_width + distance)


def add_prediction_column(table: pd.DataFrame, prediction: np.ndarray) -> pd.DataFrame:
    """Return `table` with `prediction` as its first column, and intervals that contain it."""
    table = table.assign(
        prediction=prediction,
        conf_low=table["conf_low"].clip(upper=prediction),
        conf_high=table["conf_high"].clip(lower=prediction),
    )
    return table[["prediction", *table.columns.drop("prediction")]]


def tabulate_estimate(
    linearized: LinearizedEstimate,
    degrees_of_freedom: float,
    confidence: ConfidenceSpec,
    link: Link = LINKS["identity"],
    *,
    effective_df: float,
    config: InferenceConfig = DEFAULT_CONFIG,
) -> pd.DataFrame:
    """Compute the intervals of `linearized`, from a model with `effective_df` parameters."""
    critical_value = _CriticalValue(confidence, config)
    critical_value.add_batch(linearized.covariance_factor)
    multiplier = critical_value.compute_multiplier(degrees_of_freedom, effective_df)
    std_error = linearized.std_error
    return _build_table(linearized.estimate, std_error, multiplier * std_error, link)


def _build_table(
    estimate: np.ndarray, std_error: np.ndarray, half_width: np.ndarray, link: Link
) -> pd.DataFrame:
    """Transform `estimate` ± `half_width` from the scale of `link`."""
    with np.errstate(invalid="ignore"):
        response_error = np.where(
            np.isinf(std_error), np.inf, std_error * link.inverse_derivative(estimate)
        )
    return pd.DataFrame(
        {
            "estimate": link.inverse(estimate),
            "std_error": response_error,
            "conf_low": link.inverse(estimate - half_width),
            "conf_high": link.inverse(estimate + half_width),
        }
    )
