"""A table's columns as a model understands them."""

import math
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from demur.encoding.schema.columns import CategoryColumn, NumberColumn
from demur.encoding.schema.dates import OrderEvidence, check_order
from demur.encoding.schema.frames import as_frame, is_unnamed, place
from demur.encoding.schema.guess import (
    Guess,
    guess_kind,
    why_dates_are_unused,
    why_numbers_are_unused,
)
from demur.encoding.schema.numbers import common_unit
from demur.encoding.schema.text import distinct, listed, match_names, override, quoted
from demur.errors import InputError

KINDS = ("number", "category", "date", "ignore")


class _CellTypeError(InputError, TypeError):
    """A cell that is a list or a dict; scikit-learn expects a TypeError for it."""


@dataclass
class Cells:
    """A table read by a schema."""

    numbers: np.ndarray  # float64 [N, numeric columns]; NaN if missing or unreadable, else finite
    codes: np.ndarray  # int64 [N, categorical columns]; a category's index, MISSING or UNSEEN
    unreadable: dict[int, list[tuple[str, str]]]  # row -> [(column name, cell text)]
    unseen: dict[tuple[int, int], str]  # (row, index in Schema.categorical) -> cell text
    others: dict[str, pd.Series] = field(default_factory=dict)  # as they were given


@dataclass(frozen=True)
class Schema:
    """Which columns a model reads, and as what."""

    names: tuple[str, ...]
    numeric: tuple[NumberColumn, ...]
    categorical: tuple[CategoryColumn, ...]
    left_out: tuple[tuple[str, str], ...] = ()  # (name, why)
    unnamed: bool = False
    others: tuple[tuple[str, str], ...] = ()  # (name, kind) of columns that their block parses

    @property
    def used(self) -> tuple[str, ...]:
        """The columns that the model needs, in the user's order."""
        unused = dict(self.left_out)
        return tuple(name for name in self.names if name not in unused)

    @classmethod
    def infer(
        cls,
        frame: pd.DataFrame,
        training_rows: np.ndarray,
        kinds: Mapping[str, str] | None = None,
        date_order: str | None = None,
        more_kinds: Collection[str] = (),
    ) -> "Schema":
        """Guess each column's kind from all of `frame`, and learn from its `training_rows`."""
        frame = as_frame(frame)
        check_order(date_order)
        if len(frame) == 0:
            raise InputError("The table has no rows.")
        names = tuple(frame.columns)
        given = resolve_kinds(kinds, names, more_kinds)
        others = {name: kind for name, kind in given.items() if kind not in KINDS}
        columns: dict[str, NumberColumn | CategoryColumn] = {}
        left_out: dict[str, str] = {}
        counters: dict[str, NumberColumn] = {}
        for name, cells in frame.drop(columns=list(others)).items():
            guess = Guess(given[name]) if name in given else guess_kind(name, cells)
            if guess.kind in ("ignore", "empty"):
                left_out[name] = "as asked" if guess.kind == "ignore" else "it has no values"
                continue
            why = guess.why_unused if len(names) > 1 else ""
            if guess.kind != "category":
                column, values = _learn_numbers(frame, name, guess.kind, training_rows, date_order)
                if name not in given and not _is_unnamed_number(frame, column):
                    why = (
                        why_dates_are_unused(values)
                        if column.is_date
                        else why_numbers_are_unused(name, values)
                    )
                (counters if why else columns)[name] = column
            elif not why:
                columns[name] = CategoryColumn.learn(name, cells.iloc[training_rows])
            if why:
                left_out[name] = f"{why}; keep it with {override(name, guess.kind)}"
        if not columns:
            # With nothing else to go on, a counter or a time stamp is what the user means.
            columns.update(counters)
        if not (columns or others):
            name, why = next(iter(left_out.items()))
            raise InputError(f"No column is left to learn from. {quoted(name)} is left out: {why}.")
        return cls(
            names,
            tuple(column for column in columns.values() if isinstance(column, NumberColumn)),
            tuple(column for column in columns.values() if isinstance(column, CategoryColumn)),
            tuple(item for item in left_out.items() if item[0] not in columns),
            is_unnamed(frame),
            tuple(others.items()),
        )

    def read(self, X: Any) -> Cells:
        """The cells of the needed columns. Each row is read on its own."""
        frame = as_frame(X)
        position = dict(
            zip(self.used, self.locate(list(frame.columns), is_unnamed(frame)), strict=True)
        )
        cells = Cells(
            np.empty((len(frame), len(self.numeric))),
            np.empty((len(frame), len(self.categorical)), dtype=np.int64),
            {},
            {},
        )
        labels = list(frame.columns)
        for index, column in enumerate(self.numeric):
            source = frame[labels[position[column.name]]]
            cells.numbers[:, index], unreadable = column.read(source)
            if unreadable.any():
                rows = np.flatnonzero(unreadable)
                for row, value in zip(rows.tolist(), source.iloc[rows], strict=True):
                    cells.unreadable.setdefault(row, []).append((column.name, str(value).strip()))
        for index, category in enumerate(self.categorical):
            cells.codes[:, index], unseen = category.read(frame[labels[position[category.name]]])
            cells.unseen.update({(row, index): text for row, text in unseen.items()})
        cells.others = {name: frame[labels[position[name]]] for name, _ in self.others}
        return cells

    def describe(self) -> list[tuple[str, str, str]]:
        """(column, kind, detail) for every input column."""
        rows = {name: ("left out", why) for name, why in self.left_out}
        rows |= {name: (kind, "") for name, kind in self.others}
        for column in self.numeric:
            if column.is_date:
                kind, details = "date", ["used as a number of days", column.date_order]
            else:
                kind, details = "number", ["whole numbers" if column.whole else ""]
                details.append(column.unit and f"in {column.unit}")
            rows[column.name] = (kind, ", ".join(filter(None, details)))
        for category in self.categorical:
            rows[category.name] = ("category", listed(category.categories, 4))
        return [(name, *rows[name]) for name in self.names]

    def to_json(self) -> dict[str, Any]:
        """The schema as plain JSON values."""
        return {
            "names": list(self.names),
            "numeric": [asdict(column) for column in self.numeric],
            "categorical": [
                {"name": c.name, "categories": list(c.categories), "values": c.values}
                for c in self.categorical
            ],
            "left_out": [list(item) for item in self.left_out],
            "unnamed": self.unnamed,
            "others": [list(item) for item in self.others],
        }

    @classmethod
    def from_json(cls, state: Mapping[str, Any]) -> "Schema":
        """The inverse of `to_json`."""
        schema = cls(
            tuple(state["names"]),
            tuple(NumberColumn(**column) for column in state["numeric"]),
            tuple(
                CategoryColumn(column["name"], tuple(column["categories"]), column["values"])
                for column in state["categorical"]
            ),
            tuple((name, why) for name, why in state["left_out"]),
            state["unnamed"],
            tuple((name, kind) for name, kind in state["others"]),
        )
        described = [c.name for c in schema.numeric] + [c.name for c in schema.categorical]
        if sorted([*described, *dict(schema.others)]) != sorted(schema.used):
            raise InputError("The stored description of the columns contradicts itself.")
        return schema

    def locate(self, offered: list[str], by_position: bool = False) -> list[int]:
        """The position of each used column among a table's `offered` names."""
        unknown_names = self.unnamed and set(offered).isdisjoint(self.names)
        if not (by_position or unknown_names):
            return match_names(self.used, offered, known=self.names)
        if len(offered) != len(self.names):
            raise InputError(
                f"X has {len(offered)} features, but demur is expecting {len(self.names)} "
                "features as input. Without names, columns are matched by position."
            )
        return match_names(self.used, self.names)


