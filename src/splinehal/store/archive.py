"""The npz container: named arrays that are read without trusting any size that the file states."""

import math
import os
import zipfile
from collections.abc import Mapping
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy

from splinehal.store.atomic_write import FilePath, open_atomic

_NPY_VERSION = (1, 0)


def write_arrays(path: FilePath, arrays: Mapping[str, np.ndarray]) -> None:
    with open_atomic(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array, version=_NPY_VERSION, allow_pickle=False)


class ArchiveReader:
    """Reads each array at most once, so that their total size is bounded by the file's size."""

    def __init__(self, file: BinaryIO) -> None:
        self._file_size = file.seek(0, os.SEEK_END)
        self._remaining_bytes = self._file_size
        self._zip_file = zipfile.ZipFile(file)
        self._members = {
            info.filename.removesuffix(".npy"): info for info in self._zip_file.infolist()
        }

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def pop_array(self, name: str) -> np.ndarray:
        """Read the array `name` and mark it as consumed. Raise ValueError if it is invalid."""
        if name not in self:
            raise ValueError(f"the array {name!r} is missing")
        info = self._members.pop(name)
        if info.compress_type != zipfile.ZIP_STORED:
            raise ValueError("its arrays were compressed after it was saved")
        self._remaining_bytes -= max(info.file_size, info.compress_size)
        if self._remaining_bytes < 0:
            raise ValueError("the declared sizes of its arrays exceed the size of the file")
        self._check_array_header(name, info)
        # A member's checksum is verified only if it is read from start to end with no seek.
        with self._zip_file.open(info) as member:
            return npy.read_array(member, allow_pickle=False)

    def _check_array_header(self, name: str, info: zipfile.ZipInfo) -> None:
        with self._zip_file.open(info) as member:
            if npy.read_magic(member) != _NPY_VERSION:
                raise ValueError(f"the array {name!r} has an unsupported npy version")
            shape, _, dtype = npy.read_array_header_1_0(member)
            n_bytes = info.file_size - member.tell()
        # Without this bound, an array of zero bytes could declare any length.
        padded_size = math.prod(max(length, 1) for length in shape)
        is_bounded = dtype.itemsize > 0 and padded_size <= self._file_size
        if not is_bounded or math.prod(shape) * dtype.itemsize != n_bytes:
            raise ValueError(f"the array {name!r} does not have its declared size")
