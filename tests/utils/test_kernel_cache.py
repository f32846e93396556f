"""A stale, corrupt or unwritable kernel cache causes a recompilation, with the same result."""

import errno
import runpy
import shutil
from pathlib import Path

import numba
import pytest
from numba.core import caching, event

from splinehal.utils import jit, kernel_cache, simd

KERNEL_SOURCE = """
from splinehal.utils.jit import kernel

@kernel("float64(float64)")
def double(value):
    return 2 * value
"""


@pytest.fixture
def reload_kernel(tmp_path, monkeypatch):
    """A function that reloads and calls the kernel, and returns whether it was compiled."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(jit, "pending_kernels", [])
    path = tmp_path / "kernels.py"
    path.write_text(KERNEL_SOURCE)

    def load_and_call():
        with event.install_recorder("numba:compile") as recorder:
            assert runpy.run_path(str(path), run_name="__main__")["double"](1.5) == 3
        return bool(recorder.buffer)

    return load_and_call


def test_change_to_simd_source_invalidates_the_cache(reload_kernel, tmp_path, monkeypatch):
    assert Path(simd.__file__) in kernel_cache.SHARED_SOURCES
    copies = [Path(shutil.copy(path, tmp_path)) for path in kernel_cache.SHARED_SOURCES]
    monkeypatch.setattr(kernel_cache, "SHARED_SOURCES", copies)
    assert [reload_kernel(), reload_kernel()] == [True, False]
    with (tmp_path / "simd.py").open("a") as file:
        file.write("WIDTH = 4\n")
    assert [reload_kernel(), reload_kernel()] == [True, False]


def zero_machine_code(content):
    start = content.index(b"double", 500)
    return content[:start] + bytes(200) + content[start + 200 :]


@pytest.mark.parametrize(
    ("suffix", "corrupt"),
    [
        ("nbi", lambda content: b""),
        ("nbc", lambda content: content[: len(content) // 2]),
        ("nbc", zero_machine_code),
    ],
    ids=["empty index", "truncated data", "zeroed machine code"],
)
def test_corrupt_cache_is_rewritten(reload_kernel, tmp_path, suffix, corrupt):
    reload_kernel()
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(corrupt(path.read_bytes()))
    assert [reload_kernel(), reload_kernel()] == [True, False]


def test_corrupt_cache_on_full_disk_is_ignored(reload_kernel, tmp_path, monkeypatch):
    def open_on_full_disk(path, mode):
        if "w" in mode:
            raise OSError(errno.ENOSPC, "No space left on device")
        return open(path, mode)

    reload_kernel()
    monkeypatch.setattr(caching, "open", open_on_full_disk, raising=False)
    for suffix in ("nbc", "nbi"):
        next(tmp_path.rglob(f"*.{suffix}")).write_bytes(b"")
        assert reload_kernel()
