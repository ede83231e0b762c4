"""The user's own columns, on their way from the input file to the output file."""

import datetime as dt
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from demur.io.tables.marks import MarkEvidence
from demur.io.tables.sources import CellBatch, Source
from demur.io.tables.survey import ColumnFormat


class PassThrough:
    """Gives each batch's cells as they were written, in one type per column for the whole file."""

    def __init__(
        self, source: Source, formats: Sequence[ColumnFormat], shown: Mapping[str, int], typed: bool
    ) -> None:
        self._formats, self._shown = formats, shown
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
        form = self._formats[index]
        if str in types and (form.kind != "number" or form.refusal is not None):
            return "string"
        numbers = self._numbers(index, cells)
        if numbers.dtype == object:
            return "string"
        known = numbers[~np.isnan(numbers)]
        if np.array_equal(known, np.round(known)) and np.all(np.abs(known) < 2**53):
            return "Int64"
        # Whole numbers this long are IDs, whose last digits a float would change.
        evidence = MarkEvidence()
        evidence.add([str(cell) for cell in cells])
        return "string" if evidence.has_codes else "float64"

    def _numbers(self, index: int, cells: list) -> np.ndarray:
        form = self._formats[index]
        return np.asarray(ColumnFormat("number", form.decimal, form.thousands).parse(cells))

    def _series(self, index: int, cells: Any) -> pd.Series:
        if not isinstance(cells, list):
            return pd.Series(pd.arrays.ArrowExtensionArray(cells))
        dtype = self._types.get(index)
        if dtype is None:
            return pd.Series(np.fromiter(cells, object, len(cells)), dtype=object, copy=False)
        if dtype in ("Int64", "float64"):
            return pd.Series(self._numbers(index, cells)).astype(dtype)
        if dtype in ("string", "blank"):
            return pd.Series([None if cell == "" else str(cell) for cell in cells], dtype="string")
        return pd.Series([None if cell == "" else cell for cell in cells], dtype=dtype)


def _wider(first: str, second: str) -> str:
    types = {first, second} - {"blank"}
    if len(types) < 2:
        return types.pop() if types else "blank"
    return "float64" if types == {"Int64", "float64"} else "string"
