"""What a column holds, and whether a model should use it. When in doubt, it is kept.

Every guess follows from the column's name and its values as a set with counts, never their order.
"""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from demur.columns.amounts import (
    FEW_VALUES,
    common_unit,
    is_list,
    looks_numeric,
    parse_number,
    parse_quickly,
    split_bound,
    split_unit,
)
from demur.columns.date_spellings import is_date, parse_date
from demur.columns.dates import TICKS_PER_SECOND, unix_unit
from demur.columns.marks import COMMA, POINT
from demur.columns.names import name_words
from demur.columns.periods import is_period, lack_years
from demur.columns.text import MISSING_TEXT, cell_text, distinct, even_sample, means_no_value
from demur.limits import MAX_CATEGORY_CHARS

_SAMPLE = 1000
_FEW_MARKERS = 3
_ID_WORDS = {"id", "uid", "uuid", "guid", "identifier", "rowid", "userid"}
_COUNTER_WORDS = {"index", "idx", "row", "rownames", "record", "key", "serial", "seq"}
_COUNTER_WORDS |= {"no", "nr", "num", "number"}
_CODE_WORDS = _ID_WORDS | {"code", "zip", "zipcode", "postcode", "type", "category", "region"}
_DATE_WORDS = {"timestamp", "datetime", "date", "datum", "unix", "ts"}
_TIME_WORDS = _DATE_WORDS | {"time", "epoch", "at", "created", "updated"}
_TIME_LIKE = re.compile(r"\d\d?:\d\d|(?<!\d)(19|20)\d\d[-/. ]\w|\w[-/., ](19|20)\d\d(?!\d)")
_QUANTITY_LIKE = re.compile(r"(?:\W{0,3}|[^\W\d_]{1,4}[ .$]{1,2})\d.{0,24}")
_PADDED = re.compile(r"0+[1-9][0-9]*")
_CODE = re.compile(r"^ *(?:0+[1-9][0-9]*|[0-9]{16,}) *$", re.M)
# 192.168.100.200 is not a number with thousands points.
_ADDRESS = re.compile(r"[12]?\d?\d(\.[12]?\d?\d){3}")


@dataclass(frozen=True)
class Guess:
    """A column's kind, and why it should be left out, if it should."""

    kind: str
    why_unused: str = ""
    like_quantities: bool = False  # a category whose labels may well stand for amounts
    like_text: bool = False  # one whose cells are phrases that seldom repeat


def guess_kind(
    name: str,
    cells: pd.Series,
    date_order: str | None = None,
    commas_are_lists: bool = False,
    knows_periods: bool = True,
) -> Guess:
    """Number, date or category, from the type and the text of the cells."""
    dtype = cells.dtype
    if cells.isna().all():
        return Guess("empty")
    if dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype):
        return Guess("date")
    if dtype.kind in "fium":
        return Guess("number")
    if dtype.kind == "b" or isinstance(dtype, pd.CategoricalDtype):
        return Guess("category")
    if _are_bare_numbers(cells.tolist(), commas_are_lists):
        return Guess("number")
    codes, values = distinct(cells)
    counts = dict(zip(values, np.bincount(codes[codes >= 0]).tolist(), strict=True))
    some = even_sample(values, _SAMPLE)
    sample = Counter({v: counts[v] for v in some if not (isinstance(v, str) and means_no_value(v))})
    if not sample:
        is_blank = all(cell_text(value) in MISSING_TEXT for value in values)
        return Guess("empty" if is_blank else "category")
    if _holds_dates(sample, date_order, knows_periods):
        return Guess("date")
    n_blank = sum(counts[value] for value in counts.keys() & MISSING_TEXT)
    variety = len(counts.keys() - MISSING_TEXT) / (sum(counts.values()) - n_blank)
    if _holds_numbers(name, sample, variety, commas_are_lists):
        return Guess("number")
    return _guess_labels(name, [cell_text(value) for value in sample], len(values), variety)


def _holds_dates(sample: Counter[Any], date_order: str | None, knows_periods: bool) -> bool:
    periods = [value for value in sample if knows_periods and is_period(value)]
    dates = {value for value in sample if is_date(value, date_order)}
    if periods and not lack_years(sample):
        dates.update(periods)
    return 2 * sum(sample[value] for value in dates) > sample.total()


