"""Timing jobs for splinehal. Each job yields `Measurement` objects."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.model_selection import PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import splinehal as sh
from timing.measurement import Measurement, measure_call
from timing.workloads import Workload

MODELS = {
    "binomial": sh.HALClassifier,
    "probit": partial(sh.HALClassifier, link="probit"),
    "multinomial": sh.HALClassifier,
    "cox": partial(sh.HALHazard, proportional=True),
    "hazard": sh.HALHazard,
    "conditional": sh.HALConditionalDensity,
    "density": sh.HALDensity,
    "spectrum": sh.HALSpectrum,
}
COVARIATES = [f"x{column}" for column in range(5)]


def load_kernels() -> None:
    workload = Workload("gaussian", 50)
    sh.HALRegressor(order=1).fit(workload.x[["x0"]], workload.y)


def create_model(workload: Workload, **settings):
    return MODELS.get(workload.family, partial(sh.HALRegressor, family=workload.family))(**settings)


def _measure_fit(workload: Workload, model) -> Measurement:
    arguments = {"density": (workload.x,), "spectrum": (workload.y,)}.get(
        workload.family, (workload.x, workload.y)
    )
    if workload.family in ("density", "spectrum", "hazard"):
        return measure_call("fit", partial(model.fit, *arguments))
    predict_method = "predict_proba" if hasattr(model, "predict_proba") else "predict"
    return measure_call(
        "fit",
        partial(model.fit, *arguments),
        lambda fitted: workload.compute_error(getattr(fitted, predict_method)(workload.x_test)),
    )


def time_fit(workload: Workload, **settings):
    yield _measure_fit(workload, create_model(workload, **settings))


def time_pipeline(workload: Workload):
    yield _measure_fit(workload, make_pipeline(StandardScaler(), create_model(workload)))


def time_fixed_dictionary(workload: Workload, order: int):
    settings = {"order": order, "max_degree": 2, "n_knots": {1: 32, 2: 16}, "inference": False}
    return time_fit(workload, cv=PredefinedSplit(workload.assign_folds(10)), **settings)


def time_fit_and_predict(workload: Workload, **settings):
    model = create_model(workload, **settings)
    yield _measure_fit(workload, model)
    yield measure_call("predict", partial(model.predict, workload.x))


def time_one_row_prediction(workload: Workload):
    model = create_model(workload).fit(workload.x.to_numpy(), workload.y)
    yield measure_call("predict one row", partial(model.predict, workload.x_test.to_numpy()[:1]))


def _build_queries(workload: Workload, model) -> dict:
    x = workload.x_test
    grid = np.linspace(0.1, 0.5, 20)
    contrast_values = {"x0": 0.8}, {"x0": 0.2}
    match workload.family:
        case "spectrum":
            return {"predict": (model.predict, grid), "confint": (model.confint, grid)}
        case "density":
            return {
                "pdf": (model.pdf, x),
                "sample": (model.sample, 5000),
                "confint": (model.confint, x),
            }
        case "conditional":
            y = np.full(len(x), 14.0)
            return {
                "predict": (model.predict, x),
                "pdf": (model.pdf, x, y),
                "quantile": (model.quantile, x, 0.5),
                "confint": (model.confint, x, y),
            }
        case "cox" | "hazard":
            return {
                "predict": (model.predict, x),
                "survival at 20 times": (model.predict_survival, x, grid),
                "confint, 250 x 20 times": (partial(model.confint, times=grid), x[:250]),
                "band on 20 times": (partial(model.confint, times=grid, simultaneous=True), x[:1]),
                "contrast": (partial(model.contrast, times=grid), workload.x, *contrast_values),
            }
    return {
        "predict": (model.predict, x),
        "confint": (model.confint, x),
        "band on 500": (partial(model.confint, simultaneous=True), x[:500]),
        "derivative": (model.derivative, x, "x0"),
        "contrast": (model.contrast, workload.x, *contrast_values),
    }


def time_queries(workload: Workload):
    """Time a fit and its queries, which have 5,000 rows unless the step name gives a count."""
    model = create_model(workload)
    yield _measure_fit(workload, model)
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model.npz")
        common_queries = {
            name: (getattr(model, name),) for name in ("anova", "summary") if hasattr(model, name)
        }
        common_queries |= {"save": (model.save, model_path), "load": (sh.load, model_path)}
        for step, call in (_build_queries(workload, model) | common_queries).items():
            yield measure_call(step, partial(*call))


def time_effects(workload: Workload):
    study = workload.simulate_study()
    causal = sh.causal
    for step, function, outcome, treatment in (
        ("ate", causal.ate, "y", "drug"),
        ("ate on survival", partial(causal.ate, event="died", times=[0.5, 1]), "days", "drug"),
        ("dose_response", causal.dose_response, "y", "dose"),
        ("cate", causal.cate, "y", "drug"),
        ("optimal_rule", causal.optimal_rule, "y", "drug"),
    ):
        yield measure_call(step, partial(function, study, outcome, treatment, COVARIATES))


def _measure_process(step: str, arguments: list[str], directory: str) -> Measurement:
    """Time a process from start to exit: the minimum of three runs, or fewer after 10 s."""
    timer = ["/usr/bin/time", "--format", "%e %M"]
    runs = []
    while len(runs) < 3 and sum(seconds for seconds, _ in runs) < 10:
        process = subprocess.run(
            [*timer, *arguments], cwd=directory, check=True, capture_output=True
        )
        runs.append(tuple(map(float, process.stderr.split()[-2:])))
    seconds, kilobytes = min(runs)
    return Measurement(step, seconds, kilobytes / 1024)


def time_commands(workload: Workload):
    libraries = "cyclopts, narwhals, numba, pandas, pyarrow, rich.table, scipy.stats, sklearn.base"
    study = f"study.csv --outcome y --covariates {','.join(COVARIATES)} --treatment"
    command_lines = {
        "fit": "fit regression.csv --outcome y --model fit.npz",
        "fit --report": "fit regression.csv --outcome y --report fit.html",
        "predict --interval": "predict fit.npz regression.csv --interval",
        "density": "density regression.csv --outcome y",
        "density --given": "density regression.csv --outcome y --given x0,x3",
        "spectrum": "spectrum regression.csv --outcome y",
        "hazard": "hazard study.csv --time days --event died --ignore y,dose",
        "effect ate": f"effect ate {study} drug",
        "effect dose-response": f"effect dose-response {study} dose",
        "effect cate": f"effect cate {study} drug",
        "effect rule": f"effect rule {study} drug",
        "demo": "demo",
    }
    with tempfile.TemporaryDirectory() as directory:
        workload.simulate_study().to_csv(f"{directory}/study.csv", index=False)
        workload.x.assign(y=workload.y).to_csv(f"{directory}/regression.csv", index=False)
        yield _measure_process(
            "import its libraries", [sys.executable, "-c", f"import {libraries}"], directory
        )
        for step, command_line in command_lines.items():
            yield _measure_process(
                step, [sys.executable, "-m", "splinehal.cli", *command_line.split()], directory
            )
