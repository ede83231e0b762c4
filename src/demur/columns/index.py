"""Times and series in a frame's index, as more columns."""

from typing import Any

import numpy as np
import pandas as pd

from demur.columns.frames import as_frame
from demur.columns.guess import guess_kind
from demur.columns.names import name_key
from demur.errors import InputError
from demur.wording import quoted

UNNAMED = "index"
"""As `reset_index` calls it."""


def has_column(X: Any, name: str | None) -> bool:
    offered = (name_key(str(column)) for column in getattr(X, "columns", ()))
    return name is not None and name_key(name) in offered


def named_level(X: Any, name: str) -> pd.Index | None:
    named = (level for level in _levels(X) if isinstance(level.name, str))
    return next((level for level in named if name_key(level.name) == name_key(name)), None)


def dated_level(X: Any) -> pd.Index | None:
    """The level of the index that holds dates, if only one does."""
    dated = [level for level in _levels(X) if _holds_dates(level)]
    return dated[0] if len(dated) == 1 else None


def level_meant_by(X: Any, time: Any) -> pd.Index | None:
    """The level of the index that `time` names, or whose dates it holds."""
    if isinstance(time, str):
        return None if has_column(X, time) else named_level(X, time)
    if getattr(time, "ndim", None) != 1:
        return None
    same = (level for level in _levels(X) if _are_same(level, time))
    return next((level for level in same if _holds_dates(level)), None)


def column_name(X: pd.DataFrame, level: pd.Index) -> str:
    """That of the column which repeats the `level`, or else one that no column has."""
    name = level.name if isinstance(level.name, str) else UNNAMED
    if name in X.columns and _are_same(level, X[name]):
        return name
    while has_column(X, name):
        name += " (time)"
    return name


def with_level(X: pd.DataFrame, name: str, level: pd.Index) -> pd.DataFrame:
    """As `as_frame` gives it. A series may have no other column."""
    frame = as_frame(X) if X.shape[1] else pd.DataFrame(index=pd.RangeIndex(len(X)))
    frame[name] = pd.Series(level)
    return frame


def with_times_of_index(X: Any, name: str, takes_any_dates: bool = True) -> Any:
    """New rows with the column `name`, if they lack it and their index has such times."""
    if has_column(X, name):
        return X
    level = named_level(X, name)
    if level is None and takes_any_dates:
        level = dated_level(X)
    return X if level is None else with_level(X, name, level)


def with_named_levels(X: Any, names: list[str]) -> Any:
    """With a column for each of `names` that only the index has."""
    levels = {name: named_level(X, name) for name in names if not has_column(X, name)}
    found = {name: level for name, level in levels.items() if level is not None}
    return X.assign(**found) if found else X


def with_needed_index(X: Any, name: str) -> Any:
    """For a model that took its column `name` from the index."""
    X = with_times_of_index(X, name)
    if not has_column(X if hasattr(X, "columns") else as_frame(X), name):
        raise InputError(
            "This model takes dates from the index, and these rows have none. Give them an index "
            f"of dates, or a column {quoted(name)}."
        )
    return X


def _levels(X: Any) -> list[pd.Index]:
    if not isinstance(X, pd.DataFrame):
        return []
    return [X.index.get_level_values(place) for place in range(X.index.nlevels)]


def _holds_dates(level: pd.Index) -> bool:
    return level.dtype.kind in "MO" and guess_kind("", pd.Series(level.unique())).kind == "date"


def _are_same(level: pd.Index, values: Any) -> bool:
    if level.dtype.kind not in "MO" or np.shape(values) != level.shape:
        return False
    return level.equals(pd.Index(values if hasattr(values, "array") else np.asarray(values)))
