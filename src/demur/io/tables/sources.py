"""Any table file as column names and batches of cells, as they were written."""

import re
from collections.abc import Collection, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from demur.errors import InputError
from demur.io.tables.header import find_header
from demur.io.tables.totals import TOTAL_WORDS, find_totals, names_a_total
from demur.notices import warn
from demur.wording import option_hint, quoted

BATCH_CELLS = 400_000
BATCH_ROWS = 20_000
BATCH_CHARS = 16 * 2**20

_CASES = (str.lower, str.upper, str.title, str.capitalize)
_TOTALS = {case(word) + colon for word in TOTAL_WORDS for case in _CASES for colon in ("", ":")}
_FOOTNOTE = re.compile(r"\s*(#|```|\*|©|\(?\d+ rows?\b|(source|notes?|generated|exported)\b)", re.I)


@dataclass
class CellBatch:
    """Some rows, by column. A column is a list of cells, or an Arrow array from Parquet."""

    columns: list[Any]
    lines: np.ndarray


def as_series(column: Any) -> pd.Series:
    """One of a batch's columns. Text has "" for a blank, and what the file typed stays typed."""
    if not isinstance(column, list):
        import pyarrow as pa

        if pa.types.is_decimal(column.type):
            column = column.cast(pa.string()).cast(pa.float64())
        if pa.types.is_struct(column.type) and "bytes" in (part.name for part in column.type):
            # A stored file, as Hugging Face's data sets have it.
            files = (cell or {} for cell in column.to_pylist())
            return as_series([file.get("bytes") or file.get("path") or "" for file in files])
        is_text = str(column.type) in ("string", "large_string", "string_view")
        if not (is_text or pa.types.is_nested(column.type)):
            return column.to_pandas(date_as_object=False)
        column = ["" if value is None else str(value) for value in column.to_pylist()]
    return pd.Series(np.fromiter(column, object, len(column)), dtype=object, copy=False)


