"""The definition of how one Python class is stored."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")
# The values of a record, by stored key.
StoredFields = Mapping[str, Any]


@dataclass(frozen=True)
class RecordType(Generic[T]):
    """Instances of the dataclass `python_type` are stored under `tag`.

    `to_fields` returns the values of an instance by stored key, and `from_fields` is its inverse.
    """

    tag: str
    python_type: type[T]
    to_fields: Callable[[T], StoredFields]
    from_fields: Callable[[StoredFields], T]
