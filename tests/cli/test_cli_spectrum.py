"""`splinehal spectrum` and `predict` match the Python API."""

import numpy as np
import pandas as pd
from command_line import (
    FAST_FIT_PARAMS,
    assert_error,
    assert_same_intervals,
    fit_and_save,
    parse_csv_output,
    replace_cell,
)

import splinehal as sh


def test_default_frequencies_of_even_length_include_nyquist(run, table):
    fit_and_save(run, "spectrum", "--outcome y --fs 12", table)
    actual = parse_csv_output(run("predict m.npz"))["frequency"]
    np.testing.assert_allclose(actual, np.linspace(0, 6, 41)[1:])


def test_spectrum(run, table):
    series = table["y"] + 2 * np.sin(2 * np.pi * np.arange(80) / 10)
    frame = replace_cell(table.assign(y=series), "y", 0, "")
    assert "period" in fit_and_save(run, "spectrum", "--outcome y --fs 12", frame).out
    model = sh.HALSpectrum(fs=12, **FAST_FIT_PARAMS).fit(series[1:])
    actual = parse_csv_output(run("predict m.npz --interval"))
    expected = model.confint()
    assert_same_intervals(actual, expected)
    np.testing.assert_allclose(actual["frequency"], expected["frequency"])
    pd.DataFrame({"frequency": [1, 6]}).to_csv("new.csv", index=False)
    for arguments in ("predict m.npz new.csv", "predict m.npz --frequencies 1,6"):
        np.testing.assert_allclose(
            parse_csv_output(run(arguments))["prediction"], model.predict([1, 6])
        )
    assert_error(fit_and_save(run, "spectrum", ""), "--outcome")
    assert_error(fit_and_save(run, "spectrum", "--outcome y --fs 0"), "--fs must")
    frame_with_gap = replace_cell(frame, "y", 9, "NA")
    assert_error(
        fit_and_save(run, "spectrum", "--outcome y", frame_with_gap),
        "'y' is missing in data row 10 ",
    )
