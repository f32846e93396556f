"""A conditional density with a fitted scale matches the true distribution."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from density_quadrature import build_conditional_quadrature
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import special, stats

import splinehal as sh

pytestmark = pytest.mark.slow

FAST_PARAMS = {"order": 2, "max_degree": 1, "n_knots": 2}
LEVELS = np.array([0.03, 0.1, 0.5, 0.9, 0.97])
ROWS = pd.DataFrame({"x": [0.1, 0.5, 0.9]})
# The support, and the distribution given x. Each standard deviation grows twentyfold.
DESIGNS = {
    "unbounded": (None, lambda x: stats.norm(60 * x, 20**x)),
    "positive": ((0, None), lambda x: stats.gamma(20, scale=20**x)),
}


def make_sample(get_distribution, n_rows=500):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.random(n_rows)})
    return X, get_distribution(X["x"]).rvs(random_state=rng)


@pytest.fixture(scope="module", params=DESIGNS)
def design(request):
    return DESIGNS[request.param]


@pytest.fixture(scope="module")
def model(design):
    support, get_distribution = design
    return sh.HALConditionalDensity(support=support, **FAST_PARAMS).fit(
        *make_sample(get_distribution)
    )


def test_quantiles_are_calibrated_at_small_and_large_spread(design, model):
    support, get_distribution = design
    assert model.scaled_
    assert model.centered_ == (support is None)
    probabilities = get_distribution(ROWS.to_numpy()).cdf(model.quantile(ROWS, LEVELS))
    assert np.abs(special.ndtri(probabilities) - special.ndtri(LEVELS)).max() < 0.4


def test_pdf_cdf_and_mean_match_quadrature(model):
    for index in range(len(ROWS)):
        row = ROWS[index : index + 1]
        nodes, weights = build_conditional_quadrature(model, row)
        masses = weights * model.pdf(row, nodes)
        assert_allclose([masses.sum(), masses @ nodes], [1, *model.predict(row)], rtol=1e-6)
        assert_allclose(model.cdf(row, model.quantile(row, LEVELS)[0]), LEVELS)


def test_cv_risk_is_in_units_of_outcome(design, model):
    X, y = make_sample(design[1])
    expected = -design[1](X["x"]).logpdf(y).mean()
    assert model.cv_risk_ == pytest.approx(expected, abs=0.05)
    assert model.cv_results_["risk"].min() == pytest.approx(expected, abs=0.05)


def test_fit_is_equivariant_to_origin_unit_and_sign_of_outcome(design, model):
    support, get_distribution = design
    X, y = make_sample(get_distribution)
    transformed = sh.HALConditionalDensity(support=support and (None, 7), **FAST_PARAMS)
    transformed.fit(X, 7 - 100 * y)
    assert transformed.scaled_
    quantiles = (7 - transformed.quantile(ROWS, 1 - LEVELS)) / 100
    assert_allclose(
        model.cdf(ROWS.loc[ROWS.index.repeat(5)], quantiles.ravel()), np.tile(LEVELS, 3), atol=0.02
    )
    if support:
        assert_allclose(transformed.quantile(ROWS, 1), 7, rtol=0)
        assert_allclose(transformed.confint(ROWS, 8)[["estimate", "conf_low"]], 0, atol=1e-100)


def test_intervals_cover_each_target(design, model):
    truth = design[1](ROWS["x"])
    y = truth.ppf(0.1)
    for table, expected in (
        (model.confint(ROWS, y, level=0.99), truth.pdf(y)),
        (model.confint(ROWS, y, target="cdf", level=0.99), 0.1),
        (model.confint(ROWS, target="quantile", q=0.1, level=0.99), y),
        (model.confint(ROWS, level=0.99), truth.mean()),
    ):
        assert (table["conf_low"].le(expected) & table["conf_high"].ge(expected)).all()


def test_quantile_and_cdf_errors_agree_by_delta_method(model):
    quantiles = model.confint(ROWS, target="quantile", q=0.9)
    densities = model.confint(ROWS, quantiles["estimate"])
    cdfs = model.confint(ROWS, quantiles["estimate"], target="cdf")
    assert_allclose(cdfs["estimate"], 0.9)
    # The difference between the working model and the fit is not linearized, so it agrees roughly.
    assert_allclose(cdfs["std_error"], quantiles["std_error"] * densities["estimate"], rtol=0.1)


def test_error_of_scale_widens_intervals(model):
    fitted = model.model_
    scale_model = fitted.details.scale_model
    inference = scale_model.inference
    working_model = inference.middle_working_model
    inflated = replace(working_model, covariance_factor=3 * working_model.covariance_factor)
    scale_model = replace(scale_model, inference=replace(inference, working_models=(inflated,)))
    uncertain = sh.HALConditionalDensity()
    uncertain.set_fitted_model(
        replace(fitted, details=replace(fitted.details, scale_model=scale_model))
    )
    errors = [
        fit.confint(ROWS, target="quantile", q=0.97)["std_error"] for fit in (model, uncertain)
    ]
    assert (errors[1] > 1.2 * errors[0]).all()


def test_loaded_model_gives_same_intervals_and_summary(model, tmp_path):
    model.save(tmp_path / "model.npz")
    loaded = sh.load(tmp_path / "model.npz")
    assert_frame_equal(loaded.confint(ROWS, 30), model.confint(ROWS, 30))
    assert "with a fitted scale" in str(loaded.summary())


def test_constant_spread_with_outlier_is_not_scaled():
    X, y = make_sample(lambda x: stats.norm(10 * x), 200)
    y[0] = 15
    model = sh.HALConditionalDensity(inference=False).fit(X, y)
    assert model.centered_
    assert not model.scaled_


def test_outcome_with_point_mass_is_not_scaled():
    X, y = make_sample(DESIGNS["positive"][1], 100)
    y[:20] = 0
    model = sh.HALConditionalDensity(inference=False, **FAST_PARAMS).fit(X, y)
    assert not model.scaled_
