"""Converts values to JSON nodes plus arrays, and back.

Strings, integers, finite floats, booleans and None are stored as themselves. Any other value is a
list that starts with a tag. A dataclass is stored as `["record", tag, {key: node}]`, as
`store.schema` defines it. Decoding builds only the types named here and in the schema.
"""

import datetime
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from functools import cache
from numbers import Real
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np
import pandas as pd

from splinehal.store.schema import RECORD_TYPES_BY_CLASS, RECORD_TYPES_BY_TAG
from splinehal.store.schema.record_type import RecordType, StoredFields

# The number of characters of an invalid node that an error message quotes.
_MAX_QUOTED_LENGTH = 40

_get_cached_type_hints: Callable[[type], dict[str, Any]] = cache(get_type_hints)


def encode_value(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Return the JSON node of `value`, and add the arrays that it refers to to `arrays`."""

    def encode_items(items: Iterable[Any]) -> list[Any]:
        return [encode_value(item, arrays) for item in items]

    # A subclass must be matched before its base class.
    match value:
        case np.generic():
            return ["scalar", encode_value(np.asarray(value), arrays)]
        case None | bool() | int() | str():
            return value
        case Real():
            return float(value) if math.isfinite(value) else ["float", str(value)]
        case list():
            return ["list", encode_items(value)]
        case tuple():
            return ["tuple", encode_items(value)]
        case range():
            return ["range", value.start, value.stop, value.step]
        case Mapping():
            return ["dict", encode_items(value.keys()), encode_items(value.values())]
        case np.ndarray() if value.dtype.hasobject:
            return ["objects", encode_items(value)]
        case np.ndarray():
            array_name = str(len(arrays))
            arrays[array_name] = value
            return ["array", array_name]
        case pd.DataFrame():
            columns = {name: value[name] for name in value}
            has_default_index = value.index.equals(pd.RangeIndex(len(value)))
            index = None if has_default_index else value.index
            return ["frame", encode_value(columns, arrays), encode_value(index, arrays)]
        case pd.Series() | pd.Index() | pd.api.extensions.ExtensionArray():
            is_string = isinstance(value.dtype, pd.StringDtype)
            return ["series", encode_value(np.asarray(value), arrays), is_string]
        case datetime.timedelta():
            return ["duration", pd.Timedelta(value).isoformat()]
        case pd.Timestamp():
            return ["timestamp", value.isoformat()]
        case datetime.datetime():
            return ["datetime", value.isoformat()]
        case datetime.date():
            return ["date", value.isoformat()]
    record_type = RECORD_TYPES_BY_CLASS.get(type(value))
    if record_type is None:
        raise TypeError(f"A model file cannot hold a {type(value).__name__}.")
    nodes = {key: encode_value(item, arrays) for key, item in record_type.to_fields(value).items()}
    return ["record", record_type.tag, nodes]


def decode_value(node: Any, read_array: Callable[[str], np.ndarray]) -> Any:
    """Return the value of the untrusted JSON `node`. `read_array` returns an array by name."""

    def decode_items(nodes: Iterable[Any]) -> list[Any]:
        return [decode_value(item, read_array) for item in nodes]

    match node:
        case None | bool() | int() | float() | str():
            return node
        case ["scalar", ["array", str(array_name)]]:
            return read_array(array_name)[()]
        case ["float", str(text)]:
            return float(text)
        case ["list", list(items)]:
            return decode_items(items)
        case ["tuple", list(items)]:
            return tuple(decode_items(items))
        case ["range", int(start), int(stop), int(step)]:
            return range(start, stop, step)
        case ["dict", list(keys), list(values)]:
            return dict(zip(decode_items(keys), decode_items(values), strict=True))
        case ["objects", list(items)]:
            return np.fromiter(decode_items(items), object)
        case ["array", str(array_name)]:
            return read_array(array_name)
        case ["frame", ["dict", _, _] as columns, (None | ["series", _, _]) as index]:
            return _build_frame(decode_value(columns, read_array), decode_value(index, read_array))
        case ["series", ["array" | "objects", _] as array, bool(is_string)]:
            values = decode_value(array, read_array)
            return pd.Series(values, dtype=str if is_string else values.dtype)
        case ["duration", str(text)]:
            return pd.Timedelta(text)
        case ["timestamp", str(text)]:
            return pd.Timestamp(text)
        case ["datetime", str(text)]:
            return datetime.datetime.fromisoformat(text)
        case ["date", str(text)]:
            return datetime.date.fromisoformat(text)
        case ["record", str(tag), dict(nodes)] if tag in RECORD_TYPES_BY_TAG:
            stored = {key: decode_value(item, read_array) for key, item in nodes.items()}
            return _build_record(RECORD_TYPES_BY_TAG[tag], stored)
    raise ValueError(f"it holds an unknown kind of value, {str(node)[:_MAX_QUOTED_LENGTH]}")


def _build_frame(columns: dict[Any, Any], index: pd.Series | None) -> pd.DataFrame:
    # pandas would pad short columns, and names that are tuples, to the longest one. A small file
    # could then expand to a large table.
    if not _matches_type(columns, dict[str | float, pd.Series]):
        raise ValueError("a table's column names or columns have the wrong type")
    if len({len(column) for column in columns.values()}) > 1:
        raise ValueError("a table's columns differ in length")
    frame = pd.DataFrame(columns)
    return frame if index is None else frame.set_axis(index)


def _build_record(record_type: RecordType[Any], stored: StoredFields) -> Any:
    """Build a record from exactly the keys of its schema, and check the types of its fields."""
    try:
        record = record_type.from_fields(stored)
    except KeyError as error:
        raise ValueError(f"the record {record_type.tag!r} lacks the key {error}") from None
    unknown_keys = stored.keys() - record_type.to_fields(record).keys()
    if unknown_keys:
        raise ValueError(
            f"the record {record_type.tag!r} has the unknown key {min(unknown_keys)!r}"
        )
    type_hints = _get_cached_type_hints(record_type.python_type)
    for field in fields(record):
        if not _matches_type(getattr(record, field.name), type_hints[field.name]):
            raise ValueError(f"{type(record).__name__}.{field.name} has the wrong type")
    return record


def _matches_type(value: Any, type_hint: Any) -> bool:
    if type_hint is Any:
        return True
    origin = get_origin(type_hint)
    arguments = get_args(type_hint)
    if origin in (Union, UnionType):
        return any(_matches_type(value, option) for option in arguments)
    if origin is Literal:
        return isinstance(value, str | int) and value in arguments
    if origin is None:
        # Arithmetic can produce a NumPy scalar or an integer where the annotation is `float`.
        python_value = value.item() if isinstance(value, np.generic) else value
        return isinstance(python_value, int | float if type_hint is float else type_hint)
    if not isinstance(value, origin):
        return False
    if isinstance(value, Mapping):
        key_type, item_type = arguments
        return all(
            _matches_type(key, key_type) and _matches_type(item, item_type)
            for key, item in value.items()
        )
    if origin is tuple and arguments[-1] is not Ellipsis:
        return len(value) == len(arguments) and all(map(_matches_type, value, arguments))
    return all(_matches_type(item, arguments[0]) for item in value)
