"""Models saved by released versions load and give the same results.

Each JSON file in tests/saved holds the intervals that its model gave when it was saved. Add pairs
of files for each released format version, and never regenerate the existing ones.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import splinehal as sh
from splinehal.model.details import HazardDetails

SAVED_DIRECTORY = Path(__file__).parents[1] / "saved"
ROWS = pd.DataFrame({"age": [21.5, 27, 40], "sex": ["F", "M", "F"]})
QUERIES = {
    "regressor-1": lambda model: model.confint(ROWS),
    "quantile-1": lambda model: model.confint(ROWS),
    "classifier-1": lambda model: model.confint(ROWS),
    "density-1": lambda model: model.confint(ROWS["age"]),
    "chain-1": lambda model: model.confint(pd.DataFrame(np.eye(4) / 2, columns=list("abcd"))),
    "conditional-1": lambda model: model.confint(ROWS, 5.5, target="cdf"),
    "hazard-1": lambda model: model.confint(ROWS, target="incidence", cause=2, times=0.5),
    "cox-1": lambda model: model.confint(ROWS, target="mean_events", cause=1, terminal=2, times=1),
    "spectrum-1": lambda model: model.confint([0.05, 0.159, 0.4]),
}
MEAN_MODELS = ["regressor-1", "quantile-1", "classifier-1"]


def load_released_model(name):
    return sh.load(SAVED_DIRECTORY / f"{name}.npz")


@pytest.mark.parametrize("name", QUERIES)
def test_released_model_gives_its_recorded_intervals(name):
    model = load_released_model(name)
    table = QUERIES[name](model).reset_index(drop=True)
    expected = pd.read_json(SAVED_DIRECTORY / f"{name}.json", dtype={"time": float})
    assert_frame_equal(table, expected, rtol=1e-9 if name in MEAN_MODELS else 1e-7)
    assert model.summary().lines


@pytest.mark.parametrize("name", QUERIES)
def test_released_model_can_be_saved_in_the_current_format(name, tmp_path):
    original = load_released_model(name)
    original.save(tmp_path / "model.npz")
    loaded = sh.load(tmp_path / "model.npz")
    assert_frame_equal(QUERIES[name](loaded), QUERIES[name](original), check_exact=True)


@pytest.mark.parametrize("name", MEAN_MODELS)
def test_released_model_keeps_its_tables(name):
    model = load_released_model(name)
    assert model.anova().groupby("component")["share"].first().sum() == pytest.approx(1)
    assert model.cv_results_["weight"].sum() == pytest.approx(1)
    assert len(model.calibration())
    assert len(model.importances_)


def test_format_1_details_are_migrated():
    quantile = load_released_model("quantile-1")
    assert quantile.family == sh.Quantile(0.75)
    assert quantile.family_parameters_["q"] == 0.75
    assert quantile.model_.details.outcome_name == "score"
    assert list(load_released_model("chain-1").support_) == list("abcd")
    assert load_released_model("conditional-1").centered_
    assert not load_released_model("conditional-1").scaled_
    cox = load_released_model("cox-1")
    assert cox.model_.get_details(HazardDetails).is_recurrent == (True, False)
    assert len(cox.proportionality())
    assert np.isfinite(cox.mark_density_.predict(ROWS.assign(time=1.0, cause=1))).all()


@pytest.mark.parametrize(
    ("name", "estimator_name"),
    [
        ("regressor-1", "HALOther"),
        ("regressor-1", "HALClassifier"),
        ("classifier-1", "HALRegressor"),
        ("conditional-1", "HALRegressor"),
        ("conditional-1", "HALDensity"),
        ("density-1", "HALRegressor"),
        ("chain-1", "HALConditionalDensity"),
    ],
)
def test_format_1_file_with_wrong_estimator_is_rejected(name, estimator_name, tmp_path):
    with np.load(SAVED_DIRECTORY / f"{name}.npz") as archive:
        arrays = dict(archive)
    header = json.loads(arrays["header"].tobytes()) | {"kind": estimator_name}
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(tmp_path / "model.npz", **arrays)
    with pytest.raises(sh.ModelFileError, match="damaged"):
        sh.load(tmp_path / "model.npz")
