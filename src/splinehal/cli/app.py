"""The signature and the help of each command.

A command imports its implementation from `cli.commands` only when it runs, so that `--help` does
not import pandas, numba or scikit-learn.
"""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Group, Parameter

from splinehal import __version__
from splinehal.cli.effect_app import effect_app
from splinehal.cli.options.common import DialectOptions, InputPath, OutputOptions, SignedArguments
from splinehal.cli.options.fitting import EventOptions, FamilyOptions, ModelOptions, RowOptions
from splinehal.cli.options.prediction import QueryOptions

app = App(
    name="splinehal",
    help="Spline Highly Adaptive Lasso: flexible regression with confidence intervals.",
    version=__version__,
    default_parameter=Parameter(negative=()),
    group_arguments=Group("Arguments", sort_key=-1),
    group_parameters=Group("Options", sort_key=0),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
app.command(effect_app)

_DEFAULT_DIALECT = DialectOptions()
_DEFAULT_FAMILY = FamilyOptions()
_DEFAULT_MODEL = ModelOptions()
_DEFAULT_OUTPUTS = OutputOptions()
_DEFAULT_QUERY = QueryOptions()
_DEFAULT_ROWS = RowOptions()
_DEFAULT_CONFIDENCE_LEVEL = 0.95
_COLUMN_ALIASES = Parameter(alias=("--column", "--columns"))


@app.command(name="fit")
def run_fit(
    file: InputPath,
    /,
    *,
    outcome: str,
    family: FamilyOptions = _DEFAULT_FAMILY,
    outputs: OutputOptions = _DEFAULT_OUTPUTS,
    rows: RowOptions = _DEFAULT_ROWS,
    model_options: ModelOptions = _DEFAULT_MODEL,
    dialect: DialectOptions = _DEFAULT_DIALECT,
) -> None:
    """Fit a regression or a classifier, and show its error and the most important terms.

    Parameters
    ----------
    file
        A CSV, TSV, Parquet, Excel or Stata file with a header, or - for standard input.
    outcome
        The column to predict.
    """
    from splinehal.cli.commands.base import FitCommand
    from splinehal.cli.commands.fit import fit_regression

    command = FitCommand(file, dialect, rows, model_options, outputs)
    fit_regression(command, outcome, family)


@app.command(name="density")
def run_density(
    file: InputPath,
    /,
    *,
    outcome: Annotated[list[str] | None, _COLUMN_ALIASES] = None,
    given: list[str] | None = None,
    support: SignedArguments = None,
    center: str | None = None,
    outputs: OutputOptions = _DEFAULT_OUTPUTS,
    rows: RowOptions = _DEFAULT_ROWS,
    model_options: ModelOptions = _DEFAULT_MODEL,
    dialect: DialectOptions = _DEFAULT_DIALECT,
) -> None:
    """Fit the density of some columns, or of one column given others.

    Parameters
    ----------
    file
        A CSV, TSV, Parquet, Excel or Stata file with a header, or - for standard input.
    outcome
        The columns whose density is estimated. By default all that have no other role.
    given
        Covariates, for a conditional density.
    support
        The bounds of the outcome, such as 0,1 or 0,inf, or by column such as age=0,120,share=0,1.
    center
        auto, true or false: whether a conditional density is standardized by its mean and scale.
    """
    from splinehal.cli.commands.base import FitCommand
    from splinehal.cli.commands.density import fit_density

    command = FitCommand(file, dialect, rows, model_options, outputs)
    fit_density(command, outcome, given, support, center)


@app.command(name="spectrum")
def run_spectrum(
    file: InputPath,
    /,
    *,
    outcome: Annotated[str | None, _COLUMN_ALIASES] = None,
    fs: float = 1.0,
    outputs: OutputOptions = _DEFAULT_OUTPUTS,
    model_options: ModelOptions = _DEFAULT_MODEL,
    dialect: DialectOptions = _DEFAULT_DIALECT,
) -> None:
    """Fit the spectral density of a series, and show its lines and peaks.

    Parameters
    ----------
    file
        A CSV, TSV, Parquet, Excel or Stata file with a header, or - for standard input.
    outcome
        The column of the series, in time order with no gaps. A file of one column needs no name.
    fs
        The number of rows in a unit of time.
    """
    from splinehal.cli.commands.base import FitCommand
    from splinehal.cli.commands.spectrum import fit_spectrum

    command = FitCommand(file, dialect, _DEFAULT_ROWS, model_options, outputs)
    fit_spectrum(command, outcome, fs)


@app.command(name="hazard")
def run_hazard(
    file: InputPath,
    /,
    *,
    events: EventOptions,
    strata: list[str] | None = None,
    proportional: bool = False,
    outputs: OutputOptions = _DEFAULT_OUTPUTS,
    rows: RowOptions = _DEFAULT_ROWS,
    model_options: ModelOptions = _DEFAULT_MODEL,
    dialect: DialectOptions = _DEFAULT_DIALECT,
) -> None:
    """Fit the hazard of event times, and show survival and the most important terms.

    Parameters
    ----------
    file
        A CSV, TSV, Parquet, Excel or Stata file with a header, or - for standard input.
    strata
        Columns whose levels each have a separate baseline hazard.
    proportional
        Fit proportional hazards, by Cox's partial likelihood.
    """
    from splinehal.cli.commands.base import FitCommand
    from splinehal.cli.commands.hazard import fit_hazard

    command = FitCommand(file, dialect, rows, model_options, outputs)
    fit_hazard(command, events, strata, proportional)


@app.command(name="predict")
def run_predict(
    model: Path,
    file: InputPath | None = None,
    /,
    *,
    interval: bool = False,
    level: float | None = None,
    simultaneous: bool = False,
    ignore: list[str] | None = None,
    handle_unknown: str | None = None,
    output: Path | None = None,
    json: bool = False,
    query: QueryOptions = _DEFAULT_QUERY,
    dialect: DialectOptions = _DEFAULT_DIALECT,
) -> None:
    """Write the predictions of any saved model, as CSV on standard output.

    Parameters
    ----------
    model
        A saved model.
    file
        A table with the model's columns, in any order. A model with no covariates needs none.
    interval
        Add a confidence interval for each prediction.
    level
        The confidence level, 0.95 by default. It implies --interval.
    simultaneous
        Give a band that holds for all predictions at once. It implies --interval.
    ignore
        Columns that were not in the training file, such as id,notes.
    handle_unknown
        warn or error: how to handle a level or a missing value that was not seen in training.
    output
        A file to write, instead of standard output.
    json
        Write a JSON list of rows, instead of CSV.
    """
    from splinehal.cli.commands.predict import predict_file
    from splinehal.cli.output.tables import check_output_paths, write_table

    check_output_paths([model, file], output=output)
    confint_params = None
    if interval or simultaneous or level is not None:
        level = _DEFAULT_CONFIDENCE_LEVEL if level is None else level
        confint_params = {"level": level, "simultaneous": simultaneous}
    table = predict_file(model, file, dialect, ignore or [], query, confint_params, handle_unknown)
    write_table(table, output, as_json=json)


@app.command(name="demo")
def run_demo() -> None:
    """Fit the diabetes data that ships with scikit-learn."""
    from splinehal.cli.commands.demo import show_demo

    show_demo()
