"""The support of a density's outcome, and the exponential tails at its unbounded ends."""

from typing import Any

import numpy as np

from splinehal.data.axis_sample import AxisSample
from splinehal.data.coarsening import MIN_GROUP_SIZE
from splinehal.data.columns import UNBOUNDED, check_range_width
from splinehal.exceptions import InputError, Parameter, Phrase
from splinehal.utils.validation import raise_for_invalid_rows

# The rank, counted from either end, of the middle of the second group of values.
_TAIL_RANK = MIN_GROUP_SIZE + (MIN_GROUP_SIZE + 1) // 2
# An exponential tail has negligible mass beyond this multiple of its scale.
_MAX_TAIL_SCALES = 30
# As a fraction of the range of the sample. It keeps the scale of a tail positive.
_MIN_TAIL_DISTANCE = 1e-9


def parse_support(support: Any, name: str) -> tuple[float, float] | None:
    """Validate the `support` of the column `name`. In a pair, None is converted to infinity."""
    if support is None:
        return None
    try:
        low, high = (
            default if bound is None else float(bound)
            for bound, default in zip(support, UNBOUNDED, strict=True)
        )
    except (TypeError, ValueError):
        low = high = np.nan
    if not low < high:
        subject = ("The ", Parameter("support"), f" of {name!r}")
        raise InputError((*subject, " must be ", Phrase.SUPPORT_SYNTAX, f", not {support!r}."))
    return low, high


def check_density_outcome(
    name: str, values: np.ndarray, is_used: np.ndarray, support: tuple[float, float]
) -> None:
    """Raise `InputError` if `values[is_used]` are outside `support`, constant or too dispersed."""
    raise_for_invalid_rows(
        is_used & ((values < support[0]) | (values > support[1])),
        f"{name!r} is outside its support, {support[0]:g} to {support[1]:g},",
        ("Widen ", Parameter("support"), ", or leave those rows out."),
    )
    low, high = float(values[is_used].min()), float(values[is_used].max())
    if low == high:
        raise InputError(
            f"{name!r} is {low:g} in every row, so it has no density.", "Leave it out."
        )
    check_range_width(name, low, high)


def drop_distant_bounds(sample: AxisSample, support: tuple[float, float]) -> tuple[float, float]:
    """Return `support` with infinity for each bound at which a tail would have negligible mass."""
    gaps = np.array([sample.low - support[0], support[1] - sample.high])
    is_distant = gaps > _MAX_TAIL_SCALES * np.array(estimate_tail_scales(sample, UNBOUNDED))
    low, high = np.where(is_distant, UNBOUNDED, support).tolist()
    return low, high


def estimate_tail_scales(sample: AxisSample, support: tuple[float, float]) -> tuple[float, float]:
    """Estimate the scale of an exponential tail at each end of `sample`, or 0 at a finite bound.

    The estimate uses the distance between the end and the second group of values from that end.
    """
    rank = min(_TAIL_RANK, len(sample.values) // 2 + 1)
    # The expected gap between the i-th and (i + 1)-th largest exponential values is scale / i.
    expected_distance = np.sum(1 / np.arange(1, rank))
    indices = [rank - 1, -rank]
    order_statistics = np.partition(sample.coarse_values, indices)[indices]
    min_distance = _MIN_TAIL_DISTANCE * (sample.high - sample.low)
    distances = np.abs(order_statistics - [sample.low, sample.high]).clip(min_distance)
    low, high = np.where(np.isinf(support), distances / expected_distance, 0.0).tolist()
    return low, high
