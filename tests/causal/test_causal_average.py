"""Average effects, against closed forms, statsmodels and simulated data."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from joblib import parallel_config
from scipy.special import expit
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from statsmodels.stats.contingency_tables import Table2x2

import splinehal as sh
from splinehal.causal import OverlapWarning, ate

LINEAR_MODELS = {"outcome_model": LinearRegression(), "treatment_model": LogisticRegression(C=1e3)}


def simulate_confounded(n_rows=600, seed=0, confounding=1.5):
    """The effect is 1 + 2u, so 1 on average."""
    rng = np.random.default_rng(seed)
    u, v = rng.uniform(-1, 1, (2, n_rows))
    propensity = expit(confounding * u)
    a = rng.binomial(1, propensity)
    y = a * (1 + 2 * u) + 3 * u + v + rng.normal(0, 0.5, n_rows)
    return pd.DataFrame({"u": u, "v": v, "a": a, "y": y, "propensity": propensity})


def estimate_effect(data, covariates=("u", "v"), **options):
    return ate(data, "y", "a", covariates, **options).table.iloc[0]


def assert_estimate_near(row, expected, max_std_error):
    assert abs(row["estimate"] - expected) < 3 * row["std_error"] < 3 * max_std_error


def test_unadjusted_effect_is_the_difference_in_means():
    data = simulate_confounded()
    fit = smf.ols("y ~ a", data).fit(cov_type="HC2")
    row = estimate_effect(data, [])
    assert row["estimate"] == pytest.approx(fit.params["a"], rel=1e-3)
    assert row["std_error"] == pytest.approx(fit.bse["a"], rel=0.02)


@pytest.mark.parametrize("scale, name", [("ratio", "riskratio"), ("odds_ratio", "oddsratio")])
def test_ratios_match_a_two_by_two_table(scale, name):
    data = simulate_confounded().assign(y=lambda data: np.where(data["y"] > 0, "yes", "no"))
    table = Table2x2(pd.crosstab(data["a"], data["y"]).to_numpy()[::-1, ::-1])
    row = estimate_effect(data, [], scale=scale)
    assert row["estimate"] == pytest.approx(getattr(table, name), rel=0.005)
    limits = getattr(table, f"{name}_confint")()
    assert [row["conf_low"], row["conf_high"]] == pytest.approx(limits, rel=0.02)


def test_clusters_match_the_cluster_robust_error():
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(60), 10)
    data = pd.DataFrame({"site": site, "a": site % 2})
    data["y"] = rng.normal(size=60)[site] + rng.normal(size=600)
    fit = smf.ols("y ~ a", data).fit(cov_type="cluster", cov_kwds={"groups": site})
    assert estimate_effect(data, [], groups="site")["std_error"] == pytest.approx(
        fit.bse["a"], rel=0.05
    )
    assert estimate_effect(data, [])["std_error"] < fit.bse["a"] / 2


def test_sampling_weights_match_wls_and_frequency_weights_match_repeated_rows():
    data = simulate_confounded().assign(w=lambda data: np.where(data["u"] > 0, 4, 1))
    fit = smf.wls("y ~ a", data, weights=data["w"]).fit(cov_type="HC2")
    row = estimate_effect(data, [], weights="w")
    assert row["estimate"] == pytest.approx(fit.params["a"], rel=0.005)
    assert row["std_error"] == pytest.approx(fit.bse["a"], rel=0.2)
    assert estimate_effect(data, [], weights=7 * data["w"]).tolist() == pytest.approx(row.tolist())
    weighted = estimate_effect(data, [], weights="w", weight_type="frequency")
    repeated = estimate_effect(data.loc[data.index.repeat(data["w"])], [], weight_type="frequency")
    assert weighted.tolist() == pytest.approx(repeated.tolist(), rel=0.02)


@pytest.mark.parametrize("method", ["targeted", "plug-in"])
@pytest.mark.slow
def test_default_models_adjust_for_an_interaction(method):
    rng = np.random.default_rng(0)
    u, v = rng.uniform(-1, 1, (2, 600))
    a = rng.binomial(1, expit(3 * u * v))
    data = pd.DataFrame({"u": u, "v": v, "a": a, "y": a + 5 * u * v + rng.normal(0, 0.5, 600)})
    assert estimate_effect(data, **LINEAR_MODELS)["conf_low"] > 1.5
    assert_estimate_near(estimate_effect(data, method=method), 1, 0.07)


@pytest.mark.parametrize(
    "misspecified", [{"outcome_model": DummyRegressor()}, {"treatment_model": DummyClassifier()}]
)
def test_estimate_is_doubly_robust(misspecified):
    assert_estimate_near(
        estimate_effect(simulate_confounded(4000), **LINEAR_MODELS | misspecified, truncate=0),
        1,
        0.1,
    )


def test_nuisance_predictions_are_out_of_fold():
    data = simulate_confounded().assign(y=np.random.default_rng(1).normal(size=600))
    effect = ate(
        data, "y", "a", ["u", "v"], outcome_model=KNeighborsRegressor(1), treatment_model=0.5
    )
    # The variance is 6 out of fold. In-sample residuals would be zero, for a variance of 2.
    assert effect.influence[0].std() > 2


def test_att_and_atc_average_over_their_target_populations():
    data = simulate_confounded(1500)
    for estimand, level in (("att", 1), ("atc", 0)):
        expected = 1 + 2 * data.loc[data["a"] == level, "u"].mean()
        effect = ate(data, "y", "a", ["u", "v"], estimand=estimand)
        assert_estimate_near(effect.table.iloc[0], expected, 0.07)
        assert effect.means["estimate"][level] == pytest.approx(
            data["y"][data["a"] == level].mean()
        )


def test_rate_ratios_of_three_arms_against_a_chosen_reference():
    rng = np.random.default_rng(0)
    u = rng.uniform(-1, 1, 900)
    arm = np.digitize(u + rng.logistic(size=900), [-0.7, 0.7])
    data = pd.DataFrame({"u": u, "a": np.array(["c", "a", "b"])[arm]})
    data["y"] = rng.poisson(np.exp(1 + u) * np.array([1, 2, 3])[arm])
    effect = ate(data, "y", "a", "u", reference="c", scale="ratio", family="poisson")
    assert effect.table["a"].tolist() == ["a", "b"] and list(effect.propensity) == ["a", "b", "c"]
    for (_, row), expected in zip(effect.table.iterrows(), (2, 3), strict=True):
        assert_estimate_near(row, expected, 0.15)


def test_weighting_corrects_for_outcomes_missing_at_random():
    data = simulate_confounded(3000, confounding=0)
    has_outcome = np.random.default_rng(1).random(3000) < expit(1 - 2.5 * data["a"] * data["u"])
    data["y"] = data["y"].where(has_outcome)
    options = {"outcome_model": DummyRegressor(), "treatment_model": 0.5}
    assert estimate_effect(data.dropna(), **options)["conf_high"] < 0.6
    assert_estimate_near(estimate_effect(data, **options), 1, 0.15)


@pytest.mark.filterwarnings("ignore:Poor overlap")
@pytest.mark.slow
def test_intervals_have_nominal_coverage():
    options = {"outcome_model": LinearRegression(), "treatment_model": "propensity", "cv": 2}
    rows = pd.DataFrame(
        [estimate_effect(simulate_confounded(200, seed), **options) for seed in range(60)]
    )
    assert ((rows["conf_low"] < 1) & (rows["conf_high"] > 1)).mean() >= 0.9
    assert rows["std_error"].mean() == pytest.approx(rows["estimate"].std(), rel=0.2)


def test_diagnostics_match_the_weights_and_the_std_error():
    data = simulate_confounded(3000)
    effect = ate(data, "y", "a", ["u", "v"], **LINEAR_MODELS)
    balance = effect.balance.query("covariate == 'u'")
    assert (balance["before"].abs() > 0.3).all() and (balance["after"].abs() < 0.03).all()
    assert np.abs(effect.propensity[1] - data["propensity"]).max() < 0.05
    weights = 1 / effect.propensity[1][data["a"] == 1]
    effective_size = weights.sum() ** 2 / (weights**2).sum()
    assert effect.overlap["effective_size"][1] == pytest.approx(effective_size)
    assert effect.influence[0].sem() == pytest.approx(effect.table["std_error"][0], rel=0.1)


@pytest.mark.parametrize("covariate", ["region", "v"])
@pytest.mark.slow
def test_untreated_stratum_widens_the_interval(covariate):
    """The effect in that stratum is unidentified. The interval must allow an excess of 3."""
    data = simulate_confounded(1500, confounding=0).assign(region=lambda data: data["v"] > 0.4)
    baseline = estimate_effect(data, ["u", covariate])
    data["y"] -= data["a"] * data["region"] * (1 + 2 * data["u"])
    data["a"] *= ~data["region"]
    with pytest.warns(OverlapWarning, match="unlike any with 'a' at 1"):
        effect = ate(data, "y", "a", ["u", covariate])
    assert effect.overlap["unsupported"].tolist() == pytest.approx([0, 0.3], abs=0.04)
    assert effect.table["conf_high"][0] > 1 + 0.3 * 3 > baseline["conf_high"] + 0.7


def test_arm_without_events_has_a_finite_interval():
    data = pd.DataFrame({"a": np.repeat([0, 1], 100), "y": np.arange(200) < 20})
    effect = ate(data, "y", "a", [], scale="ratio")
    assert 0.03 < effect.means["conf_high"][1] < 0.1
    assert 0 < effect.table["conf_low"][0] < effect.table["conf_high"][0] < 1


def test_result_is_invariant_to_order_units_frame_library_and_n_jobs():
    data = simulate_confounded(300)
    expected = estimate_effect(data).tolist()
    transformed = data.sample(frac=1, random_state=0).assign(u=lambda data: 1e3 * data["u"] + 5)
    polars_frame = pl.DataFrame(transformed.to_dict("list"))
    assert estimate_effect(polars_frame, ["v", "u"]).tolist() == pytest.approx(expected)
    forest = RandomForestClassifier(5, min_samples_leaf=40, random_state=0)
    models = LINEAR_MODELS | {"treatment_model": forest}
    with parallel_config("threading"):
        assert estimate_effect(data, **models, n_jobs=2).equals(estimate_effect(data, **models))


@pytest.mark.slow
def test_nuisance_models_accept_a_singleton_level_and_a_missing_value():
    data = simulate_confounded(200).assign(site=["rare", *["p", "q"] * 99, "p"])
    data.loc[5, "v"] = data.loc[7, "y"] = np.nan
    data["u"] = data["u"].astype(object)
    hal = sh.HALRegressor(terms="a + h(.)", order=1, max_degree=1, n_knots=4, alpha=0.01)
    for model in (hal, LinearRegression(), None):
        row = estimate_effect(
            data, ["u", "v", "site"], outcome_model=model, missing="indicator", cv=2
        )
        assert_estimate_near(row, 1, 0.2)
    used_index = ate(data, "y", "a", ["u", "v"], missing="drop", **LINEAR_MODELS).influence.index
    assert used_index.equals(data.index.drop(5))


@pytest.mark.parametrize(
    "columns, options, message",
    [
        ({"a": 1}, {}, "treatment 'a' is 1 in every row"),
        ({"y": np.nan}, {}, "outcome 'y' is missing in every row"),
        ({}, {"covariates": ["u", "a"]}, "'a' is given as both treatment and covariates"),
        ({}, {"covariates": ["y"]}, "'y' is given as both outcome and covariates"),
        ({}, {"covariates": ["age"]}, "no column 'age' for covariates"),
        ({}, {"covariates": None}, "covariates takes names"),
        ({"u": [0, 1, np.nan] * 20}, {}, "covariate 'u' is missing in rows 2, 5.*missing='drop'"),
        ({"a": [0, 1, None] * 20}, {"missing": "indicator"}, "treatment 'a' is missing"),
        ({"a": np.arange(60)}, {}, "use dose_response"),
        ({"a": np.arange(60) == 0}, {}, "Too few rows .* at True"),
        ({"y": ["x", "y", "z"] * 20}, {}, "outcome 'y' must hold numbers"),
        ({"w": [0, 1] * 30, "y": [1, 2, 3, np.inf] * 15}, {"weights": "w"}, "inf.* rows 3, 7"),
        ({"w": -1}, {"weights": "w"}, "^weight is negative"),
        ({}, {"reference": 2}, "reference=2 is not a level"),
        ({}, {"scale": "odds_ratio"}, "needs a binary outcome"),
        ({"y": -np.arange(60)}, {"scale": "ratio"}, "needs positive means"),
        ({}, {"family": "poisson"}, "outcome 'y' is negative"),
        ({}, {"treatment_model": 1.5}, "not a probability"),
        ({}, {"treatment_model": 0}, "zero for the treatment that was received"),
        ({}, {"treatment_model": LinearRegression()}, "classifier that has predict_proba"),
        ({}, {"outcome_model": LogisticRegression()}, "must be a regressor"),
        ({}, {"method": "plug-in", "outcome_model": LinearRegression()}, "undersmooths a HAL"),
        ({}, {"truncate": 0.6}, "truncate must be"),
        ({}, {"times": 3}, "times applies to a survival outcome"),
    ],
)
def test_invalid_input_raises(columns, options, message):
    with pytest.raises(sh.InputError, match=message):
        estimate_effect(simulate_confounded(60).assign(**columns), **options)


def test_few_clusters_have_the_jackknife_error():
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(8), 10)
    data = pd.DataFrame({"site": site, "a": site % 2, "y": rng.normal(size=8)[site]})
    cluster_means = data.groupby("site").mean()
    expected = smf.ols("y ~ a", cluster_means).fit(cov_type="HC3").bse["a"]
    options = {"groups": "site", "outcome_model": DummyRegressor(strategy="constant", constant=0)}
    assert estimate_effect(data, [], **options)["std_error"] == pytest.approx(expected, rel=0.02)
