"""A recursive-descent parser for the right side of a model formula. Nothing is ever evaluated.

formula := ["-"] item (("+" | "-") item)*
item    := "h(" (column | "." | option "=" value), ... ")" | column (":" column)* | "."
value   := number | word | "[" value, ... "]" | "{" value ":" value, ... "}"

The wildcard "." stands for every column that the formula does not name.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from splinehal.exceptions import InputError, Parameter, format_list

SMOOTH_OPTIONS = ("order", "n_knots", "knots", "monotone", "where", "drop_edges")
_TOKEN = re.compile(
    r"""\s*(`[^`]*`|"[^"]*"|'[^']*'|\d[\d.]*[eE][-+]\d+|[-+:,=()\[\]{}]|[^-+:,=()\[\]{}`"']+|.)"""
)
_UNSIGNED_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_QUOTES = "`'\""


@dataclass(frozen=True)
class SmoothTerm:
    """An `h(...)` term. If it `has_wildcard`, its `columns` interact with the wildcard columns."""

    columns: tuple[str, ...] = ()
    has_wildcard: bool = False
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Formula:
    """A parsed formula.

    Attributes
    ----------
    linear_terms : tuple of tuple of str
        The columns of each unpenalized product.
    smooth_terms : tuple of SmoothTerm
        The `h(...)` terms.
    wildcard_columns : tuple of str
        The columns that "." stands for in `smooth_terms`.
    """

    linear_terms: tuple[tuple[str, ...], ...]
    smooth_terms: tuple[SmoothTerm, ...]
    wildcard_columns: tuple[str, ...]

    @property
    def columns(self) -> set[str]:
        return self.smooth_columns.union(*self.linear_terms)

    @property
    def smooth_columns(self) -> set[str]:
        names: set[str] = set()
        for term in self.smooth_terms:
            names.update(term.columns, term.options.get("where", ()))
            if term.has_wildcard:
                names.update(self.wildcard_columns)
        return names


def get_formula_texts(terms: Any) -> Sequence[Any]:
    """Return the candidate formulas in `terms`, which is one formula or a list to select from."""
    return terms if isinstance(terms, list | tuple) and terms else [terms]


def is_included_implicitly(name: str, terms: Any) -> bool:
    """Return whether a formula in `terms` has a wildcard, and none names the column `name`."""
    has_wildcard = False
    for text in get_formula_texts(terms):
        tokens = _tokenize("." if text is None else str(text))
        if name in (token.strip(_QUOTES) for token in tokens):
            return False
        has_wildcard |= "." in tokens or tokens[:1] == ["-"]
    return has_wildcard


def parse_formula(text: str | None, columns: Sequence[str], axis: str | None = None) -> Formula:
    """Parse `text`. `axis` is an extra column that gets a smooth term unless `text` mentions it."""
    if text is not None and not isinstance(text, str):
        raise InputError(
            (Parameter("terms"), f" must be a formula such as 'sex + h(age) + h(.)', not {text!r}.")
        )
    return _Parser("h(.)" if text is None else text, columns, axis).parse_formula()


def _tokenize(text: str) -> list[str]:
    return [token.strip() for token in _TOKEN.findall(text)]


