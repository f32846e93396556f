"""The plots, summaries and reports of treatment effects match their tables."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from display_helpers import (
    MARKUP_NAME,
    get_band,
    get_curves,
    get_legend_labels,
    make_events,
    make_regression_data,
    render_plot,
)
from sklearn.linear_model import LinearRegression, LogisticRegression

from splinehal import causal
from splinehal.data.coarsening import group_values
from splinehal.report import write_report

INTERVAL_COLUMNS = ["conf_low", "conf_high"]
NUISANCE_MODELS = {"outcome_model": LinearRegression(), "treatment_model": LogisticRegression()}


def make_study_data():
    X, y = make_regression_data()
    events = make_events()
    return X.assign(gain=y + 10, days=events["time"], died=events["event"])


@cache
def estimate_average_effect(scale="difference"):
    return causal.ate(
        make_study_data(), "gain", "site", [MARKUP_NAME, "dose"], scale=scale, **NUISANCE_MODELS
    )


def get_interval_bars(ax):
    return [segment[:, 0] for segment in ax.collections[0].get_segments()]


@pytest.mark.parametrize(("scale", "null_value"), [("difference", 0), ("ratio", 1)])
def test_contrast_plot_matches_table_and_marks_null_value(scale, null_value):
    effect = estimate_average_effect(scale)
    ax = render_plot(effect)
    np.testing.assert_allclose(get_curves(ax)[0][0], effect.table["estimate"])
    np.testing.assert_allclose(get_interval_bars(ax), effect.table[INTERVAL_COLUMNS])
    assert ax.lines[0].get_xdata()[0] == null_value and scale in ax.get_xlabel()
    assert ax.get_yticklabels()[0].get_text() == f"north against {MARKUP_NAME}"
    title = next(iter(effect.summary().tables))
    assert scale in title and effect.summary().tables[title] is effect.table


def test_overlap_and_balance_plots_match_diagnostics():
    effect = estimate_average_effect()
    ax = render_plot(effect, "overlap")
    heights, edges, _ = ax.patches[get_legend_labels(ax).index("had north")].get_data()
    propensities = effect.propensity["north"][effect.treatment == "north"]
    coarse = group_values(propensities.to_numpy()).coarsen_values(propensities.to_numpy())
    np.testing.assert_allclose(heights, np.histogram(coarse, edges, density=True)[0])
    assert (heights * np.diff(edges) * len(propensities))[heights > 0].min() > 4.99
    ax = render_plot(effect, "balance")
    names = [label.get_text() for label in ax.get_yticklabels()]
    differences = effect.balance.set_index("covariate")[["before", "after"]].abs()
    expected = [differences.loc[name].max() for name in names]
    np.testing.assert_allclose(np.transpose([x for x, _ in get_curves(ax)]), expected)


def test_dose_response_plots_and_report_match_tables(tmp_path):
    models = dict.fromkeys(NUISANCE_MODELS, LinearRegression())
    effect = causal.dose_response(
        make_study_data(), "gain", "dose", [MARKUP_NAME], at=[1.5, 0.5, 1, 3], **models
    )
    for kind, estimates in ((None, effect.means), ("slope", effect.slope)):
        ax = render_plot(effect, kind)
        expected = estimates.sort_values("dose")
        line, extrapolated_points = get_curves(ax)
        np.testing.assert_allclose(np.transpose(line), expected[["dose", "estimate"]])
        np.testing.assert_allclose(get_band(ax), expected[INTERVAL_COLUMNS])
        assert list(extrapolated_points[0]) == [3]
    np.testing.assert_allclose(
        get_curves(render_plot(effect, "overlap"))[1][0], effect.overlap["effective_size"]
    )
    write_report(tmp_path / "dose.html", effect, title="Dose")
    page = (tmp_path / "dose.html").read_text("utf-8")
    assert page.count("<img") == 4 and f"{effect.slope['estimate'][0]:.5g}" in page


def test_default_doses_bins_and_rug_disclose_no_observed_dose():
    data = make_study_data()
    models = dict.fromkeys(NUISANCE_MODELS, LinearRegression())
    effect = causal.dose_response(data, "gain", "dose", [MARKUP_NAME], **models)
    (rug,) = (line.get_xdata() for line in render_plot(effect).lines if line.get_gid() == "rug")
    dose_bins = pd.IntervalIndex(effect.overlap["dose"])
    displayed_doses = np.r_[rug, effect.table["dose"], dose_bins.left, dose_bins.right]
    assert np.abs(displayed_doses[:, None] - data["dose"].to_numpy()).min() > 1e-9
    assert len(rug) <= len(data) / 5


def test_survival_means_have_one_curve_per_treatment():
    times = [30, 10, 20, 40]
    effect = causal.ate(
        make_study_data(), "days", "site", ["dose"], event="died", times=times, **NUISANCE_MODELS
    )
    ax = render_plot(effect, "means")
    north = effect.means.query("site == 'north'").sort_values("time")
    line = get_curves(ax)[get_legend_labels(ax).index("site = north")]
    np.testing.assert_allclose(np.transpose(line), north[["time", "estimate"]])
    assert ax.get_ylabel() == "survival"


def test_rule_plot_matches_gains():
    rule = causal.optimal_rule(
        make_study_data(),
        "gain",
        "site",
        ["dose"],
        effect_model=LinearRegression(),
        **NUISANCE_MODELS,
    )
    np.testing.assert_allclose(
        get_interval_bars(render_plot(rule)), rule.table[INTERVAL_COLUMNS][1:]
    )
    pd.testing.assert_frame_equal(next(iter(rule.summary().tables.values())), rule.table)
