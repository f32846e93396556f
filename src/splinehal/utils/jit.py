"""Decorators for numba kernels. All kernels compile on the first call, with a disk cache."""

import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event

from splinehal.utils.kernel_cache import enable_cache
from splinehal.utils.parallel import raise_if_cancelled

# Reassociation lets sums vectorize. These flags preserve the semantics of NaN and infinity.
FAST_MATH_FLAGS = {"reassoc", "contract", "nsz"}
# The dispatcher and signature of each kernel that is defined but not yet compiled.
pending_kernels: list[tuple[Any, Any]] = []
_compile_lock = threading.Lock()


class _CompilationListener(event.Listener):
    """Prints one notice when compilation starts. numba emits this event only on a cache miss."""

    has_printed = False

    def on_start(self, _: event.Event) -> None:
        if not self.has_printed:
            self.has_printed = True
            print("splinehal: compiling its kernels for this machine...", file=sys.stderr)

    def on_end(self, _: event.Event) -> None:
        pass


def _create_dispatcher(function: Callable[..., Any], **options: Any) -> Any:
    return numba.njit(
        function, nogil=True, fastmath=FAST_MATH_FLAGS, error_model="numpy", **options
    )


def inline_helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels in the same file call, and inline it into them."""
    return _create_dispatcher(
        function, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True
    )


def kernel(
    signature: Any, *, deferred: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that compiles a function for `signature`, to run without the GIL.

    A `deferred` kernel, which most fits do not need, is compiled only when it is itself called.
    """
    pending = [] if deferred else pending_kernels

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        dispatcher = _create_dispatcher(function)
        enable_cache(dispatcher)
        pending.append((dispatcher, signature))

        @functools.wraps(function)
        def call_kernel(*arguments: Any) -> Any:
            raise_if_cancelled()
            if pending:
                _compile_kernels(pending)
            return dispatcher(*arguments)

        return call_kernel

    return decorate


def _compile_kernels(pending: list[tuple[Any, Any]]) -> None:
    with _compile_lock, event.install_listener("numba:compile", _CompilationListener()):
        while pending:
            dispatcher, signature = pending[-1]
            dispatcher.compile(signature)
            dispatcher.disable_compile()
            # Other threads skip the lock once the list is empty, so pop only after compiling.
            pending.pop()
