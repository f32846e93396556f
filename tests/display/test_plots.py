"""The data in each plot match the estimator's public methods."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import reference
from display_helpers import (
    FAST_PARAMS,
    MARKUP_NAME,
    MODEL_KINDS,
    fit_model,
    get_band,
    get_curves,
    get_legend_labels,
    make_bimodal_sample,
    make_regression_data,
    make_time_series,
    make_typical_row,
    render_plot,
)
from matplotlib.figure import Figure
from scipy import signal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import splinehal as sh
from splinehal.display.plots.plottable import iter_charts

INTERVAL_COLUMNS = ["conf_low", "conf_high"]


def vary_typical_row(name, values):
    return make_typical_row().iloc[[0] * len(values)].assign(**{name: values})


def get_rug(ax):
    return next(line.get_xdata() for line in ax.lines if line.get_gid() == "rug")


def test_predictions_plot_matches_confint_at_typical_row():
    model = fit_model("regressor")
    ax = render_plot(model, columns=MARKUP_NAME, level=0.8)
    ((x, y),) = get_curves(ax)
    expected = model.confint(vary_typical_row(MARKUP_NAME, x), level=0.8, simultaneous=True)
    np.testing.assert_allclose(y, expected["prediction"])
    np.testing.assert_allclose(get_band(ax), expected[INTERVAL_COLUMNS])
    groups = reference.split_into_groups(make_regression_data()[0][MARKUP_NAME].to_numpy())
    np.testing.assert_allclose(get_rug(ax)[1:-1], [group.mean() for group in groups[1:-1]])
    assert (ax.get_xlabel(), ax.get_ylabel()) == (MARKUP_NAME, "mean of gain")


def test_effects_plot_matches_anova_and_rug_marks_X():
    model = fit_model("regressor")
    rows = make_regression_data()[0][:7]
    ax = render_plot(model, "effects", X=rows, columns="dose", simultaneous=False)
    ((x, y),) = get_curves(ax)
    expected = model.anova(vary_typical_row("dose", x), simultaneous=False).query(
        "component == 'dose'"
    )
    np.testing.assert_allclose(y, expected["estimate"], atol=1e-9)
    np.testing.assert_allclose(get_band(ax), expected[INTERVAL_COLUMNS], atol=1e-9)
    np.testing.assert_allclose(get_rug(ax), np.sort(rows["dose"]))


def get_caption(model, title):
    return next(chart.caption for chart in iter_charts(model) if chart.title == title)


def test_effects_title_is_positive_for_column_that_cancels_another():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=200)})
    X["b"] = X["a"] + rng.normal(0, 0.4, 200)
    y = 3 * X["a"] - X["b"] + rng.normal(0, 0.1, 200)
    model = sh.HALRegressor(**FAST_PARAMS).fit(X, y)
    fraction = model.anova().query("component == 'b'")["share"].iloc[0]
    assert fraction == pytest.approx(X["b"].var() / (9 * X["a"].var() + X["b"].var()), abs=0.01)
    assert render_plot(model, "effects", columns="b").get_title() == f"{fraction:.1%} of variance"
    assert "share of the variance" in get_caption(model, "Effects")


def test_categorical_column_has_one_point_per_level():
    model = fit_model("regressor")
    ax = render_plot(model, columns="site")
    levels = [label.get_text() for label in ax.get_xticklabels()]
    assert sorted(levels) == sorted([MARKUP_NAME, "north"])
    np.testing.assert_allclose(
        get_curves(ax)[0][1], model.predict(vary_typical_row("site", levels))
    )


def test_effect_without_inference_matches_partial_dependence():
    model = fit_model("regressor", False)
    X = make_regression_data()[0]
    ax = render_plot(model, "effects", columns=MARKUP_NAME)
    ((x, y),) = get_curves(ax)
    means = np.array([model.predict(X.assign(**{MARKUP_NAME: value})).mean() for value in x])
    np.testing.assert_allclose(y - y.mean(), means - means.mean(), atol=0.1)
    assert not ax.collections


def test_interaction_surface_matches_anova_and_is_blank_without_data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((600, 2)), columns=["a", "b"]).query("a + b < 1.2")
    y = 5 * X["a"] * X["b"] + rng.normal(0, 0.1, len(X))
    model = sh.HALRegressor(terms="a + b + a:b").fit(X, y)
    ax = render_plot(model, "interactions")
    corners = ax.collections[0].get_coordinates()
    heights = ax.collections[0].get_array().ravel()
    centers = ((corners[1:, 1:] + corners[:-1, :-1]) / 2).reshape(-1, 2)
    rows = pd.DataFrame(centers, columns=[ax.get_xlabel(), ax.get_ylabel()])
    assert heights.mask[rows.sum(axis=1) > 1.6].all()
    assert heights.mask[rows.sum(axis=1) < 1].mean() < 0.1
    expected = model.anova(rows[~heights.mask]).query("component == 'a:b'")["estimate"]
    np.testing.assert_allclose(heights.compressed(), expected, atol=1e-9)


def test_effect_is_not_drawn_in_a_gap_of_the_data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.random(200) + 3 * (np.arange(200) % 2)})
    model = sh.HALRegressor(terms="a").fit(X, X["a"] + rng.normal(size=200))
    ((x, y),) = get_curves(render_plot(model, "effects"))
    assert np.isnan(y[abs(x - 2) < 0.4]).all()
    assert np.isfinite(y[abs(x - 2) > 1]).all()


def test_multiclass_bands_are_drawn_only_with_one_panel_per_class():
    model = fit_model("multiclass")
    first_ax, _ = render_plot(model, columns=["dose", "site"], n_panels=2)
    x = get_curves(first_ax)[0][0]
    heights = np.transpose([y for _, y in get_curves(first_ax)])
    np.testing.assert_allclose(heights, model.predict_proba(vary_typical_row("dose", x)))
    assert get_legend_labels(first_ax) == list(model.classes_) and not first_ax.collections
    expected = model.confint(vary_typical_row("dose", x), simultaneous=True)
    for ax in render_plot(model, columns="dose", n_panels=4):
        np.testing.assert_allclose(
            get_band(ax), expected[expected["class"] == ax.get_title()][INTERVAL_COLUMNS]
        )


def test_dates_missing_values_and_offset_use_original_units():
    X, y = make_regression_data()
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(len(X)), "D")
    X = pd.DataFrame({"day": days, "dose": X["dose"].mask(y > 6), "shift": y / 10})
    model = sh.HALRegressor(**FAST_PARAMS, offset="shift").fit(X, y + np.arange(len(X)) / 50)
    ((x, heights),) = get_curves(render_plot(model, columns="day"))
    rows = pd.DataFrame({"day": x, "dose": reference.compute_quantiles(X["dose"], 0.5), "shift": 0})
    np.testing.assert_allclose(heights, model.predict(rows), rtol=1e-6)
    axes_by_label = {ax.get_xlabel(): ax for ax in render_plot(model, "effects", n_panels=3)}
    indicator_ax = axes_by_label["dose is missing"]
    assert [label.get_text() for label in indicator_ax.get_xticklabels()] == ["present", "missing"]
    assert np.diff(get_curves(indicator_ax)[0][1]) > 1


def test_path_and_calibration_plots_match_model_tables():
    model = fit_model("regressor")
    path, best = get_curves(render_plot(model, "path"))
    np.testing.assert_allclose(np.transpose(path), model.cv_path_[["alpha", "risk"]])
    assert best[1] == model.cv_path_["risk"].min()
    points = np.array(get_curves(render_plot(model, "calibration"))[0], float).T
    np.testing.assert_allclose(points, model.calibration()[["prediction", "observed"]])


def test_density_plot_matches_pdf_and_histogram_is_normalized():
    model = fit_model("density")
    data = make_bimodal_sample()
    ax = render_plot(model, X=data)
    ((x, y),) = get_curves(ax)
    intervals = get_band(ax)
    np.testing.assert_allclose(y, model.pdf(x))
    expected = model.confint(x, simultaneous=True).query("~extrapolated")
    np.testing.assert_allclose(intervals, expected[INTERVAL_COLUMNS])
    heights, edges, _ = ax.patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(data.between(x[0], x[-1]).mean())


def test_contour_probabilities_match_legend():
    model = fit_model("joint")
    ax = render_plot(model)
    heights = model.pdf(model.sample(3000, random_state=5))
    probabilities = [(heights >= level).mean() for level in ax.collections[0].levels[:-1]]
    np.testing.assert_allclose(
        probabilities, [int(name[:-1]) / 100 for name in get_legend_labels(ax)], atol=0.03
    )
    assert (ax.get_xlabel(), ax.get_ylabel()) == (MARKUP_NAME, "gain")
    assert 8 < ax.get_xlim()[0] < 11


def test_pairs_plot_of_chain_draws_requested_columns():
    ax = render_plot(fit_model("chain"), columns=["dose", MARKUP_NAME])
    np.testing.assert_allclose(
        np.median(ax.collections[0].get_offsets().data, 0), [1, 15], rtol=0.2
    )


@pytest.mark.slow
def test_conditional_plots_match_pdf_and_quantile():
    model = fit_model("conditional")
    rows = make_regression_data()[0][3:5]
    ax = render_plot(model, rows=rows)
    assert get_legend_labels(ax) == ["3", "4"]
    for index, (x, y) in enumerate(get_curves(ax)):
        np.testing.assert_allclose(y, model.pdf(rows.iloc[[index]], x))
    intervals = get_band(ax, 1)
    expected = model.confint(rows[1:], intervals.index, simultaneous=True)
    np.testing.assert_allclose(intervals, expected[INTERVAL_COLUMNS])

    ax = render_plot(model, "quantiles", columns=MARKUP_NAME)
    ((x, y),) = get_curves(ax)
    expected = model.quantile(vary_typical_row(MARKUP_NAME, x), [0.5, 0.05, 0.95, 0.25, 0.75])
    np.testing.assert_allclose(np.c_[y, get_band(ax, 0), get_band(ax, 1)], expected)


@pytest.mark.parametrize("inference", [True, False])
def test_survival_plot_has_one_curve_per_level(inference):
    model = fit_model("cox", inference)
    ax = render_plot(model, columns="site")
    rows = vary_typical_row(
        "site", [name.removeprefix("site = ") for name in get_legend_labels(ax)]
    )
    times = get_curves(ax)[0][0]
    np.testing.assert_allclose([y for _, y in get_curves(ax)], model.predict_survival(rows, times))
    assert len(ax.collections) == (2 if inference else 0)
    if inference:
        expected = model.confint(rows[1:], times=times, simultaneous=True)
        np.testing.assert_allclose(get_band(ax, 1), expected[INTERVAL_COLUMNS])


@pytest.mark.parametrize("kind", ["incidence", "hazard"])
def test_competing_risks_have_one_panel_per_cause(kind):
    model = fit_model("causes")
    row = make_regression_data()[0][:1]
    for cause, ax in enumerate(render_plot(model, kind, rows=row, n_panels=2), 1):
        ((times, y),) = get_curves(ax)
        np.testing.assert_allclose(y, getattr(model, f"predict_{kind}")(row, times, cause)[0])
        assert ax.get_title() == f"cause {cause}"


def test_spectrum_plot_has_lines_and_periodogram():
    model = fit_model("spectrum")
    ax = render_plot(model, X=make_time_series())
    (x, y), (line_frequencies, line_tops) = get_curves(ax)
    np.testing.assert_allclose(y, model.predict(x, lines=False))
    np.testing.assert_allclose(line_frequencies, model.lines_["frequency"])
    np.testing.assert_allclose(line_tops, model.predict(line_frequencies))
    periodogram = np.transpose(signal.periodogram(make_time_series(), 5))[1:]
    np.testing.assert_allclose(ax.collections[-1].get_offsets(), periodogram)


def test_plot_without_ax_creates_pyplot_figure():
    from matplotlib import pyplot

    figure = fit_model("regressor").plot()
    assert pyplot.fignum_exists(figure.number)
    assert [ax.get_xlabel() for ax in figure.axes] == list(
        fit_model("regressor").importances_["column"]
    )
    pyplot.close(figure)


@pytest.mark.parametrize(
    ("kind", "kwargs", "message"),
    [
        ("regressor", {"kind": "survival"}, "kind must be one of 'predictions'"),
        ("regressor", {"kind": np.ones((3, 3))}, "Pass data as X="),
        ("regressor", {"columns": "height"}, "columns names 'height'"),
        ("regressor", {"columns": []}, "columns is empty"),
        ("regressor", {"level": 95}, "level must lie between"),
        ("regressor", {"kind": "path", "level": 0.9}, "does not use level"),
        ("regressor", {"rows": make_typical_row()}, "does not use rows"),
        ("regressor", {"X": make_typical_row()[["dose"]]}, "lacks the column"),
        ("regressor", {"ax": Figure().subplots()}, "has 3 panels, and ax has 1"),
        ("regressor", {"ax": Figure()}, "ax must be"),
        ("multiclass", {"kind": "interactions"}, "no interaction"),
        ("cox", {"rows": make_regression_data()[0]}, "at most 10"),
        ("cox", {"rows": make_typical_row(), "columns": "dose"}, "only one of them"),
        ("cox", {"columns": "time"}, "Name a covariate"),
        ("chain", {"columns": "dose"}, "two or more"),
    ],
)
def test_invalid_plot_arguments_raise(kind, kwargs, message):
    with pytest.raises(sh.InputError, match=message):
        fit_model(kind).plot(**kwargs)


@pytest.mark.parametrize("kind", MODEL_KINDS)
@pytest.mark.slow
def test_unfitted_estimator_raises_not_fitted_error(kind):
    estimator = clone(fit_model(kind, False))
    for method in (estimator.plot, estimator.summary):
        with pytest.raises(NotFittedError):
            method()


@pytest.mark.slow
def test_imports_do_not_load_matplotlib():
    code = (
        "import sys, splinehal.cli.commands, splinehal.report, splinehal.causal, "
        "splinehal.estimators.registry; sys.exit('matplotlib' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
