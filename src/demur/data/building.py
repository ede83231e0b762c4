"""From the arguments of `fit` to its data set."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from demur.columns.frames import place
from demur.columns.learning import TypedTable
from demur.columns.notation import Notation
from demur.data.dataset import Dataset
from demur.data.inputs import (
    ImageInputs,
    Inputs,
    TableInputs,
    find_images,
    named_kinds,
    unnamed_table,
    with_more_rows,
)
from demur.data.structure import Fact, Grouping, Structure, Timeline, named_frame, read_fact
from demur.encoding.images.listing import images_of
from demur.errors import InputError
from demur.notices import note, warn
from demur.tasks import TASKS
from demur.tasks.target import NOVELTY
from demur.tasks.target_column import parse_quantities
from demur.tasks.target_values import read_targets
from demur.wording import quoted


class Arguments(NamedTuple):
    """What `fit` is given. `groups`, `time` and `sample_weight` are arrays or columns' names."""

    X: Any
    y: Any = None
    groups: Any = None
    time: Any = None
    sample_weight: Any = None
    reference: Any = None


class Reading(NamedTuple):
    """How the estimator was told to read its data."""

    columns: Mapping[str, str] | None = None
    notation: Notation = Notation()
    drop_duplicates: bool = False


def build_dataset(arguments: Arguments, task: str, reading: Reading) -> Dataset:
    """The rows that a fit can use."""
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
    return _with_duplicates_handled(data, reading.drop_duplicates)


def _all_rows(arguments: Arguments, reading: Reading) -> Dataset:
    if arguments.groups is not None and arguments.time is not None:
        raise InputError(
            "Give groups or time, not both: whichever new rows will differ in. For later rows "
            "of the same groups, that is time."
        )
    frame = named_frame(arguments.X)
    rows = find_images(arguments.X, reading.columns)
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
        data = replace(data, weights=_weights(fact, inputs), weight_column=fact.column)
    if fact := facts.get("groups"):
        grouping = Grouping(fact.column)
        data = replace(data, groups=grouping.read(fact).codes, structure=Structure(groups=grouping))
    if fact := facts.get("time"):
        typed = (
            inputs.table.columns.get(fact.column or "") if isinstance(inputs, TableInputs) else None
        )
        timeline = Timeline.fit(fact, reading.notation, typed)
        data = replace(data, times=timeline.read(fact).codes, structure=Structure(time=timeline))
    return data


def _read_inputs(
    arguments: Arguments, rows: Any, facts: Mapping[str, Fact], reading: Reading
) -> Inputs:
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


def _weights(fact: Fact, inputs: Inputs) -> NDArray[np.float64]:
    weights = parse_quantities("sample_weight", fact.values, _notation_beside(inputs))[0]
    if (faulty := ~((weights >= 0) & np.isfinite(weights))).any():
        row = int(faulty.argmax())
        raise InputError(
            f"{place(fact.cells, row)}: a sample weight must be a number of at least zero; "
            f"got {quoted(fact.values.iloc[row])}."
        )
    if not weights.any():
        raise InputError("Every sample weight is zero, so there is nothing to fit.")
    return weights


def _with_targets(data: Dataset, y: Any, task: str, notation: Notation) -> Dataset:
    if isinstance(data.inputs, TableInputs):
        notation = data.inputs.table.notation
    values, is_present = read_targets(y, len(data), task, notation.missing, notation.not_missing)
    if not is_present.all():
        warn(f"Skipped {(~is_present).sum():,} row(s) with no target.")
    targets = TASKS[task].target.clean(values, _notation_beside(data.inputs))
    return replace(data.take(is_present), targets=targets)


def _with_duplicates_handled(data: Dataset, drop: bool) -> Dataset:
    if (hashes := data.inputs.hashes(only_used=drop)) is None:
        return data
    identities = {
        "x": hashes[data.rows],
        "y": data.targets,
        "group": data.groups,
        "time": data.times,
    }
    is_repeat = pd.DataFrame(identities).duplicated().to_numpy()
    if not is_repeat.any():
        return data
    if drop:
        note(f"Dropped {is_repeat.sum():,} duplicate row(s).")
        return data.take(~is_repeat)
    note(
        f"Found {is_repeat.sum():,} duplicate row(s), and kept them. If new data will not "
        "repeat like this, use --drop-duplicates (in Python: drop_duplicates=True)."
    )
    return data
