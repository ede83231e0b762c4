"""Dates as their place in the day, the week and the year. How late a date is does not show, so
next month's rows are no stranger than last month's. Only one that is many years off is."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray
from torch import Generator, Tensor

from demur.columns.dates import DateColumn
from demur.columns.schema import Cells, Schema
from demur.encoding.drift_features import DriftFeature, Features
from demur.encoding.scaling import Floats
from demur.encoding.table.block import Block, Positions, Similar, surprise_at
from demur.microaggregation import MIN_ROWS, ends
from demur.saved import Saved, Tree

YEAR = 365.2425
MIN_TURNS = 1.5
"""A cycle that the history has not begun to repeat cannot be told from a trend."""
MIN_REACH_YEARS = (10, 25)
"""Into the past, and into the future, where new rows lie."""
ALL_DAYS = (-1e18, 1e18)
FAR_SURPRISE = surprise_at(0, 10_000)


class Cycle(NamedTuple):
    name: str
    days: float
    n_harmonics: int
    by_whole_days: bool


CYCLES = (
    Cycle("time of day", 1, 2, False),
    Cycle("weekday", 7, 3, True),
    Cycle("season", YEAR, 1, True),
)


@dataclass(frozen=True)
class DateCoding(Saved):
    keys = "name cycles last_day blank_share blank_surprise usual_days"
    name: str
    cycles: list[Any]
    last_day: float
    blank_share: float
    blank_surprise: float
    usual_days: list[float]
    """The first and the last that are not absurdly far from the training period."""

    @classmethod
    def fit(cls, name: str, days: Floats) -> Self:
        known = np.unique(days[~np.isnan(days)])
        blank_share = float(np.isnan(days).mean())
        cycles = []
        for cycle in CYCLES if len(known) > 1 else ():
            times = np.unique(np.floor(known)) if cycle.by_whole_days else known
            # Monthly dates fall on any weekday, which means nothing.
            is_resolved = len(times) > 1 and np.median(np.diff(times)) < 0.75 * cycle.days
            if is_resolved and np.ptp(known) >= MIN_TURNS * cycle.days:
                cycles.append(list(cycle))
        last_day = float(np.floor(ends(days[~np.isnan(days)], MIN_ROWS)[1])) if len(known) else 0.0
        surprise = surprise_at(blank_share, len(days))
        return cls(name, cycles, last_day, blank_share, surprise, _usual_days(known))

    @property
    def waves(self) -> Floats:
        """[4, W]: each coordinate's frequency, phase, amplitude, and whether days are whole."""
        waves = [
            (2 * np.pi * harmonic / days, phase, n_harmonics**-0.5, by_whole_days)
            for _, days, n_harmonics, by_whole_days in self.cycles
            for harmonic in range(1, n_harmonics + 1)
            for phase in (0, np.pi / 2)
        ]
        return np.array(waves, float).reshape(-1, 4).T

    @property
    def needs_the_clock(self) -> bool:
        """Whether an hour's error matters."""
        return any(days < YEAR for _, days, *_ in self.cycles)

    def encode(self, days: Floats) -> Floats:
        """The waves, and then a mark for a blank."""
        frequency, phase, amplitude, is_whole = self.waves
        days = days[:, None]
        x = amplitude * np.sin(frequency * np.where(is_whole, np.floor(days), days) + phase)
        return np.hstack([np.nan_to_num(x), np.isnan(days)])

    def decode(self, x: Any) -> Floats:
        """The latest times of the training period that look like `x`."""
        days = self.last_day - np.arange(366)
        candidates: Any = (
            (days[:, None] + np.arange(24) / 24).ravel()
            if 1 in [c[1] for c in self.cycles]
            else days
        )
        coded = self.encode(candidates)
        best = (x @ coded.T - (coded**2).sum(1) / 2).round(5).argmax(1)
        return np.where(x[:, -1] > 0.5, np.nan, candidates[best])


def _usual_days(days: Floats) -> list[float]:
    if not len(days):
        return list(ALL_DAYS)
    # A placeholder such as 1900-01-01 must not set the period.
    first, last = np.quantile(days, [0.05, 0.95], method="nearest") / YEAR
    before, after = (max(2 * (last - first), years) for years in MIN_REACH_YEARS)
    return [math.floor(first - before) * YEAR, math.ceil(last + after) * YEAR]


def _clock(cells: Cells, name: str, place: int) -> Floats:
    """A column's days on its local clock."""
    return cells.zoned[name].clock if name in cells.zoned else cells.numbers[:, place]


