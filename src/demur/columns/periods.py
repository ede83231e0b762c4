"""Labels of periods, such as 2004Q1, 1989 W28 and 1976 Jul. Each stands for its first day."""

import datetime as dt
import re
from collections.abc import Iterable

from demur.columns.marks import normalise

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3], name[:4])
}

# A code such as 4512M07 has no year.
_YEAR = r"(?P<year>1[6-9]\d\d|2[01]\d\d)"
_ANY_YEAR = r"(?P<year>1[6-9]\d\d|2[01]\d\d|\d\d)"
_GAP = r"[-/_.: ]?"
_BEFORE_YEAR = r"(?:[-/_ ]| ?['’]|, )"
_NAME = rf"(?P<month>{'|'.join(MONTHS)})\.?"
_QUARTER = r"(?:q|qtr ?|quarter )(?P<quarter>[1-4])"
_HALF = r"h(?P<half_year>[12])"
_WEEK = r"(?:w|wk ?|week )(?P<week>\d\d?)"
_SPELLINGS = [
    re.compile(spelling)
    for spelling in (
        rf"{_YEAR}{_GAP}{_QUARTER}",
        rf"{_QUARTER}{_BEFORE_YEAR}{_ANY_YEAR}",
        rf"{_QUARTER}{_YEAR}",
        rf"(?P<quarter>[1-4])q{_BEFORE_YEAR}?{_ANY_YEAR}",
        rf"{_YEAR}{_GAP}{_HALF}",
        rf"{_HALF}{_BEFORE_YEAR}{_YEAR}",
        rf"{_YEAR}{_GAP}{_WEEK}(?:-(?P<weekday>[1-7]))?",
        rf"{_WEEK}{_BEFORE_YEAR}{_YEAR}",
        rf"{_YEAR}{_GAP}{_NAME}",
        rf"{_YEAR}{_GAP}m(?P<month>\d\d?)",
        rf"{_NAME}{_BEFORE_YEAR}?{_ANY_YEAR}",
        # As pandas writes a week.
        rf"{_YEAR}-(?P<month>\d\d)-(?P<day>\d\d)/\d{{4}}-\d\d-\d\d",
    )
]
_MONTH_AND_NUMBER = re.compile(rf"{_NAME}[-/_ ]?(?P<number>\d\d?)")


def period_parts(text: str) -> dict[str, str]:
    """The pieces of a period's label, or none if `text` is no such label."""
    text = _plain(text)
    for spelling in _SPELLINGS:
        if found := spelling.fullmatch(text):
            return found.groupdict()
    return {}


def first_day(year: int, parts: dict[str, str]) -> dt.date:
    """Of what the pieces of a period or a date name. A ValueError if there is no such day."""
    if "week" in parts:
        return dt.date.fromisocalendar(year, int(parts["week"]), int(parts.get("weekday") or 1))
    if "quarter" in parts:
        return dt.date(year, 3 * int(parts["quarter"]) - 2, 1)
    if "half_year" in parts:
        return dt.date(year, 6 * int(parts["half_year"]) - 5, 1)
    month = MONTHS.get(parts["month"]) or int(parts["month"])
    return dt.date(year, month, int(parts.get("day") or 1))


def is_period(value: object) -> bool:
    return isinstance(value, str) and bool(period_parts(value))


def lack_years(values: Iterable[object]) -> bool:
    """Whether, in a column of cells such as Mar-15, the numbers are days and not years."""
    matches = (_MONTH_AND_NUMBER.fullmatch(_plain(v)) for v in values if isinstance(v, str))
    found = [match for match in matches if match]
    numbers = {int(match["number"]) for match in found}
    if not numbers or not numbers <= set(range(1, 32)):
        return False
    has_one_digit = any(len(match["number"]) == 1 for match in found)
    is_one_month = len({match["month"] for match in found}) == 1
    fills_a_month = min(numbers) <= 7 and max(numbers) >= 28
    return has_one_digit or is_one_month or fills_a_month


def _plain(text: str) -> str:
    return " ".join(normalise(text[:80]).lower().split())
