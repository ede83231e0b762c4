"""Fuzz the table readers with atheris: bad input may raise InputError, and nothing else.

python tests/fuzz/fuzz_tables.py files -max_total_time=120    # from bytes to clean cells
python tests/fuzz/fuzz_tables.py quotes -max_total_time=120   # no row of a TSV file is lost
python tests/fuzz/fuzz_tables.py header -max_total_time=120   # dialect and header alone
python tests/fuzz/fuzz_tables.py cells -max_total_time=120    # numbers and dates
python tests/fuzz/fuzz_tables.py sheet -max_total_time=120    # a workbook's formats and merges
"""

import csv
import io
import math
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import atheris
import numpy as np
import pandas as pd
import xlsxwriter

with atheris.instrument_imports(include=["demur"]):
    from demur.columns import clock, date_spellings
    from demur.columns.frames import as_frame
    from demur.columns.learning import TypedTable, learn_schema
    from demur.columns.marks import Marks, other_mark
    from demur.columns.notation import Notation
    from demur.columns.numbers import NumberColumn
    from demur.data.table_file import open_table
    from demur.data.tables import read_table
    from demur.errors import InputError
    from demur.io.tables import dialect, header
    from demur.io.tables.writing import table_writer

SEEDS = [
    b'Title\n\na;b;c\nmm;;\n1.234,5;"x;y";31/01/2024\n2;z;?\nTotal;;\n',
    b"sep=|\n'a'|'b'\n'x\\'y'|007\n",
    b'a,b\n"1,234",\xe9\n"1,234.5",2024-01-31T01:02:03Z\n',
    b'{"a": 1, "b": [2]}\n{"a": "3 g", "c": true}\n',
    "a\tb\n1\t2\n".encode("utf-16"),
    b'a,b,c,d\n6:00,<0.5,20240131,"1,4"\n1:02:03,7%,20240201,1/2/45\n',
    b"1 2\n3 4\n5 6\n",
    b'a\t"b c d e\nf\tg h i j"\na\t"k" l m n\n',
    b"k,v\na,1\nb,2\nTotal,3\nc,4\nd,5\nc total,9\nSum,12\ne",
    b"born,k\n25/03/45,NA\n17/06/80,EU\n24-03-15,\n",
    b'```json\n{"a": 1}\n```\n',
]
PIECES = [
    *"0123456789.,' -+eE_()$%/:T\n\0\xa0−３²٣g",
    "000",
    "12",
    "31",
    "2024",
    "Jan",
    "pm",
    "inf",
    "nan",
    "EUR",
    "M",
    "<",
    "59",
    " days ",
]


def fuzz_file(data):
    path = Path(scratch, "table")
    path.write_bytes(data)
    try:
        frame = read_table(path)
        typed = TypedTable.of(as_frame(frame), {}, Notation())
        schema = learn_schema(typed, np.arange(len(frame)))
        with open_table(path, schema) as table, table_writer(Path(scratch, "o.parquet")) as write:
            assert len(table.load()) == table.n_rows
            for written, _ in table.stream(typed=True):
                write(written)
    except InputError:
        return
    cells = schema.read(frame)
    assert (cells.unreadable, cells.unseen) == ({}, {})
    assert not np.isinf(cells.numbers).any()


def fuzz_quotes(data):
    """Whatever quotes its texts hold, a file that was written without quoting keeps its rows."""
    texts = ["".join('"""\' \\,ab'[byte % 9] for byte in part) for part in data.split(b"\n")]
    path = Path(scratch, "table")
    path.write_text("n\ttext\n" + "".join(f"{n}\t{text}\n" for n, text in enumerate(texts)))
    assert read_table(path, columns={"text": "text"}).n.tolist() == list(range(len(texts))), texts


def workbook_parts():
    with xlsxwriter.Workbook(buffer := io.BytesIO(), {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["a", "b", "c"])
        sheet.merge_range(1, 0, 2, 0, "x")
        for column, code in enumerate(["0.0%", "[h]:mm"], 1):
            sheet.write_column(1, column, [0.5, 1.25], book.add_format({"num_format": code}))
        sheet.write_row(3, 0, ["y", 0.25, 2])
        sheet.write_column(0, 3, ["d", 1, 2])
        sheet.write_formula(3, 3, "=D2+D3", None, 3)
    with zipfile.ZipFile(buffer) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def fuzz_sheet(data):
    """Each three bytes change one character in a workbook's XML."""
    parts = {name: bytearray(part) for name, part in WORKBOOK.items()}
    for high, low, choice in zip(data[0:9:3], data[1::3], data[2::3], strict=False):
        part = parts["xl/styles.xml" if high > 200 else "xl/worksheets/sheet1.xml"]
        part[(256 * high + low) % len(part)] = b'0129ABZe-.:%" '[choice % 14]
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, bytes(part))
    fuzz_file(buffer.getvalue())


def fuzz_header(data):
    text = data.decode(errors="replace")
    expected = ["a"] * (len(data) % 2)
    found = dialect.detect_dialect(text, None, expected)
    try:
        rows = enumerate(found.reader(io.StringIO(text, newline="")), 1)
        rows = [(line, row) for line, row in rows if "".join(row).strip()]
        result = header.find_header(rows, expected)
    except (InputError, csv.Error):  # the reader turns the second into the first
        return
    assert result.names
    assert result.first_line > result.line


def fuzz_cells(data):
    parts = data[:24].split(b"\xff")[:2]
    texts = ["".join(PIECES[byte % len(PIECES)] for byte in part) for part in parts]
    cells = pd.Series(texts, dtype=object)
    for decimal in ".,":
        for unit in ("", "$", "EUR", "%", clock.CLOCK):
            parser = NumberColumn("", unit, Marks(decimal, other_mark(decimal)))
            values = parser.read(cells)[0]
            # The quick path and the careful one must agree, or rows would depend on each other.
            careful = parser.read(pd.Series([*texts, "forces the careful path"], dtype=object))[0]
            np.testing.assert_array_equal(values, careful[:-1], repr(texts))
            # Plain cells mean the same to a model that learnt the other marks.
            other = NumberColumn("", unit, Marks(other_mark(decimal), decimal))
            again = other.read(parser.plain_cells(cells))[0]
            is_read = ~np.isnan(values)
            np.testing.assert_array_equal(again[is_read], values[is_read], repr(texts))
    for text in texts:
        if (seconds := clock.parse_clock(text)) is not None and abs(seconds) < 1e9:
            assert abs(clock.parse_clock(clock.show_clock(seconds)) - seconds) < 1e-3, text
        for order in (None, "day-first", "month-first", "year-first"):
            day = date_spellings.parse_date(text, order)
            assert day is None or not math.isinf(day), text


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    WORKBOOK = workbook_parts()
    with tempfile.TemporaryDirectory() as scratch:
        corpus = Path(scratch, "corpus")
        corpus.mkdir()
        for index, seed in enumerate(SEEDS):
            (corpus / str(index)).write_bytes(seed)
        target = {
            "files": fuzz_file,
            "quotes": fuzz_quotes,
            "header": fuzz_header,
            "cells": fuzz_cells,
            "sheet": fuzz_sheet,
        }[sys.argv[1]]
        atheris.Setup(
            [sys.argv[0], str(corpus), "-max_len=300", "-timeout=20", *sys.argv[2:]], target
        )
        atheris.Fuzz()
