"""Parses the numbers, lists, dicts and bounds in the arguments of flags."""

import math
from contextlib import suppress
from typing import Any

from splinehal.exceptions import InputError

Scalar = int | float | str
# The lower and the upper bound, each None if it is open.
Bounds = tuple[Any, ...]


def format_flag(parameter_name: str) -> str:
    return "--" + parameter_name.replace("_", "-")


def unwrap_singleton(values: list[Any]) -> Any:
    """Return the only element of `values`, or the list itself if it has several."""
    return values[0] if len(values) == 1 else values


def parse_bool_or_name(text: str) -> bool | str:
    """Parse "true" or "false" in any case, and return any other `text` unchanged."""
    return {"true": True, "false": False}.get(text.lower(), text)


def parse_keyed_lists(option_name: str, text: str) -> dict[str, list[Scalar]]:
    """Parse `a=1,2,b=3` as `{"a": [1, 2], "b": [3]}`."""
    values_by_key: dict[str, list[Scalar]] = {}
    key = ""
    for item in text.split(","):
        item_key, _, value = item.rpartition("=")
        key = item_key.strip() or key
        if not key:
            raise InputError(
                f"{format_flag(option_name)} takes NAME=VALUE, such as age=2, not {text!r}."
            )
        values_by_key.setdefault(key, []).append(_parse_scalar(value))
    return values_by_key


def parse_candidates(option_name: str, text: str) -> list[Any]:
    """Parse the candidate values of a hyperparameter: `0,1` is two, and `a=0,b=1` is one dict."""
    if "=" not in text:
        return _parse_scalars(text)
    candidate: dict[int | str, Any] = {}
    for key, values in parse_keyed_lists(option_name, text).items():
        is_degree = option_name == "n_knots" and key.isdecimal()
        candidate[int(key) if is_degree else key] = unwrap_singleton(values)
    return [candidate]


def parse_numbers(option_name: str, arguments: list[str]) -> list[float]:
    text = ",".join(arguments)
    values = _parse_scalars(text)
    if any(isinstance(value, str) or math.isnan(value) for value in values):
        raise InputError(f"{format_flag(option_name)} takes numbers such as 0.5,1, not {text!r}.")
    return list(map(float, values))


def parse_support(arguments: list[str]) -> Bounds | dict[str, Bounds]:
    """Parse `LOW,HIGH`, or such pairs by column. An empty bound is open."""
    text = ",".join(arguments)

    def convert_to_bounds(values: list[Scalar]) -> Bounds:
        bounds = tuple(None if str(value).lower() in ("", "none") else value for value in values)
        if len(bounds) != 2 or any(isinstance(bound, str) for bound in bounds):
            raise InputError(
                "--support takes LOW,HIGH such as 0,1 or 0,inf, or pairs by column such as "
                f"age=0,120,share=0,1, not {text!r}."
            )
        return bounds

    if "=" not in text:
        return convert_to_bounds(_parse_scalars(text))
    values_by_column = parse_keyed_lists("support", text)
    return {name: convert_to_bounds(values) for name, values in values_by_column.items()}


def _parse_scalars(text: str) -> list[Scalar]:
    return [_parse_scalar(item) for item in text.split(",")]


def _parse_scalar(text: str) -> Scalar:
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    return text.strip()
