"""Reads delimited text, such as CSV, from a file or a pipe."""

import csv
import io
import re
import sys
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, TextIO

from splinehal.exceptions import InputError, Parameter, join_sentences
from splinehal.io.dialect import Dialect
from splinehal.io.formats.fields import LAYOUT_HINT, Fields, build_fields, check_size

STANDARD_INPUT = Path("-")
# Detection is limited to these, so that a lone column `dose` is not split at its `s`.
_COMMON_SEPARATORS = ",;\t|"
_READ_BLOCK_SIZE = 2**22


def read_delimited(path: Path, source: str, dialect: Dialect) -> Fields:
    with _open_seekable(path, source) as file:
        try:
            stream = io.TextIOWrapper(file, dialect.encoding)
        except LookupError:
            raise InputError(
                (Parameter("encoding"), f" {dialect.encoding!r} is unknown."),
                "Try cp1252 or utf-16.",
            ) from None
        n_lines = _count_lines(stream, source, dialect)
        lines = chain([stream.readline().removeprefix("\ufeff")], stream)
        remaining_lines = islice(lines, dialect.skip_rows, None)
        blank_characters = " \n" + _COMMON_SEPARATORS
        header = next((line for line in remaining_lines if line.strip(blank_characters)), None)
        if header is None:
            if dialect.skip_rows:
                raise InputError((f"{source} is empty after ", Parameter("skip_rows"), "."))
            raise InputError(f"{source} is empty.")
        separator = _select_separator(header, dialect)
        check_size(source, n_columns=_remove_quoted_text(header).count(separator) + 1)

        # The parsers of pandas and Arrow cannot both pad a short row and report it.
        rows = csv.reader(
            chain([header], lines), delimiter=separator, skipinitialspace=True, strict=True
        )
        try:
            fields = build_fields(source, rows, n_lines - dialect.skip_rows - 1)
        except csv.Error as error:
            line_number = rows.line_num + dialect.skip_rows
            raise InputError(
                f"Cannot read {source} as CSV by line {line_number}: {error}.",
                join_sentences("Check that its quotes are paired.", LAYOUT_HINT),
            ) from None
    return replace(fields, separator=separator)


def _open_seekable(path: Path, source: str) -> BinaryIO:
    """Open `path` for two passes, which requires buffering a pipe in memory."""
    if path == STANDARD_INPUT:
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("Nothing is piped to standard input.", "Name a file instead of '-'.")
        return _buffer_pipe(sys.stdin.buffer, source)
    if path.is_file():
        check_size(source, n_bytes=path.stat().st_size)
        return path.open("rb")
    with path.open("rb") as pipe:
        return _buffer_pipe(pipe, source)


def _buffer_pipe(pipe: BinaryIO, source: str) -> BinaryIO:
    buffer = io.BytesIO()
    while block := pipe.read(_READ_BLOCK_SIZE):
        buffer.write(block)
        check_size(source, n_bytes=buffer.tell())
    buffer.seek(0)
    return buffer


def _count_lines(stream: TextIO, source: str, dialect: Dialect) -> int:
    """Count lines and rewind `stream`. Raise if it has too many lines or cannot be decoded."""
    n_lines = 0
    try:
        while block := stream.read(_READ_BLOCK_SIZE):
            if "\0" in block:
                raise UnicodeError
            n_lines += block.count("\n")
            check_size(source, n_rows=n_lines - dialect.skip_rows - 1)
    except UnicodeError:
        raise InputError(
            f"{source} is not {dialect.encoding.removesuffix('-sig')} text, or holds a NUL.",
            (
                "Name its encoding with ",
                Parameter("encoding"),
                ", such as cp1252 or utf-16. Unpack an archive, and give a workbook, Parquet or "
                "Stata file its usual suffix.",
            ),
        ) from None
    stream.seek(0)
    return n_lines


def _remove_quoted_text(line: str) -> str:
    return re.sub('"[^"]*"', "", line)


def _select_separator(header: str, dialect: Dialect) -> str:
    """Return `dialect.sep` if it is set, or else the most frequent separator in `header`."""
    if dialect.sep is None:
        # The decimal mark is sorted last, so that it never wins a tie.
        candidates = sorted(_COMMON_SEPARATORS, key=lambda candidate: candidate == dialect.decimal)
        return max(candidates, key=_remove_quoted_text(header).count)
    separator = "\t" if dialect.sep in ("tab", r"\t") else dialect.sep
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(
            (Parameter("sep"), f" takes one character, or 'tab', not {dialect.sep!r}.")
        )
    return separator
