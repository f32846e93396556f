"""Validates the fitted model and the `scale` argument of a query."""

from dataclasses import replace

from splinehal.exceptions import InputError, Parameter
from splinehal.model.fitted_model import FittedModel, InferenceState
from splinehal.risks.links import LINKS, Link
from splinehal.selection.settings import check_option


def get_inference(model: FittedModel, allow_density_variance: bool = False) -> InferenceState:
    """Return `model.inference`, or raise `InputError` if it cannot answer the query."""
    if model.inference is None:
        raise InputError(
            ("This model was fitted with ", Parameter("inference", False), "."),
            ("Refit it with ", Parameter("inference", True), "."),
        )
    if model.inference.variance_profile is not None and not allow_density_variance:
        raise InputError(
            (Parameter("variance", "density"), " supports only confint."),
            ("Refit with ", Parameter("variance", "sandwich"), "."),
        )
    return model.inference


def get_effect_inference(model: FittedModel) -> InferenceState:
    """Like `get_inference`, but with the working model that is pooled over any imputations."""
    inference = get_inference(model)
    imputed = inference.imputed
    if imputed is None:
        return inference
    return replace(
        inference, working_models=(imputed.working_model,), n_unpenalized=imputed.n_unpenalized
    )


def is_response_scale(scale: str) -> bool:
    """Return True for "response" and False for "link". Any other `scale` raises `InputError`."""
    return check_option("scale", scale, ("response", "link")) == "response"


def get_scale_link(model: FittedModel, scale: str) -> Link:
    """Return the link whose inverse maps the linear predictor of `model` to `scale`."""
    return LINKS[model.link if is_response_scale(scale) else "identity"]
