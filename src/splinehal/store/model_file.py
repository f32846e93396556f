"""Reads and writes a model file: an npz whose member `header` is JSON that names the arrays."""

import json
import os
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from splinehal.exceptions import ModelFileError, TooLargeError, format_list
from splinehal.model.fitted_model import FittedModel
from splinehal.risks.families import Family, describe_family
from splinehal.store.archive import ArchiveReader, write_arrays
from splinehal.store.atomic_write import FilePath
from splinehal.store.codec import decode_value, encode_value
from splinehal.store.migrations import migrate_header
from splinehal.store.schema import FORMAT_VERSION, MODEL_KINDS, RECORD_TYPES_BY_CLASS
from splinehal.store.validation import validate_model

FORMAT_NAME = "splinehal"
# A parsed header can take a hundred times its size in memory.
MAX_HEADER_BYTES = 2**24
_ZIP_SIGNATURE = b"PK\x03\x04"


class SavedModel(NamedTuple):
    """A fitted model, and the constructor parameters of its estimator."""

    parameters: dict[str, Any]
    model: FittedModel


def write_model(path: FilePath, parameters: Mapping[str, Any], model: FittedModel) -> None:
    """Write `model` and its estimator's `parameters` to `path` atomically."""
    arrays: dict[str, np.ndarray] = {}
    header = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "kind": _get_kind(model),
        "parameters": encode_value(_select_storable_parameters(parameters), arrays),
        "model": encode_value(model, arrays),
    }
    header_bytes = json.dumps(header, allow_nan=False, separators=(",", ":")).encode()
    if len(header_bytes) > MAX_HEADER_BYTES:
        raise TooLargeError(
            f"The model's names and levels exceed the limit of {MAX_HEADER_BYTES:,} bytes for a "
            "file.",
            "Fit fewer columns, or shorten their levels.",
        )
    write_arrays(path, {"header": np.frombuffer(header_bytes, np.uint8), **arrays})


def read_model(path: FilePath) -> SavedModel:
    """Read and validate an untrusted model file. Raise ModelFileError if it is invalid."""
    file_name = os.fspath(path)
    with open(path, "rb") as file:
        try:
            return _parse_file(file, file_name)
        except (ModelFileError, MemoryError):
            raise
        except Exception as error:  # Damaged bytes can make the parsers raise almost anything.
            raise ModelFileError(
                f"{file_name} is damaged or incomplete: {error}.",
                "Copy it again, or refit the model.",
            ) from error


def _get_kind(model: FittedModel) -> str:
    return RECORD_TYPES_BY_CLASS[type(model.details)].tag


def _select_storable_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Omit splitters and random generators, and replace a custom family by its name."""
    storable = dict(parameters)
    for name in ("cv", "random_state"):
        if not isinstance(storable.get(name), int | np.integer | None):
            del storable[name]
    family = storable.get("family")
    if isinstance(family, Family) and type(family) not in RECORD_TYPES_BY_CLASS:
        storable["family"] = describe_family(family)["family"]
    return storable


def _parse_file(file: BinaryIO, file_name: str) -> SavedModel:
    not_a_model_error = ModelFileError(f"{file_name} is not a model saved by splinehal.")
    if file.read(len(_ZIP_SIGNATURE)) != _ZIP_SIGNATURE:
        raise not_a_model_error
    archive = ArchiveReader(file)
    header = _read_header(archive)
    if header.get("format") != FORMAT_NAME:
        raise not_a_model_error
    if header["version"] > FORMAT_VERSION:
        raise ModelFileError(
            f"{file_name} was saved by a newer splinehal, in format {header['version']}.",
            f"This one reads up to format {FORMAT_VERSION}: upgrade splinehal.",
        )
    header = migrate_header(header)
    kind = header["kind"]
    if kind not in MODEL_KINDS:
        raise ModelFileError(
            f"{file_name} holds a model of kind {kind!r}, and this splinehal opens only "
            f"{format_list(MODEL_KINDS, len(MODEL_KINDS))}."
        )

    parameters = decode_value(header["parameters"], archive.pop_array)
    model = decode_value(header["model"], archive.pop_array)
    if not isinstance(parameters, dict) or not isinstance(model, FittedModel):
        raise ValueError("its header does not describe a model")
    if _get_kind(model) != kind:
        raise ValueError(f"its model is of kind {_get_kind(model)!r}, not {kind!r}")
    validate_model(model)
    return SavedModel(parameters, model)


def _read_header(archive: ArchiveReader) -> dict[str, Any]:
    """Return the parsed header, or an empty dictionary if the archive has no JSON header."""
    if "header" not in archive:
        return {}
    header_bytes = archive.pop_array("header").tobytes()
    if len(header_bytes) > MAX_HEADER_BYTES:
        raise ValueError(f"its header exceeds the limit of {MAX_HEADER_BYTES:,} bytes")
    return json.loads(header_bytes) if header_bytes.startswith(b"{") else {}
