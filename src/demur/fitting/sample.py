"""The rows that a fit uses."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


@dataclass(frozen=True)
class Sample:
    """Positions among the user's inputs, and all that travels with each."""

    rows: NDArray[np.int64]
    y: NDArray[Any]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def index(self) -> Tensor:
        return torch.from_numpy(self.rows)

    def take(self, which: Any) -> Self:
        """`which` indexes this sample, not the inputs."""
        return replace(self, **{name: part[which] for name, part in vars(self).items()})
