"""The tables of each job, and how they are split."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

COVERAGE, FALSE_ALARM_RATE, MAX_ERROR = 0.9, 0.05, 0.02
MAX_ROWS = 20_000


class Table(NamedTuple):
    target: str
    held_out: bool = False
    has_classes: bool = False
    by: str | None = None
    """The column of times or groups."""


# Defaults are developed on the tables that are not held out.
TIME = {
    "bike_hourly": Table("cnt", by="dteday"),
    "appliances": Table("Appliances", by="date"),
    "beijing_pm25": Table("pm2.5", held_out=True, by="date"),
    "hotel_rates": Table("avg_price_per_room", held_out=True, by="arrival_date"),
    "electricity": Table("class", has_classes=True, by="day"),
}
GROUPS = {
    "parkinsons": Table("total_UPDRS", by="subject#"),
    "mice_protein": Table("class", held_out=True, has_classes=True, by="mouse"),
}
CLASSES = {
    "bank_additional": Table("y", has_classes=True),
    "caravan": Table("Purchase", has_classes=True),
    "sick": Table("Class", held_out=True, has_classes=True),
}
SKEW = {
    "auto_claims": Table("PAID"),
    "doctor_visits": Table("visits"),
    "ames": Table("Sale_Price", held_out=True),
    "motorcycle_claims": Table("skadkost", held_out=True),
}
TABLES = TIME | GROUPS | CLASSES | SKEW


class Case(NamedTuple):
    table: Table
    X: pd.DataFrame
    y: pd.Series
    X_test: pd.DataFrame
    y_test: pd.Series


def read(data: Path, name: str) -> pd.DataFrame:
    path = min(data.rglob(f"{name}.csv*"))
    separator = ";" if name == "bank_additional" else ","
    frame = pd.read_csv(path, sep=separator, keep_default_na=False, na_values=[""])
    if name == "beijing_pm25":
        frame["date"] = pd.to_datetime(frame[["year", "month", "day", "hour"]])
    table = TABLES[name]
    if name in TIME and not table.has_classes:
        frame[table.by] = pd.to_datetime(frame[table.by])
    # This is the other target, and all but equal to the one predicted.
    return frame.drop(columns="motor_UPDRS", errors="ignore").dropna(subset=table.target)


def divide(name: str, frame: pd.DataFrame, is_test) -> Case:
    table, is_test = TABLES[name], np.asarray(is_test)
    X, y = frame.drop(columns=table.target), frame[table.target]
    return Case(table, X[~is_test], y[~is_test], X[is_test], y[is_test])


def weeks(times: pd.Series) -> np.ndarray:
    days = times - times.min()
    return (days.dt.days if days.dtype.kind == "m" else days).to_numpy() // 7


def in_halves(data: Path, name: str) -> Case:
    frame = read(data, name).sort_values(by := TABLES[name].by, kind="stable")
    return divide(name, frame, frame[by] >= frame[by].iloc[len(frame) // 2])


def by_groups(data: Path, name: str, seed: int) -> Case:
    groups = (frame := read(data, name))[TABLES[name].by]
    names = np.random.default_rng(seed).permutation(groups.unique())
    return divide(name, frame, groups.isin(names[: len(names) // 4]))


def at_random(data: Path, name: str, seed: int) -> Case:
    frame = read(data, name).sample(frac=1, random_state=seed).head(MAX_ROWS)
    return divide(name, frame, np.arange(len(frame)) < len(frame) // 4)


def interval_figures(lower, upper, y) -> dict:
    """The interval score is the width, plus 2/α times the distance by which y is missed."""
    lower, upper, y = map(np.asarray, (lower, upper, y))
    missed_by = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
    return {
        "coverage": float(np.mean(missed_by == 0)),
        "size": float(np.mean(upper - lower + 2 / (1 - COVERAGE) * missed_by)),
        "negative": float(np.mean(lower < 0)),
    }


def set_figures(sets, y) -> dict:
    """An empty set counts as one label."""
    covered = pd.Series([label in found for label, found in zip(y, sets, strict=True)])
    return {
        "coverage": float(covered.mean()),
        "size": float(np.mean([max(len(found), 1) for found in sets])),
        "by_class": {str(k): v for k, v in covered.groupby(np.asarray(y)).mean().items()},
    }
