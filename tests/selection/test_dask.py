"""A fit on a Dask cluster of worker processes is identical to a fit in one process."""

import os
import signal
import threading

import joblib
import numpy as np
import pytest
import samples
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

import splinehal as sh
from splinehal.risks.families import Gaussian
from splinehal.selection import dispatch
from splinehal.utils.parallel import thread_map, use_thread_pool

pytestmark = pytest.mark.slow

distributed = pytest.importorskip("distributed")

FAST_PARAMS = {"order": [0, 1], "max_degree": 1, "n_knots": 4, "cv": 2, "inference": False}
X, Y = samples.make_dataset()
Y_SURVIVAL = sh.events(np.exp(Y), np.arange(len(Y)) % 4 > 0)


@pytest.fixture(scope="module")
def client():
    # This fit compiles the kernels, so that the workers load them from the disk cache.
    sh.HALRegressor(**FAST_PARAMS).fit(X, Y)
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def batch_sizes(monkeypatch):
    """The number of candidates in each call of `run_on_workers`."""
    sizes = []
    run_on_workers = dispatch.run_on_workers

    def record_batch_size(calls):
        results = run_on_workers(calls)
        sizes.append(len(results))
        return results

    monkeypatch.setattr(dispatch, "run_on_workers", record_batch_size)
    return sizes


def assert_dask_fit_is_identical(model, *data):
    """Assert that fits to `data` are identical with and without Dask, and return the former."""
    expected = clone(model).fit(*data)
    with joblib.parallel_config(backend="dask"):
        actual = clone(model).fit(*data)
    assert_frame_equal(actual.cv_results_, expected.cv_results_, check_exact=True)
    assert_frame_equal(actual.cv_path_, expected.cv_path_, check_exact=True)
    assert_array_equal(actual.model_.spline.coef, expected.model_.spline.coef)
    if model.inference:
        assert_frame_equal(actual.confint(data[0]), expected.confint(data[0]), check_exact=True)
    return actual


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (sh.HALRegressor(cv=2), samples.make_mixed_dataset()),
        (sh.HALRegressor(search="paper", cv=2, inference=False), (X, Y)),
        (sh.HALRegressor(**FAST_PARAMS, norm_bound=3.0), (X, Y)),
        (sh.HALRegressor(**FAST_PARAMS, method="sieve"), (X, Y)),
        (sh.HALRegressor(**FAST_PARAMS, random_state=np.random.RandomState(4)), (X, Y)),
        (sh.HALClassifier(**FAST_PARAMS), samples.make_dataset("multinomial")),
        (sh.HALDensity(**FAST_PARAMS), (Y,)),
        (sh.HALConditionalDensity(**FAST_PARAMS), (X, Y)),
        (sh.HALHazard(**FAST_PARAMS), (X, Y_SURVIVAL)),
        (sh.HALHazard(**FAST_PARAMS, proportional=True), (X, Y_SURVIVAL)),
        (sh.HALSpectrum(**FAST_PARAMS), (Y,)),
    ],
)
def test_candidates_run_in_parallel_and_give_an_identical_fit(client, batch_sizes, model, data):
    assert_dask_fit_is_identical(model, *data)
    assert max(batch_sizes) > 1


def test_speculative_result_is_recomputed_if_the_best_candidate_prunes_it(client, batch_sizes):
    X = samples.make_uniform_features(400)
    y = X.sum(axis=1) + 0.02 * samples.draw_outcome("gaussian", np.zeros(len(X)))
    model = sh.HALRegressor(**FAST_PARAMS | {"order": [1, 0], "n_knots": 40})
    fitted_model = assert_dask_fit_is_identical(model, X, y)
    assert list(fitted_model.cv_results_["status"])[1] == "dropped"
    assert batch_sizes == [2, 1]


@pytest.fixture
def worker_killing_family(client, tmp_path):
    """A family that kills the first worker of `client` that evaluates its gradient."""
    worker_pids = set(client.run(os.getpid).values())
    # Creating this file is atomic, so exactly one worker is killed.
    marker_path = tmp_path / "worker_killed"

    class WorkerKillingGaussian(Gaussian):
        def gradient(self, y, eta):
            if os.getpid() in worker_pids:
                try:
                    marker_path.touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGKILL)
                except FileExistsError:
                    pass
            return super().gradient(y, eta)

    yield WorkerKillingGaussian()
    client.wait_for_workers(2, timeout=120)
    assert len(worker_pids - set(client.run(os.getpid).values())) == 1


def test_search_recovers_from_a_worker_failure(worker_killing_family):
    assert_dask_fit_is_identical(sh.HALRegressor(**FAST_PARAMS, family=worker_killing_family), X, Y)


def test_cross_fitting_recovers_from_a_worker_failure(worker_killing_family):
    X, y = samples.make_mixed_dataset()
    model = sh.HALRegressor(
        order=1, max_degree=1, n_knots=4, alpha=0.01, family=worker_killing_family
    )

    def estimate_ate():
        return sh.causal.ate(X.assign(y=y), "y", "flag", ["a", "b"], outcome_model=model).table

    expected = estimate_ate()
    with joblib.parallel_config(backend="dask"):
        assert_frame_equal(estimate_ate(), expected, check_exact=True)


def test_too_large_error_propagates_from_a_worker(client):
    knots = dict.fromkeys(X, np.linspace(0.05, 0.95, 140))
    model = sh.HALRegressor(order=[1, 2], max_degree=2, knots=knots, method="sieve")
    with joblib.parallel_config(backend="dask"), pytest.raises(sh.TooLargeError):
        model.fit(X, Y)


def test_fit_nested_in_a_dask_task_is_identical(client):
    model = sh.HALRegressor(**FAST_PARAMS)
    expected = cross_val_score(model, X, Y, cv=3)
    with joblib.parallel_config(backend="dask"):
        assert_array_equal(cross_val_score(model, X, Y, cv=3, error_score="raise"), expected)


def test_cluster_size_does_not_set_the_thread_count(client):
    with joblib.parallel_config(backend="dask"), use_thread_pool(None):
        thread_ids = thread_map(lambda _: threading.get_ident(), range(4))
    assert set(thread_ids) == {threading.get_ident()}


def test_threading_backend_does_not_dispatch_to_workers(batch_sizes):
    sh.HALRegressor(**FAST_PARAMS, n_jobs=2).fit(X, Y)
    with joblib.parallel_config(backend="threading", n_jobs=2):
        sh.HALRegressor(**FAST_PARAMS).fit(X, Y)
    assert not batch_sizes
