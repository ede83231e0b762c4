"""Which century a year of two digits lies in."""

import datetime as dt
from collections.abc import Collection

import numpy as np

from demur.columns.date_spellings import LAST_YEAR
from demur.columns.dates import from_days
from demur.columns.names import name_words

_NEAR = 15
"""A date so many years ahead is likelier than the one a century before."""
_CLEAR_GAP = 10
_BIRTH_WORDS = ("birth", "born", "dob", "geburt", "naissance", "nacimiento")
_FUTURE_WORDS = ("expir", "due", "matur", "until", "deadline", "renew", "retire")


def this_year() -> int:
    return dt.date.today().year


def latest_year(name: str, years: Collection[int]) -> int | None:
    """The latest year that a column's `years`, from 0 to 99, can stand for, if that is clear."""
    now = this_year()
    is_birth = _is_named(name, _BIRTH_WORDS)
    usual = sorted(LAST_YEAR - (LAST_YEAR - year) % 100 for year in years)
    if usual[-1] <= now:
        return now
    if not is_birth and (usual[-1] <= now + _NEAR or _is_named(name, _FUTURE_WORDS)):
        return LAST_YEAR
    # The years are taken for one run, which ends before their widest gap.
    gaps = np.diff([*usual, usual[0] + 100])
    end = usual[gaps.argmax()]
    is_dense = 2 * len(years) > 100 - gaps.max()
    is_anchored = usual[0] < 2000 and gaps.max() >= _CLEAR_GAP
    if is_birth:
        return min(end, now) if is_anchored and is_dense else now
    return end if is_anchored and (is_dense or end <= now + _NEAR) else None


def last_year_around(name: str, days: np.ndarray) -> int | None:
    """For a model's new rows: the last of the hundred years around its training `days`."""
    known = days[~np.isnan(days)]
    if not len(known):
        return None
    years = from_days(known, "D").astype("datetime64[Y]").astype(int) + 1970
    last = int(np.median(years)) + 50
    if np.ptp(years) < 100:
        last = int(np.clip(last, years.max(), years.min() + 99))
    return min(last, this_year()) if _is_named(name, _BIRTH_WORDS) else last


def _is_named(name: str, stems: tuple[str, ...]) -> bool:
    return any(word.startswith(stems) or word.endswith(stems) for word in name_words(name))
