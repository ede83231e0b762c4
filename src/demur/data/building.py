"""From the arguments of `fit` to its data set."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from demur.columns.index import (
    column_name,
    has_column,
    level_meant_by,
    with_level,
    with_needed_index,
)
from demur.columns.learning import TypedTable
from demur.columns.notation import Notation
from demur.data.copies import equal_rows
from demur.data.dataset import Dataset
from demur.data.inputs import (
    ImageInputs,
    Inputs,
    TableInputs,
    TensorInputs,
    find_images,
    named_kinds,
    unnamed_table,
    with_more_rows,
)
from demur.data.structure import (
    Fact,
    Grouping,
    Timeline,
    Weighting,
    named_frame,
    read_fact,
)
from demur.encoding.images.listing import images_of
from demur.encoding.tensors.items import is_dataset, with_own_targets
from demur.errors import InputError
from demur.notices import note, silenced, warn
from demur.tasks import TASKS
from demur.tasks.target import MULTI_TARGET, NOVELTY, REGRESSION
from demur.tasks.target_values import are_several, read_targets, target_frame
from demur.wording import quoted

HOLDS_THE_GROUPS = "it holds the groups"


class Arguments(NamedTuple):
    """What `fit` is given. `groups`, `time` and `sample_weight` are arrays or columns' names."""

    X: Any
    y: Any = None
    groups: Any = None
    time: Any = None
    sample_weight: Any = None
    reference: Any = None
    series: Any = None


class Reading(NamedTuple):
    """How the estimator was told to read its data."""

    columns: Mapping[str, str] | None = None
    notation: Notation = Notation()
    drop_duplicates: bool = False
    takes_index: bool = True
    """Whether times in the index become a column."""


def settled(arguments: Arguments, task: str) -> tuple[Arguments, str]:
    """With any targets that a Dataset's items hold, and the task that their number makes."""
    X, y = with_own_targets(arguments.X, arguments.y)
    if task == REGRESSION and are_several(y):
        return arguments._replace(X=X, y=target_frame(y)), MULTI_TARGET
    return arguments._replace(X=X, y=y), task


def build_dataset(arguments: Arguments, task: str, reading: Reading) -> Dataset:
    """The rows that a fit can use, from `settled` arguments."""
    if reading.takes_index and (level := level_meant_by(arguments.X, arguments.time)) is not None:
        data = _all_rows_by_index(arguments, reading, level)
    else:
        data = _all_rows(arguments, reading)
    if task != NOVELTY:
        data = _with_targets(data, arguments.y, task, reading.notation)
    else:
        data = data.take(data.inputs.without_known_faults(data.rows))
    if data.weights is not None and not data.weights.all():
        note(f"Left out {(data.weights == 0).sum():,} row(s) whose weight is zero.")
        data = data.take(data.weights > 0)
    if faults := data.inputs.faults():
        data = data.take(~np.isin(data.rows, list(faults)))
        data = replace(data, reference=np.setdiff1d(data.reference, list(faults)))
        warn(
            f"Skipped {len(faults):,} input(s) that cannot be read.",
            f"{'; '.join(list(faults.values())[:3])}.",
        )
    return _without_duplicates(data) if reading.drop_duplicates else data


def _all_rows_by_index(arguments: Arguments, reading: Reading, level: pd.Index) -> Dataset:
    """With the `level` of the index, which holds the time, as a column like any other."""
    X = arguments.X
    name = column_name(X, level)
    if has_column(X, name):
        return _all_rows(arguments._replace(time=name), reading)
    with silenced():
        lists_images = X.shape[1] > 0 and find_images(X, reading.columns) is not None
    if lists_images:
        return _all_rows(arguments._replace(time=level), reading)
    arguments = arguments._replace(X=with_level(X, name, level), time=name)
    if arguments.reference is not None:
        with _in_the_reference():
            arguments = arguments._replace(reference=with_needed_index(arguments.reference, name))
    data = _all_rows(arguments, reading)
    inputs = cast(TableInputs, data.inputs)
    return replace(data, inputs=replace(inputs, given=X, table=replace(inputs.table, index=name)))


