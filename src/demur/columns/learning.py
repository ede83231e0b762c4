"""A model's schema: which of a table's typed columns it uses, and what its training rows show."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
import pandas as pd

from demur.columns.amounts import FEW_VALUES, parse_number, split_bound
from demur.columns.categories import CategoryColumn, count_labels
from demur.columns.frames import is_unnamed, place
from demur.columns.guess import (
    Guess,
    is_named_like_a_date,
    may_be_codes,
    may_be_serial_dates,
)
from demur.columns.notation import Notation
from demur.columns.numbers import NumberColumn, first_bound
from demur.columns.reading import notation_of, with_date_order
from demur.columns.schema import Schema
from demur.columns.survey import Parser
from demur.columns.text import distinct
from demur.columns.typed import TypedColumn, type_columns
from demur.errors import InputError
from demur.notices import warn
from demur.wording import listed, override, quoted


class _CellTypeError(InputError, TypeError):
    """A cell that is a list or a dict; scikit-learn expects a TypeError for it."""


@dataclass(frozen=True)
class TypedTable:
    frame: pd.DataFrame
    """As `as_frame` gives it, with each column's typed cells."""
    columns: Mapping[str, TypedColumn]
    notation: Notation
    index: str | None = None
    """The column that was the frame's index."""

    @classmethod
    def of(cls, frame: pd.DataFrame, kinds: Mapping[str, str], asked: Notation) -> Self:
        if len(frame) == 0:
            raise InputError("The table has no rows.")
        notation = notation_of(frame, asked)
        # Whoever builds an array has chosen its columns already.
        columns = dict(type_columns(dict(frame.items()), kinds, notation, not is_unnamed(frame)))
        typed = pd.DataFrame({name: column.cells for name, column in columns.items()}, copy=False)
        typed.attrs = frame.attrs
        return cls(typed, columns, notation)

    def with_index(self, name: str, column: TypedColumn) -> Self:
        frame = self.frame.copy(deep=False)
        frame[name] = column.cells
        return replace(self, frame=frame, columns={**self.columns, name: column}, index=name)

    @property
    def notation_beside(self) -> Notation:
        """For a column that belongs to this table but came apart, as its target does."""
        numbers = [c for c in self.columns.values() if isinstance(c.parser, NumberColumn)]
        return Notation(comma_lead=sum(column.comma_lead for column in numbers))

    def used_kinds(self, unused: Collection[str] = ()) -> dict[str, str]:
        """The columns that a model should use, and their kinds."""
        guesses = {n: column.guess for n, column in self.columns.items() if n not in unused}
        guesses = {
            n: guess for n, guess in guesses.items() if guess.kind not in ("ignore", "empty")
        }
        kinds = {n: guess.kind for n, guess in guesses.items() if not guess.why_unused}
        # With nothing else to go on, text is what the user means, or failing that an ID.
        kinds = kinds or {name: "text" for name, guess in guesses.items() if guess.like_text}
        is_alone = len(self.columns) == 1
        return kinds or {n: g.kind for n, g in guesses.items() if is_alone or g.kind != "category"}


def learn_schema(
    table: TypedTable,
    training_rows: np.ndarray,
    unused: Mapping[str, str] | None = None,
    min_rows: int = 1,
    may_be_empty: bool = False,
) -> Schema:
    """`unused` are more columns to leave out, and why. A category needs `min_rows` rows."""
    unused = unused or {}
    kinds = table.used_kinds(unused)
    rejected = {n: c.guess for n, c in table.columns.items() if n not in kinds and n not in unused}
    reasons = {name: _why_left_out(name, guess) for name, guess in rejected.items()} | dict(unused)
    left_out = tuple((name, reasons[name]) for name in table.columns if name in reasons)
    if not (kinds or may_be_empty):
        name, why = left_out[0]
        raise InputError(f"No column is left to learn from. {quoted(name)} is left out: {why}.")
    _warn_of_left_out(rejected)
    numeric = [name for name, kind in kinds.items() if kind in ("number", "date")]
    categorical = [name for name, kind in kinds.items() if kind == "category"]
    return Schema(
        names=tuple(table.columns),
        numeric=tuple(_learn_numeric(table, name, training_rows) for name in numeric),
        categorical=tuple(_learn_category(table, n, training_rows, min_rows) for n in categorical),
        left_out=left_out,
        unnamed=is_unnamed(table.frame),
        others=tuple((n, k) for n, k in kinds.items() if k not in ("number", "date", "category")),
        missing=table.notation.missing,
        not_missing=table.notation.not_missing,
        index=table.index,
    )


