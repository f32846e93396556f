"""The HTML page of a report: data notes, summary, plots, candidates and command."""

from collections.abc import Sequence
from typing import Any

import splinehal
from splinehal.display.plots.plottable import Plottable, iter_charts
from splinehal.display.summary import Summary, Table
from splinehal.display.text import escape_html
from splinehal.exceptions import InputError, Parameter
from splinehal.report.figures import render_figure
from splinehal.store.atomic_write import FilePath, open_atomic

# The policy forbids scripts and every external resource.
_CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLESHEET = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2128; background: #fff; }
main { max-width: 60rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h1 { font-size: 1.7rem; line-height: 1.25; }
h2 { font-size: 1.25rem; margin-top: 2.2rem; border-bottom: 1px solid #d0d7de; }
h3 { font-size: 1.05rem; margin: 1.8rem 0 0.5rem; break-after: avoid; }
p { margin: 0.3rem 0; }
p:has(strong) { margin-top: 1.4rem; }
table { border-collapse: collapse; font-size: 0.9rem; font-variant-numeric: tabular-nums; }
th, td { padding: 0.2rem 0.7rem; white-space: nowrap; }
th { border-bottom: 1px solid #57606a; }
tbody tr:nth-child(even), pre { background: #f3f5f7; }
figure { margin: 0; break-inside: avoid; }
img { max-width: 100%; }
figcaption, footer { color: #57606a; font-size: 0.9rem; }
pre { padding: 0.8rem; white-space: pre-wrap; }
footer { margin-top: 2.5rem; }
"""


def write_report(
    path: FilePath,
    result: Any,
    *,
    title: str,
    data_notes: Sequence[str] = (),
    command: str = "",
    X: Any = None,
    outcome: str | None = None,
    summary: Summary | None = None,
) -> None:
    """Write a fitted estimator or a treatment effect as one self-contained HTML page.

    The page has the summary, every plot that applies, and the cross-validated candidates. It has no
    script and loads no external resource.

    Parameters
    ----------
    path : str or path-like
        The file to write. It is written atomically, so a failure leaves an existing file unchanged.
    result : estimator or effect
        A fitted or loaded estimator, or the result of `ate`, `dose_response` or `optimal_rule`.
    title : str
        The title and first heading of the page.
    data_notes : sequence of str, default=()
        Sentences on the data that were used and excluded.
    command : str, default=""
        The command or code that reproduces the result.
    X : array-like or DataFrame, default=None
        Data to overlay on the fit, as in `plot`. The page then discloses their values.
    outcome : str, default=None
        The name to display for the outcome. None is the name that it had in `fit`.
    summary : Summary, default=None
        The summary to display. None is `result.summary(outcome)`.

    Raises
    ------
    InputError
        If `result` is not an estimator or an effect, or if `data_notes` is a single string.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> import splinehal as sh
    >>> from splinehal.report import write_report
    >>> X = np.linspace(0, 1, 50)[:, None]
    >>> model = sh.HALRegressor(order=1, alpha=0.01).fit(X, X[:, 0] ** 2)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write_report(f"{directory}/fit.html", model, title="A parabola")
    """
    _check_arguments(result, data_notes)
    if summary is None:
        summary = result.summary(outcome)
    sections = {
        "Data": _render_notes(data_notes),
        "Summary": summary.to_html(),
        "Plots": "\n".join(map(render_figure, iter_charts(result, X=X, outcome=outcome))),
        "Candidates": _render_candidates(result),
        "Command": _render_command(command),
    }
    with open_atomic(path) as file:
        file.write(_render_page(title, sections).encode())


def _check_arguments(result: object, data_notes: object) -> None:
    if not isinstance(result, Plottable):
        raise InputError(
            (
                Parameter("result"),
                f" must be a fitted splinehal estimator or effect, not a {type(result).__name__}.",
            )
        )
    if isinstance(data_notes, str):
        raise InputError(
            (Parameter("data_notes"), " must be a list of sentences."),
            "Put a single one in a list.",
        )


def _render_notes(data_notes: Sequence[str]) -> str:
    items = "".join(f"<li>{escape_html(note)}</li>" for note in data_notes)
    return f"<ul>{items}</ul>" if items else ""


def _render_candidates(result: Any) -> str:
    candidates = getattr(result, "cv_results_", None)
    if candidates is None or candidates["risk"].isna().all():
        return ""
    title = "Each candidate's cross-validated risk, and its weight in the fit"
    leading_columns = ["weight", "risk", "std_error"]
    table = candidates[[*leading_columns, *candidates.columns.drop(leading_columns)]]
    return Table(title, table.dropna(axis=1, how="all")).to_html()


def _render_command(command: str) -> str:
    if not command:
        return ""
    # Each line is escaped separately, since `escape_html` would escape the line breaks too.
    content = "\n".join(map(escape_html, command.split("\n")))
    return f"<pre>{content}</pre>"


def _render_page(title: str, sections: dict[str, str]) -> str:
    """Render the document. `sections` maps headings to HTML, and an empty section is omitted."""
    body = "\n".join(f"<h2>{name}</h2>\n{content}" for name, content in sections.items() if content)
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_CONTENT_SECURITY_POLICY}">
<title>{escape_html(title)}</title>
<style>{_STYLESHEET}</style>
</head>
<body><main>
<h1>{escape_html(title)}</h1>
{body}
<footer>Made by splinehal {splinehal.__version__}.</footer>
</main></body>
</html>
"""
