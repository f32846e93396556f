"""Reads a file of any supported format into a table of strings."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path

import numpy as np
import pandas as pd

from splinehal.exceptions import (
    DataWarning,
    Diagnostic,
    InputError,
    Parameter,
    format_count,
    format_list,
)
from splinehal.io.data_warnings import detect_ambiguous_points, detect_summary_row
from splinehal.io.dialect import Dialect
from splinehal.io.formats.binary import read_parquet, read_stata, read_workbook
from splinehal.io.formats.delimited import STANDARD_INPUT, read_delimited
from splinehal.io.formats.fields import LAYOUT_HINT, Fields
from splinehal.io.normalization import normalize_values
from splinehal.io.strings import normalize_text

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET_SUFFIXES = (".parquet", ".pq")
_STATA_SUFFIXES = (".dta",)
_LAYOUT_OPTIONS = ("sep", "encoding", "skip_rows", "sheet")


@dataclass(frozen=True)
class RawTable:
    """The contents of a file as normalized strings.

    Attributes
    ----------
    source : The name of the file in messages.
    frame : The strings. Its index numbers the data rows from 1, counting skipped empty rows.
    categorical_columns : The columns that the file declares as categorical.
    time_zones : The time zones that the file declares, by column name.
    diagnostics : Notes on what was skipped, and a `DataWarning` for each suspected problem.
    """

    source: str
    frame: pd.DataFrame
    categorical_columns: tuple[str, ...]
    time_zones: Mapping[str, tzinfo]
    diagnostics: tuple[Diagnostic, ...]


def read_raw_table(path: Path, dialect: Dialect) -> RawTable:
    """Read `path` in the format of its suffix.

    An unknown suffix means delimited text, and so does `-`, which stands for standard input.
    """
    source = "standard input" if path == STANDARD_INPUT else str(path)
    dialect.validate()
    fields = _read_fields(path, source, dialect)
    frame, layout_diagnostics = _build_frame(source, fields)
    frame = normalize_values(frame, dialect)

    diagnostics = [*fields.diagnostics, *layout_diagnostics, *detect_summary_row(frame)]
    # Semicolon-separated files usually come from locales in which a point separates thousands.
    if fields.separator == ";" and dialect.decimal == "." and dialect.thousands is None:
        diagnostics += detect_ambiguous_points(frame)
    return RawTable(
        source,
        frame,
        categorical_columns=tuple(map(normalize_text, fields.categorical_columns)),
        time_zones={normalize_text(name): zone for name, zone in fields.time_zones.items()},
        diagnostics=tuple(diagnostics),
    )


def format_row_numbers(row_numbers: pd.Index, source: str) -> str:
    """Format labels from the index of `RawTable.frame` for a message."""
    noun = "rows" if len(row_numbers) > 1 else "row"
    return f"in data {noun} {format_list(row_numbers)} of {source}"


def _read_fields(path: Path, source: str, dialect: Dialect) -> Fields:
    suffix = path.suffix.lower()
    if suffix in _WORKBOOK_SUFFIXES:
        _check_layout_options(dialect, source, supported=("skip_rows", "sheet"))
        return read_workbook(path, dialect)
    if suffix in _PARQUET_SUFFIXES:
        _check_layout_options(dialect, source, supported=())
        return read_parquet(path, dialect)
    if suffix in _STATA_SUFFIXES:
        _check_layout_options(dialect, source, supported=())
        return read_stata(path, dialect)
    _check_layout_options(dialect, source, supported=("sep", "encoding", "skip_rows"))
    return read_delimited(path, source, dialect)


def _check_layout_options(dialect: Dialect, source: str, supported: tuple[str, ...]) -> None:
    defaults = Dialect()
    for name in _LAYOUT_OPTIONS:
        if name not in supported and getattr(dialect, name) != getattr(defaults, name):
            raise InputError((Parameter(name), f" does not apply to {source}."), "Leave it out.")


def _build_frame(source: str, fields: Fields) -> tuple[pd.DataFrame, list[Diagnostic]]:
    """Return the fields without empty rows and unnamed columns, and diagnostics about those."""
    names = pd.Index([normalize_text(name) for name in fields.names], dtype=object)
    frame = pd.DataFrame(dict(enumerate(map(pd.arrays.ArrowStringArray, fields.columns))))
    frame.index += 1
    is_named = names != ""
    is_filled = (frame != "").to_numpy(bool)
    is_column_filled = is_filled.any(axis=0)
    is_row_kept = is_filled.any(axis=1)
    if not is_row_kept.any():
        raise InputError(f"{source} has no rows below its header.")
    _check_header(source, names)

    # Trailing empty rows are dropped without a note.
    n_rows = np.flatnonzero(is_row_kept)[-1] + 1
    if (is_named | is_column_filled).sum() == 1:
        # With a single column, an empty line between rows is a missing value.
        is_row_kept[:n_rows] = True
    frame = frame.set_axis(names, axis=1).loc[:, is_named]
    if not is_row_kept.all():
        frame = frame[is_row_kept]

    diagnostics: list[Diagnostic] = []
    if n_unnamed := int(is_column_filled[~is_named].sum()):
        columns = format_count(n_unnamed, "column")
        diagnostics.append(Diagnostic(f"Left out {columns} with no name in the header."))
    if n_empty := int(n_rows - is_row_kept.sum()):
        diagnostics.append(Diagnostic(f"Skipped {format_count(n_empty, 'empty row')}."))
    if fields.field_counts is not None:
        n_required = np.flatnonzero(is_named)[-1] + 1
        field_counts = fields.field_counts[is_row_kept]
        diagnostics += _detect_short_rows(source, frame.index, field_counts, n_required)
    return frame, diagnostics


def _check_header(source: str, names: pd.Index) -> None:
    names = names[names != ""]
    if names.empty:
        raise InputError(f"{source} has no names in its header.", LAYOUT_HINT)
    duplicates = names[names.duplicated()].unique()
    if not duplicates.empty:
        raise InputError(
            f"More than one column of {source} is named {format_list(duplicates)}.",
            (
                "Rename them. The first line must be the header, unless ",
                Parameter("skip_rows"),
                " is set.",
            ),
        )


def _detect_short_rows(
    source: str, row_numbers: pd.Index, field_counts: np.ndarray, n_required: int
) -> Iterator[DataWarning]:
    # The parser reports no fields for an empty line, which is one empty field.
    is_short = field_counts.clip(1) < n_required
    if is_short.any():
        location = format_row_numbers(row_numbers[is_short], source)
        yield DataWarning(
            f"There are fewer fields than names {location}. The last count as missing."
        )
