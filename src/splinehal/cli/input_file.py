"""The data file of a command: column lookup, covariate parsing, and notes for the user."""

from collections.abc import Container, Iterable
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import pandas as pd

from splinehal.cli.errors import format_diagnostic
from splinehal.cli.output.terminal import print_stderr
from splinehal.display.progress import show_progress
from splinehal.estimators.base import HALEstimator
from splinehal.exceptions import DataWarning, Diagnostic, InputError, Text, format_list
from splinehal.io.data_warnings import detect_similar_levels
from splinehal.io.dialect import Dialect
from splinehal.io.formats.fields import LAYOUT_HINT
from splinehal.io.parsing import parse_column, parse_labels
from splinehal.io.strings import normalize_text
from splinehal.io.table import format_row_numbers, read_raw_table
from splinehal.io.type_inference import infer_kind

# The difflib similarity above which a column is suggested for a misspelled name.
_MIN_NAME_SIMILARITY = 0.8


def split_names(arguments: Iterable[str], known_names: Container[str]) -> list[str]:
    """Split each of `arguments` at commas, unless it is itself one of `known_names`."""
    names = []
    for text in arguments:
        items = [text] if normalize_text(text) in known_names else text.split(",")
        names += [normalize_text(item) for item in items if item.strip()]
    return names


class InputFile:
    """A file that has been read as strings, from which a command parses the columns it needs.

    Attributes
    ----------
    source : The name of the file in messages.
    raw_frame : The strings of the rows in use, indexed by their one-based data row numbers.
    categorical_columns : The columns that the file declares as categorical.
    decimal : The decimal mark.
    notes : The notes and warnings that have been printed, for the report and the JSON summary.
    """

    def __init__(self, path: Path, dialect: Dialect) -> None:
        with show_progress(prints_stages=True):
            table = read_raw_table(path, dialect)
        self.source = table.source
        self.raw_frame = table.frame
        self.categorical_columns = table.categorical_columns
        self.decimal = dialect.decimal
        self.notes: list[str] = []
        self._time_zones = table.time_zones
        self._add_diagnostics(table.diagnostics)

    def add_note(self, text: str) -> None:
        """Print `text` to standard error, and record it in `notes`."""
        self.notes.append(text)
        print_stderr(text)

    def format_rows(self, positions: np.ndarray) -> str:
        """Format zero-based `positions` in `raw_frame` as data row numbers of the file."""
        return format_row_numbers(self.raw_frame.index[positions], self.source)

    def split_column_names(self, arguments: Iterable[str] | None) -> list[str]:
        return split_names(arguments or [], self.raw_frame)

    def require_columns(self, names: Iterable[str], purpose: str) -> None:
        """Raise if any of `names` is absent. `purpose` is a phrase such as "for --outcome"."""
        absent_names = [name for name in names if name not in self.raw_frame]
        if not absent_names:
            return
        name_by_folded = {name.casefold(): name for name in self.raw_frame}
        close_matches = get_close_matches(
            absent_names[0].casefold(), name_by_folded, n=1, cutoff=_MIN_NAME_SIMILARITY
        )
        hint: Text = LAYOUT_HINT
        if close_matches:
            hint = f"Names must match exactly: is it {name_by_folded[close_matches[0]]!r}?"
        raise InputError(
            f"{self.source} has no column {format_list(absent_names)} {purpose}. "
            f"It has {format_list(self.raw_frame, 12)}.",
            hint,
        )

    def parse_numbers(self, name: str, extra_hint: Text = ()) -> pd.Series:
        return parse_column(self.raw_frame[name], "number", self.decimal, extra_hint)

    def is_categorical(self, name: str, categories: Container[str]) -> bool:
        """Return whether `categories` or the file itself declares the column as categorical."""
        return name in categories or name in self.categorical_columns

    def parse_covariate(self, name: str, categories: Container[str], extra_hint: Text) -> pd.Series:
        """Parse a column as its inferred kind, unless it is declared as categorical."""
        raw_values = self.raw_frame[name]
        if self.is_categorical(name, categories):
            return parse_labels(raw_values).astype("category")
        values = parse_column(raw_values, infer_kind(raw_values), self.decimal, extra_hint)
        if name in self._time_zones:
            values = pd.to_datetime(values, utc=True).dt.tz_convert(self._time_zones[name])
        self.warn_of_similar_levels(values)
        return values

    def warn_of_similar_levels(self, values: pd.Series) -> None:
        self._add_diagnostics(detect_similar_levels(values))

    def register_ignored_columns(self, estimator: HALEstimator) -> None:
        """Add this file's other columns to the model's schema, so that `predict` accepts them."""
        schema = estimator.model_.schema
        other_names = self.raw_frame.columns.difference(schema.input_names, sort=False)
        schema = replace(
            schema, ignored_names=tuple(dict.fromkeys([*other_names, *schema.ignored_names]))
        )
        estimator.set_fitted_model(replace(estimator.model_, schema=schema))

    def _add_diagnostics(self, diagnostics: Iterable[Diagnostic]) -> None:
        for diagnostic in diagnostics:
            prefix = "Warning: " if isinstance(diagnostic, DataWarning) else ""
            self.add_note(prefix + format_diagnostic(diagnostic))
