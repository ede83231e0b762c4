"""Clock times and durations, counted in seconds."""

import datetime as dt
import re

import numpy as np

from demur.errors import InputError
from demur.wording import quoted

CLOCK = "h:mm:ss"
"""The unit of a column of clock times or durations."""

_SPELLING = re.compile(
    r"(?:(?P<days>-?[0-9]{1,6}) days?,? \+?|(?P<sign>-))?(?P<first>[0-9]{1,6}):(?P<next>[0-5][0-9])"
    r"(?::(?P<last>[0-5][0-9]))?(?P<fraction>[.,][0-9]{1,9})?(?: ?(?P<half>[ap])\.?m\.?)?",
    re.I,
)


def parse_clock(value: object) -> float | None:
    """One cell in seconds, or None. 1:30 is an hour and a half, and 1:30.5 is 90.5 seconds."""
    if isinstance(value, dt.timedelta):
        return value.total_seconds()
    if isinstance(value, np.timedelta64):
        return float(value / np.timedelta64(1, "s"))
    found = _SPELLING.fullmatch(str(value).strip()) if isinstance(value, str | dt.time) else None
    if found is None:
        return None
    hours = int(found["first"])
    minutes = int(found["next"])
    seconds = int(found["last"] or 0)
    if found["fraction"] and not found["last"]:
        hours, minutes, seconds = 0, hours, minutes
    if found["half"]:
        if hours > 12:
            return None
        hours = hours % 12 + (12 if found["half"] in "pP" else 0)
    whole = 86400 * int(found["days"] or 0) + 3600 * hours + 60 * minutes + seconds
    total = whole + float("0." + (found["fraction"] or ".0")[1:])
    return -total if found["sign"] else total


def lacks_seconds(value: object) -> bool:
    """Whether a cell is spelled like 12:30, which could also be minutes and seconds."""
    return isinstance(value, str) and bool(re.fullmatch(r"-?[0-9]+:[0-9]{2}", value.strip()))


def show_clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(abs(seconds) * 1000), 60_000)
    text = f"{minutes // 60}:{minutes % 60:02d}:{milliseconds / 1000:06.3f}".rstrip("0").rstrip(".")
    return f"-{text}" if seconds < 0 else text


def check_clock_spellings(name: str, values: list) -> None:
    """Refuse 59:30 beside 1:02:10, as in race results: it would be read as 59 hours."""
    short = max(filter(lacks_seconds, values), key=lambda v: int(v.split(":")[0]), default="0:00")
    long = min((text for text in map(str, values) if text.count(":") == 2), default=None)
    if long is not None and int(short.split(":")[0]) > 24:
        raise InputError(
            f"The column {quoted(name)} has {quoted(short)} beside {quoted(long)}, so the first "
            "may be hours or minutes. Spell them all as hours:minutes:seconds."
        )
