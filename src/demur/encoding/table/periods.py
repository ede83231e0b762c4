"""Times as whole numbers of periods, such as weeks or quarters."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from demur.encoding.scaling import Floats
from demur.saved import Saved

MONTH = 30.4375
MAX_SEASON = 288
MAX_UNEVEN_PERIODS = 400
ROUND_STEPS = (1 / 1440, 1 / 24, 1.0, 7.0)
NUMBERINGS = {"quarters": (10, 4), "months": (100, 12), "weeks": (100, 53)}
"""What a year is multiplied by, and the most periods that it has."""
YEARS = range(1900, 2200)


@dataclass(frozen=True)
class Periods(Saved):
    keys = "start step by_months season numbering"
    start: float
    step: float
    """In months, in days, or in the unit of a time that is a number."""
    by_months: bool
    season: int
    """The periods in a year, a week or a day, or else 1."""
    numbering: str = ""
    """One of `NUMBERINGS`, if times are numbers such as 202403."""

    @classmethod
    def fit(cls, times: Floats, are_dates: bool) -> Self:
        """`times` are days since 1970, or numbers. They have at least two values."""
        times = np.unique(times)
        if not are_dates and (numbering := _numbering(times)):
            return replace(cls.fit(_as_days(times, numbering), True), numbering=numbering)
        gaps = np.diff(times)
        step = float(np.quantile(gaps, 0.5, method="lower"))
        n_months = round(step / MONTH)
        if (
            are_dates
            and n_months
            and abs(step - n_months * MONTH) < 3
            and len(set(_months(times))) == len(times)
        ):
            season = 12 // n_months if 12 % n_months == 0 else 1
            return cls(float(_months(times)[0]), n_months, True, season)
        if (
            np.mean(np.abs(gaps / step - np.round(gaps / step)) < 0.05) < 0.9
            or gaps.min() < step / 2
        ):
            # Events at any moment are gathered into periods.
            step = max(step, float(np.ptp(times)) / MAX_UNEVEN_PERIODS)
            if are_dates:
                step = min((s for s in ROUND_STEPS if s >= step), default=7 * round(step / 7))
                return cls(float(np.floor(times[0]) + step / 2 - 1e-9), step, False, _season(step))
        return cls(float(times[0]), step, False, _season(step) if are_dates else 1)

    def of(self, times: Floats) -> NDArray[np.int64]:
        if self.numbering:
            times = _as_days(times, self.numbering)
        if self.by_months:
            return (_months(times) - int(self.start)) // int(self.step)
        return np.round((times - self.start) / self.step).astype(np.int64)


def _numbering(times: Floats) -> str:
    for name, (base, count) in NUMBERINGS.items():
        years, places = np.divmod(times, base)
        if np.isin(years, YEARS).all() and np.isin(places, range(1, count + 1)).all():
            return name
    return ""


def _as_days(times: Floats, numbering: str) -> Floats:
    base, count = NUMBERINGS[numbering]
    years, places = np.divmod(times.clip(0, 9999 * base).astype(np.int64), base)
    months = (years - 1970) * 12
    if numbering != "weeks":
        months += (places - 1) * 12 // count
    days = months.astype("M8[M]").astype("M8[D]").astype(np.float64)
    if numbering != "weeks":
        return days
    # The first ISO week holds the 4th of January, and 1970 began on a Thursday.
    fourth = days + 3
    return fourth - (fourth + 3) % 7 + 7 * (places - 1)


def _months(days: Floats) -> NDArray[np.int64]:
    """Of the nearest midnight, since a zone may put the first of a month on the day before."""
    return np.round(days).astype(np.int64).astype("M8[D]").astype("M8[M]").astype(np.int64)


def _season(step: float) -> int:
    """Of the shortest cycle that holds several steps: a day, a week or a year."""
    for days in (1, 7, 364):
        count = days / step
        if 2 <= round(count) <= MAX_SEASON and abs(count - round(count)) < 0.01:
            return round(count)
    return 1
