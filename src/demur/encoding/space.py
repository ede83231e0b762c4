"""What training may know about encoded inputs: how to break them, and where they may move."""

import copy
from abc import ABC, abstractmethod
from typing import Protocol, Self

import torch
from torch import Generator, Tensor

from demur.errors import InputError


class Rows(Protocol):
    """Encoded inputs that may be larger than memory. A float32 tensor is the simplest case."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: Tensor, /) -> Tensor:
        """The rows at `index` [B], as float32 [B, ...]."""


class Subset:
    """Some rows of other rows, read on demand."""

    def __init__(self, rows: Rows, index: Tensor) -> None:
        self.rows = rows
        self.index = index

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, index: Tensor, /) -> Tensor:
        return self.rows[self.index[index]]


def index_chunks(n_rows: int, size: int) -> tuple[Tensor, ...]:
    return torch.arange(n_rows).split(size)


class InputSpace(ABC):
    """The set that encoded inputs live in. Methods work on any device.

    Examples:
        >>> import torch
        >>> from demur import nn
        >>> class Sequences(nn.InputSpace):
        ...     shape = (3,)
        ...     def corrupt(self, x, generator):
        ...         return x.flip(1)
        ...     def clamp(self, x):
        ...         return x.clamp(-5, 5)
        >>> Sequences().corrupt(torch.tensor([[1.0, 2.0, 3.0]]), torch.Generator())
        tensor([[3., 2., 1.]])
    """

    kind: str = "tensor"
    """Which of a method's defaults apply: "tensor", "table", "image", "embedding" or "patch"."""

    is_discrete: bool = False
    """Whether the inputs are whole numbers, which neither noise nor a gradient can move."""

    scale: float = 1.0
    """The inputs' typical spread, which `ebde` measures its steps in."""

    shape: tuple[int, ...]

    movable: Tensor | None = None
    """1 for the coordinates that noise and chains may change, else 0. None lets all move."""

    @abstractmethod
    def corrupt(self, x: Tensor, generator: Generator) -> Tensor:
        """Inputs near `x` [B, ...] whose structure is broken: where `ebde` starts its chains."""

    @abstractmethod
    def clamp(self, x: Tensor) -> Tensor:
        """The nearest inputs inside the box that chains must stay in."""

    def check_continuous(self, purpose: str) -> None:
        if self.is_discrete:
            raise InputError(f"{purpose} needs floating-point inputs, and these are whole numbers.")

    def to(self, device: torch.device) -> Self:
        """A copy with its tensors on `device`, so that no step has to wait for their transfer."""
        moved = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                setattr(moved, name, value.to(device))
        return moved

    def augment(self, x: Tensor, generator: Generator) -> Tensor:
        """A random variation of `x` [B, ...] that keeps its targets."""
        return x

    def restrict(self, move: Tensor) -> Tensor:
        """`move` [B, ...] without its parts along the fixed coordinates."""
        return move if self.movable is None else move * self.movable.to(move)
