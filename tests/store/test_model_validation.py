"""A well-formed file whose model is inconsistent is rejected."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pytest
from store_samples import (
    fit_cases,
    fit_regressor,
)

import splinehal as sh
from splinehal.basis.terms import Spline
from splinehal.model.details import DensityDetails, HazardDetails
from splinehal.model.fitted_model import CellSupport, FittedModel
from splinehal.store import model_file


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def assert_rejected(model, path):
    model_file.write_model(path, {}, model)
    with pytest.raises(sh.ModelFileError, match="damaged"):
        sh.load(path)


def generate_invalid_splines(spline: Spline) -> Iterator[Spline]:
    terms = spline.terms
    yield replace(spline, coef=spline.coef[1:])
    yield replace(spline, coef=spline.coef * np.nan)
    for factors in (terms.factors + len(terms.atoms), terms.factors - 1, terms.factors.astype(int)):
        yield replace(spline, terms=replace(terms, factors=factors))
    yield replace(spline, terms=replace(terms, output_indices=terms.output_indices + 1))
    for field in ("variable", "kind", "power"):
        for value in (-1, 99):
            atoms = terms.atoms.copy()
            atoms[field][0] = value
            yield replace(spline, terms=replace(terms, atoms=atoms))


def test_inconsistent_arrays_are_rejected(path):
    model: FittedModel = fit_regressor().model_
    inference = model.inference
    assert inference is not None
    working_model = inference.working_models[0]
    assert_rejected(replace(model, marginals=model.marginals[1:]), path)
    shrinkage = working_model.shrinkage
    invalid_working_models = [
        replace(working_model, covariance_factor=working_model.covariance_factor[1:]),
        replace(working_model, covariance_factor=np.ones(4)),
        replace(working_model, loadings=working_model.loadings[1:]),
        replace(working_model, remainder_variance=-1.0),
        replace(working_model, shrinkage=replace(shrinkage, penalties=shrinkage.penalties[1:])),
        replace(working_model, shrinkage=replace(shrinkage, penalties=-shrinkage.penalties)),
    ]
    for spline in generate_invalid_splines(model.spline):
        assert_rejected(replace(model, spline=spline), path)
        invalid_working_models.append(replace(working_model, base=spline))
    for invalid in invalid_working_models:
        assert_rejected(
            replace(model, inference=replace(inference, working_models=(invalid,))), path
        )


def test_inconsistent_anova_component_is_rejected(path):
    model = fit_regressor().model_
    anova = model.inference.anova
    component = anova.components[1]
    edges = (np.array([0.5]),)
    for changes in (
        {"support": CellSupport(edges, np.ones(3, bool))},
        {"support": CellSupport(edges, np.ones(2))},
        {"support": CellSupport(edges * 2, np.ones((2, 2), bool))},
        {"exact_spline": replace(model.spline, coef=model.spline.coef[1:])},
    ):
        invalid = replace(anova, components=(replace(component, **changes),))
        assert_rejected(replace(model, inference=replace(model.inference, anova=invalid)), path)


def test_invalid_axes_and_breakpoints_are_rejected(path):
    model: FittedModel = fit_cases()["centered"].estimator.model_
    (axis,) = model.axes
    column = model.schema.columns[axis.variable]
    breakpoints = column.breakpoints
    for invalid_column in (
        replace(column, breakpoints=breakpoints[::-1]),
        replace(column, breakpoints=breakpoints[:1]),
        replace(column, breakpoints=(*breakpoints[:-1], (np.inf, 1.0))),
        replace(column, kind="category", breakpoints=()),
    ):
        columns = list(model.schema.columns)
        columns[axis.variable] = invalid_column
        assert_rejected(replace(model, schema=replace(model.schema, columns=tuple(columns))), path)
    for invalid_axes in (
        (axis, axis),
        (replace(axis, variable=99),),
        (replace(axis, scaled_edges=axis.scaled_edges[::-1].copy()),),
        (replace(axis, tails=(np.nan, 0.0)),),
    ):
        assert_rejected(replace(model, axes=invalid_axes), path)


def test_details_that_contradict_the_model_are_rejected(path):
    cases = fit_cases()
    centered: FittedModel = cases["centered"].estimator.model_
    chain: FittedModel = cases["chain"].estimator.model_
    joint: FittedModel = cases["joint"].estimator.model_
    hazard: FittedModel = cases["hazard"].estimator.model_
    location = centered.details.location_model
    factors = chain.details.submodels
    hazard_details = hazard.get_details(HazardDetails)
    for model, details in (
        (centered, replace(centered.details, location_model=centered)),
        (centered, replace(centered.details, location_model=replace(location, marginals=()))),
        (centered, replace(centered.details, scale_model=centered)),
        (centered, replace(centered.details, location_model=None, scale_model=location)),
        (centered, location.details),
        (joint, centered.details),
        (joint, chain.details),
        (chain, DensityDetails()),
        (chain, DensityDetails(conditional_factors=factors[1:])),
        (chain, DensityDetails(conditional_factors=(location, *factors[1:]))),
        (chain, DensityDetails(conditional_factors=(chain, *factors[1:]))),
        (chain, DensityDetails(conditional_factors=(*factors[:-1], hazard))),
        (hazard, replace(hazard_details, mark_model=hazard)),
        (hazard, replace(hazard_details, is_recurrent=(True,))),
        (hazard, replace(hazard_details, causes=None)),
    ):
        assert_rejected(replace(model, details=details), path)
