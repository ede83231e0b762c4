"""A first pass over the whole file, which settles how each column's text is to be parsed.

Deciding from all rows means that no value depends on where a batch ends.
"""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from demur.encoding.schema.dates import OrderEvidence, from_days, is_date, to_days
from demur.encoding.schema.numbers import common_unit, split_unit
from demur.encoding.schema.text import MISSING_TEXT, means_no_value, quoted
from demur.errors import InputError
from demur.io.tables.marks import (
    COMMA,
    POINT,
    MarkEvidence,
    comma_lead,
    looks_numeric,
    parse_numbers,
)
from demur.io.tables.options import ReadOptions
from demur.io.tables.sources import Source
from demur.limits import MAX_TABLE_CELLS

_SAMPLE_CELLS = 200
# 192.168.100.200 is not a number with thousands points.
_ADDRESS = re.compile(r"[12]?\d?\d(\.[12]?\d?\d){3}")


@dataclass
class ColumnFormat:
    """How one column's cells become values."""

    kind: str = "text"  # or "number" or "date"
    decimal: str = POINT
    thousands: str | None = None
    unit: str = ""
    date_order: str | None = None
    missing: frozenset[str] = frozenset()
    has_cells: bool = True
    refusal: InputError | None = None  # raised if the column turns out to be needed

    def parse(self, column: Any) -> np.ndarray | pd.Series:
        """Values of the column's kind. A cell that is not of that kind stays as it was written."""
        cells = as_cells(column, self.missing)
        if isinstance(cells, pd.Series):
            return cells
        if self.kind == "number":
            return parse_numbers(cells, self.decimal, self.thousands, self.unit)
        objects = np.fromiter(cells, object, len(cells))
        if self.kind == "date":
            days, unreadable = to_days(pd.Series(objects, dtype=object), self.date_order)
            stamps = from_days(days, "ms")
            return (
                np.where(unreadable, objects, stamps.astype(object)) if unreadable.any() else stamps
            )
        # Equal cells share one object, which keeps a long column of labels small.
        codes, values = pd.factorize(objects)
        values = [value.strip() if isinstance(value, str) else value for value in values]
        values = [None if value in MISSING_TEXT else value for value in values] + [None]
        return np.fromiter(values, object, len(values))[codes]


def as_cells(column: Any, missing: frozenset[str] = frozenset()) -> list | pd.Series:
    """A list of cells with "" for the user's missing words, or a series if the file typed it."""
    if not isinstance(column, list):
        import pyarrow as pa

        if pa.types.is_decimal(column.type):
            column = column.cast(pa.string()).cast(pa.float64())
        if pa.types.is_nested(column.type):
            column = ["" if value is None else str(value) for value in column.to_pylist()]
        elif str(column.type) in ("string", "large_string", "string_view"):
            column = ["" if value is None else value for value in column.to_pylist()]
        else:
            series = column.to_pandas(date_as_object=False)
            if missing:
                return series.mask(series.astype(str).str.removesuffix(".0").isin(missing))
            return series
    if missing:
        return [
            "" if str(cell).strip().removesuffix(".0") in missing or cell in missing else cell
            for cell in column
        ]
    return column


@dataclass
class _Evidence:
    """What the pass has seen of one column."""

    kind: str | None
    sample: list = field(default_factory=list)
    marks: MarkEvidence = field(default_factory=MarkEvidence)
    orders: OrderEvidence = field(default_factory=OrderEvidence)
    has_cells: bool = False

    def add(self, cells: list, only_text: bool) -> None:
        if len(self.sample) < _SAMPLE_CELLS:
            self.has_cells = self.has_cells or any(str(cell).strip() for cell in cells)
            filled = (
                c for c in cells if c != "" and not (isinstance(c, str) and means_no_value(c))
            )
            self.sample += islice(filled, _SAMPLE_CELLS - len(self.sample))
            if len(self.sample) == _SAMPLE_CELLS:
                self.kind = self.kind or self.guess()
        texts = cells if only_text else [cell for cell in cells if isinstance(cell, str)]
        if self.kind in (None, "number"):
            self.marks.add(texts)
        if self.kind in (None, "date"):
            self.orders.add(dict.fromkeys(texts))

    def guess(self) -> str:
        counts = Counter(self.sample)
        if counts and all(_ADDRESS.fullmatch(str(cell).strip()) for cell in counts):
            return "text"
        if common_unit(list(counts)):
            return "number"
        numbers = sum(
            count
            for cell, count in counts.items()
            if (looks_numeric(cell) if isinstance(cell, str) else type(cell) in (int, float))
        )
        if 2 * numbers >= len(self.sample):
            return "number"
        dates = sum(count for cell, count in counts.items() if is_date(cell))
        return "date" if 2 * dates > len(self.sample) else "text"


