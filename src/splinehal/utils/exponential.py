"""An exponential function that vectorizes on any processor. NumPy's requires AVX-512 for that."""

import math

import numpy as np

from splinehal.utils.jit import kernel

# Arguments are clipped to this range, so that results are normal floats whose sums and squares
# do not overflow.
_MIN_ARGUMENT = -600.0
_MAX_ARGUMENT = 300.0
_TAYLOR_DEGREE = 12
_TAYLOR_COEF = np.array([1 / math.factorial(power) for power in range(_TAYLOR_DEGREE + 1)])
# The layout of an IEEE 754 double.
_EXPONENT_BIAS = 1023
_MANTISSA_BITS = 52


@kernel("void(float64[::1])")
def _exponentiate(values: np.ndarray) -> None:
    """Compute exp(x) = 2^exponent * exp(remainder) in place, with |remainder| <= log(2) / 2."""
    # The conditional expressions compile to selects, which keeps the loop vectorizable.
    for index in range(len(values)):
        argument = values[index]
        clipped = min(argument, _MAX_ARGUMENT) if argument > _MIN_ARGUMENT else _MIN_ARGUMENT
        exponent = np.floor(clipped * (1 / math.log(2)) + 0.5)
        remainder = clipped - exponent * math.log(2)
        series = 0.0
        for power in range(_TAYLOR_DEGREE, -1, -1):
            series = series * remainder + _TAYLOR_COEF[power]
        scale = np.int64((np.int32(exponent) + _EXPONENT_BIAS) << _MANTISSA_BITS).view(np.float64)
        values[index] = argument if np.isnan(argument) else series * scale


def compute_fast_exp(values: np.ndarray) -> np.ndarray:
    """Return exp(values), overwriting `values` if it is a contiguous float64 array.

    The relative error is comparable to that caused by rounding `values` to float64.
    """
    values = np.ascontiguousarray(values, float)
    _exponentiate(values.reshape(-1))
    return values
