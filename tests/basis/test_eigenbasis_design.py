"""Above `MAX_STORED_VALUES`, eigenbasis functions are evaluated on demand instead of stored."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import splinehal as sh
from splinehal.basis.design import eigenbasis


@pytest.mark.slow
def test_on_demand_evaluation_matches_stored_values(monkeypatch):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.random(300), "b": rng.random(300), "c": np.resize(list("xyz"), 300)})
    y = np.sin(4 * X["a"]) * (1 + X["b"]) + rng.normal(0, 0.5 + X["b"])
    expected = sh.HALRegressor().fit(X, y).confint(X)
    monkeypatch.setattr(eigenbasis, "MAX_STORED_VALUES", 0)
    assert_frame_equal(sh.HALRegressor().fit(X, y).confint(X), expected)
