import csv
import datetime as dt
import json
import zipfile

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from demur.data.table_file import open_table
from demur.data.tables import read_table
from demur.errors import InputError
from demur.io.tables import sources
from demur.io.tables.writing import table_writer, write_table

FORMULAS = ["=1+1", "+cmd|'/c calc'!A0", "-2+3", "@SUM(A1)", "\t=1", " =A1", "-A1"]
HARMLESS = ["-1.5", "-1,5", "+3", "-1e-05", "-", "-5 %", "a=b", "<r>x</r>", "a\rb"]


@pytest.mark.parametrize("suffix", ["csv", "tsv.gz", "xlsx", "parquet", "jsonl", "json"])
@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(
            st.text('aé東 ,;"\n', max_size=5).map("w{}x".format),
            st.floats(-1e12, 1e12).map(lambda value: float(f"{value:.15g}"))
            | st.just(float("nan")),
            st.dates(dt.date(1950, 1, 1), dt.date(2050, 1, 1)).map(pd.Timestamp),
        ),
        max_size=5,
    )
)
def test_round_trip(tmp_path_factory, suffix, rows):
    frame = pd.DataFrame([*rows, ("w", 0.5, pd.Timestamp(2024, 1, 2, 3))], columns=["a", "b", "c"])
    path = tmp_path_factory.getbasetemp() / f"round.{suffix}"
    write_table(frame, path)
    pd.testing.assert_frame_equal(read_table(path), frame, check_dtype=False, check_exact=True)


def test_formulas_stay_text_and_negative_numbers_stay_numbers(tmp_path):
    frame = pd.DataFrame({"=name": FORMULAS + HARMLESS, "n": -2.5})
    write_table(frame, tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="", encoding="utf-8") as file:
        texts, numbers = zip(*csv.reader(file), strict=True)
    assert list(texts) == ["'=name", *("'" + text for text in FORMULAS), *HARMLESS]
    assert set(numbers[1:]) == {"-2.5"}

    write_table(frame[:-1], tmp_path / "t.xlsx")
    texts, numbers = openpyxl.load_workbook(tmp_path / "t.xlsx").active.columns
    assert [cell.value for cell in texts] == ["=name", *FORMULAS, *HARMLESS[:-1]]
    assert {cell.data_type for cell in texts} == {"s"}
    assert {cell.value for cell in numbers[1:]} == {-2.5}


def test_json_lines_are_strict_json(tmp_path):
    write_table(
        pd.DataFrame({"x": [float("nan"), float("inf")], "set": [[1], []]}), tmp_path / "t.jsonl"
    )
    records = [json.loads(line) for line in (tmp_path / "t.jsonl").read_text().splitlines()]
    assert records == [{"x": None, "set": [1]}, {"x": "inf", "set": []}]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "jsonl"])
def test_an_interrupted_write_leaves_the_old_file(tmp_path, suffix):
    path = tmp_path / f"t.{suffix}"
    path.write_text("old")

    def interrupt():
        with table_writer(path) as write:
            write(pd.DataFrame({"a": [1]}))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupt()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_column_keeps_one_type_across_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "BATCH_ROWS", 2)
    (tmp_path / "t.csv").write_text("a;b;c;d;e\n1;1;;007;1\n2;2;;8;2\n2,5;3 g;x;9;\n")
    with (
        open_table(tmp_path / "t.csv", None) as table,
        table_writer(tmp_path / "t.parquet") as write,
    ):
        for written, _ in table.stream(typed=True):
            write(written)
    frame = pd.read_parquet(tmp_path / "t.parquet")
    assert frame.iloc[2, :4].tolist() == [2.5, "3 g", "x", "9"]
    assert frame.iloc[0, [0, 1, 3, 4]].tolist() == [1, "1", "007", 1]


def test_what_a_format_cannot_hold_is_refused(tmp_path):
    with (
        pytest.raises(InputError, match="1,048,575 rows"),
        table_writer(tmp_path / "t.xlsx", 2**20),
    ):
        pass
    with pytest.raises(InputError, match="32,767 characters"):
        write_table(pd.DataFrame({"a": ["x" * 40_000]}), tmp_path / "t.xlsx")
    with pytest.raises(InputError, match=r"Use \.csv"):
        write_table(pd.DataFrame({"a": [1]}), tmp_path / "t.xls")
    assert not list(tmp_path.iterdir())


def test_a_workbook_may_be_too_large_for_a_plain_zip_file(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1000)
    write_table(pd.DataFrame({"a": range(100)}), tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx").a.tolist() == list(range(100))
