"""Progress messages from a fit, delivered to the listener of the current context."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# The arguments are the message, and whether it marks a finished stage or a step within a stage.
ProgressListener = Callable[[str, bool], None]
_listener: ContextVar[ProgressListener | None] = ContextVar("listener", default=None)


@contextmanager
def listen_to_progress(listener: ProgressListener) -> Iterator[None]:
    """Send the messages of `report_progress` to `listener` within the context."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report_progress(message: str, *, finished: bool = False) -> None:
    """Pass `message` to the current listener, if any. `finished` marks the end of a stage."""
    if listener := _listener.get():
        listener(message, finished)


def has_progress_listener() -> bool:
    return _listener.get() is not None
