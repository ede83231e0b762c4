"""Regular expressions for the spellings that `CategoryColumn` takes for each category.

A graph cannot tidy a string, but it can match one. They are in RE2's syntax.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from decimal import Decimal, InvalidOperation
from functools import cache

from demur.columns.categories import MISSING, CategoryColumn
from demur.columns.text import INVISIBLE, MISSING_TEXT, category_key

_WHOLE = re.compile("-?[0-9]+")


def _any_of(characters: Iterable[str]) -> str:
    return "[" + "".join(f"\\x{{{ord(own):x}}}" for own in characters) + "]"


_SPACES = [own for own in map(chr, range(0x3001)) if own.isspace()]
_BLANK = _any_of([*_SPACES, *map(chr, INVISIBLE)])


@cache
def _alike() -> dict[str, list[str]]:
    """For each character, all that are the same but for their case or their width."""
    found = defaultdict(list)
    for own in map(chr, (*range(0xD800), *range(0xE000, 0x10000))):
        found[unicodedata.normalize("NFKC", own).casefold()].append(own)
    return found


def _character(own: str, is_loose: bool) -> str:
    """With its accents stored apart, too."""

    def one(part: str) -> str:
        others = _alike().get(unicodedata.normalize("NFKC", part).casefold()) if is_loose else None
        return _any_of(others or part)

    apart = unicodedata.normalize("NFD", own)
    return one(own) if apart == own else f"(?:{one(own)}|{''.join(map(one, apart))})"


def _tidy(text: str) -> str:
    """What `cell_text` turns into `text`."""
    words = ("".join(_character(own, False) for own in word) for word in text.split(" "))
    zeros = r"(?:\.0+)?" if _WHOLE.fullmatch(text) else ""
    return f"{_BLANK}+".join(words) + zeros


def _digits(value: Decimal) -> tuple[str, str]:
    """A pattern up to the decimal mark, and the digits after it."""
    whole, _, fraction = f"{abs(value):f}".partition(".")
    return ("-" if value.is_signed() else r"\+?") + f"0*{whole}", fraction


def _number(value: Decimal) -> str:
    whole, fraction = _digits(value)
    if not fraction:
        # With three digits after it, a comma may set thousands apart.
        comma = ",0+" if abs(value) < 1 else ",(?:00?|0{4,})"
        return rf"{whole}(?:\.0+|{comma})?"
    spare = 3 - len(fraction)
    zeros = "0*"
    if abs(value) >= 1 and spare >= 0:
        zeros = "|".join([*("0" * count for count in range(spare)), f"0{{{spare + 1},}}"])
    return rf"{whole}(?:\.{fraction}0*|,{fraction}(?:{zeros}))"


def _missing(word: str) -> str:
    """One of the user's own words, which `blank_out` also knows by its value."""
    if (value := _value(word)) is None:
        return _tidy(word)
    whole, fraction = _digits(value)
    return rf"{whole}\.{fraction}0*" if fraction else rf"{whole}(?:\.0*)?"


def _loose(text: str) -> str:
    """What has the `category_key` of `text`."""
    key = category_key(text)
    if (value := _value(key)) is not None and "e" not in text.lower():
        return _number(value)
    takes_stop = key[-2:].isalpha()
    lowered = "".join(text.lower().split())
    # A key has ss for ß, and İ is two characters in lower case.
    written = "".join(text.split()) if len(text.lower()) > len(text) else lowered
    forms = dict.fromkeys(
        [key, *(own.removesuffix(".") if takes_stop else own for own in (lowered, written))]
    )
    spelled = (f"{_BLANK}*".join(_character(own, True) for own in form) for form in forms)
    return f"(?:{'|'.join(spelled)})" + (rf"(?:{_BLANK}*\.)?" if takes_stop else "")


def _value(text: str) -> Decimal | None:
    try:
        value = Decimal(text)
    except InvalidOperation:
        return None
    return value.normalize() if value.is_finite() and abs(value.adjusted()) <= 20 else None


def whole_cell(patterns: Iterable[str]) -> str:
    return f"{_BLANK}*(?:{'|'.join(patterns)}){_BLANK}*"


def patterns_of(column: CategoryColumn, missing: Iterable[str]) -> list[dict[str, int]]:
    """Patterns and their codes, in tiers. A later tier overrules an earlier one.

    Within a tier, no cell matches the patterns of two codes.
    """
    codes = {text: code for code, text in enumerate(column.categories)}
    counts = Counter(map(category_key, codes))
    loose = {}
    exact = {_tidy(text): MISSING for text in sorted(MISSING_TEXT)}
    for text, code in codes.items():
        is_unique = not column.is_exact and counts[category_key(text)] == 1
        if is_unique:
            loose[_loose(text)] = code
        if not is_unique or text in MISSING_TEXT:
            exact[_tidy(text)] = code
    if counts.keys() <= {"true", "false"} and not column.is_exact:
        digits = {"true": "1", "false": "0"}
        loose |= {_loose(digits[category_key(text)]): code for text, code in codes.items()}
    return [loose, exact, dict.fromkeys(map(_missing, missing), MISSING)]
