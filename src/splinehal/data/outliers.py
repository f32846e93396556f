"""Warnings for extreme outliers in an outcome, such as typing errors and missing-value codes."""

import numpy as np

from splinehal.data.messages import make_subject
from splinehal.exceptions import Text
from splinehal.utils.validation import warn_of_rows

# An outlier is this many times as far from the median as every row that is not an outlier.
_MIN_DISTANCE_RATIO = 5.0
# At most this many rows, and one in `_ROWS_PER_OUTLIER`, can be outliers. More are a second mode.
_MAX_OUTLIERS = 5
_ROWS_PER_OUTLIER = 10


def warn_of_outliers(y: np.ndarray, is_used: np.ndarray, name: str, hint: Text) -> None:
    """Warn of the values in `y[is_used]` that would dominate a fit. `name` describes `y`."""
    distances = np.where(is_used, np.abs(y - np.median(y[is_used])), 0)
    max_count = min(_MAX_OUTLIERS, int(np.count_nonzero(distances)) // _ROWS_PER_OUTLIER)
    largest = -np.sort(np.partition(-distances, max_count)[: max_count + 1])
    gap_indices = np.flatnonzero(largest[:-1] > _MIN_DISTANCE_RATIO * largest[1:])
    if len(gap_indices):
        is_outlier = distances >= largest[gap_indices[-1]]
        inliers = y[is_used & ~is_outlier]
        message = (
            make_subject(name),
            f" is {y[distances.argmax()]:g}, far outside the other values "
            f"({inliers.min():g} to {inliers.max():g}),",
        )
        warn_of_rows(is_outlier, message, hint)
