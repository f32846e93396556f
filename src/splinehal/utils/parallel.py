"""The thread pool of a fit. The division into tasks is independent of the number of threads."""

import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TypeVar

import numba
import numpy as np
from joblib import cpu_count, effective_n_jobs, parallel_config
from joblib.parallel import get_active_backend

from splinehal.utils.blas import limit_blas_threads, limit_worker_blas_threads

Task = TypeVar("Task")
Result = TypeVar("Result")

# Below this number of multiplications, the overhead of dispatching to threads exceeds the gain.
MIN_PARALLEL_OPERATIONS = 4e6


class _LazyThreadPool:
    """A thread pool whose executor is created on first use."""

    def __init__(self, n_jobs: int | None) -> None:
        self._n_jobs = n_jobs
        self.cleanup = ExitStack()

    @functools.cached_property
    def executor(self) -> ThreadPoolExecutor | None:
        n_threads = _resolve_thread_count(self._n_jobs)
        if n_threads == 1:
            return None
        executor = ThreadPoolExecutor(n_threads, initializer=limit_worker_blas_threads)
        self.cleanup.callback(executor.shutdown, cancel_futures=True)
        return executor


_pool: ContextVar[_LazyThreadPool | None] = ContextVar("pool", default=None)
# On a worker thread, one event for each enclosing `thread_map`. It is set when that call exits.
_cancel_events: ContextVar[tuple[threading.Event, ...]] = ContextVar("cancel_events", default=())


def _count_default_threads() -> int:
    """Count the physical cores, or the threads that OMP_NUM_THREADS allows if they are fewer."""
    n_cores = cpu_count(only_physical_cores=True)
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(n_cores, int(limit) or n_cores) if limit.isdecimal() else n_cores


def _resolve_thread_count(n_jobs: int | None) -> int:
    """Return the number of threads for `n_jobs`, capped by the quota of a joblib worker.

    joblib passes that quota to its worker processes as NUMBA_NUM_THREADS.
    """
    backend, configured_n_jobs = get_active_backend()
    is_nested = backend.nesting_level
    if is_nested and threading.current_thread() is not threading.main_thread():
        return 1
    if n_jobs is None:
        n_jobs = configured_n_jobs or _count_default_threads()
    with parallel_config(backend="threading"):  # A cluster backend would report the cluster size.
        n_threads = effective_n_jobs(n_jobs)
    return min(n_threads, numba.config.NUMBA_NUM_THREADS) if is_nested else n_threads


@contextmanager
def use_thread_pool(n_jobs: int | None) -> Iterator[None]:
    """Run `thread_map` on `n_jobs` threads, and BLAS on one thread to avoid oversubscription."""
    pool = _LazyThreadPool(n_jobs)
    token = _pool.set(pool)
    try:
        with limit_blas_threads(), pool.cleanup:
            yield
    finally:
        _pool.reset(token)


def thread_map(
    function: Callable[[Task], Result], tasks: Iterable[Task], n_operations: float = float("inf")
) -> list[Result]:
    """Apply `function` to each task on the current pool, and return the results in order.

    `n_operations` estimates the total number of multiplications. Calls may nest: a worker thread
    submits its tasks to the pool, and then runs those that no other worker has started.
    """
    raise_if_cancelled()
    pool = _pool.get()
    tasks = list(tasks)
    is_small = len(tasks) < 2 or n_operations < MIN_PARALLEL_OPERATIONS
    if pool is None or is_small or pool.executor is None:
        return [function(task) for task in tasks]
    enclosing_events = _cancel_events.get()
    cancel_event = threading.Event()

    def run_task(task: Task) -> Result:
        _pool.set(pool)
        _cancel_events.set((*enclosing_events, cancel_event))
        return function(task)

    futures = [pool.executor.submit(run_task, task) for task in tasks]
    try:
        inline_results = {}
        if enclosing_events:  # A worker that blocked on queued tasks could deadlock the pool.
            for index in reversed(range(len(tasks))):
                if futures[index].cancel():
                    inline_results[index] = function(tasks[index])
        return [
            inline_results[index] if index in inline_results else future.result()
            for index, future in enumerate(futures)
        ]
    finally:
        cancel_event.set()
        for future in futures:
            future.cancel()


def thread_sum(
    function: Callable[[Task], np.ndarray], tasks: Iterable[Task], n_operations: float
) -> np.ndarray:
    """Sum the results of `thread_map` in task order, accumulating into the first result."""
    total, *remaining_results = thread_map(function, tasks, n_operations)
    for result in remaining_results:
        total += result
    return total


def raise_if_cancelled() -> None:
    """Raise `CancelledError` if an enclosing `thread_map` was cancelled.

    Worker threads must poll, because SIGINT is delivered only to the main thread.
    """
    for cancel_event in _cancel_events.get():
        if cancel_event.is_set():
            raise CancelledError
