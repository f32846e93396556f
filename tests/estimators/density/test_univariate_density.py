"""Univariate densities match independent quadrature, closed forms and the true distribution."""

import itertools

import numpy as np
import pandas as pd
import pytest
from density_quadrature import build_quadrature
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import integrate, optimize, stats

import splinehal as sh

RNG = np.random.default_rng(0)
NORMAL = RNG.normal(3, 2, 400)
SAMPLES = {
    "normal": NORMAL,
    "bimodal": np.r_[RNG.normal(0, 1, 200), RNG.normal(12, 0.3, 100)],
    "skewed": RNG.lognormal(0, 2, 300),
    "heavy tails": RNG.standard_cauchy(300),
    "extreme outlier": np.r_[NORMAL, 1e7],
    "rounded": np.round(NORMAL),
    "zero-inflated": np.r_[np.zeros(200), RNG.exponential(1, 200)],
    "timestamps": 1.7e9 + 100 * NORMAL,
    "six rows": RNG.normal(size=6),
}
METHOD_PARAMS = [
    *({"order": order} for order in range(4)),
    {"method": "relaxed", "order": 1},
    {"method": "sieve", "order": 2},
    {"order": 1, "n_knots": "all", "norm_bound": 30.0},
    {"order": 1, "knots": {"x0": [1.0, 2.5]}},
]


@pytest.fixture(scope="module", params=SAMPLES)
def values(request):
    return SAMPLES[request.param]


@pytest.fixture(scope="module")
def model(values):
    return sh.HALDensity().fit(values)


@pytest.fixture(scope="module")
def normal_model():
    return sh.HALDensity().fit(NORMAL)


@pytest.mark.slow
def test_pdf_integrates_to_one(model):
    nodes, weights = build_quadrature(model)
    assert weights @ model.pdf(nodes) == pytest.approx(1, abs=1e-6)


def test_cdf_inverts_quantile(model, values):
    q = np.array([1e-7, 1e-3, 0.1, 0.37, 0.5, 0.9, 0.999, 1 - 1e-7])
    # The cdf jumps over the levels within a point mass at the lower bound.
    point_mass = model.cdf(model.support_["x0"][:1])
    assert point_mass == pytest.approx(np.mean(values == model.support_["x0"][0]), abs=0.05)
    assert_allclose(model.cdf(model.quantile(q)), np.maximum(q, point_mass), rtol=1e-6)


def test_draws_follow_cdf(model):
    draws = model.sample(3000, 0).ravel()
    # The randomized probability integral transform is uniform even with a point mass.
    levels = model.cdf(draws)
    is_at_bound = draws == model.support_["x0"][0]
    levels[is_at_bound] *= np.random.default_rng(0).random(is_at_bound.sum())
    assert stats.kstest(levels, "uniform").pvalue > 1e-3


def test_cdf_matches_empirical_cdf(model, values):
    distinct = np.unique(values)
    midpoints = (distinct[1:] + distinct[:-1]) / 2
    empirical_cdf = (values <= midpoints[:, None]).mean(axis=1)
    errors = np.abs(model.cdf(midpoints) - empirical_cdf)
    assert np.median(errors) < 0.7 / len(values) ** 0.5


def test_log_density_decreases_linearly_beyond_sample_range(model, values):
    for sign, extreme in ((-1, values.min()), (1, values.max())):
        log_densities = model.score_samples(extreme + sign * np.ptp(values) * np.array([1, 2, 3]))
        if np.mean(values == extreme) >= 0.5:  # A point mass at an extreme is a bound.
            assert (log_densities == -np.inf).all()
            continue
        assert np.isfinite(log_densities).all()
        first_difference, second_difference = np.diff(log_densities)
        assert first_difference < 0
        assert second_difference == pytest.approx(first_difference)


@pytest.mark.parametrize("params", METHOD_PARAMS, ids=str)
@pytest.mark.slow
def test_cdf_is_integral_of_pdf_for_each_method(params):
    model = sh.HALDensity(**params).fit(NORMAL)
    nodes, weights = build_quadrature(model, n_subcells=1)
    edge = model.model_.axes[0].edges[20]
    masses = weights * model.pdf(nodes)
    assert model.converged_
    assert_allclose([masses.sum(), masses[nodes < edge].sum()], [1, *model.cdf([edge])], 1e-7)
    assert model.confint([3.0])["estimate"][0] == pytest.approx(stats.norm.pdf(0, 0, 2), rel=0.4)


@pytest.mark.slow
def test_pdf_integrates_to_one_under_adaptive_quadrature(normal_model):
    def evaluate_pdf(x):
        return normal_model.pdf([x])[0]

    breakpoints = [-np.inf, *np.linspace(-4, 10, 4), np.inf]
    total = sum(
        integrate.quad(evaluate_pdf, low, high, epsabs=1e-8, epsrel=0, limit=200)[0]
        for low, high in itertools.pairwise(breakpoints)
    )
    assert total == pytest.approx(1, abs=1e-6)


def test_linear_term_matches_truncated_exponential_mle():
    x = np.random.default_rng(1).beta(1, 2, 500)

    def compute_mean(rate):
        return 1 / (1 - np.exp(-rate)) - 1 / rate

    rate = optimize.brentq(lambda rate: compute_mean(rate) - x.mean(), -20, -0.1, xtol=1e-14)
    information = len(x) * (compute_mean(rate + 1e-4) - compute_mean(rate - 1e-4)) / 2e-4
    table = sh.HALDensity(terms="x0", support=(0, 1)).fit(x).coef_table()
    assert_allclose(table[["estimate", "std_error"]], [[rate, information**-0.5]], rtol=1e-6)


