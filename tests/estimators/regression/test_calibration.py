"""The calibration table matches means and standard errors that are computed bin by bin."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import splinehal as sh

N_ROWS = 300


@pytest.mark.parametrize("is_clustered", [False, True])
def test_calibration_bins_tied_predictions_and_omits_untested_rows(is_clustered):
    # The fit is a constant, so the offset determines the predictions.
    X = pd.DataFrame({"offset": np.arange(N_ROWS) % 4})
    is_tested = X["offset"] < 3
    split = np.flatnonzero(~is_tested), np.flatnonzero(is_tested)
    # A cluster spans several bins, but it must not contain both training and test rows.
    groups = np.where(is_tested, np.arange(N_ROWS) // 7, -1) if is_clustered else None

    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"y": rng.normal(size=N_ROWS)})
    rows["weight"] = 1 + rng.random(N_ROWS)
    rows["cluster"] = groups if is_clustered else rows.index
    # Two identical formulas force cross-validation.
    model = sh.HALRegressor(terms=["1", "1"], offset="offset", cv=[split], inference=False)
    model.fit(X, rows["y"], rows["weight"], groups)

    expected = []
    for prediction, bin_rows in rows.groupby(model.out_of_fold()["prediction"]):
        weights = bin_rows["weight"] / bin_rows["weight"].sum()
        observed_mean = weights @ bin_rows["y"]
        scores = weights * (bin_rows["y"] - observed_mean)
        std_error = np.linalg.norm(scores.groupby(bin_rows["cluster"]).sum())
        expected.append([75, prediction, prediction, observed_mean, std_error])
    assert len(expected) == 3
    assert_allclose(model.calibration(), expected)
