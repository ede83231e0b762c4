"""The parser of dates, which it counts in days since 1970."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd

from demur.columns.amounts import parse_number
from demur.columns.date_spellings import parse_date
from demur.columns.text import distinct

TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
# The years 1 to 9999, which is all that can be written down again.
EARLIEST_DAY = -719_162.0
LATEST_DAY = 2_932_896.0


@dataclass(frozen=True)
class DateColumn:
    kind: ClassVar[str] = "date"
    name: str
    date_order: str | None = None
    last_year: int | None = None
    """The latest year that two digits stand for."""
    unit: str = ""
    """That of Unix time, if numbers are time stamps."""
    whole: bool = False
    """Whether no training date had a time of day."""

    def takes_as_is(self, dtype: object) -> bool:
        return False

    def read(self, cells: pd.Series, strict: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Finite days or NaN, and the mask of unreadable cells."""
        if isinstance(cells.dtype, pd.PeriodDtype):
            cells = cells.dt.to_timestamp()
        if isinstance(cells.dtype, pd.DatetimeTZDtype):
            cells = cells.dt.tz_convert(None)
        if isinstance(cells.dtype, np.dtype) and cells.dtype.kind == "M":
            stamps = cells.to_numpy().astype("datetime64[us]")
            days = (stamps - np.datetime64(0, "us")) / np.timedelta64(1, "D")
            return days, np.zeros(len(days), dtype=bool)
        codes, values = distinct(cells)
        days = np.array([*map(self._parse, values), math.nan])[codes]
        unreadable = np.isinf(days)
        days[unreadable] = np.nan
        return days, unreadable

    def _parse(self, value: object) -> float:
        if self.unit and (ticks := parse_number(value)) is not None:
            seconds = ticks / TICKS_PER_SECOND[self.unit]
            # A thousand times off is another unit, and must not pass for a date.
            if 1e8 <= seconds < 1e10:
                return seconds / 86400
        days = parse_date(value, self.date_order, self.last_year)
        return math.inf if days is None else days

    def plain_cells(self, cells: pd.Series, strict: bool = False) -> pd.Series:
        """Time stamps, which no order of day and month changes. What is no date stays as it is."""
        if cells.dtype.kind != "O" or isinstance(cells.dtype, pd.PeriodDtype):
            return cells
        days, unreadable = replace(self, unit="").read(cells)
        stamps = from_days(days, "ms")
        if unreadable.any():
            stamps = np.where(unreadable, cells.to_numpy(object), stamps.astype(object))
        return pd.Series(stamps, cells.index, dtype=stamps.dtype)

    def restore(self, days: np.ndarray) -> np.ndarray:
        return from_days(days, "D" if self.whole else "s").astype("datetime64[s]")

    def show(self, value: float) -> str:
        if not math.isfinite(value):
            return str(value)
        day, time = str(from_days(np.array([value]), "s")[0]).split("T")
        return day if self.whole or time == "00:00:00" else f"{day} {time}"

    def details(self) -> list[str]:
        return [self.date_order or "", self.unit and f"from Unix time in {self.unit}"]


def from_days(days: np.ndarray, unit: str = "us") -> np.ndarray:
    """Days since 1970 as datetime64, rounded to `unit`; NaN becomes NaT."""
    per_day = np.timedelta64(1, "D") / np.timedelta64(1, unit)  # type: ignore[call-overload]
    ticks = np.round(np.clip(np.nan_to_num(days), EARLIEST_DAY, LATEST_DAY) * per_day)
    stamps = ticks.astype(np.int64).astype(f"datetime64[{unit}]")
    stamps[np.isnan(days)] = np.datetime64("NaT", unit)  # type: ignore[call-overload]
    return stamps


def unix_unit(numbers: np.ndarray) -> str:
    """The unit in which these numbers are time stamps between 1979 and 2039, if there is one."""
    known = numbers[~np.isnan(numbers)]
    typical = np.median(known) if len(known) else 0
    units = (unit for unit, ticks in TICKS_PER_SECOND.items() if 3e8 <= typical / ticks < 2.2e9)
    return next(units, "")
