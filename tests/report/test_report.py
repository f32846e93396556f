"""A report is one complete HTML page with no script and no external resource."""

import base64
import os
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from display_helpers import (
    FAST_PARAMS,
    MARKUP_NAME,
    MODEL_KINDS,
    fit_model,
    make_events,
    make_regression_data,
)

import splinehal as sh
from splinehal.display.plots.plottable import iter_charts
from splinehal.report import write_report


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = set()
        self.texts = []
        self.links = []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)

    def extract_image_texts(self):
        images = (base64.b64decode(link.split(",")[1]) for link in self.links)
        return {text for image in images for text in ElementTree.fromstring(image).itertext()}


@pytest.mark.slow
def test_report_has_all_sections_and_escapes_names(tmp_path):
    model = fit_model("regressor")
    path = tmp_path / "fit.html"
    title = "</title><b>体重"
    note = "Left out <i>3</i> rows."
    command = "splinehal fit '<a>.csv'"
    write_report(path, model, title=title, data_notes=[note], command=command, outcome="体重")
    page = ParsedPage(path)
    assert {title, note, command, MARKUP_NAME, *model.summary("体重").lines} <= set(page.texts)
    assert f"{model.cv_results_['risk'].min():.5g}" in page.texts
    assert not page.tags & {"script", "b", "i", "a", "link"}
    assert len(page.links) == 5 and all(link.startswith("data:") for link in page.links)
    assert {MARKUP_NAME, "mean of 体重"} <= page.extract_image_texts()


EXPECTED_CHART_TITLES = {
    "regressor": "Predictions Effects Interactions Calibration",
    "multiclass": "Predictions Effects Calibration",
    "density": "Density",
    "joint": "Density Margins",
    "chain": "Density Margins",
    "conditional": "Density Quantiles",
    "cox": "Survival Hazard Effects",
    "causes": "Survival Cumulative incidence Hazard Effects",
    "spectrum": "Spectrum",
}


@pytest.mark.parametrize("kind", MODEL_KINDS)
@pytest.mark.slow
def test_report_of_loaded_model_without_inference_has_all_plots(kind, tmp_path):
    fit_model(kind, False).save(tmp_path / "model.npz")
    write_report(tmp_path / "fit.html", sh.load(tmp_path / "model.npz"), title=kind)
    texts = [text for text in ParsedPage(tmp_path / "fit.html").texts if text.strip()]
    titles = texts[texts.index("Plots") + 1 : texts.index("Candidates") : 2]
    assert " ".join(titles) == f"{EXPECTED_CHART_TITLES[kind]} Cross-validation"


def test_inapplicable_charts_are_skipped():
    X, y = make_regression_data()
    linear_model = sh.HALRegressor(terms="x1").fit(
        X[[MARKUP_NAME, "dose"]].to_numpy(), y.to_numpy()
    )
    assert [chart.title for chart in iter_charts(linear_model)][:2] == ["Predictions", "Effects"]
    assert "Cross-validation" not in [chart.title for chart in iter_charts(linear_model)]
    constant_model = sh.HALRegressor(inference=False).fit(np.ones((len(y), 1)), y)
    assert not {"Predictions", "Effects"} & {chart.title for chart in iter_charts(constant_model)}


def test_report_of_hazard_without_covariates(tmp_path):
    write_report(
        tmp_path / "fit.html", sh.HALHazard(**FAST_PARAMS).fit(None, make_events()), title="All"
    )
    page = ParsedPage(tmp_path / "fit.html")
    assert "Survival, with 95% intervals" in page.texts and "survival" in page.extract_image_texts()


def test_failed_write_preserves_existing_file(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError("The disk is full.")

    path = tmp_path / "fit.html"
    path.write_text("existing content")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="disk is full"):
        write_report(path, fit_model("density", False), title="Size")
    assert path.read_text() == "existing content" and list(tmp_path.iterdir()) == [path]


def test_invalid_report_arguments_raise(tmp_path):
    with pytest.raises(sh.InputError, match="result must be"):
        write_report(tmp_path / "fit.html", make_regression_data()[0], title="Size")
    with pytest.raises(sh.InputError, match="data_notes must be a list"):
        write_report(
            tmp_path / "fit.html", fit_model("density"), title="Size", data_notes="All rows."
        )
