"""Rows of totals among the data. A name makes a row a suspect, and the arithmetic decides."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np
import pandas as pd

from demur.columns.amounts import common_unit, looks_numeric, split_unit
from demur.columns.marks import COMMA, POINT, Marks
from demur.columns.numbers import NumberColumn

TOTAL_WORDS = ("total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "合計", "合计")
_MORE_WORDS = (
    "subtotal",
    "subtotals",
    "zwischensumme",
    "gesamtergebnis",
    "ergebnis",
    "小計",
    "小计",
)
_WORD = re.compile(rf"\b(?:{'|'.join(TOTAL_WORDS + _MORE_WORDS)})\b")
_STEMS = re.compile("total|sum|gesamt|ergebnis|計|计")
_LABEL_COLUMNS = 3
_LABEL_CHARS = 60
_SUMMED_COLUMNS = 12
_PROBED_ROWS = 50
_CHUNK_ROWS = 5000
_ROUNDING = 2e-3
"""A total of rounded figures may differ from their sum by this share."""
_LEAST_ROWS = 4
_MOST_DEPTH = 1000
"""How many groups back a total of totals may reach, unless it reaches to the first."""


class _Suspect(NamedTuple):
    line: int
    numbers: np.ndarray
    above: np.ndarray
    """The sums of the rows above that are no suspects. The last counts them."""


def names_a_total(row: Sequence[object]) -> bool:
    """Whether a row starts with a label such as Total, Subtotal or North total."""
    start = row[:_LABEL_COLUMNS]
    if not _STEMS.search(str(start).lower()):
        return False  # a short cut, since every row comes this way
    labels = (cell for cell in start if isinstance(cell, str) and len(cell) <= _LABEL_CHARS)
    return any(_WORD.search(label.lower()) for label in labels)


def find_totals(rows: Iterator[tuple[int, list]], separator: str) -> set[int]:
    """The lines that are named like totals, and hold the sums of the rows above or below them."""
    marks = Marks(COMMA, POINT) if separator == ";" else Marks(POINT, COMMA)
    rows = ((line, row) for line, row in rows if any(cell != "" for cell in row))
    first_rows = list(islice(rows, _PROBED_ROWS))
    columns = _columns_of_numbers([row for _, row in first_rows])[-_SUMMED_COLUMNS:]
    if not columns:
        return set()
    rows = chain(first_rows, rows)
    suspects: list[_Suspect] = []
    sums = np.zeros(len(columns) + 1)
    with np.errstate(over="ignore", invalid="ignore"):
        while chunk := list(islice(rows, _CHUNK_ROWS)):
            numbers = [_numbers([row for _, row in chunk], column, marks) for column in columns]
            values = np.column_stack([*numbers, np.ones(len(chunk))])
            is_suspect = np.array([names_a_total(row) for _, row in chunk])
            above = sums + np.where(is_suspect[:, None], 0, values).cumsum(0)
            for index in np.flatnonzero(is_suspect):
                suspects.append(
                    _Suspect(chunk[index][0], values[index].copy(), above[index].copy())
                )
            sums = above[-1]
        # A pivot table has each total above its rows.
        upside_down = [suspect._replace(above=sums - suspect.above) for suspect in suspects[::-1]]
        return max(_matching(suspects), _matching(upside_down), key=len)


def _columns_of_numbers(rows: list[list]) -> list[int]:
    columns = enumerate(zip_longest(*rows, fillvalue=""))
    return [i for i, cells in columns if any(looks_numeric(split_unit(str(c))[0]) for c in cells)]


def _numbers(rows: list[list], column: int, marks: Marks) -> np.ndarray:
    """Zero for what is no number."""
    cells = [str(row[column]) if column < len(row) else "" for row in rows]
    parser = NumberColumn("", common_unit(cells[:_PROBED_ROWS]), marks)
    return np.nan_to_num(parser.read(pd.Series(cells, dtype=object))[0])


def _matching(suspects: list[_Suspect]) -> set[int]:
    """The suspects that hold sums, if too many do for that to be chance."""
    lines = set()
    n_summed = 0
    starts = [np.zeros(1)]  # the sums at each place where a group may begin
    mistaken = np.zeros(1)  # the sums of the suspects that are ordinary rows after all
    for line, numbers, above in suspects:
        here = above + mistaken
        follows_a_total = len(starts) > 1 and here[-1] == starts[-1][-1]
        tried = [starts[0], *starts[-_MOST_DEPTH:]] if follows_a_total else starts[-1:]
        groups = here - np.array(np.broadcast_arrays(*tried))
        is_sum = np.abs(groups - numbers) < _ROUNDING * np.abs(numbers)
        if is_sum[:, :-1].any():
            lines.add(line)
            n_summed += int(here[-1] - starts[-1][-1])
            starts.append(here)
        else:
            mistaken = mistaken + numbers
    is_pattern = 2 * len(lines) > len(suspects) and n_summed >= max(_LEAST_ROWS, len(lines))
    return lines if is_pattern else set()
