"""Cells and names as text: what counts as missing, and which spellings are the same."""

import difflib
import heapq
import json
import re
import shlex
import unicodedata
import zlib
from collections.abc import Iterable, Sequence
from decimal import Decimal

import numpy as np
import pandas as pd

from demur.encoding.schema.clock import parse_clock, show_clock
from demur.errors import InputError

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
_INVISIBLE = dict.fromkeys(map(ord, "\0\ufeff\u200b\u200e\u200f"))


def tidy(text: str) -> str:
    """Remove the differences that nobody can see: spacing, and how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


def means_no_value(text: str) -> bool:
    """Whether `text`, found among numbers or dates, stands for a missing value."""
    return tidy(text).lower() in _NO_VALUE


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


def name_key(name: str) -> str:
    """What is left of a column name when case, spaces and underscores are set aside."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", tidy(name)).casefold())


def name_words(name: str) -> list[str]:
    """The lower-case words of a name: "PassengerId" gives ["passenger", "id"]."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def quoted(text: object, limit: int = 60) -> str:
    """User text for a message: in quotes, shortened, with control characters spelled out."""
    shown = str(text)
    shown = json.dumps(
        shown if len(shown) <= limit else shown[: limit - 3] + "...", ensure_ascii=False
    )
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in shown)


def override(name: str, kind: str) -> str:
    """How to tell demur what a column is, on the command line and in Python."""
    return f'--{kind} {shlex.quote(name)} (in Python: columns={{{quoted(name)}: "{kind}"}})'


def option_hint(option: str, value: str | int) -> str:
    """An option for reading files, on the command line and in Python."""
    shown = value if isinstance(value, int) else f'"{value}"'
    return f"--{option} {value} (in Python: {option.replace('-', '_')}={shown})"


def match_names(
    wanted: Iterable[str], offered: Sequence[str], *, known: Iterable[str] = ()
) -> list[int]:
    """Find each wanted name among those offered: exactly, or else case and spaces aside.

    A column that bears another wanted or `known` name exactly never stands in for this one.
    """
    wanted = list(wanted)
    exact = {name: position for position, name in enumerate(offered)}
    if all(name in exact for name in wanted):
        return [exact[name] for name in wanted]
    spoken_for = {*wanted, *known}
    free = [name for name in offered if name not in spoken_for]
    alike: dict[str, list[str]] = {}
    for name in free:
        alike.setdefault(name_key(name), []).append(name)
    positions, absent = [], []
    for name in wanted:
        found = [name] if name in exact else alike.pop(name_key(name), [])
        if len(found) > 1:
            raise InputError(
                f"The column {quoted(name)} could be {quoted(found[0])} or {quoted(found[1])}. "
                "Spell one of them exactly that way."
            )
        if found:
            positions.append(exact[found[0]])
        else:
            absent.append(name)
    if absent:
        unclaimed = [name for names in alike.values() for name in names]
        raise InputError(_describe_absent(absent, unclaimed, offered))
    return positions


def _describe_absent(absent: list[str], unclaimed: list[str], offered: Sequence[str]) -> str:
    message = f"There is no column {quoted(absent[0])}"
    message += f" (nor {listed(absent[1:])})." if len(absent) > 1 else "."
    by_key = {name_key(name)[:100]: name for name in unclaimed}
    closest = difflib.get_close_matches(name_key(absent[0])[:100], by_key, n=1)
    if closest:
        return f"{message} The closest name is {quoted(by_key[closest[0]])}."
    return f"{message} The columns are {listed(offered, 12)}."


def listed(texts: Sequence[object], limit: int = 5) -> str:
    """The first few of `texts`, quoted, and how many more there are."""
    shown = ", ".join(quoted(text, 40) for text in texts[:limit])
    return shown + (f" and {len(texts) - limit:,} more" if len(texts) > limit else "")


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
