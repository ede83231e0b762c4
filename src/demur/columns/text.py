"""Cells as text: what counts as missing, and which spellings are the same."""

import heapq
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal

import numpy as np
import pandas as pd

from demur.columns.clock import parse_clock, show_clock

# Case matters here, and the list is short: "None", "unknown" and "Na" are often real categories.
MISSING_TEXT = frozenset(
    {"", "?", "NA", "na", "N/A", "n/a", "N/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "\\N"}
)
# Among numbers and dates, more words can only mean "no value".
_NO_VALUE = frozenset(
    {word.lower() for word in MISSING_TEXT}
    | {"none", "nat", "n.a.", "-nan", "+nan", "-", "--", "–", "—", "."}
)
_WHOLE_WITH_POINT = re.compile(r"(-?[0-9]+)\.0+")
_DECIMAL = re.compile(r"[-+]?[0-9]{1,20}(\.[0-9]{1,20})?")
_COMMA_FRACTION = re.compile(r"[<>]?-?(0,[0-9]+|[0-9]+,(?![0-9]{3}$)[0-9]+)")
_REGIONS = ("EMEA", "APAC", "LATAM")
_CODE = re.compile("[A-Z]{2,5}")
_N_PROBED = 64
INVISIBLE = dict.fromkeys(map(ord, "\0\ufeff\u200b\u200e\u200f"))


def tidy(text: str) -> str:
    """Remove the differences that nobody can see: spacing, and how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", text).translate(INVISIBLE).split())


def means_no_value(text: str) -> bool:
    """Whether `text`, found among numbers or dates, stands for a missing value."""
    return tidy(text).lower() in _NO_VALUE


def is_sentence(text: str) -> bool:
    """Whether `text` has more words than a name or a label is likely to."""
    # Chinese and Japanese set no spaces between words.
    return len(text.split(maxsplit=3)) > 3 or (len(text) > 11 and "\u3040" <= max(text) < "\uffff")


def holds_binary(cells: pd.Series) -> bool:
    """Whether a column's cells are the contents of files, such as pictures or sounds."""
    if cells.dtype != object:
        return False
    some = [stored_bytes(cell) for cell in cells.head(_N_PROBED).dropna()]
    return 2 * sum(b"\0" in (content or b"").rstrip(b"\0") for content in some) > len(some)


def stored_bytes(cell: object) -> bytes | None:
    """Hugging Face's data sets store a file as {"bytes": ..., "path": ...}."""
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    return content if isinstance(content, bytes) else None


def are_codes_beside_na(cells: pd.Series) -> bool:
    """Whether NA stands among codes such as EU and APAC, and so is one: North America, Namibia."""
    positions, values = distinct(cells)
    counts: Counter[str] = Counter()
    for value, count in zip(values, np.bincount(positions[positions >= 0]), strict=True):
        counts[str(value).strip()] += int(count)
    if "NA" not in counts:
        return False
    labels = Counter({text: counts[text] for text in counts.keys() - MISSING_TEXT})
    codes = {label for label in labels if _CODE.fullmatch(label)}
    # Capitals alone make no codes: NA beside LOW and HIGH is a blank.
    has_its_like = any(len(code) == 2 or code in _REGIONS for code in codes - {"NO", "OK"})
    return has_its_like and 3 * sum(labels[code] for code in codes) >= labels.total()


def cell_text(value: object) -> str:
    """One spelling for a cell, so that 1, 1.0 and "1" are the same category."""
    text = tidy(value.decode(errors="replace") if isinstance(value, bytes) else str(value))
    if not text.isascii():
        text = text.encode(errors="replace").decode()  # half a surrogate pair cannot be saved
    whole = _WHOLE_WITH_POINT.fullmatch(text)
    return whole[1] if whole else text


def category_key(text: str) -> str:
    """What is left of a category when case, spaces and the spelling of numbers are set aside."""
    key = "".join(unicodedata.normalize("NFKC", text).casefold().split())
    if key.endswith(".") and key[-3:-1].isalpha():
        key = key[:-1]
    elif _COMMA_FRACTION.fullmatch(key):
        key = key.replace(",", ".")
    elif key[:2] in ("'=", "'+", "'-", "'@"):
        key = key[1:]  # as written to CSV, to keep it from running as a formula
    if ":" in key and (seconds := parse_clock(key)) is not None:
        return show_clock(seconds)
    return str(Decimal(key).normalize()) if _DECIMAL.fullmatch(key) else key


def distinct(column: pd.Series) -> tuple[np.ndarray, list]:
    """Each cell's index among the column's distinct values (-1 for nulls), and those values."""
    if len(column) == 1 and type(cell := column.array[0]) is str:
        # Hashing would be much of the time that it takes to score one row.
        return np.zeros(1, np.intp), [cell]
    try:
        codes, values = column.array.factorize()
    except (TypeError, UnicodeError):  # lists or dicts as cells, or half a surrogate pair
        texts = (None if cell is None or cell is pd.NA else cell_text(cell) for cell in column)
        codes, values = pd.Series(texts, dtype=object).array.factorize()
    return codes, list(values.to_numpy()) if values.dtype.kind == "f" else values.tolist()


def even_sample(values: Iterable, size: int) -> list:
    """Up to `size` of some distinct values: the same ones, in whatever order they come."""
    return heapq.nsmallest(size, values, lambda v: zlib.crc32(str(v).encode(errors="replace")))
