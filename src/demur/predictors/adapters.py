"""Another model's outputs as predictions, unchanged."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags
from torch import Tensor

from demur.columns.names import name_words
from demur.columns.notation import Notation
from demur.columns.numbers import to_numbers
from demur.columns.text import cell_text
from demur.errors import InputError
from demur.notices import note, warn
from demur.predictors.faults import FaultyRowsError
from demur.predictors.spread import Residuals, Spread
from demur.saved import Saved
from demur.tasks.classes import Classes
from demur.tasks.prediction import Prediction
from demur.tasks.quantity import Quantity
from demur.tasks.target import CLASSIFICATION, REGRESSION
from demur.tasks.target_column import parse_quantities
from demur.wording import listed, quoted

SUM_TOLERANCE = 0.02
"""Probabilities in a file are often rounded."""

MIN_ROWS = 30


class Outputs(NamedTuple):
    """What a model gave for B inputs."""

    predicted: NDArray[Any] | None
    """From `predict`, a function or columns: [B] or [B, C]."""
    probabilities: NDArray[Any] | None
    classes: list[Any] | None
    """The model's own, in the order of `probabilities`."""
    names: list[str]
    """Those of the columns that hold `predicted`, if any do."""
    given: Any
    rows: NDArray[np.int64]
    """The positions of these inputs among those `given`."""

    def refuse(self, is_faulty: Any, fault: Callable[[int], str]) -> None:
        """`fault` goes on from "the model returned", for a position among these outputs."""
        if not is_faulty.any():
            return
        source = _source(self)
        source = source[0].lower() + source[1:]
        faults = {
            int(self.rows[i]): f"{source} {fault(i)}" for i in np.flatnonzero(is_faulty).tolist()
        }
        raise FaultyRowsError(faults, place_of(self.given, next(iter(faults))))


def place_of(given: Any, row: int) -> str:
    if isinstance(given, pd.DataFrame):
        return f"{given.index.name or 'row'} {given.index[row]}"
    return f"row {row}"


class Examples(NamedTuple):
    outputs: Outputs
    points: Tensor
    y: Tensor
    baseline: Tensor | None = None


def error_units(means: Tensor, baseline: Tensor) -> Tensor:
    """For series. A prediction is off by at most its distance from the series' own forecast, plus
    the error of that, which is mostly within two of its units."""
    return 2 * baseline[:, 1] + (means - baseline[:, 0]).abs().nan_to_num()


class Adapter(Saved, ABC):
    @property
    def has_features(self) -> bool:
        return False

    @classmethod
    @abstractmethod
    def fit(cls, target: Any, unseen: Examples, seen: Examples | None) -> Self:
        """From rows that are new to the model, and any that it was trained on."""

    @abstractmethod
    def prediction(self, target: Any, outputs: Outputs, points: Tensor) -> Prediction: ...

    @abstractmethod
    def stand_in(self, target: Any, points: Tensor) -> Prediction:
        """For made-up inputs, which the model cannot be asked about."""


def _numbers(values: NDArray[Any], outputs: Outputs, notation: Notation) -> NDArray[np.float64]:
    if values.dtype.kind in "fiub":
        numbers = values.astype(np.float64)
    else:
        cells = pd.Series(values.ravel(), dtype=object)
        numbers = parse_quantities("the predictions", cells, notation)[0].reshape(values.shape)
    is_faulty = ~np.isfinite(numbers).reshape(len(numbers), -1)
    cells = values.reshape(is_faulty.shape)
    outputs.refuse(
        is_faulty.any(1),
        lambda row: (
            f"{quoted(cells[row, is_faulty[row].argmax()])}, where a finite number is needed"
        ),
    )
    return numbers


def _source(outputs: Outputs) -> str:
    if outputs.names:
        return f"The predictions in {listed(outputs.names)} hold"
    return "The model returned"


