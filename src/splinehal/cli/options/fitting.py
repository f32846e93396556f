"""The options of the commands that fit a model."""

from dataclasses import dataclass
from typing import Any

from cyclopts import Group, Parameter

from splinehal.cli.options.common import SignedArguments, get_specified_options
from splinehal.cli.options.parsers import (
    parse_bool_or_name,
    parse_candidates,
    parse_keyed_lists,
    unwrap_singleton,
)
from splinehal.exceptions import InputError

_MAX_SEED = 2**32 - 1


@Parameter(name="*", group=Group("The rows and columns", sort_key=2))
@dataclass(frozen=True, kw_only=True)
class RowOptions:
    """
    Parameters
    ----------
    ignore
        Columns to leave out, such as id,notes.
    categories
        Columns to read as categories, even if they hold numbers or dates.
    weights
        A column of weights.
    groups
        A column of cluster labels, for grouped folds and cluster-robust intervals.
    variance
        sandwich, model or density.
    weight_type
        sampling or frequency.
    missing
        indicator or error: how to handle a missing covariate.
    handle_unknown
        warn or error: how predict handles a level that was not seen in training.
    """

    ignore: list[str] | None = None
    categories: list[str] | None = None
    weights: str | None = None
    groups: str | None = None
    variance: str | None = None
    weight_type: str | None = None
    missing: str | None = None
    handle_unknown: str | None = None

    def build_estimator_params(self) -> dict[str, Any]:
        """Return the specified options that are parameters of the estimator."""
        names = ("variance", "weight_type", "missing", "handle_unknown")
        return {name: value for name, value in get_specified_options(self).items() if name in names}


@Parameter(name="*", group=Group("The outcome", sort_key=3))
@dataclass(frozen=True, kw_only=True)
class FamilyOptions:
    """
    Parameters
    ----------
    family
        gaussian, binomial, multinomial, poisson, gamma, geometric, negative_binomial, huber or
        quantile. By default text or two values are classes, and other numbers are Gaussian.
    quantile
        Fit this quantile of the outcome, such as 0.9.
    link
        logit or probit, for a binomial outcome.
    offset
        A column that is added on the link scale.
    trials
        A column of numbers of trials, where a binomial outcome counts successes.
    inverse_variance
        Weight a Gaussian fit by one over the estimated variance.
    """

    family: str | None = None
    quantile: float | None = None
    link: str | None = None
    offset: str | None = None
    trials: str | None = None
    inverse_variance: bool | None = None


@Parameter(name="*", group=Group("The model", sort_key=4))
@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """
    Parameters
    ----------
    terms
        A formula such as "sex + h(age, dose) + h(.)". Repeat it to choose among several.
    order
        0 to 3, a list to choose among such as 0,1, or by column such as age=2,dose=1.
    max_degree
        The maximum number of columns in a term, or a list such as 1,2.
    n_knots
        A count, "all", a list such as 8,16, or by degree or column such as 1=32,2=16.
    knots
        Positions by column, such as age=40,60,dose=2.5.
    drop_edges
        Leave out products of a hinge with a polynomial of this order or higher.
    method
        lasso, relaxed or sieve.
    alpha
        The penalty. By default it is cross-validated.
    norm_bound
        The bound on the variation norm, in place of a penalty.
    relax_at
        own or lasso: whether a relaxed fit tunes its penalty or uses the lasso's.
    sieve
        tensor or sparse.
    search
        auto stacks a library of fits, and paper selects one under the sectional variation norm.
    inference
        true, an undersmoothing rule, or false to skip the work that intervals need.
    cv
        The number of folds: 5, or a single test fold for a regression of 5,000 rows or more.
    random_state
        The seed of the folds.
    n_jobs
        The number of threads, or -1 for all cores.
    max_time
        The seconds within which the search returns the best model that it has found.
    verbose
        Print every step, and not only each finished candidate.
    """

    terms: SignedArguments = None
    order: list[str] | None = None
    max_degree: list[str] | None = None
    n_knots: list[str] | None = None
    knots: list[str] | None = None
    drop_edges: int | None = None
    method: str | None = None
    alpha: float | None = None
    norm_bound: float | None = None
    relax_at: str | None = None
    sieve: str | None = None
    search: str | None = None
    inference: str | None = None
    cv: int | None = None
    random_state: int | None = None
    n_jobs: int = -1
    max_time: float | None = None
    verbose: bool = False

    def build_estimator_params(self) -> dict[str, Any]:
        """Parse the specified options. The others keep the estimator's defaults."""
        if self.n_jobs == 0:
            raise InputError("--n-jobs takes a number of threads, or -1 for all cores.")
        if self.random_state is not None and not 0 <= self.random_state <= _MAX_SEED:
            raise InputError(f"--random-state takes an integer from 0 to {_MAX_SEED}.")
        params = get_specified_options(self)
        del params["verbose"]
        for name in ("order", "max_degree", "n_knots"):
            if name in params:
                candidates = [
                    candidate for text in params[name] for candidate in parse_candidates(name, text)
                ]
                params[name] = unwrap_singleton(candidates)
        if self.terms:
            params["terms"] = unwrap_singleton(self.terms)
        if self.knots:
            params["knots"] = parse_keyed_lists("knots", ",".join(self.knots))
        if self.inference:
            params["inference"] = parse_bool_or_name(self.inference)
        return params


@Parameter(name="*", group=Group("The events", sort_key=0))
@dataclass(frozen=True, kw_only=True)
class EventOptions:
    """
    Parameters
    ----------
    time
        The column of times at which each row stops being at risk.
    event
        The column of event indicators: true and false, 1 and 0, or 0 and a number for each cause.
    censored
        The value of --event that means no event. Any other coding needs it.
    entry
        The column of times at which each row starts being at risk.
    subject
        A column of subject identifiers.
    mark
        A column with a label or a number for each event.
    origin
        The earliest possible time.
    """

    time: str
    event: str
    censored: str | None = None
    entry: str | None = None
    subject: str | None = None
    mark: str | None = None
    origin: float = 0.0
