"""Numbers such as -999, and dates such as 9999-12-31, that stand for a missing value."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from demur.columns.amounts import parse_number
from demur.columns.dates import day_text

_USUAL = re.compile(r"-99|-?9{3,}(\.9+)?|-99\.9+|-999\.25|-?1e\+[23]\d|9\.9692\d*e\+36")
_USUAL_DAY = re.compile(r"(0001|1753|1900|1970)-01-01|1899-12-3[01]|\d[09]99-12-31|9999-..-..")
MIN_GAP_DAYS = 3652
MIN_REPEATS = 5
MIN_OTHER_VALUES = 10
TOLERANCE = 1e-6
"""A fill value may have passed through float32."""


class Fill(NamedTuple):
    value: float
    is_evident: bool
    """Or else it may be a true value, such as a price of 999 or the loss of a fixed stake."""

    @property
    def text(self) -> str:
        return str(self.value) if abs(self.value) > 1e15 else _spelled(self.value)


def _spelled(value: float) -> str:
    return f"{value:.7g}" if abs(value) > 1e15 or value % 1 else f"{value:.0f}"


def is_fill(numbers: np.ndarray, fill: float) -> np.ndarray:
    return np.isclose(numbers, fill, rtol=TOLERANCE, atol=0)


def find_fill(numbers: np.ndarray, not_missing: Collection[str] = ()) -> Fill | None:
    """The lowest or the highest of `numbers`, if it stands apart as a fill value does."""
    numbers = numbers[np.isfinite(numbers)]
    if not len(numbers):
        return None
    confirmed = set(map(parse_number, not_missing))
    for extreme in (float(numbers.min()), float(numbers.max())):
        fill = _as_fill(extreme, numbers)
        if fill is not None and fill.value not in confirmed:
            return fill
    return None


def _as_fill(extreme: float, numbers: np.ndarray) -> Fill | None:
    is_usual = bool(_USUAL.fullmatch(_spelled(extreme)))
    is_extreme = numbers == extreme
    is_repeated = extreme < 0 and extreme % 1 == 0 and is_extreme.sum() >= MIN_REPEATS
    if not (is_usual or is_repeated) or is_extreme.all():
        return None
    others = np.unique(numbers[~is_extreme])
    gap = np.abs(others - extreme).min()
    width = np.ptp(others)
    is_the_only_negative = extreme < 0 <= others[0]
    if is_usual and (gap > width or is_the_only_negative):
        return Fill(float(_spelled(extreme)), len(others) > 1 and (extreme < 0 or gap > 3 * width))
    if not is_repeated or len(others) < MIN_OTHER_VALUES:
        return None
    is_apart = gap > width or (is_the_only_negative and gap > 5 * np.median(np.diff(others)))
    return Fill(extreme, False) if is_apart else None


def find_fill_day(days: np.ndarray, not_missing: Collection[str] = ()) -> float | None:
    """The first or the last of `days` since 1970, if it stands apart. Of both, the commoner."""
    days = days[np.isfinite(days)]
    if not len(days):
        return None
    counts = {}
    for extreme in (float(days.min()), float(days.max())):
        is_extreme = np.abs(days - extreme) < 1
        others = np.unique(days[~is_extreme])
        if len(others) < MIN_OTHER_VALUES or day_text(extreme) in not_missing:
            continue
        gap = np.abs(others - extreme).min()
        is_apart = gap > max(MIN_GAP_DAYS, 5 * np.median(np.diff(others)))
        is_usual = _USUAL_DAY.fullmatch(day_text(extreme))
        if is_apart and (is_usual or is_extreme.sum() >= MIN_REPEATS):
            counts[extreme] = is_extreme.sum()
    return max(counts, key=counts.__getitem__, default=None)
