"""From a request's JSON to a model's inputs, and from the results back."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from demur.columns.frames import check_width
from demur.columns.names import match_names
from demur.encoding.encoder import Encoded
from demur.encoding.table.encoder import EncodedTable
from demur.errors import InputError
from demur.limits import MAX_CELL_CHARS, MAX_REQUEST_ROWS
from demur.serving.model import Served
from demur.wording import quoted

MAX_FAULTS = 100
DATES_AS_TEXT = ' Send a date as text, such as "2024-01-31".'
_NUMBERS = {int, float, type(None)}
_CELLS = _NUMBERS | {str, bool}


class Fault(NamedTuple):
    row: int | None
    column: str | None
    message: str


class BadRequestError(InputError):
    def __init__(self, faults: Sequence[Fault], status: int = 422) -> None:
        first = faults[0]
        place = "" if first.row is None else f"Row {first.row} (counting from 0): "
        super().__init__(place + first.message)
        self.faults = [fault for fault in faults[:MAX_FAULTS] if fault.row is not None]
        self.status = status

    @classmethod
    def of_all(cls, message: str, status: int = 422) -> "BadRequestError":
        return cls([Fault(None, None, message)], status)


def parse_list(body: bytes) -> list[Any]:
    try:
        rows = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise BadRequestError.of_all(f"The body is not JSON: {error}", 400) from error
    if not isinstance(rows, list) or not rows:
        raise BadRequestError.of_all("The body must be a JSON list, with at least one input.")
    if len(rows) > MAX_REQUEST_ROWS:
        raise BadRequestError.of_all(f"A request may have up to {MAX_REQUEST_ROWS:,} rows.", 413)
    return rows


def table_of(rows: list[Any], served: Served, is_strict: bool) -> pd.DataFrame:
    """Only the columns that the model may read. Unless `is_strict`, an absent cell is missing."""
    not_objects = (place for place, row in enumerate(rows) if not isinstance(row, dict))
    if faults := [Fault(place, None, "A row must be a JSON object.") for place in not_objects]:
        raise BadRequestError(faults)
    offered = list(dict.fromkeys(key for row in rows for key in row))
    check_width(len(offered))
    columns = {}
    for name, key, kind in _wanted(served, offered):
        if is_strict and kind != "unused":
            absent = (place for place, row in enumerate(rows) if key not in row)
            message = f"{quoted(name)} is absent. For a missing value, send null."
            faults += [Fault(place, name, message) for place in absent]
        cells = [row.get(key) for row in rows]
        types = set(map(type, cells))
        if not types <= _NUMBERS:
            faults += _odd_cells(name, cells)
        if len(faults) >= MAX_FAULTS:
            break
        is_numeric = kind not in ("category", "date") and types <= _NUMBERS
        columns[name] = _column(cells, is_numeric)
    if faults:
        raise BadRequestError(sorted(faults, key=lambda fault: fault.row or 0))
    return pd.DataFrame(columns, copy=False)


def _wanted(served: Served, offered: list[str]) -> list[tuple[str, str, str]]:
    """(name, key, kind) for each column. Keys are matched as `assess` matches names."""
    schema = served.model.encoder.schema
    known = schema.names if schema else ()
    names = [column.name for column in served.columns]
    keys = dict(zip(names, names, strict=True))
    if absent := set(names).difference(offered):
        for name in absent:
            with suppress(InputError):
                keys[name] = offered[match_names([name], offered, known=[*known, *names])[0]]
    wanted = [(column.name, keys[column.name], column.kind) for column in served.columns]
    if not served.model.predictor.reads_given:
        return wanted
    # A guarded model may read columns that demur does not.
    others = [(name, name, "unused") for name in known if name in offered and name not in keys]
    return wanted + others


def _odd_cells(name: str, cells: list[Any]) -> list[Fault]:
    faults = []
    for place, cell in enumerate(cells):
        if type(cell) not in _CELLS:
            faults.append(Fault(place, name, f"{quoted(name)} must be one value, not several."))
        elif isinstance(cell, str) and len(cell) > MAX_CELL_CHARS:
            message = f"{quoted(name)} has over {MAX_CELL_CHARS:,} characters."
            faults.append(Fault(place, name, message))
    return faults


def _column(cells: list[Any], is_numeric: bool) -> Any:
    if is_numeric:
        with suppress(OverflowError):
            return np.array(cells, np.float64)
    # As floats, long codes would lose their last digits. Unlike a Series, this needs no aligning.
    return pd.Index(cells, dtype=object)


def tensors_of(items: list[Any], served: Served) -> list[torch.Tensor]:
    blank = served.model.encoder.blanks(1)[0]
    tensors = []
    for place, item in enumerate(items):
        try:
            exact = torch.tensor(item, dtype=torch.float64)
        except (ValueError, TypeError, RuntimeError, OverflowError):
            exact = torch.empty(0)
        tensors.append(torch.atleast_1d(exact).to(blank.dtype))
        is_whole = blank.is_floating_point() or bool((tensors[-1] == exact).all())
        if tensors[-1].shape != blank.shape or not is_whole:
            kind = str(blank.dtype).removeprefix("torch.")
            message = f"An input must be nested lists of {kind}, of the shape {list(blank.shape)}."
            raise BadRequestError([Fault(place, None, message)])
    return tensors


def refuse_unreadable(encoded: Encoded, served: Served) -> None:
    """Of a table only the cells: a series that is not known is flagged, as it would be anywhere."""
    faults = [Fault(row, None, f"{fault}.") for row, fault in encoded.faults.items()]
    if isinstance(encoded, EncodedTable):
        advice = {own.name: DATES_AS_TEXT for own in served.columns if own.kind == "date"}
        faults = [
            Fault(row, name, f"{name} = {quoted(text)} cannot be read.{advice.get(name, '')}")
            for row, cells in sorted(encoded.cells.unreadable.items())
            for name, text in cells
        ]
    if faults:
        raise BadRequestError(faults)


def records_of(results: pd.DataFrame) -> list[dict[str, Any]]:
    """JSON has no NaN and no infinity, so those are null."""
    names = results.columns.tolist()
    return [dict(zip(names, map(_finite, row), strict=True)) for row in results.to_numpy(object)]


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value
