"""The parser of numbers, amounts with a unit, and clock times or durations in seconds."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, partial
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from demur.columns.amounts import common_unit, parse_number, parse_quickly, split_bound, split_unit
from demur.columns.clock import CLOCK, check_clock_spellings, show_clock
from demur.columns.fill_values import is_fill
from demur.columns.marks import COMMA, POINT, Marks
from demur.columns.text import distinct
from demur.notices import warn
from demur.wording import quoted


@dataclass(frozen=True)
class NumberColumn:
    kind: ClassVar[str] = "number"
    name: str
    unit: str = ""
    """What the training cells had beside a number, or CLOCK."""
    marks: Marks = Marks()  # noqa: RUF009
    has_bounds: bool = False
    """Whether <0.05 is read as 0.05, because the training cells had the like."""
    whole: bool = False
    """Whether all training values were whole numbers."""
    decimals: int = 0
    """The places that tell typical training values apart."""
    fill: float | None = None
    """A number that stood for a missing value in training, and so is read as one."""

    @classmethod
    def learn(cls, name: str, cells: pd.Series, marks: Marks) -> Self:
        if cells.dtype.kind != "O" or parse_quickly(cells.tolist(), marks.decimal) is not None:
            return cls(name, CLOCK if cells.dtype.kind == "m" else "", marks)
        values = distinct(cells)[1]
        unit = common_unit(values)
        if unit == CLOCK:
            check_clock_spellings(name, values)
        return cls(name, unit, marks, has_bounds=first_bound(values) is not None)

    @property
    def holds_fractions(self) -> bool:
        """Whether the training values had no unit, and spread over less than 1."""
        return not (self.unit or self.whole) and self.decimals >= 2

    def takes_as_is(self, dtype: object) -> bool:
        """Whether `read` would only cast finite values of this type to float64."""
        is_plain = not self.unit and self.fill is None
        return is_plain and isinstance(dtype, np.dtype) and dtype.kind in "fiu"

    def read(self, cells: pd.Series, strict: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Finite floats or NaN, and the mask of unreadable cells. `strict` is that of `Marks`."""
        numbers = self._numbers(cells, strict)
        unreadable = np.isinf(numbers)
        if unreadable.any():
            numbers = np.where(unreadable, np.nan, numbers)
        if self.fill is not None:
            numbers = np.where(is_fill(numbers, self.fill), np.nan, numbers)
        return numbers, unreadable

    def _numbers(self, cells: pd.Series, strict: bool) -> np.ndarray:
        """Infinity stands for every cell that is not a number."""
        if cells.dtype.kind == "M":
            return np.where(cells.isna(), np.nan, np.inf)
        if cells.dtype.kind == "m":
            return cells.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
        if self.unit != CLOCK:
            if cells.dtype.kind in "fiub":
                return cells.array.to_numpy(np.float64, na_value=np.nan)
            if (numbers := parse_quickly(cells.tolist(), self.marks.decimal)) is not None:
                return numbers
        codes, values = distinct(cells)
        parsed = [self._parse(value, strict) for value in values]
        return np.array([*parsed, math.nan], np.float64)[codes]

    def _parse(self, value: object, strict: bool) -> float:
        if isinstance(value, str) and self.unit != CLOCK:
            value = self._respell(value, strict)
            if self.has_bounds:
                value = split_bound(value)[0]
            if self.holds_fractions and split_unit(value)[1] == "%":
                value = split_unit(value)[0] + "e-2"
        number = parse_number(value, self.unit)
        return math.inf if number is None else number

    def _respell(self, text: str, strict: bool) -> str:
        marks = self.marks
        if self.whole and marks == Marks():
            marks = Marks(POINT, COMMA)  # whole numbers have no fractions
        return marks.respell(text, strict)

    def plain_cells(self, cells: pd.Series, strict: bool = False) -> pd.Series:
        """Cells that mean the same under any marks: floats, where they are bare numbers.

        Units and bounds stay text, in the plain spelling. What is no number stays as written.
        """
        if cells.dtype.kind != "O":
            return cells
        bare, is_more = NumberColumn(self.name, marks=self.marks).read(cells, strict)
        if not is_more.any():
            return pd.Series(bare, cells.index, copy=False)
        plain = bare.astype(object)
        respell = cache(partial(self._plain_amount, strict=strict))
        others = (respell(cell) if isinstance(cell, str) else cell for cell in cells[is_more])
        plain[is_more] = np.fromiter(others, object, is_more.sum())
        return pd.Series(plain, cells.index, dtype=object)

    def _plain_amount(self, value: str, strict: bool) -> str:
        text = self.marks.respell(value, strict)
        is_amount = split_unit(text)[1] in {self.unit, "%"} - {""}
        return text if is_amount or split_bound(text)[1] else value

    @property
    def holds_percents(self) -> bool:
        """Whether the training values were per cents that a fraction could be mistaken for."""
        return self.unit == "%" and self.decimals < 2

    def warn_of_percents(self, cells: pd.Series) -> None:
        if not self.holds_fractions or cells.dtype.kind != "O":
            return
        if any(str(text).rstrip().endswith("%") for text in distinct(cells)[1]):
            warn(
                f"The column {quoted(self.name)} held small numbers in training, so 50% is "
                "read as 0.5. If those were per cents too, remove the signs."
            )

    def restore(self, values: np.ndarray) -> np.ndarray:
        """Values in the user's type."""
        if self.unit == CLOCK:
            return np.round(values * 1000).astype("timedelta64[ms]")
        return values

    def show(self, value: float) -> str:
        """Short text for a value, in the user's units."""
        if not math.isfinite(value):
            return str(value)
        if self.unit == CLOCK and abs(value) < 1e9:
            return show_clock(round(value, self.decimals))
        if value == 0 or not 1e-4 <= abs(value) < 1e15:
            return f"{value + 0.0:.4g}"
        leading = math.floor(math.log10(abs(value))) + 1
        places = min(max(4 - leading, self.decimals, 0), 15 - leading)
        text = f"{value:.{places}f}"
        return text.rstrip("0").rstrip(".") if places else text

    def details(self) -> list[str]:
        if self.unit == CLOCK:
            return ["a clock time or a duration", "in seconds"]
        fill = "" if self.fill is None else f"{self.show(self.fill)} is missing"
        return ["whole numbers" if self.whole else "", self.unit and f"in {self.unit}", fill]


def to_numbers(cells: pd.Series) -> np.ndarray:
    """The bare numbers among `cells`, and NaN for the others."""
    return NumberColumn("").read(cells)[0]


def first_bound(values: Iterable[object]) -> str | None:
    return min((v for v in values if isinstance(v, str) and split_bound(v)[1]), default=None)
