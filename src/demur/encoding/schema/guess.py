"""What a column holds, and whether a model should use it. When in doubt, it is kept."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from demur.encoding.schema.dates import is_date
from demur.encoding.schema.numbers import FEW_VALUES, common_unit, parse_number, split_unit
from demur.encoding.schema.text import MISSING_TEXT, cell_text, distinct, means_no_value, name_words
from demur.limits import MAX_CATEGORY_CHARS

_SAMPLE = 1000
_ID_WORDS = {"id", "uid", "uuid", "guid", "identifier", "rowid", "userid"}
_COUNTER_WORDS = {"index", "idx", "row", "rownames", "record", "key", "serial", "seq"}
_COUNTER_WORDS |= {"no", "nr", "num", "number"}
_TIME_WORDS = {"timestamp", "datetime", "date", "epoch", "unix", "ts"}
_PADDED = re.compile(r"0[0-9]+")
_WITH_COMMAS = re.compile(r"[-+]?[0-9][0-9.]*,[0-9]+(\.[0-9]+)?")
_TIME_LIKE = re.compile(r"\d\d?:\d\d|(?<!\d)(19|20)\d\d[-/. ]\w|\w[-/., ](19|20)\d\d(?!\d)")


@dataclass(frozen=True)
class Guess:
    """A column's kind, and why it should be left out, if it should."""

    kind: str
    why_unused: str = ""


def guess_kind(name: str, column: pd.Series) -> Guess:
    """Number, date or category, from the type and the text of the cells."""
    dtype = column.dtype
    if column.isna().all():
        return Guess("empty")
    if dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype):
        return Guess("date")
    if dtype.kind in "fium":
        return Guess("number")
    if dtype.kind == "b" or isinstance(dtype, pd.CategoricalDtype):
        return Guess("category")
    codes, values = distinct(column)
    counts = np.bincount(codes[codes >= 0])
    # Weighted by count, an even sample of the distinct values speaks for the column.
    step = -(-len(values) // _SAMPLE)
    sample = [
        (value, int(count))
        for value, count in zip(values[::step], counts[::step], strict=True)
        if not (isinstance(value, str) and means_no_value(value))
    ]
    if not sample:
        blank = all(cell_text(value) in MISSING_TEXT for value in values)
        return Guess("empty" if blank else "category")
    filled = sum(count for _, count in sample)
    if 2 * sum(count for value, count in sample if is_date(value)) > filled:
        return Guess("date")
    variety = len(sample) / filled
    if _holds_numbers(name, sample, variety):
        return Guess("number")
    texts = [cell_text(value) for value, _ in sample]
    return Guess("category", _why_text_is_unused(name, texts, len(values), variety))


def _holds_numbers(name: str, sample: list[tuple[object, int]], variety: float) -> bool:
    if any(isinstance(value, str) and _PADDED.fullmatch(value.strip()) for value, _ in sample):
        fractions = any("." in str(value) for value, _ in sample)
        if not fractions:
            return False  # codes such as 007
    if common_unit([value for value, _ in sample]):
        return True
    filled = sum(count for _, count in sample)
    strays = [
        (str(value), count)
        for value, count in sample
        if isinstance(value, bool | np.bool_) or parse_number(value) is None
    ]
    if not strays:
        return True
    if variety > 0.5 and _ID_WORDS.intersection(name_words(name)):
        return False
    stray = sum(count for _, count in strays)
    if len(sample) <= FEW_VALUES and 20 * stray >= filled and min(n for _, n in strays) >= 3:
        return False  # a short scale such as 1, 2, 3, more
    if len(sample) > FEW_VALUES:
        # Badly spelled numbers count as numbers, so that they are refused by name.
        some_plain = 10 * stray <= 9 * filled
        stray -= sum(
            count
            for text, count in strays
            if _WITH_COMMAS.fullmatch(text.strip()) or (some_plain and split_unit(text)[1])
        )
    return 2 * stray < filled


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


def why_dates_are_unused(days: np.ndarray) -> str:
    """Why these dates should be left out, if they should."""
    return "a time stamp that only rises or falls" if _one_way(days[~np.isnan(days)]) else ""


def why_numbers_are_unused(name: str, numbers: np.ndarray) -> str:
    """Why these numbers should be left out, if they should."""
    values = numbers[~np.isnan(numbers)]
    if len(values) < 5:
        return ""
    words = set(name_words(name))
    low, high = values.min(), values.max()
    unix_time = any(1e9 * scale <= low and high < 2.2e9 * scale for scale in (1, 1e3, 1e6, 1e9))
    if (words & _TIME_WORDS or (unix_time and (high - low > 600 or "time" in words))) and _one_way(
        values
    ):
        return "a time stamp that only rises or falls"
    if not np.array_equal(values, np.round(values)):
        return ""
    nameless = all(word == "unnamed" or word.isdigit() for word in words)
    only_counter = nameless or all(word in _COUNTER_WORDS or word.isdigit() for word in words)
    gapless = high - low + 1 == len(values)
    if not (gapless or only_counter or words & (_ID_WORDS | _COUNTER_WORDS)):
        return ""
    variety = len(pd.unique(values)) / len(values)
    # A short run that starts elsewhere may be years or ages.
    like_a_counter = low in (0, 1) or low > 2200 or len(values) >= 200
    if gapless and variety == 1 and len(values) >= 20 and like_a_counter:
        return "a row number"
    if variety > 0.5 and words & _ID_WORDS:
        return "an ID"
    if variety == 1 and only_counter:
        return "a row number"
    counts_up = np.mean(np.diff(values) == 1) > 0.9
    if words & _COUNTER_WORDS and len(values) >= 20 and counts_up and high - low >= 20:
        return "a row number"
    return ""


def _one_way(values: np.ndarray) -> bool:
    steps = np.diff(values)
    rises, falls = int(np.sum(steps > 0)), int(np.sum(steps < 0))
    # Logs often have a few entries out of order.
    return (
        len(values) >= 10 and max(rises, falls) >= 3 and 50 * min(rises, falls) <= max(rises, falls)
    )
