"""Each series' last outcomes: all that a model of many series needs to go on from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from demur.columns.dates import DateColumn
from demur.columns.frames import as_frame
from demur.columns.index import with_named_levels, with_times_of_index
from demur.columns.names import match_names
from demur.columns.schema import parser_from_json, parser_to_json
from demur.columns.survey import Parser
from demur.columns.text import cell_text, distinct
from demur.encoding.scaling import Floats
from demur.encoding.table.lags import MIN_OUTCOMES, Past, Smoothing
from demur.encoding.table.periods import Periods
from demur.errors import InputError
from demur.saved import Tree
from demur.wording import listed, quoted

Whole = NDArray[np.int64]
SPAN = 2**32
"""An outcome's key is its series times this, plus its period, plus half of this."""
ROWS_AT_ONCE = 20_000
SEPARATOR = " / "
HELD_BACK = "the series' latest outcome was far out, and is held back until the next one"
DOUBT = 0.3
"""A forecast that leaves the level is unsure by this share of its step."""


class Places(NamedTuple):
    """Each row's series, which is empty if it has none, and its local time, which may be NaN."""

    names: NDArray[np.object_]
    times: Floats

    def take(self, rows: Any) -> "Places":
        return Places(self.names[rows], self.times[rows])


class Lags(NamedTuple):
    places: Places
    past: Past
    series: Whole
    """Positions among the history's names, or -1."""
    horizons: Whole
    """The periods since each row's latest outcome, or 0 if it has none."""
    faults: dict[int, str]


def series_names(frame: pd.DataFrame, columns: Sequence[str]) -> NDArray[np.object_]:
    """A single series has no column, and the name of the target."""
    names = np.full(len(frame), "" if columns else "the target", object)
    is_blank = np.zeros(len(frame), bool)
    for place in match_names(columns, list(frame.columns)):
        codes, values = distinct(frame.iloc[:, place])
        texts = np.array([*map(cell_text, values), ""], object)[codes]
        is_blank |= texts == ""
        names = np.where(names == "", texts, names + SEPARATOR + texts)
    return np.where(is_blank, "", names)


def local_times(parser: Parser, cells: pd.Series) -> Floats:
    """On the clock, so that eight in the morning keeps its place when summer time begins."""
    return parser.times(cells).clock if isinstance(parser, DateColumn) else parser.read(cells)[0]


