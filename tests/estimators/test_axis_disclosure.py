"""What a model stores about an axis depends only on summaries of at least five observations."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import splinehal as sh
from splinehal.model.fitted_model import FittedModel

N_ROWS = 60
VALUES = np.sort(np.random.default_rng(0).lognormal(3, 1.5, N_ROWS))
X = pd.DataFrame({"arm": np.arange(N_ROWS) % 2})
FIXED_PARAMS = {"order": 1, "max_degree": 1, "alpha": 1e-3, "n_knots": 6, "inference": False}


def fit_density(values):
    return sh.HALDensity(**FIXED_PARAMS).fit(values)


def fit_density_with_point_mass(values):
    return fit_density(np.r_[np.zeros(200), values])


def fit_conditional_density(values):
    return sh.HALConditionalDensity(**FIXED_PARAMS).fit(X, values)


def fit_hazard_with_delayed_entry(values):
    return sh.HALHazard(**FIXED_PARAMS).fit(X, sh.events(50 + values, entry=50 + values / 2))


def fit_hazard_with_events_at_zero(values):
    return sh.HALHazard(**FIXED_PARAMS).fit(None, sh.events(np.r_[[0] * 20, values]))


def collect_axis_numbers(estimator):
    """Return the stored numbers that describe the axis, and the knots on it."""
    model: FittedModel = estimator.model_
    (axis,) = model.axes
    column = model.schema.columns[axis.variable]
    marginal = model.marginals[axis.variable]
    geometry = np.r_[
        axis.edges,
        axis.tails,
        axis.point_mass_widths,
        column.low,
        column.high,
        np.ravel(column.breakpoints),
        column.unscale_values(marginal.values),
        marginal.mass,
    ]
    atoms = model.spline.terms.atoms
    knots = atoms["knots"][atoms["variable"] == axis.variable].ravel()
    return geometry, column.unscale_values(knots)


@pytest.mark.parametrize(
    "fit_model",
    [
        fit_density,
        fit_density_with_point_mass,
        fit_conditional_density,
        fit_hazard_with_delayed_entry,
        fit_hazard_with_events_at_zero,
    ],
)
def test_axis_is_unchanged_when_every_value_is_perturbed_within_its_group(fit_model):
    """Two samples with no common value give the same axis, so it discloses neither's values."""
    groups = VALUES.reshape(-1, 5)
    perturbed = (groups + 1e-3 * (groups.mean(axis=1, keepdims=True) - groups)).ravel()
    assert not np.isin(perturbed, VALUES).any()
    geometry, knots = collect_axis_numbers(fit_model(VALUES))
    assert_allclose(collect_axis_numbers(fit_model(perturbed))[0], geometry, rtol=1e-9, atol=1e-12)
    observed = np.r_[VALUES, 50 + VALUES, 50 + VALUES / 2]
    assert not np.isclose(np.r_[geometry, knots][:, None], observed, rtol=1e-9, atol=0).any()


def test_edges_are_independent_of_event_times_with_fewer_than_five_events():
    def fit_edges(event_rows):
        y = sh.events(VALUES, np.isin(range(N_ROWS), event_rows))
        return sh.HALHazard(terms="1 - time").fit(None, y).model_.axes[0].edges

    assert_allclose(fit_edges([3, 20]), fit_edges([7, 31]))