class _Parser:
    def __init__(self, text: str, columns: Sequence[str], axis: str | None) -> None:
        self._text = text
        self._axis = axis
        self._columns = columns if axis is None else [*columns, axis]
        self._tokens = _tokenize(text.strip())
        self._position = 0

    def parse_formula(self) -> Formula:
        linear_terms: list[tuple[str, ...]] = []
        smooth_terms: list[SmoothTerm] = []
        excluded_names: set[str] = set()
        has_linear_wildcard = False
        sign = "-" if self._accept_tokens("-") else "+"
        while True:
            if sign == "-":
                excluded_names.add(self._parse_column())
            elif self._accept_tokens("h", "("):
                smooth_terms.append(self._parse_smooth_term())
            elif self._accept_tokens("."):
                has_linear_wildcard = True
            elif "1" not in self._columns and self._accept_tokens("1"):
                linear_terms.append(())  # The intercept.
            else:
                linear_terms.append(self._parse_product())
            if not self._peek_tokens(1):
                break
            sign = self._consume_token()
            if sign not in ("+", "-"):
                self._raise_error(f"expected '+' or '-' before {sign!r}")
        if not (linear_terms or smooth_terms or has_linear_wildcard):
            smooth_terms.append(SmoothTerm(has_wildcard=True))
        return self._expand_wildcards(
            linear_terms, smooth_terms, excluded_names, has_linear_wildcard
        )

    def _expand_wildcards(
        self,
        linear_terms: list[tuple[str, ...]],
        smooth_terms: list[SmoothTerm],
        excluded_names: set[str],
        has_linear_wildcard: bool,
    ) -> Formula:
        used_names = Formula(tuple(linear_terms), tuple(smooth_terms), ()).columns
        conflicts = used_names & excluded_names
        if conflicts:
            self._raise_error(f"{format_list(sorted(conflicts))} is both used and excluded")
        mentioned_names = used_names | excluded_names
        wildcard_columns = tuple(name for name in self._columns if name not in mentioned_names)
        if has_linear_wildcard:
            linear_terms += [(name,) for name in wildcard_columns if name != self._axis]
        if not any(term.has_wildcard for term in smooth_terms):
            wildcard_columns = ()
        if self._axis is not None and self._axis not in {*mentioned_names, *wildcard_columns}:
            smooth_terms.append(SmoothTerm((self._axis,)))
        distinct_products = dict.fromkeys(term for term in linear_terms if term)
        return Formula(tuple(distinct_products), tuple(smooth_terms), wildcard_columns)

    def _parse_product(self) -> tuple[str, ...]:
        names = [self._parse_column()]
        while self._accept_tokens(":"):
            names.append(self._parse_column())
        if len(set(names)) < len(names):
            self._raise_error(f"the product of {format_list(names)} repeats a column")
        return tuple(sorted(names))

    def _parse_smooth_term(self) -> SmoothTerm:
        names = []
        options: dict[str, Any] = {}
        has_wildcard = False
        for _ in self._iter_items(")"):
            if self._peek_tokens(2)[1:] == ["="]:
                option = self._parse_option_name()
                self._expect_token("=")
                options[option] = self._parse_value()
            elif self._accept_tokens("."):
                has_wildcard = True
            else:
                names.append(self._parse_column())
        if not names and not has_wildcard:
            self._raise_error("h() needs a column or a dot")
        where = options.get("where", {})
        if not isinstance(where, dict) or not set(where) <= set(self._columns) - set(names):
            self._raise_error("where= takes other columns and their values, as in where={sex: 'F'}")
        return SmoothTerm(tuple(dict.fromkeys(names)), has_wildcard, options)

    def _parse_option_name(self) -> str:
        option = self._consume_token()
        if option not in SMOOTH_OPTIONS:
            self._raise_error(
                f"h() has no option {option!r}", f"Choose from {format_list(SMOOTH_OPTIONS)}."
            )
        return option

    def _parse_column(self) -> str:
        name = self._parse_word()
        if "~" in name and name not in self._columns:
            self._raise_error(
                "give only the right side of the formula, without the outcome and '~'"
            )
        if name not in self._columns:
            self._raise_error(
                f"{name!r} is not a covariate",
                f"Choose from {format_list(self._columns, 12)}, and put a name that has "
                "punctuation in `backticks`. The only function is h().",
            )
        return name

    def _parse_word(self) -> str:
        token = self._consume_token()
        return token[1:-1] if len(token) > 1 and token[0] in _QUOTES else token

    def _parse_value(self) -> Any:
        if self._accept_tokens("["):
            return [self._parse_value() for _ in self._iter_items("]")]
        if self._accept_tokens("{"):
            return dict(self._parse_dictionary_item() for _ in self._iter_items("}"))
        sign = -1 if self._accept_tokens("-") else 1
        if any(map(_UNSIGNED_NUMBER.fullmatch, self._peek_tokens(1))):
            token = self._consume_token()
            return sign * (int(token) if token.isdecimal() else float(token))
        if sign < 0:
            self._raise_error("expected a number after '-'")
        if self._accept_tokens("True"):
            return True
        if self._accept_tokens("False"):
            return False
        return self._parse_word()

    def _parse_dictionary_item(self) -> tuple[Any, Any]:
        key = self._parse_value()
        if isinstance(key, list | dict):
            self._raise_error("a key must be a column or a number")
        self._expect_token(":")
        return key, self._parse_value()

    def _iter_items(self, closing_token: str) -> Iterator[None]:
        """Consume commas and `closing_token`, and yield whenever an item must be parsed."""
        is_first = True
        while not self._accept_tokens(closing_token):
            if not is_first:
                self._expect_token(",")
            is_first = False
            yield

    def _peek_tokens(self, count: int) -> list[str]:
        return self._tokens[self._position : self._position + count]

    def _consume_token(self) -> str:
        if self._position == len(self._tokens):
            self._raise_error("unexpected end of the formula")
        self._position += 1
        return self._tokens[self._position - 1]

    def _accept_tokens(self, *tokens: str) -> bool:
        """Consume `tokens` if they are next, and return whether they were."""
        is_match = self._peek_tokens(len(tokens)) == list(tokens)
        if is_match:
            self._position += len(tokens)
        return is_match

    def _expect_token(self, token: str) -> None:
        if not self._accept_tokens(token):
            self._raise_error(f"expected {token!r} before {self._consume_token()!r}")

    def _raise_error(self, reason: str, hint: str = "") -> NoReturn:
        raise InputError(("Cannot read ", Parameter("terms", self._text), f": {reason}."), hint)
