"""A table's columns as a model understands them."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from demur.columns.categories import CategoryColumn
from demur.columns.dates import DateColumn, Times
from demur.columns.fill_values import TOLERANCE
from demur.columns.frames import labelled_frame, offered_names
from demur.columns.index import with_needed_index
from demur.columns.marks import Marks
from demur.columns.names import match_names
from demur.columns.notation import blank_out
from demur.columns.numbers import NumberColumn, to_numbers
from demur.columns.survey import Parser
from demur.columns.zones import Zone
from demur.errors import InputError
from demur.wording import listed

_FEW_COLUMNS = 12
"""So many are fetched from a frame sooner one by one than together."""


@dataclass
class Cells:
    """A table read by a schema."""

    numbers: np.ndarray  # float64 [N, numeric columns]; NaN if missing or unreadable, else finite
    codes: np.ndarray  # int64 [N, categorical columns]; a category's index, MISSING or UNSEEN
    unreadable: dict[int, list[tuple[str, str]]] = field(default_factory=dict)
    """By row: each such cell's column and text."""
    unseen: dict[tuple[int, int], str] = field(default_factory=dict)
    """By row and position in `Schema.categorical`: the cell's text."""
    bare: dict[str, np.ndarray] = field(default_factory=dict)
    """For each column of per cents: the numbers that came without the sign, and otherwise NaN."""
    zoned: dict[str, Times] = field(default_factory=dict)
    """For each column of dates with a zone. `numbers` has them in UTC."""
    others: dict[str, pd.Series] = field(default_factory=dict)  # as they were given
    parsed: dict[str, Any] = field(default_factory=dict)  # what their blocks have made of those


