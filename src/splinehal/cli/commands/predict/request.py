"""The inputs of `splinehal predict`, and the assembly of its output table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from splinehal.cli.input_file import InputFile
from splinehal.cli.options.prediction import QueryOptions
from splinehal.data.schema import Schema
from splinehal.exceptions import InputError, TooLargeError, format_list
from splinehal.io.parsing import parse_column, parse_labels
from splinehal.io.strings import normalize_text

MAX_OUTPUT_ROWS = 20_000_000


@dataclass(frozen=True)
class PredictionRequest:
    """The file and the options of one prediction.

    In the methods, `purpose` is a phrase such as "for --entry", for the error about an absent
    column.

    Attributes
    ----------
    schema : The schema of the saved model.
    file : The input file, or None if there is none.
    ignore_arguments : The arguments of --ignore.
    query : The target and the points at which it is evaluated.
    confint_params : The keyword arguments of `confint`, or None if no intervals are requested.
    """

    schema: Schema
    file: InputFile | None
    ignore_arguments: list[str]
    query: QueryOptions
    confint_params: dict[str, Any] | None

    def parse_labels(self, name: str, purpose: str) -> pd.Series:
        name = normalize_text(name)
        return parse_labels(self._require_file([name], purpose).raw_frame[name])

    def parse_numbers(self, name: str, purpose: str) -> pd.Series:
        name = normalize_text(name)
        return self._require_file([name], purpose).parse_numbers(name)

    def parse_inputs(self) -> pd.DataFrame:
        """Parse each of the model's columns as the kind that it had in training.

        If there is no file and the model needs no column, return one empty row.
        """
        schema = self.schema
        columns = [column for column in schema.columns if column.name in schema.input_names]
        required_names = [normalize_text(column.name) for column in columns]
        if schema.offset_name is not None:
            required_names.append(normalize_text(schema.offset_name))
        if self.file is None and not required_names:
            return pd.DataFrame(index=[1], columns=list(schema.input_names))
        file = self._require_file(required_names, "for the model")
        self._check_extra_columns(file, required_names)

        values = {}
        for column in columns:
            raw_values = file.raw_frame[normalize_text(column.name)]
            if column.kind == "category":
                values[column.name] = parse_labels(raw_values, column.levels)
            else:
                values[column.name] = parse_column(raw_values, column.kind, file.decimal)
        if schema.offset_name is not None:
            values[schema.offset_name] = self.parse_numbers(schema.offset_name, "for the offset")
        return pd.DataFrame(values, index=file.raw_frame.index).reindex(
            columns=list(schema.input_names)
        )

    def build_grid_labels(self, row_index: pd.Index, point_name: str, points: Any) -> pd.DataFrame:
        """Return the label columns of an output with one row per pair of input row and point."""
        if len(row_index) * len(points) > MAX_OUTPUT_ROWS:
            raise TooLargeError(
                f"{len(row_index):,} rows at {len(points):,} points each exceed the limit of "
                f"{MAX_OUTPUT_ROWS:,} lines. Ask for fewer points, or split the file."
            )
        labels = pd.DataFrame({point_name: np.tile(points, len(row_index))})
        if self.file is not None:
            row_labels = row_index.repeat(len(points))
            labels.insert(0, row_index.name or "row", row_labels, allow_duplicates=True)
        return labels

    def _require_file(self, names: list[str], purpose: str) -> InputFile:
        """Return the file, after checking that there is one and that it has the columns `names`."""
        if self.file is None:
            raise InputError(f"Name a file with the column {format_list(names)} {purpose}.")
        self.file.require_columns(names, purpose)
        return self.file

    def _check_extra_columns(self, file: InputFile, required_names: list[str]) -> None:
        """Raise for a column that is neither in the training file nor named by a flag."""
        ignored_names = file.split_column_names(self.ignore_arguments)
        if conflicts := [name for name in ignored_names if name in required_names]:
            raise InputError(f"--ignore names {format_list(conflicts)}, which the model needs.")
        known_names = [*self.schema.input_names, *self.schema.ignored_names, *ignored_names]
        known_names += filter(None, [self.query.entry, self.query.subject])
        known_names = list(map(normalize_text, known_names))
        unknown_names = file.raw_frame.columns.difference(known_names, sort=False)
        if not unknown_names.empty:
            raise InputError(
                f"The model was not fitted with the column {format_list(unknown_names)}. "
                "Name it in --ignore."
            )


def build_output_table(
    results: pd.DataFrame | np.ndarray, labels: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Return the columns of `labels`, followed by `results`.

    `results` is an array of predictions, or a table from `confint` whose labels are dropped.
    """
    if isinstance(results, np.ndarray):
        results = pd.DataFrame({"prediction": results.ravel()})
    results = results.loc[:, "prediction":].reset_index(drop=True)
    if labels is None:
        return results
    return pd.concat([labels.reset_index(drop=True), results], axis=1)
