"""The thread pool respects `n_jobs`, and results do not depend on the number of threads."""

import itertools
import threading

import numpy as np
import pytest
import samples
from joblib import Parallel, delayed
from numpy.testing import assert_array_equal

import splinehal as sh
from splinehal.utils import parallel
from splinehal.utils.parallel import thread_map, use_thread_pool


def count_threads_in_nested_map(n_jobs):
    def get_thread_id(_):
        threading.Event().wait(0.005)
        return threading.get_ident()

    with use_thread_pool(n_jobs):
        thread_ids = thread_map(lambda _: thread_map(get_thread_id, range(4)), range(4))
    return len(set(itertools.chain.from_iterable(thread_ids)))


def test_nested_maps_use_one_pool():
    assert count_threads_in_nested_map(None) == 1
    assert count_threads_in_nested_map(2) == 2


def test_pool_in_joblib_thread_is_serial():
    tasks = (delayed(count_threads_in_nested_map)(4) for _ in range(2))
    assert Parallel(2, backend="threading")(tasks) == [1, 1]


@pytest.mark.parametrize(
    ("family", "n_rows", "params"),
    [("gaussian", 1500, {}), ("binomial", 8500, {"order": 1, "max_degree": 1, "n_knots": 8})],
    ids=["default", "many rows"],
)
@pytest.mark.slow
def test_intervals_are_independent_of_n_jobs(family, n_rows, params):
    X, y = samples.make_dataset(family, n_rows, "abc")
    serial, threaded = (
        samples.make_estimator(family, n_jobs=n_jobs, **params).fit(X, y) for n_jobs in (1, 2)
    )
    assert serial.confint(X[:50]).equals(threaded.confint(X[:50]))


@pytest.mark.slow
def test_intervals_are_independent_of_n_jobs_when_every_map_is_parallel(monkeypatch):
    monkeypatch.setattr(parallel, "MIN_PARALLEL_OPERATIONS", 0)
    rng = np.random.default_rng(0)
    X = rng.random((9000, 2))
    y = rng.random(9000) < X.prod(axis=1)
    serial, threaded = (
        sh.HALClassifier(n_jobs=n_jobs, cv=2).fit(X, y).confint(X[:20]) for n_jobs in (1, 2)
    )
    assert_array_equal(serial, threaded)
