"""How a text file separates and quotes its cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from demur.columns.amounts import looks_numeric
from demur.columns.names import name_key
from demur.columns.text import is_sentence
from demur.io.tables.options import SEPARATORS

_SAMPLE_ROWS = 200
_DECLARED = re.compile(r'"?sep=([^\r\n"])"?[^\w\r\n]*(?:\r|\n|$)', re.I)
_SPACED_PAIR = re.compile(r"^ *[-+]?[\d.]+(?: {2,}|(?<=\.\d) |(?<=\.\d\d) )[-+]?[\d.]+\s", re.M)
_DECIMAL_COMMA = re.compile(r"\s*([-+]?[\d.]+(,\d+)?|[^\d,]{0,4})\s*")


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str = '"'  # empty if quotes are only text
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
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape,
            skipinitialspace=True,
            strict=strict,
        )


def declared_separator(sample: str) -> str | None:
    """The separator that a first line such as "sep=;" announces to Excel."""
    found = _DECLARED.match(sample)
    return found[1] if found else None


def detect_dialect(
    sample: str, separator: str | None, expected: Collection[str] = (), quote: str | None = None
) -> Dialect:
    """The dialect of a file that starts with `sample` and may have the `expected` names."""
    dialect = Dialect(separator or declared_separator(sample) or _find_separator(sample, expected))
    if quote is not None:
        dialect = replace(dialect, quote=quote)
    if not dialect.quote:
        return dialect
    mark = re.escape(dialect.separator)
    candidates = [dialect, replace(dialect, padded_quotes=True)]  # the first wins a tie
    if f"\\{dialect.quote}" in sample and dialect.separator != "\\":
        candidates.append(replace(dialect, escape="\\"))
    found = re.search(f"(?:^|{mark}) ?'[^'\r\n]*'(?:{mark}|\r?$)", sample, re.M)
    if found and quote is None and dialect.separator not in "'\\":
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
        if separator == "\t":
            # A stray quote must not hide the tabs after it.
            rows = max(rows, list(_rows(sample, Dialect(separator, quote=""))), key=_count_full)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if not widths:
            continue
        width, count = widths.most_common(1)[0]
        if separator == " ":
            if not _spaced_numbers(rows, width, count):
                continue
            if list(scores) == ["\t"] and len(_SPACED_PAIR.findall(sample)) >= count - 1 > 0:
                return " "  # spaces between the numbers, and a tab before a name
            if list(scores) == ["\t"] and _has_spaced_column(sample):
                return " "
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
            # Commas may stand in any text, but another mark is in every row alike by design.
            is_exact = count == len(rows) and separator != ","
            scores[separator] = (named, is_exact, evenness, separator != ",", width)
    best = max(scores, key=scores.__getitem__, default=",")
    return "\t" if _one_column_of_prose(sample, best) else best


def _count_full(rows: list[list[str]]) -> int:
    return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)


def _has_spaced_column(sample: str) -> bool:
    """Whether what tabs set apart as one column is several in every row, the first included."""
    for column in zip(*_rows(sample, Dialect("\t")), strict=False):
        cells = [cell.strip() for cell in column]
        are_numbers = all(" " in cell and all(map(looks_numeric, cell.split())) for cell in cells)
        are_thousands = all(map(looks_numeric, cells))
        if all("  " in cell for cell in cells) or (are_numbers and not are_thousands):
            return True
    return False


def _one_column_of_prose(sample: str, separator: str) -> bool:
    """Whether the lines are sentences, and `separator` is only the punctuation of some."""
    rows = list(_rows(sample, Dialect(separator)))
    n_wordy = sum(any(map(is_sentence, row)) for row in rows)
    n_whole = sum(len(row) == 1 and is_sentence(row[0]) for row in rows)
    is_prose = 2 * n_wordy > len(rows) and n_whole >= max(len(rows) / 5, 2)
    n_unspaced = len(re.findall(rf"{re.escape(separator)}(?!\s|\d{{3}}\b)", sample))
    is_punctuation = 10 * n_unspaced <= sample.count(separator) and "\t" not in sample
    return is_prose and is_punctuation and _count_full(rows) > 0


def _spaced_numbers(rows: list[list[str]], width: int, count: int) -> bool:
    """Spaces separate cells only if they line up, and there are numbers between them."""
    numbers = sum(bool(re.fullmatch(r"[-+.\deE]*\d", cell)) for row in rows for cell in row)
    # Sentences from one template line up too, but most of their words never change.
    columns = zip(*(row for row in rows[1:] if len(row) == width), strict=True)
    n_fixed = sum(len(set(cells)) == 1 and cells[0].isalpha() for cells in columns)
    if count > 4 and 2 * n_fixed > width:
        return False
    return (
        count >= max(0.8 * len(rows), len(rows) - 3)
        and numbers >= max(len(rows) - 1, 1)
        and len(rows[0]) >= width - 1
    )


def _one_column_of_decimals(sample: str) -> bool:
    first, *others = [line for line in sample.splitlines()[:_SAMPLE_ROWS] if line.strip()] or [""]
    alone = not re.search("[,;\t|]", first)
    return alone and all(_DECIMAL_COMMA.fullmatch(line) for line in others)
