"""The default fit of a long table, with the row threshold lowered so that it is quick."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import splinehal as sh
from splinehal.selection.config import SearchConfig

N_ROWS = 2000
NOISE_STD = 0.3
CONFIG = SearchConfig(min_boosting_rows=1000, max_terms_before_boosting=15)
N_BOXES = 40


def simulate(n_rows, seed):
    """The truth is linear in x, plus a sum of boxes in the other columns that few terms miss."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(4, size=(n_rows, 4)), columns=["a", "b", "c", "site"])
    box_rng = np.random.default_rng(0)
    corners = box_rng.integers(3, size=(N_BOXES, 1, 4))
    is_inside = ((X.to_numpy() >= corners) & (X.to_numpy() <= corners + 1)).all(axis=2)
    X = X.assign(x=rng.random(n_rows), site="s" + X["site"].astype(str))
    truth = box_rng.normal(0, 0.6, N_BOXES) @ is_inside + 2 * X["x"].to_numpy()
    return X, truth, rng.normal(truth, NOISE_STD)


def create_model(estimator=sh.HALRegressor, **params):
    model = estimator(**params)
    model.search_config = CONFIG
    return model


def has_trees(model):
    return "stack + trees" in model.cv_results_["basis"].tolist()


X, _, Y = simulate(N_ROWS, 0)
X_TEST, TRUTH, _ = simulate(500, 1)


@pytest.fixture(scope="module")
def model():
    return create_model().fit(X, Y)


def test_trees_fit_what_the_stack_cannot(model):
    risks = model.cv_results_.set_index("basis")["risk"]
    assert risks["stack + trees"] < 0.7 * risks.drop("stack + trees").min()
    assert "and boosted trees" in model.summary().to_text()
    assert model.cv_risk_ == pytest.approx(risks["stack + trees"])
    rmse = np.sqrt(np.mean((model.predict(X_TEST) - TRUTH) ** 2))
    assert rmse < 0.26  # The error of cross-validated LightGBM.


def test_intervals_cover_without_excess_width(model):
    table = model.confint(X_TEST)
    errors = table["prediction"] - TRUTH
    assert (table["conf_low"].lt(TRUTH) & table["conf_high"].gt(TRUTH)).mean() > 0.92
    assert table["std_error"].mean() < 1.6 * np.sqrt(np.mean(errors**2))


def test_slopes_cover(model):
    table = model.derivative(X_TEST, "x")
    assert (table["conf_low"].lt(2) & table["conf_high"].gt(2)).mean() > 0.92
    assert table["estimate"].std() < 1


def test_contrast_has_about_the_error_of_the_true_model(model):
    (row,) = model.contrast(X, {"x": 0.8}, {"x": 0.2}).itertuples()
    # This is the standard error of least squares with a term for each cell.
    parametric_error = 0.6 * NOISE_STD * np.sqrt(12 / (N_ROWS - 4**4))
    assert row.conf_low < 1.2 < row.conf_high
    assert parametric_error < row.std_error < 3 * parametric_error


def test_functional_allows_for_the_noise_of_the_trees(model):
    arms = pd.concat([X.assign(x=0.8), X.assign(x=0.2)])
    table = model.functional(arms, lambda means: means[:N_ROWS].mean() - means[N_ROWS:].mean())
    assert table["conf_low"].item() < 1.2 < table["conf_high"].item()


def test_anova_accounts_for_the_variance_of_the_trees(model):
    shares = model.anova().groupby("component")["share"].first()
    assert shares["x"] == pytest.approx((4 / 12) / TRUTH.var(), abs=0.06)


@pytest.mark.slow
def test_saved_model_gives_the_same_results(model, tmp_path):
    model.save(tmp_path / "model.npz")
    loaded = sh.load(tmp_path / "model.npz")
    pd.testing.assert_frame_equal(loaded.confint(X_TEST), model.confint(X_TEST))
    pd.testing.assert_frame_equal(loaded.derivative(X_TEST, "x"), model.derivative(X_TEST, "x"))
    assert loaded.summary().to_text() == model.summary().to_text()
    assert loaded.variation_norm_ == model.variation_norm_ > 0


