"""Reads workbooks, Parquet and Stata files as strings, so that all formats are parsed alike."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import dropwhile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from python_calamine import CalamineWorkbook

from splinehal.data.columns import format_level
from splinehal.exceptions import Diagnostic, InputError, Parameter, format_list
from splinehal.io.dialect import Dialect
from splinehal.io.formats.fields import MAX_ROWS, Fields, build_fields, check_size
from splinehal.io.strings import normalize_text_array

_DAY = timedelta(days=1)
_MIDNIGHT_SUFFIX = " 00:00:00"


def read_workbook(path: Path, dialect: Dialect) -> Fields:
    _check_file(path)
    with _wrap_parser_errors(path, "a workbook"), path.open("rb") as file:
        workbook = CalamineWorkbook.from_filelike(file)
        sheet_name = workbook.sheet_names[0] if dialect.sheet is None else dialect.sheet
        if sheet_name not in workbook.sheet_names:
            choices = format_list(workbook.sheet_names, 12)
            raise InputError(
                (Parameter("sheet"), f" must be one of {choices}, not {sheet_name!r}.")
            )
        sheet = workbook.get_sheet_by_name(sheet_name)
        check_size(str(path), sheet.total_height, sheet.total_width + 1)
        rows = sheet.to_python(skip_empty_area=False)[dialect.skip_rows :]
    rows = list(dropwhile(_is_blank_row, rows))
    if not rows:
        raise InputError(
            f"The sheet {sheet_name!r} of {path} is empty.",
            ("Check ", Parameter("sheet"), " and ", Parameter("skip_rows"), "."),
        )
    string_rows = ([_format_value(value, dialect.decimal) for value in row] for row in rows)
    fields = build_fields(str(path), string_rows, len(rows) - 1)
    if dialect.sheet is None and len(workbook.sheet_names) > 1:
        note = Diagnostic(
            f"Read the first sheet, {sheet_name!r}.", (Parameter("sheet"), " selects another.")
        )
        return replace(fields, diagnostics=(note,))
    return fields


def read_parquet(path: Path, dialect: Dialect) -> Fields:
    _check_file(path)
    with _wrap_parser_errors(path, "Parquet"), pq.ParquetFile(path) as file:
        metadata = file.metadata
        row_groups = map(metadata.row_group, range(metadata.num_row_groups))
        n_bytes = sum(row_group.total_byte_size for row_group in row_groups)
        check_size(str(path), metadata.num_rows, metadata.num_columns, n_bytes)
        frame = file.read().to_pandas(integer_object_nulls=True)
        column_metadata = (file.schema_arrow.pandas_metadata or {}).get("columns", [])
    frame = frame.reset_index([name for name in frame.index.names if name not in (None, *frame)])

    # Arrow restores numeric categories as numbers, so only the pandas metadata identifies them.
    categorical_columns = [
        str(column["name"]) for column in column_metadata if column["pandas_type"] == "categorical"
    ]
    categorical_columns += map(str, frame.select_dtypes("category"))
    time_zones = {
        str(name): dtype.tz for name, dtype in frame.select_dtypes("datetimetz").dtypes.items()
    }
    fields = _convert_frame_to_fields(frame, dialect.decimal)
    return replace(fields, categorical_columns=tuple(categorical_columns), time_zones=time_zones)


def read_stata(path: Path, dialect: Dialect) -> Fields:
    _check_file(path)
    with (
        _wrap_parser_errors(path, "Stata data"),
        pd.read_stata(path, chunksize=MAX_ROWS + 1) as reader,
    ):
        check_size(str(path), n_columns=len(reader.variable_labels()))
        frame = next(reader, pd.DataFrame())
    check_size(str(path), *frame.shape)
    return _convert_frame_to_fields(frame, dialect.decimal)


def _check_file(path: Path) -> None:
    """Raise `OSError` if `path` is unreadable, before a parser can report it as corrupt."""
    path.open("rb").close()
    check_size(str(path), n_bytes=path.stat().st_size)


@contextmanager
def _wrap_parser_errors(path: Path, format_name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # A corrupt file can make a parser raise almost any exception.
        reason = " ".join(str(error).split()).rstrip(".")
        raise InputError(
            f"Cannot read {path} as {format_name}: {reason}.",
            "If it is another kind of file, change its suffix. If not, save it again.",
        ) from None


def _is_blank_row(row: Sequence[object]) -> bool:
    return not "".join(map(str, row)).strip()


def _convert_frame_to_fields(frame: pd.DataFrame, decimal: str) -> Fields:
    columns = (normalize_text_array(_format_column(values, decimal)) for _, values in frame.items())
    return Fields(list(map(str, frame)), [pa.chunked_array([column]) for column in columns])


def _format_column(values: pd.Series, decimal: str) -> pa.Array:
    if values.dtype.kind == "m":
        values = values / _DAY
    if values.dtype.kind in "iufb":
        strings = pc.cast(pa.array(values), pa.large_string())
        return pc.replace_substring(strings, ".", decimal).fill_null("")
    try:
        codes, uniques = pd.factorize(values)
    except TypeError:  # Lists and structs are not hashable.
        codes, uniques = pd.factorize(values.map(str, na_action="ignore"))
    # The code -1 of a missing value wraps around to the final empty string.
    labels = [*(_format_value(value, decimal) for value in uniques), ""]
    return pa.array(labels, pa.large_string()).take(codes % len(labels))


def _format_value(value: object, decimal: str) -> str:
    """Format one cell. A duration becomes a number of days, as it does in the estimators."""
    if isinstance(value, timedelta):
        value = value / _DAY
    if isinstance(value, float | Decimal):
        return format_level(value).replace(".", decimal)
    if isinstance(value, datetime):
        return str(value).removesuffix(_MIDNIGHT_SUFFIX)
    return str(value)