def _is_unnamed_number(frame: pd.DataFrame, column: NumberColumn) -> bool:
    """Whoever builds an array has chosen its columns already."""
    return not column.is_date and "unnamed" in frame.attrs


def resolve_kinds(
    kinds: Mapping[Any, str] | None, names: tuple[str, ...], more_kinds: Collection[str] = ()
) -> dict[str, str]:
    """`kinds` under the table's own spelling of each name. A whole number is a position."""
    resolved = {}
    for key, kind in (kinds or {}).items():
        if kind not in (*KINDS, *more_kinds):
            raise InputError(
                f"The kind of {quoted(key)} must be one of {listed(KINDS)}, not {quoted(kind)}."
            )
        by_position = isinstance(key, int) and str(key) not in names and 0 <= key < len(names)
        resolved[names[key if by_position else match_names([str(key)], names)[0]]] = kind
    return resolved


def _learn_numbers(
    frame: pd.DataFrame, name: str, kind: str, training_rows: np.ndarray, date_order: str | None
) -> tuple[NumberColumn, np.ndarray]:
    cells = frame[name]
    column = NumberColumn(name, is_date=kind == "date")
    if cells.dtype.kind not in "fiubmM":
        texts = distinct(cells)[1]
        if column.is_date and date_order is None:
            evidence = OrderEvidence()
            evidence.add(texts)
            date_order = evidence.order(name)
        column = replace(column, unit="" if column.is_date else common_unit(texts))
    column = replace(column, date_order=date_order if column.is_date else None)
    values, unreadable = column.read(cells)
    if unreadable.any():
        raise unreadable_error(frame, name, kind, np.flatnonzero(unreadable))
    known = values[training_rows]
    known = known[~np.isnan(known)]
    if len(known) == 0:
        return column, values
    sample = np.sort(known[:: -(-len(known) // 10_000)])
    spread = float(sample[len(sample) * 9 // 10]) - float(sample[len(sample) // 10])
    decimals = 1 - math.floor(math.log10(spread)) if 0 < spread < math.inf else 0
    whole = bool(np.array_equal(known, np.round(known)))
    return replace(column, whole=whole, decimals=max(decimals, 0)), values


def unreadable_error(frame: pd.DataFrame, name: str, kind: str, rows: np.ndarray) -> InputError:
    """The refusal of a training column whose `rows` are not of its `kind`."""
    cell = frame[name].iloc[rows[0]]
    where = f"{place(frame, rows[0])}, column {quoted(name)}: {quoted(cell)}"
    if isinstance(cell, list | dict | set | np.ndarray):
        return _CellTypeError(f"{where}. The argument must be a table of strings and numbers.")
    more = f" (nor are {len(rows) - 1:,} more cells)" if len(rows) > 1 else ""
    if "inf" in str(cell).lower() and len(str(cell)) < 12:
        return InputError(f"{where} is not a finite number{more}. Correct it or leave it blank.")
    return InputError(
        f"{where} is not a {kind}{more}. Correct it or leave it blank. "
        f"If the column holds labels, use {override(name, 'category')}."
    )
