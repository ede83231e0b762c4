"""Predicting a label."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.encoding.schema.columns import usual_spellings
from demur.encoding.schema.text import listed, quoted
from demur.errors import InputError, warn
from demur.likelihood import Categorical
from demur.limits import MAX_CLASSES
from demur.notes import per_cent
from demur.tasks import metrics
from demur.tasks.base import Outcomes, Prediction, Task, Wording
from demur.tasks.target_column import as_classes

MIN_WITHHELD_ROWS = 20


def label_conformity(probabilities: Tensor) -> Tensor:
    """How far each label is from being predicted: [B, K] -> [B, K].

    The likeliest label scores 0, so no set is empty, and the threshold accounts for that.
    """
    return (1 - probabilities).scatter(1, probabilities.argmax(1, keepdim=True), 0.0)


@dataclass(frozen=True)
class Classification(Task):
    """Labels are returned as they were given."""

    name, cell_kind, keys = "classification", "category", "classes dtype"
    wording = Wording("accuracy", "label sets", "Errors", "Confidence", "Accuracy", True)
    signal_weights: ClassVar = {
        "table": {"features": 3.0, "evs": 1.5, "whitened": 0.75, "isolation": 0.75},
        "pixels": {"epds": 2.0, "features": 3.0, "distance": 1.0, "entropy": 0.5},
        "embeddings": {"epds": 1.0, "entropy": 1.0, "whitened": 1.5, "distance": 0.5},
    }
    classes: list[Any]
    dtype: str

    @cached_property
    def labels(self) -> NDArray[Any]:
        dtype = np.dtype(self.dtype)
        return np.array(self.classes, str if dtype.kind == "U" else dtype)

    @property
    def likelihood(self) -> Categorical:
        return Categorical(len(self.classes))

    @classmethod
    def clean(cls, y: NDArray[Any]) -> NDArray[Any]:
        if y.dtype.kind not in "OU" or not all(isinstance(label, str) for label in y):
            return y
        usual = usual_spellings(Counter(y.tolist()))
        return np.array([usual[label] for label in y], y.dtype)

    @classmethod
    def fit(cls, y: NDArray[Any], training: NDArray[Any]) -> Self:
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
        if len(classes) < 2:
            raise InputError(f"The target has only one class ({classes[0]}); two are needed.")
        if len(classes) > MAX_CLASSES:
            raise InputError(
                f"The target has {len(classes):,} classes; the limit is {MAX_CLASSES:,}."
            )
        return cls(classes.tolist(), classes.dtype.str)

    @classmethod
    def describe(cls, y: Any) -> str:
        return f"{pd.Series(y).nunique():,} classes"

    @classmethod
    def to_withhold(cls, y: pd.Series) -> Any:
        """The rarest class with enough rows to measure by, if two such classes would be left."""
        counts = y.value_counts(sort=False).sort_values(kind="stable")
        enough = counts[counts >= MIN_WITHHELD_ROWS]
        return enough.index[0] if len(enough) >= 3 else None

    def from_cells(self, frame: pd.DataFrame, name: str) -> pd.Series:
        return as_classes(frame[name], self.labels)

    def _codes(self, y: NDArray[Any]) -> NDArray[np.int64]:
        """Each label's position in `classes`, or -1."""
        known = pd.Index(self.labels, dtype=object)
        codes = known.get_indexer(pd.Index(y, dtype=object))
        if (odd := codes < 0).any():
            respelled = as_classes(pd.Series(y[odd]), self.labels)
            codes[odd] = known.get_indexer(pd.Index(respelled, dtype=object))
        return codes

    def encode(self, y: NDArray[Any]) -> Tensor:
        if ((codes := self._codes(y)) < 0).any():
            known = ", ".join(map(repr, self.classes[:10]))
            raise InputError(
                f"The label {y[codes < 0].tolist()[0]!r} was not seen in training. "
                f"The classes are {known}{', ...' if len(self.classes) > 10 else '.'}"
            )
        return torch.from_numpy(codes)

    def strata(self, y: Tensor) -> Tensor:
        return y

    def _probabilities(self, members: Tensor, temperature: float) -> Tensor:
        return self.likelihood.log_probabilities(members, temperature).exp()

    def summarise(self, members: Tensor, temperature: float) -> tuple[Tensor, Tensor, Tensor]:
        return self._probabilities(members, temperature), *self.likelihood.uncertainty(members)

    def condense(self, members: Tensor) -> Tensor:
        return self.likelihood.log_probabilities(members)[None]

    def conformity(self, prediction: Prediction, y: Tensor) -> Tensor:
        own = label_conformity(prediction.value)[torch.arange(len(y)), y]
        return own.masked_fill(y < 0, math.inf)

    def results(self, prediction: Prediction, threshold: float) -> dict[str, Tensor]:
        """A label is given by its position, and a set as a mask [B, K]."""
        return {
            "prediction": prediction.value.argmax(1),
            "probabilities": prediction.value,
            "confidence": prediction.value.amax(1),
            "label_set": label_conformity(prediction.value) <= threshold,
            "aleatoric": prediction.aleatoric,
            "epistemic": prediction.epistemic,
        }

    def columns(self, results: dict[str, Tensor]) -> dict[str, Any]:
        columns = super().columns(results)
        probabilities, (rows, codes) = columns.pop("probabilities"), columns["label_set"].nonzero()
        labels = self.labels[codes[np.lexsort((-probabilities[rows, codes], rows))]].tolist()
        ends = np.cumsum(columns["label_set"].sum(1)).tolist()
        sets = [labels[start:end] for start, end in zip([0, *ends], ends, strict=False)]
        return columns | {"prediction": self.labels[columns["prediction"]], "label_set": sets}

    def size(self, results: dict[str, Tensor]) -> dict[str, float]:
        return {"set_size": float(results["label_set"].sum(1).double().mean())}

    def outcomes(self, prediction: Prediction, y: NDArray[Any]) -> tuple[Outcomes, Tensor]:
        codes, scaled = self._codes(y), prediction.value.numpy()
        if (unseen := codes < 0).any():
            warn(
                f"{unseen.sum():,} row(s) have a label that was not seen in training, and count "
                f"as errors: {listed(pd.unique(y[unseen]).tolist())}."
            )
        commonest = np.bincount(codes[~unseen], minlength=1).max()
        figures = {"accuracy": metrics.accuracy(scaled, codes)}
        figures["baseline_accuracy"] = float(commonest / len(y))
        for measure in (metrics.nll, metrics.brier, metrics.ece):
            figures[measure.__name__] = measure(scaled, codes)
            if prediction.members is not None:
                figures[f"{measure.__name__}_plain"] = measure(prediction.members[0].exp(), codes)
        figures["unseen_labels"] = int(unseen.sum())
        best = scaled.argmax(1)
        rows = pd.DataFrame({"target": y, "prediction": self.labels[best]})
        rows = rows.assign(loss=(best != codes).astype(float), uncertainty=1 - scaled.max(1))
        names, bins = ("confidence", "accuracy", "count"), metrics.reliability(scaled, codes)
        reliability = pd.DataFrame(dict(zip(names, bins, strict=True)))
        return Outcomes(figures, rows, reliability), torch.from_numpy(codes)

    def skill(self, figures: Any) -> tuple[float, float, str]:
        right, baseline = figures["accuracy"], figures["baseline_accuracy"]
        guess = f"always guessing the commonest label gives {per_cent(baseline)}"
        return 1 - right, 1 - baseline, f"It is right for {per_cent(right)} of the inputs; {guess}."

    def in_words(self, signal: str, members: Tensor, temperature: float) -> str:
        if signal == "entropy":
            best = self._probabilities(members[:, None], temperature).max()
            return f"no class stands out: the likeliest has {best:.0%}"
        if signal != "epds":
            return ""
        votes = Counter(self.classes[code] for code in members.argmax(1))
        *others, last = (quoted(label) for label, _ in votes.most_common(3))
        if not others:
            return f"the members differ in how sure they are of {last}"
        return f"the members disagree between {', '.join(others)} and {last}"

    def caption(self, members: Tensor, temperature: float) -> str:
        confidence, best = self._probabilities(members[:, None], temperature)[0].max(0)
        return f"{self.classes[best]} ({confidence:.0%})"

    def explained_outputs(self, members: Tensor) -> Tensor:
        return members.argmax(2)
