"""Writes tables as JSON, or as CSV with spreadsheet formulas escaped."""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from splinehal.cli.options.parsers import format_flag
from splinehal.display.text import escape_unprintable
from splinehal.exceptions import InputError
from splinehal.io.parsing import is_number
from splinehal.store.atomic_write import check_writable, open_atomic

_FORMULA_PREFIXES = ("=", "+", "-", "@")
# The number of rows that are converted to text at a time.
_ROW_BATCH_SIZE = 20_000


def check_output_paths(input_paths: Iterable[Path | None], **output_paths: Path | None) -> None:
    """Check that each output is writable, and differs from the inputs and the other outputs.

    The keywords are the names of the options. Call this before any slow computation.
    """
    existing_inputs = [path for path in input_paths if path is not None and path.exists()]
    flag_by_path: dict[Path, str] = {}
    for option_name, path in output_paths.items():
        if path is None:
            continue
        flag = format_flag(option_name)
        if path.exists() and any(map(path.samefile, existing_inputs)):
            raise InputError(f"{flag} would overwrite the input {path}. Choose another name.")
        first_flag = flag_by_path.setdefault(path.resolve(), flag)
        if first_flag != flag:
            raise InputError(f"{first_flag} and {flag} both name {path}. Change one.")
        check_writable(path)


def write_table(table: pd.DataFrame, path: Path | None = None, as_json: bool = False) -> None:
    """Write `table` atomically to `path`, or to standard output if `path` is None."""
    chunks = _iter_json_chunks(table) if as_json else _iter_csv_chunks(table)
    if path is None:
        sys.stdout.writelines(chunks)
    else:
        with open_atomic(path) as file:
            file.writelines(chunk.encode() for chunk in chunks)


def convert_to_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return a dict for each row, with None for NaN and infinity, which JSON cannot represent."""
    is_null = table.isna() | table.isin([np.inf, -np.inf])
    return table.astype(object).mask(is_null, None).to_dict("records")


def format_json(content: object) -> str:
    def convert_to_builtin(value: object) -> object:
        return value.item() if isinstance(value, np.generic) else str(value)

    return json.dumps(content, allow_nan=False, default=convert_to_builtin)


def _iter_row_batches(table: pd.DataFrame) -> Iterator[pd.DataFrame]:
    for start in range(0, len(table), _ROW_BATCH_SIZE):
        yield table.iloc[start : start + _ROW_BATCH_SIZE]


def _iter_json_chunks(table: pd.DataFrame) -> Iterator[str]:
    yield "["
    for batch_index, batch in enumerate(_iter_row_batches(table)):
        if batch_index > 0:
            yield ", "
        yield format_json(convert_to_records(batch)).removeprefix("[").removesuffix("]")
    yield "]\n"


def _iter_csv_chunks(table: pd.DataFrame) -> Iterator[str]:
    escaped_table = table.set_axis(_escape_csv_formulas(table.columns), axis=1)
    is_text_column = [dtype.kind not in "iufbM" for dtype in table.dtypes]
    for column_index in np.flatnonzero(is_text_column):
        codes, labels = pd.factorize(table.iloc[:, column_index])
        # The code -1 of a missing value selects the final empty string.
        escaped_table.isetitem(column_index, np.append(_escape_csv_formulas(labels), "")[codes])
    yield escaped_table[:0].to_csv(index=False, lineterminator="\n")
    for batch in _iter_row_batches(escaped_table):
        columns = [
            _format_floats(values) if values.dtype.kind == "f" else values.array
            for _, values in batch.items()
        ]
        formatted_batch = pd.DataFrame(dict(enumerate(columns)))
        yield formatted_batch.to_csv(index=False, header=False, lineterminator="\n")


def _format_floats(values: pd.Series) -> np.ndarray:
    """Return the shortest exact representations, which Arrow computes faster than pandas."""
    strings = pc.cast(pa.array(values), pa.string())
    # Without ".0", a column of integer-valued floats would be read back as integers.
    is_integer = pc.ascii_is_decimal(pc.ascii_ltrim(strings, "-"))
    strings = pc.if_else(is_integer, pc.binary_join_element_wise(strings, "0", "."), strings)
    return strings.fill_null("").to_numpy(zero_copy_only=False)


def _escape_csv_formulas(labels: Iterable[object]) -> np.ndarray:
    """Prefix an apostrophe to each label that a spreadsheet would evaluate as a formula."""
    strings = pd.Series([escape_unprintable(label) for label in labels], dtype=object)
    is_formula = strings.str.lstrip().str.startswith(_FORMULA_PREFIXES) & ~is_number(strings)
    return strings.mask(is_formula, "'" + strings).to_numpy()
