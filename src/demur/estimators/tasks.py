"""Classification and regression: a target's coding, its likelihood and its columns in `assess`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from demur.encoding.scaling import plausible
from demur.likelihood import Categorical, Gaussian, Likelihood
from demur.tasks.targets import Labels, Quantity, as_quantities
from demur.trust.conformal import label_conformity


class Task(ABC):
    name: ClassVar[str]
    target: Labels | Quantity
    likelihood: Likelihood
    temperature: float

    @classmethod
    @abstractmethod
    def fit(cls, y: NDArray[Any], training: NDArray[np.int64]) -> Self:
        """The task for the targets `y`, of which those at `training` may be learnt from."""

    @classmethod
    @abstractmethod
    def from_json(cls, state: dict[str, Any]) -> Self: ...

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "target": self.target.to_json(), "temperature": self.temperature}

    def learnable(self, y: NDArray[Any]) -> NDArray[np.bool_]:
        """Which targets are fit to train on."""
        return np.ones(len(y), bool)

    def groups(self, y: Tensor) -> Tensor:
        """Which rows belong together, judging by their encoded targets: whole numbers [N]."""
        return y.new_zeros(len(y)).long()

    def tune(self, outputs: Tensor, y: Tensor) -> None:
        """Correct the ensemble's confidence on validation rows."""
        self.temperature = self.likelihood.fit_temperature(outputs, y)

    @abstractmethod
    def summarise(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The prediction [B, ...] and the two uncertainties [B], from outputs [M, B, O]."""

    @abstractmethod
    def conformity(self, outputs: Tensor, y: Tensor) -> Tensor:
        """How far off the prediction is, in the terms that `columns` thresholds: [B]."""

    @abstractmethod
    def columns(
        self, prediction: Tensor, aleatoric: Tensor, epistemic: Tensor, threshold: float
    ) -> dict[str, Any]:
        """The task's part of `assess`, from what `summarise` gave."""


@dataclass
class Classification(Task):
    name = "classification"
    target: Labels
    temperature: float = 1.0

    def __post_init__(self) -> None:
        self.likelihood: Categorical = Categorical(len(self.target.classes))

    @classmethod
    def fit(cls, y: NDArray[Any], training: NDArray[np.int64]) -> Self:
        # All rows name the classes, so that one with a single example keeps its column.
        return cls(Labels.fit(y))

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> Self:
        return cls(Labels.from_json(state["target"]), state["temperature"])

    def groups(self, y: Tensor) -> Tensor:
        return y

    def probabilities(self, outputs: Tensor) -> Tensor:
        return self.likelihood.log_probabilities(outputs, self.temperature).exp()

    def summarise(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.probabilities(outputs), *self.likelihood.uncertainty(outputs)

    def conformity(self, outputs: Tensor, y: Tensor) -> Tensor:
        return label_conformity(self.probabilities(outputs)).gather(1, y[:, None])[:, 0]

    def columns(
        self, prediction: Tensor, aleatoric: Tensor, epistemic: Tensor, threshold: float
    ) -> dict[str, Any]:
        confidence, best = prediction.max(1)
        rows, codes = (label_conformity(prediction) <= threshold).numpy().nonzero()
        order = np.lexsort((-prediction.numpy()[rows, codes], rows))
        labels = self.target.classes[codes[order]].tolist()
        ends = np.cumsum(np.bincount(rows, minlength=len(prediction))).tolist()
        return {
            "prediction": self.target.classes[best.numpy()],
            "confidence": confidence.numpy(),
            "label_set": [labels[start:end] for start, end in zip([0, *ends], ends, strict=False)],
            "aleatoric": aleatoric.numpy(),
            "epistemic": epistemic.numpy(),
        }


@dataclass
class Regression(Task):
    name = "regression"
    target: Quantity
    temperature: float = 1.0
    spread_floor: float = 0.0
    """Added to each predicted spread. Noisy small ones would otherwise widen every interval."""

    def __post_init__(self) -> None:
        self.likelihood: Gaussian = Gaussian()

    @classmethod
    def fit(cls, y: NDArray[Any], training: NDArray[np.int64]) -> Self:
        return cls(Quantity.fit(as_quantities(y)[training]))

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> Self:
        return cls(Quantity.from_json(state["target"]), state["temperature"], state["spread_floor"])

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"spread_floor": self.spread_floor}

    def tune(self, outputs: Tensor, y: Tensor) -> None:
        super().tune(outputs, y)
        _, aleatoric, epistemic = self.summarise(outputs)
        self.spread_floor = float((aleatoric + epistemic).sqrt().median()) / 2

    def spread(self, aleatoric: Tensor, epistemic: Tensor) -> Tensor:
        """What an interval's width is proportional to."""
        return (aleatoric + epistemic).sqrt() + self.spread_floor

    def learnable(self, y: NDArray[Any]) -> NDArray[np.bool_]:
        return plausible(as_quantities(y))

    def summarise(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return outputs[..., 0].mean(0), *self.likelihood.uncertainty(outputs, self.temperature)

    def conformity(self, outputs: Tensor, y: Tensor) -> Tensor:
        mean, aleatoric, epistemic = self.summarise(outputs)
        return (y - mean).abs() / self.spread(aleatoric, epistemic)

    def columns(
        self, prediction: Tensor, aleatoric: Tensor, epistemic: Tensor, threshold: float
    ) -> dict[str, Any]:
        reach = threshold * self.spread(aleatoric, epistemic)
        return {
            "prediction": self.target.decode(prediction),
            "lower": self.target.decode(prediction - reach),
            "upper": self.target.decode(prediction + reach),
            "aleatoric": aleatoric.numpy() * self.target.scale**2,
            "epistemic": epistemic.numpy() * self.target.scale**2,
        }


TASKS: dict[str, type[Task]] = {Classification.name: Classification, Regression.name: Regression}
