"""Making a data set one of series: those that the user names, or that it plainly holds."""

import math
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from demur.columns.frames import as_frame
from demur.columns.index import level_meant_by, with_named_levels
from demur.columns.names import find_name, name_words
from demur.columns.text import distinct
from demur.data.building import Arguments
from demur.data.dataset import Dataset, Series
from demur.data.inputs import TableInputs
from demur.data.split import CALIBRATION_ROWS
from demur.data.structure import named_frame, read_fact
from demur.encoding.scaling import Floats
from demur.encoding.table.history import SPAN, Places, SeriesHistory, local_times, series_names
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
PENALTY = 40.0
OLDEST_WEIGHT = 1 / 8
LONE = 5.0
"""Times as far from the median of its series as any other outcome."""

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
    is_several = isinstance(given, list | tuple) and len(given) < len(frame)
    keys = list(given) if is_several else [given]
    labels = [key if isinstance(key, str) else getattr(key, "name", None) for key in keys]
    X = with_named_levels(arguments.X, [label for label in labels if isinstance(label, str)])
    frame = as_frame(X)
    time = arguments.time
    if not isinstance(time, str) and level_meant_by(X, time) is None:
        time = _column(frame, time, "time")
    names = [_column(frame, key, "series") for key in keys]
    return arguments._replace(X=X, series=names, time=time)


def with_series_of_index(arguments: Arguments) -> Arguments:
    """An index of names and times, with each pair once, is how pandas holds many series."""
    X = arguments.X
    if arguments.series is not None or (level := level_meant_by(X, arguments.time)) is None:
        return arguments
    names = [name for name in X.index.names if name != level.name]
    if not names or not all(isinstance(name, str) for name in names) or not X.index.is_unique:
        return arguments
    n_series = X.index.droplevel(level.name).nunique()
    n_times = level.nunique()
    is_sparse = len(X) < MIN_DENSITY * n_series * n_times
    if n_series < 2 or n_times < MIN_NOTICED_PERIODS or is_sparse:
        return arguments
    warn(f"The index holds many series, as with series={names}. {AS_ROWS}.")
    return arguments._replace(series=names)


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
    inputs = data.inputs
    if (timeline := data.structure.time) is None or timeline.column is None:
        return None
    # Rows without a time count as the earliest, and there would blur a trend.
    times = timeline.parser.read(inputs.table.frame[timeline.column])[0]
    data = data.take(~np.isnan(times[data.rows]))
    n_times = len(np.unique(np.asarray(data.times)))
    if n_times < MIN_NOTICED_PERIODS:
        return None
    ranks = pd.Series(data.targets).rank()
    if not ranks.var():
        return None
    if columns := _key_columns(data, inputs, ranks, n_times):
        names = " ".join(f"--series {quoted(name)}" for name in columns)
        warn(f"The table holds many series, as with {names}. {AS_ROWS}.")
        return columns
    if may_be_one and has_trend(data.targets, data.times):
        warn(
            f"The target has a trend, so it is forecast from its own past, as a series. {AS_ROWS}."
        )
        return []
    return None


def has_trend(y: Any, times: Any) -> bool:
    ranks = pd.Series(y).rank()
    if len(np.unique(times)) < MIN_NOTICED_PERIODS or not ranks.var():
        return False
    return bool(ranks.corr(pd.Series(times)) ** 2 > MIN_SHARE)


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
    places = Places(names, local_times(timeline.parser, frame[timeline.column]))
    if (is_undated := np.isnan(places.times[data.rows])).any():
        warn(f"Left out {is_undated.sum():,} row(s) with no {quoted(timeline.column)}.")
        data = data.take(~is_undated)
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
    history = _without_lone_spikes(history.with_outcomes(places, outcomes), unit)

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


