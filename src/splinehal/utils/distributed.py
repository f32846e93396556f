"""Execution on other processes or machines, through the backend of `joblib.parallel_config`."""

import pickle
from collections.abc import Callable, Iterable
from typing import TypeVar

import cloudpickle
from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend

from splinehal.utils.parallel import use_thread_pool

Result = TypeVar("Result")


def has_workers() -> bool:
    """Return whether the active joblib backend has several workers in other processes."""
    has_shared_memory = getattr(get_active_backend()[0], "supports_sharedmem", False)
    return not has_shared_memory and effective_n_jobs(None) > 1


def run_on_workers(calls: Iterable[Callable[[], Result]]) -> list[Result]:
    """Run `calls` on the active joblib backend, and return their results in order.

    Each call is serialized to bytes. Otherwise joblib would scatter an array to one Dask worker,
    where it is lost if that worker fails, or memory-map it read-only, which kernels reject.
    """
    tasks = [delayed(_run_serialized_call)(cloudpickle.dumps(call)) for call in calls]
    return [pickle.loads(result) for result in Parallel(batch_size=1)(tasks)]


def _run_serialized_call(payload: bytes) -> bytes:
    with use_thread_pool(1):
        return cloudpickle.dumps(pickle.loads(payload)())
