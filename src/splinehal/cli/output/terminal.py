"""Prints lines and tables. Control characters and markup from a file are escaped."""

import sys
from contextvars import ContextVar
from typing import TYPE_CHECKING

from splinehal.display.text import escape_unprintable, format_table

if TYPE_CHECKING:
    import pandas as pd

    from splinehal.display.summary import Summary

# The command that is running, quoted for a shell.
command_line: ContextVar[str] = ContextVar("command_line", default="")


def print_stdout(text: str = "") -> None:
    print(escape_unprintable(text))


def print_stderr(text: str) -> None:
    print(escape_unprintable(text), file=sys.stderr)


def print_summary(summary: "Summary") -> None:
    print(summary.to_text(fit_terminal=sys.stdout.isatty()))


def print_table(title: str, frame: "pd.DataFrame") -> None:
    print(format_table(title, frame, sys.stdout.isatty()))
