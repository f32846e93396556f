"""Lower bounds on the probabilities in inverse probability weights."""

import numpy as np

from splinehal.causal.study.sample import Study

# The bound that applies even with truncate=0, which keeps the weights finite.
MIN_TRUNCATION_BOUND = 1e-6
# Smaller samples use the bound for this size, which is 0.37.
_MIN_SAMPLE_SIZE = 20


def compute_default_bound(study: Study) -> float:
    """Compute 5 / (sqrt(n) log(n)), which decreases fast enough for its bias to vanish."""
    sample_size = max(study.sampling.n_effective, _MIN_SAMPLE_SIZE)
    return float(5 / (np.sqrt(sample_size) * np.log(sample_size)))
