"""Fixtures that run the command in this process, on a small table in a temporary directory."""

import gc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from command_line import FAST_FIT_FLAGS

from splinehal.cli import main


def pytest_collection_finish():
    """Exclude the objects of imported libraries from every later garbage collection."""
    gc.freeze()


@pytest.fixture
def table(tmp_path, monkeypatch):
    """A frame of 80 rows, saved as data.csv in a temporary working directory."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "dose": rng.random(80).round(3),
            "site": np.resize(["01", "1", "NA", "B"], 80),
            "day": pd.date_range("2024-01-01", periods=80),
            "treated": rng.random(80) < 0.5,
        }
    )
    frame["y"] = (3 * frame["dose"] + (frame["site"] == "01") + rng.normal(0, 0.3, 80)).round(3)
    frame.to_csv("data.csv", index=False)
    return frame


@pytest.fixture
def run(capsys):
    """A function that runs the command, and returns its `status`, `out` and `err`."""

    def run_command(command_line, *unsplit_arguments):
        status = main([*command_line.split(), *unsplit_arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run_command


@pytest.fixture
def fit(run, table):
    """A function that runs `fit` on data.csv, first overwritten by `frame`, and saves m.npz."""

    def run_fit_command(frame=None, flags=""):
        if frame is not None:
            frame.to_csv("data.csv", index=False)
        return run(f"fit data.csv --outcome y --model m.npz {FAST_FIT_FLAGS} {flags}")

    return run_fit_command
