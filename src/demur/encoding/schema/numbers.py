"""Cells as numbers. Text must be in the plain spelling; files' own marks are removed earlier."""

import math
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from demur.encoding.schema.text import distinct, means_no_value

# With this few different values, a column such as "36 months" or "2, 4, more" is a category.
FEW_VALUES = 12

_PLAIN = re.compile(
    r"[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf(?:inity)?)", re.I
)
_WITH_UNIT = re.compile(
    r"(?P<sign>[-+]?)(?P<before>[$€£¥₹]?) ?(?P<number>[-+]?[0-9](?:[0-9.,' ]{0,30}[0-9])?) ?"
    r"(?P<after>[%‰$€£¥₹]|[^\W\d_][^\s\d]{0,7}[23]?|°[CF]?|)"
)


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


def split_unit(text: str) -> tuple[str, str]:
    """The number and the unit of "$12" or "3750 g". The unit is empty if there is none."""
    found = _WITH_UNIT.fullmatch(normalise(text))
    if found is None or bool(found["before"]) == bool(found["after"]):
        return text, ""
    return found["sign"] + found["number"], found["before"] or found["after"]


def common_unit(texts: Sequence[object]) -> str:
    """The unit that nearly all of a column's many distinct values carry, if there is one."""
    units = [split_unit(text)[1] if isinstance(text, str) else "" for text in texts[:200]]
    if len(units) <= FEW_VALUES:
        return ""
    unit = max(sorted(set(units)), key=units.count)
    return unit if units.count(unit) > 0.8 * len(units) else ""


def parse_number(value: object, unit: str = "") -> float | None:
    """One cell as a float: NaN if it is missing, None if it is not a number."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        text = normalise(value)
        if unit and (parts := split_unit(text))[1] == unit:
            text = parts[0]
        if _PLAIN.fullmatch(text):
            return float(text)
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
        column, kind = column.dt.total_seconds(), "f"
    if kind in "fiub":
        numbers = column.to_numpy(dtype=np.float64, na_value=np.nan)
    else:
        numbers = _from_objects(column, unit)
    unreadable = np.isinf(numbers)
    return (np.where(unreadable, np.nan, numbers) if unreadable.any() else numbers), unreadable


def _from_objects(column: pd.Series, unit: str) -> np.ndarray:
    """Infinity stands for every cell that is not a number."""
    if column.dtype == object and pd.api.types.infer_dtype(column) == "floating":
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    codes, values = distinct(column)
    try:
        if "_" in "".join(values):  # float() reads 2024_01 as 202401
            raise ValueError
        parsed: list = list(map(float, values))
    except (TypeError, ValueError):
        parsed = [math.inf if (n := parse_number(v, unit)) is None else n for v in values]
    return np.array([*parsed, math.nan], dtype=np.float64)[codes]
