"""A table gives the same fit in every format and dialect, or an error that names the remedy."""

import io
import os
import sys

import numpy as np
import pandas as pd
import pytest
from command_line import FAST_FIT_FLAGS, assert_error, parse_csv_output, replace_cell

import splinehal as sh
from splinehal.io.formats import fields

FIT_FLAGS = f"--outcome y {FAST_FIT_FLAGS} --inference false"
WRITER_BY_SUFFIX = {
    "tsv": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
    "parquet": lambda frame, path: frame.set_axis(frame.index * 3).to_parquet(path),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "DTA": lambda frame, path: frame.to_stata(path, write_index=False, convert_dates={"day": "td"}),
}


@pytest.fixture
def expected(run, table):
    assert run(f"fit data.csv --model m.npz {FIT_FLAGS}").status == 0
    return parse_csv_output(run("predict m.npz data.csv"))


def assert_same_fit(run, expected, arguments):
    """Assert that the model of each file predicts `expected` from the other file."""
    pd.testing.assert_frame_equal(parse_csv_output(run(f"predict m.npz {arguments}")), expected)
    result = run(f"fit {arguments} --model other.npz {FIT_FLAGS}")
    assert result.status == 0, result.err
    pd.testing.assert_frame_equal(parse_csv_output(run("predict other.npz data.csv")), expected)


@pytest.mark.parametrize("suffix", WRITER_BY_SUFFIX)
def test_every_format_gives_the_same_fit(run, table, suffix):
    frame = replace_cell(replace_cell(table, "dose", 2, None), "site", 5, None).infer_objects()
    frame = frame.astype({"dose": float, "treated": int})
    frame.to_csv("data.csv", index=False)
    WRITER_BY_SUFFIX[suffix](frame, f"data.{suffix}")
    run(f"fit data.csv --model m.npz {FIT_FLAGS}")
    assert_same_fit(run, parse_csv_output(run("predict m.npz data.csv")), f"data.{suffix}")


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "xls", "dta"])
def test_suffix_determines_the_format(run, table, suffix):
    os.rename("data.csv", f"data.{suffix}")
    assert_error(run(f"fit data.{suffix} {FIT_FLAGS}"), f"Cannot read data.{suffix} as", "suffix")


def test_workbook_with_a_title_on_its_second_sheet(run, table, expected):
    with pd.ExcelWriter("book.xlsx") as writer:
        pd.DataFrame({"About": ["A trial"]}).to_excel(writer, sheet_name="Notes", index=False)
        table.to_excel(writer, sheet_name="Rows", index=False, startrow=3, startcol=1)
        writer.sheets["Rows"]["A2"] = "Title"
    assert "first sheet, 'Notes'" in run(f"fit book.xlsx {FIT_FLAGS}").err
    assert_error(run(f"fit book.xlsx --sheet rows {FIT_FLAGS}"), "--sheet", "'Rows'")
    assert_error(run(f"fit book.xlsx --sheet Rows {FIT_FLAGS}"), "--skip-rows")
    assert_error(run(f"fit book.xlsx --sep ; {FIT_FLAGS}"), "--sep does not apply")
    assert_same_fit(run, expected, "book.xlsx --sheet Rows --skip-rows 2 --decimal ,")


def test_parquet_keeps_its_categories_durations_and_named_index(run, table):
    frame = table.assign(
        ward=pd.Categorical(np.arange(80) % 3),
        stay=pd.to_timedelta(np.arange(80), "h"),
        tags=[[1, 2]] * 80,
    )
    frame.set_index("day").to_parquet("data.parquet")
    assert run(f"fit data.parquet --ignore tags --model m.npz {FIT_FLAGS}").status == 0
    columns = {column.name: column for column in sh.load("m.npz").model_.schema.columns}
    assert (columns["ward"].levels, columns["day"].kind) == (("0", "1", "2"), "date")
    assert 79 / 24 <= columns["stay"].high < 83 / 24


def test_standard_input(run, table, expected, monkeypatch):
    def set_stdin(frame):
        content = io.BytesIO(frame.to_csv(index=False).encode())
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(content))

    set_stdin(table)
    assert run(f"fit - --model other.npz {FIT_FLAGS}").status == 0
    set_stdin(table)
    pd.testing.assert_frame_equal(parse_csv_output(run("predict other.npz -")), expected)
    set_stdin(replace_cell(table, "dose", 8, "?"))
    assert_error(run(f"fit - {FIT_FLAGS}"), "data row 9 of standard input")


