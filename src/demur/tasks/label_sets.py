"""The conformity of classes."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from torch import Generator, Tensor

from demur.tasks.classes import Classes, of_label
from demur.tasks.conformity import Conformity, Trial
from demur.tasks.prediction import Prediction


def label_conformity(probabilities: Tensor) -> Tensor:
    """How far each label is from being predicted: [B, K] -> [B, K].

    The likeliest label scores 0, so no set is empty, and the threshold accounts for that.
    """
    return (1 - probabilities).scatter(1, probabilities.argmax(1, keepdim=True), 0.0)


def _label_sets(probabilities: Tensor, threshold: Any) -> Tensor:
    """With a threshold for each class, the likeliest label is not sure of a place: a common class
    would otherwise be in nearly every set."""
    if not isinstance(threshold, Tensor):
        return label_conformity(probabilities) <= threshold
    sets = 1 - probabilities <= threshold
    return sets | (~sets.any(1, keepdim=True) & (label_conformity(probabilities) <= 0))


@dataclass(frozen=True)
class LabelSets(Conformity):
    target: Classes

    @classmethod
    def fit(cls, target: Classes, trial: Trial | None) -> Self:
        return cls(target)

    def scores(self, prediction: Prediction, y: Tensor, generator: Generator) -> dict[str, Tensor]:
        return {
            "conformity": of_label(label_conformity(prediction.value), y, math.inf),
            "label": y,
            "class_conformity": 1 - of_label(prediction.value, y, 0),
            "confidence": prediction.confidence,
            "wrong": prediction.best_class != y,
        }

    def covers(self, prediction: Prediction, y: Tensor, threshold: Any) -> Tensor:
        return of_label(_label_sets(prediction.value, threshold), y, False)

    def results(self, prediction: Prediction, threshold: Any) -> dict[str, Tensor]:
        """A label is given by its position, and a set as a mask [B, K]."""
        return {
            "prediction": prediction.best_class,
            "probabilities": prediction.value,
            "confidence": prediction.confidence,
            "label_set": _label_sets(prediction.value, threshold),
            "aleatoric": prediction.aleatoric,
            "epistemic": prediction.epistemic,
        }

    def columns(self, results: dict[str, Tensor], probabilities: bool = False) -> dict[str, Any]:
        columns = super().columns(results)
        table = columns.pop("probabilities")
        columns["prediction"] = self.target.labels[columns["prediction"]]
        columns["label_set"] = self._listed(columns["label_set"], table)
        for row in np.flatnonzero(np.isnan(columns["confidence"])):
            # A guarded model gave no answer, so any class may be the true one.
            columns["prediction"] = columns["prediction"].astype(object, copy=False)
            columns["prediction"][row] = None
            columns["label_set"][row] = list(self.target.classes)
        if probabilities:
            for code, label in enumerate(self.target.classes):
                columns[f"probability_{label}"] = table[:, code]
        return columns

    def _listed(self, masks: NDArray[np.bool_], probabilities: NDArray[Any]) -> NDArray[np.object_]:
        """Each row's labels, the likeliest first."""
        rows, codes = masks.nonzero()
        order = np.lexsort((-probabilities[rows, codes], rows))
        labels = self.target.labels[codes[order]].tolist()
        ends = np.cumsum(masks.sum(1)).tolist()
        sets = (labels[start:end] for start, end in zip([0, *ends], ends, strict=False))
        return np.fromiter(sets, object, len(ends))
