"""Row numbers, empty and short rows, text normalization, and warnings about a table."""

import numpy as np
from command_line import assert_error, parse_csv_output, replace_cell

from splinehal.io.dialect import Dialect
from splinehal.io.table import read_raw_table


def test_warns_of_short_row(fit, table, tmp_path):
    text = table[["y", "dose", "site"]].to_csv(index=False)
    (tmp_path / "data.csv").write_text(text + "1.5,0.5\n")
    assert "fewer fields than names in data row 81 " in fit().err


def test_single_column_is_not_split_and_keeps_empty_lines(fit, run, table, tmp_path):
    fit(replace_cell(table[["dose", "y"]], "dose", 0, ""))
    (tmp_path / "new.csv").write_text("dose\n0.1\n\n0.9\n\n")
    assert len(parse_csv_output(run("predict m.npz new.csv"))) == 3


def test_row_numbers_continue_across_batches(fit, table, tmp_path):
    header = ",".join(f"x{index}" for index in range(1000))
    lines = [header, *[",".join([str(row)] * 1000) for row in range(1, 451)]]
    lines[300] = "300"
    (tmp_path / "data.csv").write_text("\n".join(lines))
    raw_table = read_raw_table(tmp_path / "data.csv", Dialect())
    expected = ["" if row == 300 else str(row) for row in range(1, 451)]
    assert raw_table.frame["x999"].tolist() == expected
    assert "data row 300 " in str(raw_table.diagnostics[0])
    (tmp_path / "data.csv").write_text("\n".join([*lines, f"{header},more"]))
    assert_error(fit(), "Data row 451 ", "1001 fields")


def test_warns_of_summary_row_and_ambiguous_point(fit, table):
    assert "last row has 'Total' in 'site'" in fit(replace_cell(table, "site", 79, "Total")).err
    frame = table.assign(cost=np.resize(["850", "1.200", "12.050"], 80))
    frame.to_csv("data.csv", index=False, sep=";")
    (warning,) = fit().err.splitlines()
    assert "'cost' has '1.200'" in warning and "--thousands" in warning
    assert fit(frame).err == ""


def test_mixed_ascii_and_non_ascii_strings_are_normalized(tmp_path):
    (tmp_path / "data.csv").write_text("a,b\n1 ,e\u0301 \n\u00a02,x\n3,\u00e9\n", "utf-8")
    frame = read_raw_table(tmp_path / "data.csv", Dialect()).frame
    assert frame.to_dict("list") == {"a": ["1", "2", "3"], "b": ["\u00e9", "x", "\u00e9"]}