@dataclass
class Source:
    """A file's cells. `batches` can be called more than once."""

    names: list[str] = field(default_factory=list)
    index_names: list[str] = field(default_factory=list)  # passed through, but never loaded
    unnamed: set[int] = field(default_factory=set)  # the columns whose names are made up
    has_lines: bool = True
    separator: str = ""
    stated_rows: int = 0  # what the file says of itself, if anything
    understood: list[tuple[str, str, str]] = field(default_factory=list)  # what, guess, option
    _warned_of: set[str] = field(default_factory=set)

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned_of:
            self._warned_of.add(topic)
            warn(message)

    def batches(self) -> Iterator[CellBatch]:
        raise NotImplementedError

    def check_needed(self, positions: Collection[int]) -> None:
        """Refuse the file if it lacks the values of any of these columns."""

    def batch_rows(self) -> int:
        return max(1, min(BATCH_ROWS, BATCH_CELLS // max(len(self.names), 1)))


class GridSource(Source):
    """Rows as a person laid them out, with titles above the table and totals below it."""

    chars_read = 0
    open_line = 0  # where the last row starts, once it is known to have no line end
    _first_short_line = 0
    _totals: set[int] | None = None

    def rows(self) -> Iterator[tuple[int, list]]:
        """Every row of the file, with its line."""
        raise NotImplementedError

    def read_header(self, expected: Collection[str], line: int | None) -> None:
        head = []
        size = 0
        filled = ((n, row) for n, row in self.rows() if n >= (line or 0) and not is_blank(row))
        for number, row in islice(filled, 200):
            head.append((number, [str(cell) for cell in row]))
            size += len(row)
            if (size > 50_000 and len(head) > 4) or self.chars_read > 4 * BATCH_CHARS:
                break
        header = find_header(head, expected, line, self.separator)
        self.names = header.names
        self.first_line = header.first_line
        self.understood.append(
            ("header", f"line {header.line}" if header.line else "none", "--header-line")
        )
        if line is None and not header.line:
            warn(
                f"Line {header.first_line} looks like data, so the columns are named x0, x1 and so "
                f"on. If it is the header, use {option_hint('header-line', header.first_line)}."
            )
        elif line is None and header.line > head[0][0] and not head[0][1][0].startswith("sep="):
            warn(
                f"The table starts at line {header.line}; what stands above was skipped. "
                f"To change that, use {option_hint('header-line', head[0][0])}."
            )
        if header.remark:
            warn(header.remark)

    def batches(self) -> Iterator[CellBatch]:
        width = len(self.names)
        limit = self.batch_rows()
        cells: list = []
        lines: list[int] = []
        start = 0
        for line, row in self._data_rows():
            cells += row
            lines.append(line)
            if len(lines) == limit or self.chars_read - start > BATCH_CHARS:
                yield CellBatch([cells[i::width] for i in range(width)], np.array(lines))
                cells = []
                lines = []
                start = self.chars_read
        if lines:
            yield CellBatch([cells[i::width] for i in range(width)], np.array(lines))

    def _data_rows(self) -> Iterator[tuple[int, list]]:
        """Rows of the header's width, without blank rows and without totals or notes at the end."""
        width = len(self.names)
        first_line = self.first_line
        held: list[tuple[int, list]] = []  # may turn out to be the footer
        total_is_data = False
        bare_line = 0
        last_line = 0
        for line, row in self.rows():
            if line < first_line or (names_a_total(row) and self._is_total(line, row)):
                continue
            ordinary = len(row) == width and row[0] and row[-1] and row[0] not in _TOTALS
            if not ordinary or str(row[0]).isspace():
                if is_blank(row):
                    # In a table of one column, a blank line may be a missing value.
                    if width == 1 or (self.separator and len(row) == width):
                        bare_line = bare_line or line
                    continue
                after_gap = bool(held) or line > last_line + 1
                may_end = last_line and len(held) < 20
                if may_end and _may_be_footer(row, width, total_is_data, after_gap):
                    held.append((line, row))
                    continue
            if bare_line:
                self.warn_once(
                    "bare", f"Rows without any value were skipped, the first at line {bare_line}."
                )
            if held or len(row) != width or not last_line:
                for number, cells in (*held, (line, row)):
                    total_is_data = total_is_data or _label(cells) in _TOTALS
                    yield number, self._fit_width(number, cells)
                held.clear()
            else:
                yield line, row
            last_line = line
        if held:
            self.warn_once(
                "footer",
                f"From line {held[0][0]} ({quoted(_label(held[0][1]), 30)}) on, the file was "
                "taken for totals or notes, and skipped.",
            )

    def _is_total(self, line: int, row: list) -> bool:
        if self._totals is None:
            # A copy, because reading the rows again would move this reading's counts.
            rows = ((n, cells) for n, cells in copy(self).rows() if n >= self.first_line)
            self._totals = find_totals(rows, self.separator)
        if line in self._totals:
            self.warn_once(
                "totals",
                f"Skipped {len(self._totals):,} row(s) of totals, which hold the sums of other "
                f"rows. The first is line {line} ({quoted(_label(row), 30)}).",
            )
        return line in self._totals

    def _fit_width(self, line: int, row: list) -> list:
        width = len(self.names)
        if not is_blank(row[width:]):
            raise InputError(
                f"Line {line} has {len(row)} cells, but the table has {width} columns. Put quotes "
                f"around cells that contain {quoted(self.separator)}, "
                "or check --separator and --header-line."
            )
        if not self.unnamed.issuperset(range(len(row), width)):
            if line == self.open_line and self._first_short_line in (0, line):
                raise InputError(
                    f"The file seems cut off: line {line} stops after {len(row)} of {width} cells, "
                    "with no line end. Copy the file again. If it is whole, add the line end."
                )
            self._first_short_line = self._first_short_line or line
            self.warn_once(
                "short",
                f"Line {line} has only {len(row)} of {width} cells. In it and any like it, "
                "the last cells were taken as missing.",
            )
        return row[:width] + [""] * (width - len(row))


def is_blank(row: Sequence) -> bool:
    return not any(str(cell).strip(" \t\xa0\0\x1a\ufeff") for cell in row)


def _label(row: list) -> str:
    return next((text for cell in row if (text := str(cell).strip())), "")


def _may_be_footer(row: list, width: int, total_is_data: bool, after_gap: bool) -> bool:
    label = _label(row)
    if label in _TOTALS:
        return width > 1 and not total_is_data
    alone = width > 1 and is_blank(row[1:])
    if len(row) < width and _FOOTNOTE.match(label):
        return True
    return alone and (
        bool(_FOOTNOTE.match(label)) or (after_gap and width > 2 and label.count(" ") > 1)
    )
