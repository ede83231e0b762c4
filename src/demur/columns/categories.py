"""The parser of labels."""

import datetime as dt
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from demur.columns.date_spellings import parse_date
from demur.columns.periods import is_period
from demur.columns.text import MISSING_TEXT, are_codes_beside_na, category_key, cell_text, distinct
from demur.errors import InputError
from demur.limits import MAX_CATEGORIES, MAX_CATEGORY_CHARS
from demur.wording import override, quoted

MISSING = -1
UNSEEN = -2
FLOAT_DIGITS = 16
_LARGE_FLOAT = re.compile(r"[0-9](\.[0-9]+)?[eE]\+[0-9]+")


@dataclass(frozen=True)
class CategoryColumn:
    """Labels, most frequent first."""

    name: str
    categories: tuple[str, ...]
    values: str = "text"  # or "boolean" or "number": what the user's cells were
    has_rare: bool = False
    """Whether training had more, which too few rows shared for them to be listed."""
    is_exact: bool = False
    """Whether another spelling is another category, as it is to the user's own model."""

    @classmethod
    def learn(
        cls, name: str, cells: pd.Series, not_missing: Collection[str] = (), min_rows: int = 1
    ) -> Self:
        """The labels that at least `min_rows` of the training `cells` have."""
        counts = count_labels(cells, not_missing)
        advice = override(name, "ignore")
        if len(counts) > MAX_CATEGORIES:
            raise InputError(
                f"The column {quoted(name)} has over {MAX_CATEGORIES:,} categories, the limit. "
                f"Group the rare ones, or leave it out with {advice}."
            )
        if (longest := max(map(len, counts), default=0)) > MAX_CATEGORY_CHARS:
            raise InputError(
                f"The column {quoted(name)} has a category of {longest:,} characters, and "
                f"the limit is {MAX_CATEGORY_CHARS:,}. Leave it out with {advice}."
            )
        for text, usual in usual_spellings(counts).items():
            if text != usual:
                counts[usual] += counts.pop(text)
        shared = [text for text in counts if counts[text] >= min_rows]
        categories = tuple(sorted(shared, key=lambda text: (-counts[text], text)))
        return cls(name, categories, _type_of(distinct(cells)[1]), len(shared) < len(counts))

    def read(self, column: pd.Series) -> tuple[np.ndarray, dict[int, str]]:
        """Each cell's code, and the text of the unseen cells by row."""
        positions, values = distinct(column)
        texts = [self._text(value) for value in values]
        found = [*map(self._code, texts), MISSING]
        codes = np.array(found, dtype=np.int64)[positions]
        unseen = np.flatnonzero(codes == UNSEEN).tolist() if UNSEEN in found else []
        return codes, {row: texts[positions[row]] for row in unseen}

    def rounded_codes(self, unseen: dict[int, str]) -> dict[int, str]:
        """Those of the `unseen` that were long whole numbers, and lost digits as floats."""
        if not unseen or not self._has_long_codes:
            return {}
        return {row: text for row, text in unseen.items() if _LARGE_FLOAT.fullmatch(text)}

    @cached_property
    def _has_long_codes(self) -> bool:
        return any(text.isdecimal() and len(text) > FLOAT_DIGITS for text in self.categories)

    def exact_code(self, cell: object) -> int | None:
        """That of a cell which is spelled just as one of the categories."""
        return self._lookups[0].get(cell) if type(cell) is str else None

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

    def _text(self, value: object) -> str:
        if isinstance(value, dt.datetime) and self._periods and not self.is_exact:
            # `read_table` gives a label such as 2004Q1 as its first day.
            value = self._periods.get(parse_date(value), value)
        return cell_text(value)

    @cached_property
    def _periods(self) -> dict[float | None, str]:
        return {parse_date(text): text for text in self.categories if is_period(text)}

    def _code(self, text: str) -> int:
        exact, loose = self._lookups
        if text in exact:
            return exact[text]
        if text in MISSING_TEXT:
            return MISSING
        return UNSEEN if self.is_exact else loose.get(category_key(text), UNSEEN)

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


def _type_of(values: list) -> str:
    if values and all(isinstance(value, bool | np.bool_) for value in values):
        return "boolean"
    if values and all(type(v) is int or isinstance(v, float | np.number) for v in values):
        return "number"
    return "text"


def count_labels(cells: pd.Series, not_missing: Collection[str] = ()) -> Counter[str]:
    codes, values = distinct(cells)
    not_missing = [*not_missing, "NA"] if are_codes_beside_na(cells) else not_missing
    counts: Counter[str] = Counter()
    for value, count in zip(values, np.bincount(codes[codes >= 0]), strict=True):
        text = cell_text(value)
        if text not in MISSING_TEXT or text in not_missing:
            counts[text] += int(count)
    return counts
