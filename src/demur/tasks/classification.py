"""Predicting a label."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from demur.encoding.schema.columns import usual_spellings
from demur.encoding.schema.text import listed, quoted
from demur.errors import InputError, warn
from demur.likelihood import Categorical
from demur.limits import MAX_CLASSES
from demur.notes import Notes, per_cent
from demur.settings import check_range
from demur.tasks import metrics
from demur.tasks.base import Outcomes, Params, Prediction, Task, Wording
from demur.tasks.target_column import as_classes

MIN_WITHHELD_ROWS = 20
REMEDY = (
    "If one class is rare, rank rows by --probabilities, or fit with --class-weight balanced. "
    "Otherwise it needs more rows, or columns that tell more."
)
PRIOR_ROWS = 5.0
"""A correction is shrunk as if so many doubtful rows had shown no bias."""


def label_conformity(probabilities: Tensor) -> Tensor:
    """How far each label is from being predicted: [B, K] -> [B, K].

    The likeliest label scores 0, so no set is empty, and the threshold accounts for that.
    """
    return (1 - probabilities).scatter(1, probabilities.argmax(1, keepdim=True), 0.0)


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


def _best(prediction: Prediction) -> Tensor:
    return prediction.value.argmax(1) if prediction.chosen is None else prediction.chosen


def _confidence(prediction: Prediction) -> Tensor:
    return prediction.value.gather(1, _best(prediction)[:, None])[:, 0]


@dataclass(frozen=True)
class Classification(Task):
    """Labels are returned as they were given."""

    name, cell_kind, keys = "classification", "category", "classes dtype"
    wording = Wording(
        "accuracy", "label sets", "Errors", "Confidence", "Accuracy", True, "NLL", REMEDY
    )
    options = frozenset({"y", "coverage", "per_class", "max_error", "probabilities"})
    signal_weights: ClassVar = {
        "table": {"features": 2.75, "evs": 1.0, "whitened": 1.25, "isolation": 1.0, "text": 5.0},
        "text": {"epds": 1.0, "entropy": 1.0, "whitened": 1.5, "distance": 0.5},
        "plain": {"whitened": 2.0, "isolation": 1.0, "ranks": 1.0, "features": 1.0, "text": 5.0},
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
    def fit(cls, y: NDArray[Any], training: NDArray[Any], params: Params, notes: Notes) -> Self:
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
        if (known := params.get("labels")) is not None:
            classes = _with_labels(classes, known)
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

    def row_weights(self, y: NDArray[Any], params: Params) -> NDArray[np.float64] | None:
        if (asked := params.get("class_weight")) is None:
            return None
        codes = self.codes(y)
        if isinstance(asked, Mapping):
            weights = np.ones(len(self.classes))
            for label, weight in asked.items():
                check_range(f"The weight of the class {quoted(label)}", weight)
                weights[int(self.encode(np.array([label], object)))] = weight
            return weights[codes]
        if asked != "balanced":
            raise InputError(
                f'class_weight must be "balanced" or map labels to weights; got {asked!r}.'
            )
        return 1 / np.bincount(codes)[codes]

    def strata(self, y: Tensor) -> Tensor:
        return y

    def _probabilities(self, members: Tensor, temperature: float) -> Tensor:
        return self.likelihood.log_probabilities(members, temperature).exp()

    def summarise(self, members: Tensor, temperature: float) -> tuple[Tensor, Tensor, Tensor]:
        return self.likelihood.summary(members, temperature)

    def condense(self, members: Tensor) -> Tensor:
        return self.likelihood.log_probabilities(members)[None]

    @staticmethod
    def _of_label(values: Tensor, y: Tensor, otherwise: float) -> Tensor:
        """Each row's value [B, K] for its label, which may be unknown."""
        return values[torch.arange(len(y)), y].masked_fill(y < 0, otherwise)

    def errors(self, prediction: Prediction, y: Tensor, generator: Generator) -> dict[str, Tensor]:
        return {
            "conformity": self._of_label(label_conformity(prediction.value), y, math.inf),
            "loss": self.loss(prediction, y),
            "label": y,
            "class_conformity": 1 - self._of_label(prediction.value, y, 0),
            "confidence": _confidence(prediction),
            "wrong": _best(prediction) != y,
        }

    def _label_sets(self, probabilities: Tensor, threshold: Any) -> Tensor:
        """With a threshold for each class, the likeliest label is not sure of a place: a common
        class would otherwise be in nearly every set."""
        if not isinstance(threshold, Tensor):
            return label_conformity(probabilities) <= threshold
        sets = 1 - probabilities <= threshold
        return sets | (~sets.any(1, keepdim=True) & (label_conformity(probabilities) <= 0))

    def covered(self, prediction: Prediction, y: Tensor, threshold: Any) -> Tensor:
        return self._of_label(self._label_sets(prediction.value, threshold), y, False)

    def loss(self, prediction: Prediction, y: Tensor) -> Tensor:
        return -self._of_label(prediction.value, y, 0).clamp_min(metrics.SMALLEST_PROBABILITY).log()

    def bias_statistics(self, prediction: Prediction, y: Tensor) -> Tensor:
        """The log-likelihood's gradient and curvature, for an offset to each class's logit."""
        p = prediction.value
        return torch.cat([torch.nn.functional.one_hot(y, p.shape[1]) - p, p * (1 - p)], 1)

    def correction(self, statistics: Tensor) -> Tensor:
        gradient, curvature = statistics.chunk(2)
        step = (1 - 1 / len(gradient)) * gradient / (curvature + PRIOR_ROWS)
        # A full Newton step overshoots for a rare class that has become common.
        return step.sign() * step.abs().log1p()

    def corrected(self, prediction: Prediction, correction: Tensor) -> Prediction:
        weighted = prediction.value * correction.exp()
        return replace(prediction, value=weighted / weighted.sum(1, keepdim=True))

    def results(self, prediction: Prediction, threshold: Any) -> dict[str, Tensor]:
        """A label is given by its position, and a set as a mask [B, K]."""
        return {
            "prediction": _best(prediction),
            "probabilities": prediction.value,
            "confidence": _confidence(prediction),
            "label_set": self._label_sets(prediction.value, threshold),
            "aleatoric": prediction.aleatoric,
            "epistemic": prediction.epistemic,
        }

    def columns(self, results: dict[str, Tensor], probabilities: bool = False) -> dict[str, Any]:
        columns = super().columns(results)
        table, (rows, codes) = columns.pop("probabilities"), columns["label_set"].nonzero()
        labels = self.labels[codes[np.lexsort((-table[rows, codes], rows))]].tolist()
        ends = np.cumsum(columns["label_set"].sum(1)).tolist()
        sets = [labels[start:end] for start, end in zip([0, *ends], ends, strict=False)]
        if probabilities:
            columns |= {f"probability_{label}": table[:, i] for i, label in enumerate(self.classes)}
        return columns | {"prediction": self.labels[columns["prediction"]], "label_set": sets}

    def size(self, results: dict[str, Tensor]) -> dict[str, float]:
        return {"set_size": float(results["label_set"].sum(1).double().mean())}

    def outcomes(self, prediction: Prediction, y: NDArray[Any]) -> tuple[Outcomes, Tensor]:
        codes, scaled = self.codes(y), prediction.value.numpy()
        if (unseen := codes < 0).any():
            warn(
                f"{unseen.sum():,} row(s) have a label that was not seen in training, and count "
                f"as errors: {listed(pd.unique(y[unseen]).tolist())}."
            )
        commonest = np.bincount(codes[~unseen], minlength=1).max()
        best = _best(prediction).numpy()
        figures = {"accuracy": float(np.mean(best == codes))}
        figures["baseline_accuracy"] = float(commonest / len(y))
        for measure in (metrics.nll, metrics.brier, metrics.ece):
            figures[measure.__name__] = measure(scaled, codes)
            if prediction.members is not None:
                figures[f"{measure.__name__}_plain"] = measure(prediction.members[0].exp(), codes)
        figures["unseen_labels"] = int(unseen.sum())
        confusion = pd.crosstab(self.labels[codes[~unseen]], self.labels[best[~unseen]])
        figures["balanced_accuracy"] = float(pd.Series(best == codes).groupby(codes).mean().mean())
        if len(np.unique(codes[~unseen])) > 1:
            figures["auc"] = metrics.auc(scaled, codes)
        rows = pd.DataFrame({"target": y, "prediction": self.labels[best]})
        rows = rows.assign(
            loss=(best != codes).astype(float), uncertainty=1 - _confidence(prediction).numpy()
        )
        names, bins = ("confidence", "accuracy", "count"), metrics.reliability(scaled, codes)
        reliability = pd.DataFrame(dict(zip(names, bins, strict=True)))
        return Outcomes(figures, rows, reliability, confusion), torch.from_numpy(codes)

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
