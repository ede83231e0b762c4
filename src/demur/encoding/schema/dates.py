"""Cells as dates, counted in days since 1970. Times with a zone are converted to UTC."""

import datetime as dt
import math
import re

import numpy as np
import pandas as pd

from demur.encoding.schema.numbers import normalise, parse_number
from demur.encoding.schema.text import distinct, means_no_value, quoted
from demur.errors import InputError

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "day-first", "month-first", "year-first"
LAST_YEAR = 2068
"""The latest year that two digits stand for unless the user says otherwise, as POSIX has it."""

TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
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
_COMPACT = re.compile(
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)"
    r"(?:t?(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)?z?)?(?:\.0)?"
)
_SEASON = re.compile(r"(\d{4})[-/](\d\d)")


def check_order(order: str | None) -> None:
    """Refuse anything but the three orders, or None."""
    if order not in (None, DAY_FIRST, MONTH_FIRST, YEAR_FIRST):
        raise InputError(
            f'The date order must be "{DAY_FIRST}", "{MONTH_FIRST}" or "{YEAR_FIRST}", '
            f"not {quoted(order)}."
        )


def parse_date(
    value: object, order: str | None = None, last_year: int | None = None
) -> float | None:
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
        return (
            math.nan if means_no_value(text) else _parse_text(text, order, last_year or LAST_YEAR)
        )
    except (ValueError, OverflowError):
        return None


def is_date(value: object, order: str | None = None) -> bool:
    """Whether a cell is, by its look alone, a date in one order or the other."""
    if not isinstance(value, str):
        return isinstance(value, dt.date | np.datetime64)
    if parse_number(value) is not None:
        return False
    if (season := _SEASON.fullmatch(value.strip())) and int(season[1]) % 100 + 1 == int(season[2]):
        return False  # 2008/09
    # Version and section numbers such as 1.2.10 are not dates.
    if re.fullmatch(r"\d\.\d\d?\.\d\d|\d\d\.\d\.\d\d", value.strip()):
        return False
    days = (parse_date(value, either) for either in {DAY_FIRST, MONTH_FIRST, order or DAY_FIRST})
    return any(day is not None and not math.isnan(day) for day in days)


def date_parts(text: str) -> dict[str, str]:
    """The pieces of a date. "first" and "next" are those of 03/04/2024, in either order."""
    text = " ".join(normalise(text[:80]).lower().split())
    for spelling in (_EITHER_ORDER, *_SPELLINGS, _COMPACT):
        if found := spelling.fullmatch(text):
            return found.groupdict()
    return {}


def to_days(
    column: pd.Series, order: str | None, last_year: int | None = None, unix_unit: str = ""
) -> tuple[np.ndarray, np.ndarray]:
    """A column in days since 1970, NaN where missing or unreadable, and the unreadable cells.

    With a `unix_unit`, numbers are time stamps in that unit.
    """
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        column = column.dt.tz_convert(None)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind == "M":
        stamps = column.to_numpy().astype("datetime64[us]")
        days = (stamps - np.datetime64(0, "us")) / np.timedelta64(1, "D")
        return days, np.zeros(len(days), dtype=bool)
    codes, values = distinct(column)
    parsed = (_unix_days(v, unix_unit) or parse_date(v, order, last_year) for v in values)
    days = np.array([*(math.inf if day is None else day for day in parsed), math.nan])[codes]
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


def _unix_days(value: object, unit: str) -> float | None:
    if not unit or (number := parse_number(value)) is None:
        return None
    seconds = number / TICKS_PER_SECOND[unit]
    # A thousand times off is another unit, and must not pass for a date.
    return seconds / 86400 if 1e8 <= seconds < 1e10 else None


def _days(moment: dt.datetime) -> float:
    offset = moment.utcoffset() or dt.timedelta()
    return (moment.replace(tzinfo=None) - _EPOCH - offset) / _DAY


def _parse_text(text: str, order: str | None, last_year: int) -> float | None:
    parts = date_parts(text)
    if "first" not in parts:
        return _assemble(parts, last_year) if parts else None
    first, following = parts["first"], parts["next"]
    if order == YEAR_FIRST and len(first) == len(parts["year"]) == 2:
        parts |= {"year": first, "month": following, "day": parts["year"]}
        return _assemble(parts, last_year)
    if order not in (DAY_FIRST, MONTH_FIRST):
        if int(following) > 12:
            order = MONTH_FIRST
        elif int(first) > 12 or int(first) == int(following) or parts["mark"] == ".":
            order = DAY_FIRST
        else:
            return None
    day, month = (first, following) if order == DAY_FIRST else (following, first)
    return _assemble(parts | {"day": day, "month": month}, last_year)


def _assemble(parts: dict, last_year: int) -> float:
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year = last_year - (last_year - year) % 100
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
