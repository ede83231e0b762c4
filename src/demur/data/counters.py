"""Numbers that only tell how long each machine, or each other series, has run."""

from collections.abc import Iterator
from itertools import combinations, islice

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from demur.columns.learning import TypedTable
from demur.columns.text import distinct
from demur.data import patterns

Codes = NDArray[np.int64]
Floats = NDArray[np.float64]

MAX_KEYS = 12
MAX_PAIRED_KEYS = 4
ROWS_OF_A_SERIES = 2000
MIN_OVERLAP = 1.5
"""So many series run at once."""
MIN_TIED = 0.25
"""If so many rows share their time with the next, some of those are of different series."""
MIN_CHANGES = 0.1
"""Otherwise the series take turns at least so often."""
MIN_RISES = 20
MAX_RESETS = 0.1
MAX_SLIPS = 0.01
"""Shares of the steps: those that start again from far below, and those that go a little back."""
MIN_BEYOND = 0.25
LONGEST_CYCLE = 366


def counters(table: TypedTable, rows: Codes, times: Codes) -> list[str]:
    """The columns that only rise, or only fall, within the series that some other columns name."""
    names = [name for name, kind in table.used_kinds().items() if kind == "number"]
    numbers = {name: table.columns[name].read()[0][rows] for name in names[: patterns.MAX_COLUMNS]}
    found = set()
    if not numbers:
        return []
    for series in _series(table, rows, times):
        some = _sample(series, times)
        for name, values in numbers.items():
            if name not in found and _is_counter(values[some], series[some], times[some]):
                found.add(name)
    return [name for name in numbers if name in found]


def _series(table: TypedTable, rows: Codes, times: Codes) -> Iterator[Codes]:
    """Each way in which the rows may belong to series. They may all be one."""
    yield np.zeros(len(rows), np.int64)
    names = list(table.columns)[: patterns.MAX_COLUMNS]
    labels = [name for name in names if patterns.may_be_labels(table.columns[name])]
    labels.sort(key=lambda name: table.columns[name].guess.kind == "number")
    labels.sort(key=lambda name: not patterns.is_named_like_a_group(name))
    codes = (distinct(table.frame[name].iloc[rows])[0] + 1 for name in labels)
    keys = list(islice((key for key in codes if _may_name_series(key, times)), MAX_KEYS))
    first = keys[:MAX_PAIRED_KEYS]
    choices = [[key] for key in keys]
    for size in range(2, len(first) + 1):
        choices += map(list, combinations(first, size))
    for choice in choices:
        series = np.zeros(len(rows), np.int64)
        for key in choice:
            series = pd.factorize(series * (key.max() + 1) + key)[0]
        yield series


def _may_name_series(key: Codes, times: Codes) -> bool:
    """Series run side by side, unlike years or weeks, within each of which the day only grows."""
    if not 1 < key.max() <= len(key) / 3:
        return False
    spans = pd.Series(times).groupby(key).agg(["min", "max"])
    if (spans["max"] - spans["min"]).sum() < MIN_OVERLAP * np.ptp(times):
        return False
    order = np.lexsort((key, times))
    changes = np.diff(key[order]) != 0
    is_tied = np.diff(times[order]) == 0
    if is_tied.mean() > MIN_TIED:
        return bool(changes[is_tied].any())
    return bool(changes.mean() > MIN_CHANGES)


def _sample(series: Codes, times: Codes) -> Codes:
    """The latest rows of some series, by series and then by time."""
    order = np.lexsort((times, series))
    n_later = np.bincount(series).cumsum()[series[order]] - np.arange(len(order))
    return order[n_later <= ROWS_OF_A_SERIES][: patterns.MAX_ROWS]


def _is_counter(values: Floats, series: Codes, times: Codes) -> bool:
    is_known = ~np.isnan(values)
    if is_known.sum() < MIN_RISES:
        return False
    values, series, times = values[is_known], series[is_known], times[is_known]
    # Rows of one time have no order, so a step goes from all of them to all of the next.
    starts = np.flatnonzero(np.diff(series, prepend=-1) | np.diff(times, prepend=-1))
    low = np.minimum.reduceat(values, starts)
    high = np.maximum.reduceat(values, starts)
    goes_on = np.diff(series[starts]) == 0
    n_series = (~goes_on).sum() + 1
    rises = goes_on & (high[1:] > low[:-1])
    falls = goes_on & (low[1:] < high[:-1])
    # A single step is a change of regime, and later rows stay within it.
    least = max(MIN_RISES, 2 * n_series)
    if falls.sum() >= least and rises.sum() <= MAX_SLIPS * falls.sum():
        return True
    n_resets = (falls & (low[1:] < high[:-1] / 2)).sum()
    n_slips = falls.sum() - n_resets
    n_rises = rises.sum()
    if n_rises < least or n_slips > MAX_SLIPS * n_rises or n_resets > MAX_RESETS * n_rises:
        return False
    # What starts again regularly, as a tool's wear or the day of the month does, stays in range.
    is_like_a_calendar = values.max() <= LONGEST_CYCLE and not (values % 1).any()
    few_resets = 0 if is_like_a_calendar else n_series
    return bool(n_resets <= few_resets) or _share_beyond(values, series, times) >= MIN_BEYOND


def _share_beyond(values: Floats, series: Codes, times: Codes) -> float:
    """Of the last third of the rows, those above all earlier ones of their series."""
    is_late = times >= np.quantile(times, 2 / 3)
    highest = pd.Series(np.where(is_late, np.nan, values)).groupby(series).transform("max")
    return float(np.mean(values[is_late] > highest.to_numpy()[is_late]))
