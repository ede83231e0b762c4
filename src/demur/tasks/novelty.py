"""No target: only telling what is unlike the training data.

As in the thesis's 1-D experiment, the members learn a constant on the data. The method makes them
disagree away from it.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NoReturn, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.ensemble import MLP
from demur.errors import InputError
from demur.likelihood import Gaussian
from demur.method import Plan
from demur.notes import Notes
from demur.tasks.base import Params, Prediction, Task

HIDDEN, MIN_STEPS = (96, 96), 400
VARIANCE_FLOOR = 1.0
"""A constant has no noise, so this is the variance that the members settle at."""


@dataclass(frozen=True)
class Novelty(Task):
    name, cell_kind, keys = "novelty", "ignore", "variance_floor"
    options = frozenset[str]()
    signal_weights: ClassVar = {
        "table": {"epds": 0.5, "distance": 2.0, "ranks": 2.0, "isolation": 1.0, "text": 5.0},
        "text": {"epds": 0.5, "distance": 2.0, "whitened": 1.0, "isolation": 0.5},
        "pixels": {"epds": 0.5, "distance": 2.0, "whitened": 2.0, "isolation": 1.0},
        "embeddings": {"epds": 0.5, "distance": 1.0, "whitened": 2.0, "isolation": 1.0},
    }
    stores_validation_rows = True
    variance_floor: float

    @property
    def likelihood(self) -> Gaussian:
        return Gaussian(self.variance_floor)

    @classmethod
    def clean(cls, y: NDArray[Any]) -> NDArray[Any]:
        return y

    @classmethod
    def fit(cls, y: NDArray[Any], training: NDArray[Any], params: Params, notes: Notes) -> Self:
        return cls(VARIANCE_FLOOR)

    def encode(self, y: NDArray[Any]) -> Tensor:
        return torch.zeros(len(y), dtype=torch.float64)

    def adjust(self, plan: Plan) -> Plan:
        """The constant is learnt at once, so validation cannot tell when to stop, and an MLP
        does better without the bins that would help it to predict."""
        recipe = replace(plan.recipe, keep="last", sparsity=0.0)
        if not isinstance(plan.network, MLP):
            return replace(plan, recipe=recipe)
        return Plan(
            MLP(HIDDEN), 4, replace(recipe, max_steps=max(recipe.max_steps // 2, MIN_STEPS))
        )

    def summarise(self, members: Tensor, temperature: float) -> tuple[Tensor, Tensor, Tensor]:
        return members[..., 0].mean(0), *self.likelihood.uncertainty(members)

    def results(self, prediction: Prediction, threshold: Any) -> dict[str, Tensor]:
        return {}

    def in_words(self, signal: str, members: Tensor, temperature: float) -> str:
        return ""

    def caption(self, members: Tensor, temperature: float) -> str:
        return ""

    def explained_outputs(self, members: Tensor) -> Tensor:
        return torch.zeros(members.shape[:2], dtype=torch.long)

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise InputError("A target does not apply to novelty.")

    from_cells = errors = covered = loss = size = outcomes = skill = _refuse
    bias_statistics = correction = corrected = _refuse
