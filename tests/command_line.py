"""Helpers for tests of the command. A `result` is the return value of the `run` fixture."""

import io

import numpy as np
import pandas as pd

FAST_FIT_FLAGS = "--order 1 --max-degree 1 --n-knots 4 --alpha 0.01 --n-jobs 1"
# The estimator parameters that are equivalent to FAST_FIT_FLAGS.
FAST_FIT_PARAMS = {"order": 1, "max_degree": 1, "n_knots": 4, "alpha": 0.01}


def fit_and_save(run, command, flags, frame=None):
    """Run a fitting `command` on data.csv, first overwritten by `frame`, and save m.npz."""
    if frame is not None:
        frame.to_csv("data.csv", index=False)
    return run(f"{command} data.csv --model m.npz {FAST_FIT_FLAGS} {flags}")


def parse_csv_output(result):
    assert result.status == 0, result.err
    return pd.read_csv(io.StringIO(result.out))


def assert_error(result, *substrings):
    """Assert that the command failed with no output, and that its message has all `substrings`."""
    assert result.status != 0
    assert result.out == ""
    message = result.err.splitlines()[-1]
    assert message.startswith("Error: ")
    assert all(substring in message for substring in substrings), message


def assert_same_intervals(actual, expected):
    columns = ["prediction", "estimate", "std_error", "conf_low", "conf_high"]
    np.testing.assert_allclose(actual[columns], expected[columns], rtol=1e-6)


def replace_cell(frame, name, row, value):
    """Return a copy of `frame` with `value`, of any type, in one cell."""
    frame = frame.astype({name: object})
    frame.loc[row, name] = value
    return frame
