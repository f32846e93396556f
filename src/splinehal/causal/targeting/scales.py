"""The scales on which means are compared."""

from dataclasses import dataclass

import numpy as np

from splinehal.causal.study.responses import Response
from splinehal.exceptions import InputError, Parameter
from splinehal.risks.links import LINKS, Link
from splinehal.selection.settings import check_option

_LINK_BY_SCALE = {"difference": "identity", "ratio": "log", "odds_ratio": "logit"}


@dataclass(frozen=True)
class ContrastScale:
    """The argument `scale`, validated for a response."""

    name: str
    response: Response

    def __post_init__(self) -> None:
        check_option("scale", self.name, _LINK_BY_SCALE)
        if self.name == "odds_ratio" and not self.response.is_probability:
            raise InputError(
                (Parameter("scale", self.name), " needs a binary outcome."),
                "Use 'ratio' or 'difference'.",
            )

    @property
    def is_difference(self) -> bool:
        return self.name == "difference"

    @property
    def output_link(self) -> Link:
        """The link whose inverse maps a difference of transformed means to the reported value."""
        return LINKS["identity" if self.is_difference else "log"]

    def get_mean_link(self, means: np.ndarray) -> Link:
        """Return the link on which the contrast is a difference. `means` must be in its domain."""
        parameter = Parameter("scale", self.name)
        if not self.is_difference and (means <= 0).any():
            raise InputError(
                (parameter, " needs positive means, and one is not."), "Use 'difference'."
            )
        if self.name == "odds_ratio" and (means >= 1).any():
            raise InputError((parameter, " needs means below 1, and one is not."), "Use 'ratio'.")
        return LINKS[_LINK_BY_SCALE[self.name]]
