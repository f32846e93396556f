"""numba's disk cache with checksummed entries. Any cache failure falls back to compilation."""

import hashlib
import inspect
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.serialize import dumps

# These files also determine a kernel's machine code, but numba checks only its defining file.
SHARED_SOURCES = [Path(__file__).with_name(name) for name in ("jit.py", "simd.py")]


class _ChecksummedEntries(CompileResultCacheImpl):
    """Cache entries with a checksum of the sources and machine code. A mismatch is a miss.

    LLVM would crash the process on corrupt machine code, instead of raising an exception.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        paths = [Path(inspect.getfile(function)), *SHARED_SOURCES]
        self._source_digest = hashlib.sha256(b"".join(map(Path.read_bytes, paths))).digest()

    def reduce(self, result: Any) -> tuple[bytes, bytes]:
        payload = dumps(super().reduce(result))
        return self._compute_checksum(payload), payload

    def rebuild(self, target_context: Any, entry: tuple[bytes, bytes]) -> Any:
        checksum, payload = entry
        if checksum != self._compute_checksum(payload):
            return None
        return super().rebuild(target_context, pickle.loads(payload))

    def _compute_checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(self._source_digest + payload).digest()


class _KernelCache(FunctionCache):
    _impl_class = _ChecksummedEntries

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception:  # Unpickling a corrupt file can raise almost any exception.
            with suppress(OSError):
                self.flush()  # Saving reads the index first, so a corrupt one must be replaced.
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):  # The disk may be full, or a corrupt index may be read-only.
            super().save_overload(signature, result)


def enable_cache(dispatcher: Any) -> None:
    """Cache a numba function on disk, if its source is readable and a directory is writable."""
    with suppress(OSError, RuntimeError):
        dispatcher._cache = _KernelCache(dispatcher.py_func)
