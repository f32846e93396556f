"""Process-level behavior: lazy imports, warnings, closed pipes and Ctrl-C."""

import os
import signal
import subprocess
import sys
import threading
import warnings
from concurrent.futures import CancelledError

import pytest
from command_line import assert_error

import splinehal as sh
from splinehal.utils.parallel import thread_map, use_thread_pool


def test_help_does_not_import_slow_libraries():
    script = (
        "import sys; from splinehal.cli import main; main(['--help']); main(['fit', '--help']);"
        "assert not {'numba', 'pandas', 'sklearn'} & set(sys.modules)"
    )
    assert b"--outcome" in subprocess.check_output([sys.executable, "-c", script])


def test_warning_and_memory_error_print_one_line_each(fit, monkeypatch):
    def warn_and_raise(*_):
        warnings.warn("Careful.", stacklevel=1)
        raise MemoryError

    monkeypatch.setattr(sh.HALRegressor, "fit", warn_and_raise)
    result = fit()
    assert result.err.splitlines()[:-1] == ["Warning: Careful."]
    assert_error(result, "memory")


@pytest.mark.slow
def test_broken_pipe_prints_no_error(fit):
    fit()
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    command = [sys.executable, "-m", "splinehal.cli", "predict", "m.npz", "data.csv"]
    result = subprocess.run(command, stdout=write_fd, stderr=subprocess.PIPE, text=True)
    os.close(write_fd)
    assert (result.returncode, result.stderr) == (141, "")


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_sigint_cancels_threads_and_writes_no_file(run, table, monkeypatch, request):
    # A background process inherits SIG_IGN as its SIGINT handler.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    barrier = threading.Barrier(2)
    cancelled_tasks = []

    def run_task(task):
        barrier.wait(60)
        try:
            for step in range(3000):
                if (task, step) == (0, 5):
                    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                thread_map(threading.Event().wait, [0.01])
        except CancelledError:
            cancelled_tasks.append(task)

    def fit_in_threads(self, *_):
        with use_thread_pool(self.n_jobs):
            thread_map(run_task, range(2))

    monkeypatch.setattr(sh.HALRegressor, "fit", fit_in_threads)
    assert run("fit data.csv --outcome y --model m.npz --report out.html --n-jobs 2").status == 130
    assert sorted(cancelled_tasks) == [0, 1]
    assert os.listdir() == ["data.csv"]
