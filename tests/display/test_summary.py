"""Summaries match the estimator's public methods, and use the column names of the input."""

import numpy as np
import pandas as pd
import pytest
from display_helpers import (
    FAST_PARAMS,
    MARKUP_NAME,
    MODEL_KINDS,
    fit_model,
    make_events,
    make_regression_data,
    make_typical_row,
)

import splinehal as sh
from splinehal.data.columns import Column
from splinehal.data.schema import Variable
from splinehal.display.labels import format_values


def find_table(summary, prefix):
    (table,) = (frame for title, frame in summary.tables.items() if title.startswith(prefix))
    return table


def test_regression_summary_has_cv_error_and_importances():
    model = fit_model("regressor")
    summary = model.summary()
    residuals = model.out_of_fold()["residual"]
    assert summary.lines[0] == "Regression of 'gain' (gaussian family): 240 rows, 3 covariates."
    assert f"RMSE {(residuals**2).mean() ** 0.5:.4g}," in str(summary)
    pd.testing.assert_frame_equal(find_table(summary, "Terms that matter"), model.importances_)
    assert "change in profit as" in repr(model.summary("profit"))


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_loaded_model_has_identical_summary(kind, tmp_path):
    model = fit_model(kind, False)
    model.save(tmp_path / "model.npz")
    text = str(sh.load(tmp_path / "model.npz").summary())
    assert text == str(model.summary())
    assert "Cross-validated error" in text and "interval" not in text


def test_names_are_escaped_in_text_and_html():
    X, y = make_regression_data()
    summary = (
        sh.HALRegressor(**FAST_PARAMS).fit(X.rename(columns={"dose": "[red]\x1b[2J"}), y).summary()
    )
    assert (
        "\x1b" not in str(summary)
        and "[red]\\x1b[2J" in str(summary)
        and MARKUP_NAME in str(summary)
    )
    page = summary._repr_html_()
    assert "<script>" not in page and "$ &lt;script&gt;</td>" in page


def test_density_summary_has_quantiles_and_peaks():
    model = fit_model("density")
    summary = model.summary()
    quantiles = find_table(summary, "Quantiles of size")
    peaks = find_table(summary, "Peaks")
    np.testing.assert_allclose(model.cdf(quantiles["prediction"]), quantiles["q"])
    grids = np.linspace(-3, 3, 600), np.linspace(5, 11, 600)
    expected_modes = [grid[model.pdf(grid).argmax()] for grid in grids]
    np.testing.assert_allclose(peaks["at"], expected_modes, atol=0.05)


def test_joint_density_summary_has_marginal_quantiles():
    medians = find_table(fit_model("joint").summary(), "Quantiles").set_index("column")["50%"]
    X, y = make_regression_data()
    np.testing.assert_allclose(
        medians[[MARKUP_NAME, "gain"]], [X[MARKUP_NAME].median(), y.median()], atol=0.4
    )


def test_conditional_density_summary_has_change_in_median():
    model = fit_model("conditional")
    site = find_table(model.summary(), "Terms that matter").set_index("column").loc["site"]
    medians = model.quantile(
        pd.concat([make_typical_row(), make_typical_row().assign(site=MARKUP_NAME)]), 0.5
    )
    assert (site["lowest_at"], site["highest_at"]) == ("north", MARKUP_NAME)
    assert site["change"] == pytest.approx(medians[1] - medians[0])


def test_cox_summary_has_hazard_ratios_proportionality_and_survival():
    model = fit_model("cox")
    summary = model.summary()
    assert f"{make_events()['event'].sum()} events between times 0 and 60" in summary.lines[0]
    ratios = find_table(summary, "Unpenalised terms: hazard ratio")
    np.testing.assert_allclose(np.log(ratios["estimate"]), model.coef_table()["estimate"])
    pd.testing.assert_frame_equal(find_table(summary, "Proportionality"), model.proportionality())
    survival = find_table(summary, "Survival at")
    np.testing.assert_allclose(
        survival["prediction"], model.predict_survival(make_typical_row(), survival["time"])[0]
    )


def test_survival_and_incidences_sum_to_one():
    summary = fit_model("causes").summary()
    incidences = find_table(summary, "Cumulative incidence").groupby("time")["prediction"].sum()
    np.testing.assert_allclose(find_table(summary, "Survival")["prediction"] + incidences.values, 1)