@dataclass(frozen=True)
class Schema:
    """Which columns a model reads, and the parser of each."""

    names: tuple[str, ...]
    numeric: tuple[Parser, ...]
    categorical: tuple[CategoryColumn, ...]
    left_out: tuple[tuple[str, str], ...] = ()  # (name, why)
    unnamed: bool = False
    others: tuple[tuple[str, str], ...] = ()  # (name, kind) of columns that their block parses
    missing: tuple[str, ...] = ()  # the user's own spellings of a missing value
    not_missing: tuple[str, ...] = ()  # labels, such as NA, that would pass for one
    index: str | None = None  # the last of the names, if that column was the frame's index

    @cached_property
    def used(self) -> tuple[str, ...]:
        """The columns that the model needs, in the user's order."""
        unused = dict(self.left_out)
        return tuple(name for name in self.names if name not in unused)

    @property
    def dates(self) -> list[str]:
        return [column.name for column in self.numeric if column.kind == DateColumn.kind]

    @property
    def given_names(self) -> tuple[str, ...]:
        """The columns that the user's table had."""
        return tuple(name for name in self.names if name != self.index)

    def with_index(self, X: Any) -> Any:
        """`X`, with its index as a column if the model needs that."""
        if self.index is None or self.index not in self.used:
            return X
        return with_needed_index(X, self.index)

    def read(self, X: Any) -> Cells:
        """The cells of the needed columns. Each row is read on its own."""
        X = self.with_index(X)
        if (one := self._read_plain_row(X)) is not None:
            return one
        frame, labels, dtypes = labelled_frame(X)
        position = dict(zip(self.used, self.positions(frame), strict=True))
        cells = Cells(
            numbers=np.empty((len(frame), len(self.numeric))),
            codes=np.empty((len(frame), len(self.categorical)), dtype=np.int64),
        )
        plain = {
            index: position[column.name]
            for index, column in enumerate(self.numeric)
            if not self.missing and column.takes_as_is(dtypes[position[column.name]])
        }
        if plain:
            values = _floats(frame, labels, list(plain.values()))
            cells.numbers[:, list(plain)] = values
            plain = dict(compress(plain.items(), ~np.isinf(values).any(0)))
        for index, column in enumerate(self.numeric):
            if index not in plain:
                self._read_numeric(index, frame[labels[position[column.name]]], cells)
        for index, category in enumerate(self.categorical):
            source = blank_out(frame[labels[position[category.name]]], self.missing)
            cells.codes[:, index], unseen = category.read(source)
            cells.unseen.update({(row, index): text for row, text in unseen.items()})
            for row, text in category.rounded_codes(unseen).items():
                cells.unreadable.setdefault(row, []).append((category.name, text))
        cells.others = {name: frame[labels[position[name]]] for name, _ in self.others}
        return cells

    def _read_plain_row(self, X: Any) -> Cells | None:
        """One row of finite numbers and known labels under the model's own names, if `X` is that.

        To take a frame apart by its columns would be a quarter of the time that one row takes.
        """
        if not (self._is_plain and isinstance(X, pd.DataFrame) and len(X) == 1):
            return None
        names = X.columns.tolist()
        row = dict(zip(names, X.to_numpy(object)[0], strict=True))
        numbers: list[Any] = [row.get(column.name) for column in self.numeric]
        codes = [column.exact_code(row.get(column.name)) for column in self.categorical]
        are_numbers = all(type(value) in (int, float) and abs(value) < 1e300 for value in numbers)
        if len(row) < len(names) or not are_numbers or None in codes:
            return None
        if any(math.isclose(numbers[i], fill, rel_tol=2 * TOLERANCE) for i, fill in self._fills):
            return None
        return Cells(np.array([numbers], np.float64), np.array([codes], np.int64))

    @cached_property
    def _is_plain(self) -> bool:
        are_bare = all(isinstance(own, NumberColumn) and not own.unit for own in self.numeric)
        return are_bare and not (self.others or self.missing)

    @cached_property
    def _fills(self) -> list[tuple[int, float]]:
        fills = (column.fill for column in self.numeric)
        return [(place, fill) for place, fill in enumerate(fills) if fill is not None]

    def _read_numeric(self, index: int, source: pd.Series, cells: Cells) -> None:
        column = self.numeric[index]
        if self.missing:
            # A missing value is matched by its number, so the marks must go first.
            source = column.plain_cells(blank_out(source, self.missing))
            source = blank_out(source, self.missing, column.unit)
        if isinstance(column, NumberColumn):
            column.warn_of_percents(source)
            if column.holds_percents:
                cells.bare[column.name] = to_numbers(source)
        if isinstance(column, DateColumn) and column.zone is not None:
            cells.zoned[column.name] = times = column.times(source)
            cells.numbers[:, index], unreadable = times.days, times.unreadable
        else:
            cells.numbers[:, index], unreadable = column.read(source)
        for row in np.flatnonzero(unreadable).tolist():
            cells.unreadable.setdefault(row, []).append(
                (column.name, str(source.iloc[row]).strip())
            )

    def describe(self) -> list[tuple[str, str, str]]:
        """(column, kind, detail) for every input column."""
        rows = {name: ("left out", why) for name, why in self.left_out}
        rows |= {name: (kind, "") for name, kind in self.others}
        for column in self.numeric:
            rows[column.name] = (column.kind, ", ".join(filter(None, column.details())))
        for category in self.categorical:
            rows[category.name] = ("category", listed(category.categories, 4) or "all are rare")
        return [(name, *rows[name]) for name in self.names]

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"numeric": [parser_to_json(column) for column in self.numeric]}

    @classmethod
    def from_json(cls, state: Mapping[str, Any]) -> "Schema":
        schema = cls(
            tuple(state["names"]),
            tuple(map(parser_from_json, state["numeric"])),
            tuple(
                CategoryColumn(**c | {"categories": tuple(c["categories"])})
                for c in state["categorical"]
            ),
            tuple((name, why) for name, why in state["left_out"]),
            state["unnamed"],
            tuple((name, kind) for name, kind in state["others"]),
            tuple(map(str, state["missing"])),
            tuple(map(str, state["not_missing"])),
            state["index"],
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
        if len(offered) != len(self.given_names):
            raise InputError(
                f"X has {len(offered)} features, but demur is expecting {len(self.given_names)} "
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


def parser_to_json(parser: Parser) -> dict[str, Any]:
    return {"kind": parser.kind, **asdict(parser)}


def parser_from_json(state: Mapping[str, Any]) -> Parser:
    values = {key: value for key, value in state.items() if key != "kind"}
    if state["kind"] == DateColumn.kind:
        if zone := values["zone"]:
            values["zone"] = Zone(**zone | {"offsets": tuple(zone["offsets"])})
        return DateColumn(**values)
    values["marks"] = Marks(**values["marks"])
    return NumberColumn(**values)
