"""What an .xlsx sheet shows that its bare values do not: per cents, long durations, merged cells.

The library that reads the values gives neither formats nor merges, so they come from the XML.
"""

import posixpath
import re
import zipfile
from dataclasses import dataclass, field
from xml.etree import ElementTree

from demur.encoding.schema.clock import show_clock
from demur.io.tables.marks import Percent

_BUILT_IN = {"9": "0%", "10": "0.00%", "46": "[h]:mm:ss"}
_LITERAL = re.compile(r'"[^"]*"|[\\_*].')
_ELAPSED = re.compile(r"\[(h+|m+|s+)\]", re.I)


@dataclass
class SheetLayout:
    """Rows and columns count from 0."""

    first_column: int = 2**14  # the leftmost in which something is written
    shown: dict[int, dict[int, str]] = field(default_factory=dict)  # row -> column -> its text
    merged: dict[int, dict[int, int]] = field(default_factory=dict)  # row -> column -> last row


def read_layout(archive: zipfile.ZipFile, sheet_name: str) -> SheetLayout:
    layout, styles = SheetLayout(), _special_styles(archive)
    member = _sheet_member(archive, sheet_name)
    if not styles and b"mergeCell" not in archive.read(member):
        return layout
    row, blanks = -1, _blank_strings(archive)
    with archive.open(member) as sheet:
        for _, element in ElementTree.iterparse(sheet):
            tag = element.tag.rpartition("}")[2]
            if tag == "row":
                row = int(element.get("r", row + 2)) - 1
                _read_row(element, row, styles, blanks, layout)
                element.clear()
            elif tag == "mergeCell":
                first, _, last = element.get("ref", "").partition(":")
                top, left = position(first)
                layout.merged.setdefault(top, {})[left] = position(last or first)[0]
    return layout


def position(reference: str) -> tuple[int, int]:
    """The row and the column of a cell such as B7."""
    letters = reference.rstrip("0123456789")
    column = sum(26**place * (ord(letter) - 64) for place, letter in enumerate(letters[::-1]))
    return int(reference[len(letters) :]) - 1, column - 1


def _read_row(
    cells: ElementTree.Element,
    row: int,
    styles: dict[str, str],
    blanks: set[str],
    layout: SheetLayout,
) -> None:
    column = -1
    for cell in cells:
        column = position(cell.attrib["r"])[1] if "r" in cell.attrib else column + 1
        value, style = cell.findtext("{*}v"), styles.get(cell.get("s", "0"))
        if column < layout.first_column and not (cell.get("t") == "s" and value in blanks):
            inline = "".join(text.text or "" for text in cell.iterfind(".//{*}t"))
            layout.first_column = column if (value or inline).strip() else layout.first_column
        if style and value and cell.get("t", "n") == "n":
            number = float(value)
            text = Percent.of(number) if style == "percent" else show_clock(86400 * number)
            layout.shown.setdefault(row, {})[column] = text


def _blank_strings(archive: zipfile.ZipFile) -> set[str]:
    """The numbers of the shared strings that show nothing."""
    if "xl/sharedStrings.xml" not in archive.namelist():
        return set()
    strings = ElementTree.fromstring(archive.read("xl/sharedStrings.xml"))
    return {str(i) for i, entry in enumerate(strings) if not "".join(entry.itertext()).strip()}


def _special_styles(archive: zipfile.ZipFile) -> dict[str, str]:
    """The styles that are "percent" or "duration", by their number."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    root = ElementTree.fromstring(archive.read("xl/styles.xml"))
    custom = root.iterfind("{*}numFmts/{*}numFmt")
    codes = _BUILT_IN | {entry.attrib["numFmtId"]: entry.get("formatCode", "") for entry in custom}
    styles = {}
    for number, style in enumerate(root.iterfind("{*}cellXfs/{*}xf")):
        code = _LITERAL.sub("", codes.get(style.get("numFmtId", ""), ""))
        if "%" in code or _ELAPSED.search(code):
            styles[str(number)] = "percent" if "%" in code else "duration"
    return styles


def _sheet_member(archive: zipfile.ZipFile, name: str) -> str:
    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    sheet = {entry.get("name"): entry for entry in book.iterfind("{*}sheets/{*}sheet")}[name]
    link = {key.rpartition("}")[2]: value for key, value in sheet.items()}["id"]
    target = {entry.get("Id"): entry.attrib["Target"] for entry in links}[link]
    return posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")