@dataclass(frozen=True)
class NumberAdapter(Adapter):
    keys = "spread"
    spread: Spread

    @staticmethod
    def _means(target: Quantity, outputs: Outputs) -> Tensor:
        if outputs.predicted is None:
            raise InputError("For regression, the model needs a predict method.")
        if outputs.predicted.ndim != 1:
            raise InputError(
                f"{_source(outputs)} the shape {outputs.predicted.shape}, but regression needs one "
                "number for each row. For classes, use --task classification (in Python: task=...)."
            )
        means = _numbers(outputs.predicted, outputs, target.notation_of(outputs.predicted))
        return torch.from_numpy(means / target.scale)

    @classmethod
    def fit(cls, target: Any, unseen: Examples, seen: Examples | None) -> Self:
        def residuals(examples: Examples) -> Residuals:
            means = cls._means(target, examples.outputs)
            errors = examples.y - means
            if examples.baseline is not None:
                errors = errors / error_units(means, examples.baseline)
            return Residuals(examples.points, means, errors)

        return cls(Spread.fit(residuals(unseen), None if seen is None else residuals(seen)))

    def _around(self, means: Tensor, points: Tensor) -> Prediction:
        return Prediction(means, self.spread(points, means).square(), torch.zeros_like(means))

    def prediction(self, target: Any, outputs: Outputs, points: Tensor) -> Prediction:
        return self._around(self._means(target, outputs), points)

    def stand_in(self, target: Any, points: Tensor) -> Prediction:
        return self._around(torch.zeros(len(points), dtype=torch.float64), points)


@dataclass(frozen=True)
class LabelAdapter(Adapter):
    """`places` has the class of each column of probabilities. A model that gives only labels has
    none, and `table` [K, K] then says how often each of its labels turned out to be each class."""

    keys = "places table"
    places: list[int]
    table: Tensor | None

    @property
    def has_features(self) -> bool:
        """A new class gets a pattern of log-probabilities that no old one has. Two make none."""
        return len(self.places) > 2

    @classmethod
    def fit(cls, target: Any, unseen: Examples, seen: Examples | None) -> Self:
        outputs = unseen.outputs
        count = len(target.classes)
        if outputs.probabilities is None and _are_labels(target, outputs.predicted):
            note(
                "The model gives no probabilities, so they come from how often each of its labels "
                "was right. Its own would make smaller label sets."
            )
            pairs = _codes(target, outputs) * count + unseen.y
            table = pairs.bincount(minlength=count**2).view(count, count) + 1 / count
            table = table.double() + torch.eye(count)
            adapter = cls([], table / table.sum(1, keepdim=True))
        else:
            adapter = cls(_places(target, outputs), None)
            if outputs.classes is None:
                _check_order(target, adapter._probabilities(target, outputs), unseen.y)
        return adapter

    def _probabilities(self, target: Classes, outputs: Outputs) -> Tensor:
        given: Any = outputs.predicted if outputs.probabilities is None else outputs.probabilities
        values = _numbers(given, outputs, Notation()).reshape(len(given), -1)
        if values.shape[1] != len(self.places):
            raise InputError(
                f"{_source(outputs)} {values.shape[1]} probabilities for each row, where "
                f"{len(self.places)} are needed."
            )
        table = np.zeros((len(values), len(target.classes)))
        if len(self.places) == 1 and len(target.classes) == 2:
            table += 1 - values
        table[:, self.places] = values
        faulty = (table < 0).any(1) | (np.abs(table.sum(1) - 1) > SUM_TOLERANCE)
        rule = "Probabilities are from 0 to 1 and sum to 1, so pass logits through a softmax first"
        outputs.refuse(faulty, lambda row: f"{listed([f'{v:.3g}' for v in values[row]])}. {rule}")
        return torch.from_numpy(table)

    def prediction(self, target: Any, outputs: Outputs, points: Tensor) -> Prediction:
        if self.table is not None:
            chosen = _codes(target, outputs)
            return _with_entropy(self.table[chosen], chosen)
        probabilities = self._probabilities(target, outputs)
        # A model may have a threshold of its own.
        has_both = outputs.predicted is not None and outputs.probabilities is not None
        chosen = _codes(target, outputs) if has_both else probabilities.argmax(1)
        return _with_entropy(probabilities, chosen)

    def stand_in(self, target: Any, points: Tensor) -> Prediction:
        even = torch.full((len(points), len(target.classes)), 1 / len(target.classes)).double()
        return _with_entropy(even, even.argmax(1))


def _with_entropy(probabilities: Tensor, chosen: Tensor) -> Prediction:
    entropy = torch.special.entr(probabilities).sum(1).clamp_min(0)
    logs = (probabilities + 1e-6).log()
    features = (logs - logs.mean(1, keepdim=True))[None]
    return Prediction(
        probabilities, entropy, torch.zeros_like(entropy), features=features, chosen=chosen
    )


