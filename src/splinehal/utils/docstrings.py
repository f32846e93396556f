"""Substitution of shared text into docstrings."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

Documented = TypeVar("Documented")


@dataclass(frozen=True)
class DocstringSubstitution:
    """A decorator that replaces each placeholder in a docstring with its shared text.

    A placeholder must not be indented further than the body of the docstring.
    """

    text_by_placeholder: Mapping[str, str]

    def __call__(self, documented: Documented) -> Documented:
        docstring = inspect.cleandoc(documented.__doc__ or "")
        for placeholder, text in self.text_by_placeholder.items():
            docstring = docstring.replace(placeholder, text)
        documented.__doc__ = docstring
        return documented
