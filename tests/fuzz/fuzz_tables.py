"""Fuzz the table readers with atheris: bad input may raise InputError, and nothing else.

python tests/fuzz/fuzz_tables.py files -max_total_time=120    # from bytes to clean cells
python tests/fuzz/fuzz_tables.py header -max_total_time=120   # dialect and header alone
python tests/fuzz/fuzz_tables.py cells -max_total_time=120    # numbers and dates
"""

import csv
import io
import math
import sys
import tempfile
import warnings
from pathlib import Path

import atheris
import numpy as np
import pandas as pd

with atheris.instrument_imports(include=["demur"]):
    from demur.encoding.schema import Schema, dates, numbers
    from demur.errors import InputError
    from demur.io.tables import dialect, header, marks, open_table, table_writer

SEEDS = [
    b'Title\n\na;b;c\nmm;;\n1.234,5;"x;y";31/01/2024\n2;z;?\nTotal;;\n',
    b"sep=|\n'a'|'b'\n'x\\'y'|007\n",
    b'a,b\n"1,234",\xe9\n"1,234.5",2024-01-31T01:02:03Z\n',
    b'{"a": 1, "b": [2]}\n{"a": "3 g", "c": true}\n',
    "a\tb\n1\t2\n".encode("utf-16"),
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
    evidence = marks.MarkEvidence()
    evidence.add(texts)
    for decimal in ".,":
        together = marks.parse_numbers(texts, decimal)
        for text, value in zip(texts, together, strict=True):
            # The quick path and the careful one must agree, or rows would depend on each other.
            careful = marks.parse_numbers([text, "forces the careful path"], decimal)[0]
            assert value == careful or (pd.isna(value) and pd.isna(careful)), (text, decimal)
    for text in texts:
        readings = {marks.plain(text, decimal) for decimal in ".,"} - {None}
        if (
            len({float(reading) for reading in readings}) == 2
            and "\n" not in text
            and "\0" not in text
        ):
            assert evidence.proofs or evidence.ambiguous, text
        number = numbers.parse_number(text)
        column, unreadable = numbers.to_numbers(pd.Series([text], dtype=object))
        assert unreadable[0] == (number is None or math.isinf(number)), text
        assert unreadable[0] or math.isnan(number) or column[0] == number, text
        for order in (None, dates.DAY_FIRST, dates.MONTH_FIRST):
            day = dates.parse_date(text, order)
            assert day is None or not math.isinf(day), text


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        corpus = Path(scratch, "corpus")
        corpus.mkdir()
        for index, seed in enumerate(SEEDS):
            (corpus / str(index)).write_bytes(seed)
        target = {"files": fuzz_file, "header": fuzz_header, "cells": fuzz_cells}[sys.argv[1]]
        atheris.Setup(
            [sys.argv[0], str(corpus), "-max_len=300", "-timeout=20", *sys.argv[2:]], target
        )
        atheris.Fuzz()
