"""How rows depend on one another: in time, or in groups."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from demur.encoding.schema import Schema, as_frame
from demur.encoding.schema.frames import place
from demur.encoding.schema.text import cell_text, distinct, match_names, name_key, quoted
from demur.errors import InputError
from demur.saved import Saved, Tree

FLAGS = {"time": "--time", "groups": "--group"}


class Units(NamedTuple):
    codes: NDArray[np.int64]
    """Each row's group, or the rank of its time."""
    name: Callable[[int], str]
    """A code as the user writes it."""


def has_column(X: Any, name: str | None) -> bool:
    return name is not None and name_key(name) in (
        name_key(str(c)) for c in getattr(X, "columns", ())
    )


def column_or_array(
    X: Any, given: Any, argument: str, n_rows: int
) -> tuple[pd.DataFrame, str | None]:
    """What an argument holds, as a frame of one column; and its name in `X`, if it is there."""
    if isinstance(given, str):
        if not hasattr(X, "columns") and not isinstance(X, dict):
            raise InputError(
                f"{argument} names the column {quoted(given)}, but X has no named columns."
            )
        frame = as_frame(X)
        name = frame.columns[match_names([given], list(frame.columns))[0]]
        return frame[[name]], name
    values = given if isinstance(given, pd.Series | pd.Index) else np.asarray(given)
    if values.shape != (n_rows,):
        raise InputError(
            f"{argument} must be a column's name, or hold one value for each of the {n_rows:,} "
            f"rows; its shape is {values.shape}."
        )
    cells, name = pd.Series(values).reset_index(drop=True), getattr(given, "name", None)
    if isinstance(name, str) and name in list(getattr(X, "columns", ())):
        own = column_or_array(X, name, argument, n_rows)
        if own[0].iloc[:, 0].astype(object).equals(cells.astype(object)):
            return own
    return cells.to_frame(argument), None


@dataclass(frozen=True)
class Structure(Saved):
    keys = "kind column schema stored_units"
    kind: str = ""
    """"time", "groups", or "" for independent rows."""
    column: str | None = None
    schema: Tree | None = None
    """How a column of times is read."""
    stored_units: Tensor | None = None
    """Those of the stored training rows."""

    @property
    def holds_dates(self) -> bool:
        return self.schema is not None and Schema.from_json(self.schema).numeric[0].is_date

    @classmethod
    def of(cls, X: Any, n_rows: int, groups: Any, time: Any, date_order: str | None = None) -> Self:
        if groups is not None and time is not None:
            raise InputError(
                "Give groups or time, not both: whichever new rows will differ in. For later rows "
                "of the same groups, that is time."
            )
        if groups is not None:
            return cls("groups", column_or_array(X, groups, "groups", n_rows)[1])
        if time is None:
            return cls()
        cells, column = column_or_array(X, time, "time", n_rows)
        return cls("time", column, _time_schema(cells, date_order).to_json())

    def units(self, X: Any, n_rows: int, groups: Any = None, time: Any = None) -> Units | None:
        """From the argument, or else from the column that the fit had, if `X` has it."""
        arguments = {"groups": groups, "time": time}
        given = arguments.pop(self.kind, None)
        if others := [name for name, value in arguments.items() if value is not None]:
            raise InputError(f"This model was not fitted with {others[0]}. Pass it to fit first.")
        if given is None and not has_column(X, self.column):
            return None
        cells, column = column_or_array(
            X, self.column if given is None else given, self.kind, n_rows
        )
        if self.schema is None:
            positions, values = distinct(cells.iloc[:, 0])
            codes, names = pd.factorize(
                np.array([*(cell_text(v) or None for v in values), None])[positions]
            )
            _refuse(cells, codes < 0, "has no group")
            return Units(codes, names.__getitem__)
        is_own = given is None or column == self.column
        schema = Schema.from_json(self.schema) if is_own else _time_schema(cells, None)
        times = schema.read(cells.set_axis(schema.names, axis=1)).numbers[:, 0]
        _refuse(cells, np.isnan(times), "has no time that can be read")
        distinct_times, ranks = np.unique(times, return_inverse=True)
        return Units(ranks, lambda rank: schema.numeric[0].show(distinct_times[rank]))

    def ordered_units(
        self, X: Any, n_rows: int, groups: Any, time: Any
    ) -> NDArray[np.int64] | None:
        """For a model's promises: rows without times are taken to be in order, but groups are
        needed."""
        if (units := self.units(X, n_rows, groups, time)) is not None:
            return units.codes
        if self.kind == "groups":
            where = f"the column {quoted(self.column)}, or " if self.column else ""
            raise InputError(
                f"This model was fitted on groups, so these rows need theirs: {where}groups=."
            )
        return np.arange(n_rows) if self.kind else None


def _time_schema(cells: pd.DataFrame, date_order: str | None) -> Schema:
    schema = Schema.infer(cells, np.arange(len(cells)), None, date_order)
    if not schema.numeric:
        raise InputError(
            f"time must be dates or numbers, but {quoted(cells.columns[0])} holds labels such as "
            f"{quoted(cells.iloc[0, 0])}."
        )
    return schema


def _refuse(cells: pd.DataFrame, faulty: NDArray[np.bool_], fault: str) -> None:
    if faulty.any():
        raise InputError(
            f"{place(cells, int(faulty.argmax()))} {fault} in {quoted(cells.columns[0])} "
            f"({faulty.sum():,} row(s) in all). Fill it in, or leave the row out."
        )
