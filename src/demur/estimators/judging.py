"""How a task's predictions compare with the true targets."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.encoding.schema.text import listed
from demur.errors import warn
from demur.estimators.tasks import Classification, Regression, Task
from demur.tasks.target_column import as_classes
from demur.tasks.targets import as_quantities
from demur.trust import metrics
from demur.trust.conformal import label_conformity


class Judge(ABC):
    """Takes what `keep` made of the members' outputs [N, ...], and the targets [N]."""

    rows: pd.DataFrame
    """The `target`, `prediction`, `loss` (0 or 1, or the squared error) and `doubt` of each row."""

    conformity: Tensor
    reliability: pd.DataFrame | None = None

    @abstractmethod
    def __init__(self, task: Any, kept: Tensor, y: NDArray[Any]) -> None: ...

    @staticmethod
    @abstractmethod
    def keep(task: Any, outputs: Tensor) -> Tensor:
        """As little of the outputs [M, B, O] as is needed: [B, ...]."""

    @abstractmethod
    def figures(self) -> dict[str, float]: ...

    @abstractmethod
    def size(self, threshold: float) -> dict[str, float]:
        """How large the intervals or label sets are, on average."""


class ClassJudge(Judge):
    def __init__(self, task: Classification, kept: Tensor, y: NDArray[Any]) -> None:
        classes, self.codes = task.target.classes, task.target.codes(y)
        if (odd := self.codes < 0).any():
            self.codes[odd] = task.target.codes(as_classes(pd.Series(y[odd]), classes).to_numpy())
        if (unseen := self.codes < 0).any():
            warn(
                f"{unseen.sum():,} row(s) have a label that was not seen in training, and count "
                f"as errors: {listed(pd.unique(y[unseen]).tolist())}."
            )
        self.plain, self.scaled = kept.exp(), task.probabilities(kept[None])
        self.distances = label_conformity(self.scaled)
        own = self.distances[torch.arange(len(y)), torch.from_numpy(self.codes)]
        self.conformity = own.masked_fill(torch.from_numpy(unseen), math.inf)
        confidence, best = (part.numpy() for part in self.scaled.max(1))
        self.rows = pd.DataFrame(
            {
                "target": y,
                "prediction": classes[best],
                "loss": (best != self.codes).astype(float),
                "doubt": 1 - confidence,
            }
        )
        columns = ("confidence", "accuracy", "count")
        bins = metrics.reliability(self.scaled, self.codes)
        self.reliability = pd.DataFrame(dict(zip(columns, bins, strict=True)))

    @staticmethod
    def keep(task: Classification, outputs: Tensor) -> Tensor:
        return task.likelihood.log_probabilities(outputs)

    def figures(self) -> dict[str, float]:
        commonest = np.bincount(self.codes[self.codes >= 0], minlength=1).max()
        figures = {
            "accuracy": metrics.accuracy(self.scaled, self.codes),
            "baseline_accuracy": float(commonest / len(self.codes)),
        }
        for measure in (metrics.nll, metrics.brier, metrics.ece):
            figures[measure.__name__] = measure(self.scaled, self.codes)
            figures[f"{measure.__name__}_plain"] = measure(self.plain, self.codes)
        return figures | {"unseen_labels": int((self.codes < 0).sum())}

    def size(self, threshold: float) -> dict[str, float]:
        return {"set_size": float((self.distances <= threshold).sum(1).double().mean())}


class QuantityJudge(Judge):
    def __init__(self, task: Regression, kept: Tensor, y: NDArray[Any]) -> None:
        self.task, self.outputs = task, kept.transpose(0, 1)
        self.y, self.standardised = as_quantities(y), task.target.encode(y)
        mean, aleatoric, epistemic = task.summarise(self.outputs)
        self.prediction = task.target.decode(mean)
        self.spread = task.spread(aleatoric, epistemic).numpy() * task.target.scale
        self.conformity = task.conformity(self.outputs, self.standardised)
        self.rows = pd.DataFrame(
            {
                "target": self.y,
                "prediction": self.prediction,
                "loss": (self.y - self.prediction) ** 2,
                "doubt": (aleatoric + epistemic).sqrt().numpy() * task.target.scale,
            }
        )

    @staticmethod
    def keep(task: Regression, outputs: Tensor) -> Tensor:
        return outputs.transpose(0, 1)

    def figures(self) -> dict[str, float]:
        return {
            "rmse": metrics.rmse(self.prediction, self.y),
            "baseline_rmse": float(self.y.std()),
            "mae": float(np.abs(self.y - self.prediction).mean()),
            "nll": self._nll(self.task.temperature),
            "nll_plain": self._nll(1.0),
        }

    def _nll(self, temperature: float) -> float:
        """Of a density in the target's own units."""
        nll = self.task.likelihood.mixture_nll(self.outputs, self.standardised, temperature)
        return float(nll.mean()) + math.log(self.task.target.scale)

    def size(self, threshold: float) -> dict[str, float]:
        return {"width": 2 * threshold * float(self.spread.mean())}


JUDGES: dict[type[Task], type[Judge]] = {Classification: ClassJudge, Regression: QuantityJudge}
