"""A progress bar for a terminal or a notebook. Early stopping makes the total work unknown."""

import html
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

from splinehal.display.text import escape_unprintable
from splinehal.utils.progress import listen_to_progress

# The minimum number of seconds between two updates of a notebook.
_NOTEBOOK_UPDATE_INTERVAL = 0.25

# Shows the message of the current step.
BarUpdater = Callable[[str], None]


@contextmanager
def _open_terminal_bar(console: Console, start_time: float) -> Iterator[BarUpdater]:
    step_column = TextColumn(
        "{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)
    )
    columns = (BarColumn(bar_width=20), TimeElapsedColumn(), step_column)
    bar = Progress(*columns, console=console, transient=True, expand=True, redirect_stdout=False)
    task_id = bar.add_task("Working", total=None)
    bar.tasks[0].start_time = start_time
    with bar:
        yield lambda message: bar.update(task_id, description=message)


@contextmanager
def _open_notebook_bar(start_time: float) -> Iterator[BarUpdater]:
    """Update one HTML output. Unlike rich's live display, it needs no widget extension."""
    handle: Any = sys.modules["IPython.display"].display({}, raw=True, display_id=True)
    last_update = -_NOTEBOOK_UPDATE_INTERVAL

    def update_bar(message: str) -> None:
        nonlocal last_update
        elapsed = time.monotonic() - start_time
        if elapsed - last_update >= _NOTEBOOK_UPDATE_INTERVAL:
            last_update = elapsed
            text = f"<progress></progress> {elapsed:.0f} s: {html.escape(message)}"
            handle.update({"text/html": text}, raw=True)

    try:
        yield update_bar
    finally:
        handle.update({"text/plain": ""}, raw=True)


@contextmanager
def show_progress(
    *, delay: float = 0.0, prints_stages: bool = False, prints_steps: bool = False
) -> Iterator[None]:
    """Show a bar from the first step after `delay` seconds, and remove it at the end.

    Only the main thread of a terminal or a notebook has a bar. Lines for the finished stages, or
    for all steps, go to standard error.
    """
    console = Console(stderr=True)
    is_interactive = console.is_jupyter or (sys.stderr is not None and sys.stderr.isatty())
    has_bar = is_interactive and threading.current_thread() is threading.main_thread()
    start_time = time.monotonic()
    update_bar: BarUpdater | None = None

    def handle_progress(message: str, is_finished: bool) -> None:
        nonlocal update_bar
        message = escape_unprintable(message)
        if prints_steps or (prints_stages and is_finished):
            print(message, file=sys.stderr)
        if has_bar and not update_bar and time.monotonic() - start_time >= delay:
            update_bar = cleanup.enter_context(
                _open_notebook_bar(start_time)
                if console.is_jupyter
                else _open_terminal_bar(console, start_time)
            )
        if update_bar:
            update_bar(message)

    with ExitStack() as cleanup, listen_to_progress(handle_progress):
        yield