def _kind_if_kept(guess: Guess) -> str:
    return "text" if guess.like_text else guess.kind


def _why_left_out(name: str, guess: Guess) -> str:
    if guess.kind == "ignore":
        return "as asked"
    if guess.kind == "empty":
        return "it has no values"
    return f"{guess.why_unused}; keep it with {override(name, _kind_if_kept(guess))}"


def _warn_of_left_out(guesses: Mapping[str, Guess]) -> None:
    """One warning for each reason."""
    groups: dict[tuple[str, str], list[str]] = {}
    for name, guess in guesses.items():
        groups.setdefault((_kind_if_kept(guess), guess.why_unused), []).append(name)
    for (kind, why), names in groups.items():
        if kind == "empty":
            advice = f"Confirm it with {override(names[0], 'ignore')}"
            warn(f"Left out {listed(names, 50)} (it has no values). {advice}.")
        elif kind != "ignore":
            advice = f"Keep a column with {override(names[0], kind)}, or confirm it with --ignore"
            warn(f"Left out {listed(names, 50)} ({why}). {advice}.")


def _learn_category(
    table: TypedTable, name: str, training_rows: np.ndarray, min_rows: int
) -> CategoryColumn:
    typed = table.columns[name]
    cells = typed.cells.iloc[training_rows]
    column = CategoryColumn.learn(name, cells, table.notation.not_missing, min_rows)
    labels = list(count_labels(cells))
    # A few bands, such as 18-25, lose next to nothing as categories.
    has_numbers = any(parse_number(label) is not None for label in labels)
    if typed.guess.like_quantities and (len(labels) > FEW_VALUES or has_numbers):
        warn(
            f"The column {quoted(name)} looks like numbers "
            f"but is used as categories, in no order. Confirm it with "
            f"{override(name, 'category')}, or spell it as plain numbers and use --number.",
            example=f"It holds {listed(labels, 3)}.",
        )
    return column


def _learn_numeric(table: TypedTable, name: str, training_rows: np.ndarray) -> Parser:
    typed = table.columns[name]
    values, unreadable = typed.read()
    if unreadable.any():
        raise _unreadable_error(table.frame, name, typed.guess.kind, np.flatnonzero(unreadable))
    is_guessed = typed.is_guessed and not is_unnamed(table.frame)
    parser = with_precision(cast(Parser, typed.parser), values[training_rows])
    if isinstance(parser, NumberColumn):
        _advise_on_numbers(parser, typed.cells, values, is_guessed)
        return parser
    if is_guessed and parser.unit and not is_named_like_a_date(name):
        warn(
            f"The column {quoted(name)} is taken for Unix time stamps. "
            f"If it holds plain numbers, use {override(name, 'number')}."
        )
    return with_date_order(parser, table.frame)


def with_precision(parser: Parser, training_values: np.ndarray) -> Parser:
    """`parser`, knowing how many places its values need when they are shown."""
    known = np.sort(training_values[~np.isnan(training_values)])
    if len(known) == 0:
        return parser
    parser = replace(parser, whole=bool(np.array_equal(known, np.round(known))))
    spread = float(known[len(known) * 9 // 10]) - float(known[len(known) // 10])
    if isinstance(parser, NumberColumn) and 0 < spread < math.inf:
        return replace(parser, decimals=max(1 - math.floor(math.log10(spread)), 0))
    return parser


def _advise_on_numbers(
    parser: NumberColumn, cells: pd.Series, values: np.ndarray, is_guessed: bool
) -> None:
    name = parser.name
    if parser.has_bounds and (bound := first_bound(distinct(cells)[1])):
        warn(
            f"In the column {quoted(name)}, a bound is read as its number. For labels instead, "
            f"use {override(name, 'category')}.",
            example=f"So {quoted(bound)} is read as {split_bound(bound)[0]}.",
        )
    if is_guessed and (is_named_like_a_date(name) or may_be_serial_dates(name, values)):
        warn(
            f"The column {quoted(name)} is named like a date but holds plain numbers, so "
            "later rows may all be flagged. Spell it as in 2024-01-31, leave it out with "
            f"--ignore, or confirm it with {override(name, 'number')}."
        )
    elif is_guessed and may_be_codes(name, values):
        warn(
            f"The column {quoted(name)} is named like a code but is used as a quantity. Use "
            f"{override(name, 'category')} for labels, or confirm it with --number."
        )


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
