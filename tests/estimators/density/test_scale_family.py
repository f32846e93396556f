"""The loss of the scale is that of Student's t distribution."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from splinehal.estimators.density.scale_family import StudentScale


def test_student_scale_matches_scipy_log_density_and_its_derivatives():
    family = StudentScale()
    y = np.array([1e-3, 0.5, 2, 1e4])
    eta = np.array([0.3, -1, 0.7, 2])

    def compute_loss(eta):
        return stats.t.logpdf(y, 4, scale=y) - stats.t.logpdf(y, 4, scale=np.exp(eta))

    step = 1e-3
    lower, center, upper = (compute_loss(eta + shift) for shift in (-step, 0, step))
    assert_allclose(family.loss(y, eta), center)
    assert_allclose(family.gradient(y, eta), (upper - lower) / (2 * step), atol=1e-5)
    assert_allclose(family.curvature(y, eta), (upper - 2 * center + lower) / step**2, atol=1e-5)