class CalendarBlock(Block):
    kind = "calendar"
    largest_gap = 3.0

    def __init__(self, schema: Schema, codings: list[DateCoding]) -> None:
        self.codings = codings
        self.names = [coding.name for coding in codings]
        self.places = [[column.name for column in schema.numeric].index(n) for n in self.names]
        columns = [cast(DateColumn, schema.numeric[place]) for place in self.places]
        self.zones = {column.name: column.zone for column in columns if column.zone}
        # The block's own days are on the local clock already.
        self.columns = [replace(column, zone=None) for column in columns]
        self.usual_days = np.array([coding.usual_days for coding in codings]).T
        self.column_ids = np.repeat(
            np.arange(len(codings)), [c.waves.shape[1] + 1 for c in codings]
        )

    @classmethod
    def fit(
        cls, schema: Schema, names: list[str], cells: Cells, rows: Positions, setup: Any = None
    ) -> Self:
        days = {c.name: _clock(cells, c.name, place) for place, c in enumerate(schema.numeric)}
        return cls(schema, [DateCoding.fit(name, days[name][rows]) for name in names])

    @classmethod
    def from_tree(cls, tree: Tree, schema: Schema) -> Self:
        return cls(schema, [DateCoding.from_tree(column) for column in tree["columns"]])

    def details(self) -> dict[str, str]:
        used = {c.name: ", ".join(name for name, *_ in c.cycles) for c in self.codings}
        return {
            name: f"used as its {cycles}" if cycles else "shows no cycle"
            for name, cycles in used.items()
        }

    def encode(self, cells: Cells, rows: Positions) -> Floats:
        return np.hstack([c.encode(self._days(cells, i)[rows]) for i, c in enumerate(self.codings)])

    def _days(self, cells: Cells, column: int) -> Floats:
        return _clock(cells, self.names[column], self.places[column])

    def _is_unsure(self, cells: Cells, rows: Positions) -> NDArray[np.bool_]:
        """The cells whose place in a cycle is not known."""
        is_unsure = np.zeros((len(rows), len(self.names)), bool)
        for column, coding in enumerate(self.codings):
            if coding.name in cells.zoned and coding.needs_the_clock:
                is_unsure[:, column] = cells.zoned[coding.name].is_unsure[rows]
        return is_unsure

    def decode(self, x: Tensor) -> dict[str, Any]:
        return {
            coding.name: column.restore(coding.decode(x.numpy()[:, self.column_ids == i]))
            for i, (coding, column) in enumerate(zip(self.codings, self.columns, strict=True))
        }

    def draw_from(self, centres: Features, generator: Generator) -> Features:
        parts = (centres[:, self.column_ids == i] for i in range(len(self.names)))
        pairs = zip(self.codings, parts, strict=True)
        return np.hstack([c.encode(c.decode(part)) for c, part in pairs], dtype=np.float32)

    def is_blank(self, cells: Cells, rows: Positions | slice) -> NDArray[np.bool_]:
        return np.isnan(cells.numbers[rows][:, self.places])

    def surprise(self, cells: Cells, rows: Positions) -> Floats:
        days = np.stack([self._days(cells, i)[rows] for i in range(len(self.names))], 1)
        is_far = (days < self.usual_days[0]) | (days > self.usual_days[1])
        return super().surprise(cells, rows) + FAR_SURPRISE * (
            is_far | self._is_unsure(cells, rows)
        )

    def surprise_phrase(self, cells: Cells, row: int, column: int) -> str:
        if np.isnan(day := self._days(cells, column)[row]):
            return super().surprise_phrase(cells, row, column)
        if self._is_unsure(cells, np.array([row]))[0, column]:
            return (
                f"{self.names[column]} has another UTC offset than the training rows, whose zone "
                "has no name: give it in their local time"
            )
        side = "before" if day < self.usual_days[0, column] else "after"
        shown = self.columns[column].show(day)
        return f"{self.names[column]} = {shown} is many years {side} the training rows"

    def phrases(self, cells: Cells, rows: Positions, column: int, similar: Similar) -> list[str]:
        days = self._days(cells, column)[rows]
        return [self._phrase(column, *pair) for pair in zip(days, similar.centres, strict=True)]

    def _phrase(self, column: int, day: float, similar: Features) -> str:
        coding = self.codings[column]
        if np.isnan(day) or not coding.cycles:
            return ""
        squares = (similar[:, self.column_ids == column] - coding.encode(np.array([day]))) ** 2
        starts = np.cumsum([0, *(2 * n_harmonics for _, _, n_harmonics, _ in coding.cycles)])
        gaps = np.add.reduceat(squares, starts, axis=1)[:, :-1].min(0)
        if gaps.max() < 0.25:
            return ""
        cycle = coding.cycles[gaps.argmax()][0]
        shown = self.columns[column].show(day)
        return f"{coding.name} = {shown} (similar training rows have another {cycle})"

    def drift_view(self, x: Features, axes: Any) -> Features:
        return x[:, :0]

    def drift_features(
        self, cells: Cells, rows: Positions, x: Features, n_old: int
    ) -> list[DriftFeature]:
        """None: every batch has dates of its own."""
        return []