def test_semicolons_decimal_commas_and_cp1252(fit, table, tmp_path):
    expected = fit().out
    text = table.to_csv(index=False, sep=";", decimal=",").replace(";", " ; ")
    text = "Étude\n" + text.replace("\n", "\r\n;;;;\r\n\r\n", 3)
    (tmp_path / "data.csv").write_bytes(text.encode("cp1252"))
    assert fit(flags="--decimal , --encoding cp1252 --skip-rows 1").out == expected


@pytest.mark.parametrize(
    ("template", "flags"),
    [
        ("{0},{1}.5", ["--thousands", ","]),
        ("{0}.{1},5", ["--thousands", ".", "--decimal", ","]),
        ("{0}\u202f{1}.5", ["--thousands", " "]),
        ("{0}'{1}.5", ["--thousands", "'"]),
    ],
)
def test_error_suggests_the_thousands_separator(run, table, template, flags):
    table.assign(dose=[template.format(1, 100 + row) for row in range(80)]).to_csv(
        "data.csv", index=False
    )
    assert_error(
        run(f"fit data.csv {FIT_FLAGS}"), "'dose'", "data rows 1,", f"--thousands {flags[1]!r}"
    )
    arguments = f"density data.csv --outcome dose --model m.npz {FAST_FIT_FLAGS} --inference false"
    assert run(arguments, *flags).status == 0
    (column,) = sh.load("m.npz").model_.schema.columns
    assert (column.low, column.high) == pytest.approx((1100.5, 1179.5), abs=1)


def test_thousands_separator_requires_complete_digit_groups(fit, table):
    assert_error(fit(replace_cell(table, "dose", 7, "1,5"), "--thousands ,"), "'1,5'", "row 8 ")


def test_na_values_and_date_format(run, table):
    replace_cell(replace_cell(table, "dose", 7, ""), "dose", 8, "").to_csv("data.csv", index=False)
    run(f"fit data.csv --model m.npz {FIT_FLAGS}")
    frame = replace_cell(replace_cell(table, "dose", 7, "?"), "dose", 8, -99)
    frame.to_csv("new.csv", index=False, date_format="%d/%m/%Y")
    assert_error(run(f"fit new.csv {FIT_FLAGS}"), "'?' in data row 8 ", "--na-values='?'")
    arguments = "new.csv --na-values -99,?"
    assert_error(run(f"fit {arguments} {FIT_FLAGS}"), "'day'", "--date-format")
    assert_error(run(f"fit {arguments} --date-format %m/%d/%Y {FIT_FLAGS}"), "'13/01/2024'")
    assert_same_fit(
        run, parse_csv_output(run("predict m.npz data.csv")), f"{arguments} --date-format %d/%m/%Y"
    )


@pytest.mark.parametrize(
    ("content", "substring"),
    [
        (b"", "empty"),
        (b"x,y\n", "no rows"),
        (b"x,x,y\n1,2,3\n", "named 'x'"),
        (b"x,y\n1,2,3\n4,5,6\n", "row 1 of data.csv has 3 fields"),
        (b"Title\nx,y\n1,2\n", "--skip-rows"),
        (b'x,y\n"1,2\n3,4\n', "quotes"),
        (b"x,y\n\xe9,2\n", "--encoding"),
        (b"x;y\n1;2,5\n2;3,5\n", "--decimal"),
        (b"x,y\n1,a\n2,a\n", "one class"),
        (b"x,y\n1,0\n2,1\n3,1\n4,none\n", "'none'"),
    ],
)
def test_invalid_files(fit, tmp_path, content, substring):
    (tmp_path / "data.csv").write_bytes(content)
    assert_error(fit(), substring)


@pytest.mark.parametrize("suffix", WRITER_BY_SUFFIX)
@pytest.mark.parametrize(("unit", "size"), [("rows", 80), ("columns", 5), ("cells", 400)])
def test_size_limits(run, table, monkeypatch, suffix, unit, size):
    WRITER_BY_SUFFIX[suffix](table, f"data.{suffix}")
    monkeypatch.setattr(fields, f"MAX_{unit.upper()}", size - 1)
    assert_error(run(f"fit data.{suffix} {FIT_FLAGS}"), f"limit of {size - 1} {unit}")
