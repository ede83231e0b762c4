"""A first pass over the whole file, which settles how each column's text is to be parsed.

Deciding from counts over all rows means that no value depends on their order, or on a batch's end.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from demur.encoding.schema import NumberColumn
from demur.encoding.schema.date_order import OrderEvidence
from demur.encoding.schema.dates import is_date
from demur.encoding.schema.numbers import (
    are_codes,
    common_unit,
    is_list,
    parse_number,
    split_bound,
    split_unit,
)
from demur.encoding.schema.text import MISSING_TEXT, even_sample, option_hint, quoted
from demur.errors import InputError
from demur.io.tables.formats import ColumnFormat, as_cells
from demur.io.tables.mark_evidence import MarkEvidence
from demur.io.tables.marks import COMMA, POINT, NumberFormat, Percent, looks_numeric, parse_quickly
from demur.io.tables.options import ReadOptions
from demur.io.tables.sources import Source
from demur.limits import MAX_TABLE_CELLS

_SAMPLE_CELLS = 200
# 192.168.100.200 is not a number with thousands points.
_ADDRESS = re.compile(r"[12]?\d?\d(\.[12]?\d?\d){3}")
# 007, or more digits than a float holds.
_CODE = re.compile(r"\n *(?:0+[1-9][0-9]*|[0-9]{16,}) *(?=\n)")
_SETTLE = 'Settle it with --decimal comma or --decimal point (in Python: decimal="," or ".").'
_IF_LABELS = "If it holds labels, use --category; if numbers, confirm it with --number."
_WORDS_FOR_MISSING = MISSING_TEXT - {"", "?"}


@dataclass
class _Evidence:
    """What the pass has seen of one column."""

    kind: str | None  # if it is known beforehand
    n_plain: int = 0  # numbers that need no thought
    n_other: int = 0
    others: Counter = field(default_factory=Counter)  # a sample of the latter, with their counts
    n_codes: int = 0
    missing_words: set[str] = field(default_factory=set)
    marks: MarkEvidence = field(default_factory=MarkEvidence)
    orders: OrderEvidence = field(default_factory=OrderEvidence)
    only_lists: bool = True  # every cell with a comma may be a list, such as 4,1
    only_rising_lists: bool = True
    has_cells: bool = False
    has_percents: bool = False

    def add(self, cells: list, only_text: bool, is_sampled: bool) -> None:
        self.has_cells = self.has_cells or any(str(cell).strip() for cell in cells)
        texts = cells if only_text else [cell for cell in cells if type(cell) is str]
        self.has_percents |= not only_text and any(type(cell) is Percent for cell in cells)
        are_plain = is_sampled and self._count(cells)
        if self.kind in (None, "number"):
            self.marks.add(texts)
        if self.kind is None and self.n_codes < 2:
            self.n_codes += len(list(islice(_CODE.finditer("\n".join(["", *texts, ""])), 2)))
        if self.kind is None and self.only_lists and COMMA in "".join(texts):
            self.only_lists = all(is_list(text, in_order=False) for text in texts if COMMA in text)
            self.only_rising_lists &= all(is_list(text) for text in texts if COMMA in text)
        if self.kind == "date" or (not (self.kind or are_plain) and any(map(is_date, self.others))):
            self.orders.add(texts)

    def _count(self, cells: list) -> bool:
        """Add to the counts and the sample, and say whether all cells were plain numbers."""
        for mark in (POINT, COMMA):
            if (numbers := parse_quickly(cells, mark)) is not None:
                self.n_plain += int(np.sum(~np.isnan(numbers)))
                return True
        for cell, count in Counter(cells).items():
            spelled = cell.replace(COMMA, POINT) if isinstance(cell, str) else cell
            if (number := None if isinstance(cell, bool) else parse_number(spelled)) is None:
                self.n_other += count
                self.others[cell] += count
            elif not math.isnan(number):
                self.n_plain += count
            elif cell in _WORDS_FOR_MISSING:
                self.missing_words.add(cell)
        sample = even_sample(self.others, _SAMPLE_CELLS)
        self.others = Counter({cell: self.others[cell] for cell in sample})
        return False

    def guess(self, date_order: str | None) -> str:
        n_cells = self.n_plain + self.n_other
        has_marks = self.marks.proofs.total() or self.marks.examples
        if are_codes(self.n_codes, n_cells) and not has_marks:
            return "text"
        if not self.others or common_unit(self.others):
            return "number"
        if not self.n_plain and all(_ADDRESS.fullmatch(str(cell).strip()) for cell in self.others):
            return "text"
        weight = self.n_other / self.others.total()
        texts = {cell: count for cell, count in self.others.items() if isinstance(cell, str)}
        n_spelled = sum(n for text, n in texts.items() if looks_numeric(split_bound(text)[0]))
        if 2 * (self.n_plain + weight * n_spelled) >= n_cells:
            return "number"
        n_dates = sum(count for cell, count in self.others.items() if is_date(cell, date_order))
        return "date" if 2 * weight * n_dates > n_cells else "text"

    def may_hold_lists(self, in_order: bool) -> bool:
        """Whether all the commas may stand between answers to one question, as in 1,4."""
        has_commas_only = self.marks.proofs[COMMA] > 0 and not self.marks.proofs[POINT]
        only_lists = self.only_rising_lists if in_order else self.only_lists
        return self.kind is None and has_commas_only and only_lists


def survey(
    source: Source,
    options: ReadOptions,
    kinds: Mapping[int, str],
    learnt: Mapping[int, NumberColumn],
    needed: Collection[int] | None,
    target: int | None,
) -> tuple[int, list[ColumnFormat]]:
    """The number of rows, and each column's format.

    Args:
        source: It is read through, and gets a warning for each thing that was assumed.
        options: What the user says.
        kinds: Those that are known already. Here and below, columns go by position.
        learnt: What a model knows of its numbers and dates.
        needed: The columns that a model reads; the others have no say. None to load them all.
        target: The column to predict.
    """
    columns = [
        _Evidence(kinds.get(i) if needed is None or i in needed else "text")
        for i in range(len(source.names))
    ]
    sampled = [
        i not in learnt and (seen.kind != "text" or i == target) for i, seen in enumerate(columns)
    ]
    n_rows = 0
    for batch in source.batches():
        n_rows += len(batch.lines)
        if needed is None:
            check_cells(max(n_rows, source.stated_rows), len(columns))
        for seen, column, is_sampled in zip(columns, batch.columns, sampled, strict=True):
            if isinstance(cells := as_cells(column, tuple(options.missing)), list):
                seen.add(cells, source.only_text, is_sampled)
            else:
                seen.has_cells = True
    formats = []
    for i, seen in enumerate(columns):
        numbers = NumberFormat(
            POINT, options.thousands, learnt[i].unit if i in learnt else common_unit(seen.others)
        )
        numbers.either_mark = seen.kind == "number" and not options.decimal
        form = ColumnFormat(seen.kind or seen.guess(options.date_order), numbers)
        form.missing, form.not_missing = tuple(options.missing), tuple(options.not_missing)
        form.has_cells = seen.has_cells
        if i in learnt and seen.has_percents and not numbers.unit:
            numbers.stored_percents = True
            if not learnt[i].holds_fractions:
                _warn(source, i, "is shown in per cent, unlike in training: 50% is read as 0.5.")
        if form.kind == "text":
            _check_missing_words(source, i, seen, options, i == target)
        formats.append(form)
    _settle_decimals(source, options, columns, formats, learnt)
    _settle_dates(source, options, columns, formats, learnt)
    return n_rows, formats


def check_cells(n_rows: int, n_columns: int) -> None:
    """Refuse a table that is too large to load whole."""
    if n_rows * n_columns > MAX_TABLE_CELLS:
        raise InputError(
            f"The table has {n_rows:,} or more rows of {n_columns:,} columns, and the limit is "
            f"{MAX_TABLE_CELLS:,} cells. Use a sample of its rows."
        )


def _warn(source: Source, index: int, what: str) -> None:
    source.warnings[f"{index} {what}"] = f"The column {quoted(source.names[index])} {what}"


def _check_missing_words(
    source: Source, index: int, seen: _Evidence, options: ReadOptions, is_target: bool
) -> None:
    """NA may be North America. That matters in a target, and is likely among codes such as EU."""
    words = seen.missing_words.difference(options.not_missing)
    among_codes = all(re.fullmatch("[A-Z]{2,5}", str(cell)) for cell in seen.others)
    if seen.others and words and (is_target or ("NA" in words and among_codes)):
        word = "NA" if "NA" in words else min(words)
        _warn(
            source,
            index,
            f"holds {quoted(word)}, which is read as a missing value. If it is a label, use "
            f"{option_hint('not-missing', word)}; if not, confirm it with --missing {word}.",
        )


def _settle_decimals(
    source: Source,
    options: ReadOptions,
    columns: list[_Evidence],
    formats: list[ColumnFormat],
    learnt: Mapping[int, NumberColumn],
) -> None:
    numeric = {i: columns[i].marks for i, form in enumerate(formats) if form.kind == "number"}
    if options.decimal:
        for i in numeric:
            formats[i].numbers.decimal = options.decimal
        return
    lists = {i for i in numeric if columns[i].may_hold_lists(in_order=True)}
    lead = sum(marks.comma_lead for i, marks in numeric.items() if i not in lists)
    if lead < 0 or (lead <= 1 and source.separator == ","):
        # Their cells with commas stay text, so they become categories or are refused by line.
        numeric = {i: marks for i, marks in numeric.items() if i not in lists}
    leads = [marks.comma_lead for marks in numeric.values()]
    is_divided = min(leads, default=0) <= -2 and max(leads) >= 2
    lead = 0 if is_divided else sum(leads)
    for i, marks in numeric.items():
        mark, examples = marks.decimal(lead, source.separator), marks.examples
        if len(examples) == 1 and not marks.proofs.total() and options.thousands is not None:
            [mark] = examples  # it is not the thousands mark
        elif mark is None and len(examples) == 1 and i in learnt and learnt[i].whole:
            mark = COMMA if POINT in examples else POINT  # whole numbers have no fractions
        elif mark is None:
            cell = examples.get(COMMA) or examples[POINT]
            formats[i].refusal = _ambiguous_mark(source.names[i], cell)
        elif mark == COMMA and POINT in examples and marks.is_thin(max(lead, marks.comma_lead)):
            cell = quoted(examples[POINT])
            _warn(
                source, i, f"is read with {cell} in the thousands, which few cells prove. {_SETTLE}"
            )
        elif lead < marks.comma_lead and columns[i].may_hold_lists(in_order=False):
            _warn(source, i, f"is read with decimal commas, unlike others. {_IF_LABELS}")
        formats[i].numbers.decimal = mark or POINT


def _ambiguous_mark(name: str, cell: str) -> InputError:
    digits = split_unit(cell)[0]
    whole, fraction = digits.replace(",", "").replace(".", ""), digits.replace(",", ".")
    as_whole, as_fraction = ("point", "comma") if COMMA in cell else ("comma", "point")
    return InputError(
        f"In the column {quoted(name)}, the file does not settle whether {quoted(cell)} is {whole} "
        f"or the fraction {fraction}. Use --decimal {as_whole} for the first or --decimal "
        f'{as_fraction} for the second (in Python: decimal="." or ",").'
    )


def _settle_dates(
    source: Source,
    options: ReadOptions,
    columns: list[_Evidence],
    formats: list[ColumnFormat],
    learnt: Mapping[int, NumberColumn],
) -> None:
    dated = {i: columns[i].orders for i, form in enumerate(formats) if form.kind == "date"}
    proofs = sum((orders.proofs for orders in dated.values()), Counter[str]())
    for i, orders in dated.items():
        name, form = source.names[i], formats[i]
        known = learnt.get(i, NumberColumn(name))
        form.last_year = options.last_year or known.last_year
        try:
            form.date_order = options.date_order or orders.order(name, proofs, known.date_order)
        except InputError as error:
            form.refusal = error
        source.warnings |= {notice: notice for notice in orders.notices(name, form.last_year)}
