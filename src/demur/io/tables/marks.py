"""Decimal and thousands marks: what a column's text proves about them, and parsing with them."""

import math
import re
from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd

from demur.encoding.schema.numbers import normalise, parse_number, split_unit

POINT, COMMA = ".", ","

_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
# One group of three digits after the only mark: it may be either kind of mark.
_EITHER_MARK = r"[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}"
_BEFORE, _AFTER = r"^[ \t]*[-+(]?[$€£¥₹]? ?[-+]?", r"(?:[^0-9\n.,]{1,9}[23]?)?$"


def _grouped(marks: str) -> str:
    indian = r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if COMMA in marks else ""
    return "(?:" + "|".join(f"[1-9][0-9]{{0,2}}(?:[{m}][0-9]{{3}})+" for m in marks) + indian + ")"


def _other(decimal: str) -> str:
    return COMMA if decimal == POINT else POINT


@cache
def _spelling(decimal: str, thousands: str | None) -> re.Pattern[str]:
    marks = _other(decimal) + " '" if thousands is None else thousands
    whole = f"(?:{_grouped(marks)}|[0-9]+)" if marks else "[0-9]+"
    return re.compile(f"[-+]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+){_EXPONENT}")


def _proof(decimal: str) -> re.Pattern[str]:
    """Cells that are numbers only if `decimal` is the decimal mark."""
    other = _other(decimal)
    not_ambiguous = f"(?!{_EITHER_MARK.format(mark='.,')}{_AFTER})"
    fraction = f"(?:{_grouped(other + ' ' + chr(39))}|[0-9]*)[{decimal}][0-9]+{_EXPONENT}"
    return re.compile(f"{_BEFORE}{not_ambiguous}(?:{fraction}|{_grouped(other)}){_AFTER}", re.M)


_PROOFS = {mark: _proof(mark) for mark in (POINT, COMMA)}
_AMBIGUOUS = {
    m: re.compile(_BEFORE + _EITHER_MARK.format(mark=m) + _AFTER, re.M) for m in (POINT, COMMA)
}
_TWICE = {POINT: re.compile(r"\.[0-9]{3}\."), COMMA: re.compile(r",[0-9]{2,3},")}
_CODE = re.compile(r"\n *(?:0[0-9]+|[0-9]{16,}) *\n")


def plain(text: str, decimal: str, thousands: str | None = None) -> str | None:
    """A number in the spelling that float() reads, or None if `text` is not a number."""
    text = normalise(text)
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1].strip()  # as accountants write it
    if not _spelling(decimal, thousands).fullmatch(text):
        return None
    return re.sub(f"[{_other(decimal)} ']", "", text).replace(decimal, POINT)


def looks_numeric(text: str) -> bool:
    """Whether `text` is a number under either decimal mark."""
    return plain(text, POINT) is not None or plain(text, COMMA) is not None


class MarkEvidence:
    """What a column's cells, seen in any number of batches, say about its decimal mark."""

    def __init__(self) -> None:
        self.proofs: set[str] = set()
        self.ambiguous: dict[str, str] = {}  # mark -> a cell such as 1,234
        self.has_codes = False  # 007, or more digits than a float holds

    def add(self, texts: Sequence[str]) -> None:
        joined = _join(texts)
        present = [mark for mark in (POINT, COMMA) if mark in joined]
        for mark in present:
            if mark not in self.proofs and _PROOFS[mark].search(joined):
                self.proofs.add(mark)
            # 1,234,567 proves the point without showing one, but only by its second comma.
            other = _other(mark)
            if other in self.proofs or not _TWICE[mark].search(joined):
                continue
            if _PROOFS[other].search(joined):
                self.proofs.add(other)
        for mark in present:
            settled = mark in self.proofs or mark in self.ambiguous
            if not settled and (found := _AMBIGUOUS[mark].search(joined)):
                self.ambiguous[mark] = found[0].strip()
        if not (self.proofs or self.has_codes):
            self.has_codes = bool(_CODE.search(joined))


def comma_lead(texts: Sequence[str]) -> int:
    """How many more cells prove a decimal comma than prove a decimal point."""
    joined = _join(texts)
    return len(_PROOFS[COMMA].findall(joined)) - len(_PROOFS[POINT].findall(joined))


def _join(texts: Sequence[str]) -> str:
    joined = "\n".join(texts)
    return f"\n{joined if joined.isascii() else chr(10).join(map(normalise, texts))}\n"


def parse_numbers(
    cells: list, decimal: str, thousands: str | None = None, unit: str = ""
) -> np.ndarray:
    """The cells as float64, or as objects if some are not finite numbers: those stay as they are.

    Cells with the column's `unit` stay text too, in the plain spelling.
    """
    numbers = _parse_quickly(cells, decimal)
    if numbers is not None:
        return numbers
    codes, values = pd.factorize(np.fromiter(cells, object, len(cells)))
    parsed = [_parse_cell(value, decimal, thousands, unit) for value in values] + [math.nan]
    all_numbers = all(isinstance(value, float) for value in parsed)
    return np.fromiter(parsed, np.float64 if all_numbers else object, len(parsed))[codes]


_BLANKS = dict.fromkeys(("", "?", "NA", "N/A", "n/a", "null", "NULL"), "nan")


def _parse_quickly(cells: list, decimal: str) -> np.ndarray | None:
    """Plain numbers and the usual blanks, without running Python code for each cell."""
    try:
        joined = "\0".join(cells)
        if "_" in joined or _other(decimal) in joined:
            return None
        texts = cells if decimal == POINT else joined.replace(COMMA, POINT).split("\0")
        if len(texts) != len(cells):
            return None
        try:
            numbers = np.fromiter(map(float, texts), np.float64, len(texts))
        except ValueError:
            numbers = np.fromiter(
                map(float, map(_BLANKS.get, texts, texts)), np.float64, len(texts)
            )
    except (TypeError, ValueError):
        return None
    return None if np.isinf(numbers).any() else numbers


def _parse_cell(value: object, decimal: str, thousands: str | None, unit: str) -> object:
    if isinstance(value, str):
        bare, found = split_unit(value) if unit else (value, "")
        text = plain(bare, decimal, thousands) if found in ("", unit) else None
        if text is not None and found:
            return f"{text} {unit}"
        number = parse_number(value if text is None else text)
    else:
        number = parse_number(value)
    return value if number is None or math.isinf(number) else number
