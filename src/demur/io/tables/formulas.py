"""Formulas that were never worked out, as in a workbook that a script wrote."""

import io
import re
import zipfile

_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")
_WITHOUT_RESULT = re.compile(rb"</(?:\w+:)?f></(?:\w+:)?c>")
_RECALCULATE = re.compile(rb'fullCalcOnLoad="(?:1|true)"')
_PLACEHOLDERS = {"", 0, "0%", "0:00:00", "00:00:00"}


class Formula(str):
    """A formula's text, in the place of its result."""

    __slots__ = ()


def unsaved_formulas(content: bytes, name: str, rows: list[list]) -> list[tuple[int, int, Formula]]:
    """The row, column and text of each in an .xlsx sheet, whose saved values are `rows`."""
    import openpyxl

    if not _may_have_any(zipfile.ZipFile(io.BytesIO(content))):
        return []
    # openpyxl gives either the formulas or their results.
    sheet = openpyxl.load_workbook(io.BytesIO(content), read_only=True)[name]
    sheet.reset_dimensions()
    formulas = [
        (cell.row - 1, cell.column - 1, Formula(getattr(cell.value, "text", cell.value)))
        for row in sheet.iter_rows()
        for cell in row
        if cell.data_type == "f"
    ]
    # A blank or a zero may be a true result, but not if the whole column has no other.
    results: dict[int, set[object]] = {}
    for row, column, _ in formulas:
        results.setdefault(column, set()).add(rows[row][column])
    return [found for found in formulas if results[found[1]] <= _PLACEHOLDERS]


def _may_have_any(archive: zipfile.ZipFile) -> bool:
    """A script leaves the results out, or writes zeros and asks Excel to work them out."""
    sign = _FORMULA if _RECALCULATE.search(archive.read("xl/workbook.xml")) else _WITHOUT_RESULT
    sheets = (part for part in archive.namelist() if part.startswith("xl/worksheets/"))
    return any(sign.search(archive.read(part)) for part in sheets)
