"""A discrete treatment. Each of its levels defines one arm."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from splinehal.causal.study.sample import Study
from splinehal.data.columns import format_level
from splinehal.exceptions import InputError, Parameter, Phrase, format_list

MAX_ARMS = 20


@dataclass(frozen=True)
class Treatment:
    """The arm of each row. `codes` index `levels`, which are in sorted or categorical order."""

    name: str
    levels: list[Any]
    codes: np.ndarray

    @property
    def is_assigned(self) -> np.ndarray:
        """The mask of the rows in each arm, of shape (n_arms, n_rows)."""
        return self.codes == np.arange(len(self.levels))[:, None]

    def find_arm(self, level: Any, parameter: str) -> int:
        """Return the index of `level`, which is the value of the argument `parameter`."""
        if np.isscalar(level):
            for arm, arm_level in enumerate(self.levels):
                if arm_level == level or format_level(arm_level) == format_level(level):
                    return arm
        raise InputError(
            (Parameter(parameter, level), f" is not a level of {self.name!r}."),
            f"Choose from {format_list(self.levels, MAX_ARMS)}.",
        )

    def find_reference_arm(self, level: Any) -> int:
        return 0 if level is None else self.find_arm(level, "reference")


def read_treatment(study: Study) -> tuple[Study, Treatment]:
    """Return the study with a categorical treatment column, and the treatment.

    The conversion keeps nuisance models from treating numeric levels as a quantity.
    """
    name = study.treatment
    codes, levels = pd.factorize(study.frame[name], sort=True)
    if len(levels) > MAX_ARMS:
        raise InputError(
            f"The treatment {name!r} has {len(levels):,} different values, and the limit is "
            f"{MAX_ARMS}.",
            ("For a continuous treatment, use ", Phrase.DOSE_RESPONSE, ". Otherwise merge levels."),
        )
    frame = study.frame.copy(deep=False)
    frame[name] = pd.Categorical.from_codes(codes, levels.tolist())
    return replace(study, frame=frame), Treatment(name, levels.tolist(), codes)


def check_arm_sizes(study: Study, treatment: Treatment, has_outcome: np.ndarray) -> None:
    """Check that each arm has the two independent outcomes that a variance estimate needs."""
    clusters = study.sampling.clusters
    unit_name = "rows" if clusters is None else "clusters"
    for level, mask in zip(treatment.levels, treatment.is_assigned & has_outcome, strict=True):
        if clusters is None:
            n_units = study.counts[mask].clip(1).sum().round()
        else:
            n_units = len(np.unique(clusters[mask]))
        if n_units < 2:
            raise InputError(
                f"Too few {unit_name} with an outcome have {treatment.name!r} at {level!r}: only "
                f"{n_units:g}.",
                "Merge that level with another, or add data.",
            )
