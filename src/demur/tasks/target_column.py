"""A file's target column: which task it asks for, and its values for that task."""

import re
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from demur.columns.amounts import FEW_VALUES, is_list
from demur.columns.categories import UNSEEN, CategoryColumn, count_labels, usual_spellings
from demur.columns.clock import CLOCK
from demur.columns.frames import as_frame, place
from demur.columns.guess import guess_kind
from demur.columns.names import name_words
from demur.columns.notation import Notation
from demur.columns.numbers import NumberColumn
from demur.columns.reading import notation_of
from demur.columns.text import cell_text, distinct
from demur.columns.typed import type_column
from demur.errors import InputError
from demur.notices import warn
from demur.tasks.target import CLASSIFICATION, REGRESSION
from demur.wording import listed, quoted

MANY_CLASSES = 20

_CLASS_WORDS = {"class", "label", "type", "category", "kind", "code"}
_CLASS_WORDS |= {"digit", "cluster", "group", "species"}
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")


def read_target(
    frame: pd.DataFrame, name: str, task: str | None = None
) -> tuple[pd.Series, str, str]:
    """The targets, the task, and why that task was guessed if none was given."""
    cells = frame[name]
    guess = guess_kind(name, cells, commas_are_lists=cells.dtype.kind == "O" and _has_lists(cells))
    if guess.kind == "empty":
        raise InputError(f"The target {quoted(name)} has no values.")
    if task == CLASSIFICATION or (task is None and guess.kind == "category"):
        labels = _as_labels(cells, (*notation_of(frame, Notation()).not_missing, "NA"))
        if task is None:
            _check_classes(name, labels, guess.like_quantities)
        return labels, CLASSIFICATION, "holds labels"
    if guess.kind == "date":
        raise InputError(f"The target {quoted(name)} holds dates. Give it as a number of days.")
    numbers, unit = as_quantity(frame, name)
    if task is not None:
        return numbers, task, ""
    if unit == CLOCK:
        return numbers, REGRESSION, "holds clock times or durations, taken in seconds"
    if unit:
        return numbers, REGRESSION, f"holds amounts in {unit}"
    task, why = _guess_task(name, numbers.dropna().unique())
    if task == CLASSIFICATION:
        return _as_labels(numbers), task, why
    return numbers, task, why


def _has_lists(cells: pd.Series) -> bool:
    return all(is_list(str(value)) for value in distinct(cells)[1] if "," in str(value))


def task_of_targets(y: NDArray[Any], name: object) -> str:
    """The task that targets in an array suggest."""
    return read_target(pd.DataFrame({str(name): y}), str(name))[1]


def _check_classes(name: str, labels: pd.Series, like_quantities: bool) -> None:
    """Quantities that do not parse, or IDs, must not quietly become hundreds of classes."""
    classes = labels.dropna().unique().tolist()
    found = (
        f"The target {quoted(name)} has {len(classes):,} different labels ({listed(classes, 3)})"
    )
    advice = "For a quantity, spell it as plain numbers. For classes, use --task classification."
    if len(classes) > MANY_CLASSES and 2 * len(classes) > labels.count():
        raise InputError(f"{found} in {labels.count():,} rows. {advice}")
    if like_quantities and len(classes) > FEW_VALUES:
        warn(f"{found}, which look like numbers but are taken for classes. {advice}")


def parse_quantities(name: str, cells: pd.Series, notation: Notation) -> tuple[np.ndarray, str]:
    """Floats and their unit. A blank is NaN, and what is no number is infinite."""
    column = type_column(name, cells, NumberColumn.kind, notation)
    # A target such as <5 is no number to learn from.
    parser = NumberColumn(name, cast(NumberColumn, column.parser).unit)
    numbers, unreadable = parser.read(column.cells)
    return np.where(unreadable, np.inf, numbers), parser.unit


def as_quantity(
    frame: pd.DataFrame, name: str, decimal: str | None = None
) -> tuple[pd.Series, str]:
    """A regression target as floats, and its unit. A cell that is no number is refused by line."""
    notation = notation_of(frame, Notation(decimal=decimal))
    numbers, unit = parse_quantities(name, frame[name], notation)
    if (unreadable := np.isinf(numbers)).any():
        row = int(unreadable.argmax())
        raise InputError(
            f"{place(as_frame(frame), row)}, target {quoted(name)}: "
            f"{quoted(frame[name].iloc[row])} is not a finite number. Correct it, leave it blank, "
            "or name it with --missing. For labels, fit with --task classification."
        )
    return pd.Series(numbers, name=name), unit


def as_classes(cells: pd.Series, classes: np.ndarray) -> pd.Series:
    """Labels in the spelling and type of a model's `classes`. Unknown ones stay as text."""
    known = classes.tolist()
    codes, unseen = CategoryColumn("", tuple(map(cell_text, known))).read(cells)
    labels = np.array([*known, None], dtype=object)[np.maximum(codes, -1)]
    labels[codes == UNSEEN] = list(unseen.values())
    return _narrowed(labels, cells.name)


def _guess_task(name: str, values: np.ndarray) -> tuple[str, str]:
    if not np.array_equal(values, np.round(values)):
        return REGRESSION, "holds fractions"
    counted = f"holds {len(values):,} different whole numbers"
    words = name_words(name)
    if len(values) in (2, 3):
        return CLASSIFICATION, f"holds only {len(values)} different whole numbers"
    # scikit-learn's data sets number their classes from 0, in a column called "target".
    numbered = words == ["target"] and values.min() == 0 and values.max() + 1 == len(values) <= 20
    if len(values) > 1 and (
        numbered or (_CLASS_WORDS.intersection(words[:1] + words[-1:]) and len(values) <= 1000)
    ):
        return CLASSIFICATION, f"{counted} and is named like a label"
    return REGRESSION, f"{counted}, taken as an ordered scale"


def _as_labels(cells: pd.Series, not_missing: tuple[str, ...] = ()) -> pd.Series:
    """One type for all labels: booleans, whole numbers, or else text."""
    codes, values = distinct(cells)
    labels: list[Any] = values
    if not all(isinstance(value, bool) for value in values):
        texts = [cell_text(value) for value in values]
        usual: dict[str, Any] = usual_spellings(count_labels(cells, not_missing))
        if all(map(_WHOLE.fullmatch, usual)):
            usual = {text: int(text) for text in usual}
        labels = [usual.get(text) for text in texts]
    return _narrowed(np.array([*labels, None], dtype=object)[codes], cells.name)


def _narrowed(labels: np.ndarray, name: Any) -> pd.Series:
    """Whole numbers must not become floats because one of them is missing."""
    series = pd.Series(labels, dtype=object, name=name)
    return series if series.isna().any() else series.infer_objects()
