"""The validated estimator parameters that control model selection."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np

from splinehal.basis.evaluation import MAX_ORDER
from splinehal.exceptions import InputError, Parameter, Phrase, format_list

AUTO = "auto"
# The number of allowed values that an error message lists.
MAX_LISTED_OPTIONS = 20


@dataclass(frozen=True)
class Settings:
    """`orders`, `degrees` and `knot_counts` hold the values to select from, or only "auto"."""

    orders: tuple[Any, ...] = (AUTO,)
    degrees: tuple[Any, ...] = (AUTO,)
    knot_counts: tuple[Any, ...] = (AUTO,)
    knots: Mapping[Any, Any] = field(default_factory=dict)
    drop_edges: int | None = None
    method: str = "lasso"
    alpha: float | None = None
    norm_bound: float | None = None
    relax_at: str = "own"
    sieve: str = "tensor"
    search: str = AUTO
    # A pilot fit is used only to estimate residuals, and tries fewer candidates.
    is_pilot: bool = False

    @property
    def has_fixed_penalty(self) -> bool:
        return self.alpha is not None or self.norm_bound is not None

    @property
    def is_unpenalized(self) -> bool:
        return self.method == "sieve" or self.alpha == 0


# The settings of an auxiliary fit, to which the user's parameters do not apply.
DEFAULT_SETTINGS = Settings()


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == AUTO


def is_integer_in_range(value: object, minimum: int, maximum: float = np.inf) -> bool:
    """Whether `value` is an integer, and not a boolean, from `minimum` to `maximum` inclusive."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        return False
    return minimum <= int(value) <= maximum


def _build_value_error(name: str, expected: str, value: Any) -> InputError:
    return InputError((Parameter(name), f" must be {expected}, not {value!r}."))


def check_option(name: str, value: Any, allowed: Collection[Any]) -> Any:
    """Return `value` if it is in `allowed`. Otherwise raise `InputError` for parameter `name`."""
    if not any(isinstance(value, type(option)) and value == option for option in allowed):
        raise _build_value_error(name, f"one of {format_list(allowed, MAX_LISTED_OPTIONS)}", value)
    return value


def check_order(order: Any) -> Any:
    orders = order.values() if isinstance(order, Mapping) else [order]
    if not all(is_integer_in_range(value, 0, MAX_ORDER) for value in orders):
        expected = f"'auto', 0 to {MAX_ORDER}, or such numbers by column"
        raise _build_value_error("order", expected, order)
    return order


def check_knot_counts(n_knots: Any) -> Any:
    counts = n_knots if isinstance(n_knots, Mapping) else {1: n_knots}
    has_valid_keys = all(isinstance(key, str) or is_integer_in_range(key, 1) for key in counts)
    has_valid_counts = all(
        is_integer_in_range(count, 0) or (isinstance(count, str) and count == "all")
        for count in counts.values()
    )
    if not (has_valid_keys and has_valid_counts):
        raise InputError(
            (
                Parameter("n_knots"),
                " must be 'auto', 'all', a count, or counts by degree or by column such as ",
                Phrase.KNOT_COUNT_EXAMPLE,
                f", not {n_knots!r}.",
            )
        )
    return n_knots


def check_drop_edges(order: Any) -> Any:
    if order is not None and not is_integer_in_range(order, 1, MAX_ORDER):
        raise _build_value_error("drop_edges", f"None or 1 to {MAX_ORDER}", order)
    return order


def _check_degree(degree: Any) -> int:
    if not is_integer_in_range(degree, 1):
        raise _build_value_error("max_degree", "'auto' or a positive integer", degree)
    return int(degree)


def _check_penalty(name: str, value: Any) -> float | None:
    if value is None:
        return None
    if not isinstance(value, Real) or not 0 <= float(value) < np.inf:
        raise _build_value_error(name, "None or one number, zero or more", value)
    return float(value)


def _parse_choices(name: str, value: Any, check_value: Callable[[Any], Any]) -> tuple[Any, ...]:
    """Return the values to select from: "auto", a single value, or the items of a sequence."""
    if is_auto(value):
        return (AUTO,)
    values = tuple(value) if isinstance(value, list | tuple | range | np.ndarray) else (value,)
    if not values:
        raise InputError((Parameter(name), " is an empty list."), "Give at least one value.")
    return tuple(map(check_value, values))


def _parse_knots(knots: Any) -> Mapping[Any, Any]:
    if knots is None or is_auto(knots):
        return {}
    if not isinstance(knots, Mapping):
        cause = f" must give positions by column, such as {{'age': [40, 60]}}, not {knots!r}."
        hint = ("For a number of knots, use ", Parameter("n_knots"), ".")
        raise InputError((Parameter("knots"), cause), hint)
    return knots


def _check_consistency(settings: Settings) -> None:
    alpha = Parameter("alpha")
    norm_bound = Parameter("norm_bound")
    sieve_method = Parameter("method", "sieve")
    if settings.alpha is not None and settings.norm_bound is not None:
        raise InputError(("Give ", alpha, " or ", norm_bound, ", not both."))
    if settings.method == "sieve" and (settings.alpha or settings.norm_bound is not None):
        raise InputError(
            (sieve_method, " has no penalty: leave out ", alpha, " and ", norm_bound, ".")
        )
    if settings.relax_at != "own" and settings.method != "relaxed":
        relaxed_method = Parameter("method", "relaxed")
        raise InputError((Parameter("relax_at"), " applies only with ", relaxed_method, "."))
    if settings.sieve != "tensor" and not settings.is_unpenalized:
        raise InputError((Parameter("sieve"), " applies only with ", sieve_method, "."))


def parse_settings(params: Mapping[str, Any]) -> Settings:
    """Validate an estimator's `params` and convert them to `Settings`."""
    settings = Settings(
        knots=_parse_knots(params["knots"]),
        orders=_parse_choices("order", params["order"], check_order),
        degrees=_parse_choices("max_degree", params["max_degree"], _check_degree),
        knot_counts=_parse_choices("n_knots", params["n_knots"], check_knot_counts),
        drop_edges=check_drop_edges(params["drop_edges"]),
        method=check_option("method", params["method"], ("lasso", "relaxed", "sieve")),
        alpha=_check_penalty("alpha", params["alpha"]),
        norm_bound=_check_penalty("norm_bound", params["norm_bound"]),
        relax_at=check_option("relax_at", params["relax_at"], ("own", "lasso")),
        sieve=check_option("sieve", params["sieve"], ("tensor", "sparse")),
        search=check_option("search", params["search"], (AUTO, "paper")),
    )
    _check_consistency(settings)
    return settings