@pytest.mark.slow
def test_fit_is_independent_of_threads_row_order_and_units(model):
    expected = model.predict(X_TEST)
    threaded = create_model(inference=False, n_jobs=2).fit(X, Y)
    assert_array_equal(threaded.predict(X_TEST), expected)
    reordered = create_model(inference=False).fit(X[::-1], 1e6 * Y[::-1])
    assert_allclose(reordered.predict(X_TEST) / 1e6, expected, atol=0.1 * NOISE_STD)


@pytest.mark.slow
def test_one_fold_is_tested_unless_cv_is_specified(model):
    assert model.out_of_fold()["prediction"].notna().mean() == 0.2
    two_folds = create_model(inference=False, cv=2).fit(X, Y)
    assert has_trees(two_folds)
    assert two_folds.out_of_fold()["prediction"].notna().all()


def test_linear_truth_gets_no_trees():
    y = X["x"] + np.random.default_rng(0).normal(size=N_ROWS)
    assert not has_trees(create_model(inference=False).fit(X, y))


def test_formula_without_interactions_gets_no_trees():
    additive = create_model(inference=False, terms="site + h(a) + h(x)").fit(X, Y)
    assert not has_trees(additive)
    assert additive.out_of_fold()["prediction"].notna().all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "min_coverage"),
    # The last two undercover, since their trees stop before they have found the smaller boxes.
    [("binomial", 0.88), ("huber", 0.88), ("poisson", 0.78), ("quantile", 0.78)],
)
def test_other_families_gain_from_trees(family, min_coverage):
    # A binary outcome needs more rows before the trees gain significantly.
    X, truth, y = simulate((12 if family == "binomial" else 3) * N_ROWS, 2)
    rng = np.random.default_rng(0)
    if family == "binomial":
        y = rng.binomial(1, expit(truth))
    elif family == "poisson":
        y = rng.poisson(np.exp(truth))
    fitted = create_model(family=family).fit(X, y)
    table = fitted.confint(X_TEST, scale="link")
    assert has_trees(fitted)
    assert (table["conf_low"].lt(TRUTH) & table["conf_high"].gt(TRUTH)).mean() > min_coverage


@pytest.mark.slow
def test_classes_with_missing_values_gain_from_trees():
    labels = pd.qcut(Y, 3, labels=["low", "middle", "high"])
    incomplete = X.assign(x=X["x"].mask(np.arange(N_ROWS) % 10 == 0))
    fitted = create_model(sh.HALClassifier).fit(incomplete, labels)
    expected = np.digitize(TRUTH, np.quantile(Y, [1 / 3, 2 / 3]))
    assert has_trees(fitted)
    assert (fitted.predict(X_TEST) == labels.categories[expected]).mean() > 0.75
    assert np.isfinite(fitted.confint(X_TEST)["std_error"]).all()


@pytest.mark.parametrize("unit", ["event", "cluster"])
def test_few_events_or_clusters_get_every_fold(unit):
    rng = np.random.default_rng(0)
    y = rng.random(1000) < (0.05 if unit == "event" else 0.5)
    groups = np.arange(1000) % 40 if unit == "cluster" else None
    fitted = create_model(sh.HALClassifier, inference=False).fit(X[:1000], y, groups=groups)
    assert fitted.out_of_fold()["prediction"].notna().all()


@pytest.mark.slow
def test_debiased_contrast_of_counts_has_a_plausible_error():
    X, truth, _ = simulate(N_ROWS, 3)
    rng = np.random.default_rng(0)
    X = X.assign(near_x=X["x"] + rng.normal(0, 0.1, N_ROWS), is_a=X["a"] > 1)
    fitted = create_model(family="poisson").fit(X, rng.poisson(20 * np.exp(truth)))
    (row,) = fitted.contrast(X, {"x": 0.8}, {"x": 0.2}, scale="ratio").itertuples()
    assert has_trees(fitted)
    assert row.conf_low < np.exp(1.2) < row.conf_high < 1.5 * row.conf_low
