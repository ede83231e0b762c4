"""The parser of dates, which it counts in days since 1970."""

import datetime as dt
import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from demur.columns.amounts import parse_number
from demur.columns.date_spellings import parse_date
from demur.columns.text import distinct
from demur.columns.zones import Zone, offset_in, offsets_of, shifted, zone_in

TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
# The years 1 to 9999, which is all that can be written down again.
EARLIEST_DAY = -719_162.0
LATEST_DAY = 2_932_896.0


class Times(NamedTuple):
    """A column of dates, read."""

    days: np.ndarray
    """In UTC, which gives their order and the durations between them."""
    unreadable: np.ndarray
    clock: np.ndarray
    """On the local clock, which gives their cycles."""
    is_unsure: np.ndarray
    """Where that may be an hour off."""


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
    zone: Zone | None = None
    """Without one, the clock is UTC's."""
    fill: float | None = None
    """A day such as 9999-12-31, which stands for a missing date."""

    def takes_as_is(self, dtype: object) -> bool:
        return False

    def read(self, cells: pd.Series, strict: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Finite days or NaN, and the mask of unreadable cells."""
        return self.times(cells)[:2]

    def times(self, cells: pd.Series) -> Times:
        days, offsets = self._as_written(cells, needs_offsets=self.zone is not None)
        unreadable = np.isinf(days)
        days[unreadable] = np.nan
        if self.fill is not None:
            days[np.abs(days - self.fill) < 1] = np.nan
        if self.zone is None:
            return Times(days, unreadable, days, np.zeros(len(days), bool))
        clock = self.zone.clock(days, offsets)
        is_unsure = self.zone.is_unsure(offsets) & ~unreadable
        return Times(self.zone.moments(days, offsets), unreadable, clock, is_unsure)

    def with_zone_of(self, cells: pd.Series) -> Self:
        if isinstance(cells.dtype, pd.DatetimeTZDtype):
            zones = [cells.dtype.tz]
        else:
            values = [] if _is_bare(cells) else distinct(cells)[1]
            zones = [zone for zone in map(zone_in, values) if zone is not None]
        if not zones:
            return self
        days, offsets = self._as_written(cells)
        return replace(self, zone=Zone.of(zones, np.where(np.isinf(days), np.nan, days), offsets))

    def _as_written(
        self, cells: pd.Series, needs_offsets: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Days in UTC, infinite if unreadable, and each cell's offset, NaN if it has none."""
        offsets = np.full(len(cells), np.nan)
        if isinstance(cells.dtype, pd.PeriodDtype):
            cells = cells.dt.to_timestamp()
        if isinstance(cells.dtype, pd.DatetimeTZDtype):
            offsets = offsets_of(cells) if needs_offsets else offsets
            cells = cells.dt.tz_convert(None)
        if _is_bare(cells):
            stamps = cells.to_numpy().astype("datetime64[us]")
            return (stamps - np.datetime64(0, "us")) / np.timedelta64(1, "D"), offsets
        codes, values = distinct(cells)
        days = np.array([*map(self._parse, values), math.nan])[codes]
        if needs_offsets and all(isinstance(value, str) for value in values):
            offsets = np.array([*map(offset_in, values), math.nan])[codes]
        elif needs_offsets:
            # One moment in two zones is one distinct value.
            offsets = np.array([offset_in(cell) for cell in cells.tolist()], float)
        return days, offsets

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
        days, offsets = replace(self, unit="")._as_written(cells)
        unreadable = np.isinf(days)
        days[unreadable] = np.nan
        stamps = from_days(days, "ms")
        if (is_zoned := ~np.isnan(days + offsets)).any():
            stamps = stamps.astype(object)
            clocks = from_days(shifted(days, offsets)[is_zoned], "ms").tolist()
            zones = map(zone_in, cells[is_zoned].tolist())
            stamps[is_zoned] = list(map(_in_zone, clocks, zones, offsets[is_zoned]))
        if unreadable.any():
            stamps = np.where(unreadable, cells.to_numpy(object), stamps.astype(object))
        plain = pd.Series(stamps, cells.index, dtype=stamps.dtype)
        return plain.infer_objects() if is_zoned.any() else plain

    def restore(self, days: np.ndarray) -> np.ndarray:
        days = self._on_the_clock(days)
        return from_days(days, "D" if self.whole else "s").astype("datetime64[s]")

    def show(self, value: float) -> str:
        if not math.isfinite(value):
            return str(value)
        day, time = str(from_days(self._on_the_clock(np.array([value])), "s")[0]).split("T")
        if self.whole or time == "00:00:00":
            return day
        return f"{day} {time}"

    def _on_the_clock(self, days: np.ndarray) -> np.ndarray:
        return days if self.zone is None else shifted(days, self.zone.offsets_at(days))

    def details(self) -> list[str]:
        clock = f"by {self.zone}" if self.zone else ""
        unix = self.unit and f"from Unix time in {self.unit}"
        fill = "" if self.fill is None else f"{day_text(self.fill)} is missing"
        return [self.date_order or "", unix, clock, fill]


def _is_bare(cells: pd.Series) -> bool:
    """Whether the cells are time stamps without a zone."""
    return isinstance(cells.dtype, np.dtype) and cells.dtype.kind == "M"


def _in_zone(clock: dt.datetime, zone: dt.tzinfo | None, offset: float) -> dt.datetime:
    stamp = clock.replace(tzinfo=zone)
    # The hour before summer time ends comes twice.
    return stamp if offset_in(stamp) == offset else stamp.replace(fold=1)


def from_days(days: np.ndarray, unit: str = "us") -> np.ndarray:
    """Days since 1970 as datetime64, rounded to `unit`; NaN becomes NaT."""
    per_day = np.timedelta64(1, "D") / np.timedelta64(1, unit)  # type: ignore[call-overload]
    ticks = np.round(np.clip(np.nan_to_num(days), EARLIEST_DAY, LATEST_DAY) * per_day)
    stamps = ticks.astype(np.int64).astype(f"datetime64[{unit}]")
    stamps[np.isnan(days)] = np.datetime64("NaT", unit)  # type: ignore[call-overload]
    return stamps


def day_text(days: float) -> str:
    return str(from_days(np.floor([days]), "D")[0])


def unix_unit(numbers: np.ndarray) -> str:
    """The unit in which these numbers are time stamps between 1979 and 2039, if there is one."""
    known = numbers[~np.isnan(numbers)]
    typical = np.median(known) if len(known) else 0
    units = (unit for unit, ticks in TICKS_PER_SECOND.items() if 3e8 <= typical / ticks < 2.2e9)
    return next(units, "")
