"""The numeric response whose mean is estimated: complete, partly missing, or censored."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from splinehal.causal.study.sample import Study
from splinehal.data.frames import convert_to_finite_floats
from splinehal.data.outliers import warn_of_outliers
from splinehal.exceptions import InputError, Parameter, format_list
from splinehal.risks.links import LINKS, Link
from splinehal.utils.validation import map_row_positions, raise_for_invalid_rows

# The minimum relative distance of a predicted mean from a value at which its link is infinite.
_LINK_MARGIN = 1e-6
_BOUNDED_COLUMNS = ["estimate", "conf_low", "conf_high"]
_LINK_BY_FAMILY = {"gaussian": "identity", "binomial": "logit", "poisson": "log"}


@dataclass(frozen=True)
class Censoring:
    """The state of each row's follow-up at one time.

    Attributes
    ----------
    follow_up_fractions : ndarray of shape (n_rows,)
        The fraction of the time for which the row was at risk.
    follow_up_probabilities : ndarray of shape (n_interventions, n_rows)
        The probability of remaining uncensored until the time.
    survival_probabilities : ndarray of shape (n_rows,)
        The probability that the row reached the time without an event, given what was observed.
    """

    follow_up_fractions: np.ndarray
    follow_up_probabilities: np.ndarray
    survival_probabilities: np.ndarray

    @property
    def is_followed(self) -> np.ndarray:
        return self.follow_up_fractions == 1


@dataclass(frozen=True)
class Response:
    """A numeric outcome and the range of its mean.

    Attributes
    ----------
    y : ndarray of shape (n_rows,)
        The outcome, which is NaN where it is missing. With `censoring`, it is an unbounded
        pseudo-outcome that has the correct mean given treatment and covariates.
    family : {"gaussian", "binomial", "poisson"}
        The family of the outcome model.
    is_probability : bool
        Whether the mean is a probability.
    max_mean : float
        One for a probability, and the time for a restricted mean.
    label : dict
        The label columns that distinguish this response from others, such as its time.
    has_event : ndarray of shape (n_rows,) or None
        For a survival outcome, the mask of the events observed by the time.
    censoring : Censoring or None
        None unless a row was censored before the time.
    """

    y: np.ndarray
    family: str
    is_probability: bool
    max_mean: float = np.inf
    label: dict[str, Any] = field(default_factory=dict)
    has_event: np.ndarray | None = None
    censoring: Censoring | None = None

    @property
    def min_mean(self) -> float:
        return -np.inf if self.family == "gaussian" and self.has_event is None else 0.0

    @property
    def has_outcome(self) -> np.ndarray:
        return ~np.isnan(self.y)

    @property
    def zero_filled_y(self) -> np.ndarray:
        return np.nan_to_num(self.y)

    @property
    def link(self) -> Link:
        return LINKS[_LINK_BY_FAMILY[self.family]]

    def compute_std(self, study: Study) -> float:
        """Compute the weighted marginal standard deviation of the observed outcomes."""
        weights = study.normalized_weights[self.has_outcome]
        return float(np.sqrt(np.cov(self.y[self.has_outcome], aweights=weights, ddof=0)))

    def estimate_noise_std(self, means: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Estimate the conditional standard deviation at `means`, of shape (..., n_rows).

        It is the family's variance function times a dispersion, estimated with row `weights`.
        """
        means = self.clip_to_link_domain(means)
        y = self.zero_filled_y
        if self.family == "binomial":
            variances = means * (1 - means)
            if np.isin(y, (0, 1)).all():
                return np.sqrt(variances)
        elif self.family == "poisson":
            variances = means
        else:
            variances = np.ones(means.shape)
        dispersion = np.vecdot(weights, (y - means) ** 2) / np.vecdot(weights, variances)
        return np.sqrt(variances * dispersion[..., None])

    def clip_to_link_domain(self, means: np.ndarray) -> np.ndarray:
        """Clip the predictions of an arbitrary model so that their link is finite."""
        if self.family == "gaussian":
            return means
        upper_bound = 1 - _LINK_MARGIN if self.is_probability else None
        return means.clip(_LINK_MARGIN * self.zero_filled_y.max(), upper_bound)

    def clip_means(self, table: pd.DataFrame) -> pd.DataFrame:
        """Restrict a table of means to the range of a mean."""
        return table.assign(**table[_BOUNDED_COLUMNS].clip(self.min_mean, self.max_mean))

    def clip_differences(self, table: pd.DataFrame) -> pd.DataFrame:
        """Restrict a table of differences between means to their range."""
        width = self.max_mean - self.min_mean
        return table.assign(**table[_BOUNDED_COLUMNS].clip(-width, width))

    def find_boundary_means(self, masks: np.ndarray) -> np.ndarray:
        """Return, for each row mask, the bound of the range that all its outcomes equal, or NaN."""
        is_at_max = self.y == self.max_mean if self.has_event is None else ~self.has_event
        is_at_min = (self.y == 0) & (self.family != "gaussian")
        conditions = [(is_at_bound | ~masks).all(axis=1) for is_at_bound in (is_at_max, is_at_min)]
        return np.select(conditions, [self.max_mean, 0.0], np.nan)

    def move_from_boundary(self, means: np.ndarray, margins: np.ndarray) -> np.ndarray:
        """Move means at a bound of their range inward by `margins`, so that the link is finite."""
        if self.family == "poisson":
            return np.where(means <= 0, margins, means)
        if not self.is_probability:
            return means
        if self.family == "gaussian":
            # The mean of a pseudo-outcome can be arbitrarily near a bound.
            return means.clip(margins, 1 - margins)
        return np.select([means <= 0, means >= 1], [margins, 1 - margins], means)


def read_response(study: Study) -> Response:
    """Validate an uncensored outcome, and infer its family if that is "auto"."""
    label = f"The outcome {study.outcome!r}"
    y = _convert_outcome(study.frame[study.outcome], label)
    family = study.options.family
    if family == "auto":
        family = "binomial" if np.isin(y[~np.isnan(y)], (0, 1)).all() else "gaussian"
    hint = ("Correct it, or choose another ", Parameter("family"), f" than {family!r}.")
    if family != "gaussian":
        raise_for_invalid_rows(y < 0, f"{label} is negative", hint)
    if family == "binomial":
        raise_for_invalid_rows(y > 1, f"{label} is above 1", hint)
        return Response(y, family, is_probability=True, max_mean=1.0)
    input_y = y[study.row_map.first_study_rows]
    with map_row_positions(np.flatnonzero(study.row_map.is_used)):
        outlier_hint = "Correct any mistake there: one such row can dominate a mean."
        warn_of_outliers(input_y, ~np.isnan(input_y), label, outlier_hint)
    return Response(y, family, is_probability=False)


def _convert_outcome(column: pd.Series, label: str) -> np.ndarray:
    """Return the outcome as floats, with two labels coded as 0 and 1 in sorted order."""
    kind = pd.api.types.infer_dtype(column)
    if column.dtype.kind in "cmM" or kind.startswith(("date", "time")):
        raise InputError(f"{label} holds {kind} values.", "Convert it to numbers.")
    if kind in ("string", "categorical") and column.nunique() == 2:
        codes = pd.factorize(column, sort=True)[0]
        column = pd.Series(np.where(codes < 0, np.nan, codes))
    elif kind == "categorical":
        raise InputError(
            f"{label} has the labels {format_list(column.dropna().unique())}.",
            "Convert it to two labels, or to numbers.",
        )
    return convert_to_finite_floats(column, label)
