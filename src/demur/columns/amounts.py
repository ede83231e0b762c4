"""One cell as a number, with its sign, unit or bound."""

import math
import re
from collections.abc import Iterable

import numpy as np

from demur.columns.clock import CLOCK, parse_clock
from demur.columns.marks import COMMA, POINT, Marks, normalise, other_mark
from demur.columns.text import MISSING_TEXT, even_sample, means_no_value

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
_LIST = re.compile(r"[1-9][0-9]?(?:, ?[1-9][0-9]?)+")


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


def is_list(text: str, in_order: bool = True) -> bool:
    """Whether a cell may be several answers to one question, such as 1,4."""
    if not _LIST.fullmatch(text.strip()):
        return False
    items = [int(item) for item in text.split(",")]
    return items == sorted(set(items)) or not in_order


def common_unit(values: Iterable[object], may_be_labels: bool = False) -> str:
    """The unit that nearly all of a column's distinct values carry, if there is one."""
    some = [v for v in even_sample(values, 200) if not (isinstance(v, str) and means_no_value(v))]
    units = [_unit(value) for value in some if str(value) not in ("0", "0.0")]
    unit = max(sorted(set(units)), key=units.count, default="")
    if len(units) <= FEW_VALUES:
        is_amount = unit in ("%", CLOCK) or not may_be_labels
        return unit if is_amount and len(set(units)) == 1 else ""
    return unit if units.count(unit) > 0.8 * len(units) else ""


def _unit(value: object) -> str:
    if parse_clock(value) is not None:
        return CLOCK
    return split_unit(value)[1] if isinstance(value, str) else ""


def parse_number(value: object, unit: str = "") -> float | None:
    """One cell in the plain spelling as a float: NaN if it is missing, None if it is no number."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if unit == CLOCK:
        return _parse_seconds(value)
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


def _parse_seconds(value: object) -> float | None:
    if (seconds := parse_clock(value)) is not None:
        return seconds
    number = parse_number(value)
    # A bare 6 could be hours, minutes or seconds.
    return number if number is None or number == 0 or math.isnan(number) else None


def looks_numeric(text: str) -> bool:
    """Whether `text` is a finite number under either decimal mark."""
    number = parse_number(Marks(POINT, COMMA).respell(text))
    return number is not None and math.isfinite(number)


_BLANKS = dict.fromkeys(MISSING_TEXT, "nan")
_BARE_COMMA = re.compile(",(?![0-9])")


def parse_quickly(cells: list, decimal: str) -> np.ndarray | None:
    """Bare numbers and the usual blanks, without running Python code for each cell."""
    try:
        joined = "\0".join(cells)
        # float() reads 2024_01 as 202401.
        if "_" in joined or other_mark(decimal) in joined or joined.count("\0") >= len(cells):
            return None
        if decimal == COMMA and _BARE_COMMA.search(joined):
            return None  # "12," is no number, though "12." is
        texts = cells if decimal == POINT else joined.replace(COMMA, POINT).split("\0")
        numbers = np.fromiter(map(float, map(_BLANKS.get, texts, texts)), np.float64, len(texts))
    except (TypeError, ValueError):
        return None
    return None if np.isinf(numbers).any() else numbers
