"""A target's conformity: how far off a prediction is, and the targets that are no further."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

from torch import Generator, Tensor

from demur.saved import Tree
from demur.tasks.prediction import Prediction


class Conformity(ABC):
    @classmethod
    @abstractmethod
    def fit(cls, target: Any, trial: "Trial | None") -> Self: ...

    @abstractmethod
    def scores(self, prediction: Prediction, y: Tensor, generator: Generator) -> dict[str, Tensor]:
        """What calibration keeps of each held-out row.

        "conformity" is always among them: the least threshold that would have covered the row.
        """

    @abstractmethod
    def covers(self, prediction: Prediction, y: Tensor, threshold: Any) -> Tensor:
        """Whether each target is in the interval or the set that `results` gives."""

    @abstractmethod
    def results(self, prediction: Prediction, threshold: Any) -> dict[str, Tensor]:
        """The target's part of `assess`, in operations that an exported graph can hold."""

    def columns(self, results: dict[str, Tensor], probabilities: bool = False) -> dict[str, Any]:
        """`results` as the user sees them."""
        return {name: values.numpy() for name, values in results.items()}

    def to_tree(self) -> Tree:
        return {}

    @classmethod
    def from_tree(cls, tree: Tree, target: Any) -> Self:
        return cls.fit(target, None)


class Trial(NamedTuple):
    """Predictions beside their encoded targets, to shape intervals by."""

    prediction: Prediction
    y: Tensor
    n_unseen: int
    """The first so many rows were new to whatever predicted them. The others trained it."""
