import bz2
import csv
import datetime as dt
import gzip
import io
import lzma
import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from demur import limits
from demur.data.table_file import open_table
from demur.data.tables import read_table
from demur.errors import DemurWarning, InputError
from demur.io.tables import sources, unpacking
from tests.schemas import infer

SAVED = Path(__file__).parents[2] / "data" / "saved"
CLEAN = (SAVED / "clean.csv").read_bytes()
EXPECTED = pd.read_csv(SAVED / "clean.csv")


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "t").write_bytes(content.encode() if isinstance(content, str) else content)
        frame = read_table(tmp_path / "t", **options)
        return frame.astype(object).where(frame.notna(), None).to_dict("list")

    return read


@pytest.mark.filterwarnings("ignore:.*(table starts at line 3|cp1252 is only a guess)")
@pytest.mark.parametrize("path", sorted(SAVED.glob("same-*")), ids=lambda path: path.stem)
def test_saved_differently_reads_the_same(path):
    pd.testing.assert_frame_equal(read_table(path)[EXPECTED.columns], EXPECTED)


def zipped(content, names=("t.csv",)):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress, zipped])
def test_standard_input_packed_or_not(pack, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(pack(CLEAN))))
    pd.testing.assert_frame_equal(read_table("-"), EXPECTED)


AB = {"a": [1, 3], "b": [2.5, 4]}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("sep=;\na;b\n1;2,5\n3;4", AB),
        ("a,b,\n1,2.5,\n3,4,\n,,\n", AB),
        ("a,b\n\n1,2.5,\n  \n3,4,\n", AB),
        ("a|b\r1|2.5\r3|4\r", AB),
        ("  a   b\n  1 2.5\n  3   4\n", AB),
        ('"a" , "b"\n"1" , "2.5"\n"3" , "4" \n', AB),
        ("# a,b\n1,2.5\n3,4\n", AB),
        ('[{"a": 1, "b": 2.5},\n {"b": 4, "a": 3}]', AB),
        ('{"a": 1}\n\n{"b": [1, "x"]}\n', {"a": [1, None], "b": [None, '[1, "x"]']}),
        ("x\n1,5\n2,25\n", {"x": [1.5, 2.25]}),
        ("home town\nNew York\nLos Angeles\n", {"home town": ["New York", "Los Angeles"]}),
        ("'a','b'\n'x, y',1\n'z',2\n", {"a": ["x, y", "z"], "b": [1, 2]}),
        ('a,b\n"say \\"x, y\\"",1\nz,2\n', {"a": ['say "x, y"', "z"], "b": [1, 2]}),
        ("a,b\n5'10\",O'Neil\n6'1\",'tis\n", {"a": ["5'10\"", "6'1\""], "b": ["O'Neil", "'tis"]}),
        ("a,tags\n1,x;y;z\n2,u;v;w\n", {"a": [1, 2], "tags": ["x;y;z", "u;v;w"]}),
        ("mass, g;b\n1,5;2\n2,5;3\n", {"mass, g": [1.5, 2.5], "b": [2, 3]}),
        ('a,b\n1.234,0.5\n"1,5",0.25\n', {"a": ["1.234", "1,5"], "b": [0.5, 0.25]}),
        (
            'a  b  c\n1.5   2\t"x y"\n3.5   4\t"z w"\n',
            {"a": [1.5, 3.5], "b": [2, 4], "c": ["x y", "z w"]},
        ),
        (
            "a\tb\nr\t1\t2\ns\t3\t4\nt\t5\t6\n",
            {"Unnamed: 0": [*"rst"], "a": [1, 3, 5], "b": [2, 4, 6]},
        ),
        (
            '"a","b"\n"r",1.5,2\n"s",3,4\n"t",5,6\n',
            {"Unnamed: 0": [*"rst"], "a": [1.5, 3, 5], "b": [2, 4, 6]},
        ),
        ("a,b\n12.50-,(3)\n1,2\n", {"a": [-12.5, 1], "b": [-3, 2]}),
        (",a\n0,x\n1,y\n", {"Unnamed: 0": [0, 1], "a": ["x", "y"]}),
        ("0,1\n5.5,6\n7,8\n", {"0": [5.5, 7], "1": [6, 8]}),
        ("k,2019,2020\nx,5,6\n", {"k": ["x"], "2019": [5], "2020": [6]}),
        ("k,n\nTotal,1\nx,2\nTotal,\n", {"k": ["Total", "x", "Total"], "n": [1, 2, None]}),
        ('a,b\n"1,234",0.5\n"2,000",1\n', {"a": [1234, 2000], "b": [0.5, 1]}),
        ('a,b\n"1,234",1\n"12,34,567",2\n', {"a": [1234, 1234567], "b": [1, 2]}),
        ("a,b\n1.234,1\n2.000,2\n", {"a": [1.234, 2], "b": [1, 2]}),
        ("ip,b\n192.168.100.200,1.234\n", {"ip": ["192.168.100.200"], "b": [1.234]}),
        ("a;b\n1,234;0,125\n", {"a": [1.234], "b": [0.125]}),
        ("a;b\n1\u202f234,5;1'000.5\n(2,5);−３\n", {"a": [1234.5, -2.5], "b": [1000.5, -3]}),
        ('a,b\n1.5,1\n"2,5",2\n3.5,3\n', {"a": [1.5, "2,5", 3.5], "b": [1, 2, 3]}),
        (
            "a,b\n007,12345678901234567\n12,1\n",
            {"a": ["007", "12"], "b": ["12345678901234567", "1"]},
        ),
        ("a,b\nNone,-\nNA,None\nx,1\n", {"a": ["None", None, "x"], "b": [None, None, 1]}),
        (
            "a,b\n03/04/2024,13/04/2024\n",
            {"a": [dt.datetime(2024, 4, 3)], "b": [dt.datetime(2024, 4, 13)]},
        ),
    ],
    ids=lambda value: ascii(value)[:25] if isinstance(value, str | bytes) else "",
)
def test_ordinary_files(read, content, expected):
    assert read(content) == expected


