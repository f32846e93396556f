"""The examples in the manual run as written, and its references to files and names are valid."""

import re
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

import splinehal

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def extract_examples(page):
    return re.findall(r"^ *```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(extract_examples, PAGES)), ids=lambda page: page.name)
@pytest.mark.slow
def test_page_examples_run(page, tmp_path, monkeypatch):
    """The examples of a page run as a single script in a subprocess."""
    script = "\n".join(map(dedent, extract_examples(page)))
    if "distributed" in script:
        pytest.importorskip("distributed")
    (tmp_path / "examples.py").write_text(script, "utf-8")
    monkeypatch.setenv("MPLBACKEND", "agg")
    command = [sys.executable, "-W", "error::RuntimeWarning", "examples.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "ConvergenceWarning" not in result.stderr, result.stderr


def test_source_paths_in_papers_page_exist():
    paths = re.findall(r"`(\S+\.py)`", (ROOT / "docs/papers.md").read_text("utf-8"))
    assert paths
    directories = [ROOT, ROOT / "src/splinehal"]
    missing_paths = [
        path for path in paths if not any((directory / path).exists() for directory in directories)
    ]
    assert missing_paths == []


def test_api_reference_lists_every_public_name():
    text = (ROOT / "docs/api.md").read_text("utf-8")
    documented_names = re.findall(r":: splinehal\.(\w+)$", text, re.MULTILINE)
    assert sorted(documented_names) == sorted(splinehal.__all__)
