"""Which clock a column's times follow. Times are days since 1970, and offsets are minutes."""

import datetime as dt
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd

from demur.errors import InputError
from demur.wording import quoted

SUMMER_SHIFT = 60
MIN_FIXED_MONTHS = 10
"""One offset in so many months of the year shows that the place has no summer time."""
_MINUTES = 1440
_MILLISECONDS = 86_400_000
_RULED_DAYS = (-25_000, 80_000)
"""Within these, every version of pandas can look up a zone's rules."""
_ENDING = re.compile(
    r"(?::\d\d(?:[.,]\d+)?|t\d{4,6}|\d{12}|[ap]m) ?"
    r"(?P<utc>z|utc|gmt)?(?P<offset>[-+−]\d\d(?::?\d\d)?)?\s*$",
    re.I,
)


@dataclass(frozen=True)
class Zone:
    """A named zone, or else all that is known of one from the offsets of its times."""

    name: str = ""
    offsets: tuple[float, ...] = ()
    """The lowest and the highest, if the times are all of one place."""
    is_fixed: bool = False
    """Whether that place is known to keep one offset all year."""

    @classmethod
    def of(
        cls, zones: Collection[dt.tzinfo], days: np.ndarray, offsets: np.ndarray
    ) -> "Zone | None":
        """That of a column's cells. None if they have none, or UTC."""
        names = {_name_of(zone) for zone in zones}
        is_known = ~np.isnan(days + offsets)
        if not is_known.any() or names == {"UTC"}:
            return None
        if len(names) == 1 and (name := names.pop()):
            return cls(name)
        low = float(offsets[is_known].min())
        high = float(offsets[is_known].max())
        if high - low > SUMMER_SHIFT:
            return cls()
        months = days[is_known].astype("datetime64[D]").astype("datetime64[M]").astype(int) % 12
        is_fixed = low == high and len(np.unique(months)) >= MIN_FIXED_MONTHS
        return cls("", (low, high), is_fixed)

    def __str__(self) -> str:
        if self.name:
            return f"the time in {self.name}"
        if self.is_fixed:
            return f"the time in {dt.timezone(dt.timedelta(minutes=self.offsets[0]))}"
        return "local time, as written"

    def moments(self, days: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """In UTC. A time without an offset is on this zone's clock."""
        is_bare = np.isnan(offsets) & ~np.isnan(days)
        if not is_bare.any():
            return days
        nearly = shifted(days, -self.offsets_at(days))
        return np.where(is_bare, shifted(days, -self.offsets_at(nearly)), days)

    def clock(self, days: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """What this zone's clock showed."""
        own = np.where(self._keeps(offsets), offsets, self.offsets_at(days))
        return shifted(days, np.where(np.isnan(offsets), 0, own))

    def is_unsure(self, offsets: np.ndarray) -> np.ndarray:
        """Which times come from elsewhere, so that summer time may put `clock` an hour off."""
        if self.name or self.is_fixed or not any(self.offsets):
            return np.zeros(len(offsets), bool)
        return ~self._keeps(offsets) & ~np.isnan(offsets)

    def offsets_at(self, days: np.ndarray) -> np.ndarray:
        """For a zone without a name, that of its winter."""
        if not self.name:
            return np.full(len(days), self.offsets[0] if self.offsets else 0.0)
        seconds = np.round(np.nan_to_num(days).clip(*_RULED_DAYS) * 86_400).astype(np.int64)
        stamps = pd.Series(seconds.astype("datetime64[s]")).dt.tz_localize("UTC")
        return offsets_of(stamps.dt.tz_convert(_rules(self.name)))

    def _keeps(self, offsets: np.ndarray) -> np.ndarray:
        """Which offsets may be this zone's own."""
        if self.name or self.is_fixed:
            return np.zeros(len(offsets), bool)
        if not self.offsets:
            return np.ones(len(offsets), bool)
        low, high = self.offsets
        is_near = (offsets >= high - SUMMER_SHIFT) & (offsets <= low + SUMMER_SHIFT)
        # An offset of zero is far likelier to be UTC than another season's.
        return is_near & ((offsets != 0) | (0 in self.offsets))


def shifted(days: np.ndarray, minutes: np.ndarray) -> np.ndarray:
    """Rounded, or midnight could fall a hair into the day before."""
    return np.round((days + minutes / _MINUTES) * _MILLISECONDS) / _MILLISECONDS


def offsets_of(stamps: pd.Series) -> np.ndarray:
    """Of a column whose type has a zone."""
    ahead = stamps.dt.tz_localize(None) - stamps.dt.tz_convert(None)
    return ahead.to_numpy() / np.timedelta64(1, "m")


def zone_in(value: object) -> dt.tzinfo | None:
    """The zone or the offset that a cell gives."""
    if isinstance(value, dt.datetime):
        return value.tzinfo
    if not isinstance(value, str) or not (found := _ENDING.search(value[-40:])):
        return None
    if found["offset"]:
        return _written_offset(found["offset"])
    return dt.UTC if found["utc"] else None


def offset_in(value: object) -> float:
    """NaN if a cell gives none."""
    if (zone := zone_in(value)) is None:
        return np.nan
    offset = zone.utcoffset(value if isinstance(value, dt.datetime) else None)
    return np.nan if offset is None else offset.total_seconds() / 60


@lru_cache(256)
def _written_offset(text: str) -> dt.timezone | None:
    digits = text[1:].replace(":", "")
    minutes = 60 * int(digits[:2]) + int(digits[2:] or 0)
    if minutes >= _MINUTES:
        return None
    offset = dt.timedelta(minutes=minutes if text[0] == "+" else -minutes)
    # With a name it stays apart from UTC: +00:00 is also London's winter.
    return dt.timezone(offset) if minutes else dt.timezone(offset, "UTC+00:00")


def _name_of(zone: dt.tzinfo) -> str:
    """As the time zone database has it, or empty. The zone may be zoneinfo's or pytz's."""
    if zone is dt.UTC:
        return "UTC"
    return getattr(zone, "key", None) or getattr(zone, "zone", None) or ""


def _rules(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise InputError(
            f"The time zone {quoted(name)} is not known here. Install or upgrade tzdata."
        ) from error
