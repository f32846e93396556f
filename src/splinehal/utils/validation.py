"""Raises errors and issues warnings about rows, at their positions in the caller's table."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from splinehal.exceptions import RowError, RowWarning, Text

# The `sources` of each enclosing `map_row_positions`, the innermost first.
_row_sources: ContextVar[tuple[np.ndarray, ...]] = ContextVar("row_sources", default=())


def raise_for_invalid_rows(is_invalid: np.ndarray, message: Text, hint: Text) -> None:
    if is_invalid.any():
        raise RowError(message, np.flatnonzero(is_invalid), hint)


def warn_of_rows(mask: np.ndarray, message: Text, hint: Text) -> None:
    if mask.any():
        positions = np.flatnonzero(mask)
        for sources in _row_sources.get():
            positions = np.unique(sources[positions])
        warn_caller(RowWarning(message, positions, hint))


def warn_caller(warning: Warning) -> None:
    """Attribute a warning to the line that called into this package."""
    frame = inspect.currentframe()
    stacklevel = 1
    while frame and frame.f_globals.get("__name__", "").startswith("splinehal."):
        frame = frame.f_back
        stacklevel += 1
    warnings.warn(warning, stacklevel=stacklevel)


@contextmanager
def map_row_positions(sources: np.ndarray) -> Iterator[None]:
    """Report row `i` of a subset or an expansion of a table as row `sources[i]` of that table."""
    token = _row_sources.set((sources, *_row_sources.get()))
    try:
        yield
    except RowError as error:
        raise RowError(error.message, np.unique(sources[error.positions]), error.hint) from None
    finally:
        _row_sources.reset(token)
