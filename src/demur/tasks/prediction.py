"""What any predictor gives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from torch import Tensor


@dataclass(frozen=True)
class Prediction:
    """What a predictor makes of B inputs, in float64 on the CPU and in the target's coding."""

    value: Tensor
    """Probabilities [B, K], or means: [B], or for several targets [B, K]."""
    aleatoric: Tensor
    epistemic: Tensor
    failed: Tensor | None = None
    """Where the predictor gave no answer, so that `value` only stands in, or is NaN."""
    members: Tensor | None = None
    """An ensemble's outputs [M, B, O]."""
    features: Tensor | None = None
    """[M, B, H]."""
    temperature: float = 1.0
    """What `members` were scaled by."""
    chosen: Tensor | None = None
    """Each row's class, where that need not be the likeliest."""

    @property
    def best_class(self) -> Tensor:
        return self.value.argmax(1) if self.chosen is None else self.chosen

    @property
    def confidence(self) -> Tensor:
        """The probability of `best_class`."""
        return self.value.gather(1, self.best_class[:, None])[:, 0]

    @property
    def is_answered(self) -> Tensor:
        return self.value.reshape(len(self.value), -1).isfinite().all(1)

    @property
    def deviation(self) -> Tensor:
        """The standard deviation of a predicted number."""
        return (self.aleatoric + self.epistemic).sqrt()

    @property
    def summary(self) -> tuple[Tensor, ...]:
        """What is kept of many rows."""
        parts = self.value, self.aleatoric, self.epistemic
        return parts if self.chosen is None else (*parts, self.chosen)

    @classmethod
    def of_summary(cls, parts: Sequence[Tensor], **more: Any) -> Self:
        value, aleatoric, epistemic, *chosen = parts
        return cls(value, aleatoric, epistemic, chosen=next(iter(chosen), None), **more)

    def on(self, baseline: Tensor | None) -> "Prediction":
        """From one of the error of a linear forecast. `baseline` is that of its `Chunk`."""
        if baseline is None:
            return self
        forecast, unit, widening, mean_share, spread_share = baseline.T
        widened = self.widened(unit * widening * self.deviation ** (spread_share - 1))
        return replace(widened, value=forecast + mean_share * unit * self.value)

    def widened(self, factors: Tensor) -> "Prediction":
        squares = factors.square()
        return replace(self, aleatoric=self.aleatoric * squares, epistemic=self.epistemic * squares)

    def of_target(self, place: int) -> "Prediction":
        """One of several numbers."""
        members = None if self.members is None else self.members[..., 2 * place : 2 * place + 2]
        parts = [part[:, place] for part in self.summary]
        return Prediction.of_summary(parts, members=members, temperature=self.temperature)

    def take(self, rows: Tensor) -> "Prediction":
        """Some of the rows, without their features."""
        members = None if self.members is None else self.members[:, rows]
        parts = [part[rows] for part in self.summary]
        return Prediction.of_summary(parts, members=members, temperature=self.temperature)
