"""Nonnegative losses of one outcome and one linear predictor."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy import optimize, special

from splinehal.data.quantiles import compute_weighted_quantiles
from splinehal.exceptions import InputError, Parameter, format_list
from splinehal.risks.links import (
    LINKS,
    MAX_EXPONENT,
    clipped_exp,
    expit,
    expit_derivative,
    softplus,
)
from splinehal.utils.linalg import TINY
from splinehal.utils.validation import raise_for_invalid_rows

# The lower bound on the working curvature, as a fraction of the secant slope of the gradient.
MIN_SECANT_FRACTION = 0.004
# The initial mean of a binary outcome is at least this far from 0 and 1.
MIN_INITIAL_PROBABILITY = 1e-9
# The lower bound on the scale of the residuals, as a fraction of the scale of the outcome.
MIN_RESIDUAL_SCALE_RATIO = 1e-3
# A median absolute deviation below this fraction of the mean absolute deviation counts as zero.
MIN_MEDIAN_TO_MEAN_DEVIATION = 1e-6
# The ratios of a normal standard deviation to the median and the mean absolute deviation.
STD_PER_MEDIAN_DEVIATION = 1.4826
STD_PER_MEAN_DEVIATION = 1.2533
# The lower bound on the argument of the inverse Mills ratio, which keeps `erfcx` finite.
MIN_PROBIT_ETA = -30
# The search range of the negative binomial size, which is 1 / dispersion.
MIN_NEGATIVE_BINOMIAL_SIZE = 1e-4
MAX_NEGATIVE_BINOMIAL_SIZE_PER_MEAN = 1e4
# The default Huber threshold in standard deviations, which has 95% efficiency for normal errors.
HUBER_THRESHOLD_FACTOR = 1.345
# The default quantile bandwidth is this factor times n ** -0.25 times the scale of the residuals.
QUANTILE_BANDWIDTH_FACTOR = 0.8


class Family(ABC):
    """Base class of losses that are convex in the linear predictor `eta`.

    To fit a custom loss, subclass it, define `loss`, `gradient` and `curvature` elementwise on
    arrays, and set `link`.

    Attributes
    ----------
    link : {"identity", "log", "logit", "probit"}, default="identity"
        The link function. An estimator's `predict` returns the inverse link of `eta`.
    is_quadratic : bool, default=False
        Whether the loss is quadratic in `eta`.
    is_location : bool, default=False
        Whether the loss depends only on ``y - eta``.
    is_discrete : bool, default=False
        Whether the loss is the negative log-likelihood of an integer outcome whose mean
        determines its variance.

    Examples
    --------
    >>> import numpy as np
    >>> import splinehal as sh
    >>> class LogCosh(sh.Family):
    ...     def loss(self, y, eta):
    ...         return np.logaddexp(eta - y, y - eta) - np.log(2)
    ...
    ...     def gradient(self, y, eta):
    ...         return np.tanh(eta - y)
    ...
    ...     def curvature(self, y, eta):
    ...         return 1 - np.tanh(eta - y) ** 2
    >>> model = sh.HALRegressor(family=LogCosh())
    """

    link: str = "identity"
    is_quadratic: ClassVar[bool] = False
    is_location: ClassVar[bool] = False
    is_discrete: ClassVar[bool] = False

    @abstractmethod
    def loss(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        """Compute the loss of each row.

        Parameters
        ----------
        y : ndarray of shape (n_rows,)
            The outcomes.
        eta : ndarray of shape (n_rows,) or (n_folds, n_rows)
            The linear predictor, including any offset.

        Returns
        -------
        ndarray
            The nonnegative losses, with the shape of `eta`.
        """

    @abstractmethod
    def gradient(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        """Compute the first derivative of the loss in `eta`.

        Parameters
        ----------
        y : ndarray of shape (n_rows,)
            The outcomes.
        eta : ndarray of shape (n_rows,) or (n_folds, n_rows)
            The linear predictor, including any offset.

        Returns
        -------
        ndarray
            The derivatives, with the shape of `eta`.
        """

    @abstractmethod
    def curvature(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        """Compute the second derivative of the loss in `eta`.

        Parameters
        ----------
        y : ndarray of shape (n_rows,)
            The outcomes.
        eta : ndarray of shape (n_rows,) or (n_folds, n_rows)
            The linear predictor, including any offset.

        Returns
        -------
        ndarray
            The second derivatives, with the shape of `eta`.
        """

    def working_curvature(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        """Compute the curvature for Newton's method, which is positive where the loss is linear.

        Parameters
        ----------
        y : ndarray of shape (n_rows,)
            The outcomes.
        eta : ndarray of shape (n_rows,) or (n_folds, n_rows)
            The linear predictor, including any offset.

        Returns
        -------
        ndarray
            `curvature` or an upper bound on it, with the shape of `eta`.
        """
        curvature = self.curvature(y, eta)
        if self.link != "identity":
            return curvature
        secant = np.abs(self.gradient(y, eta)) / (np.abs(y - eta) + TINY)
        return np.maximum(curvature, np.where(y == eta, 0, MIN_SECANT_FRACTION * secant))

    def check(self, y: np.ndarray) -> None:  # noqa: B027
        """Validate the outcomes. The default accepts all values.

        Parameters
        ----------
        y : ndarray of shape (n_rows,)
            The outcomes.

        Raises
        ------
        InputError
            If an outcome is outside the domain of the loss.
        """

    def start(self, y: np.ndarray, weights: np.ndarray) -> float:
        """Compute a starting value for the intercept.

        Parameters
        ----------
        y : ndarray of shape (n_rows,)
            The outcomes.
        weights : ndarray of shape (n_rows,)
            The row weights.

        Returns
        -------
        float
            An approximation to the constant `eta` that minimizes the loss.
        """
        mean = np.average(y, weights=weights)
        if self.link == "log":
            mean = np.maximum(mean, TINY)
        elif self.link != "identity":
            mean = np.clip(mean, MIN_INITIAL_PROBABILITY, 1 - MIN_INITIAL_PROBABILITY)
        return float(LINKS[self.link].forward(mean))

    @property
    def needs_tuning(self) -> bool:
        """Whether the loss has a nuisance parameter that `tuned` must estimate."""
        return False

    def tuned(self, y: np.ndarray, eta: np.ndarray, weights: np.ndarray, size: int) -> "Family":
        """Estimate the nuisance parameter of the loss.

        Parameters
        ----------
        y : ndarray of shape (n_rows,)
            The outcomes.
        eta : ndarray of shape (n_rows,)
            The current linear predictor.
        weights : ndarray of shape (n_rows,)
            The row weights.
        size : int
            The number of independent observations.

        Returns
        -------
        Family
            The family with its parameter set. The default returns `self`.
        """
        return self


def _check_positive(name: str, value: float | None) -> None:
    if value is not None and not (isinstance(value, int | float) and 0 < value < np.inf):
        raise InputError((Parameter(name), f" must be a positive number or None, not {value!r}."))


def _estimate_robust_std(values: np.ndarray, weights: np.ndarray) -> float:
    """Rescale the median absolute deviation, or the mean absolute deviation if that is zero."""
    deviations = np.abs(values - compute_weighted_quantiles(values, weights, 0.5))
    mean = np.average(deviations, weights=weights)
    median = compute_weighted_quantiles(deviations, weights, 0.5)
    if median > MIN_MEDIAN_TO_MEAN_DEVIATION * mean:
        return float(STD_PER_MEDIAN_DEVIATION * median)
    return float(STD_PER_MEAN_DEVIATION * mean)


def _estimate_residual_scale(y: np.ndarray, eta: np.ndarray, weights: np.ndarray) -> float:
    """Estimate a scale of the residuals that is positive even if most of them are zero."""
    min_scale = MIN_RESIDUAL_SCALE_RATIO * _estimate_robust_std(y, weights)
    return max(_estimate_robust_std(y - eta, weights), min_scale) or 1.0


def _compute_deviance_terms(y: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute mean - y and y log(mean / y), so that their difference is accurate for large y."""
    log_ratio = np.minimum(eta - np.log(np.where(y > 0, y, 1)), MAX_EXPONENT)
    return np.where(y > 0, y * np.expm1(log_ratio), np.exp(log_ratio)), y * log_ratio


