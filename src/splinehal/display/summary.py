"""The `Summary` class: a sequence of sentences and tables that renders as text or HTML."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from splinehal.display.text import (
    escape_html,
    escape_unprintable,
    find_numeric_columns,
    format_cell,
    format_table,
)


class Table(NamedTuple):
    """A frame with a title, which is a public key of `Summary.tables`. The index is not shown."""

    title: str
    frame: pd.DataFrame

    def to_html(self) -> str:
        alignments = [
            "right" if is_numeric else "left" for is_numeric in find_numeric_columns(self.frame)
        ]

        def format_row(tag: str, cells: Iterable[object]) -> str:
            content = "".join(
                f'<{tag} style="text-align:{alignment}">{escape_html(format_cell(cell))}</{tag}>'
                for cell, alignment in zip(cells, alignments, strict=True)
            )
            return f"<tr>{content}</tr>"

        header = format_row("th", self.frame.columns)
        body = "\n".join(format_row("td", cells) for cells in self.frame.itertuples(index=False))
        return (
            f"<p><strong>{escape_html(self.title)}</strong></p>\n"
            f'<div style="overflow-x:auto"><table><thead>{header}</thead>\n'
            f"<tbody>{body}</tbody></table></div>"
        )


Block = str | Table


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """The result of a `summary` method. It prints as text, and displays as HTML in a notebook.

    Parameters
    ----------
    blocks : tuple of str or Table
        The sentences and the titled tables, in display order.

    Attributes
    ----------
    lines : list of str
        The sentences.
    tables : dict of str to DataFrame
        The tables by title, with unrounded numbers.

    Examples
    --------
    >>> import numpy as np
    >>> import splinehal as sh
    >>> X = np.linspace(0, 1, 50)[:, None]
    >>> summary = sh.HALRegressor(order=1, alpha=0.01).fit(X, X[:, 0] ** 2).summary()
    >>> summary.lines[0]
    "Regression of 'y' (gaussian family): 50 rows, 1 covariate."
    """

    blocks: tuple[Block, ...]

    @property
    def lines(self) -> list[str]:
        """The sentences."""
        return [block for block in self.blocks if isinstance(block, str)]

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables by title, with unrounded numbers."""
        return dict(block for block in self.blocks if isinstance(block, Table))

    def to_text(self, fit_terminal: bool = False) -> str:
        """Render the summary as text.

        Parameters
        ----------
        fit_terminal : bool, default=False
            Whether to wrap the tables at the terminal's width and use its text styles.

        Returns
        -------
        str
            The sentences and tables, with control characters escaped.
        """
        return "\n".join(
            escape_unprintable(block)
            if isinstance(block, str)
            else format_table(*block, fit_terminal)
            for block in self.blocks
        )

    def to_html(self) -> str:
        """Render the summary as HTML.

        Returns
        -------
        str
            One `div` element, in which all names are escaped.
        """
        elements = (
            f"<p>{escape_html(block)}</p>" if isinstance(block, str) else block.to_html()
            for block in self.blocks
        )
        # These classes stop a notebook from typesetting the text between two dollar signs.
        return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *elements, "</div>"])

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return self.to_html()
