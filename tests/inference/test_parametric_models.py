"""A formula without spline terms is a parametric model, whose intervals match statsmodels."""

import numpy as np
import pytest
import reference
import samples
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.base import clone

import splinehal as sh

ESTIMATE_COLUMNS = ["estimate", "std_error"]
INTERVAL_COLUMNS = ["conf_low", "conf_high"]
STATSMODELS_FAMILIES = {
    "binomial": sm.families.Binomial(),
    "probit": sm.families.Binomial(sm.families.links.Probit()),
    "poisson": sm.families.Poisson(),
}


def make_dataset(family="gaussian"):
    """Return `X` and `y`. The numeric columns have different scales and origins."""
    X, y = samples.make_mixed_dataset(family, 200)
    X["a"] = 20 + 50 * X["a"]
    X["b"] = 3 * X["b"] - 1
    return X, y


def build_design_matrix(X):
    """Return the design matrix of the formula "a + b"."""
    return reference.add_intercept(X["a"], X["b"])


def get_coefficients(model, **options):
    """Return `coef_table(**options)` in the column order of `build_design_matrix`."""
    return model.coef_table(**options).set_index("term").loc[["intercept", "a", "b"]]


def test_coefficients_and_intervals_match_ols_with_hc2():
    X, y = make_dataset()
    design = build_design_matrix(X)
    model = sh.HALRegressor(terms="a + b").fit(X, y)
    ols = sm.OLS(y, design).fit(cov_type="HC2", use_t=True)
    expected = np.c_[ols.params, ols.bse, ols.conf_int(0.1)]
    assert_allclose(get_coefficients(model, level=0.9), expected, rtol=1e-8)

    prediction = ols.get_prediction(design)
    means = prediction.predicted_mean
    expected = np.c_[means, means, prediction.se_mean, prediction.conf_int()]
    assert_allclose(model.confint(X).drop(columns="extrapolated"), expected, atol=1e-9)


@pytest.mark.parametrize(
    "terms",
    ["a + b + a:b", "a + site + flag + a:site", "a + b + flag + a:b + a:flag + b:flag + a:b:flag"],
)
def test_interaction_and_categorical_coefficients_are_in_original_units(terms):
    X, y = make_dataset()
    table = sh.HALRegressor(terms=terms).fit(X, y).coef_table().set_index("term")
    ols = smf.ols(f"y ~ {terms}", X.assign(y=y, flag=X["flag"].astype(int))).fit(cov_type="HC2")
    term_names = [name.replace("T.", "").lower() for name in ols.params.index]
    assert sorted(table.index) == sorted(term_names)
    assert_allclose(table.loc[term_names, ESTIMATE_COLUMNS], np.c_[ols.params, ols.bse], rtol=1e-7)


def test_sampling_weights_match_wls_with_hc2():
    X, y = make_dataset()
    weights = np.random.default_rng(5).uniform(5, 40, len(y))
    table = get_coefficients(sh.HALRegressor(terms="a + b").fit(X, y, weights))
    wls = sm.WLS(y, build_design_matrix(X), weights).fit(cov_type="HC2")
    assert_allclose(table[ESTIMATE_COLUMNS], np.c_[wls.params, wls.bse], rtol=1e-8)


@pytest.mark.parametrize(
    ("variance", "is_clustered"), [("sandwich", False), ("sandwich", True), ("model", False)]
)
@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma", "multinomial"])
def test_frequency_weights_are_equivalent_to_repeated_rows(family, variance, is_clustered):
    X, y = make_dataset(family)
    counts = np.arange(len(y)) % 4
    rows = np.repeat(np.arange(len(y)), counts)
    groups = np.arange(len(y)) // 7 if is_clustered else None
    repeated_groups = rows // 7 if is_clustered else None
    model = samples.make_estimator(
        family, weight_type="frequency", terms="a + b", variance=variance
    )
    weighted_model = clone(model).fit(X, y, counts, groups)
    repeated_model = clone(model).fit(X.iloc[rows], y[rows], groups=repeated_groups)
    assert_allclose(
        weighted_model.coef_table()[INTERVAL_COLUMNS],
        repeated_model.coef_table()[INTERVAL_COLUMNS],
        rtol=1e-7,
    )
    assert_allclose(
        weighted_model.average(X, sample_weight=counts, groups=groups)[INTERVAL_COLUMNS],
        repeated_model.average(X.iloc[rows], groups=repeated_groups)[INTERVAL_COLUMNS],
        rtol=1e-7,
    )


@pytest.mark.parametrize("n_singletons", [0, 10])
def test_clustered_std_errors_match_jackknife(n_singletons):
    """CR3 sums the squared leave-one-cluster-out changes. A singleton cluster uses HC2."""
    X, y = make_dataset()
    design = build_design_matrix(X)
    groups = np.r_[-1 - np.arange(n_singletons), np.arange(len(y) - n_singletons) % 19]
    table = get_coefficients(sh.HALRegressor(terms="a + b").fit(X, y, groups=groups))
    ols = sm.OLS(y, design).fit()
    variances = np.zeros(design.shape[1])
    for group in np.unique(groups):
        is_retained = groups != group
        coef_change = sm.OLS(y[is_retained], design[is_retained]).fit().params - ols.params
        is_singleton = group < 0
        leverage = ols.get_influence().hat_matrix_diag[~is_retained].sum() if is_singleton else 0
        variances += coef_change**2 * (1 - leverage)
    assert_allclose(table["std_error"], np.sqrt(variances), rtol=1e-8)
    critical_values = (table["conf_high"] - table["estimate"]) / table["std_error"]
    assert_allclose(critical_values, stats.t.ppf(0.975, 18), rtol=0.01)


