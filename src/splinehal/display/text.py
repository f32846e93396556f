"""Text formatting. Names from a user's table are shown literally, and never parsed as markup."""

import html
import re
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    import pandas as pd

# Control characters, line separators, bidirectional overrides, surrogates and noncharacters.
_UNPRINTABLE_PATTERN = re.compile(
    "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
# A console width at which no table wraps.
_UNLIMITED_WIDTH = 10_000


def escape_unprintable(text: object) -> str:
    """Convert `text` to a string, with each unprintable character replaced by its escape code."""
    return _UNPRINTABLE_PATTERN.sub(lambda match: ascii(match[0])[1:-1], str(text))


def escape_html(text: object) -> str:
    """Escape `text` for the content of an HTML element or attribute."""
    return html.escape(escape_unprintable(text))


def format_cell(cell: object) -> str:
    return escape_unprintable(f"{cell:.5g}" if isinstance(cell, float) else cell)


def find_numeric_columns(frame: "pd.DataFrame") -> list[bool]:
    """Return whether each column of `frame` is numeric, and is therefore right-aligned."""
    return [dtype.kind in "if" for dtype in frame.dtypes]


def format_table(title: str, frame: "pd.DataFrame", fit_terminal: bool = False) -> str:
    """Format an empty line, `title` and `frame`. `fit_terminal` wraps at the terminal's width."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, is_numeric in zip(frame, find_numeric_columns(frame), strict=True):
        header = Text(escape_unprintable(name))
        table.add_column(header, justify="right" if is_numeric else "left", overflow="fold")
    for row in frame.itertuples(index=False):
        table.add_row(*(Text(format_cell(cell)) for cell in row))
    if fit_terminal:
        console = Console()
    else:
        console = Console(width=_UNLIMITED_WIDTH, color_system=None, force_jupyter=False)
    with console.capture() as capture:
        console.print(table)
    return "\n".join(["", escape_unprintable(title), *map(str.rstrip, capture.get().splitlines())])
