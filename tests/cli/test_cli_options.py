"""The flags cover the parameters of the estimators, and are parsed into Python values."""

import pytest

import splinehal as sh
from splinehal.cli.options.fitting import ModelOptions
from splinehal.cli.options.parsers import format_flag


@pytest.mark.parametrize(
    ("command", "estimator", "inapplicable_flags"),
    [
        ("fit", "HALRegressor", ""),
        ("fit", "HALClassifier", ""),
        ("density", "HALDensity", ""),
        ("density", "HALConditionalDensity", ""),
        ("hazard", "HALHazard", ""),
        ("spectrum", "HALSpectrum", "--variance --weight-type --missing --handle-unknown"),
    ],
)
def test_every_parameter_has_a_flag(run, monkeypatch, command, estimator, inapplicable_flags):
    monkeypatch.setenv("COLUMNS", "200")
    flags = {format_flag(name) for name in getattr(sh, estimator)().get_params()}
    assert flags - set(run(f"{command} --help").out.split()) == set(inapplicable_flags.split())


def test_lists_and_dicts_are_parsed():
    options = ModelOptions(
        order=["0,1", "age=2"],
        n_knots=["1=32,2=16,age=all"],
        knots=["age=-4,6.5,dose=1", "day=2024-02-01"],
        inference="False",
    )
    assert options.build_estimator_params() == {
        "order": [0, 1, {"age": 2}],
        "n_knots": {1: 32, 2: 16, "age": "all"},
        "knots": {"age": [-4, 6.5], "dose": [1], "day": ["2024-02-01"]},
        "inference": False,
        "n_jobs": -1,
    }