def test_model_variance_matches_ols():
    X, y = make_dataset()
    ols = sm.OLS(y, build_design_matrix(X)).fit()
    table = get_coefficients(sh.HALRegressor(terms="a + b", variance="model").fit(X, y))
    assert_allclose(table, np.c_[ols.params, ols.bse, ols.conf_int()], rtol=1e-8)


@pytest.mark.parametrize("family", STATSMODELS_FAMILIES)
def test_model_variance_matches_glm(family):
    X, y = make_dataset(family)
    design = build_design_matrix(X)
    model = samples.make_estimator(family, terms="a + b", variance="model").fit(X, y)
    glm = sm.GLM(y, design, STATSMODELS_FAMILIES[family]).fit(method="newton", tol=1e-12)
    assert_allclose(get_coefficients(model), np.c_[glm.params, glm.bse, glm.conf_int()], rtol=1e-6)
    exponentiated = get_coefficients(model, exponentiate=True)
    assert_allclose(exponentiated[INTERVAL_COLUMNS], np.exp(glm.conf_int()), rtol=1e-6)

    prediction = glm.get_prediction(design)
    expected = np.c_[prediction.se_mean, prediction.conf_int()]
    assert_allclose(model.confint(X)[["std_error", *INTERVAL_COLUMNS]], expected, rtol=1e-6)


def test_model_variance_with_trials_matches_binomial_glm():
    X, _ = make_dataset()
    rng = np.random.default_rng(5)
    trials = rng.integers(1, 20, len(X))
    y = rng.binomial(trials, special.expit(X["b"]))
    model = sh.HALRegressor(family="binomial", trials="n", terms="a + b", variance="model")
    table = get_coefficients(model.fit(X.assign(n=trials), y))
    glm = sm.GLM(np.c_[y, trials - y], build_design_matrix(X), STATSMODELS_FAMILIES["binomial"])
    assert_allclose(table["std_error"], glm.fit(tol=1e-13).bse, rtol=1e-6)


def test_model_variance_matches_multinomial_logit():
    X, y = make_dataset("multinomial")
    table = sh.HALClassifier(terms="a + b", variance="model").fit(X, y).coef_table()
    table = table.set_index(["term", "class"]).loc[["intercept", "a", "b"]]
    logit = sm.MNLogit(y, build_design_matrix(X)).fit(disp=0, tol=1e-12)
    expected = np.c_[logit.params.ravel(), logit.bse.ravel()]
    assert_allclose(table[ESTIMATE_COLUMNS], expected, rtol=1e-6)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_sandwich_variance_of_integer_outcome_is_maximum_of_hc2_and_model_variance(family):
    X, y = make_dataset(family)
    design = build_design_matrix(X)
    glm = sm.GLM(y, design, STATSMODELS_FAMILIES[family]).fit(tol=1e-13)
    squared_residuals = glm.resid_response**2 / (1 - glm.get_influence().hat_matrix_diag)
    sandwich = glm.cov_params() @ (design.T * squared_residuals) @ design @ glm.cov_params()
    table = get_coefficients(samples.make_estimator(family, terms="a + b").fit(X, y))
    assert_allclose(table["std_error"], np.maximum(sandwich.diagonal() ** 0.5, glm.bse), rtol=1e-6)


def test_fixed_sieve_intervals_match_ols_on_its_design_matrix():
    X, y = samples.make_dataset(n_rows=300)
    model = sh.HALRegressor(method="sieve", order=2, max_degree=1, knots=samples.get_knots(X))
    design = reference.add_intercept(reference.build_grid_design(X, 2, 1, samples.KNOTS))
    prediction = sm.OLS(y, design).fit(cov_type="HC2", use_t=True).get_prediction(design)
    assert_allclose(model.fit(X, y).confint(X)[INTERVAL_COLUMNS], prediction.conf_int(), atol=1e-8)


def test_partially_linear_coefficient_is_close_to_ols_on_true_model():
    X = samples.make_uniform_features(500)
    X["dose"] = 10 * (X["b"] + X["a"] ** 2)
    nonlinear_effect = np.sin(5 * X["a"])
    y = samples.draw_outcome("gaussian", 0.2 * X["dose"] + nonlinear_effect)
    coefficient = sh.HALRegressor(terms="dose + h(a)").fit(X, y).coef_table().iloc[0]
    ols = sm.OLS(y, reference.add_intercept(X["dose"], nonlinear_effect, X["a"], X["a"] ** 2)).fit()
    assert coefficient["term"] == "dose"
    assert abs(coefficient["estimate"] - ols.params[1]) < ols.bse[1] / 2
    assert_allclose(coefficient["std_error"], ols.bse[1], rtol=0.2)
