"""Signs in a table that its rows are not independent."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from demur.columns.names import name_words
from demur.columns.schema import Schema
from demur.columns.text import distinct

YEAR_WORDS = frozenset({"year", "yr", "yyyy"})
BIRTH_WORDS = frozenset({"birth", "birthdate", "birthday", "born", "dob"})
GROUP_WORDS = frozenset(
    {"id", "subject", "patient", "participant", "person", "user", "customer", "client", "account"}
    | {"household", "device", "machine", "unit", "store", "site", "session", "batch", "lot"}
)
MIN_GROUPS = 8
MIN_GROUP_ROWS = 3
MAX_ROWS = 20_000
MAX_COLUMNS = 200
ALIKE = 0.25


def cyclic_dates(schema: Schema, settled: Collection[str]) -> list[str]:
    """The dates that say when a row arose, as far as one can tell. A birthday's trend is an age,
    and a table of nothing but dates has nothing else to learn from."""
    dates = schema.dates
    if len(dates) == len(schema.used):
        return []
    return [n for n in dates if n not in settled and BIRTH_WORDS.isdisjoint(name_words(n))]


def clocks(frame: pd.DataFrame, rows: NDArray[np.int64], times: NDArray[np.int64]) -> list[str]:
    """Columns of numbers that only tell the time, so that every later row would be out of range."""
    found = []
    for name, cells in frame.select_dtypes("number").items():
        values = cells.to_numpy(float, na_value=np.nan)[rows]
        values, when = values[~np.isnan(values)], times[~np.isnan(values)]
        is_year = not YEAR_WORDS.isdisjoint(name_words(name))
        # One that steps just once is a change of regime, and later rows stay within it.
        if len(values) and (is_year or len(pd.unique(values)) > 2):
            rising = (
                np.diff(v[np.lexsort((v, when))]).min(initial=0) >= 0 for v in (values, -values)
            )
            if any(rising):
                found.append(name)
    return found


def group_column(
    frame: pd.DataFrame, schema: Schema, rows: NDArray[np.int64], y: Any
) -> str | None:
    """A column whose values repeat, and which is named like an identifier or fixes others."""
    some = slice(None, None, -(-len(rows) // MAX_ROWS))
    dates = set(schema.dates)
    fractions = {column.name for column in schema.numeric if not column.whole}
    frame = frame.iloc[rows[some], :MAX_COLUMNS]
    codes = {name: distinct(cells)[0] + 1 for name, cells in frame.items()}
    target = pd.factorize(y[some])[0]
    for name in sorted(
        codes.keys() - dates - fractions, key=lambda name: (-codes[name].max(), name)
    ):
        own = codes[name]
        count = codes[name].max()
        # The name is a group's if it ends so: "customer id", but not "customer age".
        is_named = not GROUP_WORDS.isdisjoint(name_words(name)[-1:])
        if (
            count < MIN_GROUPS
            or len(own) < MIN_GROUP_ROWS * count
            or np.bincount(own).max() > len(own) / 3
        ):
            continue
        member = np.zeros(count + 1, int)
        member[own] = np.arange(len(own))
        is_fixed = [
            (c[member[own]] == c).all() and np.ptp(c) > 0 for c in (target, *codes.values())
        ]
        # It fixes itself, and one other column may be just its code or its description.
        if is_named or is_fixed[0] or sum(is_fixed) > 2:
            return name
    return None


def neighbours_are_alike(y: NDArray[Any]) -> bool:
    """Whether each target is like the one before it, other than by being sorted."""
    ranks = pd.Series(y).rank().to_numpy()
    steps = np.diff(ranks)
    n_values = len(np.unique(ranks))
    is_in_blocks = np.count_nonzero(steps) < n_values < len(y) / 2
    if len(y) < 100 or is_in_blocks:
        return False
    is_sorted = min((steps > 0).mean(), (steps < 0).mean()) < 0.01 * np.mean(steps != 0)
    return not is_sorted and np.corrcoef(ranks[:-1], ranks[1:])[0, 1] > ALIKE + 3 / len(y) ** 0.5
