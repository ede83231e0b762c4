"""Each job: from a table to figures. `scale` makes up its own table."""

from time import process_time

import numpy as np
import pandas as pd

import demur
from benchmarks.series import peers, suite
from benchmarks.series.suite import COVERAGE, HORIZONS, SEED, Case, Forecasts, Table

SCALE_SERIES, SCALE_PERIODS, SCALE_UPDATES = (100, 1000), 200, 5


def fit(case: Case):
    training = case.period < case.n_training
    model = demur.EnsembleRegressor(random_state=SEED)
    table = case.table
    return model.fit(case.X[training], case.y[training], time=table.time, series=table.series)


def follow(case: Case) -> Forecasts:
    """demur's forecasts. One fit and one pass serve all horizons."""
    model = fit(case)
    results = {horizon: [] for horizon in HORIZONS}
    for period in range(case.n_training, case.period.max() + 1):
        for horizon in HORIZONS:
            ahead = case.X[case.period == period + horizon - 1]
            if len(ahead):
                result = model.assess(ahead, coverage=COVERAGE)
                results[horizon].append(result.set_axis(ahead.index))
        now = case.period == period
        model.update(case.X[now], case.y[now])
    return {horizon: pd.concat(parts) for horizon, parts in results.items()}


FORECASTERS = {
    "last_value": peers.last_value,
    "seasonal_naive": peers.seasonal_naive,
    "boosting": peers.boosting,
    "auto_ets": peers.auto_ets,
    "demur": follow,
}


def forecast(job: str, case: Case) -> dict:
    """The seconds are those of all horizons together."""
    start = process_time()
    forecasts = FORECASTERS[job](case)
    seconds = process_time() - start
    figures = {horizon: suite.figures(case, horizon, forecasts[horizon]) for horizon in HORIZONS}
    return {"figures": figures, "seconds": seconds}


def made_up(n_series: int, n_training: int, n_test: int) -> Case:
    """Weekly series, each with its own size, trend and phase, and with promotions."""
    rng = np.random.default_rng(SEED)
    n_periods = n_training + n_test
    shape, week = (n_periods, n_series), np.arange(n_periods)[:, None]
    promoted = rng.random(shape) < 0.1
    trend = rng.normal(0, 0.002, n_series) * week
    season = 0.2 * np.sin(2 * np.pi * (week / 52 + rng.random(n_series)))
    logs = rng.normal(5, 1, n_series) + trend + season + 0.3 * promoted + rng.normal(0, 0.1, shape)
    columns = {
        "week": pd.date_range("2020-01-06", periods=n_periods, freq="7D").repeat(n_series),
        "store": [f"store {number}" for number in range(n_series)] * n_periods,
        "promoted": promoted.ravel().astype(int),
        "sales": np.exp(logs).ravel(),
    }
    table = Table("sales", "week", ["store"], 52, n_test, n_test)
    return suite.divide(pd.DataFrame(columns), table)


def scale(n_series: int) -> dict:
    """The seconds of demur's fit, and the median seconds of one period's update."""
    # The first fit in a process also pays for imports.
    fit(made_up(5, SCALE_PERIODS, 0))
    case = made_up(n_series, SCALE_PERIODS, SCALE_UPDATES)
    start = process_time()
    model = fit(case)
    fit_seconds = process_time() - start
    updates = []
    for period in range(SCALE_PERIODS, SCALE_PERIODS + SCALE_UPDATES):
        now = case.period == period
        X, y = case.X[now], case.y[now]
        start = process_time()
        model.update(X, y)
        updates.append(process_time() - start)
    return {"fit_seconds": fit_seconds, "update_seconds": float(np.median(updates))}