def _all_rows(arguments: Arguments, reading: Reading) -> Dataset:
    if arguments.groups is not None and arguments.time is not None:
        raise InputError(
            "Give groups or time, not both: whichever new rows will differ in. For later rows "
            "of the same groups, that is time."
        )
    frame = named_frame(arguments.X)
    rows = arguments.X if is_dataset(arguments.X) else find_images(arguments.X, reading.columns)
    if rows is None:
        rows = unnamed_table(arguments.X) if frame is None else frame
    if not len(rows):
        raise InputError("There is nothing to fit: X has 0 sample(s).")
    facts = {
        name: read_fact(frame, getattr(arguments, name), name, len(rows))
        for name in ("groups", "time", "sample_weight")
        if getattr(arguments, name) is not None
    }
    inputs = _read_inputs(arguments, rows, facts, reading)
    data = Dataset(inputs, np.arange(len(rows)), reference=np.arange(len(rows), len(inputs.rows)))
    if fact := facts.get("sample_weight"):
        data = _with_weights(data, fact)
        if fact.column is not None and not isinstance(arguments.sample_weight, str):
            warn(
                f"The weights are the column {quoted(fact.column)}, so it is no input. To learn "
                "from it too, give them as a NumPy array. To confirm this, give the column's name."
            )
    if fact := facts.get("groups"):
        data = _with_groups(data, fact).without_column(fact.column, HOLDS_THE_GROUPS)
    if fact := facts.get("time"):
        data = with_times(data, fact, reading.notation)
        _advise_on_dates_apart(data)
    return data


def _advise_on_dates_apart(data: Dataset) -> None:
    time = cast(Timeline, data.structure.time)
    if time.column is None and time.parser.kind == "date" and isinstance(data.inputs, TableInputs):
        note(
            "The dates given as time only order the rows. For their weekday, season and time of "
            "day to count, make them a column of X, or its index."
        )


def _with_weights(data: Dataset, fact: Fact) -> Dataset:
    weighting = Weighting(fact.column)
    weights = weighting.read(fact, _notation_beside(data.inputs))
    data = replace(data, weights=weights, structure=replace(data.structure, weights=weighting))
    return data.without_column(fact.column, "it holds the weights")


def _with_groups(data: Dataset, fact: Fact) -> Dataset:
    grouping = Grouping(fact.column)
    structure = replace(data.structure, groups=grouping)
    return replace(data, groups=grouping.read(fact).codes, structure=structure)


def with_times(data: Dataset, fact: Fact, notation: Notation) -> Dataset:
    """`fact` has a value for each row of `data`."""
    typed = None
    if isinstance(data.inputs, TableInputs):
        typed = data.inputs.table.columns.get(fact.column or "")
    timeline = Timeline.fit(fact, notation, typed)
    structure = replace(data.structure, time=timeline)
    data = replace(data, times=timeline.read(fact).codes, structure=structure)
    if timeline.parser.kind == "date":
        return data
    return data.without_column(fact.column, "it holds the time")


def _read_inputs(
    arguments: Arguments, rows: Any, facts: Mapping[str, Fact], reading: Reading
) -> Inputs:
    if is_dataset(rows):
        if reading.columns:
            raise InputError("columns describes a table, but these inputs are a Dataset.")
        return TensorInputs(arguments.X, rows)
    if not isinstance(rows, pd.DataFrame):
        if arguments.reference is not None:
            with _in_the_reference():
                rows = [*rows, *images_of(arguments.reference).items]
        return ImageInputs(arguments.X, rows)
    asked = named_kinds(arguments.X, rows, reading.columns)
    kinds = dict(asked)
    if "groups" in facts and (column := facts["groups"].column):
        kinds.setdefault(column, "ignore")
    if arguments.reference is not None:
        unneeded = [name for name, kind in kinds.items() if kind == "ignore"]
        with _in_the_reference():
            rows = with_more_rows(rows, arguments.reference, unneeded)
    return TableInputs(arguments.X, rows, TypedTable.of(rows, kinds, reading.notation), asked)


@contextmanager
def _in_the_reference() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In the reference: {error}") from error


def _notation_beside(inputs: Inputs) -> Notation:
    return inputs.table.notation_beside if isinstance(inputs, TableInputs) else Notation()


def _with_targets(data: Dataset, y: Any, task: str, notation: Notation) -> Dataset:
    if isinstance(data.inputs, TableInputs):
        notation = data.inputs.table.notation
    values, is_present = read_targets(y, len(data), task, notation.missing, notation.not_missing)
    names = tuple(y.columns) if task == MULTI_TARGET else ()
    # An input that cannot be read is reported as such.
    if n_lacking := len(set(np.flatnonzero(~is_present)) - data.inputs.faults().keys()):
        lack = "that lack one of the targets" if names else "with no target"
        warn(f"Skipped {n_lacking:,} row(s) {lack}.")
    targets = TASKS[task].target.clean(values, _notation_beside(data.inputs))
    return replace(data.take(is_present), targets=targets, target_names=names)


def _without_duplicates(data: Dataset) -> Dataset:
    if (codes := equal_rows(data, only_used=True)) is None:
        return data
    is_repeat = pd.Series(codes).duplicated().to_numpy()
    if is_repeat.any():
        note(f"Dropped {is_repeat.sum():,} duplicate row(s).")
    return data.take(~is_repeat)
