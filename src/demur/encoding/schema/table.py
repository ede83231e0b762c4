"""A table's columns as a model understands them."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from demur.encoding.schema.clock import CLOCK
from demur.encoding.schema.columns import CategoryColumn, NumberColumn
from demur.encoding.schema.conventions import Conventions, blank_out
from demur.encoding.schema.dates import check_order
from demur.encoding.schema.frames import as_frame, is_unnamed, labelled_frame, offered_names
from demur.encoding.schema.learning import ColumnLearner, left_out_notices
from demur.encoding.schema.text import listed, match_names, quoted
from demur.errors import InputError

KINDS = ("number", "category", "date", "text", "ignore")
_FEW_COLUMNS = 12
"""So many are fetched from a frame sooner one by one than together."""


@dataclass
class Cells:
    """A table read by a schema."""

    numbers: np.ndarray  # float64 [N, numeric columns]; NaN if missing or unreadable, else finite
    codes: np.ndarray  # int64 [N, categorical columns]; a category's index, MISSING or UNSEEN
    unreadable: dict[int, list[tuple[str, str]]]  # row -> [(column name, cell text)]
    unseen: dict[tuple[int, int], str]  # (row, index in Schema.categorical) -> cell text
    others: dict[str, pd.Series] = field(default_factory=dict)  # as they were given
    parsed: dict[str, Any] = field(default_factory=dict)  # what their blocks have made of those


@dataclass(frozen=True)
class Schema:
    """Which columns a model reads, and as what."""

    names: tuple[str, ...]
    numeric: tuple[NumberColumn, ...]
    categorical: tuple[CategoryColumn, ...]
    left_out: tuple[tuple[str, str], ...] = ()  # (name, why)
    unnamed: bool = False
    others: tuple[tuple[str, str], ...] = ()  # (name, kind) of columns that their block parses
    missing: tuple[str, ...] = ()  # the user's own spellings of a missing value
    not_missing: tuple[str, ...] = ()  # labels, such as NA, that would pass for one
    # Each guess of `infer` that loses information, for the user to hear. They are not saved.
    notices: tuple[str, ...] = field(default=(), compare=False)

    @cached_property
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
        others = {name: kind for name, kind in given.items() if kind == "text" or kind not in KINDS}
        learner = ColumnLearner(frame, training_rows, date_order)
        learnt = {
            name: learner.learn(name, given.get(name)) for name in names if name not in others
        }
        columns = {name: it.column for name, it in learnt.items() if not it.why_unused}
        # With nothing else to go on, text is what the user means, or failing that a counter.
        if not (columns or others):
            others = {name: "text" for name, it in learnt.items() if it.kind == "text"}
        if not (columns or "text" in others.values()):
            columns = {name: it.column for name, it in learnt.items() if it.column}
        unused = {name: it for name, it in learnt.items() if name not in (*columns, *others)}
        left_out = tuple((name, it.explain(name)) for name, it in unused.items())
        if not (columns or others):
            name, why = left_out[0]
            raise InputError(f"No column is left to learn from. {quoted(name)} is left out: {why}.")
        conventions = Conventions.of(frame)
        return cls(
            names,
            tuple(column for column in columns.values() if isinstance(column, NumberColumn)),
            tuple(column for column in columns.values() if isinstance(column, CategoryColumn)),
            left_out,
            is_unnamed(frame),
            tuple(others.items()),
            conventions.missing,
            conventions.not_missing,
            (*left_out_notices(unused), *learner.notices),
        )

    def read(self, X: Any) -> Cells:
        """The cells of the needed columns. Each row is read on its own."""
        frame, labels, dtypes = labelled_frame(X)
        position = dict(zip(self.used, self.positions(frame), strict=True))
        cells = Cells(
            np.empty((len(frame), len(self.numeric))),
            np.empty((len(frame), len(self.categorical)), dtype=np.int64),
            {},
            {},
        )
        plain = {
            index: position[column.name]
            for index, column in enumerate(self.numeric)
            if not self.missing and column.takes_as_is(dtypes[position[column.name]])
        }
        if plain:
            cells.numbers[:, list(plain)] = values = _floats(frame, labels, list(plain.values()))
            plain = dict(compress(plain.items(), ~np.isinf(values).any(0)))
        for index, column in enumerate(self.numeric):
            if index in plain:
                continue
            source = blank_out(frame[labels[position[column.name]]], self.missing, column.unit)
            column.check_percents(source)
            cells.numbers[:, index], unreadable = column.read(source)
            if unreadable.any():
                rows = np.flatnonzero(unreadable)
                for row, value in zip(rows.tolist(), source.iloc[rows], strict=True):
                    cells.unreadable.setdefault(row, []).append((column.name, str(value).strip()))
        for index, category in enumerate(self.categorical):
            source = blank_out(frame[labels[position[category.name]]], self.missing)
            cells.codes[:, index], unseen = category.read(source)
            cells.unseen.update({(row, index): text for row, text in unseen.items()})
        cells.others = {name: frame[labels[position[name]]] for name, _ in self.others}
        return cells

    def describe(self) -> list[tuple[str, str, str]]:
        """(column, kind, detail) for every input column."""
        rows = {name: ("left out", why) for name, why in self.left_out}
        rows |= {name: (kind, "") for name, kind in self.others}
        for column in self.numeric:
            if column.is_date:
                kind, details = "date", [column.date_order]
                details.append(column.unit and f"from Unix time in {column.unit}")
            elif column.unit == CLOCK:
                kind, details = "number", ["a clock time or a duration", "in seconds"]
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
            "missing": list(self.missing),
            "not_missing": list(self.not_missing),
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
            tuple(map(str, state["missing"])),
            tuple(map(str, state["not_missing"])),
        )
        described = [c.name for c in schema.numeric] + [c.name for c in schema.categorical]
        if sorted([*described, *dict(schema.others)]) != sorted(schema.used):
            raise InputError("The stored description of the columns contradicts itself.")
        return schema

    def positions(self, frame: pd.DataFrame) -> list[int]:
        """Where each used column is in a result of `as_frame`."""
        offered = offered_names(frame, self.used)
        return self.locate(offered or list(frame.columns), by_position=offered is None)

    def locate(self, offered: list[str], by_position: bool = False) -> list[int]:
        """The position of each used column among a table's `offered` names."""
        if self.unnamed and set(offered) == set(map(str, range(len(self.names)))):
            # The model's x0, x1, ... may have been a frame's columns 0, 1, ...
            return match_names(self.used, [f"x{name}" for name in offered])
        unknown_names = self.unnamed and set(offered).isdisjoint(self.names)
        if not (by_position or unknown_names):
            return match_names(self.used, offered, known=self.names)
        if len(offered) != len(self.names):
            raise InputError(
                f"X has {len(offered)} features, but demur is expecting {len(self.names)} "
                "features as input. Without names, columns are matched by position."
            )
        return match_names(self.used, self.names)


def _floats(frame: pd.DataFrame, labels: list[str], places: list[int]) -> np.ndarray:
    """Numeric columns by position. Fetching them is most of the time that one row takes to read."""
    if places == list(range(len(labels))):
        return frame.to_numpy(np.float64)
    if len(places) > _FEW_COLUMNS:
        return frame.take(places, axis=1).to_numpy(np.float64)
    return np.array([frame[labels[place]].values for place in places], np.float64).T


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
