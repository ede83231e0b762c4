"""The tables, how they are split, and how forecasts are scored."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

COVERAGE, WELL_COVERED = 0.9, 0.8
HORIZONS = (1, 4)
SEED = 0


class Table(NamedTuple):
    target: str
    time: str
    series: list[str]
    season: int
    n_test: int
    """The number of test periods, which come last."""
    n_development: int
    """The number of development periods, which come just before the test periods."""
    held_out: bool = False


# Defaults are developed on the tables that are not held out.
TABLES = {
    # With 52 development weeks, less than a season would be left for training.
    "walmart": Table("Weekly_Sales", "Date", ["Store"], 52, 52, 26),
    "tourism": Table("Trips", "Quarter", ["Region", "Purpose"], 4, 20, 20),
    "livestock": Table("Count", "Month", ["Animal", "State"], 12, 36, 36),
    "ansett": Table("Passengers", "Week", ["Airports", "Class"], 52, 52, 52, held_out=True),
    "offences": Table("Count", "Month", ["Type"], 12, 72, 72, held_out=True),
}

Forecasts = dict[int, pd.DataFrame]
"""For each horizon, `prediction`, `lower`, `upper` and perhaps `is_ood`, indexed like the rows."""


class Case(NamedTuple):
    table: Table
    X: pd.DataFrame
    y: pd.Series
    period: np.ndarray
    """The number of each row's period, from 0."""
    series: np.ndarray
    """The number of each row's series, from 0."""
    n_training: int
    """The number of training periods. All later periods are forecast."""

    def grid(self) -> np.ndarray:
        """The outcomes, with a row for each period and a column for each series. A gap is NaN."""
        grid = np.full((self.period.max() + 1, self.series.max() + 1), np.nan)
        grid[self.period, self.series] = self.y
        return grid

    def mean_steps(self) -> np.ndarray:
        """Each series' mean absolute change from one training period to the next."""
        steps = np.diff(self.grid()[: self.n_training], axis=0)
        return np.nanmean(np.abs(steps), axis=0)

    def is_scored(self, horizon: int) -> np.ndarray:
        """The first forecast is made at the end of training, so that none is of a fitted period."""
        return self.period >= self.n_training + horizon - 1


def timestamps(labels: pd.Series) -> pd.Series:
    """The start of each period. The column's name tells how the labels are written."""
    if labels.name == "Quarter":
        quarters = pd.PeriodIndex(labels.str.replace(" ", ""), freq="Q")
        return pd.Series(quarters.to_timestamp(), labels.index)
    if labels.name == "Week":
        return pd.to_datetime(labels + " 1", format="%G W%V %u")
    return pd.to_datetime(labels, format={"Date": "%d-%m-%Y", "Month": "%Y %b"}[labels.name])


def read(data: Path, name: str) -> pd.DataFrame:
    table = TABLES[name]
    frame = pd.read_csv(data / "series" / f"{name}.csv.gz")
    frame[table.time] = timestamps(frame[table.time])
    if name == "livestock":
        frame = frame[frame[table.time] >= "2004"]
        outcomes = frame.groupby(table.series)[table.target]
        zeros = outcomes.transform(lambda values: (values == 0).mean())
        frame = frame[zeros < 0.05]
    return frame


def divide(frame: pd.DataFrame, table: Table, development: bool = False) -> Case:
    """For development, the test periods are cut off, and the periods before them are forecast."""
    times = np.unique(frame[table.time])
    n_training = len(times) - table.n_test
    if development:
        frame = frame[frame[table.time] < times[n_training]]
        n_training -= table.n_development
    frame = frame.sort_values([table.time, *table.series], ignore_index=True)
    period = frame.groupby(table.time).ngroup().to_numpy()
    series = frame.groupby(table.series).ngroup().to_numpy()
    X, y = frame.drop(columns=table.target), frame[table.target].astype(float)
    return Case(table, X, y, period, series, n_training)


def figures(case: Case, horizon: int, forecasts: pd.DataFrame) -> dict:
    """Errors and scores are divided by the series' mean step, and averaged over the rows."""
    scored = case.is_scored(horizon)
    y, series = case.y[scored], case.series[scored]
    forecasts = forecasts.loc[y.index]
    if forecasts[["prediction", "lower", "upper"]].isna().any(axis=None):
        raise ValueError(f"Some rows have no forecast at horizon {horizon}.")
    step = case.mean_steps()[series]
    missed_by = np.maximum(forecasts.lower - y, 0) + np.maximum(y - forecasts.upper, 0)
    score = forecasts.upper - forecasts.lower + 2 / (1 - COVERAGE) * missed_by
    covered = missed_by == 0
    by_series = covered.groupby(series).mean()
    found = {
        "mase": np.mean(np.abs(forecasts.prediction - y) / step),
        "score": np.mean(score / step),
        "coverage": covered.mean(),
        "well_covered": np.mean(by_series >= WELL_COVERED),
        "worst_coverage": by_series.min(),
    }
    if "is_ood" in forecasts:
        found["flagged"] = forecasts.is_ood.mean()
    return {key: float(value) for key, value in found.items()}
