"""Fuzz the table readers with atheris: bad input may raise InputError, and nothing else.

python tests/fuzz/fuzz_tables.py files -max_total_time=120    # from bytes to clean cells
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
    from demur.encoding.schema import Schema, clock, dates, numbers
    from demur.errors import InputError
    from demur.io.tables import dialect, header, mark_evidence, marks, open_table, table_writer

SEEDS = [
    b'Title\n\na;b;c\nmm;;\n1.234,5;"x;y";31/01/2024\n2;z;?\nTotal;;\n',
    b"sep=|\n'a'|'b'\n'x\\'y'|007\n",
    b'a,b\n"1,234",\xe9\n"1,234.5",2024-01-31T01:02:03Z\n',
    b'{"a": 1, "b": [2]}\n{"a": "3 g", "c": true}\n',
    "a\tb\n1\t2\n".encode("utf-16"),
    b'a,b,c,d\n6:00,<0.5,20240131,"1,4"\n1:02:03,7%,20240201,1/2/45\n',
    b"1 2\n3 4\n5 6\n",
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
        with open_table(path) as table, table_writer(Path(scratch, "out.parquet")) as write:
            frame = table.load()
            assert len(frame) == table.n_rows
            for written, _ in table.stream(typed=True):
                write(written)
        schema = Schema.infer(frame, np.arange(len(frame)))
    except InputError:
        return
    cells = schema.read(frame)
    assert (cells.unreadable, cells.unseen) == ({}, {})
    assert not np.isinf(cells.numbers).any()


def workbook_parts():
    with xlsxwriter.Workbook(buffer := io.BytesIO(), {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["a", "b", "c"])
        sheet.merge_range(1, 0, 2, 0, "x")
        for column, code in enumerate(["0.0%", "[h]:mm"], 1):
            sheet.write_column(1, column, [0.5, 1.25], book.add_format({"num_format": code}))
    with zipfile.ZipFile(buffer) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def fuzz_sheet(data):
    """Each three bytes change one character in the XML that demur parses itself."""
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
    evidence = mark_evidence.MarkEvidence()
    evidence.add(texts)
    for decimal in ".,":
        together = marks.NumberFormat(decimal).parse(texts)
        for text, value in zip(texts, together, strict=True):
            # The quick path and the careful one must agree, or rows would depend on each other.
            careful = marks.NumberFormat(decimal).parse([text, "forces the careful path"])[0]
            assert value == careful or (pd.isna(value) and pd.isna(careful)), (text, decimal)
    for text in texts:
        readings = {marks.plain(text, decimal) for decimal in ".,"} - {None}
        if (
            len({float(reading) for reading in readings}) == 2
            and "\n" not in text
            and "\0" not in text
        ):
            assert evidence.proofs.total() or evidence.examples, text
        number = numbers.parse_number(text)
        column, unreadable = numbers.to_numbers(pd.Series([text], dtype=object))
        assert unreadable[0] == (number is None or math.isinf(number)), text
        assert unreadable[0] or math.isnan(number) or column[0] == number, text
        for unit in ("$", "EUR", "%", clock.CLOCK):
            numbers.parse_number(marks.NumberFormat(unit=unit).parse([text])[0], unit)
        if (seconds := clock.parse_clock(text)) is not None and abs(seconds) < 1e9:
            assert abs(clock.parse_clock(clock.show_clock(seconds)) - seconds) < 1e-3, text
        for order in (None, dates.DAY_FIRST, dates.MONTH_FIRST, dates.YEAR_FIRST):
            day = dates.parse_date(text, order)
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
            "header": fuzz_header,
            "cells": fuzz_cells,
            "sheet": fuzz_sheet,
        }[sys.argv[1]]
        atheris.Setup(
            [sys.argv[0], str(corpus), "-max_len=300", "-timeout=20", *sys.argv[2:]], target
        )
        atheris.Fuzz()
