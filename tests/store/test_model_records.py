"""The records of a fitted model are immutable, and have a fixed set of stored keys."""

import json
from dataclasses import FrozenInstanceError, fields

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from store_samples import (
    fit_cases,
    fit_regressor,
    read_header_text,
)

from splinehal.basis.evaluation import (
    ATOM_DTYPE,
    BSPLINE,
    CLIPPED_LINEAR,
    IDENTITY,
    ISPLINE,
    LEFT_POWER,
    LEVEL,
    LEVEL_SET,
    RIGHT_POWER,
    TRAPEZOID,
)
from splinehal.model.fitted_model import FittedModel
from splinehal.model.outputs import OutputKind
from splinehal.risks.families import FAMILIES
from splinehal.store.codec import encode_value
from splinehal.store.schema import RECORD_TYPES_BY_TAG

# The keys of each record in format 2. Once it is released, a change needs a new format version.
STORED_KEYS = {
    "column": "name kind low high fill_value levels has_missing breakpoints time_zone",
    "schema": "columns input_names has_feature_names offset_name ignored_names linear_indices",
    "axis": "variable edges scaled_edges tail_lengths support point_mass_widths",
    "marginal": "values probabilities is_category is_axis is_outcome is_group_mean",
    "terms": "atoms factors output_indices",
    "spline": "terms coef",
    "model": "schema marginals link spline certificate metadata details inference axes",
    "certificate": "converged violation description",
    "metadata": (
        "n_rows n_observations is_weighted n_unpenalized alpha order max_degree is_parametric "
        "step_columns penalized_norm cv_risk cv_errors cv_results cv_path "
        "importances"
    ),
    "inference": "rule working_models n_unpenalized anova variance_profile imputed error_profile",
    "imputed_inference": "working_model n_unpenalized column_models",
    "column_model": "variable bin_indices features coef",
    "column_features": "variables codes centers",
    "working_model": (
        "base terms coef debiased_coef loadings covariance_factor model_based_factor "
        "degrees_of_freedom n_effective_parameters shrinkage remainder_variance trees"
    ),
    "boosted_trees": "spline projection residual_variance",
    "shrinkage": "parameters penalties inverse_factor noise_variances detection_limits",
    "anova": "components residual_variables residual_fraction",
    "anova_component": (
        "variables variance_fraction terms coef covariance_factor model_based_factor support "
        "exact_spline"
    ),
    "cell_support": "edges has_data",
    "regression": "outcome_name family_name family_parameters calibration",
    "classification": "outcome_name family_name classes calibration",
    "density": "outcome_name conditional_factors",
    "conditional_density": "outcome_name location_model scale_model",
    "hazard": (
        "outcome_name time_origin n_events is_proportional causes is_recurrent proportionality "
        "mark_model"
    ),
    "spectrum": "outcome_name sampling_frequency series_length lines",
    "gaussian": "",
    "binomial": "",
    "probit": "",
    "poisson": "",
    "gamma": "",
    "negative_binomial": "dispersion",
    "huber": "threshold",
    "quantile": "level bandwidth",
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def iter_records(node):
    """Yield the tag and the keys of each record in a JSON node."""
    match node:
        case ["record", str(tag), dict(stored)]:
            yield tag, " ".join(stored)
            yield from iter_records(list(stored.values()))
        case list():
            for item in node:
                yield from iter_records(item)


def test_format_2_has_the_expected_tags_and_keys(path):
    records = set(iter_records(encode_value(list(FAMILIES.values()), {})))
    kinds = set()
    for estimator in (fit_regressor(), *(case.estimator for case in fit_cases().values())):
        estimator.save(path)
        header = json.loads(read_header_text(path))
        assert list(header) == ["format", "version", "kind", "parameters", "model"]
        assert (header["format"], header["version"]) == ("splinehal", 2)
        kinds.add(header["kind"])
        records.update(iter_records(header["model"]))
    assert records == set(STORED_KEYS.items())
    assert RECORD_TYPES_BY_TAG.keys() == STORED_KEYS.keys()
    assert len(kinds) == 6
    assert kinds <= STORED_KEYS.keys()


def test_stored_atoms_have_the_expected_layout():
    expected = [("variable", "<i4"), ("kind", "<i2"), ("power", "<i2"), ("knots", "<f8", (5,))]
    assert ATOM_DTYPE.descr == expected
    assert list(range(9)) == [
        RIGHT_POWER,
        LEFT_POWER,
        LEVEL,
        IDENTITY,
        CLIPPED_LINEAR,
        ISPLINE,
        BSPLINE,
        TRAPEZOID,
        LEVEL_SET,
    ]


def test_schema_stores_every_field():
    for tag, record_type in RECORD_TYPES_BY_TAG.items():
        # A marginal's exact distribution would disclose training values.
        n_omitted = 1 if tag == "marginal" else 0
        assert len(STORED_KEYS[tag].split()) == len(fields(record_type.python_type)) - n_omitted


def test_fitted_model_is_immutable():
    regressor = fit_regressor()
    model: FittedModel = regressor.model_
    for record in (model, model.metadata, model.details):
        with pytest.raises(FrozenInstanceError):
            setattr(record, fields(record)[0].name, None)
    for name in ("cv_results_", "cv_path_", "importances_"):
        table = getattr(regressor, name)
        table["extra"] = 0
        assert "extra" not in getattr(regressor, name)


def test_only_classes_are_mapped_by_softmax():
    assert fit_regressor().model_.output_kind is OutputKind.SINGLE
    eta = np.array([[0.0], [1.0]])
    for name, expected in {"multinomial": [[-1], [1]], "hazard": eta}.items():
        model: FittedModel = fit_cases()[name].estimator.model_
        assert_array_equal(model.output_kind.transform_eta(eta)[0], expected)
