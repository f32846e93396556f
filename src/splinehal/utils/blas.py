"""Limits BLAS to one thread while any fit or prediction runs, and then restores its limit."""

import functools
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from threadpoolctl import OpenBLASController, ThreadpoolController


class _ProcessWideLimit:
    """A reference-counted limit: the first entry sets it, and the last exit restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0
        self._restore = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._reference_count:
                limiter = select_libraries(thread_local=False).limit(limits=1)
                self._restore.callback(limiter.restore_original_limits)
                # threadpoolctl ignores all but the controlling thread, and the last exit may
                # occur on a different thread.
                OpenBLASController.clear_controlling_thread()
            self._reference_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if not self._reference_count:
                self._restore.close()
                OpenBLASController.clear_controlling_thread()


_process_wide_limit = _ProcessWideLimit()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread for the calling thread. Calls may nest and overlap."""
    with _process_wide_limit, select_libraries(thread_local=True).limit(limits=1):
        yield


def limit_worker_blas_threads() -> None:
    """Initialize a pool thread that is started and joined inside `limit_blas_threads`."""
    load_libraries().limit(limits=1)
    OpenBLASController.clear_controlling_thread()


@functools.cache
def load_libraries() -> ThreadpoolController:
    """Return the controller of all loaded BLAS libraries."""
    return ThreadpoolController().select(user_api="blas")


@functools.cache
def select_libraries(thread_local: bool) -> ThreadpoolController:
    """Return the controller of the libraries with a thread-local, or a process-wide, limit."""
    libraries = load_libraries()
    paths = [
        info["filepath"] for info in libraries.info() if _is_thread_local(info) == thread_local
    ]
    return libraries.select(filepath=paths)


def _is_thread_local(info: dict[str, Any]) -> bool:
    """Return whether threadpoolctl's limit for a library applies only to the calling thread."""
    if info["internal_api"] == "openblas":
        # The OpenMP runtime of Visual C++ has one limit for the process.
        return info["threading_layer"] == "openmp" and sys.platform != "win32"
    return info["internal_api"] == "mkl"
