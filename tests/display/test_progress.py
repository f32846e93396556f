"""The progress bar, on a fake terminal and in a fake notebook."""

import io
import sys
from types import SimpleNamespace

import pytest

from splinehal.display.progress import show_progress
from splinehal.utils.progress import report_progress


@pytest.mark.parametrize(
    ("is_terminal", "delay", "is_shown"), [(True, 0, True), (True, 3600, False), (False, 0, False)]
)
def test_bar_needs_a_terminal_and_a_long_fit(monkeypatch, is_terminal, delay, is_shown):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    with show_progress(delay=delay):
        report_progress("Boosting [bold]")
    assert ("Boosting [bold]" in stream.getvalue()) == is_shown


def test_notebook_bar_escapes_its_message_and_is_removed(monkeypatch):
    outputs = []
    handle = SimpleNamespace(update=lambda data, raw: outputs.append(data))
    module = SimpleNamespace(display=lambda *_, **__: handle)
    monkeypatch.setitem(sys.modules, "IPython.display", module)
    shell = type("ZMQInteractiveShell", (), {})
    monkeypatch.setattr("builtins.get_ipython", shell, raising=False)
    with show_progress():
        report_progress("h(<b>)")
    assert outputs[0]["text/html"].endswith("s: h(&lt;b&gt;)")
    assert outputs[-1] == {"text/plain": ""}
