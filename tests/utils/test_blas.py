"""BLAS is counts_during_fit to one thread during a fit, and its limit is restored afterward."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

from splinehal.utils import blas
from splinehal.utils.parallel import thread_map, use_thread_pool


def get_blas_thread_counts():
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


def test_blas_has_one_thread_until_the_last_fit_ends():
    with threadpool_limits(2, "blas"):
        original_counts = get_blas_thread_counts()
        with use_thread_pool(2):
            with use_thread_pool(None):
                pass
            assert get_blas_thread_counts() == {1}
        assert get_blas_thread_counts() == original_counts


def assert_overlapping_fits_restore_limit(get_counts):
    """Assert the limits in two live threads, where the first fit ends before the second."""
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        fits = {first: ExitStack(), second: ExitStack()}
        for executor, fit in fits.items():
            executor.submit(fit.enter_context, use_thread_pool(None)).result()
        counts_during_fit = []
        for executor, fit in fits.items():
            counts_during_fit.append(executor.submit(get_counts).result())
            executor.submit(fit.close).result()
        assert counts_during_fit == [{1}, {1}]
        assert [executor.submit(get_counts).result() for executor in fits] == [{2}, {2}]


def test_overlapping_fits_restore_the_process_wide_limit():
    with ThreadPoolExecutor(1) as executor:  # A thread releases control of OpenBLAS when it exits.
        limiter = executor.submit(threadpool_limits, 2, "blas").result()
    with limiter:
        assert_overlapping_fits_restore_limit(get_blas_thread_counts)


class ThreadLocalBlas(threading.local):
    """A mock library controller for an OpenMP build of OpenBLAS."""

    user_api = "blas"
    internal_api = "openblas"
    threading_layer = "openmp"
    filepath = "libopenblas.so"
    prefix = "libopenblas"
    num_threads = 2

    def info(self, **_):
        names = "user_api", "internal_api", "threading_layer", "filepath", "prefix", "num_threads"
        return {name: getattr(self, name) for name in names}

    def set_num_threads(self, count):
        self.num_threads = count


@pytest.fixture
def openmp_blas(monkeypatch):
    library = ThreadLocalBlas()
    controller = ThreadpoolController().select(user_api=[])
    controller.lib_controllers.append(library)
    monkeypatch.setattr(blas, "load_libraries", lambda: controller)
    monkeypatch.setattr(blas, "select_libraries", blas.select_libraries.__wrapped__)
    return library


def test_overlapping_fits_restore_each_thread_local_limit(openmp_blas):
    assert_overlapping_fits_restore_limit(lambda: {openmp_blas.num_threads})


def test_pool_threads_have_a_thread_local_limit(openmp_blas):
    with use_thread_pool(2):
        assert thread_map(lambda _: openmp_blas.num_threads, range(4)) == [1] * 4
    assert openmp_blas.num_threads == 2
