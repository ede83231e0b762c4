"""What a file's cells prove about the decimal mark, and so what 1.234 and 1,234 mean in it."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from demur.encoding.schema.numbers import normalise
from demur.io.tables.marks import COMMA, POINT, grouped, other_mark

ENOUGH = 200
"""Cells of one sort are counted no further than this."""

# One group of three digits after the only mark: it may be either kind of mark.
_EITHER_MARK = r"[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}"
_BEFORE, _AFTER = r"^[^0-9\n.,]{0,8}+", r"(?:[^0-9\n.,]{1,9}[23]?)?$"


def _proof(decimal: str) -> re.Pattern[str]:
    """Cells that are numbers only if `decimal` is the decimal mark."""
    other = other_mark(decimal)
    not_ambiguous = f"(?!{_EITHER_MARK.format(mark='.,')}{_AFTER})"
    whole = grouped(other + " '")
    fraction = f"(?:{whole}|[0-9]*)[{decimal}][0-9]+(?:[eE][-+]?[0-9]+)?"
    return re.compile(f"{_BEFORE}{not_ambiguous}(?:{fraction}|{grouped(other)}){_AFTER}", re.M)


_MARKS = (POINT, COMMA)
_PROOFS = {mark: _proof(mark) for mark in _MARKS}
_AMBIGUOUS = {m: re.compile(_BEFORE + _EITHER_MARK.format(mark=m) + _AFTER, re.M) for m in _MARKS}
# 1,234,567 proves the point without showing one, but only by its second comma.
_TWICE = {POINT: re.compile(r"\.[0-9]{3}\."), COMMA: re.compile(r",[0-9]{2,3},")}


class MarkEvidence:
    """Counts of one column's cells by mark, seen in any number of batches."""

    def __init__(self) -> None:
        self.proofs: Counter[str] = Counter()
        self.ambiguous: Counter[str] = Counter()
        self.examples: dict[str, str] = {}  # of ambiguous cells

    def add(self, texts: Sequence[str]) -> None:
        joined = "\n".join(texts)
        if not joined.isascii():
            joined = "\n".join(map(normalise, texts))
        for mark in _MARKS:
            if mark in joined or _TWICE[other_mark(mark)].search(joined):
                self.proofs[mark] += len(_find(_PROOFS[mark], joined, ENOUGH - self.proofs[mark]))
            if mark in joined and self.proofs[mark] < ENOUGH:
                found = _find(_AMBIGUOUS[mark], joined, ENOUGH - self.ambiguous[mark])
                self.ambiguous[mark] += len(found)
                if found:
                    self.examples.setdefault(mark, found[0].strip())

    @property
    def comma_lead(self) -> int:
        """How many more cells prove a decimal comma than prove a decimal point."""
        return self.proofs[COMMA] - self.proofs[POINT]

    def is_thin(self, lead: int) -> bool:
        """Whether `lead` proofs are too few to speak for this column's ambiguous cells."""
        return 10 * abs(lead) < self.ambiguous.total()

    def decimal(self, file_lead: int, separator: str) -> str | None:
        """The column's decimal mark, or None if the cells leave it open.

        `file_lead` is the `comma_lead` of all the columns in use. Between the evidence for one
        reading and that for the other lies a gap of refusal, too wide for one cell to cross.
        """
        own = self.comma_lead
        if not self.examples or (abs(own) >= 4 and not self.is_thin(own)):
            return COMMA if own > 0 else POINT
        if separator == ";":
            needed = 2 if POINT in self.examples and self.is_thin(1) else 1
            mark = COMMA if file_lead >= needed else POINT if file_lead <= -2 else None
        elif COMMA in self.examples:
            mark = COMMA if file_lead >= 2 else POINT if file_lead <= -1 else None
        elif file_lead <= 1:
            mark = POINT  # 1.234 is a fraction until the file says otherwise
        else:
            # Between commas, other columns' commas are as often lists as fractions.
            mark = COMMA if file_lead >= 4 and separator != "," else None
        is_contradicted = own <= -2 if mark == COMMA else own >= 2
        return None if is_contradicted else mark


def _find(pattern: re.Pattern[str], text: str, limit: int) -> list[str]:
    return [found[0] for found in islice(pattern.finditer(text), limit)]
