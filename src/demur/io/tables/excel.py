"""Workbooks. A sheet is loaded whole.

Calamine reads every kind of workbook, but gives no number formats. So the cells of an .xlsx file
come from openpyxl, and per cents are read as they are shown. If openpyxl cannot open the file, they
are read as they are stored: as fractions.
"""

import datetime as dt
import io
import re
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from demur.columns.clock import show_clock
from demur.columns.names import name_key
from demur.errors import DemurError, InputError, import_extra
from demur.io.tables.formulas import Formula, unsaved_formulas
from demur.io.tables.options import ReadOptions
from demur.io.tables.sources import GridSource, is_blank
from demur.limits import MAX_EXCEL_BYTES, MAX_EXCEL_CELLS
from demur.notices import ignoring_warnings
from demur.wording import listed, quoted

_ESCAPE = re.compile(r"_x(00[01][0-9A-F])_")
"""How a workbook spells a control character, such as a line break."""
_LITERAL = re.compile(r'"[^"]*"|[\\_*].')
_DURATION = re.compile(r"(-?)PT([0-9]{2,6})H([0-5][0-9])M([0-5][0-9](?:\.[0-9]+)?)S")
"""How OpenDocument spells one. Calamine passes it on as text from 24 hours up."""


class ExcelSource(GridSource):
    def __init__(self, path: Path, options: ReadOptions, expected: Collection[str]) -> None:
        super().__init__()
        calamine = import_extra("python_calamine", "excel", "Reading Excel files")
        try:
            # openpyxl warns of every feature that it would lose in writing the file again.
            with ignoring_warnings("openpyxl"):
                content = path.read_bytes()
                xlsx = _open_xlsx(io.BytesIO(content))
                book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
                sheet, merged = _load(book, _choose_sheet(book, options.sheet, expected))
                if xlsx is not None and sheet.name in xlsx:
                    self._cells = _shown_cells(xlsx[sheet.name])
                    formulas = unsaved_formulas(content, sheet.name, self._cells)
                else:
                    self._cells = _stored_cells(sheet)
                    formulas = []
        except (DemurError, MemoryError):
            raise
        except Exception as error:
            # The two libraries' errors, and those of XML and zip files, share no base class.
            cause = str(error).partition("\n")[0]
            raise InputError(f"The workbook is damaged, or has a password ({cause}).") from error
        for (top, left), (bottom, _) in merged:
            for row in self._cells[top + 1 : bottom + 1]:
                row[left : left + 1] = self._cells[top][left : left + 1]
        others = f" of {len(book.sheet_names)}" if len(book.sheet_names) > 1 else ""
        self.understood.append(("sheet", quoted(sheet.name) + others, "--sheet"))
        # The table may start anywhere, and cells that are only formatted do not widen it.
        filled = [
            i for i, cells in enumerate(zip(*self._cells, strict=True)) if not is_blank(cells)
        ]
        self._span = slice(min(filled, default=0), max(filled, default=0) + 1)
        self.read_header(expected, options.header_line)
        self._has_formulas = bool(formulas)
        named = {self._span.start + index for index, name in enumerate(self.names) if name}
        for row_index, column, formula in formulas:
            if column in named:
                self._cells[row_index][column] = formula

    def rows(self) -> Iterator[tuple[int, list]]:
        return enumerate((row[self._span] for row in self._cells), 1)

    def check_needed(self, positions: Collection[int]) -> None:
        if not self._has_formulas:
            return
        for batch in self.batches():
            for position in positions:
                for line, cell in zip(batch.lines, batch.columns[position], strict=True):
                    if isinstance(cell, Formula):
                        raise InputError(
                            f"Line {line}, column {quoted(self.names[position])}: the formula "
                            f"{quoted(cell)} was saved without its result. Recalculate and save "
                            "the workbook in a spreadsheet program, or --ignore the column."
                        )


