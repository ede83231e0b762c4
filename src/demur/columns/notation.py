"""What is known of how a table is written, apart from its cells."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from demur.columns.amounts import parse_number
from demur.columns.date_spellings import check_order
from demur.columns.text import cell_text, distinct
from demur.errors import InputError
from demur.wording import quoted


@dataclass(frozen=True)
class Notation:
    decimal: str | None = None
    thousands: str | None = None
    date_order: str | None = None
    missing: Any = ()
    """Like the next, one word or several. Both become tuples of text."""
    not_missing: Any = ()
    last_year: int | None = None
    comma_lead: int = 0
    """By how many cells the rest of the table speaks for a decimal comma, and not a point."""
    separator: str | None = None
    """That of the file: empty if it has none, and None for a table in memory."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "missing", _words(self.missing))
        object.__setattr__(self, "not_missing", _words(self.not_missing))
        check_order(self.date_order)
        if self.last_year is not None and self.last_year not in range(1000, 10_000):
            raise InputError(f"The last year must have four digits, not {quoted(self.last_year)}.")

    def with_words(self, missing: Iterable[str], not_missing: Iterable[str]) -> Self:
        return replace(
            self,
            missing=(*missing, *self.missing),
            not_missing=(*not_missing, *self.not_missing),
        )


def _words(given: object) -> tuple[str, ...]:
    if given is None:
        return ()
    words = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return tuple(dict.fromkeys(str(word).strip() for word in words))


def blank_out(cells: pd.Series, missing: tuple[str, ...], unit: str = "") -> pd.Series:
    """`cells` without those that are one of the `missing` words, or have its value."""
    if not missing:
        return cells
    numbers = {parse_number(word.replace(",", ".")) for word in missing} - {None}
    if cells.dtype.kind in "fiu":
        precision = cells.dtype if cells.dtype.kind == "f" else float
        found = cells.isin(pd.Series(list(numbers), dtype=precision)).to_numpy(bool)
    else:
        codes, values = distinct(cells.astype(str) if cells.dtype.kind == "M" else cells)
        hits = [cell_text(v) in missing or parse_number(v, unit) in numbers for v in values]
        found = np.array([*hits, False])[codes]
    return cells.mask(found) if found.any() else cells
