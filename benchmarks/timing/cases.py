"""Timing cases by group. Each generator yields a case name and a job for each program."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

from timing import baseline_jobs, splinehal_jobs
from timing.workloads import DISTRIBUTIONS, Workload

Cases = Iterator[tuple[str, dict[str, Callable]]]
_HAL9001_FAMILIES = ("gaussian", "binomial", "poisson", "cox")
_MODELS = (
    "gaussian",
    "binomial",
    "multinomial",
    "cox",
    "hazard",
    "conditional",
    "density",
    "spectrum",
)
_OTHER_FAMILIES = (
    "poisson",
    "probit",
    "gamma",
    "geometric",
    "negative_binomial",
    "huber",
    "quantile",
)


def _make_workload(family: str, n_rows: int) -> Workload:
    return Workload(family, n_rows, 1 if family in ("density", "spectrum") else 5)


def generate_dictionary_cases(timeout: float) -> Cases:
    """Compare with hal9001 on the same order, knots and folds."""
    for n_rows, family, order in product((1000, 10_000), _HAL9001_FAMILIES, (0, 1, 2)):
        workload = Workload(family, n_rows)
        yield (
            f"{workload}, order {order}",
            {
                "splinehal": partial(splinehal_jobs.time_fixed_dictionary, workload, order),
                "hal9001": partial(baseline_jobs.time_r_fit, workload, "pairs", timeout, order),
            },
        )


def generate_solver_cases(timeout: float) -> Cases:
    """Compare with general lasso solvers, which receive the explicit design matrix."""
    for n_rows, family in product((1000, 10_000), ("gaussian", "binomial")):
        workload = Workload(family, n_rows)
        yield (
            str(workload),
            {
                "splinehal": partial(splinehal_jobs.time_fixed_dictionary, workload, 1),
                "glmnet": partial(baseline_jobs.time_r_fit, workload, "glmnet", timeout),
                "adelie": partial(baseline_jobs.time_adelie, workload, timeout),
            },
        )


def generate_default_cases(timeout: float) -> Cases:
    for n_rows, family in product((1000, 10_000), _HAL9001_FAMILIES):
        workload = Workload(family, n_rows)
        yield (
            str(workload),
            {
                "splinehal": partial(splinehal_jobs.time_fit, workload),
                "hal9001": partial(baseline_jobs.time_r_fit, workload, "defaults", timeout),
            },
        )


def generate_million_row_cases(timeout: float) -> Cases:
    for workload in (Workload("gaussian", 10**6, 10), Workload("binomial", 10**6, 10, "skewed")):
        yield (
            str(workload),
            {
                "splinehal": partial(splinehal_jobs.time_fit_and_predict, workload),
                "lightgbm": partial(baseline_jobs.time_lightgbm, workload),
                "bam": partial(baseline_jobs.time_r_fit, workload, "bam", timeout),
            },
        )


def generate_distribution_cases(timeout: float) -> Cases:
    workloads = [
        Workload("gaussian", n_rows, 10, distribution)
        for distribution in DISTRIBUTIONS
        for n_rows in (200, 10_000)
    ]
    for workload in [*workloads, Workload("gaussian", 500, 1000)]:
        jobs = {
            "splinehal": partial(splinehal_jobs.time_fit, workload),
            "lightgbm": partial(baseline_jobs.time_lightgbm, workload),
        }
        if workload.n_rows > 1000:
            jobs["bam"] = partial(baseline_jobs.time_r_fit, workload, "bam", timeout)
        yield str(workload), jobs


def generate_scaling_cases(_timeout: float) -> Cases:
    for family, n_rows in product(_MODELS, (1000, 10_000, 100_000)):
        workload = _make_workload(family, n_rows)
        yield str(workload), {"splinehal": partial(splinehal_jobs.time_fit, workload)}


def generate_thread_cases(_timeout: float) -> Cases:
    for workload in (
        Workload("gaussian", 100_000, 10),
        Workload("binomial", 100_000, 10, "skewed"),
        Workload("binomial", 10_000, 10),
        Workload("hazard", 5000),
    ):
        yield (
            str(workload),
            {
                "splinehal": partial(splinehal_jobs.time_fit, workload, n_jobs=2),
                "one thread": partial(splinehal_jobs.time_fit, workload),
            },
        )


def generate_setting_cases(_timeout: float) -> Cases:
    parameter_grid = [{"order": order, "max_degree": 2} for order in range(4)]
    parameter_grid += [{"method": "relaxed"}, {"method": "sieve"}, {"search": "paper"}]
    parameter_grid += [{"n_knots": "all", "order": 1, "max_degree": 2}]
    for n_rows in (200, 5000):
        workload = Workload("gaussian", n_rows)
        for params in parameter_grid:
            yield (
                f"{workload}, {params}",
                {"splinehal": partial(splinehal_jobs.time_fit, workload, **params)},
            )
        yield (
            f"{workload}, in a pipeline",
            {"splinehal": partial(splinehal_jobs.time_pipeline, workload)},
        )
        for other_workload in [
            *(Workload(family, n_rows) for family in _OTHER_FAMILIES),
            Workload("density", n_rows, 2),
        ]:
            yield (
                str(other_workload),
                {"splinehal": partial(splinehal_jobs.time_fit, other_workload)},
            )


def generate_query_cases(_timeout: float) -> Cases:
    for family in _MODELS:
        workload = _make_workload(family, 200)
        yield str(workload), {"splinehal": partial(splinehal_jobs.time_queries, workload)}
    workload = Workload("gaussian", 10_000, 10)
    yield str(workload), {"splinehal": partial(splinehal_jobs.time_queries, workload)}
    workload = Workload("gaussian", 1000, 10)
    yield (
        str(workload),
        {
            "splinehal": partial(splinehal_jobs.time_one_row_prediction, workload),
            "scikit-learn": partial(baseline_jobs.time_one_row_prediction, workload),
        },
    )


def generate_effect_cases(_timeout: float) -> Cases:
    for workload in (Workload("gaussian", 200), Workload("gaussian", 5000)):
        yield str(workload), {"splinehal": partial(splinehal_jobs.time_effects, workload)}


def generate_command_cases(_timeout: float) -> Cases:
    workload = Workload("gaussian", 200)
    yield str(workload), {"splinehal": partial(splinehal_jobs.time_commands, workload)}


GROUPS = {
    "dictionary": generate_dictionary_cases,
    "solvers": generate_solver_cases,
    "defaults": generate_default_cases,
    "million": generate_million_row_cases,
    "distributions": generate_distribution_cases,
    "scaling": generate_scaling_cases,
    "threads": generate_thread_cases,
    "settings": generate_setting_cases,
    "queries": generate_query_cases,
    "effects": generate_effect_cases,
    "commands": generate_command_cases,
}
