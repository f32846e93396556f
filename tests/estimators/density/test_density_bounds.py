"""A density has no mass beyond a value at which the data accumulate, and no false bound."""

import numpy as np
import pandas as pd
import pytest
from command_line import FAST_FIT_FLAGS, parse_csv_output

import splinehal as sh
from splinehal.estimators.density.bounds import detect_bounds

N_ROWS = 300
RNG = np.random.default_rng(0)
X = pd.DataFrame({"age": RNG.normal(size=N_ROWS)})
COSTS = np.where(RNG.random(N_ROWS) < 0.4, 0, RNG.gamma(2, 100, N_ROWS))
SCORES = np.round(88 + 8 * X["age"] + RNG.normal(0, 8, N_ROWS)).clip(upper=100).to_numpy()
FIXED_PARAMS = {"order": 1, "max_degree": 1, "n_knots": 4, "alpha": 1e-3, "inference": False}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (COSTS, (0, np.inf)),
        (SCORES, (-np.inf, 100)),
        (RNG.normal(size=N_ROWS).clip(-1, 1.5), (-1, 1.5)),
        (RNG.poisson(1, N_ROWS), (0, np.inf)),
    ],
)
def test_detected_bounds_are_equivariant_to_units_and_row_order(values, expected):
    counts = np.ones(N_ROWS)
    assert detect_bounds(values, counts) == expected
    assert detect_bounds(*np.unique(values, return_counts=True)) == expected
    low, high = detect_bounds(7 - 0.1 * values[::-1], counts)
    assert (high, low) == pytest.approx(7 - 0.1 * np.array(expected))


@pytest.mark.parametrize("n_rows", [100, 5000])
@pytest.mark.parametrize("scale", [0.6, 1.5, 10])
def test_rounded_unbounded_samples_rarely_get_a_bound(scale, n_rows):
    rng = np.random.default_rng(1)
    samples = np.round(rng.normal(rng.random((100, 1)), scale, (100, n_rows)))
    assert np.isfinite([detect_bounds(sample, np.ones(n_rows)) for sample in samples]).mean() < 0.02


def test_ties_within_a_cluster_are_not_a_bound():
    values = np.sort(X["age"][:30])
    cluster_sizes = np.r_[40, np.full(29, 3)]
    model = sh.HALDensity(**FIXED_PARAMS).fit(
        values.repeat(cluster_sizes), groups=np.arange(30).repeat(cluster_sizes)
    )
    assert model.support_ == {"x0": (-np.inf, np.inf)}


@pytest.mark.parametrize("other_columns", [[], ["age"], ["age", "noise"]])
def test_joint_and_chained_densities_stay_within_bounds(other_columns):
    table = X.assign(cost=COSTS, score=SCORES, noise=np.roll(X["age"], 1))
    table = table[["cost", "score", *other_columns]]
    model = sh.HALDensity(**FIXED_PARAMS).fit(table)
    draws = model.sample(1000, random_state=0)
    assert draws[:, 0].min() >= 0
    assert draws[:, 1].max() <= 100
    assert not model.pdf(table[:2].assign(cost=[-1e-6, 50], score=[90, 100.001])).any()
    assert np.isfinite(model.score(table))


def test_conditional_density_and_marks_stay_within_bounds():
    model = sh.HALConditionalDensity(order=1, max_degree=1, cv=2, inference=False).fit(X, SCORES)
    assert model.support_ == (-np.inf, 100)
    assert (model.cdf(X, 100) == 1).all()
    assert model.cdf(X, 99.5).mean() == pytest.approx(np.mean(SCORES < 100), abs=0.05)
    y = sh.events(np.exp(X["age"][:30]), mark=COSTS[:30])
    mark_density = sh.HALHazard(**FIXED_PARAMS, cv=2).fit(None, y).mark_density_
    assert mark_density.cdf(pd.DataFrame({"time": [1.0]}), -1e-6) == 0


def test_explicit_unbounded_support_disables_detection():
    assert sh.HALDensity(**FIXED_PARAMS, support=(None, None)).fit(COSTS).cdf([-1e-6]) > 0.1


def test_command_reports_a_detected_bound(run, table):
    pd.DataFrame({"cost": COSTS}).to_csv("data.csv", index=False)
    result = run(f"density data.csv --model m.npz {FAST_FIT_FLAGS}")
    assert "0 as the lower bound of 'cost'" in result.out + result.err
    assert parse_csv_output(run("predict m.npz --target cdf --at -0.001"))["prediction"].item() == 0
    result = run(f"density data.csv --model unbounded.npz {FAST_FIT_FLAGS} --support ,")
    assert result.status == 0
    assert "lower bound" not in result.out + result.err
    assert sh.load("unbounded.npz").support_ == {"cost": (-np.inf, np.inf)}
