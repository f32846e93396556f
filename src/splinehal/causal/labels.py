"""The description of an estimand, and the label columns of its tables."""

from dataclasses import dataclass

import pandas as pd

from splinehal.display.text import format_cell

_POPULATION_BY_ESTIMAND = {"ate": "everyone", "att": "the treated", "atc": "those at the reference"}


@dataclass(frozen=True)
class EstimandSpec:
    """The estimand, scale and confidence level of a result.

    `survival_target` is "survival" or "restricted_mean" if the outcome is an event time.
    """

    level: float
    simultaneous: bool | str
    scale: str = "difference"
    estimand: str = "ate"
    survival_target: str | None = None

    @property
    def null_value(self) -> float:
        """The value of a contrast when there is no effect."""
        return 0.0 if self.scale == "difference" else 1.0

    @property
    def scale_label(self) -> str:
        return self.scale.replace("_", " ")

    @property
    def population_label(self) -> str:
        return _POPULATION_BY_ESTIMAND[self.estimand]

    @property
    def interval_label(self) -> str:
        noun = "simultaneous intervals" if self.simultaneous else "intervals"
        return f"with {100 * self.level:g}% {noun}"

    def format_outcome(self, outcome: str) -> str:
        """Return the name of the response, given that of the outcome column."""
        if self.survival_target == "restricted_mean":
            return f"restricted mean of {outcome}"
        return self.survival_target or outcome


def get_label_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Return the columns before `estimate`. The first may have the name of any treatment."""
    return table.iloc[:, : list(table).index("estimate")]


def has_time_column(table: pd.DataFrame) -> bool:
    names = list(get_label_columns(table))
    return len(names) > 1 and names[-1] == "time"


def has_reference_column(table: pd.DataFrame) -> bool:
    return "reference" in list(get_label_columns(table))[1:]


def format_arm(arm: object) -> str:
    """Format a treatment level or a dose bin."""
    return (
        f"{arm.left:.4g} to {arm.right:.4g}" if isinstance(arm, pd.Interval) else format_cell(arm)
    )
