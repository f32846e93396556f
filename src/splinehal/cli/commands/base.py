"""The steps that `fit`, `density`, `spectrum` and `hazard` share."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import pandas as pd

from splinehal.cli.errors import translate_diagnostics
from splinehal.cli.input_file import InputFile
from splinehal.cli.options.common import OutputOptions
from splinehal.cli.options.fitting import ModelOptions, RowOptions
from splinehal.cli.options.parsers import format_flag
from splinehal.cli.output.results import write_result
from splinehal.cli.output.tables import check_output_paths
from splinehal.data.formula import parse_formula
from splinehal.display.progress import show_progress
from splinehal.estimators.base import HALEstimator
from splinehal.exceptions import InputError, format_count, format_list
from splinehal.io.dialect import Dialect
from splinehal.io.parsing import parse_labels
from splinehal.io.strings import is_missing, is_number_like, normalize_text

_COVARIATE_HINT = "Or name the column in --categories or --ignore."


class FitCommand:
    """The state of one fit to one file.

    A command assigns roles to columns, drops rows with no outcome, parses the columns, and calls
    `fit_estimator` and `write_outputs`.

    Attributes
    ----------
    estimator_params : The constructor arguments that the flags specify.
    file : The input file.
    categories : The columns that are named in --categories.
    """

    def __init__(
        self,
        path: Path,
        dialect: Dialect,
        row_options: RowOptions,
        model_options: ModelOptions,
        outputs: OutputOptions,
    ) -> None:
        self.estimator_params = (
            model_options.build_estimator_params() | row_options.build_estimator_params()
        )
        check_output_paths([path], model=outputs.model, report=outputs.report)
        self.file = InputFile(path, dialect)
        self._model_options = model_options
        self._outputs = outputs
        self._flag_by_column: dict[str, str] = {}
        self._sampling_columns = self.assign_optional_roles(
            weights=row_options.weights, groups=row_options.groups
        )
        self.assign_role_to_columns("--ignore", row_options.ignore)
        self.categories = self.file.split_column_names(row_options.categories)
        self.file.require_columns(self.categories, "for --categories")

    def assign_column_role(self, flag: str, name: str) -> str:
        """Record that `flag` names the column `name`, and return the normalized name.

        A column has one role, except that it may be both --groups and --subject.
        """
        name = normalize_text(name)
        self.file.require_columns([name], f"for {flag}")
        first_flag = self._flag_by_column.setdefault(name, flag)
        if first_flag != flag and {first_flag, flag} != {"--groups", "--subject"}:
            raise InputError(f"{name!r} is given to both {first_flag} and {flag}.")
        return name

    def assign_role_to_columns(self, flag: str, arguments: list[str] | None) -> list[str]:
        """Assign a role to each distinct column in the comma-separated `arguments` of `flag`."""
        names = dict.fromkeys(self.file.split_column_names(arguments))
        return [self.assign_column_role(flag, name) for name in names]

    def assign_optional_roles(self, **column_by_option: str | None) -> dict[str, str]:
        """Assign the role of each option whose column is not None, and return those columns."""
        return {
            option: self.assign_column_role(format_flag(option), name)
            for option, name in column_by_option.items()
            if name is not None
        }

    def get_unassigned_columns(self) -> list[str]:
        return [name for name in self.file.raw_frame if name not in self._flag_by_column]

    def get_default_outcomes(self) -> list[str]:
        """Return the columns with no role, for a command whose --outcome was omitted."""
        names = self.get_unassigned_columns()
        if not names:
            raise InputError(f"{self.file.source} has no column left. Name one in --outcome.")
        # No name is looked up, so the first row of a file with no header would be lost silently.
        if is_number_like(pd.Series(names)).all():
            raise InputError(
                f"The header of {self.file.source} holds numbers, such as {names[0]!r}. Add a "
                "line of names above it or, if those are names, give them to --outcome."
            )
        return names

    def drop_missing_rows(self, names: Sequence[str], role: str) -> None:
        """Drop the rows in which any of the columns `names` is missing, with a note."""
        raw_frame = self.file.raw_frame
        missing_mask = pd.DataFrame({name: is_missing(raw_frame[name]) for name in names})
        is_dropped = missing_mask.any(axis=1)
        if not is_dropped.any():
            return
        if is_dropped.all():
            missing_counts = missing_mask.sum()
            n_missing = missing_counts.max()
            rows = "every row" if n_missing == len(raw_frame) else format_count(n_missing, "row")
            raise InputError(
                f"No row of {self.file.source} is left: the {role} {missing_counts.idxmax()!r} is "
                f"missing in {rows}."
            )
        markers = {
            marker for name in names for marker in raw_frame[name][missing_mask[name]].unique()
        }
        markers.discard("")
        explanation = f" ({format_list(sorted(markers))} counts as missing)" if markers else ""
        rows = format_count(int(is_dropped.sum()), "row")
        self.file.add_note(f"Left out {rows} with no {role}{explanation}.")
        self.file.raw_frame = raw_frame[~is_dropped]

    def check_categories(self, covariate_names: Sequence[str]) -> None:
        """Raise if --categories names a column that is not among `covariate_names`."""
        for name in self.categories:
            if name in covariate_names:
                continue
            if flag := self._flag_by_column.get(name):
                raise InputError(f"{name!r} is given to both {flag} and --categories.")
            raise InputError(f"--categories names {name!r}, which is not a covariate.")

    def parse_covariates(
        self, names: Sequence[str], numeric_names: Sequence[str] = (), axis_name: str | None = None
    ) -> pd.DataFrame:
        """Return the columns `names` and `numeric_names`, in the order of the file.

        Formulas may refer to `names` and `axis_name`, but not to `numeric_names`. Columns that no
        formula uses remain strings, so that invalid values in them raise no error.
        """
        self.check_categories(names)
        formula_texts = self._model_options.terms or ["h(.)"]
        formulas = [parse_formula(text, names, axis_name) for text in formula_texts]
        used_names = set().union(*(formula.columns for formula in formulas))
        covariate_names = set(names)
        columns = {}
        for name in self.file.raw_frame:
            if name in numeric_names:
                columns[name] = self.file.parse_numbers(name)
            elif name in covariate_names and name in used_names:
                columns[name] = self.file.parse_covariate(name, self.categories, _COVARIATE_HINT)
            elif name in covariate_names:
                # As a category, an unused column is neither parsed nor reported as numeric text.
                columns[name] = self.file.raw_frame[name].astype("category")
        return pd.DataFrame(columns, self.file.raw_frame.index)

    def translate_diagnostics(self, **subjects: str) -> AbstractContextManager[None]:
        """Render errors and warnings in terms of the file, and record warnings for the report.

        `subjects` describe the column behind each data argument, as in `format_diagnostic`.
        """
        if "weights" in self._sampling_columns:
            subjects["sample_weight"] = f"the weight {self._sampling_columns['weights']!r}"
        if "groups" in self._sampling_columns:
            subjects["groups"] = f"the group {self._sampling_columns['groups']!r}"

        def record_warning(message: str) -> None:
            self.file.notes.append(f"Warning: {message}")

        return translate_diagnostics(subjects, self.file.format_rows, record_warning)

    def fit_estimator(self, estimator: HALEstimator, *data: Any) -> None:
        """Fit `estimator` to `data`, with the columns in --weights and --groups."""
        fit_params = {}
        if name := self._sampling_columns.get("weights"):
            weights = self.file.parse_numbers(name)
            fit_params["sample_weight"] = weights
            if n_zero_weights := int((weights == 0).sum()):
                rows = format_count(n_zero_weights, "row")
                self.file.add_note(f"{rows} with a weight of zero had no effect.")
        if name := self._sampling_columns.get("groups"):
            fit_params["groups"] = parse_labels(self.file.raw_frame[name])
        with show_progress(prints_stages=True, prints_steps=self._model_options.verbose):
            estimator.fit(*data, **fit_params)

    def write_outputs(self, estimator: HALEstimator, outcome: str, plot_data: Any) -> None:
        """Print the summary, and write the model and the report, which draws `plot_data`."""
        file = self.file
        file.register_ignored_columns(estimator)
        notes = [f"Used {format_count(len(file.raw_frame), 'row')} of {file.source}."]
        if self._flag_by_column:
            roles = ", ".join(f"{name!r} ({flag})" for name, flag in self._flag_by_column.items())
            notes.append(f"Columns with a role: {roles}.")
        used_names = {outcome, *(column.name for column in estimator.model_.schema.columns)}
        unused_names = [name for name in self.get_unassigned_columns() if name not in used_names]
        if unused_names:
            notes.append(f"Columns not used: {format_list(unused_names, 50)}.")
        notes += file.notes
        write_result(estimator, self._outputs, file.source, notes, outcome, plot_data)
