"""No saved model, summary, table, plot or report contains the value of one training row."""

import json
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import splinehal as sh
from splinehal.basis.marginals import Marginal
from splinehal.data.coarsening import MIN_GROUP_SIZE, group_values
from splinehal.data.columns import convert_to_numbers
from splinehal.display.plots.plottable import iter_charts
from splinehal.estimators.regression.diagnostics import Outcome, build_calibration_table
from splinehal.inference.sampling import SamplingDesign
from splinehal.model.details import RegressionDetails
from splinehal.report import write_report

N_ROWS = 60
FAST_PARAMS = {"order": 1, "max_degree": 1, "n_knots": 4, "cv": 2}
ZERO_ORDER_PARAMS = FAST_PARAMS | {"order": 0, "n_knots": 50}
# Relative tolerances. Text has six significant digits, and a timestamp is rounded to 1 s, which is
# 6e-10 of its value.
TEXT_TOLERANCE = 5e-6
FLOAT_TOLERANCE = 1e-9


@cache
def make_table():
    rng = np.random.default_rng(0)
    income = rng.lognormal(10, 0.5, N_ROWS)
    return pd.DataFrame(
        {
            "income": income,
            "born": pd.to_datetime(rng.integers(1e8, 1e9, N_ROWS), unit="s"),
            "weight": np.where(np.arange(N_ROWS) % 9, rng.lognormal(4, 0.3, N_ROWS), np.nan),
            "cost": 300 * np.log(income) + rng.normal(0, 100, N_ROWS),
            "time": 50 + rng.exponential(1e7 / income),
            "entry": rng.uniform(1, 50, N_ROWS),
        }
    )


def fit_model(kind, **params):
    table = make_table()
    X = table[["income", "born", "weight"]]
    y = table["cost"]
    is_event = np.arange(N_ROWS) % 4 > 0
    match kind:
        case "regressor":
            return sh.HALRegressor(**params).fit(X, y)
        case "classifier":
            return sh.HALClassifier(**params).fit(X, y > y.median())
        case "density":
            return sh.HALDensity(**params).fit(y)
        case "joint":
            return sh.HALDensity(**params).fit(table[["income", "cost"]])
        case "chain":
            return sh.HALDensity(**params).fit(table[["income", "cost", "time", "entry"]])
        case "conditional":
            return sh.HALConditionalDensity(**params).fit(X, y)
        case "hazard":
            events = sh.events(table["time"], is_event, entry=table["entry"])
            return sh.HALHazard(**params).fit(X, events)
        case "cox":
            events = sh.events(table["time"], is_event)
            return sh.HALHazard(proportional=True, **params).fit(X, events)
        case "spectrum":
            return sh.HALSpectrum(**params).fit(y)
    raise KeyError(kind)


def convert_to_floats(values):
    """Return numbers as floats and dates as days. Any other dtype gives an empty array."""
    values = np.ma.getdata(values).ravel()
    if values.dtype.kind == "M":
        return convert_to_numbers(pd.Series(values), "", "date")
    return values.astype(float) if values.dtype.kind in "fi" else np.zeros(0)


def find_disclosed_columns(numbers, tolerance=FLOAT_TOLERANCE):
    """Return the columns of the training table that have a value among `numbers`."""
    numbers = np.sort(numbers[np.isfinite(numbers)])
    names = []
    for name, column in make_table().items():
        values = convert_to_floats(column.dropna().to_numpy())
        margins = values * (FLOAT_TOLERANCE if column.dtype.kind == "M" else tolerance)
        if np.any(numbers.searchsorted(values - margins) < numbers.searchsorted(values + margins)):
            names.append(name)
    return names


def iter_fitted_models(fitted_model):
    yield fitted_model
    for submodel in fitted_model.details.submodels:
        yield from iter_fitted_models(submodel)


def read_stored_numbers(model, path):
    """Return every float in the saved file, and the knots and marginals in the original units."""
    model.save(path)
    with np.load(path) as archive:
        arrays = [archive[name] for name in archive]
        header_floats = []
        json.loads(archive["header"].tobytes(), parse_float=header_floats.append)
    knots = [array["knots"] for array in arrays if array.dtype.names]
    numbers = [np.array(header_floats, float), *map(convert_to_floats, arrays)]
    scaled = np.concatenate([array.ravel() for array in knots])
    for fitted_model in iter_fitted_models(model.model_):
        values = np.concatenate([scaled, *(marginal.values for marginal in fitted_model.marginals)])
        numbers += [
            convert_to_floats(column.unscale_values(values))
            for column in fitted_model.schema.columns
        ]
    return np.concatenate(numbers)


def parse_numbers(text):
    timestamps = re.findall(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:?\d\d:?\d\d)?", text)
    dates = pd.to_datetime([re.sub(r"\D", "", stamp).ljust(14, "0") for stamp in timestamps])
    # Short numbers, such as counts, could match a value coincidentally.
    tokens = re.findall(r"\d+\.?\d*(?:e[-+]\d+)?", text)
    numbers = np.array([token for token in tokens if len(token) > 4], float)
    return np.r_[numbers, convert_to_floats(dates.to_numpy())]


def collect_tables(model):
    values = [*vars(model.model_.metadata).values(), *vars(model.model_.details).values()]
    tables = [value for value in values if isinstance(value, pd.DataFrame)]
    inference = model.model_.inference
    if inference and inference.anova.components and inference.variance_profile is None:
        tables += [model.anova(simultaneous=False)]
    return tables


