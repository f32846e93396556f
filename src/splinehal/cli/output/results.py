"""Writes the result of a fit: the saved model, the summary and the report."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from splinehal.cli.options.common import OutputOptions
from splinehal.cli.output.tables import convert_to_records, format_json
from splinehal.cli.output.terminal import (
    command_line,
    print_stderr,
    print_stdout,
    print_summary,
)
from splinehal.display.progress import show_progress
from splinehal.display.summary import Block, Summary
from splinehal.estimators.base import HALEstimator
from splinehal.report import write_report
from splinehal.utils.progress import report_progress

if TYPE_CHECKING:
    from splinehal.causal import Effect


def write_result(
    result: "HALEstimator | Effect",
    outputs: OutputOptions,
    file_name: str,
    data_notes: list[str],
    outcome: str | None = None,
    plot_data: Any = None,
    extra_blocks: Sequence[Block] = (),
) -> None:
    """Print the summary of `result`, followed by `extra_blocks`, and write the files in `outputs`.

    `data_notes` describe which data of `file_name` were used. `plot_data` holds the observations
    that the report plots with the fit.
    """
    summary = Summary((*result.summary(outcome).blocks, *extra_blocks))
    confirmations = []
    if outputs.model is not None:
        assert isinstance(result, HALEstimator)
        result.save(outputs.model)
        confirmations.append(f"Saved the model to {outputs.model}.")
    if outputs.json:
        print(_format_summary_as_json(summary, data_notes))
    else:
        print_summary(summary)
    if outputs.report is not None:
        with show_progress(prints_stages=True):
            report_progress("Drawing the report")
            write_report(
                outputs.report,
                result,
                title=f"{outcome} in {file_name}" if outcome else file_name,
                data_notes=data_notes,
                command=command_line.get(),
                X=plot_data,
                outcome=outcome,
                summary=summary,
            )
        confirmations.append(f"Wrote the report to {outputs.report}.")

    if outputs.json:
        # Standard output must contain nothing but the JSON document.
        for line in confirmations:
            print_stderr(line)
    elif confirmations:
        for line in ["", *confirmations]:
            print_stdout(line)


def _format_summary_as_json(summary: Summary, data_notes: list[str]) -> str:
    tables = [
        {"title": title, "rows": convert_to_records(table)}
        for title, table in summary.tables.items()
    ]
    return format_json(
        {
            "command": command_line.get(),
            "data": data_notes,
            "summary": summary.lines,
            "tables": tables,
        }
    )
