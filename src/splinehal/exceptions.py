"""Errors and warnings with fields, so that each interface can render them in its own terms.

A message is a string or a tuple of fragments. Python callers see `Parameter("n_knots", 5)` as
``n_knots=5``, and the command renders it as ``--n-knots 5``. A plain string is never rewritten.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum

import numpy as np


def format_list(items: Iterable[object], max_count: int = 6) -> str:
    """Format the first `max_count` items for a message, followed by the count of the others."""
    texts = [repr(item.item() if isinstance(item, np.generic) else item) for item in items]
    suffix = f" and {len(texts) - max_count} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or the plural of `noun`."""
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


@dataclass(frozen=True)
class Parameter:
    """A reference to an argument of a public function, with its value unless that is `...`."""

    name: str
    value: object = ...

    def __str__(self) -> str:
        return self.name if self.value is ... else f"{self.name}={self.value!r}"


class Phrase(Enum):
    """Text that names a Python object or operation, for which the command has its own wording."""

    COVARIATE_TABLE = "X"
    REGRESSOR = "HALRegressor"
    ATE = "ate"
    DOSE_RESPONSE = "dose_response"
    MISSING = "missing (NaN)"
    SUPPORT_SYNTAX = "(low, high) with low below high, and None for no bound"
    KNOT_COUNT_EXAMPLE = "{1: 32, 2: 16, 'age': 8}"
    CV_ALTERNATIVES = ", a splitter or a list of splits"
    RANDOMIZED_DOSE = "If the dose was randomized, pass scikit-learn's DummyRegressor()."
    ALLOW_NONPROPORTIONAL = "Set proportional=False."
    CHECK_EVENT_ARGUMENTS = "Check that time comes first and event second."
    CONVERT_COLUMN = "Leave it out, or convert it to dates, numbers or a category."
    CONVERT_NUMERIC_TEXT = "Convert it to numbers, or to a category."
    KEEP_IDENTIFIER = "To use it, name it in terms or convert it to a category."
    DROP_OR_RENAME_COLUMN = "If it is the outcome, drop it. If not, rename it."
    REDUCE_DENSITY_COLUMNS = "Drop columns from X, or fit each factor with HALConditionalDensity."

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True, eq=False)
class RowReference:
    """Zero-based row positions, which the command renders as line numbers of a file."""

    positions: np.ndarray

    def __str__(self) -> str:
        noun = "row" if len(self.positions) == 1 else "rows"
        return f"in {noun} {format_list(self.positions)} (counting from 0)"


Fragment = str | Parameter | Phrase | RowReference
Text = Fragment | tuple[Fragment, ...]


def split_fragments(text: Text) -> tuple[Fragment, ...]:
    return text if isinstance(text, tuple) else (text,)


def join_sentences(*sentences: Text) -> tuple[Fragment, ...]:
    """Concatenate the nonempty `sentences`, with a space between each pair."""
    fragments: list[Fragment] = []
    for sentence in filter(None, sentences):
        if fragments:
            fragments.append(" ")
        fragments.extend(split_fragments(sentence))
    return tuple(fragments)


class Diagnostic(Exception):
    """Base class of errors and warnings with a `message` (the cause) and a `hint` (the remedy)."""

    def __init__(self, message: Text, hint: Text = ()) -> None:
        super().__init__(message, hint)
        self.message = split_fragments(message)
        self.hint = split_fragments(hint)

    @property
    def parameter(self) -> str | None:
        """The name of the first argument that the message refers to."""
        reference = self._find_parameter()
        return reference.name if reference else None

    @property
    def value(self) -> object:
        """The value of `parameter`, or None if the message does not give it."""
        reference = self._find_parameter()
        return reference.value if reference and reference.value is not ... else None

    def render(self, format_fragment: Callable[[Fragment], str] = str) -> str:
        """Join the message and the hint.

        Parameters
        ----------
        format_fragment : callable, default=str
            Converts each fragment to text.

        Returns
        -------
        str
            The text of the diagnostic.
        """
        sentences = ["".join(map(format_fragment, part)) for part in self._get_parts()]
        return " ".join(filter(None, sentences))

    def __str__(self) -> str:
        return self.render()

    def _get_parts(self) -> tuple[tuple[Fragment, ...], ...]:
        return self.message, self.hint

    def _find_parameter(self) -> Parameter | None:
        return next((item for item in self.message if isinstance(item, Parameter)), None)


class RowDiagnostic(Diagnostic):
    """A diagnostic about the rows at `positions`. Its `message` has no final period."""

    def __init__(self, message: Text, positions: np.ndarray, hint: Text) -> None:
        super().__init__(message, hint)
        self.args = (message, positions, hint)
        self.positions = positions

    def _get_parts(self) -> tuple[tuple[Fragment, ...], ...]:
        return (*self.message, " ", RowReference(self.positions), "."), self.hint


class InputError(Diagnostic, ValueError):
    """The data or a setting cannot be used. The text names the cause and the remedy.

    Parameters
    ----------
    message : str or tuple
        The cause.
    hint : str or tuple, optional
        The remedy.

    Attributes
    ----------
    parameter : str or None
        The name of the invalid argument, if the error concerns one.
    value : object
        The value of that argument, if the message gives it.
    """


class TooLargeError(InputError):
    """The request exceeds a documented limit on memory or time."""


class ModelFileError(InputError):
    """A file is not a saved model that this version can open."""


class RowError(RowDiagnostic, InputError):
    """Some rows cannot be used."""


class DataWarning(Diagnostic, UserWarning):
    """The data can be used, but may not be what was intended."""


class RowWarning(RowDiagnostic, DataWarning):
    """Some rows can be used, but should be checked."""


class SeparationWarning(UserWarning):
    """An unpenalized fit had no finite solution, and a nearby finite one was returned."""