@pytest.mark.parametrize(
    ("content", "expected", "warning"),
    [
        ("Survey, second season\n\na,b\n1,2.5\n3,4\n", AB, "starts at line 3"),
        ("Exported,2024-01-31\nBy,lab 4\n\na,b\n1,2.5\n3,4\n", AB, "starts at line 4"),
        ("Size,Size\na,b\n1,2.5\n3,4\n", AB, "starts at line 2"),
        ("a,b\n-,-\n1,2.5\n3,4\n", AB, "Line 2 holds units"),
        ("a,b\nmm,kg\n1,2.5\n3,4\n", AB, "Line 2 holds units"),
        ("a,b\n1,2.5\n3,4\nTotal,6.5\n\nSource: a survey\n", AB, "From line 4"),
        ("a,b\n1,2.5\n,\n3,4\n", AB, "without any value"),
        ("a\n1\n\n3\n", {"a": [1, 3]}, "without any value"),
        ("a,b\n1,2\n3\n5,6\n", {"a": [1, 3, 5], "b": [2, None, 6]}, "Line 3 has only 1 of 2"),
        ("7,2.5\n3,4\n", {"x0": [7, 3], "x1": [2.5, 4]}, "looks like data"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_nothing_is_skipped_or_made_up_in_silence(read, content, expected, warning):
    with pytest.warns(DemurWarning, match=warning):
        assert read(content) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \n\n", "empty"),
        ("a,b,a\n1,2,3\n", 'Columns 1 and 3 are both named "a"'),
        ('a,b\n"two\nlines",1\nx,2\ny,3,4\n', "Line 5 has 3 cells"),
        ("a,b\n1,2,5\n3,4,5\n", "Line 2 has 3 cells"),
        ('a,b\nx,1\n"y,2\nz,3\n"w",4\n', "Line 3 has a quote"),
        ('a,b\n"1,234",1\n', r'"a".*"1,234".*--decimal'),
        ("a;b\n1.234;1\n", r'"a".*"1.234".*--decimal'),
        ('a,b\n1.234,0.5\n"7,5",0.25\n"8,5",1\n', r'"a".*"1.234".*--decimal'),
        ('a,b\n6.096,"7,5"\n1.250,"3,25"\n', r'"a".*"6.096".*--decimal'),
        ("a;b\n" + "6.096;1\n" * 30 + "2,5;1\n", r'"a".*"6.096".*--decimal'),
        ("a;b;c;d\n" + "5.550;9,1;8.1;7.2\n" * 3, r'"a".*"5.550".*--decimal'),
        ("% by hand\n@RELATION r\n\n@ATTRIBUTE a numeric\n@data\n1\n", "ARFF"),
        ('// export\n{"a": 1, "b": "x"}\n', "JSON Lines below a comment"),
        ("k,price\nx,1,5\ny,2,25\nz,3,5\n", "Line 2 has 3 cells"),
        ("a,b\n03/04/2024,1\n", r'"a".*--date-order'),
        ("a,b\n13/04/2024,1\n04/13/2024,1\n", "day first in .* but the month first"),
        (gzip.compress(CLEAN)[:-20], "cut short"),
        (zipped(CLEAN, ["a.csv", "b.csv"]), "holds 2 files"),
        (zipped(b"x", ["[Content_Types].xml"]), "damaged"),
        (b"PAR1\x15\x04 and no more", "damaged"),
        (bytes(range(256)) * 9, "not a table"),
        ("<!DOCTYPE html><p>", "web page"),
        ('{"a": 1}\n{"a": \n', "Line 2 is not valid JSON"),
        ('{"a": 1, "a": 2}\n', "twice"),
        ('{"a": ' + "[" * 100_000, "cannot be read"),
        ("a,b\n1," + "x" * (limits.MAX_CELL_CHARS + 1), "Line 2 has a cell of over"),
        ("a,b\n" + "1," * (limits.MAX_LINE_CHARS // 2), "Line 2 is over"),
        ("a," * (limits.MAX_COLUMNS + 1), "limit"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_refusals(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-16-le"])
def test_utf_16_is_known_by_its_byte_order_mark(read, encoding):
    assert read(("\ufeff" + CLEAN.decode()).encode(encoding)) == read(CLEAN)


@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-16-le", "utf-32"])
@pytest.mark.filterwarnings("ignore:.*only a guess")
def test_other_wide_encodings_are_refused_until_they_are_named(read, encoding):
    with pytest.raises(InputError, match="--encoding"):
        read(CLEAN.decode().encode(encoding))
    assert read(CLEAN.decode().encode(encoding), encoding=encoding) == read(CLEAN)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        *((name, "cp1252") for name in ("Größe", "durée", "año", "Preço", "température °C")),
        ("Москва и область", "cp1251"),
        ("กรุงเทพมหานคร", "cp874"),
        ("東京の気温", "cp932"),
    ],
)
def test_an_export_with_one_accented_word_keeps_it(read, name, encoding):
    with pytest.warns(DemurWarning, match="only a guess"):
        assert list(read(f"{name};n\n1,5;2\n2,5;3\n".encode(encoding))) == [name, "n"]


def test_damaged_text_is_never_read_in_silence(read):
    damaged = "a,b\né,1\nü,2\nñ,3\n".encode() + b"\xff,4\n"
    with pytest.warns(DemurWarning, match="not UTF-8.*only a guess"):
        read(damaged)
    with pytest.raises(InputError, match=r"not all utf-8.*--encoding"):
        read(damaged, encoding="utf-8")


def test_an_accent_far_down_the_file_decides_the_encoding(read):
    assert read("a,b\n" + "plain,1\n" * 40_000 + "Zoë,2\n")["a"][-1] == "Zoë"


def test_a_compression_bomb_is_refused(read, monkeypatch):
    monkeypatch.setattr(unpacking, "_ALWAYS_ALLOWED_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to over"):
        read(gzip.compress(b"0" * 2**22))


def test_too_many_cells_are_refused(read, monkeypatch):
    monkeypatch.setattr("demur.data.tables.MAX_TABLE_CELLS", 100)
    with pytest.raises(InputError, match="limit is 100 cells"):
        read(CLEAN)


def test_options_override_guesses(read):
    assert read("a;b\n1,234;1", decimal="comma")["a"] == [1.234]
    assert read("a;b\n1,234;1", thousands=",")["a"] == [1234]
    assert read("a;b\n1,234;1", columns={"a": "category"})["a"] == ["1,234"]
    assert read("a,b\n03/04/2024,1", date_order="month-first")["a"] == [dt.datetime(2024, 3, 4)]
    assert read("a,b\n-999,1\n-999.0,2\n5,3", missing=["-999"])["a"] == [None, None, 5]
    assert read("u:v\na:b\n1:2.5\n3:4", separator=":", header_line=2) == AB
    assert read("a,b\nc,d", header_line=0) == {"x0": ["a", "c"], "x1": ["b", "d"]}
    assert read("a\nŁódź".encode("cp1250"), encoding="cp1250") == {"a": ["Łódź"]}
    for wrong in ({"separator": "ab"}, {"encoding": "hex"}, {"decimal": ";"}, {"header_line": 9}):
        with pytest.raises(InputError):
            read("a,b\n1,2", **wrong)


@pytest.mark.parametrize("batch_rows", [7, 20_000])
def test_the_last_row_can_settle_the_number_format(read, batch_rows, monkeypatch):
    monkeypatch.setattr(sources, "BATCH_ROWS", batch_rows)
    n = 29_000 if batch_rows > 7 else 300
    with pytest.warns(DemurWarning, match='"1.250" in the thousands, which few cells prove'):
        table = read("a;b\n" + "1.250;3\n" * n + "2,5;0,5\n")
    assert table == {"a": [1250] * n + [2.5], "b": [3] * n + [0.5]}


def test_a_models_schema_guides_the_reading(tmp_path):
    known = pd.DataFrame({"code": ["007", "7"], "town": ["東京", "大阪"], "mass": [1.5, 2]})
    text = "MASS;town;code;other\n1,5;東京;007;03/04/2024\n3 g;大阪;7;\n"
    (tmp_path / "t").write_bytes(text.encode("cp932"))
    with (
        pytest.warns(DemurWarning, match="cp932 is only a guess.*--encoding"),
        open_table(tmp_path / "t", schema=infer(known, np.arange(2))) as table,
    ):
        [(written, values)] = table.stream()
    assert written.iloc[0].tolist() == ["1,5", "東京", "007", "03/04/2024"]
    assert values.to_dict("list") == {**known.to_dict("list"), "mass": [1.5, "3 g"]}


def test_units_and_currencies_become_numbers(tmp_path):
    (tmp_path / "t").write_text(
        "price;n\n" + "".join(f"1.0{i},50 €;1\n" for i in range(10, 40)), "utf-8"
    )
    frame = read_table(tmp_path / "t")
    numbers = infer(frame, np.arange(30)).read(frame).numbers
    assert numbers[:, 0].tolist() == [1000.5 + i for i in range(10, 40)]


def test_a_sheet_that_does_not_start_at_a1(read):
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as book:
        book.add_worksheet("notes").write(0, 0, "nothing here")
        sheet = book.add_worksheet("data")
        sheet.write(1, 2, "A title")
        sheet.write_row(3, 2, ["x", "code", "day"])
        style = book.add_format({"num_format": "dd/mm/yyyy"})
        for row in range(4, 1204):
            sheet.write_row(row, 2, [1.234567890123e-7, "007"])
            sheet.write_datetime(row, 4, dt.date(2024, 4, 3), style)
        sheet.write(1202, 2, "late text")
        sheet.write_formula(1203, 2, "=1/0", None, "#DIV/0!")
    with pytest.warns(DemurWarning, match="starts at line 4"):
        table = read(buffer.getvalue())
    assert table == {
        "x": [1.234567890123e-7] * 1198 + ["late text", "#DIV/0!"],
        "code": ["007"] * 1200,
        "day": [dt.datetime(2024, 4, 3)] * 1200,
    }
    with pytest.raises(InputError, match='sheets are "notes", "data"'):
        read(buffer.getvalue(), sheet="dat")


def test_a_stray_cell_in_a_sheets_far_corner_is_refused(read):
    with xlsxwriter.Workbook(buffer := io.BytesIO(), {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, "a")
        sheet.write(10_000, 16_383, "b")
    with pytest.raises(InputError, match="XFD10001"):
        read(buffer.getvalue())


ROWS = st.tuples(
    st.text("abéü ,;|\t\"'\n", max_size=6).map("w{}x".format),
    st.none() | st.integers(-(10**9), 10**9),
    st.none() | st.integers(-(10**8), 10**8).map(lambda n: n / 1000),
    st.none() | st.dates(dt.date(1950, 1, 1), dt.date(2050, 1, 1)),
)


@pytest.mark.filterwarnings("ignore::demur.errors.DemurWarning")
@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(ROWS, max_size=6),
    separator=st.sampled_from(",;\t|"),
    marks=st.sampled_from(
        [("", "."), (",", "."), ("'", "."), ("", ","), (".", ","), ("\xa0", ",")]
    ),
    dates=st.sampled_from(
        ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y"]
    ),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    blank=st.sampled_from(["", "NA", "?", "n/a"]),
    titled=st.booleans(),
)
def test_round_trip_in_many_dialects(
    tmp_path_factory, rows, separator, marks, dates, encoding, line_end, quoting, blank, titled
):
    # The last rows settle what the others may leave open. One row alone may not.
    rows = [*rows, *[("last", 1_234_567, 1234.5, dt.date(2024, 1, 31))] * 4]
    swap = str.maketrans({",": marks[0], ".": marks[1]})
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=quoting)
    writer.writerows([["Survey 7"], []] * titled + [["label", "count", "size", "day"]])
    for label, *numbers, day in rows:
        spelled = [blank if n is None else f"{n:,}".translate(swap) for n in numbers]
        writer.writerow([label, *spelled, day.strftime(dates) if day else blank])
    path = tmp_path_factory.getbasetemp() / "dialect.txt"
    path.write_bytes(text.getvalue().encode(encoding))
    # Without a byte-order mark, a few rows are too little to tell these two by.
    frame = read_table(path, encoding=encoding if encoding in ("cp1252", "utf-16-le") else None)
    frame["day"] = frame["day"].dt.date
    assert list(frame.astype(object).where(frame.notna(), None).itertuples(index=False)) == rows


def two_column_workbook(path, header="price"):
    with xlsxwriter.Workbook(path) as book:
        chart = book.add_chart({"type": "line"})
        chart.add_series({"values": "=Data!$B$2:$B$3"})
        book.add_chartsheet("Chart").set_chart(chart)
        sheet = book.add_worksheet("Data")
        for number, row in enumerate([["kind", header], ["a\r\nb", 1.5], ["c", 2.5]]):
            sheet.write_row(number, 0, row)
    return path


def test_a_line_break_in_a_cell_of_a_workbook_is_a_line_break(tmp_path):
    table = read_table(two_column_workbook(tmp_path / "t.xlsx", "unit\r\nprice"))
    assert list(table) == ["kind", "unit price"]
    assert table.kind[0] == "a\r\nb"


def test_sheets_are_numbered_like_the_tabs_with_charts_among_them(tmp_path):
    table = read_table(two_column_workbook(tmp_path / "t.xlsx"), sheet=2)
    assert table.price.tolist() == [1.5, 2.5]


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        (b'<family val="2"/>', b'<family val="34"/>'),
        (b'<fill><patternFill patternType="none"/></fill>', b"<fill/>"),
        # Strict Open XML
        (
            rb"schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006/",
            rb"purl.oclc.org/ooxml/\1/",
        ),
    ],
)
def test_a_workbook_that_openpyxl_refuses_is_still_read(tmp_path, usual, odd):
    plain = zipfile.ZipFile(two_column_workbook(tmp_path / "t.xlsx"))
    with plain, zipfile.ZipFile(tmp_path / "odd.xlsx", "w") as changed:
        for name in plain.namelist():
            changed.writestr(name, re.sub(usual, odd, plain.read(name)))
    assert read_table(tmp_path / "odd.xlsx").price.tolist() == [1.5, 2.5]
