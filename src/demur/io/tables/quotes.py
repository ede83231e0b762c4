"""Quotes that are only text, in a file whose writer did not quote its cells."""

import io
import re
from collections import Counter
from dataclasses import dataclass
from typing import Self

from demur.io.tables.dialect import Dialect


@dataclass(frozen=True)
class StrayQuotes:
    """Tells them by the separators: a line that has as many as the others is a row by itself."""

    separator: str
    n_separators: int
    """In a usual line."""
    has_quoted_separators: bool

    @classmethod
    def of(cls, sample: str, dialect: Dialect) -> Self:
        lines = (line for line in io.StringIO(sample, newline="") if line.strip())
        counts = Counter(line.count(dialect.separator) for line in lines)
        # The later lines of real cells may be the most, but they have no tabs.
        split = [count for count in counts if count or dialect.separator != "\t"]
        usual = max(split, key=counts.__getitem__, default=0)
        return cls(dialect.separator, usual, max(counts, default=0) > usual)

    @property
    def is_certain(self) -> bool:
        """Cells seldom hold tabs or bars. Commas, though, may fall evenly by chance."""
        return self.separator in "\t|" and self.n_separators > 0

    def explains_error(self, first_line: str) -> bool:
        """Whether a row that does not parse is just its first line."""
        is_full = first_line.count(self.separator) == self.n_separators
        return is_full and (
            self.is_certain or not (self.n_separators or self.has_quoted_separators)
        )

    def are_rows(self, lines: list[str]) -> bool:
        """Whether the `lines` that a quote joins look like rows."""
        counts = [line.count(self.separator) for line in lines if line.strip()]
        n_full = counts.count(self.n_separators)
        if self.is_certain:
            return n_full > 1 and 2 * n_full > len(counts)
        return n_full == len(counts) > 2 and not self.has_quoted_separators


def split_at_separators(line: str, dialect: Dialect) -> list[str]:
    """A line's cells. Those that are properly quoted lose their quotes, as in any other line."""
    quote = dialect.quote
    enclosed = re.compile(f"{quote}((?:[^{quote}]|{quote}{quote})*+){quote}")
    cells = []
    for cell in line.rstrip("\r\n").split(dialect.separator):
        found = enclosed.fullmatch(cell.strip(" "))
        cells.append(found[1].replace(2 * quote, quote) if found else cell.lstrip(" "))
    return cells
