"""Making a data set one of series: those that the user names, or that it plainly holds."""

import math
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from demur.columns.index import level_meant_by
from demur.columns.names import find_name, name_words
from demur.columns.text import distinct
from demur.data.building import Arguments
from demur.data.dataset import Dataset, Series
from demur.data.inputs import TableInputs
from demur.data.structure import named_frame, read_fact
from demur.encoding.scaling import Floats
from demur.encoding.table.history import SPAN, Places, SeriesHistory, series_names
from demur.encoding.table.lags import FURTHEST, Past, Smoothing
from demur.encoding.table.periods import Periods
from demur.errors import InputError
from demur.notices import note, warn
from demur.wording import listed, quoted

MIN_PERIODS = 8
REACH = (4, 32)
PERIODS_PER_REACH = 8
MAX_MEASURED_ROWS = 20_000
AMPLE_ROWS = 2000
EARLIER_SHARE = 0.85
N_REWEIGHTINGS = 6
PENALTY = 10.0

MIN_NOTICED_PERIODS = 16
MAX_KEY_COLUMNS = 12
MIN_DENSITY = 0.5
MIN_SHARE = 0.5
"""Of the variance of the targets' ranks: between series, or along a trend."""
TIME_WORDS = frozenset({"hour", "hr", "minute", "period", "slot", "shift", "weekday"})
AS_ROWS = 'To treat them as plain rows, use --split random (in Python: split="random")'


def with_series_as_columns(arguments: Arguments) -> Arguments:
    """With `series` as a list of names, and `time` as a name. New rows must have them too."""
    if arguments.series is None:
        return arguments
    if arguments.time is None:
        raise InputError("series needs time too: the column that orders each series' rows.")
    if (frame := named_frame(arguments.X)) is None:
        raise InputError(
            "series needs a table with named columns, since new rows must name theirs."
        )
    given = arguments.series
    are_names = isinstance(given, list | tuple) and len(given) < len(frame)
    names = [_column(frame, each, "series") for each in (given if are_names else [given])]
    time = arguments.time
    if not isinstance(time, str) and level_meant_by(arguments.X, time) is None:
        time = _column(frame, time, "time")
    return arguments._replace(series=names, time=time)


def _column(frame: pd.DataFrame, given: Any, argument: str) -> str:
    """The name of the column that is `given`, or that has its values."""
    if isinstance(given, str):
        return find_name(given, list(frame.columns))
    values = read_fact(frame, given, argument, len(frame)).values.astype(object)
    for name, cells in frame.items():
        if cells.reset_index(drop=True).astype(object).equals(values):
            return str(name)
    raise InputError(
        f"{argument} is in no column of X, so new rows could not name theirs. Add it as a column, "
        f'as in X.assign({argument}=...), and pass {argument}="{argument}".'
    )


def noticed_series(data: Dataset, may_be_one: bool) -> list[str] | None:
    """For a data set with times: the columns of its series, or none for one with a trend."""
    assert isinstance(data.inputs, TableInputs)
    n_times = len(np.unique(np.asarray(data.times)))
    if n_times < MIN_NOTICED_PERIODS or data.structure.column is None:
        return None
    ranks = pd.Series(data.targets).rank()
    if not ranks.var():
        return None
    if columns := _key_columns(data, data.inputs, ranks, n_times):
        names = " ".join(f"--series {quoted(name)}" for name in columns)
        warn(f"The table holds many series, as with {names}. {AS_ROWS}.")
        return columns
    if may_be_one and ranks.corr(pd.Series(data.times)) ** 2 > MIN_SHARE:
        warn(
            f"The target has a trend, so it is forecast from its own past, as a series. {AS_ROWS}."
        )
        return []
    return None


def _key_columns(data: Dataset, inputs: TableInputs, ranks: pd.Series, n_times: int) -> list[str]:
    """The fewest that leave one row for each time, if their series differ in level."""
    most = len(data) / (MIN_DENSITY * n_times)
    codes = {}
    for name in inputs.table.columns:
        own = distinct(inputs.table.frame[name].iloc[data.rows])[0]
        if own.min() >= 0 and 0 < own.max() < most and TIME_WORDS.isdisjoint(name_words(name)):
            codes[name] = own
    largest = sorted(codes, key=lambda name: (-codes[name].max(), name))[:MAX_KEY_COLUMNS]
    for count in (1, 2, 3):
        for names in combinations(largest, count):
            series = pd.MultiIndex.from_arrays([codes[name] for name in names]).factorize()[0]
            if series.max() >= most or pd.Series(series * n_times + data.times).duplicated().any():
                continue
            if ranks.groupby(series).transform("mean").var() > MIN_SHARE * ranks.var():
                return [name for name in inputs.table.columns if name in names]
    return []


