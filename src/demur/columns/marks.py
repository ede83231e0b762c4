"""Decimal and thousands marks."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache

POINT = "."
COMMA = ","
# The point of "Rs.500" is no decimal mark.
_DIGITS = re.compile(r"[0-9](?:[0-9.,' ]{0,400}[0-9])?|(?<![^\W\d])[.,][0-9]+")
AMBIGUOUS = "[1-9][0-9]{0,2}[.,][0-9]{3}"
"""One group of three digits after the only mark, which may therefore be either kind of mark."""
_AMBIGUOUS = re.compile(AMBIGUOUS)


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


def grouped(marks: str) -> str:
    """A pattern for whole numbers with one of `marks` between their thousands."""
    indian = r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if COMMA in marks else ""
    return "(?:" + "|".join(f"[1-9][0-9]{{0,2}}(?:[{m}][0-9]{{3}})+" for m in marks) + indian + ")"


def other_mark(decimal: str) -> str:
    return COMMA if decimal == POINT else POINT


@cache
def _spelling(decimal: str) -> re.Pattern[str]:
    whole = grouped(other_mark(decimal) + " '")
    return re.compile(f"(?:{whole}|[0-9]*)(?:[{decimal}][0-9]+)?")


@dataclass(frozen=True)
class Marks:
    """How a column writes its numbers. `thousands` is empty unless its cells showed one."""

    decimal: str = POINT
    thousands: str = ""

    def respell(self, text: str, strict: bool = False) -> str:
        """`text` with its number in the plain spelling: "1.200,5 €" gives "1200.5 €".

        Unless `strict`, a number that only the other decimal mark explains is read with that.
        """
        text = normalise(text)
        return _DIGITS.sub(lambda found: self._plain(found[0], strict), text, count=1)

    def _plain(self, digits: str, strict: bool) -> str:
        if _AMBIGUOUS.fullmatch(digits):
            mark = digits[-4]
            if mark == self.thousands:
                return digits.replace(mark, "")
            # With a fourth place, no later reader can take the point for a thousands mark.
            return digits.replace(mark, POINT) + "0" if mark in (self.decimal, POINT) else digits
        for decimal in [self.decimal] if strict else [self.decimal, other_mark(self.decimal)]:
            if _spelling(decimal).fullmatch(digits):
                return re.sub(f"[{other_mark(decimal)} ']", "", digits).replace(decimal, POINT)
        return digits
