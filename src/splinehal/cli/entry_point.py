"""Runs a command, and converts each expected failure into one message and an exit status."""

import atexit
import functools
import gc
import io
import os
import shlex
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from cyclopts import CycloptsError

from splinehal.cli.app import app
from splinehal.cli.errors import format_diagnostic
from splinehal.cli.output.terminal import command_line, print_stderr
from splinehal.exceptions import Diagnostic, InputError

_EXIT_INPUT_ERROR = 1
_EXIT_USAGE_ERROR = 2
# A shell reports these statuses for a process that was terminated by SIGINT or SIGPIPE.
_EXIT_INTERRUPTED = 130
_EXIT_BROKEN_PIPE = 141
# The number of allocations between runs of the garbage collector.
_GC_THRESHOLD = 50_000


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with `arguments`, by default `sys.argv[1:]`, and return its exit status."""
    if arguments is None:
        # The process runs only this command, so its global settings may be changed.
        _reduce_garbage_collection()
        arguments = sys.argv[1:]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run_command(list(arguments))
    except CycloptsError as error:
        message = " ".join(str(error).split())
        return _report_error(f"{message} See --help.", _EXIT_USAGE_ERROR)
    except InputError as error:
        return _report_error(format_diagnostic(error))
    except BrokenPipeError:
        # Python flushes standard output again at exit, which would raise a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_BROKEN_PIPE
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
        return _report_error(message)
    except MemoryError:
        return _report_error("Out of memory. Use fewer rows, or lower --max-degree or --n-knots.")
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    return 0


def _run_command(arguments: list[str]) -> None:
    """Run the command, printing each distinct warning once, on one line."""
    print_once = functools.cache(print_stderr)

    def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
        if isinstance(message, Diagnostic):
            message = format_diagnostic(message)
        print_once(f"Warning: {message}")

    command_line.set(shlex.join(["splinehal", *arguments]))
    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        app(arguments, exit_on_error=False, print_error=False)
    sys.stdout.flush()


def _reduce_garbage_collection() -> None:
    """Collect less often, and not at exit.

    The imported libraries create about 400,000 objects that never become garbage. Traversing them
    during import and again at exit would take longer than a small fit.
    """
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)


def _report_error(message: str, exit_status: int = _EXIT_INPUT_ERROR) -> int:
    print_stderr(f"Error: {message}")
    return exit_status
