"""The vectorized exponential kernel."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from splinehal.utils.exponential import compute_fast_exp


def test_fast_exp_matches_numpy():
    values = np.linspace(-500, 300, 100_003)
    assert_allclose(compute_fast_exp(values.copy()), np.exp(values), rtol=1e-13)


def test_fast_exp_clips_infinity_and_propagates_nan():
    low, high, missing = compute_fast_exp(np.array([-np.inf, np.inf, np.nan]))
    assert 0 <= low < 1e-200
    assert high == pytest.approx(np.exp(300))
    assert np.isnan(missing)
