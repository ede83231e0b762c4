"""Learning each column from its training cells, and saying what that loses."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from demur.encoding.schema.clock import CLOCK, lacks_seconds
from demur.encoding.schema.columns import CategoryColumn, NumberColumn
from demur.encoding.schema.conventions import Conventions, blank_out
from demur.encoding.schema.date_order import OrderEvidence
from demur.encoding.schema.frames import place
from demur.encoding.schema.guess import (
    Guess,
    are_dates,
    fill_value,
    guess_kind,
    is_named_like_a_date,
    may_be_codes,
    unix_unit,
    why_numbers_are_unused,
)
from demur.encoding.schema.numbers import (
    FEW_VALUES,
    column_unit,
    parse_number,
    split_bound,
    to_numbers,
)
from demur.encoding.schema.text import distinct, listed, option_hint, override, quoted
from demur.errors import InputError


class _CellTypeError(InputError, TypeError):
    """A cell that is a list or a dict; scikit-learn expects a TypeError for it."""


@dataclass(frozen=True)
class Learnt:
    """One column, and why a model should not use it, if so."""

    kind: str
    column: NumberColumn | CategoryColumn | None = None
    why_unused: str = ""

    def explain(self, name: str) -> str:
        if self.kind in ("ignore", "empty"):
            return self.why_unused
        return f"{self.why_unused}; keep it with {override(name, self.kind)}"


class ColumnLearner:
    """Guesses kinds from all the rows of `frame`, and learns from its `training_rows`."""

    def __init__(
        self, frame: pd.DataFrame, training_rows: np.ndarray, date_order: str | None
    ) -> None:
        self._frame, self._training_rows, self._date_order = frame, training_rows, date_order
        self._conventions = Conventions.of(frame)
        self.notices: list[str] = []

    def learn(self, name: str, kind: str | None) -> Learnt:
        cells = blank_out(self._frame[name], self._conventions.missing)
        guess = Guess(kind) if kind else guess_kind(name, cells, self._date_order)
        if guess.kind in ("ignore", "empty"):
            return Learnt(guess.kind, None, "as asked" if kind else "it has no values")
        if guess.kind == "category":
            return self._category(name, cells, guess)
        # Whoever builds an array has chosen its columns already.
        may_guess = kind is None and "unnamed" not in self._frame.attrs
        kind = guess.kind
        column = self._dates(name, cells) if kind == "date" else self._numbers(name, cells)
        cells = blank_out(cells, self._conventions.missing if column.unit else (), column.unit)
        values, unreadable = column.read(cells)
        if may_guess and kind == "number" and not column.unit and are_dates(name, values):
            kind, column = "date", self._dates(name, cells)
            values, unreadable = column.read(cells)
        if unreadable.any():
            raise _unreadable_error(self._frame, name, kind, np.flatnonzero(unreadable))
        may_count = may_guess and kind == "number" and column.unit not in (CLOCK, "%")
        why = why_numbers_are_unused(name, values) if may_count else ""
        if not why:
            self.notices += _number_notices(column, values, may_guess)
        return Learnt(kind, _with_precision(column, values[self._training_rows]), why)

    def _category(self, name: str, cells: pd.Series, guess: Guess) -> Learnt:
        if guess.like_text:
            return Learnt("text", None, guess.why_unused)
        if guess.why_unused and self._frame.shape[1] > 1:
            return Learnt("category", None, guess.why_unused)
        training = cells.iloc[self._training_rows]
        column = CategoryColumn.learn(name, training, self._conventions.not_missing)
        # A few bands, such as 18-25, lose next to nothing as categories.
        if guess.like_quantities and (
            len(column.categories) > FEW_VALUES
            or any(parse_number(label) is not None for label in column.categories)
        ):
            self.notices.append(
                f"The column {quoted(name)} looks like numbers ({listed(column.categories, 3)}) "
                f"but is used as categories, in no order. Confirm it with "
                f"{override(name, 'category')}, or spell it as plain numbers and use --number."
            )
        return Learnt("category", column)

    def _dates(self, name: str, cells: pd.Series) -> NumberColumn:
        order = self._date_order or self._conventions.date_orders.get(name)
        last_year = self._conventions.last_year
        if cells.dtype.kind == "O":
            evidence = OrderEvidence()
            evidence.add(cells.to_numpy())
            order = order or evidence.order(name)
            self.notices += evidence.notices(name, last_year)
        return NumberColumn(name, True, order, unix_unit(to_numbers(cells)[0]), last_year=last_year)

    def _numbers(self, name: str, cells: pd.Series) -> NumberColumn:
        unit, values = column_unit(cells), distinct(cells)[1] if cells.dtype.kind == "O" else []
        if unit == CLOCK:
            check_clock_spellings(name, values)
        bound = min((v for v in values if isinstance(v, str) and split_bound(v)[1]), default=None)
        if bound is not None:
            self.notices.append(
                f"In the column {quoted(name)}, a bound such as {quoted(bound)} is read as "
                f"{split_bound(bound)[0]}. For labels instead, use {override(name, 'category')}."
            )
        return NumberColumn(name, unit=unit, has_bounds=bound is not None)


def left_out_notices(unused: Mapping[str, Learnt]) -> list[str]:
    """One notice for each reason."""
    groups: dict[tuple[str, str], list[str]] = {}
    for name, learnt in unused.items():
        if learnt.kind != "ignore":
            groups.setdefault((learnt.kind, learnt.why_unused), []).append(name)
    notices = []
    for (kind, why), names in groups.items():
        advice = f"Confirm it with {override(names[0], 'ignore')}"
        if kind != "empty":
            advice = f"Keep a column with {override(names[0], kind)}, or confirm it with --ignore"
        notices.append(f"Left out {listed(names, 50)} ({why}). {advice}.")
    return notices


def check_clock_spellings(name: str, values: list) -> None:
    """Refuse 59:30 beside 1:02:10, as in race results: it would be read as 59 hours."""
    short = max(filter(lacks_seconds, values), key=lambda v: int(v.split(":")[0]), default="0:00")
    long = min((text for text in map(str, values) if text.count(":") == 2), default=None)
    if long is not None and int(short.split(":")[0]) > 24:
        raise InputError(
            f"The column {quoted(name)} has {quoted(short)} beside {quoted(long)}, so the first "
            "may be hours or minutes. Spell them all as hours:minutes:seconds."
        )


def _with_precision(column: NumberColumn, training_values: np.ndarray) -> NumberColumn:
    """`column`, knowing how many places its values need when they are shown."""
    known = np.sort(training_values[~np.isnan(training_values)])
    if len(known) == 0:
        return column
    spread = float(known[len(known) * 9 // 10]) - float(known[len(known) // 10])
    decimals = 1 - math.floor(math.log10(spread)) if 0 < spread < math.inf else 0
    whole = bool(np.array_equal(known, np.round(known)))
    return replace(column, whole=whole, decimals=max(decimals, 0))


def _number_notices(column: NumberColumn, values: np.ndarray, is_guessed: bool) -> list[str]:
    """What the user should hear about a column of numbers or dates that is kept."""
    name = column.name
    if not column.is_date:
        notices = fill_value_notices(f"The column {quoted(name)}", values)
        if is_guessed and is_named_like_a_date(name):
            notices.append(
                f"The column {quoted(name)} is named like a date but holds plain numbers, so "
                "later rows may all be flagged. Spell it as in 2024-01-31, leave it out with "
                f"--ignore, or confirm it with {override(name, 'number')}."
            )
        elif is_guessed and may_be_codes(name, values):
            notices.append(
                f"The column {quoted(name)} is named like a code but is used as a quantity. Use "
                f"{override(name, 'category')} for labels, or confirm it with --number."
            )
        return notices
    if is_guessed and column.unit and not is_named_like_a_date(name):
        return [
            f"The column {quoted(name)} is taken for Unix time stamps. "
            f"If it holds plain numbers, use {override(name, 'number')}."
        ]
    return []


def fill_value_notices(subject: str, values: np.ndarray) -> list[str]:
    if not (fill := fill_value(values)):
        return []
    return [
        f"{subject} holds {fill}, far from its other values. If that stands for "
        f"a missing value, read the file with {option_hint('missing', fill)}."
    ]


def _unreadable_error(frame: pd.DataFrame, name: str, kind: str, rows: np.ndarray) -> InputError:
    """The refusal of a training column whose `rows` are not of its `kind`."""
    cell = frame[name].iloc[rows[0]]
    where = f"{place(frame, rows[0])}, column {quoted(name)}: {quoted(cell)}"
    if isinstance(cell, list | dict | set | np.ndarray):
        return _CellTypeError(f"{where}. The argument must be a table of strings and numbers.")
    more = f" (nor are {len(rows) - 1:,} more cells)" if len(rows) > 1 else ""
    if "inf" in str(cell).lower() and len(str(cell)) < 12:
        return InputError(f"{where} is not a finite number{more}. Correct it or leave it blank.")
    return InputError(
        f"{where} is not a {kind}{more}. Correct it, leave it blank, or name it with --missing. "
        f"If the column holds labels, use {override(name, 'category')}."
    )
