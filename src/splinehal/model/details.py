"""The `ModelDetails` subclass of each model family."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from splinehal.model.fitted_model import FittedModel, ModelDetails
from splinehal.model.outputs import OutputKind


@dataclass(frozen=True, kw_only=True)
class MeanDetails(ModelDetails):
    """Details of a model of the outcome's conditional mean or quantile.

    `calibration` is None if nothing was cross-validated.
    """

    family_name: str
    calibration: pd.DataFrame | None = None

    @property
    def quantile_level(self) -> float | None:
        """The level of the fitted quantile, or None if the model fits a mean."""
        return None

    @property
    def loss_name(self) -> str:
        return f"{self.family_name} loss"

    def validate(self, model: FittedModel) -> None:
        _check_axis_count(model, 0)


@dataclass(frozen=True, kw_only=True)
class RegressionDetails(MeanDetails):
    """`family_parameters` holds (name, value) pairs, such as the estimated dispersion."""

    family_parameters: tuple[tuple[str, float | None], ...] = ()

    @property
    def quantile_level(self) -> float | None:
        return dict(self.family_parameters).get("q")


@dataclass(frozen=True, kw_only=True)
class ClassificationDetails(MeanDetails):
    """Two `classes` have a single output, for the second class. More have a softmax."""

    classes: np.ndarray

    @property
    def output_kind(self) -> OutputKind:
        return OutputKind.SINGLE if len(self.classes) == 2 else OutputKind.SOFTMAX

    @property
    def n_outputs(self) -> int:
        return 1 if self.output_kind is OutputKind.SINGLE else len(self.classes)

    @property
    def outcome_labels(self) -> np.ndarray:
        return self.classes


@dataclass(frozen=True, kw_only=True)
class DensityDetails(ModelDetails):
    """Details of a joint density, or of a chain of univariate densities.

    A chain has no axes, and one of `conditional_factors` per column: the marginal density of the
    first column, then the density of each later column given those before it.
    """

    conditional_factors: tuple[FittedModel, ...] = ()

    @property
    def is_chain(self) -> bool:
        return bool(self.conditional_factors)

    @property
    def has_intercept(self) -> bool:
        return False

    @property
    def eta_name(self) -> str:
        return "log density"

    @property
    def submodels(self) -> tuple[FittedModel, ...]:
        return self.conditional_factors

    def validate(self, model: FittedModel) -> None:
        if not self.is_chain:
            if not model.axes:
                raise ValueError("the density has neither axes nor conditional_factors")
            return
        _check_axis_count(model, 0)
        if len(self.conditional_factors) != len(model.schema.columns):
            raise ValueError("conditional_factors does not have one model per column")
        marginal_factor, *later_factors = self.conditional_factors
        _check_submodel("conditional_factors", marginal_factor, DensityDetails)
        _check_axis_count(marginal_factor, 1)
        for factor in later_factors:
            _check_submodel("conditional_factors", factor, ConditionalDensityDetails)


@dataclass(frozen=True, kw_only=True)
class ConditionalDensityDetails(ModelDetails):
    """The axis is the outcome minus the mean of `location_model`, over the scale of `scale_model`.

    With only a `scale_model`, the support has one finite bound, and the outcome's distance from
    that bound is divided by the scale.
    """

    outcome_name: str = field()  # Required, unlike in the base class.
    location_model: FittedModel | None = None
    scale_model: FittedModel | None = None

    @property
    def outcome_column(self) -> str:
        return self.outcome_name

    @property
    def has_intercept(self) -> bool:
        return False

    @property
    def eta_name(self) -> str:
        return "log density"

    @property
    def submodels(self) -> tuple[FittedModel, ...]:
        return tuple(
            model for model in (self.location_model, self.scale_model) if model is not None
        )

    def validate(self, model: FittedModel) -> None:
        _check_axis_count(model, 1)
        _check_submodel("location_model", self.location_model, RegressionDetails)
        _check_submodel("scale_model", self.scale_model, RegressionDetails)
        n_bounds = np.isfinite(model.axes[0].support).sum()
        if self.submodels and n_bounds != (self.location_model is None):
            raise ValueError(f"the outcome is standardized, but its support has {n_bounds} bounds")


@dataclass(frozen=True, kw_only=True)
class HazardDetails(ModelDetails):
    """Details of a hazard, which has one output per cause.

    Attributes
    ----------
    time_origin : float
        The earliest time at which a curve is defined.
    is_proportional : bool
        Whether the covariate effects were fitted by the partial likelihood.
    causes : ndarray of shape (n_causes,) or None
        None if there is only one cause.
    is_recurrent : tuple of bool, or None
        For each cause, whether follow-up ever continues after an event of that cause. None if no
        subject has several events.
    proportionality : DataFrame or None
        The tests of proportional hazards, if `is_proportional`.
    mark_model : FittedModel or None
        The conditional density of a numeric mark, if the events have one.
    """

    time_origin: float
    n_events: int
    is_proportional: bool
    causes: np.ndarray | None = None
    is_recurrent: tuple[bool, ...] | None = None
    proportionality: pd.DataFrame | None = None
    mark_model: FittedModel | None = None

    @property
    def output_kind(self) -> OutputKind:
        return OutputKind.SINGLE if self.causes is None else OutputKind.INDEPENDENT

    @property
    def n_outputs(self) -> int:
        return 1 if self.causes is None else len(self.causes)

    @property
    def outcome_labels(self) -> np.ndarray | None:
        return self.causes

    @property
    def has_intercept(self) -> bool:
        return not self.is_proportional

    @property
    def eta_name(self) -> str:
        return "log hazard"

    @property
    def loss_name(self) -> str:
        return "partial likelihood loss" if self.is_proportional else super().loss_name

    @property
    def submodels(self) -> tuple[FittedModel, ...]:
        return () if self.mark_model is None else (self.mark_model,)

    def validate(self, model: FittedModel) -> None:
        _check_axis_count(model, 1)
        _check_submodel("mark_model", self.mark_model, ConditionalDensityDetails)
        if self.is_recurrent is not None and len(self.is_recurrent) != self.n_outputs:
            raise ValueError("is_recurrent does not have one value per cause")


@dataclass(frozen=True, kw_only=True)
class SpectrumDetails(ModelDetails):
    """`lines` has one row per sinusoid that was removed before the spectrum was fitted."""

    sampling_frequency: float
    series_length: int
    lines: pd.DataFrame

    @property
    def frequency_step(self) -> float:
        """The spacing of the Fourier frequencies."""
        return self.sampling_frequency / self.series_length

    @property
    def nyquist_frequency(self) -> float:
        return self.sampling_frequency / 2

    @property
    def loss_name(self) -> str:
        return "Whittle loss"

    def validate(self, model: FittedModel) -> None:
        _check_axis_count(model, 0)


def get_standardizing_models(density: FittedModel) -> tuple[FittedModel | None, FittedModel | None]:
    """Return the location model and the scale model of a marginal or conditional `density`."""
    details = density.details
    if isinstance(details, ConditionalDensityDetails):
        return details.location_model, details.scale_model
    return None, None


def _check_axis_count(model: FittedModel, expected: int) -> None:
    if len(model.axes) != expected:
        raise ValueError(f"the number of axes is {len(model.axes)}, not {expected}")


def _check_submodel(
    name: str, submodel: FittedModel | None, details_type: type[ModelDetails]
) -> None:
    if submodel is not None and not isinstance(submodel.details, details_type):
        raise ValueError(f"{name} holds the wrong kind of model")
