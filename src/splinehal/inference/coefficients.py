"""The coefficients of the unpenalized terms, with the names and units of the input columns."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from splinehal.basis.evaluation import LEVEL
from splinehal.basis.terms import NO_ATOM, Terms
from splinehal.exceptions import InputError
from splinehal.inference.config import DEFAULT_CONFIG, InferenceConfig
from splinehal.inference.intervals import ConfidenceSpec, compute_interval_table
from splinehal.inference.linearization import LinearizedEstimate
from splinehal.inference.tables import build_output_labels, concat_label_columns
from splinehal.inference.validation import get_effect_inference
from splinehal.model.fitted_model import FittedModel
from splinehal.model.working_model import WorkingModel
from splinehal.risks.links import LINKS


class _AffineFactor(NamedTuple):
    """An atom, expressed as `slope` * x + `constant` for the column or level x called `name`."""

    name: str
    slope: float
    constant: float


def build_coef_table(
    model: FittedModel,
    confidence: ConfidenceSpec,
    exponentiate: bool,
    config: InferenceConfig = DEFAULT_CONFIG,
) -> pd.DataFrame:
    """Compute the intervals of the unpenalized coefficients.

    The intercept is included only for a parametric model, since a spline is confounded with it.
    """
    inference = get_effect_inference(model)
    terms = inference.working_models[0].terms[: inference.n_unpenalized]
    conversions = _build_conversions(model, terms)
    conversion_matrix = np.array(list(conversions.values())).reshape(len(conversions), len(terms))

    def linearize(working_model: WorkingModel) -> list[LinearizedEstimate]:
        gradient = np.pad(conversion_matrix, ((0, 0), (0, len(working_model.terms) - len(terms))))
        return [
            LinearizedEstimate.from_debiased_gradient(
                working_model,
                gradient @ working_model.debiased_coef,
                gradient @ working_model.loadings,
                config,
            )
        ]

    link = LINKS["log" if exponentiate else "identity"]
    table = compute_interval_table(inference, linearize, confidence, link, config)
    labels = pd.DataFrame({"term": [name or "intercept" for name, _ in conversions]})
    if model.n_outputs > 1 and model.outcome_labels is not None:
        output_indices = [output_index for _, output_index in conversions]
        labels[build_output_labels(model).columns[0]] = model.outcome_labels[output_indices]
    return concat_label_columns(labels, table)


def _build_conversions(model: FittedModel, terms: Terms) -> dict[tuple[str, int], np.ndarray]:
    """Express each reported coefficient as a linear combination of the coefficients of `terms`.

    The keys are (name, output index), and the name of the intercept is empty.
    """
    outcome = model.details.outcome_column
    conversions: dict[tuple[str, int], np.ndarray] = {}
    for term_index, atom_indices in enumerate(terms.factors):
        atoms = terms.atoms[atom_indices[atom_indices != NO_ATOM]]
        factors = sorted(_build_affine_factor(model, atom) for atom in atoms)
        for name, weight in _expand_product(factors, outcome):
            key = (name, terms.output_indices[term_index])
            conversions.setdefault(key, np.zeros(len(terms)))[term_index] = weight

    is_parametric = model.metadata.is_parametric
    excluded_names: set[str | None] = set()
    if not (is_parametric and model.details.has_intercept):
        excluded_names.add("")
    if not is_parametric:
        # The linear term of the outcome is confounded with the spline of the outcome.
        excluded_names.add(outcome)
    return {key: weights for key, weights in conversions.items() if key[0] not in excluded_names}


def _expand_product(
    factors: list[_AffineFactor], outcome: str | None
) -> Iterator[tuple[str, float]]:
    """Yield the name and the nonzero coefficient of each monomial in the product of `factors`.

    If `outcome` is a factor, monomials without it are omitted, since normalizing over the outcome
    cancels them.
    """
    for mask in itertools.product((False, True), repeat=len(factors)):
        choices = list(zip(factors, mask, strict=True))
        if any(factor.name == outcome and not is_included for factor, is_included in choices):
            continue
        weight = math.prod(
            factor.slope if is_included else factor.constant for factor, is_included in choices
        )
        if weight != 0:
            yield ":".join(factor.name for factor, is_included in choices if is_included), weight


def _build_affine_factor(model: FittedModel, atom: np.void) -> _AffineFactor:
    variable = model.schema.variables[atom["variable"]]
    column = variable.column
    if atom["kind"] == LEVEL:
        level = column.levels[int(atom["knots"][0])]
        return _AffineFactor(f"{column.name}[{level}]", 1.0, 0.0)
    if column.breakpoints:
        raise InputError(
            f"{column.name!r} was rescaled piecewise-linearly because of outliers, so its linear "
            "term has no coefficient per unit.",
            "Transform the column or remove the outliers.",
        )
    if variable.is_indicator:
        return _AffineFactor(variable.name, 1.0, 0.0)
    return _AffineFactor(column.name, 1 / column.span, -column.low / column.span)