def _are_bare_numbers(cells: list, commas_are_lists: bool) -> bool:
    """A short cut for the commonest kind of column."""
    for decimal in [POINT] if commas_are_lists else [POINT, COMMA]:
        if (numbers := parse_quickly(cells, decimal)) is not None:
            return not (np.isnan(numbers).all() or holds_codes(cells))
    return False


def holds_codes(texts: list[str]) -> bool:
    """Whether cells are spelled like 007, or have more digits than a float holds."""
    joined = "\n".join(texts)
    if POINT in joined or COMMA in joined:
        return False
    return _are_codes(len(list(islice(_CODE.finditer(joined), 2))), len(texts))


def _are_codes(n_codes: int, n_cells: int) -> bool:
    """One among many is a slip."""
    return n_codes > 1 or (n_codes == 1 and n_cells <= 10)


def _guess_labels(name: str, texts: list[str], n_values: int, variety: float) -> Guess:
    like_quantities = 2 * sum(bool(_QUANTITY_LIKE.fullmatch(text)) for text in texts) > len(texts)
    why = _why_text_is_unused(name, texts, n_values, variety)
    if like_quantities and why.startswith("an ID"):
        why = "an ID, or quantities in a spelling that is not understood"
    # Chinese and Japanese set no spaces between words.
    n_phrases = sum(" " in text or (len(text) > 5 and max(text) >= "\u3040") for text in texts)
    are_phrases = why.startswith("an ID") and not like_quantities and 2 * n_phrases > len(texts)
    return Guess("category", why, like_quantities, why == "free text" or are_phrases)


def _is_number(value: object, commas_are_lists: bool) -> bool:
    if isinstance(value, bool | np.bool_):
        return False
    if isinstance(value, str) and not commas_are_lists and looks_numeric(value):
        return True
    return parse_number(value) is not None


def _holds_numbers(name: str, sample: Counter[Any], variety: float, commas_are_lists: bool) -> bool:
    """Whether the column is meant as numbers. If a cell then is none, it is refused by name."""
    texts = [str(value).strip() for value in sample]
    if all(map(_ADDRESS.fullmatch, texts)):
        return False
    n_padded = sum(count for v, count in sample.items() if _PADDED.fullmatch(str(v).strip()))
    if _are_codes(n_padded, sample.total()) and not re.search("[.,]", "".join(texts)):
        one_width = len(set(map(len, texts))) == 1
        if one_width or 50 * n_padded >= sample.total():
            return False
    # Labels repeat.
    if common_unit(list(sample), may_be_labels=variety < 1):
        return True
    strays = Counter({str(v): n for v, n in sample.items() if not _is_number(v, commas_are_lists)})
    if not strays:
        return True
    if variety > 0.5 and _ID_WORDS.intersection(name_words(name)):
        return False
    if strays.total() >= 3 and all(map(is_list, strays)):
        return False  # several answers to one question, such as 1,4
    n_numbers = len(sample) - len(strays)
    n_stray = strays.total()
    if len(sample) <= FEW_VALUES:
        is_scale = 50 * n_stray >= sample.total() and min(strays.values()) >= 3  # 1, 2, 3, more
        return not is_scale and 2 * n_stray < sample.total()
    if n_numbers > FEW_VALUES and len(strays) <= _FEW_MARKERS:
        return True  # however often "not detected" stands among them
    are_labels = (text.isalnum() and count >= 3 for text, count in strays.items())
    if len(strays) > _FEW_MARKERS and all(are_labels):
        return False  # codes such as 309 and 508A, each of several rows
    some_plain = 10 * n_stray <= 9 * sample.total()
    n_stray -= sum(
        count
        for text, count in strays.items()
        if (n_numbers and split_bound(text)[1]) or (some_plain and split_unit(text)[1])
    )
    return 2 * n_stray < sample.total()


