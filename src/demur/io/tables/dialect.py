"""How a text file separates and quotes its cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from demur.columns.names import name_key
from demur.io.tables.options import SEPARATORS

_SAMPLE_ROWS = 200
_DECLARED = re.compile(r'"?sep=([^\r\n"])"?[^\w\r\n]*(?:\r|\n|$)', re.I)
_SPACED_PAIR = re.compile(r"^ *[-+]?[\d.]+(?: {2,}|(?<=\.\d) |(?<=\.\d\d) )[-+]?[\d.]+\s", re.M)
_DECIMAL_COMMA = re.compile(r"\s*([-+]?[\d.]+(,\d+)?|[^\d,]{0,4})\s*")


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str = '"'
    escape: str | None = None
    padded_quotes: bool = False  # spaces stand between a closing quote and the separator

    def reader(self, lines: Iterable[str], strict: bool = True) -> Any:
        """A csv reader. A strict one refuses a stray quote, which would swallow whole rows."""
        if self.separator == " ":
            lines = (line.replace("\t", " ") for line in lines)
        if self.padded_quotes:
            padding = re.compile(f"{self.quote} +(?={re.escape(self.separator)}|\\r|$)")
            lines = (padding.sub(self.quote, line) for line in lines)
        return csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=self.quote,
            escapechar=self.escape,
            skipinitialspace=True,
            strict=strict,
        )


def declared_separator(sample: str) -> str | None:
    """The separator that a first line such as "sep=;" announces to Excel."""
    found = _DECLARED.match(sample)
    return found[1] if found else None


def detect_dialect(sample: str, separator: str | None, expected: Collection[str] = ()) -> Dialect:
    """The dialect of a file that starts with `sample` and may have the `expected` names."""
    dialect = Dialect(separator or declared_separator(sample) or _find_separator(sample, expected))
    mark = re.escape(dialect.separator)
    candidates = [dialect, replace(dialect, padded_quotes=True)]  # the first wins a tie
    if '\\"' in sample and dialect.separator != "\\":
        candidates.append(replace(dialect, escape="\\"))
    found = re.search(f"(?:^|{mark}) ?'[^'\r\n]*'(?:{mark}|\r?$)", sample, re.M)
    if found and dialect.separator not in "'\\":
        single = replace(dialect, quote="'", escape="\\" if "\\'" in sample else None)
        candidates.insert(0 if sample.lstrip().startswith("'") else len(candidates), single)
    return max(candidates, key=lambda candidate: _clean_rows(sample, candidate))


def _rows(sample: str, dialect: Dialect, strict: bool = False) -> Iterator[list[str]]:
    try:
        rows = dialect.reader(io.StringIO(sample, newline=""), strict)
        yield from islice((row for row in rows if "".join(row).strip()), _SAMPLE_ROWS)
    except csv.Error:
        return


def _clean_rows(sample: str, dialect: Dialect) -> int:
    """How many rows parse without error and have the commonest width."""
    return max(Counter(map(len, _rows(sample, dialect, strict=True))).values(), default=0)


def _find_separator(sample: str, expected: Collection[str]) -> str:
    keys = {name_key(name) for name in expected}
    scores: dict[str, tuple] = {}
    for separator in SEPARATORS.values():
        rows = list(_rows(sample, Dialect(separator)))
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if not widths:
            continue
        width, count = widths.most_common(1)[0]
        if separator == " ":
            if not _spaced_numbers(rows, width, count):
                continue
            if list(scores) == ["\t"] and len(_SPACED_PAIR.findall(sample)) >= count - 1 > 0:
                return " "  # spaces between the numbers, and a tab before a name
            if scores:
                continue
        if separator == "," and _one_column_of_decimals(sample):
            return "\t"
        named = max(len(keys.intersection(map(name_key, row))) for row in rows[:30] if row)
        if named or 2 * sum(widths.values()) > len(rows) or len(rows[0]) > 1:
            # Decimal commas also split rows evenly, but they leave the header in one piece.
            headed = any(
                len(row) > max(1, width // 2) and not any(c.strip()[:1].isdigit() for c in row[1:])
                for row in rows[:30]
            )
            evenness = round(count / len(rows), 1) + (1 if headed else 0)
            scores[separator] = (named, evenness, separator != ",", width)
    return max(scores, key=scores.__getitem__, default=",")


def _spaced_numbers(rows: list[list[str]], width: int, count: int) -> bool:
    """Spaces separate cells only if they line up, and there are numbers between them."""
    numbers = sum(bool(re.fullmatch(r"[-+.\deE]*\d", cell)) for row in rows for cell in row)
    return (
        count >= max(0.8 * len(rows), len(rows) - 3)
        and numbers >= max(len(rows) - 1, 1)
        and len(rows[0]) >= width - 1
    )


def _one_column_of_decimals(sample: str) -> bool:
    first, *others = [line for line in sample.splitlines()[:_SAMPLE_ROWS] if line.strip()] or [""]
    alone = not re.search("[,;\t|]", first)
    return alone and all(_DECIMAL_COMMA.fullmatch(line) for line in others)
