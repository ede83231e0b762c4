"""How one column's cells become values, once its format is settled."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from demur.encoding.schema.conventions import blank_out
from demur.encoding.schema.dates import from_days, to_days
from demur.encoding.schema.text import MISSING_TEXT
from demur.errors import InputError
from demur.io.tables.marks import NumberFormat


@dataclass
class ColumnFormat:
    kind: str  # "text", "number" or "date"
    numbers: NumberFormat
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    date_order: str | None = None
    last_year: int | None = None
    has_cells: bool = True
    refusal: InputError | None = None  # raised if the column turns out to be needed

    def parse(self, column: Any) -> np.ndarray | pd.Series:
        """Values of the column's kind. A cell that is not of that kind stays as it was written."""
        cells = as_cells(column, self.missing)
        if isinstance(cells, pd.Series):
            return cells
        if self.kind == "number":
            numbers = self.numbers.parse(cells)
            if self.missing:
                series = pd.Series(numbers, dtype=numbers.dtype)
                return blank_out(series, self.missing, self.numbers.unit).to_numpy()
            return numbers
        objects = np.fromiter(cells, object, len(cells))
        if self.kind == "date":
            series = pd.Series(objects, dtype=object)
            days, unreadable = to_days(series, self.date_order, self.last_year)
            stamps = from_days(days, "ms")
            return (
                np.where(unreadable, objects, stamps.astype(object)) if unreadable.any() else stamps
            )
        # Equal cells share one object, which keeps a long column of labels small.
        codes, values = pd.factorize(objects)
        blanks = MISSING_TEXT.difference(self.not_missing)
        values = [str(value).strip() if isinstance(value, str) else value for value in values]
        values = [None if value in blanks else value for value in values] + [None]
        return np.fromiter(values, object, len(values))[codes]


def as_cells(column: Any, missing: tuple[str, ...] = ()) -> list | pd.Series:
    """A list of cells with "" for the user's missing words, or a series if the file typed it."""
    if not isinstance(column, list):
        import pyarrow as pa

        if pa.types.is_decimal(column.type):
            column = column.cast(pa.string()).cast(pa.float64())
        if pa.types.is_nested(column.type):
            column = ["" if value is None else str(value) for value in column.to_pylist()]
        elif str(column.type) in ("string", "large_string", "string_view"):
            column = ["" if value is None else value for value in column.to_pylist()]
        else:
            series = column.to_pandas(date_as_object=False)
            if missing:
                return blank_out(series.mask(series.astype(str).isin(missing)), missing)
            return series
    if missing:
        return [
            "" if str(cell).strip().removesuffix(".0") in missing or cell in missing else cell
            for cell in column
        ]
    return column
