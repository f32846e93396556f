"""Upgrades the header of an older model file to the current format.

A migration maps the parsed JSON of one version to that of the next. It builds no model classes, so
it is unaffected by changes to them, and its result is decoded and validated like any other header.
"""

from collections.abc import Callable
from typing import Any

from splinehal.store.migrations.format_1 import migrate_format_1
from splinehal.store.schema import FORMAT_VERSION

# By the version that each migration reads.
_MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {1: migrate_format_1}


def migrate_header(header: dict[str, Any]) -> dict[str, Any]:
    """Return `header` in the current format. Raise ValueError if its version is unknown."""
    while header["version"] != FORMAT_VERSION:
        if header["version"] not in _MIGRATIONS:
            raise ValueError(f"its format version {header['version']!r} is unknown")
        header = _MIGRATIONS[header["version"]](header)
    return header
