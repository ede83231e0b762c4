"""A file's target column: which task it asks for, and its values for that task."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from demur.encoding.schema.columns import UNSEEN, CategoryColumn, usual_spellings
from demur.encoding.schema.frames import as_frame, place
from demur.encoding.schema.guess import guess_kind
from demur.encoding.schema.numbers import common_unit, to_numbers
from demur.encoding.schema.text import MISSING_TEXT, cell_text, distinct, name_words, quoted
from demur.errors import InputError

CLASSIFICATION, REGRESSION = "classification", "regression"

_CLASS_WORDS = {"class", "label", "type", "category", "kind", "code"}
_CLASS_WORDS |= {"digit", "cluster", "group", "species"}
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")


def read_target(
    frame: pd.DataFrame, name: str, task: str | None = None
) -> tuple[pd.Series, str, str]:
    """The targets, the task, and why that task was guessed if none was given."""
    kind = guess_kind(name, frame[name]).kind
    if kind == "empty":
        raise InputError(f"The target {quoted(name)} has no values.")
    if task == CLASSIFICATION or (task is None and kind == "category"):
        return _as_labels(frame[name]), CLASSIFICATION, "holds labels"
    if kind == "date":
        raise InputError(f"The target {quoted(name)} holds dates. Give it as a number of days.")
    numbers = as_quantity(frame, name)
    if task is not None:
        return numbers, task, ""
    task, why = _guess_task(name, numbers.dropna().unique())
    return (_as_labels(numbers) if task == CLASSIFICATION else numbers), task, why


def parsed_as(name: str, task: str | None) -> dict[str, str]:
    """The kind of a file's target column, where the task settles it."""
    return {name: "number"} if task == REGRESSION else {}


def as_quantity(frame: pd.DataFrame, name: str) -> pd.Series:
    """A regression target as floats; a cell that is not a finite number is refused by line."""
    cells = frame[name]
    unit = "" if cells.dtype.kind in "fiub" else common_unit(distinct(cells)[1])
    numbers, unreadable = to_numbers(cells, unit)
    if unreadable.any():
        row = int(unreadable.argmax())
        raise InputError(
            f"{place(as_frame(frame), row)}, target {quoted(name)}: {quoted(cells.iloc[row])} "
            "is not a finite number. Correct it or leave it blank. "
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


def _as_labels(cells: pd.Series) -> pd.Series:
    """One type for all labels: booleans, whole numbers, or else text."""
    codes, values = distinct(cells)
    labels: list[Any] = values
    if not all(isinstance(value, bool) for value in values):
        texts = [cell_text(value) for value in values]
        counts: Counter[str] = Counter()
        for text, count in zip(texts, np.bincount(codes[codes >= 0]), strict=True):
            if text not in MISSING_TEXT:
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
