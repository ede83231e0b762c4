"""The two kinds of column that a model uses, each with its way in and its way back."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from demur.encoding.schema.clock import CLOCK, show_clock
from demur.encoding.schema.dates import from_days, to_days
from demur.encoding.schema.numbers import parse_number, split_bound, to_numbers
from demur.encoding.schema.text import (
    MISSING_TEXT,
    category_key,
    cell_text,
    distinct,
    override,
    quoted,
)
from demur.errors import InputError, warn
from demur.limits import MAX_CATEGORIES, MAX_CATEGORY_CHARS

MISSING = -1
UNSEEN = -2


@dataclass(frozen=True)
class NumberColumn:
    """Numbers, clock times and durations as seconds, or dates as days since 1970."""

    name: str
    is_date: bool = False
    date_order: str | None = None
    unit: str = ""  # what the training cells had beside a number, or CLOCK, or that of Unix time
    whole: bool = False  # all training values were whole numbers, or dates without a time
    decimals: int = 0  # places that tell typical training values apart
    has_bounds: bool = False  # <0.05 is read as 0.05, because the training cells had the like
    last_year: int | None = None  # the latest that two digits stand for

    def read(self, column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """Finite floats or NaN, and the mask of unreadable cells."""
        if self.is_date:
            return to_days(column, self.date_order, self.last_year, self.unit)
        values, unreadable = to_numbers(column, self.unit)
        if unreadable.any() and (self.has_bounds or self.holds_fractions):
            rows = np.flatnonzero(unreadable)
            values[rows] = [self._read_marked(str(cell)) for cell in column.iloc[rows]]
            unreadable[rows] = np.isnan(values[rows])
        return values, unreadable

    def takes_as_is(self, dtype: object) -> bool:
        """Whether `read` would only cast finite values of this type to float64."""
        is_bare = isinstance(dtype, np.dtype) and dtype.kind in "fiu"
        return is_bare and not (self.unit or self.is_date)

    @property
    def holds_fractions(self) -> bool:
        """Whether the training values had no unit, and spread over less than 1."""
        return not (self.is_date or self.unit or self.whole) and self.decimals >= 2

    def _read_marked(self, text: str) -> float:
        number = parse_number(split_bound(text)[0]) if self.has_bounds else None
        if number is None and self.holds_fractions:
            percent = parse_number(text, "%")
            number = None if percent is None else percent / 100
        return number if number is not None and math.isfinite(number) else math.nan

    def check_percents(self, column: pd.Series) -> None:
        """Warn where per cents and fractions may have been mixed up."""
        if self.unit == "%" and self.decimals < 2:
            bare = np.abs(to_numbers(column)[0])
            if 0 < np.fmax.reduce(bare, initial=0) <= 1:
                warn(
                    f"The column {quoted(self.name)} holds per cents, so a bare 0.5 is read as "
                    "0.5%. If its bare numbers are fractions, multiply them by 100."
                )
        elif self.holds_fractions and column.dtype.kind == "O":
            texts = map(str, distinct(column)[1])
            if any(text.rstrip().endswith("%") for text in texts):
                warn(
                    f"The column {quoted(self.name)} held small numbers in training, so 50% is "
                    "read as 0.5. If those were per cents too, remove the signs."
                )

    def restore(self, values: np.ndarray) -> np.ndarray:
        """Values in the user's type."""
        if self.is_date:
            return from_days(values, "D" if self.whole else "s").astype("datetime64[s]")
        if self.unit == CLOCK:
            return np.round(values * 1000).astype("timedelta64[ms]")
        return values

    def show(self, value: float) -> str:
        """Short text for a value, in the user's units."""
        if not math.isfinite(value):
            return str(value)
        if self.is_date:
            stamp = from_days(np.array([value]), "s")[0]
            day, time = str(stamp).split("T")
            return day if self.whole or time == "00:00:00" else f"{day} {time}"
        if self.unit == CLOCK and abs(value) < 1e9:
            return show_clock(round(value, self.decimals))
        if value == 0 or not 1e-4 <= abs(value) < 1e15:
            return f"{value + 0.0:.4g}"
        leading = math.floor(math.log10(abs(value))) + 1
        places = min(max(4 - leading, self.decimals, 0), 15 - leading)
        text = f"{value:.{places}f}"
        return text.rstrip("0").rstrip(".") if places else text