def collect_plotted_numbers(charts):
    lines = [
        line for chart in charts for ax in chart.draw_on_figure(Figure()).axes for line in ax.lines
    ]
    return np.concatenate([convert_to_floats(data) for line in lines for data in line.get_data()])


def audit_model(model, path, with_plots=True):
    """Return the disclosed columns for each output of `model` that discloses any."""
    summary = model.summary()
    tables = [*collect_tables(model), *summary.tables.values()]
    cells = [convert_to_floats(table[name].to_numpy()) for table in tables for name in table]
    texts = [*summary.lines, *summary.tables]
    texts += [table.select_dtypes(exclude="number").to_csv(index=False) for table in tables]
    columns_by_source = {
        "file": find_disclosed_columns(read_stored_numbers(model, path)),
        "tables": find_disclosed_columns(np.concatenate(cells)),
    }
    if with_plots:
        charts = list(iter_charts(model))
        texts += [chart.caption for chart in charts]
        columns_by_source["plots"] = find_disclosed_columns(collect_plotted_numbers(charts))
    columns_by_source["text"] = find_disclosed_columns(
        parse_numbers(" ".join(texts)), TEXT_TOLERANCE
    )
    return {source: names for source, names in columns_by_source.items() if names}


KINDS = ["classifier", "density", "joint", "chain", "conditional", "hazard", "cox", "spectrum"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_no_model_family_discloses_a_row(kind, tmp_path):
    # These kinds share their plotting code with another kind that is audited.
    with_plots = kind not in ("classifier", "chain", "cox")
    assert not audit_model(fit_model(kind, **FAST_PARAMS), tmp_path / "model.npz", with_plots)


@pytest.mark.parametrize(
    "params",
    [
        ZERO_ORDER_PARAMS,
        ZERO_ORDER_PARAMS | {"method": "sieve", "n_knots": 8, "variance": "density"},
        FAST_PARAMS | {"method": "sieve", "order": 2, "sieve": "sparse", "n_knots": 3},
        FAST_PARAMS | {"inference": "lepski"},
        FAST_PARAMS | {"terms": "h(income, monotone=increasing) + born + h(weight)"},
    ],
    ids=["steps", "density variance", "sparse sieve", "lepski", "formula"],
)
def test_no_method_discloses_a_row(params, tmp_path):
    model = fit_model("regressor", **params)
    assert not audit_model(model, tmp_path / "model.npz", with_plots=False)


@pytest.mark.slow
def test_default_model_and_its_report_disclose_no_row(tmp_path):
    model = fit_model("regressor")
    assert not audit_model(model, tmp_path / "model.npz")
    write_report(tmp_path / "report.html", model, title="Costs")
    # The images and tables were audited above, at full precision.
    text = re.sub(r'(?s)base64,[^"]*|<table.*?</table>', "", (tmp_path / "report.html").read_text())
    assert not find_disclosed_columns(parse_numbers(text), TEXT_TOLERANCE)
    for marginal in model.model_.marginals:
        assert (marginal.mass[marginal.mass > 0] * N_ROWS).round(9).min() >= MIN_GROUP_SIZE


@pytest.mark.parametrize("method", ["lasso", "sieve"])
def test_audit_detects_knots_at_every_value(method, tmp_path):
    model = fit_model(
        "regressor",
        **ZERO_ORDER_PARAMS | {"n_knots": "all", "method": method, "terms": "h(income)"},
    )
    assert "income" in audit_model(model, tmp_path / "model.npz", with_plots=False)["file"]


def test_training_rows_are_not_extrapolated_and_linear_fit_matches_least_squares():
    X = make_table()[["income", "time"]]
    y = make_table()["cost"]
    result = sh.HALRegressor(terms="income + time").fit(X, y).confint(X)
    design = X.assign(constant=1.0)
    assert_allclose(result["prediction"], design @ np.linalg.lstsq(design, y)[0], rtol=1e-9)
    assert not result["extrapolated"].any()


def test_columns_with_few_nonzero_values_support_conditions_and_derivatives():
    X = make_table()[["income"]].assign(flag=0, dose=0.0)
    y = make_table()["cost"]
    X.loc[:2, "flag"] = 1
    X.loc[3:4, "dose"] = [0.37, 1.91]
    model = sh.HALRegressor(terms="h(income, where={flag: 1}) + h(dose)", **FAST_PARAMS).fit(X, y)
    assert np.isfinite(model.derivative(X, "dose")["estimate"]).all()
    assert not model.confint(X)["extrapolated"].any()


def test_imputed_rows_do_not_change_the_groups_of_a_marginal():
    values = np.random.default_rng(0).uniform(size=N_ROWS)
    means = group_values(values).means
    imputed = np.r_[values, [means[6]] * 4]
    counts = np.r_[np.ones(N_ROWS), np.zeros(4)]
    marginal = Marginal.from_values(imputed, np.ones(len(imputed)), False, counts)
    assert_allclose(marginal.support, means)


@pytest.mark.parametrize("case", ["ties", "weights"])
def test_calibration_bins_have_the_minimum_size(case):
    means = np.arange(100.0)
    weights = np.ones(100)
    if case == "ties":
        means[:99] = 0
    else:
        weights[[0, 50, 51]] = 100
    outcome = Outcome(means[None], "identity", RegressionDetails(family_name="gaussian"))
    table = build_calibration_table(outcome, means[None], SamplingDesign(weights, False, None))
    assert table["n_rows"].min() >= MIN_GROUP_SIZE
    assert table["n_rows"].sum() == 100