def _stored_cells(sheet: Any) -> list[list]:
    return [list(map(_stored, row)) for row in sheet.to_python(skip_empty_area=False)]


def _shown_cells(sheet: Any) -> list[list]:
    sheet.reset_dimensions()  # some programs state a wrong size
    rows = [list(map(_shown, row)) for row in sheet.iter_rows()]
    width = max(map(len, rows), default=0)
    return [row + [""] * (width - len(row)) for row in rows]


def _shown(cell: Any) -> object:
    if type(cell.value) in (int, float) and "%" in _LITERAL.sub("", cell.number_format):
        return np.format_float_positional(float(f"{100 * cell.value:.15g}"), trim="-") + "%"
    if isinstance(cell.value, str):
        return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), cell.value)
    return _plain(cell.value)


def _stored(value: object) -> object:
    if isinstance(value, str) and (found := _DURATION.fullmatch(value)):
        return found.expand(r"\1\2:\3:\4")
    return _plain(value)


def _plain(value: object) -> object:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return int(value)
    if isinstance(value, dt.timedelta):
        return show_clock(value.total_seconds())
    if isinstance(value, dt.datetime) and value.time() == dt.time():
        return value.date()
    if isinstance(value, dt.time):
        return str(value)
    return "" if value is None else value


def _load(book: Any, name: str) -> tuple[Any, list]:
    """A sheet and its merged cells, which calamine cannot give for OpenDocument."""
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:
        return book.get_sheet_by_name(name, load_merged_cells=False), []
    return sheet, sheet.merged_cell_ranges


def _choose_sheet(book: Any, wanted: str | int | None, expected: Collection[str]) -> str:
    """The sheet asked for, or the first with the expected names, or the first with a table."""
    sheets = [sheet for sheet in book.sheets_metadata if str(sheet.typ).endswith("WorkSheet")]
    names = [sheet.name for sheet in sheets]
    if not names:
        raise InputError("The file is empty.")
    if wanted is not None:
        tabs = enumerate(book.sheet_names, 1)
        numbered = {str(number): name for number, name in tabs if name in names}
        known = numbered | {name.casefold(): name for name in names}
        if (name := known.get(str(wanted).casefold())) is None:
            raise InputError(
                f"There is no sheet {quoted(wanted)}. The sheets are {listed(names, 12)}."
            )
        return name
    if len(names) == 1:
        return names[0]
    keys = set(map(name_key, expected))
    visible = {sheet.name for sheet in sheets if str(sheet.visible).endswith(".Visible")}

    def merit(name: str) -> tuple:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        top = {name_key(str(cell)) for row in sheet.to_python(nrows=60) for cell in row}
        is_table = min(sheet.width, sheet.height) > 1
        return sheet.width > 0, sheet.name in visible, len(keys & top), is_table

    return max(names, key=merit)


def _open_xlsx(file: IO[bytes]) -> Any:
    """None for a workbook that is left to calamine. Sizes are checked before a sheet is read."""
    if not zipfile.is_zipfile(file):
        return None
    archive = zipfile.ZipFile(file)
    if sum(member.file_size for member in archive.infolist()) > MAX_EXCEL_BYTES:
        raise InputError(
            f"The workbook unpacks to over {MAX_EXCEL_BYTES >> 30} GiB, the limit. "
            "Save the table as CSV or Parquet."
        )
    if "xl/workbook.xml" not in archive.namelist():
        return None
    openpyxl = import_extra("openpyxl", "excel", "Reading Excel files")
    try:
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
    except (TypeError, ValueError, AttributeError):
        return None  # It refuses styles that Excel accepts.
    for sheet in book.worksheets:
        if (sheet.max_row or 0) * (sheet.max_column or 0) > MAX_EXCEL_CELLS:
            raise InputError(
                f"A sheet spans the cells {sheet.calculate_dimension()}, and the limit is "
                f"{MAX_EXCEL_CELLS:,} cells. Delete the stray cells, or save the table as CSV."
            )
    return book
