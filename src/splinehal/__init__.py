"""Spline Highly Adaptive Lasso: flexible regression with confidence intervals and bands."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from splinehal import causal
    from splinehal.estimators.density.conditional import HALConditionalDensity
    from splinehal.estimators.density.estimator import HALDensity
    from splinehal.estimators.registry import load
    from splinehal.estimators.regression.classifier import HALClassifier
    from splinehal.estimators.regression.regressor import HALRegressor
    from splinehal.estimators.regression.transformer import HALBasis
    from splinehal.estimators.spectrum.estimator import HALSpectrum
    from splinehal.estimators.survival.estimator import HALHazard
    from splinehal.estimators.survival.events import events
    from splinehal.exceptions import (
        DataWarning,
        InputError,
        ModelFileError,
        SeparationWarning,
        TooLargeError,
    )
    from splinehal.risks.families import Family, Huber, NegativeBinomial, Quantile

__version__ = "0.1.0"
__all__ = [
    "DataWarning",
    "Family",
    "HALBasis",
    "HALClassifier",
    "HALConditionalDensity",
    "HALDensity",
    "HALHazard",
    "HALRegressor",
    "HALSpectrum",
    "Huber",
    "InputError",
    "ModelFileError",
    "NegativeBinomial",
    "Quantile",
    "SeparationWarning",
    "TooLargeError",
    "causal",
    "events",
    "load",
]
# Names load on first use, so that the command's help does not wait for numba and scikit-learn.
_NAMES_BY_MODULE = {
    "exceptions": (
        "DataWarning",
        "InputError",
        "ModelFileError",
        "SeparationWarning",
        "TooLargeError",
    ),
    "risks.families": ("Family", "Huber", "NegativeBinomial", "Quantile"),
    "estimators.regression.regressor": ("HALRegressor",),
    "estimators.regression.classifier": ("HALClassifier",),
    "estimators.regression.transformer": ("HALBasis",),
    "estimators.density.estimator": ("HALDensity",),
    "estimators.density.conditional": ("HALConditionalDensity",),
    "estimators.survival.estimator": ("HALHazard",),
    "estimators.survival.events": ("events",),
    "estimators.spectrum.estimator": ("HALSpectrum",),
    "estimators.registry": ("load",),
}


def __getattr__(name: str) -> Any:
    if name == "causal":
        return import_module("splinehal.causal")
    for module_name, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"splinehal.{module_name}"), name)
    raise AttributeError(f"module 'splinehal' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