def test_spectrum_summary_has_periods_in_time_units():
    summary = fit_model("spectrum").summary()
    assert summary.lines[0].startswith("Spectrum of 'volts': 400 values, 5 in")
    assert find_table(summary, "Lines")["period"].iloc[0] == pytest.approx(2, rel=0.01)
    assert find_table(summary, "Peaks")["period"].iloc[0] == pytest.approx(0.8, rel=0.1)


@pytest.mark.parametrize("length", [64, 400])
def test_spectrum_summary_stays_within_the_valid_frequencies(length):
    """At these lengths a bound of the frequency column is below 0 or above fs / 2."""
    series = np.random.default_rng(0).normal(size=length)
    assert sh.HALSpectrum(order=1, n_knots=5, inference=False).fit(series).summary().lines


def test_summary_counts_the_rows_of_a_frequency_table():
    X = pd.DataFrame({"dose": [0, 0, 1, 1, 2]})
    model = sh.HALClassifier(**FAST_PARAMS, weight_type="frequency", inference=False)
    model.fit(X, [0, 1, 0, 1, 1], [40, 10, 20, 30, 0])
    assert ": 4 rows (100 observations), 1 covariate." in str(model.summary())
    assert model.calibration()["n_rows"].sum() == 100


def test_stack_description_attributes_term_count_to_entire_stack():
    X, _ = make_regression_data()
    noise = np.random.default_rng(0).normal(0, 0.2, len(X))
    y = np.sin(3 * X["dose"]) + (X["dose"] > 1) + noise
    model = sh.HALRegressor(cv=3, inference=False).fit(X[["dose"]], y)
    n_members = (model.cv_results_["weight"] > 0).sum()
    n_terms = len(model.model_.spline.terms)
    expected = f"a stack of {n_members} fits with {n_terms} terms in total (best member: order "
    assert expected in str(model.summary())


@pytest.mark.parametrize(
    ("weights", "expected"),
    [(None, "4 rows (100 observations)"), ([1, 1, 1, 3], "4 rows (effective sample size 77)")],
)
def test_summary_counts_binomial_trials(weights, expected):
    X = pd.DataFrame({"dose": [0, 1, 2, 3], "n": [10, 20, 30, 40]})
    model = sh.HALRegressor(**FAST_PARAMS, family="binomial", trials="n", inference=False)
    model.fit(X, [2, 8, 15, 30], weights)
    assert expected in model.summary().lines[0]


def test_summary_reports_effective_size_under_sampling_weights():
    X, y = make_regression_data()
    weights = np.resize([10, 30], len(X))
    model = sh.HALRegressor(**FAST_PARAMS, inference=False).fit(X, y, weights)
    assert ": 240 rows (effective sample size 192)," in model.summary().lines[0]


def test_density_and_hazard_summaries_count_observations():
    X, y = make_regression_data()
    counts = np.resize([1, 2], len(X))
    params = FAST_PARAMS | {"weight_type": "frequency", "inference": False}
    models = [
        sh.HALDensity(**params).fit(y, sample_weight=counts),
        sh.HALConditionalDensity(**params).fit(X, y, counts),
        sh.HALHazard(**params).fit(X, make_events(), counts),
    ]
    for model in models:
        assert ": 240 rows (360 observations)" in model.summary().lines[0]


def test_zero_is_formatted_without_rounding_error():
    """The range is that of a time column with events at zero, which extends below zero."""
    column = Column("time", "number", low=-0.46697625468532755, high=9.0)
    scaled_values = column.scale_values(np.array([0, 1e-6, 3]))
    # Interpolation leaves the edges of an axis one ulp from their exact scaled values.
    scaled_values = np.nextafter(scaled_values, 1)
    assert column.unscale_values(scaled_values)[0] != 0
    assert format_values(Variable(column), scaled_values) == ["0", "1e-06", "3"]


def test_importance_is_right_for_a_column_that_was_simulated_with_seed_zero():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (4000, 1))
    model = sh.HALRegressor(terms="x0", inference=False).fit(X, rng.normal(X[:, 0], 0.1))
    assert model.importances_["importance"].item() == pytest.approx(3**-0.5, rel=0.05)
