"""`out_of_fold` and `calibration` report the predictions of the cross-validation folds."""

import numpy as np
import pytest
import reference
import samples
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold, TimeSeriesSplit

import splinehal as sh

# A search between two small sieves.
SIEVE_PARAMS = {
    "method": "sieve",
    "order": 1,
    "max_degree": 1,
    "n_knots": [1, 3],
    "inference": False,
}


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_out_of_fold_predictions_match_refitting_each_fold(family):
    X, y = samples.make_dataset(family)
    X["shift"] = np.linspace(-0.3, 0.3, len(y))
    X.index = X.index[::-1] + 7
    cv = KFold(4)
    model = samples.make_estimator(family, cv=cv, terms=["a + b", "1"], offset="shift").fit(X, y)
    expected = np.empty(len(y))
    for train, test in cv.split(X):
        # A negligible weight keeps the test rows in the training range, so that none is clipped.
        weights = np.where(np.isin(np.arange(len(y)), train), 1, 1e-12)
        fold_model = samples.make_estimator(family, terms="a + b", offset="shift").fit(
            X, y, weights
        )
        expected[test] = fold_model.predict(X)[test]
    table = model.out_of_fold()
    assert table.index.equals(X.index)
    assert_allclose(table, np.c_[y, expected, y - expected], atol=1e-7)
    losses = samples.LOSSES[family](y, samples.apply_link(family, expected))
    saturated_eta = y if family == "gaussian" else np.log(y + 1e-300)
    saturated_losses = samples.LOSSES[family](y, saturated_eta)
    assert_allclose(model.cv_risk_, np.mean(losses - saturated_losses))


def test_rows_outside_every_test_fold_have_nan_predictions():
    X, y = samples.make_dataset(n_rows=200)
    model = sh.HALRegressor(cv=TimeSeriesSplit(3)).fit(X, y)
    assert list(model.out_of_fold()["prediction"].isna()) == [True] * 50 + [False] * 150
    assert model.calibration()["n_rows"].sum() == 150


def test_out_of_fold_raises_if_no_hyperparameter_was_cross_validated():
    X, y = samples.make_dataset(n_rows=4)
    model = sh.HALRegressor(terms="a").fit(X, y)
    assert_allclose(
        y - model.predict(X), reference.compute_residuals(reference.add_intercept(X["a"]), y)
    )
    assert model.cv_risk_ is None
    with pytest.raises(ValueError, match="Nothing was cross-validated"):
        model.out_of_fold()


@pytest.mark.parametrize("family", ["gaussian", "multinomial"])
def test_calibration_averages_deciles_of_the_out_of_fold_predictions(family):
    model = samples.make_estimator(family, **SIEVE_PARAMS).fit(*samples.make_dataset(family, 300))
    out_of_fold = model.out_of_fold()
    calibration = model.calibration()
    columns = ["prediction", "observed"]
    if family == "multinomial":
        assert_allclose(out_of_fold.groupby(level=0)[columns].sum(), 1)
        out_of_fold = out_of_fold[out_of_fold["class"] == 2]
        calibration = calibration[calibration["class"] == 2]
    deciles = out_of_fold.sort_values("prediction").groupby(np.arange(300) // 30)
    assert_allclose(calibration[columns], deciles[columns].mean())
    assert_allclose(calibration["std_error"], deciles["residual"].std(ddof=0) / np.sqrt(30))


def test_quantile_calibration_reports_the_fraction_of_outcomes_below_the_prediction():
    X, y = samples.make_dataset(n_rows=300)
    model = sh.HALRegressor(family=sh.Quantile(0.8), **SIEVE_PARAMS).fit(X, y)
    calibration = model.calibration()
    assert_allclose(calibration["expected"], 0.8)
    assert_allclose(calibration["observed"].mean(), np.mean(model.out_of_fold()["residual"] <= 0))
