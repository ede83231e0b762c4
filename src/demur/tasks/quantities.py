"""Several numeric targets. Arrays of them are [N, K]."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.columns.notation import Notation
from demur.encoding.scaling import Floats
from demur.errors import InputError
from demur.notices import issue, silenced
from demur.saved import Tree
from demur.tasks.prediction import Prediction
from demur.tasks.quantity import Quantity
from demur.tasks.target import MULTI_TARGET, Target, TargetSettings
from demur.wording import quoted


@contextmanager
def about_target(name: str | None) -> Iterator[None]:
    """Name one of several targets in the block's errors and notices."""
    if name is None:
        yield
        return
    try:
        with silenced() as notices:
            yield
    except InputError as error:
        raise InputError(f"For {quoted(name)}: {error}") from error
    for notice in notices:
        issue(replace(notice, message=f"For {quoted(name)}: {notice.message}"))


@dataclass(frozen=True)
class Quantities(Target):
    task = MULTI_TARGET
    loss_name = "scaled MAE"
    column_kind = "number"
    parts: dict[str, Quantity]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.parts)

    @property
    def missing(self) -> tuple[str, ...]:
        return tuple(word for part in self.parts.values() for word in part.missing)

    @classmethod
    def clean(cls, y: NDArray[Any], notation: Notation) -> Floats:
        return np.stack([Quantity.clean(_plain(own), notation) for own in y.T], 1)

    @classmethod
    def fit(cls, y: NDArray[Any], training: NDArray[Any], settings: TargetSettings) -> Self:
        parts = {}
        for place, name in enumerate(settings.names):
            with about_target(name):
                own = replace(
                    settings, fills={None: settings.fills[name]} if name in settings.fills else {}
                )
                parts[name] = Quantity.fit(y[:, place], training[:, place], own)
        return cls(parts)

    def paired(self, y: NDArray[Any]) -> Iterator[tuple[Quantity, NDArray[Any]]]:
        """Each part with its column of `y`."""
        if y.ndim != 2 or y.shape[1] != len(self.parts):
            raise InputError(f"y needs a value for each of the targets {list(self.parts)}.")
        return zip(self.parts.values(), map(_plain, y.T), strict=True)

    def from_cells(self, frame: pd.DataFrame, name: Any) -> pd.DataFrame:
        """`name` lists the file's column for each target."""
        pairs = zip(self.parts.items(), name, strict=True)
        return pd.DataFrame({own: part.from_cells(frame, column) for (own, part), column in pairs})

    def fills_among(self, y: NDArray[Any], not_missing: tuple[str, ...]) -> NDArray[np.bool_]:
        return np.any([part.fills_among(own, not_missing) for part, own in self.paired(y)], 0)

    def encode(self, y: NDArray[Any]) -> Tensor:
        return torch.stack([part.encode(own) for part, own in self.paired(y)], 1)

    def decode(self, prediction: Prediction) -> Floats:
        parts = enumerate(self.parts.values())
        return np.stack([part.decode(prediction.of_target(place)) for place, part in parts], 1)

    def loss(self, prediction: Prediction, y: Tensor) -> Tensor:
        """Each target's error is in units of its own spread."""
        losses = [
            part.loss(prediction.of_target(place), y[:, place]) / part.scale
            for place, part in enumerate(self.parts.values())
        ]
        return torch.stack(losses).mean(0)

    def score(self, predicted: NDArray[Any], y: NDArray[Any], weights: Any) -> float:
        pairs = zip(self.paired(y), predicted.T, strict=True)
        return float(np.mean([part.score(values, own, weights) for (part, own), values in pairs]))

    def is_learnable(self, y: NDArray[Any]) -> NDArray[np.bool_]:
        return np.all([part.is_learnable(own) for part, own in self.paired(y)], 0)

    def to_tree(self) -> Tree:
        return {"parts": [[name, part.to_tree()] for name, part in self.parts.items()]}

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        return cls({name: Quantity.from_tree(part) for name, part in tree["parts"]})


def _plain(column: NDArray[Any]) -> NDArray[Any]:
    """One column of text makes objects of all."""
    return pd.Series(column).infer_objects().to_numpy() if column.dtype == object else column