def with_series(data: Dataset, columns: list[str]) -> Dataset:
    timeline = data.structure.time
    if not isinstance(data.inputs, TableInputs) or timeline is None or timeline.column is None:
        raise InputError("series needs a table, with the time in one of its columns.")
    frame = data.inputs.table.frame
    names = series_names(frame, columns)
    if n_blank := int((names[data.rows] == "").sum()):
        raise InputError(
            f"{n_blank:,} row(s) have no {listed(columns)}. Fill it in, or leave them out."
        )
    places = Places(names, timeline.parser.read(frame[timeline.column])[0])
    times = places.times[data.rows]
    if len(np.unique(times)) < MIN_PERIODS:
        raise InputError(f"Series need at least {MIN_PERIODS} different times to learn from.")
    periods = Periods.fit(times, timeline.parser.kind == "date")
    reach = int(np.clip(len(np.unique(periods.of(times))) // PERIODS_PER_REACH, *REACH))
    # Dividing by a power of two changes no digit.
    unit = 2.0 ** round(
        math.log2(np.quantile(np.abs(data.targets), 0.75) or np.abs(data.targets).max() or 1)
    )
    outcomes = np.full(len(frame), np.nan)
    outcomes[data.rows] = data.targets / unit
    history = SeriesHistory(
        columns, timeline.column, timeline.parser, periods, Smoothing.of(periods.season), reach
    )
    history = history.with_outcomes(places, outcomes)

    # A series' first period has no past, and serves only as that of the others.
    keys = history.keys_of(places)[data.rows]
    firsts = history.keys[np.searchsorted(history.keys, keys // SPAN * SPAN)]
    data = data.take(keys > firsts)
    if not len(data):
        raise InputError(f"No series has two periods. Is {listed(columns)} an ID of single rows?")
    history = _learnt(history, places, outcomes, data)
    for name in columns:
        data = data.without_column(name, "it names the series")
    kept = history.smoothing.length + reach
    note(
        f"Forecasting {len(history.names):,} series up to {reach} periods ahead. The model file "
        f"holds their names, and each one's outcomes of its last {kept} periods."
    )
    return replace(data, series=Series(history, places, unit))


def _learnt(
    history: SeriesHistory, places: Places, outcomes: Floats, data: Dataset
) -> SeriesHistory:
    """With what is usual of the series' spreads, and a linear forecast for each horizon."""
    keys = history.keys_of(places)[data.rows]
    rows = data.rows[np.lexsort((data.targets, keys))]
    if len(rows) < AMPLE_ROWS:
        # Few rows would flatter the forecast on the latest ones, which calibrate.
        rows = rows[places.times[rows] <= np.quantile(places.times[rows], EARLIER_SHARE)]
    rows = rows[np.sort(np.random.default_rng(0).permutation(len(rows))[:MAX_MEASURED_ROWS])]
    some = places.take(rows)
    history = replace(history, smoothing=_with_usual_spreads(history, some))
    linear = [
        _linear(history.lags(some, band, True).past, outcomes[rows]) for band in history.bands
    ]
    return replace(history, linear=np.array(linear), widenings=[1.0] * len(linear))


def _with_usual_spreads(history: SeriesHistory, places: Places) -> Smoothing:
    smoothing = replace(history.smoothing, least=1e-12)
    past = replace(history, smoothing=smoothing).lags(places, is_whole=True).past
    is_moving = (past.spread > 1e-9 * np.abs(past.level) + 1e-11) & (past.level != 0)
    if not is_moving.any():
        return replace(smoothing, least=1e-3)
    spreads = past.spread[is_moving]
    relative = float(np.quantile(spreads / np.abs(past.level[is_moving]), 0.25))
    return replace(smoothing, relative=relative, least=float(np.quantile(spreads, 0.02)))


def _linear(past: Past, outcomes: Floats) -> Floats:
    """A row of `SeriesHistory.linear`. Huber's loss keeps a few shocks from setting the weights."""
    steps = ((outcomes - past.level) / past.spread).clip(-FURTHEST, FURTHEST)
    weights = np.ones(len(steps))
    for _ in range(N_REWEIGHTINGS):
        ridge = Ridge(PENALTY).fit(past.x, steps, weights)
        sizes = np.abs(steps - ridge.predict(past.x))
        weights = 1 / (sizes / max(np.median(sizes), 1e-6)).clip(1)
    # A normal error exceeds its spread times this in a tenth of the rows.
    spread = max(np.quantile(sizes, 0.9) / 1.645, 1e-3)
    return np.array([*ridge.coef_, ridge.intercept_, spread])
