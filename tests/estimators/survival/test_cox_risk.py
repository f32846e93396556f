"""The approximate Hessian of the partial likelihood, which groups event times into periods."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

from splinehal.basis.atoms import make_truncated_power_atoms
from splinehal.basis.design.base import Design
from splinehal.basis.terms import Terms, concatenate_terms
from splinehal.estimators.survival.cox_risk import CoxRisk
from splinehal.estimators.survival.events import RiskIntervals
from splinehal.risks.fold_weights import FoldWeights


@pytest.mark.parametrize("n_times", [10, 10**6])
def test_approximate_hessian_is_a_tight_upper_bound_on_the_exact_hessian(n_times):
    rng = np.random.default_rng(3)
    n_rows = 600
    x = rng.uniform(size=n_rows)
    cause_indices = rng.integers(-1, 2, n_rows)
    exit_times = np.ceil(n_times * (1 - np.exp(-rng.exponential(np.exp(-x))))) / n_times
    entry_times = exit_times * rng.uniform(-1, 0.9, n_rows).clip(0)
    intervals = RiskIntervals(entry_times, exit_times, exit_times, cause_indices, n_causes=2)
    risk = CoxRisk(intervals, strata=np.arange(n_rows) % 3)
    design = Design(x[None])
    fold_weights = FoldWeights(np.ones(n_rows))
    atoms = make_truncated_power_atoms(0, 1, np.array([0.2, 0.5, 0.7]))
    terms = concatenate_terms([Terms.from_tensor_product([]), Terms.from_tensor_product([atoms])])
    terms = terms.repeat_for_outputs(risk.unpenalized_outputs)
    eta = np.array([[x, -x]])

    curvature = risk.compute_curvature(eta, fold_weights)
    hessian = curvature.compute_hessian(design, terms)[0]
    exact_curvature = risk.compute_curvature(eta, fold_weights, exact=True)
    exact_hessian = exact_curvature.compute_hessian(design, terms)[0]
    generalized_eigenvalues = linalg.eigvalsh(hessian, exact_hessian)
    assert generalized_eigenvalues.min() > 1 - 1e-9
    assert 1 + 1e-6 < generalized_eigenvalues.max() < 1.1
    assert_allclose(curvature.compute_hessian(design, terms, 3)[0], hessian[3:], atol=1e-14)
