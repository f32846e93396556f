"""Display labels for a model's outcome, its link scale and the values of its variables."""

import numpy as np

from splinehal.data.schema import Variable
from splinehal.model.fitted_model import FittedModel
from splinehal.model.formatting import format_value

_SCALE_NAME_BY_LINK = {"log": "log of the mean", "logit": "log odds", "probit": "probit"}


def get_series_name(vector: object) -> str | None:
    """Return the `name` attribute of `vector` if it is a string, and otherwise None."""
    name = getattr(vector, "name", None)
    return name if isinstance(name, str) else None


def get_outcome_name(model: FittedModel, override: str | None) -> str:
    """Return `override`, or else the name that the outcome had in `fit`, or else "y"."""
    return str(override or model.details.outcome_name or "y")


def get_link_scale_name(model: FittedModel, outcome: str) -> str:
    """Return the display name of eta, which is `outcome` for the identity link."""
    return model.details.eta_name or _SCALE_NAME_BY_LINK.get(model.link, outcome)


def format_values(variable: Variable, scaled_values: np.ndarray) -> list[str]:
    """Format `scaled_values` in the units of the column. A negative one is a missing level."""
    return ["missing" if value < 0 else format_value(variable, value) for value in scaled_values]


def format_assignments(variable: Variable, scaled_values: np.ndarray) -> list[str]:
    """Format each of `scaled_values` with the column's name, as in "age = 53"."""
    return [f"{variable.column.name} = {text}" for text in format_values(variable, scaled_values)]
