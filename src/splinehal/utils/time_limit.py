"""The time limit of the current fit, which its search polls."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# The start of the fit on the monotonic clock, and its limit in seconds.
_limit: ContextVar[tuple[float, float]] = ContextVar("limit", default=(0.0, math.inf))


@contextmanager
def limit_time(seconds: float | None) -> Iterator[None]:
    """Start a limit of `seconds`. None keeps the limit of an enclosing fit, if there is one."""
    token = _limit.set(_limit.get() if seconds is None else (time.monotonic(), seconds))
    try:
        yield
    finally:
        _limit.reset(token)


def has_used_time(fraction: float) -> bool:
    """Return whether more than `fraction` of the time limit has elapsed."""
    start, seconds = _limit.get()
    return time.monotonic() - start > fraction * seconds
