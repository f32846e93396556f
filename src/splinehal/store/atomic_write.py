"""Writes a file completely or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

FilePath = str | os.PathLike[str]


def check_writable(path: FilePath) -> None:
    """Raise OSError if `open_atomic` could not write to `path`."""
    with _create_temporary_file(path):
        pass


@contextmanager
def open_atomic(path: FilePath) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` when the block exits without an error."""
    with _create_temporary_file(path) as (target_path, temporary_path):
        if target_path.exists():
            shutil.copymode(target_path, temporary_path)
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary_path, target_path)


@contextmanager
def _create_temporary_file(path: FilePath) -> Iterator[tuple[Path, Path]]:
    """Yield the resolved `path`, and an empty file in its directory that is deleted on exit."""
    target_path = Path(os.path.realpath(path))
    temporary_path = target_path.parent / f".splinehal-{secrets.token_hex(8)}.tmp"
    # Renaming would replace a device or a read-only file, although writing to it would not.
    if target_path.exists() and not (target_path.is_file() and os.access(target_path, os.W_OK)):
        raise OSError(f"Cannot write {os.fspath(path)}: it is a directory, a device or read-only.")
    try:
        temporary_path.touch(exist_ok=False)
        try:
            yield target_path, temporary_path
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        if error.errno is None:
            raise
        # Report the caller's path instead of the temporary one.
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
