"""A file's target column: which task it asks for, and its values for that task."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from demur.encoding.schema.clock import CLOCK
from demur.encoding.schema.columns import UNSEEN, CategoryColumn, usual_spellings
from demur.encoding.schema.conventions import Conventions, blank_out
from demur.encoding.schema.frames import as_frame, place
from demur.encoding.schema.guess import guess_kind
from demur.encoding.schema.learning import check_clock_spellings
from demur.encoding.schema.numbers import FEW_VALUES, column_unit, to_numbers
from demur.encoding.schema.text import MISSING_TEXT, cell_text, distinct, listed, name_words, quoted
from demur.errors import InputError, warn

CLASSIFICATION, REGRESSION = "classification", "regression"
MANY_CLASSES = 20

_CLASS_WORDS = {"class", "label", "type", "category", "kind", "code"}
_CLASS_WORDS |= {"digit", "cluster", "group", "species"}
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")


def read_target(
    frame: pd.DataFrame, name: str, task: str | None = None
) -> tuple[pd.Series, str, str]:
    """The targets, the task, and why that task was guessed if none was given."""
    cells = frame[name]
    guess = guess_kind(name, cells)
    if guess.kind == "empty":
        raise InputError(f"The target {quoted(name)} has no values.")
    if task == CLASSIFICATION or (task is None and guess.kind == "category"):
        labels = _as_labels(cells, Conventions.of(frame).not_missing)
        if task is None:
            _check_classes(name, labels, guess.like_quantities)
        return labels, CLASSIFICATION, "holds labels"
    if guess.kind == "date":
        raise InputError(f"The target {quoted(name)} holds dates. Give it as a number of days.")
    numbers, unit = as_quantity(frame, name), column_unit(cells)
    if task is not None:
        return numbers, task, ""
    if unit:
        what = (
            "clock times or durations, taken in seconds" if unit == CLOCK else f"amounts in {unit}"
        )
        return numbers, REGRESSION, f"holds {what}"
    task, why = _guess_task(name, numbers.dropna().unique())
    return (_as_labels(numbers) if task == CLASSIFICATION else numbers), task, why


def task_of(y: NDArray[Any], name: object) -> str:
    """The task that targets in an array suggest."""
    return read_target(pd.DataFrame({str(name): y}), str(name))[1]


def parsed_as(name: str, task: str | None) -> dict[str, str]:
    """The kind of a file's target column, where the task settles it."""
    return {name: "number"} if task == REGRESSION else {}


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


def as_quantity(frame: pd.DataFrame, name: str) -> pd.Series:
    """A regression target as floats; a cell that is not a finite number is refused by line."""
    cells = frame[name]
    unit = column_unit(cells)
    if unit == CLOCK:
        check_clock_spellings(name, distinct(cells)[1])
    numbers, unreadable = to_numbers(blank_out(cells, Conventions.of(frame).missing, unit), unit)
    if unreadable.any():
        row = int(unreadable.argmax())
        raise InputError(
            f"{place(as_frame(frame), row)}, target {quoted(name)}: {quoted(cells.iloc[row])} "
            "is not a finite number. Correct it, leave it blank, or name it with --missing. "
            "For labels, fit with --task classification."
        )
    return pd.Series(numbers, name=name)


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
        counts: Counter[str] = Counter()
        for text, count in zip(texts, np.bincount(codes[codes >= 0]), strict=True):
            if text not in MISSING_TEXT or text in not_missing:
                counts[text] += int(count)
        usual: dict[str, Any] = usual_spellings(counts)
        if all(map(_WHOLE.fullmatch, usual)):
            usual = {text: int(text) for text in usual}
        labels = [usual.get(text) for text in texts]
    return _narrowed(np.array([*labels, None], dtype=object)[codes], cells.name)


def _narrowed(labels: np.ndarray, name: Any) -> pd.Series:
    """Whole numbers must not become floats because one of them is missing."""
    series = pd.Series(labels, dtype=object, name=name)
    return series if series.isna().any() else series.infer_objects()
