"""What `read_table` hands on with a frame, so that a model fitted on it reads new rows alike."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import pandas as pd

from demur.columns.dates import DateColumn
from demur.columns.notation import Notation
from demur.columns.survey import Parser

_KEY = "demur"


class _Table(pd.DataFrame):
    """A frame that keeps what was handed on through a merge or a concat, where pandas drops it."""

    @property
    def _constructor(self) -> type["_Table"]:
        return _Table

    def __finalize__(self, other: Any, method: str | None = None, **options: Any) -> Self:
        super().__finalize__(other, method, **options)
        if method in ("merge", "concat"):
            sources = [other.left, other.right] if method == "merge" else other.objs
            for source in sources:
                self.attrs.update(source.attrs | self.attrs)
        return self


def hand_on(frame: pd.DataFrame, notation: Notation, parsers: Iterable[Parser]) -> pd.DataFrame:
    told = {
        "missing": notation.missing,
        "not_missing": notation.not_missing,
        "last_year": notation.last_year,
    }
    if any(told.values()):
        frame = _Table(frame)
    orders = {p.name: p.date_order for p in parsers if isinstance(p, DateColumn) and p.date_order}
    if any(told.values()) or orders:
        frame.attrs[_KEY] = told | {"date_orders": orders}
    return frame


def notation_of(frame: pd.DataFrame, asked: Notation) -> Notation:
    """What the user has `asked`, and what came with the frame."""
    known = frame.attrs.get(_KEY, {})
    notation = asked.with_words(known.get("missing", ()), known.get("not_missing", ()))
    return replace(notation, last_year=asked.last_year or known.get("last_year"))


def with_date_order(parser: Parser, frame: pd.DataFrame) -> Parser:
    """A parser of time stamps, with the order that they had in their file."""
    if not isinstance(parser, DateColumn) or parser.date_order:
        return parser
    orders = frame.attrs.get(_KEY, {}).get("date_orders", {})
    return replace(parser, date_order=orders.get(parser.name))
