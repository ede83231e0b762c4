"""Cells as dates, counted in days since 1970. Times with a zone are converted to UTC."""

import datetime as dt
import math
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from demur.encoding.schema.numbers import normalise
from demur.encoding.schema.text import distinct, means_no_value, quoted
from demur.errors import InputError

DAY_FIRST, MONTH_FIRST = "day-first", "month-first"
# The years 1 to 9999, which is all that can be written down again.
EARLIEST_DAY, LATEST_DAY = -719_162.0, 2_932_896.0

_EPOCH = dt.datetime(1970, 1, 1)
_DAY = dt.timedelta(days=1)
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d.*)?")
_TIME = (
    r"(?:(?:,? |t| at )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?P<zone>[-+]\d\d(?::?\d\d)?)?)?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_YEAR, _NAME, _NTH = r"(?P<year>\d{4}|\d\d)", r"(?P<month>[a-z]{3,9})\.?", r"(?:st|nd|rd|th|\.)?"
_EITHER_ORDER = re.compile(
    rf"(?P<first>\d\d?)(?P<mark>[-/.]) ?(?P<next>\d\d?)(?P=mark) ?{_YEAR}{_TIME}"
)
_SPELLINGS = [
    re.compile(_WEEKDAY + date + _TIME)
    for date in (
        r"(?P<year>\d{4})[-/.年] ?(?P<month>\d\d?|[a-z]{3,9})[-/.月] ?(?P<day>\d\d?)[日.]?",
        rf"(?P<day>\d\d?){_NTH}[-/ ]?{_NAME},?[-/ ]?{_YEAR}",
        rf"{_NAME}[-/ ](?P<day>\d\d?){_NTH},?[-/ ]{_YEAR}",
        r"(?P<year>(?:19|20)\d\d)[-/](?P<month>\d\d)",
        r"(?P<month>\d\d?|[a-z]{3,9})\.?[-/ ](?P<year>(?:19|20)\d\d)",
    )
]
_COMPACT = re.compile(r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)(?:\.0)?")


def check_order(order: str | None) -> None:
    """Refuse anything but the two orders, or None."""
    if order not in (None, DAY_FIRST, MONTH_FIRST):
        raise InputError(
            f'The date order must be "{DAY_FIRST}" or "{MONTH_FIRST}", not {quoted(order)}.'
        )


def parse_date(value: object, order: str | None = None) -> float | None:
    """One cell in days since 1970: NaN if it is missing, None if it is not a date.

    Without an `order`, 03/04/2024 is not a date, while 31/01/2024 is, and so is 03.04.2024,
    because nobody puts the month first between points.
    """
    try:
        if isinstance(value, np.datetime64):
            value = pd.Timestamp(value)
        if isinstance(value, dt.datetime):
            return _days(value)
        if isinstance(value, dt.date):
            return float((value - _EPOCH.date()).days)
        text = normalise(str(value))
        if _ISO.fullmatch(text):
            try:
                return _days(dt.datetime.fromisoformat(text))
            except ValueError:
                pass  # it may yet be a looser spelling, with "pm" or "UTC"
        return math.nan if means_no_value(text) else _parse_text(_lower(text), order)
    except (ValueError, OverflowError):
        return None


def is_date(value: object) -> bool:
    """Whether a cell is, by its look alone, a date in one order or the other."""
    if not isinstance(value, str):
        return isinstance(value, dt.date | np.datetime64)
    if _COMPACT.fullmatch(value.strip()):
        return False
    # Version and section numbers such as 1.2.10 are not dates.
    if re.fullmatch(r"\d\.\d\d?\.\d\d|\d\d\.\d\.\d\d", value.strip()):
        return False
    days = (parse_date(value, order) for order in (DAY_FIRST, MONTH_FIRST))
    return any(day is not None and not math.isnan(day) for day in days)


class OrderEvidence:
    """What a column's cells, seen in any number of batches, say about day and month."""

    def __init__(self) -> None:
        self.proofs: dict[str, str] = {}
        self.ambiguous: str | None = None

    def add(self, values: Iterable[object]) -> None:
        for value in values:
            found = _EITHER_ORDER.fullmatch(_lower(value)) if isinstance(value, str) else None
            if found is None:
                continue
            first, following = int(found["first"]), int(found["next"])
            if following <= 12 < first <= 31:
                self.proofs.setdefault(DAY_FIRST, str(value))
            elif first <= 12 < following <= 31:
                self.proofs.setdefault(MONTH_FIRST, str(value))
            elif first != following and max(first, following) <= 12 and found["mark"] != ".":
                self.ambiguous = self.ambiguous or str(value)

    def order(self, name: str) -> str | None:
        """The order that the cells prove, or None if they need none."""
        option = f'--date-order {DAY_FIRST} or {MONTH_FIRST} (in Python: date_order="{DAY_FIRST}")'
        if len(self.proofs) == 2:
            raise InputError(
                f"The column {quoted(name)} has the day first in {quoted(self.proofs[DAY_FIRST])} "
                f"but the month first in {quoted(self.proofs[MONTH_FIRST])}. "
                f"Spell its dates one way, or say which is right with {option}."
            )
        if self.ambiguous and not self.proofs:
            raise InputError(
                f"In the column {quoted(name)}, nothing says whether {quoted(self.ambiguous)} has "
                f"the day or the month first. Say which with {option}."
            )
        return next(iter(self.proofs), None)


def to_days(column: pd.Series, order: str | None) -> tuple[np.ndarray, np.ndarray]:
    """A column in days since 1970, NaN where missing or unreadable, and the unreadable cells."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        column = column.dt.tz_convert(None)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind == "M":
        stamps = column.to_numpy().astype("datetime64[us]")
        days = (stamps - np.datetime64(0, "us")) / np.timedelta64(1, "D")
        return days, np.zeros(len(days), dtype=bool)
    codes, values = distinct(column)
    parsed = [math.inf if (day := parse_date(v, order)) is None else day for v in values]
    days = np.array([*parsed, math.nan])[codes]
    unreadable = np.isinf(days)
    days[unreadable] = np.nan
    return days, unreadable


def from_days(days: np.ndarray, unit: str = "us") -> np.ndarray:
    """Days since 1970 as datetime64, rounded to `unit`; NaN becomes NaT."""
    per_day = np.timedelta64(1, "D") / np.timedelta64(1, unit)  # type: ignore[call-overload]
    ticks = np.round(np.clip(np.nan_to_num(days), EARLIEST_DAY, LATEST_DAY) * per_day)
    stamps = ticks.astype(np.int64).astype(f"datetime64[{unit}]")
    stamps[np.isnan(days)] = np.datetime64("NaT", unit)  # type: ignore[call-overload]
    return stamps


def _lower(text: str) -> str:
    return " ".join(normalise(text[:80]).lower().split())


def _days(moment: dt.datetime) -> float:
    offset = moment.utcoffset() or dt.timedelta()
    return (moment.replace(tzinfo=None) - _EPOCH - offset) / _DAY


def _parse_text(text: str, order: str | None) -> float | None:
    if found := _EITHER_ORDER.fullmatch(text):
        first, following = found["first"], found["next"]
        if order is None:
            if int(following) > 12:
                order = MONTH_FIRST
            elif int(first) > 12 or int(first) == int(following) or found["mark"] == ".":
                order = DAY_FIRST
            else:
                return None
        day, month = (first, following) if order == DAY_FIRST else (following, first)
        return _assemble({**found.groupdict(), "day": day, "month": month})
    for spelling in (*_SPELLINGS, _COMPACT):
        if found := spelling.fullmatch(text):
            return _assemble(found.groupdict())
    return None


def _assemble(parts: dict) -> float:
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year += 2000 if year < 69 else 1900  # as POSIX has it
    month = _MONTHS.get(parts["month"]) or int(parts["month"])
    hour = int(parts.get("hour") or 0)
    if parts.get("half"):
        hour = hour % 12 + (12 if parts["half"] == "pm" else 0)
    moment = dt.datetime(
        year, month, int(parts.get("day") or 1), hour, int(parts.get("minute") or 0)
    )
    moment += dt.timedelta(seconds=float((parts.get("second") or "0").replace(",", ".")))
    if zone := parts.get("zone"):
        digits = zone[1:].replace(":", "")
        offset = dt.timedelta(hours=int(digits[:2]), minutes=int(digits[2:] or 0))
        moment -= offset if zone[0] == "+" else -offset
    return _days(moment)
