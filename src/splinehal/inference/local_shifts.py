"""The posterior of the shifts in a log mean that counts reveal, but that a fit lacks.

The shift is a hidden Markov chain over consecutive cells. It is constant on intervals of geometric
length, and on each it is zero or has a Laplace distribution. The mean length, the number of shifted
intervals and the scale are unknown, so evidence of one narrow feature makes others more probable.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

# The states of the chain: zero, then a quadrature that is evenly spaced in log |shift|.
SHIFTS = np.r_[0, np.outer([-1, 1], np.geomspace(1e-3, 10, 32)).ravel()]
_LAPLACE_SCALES = (0.25, 1.0)
# The mean length of an interval is at most this fraction of the cells. The working model represents
# wider features.
_MAX_INTERVAL_FRACTION = 0.25
# The expected numbers of shifted intervals are the powers of this, with inverse prior weights.
_COUNT_RATIO = 4


class ShiftPrior(NamedTuple):
    """A mixture of Markov chains, each of which redraws its state at a constant rate.

    `weights` and `redraw_probabilities` have shape (n_chains,). `stationary_probabilities` has
    shape (n_chains, n_states).
    """

    weights: np.ndarray
    redraw_probabilities: np.ndarray
    stationary_probabilities: np.ndarray


def build_shift_prior(n_cells: int) -> ShiftPrior:
    """Combine mean lengths of 1, 2, 4, ... cells with 1, 4, 16, ... intervals and each scale."""
    n_lengths = max(int(_MAX_INTERVAL_FRACTION * n_cells).bit_length(), 1)
    levels = itertools.product(range(n_lengths), range(n_cells.bit_length()), _LAPLACE_SCALES)
    settings = np.array([(2**i, _COUNT_RATIO**j, scale) for i, j, scale in levels])
    # The last count of each length is the first whose intervals exceed the cells in total.
    is_kept = settings[:, 0] * settings[:, 1] <= _COUNT_RATIO * n_cells
    lengths, counts, scales = settings[is_kept].T
    probabilities = np.abs(SHIFTS) * np.exp(-np.abs(SHIFTS) / scales[:, None])
    zero_probabilities = np.exp(-counts * lengths / n_cells)
    probabilities *= ((1 - zero_probabilities) / probabilities.sum(axis=1))[:, None]
    probabilities[:, 0] = zero_probabilities
    return ShiftPrior(1 / counts, 1 / lengths, probabilities)


def compute_shift_variances(
    event_counts: np.ndarray, expected_counts: np.ndarray, prior: ShiftPrior
) -> np.ndarray:
    """Compute each cell's posterior mean squared shift, by the forward-backward algorithm."""
    log_likelihoods = np.outer(event_counts, SHIFTS) - np.outer(expected_counts, np.expm1(SHIFTS))
    likelihoods = softmax(log_likelihoods, axis=1)
    stationary = prior.stationary_probabilities
    redraw = prior.redraw_probabilities[:, None]

    log_weights = np.log(prior.weights)
    filtered = np.empty((len(likelihoods), *stationary.shape))
    predicted = stationary
    for cell, likelihood in enumerate(likelihoods):
        evidence = predicted @ likelihood
        log_weights += np.log(evidence)
        filtered[cell] = predicted * likelihood / evidence[:, None]
        predicted = (1 - redraw) * filtered[cell] + redraw * stationary

    mean_squares = np.empty(filtered.shape[:2])
    backward = np.ones(stationary.shape)
    for cell in reversed(range(len(likelihoods))):
        posterior = filtered[cell] * backward
        mean_squares[cell] = posterior @ SHIFTS**2 / posterior.sum(axis=1)
        backward *= likelihoods[cell]
        backward = (1 - redraw) * backward / np.vecdot(stationary, backward)[:, None] + redraw
    return mean_squares @ softmax(log_weights)