@dataclass(frozen=True)
class SeriesHistory:
    columns: list[str]
    """Those that name a row's series."""
    time_column: str
    parser: Parser
    periods: Periods
    smoothing: Smoothing
    reach: int
    """The furthest horizon that the model has learnt."""
    linear: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    """For each horizon: a linear forecast from the scaled lags. Its weights, and the
    spread of its errors."""
    widenings: list[float] = field(default_factory=list)
    """Of the intervals, for each of the `bands`."""
    shares: list[float] = field(default_factory=lambda: [1.0, 1.0])
    """How much the network's correction counts, and its spread."""
    names: list[str] = field(default_factory=list)
    own_widenings: Floats = field(default_factory=lambda: np.zeros(0))
    """For each of the `names`: the logarithm of a widening that follows its own misses."""
    keys: Whole = field(default_factory=lambda: np.zeros(0, np.int64))
    """Rising."""
    values: Floats = field(default_factory=lambda: np.zeros(0))
    effects: Floats = field(default_factory=lambda: np.zeros(0))
    """For each of the `values`: what the other columns added to it, as a promotion does."""
    has_effects: bool = False
    """Whether forecasts are better without those. Otherwise they stay zero."""
    doubts: dict[int, float] = field(default_factory=dict)
    """By key: outcomes so far out that they count only if the next one is too."""

    @property
    def bands(self) -> list[int]:
        """The horizons at which intervals are calibrated."""
        return sorted({min(2**power, self.reach) for power in range(self.reach.bit_length() + 1)})

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.names, dtype=object)

    @property
    def clock(self) -> Parser:
        """For writing `local_times`."""
        if isinstance(self.parser, DateColumn):
            return replace(self.parser, zone=None)
        return self.parser

    def places(self, X: Any) -> Places:
        X = with_named_levels(X, self.columns)
        frame = as_frame(with_times_of_index(X, self.time_column))
        needed = [*self.columns, self.time_column]
        try:
            *_, place = match_names(needed, list(frame.columns))
        except InputError as error:
            raise InputError(
                f"A model of series needs the columns {listed(needed)}. {error}"
            ) from error
        return Places(
            series_names(frame, self.columns), local_times(self.parser, frame.iloc[:, place])
        )

    def keys_of(self, places: Places) -> Whole:
        """Negative for a row with no time, or of no known series."""
        series = np.where(np.isnan(places.times), -1, self._index.get_indexer(places.names))
        periods = self.periods.of(np.nan_to_num(places.times)).clip(-SPAN // 4, SPAN // 4)
        return series * SPAN + periods + SPAN // 2

    def outcomes_at(self, places: Places) -> Floats:
        """NaN where there is none."""
        return self._at(self.values, self.keys_of(places))

    def _at(self, values: Floats, keys: Whole) -> Floats:
        found = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[found] == keys, values[found], np.nan)

    def with_outcomes(self, places: Places, outcomes: Floats) -> Self:
        """Several in one period count as their mean, and replace any that it had."""
        is_known = ~np.isnan(outcomes) & ~np.isnan(places.times) & (places.names != "")
        new_names = sorted(set(places.names[is_known]) - set(self.names))
        own_widenings = np.append(self.own_widenings, np.zeros(len(new_names)))
        longer = replace(self, names=[*self.names, *new_names], own_widenings=own_widenings)
        keys, codes = np.unique(longer.keys_of(places)[is_known], return_inverse=True)
        # Summed in order of size, so that the order of the rows changes no digit.
        order = outcomes[is_known].argsort()
        means = np.bincount(codes[order], outcomes[is_known][order]) / np.bincount(codes)
        return longer.with_values(keys, means)

    def with_values(self, keys: Whole, values: Floats) -> Self:
        keys, first = np.unique(np.concatenate([keys, self.keys]), return_index=True)
        effects = np.concatenate([np.zeros(len(values)), self.effects])[first]
        values = np.concatenate([values, self.values])[first]
        return replace(self, keys=keys, values=values, effects=effects)

    def with_effects(self, places: Places, effects: Floats) -> Self:
        means = pd.Series(effects).groupby(self.keys_of(places)).mean().reindex(self.keys)
        return replace(self, effects=np.where(means.isna(), self.effects, means), has_effects=True)

    def take(self, which: NDArray[np.bool_]) -> Self:
        """Some of the outcomes."""
        return replace(
            self, keys=self.keys[which], values=self.values[which], effects=self.effects[which]
        )

    def trimmed(self) -> Self:
        """With no more than a row looks back, from any origin within `reach` of a series' end."""
        is_needed = self._ends(self.keys) - self.keys < self.smoothing.length + self.reach
        return self.take(is_needed)

    def _ends(self, keys: Whole) -> Whole:
        """The key of the last outcome of each one's series."""
        return self.keys[np.searchsorted(self.keys, (keys // SPAN + 1) * SPAN) - 1]

    def lags(self, places: Places, leads: Whole | int = 1, is_whole: bool = False) -> Lags:
        """Each row sees only outcomes that are its lead or more periods older, or else the first.

        Unless the history `is_whole`, it has been trimmed, and is too short for older rows.
        """
        keys = self.keys_of(places)
        starts = np.searchsorted(self.keys, keys // SPAN * SPAN).clip(max=len(self.keys) - 1)
        latest = np.maximum(np.searchsorted(self.keys, keys - leads, side="right") - 1, starts)
        origins = self.keys[latest]
        has_past = (keys >= 0) & (origins // SPAN == keys // SPAN) & (origins < keys)
        if not is_whole:
            has_past &= keys > self._ends(keys) - self.reach
        horizons = np.where(has_past, keys - origins, 0)
        parts = []
        for rows in np.array_split(np.arange(len(keys)), len(keys) // ROWS_AT_ONCE + 1):
            wanted = origins[rows, None] + np.arange(1 - self.smoothing.length, 1)
            window = self._at(self.values, wanted)
            window[~has_past[rows]] = 0
            net = (
                window - np.nan_to_num(self._at(self.effects, wanted))
                if self.has_effects
                else window
            )
            parts.append(self.smoothing.past(window, net, horizons[rows].clip(1)))
        past = Past(*map(np.concatenate, zip(*parts, strict=True)))
        faults = {row: self._fault(places, keys, row) for row in np.flatnonzero(~has_past).tolist()}
        return Lags(places, past, keys // SPAN, horizons, faults)

    def _fault(self, places: Places, keys: Whole, row: int) -> str:
        if np.isnan(places.times[row]):
            return f"{self.time_column} is missing or cannot be read"
        if not places.names[row]:
            return f"{' or '.join(self.columns)} is missing"
        if keys[row] < 0:
            return f"the series {quoted(places.names[row])} has no outcome yet: give one to update"
        time = self.clock.show(places.times[row])
        return (
            f"{self.time_column} = {time} is in the past, and the model keeps no outcomes before it"
        )

    def weak_forecasts(self, lags: Lags) -> dict[int, str]:
        """The rows that get a forecast, but no promise."""
        counts = lags.past.n_outcomes
        short = {
            row: f"the series has only {counts[row]} recent outcome(s), and needs {MIN_OUTCOMES}"
            for row in np.flatnonzero(counts < MIN_OUTCOMES).tolist()
        }
        is_doubted = np.isin(lags.series, [key // SPAN for key in self.doubts])
        doubted = dict.fromkeys(np.flatnonzero(is_doubted).tolist(), HELD_BACK)
        ahead = lags.horizons
        too_far = {
            row: f"it is {ahead[row]:,} periods ahead, and the model is calibrated for {self.reach}"
            for row in np.flatnonzero(ahead > self.reach).tolist()
        }
        return short | doubted | too_far

    def baseline(self, lags: Lags) -> Floats:
        """[N, 5]: each row's linear forecast, the unit of its error one period ahead, the widening
        for its horizon and its series, and the `shares`."""
        horizons = lags.horizons.clip(1)
        linear = self.linear[horizons.clip(max=self.reach) - 1]
        past = lags.past
        step = (past.x * linear[:, :-1]).sum(1)
        forecast = past.level + past.spread * step
        forecast[lags.horizons == 0] = np.nan
        # A series that the history does not have yet is not widened.
        own = np.append(self.own_widenings, 0)[
            np.where(lags.series < len(self.names), lags.series, -1)
        ]
        # Beyond all that is calibrated, errors are taken to grow as in a random walk.
        beyond = np.log(horizons / self.reach).clip(0) / 2
        unit = self.linear[0, -1]
        of_bands = np.interp(horizons, self.bands, np.log(self.widenings))
        widening = np.hypot(linear[:, -1], DOUBT * step) / unit * np.exp(of_bands + own + beyond)
        return np.stack(
            np.broadcast_arrays(forecast, unit * past.spread, widening, *self.shares), 1
        )

    def to_tree(self) -> Tree:
        return {
            "columns": self.columns,
            "time_column": self.time_column,
            "parser": parser_to_json(self.parser),
            "periods": self.periods.to_tree(),
            "smoothing": self.smoothing.to_tree(),
            "reach": self.reach,
            "linear": torch.from_numpy(self.linear),
            "shares": self.shares,
            "widenings": self.widenings,
            "names": self.names,
            "own_widenings": torch.from_numpy(self.own_widenings),
            "keys": torch.from_numpy(self.keys),
            "values": torch.from_numpy(self.values),
            "effects": torch.from_numpy(self.effects),
            "has_effects": self.has_effects,
            "doubts": [list(pair) for pair in self.doubts.items()],
        }

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        restored = {
            "parser": parser_from_json(tree["parser"]),
            "periods": Periods.from_tree(tree["periods"]),
            "smoothing": Smoothing.from_tree(tree["smoothing"]),
            "linear": tree["linear"].numpy(),
            "own_widenings": tree["own_widenings"].numpy(),
            "keys": tree["keys"].numpy(),
            "values": tree["values"].numpy(),
            "effects": tree["effects"].numpy(),
            "doubts": dict(tree["doubts"]),
        }
        return cls(**tree | restored)