def _without_lone_spikes(history: SeriesHistory, unit: float) -> SeriesHistory:
    """An outcome unlike all others of its series may be mistyped, and must not set its level.

    Its row stays, and so counts as a miss. The last outcome of a series may yet be confirmed.
    """
    series = history.keys // SPAN
    values = pd.Series(history.values)
    distances = (values - values.groupby(series).transform("median")).abs()
    is_furthest = distances.groupby(series).rank(method="first", ascending=False) == 1
    next_furthest = distances.mask(is_furthest).groupby(series).transform("max")
    n_varied = (distances > 0).groupby(series).transform("sum")
    is_lone = ((distances > LONE * next_furthest) & (n_varied >= MIN_PERIODS)).to_numpy()
    if not is_lone.any():
        return history
    first = int(is_lone.argmax())
    warn(
        f"{is_lone.sum():,} outcome(s) are far from all others of their series. Each counts as a "
        "miss, and no forecast starts from it.",
        example=f"One is {values[first] * unit:g}, in {quoted(history.names[series[first]])}.",
    )
    is_open = is_lone & (np.diff(series, append=-1) != 0)
    doubts = dict(zip(history.keys[is_open].tolist(), values[is_open].tolist(), strict=True))
    return replace(history.take(~is_lone), doubts=doubts)


def _learnt(
    history: SeriesHistory, places: Places, outcomes: Floats, data: Dataset
) -> SeriesHistory:
    """With what is usual of the series' spreads, and a linear forecast for each horizon."""
    keys = history.keys_of(places)[data.rows]
    rows = data.rows[np.lexsort((data.targets, keys))]
    if len(rows) < AMPLE_ROWS:
        # Few rows would flatter the forecast on the latest ones, which calibrate.
        share = min(EARLIER_SHARE, max(1 - CALIBRATION_ROWS[0] / len(rows), 0.5))
        rows = rows[places.times[rows] <= np.quantile(places.times[rows], share)]
    rows = rows[np.sort(np.random.default_rng(0).permutation(len(rows))[:MAX_MEASURED_ROWS])]
    some = places.take(rows)
    history = replace(history, smoothing=_with_usual_spreads(history, some))
    ages = (some.times.max() - some.times) / (np.ptp(some.times) or 1)
    recency = (OLDEST_WEIGHT if len(rows) >= AMPLE_ROWS else 1.0) ** ages
    linear = []
    for horizon in range(1, history.reach + 1):
        lags = history.lags(some, horizon, is_whole=True)
        # At the start of a series, the level lags less than it will, and horizons are cut short.
        is_settled = (lags.horizons >= horizon) & (
            lags.past.n_outcomes >= history.smoothing.level_span
        )
        kept = is_settled if is_settled.sum() >= MIN_PERIODS else np.ones(len(rows), bool)
        linear.append(_linear(lags.past.take(kept), outcomes[rows][kept], recency[kept]))
    return replace(history, linear=np.array(linear), widenings=[1.0] * len(history.bands))


def _with_usual_spreads(history: SeriesHistory, places: Places) -> Smoothing:
    smoothing = replace(history.smoothing, least=1e-12)
    past = replace(history, smoothing=smoothing).lags(places, is_whole=True).past
    is_moving = (past.spread > 1e-9 * np.abs(past.level) + 1e-11) & (past.level != 0)
    if not is_moving.any():
        return replace(smoothing, least=1e-3)
    spreads = past.spread[is_moving]
    relative = float(np.quantile(spreads / np.abs(past.level[is_moving]), 0.25))
    return replace(smoothing, relative=relative, least=float(np.quantile(spreads, 0.02)))


def _linear(past: Past, outcomes: Floats, recency: Floats) -> Floats:
    """A row of `SeriesHistory.linear`. Huber's loss keeps a few shocks from setting the weights.

    An intercept would take a trend for a constant share of the spread, and so miss it later.
    """
    steps = ((outcomes - past.level) / past.spread).clip(-FURTHEST, FURTHEST)
    weights = recency
    typical = 1.0
    for _ in range(N_REWEIGHTINGS):
        # The less noise there is, the less the weights need to shrink.
        ridge = Ridge(PENALTY * typical**2, fit_intercept=False).fit(past.x, steps, weights)
        sizes = np.abs(steps - ridge.predict(past.x))
        typical = max(np.median(sizes), 1e-3)
        weights = recency / (sizes / typical).clip(1)
    # A normal error exceeds its spread times this in a tenth of the rows.
    spread = max(np.quantile(sizes, 0.9) / 1.645, 1e-3)
    return np.array([*ridge.coef_, spread])
