"""Contract tests of the risks that integrate over an axis or couple their rows."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

from splinehal.basis.atoms import make_truncated_power_atoms
from splinehal.basis.design.base import Design
from splinehal.basis.design.nodes import NodeDesign
from splinehal.basis.terms import Spline, Terms, concatenate_terms
from splinehal.data.axes import Axis
from splinehal.estimators.density.conditional_risk import ConditionalDensityRisk
from splinehal.estimators.density.risk import DensityRisk
from splinehal.estimators.survival.baseline_risk import BaselineRisk
from splinehal.estimators.survival.cox_risk import CoxRisk
from splinehal.estimators.survival.events import RiskIntervals
from splinehal.estimators.survival.risk import HazardRisk
from splinehal.risks.base import Risk
from splinehal.risks.fold_weights import FoldWeights
from splinehal.risks.quadrature import Quadrature

N_ROWS = 40
EDGES = np.array([0, 0.2, 0.5, 0.7, 1])
COVARIATE = 0
AXIS_VARIABLE = 1

RNG = np.random.default_rng(0)
X = RNG.uniform(size=N_ROWS)
WEIGHTS = RNG.uniform(0.2, 3, N_ROWS)
# The exit times are also the outcomes of the densities.
EXIT = RNG.integers(1, 21, N_ROWS) / 20
ENTRY = RNG.integers(0, 10, N_ROWS) / 10 * EXIT * (RNG.random(N_ROWS) < 0.5)
INTERVALS = RiskIntervals(ENTRY, EXIT, EXIT, RNG.integers(-1, 2, N_ROWS), n_causes=2)
OFFSET = RNG.normal(size=(2, N_ROWS))
STRATA = np.arange(N_ROWS) % 2
TRAIN_MASKS = np.arange(N_ROWS) % 3 != np.arange(3)[:, None]


class RiskEvaluation(NamedTuple):
    """The linear predictor, the risk and its gradient in the coefficients, by fold."""

    eta: np.ndarray
    values: np.ndarray
    gradients: np.ndarray


class RiskCase(NamedTuple):
    """A risk, its design, and a spline at which to evaluate it."""

    risk: Risk
    design: Design
    spline: Spline

    def evaluate(self, fold_weights, coef_step=0):
        coef = np.tile(self.spline.coef + coef_step, (len(fold_weights), 1))
        eta = self.design.matvec(self.spline.terms, coef, self.risk.n_outputs)
        values, residuals = self.risk.compute_loss_and_residuals(eta, fold_weights)
        return RiskEvaluation(eta, values, -self.design.rmatvec(self.spline.terms, residuals))


def make_quadrature(variable=AXIS_VARIABLE):
    return Quadrature(Axis(variable, EDGES, EDGES), n_nodes_per_cell=5)


def make_node_design(covariate):
    return NodeDesign(np.array([covariate, EXIT]), {AXIS_VARIABLE: make_quadrature().scaled_nodes})


def build_case(name, **risk_options):
    """Return the risk `name`, with a random spline in the terms that it identifies."""
    covariate_atoms = make_truncated_power_atoms(COVARIATE, 1, EDGES[1:-1])
    axis_atoms = make_truncated_power_atoms(AXIS_VARIABLE, 1, EDGES[1:-1])
    interaction = [covariate_atoms[:2], axis_atoms[:3]]
    components = [[covariate_atoms], [axis_atoms], interaction]
    design = make_node_design(X)
    if name == "density":
        risk = DensityRisk([make_quadrature(COVARIATE), make_quadrature()], design.values)
        design = risk.design
    elif name == "conditional":
        risk = ConditionalDensityRisk(make_quadrature(), EXIT, log_scales=X)
        components = [[axis_atoms], interaction]
    elif name == "baseline":
        values = np.array([STRATA / 2, EXIT])
        risk = BaselineRisk(
            make_quadrature().axis, INTERVALS, OFFSET, STRATA, values, **risk_options
        )
        design = risk.design
        components = [[covariate_atoms[:1]], [axis_atoms], [covariate_atoms[:1], axis_atoms[:3]]]
    elif name == "hazard":
        risk = HazardRisk(make_quadrature(), INTERVALS)
    else:
        risk = CoxRisk(INTERVALS, STRATA)
        design = Design(X[None])
        components = [[covariate_atoms]]
    # The empty product is the intercept.
    products = [Terms.from_tensor_product(atom_sets) for atom_sets in ([], *components)]
    terms = concatenate_terms(products).repeat_for_outputs(risk.unpenalized_outputs)
    coef = np.random.default_rng(1).normal(0, 0.7, len(terms))
    return RiskCase(risk, design, Spline(terms, coef))


@pytest.fixture(params=["density", "conditional", "hazard", "baseline", "cox"])
def case(request):
    return build_case(request.param)


def compute_log_likelihood(case, row):
    """Compute one row's log-likelihood, in a conditional density or a hazard, with scipy's quad."""

    def compute_eta(axis_value):
        design = Design(np.array([[X[row]], [axis_value]]))
        return design.evaluate(case.spline, case.risk.n_outputs)[:, 0]

    def integrate_exp_eta(low, high):
        return integrate.quad(lambda t: np.exp(compute_eta(t)).sum(), low, high, points=EDGES)[0]

    if isinstance(case.risk, ConditionalDensityRisk):
        return compute_eta(EXIT[row])[0] - np.log(integrate_exp_eta(0, 1))
    cause_index = INTERVALS.cause_indices[row]
    log_hazard = compute_eta(EXIT[row])[cause_index] if cause_index >= 0 else 0
    return log_hazard - integrate_exp_eta(ENTRY[row], EXIT[row])


@pytest.mark.parametrize("name", ["conditional", "hazard"])
def test_risk_matches_adaptive_quadrature(name):
    case = build_case(name)
    log_likelihoods = [compute_log_likelihood(case, row) for row in range(N_ROWS)]
    log_scales = X if name == "conditional" else 0
    expected = np.average(log_scales - np.array(log_likelihoods), weights=WEIGHTS)
    assert_allclose(case.evaluate(FoldWeights(WEIGHTS)).values, expected, rtol=1e-9)


def test_gradient_and_hessian_match_finite_differences(case):
    risk, design, spline = case
    fold_weights = FoldWeights(WEIGHTS)
    expected_gradient = np.empty(len(spline.coef))
    expected_hessian = np.empty((len(spline.coef), len(spline.coef)))
    for index, coef_step in enumerate(1e-5 * np.eye(len(spline.coef))):
        forward = case.evaluate(fold_weights, coef_step)
        backward = case.evaluate(fold_weights, -coef_step)
        expected_gradient[index] = (forward.values[0] - backward.values[0]) / 2e-5
        expected_hessian[index] = (forward.gradients[0] - backward.gradients[0]) / 2e-5
    evaluation = case.evaluate(fold_weights)
    assert_allclose(evaluation.gradients[0], expected_gradient, atol=1e-8)

    curvature = risk.compute_curvature(evaluation.eta, fold_weights, exact=True)
    hessian = curvature.compute_hessian(design, spline.terms)[0]
    is_nonconstant = spline.terms.degrees > 0
    nonconstant_block = np.ix_(is_nonconstant, is_nonconstant)
    # A hazard's curvature is approximate in the partial cells at both ends of a risk interval.
    tolerance = 1e-3 if isinstance(risk, HazardRisk) else 1e-8
    assert_allclose(hessian[nonconstant_block], expected_hessian[nonconstant_block], atol=tolerance)
    assert_allclose(curvature.compute_hessian(design, spline.terms, 5)[0], hessian[5:], atol=1e-14)
    assert np.linalg.eigvalsh(hessian).min() > 0


def test_pooled_baseline_risk_matches_the_row_level_hazard_risk():
    pooled_case = build_case("baseline", steps_per_cell=1000)
    hazard_risk = HazardRisk(make_quadrature(), INTERVALS, OFFSET)
    row_level_case = RiskCase(hazard_risk, make_node_design(STRATA / 2), pooled_case.spline)
    fold_weights = FoldWeights(WEIGHTS, TRAIN_MASKS)
    actual = pooled_case.evaluate(fold_weights)
    expected = row_level_case.evaluate(fold_weights)
    assert_allclose(actual.values, expected.values, atol=5e-4)
    assert_allclose(actual.gradients, expected.gradients, atol=5e-4)


@pytest.mark.parametrize("name", ["conditional", "hazard", "cox"])
def test_select_rows_equals_zero_weight_on_the_other_rows(name):
    case = build_case(name)
    rows = np.flatnonzero(TRAIN_MASKS[0])
    subset_design = case.design.with_values(case.design.values[:, rows])
    subset_case = RiskCase(case.risk.select_rows(rows), subset_design, case.spline)
    expected = case.evaluate(FoldWeights(WEIGHTS * TRAIN_MASKS[0]))
    actual = subset_case.evaluate(FoldWeights(WEIGHTS[rows]))
    assert_allclose(actual.values, expected.values, atol=1e-12)
    assert_allclose(actual.gradients, expected.gradients, atol=1e-12)


def test_batched_folds_match_separate_evaluations(case):
    batched = case.evaluate(FoldWeights(WEIGHTS, TRAIN_MASKS))
    for mask, value, gradient in zip(TRAIN_MASKS, batched.values, batched.gradients, strict=True):
        expected = case.evaluate(FoldWeights(WEIGHTS * mask))
        assert_allclose([value, *gradient], [*expected.values, *expected.gradients[0]], atol=1e-12)


def test_row_scores_sum_to_the_negative_gradient(case):
    risk, design, spline = case
    fold_weights = FoldWeights(WEIGHTS)
    evaluation = case.evaluate(fold_weights)
    compute_row_scores = risk.build_row_scores(design, spline.terms, evaluation.eta, fold_weights)
    scores, _ = compute_row_scores(np.arange(N_ROWS))
    assert_allclose(scores.sum(axis=1), -evaluation.gradients[0], atol=1e-12)


def test_validation_residuals_are_the_negative_gradient_of_the_validation_loss(case):
    train = FoldWeights(WEIGHTS, TRAIN_MASKS)
    test = FoldWeights(WEIGHTS, ~TRAIN_MASKS)
    eta = case.evaluate(train).eta
    step = 1e-6 * np.random.default_rng(2).normal(size=eta.shape)
    forward_loss, _ = case.risk.compute_validation_loss(eta + step, train, test)
    backward_loss, _ = case.risk.compute_validation_loss(eta - step, train, test)
    _, residuals = case.risk.compute_validation_loss(eta, train, test)
    expected = -(residuals * step).sum(axis=(1, 2))
    assert_allclose((forward_loss - backward_loss) / 2, expected, rtol=1e-5)
