"""The arguments that all estimands share, with their validation and documentation."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

from splinehal.exceptions import InputError, Parameter
from splinehal.selection.folds import MAX_FOLDS
from splinehal.selection.settings import check_option, is_auto, is_integer_in_range
from splinehal.utils.docstrings import DocstringSubstitution

_MAX_SEED = 2**32 - 1
_MIN_N_JOBS = -(2**16)
_SURVIVAL_OPTIONS = ("times", "restricted_mean", "censoring_model", "event_model")

_SHARED_DOCS = {
    "{study_parameters}": """\
data : pandas or polars DataFrame
    The table, with one row for each subject.
outcome : str
    The name of the outcome column. Missing outcomes are assumed to be missing at random, and
    the other rows are weighted accordingly.
treatment : str
    The name of the treatment column.
covariates : str or list of str
    The columns to adjust for. No covariate may be a consequence of treatment. Pass [] for an
    unadjusted estimate.""",
    "{confidence_parameters}": """\
level : float, default=0.95
    The confidence level.
simultaneous : bool or "log", default=False
    Whether the intervals hold jointly for all rows of a table. True uses the max-abs(Z)
    quantile, and "log" the log factor.""",
    "{study_options}": """\
family : {"auto", "gaussian", "binomial", "poisson"}, default="auto"
    The family of the outcome model. "auto" is binomial for 0 and 1, booleans and two labels,
    and Gaussian for other numbers.
event : str, default=None
    The name of a column that is 1 where `outcome` is an event time and 0 where it is censored.
times : float, timedelta or list of these, default=None
    Required with `event`: the outcome is survival past each time. Only `ate` accepts several.
    Timedeltas are converted to days, here and in `outcome`.
restricted_mean : bool, default=False
    With `event`, whether the outcome is the event-free time up to each of `times`.
outcome_model : estimator, default=None
    A scikit-learn estimator of the mean outcome given treatment and covariates, which is cloned
    for each fold. None is a fast HAL.
treatment_model : estimator, float, str or array-like, default=None
    A classifier of a discrete treatment or a regressor of a dose. None is a fast HAL. For a
    discrete treatment it may instead be the known propensities: a number, a column name, or an
    array of shape (n_rows,), (n_levels,) or (n_rows, n_levels).
missingness_model : estimator, default=None
    An estimator of the probability that the outcome is observed. None is a fast HAL.
censoring_model : HALHazard, default=None
    With `event`, the model of the censoring hazard. None is a first-order HAL.
event_model : HALHazard, default=None
    With `event`, the model of the event hazard. None is a first-order HAL.
truncate : "auto" or float, default="auto"
    The lower bound, from 0 to below 0.5, on the probabilities in inverse probability weights.
    "auto" is at most 5 / (sqrt(n) log(n)), and does not truncate known propensities.
weights : str or array-like of shape (n_rows,), default=None
    Row weights, or the name of their column. Arrays are matched by position.
groups : str or array-like of shape (n_rows,), default=None
    Labels of clusters of dependent rows, or the name of their column.
weight_type : {"sampling", "frequency"}, default="sampling"
    Whether a weight is a relative importance or a count of identical rows.
missing : {"error", "indicator", "drop"}, default="error"
    How a missing covariate is handled. "drop" also drops rows with a missing treatment.
cv : int, default=5
    The number of folds for cross-fitting.
random_state : int, RandomState or None, default=0
    The seed of the fold assignment.
n_jobs : int, default=None
    The number of workers. It does not change the result.""",
}


insert_shared_docs = DocstringSubstitution(_SHARED_DOCS)


@dataclass(frozen=True, kw_only=True)
class StudyOptions:
    """The `**options` of every estimand, which `_SHARED_DOCS` describes."""

    family: str = "auto"
    event: str | None = None
    times: Any = None
    restricted_mean: bool = False
    outcome_model: Any = None
    treatment_model: Any = None
    missingness_model: Any = None
    censoring_model: Any = None
    event_model: Any = None
    truncate: Any = "auto"
    weights: Any = None
    groups: Any = None
    weight_type: str = "sampling"
    missing: str = "error"
    cv: int = 5
    random_state: Any = 0
    n_jobs: int | None = None

    @property
    def survival_target(self) -> str | None:
        """The functional of an event time whose mean is estimated, or None without `event`."""
        if self.event is None:
            return None
        return "restricted_mean" if self.restricted_mean else "survival"

    def __post_init__(self) -> None:
        check_option("family", self.family, ("auto", "gaussian", "binomial", "poisson"))
        check_option("weight_type", self.weight_type, ("sampling", "frequency"))
        check_option("missing", self.missing, ("error", "indicator", "drop"))
        check_option("restricted_mean", self.restricted_mean, (False, True))
        self._check_numeric_options()
        self._check_survival_options()

    def _check_numeric_options(self) -> None:
        if not is_integer_in_range(self.cv, 2, MAX_FOLDS):
            raise InputError(
                (Parameter("cv"), f" must be 2 to {MAX_FOLDS:,} folds, not {self.cv!r}.")
            )
        if self.n_jobs is not None and (
            not is_integer_in_range(self.n_jobs, _MIN_N_JOBS) or self.n_jobs == 0
        ):
            raise InputError(
                (Parameter("n_jobs"), " takes a number of workers, or -1 for all cores.")
            )
        if isinstance(self.random_state, Real) and not is_integer_in_range(
            self.random_state, 0, _MAX_SEED
        ):
            raise InputError(
                (Parameter("random_state"), f" takes an integer from 0 to {_MAX_SEED}.")
            )
        is_valid_bound = isinstance(self.truncate, Real) and 0 <= float(self.truncate) < 0.5
        if not (is_valid_bound or is_auto(self.truncate)):
            raise InputError(
                (
                    Parameter("truncate"),
                    f" must be one number from 0 to below 0.5, not {self.truncate!r}.",
                ),
                "Omit it for the automatic bound.",
            )

    def _check_survival_options(self) -> None:
        if self.event is None:
            for name in _SURVIVAL_OPTIONS:
                value = getattr(self, name)
                if value is not None and value is not False:
                    raise InputError(
                        (Parameter(name), " applies to a survival outcome."),
                        ("Set ", Parameter("event"), " too."),
                    )
        elif self.times is None:
            raise InputError(
                ("A survival outcome needs ", Parameter("times"), "."),
                "Specify the times at which survival is compared.",
            )
        elif self.family != "auto":
            raise InputError(
                (Parameter("family"), " does not apply to a survival outcome."), "Omit it."
            )
