"""Numbers with decimal and thousands marks."""

import math
import re
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from demur.encoding.schema.numbers import (
    normalise,
    parse_number,
    split_bound,
    split_unit,
    with_leading_minus,
)

POINT, COMMA = ".", ","

_BLANKS = dict.fromkeys(("", "?", "NA", "N/A", "n/a", "null", "NULL"), "nan")


class Percent(str):
    """A workbook's number that is shown in per cent. It is spelled as it would be in CSV."""

    fraction: float

    @classmethod
    def of(cls, fraction: float) -> "Percent":
        cell = cls(np.format_float_positional(float(f"{100 * fraction:.15g}"), trim="-") + "%")
        cell.fraction = fraction
        return cell


def grouped(marks: str) -> str:
    """A pattern for whole numbers with one of `marks` between their thousands."""
    indian = r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if COMMA in marks else ""
    return "(?:" + "|".join(f"[1-9][0-9]{{0,2}}(?:[{m}][0-9]{{3}})+" for m in marks) + indian + ")"


def other_mark(decimal: str) -> str:
    return COMMA if decimal == POINT else POINT


@cache
def _spelling(decimal: str, thousands: str | None) -> re.Pattern[str]:
    marks = other_mark(decimal) + " '" if thousands is None else thousands
    whole = f"(?:{grouped(marks)}|[0-9]+)" if marks else "[0-9]+"
    return re.compile(
        f"[-+]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    )


def plain(text: str, decimal: str, thousands: str | None = None) -> str | None:
    """A number in the spelling that float() reads, or None if `text` is not a number."""
    text = with_leading_minus(normalise(text))
    if not _spelling(decimal, thousands).fullmatch(text):
        return None
    return re.sub(f"[{other_mark(decimal)} ']", "", text).replace(decimal, POINT)


def looks_numeric(text: str) -> bool:
    """Whether `text` is a number under either decimal mark."""
    return plain(text, POINT) is not None or plain(text, COMMA) is not None


@dataclass
class NumberFormat:
    decimal: str = POINT
    thousands: str | None = None
    unit: str = ""
    either_mark: bool = False  # a cell that only the other mark explains is read with that
    stored_percents: bool = False  # a workbook's 43.1% is the 0.431 that it stores

    def parse(self, cells: list) -> np.ndarray:
        """The cells as float64, or as objects if some are not finite numbers and stay as written.

        Bounds, and cells with the column's unit, stay text too, in the plain spelling.
        """
        numbers = parse_quickly(cells, self.decimal)
        if numbers is not None:
            return numbers
        codes, values = pd.factorize(np.fromiter(cells, object, len(cells)))
        parsed = [*map(self._parse_cell, values), math.nan]
        all_numbers = all(isinstance(value, float) for value in parsed)
        return np.fromiter(parsed, np.float64 if all_numbers else object, len(parsed))[codes]

    def _parse_cell(self, value: object) -> object:
        if isinstance(value, Percent):
            return value.fraction if self.stored_percents else f"{value[:-1]} %"
        text = self._plain(value) if isinstance(value, str) else None
        if text is None and isinstance(value, str):
            bare, unit = split_unit(value)
            if unit and unit in (self.unit, "%") and (text := self._plain(bare)):
                return _with_unit(text, unit) if self.unit or text != bare else value
            bare, sign = split_bound(value)
            if sign and (text := self._plain(bare)):
                return value.strip().replace(bare, text)
        number = parse_number(value if text is None else text)
        return value if number is None or math.isinf(number) else number

    def _plain(self, text: str) -> str | None:
        spelled = plain(text, self.decimal, self.thousands)
        if spelled is None and self.either_mark:
            return plain(text, other_mark(self.decimal), self.thousands)
        return spelled


def _with_unit(number: str, unit: str) -> str:
    if "e" in number:  # from $5.6M
        number = np.format_float_positional(float(number), trim="-")
    after = f"{number} {unit}"
    return after if split_unit(after)[1] == unit else f"{unit} {number}"


def parse_quickly(cells: list, decimal: str) -> np.ndarray | None:
    """Plain numbers and the usual blanks, without running Python code for each cell."""
    try:
        joined = "\0".join(cells)
        if "_" in joined or other_mark(decimal) in joined:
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
