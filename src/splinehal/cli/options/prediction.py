"""The options of `splinehal predict` that select the target and where it is evaluated."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated

from cyclopts import Group, Parameter

from splinehal.cli.options.common import SignedArguments, get_specified_options
from splinehal.cli.options.parsers import format_flag, parse_numbers
from splinehal.exceptions import InputError, format_list


@Parameter(name="*", group=Group("For a density, spectrum or hazard", sort_key=2))
@dataclass(frozen=True, kw_only=True)
class QueryOptions:
    """
    Parameters
    ----------
    target
        For a density: pdf, cdf, tail, mean or quantile. For a hazard: survival, hazard,
        cumulative_hazard, incidence, density, mean_events, restricted_mean, median, quantile,
        risk or mark.
    at
        Values of a density's outcome, such as 1,2.5.
    q
        Quantile levels, such as 0.1,0.5,0.9. It implies --target quantile.
    frequencies
        Frequencies of a spectrum. By default those of the periodogram.
    times
        Times for a hazard, such as 30,90,365. By default they span the follow-up.
    cause
        The kinds of event to count. It implies --target incidence.
    terminal
        The kinds of event, such as death, that end the count of mean_events.
    entry
        A column of times from which each row is at risk.
    subject
        A column of subject identifiers, for time-varying covariates. Each row applies from its
        --entry time.
    """

    target: str | None = None
    at: SignedArguments = None
    q: Annotated[list[str] | None, Parameter(alias=("--quantiles", "--quantile"))] = None
    frequencies: list[str] | None = None
    times: SignedArguments = None
    cause: list[str] | None = None
    terminal: list[str] | None = None
    entry: str | None = None
    subject: str | None = None

    def check_applicable(self, context: str, allowed: Collection[str] = ()) -> None:
        """Raise for a specified option that is not `allowed`, instead of silently ignoring it."""
        for name in get_specified_options(self):
            if name not in allowed:
                raise InputError(f"{format_flag(name)} does not apply to {context}. Leave it out.")

    def resolve_target(self, default: str, choices: Collection[str]) -> str:
        """Return `target` if it is specified, else "quantile" if `q` is, else `default`."""
        implied_target = "quantile" if self.q else default
        target = (self.target or implied_target).replace("-", "_")
        if target not in choices:
            raise InputError(
                f"--target must be one of {format_list(choices, max_count=20)}, not {target!r}."
            )
        return target

    def parse_quantile_levels(self) -> list[float]:
        """Return the values of `q`, by default only the median."""
        return parse_numbers("q", self.q) if self.q else [0.5]
