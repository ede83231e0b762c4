"""Times as whole numbers of periods, such as weeks or quarters."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from demur.encoding.scaling import Floats
from demur.saved import Saved

MONTH = 30.4375
MAX_SEASON = 288
MAX_UNEVEN_PERIODS = 400
ROUND_STEPS = (1 / 1440, 1 / 24, 1.0, 7.0)


@dataclass(frozen=True)
class Periods(Saved):
    keys = "start step by_months season"
    start: float
    step: float
    """In months, in days, or in the unit of a time that is a number."""
    by_months: bool
    season: int
    """The periods in a year, a week or a day, or else 1."""

    @classmethod
    def fit(cls, times: Floats, are_dates: bool) -> Self:
        """`times` are days since 1970, or numbers. They have at least two values."""
        times = np.unique(times)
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
        if self.by_months:
            return (_months(times) - int(self.start)) // int(self.step)
        return np.round((times - self.start) / self.step).astype(np.int64)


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
