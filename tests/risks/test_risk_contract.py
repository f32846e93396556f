"""Contract tests of the regression and multinomial risks, for every registered family."""

from dataclasses import dataclass

import numpy as np
import pytest
import reference
import samples
from numpy.testing import assert_allclose
from scipy import optimize, special

from splinehal.basis.design.base import Design
from splinehal.basis.evaluation import RIGHT_POWER
from splinehal.basis.terms import Terms, concatenate_terms, make_atoms
from splinehal.risks.families import FAMILIES, Family
from splinehal.risks.fold_weights import FoldWeights
from splinehal.risks.multinomial import MultinomialRisk
from splinehal.risks.regression import RegressionRisk

N_ROWS = 60
N_CLASSES = 3
KNOTS = [0.0, 0.4, 0.7]
ALL_ROWS = slice(None)


@dataclass
class FamilyCase:
    """A data set with one feature `x`, and an outcome `y` of the family `name`."""

    name: str
    x: np.ndarray
    y: np.ndarray
    offset: np.ndarray
    weights: np.ndarray

    @property
    def n_outputs(self):
        return self.build_risk().n_outputs

    def build_risk(self, rows=ALL_ROWS):
        if self.name == "multinomial":
            return MultinomialRisk(self.y[rows], N_CLASSES)
        family = samples.FAMILIES.get(self.name)
        if not isinstance(family, Family):
            family = FAMILIES[self.name]
        return RegressionRisk(family, self.y[rows].astype(float), self.offset[rows])

    def build_design(self, rows=ALL_ROWS):
        return Design(self.x[None, rows])

    def build_terms(self):
        """Return the intercept and the hinges at `KNOTS`, for each output."""
        hinges = Terms.from_tensor_product([make_atoms(0, RIGHT_POWER, 1, KNOTS)])
        terms = concatenate_terms([Terms.from_tensor_product([]), hinges])
        return terms.repeat_for_outputs(np.arange(self.n_outputs))

    def build_reference_terms(self):
        """Return the values of `build_terms`, of shape `(n_terms, n_outputs, n_rows)`."""
        matrix = reference.add_intercept(
            reference.evaluate_hinge(self.x[:, None], np.array(KNOTS), 1)
        ).T
        term_values = np.einsum("tn,jk->tjkn", matrix, np.eye(self.n_outputs))
        return term_values.reshape(-1, self.n_outputs, N_ROWS)

    def compute_reference_losses(self, eta):
        """Return the loss of each row at `eta`, of shape `(n_outputs, n_rows)`."""
        if self.name == "multinomial":
            return -special.log_softmax(eta, axis=0)[self.y, np.arange(N_ROWS)]
        return samples.LOSSES[self.name](self.y, eta[0] + self.offset)

    def draw_eta(self, seed=0):
        return np.random.default_rng(seed).normal(0, 0.7, (1, self.n_outputs, N_ROWS))

    def compute_loss(self, eta, fold_weights, rows=ALL_ROWS):
        """Return the risk of `rows` in each fold."""
        return self.build_risk(rows).compute_loss_and_residuals(eta, fold_weights)[0]

    def compute_hessians(self, eta, fold_weights, rows=ALL_ROWS, exact=False, start=0):
        """Return the Hessian of the risk of `rows` in each fold, for `build_terms`."""
        curvature = self.build_risk(rows).compute_curvature(eta, fold_weights, exact)
        return curvature.compute_hessian(self.build_design(rows), self.build_terms(), start)


@pytest.fixture(params=[*FAMILIES, "multinomial"])
def case(request):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=N_ROWS)
    y = samples.draw_outcome(request.param, np.sin(5 * x))
    offset = rng.normal(0, 0.2, N_ROWS)
    weights = rng.uniform(0.2, 3, N_ROWS)
    return FamilyCase(request.param, x, y, offset, weights)


def test_risk_is_the_weighted_mean_loss_up_to_a_constant(case):
    etas = [case.draw_eta(seed) for seed in (0, 1)]
    values = [case.compute_loss(eta, FoldWeights(case.weights))[0] for eta in etas]
    losses = [case.compute_reference_losses(eta[0]) for eta in etas]
    assert_allclose(values[0] - values[1], np.average(losses[0] - losses[1], weights=case.weights))
    assert min(values) >= 0


def test_residuals_match_finite_differences(case):
    fold_weights = FoldWeights(case.weights)
    eta = case.draw_eta()
    steps = 1e-6 * np.eye(eta.size).reshape(-1, *eta.shape)
    differences = [
        case.compute_loss(eta + step, fold_weights) - case.compute_loss(eta - step, fold_weights)
        for step in steps
    ]
    _, residuals = case.build_risk().compute_loss_and_residuals(eta, fold_weights)
    assert_allclose(-residuals.ravel(), np.ravel(differences) / 2e-6, atol=1e-8)


