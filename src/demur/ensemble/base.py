"""The parts that every ensemble is made of."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Generator, Tensor, nn

from demur.settings import Settings

Factory = Callable[[tuple[int, ...]], nn.Module]
"""Takes the shape of one input, and returns a module from [B, ...] to features [B, H]."""


class BatchedLinear(nn.Module):
    """A linear layer for each member: [M, B, I] or a shared [B, I] -> [M, B, O]."""

    def __init__(
        self,
        n_members: int,
        n_inputs: int,
        n_outputs: int,
        generator: Generator,
        bound: float | None = None,
    ) -> None:
        super().__init__()
        bound = bound or 1 / math.sqrt(n_inputs)
        weight, bias = (
            torch.empty(n_members, rows, n_outputs).uniform_(-bound, bound, generator=generator)
            for rows in (n_inputs, 1)
        )
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(bias)

    def forward(self, x: Tensor, factors: Tensor | None = None) -> Tensor:
        """`factors` [M, I, 1] multiply each member's inputs."""
        weight = self.weight if factors is None else self.weight * factors
        if len(weight) == 1:
            return (x if x.ndim == 3 else x[None]) @ weight[0] + self.bias
        return torch.baddbmm(self.bias, x.expand(len(weight), -1, -1), weight)

    def rows_last(self, x: Tensor) -> Tensor:
        """The same for [M, B, I], with the rows adjacent in memory. Both the product and a softmax
        are several times faster that way if the outputs are few."""
        return torch.baddbmm(self.bias.mT, self.weight.mT.expand(x.shape[0], -1, -1), x.mT).mT


class Bodies(nn.Module, ABC):
    """All members up to their last features."""

    width: int

    has_modes: bool
    """Whether training and evaluation mode may differ, as with BatchNorm or dropout."""

    @abstractmethod
    def forward(self, x: Tensor, per_member: bool = False) -> Tensor:
        """[B, ...], or with `per_member` [M, B, ...], -> [M, B, H]."""

    @abstractmethod
    def member_weights(self) -> Tensor:
        """Each member's trainable parameters, flattened: [M, P]."""


@dataclass(frozen=True)
class Network(Settings, ABC):
    """The settings of a built-in architecture."""

    @abstractmethod
    def bodies(self, input_shape: tuple[int, ...], n_members: int, generator: Generator) -> Bodies:
        """Independently initialised members."""

    def adapted(self, x: Tensor, y: Tensor | None = None) -> Self:
        """These settings with whatever they take from training inputs and targets filled in."""
        return self

    def head(self, n_heads: int, width: int, n_outputs: int, generator: Generator) -> BatchedLinear:
        return BatchedLinear(
            n_heads, width, n_outputs, generator, self.head_bound(width, n_outputs)
        )

    def head_bound(self, width: int, n_outputs: int) -> float:
        """The head's weights start uniform within this bound."""
        return 1 / math.sqrt(width)