def _check_order(target: Classes, probabilities: Tensor, y: Tensor) -> None:
    """Refuse probabilities that would fit the targets far better in another order."""
    lifts = probabilities - probabilities.mean(0)
    by_class = lifts.new_zeros(lifts.shape[1], lifts.shape[1]).index_add_(0, y, lifts)
    better = torch.from_numpy(linear_sum_assignment(by_class.numpy(), maximize=True)[1])
    gains = (lifts.gather(1, better[y, None]) - lifts.gather(1, y[:, None]))[:, 0]
    # The best of many orders gains something by chance, and more so with many classes.
    chance = (3 + len(better) ** 0.5) * float(gains.std(correction=0)) / len(y) ** 0.5
    if len(y) >= MIN_ROWS and gains.mean() > chance:
        code = int((by_class.gather(1, better[:, None])[:, 0] - by_class.diagonal()).argmax())
        raise InputError(
            f"The probability that was taken for {quoted(target.classes[better[code]])} fits "
            f"{quoted(target.classes[code])} far better. Give one for each class, in sorted order "
            "or in columns that are named after the classes."
        )


def _are_labels(target: Classes, predicted: Any) -> bool:
    if predicted.ndim != 1:
        return False
    numbers = to_numbers(pd.Series(predicted))
    are_shares = ((numbers >= 0) & (numbers <= 1)).mean() > 0.5
    return bool(target.knows(predicted).all() or not (are_shares or (numbers % 1 > 0).any()))


def _codes(target: Classes, outputs: Outputs) -> Tensor:
    labels: Any = outputs.predicted
    if labels.ndim != 1:
        raise InputError(
            f"{_source(outputs)} the shape {labels.shape}, not one label for each row."
        )
    codes = target.codes(labels)
    classes = target.classes
    outputs.refuse(
        codes < 0,
        lambda row: f"{quoted(labels[row])}, which is none of the classes {listed(classes)}",
    )
    return torch.from_numpy(codes)


def _places(target: Classes, outputs: Outputs) -> list[int]:
    given: Any = outputs.predicted if outputs.probabilities is None else outputs.probabilities
    width = given.size // len(given)
    count = len(target.classes)
    if outputs.classes is not None and len(outputs.classes) == width:
        return target.encode(np.array(outputs.classes, object)).tolist()
    if width != count and (width, count) != (1, 2):
        how = "list them in its attribute classes_"
        if outputs.names:
            how = "name each column after its class, as in p_cat and p_dog"
        raise InputError(
            f"{_source(outputs)} {width} number(s) for each row, but there are {count} classes: "
            f"{listed(target.classes)}. It takes a label, or a probability for each class. If the "
            f"model knows more classes, {how}."
        )
    places = [_named_class(name, target.classes) for name in outputs.names]
    if len(set(places) - {-1}) == width:
        return places
    places = list(range(count - width, count))
    sources = outputs.names or [f"output {number}" for number in range(width)]
    pairs = [
        f"{name} for {target.classes[code]}" for name, code in zip(sources, places, strict=True)
    ]
    say = warn if outputs.names and width > 1 else note
    say(f"The probabilities are taken in the classes' sorted order: {listed(pairs, 20)}.")
    return places


def _named_class(name: str, classes: list[Any]) -> int:
    """The class whose words are in a name such as p_yes or P(cat), or -1."""

    def spaced(text: str) -> str:
        return f" {' '.join(name_words(text))} "

    words = [spaced(cell_text(label)) for label in classes]
    found = [code for code, own in enumerate(words) if own.strip() and own in spaced(name)]
    return max(found, key=lambda code: len(words[code]), default=-1)


def labels_in(names: list[str]) -> list[str]:
    """What is left of names such as p_cat and p_dog without the parts that they all share."""
    parts = [re.split(r"([\W_]+)", name) for name in names]
    n_first = _n_shared(parts)
    n_last = _n_shared([own[n_first:][::-1] for own in parts])
    return ["".join(own[n_first : len(own) - n_last]) for own in parts]


def _n_shared(sequences: list[list[str]]) -> int:
    """The length of the start that they all have."""
    return len(list(takewhile(lambda own: len(set(own)) == 1, zip(*sequences, strict=False))))


def task_of_model(model: Any) -> str | None:
    """What a model says that it is, if it does."""
    if hasattr(model, "predict_proba"):
        return CLASSIFICATION
    kind = getattr(model, "_estimator_type", None)
    if isinstance(model, BaseEstimator):
        kind = get_tags(model).estimator_type
    return {"classifier": CLASSIFICATION, "regressor": REGRESSION}.get(str(kind))


ADAPTERS: dict[str, type[Adapter]] = {REGRESSION: NumberAdapter, CLASSIFICATION: LabelAdapter}
