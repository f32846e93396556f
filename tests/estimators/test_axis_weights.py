"""Frequency weights, duplicate rows and stored sampling weights in densities and hazards."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import splinehal as sh
from splinehal.selection.config import SearchConfig

FAST_PARAMS = {"order": 1, "max_degree": 1, "n_knots": 3, "cv": 2}
QUERY_ROWS = pd.DataFrame({"x": [0.0, 1.0, 2.0]})


def make_table(n_rows, is_discrete):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 3, n_rows) if is_discrete else rng.uniform(0, 2, n_rows)
    y = rng.gamma(4 + x)
    event = rng.random(n_rows) < 0.8
    return pd.DataFrame({"x": x, "y": np.ceil(y) if is_discrete else y, "event": event})


def compute_density_intervals(table, **params):
    model = sh.HALDensity(**FAST_PARAMS, **params).fit(table["y"], sample_weight=table.get("count"))
    return model.confint([3, 5, 7], target="cdf")


def compute_conditional_intervals(table, **params):
    model = sh.HALConditionalDensity(**FAST_PARAMS, center=False, **params)
    return model.fit(table[["x"]], table["y"], table.get("count")).confint(
        QUERY_ROWS, 5, target="cdf"
    )


def compute_hazard_intervals(table, search_config=None, **params):
    y = sh.events(table["y"], table["event"])
    model = sh.HALHazard(**FAST_PARAMS, **params)
    if search_config is not None:
        model.search_config = search_config
    model.fit(table[["x"]], y, table.get("count"))
    return model.confint(QUERY_ROWS, times=5)


@pytest.fixture(
    params=[compute_density_intervals, compute_conditional_intervals, compute_hazard_intervals]
)
def compute_intervals(request):
    return request.param


@pytest.mark.slow
def test_frequency_weights_match_repeated_rows(compute_intervals):
    table = make_table(150, is_discrete=True)
    frequency_table = table.value_counts().reset_index()
    actual = compute_intervals(frequency_table, weight_type="frequency")
    assert_frame_equal(actual, compute_intervals(table), rtol=1e-4)


@pytest.mark.slow
def test_duplicated_table_matches_original(compute_intervals):
    table = make_table(120, is_discrete=False)
    assert_frame_equal(
        compute_intervals(pd.concat([table, table])), compute_intervals(table), rtol=1e-4
    )


def test_large_frequency_weights_are_split_among_folds():
    search_config = SearchConfig(max_repeated_rows=200)
    table = make_table(500, is_discrete=True)
    frequency_table = table.value_counts().reset_index()
    actual = compute_hazard_intervals(frequency_table, search_config, weight_type="frequency")
    expected = compute_hazard_intervals(table, search_config)
    assert (np.abs(actual["prediction"] - expected["prediction"]) < expected["std_error"] / 2).all()
    assert_allclose(actual["std_error"], expected["std_error"], rtol=0.25)


def test_hazard_averages_use_weights_and_groups_of_fit():
    table = make_table(120, is_discrete=False).assign(site=np.arange(120) % 2)
    X = table[["x", "site"]]
    y = sh.events(table["y"], table["event"])
    sampling_params = {
        "sample_weight": np.where(X["x"] > 1.5, 6.0, 1.0),
        "groups": np.arange(120) // 4,
    }
    model = sh.HALHazard(terms="x", strata="site", proportional=True).fit(X, y, **sampling_params)
    assert_frame_equal(model.average(X, times=5), model.average(X, times=5, **sampling_params))
    arguments = X, {"site": 1}, {"site": 0}
    expected = model.contrast(*arguments, times=5, **sampling_params)
    assert_frame_equal(model.contrast(*arguments, times=5), expected)
    with pytest.warns(sh.DataWarning, match="fitted with weights"):
        model.average(X.assign(x=X["x"] / 2), times=5)
    with pytest.raises(sh.InputError, match="another order"):
        model.fit(X, y, pd.Series(sampling_params["sample_weight"])[::-1])
