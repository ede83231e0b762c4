"""A target of labels."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.columns.categories import usual_spellings
from demur.columns.notation import Notation
from demur.columns.text import tidy
from demur.errors import InputError
from demur.limits import MAX_CLASSES
from demur.settings import check_range
from demur.tasks.metrics import SMALLEST_PROBABILITY
from demur.tasks.prediction import Prediction
from demur.tasks.target import CLASSIFICATION, Target, TargetSettings
from demur.tasks.target_column import as_classes
from demur.wording import listed, quoted


def _with_labels(classes: NDArray[Any], known: Any) -> NDArray[Any]:
    """The targets' `classes`, and any others that a trained model knows."""
    known = as_classes(pd.Series(list(known)), classes).tolist()
    others = [label for label in known if label not in classes.tolist()]
    if len(others) == len(known):
        raise InputError(
            f"The model's classes are {listed(known)}, but the targets are "
            f"{listed(classes.tolist())}. Give the targets as the model names them."
        )
    if classes.dtype.kind not in "OU":
        numbers = pd.to_numeric(pd.Series(others, dtype=object), errors="coerce")
        if numbers.isna().any():
            raise InputError(
                f"The model also has the classes {listed(others)}, so give the targets as text."
            )
        others = numbers.astype(classes.dtype).tolist()
    return np.unique(np.array([*classes, *others], object if classes.dtype == object else None))


def of_label(values: Tensor, y: Tensor, otherwise: float) -> Tensor:
    """Each row's value [B, K] for its label, which may be unknown."""
    return values[torch.arange(len(y)), y].masked_fill(y < 0, otherwise)


@dataclass(frozen=True)
class Classes(Target):
    """Labels are returned as they were given."""

    task = CLASSIFICATION
    loss_name = "NLL"
    column_kind = "category"
    keys = "classes dtype"
    classes: list[Any]
    dtype: str

    @cached_property
    def labels(self) -> NDArray[Any]:
        dtype = np.dtype(self.dtype)
        return np.array(self.classes, str if dtype.kind == "U" else dtype)

    @classmethod
    def clean(cls, y: NDArray[Any], notation: Notation) -> NDArray[Any]:
        if y.dtype.kind not in "OU" or not all(isinstance(label, str) for label in y):
            return y
        counts = Counter(y.tolist())
        # Labels that look the same are one, in the commonest of their spellings.
        rising = sorted(counts, key=lambda label: (counts[label], label == tidy(label), label))
        spelling = {tidy(label): label for label in rising}
        same = {label: spelling[tidy(label)] for label in counts}
        usual = usual_spellings(Counter(same[label] for label in y))
        return np.array([usual[same[label]] for label in y], y.dtype)

    @classmethod
    def fit(cls, y: NDArray[Any], training: NDArray[Any], settings: TargetSettings) -> Self:
        if y.dtype.kind == "f" and not (np.isfinite(y) & (y == y.round())).all():
            raise InputError(
                "Unknown label type: continuous. Class labels are words, booleans or whole "
                "numbers, never fractions or infinity; use regression for a quantity."
            )
        is_text = y.dtype == object and all(isinstance(label, str) for label in y)
        if not (is_text or y.dtype.kind in "biufU"):
            raise InputError("Unknown label type: labels must be all text, numbers or booleans.")
        # All rows name the classes, so that one with a single example keeps its column.
        classes = np.unique(y)
        if settings.known_labels is not None:
            classes = _with_labels(classes, settings.known_labels)
        if len(classes) < 2:
            raise InputError(f"The target has only one class ({classes[0]}); two are needed.")
        if len(classes) > MAX_CLASSES:
            raise InputError(
                f"The target has {len(classes):,} classes; the limit is {MAX_CLASSES:,}."
            )
        return cls(classes.tolist(), classes.dtype.str)

    def from_cells(self, frame: pd.DataFrame, name: str) -> pd.Series:
        return as_classes(frame[name], self.labels)

    def codes(self, y: NDArray[Any]) -> NDArray[np.int64]:
        """Each label's position in `classes`, or -1."""
        known = pd.Index(self.labels, dtype=object)
        codes = known.get_indexer(pd.Index(y, dtype=object))
        if (odd := codes < 0).any():
            respelled = as_classes(pd.Series(y[odd]), self.labels)
            codes[odd] = known.get_indexer(pd.Index(respelled, dtype=object))
        return codes

    def knows(self, y: NDArray[Any]) -> NDArray[np.bool_]:
        return self.codes(y) >= 0

    def encode(self, y: NDArray[Any]) -> Tensor:
        if ((codes := self.codes(y)) < 0).any():
            known = ", ".join(map(repr, self.classes[:10]))
            raise InputError(
                f"The label {y[codes < 0].tolist()[0]!r} was not seen in training. "
                f"The classes are {known}{', ...' if len(self.classes) > 10 else '.'}"
            )
        return torch.from_numpy(codes)

    def decode(self, prediction: Prediction) -> NDArray[Any]:
        return self.labels[prediction.best_class.numpy()]

    def loss(self, prediction: Prediction, y: Tensor) -> Tensor:
        return -of_label(prediction.value, y, 0).clamp_min(SMALLEST_PROBABILITY).log()

    def score(self, predicted: NDArray[Any], y: NDArray[Any], weights: Any) -> float:
        return float(np.average(self.codes(predicted) == self.codes(y), weights=weights))

    def weights(self, y: NDArray[Any], class_weight: Any) -> NDArray[np.float64]:
        """How much each row counts in training."""
        codes = self.codes(y)
        if isinstance(class_weight, Mapping):
            weights = np.ones(len(self.classes))
            for label, weight in class_weight.items():
                check_range(f"The weight of the class {quoted(label)}", weight)
                weights[int(self.encode(np.array([label], object)))] = weight
            return weights[codes]
        if not (isinstance(class_weight, str) and class_weight == "balanced"):
            raise InputError(
                f'class_weight must be "balanced" or map labels to weights; got {class_weight!r}.'
            )
        return 1 / np.bincount(codes)[codes]
