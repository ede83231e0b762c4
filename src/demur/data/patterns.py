"""Signs in a table that its rows are not independent."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import kruskal

from demur.columns.learning import TypedTable
from demur.columns.names import name_words
from demur.columns.text import distinct
from demur.columns.typed import TypedColumn

YEAR_WORDS = frozenset({"year", "yr", "yyyy"})
BIRTH_WORDS = frozenset({"birth", "birthdate", "birthday", "born", "dob"})
PERSON_WORDS = frozenset(
    {"subject", "patient", "participant", "person", "user", "customer", "client", "household"}
    | {"respondent", "student", "employee", "member", "speaker", "donor", "animal", "mouse"}
    | {"mrn", "pid"}
)
THING_WORDS = frozenset({"account", "device", "machine", "unit", "store", "site", "session"})
THING_WORDS |= {"batch", "lot"}
NUMBER_WORDS = frozenset({"id", "no", "nr", "num", "number", "code", "key", "name"})
MIN_GROUPS = 8
MIN_GROUP_ROWS = 3
MIN_NAMED_GROUP_ROWS = 1.25
MAX_COMMONEST = 0.9
MAX_BLANK_SHARE = 0.2
N_PERIODS = 10
MIN_TIME_SHARE = 0.05
"""Of the targets' variance, between periods."""
SIGNIFICANCE = 1e-4
MAX_ROWS = 20_000
MAX_COLUMNS = 200
ALIKE = 0.25


def cyclic_dates(kinds: Mapping[str, str], settled: Collection[str]) -> list[str]:
    """Of the columns in use, the dates that say when a row arose, as far as one can tell. A
    birthday's trend is an age, and a table of nothing but dates has nothing else to learn from."""
    dates = [name for name, kind in kinds.items() if kind == "date"]
    if len(dates) == len(kinds):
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


class GroupColumn(NamedTuple):
    name: str
    n_groups: int
    is_named: bool
    """Like an identifier. Otherwise it only fixes other columns."""
    is_of_people: bool


def _naming(name: str) -> tuple[bool, bool]:
    """Whether a name is a group's, and a person's: "customer id", but not "customer age"."""
    words = name_words(name)
    is_id = words[-1:] == ["id"]
    if len(words) > 1 and words[-1] in NUMBER_WORDS:
        words = words[:-1]
    is_of_people = words == ["id"] or not PERSON_WORDS.isdisjoint(words[-1:])
    return is_id or is_of_people or not THING_WORDS.isdisjoint(words[-1:]), is_of_people


def is_named_like_a_group(name: str) -> bool:
    return _naming(name)[0]


def group_column(
    table: TypedTable, rows: NDArray[np.int64], y: Any, settled: Collection[str]
) -> GroupColumn | None:
    """A column whose values repeat, and which is named like an identifier or fixes others."""
    names = list(table.columns)[:MAX_COLUMNS]
    codes = {name: distinct(table.frame[name].iloc[rows])[0] for name in names}
    found = []
    for name in names:
        own = codes[name]
        if (
            name in settled
            or np.mean(own < 0) > MAX_BLANK_SHARE
            or not may_be_labels(table.columns[name])
        ):
            continue
        own = with_blanks_apart(own)
        sizes = np.bincount(own)
        is_named, is_of_people = _naming(name)
        least_size = MIN_NAMED_GROUP_ROWS if is_named else MIN_GROUP_ROWS
        if len(sizes) < MIN_GROUPS or sizes.mean() < least_size or sizes.max() > len(own) / 3:
            continue
        others = [values for other, values in codes.items() if other != name]
        # One other column may be just its code or its description.
        if is_named or _n_fixed(own, [pd.factorize(y)[0]]) or _n_fixed(own, others) > 1:
            found.append(GroupColumn(name, len(sizes), is_named, is_of_people))
    return max(found, key=lambda c: (c.is_of_people, c.is_named, c.n_groups), default=None)


def with_blanks_apart(codes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Each row without a group is one of its own."""
    is_blank = codes < 0
    return np.where(is_blank, codes.max() + is_blank.cumsum(), codes)


def group_level(index: pd.Index, only_people: bool = False) -> str | None:
    """A level of a frame's index that is named like a group, and whose values repeat."""
    for name in index.names:
        is_named, is_of_people = _naming(name) if isinstance(name, str) else (False, False)
        if is_of_people or (is_named and not only_people):
            count = index.get_level_values(name).nunique()
            if MIN_GROUPS <= count <= len(index) / MIN_NAMED_GROUP_ROWS:
                return name
    return None


def may_be_labels(column: TypedColumn) -> bool:
    if column.guess.kind == "number":
        return not (np.nan_to_num(column.read()[0]) % 1).any()
    return column.guess.kind in ("category", "ignore")


def _n_fixed(groups: NDArray[np.int64], columns: list[NDArray[np.int64]]) -> int:
    """How many of the `columns` vary, but never within a group."""
    some = np.flatnonzero(groups % -(-len(groups) // MAX_ROWS) == 0)
    member = np.zeros(groups.max() + 1, int)
    member[groups[some]] = some
    partners = member[groups[some]]
    fixed = (column[some] for column in columns if (column[partners] == column[some]).all())
    # A column that nearly always has one value is the same within small groups by chance.
    return sum(bool(np.bincount(codes + 1).max() < MAX_COMMONEST * len(some)) for codes in fixed)


def moves_with_time(y: NDArray[Any], times: NDArray[np.float64]) -> bool:
    """Whether the targets differ between periods, by far more than chance."""
    if len(np.unique(times)) < N_PERIODS or len(np.unique(y)) < 2:
        return False
    periods = pd.qcut(times, N_PERIODS, labels=False, duplicates="drop")
    samples = [ranks for _, ranks in pd.Series(y).rank().groupby(periods)]
    if len(samples) < 2:
        return False
    statistic, p_value = kruskal(*samples)
    return bool(p_value < SIGNIFICANCE and statistic > MIN_TIME_SHARE * len(y))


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