def test_pdf_is_robust_to_rounding_and_to_an_outlier(normal_model):
    grid = np.linspace(-1, 7, 161)
    for name in ("rounded", "extreme outlier"):
        density = sh.HALDensity(inference=False).fit(SAMPLES[name]).pdf(grid)
        assert np.abs(density - normal_model.pdf(grid)).max() < 0.04


@pytest.mark.slow
def test_frequency_weights_match_repeated_rows():
    distinct, counts = np.unique(SAMPLES["rounded"], return_counts=True)
    weighted_model = sh.HALDensity(weight_type="frequency").fit(distinct, sample_weight=counts)
    expected = sh.HALDensity().fit(SAMPLES["rounded"]).confint(distinct)
    assert_frame_equal(weighted_model.confint(distinct), expected)


@pytest.mark.slow
def test_mean_is_weighted_and_invariant_to_weight_scale():
    weights = np.exp(NORMAL / 4)
    table = sh.HALDensity().fit(NORMAL, sample_weight=weights).confint(target="mean")
    scaled_table = sh.HALDensity().fit(NORMAL, sample_weight=1000 * weights).confint(target="mean")
    assert_frame_equal(table, scaled_table, rtol=1e-5)
    assert table["estimate"][0] == pytest.approx(np.average(NORMAL, weights=weights), abs=0.05)


def test_fit_is_invariant_to_units_and_row_order(normal_model):
    model = sh.HALDensity().fit(5 + 1000 * NORMAL[::-1])
    assert_allclose(1000 * model.pdf(5 + 1000 * NORMAL), normal_model.pdf(NORMAL), rtol=1e-5)


def test_std_errors_are_near_those_of_sample_statistics(normal_model):
    mean = normal_model.confint(target="mean")
    median = normal_model.confint(target="quantile")
    tail = normal_model.confint([5], target="tail")
    asymptotic_std_errors = np.array([2, 2.507, 0.365]) / len(NORMAL) ** 0.5
    ratios = pd.concat([mean, median, tail])["std_error"] / asymptotic_std_errors
    assert ratios.between(0.75, 1.35).all()
    assert_allclose(normal_model.confint([5], target="cdf")["conf_low"] + tail["conf_high"], 1)


def test_upper_limit_is_low_in_regions_without_observations():
    model = sh.HALDensity().fit(SAMPLES["bimodal"])
    band = model.confint([-30, 6, 8, 40], simultaneous=True)
    assert band["conf_high"].max() < model.pdf([12])[0]


def test_pdf_and_its_interval_are_zero_outside_support():
    model = sh.HALDensity(support=(0, None)).fit(SAMPLES["skewed"])
    assert model.pdf([-1]) == model.cdf([-1]) == model.quantile(0) == 0
    assert model.quantile(1) == np.inf
    assert (model.confint([-1.0]).iloc[0] == 0).all()


def test_distant_bounds_do_not_change_the_fit(normal_model):
    model = sh.HALDensity(support=(-1e6, 1e9)).fit(NORMAL)
    assert_frame_equal(model.confint(target="mean"), normal_model.confint(target="mean"))
    assert model.quantile(0) == -1e6
    assert model.score_samples([-2e6]) == -np.inf


@pytest.mark.parametrize(
    ("X", "params", "message"),
    [
        (pd.DataFrame({"a": NORMAL, "b": 1.0}), {}, "'b' is 1 in every row"),
        (pd.Series(NORMAL, name="a"), {"support": (0, None)}, "'a' is outside its support.* rows"),
        (NORMAL, {"support": (1, 0)}, "low below high"),
        (NORMAL, {"support": {"z": (0, 1)}}, "support names 'z'"),
        (np.r_[NORMAL, np.nan], {}, "missing .* row 400"),
        (pd.DataFrame({"a": ["u", "v"] * 20}), {}, "'a' must hold numbers"),
        (NORMAL, {"variance": "density"}, "variance must be one of"),
    ],
)
def test_invalid_input_raises_input_error(X, params, message):
    with pytest.raises(sh.InputError, match=message):
        sh.HALDensity(**params).fit(X)


def test_interval_covers_a_spike_that_the_fit_omits():
    rng = np.random.default_rng(1)
    values = np.r_[rng.random(900), rng.uniform(0.6, 0.62, 100)]
    model = sh.HALDensity(support=(0, 1), order=1, alpha=1.0).fit(values)
    flat, spike = model.confint([0.2, 0.61]).itertuples()
    assert spike.prediction < 2
    assert spike.conf_high > 0.9 + 0.1 / 0.02
    assert 0.5 < flat.conf_low < 0.9 < flat.conf_high < 1.5


def test_interval_in_an_empty_region_extends_from_zero(normal_model):
    points = [3.0, 30.0]
    table = normal_model.confint(points)
    assert table["conf_low"][0] > 0
    assert table["conf_low"][1] == 0
    # A uniform density of this size beyond the sample would give less than one observation.
    assert table["conf_high"][1] > 0.5 / len(NORMAL) / (30 - NORMAL.max())
    limits = ["conf_low", "conf_high"]
    assert_allclose(np.exp(normal_model.confint(points, scale="link")[limits]), table[limits])
