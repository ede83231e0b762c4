"""Members with random priors (Osband et al. 2018; Burda et al. 2019).

Each member is an MLP less a frozen random network of its own, and learns to output zeros. Where
there is data, the MLP cancels its prior and the members agree. Anywhere else, each prior shows
through. So their disagreement needs no target, and no luck with the initial weights.
"""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Generator, Tensor, nn

from demur.ensemble.base import BatchedLinear, Bodies, Network

PRIOR_GAIN = 2.0
"""A prior's weights are uniform within this over the root of their fan-in. With less it is nearly
linear and cancelled everywhere, and with more it is too rough to cancel between the rows."""


@dataclass(frozen=True)
class PriorMLP(Network):
    name = "prior-mlp"
    hidden: tuple[int, ...] = (96, 96)
    prior_hidden: tuple[int, ...] = (96, 96)
    n_outputs: int = 64
    input_scale: float = 1.0
    """What gives the inputs a mean variance of 1."""

    def adapted(self, x: Tensor, y: Tensor | None = None) -> Self:
        variance = float(x.flatten(1).var(0, correction=0).mean())
        return replace(self, input_scale=max(variance, 0.01) ** -0.5)

    def bodies(self, input_shape: tuple[int, ...], n_members: int, generator: Generator) -> Bodies:
        return PriorBodies(self, math.prod(input_shape), n_members, generator)

    def head(self, n_heads: int, width: int, n_outputs: int, generator: Generator) -> BatchedLinear:
        """A fixed identity. A head that could learn would simply shrink to zero."""
        head = BatchedLinear(1, width, n_outputs, generator).requires_grad_(False)
        head.weight.copy_(torch.eye(width))
        head.bias.zero_()
        return head


class PriorBodies(Bodies):
    has_modes = False

    def __init__(
        self, settings: PriorMLP, n_inputs: int, n_members: int, generator: Generator
    ) -> None:
        super().__init__()
        self.width = settings.n_outputs
        self.input_scale = settings.input_scale
        shapes = itertools.pairwise((n_inputs, *settings.hidden, self.width))
        self.layers = nn.ModuleList(BatchedLinear(n_members, *shape, generator) for shape in shapes)
        self.priors = nn.ModuleList(
            BatchedLinear(n_members, fan_in, fan_out, generator, PRIOR_GAIN / fan_in**0.5)
            for fan_in, fan_out in itertools.pairwise(
                (n_inputs, *settings.prior_hidden, self.width)
            )
        ).requires_grad_(False)

    def forward(self, x: Tensor, per_member: bool = False) -> Tensor:
        learnt = prior = x.flatten(2 if per_member else 1) * self.input_scale
        for depth, layer in enumerate(self.layers):
            learnt = layer(learnt.relu() if depth else learnt)
        for depth, layer in enumerate(self.priors):
            prior = layer(_tanh(prior) if depth else prior)
        return learnt - prior

    def member_weights(self) -> Tensor:
        return torch.cat([weights.flatten(1) for weights in self.layers.parameters()], 1)


def _tanh(x: Tensor) -> Tensor:
    """In float64, the way through the sigmoid takes a third of the time."""
    return 2 * (2 * x).sigmoid() - 1 if x.dtype == torch.float64 else x.tanh()
