"""Argument types and options that are not specific to one kind of command."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from splinehal.io.dialect import Dialect

# A hyphen stands for standard input.
InputPath = Annotated[Path, Parameter(allow_leading_hyphen=True)]
# A formula or a list of numbers may start with a minus sign.
SignedArguments = Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)]


def get_specified_options(options: Any) -> dict[str, Any]:
    """Return the fields of the dataclass `options` that are not None."""
    return {name: value for name, value in asdict(options).items() if value is not None}


@Parameter(name="*", group=Group("Reading the file", sort_key=5))
@dataclass(frozen=True, kw_only=True)
class DialectOptions(Dialect):
    """
    Parameters
    ----------
    sep
        The character between fields, or "tab". By default a comma, semicolon, tab or bar.
    decimal
        The decimal mark: a point or a comma.
    encoding
        The text encoding, such as cp1252 or utf-16.
    skip_rows
        The number of lines above the header.
    sheet
        The name of a workbook's sheet. By default the first.
    thousands
        The thousands separator: a comma, a point, an apostrophe or a space.
    na_values
        Additional missing-value markers, such as ?,-99.
    date_format
        The format of dates, such as %d/%m/%Y. By default ISO 8601, as in 2024-01-31.
    """

    na_values: SignedArguments = None


@Parameter(name="*", group=Group("What to write", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    """
    Parameters
    ----------
    model
        Where to save the model.
    report
        Where to write an HTML page with the summary, plots and command. It shows the data.
    json
        Print the summary as JSON.
    """

    model: Path | None = None
    report: Path | None = None
    json: bool = False
