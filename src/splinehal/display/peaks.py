"""The local maxima of a positive curve."""

import numpy as np
from scipy.signal import find_peaks

# The minimum ratio of a peak's height to that of the trough between it and a higher peak.
_MIN_PROMINENCE_RATIO = 1.1
# Heights are clipped to this value so that their logarithms are finite.
_MIN_HEIGHT = 1e-300


def find_peak_indices(heights: np.ndarray) -> np.ndarray:
    """Return the indices of the peaks in descending order of height. An endpoint can be a peak."""
    log_heights = np.log(heights.clip(_MIN_HEIGHT))
    min_prominence = np.log(_MIN_PROMINENCE_RATIO)
    if np.ptp(log_heights) < min_prominence:
        return np.zeros(0, int)
    padded = np.pad(log_heights, 1, constant_values=log_heights.min())
    indices = find_peaks(padded, prominence=min_prominence)[0] - 1
    return indices[np.argsort(-heights[indices], kind="stable")]
