"""`max_time`, on a clock that advances by one second whenever the limit is polled."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from samples import make_dataset

import splinehal as sh
from splinehal.selection.config import SearchConfig
from splinehal.utils import time_limit


@pytest.fixture
def clock(monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(time_limit, "time", SimpleNamespace(monotonic=lambda: next(ticks)))
    return ticks


@pytest.mark.parametrize("min_boosting_rows", [100, 5000])
def test_search_stops_with_the_best_model_so_far(clock, min_boosting_rows):
    X, y = make_dataset(n_rows=200)
    model = sh.HALRegressor(max_time=10)
    model.search_config = SearchConfig(min_boosting_rows=min_boosting_rows)
    results = model.fit(X, y).cv_results_
    assert "stopped at the time limit" in results["status"].tolist()
    assert results.set_index("basis").loc["smooth", "status"] == "dropped"
    assert next(clock) < 20
    assert "stopped at its time limit" in " ".join(model.summary().to_text().split())
    assert model.score(X, y) > 0.3
    assert np.isfinite(model.confint(X)["std_error"]).all()


def test_ample_time_changes_nothing(clock):
    X, y = make_dataset()
    fits = [sh.HALRegressor(max_time=limit, inference=False).fit(X, y) for limit in (None, 1e6)]
    np.testing.assert_array_equal(fits[0].predict(X), fits[1].predict(X))


@pytest.mark.parametrize("max_time", [0, -1, np.nan, "60", True])
def test_invalid_limit_is_rejected(max_time):
    with pytest.raises(sh.InputError, match="max_time must be a positive number of seconds"):
        sh.HALRegressor(max_time=max_time).fit(*make_dataset())
