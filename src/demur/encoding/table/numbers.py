"""Columns of numbers, as squashed standard scores and then marks for blanks."""

import math
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from torch import Generator, Tensor

from demur.columns.schema import Cells, Schema
from demur.encoding.drift_features import (
    DriftFeature,
    Features,
    gap,
    residual_axes,
    thresholds,
    tied,
)
from demur.encoding.encoder import ColumnView
from demur.encoding.scaling import Floats, Squash, centre_and_scale
from demur.encoding.table.block import Block, Positions, Similar, surprise_at
from demur.microaggregation import MIN_ROWS, blurred, ends
from demur.randomness import normal, uniform
from demur.saved import Saved, Tree

CONSTANT_TOLERANCE = 1e-6
"""A constant that passed through float32 or a shorter text has not changed."""

MAX_RESIDUAL_COLUMNS = 200
REACH = 1.7
"""A reason's range is the mean of the similar rows, give or take so many of their spreads."""
MIN_PRESENT = 0.25
"""Where fewer of the similar rows have a value, the range would tell of too few."""
MOSTLY_MISSING = "similar training rows: mostly missing"


@dataclass(frozen=True)
class NumberCoding(Saved):
    keys = "name centre scale low high blank_share blank_surprise change_surprise"
    name: str
    centre: float
    scale: float
    low: float
    high: float
    blank_share: float
    blank_surprise: float
    change_surprise: float
    """Zero unless the column was constant."""

    @classmethod
    def fit(cls, name: str, values: Floats, min_rows: int) -> Self:
        present = values[np.isfinite(values)]
        centre, scale = centre_and_scale(present)
        low, high = ends(present, min_rows) if len(present) else (0.0, 0.0)
        if 0 < np.count_nonzero(present != (usual := _median(present))) < min_rows:
            # The exact figures would give those few values away.
            centre = usual
            scale = 2.0 ** round(math.log2(scale)) if scale else 0.0
            low, high = (usual + _rough(end - usual) for end in (low, high))
        blank_share = 1 - len(present) / len(values)
        change = (
            surprise_at(0, len(values)) if len(present) and (present == present[0]).all() else 0.0
        )
        blank = surprise_at(blank_share, len(values))
        return cls(name, centre, scale or abs(centre) or 1.0, low, high, blank_share, blank, change)


def _median(values: Floats) -> float:
    return float(np.quantile(values, 0.5, method="lower")) if len(values) else 0.0


def _rough(value: float) -> float:
    return float(f"{value:.1g}")


