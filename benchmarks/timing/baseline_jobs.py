"""Timing jobs for other programs. Their step names match those of `splinehal_jobs`."""

import contextlib
import io
import itertools
import resource
import signal
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from methods import R_MEMORY_LIMIT_BYTES
from scipy.special import expit

from timing.measurement import Measurement, measure_call, read_memory_mb
from timing.workloads import Workload


def _get_outcome_columns(workload: Workload) -> dict[str, np.ndarray]:
    if workload.family == "cox":
        return {"time": workload.y["time"], "status": 1 * workload.y["event"]}
    return {"y": workload.y}


def build_design_matrix(workload: Workload, x: pd.DataFrame) -> np.ndarray:
    """Build the order-1 basis on unit-scaled columns: 32 knots per main effect, 16 for pairs."""
    low = workload.x.min().to_numpy()
    span = np.ptp(workload.x.to_numpy(), axis=0)

    def compute_hinges(n_knots: int) -> np.ndarray:
        knots = np.quantile(workload.x, np.arange(n_knots) / n_knots, axis=0)
        clipped = x.to_numpy().clip(low, low + span)
        return ((clipped[:, None] - knots).clip(0) / span).transpose(2, 0, 1)

    pairs = itertools.combinations(compute_hinges(16), 2)
    products = ((left[:, :, None] * right[:, None]).reshape(len(x), -1) for left, right in pairs)
    return np.asfortranarray(np.hstack([*compute_hinges(32), *products]))


def time_r_fit(workload: Workload, method: str, timeout: float, order: int = 1):
    """Time a fit in R, excluding data loading. The process is killed after `timeout` seconds."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        train = workload.x
        test = workload.x_test
        if method == "glmnet":
            for file_stem, x in (("train", train), ("test", test)):
                build_design_matrix(workload, x).T.tofile(directory / f"{file_stem}.bin")
        train.assign(**_get_outcome_columns(workload), fold=workload.assign_folds(10) + 1).to_csv(
            directory / "train.csv", index=False
        )
        test.to_csv(directory / "test.csv", index=False)
        script = Path(__file__).with_suffix(".R")
        limit_memory = partial(
            resource.setrlimit, resource.RLIMIT_AS, (R_MEMORY_LIMIT_BYTES, R_MEMORY_LIMIT_BYTES)
        )
        command = ["Rscript", script, method, workload.family, str(order)]
        with subprocess.Popen(
            command, cwd=directory, stdout=subprocess.PIPE, preexec_fn=limit_memory
        ) as process:
            process.stdout.readline()
            start = time.perf_counter()
            initial_mb = read_memory_mb("VmRSS", process.pid)
            peak_mb = 0.0
            while not (directory / "seconds.txt").exists() and process.poll() is None:
                peak_mb = max(peak_mb, read_memory_mb("VmHWM", process.pid))
                if time.perf_counter() - start > timeout:
                    process.kill()
                time.sleep(0.05)
            elapsed = time.perf_counter() - start
        if process.returncode:
            yield Measurement("fit", elapsed, peak_mb, peak_mb - initial_mb, unfinished=True)
        else:
            error = workload.compute_error(np.loadtxt(directory / "predictions.txt"))
            yield Measurement(
                "fit",
                float(np.loadtxt(directory / "seconds.txt")),
                peak_mb,
                peak_mb - initial_mb,
                error,
            )


def _raise_timeout(*_) -> None:
    raise TimeoutError


def time_adelie(workload: Workload, timeout: float):
    """Time 10-fold CV and a refit. The minimum penalty ratio is 1e-4, as in hal9001."""
    import adelie as ad

    design = build_design_matrix(workload, workload.x)
    glm = getattr(ad.glm, workload.family)(workload.y.astype(float))

    def fit():
        with contextlib.redirect_stderr(io.StringIO()):
            path = ad.cv_grpnet(design, glm, min_ratio=1e-4, n_folds=10, seed=0)
            return path.fit(design, glm)

    def compute_error(state) -> float:
        eta = (
            state.intercepts[-1]
            + build_design_matrix(workload, workload.x_test) @ state.betas[-1].toarray()[0]
        )
        return workload.compute_error(expit(eta) if workload.family == "binomial" else eta)

    signal.signal(signal.SIGALRM, _raise_timeout)
    signal.alarm(int(timeout))
    try:
        yield measure_call("fit", fit, compute_error)
    except TimeoutError:
        yield Measurement("fit", timeout, unfinished=True)


def time_lightgbm(workload: Workload, n_threads: int = 1):
    """Time 5-fold CV with default trees and early stopping after 20 rounds, without a refit."""
    import lightgbm as lgb

    objective = {"gaussian": "l2", "binomial": "binary"}.get(workload.family, workload.family)
    settings = {"objective": objective, "num_threads": n_threads, "verbose": -1}
    x, y = workload.x, workload.y
    boosters = []

    def fit():
        callbacks = [lgb.early_stopping(20, verbose=False)]
        options = {"stratified": False, "callbacks": callbacks, "return_cvbooster": True}
        boosters[:] = lgb.cv(settings, lgb.Dataset(x, y), 5000, **options)["cvbooster"].boosters

    yield measure_call(
        "fit", fit, lambda _: workload.compute_error(boosters[0].predict(workload.x_test))
    )
    yield measure_call("predict", partial(boosters[0].predict, x, num_threads=n_threads))


def time_one_row_prediction(workload: Workload):
    """Time GradientBoostingRegressor, scikit-learn's faster boosting model on a single row."""
    from sklearn.ensemble import GradientBoostingRegressor

    model = GradientBoostingRegressor().fit(workload.x.to_numpy(), workload.y)
    yield measure_call("predict one row", partial(model.predict, workload.x_test.to_numpy()[:1]))