@dataclass(frozen=True)
class CategoryColumn:
    """Labels, most frequent first."""

    name: str
    categories: tuple[str, ...]
    values: str = "text"  # or "boolean" or "number": what the user's cells were

    @classmethod
    def learn(
        cls, name: str, column: pd.Series, not_missing: Collection[str] = ()
    ) -> "CategoryColumn":
        """The vocabulary of the training cells in `column`."""
        codes, values = distinct(column)
        counts: Counter[str] = Counter()
        for value, count in zip(values, np.bincount(codes[codes >= 0]), strict=True):
            if (text := cell_text(value)) not in MISSING_TEXT or text in not_missing:
                counts[text] += int(count)
            if len(counts) > MAX_CATEGORIES:
                raise InputError(
                    f"The column {quoted(name)} has over {MAX_CATEGORIES:,} categories, the limit. "
                    f"Group the rare ones, or leave it out with {override(name, 'ignore')}."
                )
            if len(text) > MAX_CATEGORY_CHARS:
                raise InputError(
                    f"The column {quoted(name)} has a category of {len(text):,} characters, and "
                    f"the limit is {MAX_CATEGORY_CHARS:,}. "
                    f"Leave it out with {override(name, 'ignore')}."
                )
        for text, usual in usual_spellings(counts).items():
            if text != usual:
                counts[usual] += counts.pop(text)
        categories = tuple(sorted(counts, key=lambda text: (-counts[text], text)))
        if values and all(isinstance(value, bool | np.bool_) for value in values):
            return cls(name, categories, "boolean")
        if values and all(
            type(value) is int or isinstance(value, float | np.number) for value in values
        ):
            return cls(name, categories, "number")
        return cls(name, categories)

    def read(self, column: pd.Series) -> tuple[np.ndarray, dict[int, str]]:
        """Each cell's code, and the text of the unseen cells by row."""
        positions, values = distinct(column)
        texts = [cell_text(value) for value in values]
        found = [*map(self._code, texts), MISSING]
        codes = np.array(found, dtype=np.int64)[positions]
        unseen = np.flatnonzero(codes == UNSEEN).tolist() if UNSEEN in found else []
        return codes, {row: texts[positions[row]] for row in unseen}

    def restore(self, codes: np.ndarray) -> pd.Series:
        """Codes as the user's labels; negative codes become missing."""
        labels: list = list(self.categories)
        if self.values == "boolean":
            labels = [label == "True" for label in labels]
        elif self.values == "number":
            labels = [
                int(label) if label.lstrip("-").isdigit() else float(label) for label in labels
            ]
        return pd.Series(
            np.array([*labels, None], dtype=object)[np.maximum(codes, -1)]
        ).infer_objects()

    def _code(self, text: str) -> int:
        exact, loose = self._lookups
        if text in exact:
            return exact[text]
        return MISSING if text in MISSING_TEXT else loose.get(category_key(text), UNSEEN)

    @cached_property
    def _lookups(self) -> tuple[dict[str, int], dict[str, int]]:
        loose: dict[str, int] = {}
        for code, text in enumerate(self.categories):
            key = category_key(text)
            loose[key] = UNSEEN if key in loose else code
        if loose.keys() <= {"true", "false"}:
            loose |= {"1": loose.get("true", UNSEEN), "0": loose.get("false", UNSEEN)}
        return {text: code for code, text in enumerate(self.categories)}, loose


def usual_spellings(counts: Counter[str]) -> dict[str, str]:
    """Each text's usual spelling: its own, unless it is a stray like "Male" among "male".

    Short codes ("Aa", "AA"), numbers ("1.1", "1.10") and spellings that are all common stay
    apart, as the difference may be meant.
    """
    groups: dict[str, list[str]] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        groups.setdefault(category_key(text), []).append(text)
    spellings: dict[str, str] = {}
    for key, (usual, *others) in groups.items():
        is_word = len(key) > 2 and any(map(str.isalpha, usual))
        strays = is_word and all(4 * counts[other] <= counts[usual] for other in others)
        same = strays or key in ("true", "false", "yes", "no")
        spellings |= {text: usual if same else text for text in (usual, *others)}
    return spellings
