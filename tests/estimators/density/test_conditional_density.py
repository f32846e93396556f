"""Conditional densities match independent quadrature and the true distribution."""

import numpy as np
import pandas as pd
import pytest
from density_quadrature import build_conditional_quadrature
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import optimize, stats

import splinehal as sh


def make_sample(n_rows, seed):
    """Return covariates, outcomes and the true distribution of each outcome."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": rng.uniform(-1, 1, n_rows), "g": rng.choice(["u", "v"], n_rows)})
    distribution = stats.norm(3 * np.sin(2 * X["a"]), np.where(X["g"] == "u", 0.4, 1.0))
    return X, pd.Series(distribution.rvs(random_state=rng), name="out"), distribution


X, Y, _ = make_sample(400, 0)
X_TEST, Y_TEST, TRUE_DISTRIBUTION = make_sample(600, 1)
# Only the third row is within the training range.
QUERY_ROWS = pd.DataFrame({"a": [-5, -1.05, 0.3, 1.05], "g": list("uvuu")})
METHOD_PARAMS = [
    {},
    {"center": False, "order": 2, "max_degree": 1},
    {"support": (-9, 9), "order": 0, "max_degree": 1},
    {"terms": "h(a) + h(g)", "method": "sieve", "order": 2, "n_knots": 0},
    {"method": "relaxed", "order": 1, "max_degree": 1, "inference": "quarter"},
]


@pytest.fixture(scope="module")
def default_model():
    return sh.HALConditionalDensity().fit(X, Y)


@pytest.fixture(scope="module", params=METHOD_PARAMS, ids=str)
def model(request):
    if not request.param:
        return request.getfixturevalue("default_model")
    return sh.HALConditionalDensity(**request.param).fit(X, Y)


@pytest.mark.slow
def test_normalization_mean_and_cdf_match_quadrature(model):
    for index in range(len(QUERY_ROWS)):
        row = QUERY_ROWS[index : index + 1]
        nodes, weights = build_conditional_quadrature(model, row)
        masses = weights * model.pdf(row, nodes)
        assert_allclose([masses.sum(), masses @ nodes], [1, *model.predict(row)], atol=1e-7)
        is_below = nodes < nodes[400]
        expected = masses[is_below].sum()
        assert model.cdf(row, nodes[is_below].max()) == pytest.approx(expected, abs=0.01)


def test_cdf_inverts_quantile_and_draws_follow_cdf(model):
    for q in (1e-6, 0.2, 0.5, 0.99):
        assert_allclose(model.cdf(X_TEST, model.quantile(X_TEST, q)), q, rtol=1e-7)
    draws = model.sample(X_TEST, random_state=0)
    assert stats.kstest(model.cdf(X_TEST, draws), "uniform").pvalue > 1e-3


def test_default_fit_recovers_true_distribution(default_model):
    assert default_model.centered_
    assert default_model.scaled_
    assert default_model.score(X_TEST, Y_TEST) > TRUE_DISTRIBUTION.logpdf(Y_TEST).mean() - 0.08
    intervals = default_model.predict_interval(X_TEST, 0.9)
    coverage = TRUE_DISTRIBUTION.cdf(intervals["high"]) - TRUE_DISTRIBUTION.cdf(intervals["low"])
    assert coverage.mean() == pytest.approx(0.9, abs=0.03)
    widths = (intervals["high"] - intervals["low"]).groupby(X_TEST["g"]).mean()
    assert widths["v"] / widths["u"] == pytest.approx(2.5, rel=0.3)


def test_intervals_cover_each_target(default_model):
    cases = [
        (default_model.confint(X_TEST), TRUE_DISTRIBUTION.mean()),
        (default_model.confint(X_TEST, Y_TEST), TRUE_DISTRIBUTION.pdf(Y_TEST)),
        (default_model.confint(X_TEST, Y_TEST, target="cdf"), TRUE_DISTRIBUTION.cdf(Y_TEST)),
        (default_model.confint(X_TEST, target="quantile", q=0.8), TRUE_DISTRIBUTION.ppf(0.8)),
    ]
    for table, expected in cases:
        assert (table["conf_low"].le(expected) & table["conf_high"].ge(expected)).mean() > 0.85
        assert np.median(table["std_error"] / np.abs(table["estimate"] - expected)) < 5


def test_linear_terms_match_exponential_tilt_mle():
    rng = np.random.default_rng(2)
    x = rng.uniform(1, 3, 300)
    y = rng.beta(1, x)

    def compute_loss(coef):
        rates = coef[0] + coef[1] * x
        return np.mean(np.log(np.expm1(rates) / rates) - rates * y)

    expected = optimize.minimize(compute_loss, [-1, -1], method="Nelder-Mead", tol=1e-12).x
    model = sh.HALConditionalDensity(terms="x + y", support=(0, 1)).fit(pd.DataFrame({"x": x}), y)
    table = model.coef_table().set_index("term")
    assert_allclose(table["estimate"][["y", "x:y"]], expected, atol=1e-5)
    assert len(table) == 2


@pytest.mark.slow
def test_mixture_with_fixed_modes_is_not_centered():
    rng = np.random.default_rng(3)
    x = rng.uniform(size=(500, 1))
    y = np.where(rng.random(500) < x[:, 0], 2, -2) + rng.normal(0, 0.3, 500)
    model = sh.HALConditionalDensity(inference=False).fit(x, y)
    assert not model.centered_
    assert_allclose(model.cdf([[0.2], [0.8]], 0), [0.8, 0.2], atol=0.1)


def test_loaded_model_gives_same_intervals_and_flags_extrapolation(default_model, tmp_path):
    default_model.save(tmp_path / "model.npz")
    loaded = sh.load(tmp_path / "model.npz")
    assert_frame_equal(loaded.confint(QUERY_ROWS, 0.5), default_model.confint(QUERY_ROWS, 0.5))
    assert loaded.confint(QUERY_ROWS)["extrapolated"].tolist() == [True, True, False, True]


@pytest.mark.parametrize(
    ("covariates", "y", "params", "message"),
    [
        (X.assign(out=Y), Y, {}, "the outcome 'out' among"),
        (X, 0 * Y, {}, "in every row"),
        (X, Y, {"support": (0, None)}, "outside its support"),
        (X, Y, {"support": (-9, 9), "center": True}, "center=True needs"),
        (X, 2 * X["a"], {}, "exactly"),
    ],
)
def test_invalid_input_raises_input_error(covariates, y, params, message):
    with pytest.raises(sh.InputError, match=message):
        sh.HALConditionalDensity(**params).fit(covariates, y)


@pytest.mark.slow
def test_quantiles_stay_near_the_truth_when_only_the_spread_varies():
    rng = np.random.default_rng(3)
    x = rng.random(500)
    y = stats.t(5, 0, 5 ** np.sin(np.pi * x)).rvs(random_state=rng)
    model = sh.HALConditionalDensity(inference=False).fit(x[:, None], y)
    rows = np.linspace(0.1, 0.9, 9)[:, None]
    levels = [0.1, 0.5, 0.9]
    expected = stats.t(5, 0, 5 ** np.sin(np.pi * rows)).ppf(levels)
    assert np.abs(model.quantile(rows, levels) - expected).max() < 2
