"""The steps that all `effect` commands share."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from joblib import parallel_config

from splinehal.causal import Effect
from splinehal.cli.commands.effect.inputs import build_study_arguments
from splinehal.cli.errors import translate_diagnostics
from splinehal.cli.input_file import InputFile
from splinehal.cli.options.common import OutputOptions
from splinehal.cli.options.effect import EffectOptions, ResultOptions
from splinehal.cli.output.results import write_result
from splinehal.cli.output.tables import check_output_paths, write_table
from splinehal.data.coarsening import MIN_GROUP_SIZE
from splinehal.display.progress import show_progress
from splinehal.display.summary import Block
from splinehal.estimators.base import HALEstimator
from splinehal.exceptions import format_count, format_list
from splinehal.inference.intervals import ConfidenceSpec
from splinehal.io.dialect import Dialect
from splinehal.io.parsing import BOOLEAN_LITERALS
from splinehal.io.strings import normalize_text

_Result = TypeVar("_Result")


class EffectCommand:
    """The state of one estimation of an effect from one file.

    Attributes
    ----------
    confint_params : The keyword arguments `level` and `simultaneous`.
    file : The input file.
    data : The parsed columns that have a role.
    outcome, treatment : The names of those columns.
    """

    def __init__(
        self,
        path: Path,
        dialect: Dialect,
        study: EffectOptions,
        result: ResultOptions,
        model_path: Path | None = None,
    ) -> None:
        # Constructing `ConfidenceSpec` validates the level before the file is read.
        self.confint_params = vars(ConfidenceSpec(result.level, result.simultaneous))
        check_output_paths([path], model=model_path, output=result.output, report=result.report)
        self._table_path = result.output
        self._outputs = OutputOptions(model=model_path, report=result.report, json=result.json)
        self.file = InputFile(path, dialect)
        with translate_diagnostics(format_rows=self.file.format_rows):
            self._study_arguments = build_study_arguments(self.file, study)
        self.data: pd.DataFrame = self._study_arguments["data"]
        self.outcome: str = self._study_arguments["outcome"]
        self.treatment: str = self._study_arguments["treatment"]

    def parse_treatment_level(self, text: str | None) -> Any:
        """Convert the argument of a flag to the type of the treatment column, if possible."""
        if text is None:
            return None
        dtype_kind = self.data[self.treatment].dtype.kind
        if dtype_kind == "b":
            return BOOLEAN_LITERALS.get(text.lower(), text)
        if dtype_kind in "if":
            with suppress(ValueError):
                return float(text)
        return normalize_text(text)

    def parse_modifiers(self, arguments: list[str] | None) -> list[str] | None:
        return None if arguments is None else self.file.split_column_names(arguments)

    def run_estimator(self, estimate: Callable[..., _Result], **params: Any) -> _Result:
        """Call a function of `splinehal.causal` with the study's arguments and `params`."""
        with (
            translate_diagnostics(format_rows=self.file.format_rows),
            show_progress(prints_stages=True),
            # Worker processes would each have to load the compiled kernels.
            parallel_config("threading"),
        ):
            return estimate(**self._study_arguments, **params)

    def write_outputs(
        self,
        result: Effect | HALEstimator,
        observation_counts: pd.Series,
        table: pd.DataFrame,
        outcome_label: str | None = None,
        extra_blocks: Sequence[Block] = (),
    ) -> None:
        """Print the summary, and write `table` for --output, the model and the report.

        `observation_counts` is indexed by the rows of `data` that were used.
        """
        file = self.file
        used_rows = observation_counts.index
        if self._table_path is not None:
            write_table(table, self._table_path)
        if n_dropped := len(self.data) - len(used_rows):
            rows = format_count(n_dropped, "row")
            file.add_note(f"Left out {rows} with a missing value or no weight.")
        if n_missing_outcomes := int(self.data.loc[used_rows, self.outcome].isna().sum()):
            rows = format_count(n_missing_outcomes, "row")
            file.add_note(f"Took the outcome as missing at random in {rows}.")
        notes = [f"Used {format_count(len(used_rows), 'row')} of {file.source}.", *file.notes]
        blocks = [*extra_blocks, "", *self._describe_covariates(observation_counts)]
        write_result(result, self._outputs, file.source, notes, outcome_label, extra_blocks=blocks)

    def _describe_covariates(self, observation_counts: pd.Series) -> list[str]:
        names = self._study_arguments["covariates"]
        lines = [f"Adjusted for {', '.join(names) or 'nothing'}."]
        for name in names:
            if self.data[name].dtype.kind == "O":
                values = self.data.loc[observation_counts.index, name]
                levels = _describe_levels(values, observation_counts)
                lines.append(f"Read {name!r} as categories: {levels}.")
        return lines


def find_common_levels(values: pd.Series, observation_counts: pd.Series) -> list[Any]:
    """Return the levels with enough observations to be disclosed, by descending frequency."""
    totals = observation_counts.groupby(values, observed=True).sum()
    totals = totals.sort_values(ascending=False, kind="stable")
    return list(totals.index[totals >= MIN_GROUP_SIZE])


def _describe_levels(values: pd.Series, observation_counts: pd.Series) -> str:
    """List the common levels, and only count the rare ones."""
    common_levels = sorted(find_common_levels(values, observation_counts))
    n_rare = values.nunique() - len(common_levels)
    phrases = []
    if common_levels:
        phrases.append(format_list(common_levels))
    if n_rare:
        phrases.append(f"{format_count(n_rare, 'level')} with fewer than {MIN_GROUP_SIZE} rows")
    return ", and ".join(phrases)
