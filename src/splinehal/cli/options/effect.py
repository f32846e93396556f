"""The options that all `effect` commands share."""

from dataclasses import dataclass
from pathlib import Path

from cyclopts import Group, Parameter

from splinehal.cli.options.common import SignedArguments


@Parameter(name="*", group=Group("The study", sort_key=-0.5))
@dataclass(frozen=True, kw_only=True)
class EffectOptions:
    """
    Parameters
    ----------
    outcome
        The column that the treatment may change. With --event, a time.
    treatment
        The column of treatments or doses.
    covariates
        The columns to adjust for, such as age,sex. None may be a consequence of treatment. For
        none at all, give "".
    categories
        Covariates to read as categories, even if they hold numbers or dates.
    family
        gaussian, binomial or poisson. By default 0 and 1, or two labels, are binomial.
    event
        A column that is 1 for an event and 0 for censoring.
    times
        With --event, when survival is compared, such as 365,730. Durations count days.
    restricted_mean
        With --event, compare the mean event-free time, up to --times.
    treatment_model
        A column of known propensities, or one number, for the second of two levels.
    truncate
        The lower bound on probabilities in inverse weights. By default it decreases with the
        number of rows.
    weights
        A column of weights.
    weight_type
        sampling or frequency.
    groups
        A column of cluster labels, for grouped folds and cluster-robust intervals.
    missing
        error, indicator or drop: how to handle a missing covariate.
    cv
        The number of folds for cross-fitting.
    random_state
        The seed of the folds.
    n_jobs
        The number of workers, or -1 for all cores.
    """

    outcome: str
    treatment: str
    covariates: list[str]
    categories: list[str] | None = None
    family: str | None = None
    event: str | None = None
    times: SignedArguments = None
    restricted_mean: bool = False
    treatment_model: str | None = None
    truncate: float | None = None
    weights: str | None = None
    weight_type: str | None = None
    groups: str | None = None
    missing: str | None = None
    cv: int | None = None
    random_state: int | None = None
    n_jobs: int = -1


@Parameter(name="*", group=Group("The result", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class ResultOptions:
    """
    Parameters
    ----------
    level
        The confidence level.
    simultaneous
        Give intervals that hold for all rows of a table at once.
    output
        A CSV file for the main table or, from cate and rule, for a result at each row.
    report
        Where to write an HTML page with the summary, plots and command.
    json
        Print the summary as JSON.
    """

    level: float = 0.95
    simultaneous: bool = False
    output: Path | None = None
    report: Path | None = None
    json: bool = False
