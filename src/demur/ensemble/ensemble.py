"""Bodies and heads together."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn

from demur.ensemble.base import BatchedLinear, Factory, Network
from demur.ensemble.modules import ModuleBodies
from demur.ensemble.statistics import BatchStatistics
from demur.randomness import seeded


class Ensemble(nn.Module):
    """`n_members` networks as one module: inputs [B, ...] -> outputs [M, B, O].

    Args:
        network: Settings such as `MLP()`, or a `factory(input_shape)` that returns a module from
            [B, ...] to features [B, H].
        input_shape: The shape of one input.
        n_outputs: The likelihood's `n_outputs`.
        n_members: M.
        shared_head: One linear head for all members, as feature-WGD needs.
        seed: Decides the initial weights.
        example: Two inputs or more, to try a factory's module on. By default, float32 zeros.

    Examples:
        >>> import torch
        >>> import demur
        >>> from demur import nn
        >>> x = torch.randn(32, 4)
        >>> ensemble = nn.Ensemble(demur.MLP((16,)), (4,), n_outputs=2, n_members=5)
        >>> ensemble(x).shape
        torch.Size([5, 32, 2])
    """

    def __init__(
        self,
        network: Network | Factory,
        input_shape: tuple[int, ...],
        n_outputs: int,
        n_members: int,
        *,
        shared_head: bool = False,
        seed: int = 0,
        example: Tensor | None = None,
    ) -> None:
        super().__init__()
        generator = seeded(seed)
        input_shape = tuple(input_shape)
        self.n_members = n_members
        self.shared_head = shared_head
        n_heads = 1 if shared_head else n_members
        if isinstance(network, Network):
            self.bodies = network.bodies(input_shape, n_members, generator)
            self.head = network.head(n_heads, self.bodies.width, n_outputs, generator)
        else:
            self.bodies = ModuleBodies(network, input_shape, n_members, generator, example)
            self.head = BatchedLinear(n_heads, self.bodies.width, n_outputs, generator)

    @property
    def device(self) -> torch.device:
        return self.head.weight.device

    def place(self, x: Tensor) -> Tensor:
        """`x` on the ensemble's device and, unless it holds whole numbers, in its type."""
        return x.to(self.head.weight) if x.is_floating_point() else x.to(self.device)

    def features(self, x: Tensor, per_member: bool = False) -> Tensor:
        """[B, ...], or with `per_member` [M, B, ...], -> [M, B, H]."""
        return self.bodies(x, per_member)

    def forward(self, x: Tensor, per_member: bool = False) -> Tensor:
        return self.head(self.features(x, per_member))

    def forward_with_synthetic(
        self, x: Tensor, synthetic: Tensor, by_running_statistics: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The outputs on real inputs, and on made-up ones, which leave running statistics alone.

        BatchNorm normalises those as it does the real ones, unless `by_running_statistics`.
        """
        if not self.bodies.has_modes:
            real, made_up = self(torch.cat([x, synthetic])).split([len(x), len(synthetic)], 1)
            return real, made_up
        statistics = BatchStatistics(self)
        with nullcontext() if by_running_statistics else statistics.recording():
            real = self(x)
        with self.evaluating(), statistics.applying():
            return real, self(synthetic)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Evaluation mode for the block, after which every layer has its own mode back."""
        training = [m for m in self.modules() if m.training] if self.bodies.has_modes else []
        if training:
            self.eval()
        try:
            yield
        finally:
            for module in training:
                module.training = True

    def member_weights(self) -> Tensor:
        """Each member's own trainable parameters, flattened: [M, P]."""
        heads = [] if self.shared_head else [p.flatten(1) for p in self.head.parameters()]
        return torch.cat([self.bodies.member_weights(), *heads], 1)
