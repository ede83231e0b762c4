"""The forecasts that demur is set beside.

A grid has a row for each period and a column for each series. A grid of forecasts is indexed by
the period that is forecast.
"""

import math

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

from benchmarks.series.suite import COVERAGE, HORIZONS, SEED, Case, Forecasts

LEVEL_SPAN, SPREAD_SPAN = 8, 26
N_TREES = 200
MIN_SPREAD = 0.1
"""In mean steps. A run of equal outcomes would otherwise take the spread to zero."""
MIN_WINDOW = 12
"""The intervals are calibrated on the latest season, or on this many periods if that is more."""


def lagged(case: Case, lag: int) -> np.ndarray:
    """The latest outcome that is at least `lag` periods old."""
    return pd.DataFrame(case.grid()).ffill().shift(lag).to_numpy()


def spread_around(case: Case, horizon: int, centre: np.ndarray) -> np.ndarray:
    """The exponential mean of the distances from `centre`, as known `horizon` periods ago."""
    distances = pd.DataFrame(np.abs(case.grid() - centre))
    spread = distances.ewm(span=max(SPREAD_SPAN, case.table.season)).mean()
    return np.maximum(spread.shift(horizon).to_numpy(), MIN_SPREAD * case.mean_steps())


def level_and_spread(case: Case, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """The outcomes' exponential mean and the spread around it, as known `horizon` periods ago."""
    level = pd.DataFrame(case.grid()).ewm(span=LEVEL_SPAN).mean()
    return level.shift(horizon).to_numpy(), spread_around(case, horizon, level.shift().to_numpy())


def as_rows(case: Case, horizon: int, prediction, lower, upper) -> pd.DataFrame:
    """From grids to the scored rows. If no training outcome is negative, no forecast is."""
    grids = {"prediction": prediction, "lower": lower, "upper": upper}
    rows = pd.DataFrame({name: grid[case.period, case.series] for name, grid in grids.items()})
    if case.y[case.period < case.n_training].min() >= 0:
        rows = rows.clip(lower=0)
    return rows[case.is_scored(horizon)]


def with_intervals(case: Case, horizon: int, prediction, spread) -> pd.DataFrame:
    """Rolling conformal intervals, from all series' latest known errors over their spreads."""
    errors = np.abs(case.grid() - prediction) / spread
    window = max(MIN_WINDOW, case.table.season)
    radius = np.full_like(prediction, np.nan)
    for known in range(case.n_training, len(prediction) - horizon + 1):
        latest = errors[max(known - window, 0) : known]
        latest = np.sort(latest[~np.isnan(latest)])
        rank = math.ceil(COVERAGE * (len(latest) + 1))
        quantile = latest[rank - 1] if rank <= len(latest) else np.inf
        period = known + horizon - 1
        radius[period] = quantile * spread[period]
    return as_rows(case, horizon, prediction, prediction - radius, prediction + radius)


def naive(case: Case, horizon: int, lag: int) -> pd.DataFrame:
    prediction = lagged(case, lag)
    return with_intervals(case, horizon, prediction, spread_around(case, horizon, prediction))


def last_value(case: Case) -> Forecasts:
    return {horizon: naive(case, horizon, horizon) for horizon in HORIZONS}


def seasonal_naive(case: Case) -> Forecasts:
    season = case.table.season
    lags = {horizon: season * math.ceil(horizon / season) for horizon in HORIZONS}
    return {horizon: naive(case, horizon, lag) for horizon, lag in lags.items()}


def boosting(case: Case) -> Forecasts:
    forecasts = {}
    for horizon in HORIZONS:
        _, spread = level_and_spread(case, horizon)
        forecasts[horizon] = with_intervals(case, horizon, boosted(case, horizon), spread)
    return forecasts


def boosted(case: Case, horizon: int) -> np.ndarray:
    """A grid of forecasts, none of them by a model that was fitted on its period."""
    table, cells = case.table, (case.period, case.series)
    level, spread = (grid[cells] for grid in level_and_spread(case, horizon))
    X = case.X.drop(columns=table.time)
    categories = {*table.series, *X.select_dtypes(exclude="number")}
    X = X.astype(dict.fromkeys(categories, "category"))
    X["day of the year"] = case.X[table.time].dt.day_of_year
    lags = {*range(horizon, horizon + 4), table.season, table.season + 1, table.season + horizon}
    for lag in sorted(lag for lag in lags if lag >= horizon):
        X[f"lag {lag}"] = (lagged(case, lag)[cells] - level) / spread
    y = (case.y - level) / spread

    prediction = np.full_like(case.grid(), np.nan)
    # The first model forecasts the last fifth of training. Its errors start the intervals off.
    n_early = case.n_training - case.n_training // 5
    for start, stop in (n_early, case.n_training), (case.n_training, len(prediction)):
        fitted = (case.period < start) & y.notna().to_numpy()
        ahead = (case.period >= start) & (case.period < stop)
        columns = X.columns[X[fitted].notna().any()]
        model = HistGradientBoostingRegressor(
            loss="absolute_error",
            learning_rate=0.05,
            max_iter=N_TREES,
            early_stopping=False,
            random_state=SEED,
        )
        model.fit(X.loc[fitted, columns], y[fitted])
        scaled = model.predict(X.loc[ahead, columns])
        prediction[case.period[ahead], case.series[ahead]] = level[ahead] + spread[ahead] * scaled
    return prediction


def auto_ets(case: Case) -> Forecasts:
    """Each series' model is fitted once, and then applied to the growing history."""
    from statsforecast.models import AutoETS

    outcomes, level, steps = lagged(case, 0), round(100 * COVERAGE), max(HORIZONS)
    n_periods, n_series = outcomes.shape
    grids = {horizon: np.full((3, n_periods + steps, n_series), np.nan) for horizon in HORIZONS}
    for series, values in enumerate(outcomes.T):
        first = np.isnan(values).sum()
        model = AutoETS(season_length=case.table.season).fit(values[first : case.n_training])
        for known in range(case.n_training, n_periods):
            found = model.forward(y=values[first:known], h=steps, level=[level])
            paths = np.stack([found["mean"], found[f"lo-{level}"], found[f"hi-{level}"]])
            for horizon in HORIZONS:
                grids[horizon][:, known + horizon - 1, series] = paths[:, horizon - 1]
    return {horizon: as_rows(case, horizon, *grids[horizon]) for horizon in HORIZONS}
