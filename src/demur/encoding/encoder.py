"""The contract between a kind of input and the rest of demur."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor

from demur.encoding.space import InputSpace


class Encoded(ABC):
    """The user's inputs, ready to be read as tensors a few rows at a time."""

    faults: dict[int, str]
    """Why a row cannot be read, by position. Such a row still encodes, to something finite."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: Tensor, /) -> Tensor:
        """The rows at `index` [B], as float32 [B, ...]."""

    def surprise(self, index: Tensor) -> Tensor:
        """Evidence of strangeness that the tensor hides, such as an unseen category: nats [B]."""
        return torch.zeros(len(index), dtype=torch.float64)

    def oddities(self, row: int) -> list[str]:
        """The causes of a row's `surprise`, in the user's words."""
        return []

    def warn_of_gaps(self) -> None:  # noqa: B027
        """Warn of anything amiss with these inputs as a whole."""


class Encoder(ABC):
    """Turns the user's inputs into tensors and back. It learns from training rows only."""

    name: ClassVar[str]
    space: InputSpace

    @abstractmethod
    def encode(self, inputs: Any) -> Encoded: ...

    @abstractmethod
    def decode(self, x: Tensor) -> Any:
        """Encoded inputs [B, ...] in the user's form and units."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]: ...

    def move_to(self, device: torch.device) -> None:  # noqa: B027
        """Do any heavy work of encoding on `device`."""

    def points(self, x: Tensor) -> Tensor:
        """Vectors [B, d] whose Euclidean distances say how alike the inputs [B, ...] are."""
        return x.flatten(1)