@dataclass(frozen=True)
class Gaussian(Family):
    """Half the squared error."""

    is_quadratic = True
    is_location = True

    def loss(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return (y - eta) ** 2 / 2

    def gradient(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return eta - y

    def curvature(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return np.ones_like(eta)


@dataclass(frozen=True)
class Binomial(Family):
    """The log loss, for outcomes from 0 to 1."""

    link = "logit"
    is_discrete = True

    def loss(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return softplus(eta) - y * eta

    def gradient(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return expit(eta) - y

    def curvature(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return expit_derivative(eta)

    def check(self, y: np.ndarray) -> None:
        hint = ("For counts, name the column of trials in ", Parameter("trials"), ".")
        raise_for_invalid_rows((y < 0) | (y > 1), "A binomial outcome is outside 0 to 1", hint)


@dataclass(frozen=True)
class Probit(Binomial):
    """The log loss with a probit link."""

    link = "probit"

    @staticmethod
    def _compute_inverse_mills_ratio(eta: np.ndarray) -> np.ndarray:
        return np.sqrt(2 / np.pi) / special.erfcx(np.maximum(eta, MIN_PROBIT_ETA) / np.sqrt(2))

    def loss(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return -y * special.log_ndtr(eta) - (1 - y) * special.log_ndtr(-eta)

    def gradient(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        upper_ratio = self._compute_inverse_mills_ratio(eta)
        lower_ratio = self._compute_inverse_mills_ratio(-eta)
        return (1 - y) * upper_ratio - y * lower_ratio

    def curvature(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        upper_ratio = self._compute_inverse_mills_ratio(eta)
        lower_ratio = self._compute_inverse_mills_ratio(-eta)
        failure_part = (1 - y) * upper_ratio * (upper_ratio - eta)
        success_part = y * lower_ratio * (lower_ratio + eta)
        return np.maximum(failure_part + success_part, 0)


@dataclass(frozen=True)
class Poisson(Family):
    """Half the Poisson deviance, with a log link."""

    link = "log"
    is_discrete = True

    def loss(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return np.subtract(*_compute_deviance_terms(y, eta))

    def gradient(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return clipped_exp(eta) - y

    def curvature(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return clipped_exp(eta)

    def check(self, y: np.ndarray) -> None:
        raise_for_invalid_rows(
            y < 0, "A count is negative", "Correct it, or choose another family."
        )


@dataclass(frozen=True)
class Gamma(Family):
    """Half the gamma deviance, with a log link."""

    link = "log"

    def loss(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return y * clipped_exp(-eta) + eta - (np.log(y) + 1)

    def gradient(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return 1 - y * clipped_exp(-eta)

    def curvature(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return y * clipped_exp(-eta)

    def check(self, y: np.ndarray) -> None:
        raise_for_invalid_rows(
            y <= 0, "A gamma outcome is not positive", "The Poisson family takes zeros."
        )


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """The negative binomial loss with a log link, for overdispersed counts.

    The variance is mean + dispersion × mean².

    Parameters
    ----------
    dispersion : float or None, default=None
        A positive dispersion. None estimates it by maximum likelihood.

    Attributes
    ----------
    link : str
        Always "log".

    Examples
    --------
    >>> import splinehal as sh
    >>> model = sh.HALRegressor(family=sh.NegativeBinomial(dispersion=0.5))
    """

    dispersion: float | None = None

    def __post_init__(self) -> None:
        _check_positive("dispersion", self.dispersion)

    @property
    def _size(self) -> float:
        return 1 / (self.dispersion or 1.0)

    def loss(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        difference, weighted_log_ratio = _compute_deviance_terms(y, eta)
        total = y + self._size
        return total * np.log1p((difference / total).clip(1e-16 - 1)) - weighted_log_ratio

    def gradient(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return (y + self._size) * expit(eta - np.log(self._size)) - y

    def curvature(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return (y + self._size) * expit_derivative(eta - np.log(self._size))

    @property
    def needs_tuning(self) -> bool:
        return self.dispersion is None

    def tuned(self, y: np.ndarray, eta: np.ndarray, weights: np.ndarray, size: int) -> Family:
        mean = clipped_exp(eta)

        def compute_score(log_size: float) -> float:
            size = np.exp(log_size)
            digammas = special.digamma(y + size) - special.digamma(size)
            return weights @ (digammas - np.log1p(mean / size) + (mean - y) / (size + mean))

        overall_mean = max(np.average(mean, weights=weights), 1)
        min_log_size = np.log(MIN_NEGATIVE_BINOMIAL_SIZE)
        max_log_size = np.log(MAX_NEGATIVE_BINOMIAL_SIZE_PER_MEAN * overall_mean)
        if compute_score(max_log_size) >= 0:
            log_size = max_log_size
        elif compute_score(min_log_size) <= 0:
            log_size = min_log_size
        else:
            log_size = optimize.brentq(compute_score, min_log_size, max_log_size)
        return replace(self, dispersion=float(np.exp(-log_size)))


@dataclass(frozen=True)
class Huber(Family):
    """The Huber loss: quadratic for residuals up to `threshold`, and linear beyond it.

    Parameters
    ----------
    threshold : float or None, default=None
        A positive threshold, in the units of the outcome. None uses 1.345 robust standard
        deviations of the residuals.

    Attributes
    ----------
    link : str
        Always "identity".

    Examples
    --------
    >>> import splinehal as sh
    >>> model = sh.HALRegressor(family=sh.Huber(threshold=2.0))
    """

    threshold: float | None = None
    is_location = True

    def __post_init__(self) -> None:
        _check_positive("threshold", self.threshold)

    def loss(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        clipped = self.gradient(y, eta)
        return clipped * (eta - y - clipped / 2)

    def gradient(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        threshold = self.threshold or np.inf
        return np.clip(eta - y, -threshold, threshold)

    def curvature(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return (np.abs(y - eta) <= (self.threshold or np.inf)).astype(float)

    def start(self, y: np.ndarray, weights: np.ndarray) -> float:
        return float(compute_weighted_quantiles(y, weights, 0.5))

    @property
    def needs_tuning(self) -> bool:
        return self.threshold is None

    def tuned(self, y: np.ndarray, eta: np.ndarray, weights: np.ndarray, size: int) -> Family:
        scale = _estimate_residual_scale(y, eta, weights)
        return replace(self, threshold=HUBER_THRESHOLD_FACTOR * scale)


@dataclass(frozen=True)
class Quantile(Family):
    """The check (pinball) loss of a conditional quantile, smoothed by a logistic kernel.

    Parameters
    ----------
    q : float, default=0.5
        The quantile level, strictly between 0 and 1.
    bandwidth : float or None, default=None
        The positive scale of the kernel, in the units of the outcome. None uses a bandwidth that
        is proportional to the scale of the residuals and decreases with the number of rows.

    Attributes
    ----------
    link : str
        Always "identity".

    Examples
    --------
    >>> import splinehal as sh
    >>> model = sh.HALRegressor(family=sh.Quantile(0.9))
    """

    q: float = 0.5
    bandwidth: float | None = None
    is_location = True

    def __post_init__(self) -> None:
        _check_positive("bandwidth", self.bandwidth)
        if not (isinstance(self.q, float) and 0 < self.q < 1):
            raise InputError(f"The quantile q must lie between 0 and 1, not {self.q!r}.")

    @property
    def _scale(self) -> float:
        return self.bandwidth or 1.0

    def loss(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return self.q * (y - eta) + self._scale * softplus((eta - y) / self._scale)

    def gradient(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return expit((eta - y) / self._scale) - self.q

    def curvature(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return expit_derivative((eta - y) / self._scale) / self._scale

    def start(self, y: np.ndarray, weights: np.ndarray) -> float:
        return float(compute_weighted_quantiles(y, weights, self.q))

    @property
    def needs_tuning(self) -> bool:
        return self.bandwidth is None

    def tuned(self, y: np.ndarray, eta: np.ndarray, weights: np.ndarray, size: int) -> Family:
        scale = _estimate_residual_scale(y, eta, weights)
        return replace(self, bandwidth=QUANTILE_BANDWIDTH_FACTOR * size**-0.25 * scale)


FAMILIES: dict[str, Family] = {
    "gaussian": Gaussian(),
    "binomial": Binomial(),
    "probit": Probit(),
    "poisson": Poisson(),
    "gamma": Gamma(),
    "geometric": NegativeBinomial(dispersion=1.0),
    "negative_binomial": NegativeBinomial(),
    "huber": Huber(),
    "quantile": Quantile(),
}


def resolve_family(family: object, link: str | None) -> Family:
    """Return the `Family` for a name or an instance, checking that it is compatible with `link`."""
    if isinstance(family, str) and family in FAMILIES:
        family = Probit() if (family, link) == ("binomial", "probit") else FAMILIES[family]
    if not isinstance(family, Family):
        names = format_list(FAMILIES, len(FAMILIES))
        raise InputError(
            (Parameter("family"), f" must be one of {names} or a Family, not {family!r}.")
        )
    if family.link not in LINKS:
        raise InputError(
            f"A family's link must be one of {format_list(LINKS)}, not {family.link!r}."
        )
    if link not in (None, family.link):
        options = "'logit' or 'probit'" if isinstance(family, Binomial) else repr(family.link)
        raise InputError(
            (Parameter("link", link), f" does not go with this family, which takes {options}.")
        )
    return family


def describe_family(family: Family) -> dict[str, Any]:
    """Return the name and parameters from which a built-in family can be reconstructed."""
    names = {type(builtin): name for name, builtin in FAMILIES.items()}
    if type(family) not in names:
        return {"family": f"custom ({type(family).__name__})", "family_parameters": {}}
    return {"family": names[type(family)], "family_parameters": dict(vars(family))}
