"""What a series' past says of one of its rows: its level, its spread, and its scaled lags."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur.encoding.scaling import Floats
from demur.saved import Saved

N_RECENT = 4
N_STEPS = 20
MIN_OUTCOMES = 5
"""Fewer say too little of a series' spread."""
BREAK = 10.0
FURTHEST = 20.0
"""Spreads from the level."""


class Past(NamedTuple):
    """For B rows, in the target's coding."""

    x: Floats
    level: Floats
    spread: Floats
    last: Floats
    a_season_ago: Floats
    """Or else the last value."""
    is_near_zero: NDArray[np.bool_]
    n_outcomes: NDArray[np.int64]
    """That the row sees."""

    def take(self, rows: Any) -> "Past":
        return Past(*(part[rows] for part in self))


def _mean_step(window: Floats) -> Floats:
    """Of the latest periods."""
    steps = np.abs(np.diff(window[:, -N_STEPS - 1 :]))
    return np.nansum(steps, 1) / np.isfinite(steps).sum(1).clip(1)


@dataclass(frozen=True)
class Smoothing(Saved):
    """A level is an exponential mean of a series, and a spread one of its errors' sizes."""

    keys = "season n_seasons length level_span spread_span relative least"
    season: int
    n_seasons: int
    length: int
    """The periods that a row looks back from its latest outcome."""
    level_span: int = 8
    spread_span: int = 26
    relative: float = 0.0
    least: float = 0.0
    """With `relative`, times the level: the spread to expect of a series that has shown none."""

    @classmethod
    def of(cls, season: int) -> "Smoothing":
        n_seasons = 0 if season == 1 else int(np.clip(110 // season, 1, 5))
        return cls(season, n_seasons, max(n_seasons * season, cls.spread_span) + cls.level_span)

    def past(self, window: Floats, net: Floats, horizons: NDArray[np.int64]) -> Past:
        """`window` [B, length] ends with each row's latest outcome, `horizons` periods before it.

        A gap is NaN. `net` is the same without what other columns added. It gives the level and the
        lags, but not the spread, in whose units a network has learnt those effects.
        """
        levels, spread = self._smoothed(window)
        if net is not window:
            levels = self._smoothed(net)[0]
        level = levels[:, -1]

        def scaled(gaps: Any) -> Floats:
            return np.nan_to_num(np.array(gaps) / spread).clip(-FURTHEST, FURTHEST)

        recent = scaled(net[:, -N_RECENT:].T - level)
        mean = np.nanmean(net[:, -self.spread_span :], 1)
        trend = scaled([mean - level, level - levels[:, -1 - self.level_span]])
        # The smaller a series' steps beside its spread, the more its last values tell.
        roughness = np.log((_mean_step(window) / spread).clip(0.3, 2))
        is_near_zero = np.abs(level) < spread
        x = [*recent, *trend, roughness, is_near_zero, *(roughness * recent[-2:])]
        a_season_ago = window[:, -1]
        if self.n_seasons:
            before, rises = self._seasons(net, levels, horizons)
            likeness = self._likeness(net, levels, spread)
            x += [*scaled(before - level), *scaled(rises), *scaled(likeness * rises)]
            x += [np.isnan(before[1]), likeness]
            as_it_was = self._at(window, -horizons % self.season)
            a_season_ago = np.where(np.isnan(as_it_was), a_season_ago, as_it_was)
        count = np.isfinite(window).sum(1)
        return Past(np.array(x).T, level, spread, window[:, -1], a_season_ago, is_near_zero, count)

    def _at(self, values: Floats, back: NDArray[np.int64]) -> Floats:
        """Each row's value so many periods before its last."""
        found = values[np.arange(len(values)), (self.length - 1 - back).clip(0, self.length - 1)]
        return np.where((back >= 0) & (back < self.length), found, np.nan)

    def _smoothed(self, window: Floats) -> tuple[Floats, Floats]:
        """The level after each period, and the last spread."""
        levels = np.empty_like(window.T)
        total, weight, errors, n_errors = np.zeros((4, len(window)))
        level, stray = np.full((2, len(window)), np.nan)
        level_decay, spread_decay = (1 - 2 / (s + 1) for s in (self.level_span, self.spread_span))
        for period, values in enumerate(np.ascontiguousarray(window.T)):
            error = np.abs(values - level)
            has_error = error >= 0
            # Two outcomes in a row at one far-off place are a new level, and start it afresh.
            is_new = np.abs(values - stray) < error / 2
            total = np.where(is_new, stray, total)
            weight = np.where(is_new, 1, weight)
            is_far = (error * n_errors > BREAK * errors) & (n_errors > self.level_span)
            stray = np.where(is_far, values, np.nan)
            errors = np.where(has_error, spread_decay * errors + error, errors)
            n_errors = np.where(has_error, spread_decay * n_errors + 1, n_errors)
            is_present = ~np.isnan(values)
            total = np.where(is_present, level_decay * total + values, total)
            weight = np.where(is_present, level_decay * weight + 1, weight)
            level = np.divide(total, weight, out=level, where=is_present)
            levels[period] = level
        # It counts as one more error, so that a short or a flat series has a spread too.
        expected = np.maximum(self.relative * np.abs(level), self.least)
        return levels.T, (errors + expected) / (n_errors + 1)

    def _likeness(self, window: Floats, levels: Floats, spread: Floats) -> Floats:
        """The correlation of the series' errors with those of a season before, shrunk if few."""
        errors = ((window[:, 1:] - levels[:, :-1]) / spread[:, None]).clip(-4, 4)
        later = errors[:, self.season :]
        earlier = errors[:, : -self.season]
        sizes = np.nansum((later**2 + earlier**2) / 2, 1)
        return np.nansum(later * earlier, 1) / (sizes + 4)

    def _seasons(
        self, window: Floats, levels: Floats, horizons: NDArray[np.int64]
    ) -> tuple[Floats, Floats]:
        """The values around the row's place in the latest season that is known: [3, B]. And how
        far that place was above the level of its time, then and on average: [2, B]."""
        at = self._at
        back = -horizons % self.season
        before = np.array([at(window, back + shift) for shift in (1, 0, -1)])
        shifts = self.season * np.arange(self.n_seasons)
        rises = np.array([at(window, back + s) - at(levels, back + horizons + s) for s in shifts])
        mean = np.nansum(rises, 0) / np.isfinite(rises).sum(0).clip(1)
        return before, np.array([rises[0], mean])
