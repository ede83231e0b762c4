"""Typing a table: each column's kind and parser, from all its rows.

A file and a frame both come this way, so the same cells give the same model.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd

from demur.columns.centuries import last_year_around
from demur.columns.clock import CLOCK
from demur.columns.dates import DateColumn, unix_unit
from demur.columns.guess import Guess, are_dates, guess_kind, holds_codes, why_numbers_are_unused
from demur.columns.marks import POINT, Marks
from demur.columns.notation import Notation, blank_out
from demur.columns.numbers import NumberColumn, to_numbers
from demur.columns.survey import Parser, Survey
from demur.columns.text import holds_binary


@dataclass(frozen=True)
class TypedColumn:
    guess: Guess
    is_guessed: bool
    """Or else the user named its kind."""
    cells: pd.Series
    """Numbers and dates in a spelling that has one meaning. Others as they came."""
    parser: Parser | None = None
    comma_lead: int = 0
    """By how many of its cells it speaks for a decimal comma, and not a point."""

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        """For a column with a parser: its values, and the mask of unreadable cells."""
        parser = cast(Parser, self.parser)
        if isinstance(parser, NumberColumn):
            # What is still in other marks than the plain ones did not fit the column's.
            parser = replace(parser, marks=Marks())
        return parser.read(self.cells, strict=True)


def type_columns(
    table: Mapping[str, pd.Series],
    kinds: Mapping[str, str],
    notation: Notation,
    may_be_ids: bool = True,
) -> Iterator[tuple[str, TypedColumn]]:
    """`kinds` are those that the user named. `table` is asked for one column at a time.

    Without `may_be_ids`, no column of numbers is taken for an ID, a counter or dates.
    """
    survey = Survey(notation)
    guesses = {}
    for name in table:
        cells = blank_out(table[name], notation.missing)
        if name in kinds:
            guesses[name] = Guess(kinds[name])
        elif holds_binary(cells):
            guesses[name] = Guess("category", "binary data, which is neither text nor an image")
        else:
            guesses[name] = guess_kind(name, cells, notation.date_order)
        survey.add(name, guesses[name].kind, cells, is_guessed=name not in kinds)
    parsers = survey.parsers()

    for name, guess in guesses.items():
        cells = blank_out(table[name], notation.missing)
        parser = parsers.get(name)
        has_points = isinstance(parser, NumberColumn) and parser.marks.decimal == POINT
        if has_points and survey.may_hold_lists(name):
            guess = guess_kind(name, cells, notation.date_order, commas_are_lists=True)
        column = TypedColumn(guess, name not in kinds, cells)
        if guess.kind == NumberColumn.kind:
            column = replace(column, comma_lead=survey.comma_lead(name))
            column = _as_numbers(column, cast(NumberColumn, parser), notation)
            if may_be_ids and column.is_guessed:
                column = _as_dates_or_ids(column, notation)
        elif guess.kind == DateColumn.kind:
            column = _as_dates(column, cast(DateColumn, parser), notation)
        yield name, column


def _as_numbers(column: TypedColumn, settled: NumberColumn, notation: Notation) -> TypedColumn:
    cells = column.cells
    parser = NumberColumn.learn(settled.name, cells, settled.marks)
    texts = [v for v in cells.tolist() if isinstance(v, str)] if cells.dtype.kind == "O" else []
    if not (column.is_guessed and holds_codes(texts)):
        cells = parser.plain_cells(cells, strict=column.is_guessed or bool(notation.decimal))
    return replace(column, cells=blank_out(cells, notation.missing, parser.unit), parser=parser)


def _as_dates(column: TypedColumn, parser: DateColumn, notation: Notation) -> TypedColumn:
    if unit := unix_unit(to_numbers(column.cells)):
        return replace(column, parser=replace(parser, unit=unit))
    cells = parser.plain_cells(column.cells)
    parser = parser.with_zone_of(cells)
    last_year = notation.last_year or last_year_around(parser.name, parser.read(cells)[0])
    return replace(column, cells=cells, parser=replace(parser, last_year=last_year))


def _as_dates_or_ids(column: TypedColumn, notation: Notation) -> TypedColumn:
    """Bare numbers may be dates, as 20240131 is, or only count the rows."""
    parser = cast(NumberColumn, column.parser)
    values = column.read()[0]
    if not parser.unit and are_dates(parser.name, values):
        dates = DateColumn(parser.name, notation.date_order, notation.last_year, unix_unit(values))
        return replace(column, guess=Guess(DateColumn.kind), parser=dates)
    if parser.unit in (CLOCK, "%"):
        return column
    return replace(column, guess=Guess(parser.kind, why_numbers_are_unused(parser.name, values)))


def type_column(
    name: str, cells: pd.Series, kind: str | None, notation: Notation, may_be_ids: bool = False
) -> TypedColumn:
    kinds = {name: kind} if kind else {}
    return dict(type_columns({name: cells}, kinds, notation, may_be_ids))[name]
