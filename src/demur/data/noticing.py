"""Splitting by the groups, the times or the copies that a data set shows, though none were named.

New rows may come from other groups, or later. A split that assumes so is right either way.
"""

from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from demur.columns.guess import Guess
from demur.columns.index import column_name, dated_level, has_column
from demur.columns.text import distinct
from demur.columns.typed import TypedColumn, type_column
from demur.data import patterns
from demur.data.building import HOLDS_THE_GROUPS, with_times
from demur.data.copies import find_copies
from demur.data.dataset import Dataset
from demur.data.inputs import TableInputs
from demur.data.ordering import in_time_order
from demur.data.structure import Fact, Grouping
from demur.errors import InputError
from demur.notices import note, warn
from demur.wording import override, quoted

MIN_SPLIT_GROUPS = 27
"""A third of these calibrate, which is the fewest for a coverage of 90%."""
AT_RANDOM = 'use --split random (in Python: split="random")'


def with_noticed_structure(data: Dataset) -> Dataset:
    if not data.structure.kind and isinstance(data.inputs, TableInputs):
        data = in_time_order(_with_groups_or_times(data, data.inputs))
    if (copies := find_copies(data)) is None:
        return data
    note(
        f"Found {len(copies) - len(np.unique(copies)):,} duplicate row(s), or near copies. Each "
        "stays with its original, so that none both trains and calibrates. If new rows will "
        f"repeat these, {AT_RANDOM}."
    )
    return replace(data, copies=copies)


def _with_groups_or_times(data: Dataset, inputs: TableInputs) -> Dataset:
    # To ignore a column says nothing of how the rows depend on one another.
    as_inputs = [name for name, kind in inputs.columns.items() if kind != "ignore"]
    settled = [*as_inputs, *data.left_out]
    targets = list(data.each_target.values()) or [np.zeros(len(data))]
    groups = (patterns.group_column(inputs.table, data.rows, y, settled) for y in targets)
    group = next(filter(None, groups), None)
    dates = patterns.cyclic_dates(inputs.table.used_kinds(), settled)
    dated_index = _moving_index(data, inputs)
    has_dates = bool(dates) or dated_index is not None
    if group is not None and _needs_a_split(group, inputs, has_dates):
        data = _split_by(data, inputs.rows[group.name], group.name, group.name)
        return data.without_column(group.name, HOLDS_THE_GROUPS) if group.is_named else data
    if group is None and not dates and isinstance(inputs.given, pd.DataFrame):
        index = inputs.given.index
        if level := patterns.group_level(index, only_people=has_dates):
            return _split_by(data, index.get_level_values(level).to_series(), level, None)
    if group is not None:
        data = _with_new_groups_flagged(data, inputs, group)
    for name in dates:
        column = inputs.table.columns[name]
        if not _moves_with(column, data):
            continue
        if _dates_most_rows(column, data):
            return _split_in_time(data, name, column, inputs.rows[[name]], name)
        data = _with_lateness_used(data, name)
    if dated_index is not None:
        return _split_by_index(data, *dated_index)
    if group is None and not dates and any(map(patterns.neighbours_are_alike, targets)):
        note(
            "Neighbouring rows have similar targets, as in data in time order or in groups. If "
            "new rows will be later, or from other groups, use --time or --group (in Python: "
            "fit(X, y, time=...) or groups=...)."
        )
    return data


def _moves_with(column: TypedColumn, data: Dataset) -> bool:
    days = column.read()[0][data.rows]
    is_dated = ~np.isnan(days)
    moves = (
        patterns.moves_with_time(y[is_dated], days[is_dated]) for y in data.each_target.values()
    )
    return any(moves)


def _dates_most_rows(column: TypedColumn, data: Dataset) -> bool:
    return bool(np.isnan(column.read()[0][data.rows]).mean() <= patterns.MAX_BLANK_SHARE)


def _with_lateness_used(data: Dataset, name: str) -> Dataset:
    """Its cycles alone would hide a trend. As a quantity, a date flags the rows that lie beyond."""
    inputs = cast(TableInputs, data.inputs)
    warn(
        f"The target moves with {quoted(name)}, which too many rows lack for it to be their time. "
        f"How late it is counts as an input, as with {override(name, 'date')}, so much later rows "
        f"will be flagged. To forecast, leave out the undated rows and use --time {quoted(name)}."
    )
    return replace(data, inputs=replace(inputs, columns={**inputs.columns, name: "date"}))


