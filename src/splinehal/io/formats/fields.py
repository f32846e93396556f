"""The result type of all file readers, and the limits on the size of a file."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from itertools import islice
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from splinehal.exceptions import (
    Diagnostic,
    InputError,
    Parameter,
    Text,
    TooLargeError,
    join_sentences,
)
from splinehal.io.strings import normalize_text_array
from splinehal.utils.progress import report_progress

MAX_ROWS = 10_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 200_000_000
MAX_BYTES = 2 * 10**9
LAYOUT_HINT = (
    "If the columns were misread, set ",
    Parameter("sep"),
    ", or ",
    Parameter("skip_rows"),
    " for lines above the header.",
)
# The size of the batches that are split into columns.
_CELLS_PER_BATCH = 200_000
_MIN_ROWS_PER_BATCH = 200
# Python strings take many times the memory of Arrow's. This many of them fit in the CPU cache.
_CELLS_PER_CONVERSION = 10_000

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Fields:
    """The header and the columns of a file.

    Attributes
    ----------
    names : The header, which may have empty or duplicate names.
    columns : The normalized strings of each column.
    field_counts : The number of fields in each row, if the format allows it to vary.
    categorical_columns : The columns that the file declares as categorical.
    time_zones : The time zones that the file declares, by column name.
    separator : The field separator of delimited text.
    diagnostics : Notes on how the file was read.
    """

    names: list[str]
    columns: list[pa.ChunkedArray]
    field_counts: np.ndarray | None = None
    categorical_columns: tuple[str, ...] = ()
    time_zones: Mapping[str, tzinfo] = field(default_factory=dict)
    separator: str = ""
    diagnostics: tuple[Diagnostic, ...] = ()


def check_size(source: str, n_rows: int = 0, n_columns: int = 0, n_bytes: int = 0) -> None:
    for count, limit, unit in (
        (n_bytes, MAX_BYTES, "bytes"),
        (n_columns, MAX_COLUMNS, "columns"),
        (n_rows, MAX_ROWS, "rows"),
        (n_rows * n_columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise TooLargeError(
                f"{source} exceeds the limit of {limit:,} {unit}.",
                "Keep only the rows and columns that you need, or use splinehal from Python.",
            )


def build_fields(source: str, rows: Iterable[Sequence[str]], n_expected_rows: int) -> Fields:
    """Transpose `rows`, which are a header followed by about `n_expected_rows` data rows."""
    rows = iter(rows)
    names = list(next(rows))
    n_columns = len(names)
    check_size(source, n_expected_rows, n_columns)
    chunks_by_column: list[list[pa.Array]] = [[] for _ in names]
    field_counts = [np.zeros(0, int)]
    n_rows_read = 0
    for batch in _convert_to_arrow_batches(rows, n_columns):
        row_lengths = pc.list_value_length(batch).to_numpy()
        is_too_long = row_lengths > n_columns
        if is_too_long.any():
            index = is_too_long.argmax()
            row_number = n_rows_read + index + 1
            raise _build_long_row_error(source, row_number, row_lengths[index], n_columns)

        # The missing fields of short rows refer to an empty string appended to the batch.
        padding = pa.array([""], pa.large_string())
        strings = pa.concat_arrays([normalize_text_array(batch.values), padding])
        padding_index = len(strings) - 1
        row_starts = batch.offsets.to_numpy()[:-1]
        for column_index, chunks in enumerate(chunks_by_column):
            indices = np.where(column_index < row_lengths, row_starts + column_index, padding_index)
            chunks.append(strings.take(indices))
        field_counts.append(row_lengths)
        n_rows_read += len(batch)
        report_progress(f"Reading {source}: {n_rows_read / max(n_expected_rows, n_rows_read):.0%}")
    columns = [pa.chunked_array(chunks, pa.large_string()) for chunks in chunks_by_column]
    return Fields(names, columns, np.concatenate(field_counts))


def _convert_to_arrow_batches(
    rows: Iterator[Sequence[str]], n_columns: int
) -> Iterator[pa.ListArray]:
    rows_per_conversion = max(_CELLS_PER_CONVERSION // n_columns, 1)
    rows_per_batch = max(_CELLS_PER_BATCH // n_columns, _MIN_ROWS_PER_BATCH)
    # The garbage collector untracks tuples of strings. Traversing lists would cost as much time
    # as parsing.
    row_groups = _iter_batches(map(tuple, rows), rows_per_conversion)
    arrays = (pa.array(row_group, pa.list_(pa.large_string())) for row_group in row_groups)
    return map(pa.concat_arrays, _iter_batches(arrays, rows_per_batch // rows_per_conversion))


def _iter_batches(items: Iterator[_Item], batch_size: int) -> Iterator[list[_Item]]:
    return iter(lambda: list(islice(items, batch_size)), [])


def _build_long_row_error(
    source: str, row_number: int, n_fields: int, n_columns: int
) -> InputError:
    decimal_hint: Text = ()
    if n_fields == 2:
        decimal_hint = "For a decimal comma, set ", Parameter("decimal", ","), "."
    return InputError(
        f"Data row {row_number} of {source} has {n_fields} fields, but the header has {n_columns}.",
        join_sentences("Quote any value that holds the separator.", decimal_hint, LAYOUT_HINT),
    )
