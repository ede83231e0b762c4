"""Whatever the user holds a table in, as a pandas frame."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from demur.arrays import without_tensors
from demur.errors import InputError
from demur.limits import MAX_COLUMNS
from demur.wording import quoted


@dataclass(frozen=True, eq=False)
class _Lines:
    """Where each row stood in its file."""

    numbers: np.ndarray

    def __deepcopy__(self, memo: object) -> "_Lines":
        return self  # pandas deep-copies a frame's attrs in every operation


def as_frame(X: Any) -> pd.DataFrame:
    """A frame with a RangeIndex and distinct string names, sharing memory with `X` if it can.

    Columns without names become x0, x1, ... An index named "line" is taken for the rows' lines
    in a file, which messages then quote.
    """
    return labelled_frame(X)[0]


def labelled_frame(X: Any) -> tuple[pd.DataFrame, list[str], list[Any]]:
    """`as_frame`, with its columns' names and the types that they came in."""
    frame = X.copy(deep=False) if isinstance(X, pd.DataFrame) else _convert(X)
    if frame.shape[1] == 0:
        raise InputError(
            f"The table has 0 feature(s) (shape={frame.shape}) while a minimum of 1 is required."
        )
    check_width(frame.shape[1])
    dtypes = frame.dtypes.tolist()
    labels = frame.columns.tolist()
    for dtype in set(dtypes):
        if isinstance(dtype, pd.SparseDtype):
            raise InputError("Sparse columns are not supported. Use X.sparse.to_dense().")
        if dtype.kind == "c":
            raise InputError("Complex data not supported. Pass real and imaginary parts apart.")
    if labels == list(range(frame.shape[1])):
        frame.columns = labels = _default_names(frame.shape[1])
        frame.attrs["unnamed"] = "numbered" if isinstance(X, pd.DataFrame | dict) else "array"
    elif any(type(label) is not str for label in labels) or frame.columns.name is not None:
        frame.columns = labels = [str(label) for label in labels]
    if len(set(labels)) < len(labels):
        name, count = Counter(frame.columns).most_common(1)[0]
        raise InputError(f"{count} columns are named {quoted(name)}. Give each its own name.")
    if frame.index.name == "line":
        frame.attrs["lines"] = _Lines(frame.index.to_numpy())
    frame.index = pd.RangeIndex(len(frame))
    for name, dtype in zip(labels, dtypes, strict=True):
        if dtype.kind == "f" and dtype.itemsize > 8:
            frame[name] = frame[name].astype(np.float64)
        elif isinstance(dtype, pd.ArrowDtype) and _pandas_lacks(str(dtype)):
            frame[name] = pd.Series(frame[name].array.__arrow_array__().to_pylist(), dtype=object)
    return frame, labels, dtypes


def _pandas_lacks(arrow_type: str) -> bool:
    """Whether pandas can hold an Arrow type, but not compute with it."""
    return "_view" in arrow_type or "<" in arrow_type.removeprefix("dictionary<")


def check_width(n_columns: int) -> None:
    """Refuse a table that is wider than the limit."""
    if n_columns > MAX_COLUMNS:
        raise InputError(
            f"The table has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Each row should be one example."
        )


def is_unnamed(frame: pd.DataFrame) -> bool:
    """Whether `as_frame` made up the frame's column names."""
    return "unnamed" in frame.attrs and list(frame.columns) == _default_names(frame.shape[1])


def offered_names(frame: pd.DataFrame, known: Sequence[str]) -> list[str] | None:
    """The names by which to find a model's `known` columns, or None to go by position."""
    if not is_unnamed(frame):
        return frame.columns.tolist()
    numbers = [str(position) for position in range(frame.shape[1])]
    return numbers if frame.attrs["unnamed"] == "numbered" and set(known) <= set(numbers) else None


def place(frame: pd.DataFrame, row: int) -> str:
    """Where a row is, for a message: its line if it came from a file, or else its position."""
    lines = frame.attrs.get("lines")
    if isinstance(lines, _Lines) and len(lines.numbers) == len(frame):
        return f"Line {lines.numbers[row]}"
    return f"Row {row} (counting from 0)"


def _default_names(n_columns: int) -> list[str]:
    return [f"x{position}" for position in range(n_columns)]


def _convert(X: Any) -> pd.DataFrame:
    X = without_tensors(X)
    if hasattr(X, "toarray"):
        raise InputError("Sparse input is not supported. Use X.toarray().")
    if isinstance(X, dict):
        return _from_columns(X)
    if isinstance(X, list | tuple):
        return _from_rows(X)
    if not isinstance(X, np.ndarray):
        import narwhals.stable.v1 as nw

        native = nw.from_native(X, pass_through=True)
        if isinstance(native, nw.LazyFrame):
            native = native.collect()
        if isinstance(native, nw.DataFrame):
            return pd.DataFrame({name: _from_series(native[name]) for name in native.columns})
    elif X.dtype.names and X.ndim == 1:
        return pd.DataFrame(X)
    array = X if isinstance(X, np.ma.MaskedArray) else np.asarray(X)
    if array.ndim != 2:
        raise _not_a_table(f"a {array.ndim}-D array" if array.ndim else type(X).__name__)
    check_width(array.shape[1])
    return pd.DataFrame(array, copy=False)


def _from_columns(columns: dict) -> pd.DataFrame:
    is_one_row = not any(pd.api.types.is_list_like(cells) for cells in columns.values())
    try:
        return pd.DataFrame([columns] if is_one_row else columns)
    except (ValueError, TypeError) as error:
        raise InputError(f"The dict is not a table of named columns: {error}.") from error


def _from_rows(rows: list | tuple) -> pd.DataFrame:
    if rows and all(isinstance(row, dict) for row in rows):
        return pd.DataFrame(list(rows))
    if not all(hasattr(row, "__len__") and not isinstance(row, str | bytes) for row in rows):
        raise _not_a_table("a flat list")
    lengths = {len(row) for row in rows}
    if len(lengths) > 1:
        raise InputError(f"The rows have from {min(lengths)} to {max(lengths)} cells each.")
    return pd.DataFrame([list(row) for row in rows])


def _from_series(series: Any) -> Any:
    """A narwhals series as something that pandas takes, without going through Arrow."""
    import narwhals.stable.v1 as nw

    dtype = series.dtype
    if dtype == nw.Decimal:
        return series.cast(nw.Float64).to_numpy()
    if dtype in (nw.Categorical, nw.Enum):
        return pd.Categorical(series.cast(nw.String).to_numpy())
    if dtype == nw.Datetime and dtype.time_zone:
        utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return pd.Series(utc.to_numpy()).dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    if dtype.is_numeric() or dtype in (nw.String, nw.Date, nw.Datetime, nw.Duration):
        return series.to_numpy()
    return pd.Series(series.to_list(), dtype=object)


def _not_a_table(what: str) -> InputError:
    return InputError(
        f"Expected a table (a frame, a 2-D array or a list of rows), got {what}. Reshape your "
        "data with reshape(-1, 1) if it is one column or reshape(1, -1) if it is one row; "
        "read a file with demur.read_table."
    )
