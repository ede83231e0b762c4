"""Excel and OpenDocument workbooks. A sheet is loaded whole."""

import datetime as dt
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from demur.encoding.schema.text import listed, name_key, quoted
from demur.errors import InputError, import_extra
from demur.io.tables.excel_layout import SheetLayout, position, read_layout
from demur.io.tables.options import ReadOptions
from demur.io.tables.sources import GridSource
from demur.limits import MAX_EXCEL_BYTES, MAX_EXCEL_CELLS

_ERRORS = {"NA": "#N/A", "Div0": "#DIV/0!", "Name": "#NAME?"}
_STAMP = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?")
# How the library spells a numeric cell. Text such as "007" or "1.250" does not match.
_NUMERIC = re.compile(r"-?(0|[1-9]\d*)(\.\d{0,8}[1-9])?")


class ExcelSource(GridSource):
    def __init__(self, path: Path, options: ReadOptions, expected: Collection[str]) -> None:
        super().__init__()
        fastexcel = import_extra("fastexcel", "excel", "Reading Excel files")
        import_extra("pyarrow", "excel", "Reading Excel files")
        try:
            _check_size(path)
            book = fastexcel.read_excel(path.read_bytes())
            name, sheet = _choose_sheet(book, options.sheet, expected)
            self._texts, errors = sheet.to_arrow_with_errors()
            # As text, numbers are rounded to nine places, so they are read a second time.
            self._numbers = _load(book, name, "float").to_arrow()
            self._layout = _layout(path, name)
        except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, EOFError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"The workbook is damaged, or has a password ({cause}).") from error
        self._errors: dict[int, list[tuple[int, str]]] = {}
        for problem in errors.errors if errors else ():
            code = (re.findall(r"Error\((\w+)\)", problem.detail) or ["Value"])[0]
            row, column = problem.offset_position
            self._errors.setdefault(row, []).append(
                (column, _ERRORS.get(code, f"#{code.upper()}!"))
            )
        # The library drops empty columns on the left, and its versions differ on which are empty.
        written = (
            i
            for i, column in enumerate(self._texts.columns)
            if any(text.strip() for text in column.drop_null().to_pylist())
        )
        faulty = [column for cells in self._errors.values() for column, _ in cells]
        self._offset = self._layout.first_column - min([next(written, 0), *faulty])
        others = f" of {len(book.sheet_names)}" if len(book.sheet_names) > 1 else ""
        self.understood.append(("sheet", quoted(name) + others, "--sheet"))
        self.read_header(expected, options.header_line)

    def rows(self) -> Iterator[tuple[int, list]]:
        merged: dict[int, tuple[int, object]] = {}  # column -> its last row, and its value
        for start in range(0, self._texts.num_rows, 1000):
            columns = [
                list(map(_cell, texts.to_pylist(), numbers.to_pylist()))
                for texts, numbers in zip(
                    self._texts.slice(start, 1000).columns,
                    self._numbers.slice(start, 1000).columns,
                    strict=True,
                )
            ]
            for index, cells in enumerate(zip(*columns, strict=True), start):
                row = list(cells)
                for column, error in self._errors.get(index, ()):
                    row[column] = error
                for column, text in self._laid_out(self._layout.shown, index):
                    row[column] = text
                for column, last in self._laid_out(self._layout.merged, index):
                    merged[column] = (last, row[column])
                merged = {column: span for column, span in merged.items() if span[0] >= index}
                for column, (_, value) in merged.items():
                    row[column] = value
                yield index + 1, row

    def _laid_out(self, entries: dict[int, dict], row: int) -> Iterator[tuple[int, Any]]:
        for column, entry in entries.get(row, {}).items():
            if 0 <= column - self._offset < self._texts.num_columns:
                yield column - self._offset, entry


def _layout(path: Path, sheet_name: str) -> SheetLayout:
    if not zipfile.is_zipfile(path):
        return SheetLayout()
    with zipfile.ZipFile(path) as archive:
        try:
            is_xlsx = "xl/workbook.xml" in archive.namelist()
            return read_layout(archive, sheet_name) if is_xlsx else SheetLayout()
        except (ElementTree.ParseError, LookupError, ValueError, OverflowError) as error:
            raise InputError(f"The workbook is damaged ({error}).") from error


def _cell(text: str | None, number: float | None) -> object:
    if text is None:
        return ""
    if number is not None:
        if text in ("true", "false"):
            return bool(number)
        if not _NUMERIC.fullmatch(text):
            return text
        if not number.is_integer():
            return number
        return int(number) if abs(number) < 1e15 else (number if f"{number:.0f}" == text else text)
    if _STAMP.fullmatch(text):
        if text.startswith("1899-12-31"):  # a time without a date
            return text[11:]
        try:
            moment = dt.datetime.fromisoformat(text)
        except ValueError:
            return text
        return moment.date() if moment.time() == dt.time() else moment
    return text


def _load(book: Any, name: str, dtype: str) -> Any:
    return book.load_sheet(
        name, header_row=None, skip_rows=0, schema_sample_rows=None, dtypes=dtype
    )


def _choose_sheet(
    book: Any, wanted: str | int | None, expected: Collection[str]
) -> tuple[str, Any]:
    """The sheet asked for, or the first with an expected name, or the first with a table."""
    names = book.sheet_names
    if wanted is not None:
        numbered = {str(number): name for number, name in enumerate(names, 1)}
        known = numbered | {name.casefold(): name for name in names}
        if (name := known.get(str(wanted).casefold())) is None:
            raise InputError(
                f"There is no sheet {quoted(wanted)}. The sheets are {listed(names, 12)}."
            )
        return name, _load(book, name, "string")
    keys = {name_key(name) for name in expected}
    best: tuple[tuple, str, Any] | None = None
    for name in names:
        sheet = _load(book, name, "string")
        top = sheet.to_arrow().slice(0, 60).columns if keys and len(names) > 1 else []
        found = len(
            keys & {name_key(cell) for column in top for cell in column.drop_null().to_pylist()}
        )
        is_table = min(sheet.width, sheet.height) > 1
        merit = (sheet.width > 0, sheet.visible == "visible", found, is_table)
        if best is None or merit > best[0]:
            best = (merit, name, sheet)
        if merit == (True, True, len(keys), True):
            break
    if best is None:
        raise InputError("The file is empty.")
    return best[1:]


def _check_size(path: Path) -> None:
    """The reader holds a sheet's whole rectangle in memory, so look before loading."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_EXCEL_BYTES:
            raise InputError(
                f"The workbook unpacks to over {MAX_EXCEL_BYTES >> 30} GiB, the limit. "
                "Save the table as CSV or Parquet."
            )
        for member in archive.namelist():
            if not re.fullmatch(r"xl/worksheets/[^/]+\.xml", member):
                continue
            with archive.open(member) as sheet:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]+\d+)"', sheet.read(4096))
            if corner is None:
                continue
            row, column = position(corner[1].decode())
            if (row + 1) * (column + 1) > MAX_EXCEL_CELLS:
                raise InputError(
                    f"A sheet reaches to cell {corner[1].decode()}, and the limit is "
                    f"{MAX_EXCEL_CELLS:,} cells. Delete the stray cells, or save the table as CSV."
                )
