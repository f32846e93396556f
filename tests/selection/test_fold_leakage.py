"""In densities, hazards and spectra, a fold's fit does not depend on its test rows' outcomes."""

from typing import NamedTuple

import numpy as np
import pytest
import samples

import splinehal as sh
from splinehal.selection.search import CandidateSearch

# Two identical candidates force cross-validation of an otherwise fixed model.
FIXED_PARAMS = {"order": [1, 1], "max_degree": 2, "n_knots": 3, "alpha": 0.002, "inference": False}


class FoldFits(NamedTuple):
    # Shape (n_folds, n_rows).
    test_masks: np.ndarray
    # Each fold's spline at the rows of the design, with shape (n_folds, n_outputs, n_rows).
    etas: np.ndarray


@pytest.fixture
def record_fold_fits(monkeypatch):
    """Return a function that fits an estimator and returns the `FoldFits` of its first search."""
    searches = []
    evaluate_candidate = CandidateSearch.evaluate_candidate

    def record_search(search, *args, **kwargs):
        searches.append(search)
        return evaluate_candidate(search, *args, **kwargs)

    def fit_and_record(estimator, *fit_args):
        searches.clear()
        estimator.fit(*fit_args)
        problem = searches[0].problem
        splines = searches[0].best_candidate.cv_result.splines
        etas = [problem.design.evaluate(spline) for spline in splines]
        return FoldFits(problem.folds.test.masks, np.array(etas))

    monkeypatch.setattr(CandidateSearch, "evaluate_candidate", record_search)
    return fit_and_record


def assert_only_other_folds_change(original, perturbed, fold_index):
    assert (original.test_masks == perturbed.test_masks).all()
    changes = np.abs(perturbed.etas - original.etas).mean(axis=(1, 2))
    assert changes[fold_index] < 0.1 * np.delete(changes, fold_index).mean()


@pytest.mark.parametrize("model_name", ["hazard", "cox", "conditional", "joint"])
@pytest.mark.slow
def test_permuting_test_outcomes_does_not_change_fit_of_their_fold(model_name, record_fold_fits):
    """A permutation preserves the outcome's distribution, and therefore the knots on its axis."""
    X, y = samples.make_dataset(n_rows=200)

    def fit_folds(outcome):
        if model_name == "joint":
            return record_fold_fits(sh.HALDensity(**FIXED_PARAMS), X.assign(b=outcome))
        if model_name == "conditional":
            return record_fold_fits(sh.HALConditionalDensity(**FIXED_PARAMS), X, outcome)
        model = sh.HALHazard(proportional=model_name == "cox", **FIXED_PARAMS)
        return record_fold_fits(model, X, sh.events(np.exp(outcome)))

    original = fit_folds(y)
    test_rows = np.flatnonzero(original.test_masks[0])
    y_permuted = y.copy()
    y_permuted[test_rows] = y[test_rows[::-1]]
    assert_only_other_folds_change(original, fit_folds(y_permuted), fold_index=0)


def test_scaling_test_ordinates_does_not_change_spectrum_of_their_fold(record_fold_fits):
    series = np.random.default_rng(0).normal(size=401)
    original = record_fold_fits(sh.HALSpectrum(**FIXED_PARAMS), series)
    fourier_coefficients = np.fft.rfft(series)
    fourier_coefficients[1:][original.test_masks[0]] *= 0.3
    perturbed_series = np.fft.irfft(fourier_coefficients, len(series))
    perturbed = record_fold_fits(sh.HALSpectrum(**FIXED_PARAMS), perturbed_series)
    assert_only_other_folds_change(original, perturbed, fold_index=0)
