"""Installation, lazy imports, and kernel compilation with and without a writable cache."""

import io
import os
import re
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pytest
import samples

import splinehal

ROOT = Path(__file__).parents[1]
IMPORT_PATTERN = re.compile(r"^(?:from|import) (\w+)(?=[.\n]| import| as)", re.MULTILINE)
LAZY_IMPORT_SCRIPT = """
import sys, splinehal
from splinehal.cli import main

main(["--help"])
assert not {"numba", "matplotlib"} & set(sys.modules)

from numba.core import event

with event.install_recorder("numba:compile") as recorder:
    for name in splinehal.__all__:
        getattr(splinehal, name)
assert not recorder.buffer
assert "matplotlib" not in sys.modules
"""
FIT_SCRIPT = """
import numpy as np, splinehal as sh
from numba.core import event

X = np.random.default_rng(0).random((60, 2))
with event.install_recorder("numba:compile") as recorder:
    model = sh.HALRegressor(order=1, max_degree=2, n_knots=4).fit(X, X[:, 0] + X[::-1, 1])
    assert np.isfinite(model.confint(X)["estimate"]).all()
print(len(recorder.buffer), sh.__file__)
"""


class CompilationReport(NamedTuple):
    n_compilations: int
    n_notices: int
    package_directory: Path


def fit_in_subprocess(**variables):
    """Run `FIT_SCRIPT` with the environment `variables`, and return its `CompilationReport`."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    command = [sys.executable, "-c", FIT_SCRIPT]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    n_compilations, module_path = result.stdout.strip().split(maxsplit=1)
    n_notices = result.stderr.count("compiling")
    return CompilationReport(int(n_compilations), n_notices, Path(module_path).parent)


@pytest.mark.slow
def test_only_first_process_compiles_and_prints_notice(tmp_path):
    first_run = fit_in_subprocess(NUMBA_CACHE_DIR=tmp_path)
    assert first_run.n_compilations > 0
    assert first_run.n_notices == 1
    second_run = fit_in_subprocess(NUMBA_CACHE_DIR=tmp_path)
    assert second_run.n_compilations == 0
    assert second_run.n_notices == 0


@pytest.mark.slow
def test_fit_succeeds_without_writable_cache(tmp_path):
    package_copy = tmp_path / "splinehal"
    shutil.copytree(
        Path(splinehal.__file__).parent, package_copy, ignore=shutil.ignore_patterns("__pycache__")
    )
    # Root ignores permissions, so a regular file blocks the creation of each cache directory.
    for module in package_copy.rglob("__init__.py"):
        (module.parent / "__pycache__").touch()
    blocked_path = package_copy / "__pycache__"
    report = fit_in_subprocess(
        PYTHONPATH=tmp_path,
        NUMBA_CACHE_DIR=blocked_path,
        HOME=blocked_path,
        XDG_CACHE_HOME=blocked_path,
    )
    assert report.n_compilations > 0
    assert report.package_directory == package_copy
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.slow
def test_import_and_help_neither_compile_nor_import_matplotlib(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", LAZY_IMPORT_SCRIPT], env=environment, check=True)


def test_every_imported_package_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {re.split("[<>=]", requirement)[0] for requirement in project["dependencies"]}
    imported = set()
    for path in (ROOT / "src").rglob("*.py"):
        imported.update(IMPORT_PATTERN.findall(path.read_text("utf-8")))
    distributions = {"sklearn": "scikit-learn", "python_calamine": "python-calamine"}
    third_party = imported - sys.stdlib_module_names - {"splinehal"}
    assert {distributions.get(name, name) for name in third_party} <= declared


@pytest.mark.skipif(
    "TEST_INSTALL" not in os.environ, reason="Downloads packages. Run make test-install."
)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_clean_install_fits_and_predicts(source, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run_program(program, *arguments):
        command = [tmp_path / "env" / "bin" / program, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    venv.create(tmp_path / "env", with_pip=True)
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run_program("pip", "wheel", "--no-deps", ROOT)
        (requirement,) = tmp_path.glob("*.whl")
    run_program("pip", "install", "--no-compile", requirement)
    assert str(tmp_path) in run_program(
        "python", "-c", "import splinehal; print(splinehal.__file__)"
    )

    X, y = samples.make_dataset()
    X.assign(y=y).to_csv(tmp_path / "data.csv", index=False)
    run_program("splinehal", "fit", "data.csv", "--outcome", "y", "--model", "fit.npz")
    output = run_program("splinehal", "predict", "fit.npz", "data.csv", "--interval")
    table = pd.read_csv(io.StringIO(output))
    true_mean = samples.compute_true_eta(X)
    assert (table["prediction"] - true_mean).abs().mean() < 0.15
    assert ((table["conf_low"] < true_mean) & (true_mean < table["conf_high"])).mean() > 0.8