def test_hessian_matches_finite_differences(case):
    risk = case.build_risk()
    fold_weights = FoldWeights(case.weights)
    eta = case.draw_eta()
    term_values = case.build_reference_terms()

    def compute_gradient(eta):
        _, residuals = risk.compute_loss_and_residuals(eta, fold_weights)
        return -np.tensordot(term_values, residuals[0])

    expected = [
        (compute_gradient(eta + step) - compute_gradient(eta - step)) / 2e-6
        for step in 1e-6 * term_values
    ]
    assert_allclose(case.compute_hessians(eta, fold_weights, exact=True)[0], expected, atol=1e-8)
    trailing_rows = case.compute_hessians(eta, fold_weights, exact=True, start=2)[0]
    assert_allclose(trailing_rows, expected[2:], atol=1e-8)
    inflated_hessian = case.compute_hessians(eta, fold_weights)[0]
    assert np.linalg.eigvalsh(inflated_hessian - expected).min() > -1e-8
    hessian_at_other_eta = case.compute_hessians(case.draw_eta(1), fold_weights, exact=True)[0]
    assert np.allclose(hessian_at_other_eta, expected) == risk.is_quadratic


def test_row_scores_decompose_the_gradient_and_hessian(case):
    fold_weights = FoldWeights(case.weights)
    eta = case.draw_eta()
    compute_row_scores = case.build_risk().build_row_scores(
        case.build_design(), case.build_terms(), eta, fold_weights
    )
    scores, hessian_factors = compute_row_scores(np.arange(N_ROWS))
    differences = [
        case.compute_reference_losses(eta[0] - step) - case.compute_reference_losses(eta[0] + step)
        for step in 1e-6 * case.build_reference_terms()
    ]
    expected_scores = np.array(differences) / 2e-6 * case.weights / case.weights.sum()
    assert_allclose(scores, expected_scores, atol=1e-8)
    hessian = case.compute_hessians(eta, fold_weights, exact=True)[0]
    assert_allclose(np.einsum("kpn,kqn->pq", hessian_factors, hessian_factors), hessian, atol=1e-12)


def test_integer_weights_equal_repeated_rows(case):
    def compute_statistics(rows, weights):
        eta = case.draw_eta()[..., rows]
        fold_weights = FoldWeights(weights)
        loss = case.compute_loss(eta, fold_weights, rows)
        dispersion = case.build_risk(rows).estimate_dispersion(eta, fold_weights)
        hessian = case.compute_hessians(eta, fold_weights, rows)[0]
        return np.r_[loss, dispersion, hessian.ravel()]

    counts = np.arange(N_ROWS) % 4
    weighted = compute_statistics(np.arange(N_ROWS), counts.astype(float))
    repeated = compute_statistics(np.repeat(np.arange(N_ROWS), counts), np.ones(counts.sum()))
    assert_allclose(weighted, repeated, atol=1e-12)


def test_batched_folds_match_the_risks_of_their_rows(case):
    train_masks = np.arange(N_ROWS) % 3 != np.arange(3)[:, None]
    train = FoldWeights(case.weights, train_masks)
    test = FoldWeights(case.weights, ~train_masks)
    eta = case.draw_eta()
    batched_eta = np.repeat(eta, 3, axis=0)
    losses = case.compute_loss(batched_eta, train)
    hessians = case.compute_hessians(batched_eta, train)
    validation_losses, _ = case.build_risk().compute_validation_loss(batched_eta, train, test)
    for fold_index, is_train in enumerate(train_masks):
        train_arguments = (eta[..., is_train], FoldWeights(case.weights[is_train]), is_train)
        test_arguments = (eta[..., ~is_train], FoldWeights(case.weights[~is_train]), ~is_train)
        assert_allclose(losses[fold_index], case.compute_loss(*train_arguments)[0])
        expected_hessian = case.compute_hessians(*train_arguments)[0]
        assert_allclose(hessians[fold_index], expected_hessian, atol=1e-12)
        assert_allclose(validation_losses[fold_index], case.compute_loss(*test_arguments)[0])


def test_risk_and_derivatives_are_finite_at_extreme_eta(case):
    fold_weights = FoldWeights(case.weights)
    eta = 1e4 * case.draw_eta()
    loss, residuals = case.build_risk().compute_loss_and_residuals(eta, fold_weights)
    assert np.isfinite(loss).all()
    assert np.isfinite(residuals).all()
    assert np.isfinite(case.compute_hessians(eta, fold_weights)).all()


def test_intercept_only_fit_minimizes_the_loss(case):
    X = case.x[:, None]
    model = samples.make_estimator(case.name, terms="1").fit(X, case.y, case.weights)
    if case.name == "multinomial":
        class_frequencies = np.bincount(case.y, case.weights) / case.weights.sum()
        assert_allclose(model.predict_proba(X[:1])[0], class_frequencies)
    else:
        expected_intercept = optimize.brentq(
            lambda eta: case.weights @ samples.compute_loss_gradient(case.name, case.y, eta), -3, 3
        )
        assert_allclose(
            samples.apply_link(case.name, model.predict(X)), expected_intercept, atol=1e-7
        )
