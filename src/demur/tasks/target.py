"""A target's coding: from the user's targets to tensors, and from predictions back."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from demur.columns.notation import Notation
from demur.errors import InputError
from demur.saved import Saved
from demur.tasks.prediction import Prediction

CLASSIFICATION = "classification"
REGRESSION = "regression"
MULTI_TARGET = "multi-target regression"
NOVELTY = "novelty"
OPTIONS = {
    CLASSIFICATION: {"y", "coverage", "per_class", "max_error", "probabilities"},
    REGRESSION: {"y", "coverage", "bounds", "quantiles", "series"},
    MULTI_TARGET: {"y", "coverage", "bounds"},
    NOVELTY: set(),
}
"""The arguments that apply to each task, of those that do not apply to all."""


@dataclass(frozen=True)
class TargetSettings:
    """What is known of a target before its values are seen."""

    bounds: Any = None
    known_labels: Any = None
    """The classes of a model that is trained already."""
    is_guarded: bool = False
    """Whether the predictions are another model's, and so must stay as they are."""
    unit: float | None = None
    """For series: what the targets are divided by. They have no common centre."""
    names: tuple[str, ...] = ()
    """Those of several targets."""
    fills: Mapping[str | None, str] = field(default_factory=dict)
    """A number that stands for a missing target, by the target's name, or for the only, None."""


class Target(Saved, ABC):
    """`y` is an array of the user's targets, or a tensor of encoded ones."""

    task: ClassVar[str]
    loss_name: ClassVar[str]
    column_kind: ClassVar[str]
    """How a file's column of targets is parsed."""

    @property
    def labels(self) -> NDArray[Any] | None:
        """What the codes stand for, if they are classes."""
        return None

    @property
    def names(self) -> tuple[str, ...]:
        """Those of the targets, if there are several."""
        return ()

    @property
    def missing(self) -> tuple[str, ...]:
        """What stood for a missing target in training, beside the user's own words."""
        return ()

    @classmethod
    @abstractmethod
    def clean(cls, y: NDArray[Any], notation: Notation) -> NDArray[Any]:
        """The user's targets as a file's would be read, so that both give one model."""

    @classmethod
    @abstractmethod
    def fit(cls, y: NDArray[Any], training: NDArray[Any], settings: TargetSettings) -> Self:
        """The coding of the targets `y`, of which `training` may be learnt from."""

    @abstractmethod
    def from_cells(self, frame: pd.DataFrame, name: Any) -> Any:
        """A file's column as targets for this model."""

    @abstractmethod
    def encode(self, y: NDArray[Any]) -> Tensor: ...

    @abstractmethod
    def decode(self, prediction: Prediction) -> NDArray[Any]:
        """The predictions, in the user's terms."""

    @abstractmethod
    def loss(self, prediction: Prediction, y: Tensor) -> Tensor: ...

    @abstractmethod
    def score(self, predicted: NDArray[Any], y: NDArray[Any], weights: Any) -> float:
        """scikit-learn's usual score."""

    def knows(self, y: NDArray[Any]) -> NDArray[np.bool_]:
        """Which targets `encode` would take."""
        return np.ones(len(y), bool)

    def fills_among(self, y: NDArray[Any], not_missing: tuple[str, ...]) -> NDArray[np.bool_]:
        """Which new targets are a fill value that training did not have."""
        return np.zeros(len(y), bool)

    def is_learnable(self, y: NDArray[Any]) -> NDArray[np.bool_]:
        return np.ones(len(y), bool)


def task_name(target: Target | None) -> str:
    return NOVELTY if target is None else target.task


def labels_of(target: Target | None) -> NDArray[Any] | None:
    return None if target is None else target.labels


def check_applies(to: Target | str | None, **asked: object) -> None:
    """Refuse any option that is asked for, and does not apply `to` a task or its target."""
    task = to if isinstance(to, str) else task_name(to)
    for option, is_asked in asked.items():
        if is_asked and option not in OPTIONS[task]:
            raise InputError(f"{option} does not apply to {task}.")
