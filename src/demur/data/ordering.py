"""One order for rows in time, so that the order in which they came does not change a model."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.columns.text import cell_text, distinct
from demur.columns.typed import TypedColumn
from demur.data.dataset import Dataset
from demur.data.inputs import TableInputs


def in_time_order(data: Dataset) -> Dataset:
    """By time, and rows of one time by their values. Without times, as they are."""
    if data.times is None:
        return data
    ranks = np.unique(data.times, return_inverse=True)[1]
    keys = _keys(data)
    while ranks.max() + 1 < len(ranks) and (key := next(keys, None)) is not None:
        own = np.unique(key, return_inverse=True)[1]
        ranks = np.unique(ranks * len(ranks) + own, return_inverse=True)[1]
    return data.take(ranks.argsort(kind="stable"))


def _keys(data: Dataset) -> Iterator[NDArray[Any]]:
    """The inputs in use come first, so that a row's place seldom depends on anything else."""
    unused = []
    if isinstance(data.inputs, TableInputs):
        columns = data.inputs.table.columns
        used = data.inputs.table.used_kinds(data.left_out)
        unused = [column for name, column in columns.items() if name not in used]
        yield from (_values(columns[name], data.rows) for name in used)
    elif (hashes := data.inputs.hashes(only_used=True)) is not None:
        yield hashes[data.rows]
    for y in data.each_target.values():
        yield y.astype(str) if y.dtype == object else y
    if data.weights is not None:
        yield data.weights
    # A guarded model may read these.
    yield from (_values(column, data.rows) for column in unused)


def _values(column: TypedColumn, rows: NDArray[np.int64]) -> NDArray[Any]:
    """What sorts alike whether the cells came from a file or from a frame."""
    if column.parser is not None:
        return column.read()[0][rows]
    codes, values = distinct(column.cells.iloc[rows])
    texts = np.array([*map(cell_text, values), ""], object)
    return np.unique(texts, return_inverse=True)[1][codes]