class NumberBlock(Block):
    kind = "number"

    def __init__(self, schema: Schema, codings: list[NumberCoding], squash: Squash) -> None:
        self.codings = codings
        self.squash = squash
        self.names = [c.name for c in codings]
        places = {column.name: place for place, column in enumerate(schema.numeric)}
        self.places = [places[name] for name in self.names]
        self.columns = [schema.numeric[place] for place in self.places]
        self.centre = np.array([c.centre for c in codings])
        self.scale = np.array([c.scale for c in codings])
        self.blank_surprise = np.array([c.blank_surprise for c in codings])
        self.change_surprise = np.array([c.change_surprise for c in codings])
        self.marked = np.flatnonzero([c.blank_share > 0 for c in codings])
        self.column_ids = np.concatenate([np.arange(len(codings)), self.marked])
        self.ranges = self._standardise(np.array([(c.low, c.high) for c in codings]).T)

    @classmethod
    def fit(
        cls, schema: Schema, names: list[str], cells: Cells, rows: Positions, setup: Any = 1
    ) -> Self:
        """A column's range reaches to the mean of its `setup` most extreme values."""
        values = {c.name: v for c, v in zip(schema.numeric, cells.numbers.T, strict=True)}
        codings = [NumberCoding.fit(name, values[name][rows], setup) for name in names]
        return cls(schema, codings, Squash())

    def to_tree(self) -> Tree:
        return super().to_tree() | {"squash": self.squash.to_tree()}

    @classmethod
    def from_tree(cls, tree: Tree, schema: Schema) -> Self:
        codings = [NumberCoding.from_tree(column) for column in tree["columns"]]
        return cls(schema, codings, Squash.from_tree(tree["squash"]))

    def details(self) -> dict[str, str]:
        return {
            column.name: "used as a number of days"
            for column in self.columns
            if column.kind == "date"
        }

    def _standardise(self, numbers: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return self.squash.apply((numbers - self.centre) / self.scale)

    def _encode(self, numbers: Floats) -> Floats:
        blank = np.isnan(numbers)
        return np.hstack([np.where(blank, 0, self._standardise(numbers)), blank[:, self.marked]])

    def encode(self, cells: Cells, rows: Positions) -> Floats:
        return self._encode(cells.numbers[rows][:, self.places])

    def draw(self, count: int, generator: Generator) -> Floats:
        scores = normal(generator, count, len(self.names)).numpy()
        return self._encode(scores * self.scale + self.centre)

    def draw_from(self, centres: Features, generator: Generator) -> Features:
        x = centres.copy()
        marks = x[:, len(self.names) :]
        marks[:] = uniform(generator, *marks.shape).numpy() < marks
        x[:, self.marked] *= 1 - marks
        return x

    def _values(self, x: Any, column: int) -> Floats:
        """The numbers that one column's coordinates stand for."""
        coding = self.codings[column]
        own = np.asarray(x[..., self.column_ids == column], np.float64)
        values = self.squash.undo(own[..., 0]) * coding.scale + coding.centre
        # A zero that passed through float32 comes back as a speck.
        values[np.abs(values) < 1e-6 * min(coding.scale, abs(coding.centre))] = 0
        values[(own[..., 1:] > 0.5).any(-1)] = np.nan
        return values

    def decode(self, x: Tensor) -> dict[str, Any]:
        return {
            coding.name: column.restore(self._values(x.numpy(), i).clip(coding.low, coding.high))
            for i, (coding, column) in enumerate(zip(self.codings, self.columns, strict=True))
        }

    def surprise(self, cells: Cells, rows: Positions) -> Floats:
        numbers = cells.numbers[rows][:, self.places]
        with np.errstate(over="ignore"):
            changed = np.abs(numbers - self.centre) > CONSTANT_TOLERANCE * self.scale
        of_values = np.where(changed, self.change_surprise, 0)
        return np.where(np.isnan(numbers), self.blank_surprise, of_values)

    def surprise_phrase(self, cells: Cells, row: int, column: int) -> str:
        coding = self.codings[column]
        show = self.columns[column].show
        if np.isnan(value := cells.numbers[row, self.places[column]]):
            return super().surprise_phrase(cells, row, column)
        return f"{coding.name} = {show(value)} (always {show(coding.centre)} in training)"

    def is_blank(self, cells: Cells, rows: Positions | slice) -> NDArray[np.bool_]:
        return np.isnan(cells.numbers[rows])[:, self.places]

    def views(self, cells: Cells) -> list[ColumnView]:
        views = []
        for column, place in zip(self.columns, self.places, strict=True):
            numbers = cells.numbers[:, place]
            view = ColumnView(np.isnan(numbers), bare=cells.bare.get(column.name))
            views.append(view if column.kind == "date" else view._replace(numbers=numbers))
        return views

    def deviation(self, column: int, x: Features, similar: Similar, usual: float) -> Features:
        others = np.sort(similar.centres[..., column].astype(np.float64))
        variances = others.var(1) + np.square(similar.spreads).mean(1)
        spread = np.sqrt((variances + usual**2) / 2)
        middle = others[:, (others.shape[1] - 1) // 2], others[:, others.shape[1] // 2]
        # The squashed values would understate how far out a wild one is.
        own, below, above = self.squash.undo(np.array([x[:, column], *middle]))
        return np.abs(own - (below + above) / 2) / spread

    def _usual_range(self, column: int, similar: Similar) -> Floats:
        """[2, B], in the user's units, or NaN. It is made of means, so it quotes no row."""
        own = similar.centres[..., self.column_ids == column].astype(np.float64)
        # A blank stands at zero, so it adds nothing to these sums.
        present = 1 - own[..., 1:].sum(2).mean(1)
        n_present = present * own.shape[1] * similar.rows_each
        present[(present < MIN_PRESENT) | (n_present < MIN_ROWS - 0.1)] = np.nan
        mean = own[..., 0].mean(1) / present
        squares = (np.square(own[..., 0]) + np.square(similar.spreads)).mean(1) / present
        reach = REACH * np.sqrt(np.maximum(squares - mean**2, 0))
        coding = self.codings[column]
        offsets = self.squash.undo(np.array([mean - reach, mean + reach])) * coding.scale
        limits = (offsets + coding.centre).clip(coding.low, coding.high)
        # Digits beyond the centres' own precision, or far within the range, would be noise.
        noise = np.maximum(2e-3 * np.abs(offsets), (limits[1] - limits[0]) / 100)
        steps = 10 ** np.ceil(np.log10(noise.clip(1e-6 * coding.scale)))
        if self.columns[column].whole:
            steps = steps.clip(1)
        return (np.round(limits / steps) * steps).clip(*self.shown_range(column))

    def shown_range(self, column: int) -> tuple[float, float]:
        coding = self.codings[column]
        if self.columns[column].whole:
            return float(np.floor(coding.low)), float(np.ceil(coding.high))
        return coding.low, coding.high

    def phrases(self, cells: Cells, rows: Positions, column: int, similar: Similar) -> list[str]:
        name = self.names[column]
        show = cache(self.columns[column].show)

        def phrase(value: float, least: float, most: float) -> str:
            if math.isnan(least):
                return "" if math.isnan(value) else f"{name} = {show(value)} ({MOSTLY_MISSING})"
            if least <= value <= most:
                return ""
            if (text := show(value)) in (low := show(least), high := show(most)):
                return ""
            shown = "is missing" if math.isnan(value) else f"= {text}"
            usual = low if low == high else f"{low} to {high}"
            return f"{name} {shown} (similar training rows: {usual})"

        values = cells.numbers[rows, self.places[column]]
        return list(map(phrase, values.tolist(), *self._usual_range(column, similar).tolist()))

    def phrase_alone(self, cells: Cells, row: int, column: int) -> str:
        coding = self.codings[column]
        show = self.columns[column].show
        if coding.change_surprise:
            return ""
        value = show(cells.numbers[row, self.places[column]])
        # The ends are single rows' values.
        step = 10.0 ** math.floor(math.log10((coding.high - coding.low) / 4 or 1))
        low = show(math.floor(coding.low / step) * step)
        high = show(math.ceil(coding.high / step) * step)
        return f"{coding.name} = {value} (training rows: within {low} to {high})"

    def drift_axes(self, x: Features) -> Tensor | None:
        if not 2 <= len(self.names) <= min(MAX_RESIDUAL_COLUMNS, len(x) // 4):
            return None
        return residual_axes(x[:, : len(self.names)])

    def drift_view(self, x: Features, axes: Any) -> Features:
        if axes is None:
            return x
        return np.hstack([x, tied(x[:, : len(self.names)]) @ axes.numpy()], dtype=np.float32)

    def drift_features(
        self, cells: Cells, rows: Positions, x: Features, n_old: int
    ) -> list[DriftFeature]:
        x, residuals = np.split(x, [len(self.column_ids)], axis=1)

        def old_and_new(column: int) -> tuple[Floats, Floats]:
            old = x[:n_old].copy()
            # Tallies do not say which value a mark stood beside, but a blank is at zero.
            for mark in np.flatnonzero(self.column_ids == column)[1:]:
                old[np.abs(old[:, column]).argsort(), mark] = np.sort(old[:, mark])[::-1]
            return self._values(old, column), cells.numbers[rows, self.places[column]]

        def of_blanks(column: int) -> tuple[float, str]:
            old, new = (np.isnan(values).mean() for values in old_and_new(column))
            return float(abs(new - old)), f"blank or unreadable in {new:.0%} of rows, was {old:.0%}"

        def of_values(column: int) -> tuple[float, str]:
            size = gap(x[:, column], n_old)
            blanks = of_blanks(column)
            old, new = (values[~np.isnan(values)] for values in old_and_new(column))
            if blanks[0] > size / 2 or not (len(old) and len(new)):
                return max(size, blanks[0]), blanks[1]
            now, before = (self._summary(column, values) for values in (new, old))
            return size, f"median and middle 80%: {now}, was {before}"

        n_columns = len(self.names)
        found = []
        for i, name in enumerate(self.names):
            found.append(DriftFeature(name, partial(thresholds, x[:, i]), partial(of_values, i)))
        for mark, i in enumerate(self.marked.tolist(), n_columns):
            found.append(
                DriftFeature(self.names[i], x[:, mark : mark + 1].copy, partial(of_blanks, i))
            )
        for name, values in zip(self.names, residuals.T, strict=False):
            describe = partial(_of_residuals, values, n_old)
            found.append(DriftFeature(name, partial(thresholds, values), describe, indirect=True))
        return found

    def _summary(self, column: int, values: Floats) -> str:
        quantiles = np.quantile(blurred(values), [0.5, 0.1, 0.9], method="nearest")
        quantiles[np.abs(quantiles) <= 1e-6 * self.scale[column]] = 0
        return "{} ({} to {})".format(*map(self.columns[column].show, quantiles))


def _of_residuals(values: NDArray[Any], n_old: int) -> tuple[float, str]:
    rise = values[n_old:].mean() - values[:n_old].mean()
    relation = "higher than" if rise > 0 else "lower than"
    if abs(rise) <= 0.2 * values.std():
        relation = "related otherwise to what"
    return gap(values, n_old), f"{relation} the other columns suggest"
