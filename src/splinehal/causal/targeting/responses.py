"""Builds the responses of a study, for any type of treatment and of outcome."""

from collections.abc import Sequence
from typing import Any

from splinehal.causal.nuisance.survival import build_survival_responses
from splinehal.causal.study.responses import Response, read_response
from splinehal.causal.study.sample import Study
from splinehal.exceptions import InputError, Parameter, Phrase


def build_responses(study: Study, interventions: Sequence[Any]) -> list[Response]:
    """Return one response or, for a survival outcome, one for each time."""
    with study.row_map.translate_row_errors():
        if study.options.event is None:
            return [read_response(study)]
        return build_survival_responses(study, interventions)


def get_single_response(responses: list[Response]) -> Response:
    if len(responses) > 1:
        raise InputError(
            (Parameter("times"), " takes one time here."),
            ("Only ", Phrase.ATE, " compares several at once."),
        )
    return responses[0]