def _moving_index(data: Dataset, inputs: TableInputs) -> tuple[str, TypedColumn] | None:
    """The index as a column, and its name, if it holds dates with which the target moves."""
    if data.targets is None or (level := dated_level(inputs.given)) is None:
        return None
    name = column_name(inputs.given, level)
    if has_column(inputs.given, name):
        return None
    try:
        column = type_column(name, pd.Series(level), "date", inputs.table.notation)
    except InputError:
        return None  # Nobody asked for the index, so its spelling is no cause to refuse.
    is_readable = not column.read()[1].any()
    is_a_time = is_readable and _dates_most_rows(column, data)
    return (name, column) if is_a_time and _moves_with(column, data) else None


def _split_by_index(data: Dataset, name: str, column: TypedColumn) -> Dataset:
    cells = column.cells.to_frame(name)
    if len(data.reference):
        # Those rows may have no dates, so these cannot be an input.
        return _split_in_time(data, name, column, cells, None)
    inputs = cast(TableInputs, data.inputs)
    rows = inputs.rows.copy(deep=False)
    rows[name] = column.cells
    inputs = replace(inputs, rows=rows, table=inputs.table.with_index(name, column))
    return _split_in_time(replace(data, inputs=inputs), name, column, cells, name)


def _split_in_time(
    data: Dataset, name: str, typed: TypedColumn, cells: pd.DataFrame, column: str | None
) -> Dataset:
    """`column` is None if the dates are no input."""
    inputs = cast(TableInputs, data.inputs)
    is_index = column is None or column == inputs.table.index
    what = "the dates in the index" if is_index else quoted(name)
    option = "time=X.index" if is_index else f"--time {quoted(name)}"
    warn(
        f"The target moves with {what}, so new rows are taken to come later, as with {option}. "
        f"If they will be from the same period, {AT_RANDOM}."
    )
    days = typed.read()[0][data.rows]
    # Rows without a date train.
    dated = np.where(np.isnan(days), data.rows[np.nanargmin(days)], data.rows)
    return with_times(data, Fact(cells.iloc[dated], column), inputs.table.notation)


def _needs_a_split(group: patterns.GroupColumn, inputs: TableInputs, has_dates: bool) -> bool:
    """Otherwise the column stays a category, and so a row of a new group is flagged."""
    kind = inputs.table.used_kinds().get(group.name)
    if kind is None:
        return True
    if group.n_groups < MIN_SPLIT_GROUPS:
        return False
    if not group.is_named:
        return kind == "number"
    # Dated rows of stores or machines go on with the same ones.
    return group.is_of_people or not has_dates


def _split_by(data: Dataset, cells: pd.Series, name: str, column: str | None) -> Dataset:
    """`column` is None if the groups are in the index."""
    warn(
        f"The rows look grouped by {quoted(name)}, so new rows are taken to come from other "
        f"groups, as with --group {quoted(name)}. If they will come from the same ones, "
        f"{AT_RANDOM}."
    )
    groups = patterns.with_blanks_apart(distinct(cells.iloc[data.rows])[0])
    return replace(data, groups=groups, structure=replace(data.structure, groups=Grouping(column)))


def _with_new_groups_flagged(
    data: Dataset, inputs: TableInputs, group: patterns.GroupColumn
) -> Dataset:
    column = inputs.table.columns[group.name]
    if column.guess.kind == "number" and not group.is_named:
        return data
    name = quoted(group.name)
    message = (
        f"The rows look grouped by {name}. It is used as a category, so rows of a new group will "
        f"be flagged. To predict for new groups, use --group {name} (in Python: fit(X, y, "
        f"groups={name}))."
    )
    if column.guess.kind == "category":
        warn(message)
        return data
    warn(f"{message} If it is a quantity, use {override(group.name, 'number')}.")
    labels = TypedColumn(Guess("category"), column.is_guessed, column.cells)
    return replace(data, inputs=inputs.with_columns({group.name: labels}))
