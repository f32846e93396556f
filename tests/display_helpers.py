"""Small fitted models of each family, and accessors for the data in matplotlib axes."""

from functools import cache

import numpy as np
import pandas as pd
import reference
from matplotlib.figure import Figure

import splinehal as sh

# This name is invalid mathtext, so rendering fails if a plot parses it.
MARKUP_NAME = "_cost $\\x$ <script>"
FAST_PARAMS = {"order": 1, "max_degree": 1, "n_knots": 4, "cv": 3}


@cache
def make_regression_data():
    rng = np.random.default_rng(0)
    n_rows = 240
    X = pd.DataFrame({MARKUP_NAME: rng.uniform(10, 20, n_rows), "dose": rng.uniform(0, 2, n_rows)})
    X["site"] = rng.choice(["north", MARKUP_NAME], n_rows, p=[0.7, 0.3])
    mean = (
        0.3 * X[MARKUP_NAME]
        + 2 * (X["site"] == MARKUP_NAME)
        + (X[MARKUP_NAME] - 15) * (X["dose"] - 1)
    )
    return X, (mean + rng.normal(0, 0.3, n_rows)).rename("gain")


def make_typical_row():
    X, _ = make_regression_data()
    return pd.DataFrame(
        {name: [reference.compute_quantiles(X[name], 0.5)] for name in (MARKUP_NAME, "dose")}
        | {"site": "north"}
    )


def make_events(n_causes=1):
    X, _ = make_regression_data()
    rng = np.random.default_rng(1)
    time = rng.exponential(np.exp(-X["dose"] - (X["site"] == MARKUP_NAME)) * 100)
    causes = rng.integers(1, n_causes + 1, len(X))
    return sh.events(time.clip(max=60), np.where(time < 60, causes, 0))


def make_bimodal_sample():
    rng = np.random.default_rng(2)
    return pd.Series(np.r_[rng.normal(0, 1, 300), rng.normal(8, 1, 150)], name="size")


def make_time_series():
    """Return a sinusoid of period 2 s plus noise with a peak near 1.25 Hz, sampled at 5 Hz."""
    rng = np.random.default_rng(3)
    values = np.zeros(400)
    for step in range(2, 400):
        values[step] = -0.8 * values[step - 2] + rng.normal()
    return pd.Series(values + 4 * np.sin(2 * np.pi * np.arange(400) / 10), name="volts")


@cache
def fit_model(kind, inference=True):
    X, y = make_regression_data()
    params = FAST_PARAMS | {"inference": inference}
    match kind:
        case "regressor":
            return sh.HALRegressor(**params | {"max_degree": 2}).fit(X, y)
        case "multiclass":
            labels = pd.qcut(y, 4, ["a", "b", "c", MARKUP_NAME]).astype(str)
            return sh.HALClassifier(**params).fit(X, labels)
        case "density":
            return sh.HALDensity(**params | {"n_knots": 12}).fit(make_bimodal_sample())
        case "joint":
            return sh.HALDensity(**params).fit(X[[MARKUP_NAME]].join(y))
        case "chain":
            frame = X[[MARKUP_NAME, "dose"]].assign(gain=y, other=make_bimodal_sample()[:240])
            return sh.HALDensity(**params).fit(frame[:100])
        case "conditional":
            return sh.HALConditionalDensity(**params).fit(X, y)
        case "cox":
            return sh.HALHazard(**params, proportional=True, terms="site + h(dose)").fit(
                X, make_events()
            )
        case "causes":
            return sh.HALHazard(**params).fit(X, make_events(2))
        case "spectrum":
            return sh.HALSpectrum(**params | {"n_knots": 9}, fs=5).fit(make_time_series())
    raise KeyError(kind)


MODEL_KINDS = [
    "regressor",
    "multiclass",
    "density",
    "joint",
    "chain",
    "conditional",
    "cox",
    "causes",
    "spectrum",
]


def render_plot(result, *args, n_panels=1, **kwargs):
    """Call `result.plot` on `n_panels` new axes, render them, and return them."""
    figure = Figure()
    axes = figure.subplots(1, n_panels)
    assert result.plot(*args, ax=axes, **kwargs) is figure
    figure.draw_without_rendering()
    return axes


def get_curves(ax):
    """Return the x and y of each line in data coordinates."""
    return [line.get_data() for line in ax.lines if line.get_transform() == ax.transData]


def get_band(ax, index=0):
    """Return the lower and upper limits of a shaded band, indexed by x."""
    vertices = pd.DataFrame(ax.collections[index].get_paths()[0].vertices)
    return vertices.groupby(0)[1].agg(["min", "max"])


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]
