"""The slips in a data set that a fit would otherwise learn: each is mended, or refused."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from demur.columns.dates import DateColumn, day_text
from demur.columns.fill_values import find_fill, find_fill_day, is_fill
from demur.columns.frames import is_unnamed
from demur.columns.guess import Guess
from demur.columns.names import name_key, name_words
from demur.columns.numbers import NumberColumn
from demur.columns.text import cell_text, distinct
from demur.columns.typed import TypedColumn
from demur.data.building import Arguments
from demur.data.dataset import IS_THE_TARGET, Dataset
from demur.data.inputs import TableInputs
from demur.data.noticing import with_noticed_structure
from demur.data.ordering import in_time_order
from demur.data.series import AS_ROWS, has_trend, noticed_series, with_series
from demur.errors import InputError
from demur.fitting.options import Options
from demur.notices import note, silenced, warn
from demur.tasks.large_targets import refuse_doubtful
from demur.tasks.quantities import about_target
from demur.tasks.target import MULTI_TARGET, NOVELTY, REGRESSION
from demur.wording import listed, option_hint, override, quoted

NAME_WORDS = frozenset({"name", "id", "address", "email"})


def screened(data: Dataset, task: str, arguments: Arguments, options: Options) -> Dataset:
    data = in_time_order(data)
    if isinstance(data.inputs, TableInputs):
        inputs = _with_fills_missing(data.inputs, options.target.is_guarded)
        data = replace(data, inputs=_with_fill_days_missing(inputs, data))
    numbers = list(data.each_target) if task in (REGRESSION, MULTI_TARGET) else []
    for name in numbers:
        with about_target(name):
            data = _without_filled_targets(data, name, options)
    if numbers:
        data = _with_any_series(data, arguments, options)
    for name in numbers if data.series is None else ():
        with about_target(name):
            refuse_doubtful(data.each_target[name], options.target)
    if isinstance(data.inputs, TableInputs) and task == NOVELTY:
        data = replace(data, inputs=_with_text_used(data.inputs))
    elif isinstance(data.inputs, TableInputs):
        inputs = data.inputs
        for name, y in data.each_target.items():
            called = getattr(arguments.y, "name", None) if name is None else name
            data = _without_the_target(data, inputs, y, called)
    if options.split == "random" or data.series:
        return data
    noticed = with_noticed_structure(data)
    if numbers and data.times is None and noticed.times is not None:
        followed = _with_any_series(replace(noticed, copies=None), arguments, options)
        return followed if followed.series else noticed
    return noticed


def _with_any_series(data: Dataset, arguments: Arguments, options: Options) -> Dataset:
    columns = arguments.series
    is_open = columns is None and options.split == "auto" and not len(data.reference)
    if is_open and data.times is not None:
        if data.structure.column is None or not isinstance(data.inputs, TableInputs):
            if not options.target.is_guarded:
                _refuse_trends(data)
            return data
        if data.target_names:
            _refuse_series(data)
            return data
        # A trend is for the user's own model to follow.
        columns = noticed_series(data, may_be_one=not options.target.is_guarded)
    return data if columns is None else with_series(data, columns)


def _refuse_trends(data: Dataset) -> None:
    """Where new rows will not say when they are, nothing can follow a trend."""
    if any(has_trend(y, data.times) for y in data.each_target.values()):
        raise InputError(
            "The target has a trend, and later rows would be predicted badly. To follow it, make "
            f"the time a column of a table, and name that column. {AS_ROWS}."
        )


def _refuse_series(data: Dataset) -> None:
    """Taken as plain rows, their later values would be predicted badly."""
    for name, y in data.each_target.items():
        with silenced():
            columns = noticed_series(replace(data, targets=y), may_be_one=True)
        if columns is not None:
            raise InputError(
                f"The target {quoted(name)} has a trend, or is many series. demur forecasts one "
                f"target at a time, so fit a model for each. {AS_ROWS}."
            )


def _with_fills_missing(inputs: TableInputs, is_guarded: bool) -> TableInputs:
    """Even a true value loses nothing by this, since the model is told which cells are missing."""
    table = inputs.table
    changed = {}
    for name, kind in table.used_kinds().items():
        column = table.columns[name]
        fill = find_fill(column.read()[0], table.notation.not_missing) if kind == "number" else None
        if fill is None:
            continue
        found = f"The column {quoted(name)} holds {fill.text}, far from its other values"
        if is_guarded:
            # The alarm must see the number that the model sees.
            warn(f"{found}. Your model gets it as it is, so make it blank if it is no true value.")
            continue
        parser = replace(cast(NumberColumn, column.parser), fill=fill.value)
        changed[name] = replace(column, parser=parser)
        if_true = f"If it is a true value, use {option_hint('not-missing', fill.text)}."
        warn(f"{found}, which is read as missing. {if_true}")
    return inputs.with_columns(changed)


def _with_fill_days_missing(inputs: TableInputs, data: Dataset) -> TableInputs:
    """As a time, such a day would put its rows first or last. As an input, it would be flagged."""
    table = inputs.table
    changed = {}
    for name in [name for name, kind in table.used_kinds().items() if kind == "date"]:
        column = table.columns[name]
        days = column.read()[0]
        if (fill := find_fill_day(days, table.notation.not_missing)) is None:
            continue
        found = f"The column {quoted(name)} holds {day_text(fill)}, far from its other dates"
        if_true = f"If it is a true date, use {option_hint('not-missing', day_text(fill))}."
        if name != data.structure.column:
            parser = replace(cast(DateColumn, column.parser), fill=fill)
            changed[name] = replace(column, parser=parser)
            warn(f"{found}, which is read as missing. {if_true}")
        elif fill in days[data.rows]:
            raise InputError(f"{found}. Fill in those rows' times, or leave them out. {if_true}")
    return inputs.with_columns(changed)


def _without_filled_targets(data: Dataset, name: str | None, options: Options) -> Dataset:
    y = data.each_target[name]
    notation = options.reading.notation
    fills = []
    if isinstance(data.inputs, TableInputs):
        notation = data.inputs.table.notation
        parsers = (column.parser for column in data.inputs.table.columns.values())
        fills = [parser.fill for parser in parsers if isinstance(parser, NumberColumn)]
    if (fill := find_fill(y, notation.not_missing)) is None:
        return data
    is_filled = is_fill(y, fill.value)
    found = f"The target holds {fill.text} in {is_filled.sum():,} row(s), far from its other values"
    if_true = f"If it is a true value, use {option_hint('not-missing', fill.text)}."
    if not (fill.is_evident or fill.value in fills):
        raise InputError(
            f"{found}. If it stands for a missing value, use {option_hint('missing', fill.text)}. "
            f"{if_true}"
        )
    warn(f"{found}. It is read as missing, and they are skipped. {if_true}")
    return replace(data.take(~is_filled), target_fills={**data.target_fills, name: fill.text})


def _with_text_used(inputs: TableInputs) -> TableInputs:
    """Without a target, nothing shows that a text does not matter."""
    used = inputs.table.used_kinds()
    changed = {
        name: replace(column, guess=Guess("text"))
        for name, column in inputs.table.columns.items()
        if column.guess.like_text and name not in used and NAME_WORDS.isdisjoint(name_words(name))
    }
    if changed:
        note(f"The text in {listed(list(changed))} counts too. Leave it out with --ignore.")
    return inputs.with_columns(changed)


def _without_the_target(data: Dataset, inputs: TableInputs, y: Any, target_name: object) -> Dataset:
    used = inputs.table.used_kinds(data.left_out)
    # Whoever builds an array has chosen its columns already.
    if len(used) < 2 or is_unnamed(inputs.rows):
        return data
    for name in [name for name in used if name not in inputs.columns]:
        has_its_name = target_name is not None and name_key(name) == name_key(str(target_name))
        if _holds_the_target(inputs.table.columns[name], data, pd.Series(y), has_its_name):
            warn(
                f"Left out {quoted(name)}: it holds the target, which new rows will not have. If "
                f"they will, keep it with {override(name, used[name])}."
            )
            data = data.without_column(name, IS_THE_TARGET)
    return data


def _holds_the_target(column: TypedColumn, data: Dataset, y: pd.Series, has_its_name: bool) -> bool:
    """As it is, or under the target's own name also in another scale or coding."""
    if y.nunique() < 2:
        return False
    if column.guess.kind == "number" and y.dtype.kind in "fiub":
        values = pd.Series(column.read()[0][data.rows])
        if np.allclose(values, y.astype(float), rtol=1e-6, atol=0):
            return True
        is_varied = values.nunique() > 1
        return has_its_name and is_varied and abs(values.corr(y, "spearman")) > 0.999
    codes, labels = distinct(column.cells.iloc[data.rows])
    pairs = pd.DataFrame({"code": codes, "y": y}).drop_duplicates()
    if codes.min() < 0 or not (pairs["code"].is_unique and pairs["y"].is_unique):
        return False
    return has_its_name or all(
        cell_text(labels[c]) == cell_text(y) for c, y in pairs.to_numpy(object)
    )
