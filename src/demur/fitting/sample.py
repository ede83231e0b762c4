"""The rows that a fit uses."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.randomness import draw_by_weight


@dataclass(frozen=True)
class Sample:
    """Positions among the user's inputs, and all that travels with each."""

    rows: NDArray[np.int64]
    y: NDArray[Any]
    units: NDArray[np.int64] | None = None
    """Each row's group, or the rank of its time."""
    weights: NDArray[np.float64] | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def index(self) -> Tensor:
        return torch.from_numpy(self.rows)

    def resampled(self) -> Self:
        """As many rows, each about as often as its weight asks."""
        if self.weights is None or not self.weights.any():
            return self
        return self.take(draw_by_weight(torch.from_numpy(self.weights), 0.5).numpy())

    def joined(self, other: Self) -> Self:
        parts = {name: part for name, part in vars(self).items() if part is not None}
        return replace(
            self, **{n: np.concatenate([p, getattr(other, n)]) for n, p in parts.items()}
        )

    def take(self, which: Any) -> Self:
        """`which` indexes this sample, not the inputs."""
        parts = {name: part for name, part in vars(self).items() if part is not None}
        return replace(self, **{name: part[which] for name, part in parts.items()})
