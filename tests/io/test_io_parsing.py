"""Type inference and parsing of columns of strings."""

import numpy as np
import pandas as pd
import pytest

from splinehal.io.parsing import parse_column
from splinehal.io.type_inference import infer_kind


@pytest.mark.parametrize(
    ("raw_values", "expected"),
    [
        (["?"] * 9 + ["0", "1"], "number"),
        (["unknown"] * 30 + list("123456"), "number"),
        ([f"{size} kg" for size in range(20)], "number"),
        (["05", "1,5", "2,5"], "number"),
        (["yes", "no", "?"], "category"),
        (["5 mg", "10 mg", "20 mg"], "category"),
        ([f"S{site}" for site in range(20)], "category"),
        (["Ж1", "Ж2"], "category"),
        (["01", "02", "03", "X"], "category"),
        (["+", "-"], "category"),
        (["31jan2024", "01feb2024"], "date"),
        (["true", "FALSE", "?"], "boolean"),
    ],
)
def test_infer_kind(raw_values, expected):
    assert infer_kind(pd.Series(raw_values)) == expected


def test_numbers_match_python_float():
    strings = ["+1", "1.", ".5", "-1E-3", "007", "1e999", "1e-999", "-Infinity", "0.1", "9" * 30]
    strings += map(repr, np.random.default_rng(0).normal(size=100).tolist())
    assert parse_column(pd.Series(strings), "number", ".").tolist() == list(map(float, strings))