def _why_text_is_unused(name: str, texts: list[str], n_values: int, variety: float) -> str:
    lengths = [len(text) for text in texts]
    wordy = sum(text.count(" ") for text in texts) >= 4 * len(texts)
    if max(lengths) > MAX_CATEGORY_CHARS or (wordy and n_values > 20 and variety > 0.25):
        return "free text"
    if n_values > 50 and 2 * sum(bool(_TIME_LIKE.search(text)) for text in texts) > len(texts):
        return "times or dates in a spelling that is not understood"
    named_id = bool(_ID_WORDS.intersection(name_words(name)))
    if (
        (variety > 0.9 and n_values >= 20)
        or (variety > 0.5 and n_values >= 100)
        or (variety > 0.5 and n_values >= 5 and named_id)
    ):
        return "an ID or a name: few values repeat"
    return ""


def why_numbers_are_unused(name: str, numbers: np.ndarray) -> str:
    """Why these numbers should be left out, if they should."""
    values = numbers[~np.isnan(numbers)]
    if len(values) < 5 or not np.array_equal(values, np.round(values)):
        return ""
    words = set(name_words(name))
    low = values.min()
    high = values.max()
    nameless = all(word == "unnamed" or word.isdigit() for word in words)
    only_counter = nameless or all(word in _COUNTER_WORDS or word.isdigit() for word in words)
    gapless = high - low + 1 == len(values)
    if not (gapless or only_counter or words & (_ID_WORDS | _COUNTER_WORDS)):
        return ""
    n_distinct = len(pd.unique(values))
    variety = n_distinct / len(values)
    # A short run that starts elsewhere may be years or ages.
    like_a_counter = low in (0, 1) or low > 2200 or len(values) >= 200
    if gapless and variety == 1 and len(values) >= 20 and like_a_counter:
        return "a row number"
    if variety > 0.5 and words & _ID_WORDS:
        return "an ID"
    if variety == 1 and only_counter:
        return "a row number"
    few_gaps = n_distinct > 20 and n_distinct > 0.9 * (high - low + 1)
    # A "sample number" may start again in each group, while a "number of rooms" is a count.
    restarts = variety > 0.25 and low in (0, 1) and _COUNTER_WORDS & set(name_words(name)[-1:])
    if words & _COUNTER_WORDS and few_gaps and (variety > 0.9 or restarts):
        return "a row number"
    return ""


def is_named_like_a_date(name: str) -> bool:
    return not _DATE_WORDS.isdisjoint(name_words(name))


def may_be_serial_dates(name: str, numbers: np.ndarray) -> bool:
    """Whether these may be a spreadsheet's counts of days, from 1982 to 2064."""
    values = numbers[~np.isnan(numbers)]
    is_in_range = len(values) > 0 and 30_000 < values.min() <= values.max() < 60_000
    return is_in_range and not _TIME_WORDS.union(["day"]).isdisjoint(name_words(name))


def may_be_codes(name: str, numbers: np.ndarray) -> bool:
    """Whether whole numbers may be labels in no order, going by the end of their column's name."""
    if not (name.endswith("#") or _CODE_WORDS.intersection(name_words(name)[-1:])):
        return False
    values = np.unique(numbers[~np.isnan(numbers)])
    return len(values) > 2 and np.array_equal(values, np.round(values))


def are_dates(name: str, numbers: np.ndarray) -> bool:
    """Whether a column's numbers are evidently dates: 20240131, or Unix time stamps."""
    values = numbers[~np.isnan(numbers)]
    words = set(name_words(name))
    if not len(values) or words & _ID_WORDS or np.median(values) < 1e7:
        return False
    values = np.unique(values)
    is_named = bool(words & _TIME_WORDS)
    if unit := unix_unit(values):
        seconds = values / TICKS_PER_SECOND[unit]
        if is_named:
            return bool(np.mean(seconds >= (3e8 if words & _DATE_WORDS else 1e9)) > 0.9)
        is_whole = np.array_equal(values, np.round(values))
        in_range = seconds[0] >= 1e9 and seconds[0] + 600 < seconds[-1] < 2.2e9
        return is_whole and in_range and len(values) >= 20
    some = values[:: -(-len(values) // _SAMPLE)].tolist()
    n_dates = sum(str(v)[:2] in ("19", "20") and parse_date(v) is not None for v in some)
    return (is_named or len(some) >= 5) and n_dates > 0.9 * len(some)
