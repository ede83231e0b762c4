"""One cell as a date, counted in days since 1970. Times with a zone are converted to UTC."""

import datetime as dt
import math
import re

import numpy as np
import pandas as pd

from demur.columns.amounts import parse_number
from demur.columns.marks import normalise
from demur.columns.periods import first_day, period_parts
from demur.columns.text import means_no_value
from demur.errors import InputError
from demur.wording import quoted

DAY_FIRST = "day-first"
MONTH_FIRST = "month-first"
YEAR_FIRST = "year-first"
LAST_YEAR = 2068
"""The latest year that two digits stand for if nothing else says, as POSIX has it."""


_EPOCH = dt.datetime(1970, 1, 1)
_DAY = dt.timedelta(days=1)
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d.*)?")
_TIME = (
    r"(?:(?:,? |t| at )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?P<zone>[-+]\d\d(?::?\d\d)?)?)?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_NAME = r"(?P<month>[a-z]{3,9})\.?"
_NTH = r"(?:st|nd|rd|th|\.)?"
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
        if isinstance(value, pd.Period):
            value = value.start_time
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
        if means_no_value(text):
            return math.nan
        return _parse_text(text, order, last_year or LAST_YEAR)
    except (ValueError, OverflowError):
        return None


def is_date(value: object, order: str | None = None) -> bool:
    """Whether a cell is, by its look alone, a date in one order or the other.

    The label of a period, such as 2004Q1, is none: it may as well be a column's name.
    """
    if not isinstance(value, str):
        return isinstance(value, dt.date | np.datetime64 | pd.Period)
    if parse_number(value) is not None or _is_only_a_period(value):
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
    return _day_parts(text) or period_parts(text)


def _is_only_a_period(text: str) -> bool:
    return bool(period_parts(text)) and not _day_parts(text)


def _day_parts(text: str) -> dict[str, str]:
    text = " ".join(normalise(text[:80]).lower().split())
    for spelling in (_EITHER_ORDER, *_SPELLINGS, _COMPACT):
        if found := spelling.fullmatch(text):
            return found.groupdict()
    return {}


def _days(moment: dt.datetime) -> float:
    offset = moment.utcoffset() or dt.timedelta()
    return (moment.replace(tzinfo=None) - _EPOCH - offset) / _DAY


def _parse_text(text: str, order: str | None, last_year: int) -> float | None:
    parts = date_parts(text)
    if "first" not in parts:
        return _assemble(parts, last_year) if parts else None
    first = parts["first"]
    following = parts["next"]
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
    hour = int(parts.get("hour") or 0)
    if parts.get("half"):
        hour = hour % 12 + (12 if parts["half"] == "pm" else 0)
    clock = dt.time(hour, int(parts.get("minute") or 0))
    moment = dt.datetime.combine(first_day(year, parts), clock)
    moment += dt.timedelta(seconds=float((parts.get("second") or "0").replace(",", ".")))
    if zone := parts.get("zone"):
        digits = zone[1:].replace(":", "")
        offset = dt.timedelta(hours=int(digits[:2]), minutes=int(digits[2:] or 0))
        moment -= offset if zone[0] == "+" else -offset
    return _days(moment)
