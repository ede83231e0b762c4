"""Cells as numbers. Text must be in the plain spelling; files' own marks are removed earlier."""

import math
import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from demur.encoding.schema.clock import CLOCK, parse_clock
from demur.encoding.schema.text import distinct, even_sample, means_no_value

# With this few different values, a column such as "36 months" or "2, 4, more" is a category.
FEW_VALUES = 12

_PLAIN = re.compile(
    r"[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf(?:inity)?)", re.I
)
_CURRENCY = (
    r"(?:US|[ACR]|AU|CA|HK|NZ)?\$|[€£¥₹₩₽₺]|Rs\.?"
    r"|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR"
)
_NUMBER = r"(?P<number>[-+]?[0-9](?:[0-9.,' ]{0,30}[0-9])?)"
_UNIT_BEFORE = re.compile(
    rf"(?P<sign>[-+]?)(?P<unit>{_CURRENCY}) ?{_NUMBER} ?(?P<size>[kKmMB]|bn|)"
)
_UNIT_AFTER = re.compile(_NUMBER + r" ?(?P<unit>[%‰$€£¥₹₩₽₺]|[^\W\d_][^\s\d]{0,7}[23]?|°[CF]?)")
_SIZES = {"": "", "k": "e3", "m": "e6", "b": "e9", "bn": "e9"}
_BOUND = re.compile(r"([<>]=?|[≤≥]) ?([-+]?[0-9.,]{0,30}[0-9])|([0-9]{1,20})(\+)")
_PADDED = re.compile(r"0+[1-9][0-9]*")
_LIST = re.compile(r"[1-9][0-9]?(?:, ?[1-9][0-9]?)+")


def normalise(text: str) -> str:
    """Digits of any script, typographic minus signs and special spaces in their ASCII forms."""
    if not text.isascii():
        text = "".join(map(_plain_character, text))
        text = text.replace("−", "-").replace("’", "'").replace("\u200b", "")
    return text.replace("\0", "").strip()


def _plain_character(character: str) -> str:
    if character.isdecimal():
        return str(unicodedata.decimal(character))
    # NFKC would turn 10² into 102.
    return character if character.isnumeric() else unicodedata.normalize("NFKC", character)


def with_leading_minus(text: str) -> str:
    """-12.50 for the accountants' (12.50) and 12.50-."""
    if text.startswith("(") and text.endswith(")"):
        return "-" + text[1:-1].strip()
    return "-" + text[:-1].strip() if text.endswith("-") else text


def split_unit(text: str) -> tuple[str, str]:
    """The number and the unit of "$12", "$5.6M" or "3750 g". The unit is empty if there is none."""
    signed = with_leading_minus(normalise(text))
    if found := _UNIT_BEFORE.fullmatch(signed):
        return found["sign"] + found["number"] + _SIZES[found["size"].lower()], found["unit"]
    found = _UNIT_AFTER.fullmatch(signed)
    return (found["number"], found["unit"]) if found else (text, "")


def split_bound(text: str) -> tuple[str, str]:
    """The number and the sign of "<0.05" or "20+". The sign is empty if `text` is no bound."""
    found = _BOUND.fullmatch(text.strip())
    return (found[2] or found[3], found[1] or found[4]) if found else (text, "")


def is_padded(value: object) -> bool:
    """Whether a cell is spelled like 007."""
    return isinstance(value, str) and bool(_PADDED.fullmatch(value.strip()))


def are_codes(n_codes: int, n_cells: int) -> bool:
    """Whether enough cells are spelled like codes. One among many is a slip."""
    return n_codes > 1 or (n_codes == 1 and n_cells <= 10)


def is_list(text: str, in_order: bool = True) -> bool:
    """Whether a cell may be several answers to one question, such as 1,4."""
    if not _LIST.fullmatch(text.strip()):
        return False
    items = [int(item) for item in text.split(",")]
    return items == sorted(set(items)) or not in_order


def common_unit(values: Iterable[object]) -> str:
    """The unit that nearly all of a column's distinct values carry, if there is one."""
    filled = (v for v in even_sample(values, 200) if not (isinstance(v, str) and means_no_value(v)))
    units = [_unit(value) for value in filled if str(value) not in ("0", "0.0")]
    unit = max(sorted(set(units)), key=units.count, default="")
    if len(units) <= FEW_VALUES:
        return unit if unit in ("%", CLOCK) and len(set(units)) == 1 else ""
    return unit if units.count(unit) > 0.8 * len(units) else ""


def column_unit(column: pd.Series) -> str:
    if column.dtype.kind == "m":
        return CLOCK
    return "" if column.dtype.kind in "fiubM" else common_unit(distinct(column)[1])


def _unit(value: object) -> str:
    if parse_clock(value) is not None:
        return CLOCK
    return split_unit(value)[1] if isinstance(value, str) else ""


def parse_number(value: object, unit: str = "") -> float | None:
    """One cell as a float: NaN if it is missing, None if it is not a number."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if unit == CLOCK:
        if (seconds := parse_clock(value)) is not None:
            return seconds
        number = parse_number(value)
        # A bare 6 could be hours, minutes or seconds.
        return number if number is None or number == 0 or math.isnan(number) else None
    if isinstance(value, str):
        text = normalise(value)
        bare, found = split_unit(text) if unit else (text, "")
        signed = bare if found and found == unit else with_leading_minus(text)
        if _PLAIN.fullmatch(signed):
            return float(signed)
        return math.nan if means_no_value(text) else None
    try:
        return float(value)  # type: ignore[arg-type]
    except OverflowError:
        return math.inf
    except (TypeError, ValueError):
        return None


def to_numbers(column: pd.Series, unit: str = "") -> tuple[np.ndarray, np.ndarray]:
    """A column as float64, NaN where missing or unreadable, and the mask of unreadable cells."""
    kind = column.dtype.kind
    if kind == "M":
        return np.full(len(column), np.nan), column.notna().to_numpy()
    if kind == "m":
        column, kind, unit = column.dt.total_seconds(), "f", ""
    if kind in "fiub" and unit != CLOCK:
        numbers = column.array.to_numpy(np.float64, na_value=np.nan)
    else:
        numbers = _from_objects(column, unit)
    unreadable = np.isinf(numbers)
    return (np.where(unreadable, np.nan, numbers) if unreadable.any() else numbers), unreadable


def _from_objects(column: pd.Series, unit: str) -> np.ndarray:
    """Infinity stands for every cell that is not a number."""
    if unit != CLOCK and column.dtype == object and pd.api.types.infer_dtype(column) == "floating":
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    codes, values = distinct(column)
    try:
        if unit == CLOCK or "_" in "".join(values):  # float() reads 2024_01 as 202401
            raise ValueError
        parsed: list = list(map(float, values))
    except (TypeError, ValueError):
        parsed = [math.inf if (n := parse_number(v, unit)) is None else n for v in values]
    return np.array([*parsed, math.nan], dtype=np.float64)[codes]
