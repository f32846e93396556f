"""Summaries and plots give the probability of a point mass, and not the height of its peak."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from display_helpers import FAST_PARAMS, fit_model, get_curves, render_plot

import splinehal as sh

PARAMS = FAST_PARAMS | {"order": 0, "n_knots": 30}


def make_costs():
    """Return a covariate and an outcome that is 0 in about 30% of rows and has a mode near 40."""
    rng = np.random.default_rng(0)
    is_treated = rng.random(500) < 0.5
    is_zero = rng.random(500) < np.where(is_treated, 0.2, 0.4)
    costs = np.where(is_zero, 0, rng.gamma(3, 20, 500))
    return pd.DataFrame({"treated": is_treated}), pd.Series(costs, name="cost")


@cache
def fit_density(sign):
    """Fit a density with a point mass at its lower bound if `sign` is 1, or else at its upper."""
    costs = 100 + sign * make_costs()[1]
    return sh.HALDensity(**PARAMS).fit(costs), costs


def compute_cdf_jump(model, value):
    return np.diff(model.cdf([value - 1e-9, value])).item()


def get_annotations(ax):
    return [text.get_text() for text in ax.texts]


@pytest.mark.parametrize("sign", [1, -1])
def test_plot_is_scaled_to_continuous_part_and_annotates_point_mass(sign):
    model, costs = fit_density(sign)
    ax = render_plot(model, X=costs)
    upper_limit = ax.get_ylim()[1]
    assert upper_limit < model.pdf([100]).item() / 3
    assert 0.3 < model.pdf([100 + sign * 40]).item() / upper_limit < 1
    assert get_annotations(ax) == [f"P(100) = {compute_cdf_jump(model, 100):.3g}"]
    ((x, y),) = get_curves(ax)
    np.testing.assert_allclose(y, model.pdf(x))
    heights, edges, _ = ax.patches[0].get_data()
    is_in_histogram = costs.between(edges[0], edges[-1]) & (costs != 100)
    assert heights @ np.diff(edges) == pytest.approx(is_in_histogram.mean())


@pytest.mark.parametrize(("sign", "relation"), [(1, "at least"), (-1, "at most")])
def test_summary_has_bound_and_point_mass_and_excludes_its_peak(sign, relation):
    model, costs = fit_density(sign)
    summary = model.summary()
    assert f"Support of 'cost': {relation} 100." in summary.lines
    ((bound, probability),) = summary.tables["Point masses of cost"].to_numpy()
    assert bound == 100
    assert probability == pytest.approx(compute_cdf_jump(model, 100))
    assert probability == pytest.approx((costs == 100).mean(), abs=0.06)
    peaks = summary.tables["Peaks of the fitted density, the highest first"]
    assert (peaks["at"] - 100).abs().min() > 10


def test_conditional_density_has_point_mass_probability_for_each_row():
    X, costs = make_costs()
    model = sh.HALConditionalDensity(**PARAMS).fit(X, costs)
    rows = pd.DataFrame({"treated": [False, True]})
    ax = render_plot(model, rows=rows)
    probabilities = model.cdf(rows, 0)
    assert get_annotations(ax) == [f"P(0) = {probability:.3g}" for probability in probabilities]
    assert ax.get_ylim()[1] < model.pdf(rows, 0).max() / 3
    tables = model.summary().tables
    (title,) = (title for title in tables if title.startswith("Point masses of cost at treated"))
    expected = probabilities[1] if title.endswith("True") else probabilities[0]
    assert tables[title]["probability"].item() == pytest.approx(expected)


def test_joint_density_summary_estimates_point_mass_from_draws():
    _, costs = make_costs()
    frame = pd.DataFrame({"cost": costs, "age": np.random.default_rng(1).normal(size=len(costs))})
    summary = sh.HALDensity(**PARAMS, inference=False).fit(frame).summary()
    table = summary.tables["Point masses of each column, from 4,000 draws of the fit"]
    ((name, bound, probability),) = table.to_numpy()
    assert (name, bound) == ("cost", 0)
    assert probability == pytest.approx((costs == 0).mean(), abs=0.06)


def test_wide_peak_of_small_counts_is_drawn_as_curve():
    counts = np.random.default_rng(0).poisson(1.2, 300)
    model = sh.HALDensity(**FAST_PARAMS, support=(0, None), inference=False).fit(counts)
    ax = render_plot(model)
    assert not get_annotations(ax)
    assert get_curves(ax)[0][0][0] == 0


def test_unbounded_density_summary_has_no_bound_or_point_mass():
    text = str(fit_model("density").summary())
    assert "Support" not in text
    assert "Point masses" not in text
