"""The user's own columns, on their way from the input file to the output file."""

import datetime as dt
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from demur.columns.marks import COMMA, POINT, Marks
from demur.columns.numbers import NumberColumn
from demur.io.tables.sources import CellBatch, Source, as_series


class PassThrough:
    """Gives each batch's cells as they were written, in one type per column for the whole file.

    Text becomes numbers in the columns that a model reads as `numbers`, and elsewhere only if the
    numbers would be spelled the same again: +4915 and 1.10 stay as they are.
    """

    def __init__(
        self,
        source: Source,
        numbers: Mapping[int, NumberColumn],
        shown: Mapping[str, int],
        typed: bool,
    ) -> None:
        self._numbers = numbers
        self._shown = shown
        has_commas = any(column.marks.decimal == COMMA for column in numbers.values())
        self._decimal = COMMA if has_commas else POINT
        self._types: dict[int, str] = {}
        # Only reading every cell can tell that a column will never need to hold text.
        for batch in source.batches() if typed else ():
            if not isinstance(batch.columns[0], list):
                break  # Parquet columns have their types already
            for index in shown.values():
                if (before := self._types.get(index, "blank")) != "string":
                    self._types[index] = _wider(before, self._type(index, batch.columns[index]))

    def frame(self, batch: CellBatch) -> pd.DataFrame:
        columns = {name: self._series(i, batch.columns[i]) for name, i in self._shown.items()}
        return pd.DataFrame(columns, copy=False)

    def _type(self, index: int, cells: list) -> str:
        types = {type(cell) for cell in cells if cell != ""}
        if not types:
            return "blank"
        if types == {bool}:
            return "boolean"
        if types <= {dt.date, dt.datetime}:
            return "datetime64[us]"
        numbers = self._parse(index, cells)
        if numbers.dtype == object:
            return "string"
        known = numbers[~np.isnan(numbers)]
        is_whole = np.array_equal(known, np.round(known)) and np.all(np.abs(known) < 2**53)
        if index in self._numbers:
            return "Int64" if is_whole else "float64"
        texts = (str(cell).replace(self._decimal, ".") for cell in cells)
        written = {text: n for text, n in zip(texts, numbers.tolist(), strict=True) if text}
        if is_whole and all(text == f"{number:.0f}" != "nan" for text, number in written.items()):
            return "Int64"
        # Longer whole numbers are IDs, whose last digits a float would change.
        same = (abs(n) < 2**53 and text in (str(n), f"{n:.0f}") for text, n in written.items())
        return "float64" if types == {float} or all(same) else "string"

    def _parse(self, index: int, cells: list) -> np.ndarray:
        parser = self._numbers.get(index) or NumberColumn("", marks=Marks(self._decimal))
        return parser.plain_cells(as_series(cells), strict=index not in self._numbers).to_numpy()

    def _series(self, index: int, cells: Any) -> pd.Series:
        if not isinstance(cells, list):
            return pd.Series(pd.arrays.ArrowExtensionArray(cells))
        dtype = self._types.get(index)
        if dtype is None:
            return as_series(cells)
        if dtype in ("Int64", "float64"):
            return pd.Series(self._parse(index, cells)).astype(dtype)
        if dtype in ("string", "blank"):
            return pd.Series([None if cell == "" else str(cell) for cell in cells], dtype="string")
        return pd.Series([None if cell == "" else cell for cell in cells], dtype=dtype)


def _wider(first: str, second: str) -> str:
    types = {first, second} - {"blank"}
    if len(types) < 2:
        return types.pop() if types else "blank"
    return "float64" if types == {"Int64", "float64"} else "string"
