"""A file with an invalid container or header is rejected, without large allocations."""

import io
import json
import tracemalloc
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from store_samples import (
    fit_regressor,
    make_regression_data,
    read_header_text,
)

import splinehal as sh
from splinehal.store import model_file


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def rewrite_archive(path, new_members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in (members | new_members).items():
            archive.writestr(name, content)


def serialize_array(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def replace_in_header(path, old, new):
    text = read_header_text(path)
    assert old in text
    header = np.frombuffer(text.replace(old, new).encode(), np.uint8)
    rewrite_archive(path, {"header.npy": serialize_array(header)})


def test_files_of_other_formats_are_rejected(path):
    other_npz = io.BytesIO()
    np.savez(other_npz, header=np.arange(3))
    for content in (b"", b"a,b\n1,2\n", serialize_array(np.arange(3)), other_npz.getvalue()):
        path.write_bytes(content)
        with pytest.raises(sh.ModelFileError, match="not a model"):
            sh.load(path)


def test_corruption_is_rejected_or_has_no_effect(path):
    X, y = make_regression_data()
    regressor = fit_regressor()
    regressor.save(path)
    content = path.read_bytes()
    expected = regressor.predict(X)
    for offset in np.linspace(4, len(content) - 1, 40, dtype=int):
        path.write_bytes(content[:offset])
        with pytest.raises(sh.ModelFileError, match="damaged"):
            sh.load(path)
        corrupted = bytearray(content)
        corrupted[offset] ^= 0xFF
        path.write_bytes(corrupted)
        try:
            loaded = sh.load(path)
        except sh.ModelFileError:
            continue
        assert_array_equal(loaded.predict(X), expected)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":2', '"version":3', "newer"),
        ('"version":2', '"version":0', "version 0 is unknown"),
        ('"kind":"regression"', '"kind":"ordinal"', "'ordinal', and this splinehal opens only"),
        ('"kind":"regression"', '"kind":"hazard"', "not 'hazard'"),
        ('"n_jobs"', '"n_workers"', "unknown setting 'n_workers'"),
        ('"record","certificate"', '"record","Path"', "unknown kind"),
        ('"converged":', '"finished":', "lacks the key 'converged'"),
        ('"converged":', '"extra":0,"converged":', "unknown key 'extra'"),
        ('"has_feature_names":true', '"has_feature_names":"yes"', "wrong type"),
        ('"n_rows":120', '"n_rows":"120"', "wrong type"),
        ('"link":"identity"', '"link":"cloglog"', "link"),
    ],
)
def test_invalid_header_is_rejected(path, old, new, message):
    fit_regressor().save(path)
    replace_in_header(path, old, new)
    with pytest.raises(sh.ModelFileError, match=message):
        sh.load(path)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((10**12,), "<f8"), ((0, 10**12), "<f8"), ((1000,), "<U0")]
)
def test_array_with_false_declared_size_is_rejected(path, shape, dtype):
    stream = io.BytesIO()
    header = {"descr": dtype, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, header)
    fit_regressor().save(path)
    rewrite_archive(path, {"0.npy": stream.getvalue()})
    with pytest.raises(sh.ModelFileError, match="size"):
        sh.load(path)


def test_compressed_and_pickled_members_are_rejected(path):
    fit_regressor().save(path)
    rewrite_archive(path, {}, zipfile.ZIP_DEFLATED)
    with pytest.raises(sh.ModelFileError, match="compressed"):
        sh.load(path)
    rewrite_archive(path, {"0.npy": serialize_array(np.array([{}]))})
    with pytest.raises(sh.ModelFileError, match="damaged"):
        sh.load(path)


EMPTY_SERIES = ["series", ["objects", []], False]


LONG_SERIES = ["series", ["objects", [0] * 3000], False]


def build_frame_node(names, columns):
    return ["frame", ["dict", names, columns], None]


@pytest.mark.parametrize(
    "node",
    [
        build_frame_node(list(map(str, range(1000))), [LONG_SERIES] + [EMPTY_SERIES] * 999),
        build_frame_node(
            [["tuple", [0] * 3000], *(["tuple", [index]] for index in range(1, 1000))],
            [EMPTY_SERIES] * 1000,
        ),
    ],
    ids=["ragged columns", "ragged names"],
)
def test_small_header_cannot_allocate_a_large_table(path, node):
    fit_regressor().save(path)
    replace_in_header(path, '"identity"', json.dumps(node))
    tracemalloc.start()
    try:
        with pytest.raises(sh.ModelFileError, match="damaged"):
            sh.load(path)
        _, peak_bytes = tracemalloc.get_traced_memory()
        assert peak_bytes < 10e6
    finally:
        tracemalloc.stop()


def test_deeply_nested_header_is_rejected(path):
    fit_regressor().save(path)
    replace_in_header(path, '"identity"', '["list",[' * 10**5 + "]]" * 10**5)
    with pytest.raises(sh.ModelFileError, match="damaged"):
        sh.load(path)


def test_oversized_header_is_neither_read_nor_written(path, monkeypatch):
    regressor = fit_regressor()
    regressor.save(path)
    monkeypatch.setattr(model_file, "MAX_HEADER_BYTES", 1000)
    with pytest.raises(sh.ModelFileError, match="limit"):
        sh.load(path)
    with pytest.raises(sh.TooLargeError, match="limit"):
        regressor.save(path)