def survey(
    source: Source,
    options: ReadOptions,
    kinds: Mapping[int, str],
    units: Mapping[int, str],
    to_load: bool,
) -> tuple[int, list[ColumnFormat]]:
    """The number of rows, and each column's format. `kinds` and `units` are known, by position."""
    missing = frozenset(options.missing)
    columns = [_Evidence(kinds.get(position)) for position in range(len(source.names))]
    n_rows = 0
    for batch in source.batches():
        n_rows += len(batch.lines)
        if to_load:
            check_cells(max(n_rows, source.stated_rows), len(columns))
        for seen, column in zip(columns, batch.columns, strict=True):
            if isinstance(cells := as_cells(column, missing), list):
                seen.add(cells, source.only_text)
            else:
                seen.has_cells = True
    formats = []
    for position, seen in enumerate(columns):
        kind = seen.kind or seen.guess()
        has_marks = seen.marks.proofs or seen.marks.ambiguous
        if position not in kinds and seen.marks.has_codes and not has_marks:
            kind = "text"
        unit = units.get(position, common_unit(list(dict.fromkeys(seen.sample))))
        formats.append(
            ColumnFormat(kind, POINT, options.thousands, unit, None, missing, seen.has_cells)
        )
    _settle_decimals(source, options, columns, formats)
    _settle_date_orders(source, options, columns, formats)
    return n_rows, formats


def check_cells(n_rows: int, n_columns: int) -> None:
    """Refuse a table that is too large to load whole."""
    if n_rows * n_columns > MAX_TABLE_CELLS:
        raise InputError(
            f"The table has {n_rows:,} or more rows of {n_columns:,} columns, and the limit is "
            f"{MAX_TABLE_CELLS:,} cells. Use a sample of its rows."
        )


def _settle_decimals(
    source: Source, options: ReadOptions, columns: list[_Evidence], formats: list[ColumnFormat]
) -> None:
    numeric = {i: columns[i].marks for i, form in enumerate(formats) if form.kind == "number"}
    mixed = [i for i, marks in numeric.items() if len(marks.proofs) == 2 and not options.decimal]
    leads = dict.fromkeys(mixed, 0)
    for batch in source.batches() if mixed else ():
        for i in mixed:
            leads[i] += comma_lead([c for c in as_cells(batch.columns[i]) if isinstance(c, str)])
    proven = {i: next(iter(marks.proofs)) for i, marks in numeric.items() if marks.proofs}
    proven |= {i: COMMA if lead > 0 else POINT for i, lead in leads.items()}
    votes = set(proven.values())
    for i, marks in numeric.items():
        if options.decimal or i in proven:
            formats[i].decimal = options.decimal or proven[i]
            # One mistyped cell, against the rest of the file, must not turn 1.234 into 1234.
            other = POINT if formats[i].decimal == COMMA else COMMA
            if not options.decimal and other in votes - marks.proofs and other in marks.ambiguous:
                formats[i].refusal = _ambiguous_mark(source.names[i], marks.ambiguous[other])
        elif not marks.ambiguous:
            continue
        elif options.thousands is not None and len(marks.ambiguous) == 1:
            formats[i].decimal = next(iter(marks.ambiguous))  # it is not the thousands mark
        elif len(votes) == 1:
            formats[i].decimal = next(iter(votes))
        elif COMMA in marks.ambiguous or source.separator == ";":
            cell = marks.ambiguous.get(COMMA) or marks.ambiguous[POINT]
            formats[i].refusal = _ambiguous_mark(source.names[i], cell)


def _ambiguous_mark(name: str, cell: str) -> InputError:
    digits = split_unit(cell)[0]
    whole, fraction = digits.replace(",", "").replace(".", ""), digits.replace(",", ".")
    as_whole, as_fraction = ("point", "comma") if COMMA in cell else ("comma", "point")
    return InputError(
        f"In the column {quoted(name)}, nothing in the file says whether {quoted(cell)} is {whole} "
        f"or the fraction {fraction}. Use --decimal {as_whole} for the first or --decimal "
        f'{as_fraction} for the second (in Python: decimal="." or ",").'
    )


def _settle_date_orders(
    source: Source, options: ReadOptions, columns: list[_Evidence], formats: list[ColumnFormat]
) -> None:
    dated = {i: columns[i].orders for i, form in enumerate(formats) if form.kind == "date"}
    votes = {order for orders in dated.values() for order in orders.proofs}
    for i, orders in dated.items():
        try:
            formats[i].date_order = options.date_order or orders.order(source.names[i])
        except InputError as error:
            if len(votes) == 1:
                formats[i].date_order = next(iter(votes))
            else:
                formats[i].refusal = error
