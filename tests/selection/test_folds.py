"""The assignment of rows to folds, and the fits within them."""

import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GroupKFold, KFold, cross_val_predict

import splinehal as sh


@pytest.mark.parametrize("cv", [5, GroupKFold(3)], ids=["number", "splitter"])
def test_each_cluster_is_in_one_fold(cv):
    """The rows of a cluster are near duplicates, so a split cluster has small residuals."""
    rng = np.random.default_rng(1)
    clusters = rng.permutation(np.repeat(np.arange(60), 5))
    X = samples.make_uniform_features(60, "a").iloc[clusters]
    y = rng.normal(size=60)[clusters] + rng.normal(0, 1e-6, len(clusters))
    model = sh.HALRegressor(order=0, n_knots="all", cv=cv, inference=False)
    grouped = model.fit(X, y, groups=[f"id {cluster}" for cluster in clusters]).out_of_fold()
    assert (grouped.groupby(clusters)["prediction"].agg(np.ptp) < 1e-12).all()
    assert grouped["residual"].var() > 0.8 * y.var()
    ungrouped = model.set_params(cv=5).fit(X, y).out_of_fold()
    assert ungrouped["residual"].var() < 0.2 * y.var()


def test_splitter_that_splits_a_cluster_raises():
    X, y = samples.make_dataset()
    with pytest.raises(sh.InputError, match="one cluster in both"):
        sh.HALRegressor(cv=KFold(3)).fit(X, y, groups=np.arange(len(y)) % 20)


def test_random_state_determines_the_folds():
    X, y = samples.make_dataset()
    model = sh.HALRegressor(method="sieve", order=1, max_degree=1, n_knots=[1, 3], inference=False)
    cv_risks = [model.set_params(random_state=seed).fit(X, y).cv_risk_ for seed in (0, 0, 1)]
    assert cv_risks[0] == cv_risks[1] != cv_risks[2]


def test_lasso_fold_fits_approximate_exact_refits():
    X, y = samples.make_dataset(n_rows=200)
    # Every training fold then has the same range in each column.
    X.loc[:3, :] = [[0, 0], [1, 1], [0, 0], [1, 1]]
    cv = samples.make_splits(np.arange(200) % 4)
    params = {"order": 1, "max_degree": 2, "knots": samples.get_knots(X), "inference": False}
    model = sh.HALRegressor(cv=cv, **params).fit(X, y)
    expected = cross_val_predict(sh.HALRegressor(alpha=model.alpha_, **params), X, y, cv=cv)
    assert_allclose(model.out_of_fold()["prediction"], expected, atol=0.03)


def test_unpenalized_terms_are_refitted_in_each_fold():
    rng = np.random.default_rng(0)
    X = rng.random((60, 21))
    y = rng.standard_normal(60)
    linear_terms = " + ".join(f"x{column}" for column in range(20))
    cv = KFold(5)
    model = sh.HALRegressor(terms=f"{linear_terms} + h(x20)", order=1, n_knots=3, cv=cv).fit(X, y)
    predictions = cross_val_predict(LinearRegression(), X[:, :20], y, cv=cv)
    assert model.cv_path_["risk"][0] == pytest.approx(np.mean((y - predictions) ** 2) / 2)
